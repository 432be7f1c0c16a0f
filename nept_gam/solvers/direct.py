"""The direct solver: a Cholesky factor of the penalised cross-product, kept on the device."""

from functools import cached_property

import numpy as np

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
        return self._backend.to_host(self.solve_there(self._backend.to_device(right)))

    def solve_there(self, right: Array) -> Array:
        """With the backend's arrays, as in all that ends in `there`."""
        return self._backend.cholesky_solve(self._lower, right)

    def below_there(self, right: Array, transposed: bool = False) -> Array:
        """L⁻¹ @ right, or L⁻ᵀ @ right."""
        return self._backend.solve_triangular(self._lower, right, transposed)

    @property
    def inverse(self) -> np.ndarray:
        return self._backend.to_host(self.inverse_there)

    @cached_property
    def inverse_there(self) -> Array:
        return self._backend.cholesky_inverse(self._lower)

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return self._backend.to_host(self.inverse_there.diagonal())

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        backend, squared = self._backend, self.inverse_there * self.inverse_there
        return backend.to_host(backend.matmul(backend.to_device(diagonals), squared)) @ diagonals.T

    def root(self) -> np.ndarray:
        return self._backend.to_host(self.root_there())

    def root_there(self) -> Array:
        return self.below_there(self._backend.xp.eye(len(self._lower))).T

    def leading(self, narrow_rows: np.ndarray) -> Leading:
        return Leading(narrow_rows, self.inverse)

    def sandwich(self, diagonal: np.ndarray) -> np.ndarray:
        half = self.inverse_there * self._backend.to_device(np.sqrt(diagonal))
        return self._backend.to_host(self._backend.cross(half.T))
