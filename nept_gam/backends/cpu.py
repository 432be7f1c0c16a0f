"""The CPU, through NumPy and SciPy alone, so that a small fit waits for no compiler."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
import scipy.special
from scipy.linalg import lapack

from nept_gam.backends.base import Backend, Item, Result
from nept_gam.backends.rows import Array, Rows
from nept_gam.backends.threads import map_in_threads, thread_count


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    special = scipy.special
    chunk_bytes = 1 << 22

    @property
    def lanes(self) -> int:  # type: ignore[override]
        return thread_count()

    def to_device(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def constant(self, array: np.ndarray) -> Array:
        return array

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return map_in_threads(function, items, self.lanes if len(items) > 1 else 1)

    def cholesky(self, matrix: Array) -> Array | None:
        # The transpose of a symmetric matrix is the same matrix in LAPACK's order.
        factor, failed = lapack.dpotrf(matrix.T, lower=True)
        return None if failed else factor

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        return lapack.dpotrs(factor, right, lower=True)[0]

    def cholesky_inverse(self, factor: Array) -> Array:
        lower = lapack.dpotri(factor, lower=True)[0]
        inverse = lower.T + lower
        inverse.flat[:: len(inverse) + 1] /= 2
        return inverse

    def multiply(self, rows: Rows, right: Array) -> Array:
        if rows.start is None or len(rows) * right.shape[1] < 2000:
            return super().multiply(rows, right)
        pointers = np.arange(len(rows) + 1) * len(rows.offsets)
        parts = (rows.values.ravel(), self.columns(rows).ravel(), pointers)
        return scipy.sparse.csr_array(parts, shape=(len(rows), rows.size)) @ right
