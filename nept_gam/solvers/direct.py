"""The direct solver: a Cholesky factor of the penalised cross-product, kept on the device."""

from functools import cached_property

import numpy as np

from nept_gam.backends import Array, Backend


class Factor:
    """H = gram + diag(penalty), with A = H⁻¹. Arguments and results are on the host."""

    is_stochastic = False

    def __init__(self, lower: Array, backend: Backend) -> None:
        self._lower, self._backend = lower, backend

    @classmethod
    def of(cls, gram: Array, penalty: np.ndarray, backend: Backend) -> "Factor | None":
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
        """trace(A E_j A E_k) for the diagonal matrices in the rows of `diagonals`."""
        squared = self._inverse * self._inverse
        return self._backend.to_host(self._backend.to_device(diagonals) @ squared) @ diagonals.T

    def sandwich(self, diagonal: np.ndarray) -> np.ndarray:
        """A diag(diagonal) A."""
        half = self._inverse * self._backend.to_device(np.sqrt(diagonal))
        return self._backend.to_host(half @ half.T)

    @cached_property
    def _inverse(self) -> Array:
        return self._backend.cholesky_inverse(self._lower)
