"""The direct solver: a Cholesky factor of the penalised cross-product, kept on the device."""

from functools import cached_property

import numpy as np
import scipy.linalg

from nept_gam.backends import Array, Backend
from nept_gam.solvers.factorisation import Factorisation, Leading


class Cholesky(Factorisation):
    """H = L L'."""

    def __init__(self, lower: Array, backend: Backend) -> None:
        self._lower, self._backend = lower, backend

    @classmethod
    def of(cls, gram: Array, penalty: np.ndarray, backend: Backend) -> "Cholesky | None":
        """None if H is not positive definite."""
        matrix = gram.copy()
        matrix.reshape(-1)[:: len(penalty) + 1] += backend.to_device(penalty)
        lower = backend.cholesky(matrix)
        if lower is None:
            return None
        factor = cls(lower, backend)
        return factor if np.isfinite(factor.log_determinant) else None

    @cached_property
    def log_determinant(self) -> float:
        return 2 * float(self._backend.xp.log(self._lower.diagonal()).sum())

    @property
    def lower(self) -> np.ndarray:
        return self._backend.to_host(self._lower)

    def solve(self, right: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
        """Exact, so within any `tolerance`."""
        backend = self._backend
        return backend.to_host(backend.cholesky_solve(self._lower, backend.to_device(right)))

    @property
    def inverse(self) -> np.ndarray:
        return self._backend.to_host(self._inverse)

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return self._backend.to_host(self._inverse.diagonal())

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        squared = self._inverse * self._inverse
        return self._backend.to_host(self._backend.to_device(diagonals) @ squared) @ diagonals.T

    def root(self) -> np.ndarray:
        return scipy.linalg.solve_triangular(self.lower, np.eye(len(self.lower)), lower=True).T

    def leading(self, narrow_rows: np.ndarray) -> Leading:
        return Leading(narrow_rows, self.inverse)

    def sandwich(self, diagonal: np.ndarray) -> np.ndarray:
        half = self._inverse * self._backend.to_device(np.sqrt(diagonal))
        return self._backend.to_host(half @ half.T)

    @cached_property
    def _inverse(self) -> Array:
        return self._backend.cholesky_inverse(self._lower)
