"""The CPU, through NumPy and SciPy alone, so that a small fit waits for no compiler."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special
from scipy.linalg import lapack

from nept_gam.backends import panels
from nept_gam.backends.base import Backend, Item, Result
from nept_gam.backends.rows import Array, Rows
from nept_gam.backends.threads import map_in_threads, thread_count

# With these, making a sparse matrix takes longer than multiplying by all its zeros.
_MANY_COLUMNS, _FEW_PRODUCTS = 8, 1_000_000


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

    def adopt(self, column: Array) -> Array:
        return column if isinstance(column, np.ndarray) else column.get()

    def constant(self, array: np.ndarray) -> Array:
        return array

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        stop: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        return map_in_threads(function, items, self.lanes if len(items) > 1 else 1, stop)

    def cholesky(self, matrix: Array) -> Array | None:
        return panels.cholesky(matrix)

    def solve_triangular(self, factor: Array, right: Array, transposed: bool = False) -> Array:
        return panels.solve_triangular(factor, right, transposed)

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        if not right.size or panels.is_long(2.0 * len(factor) * right.size):
            return super().cholesky_solve(factor, right)
        return lapack.dpotrs(factor, right, lower=True)[0]

    def cholesky_inverse(self, factor: Array) -> Array:
        return panels.cholesky_inverse(factor)

    def matmul(self, a: Array, b: Array) -> Array:
        if not (isinstance(b, np.ndarray) and a.ndim == b.ndim == 2):
            return a @ b
        return panels.product(a, b) if isinstance(a, np.ndarray) else panels.sparse_product(a, b)

    def scaled(self, matrix: Array, factors: Array) -> Array:
        out = np.empty(matrix.shape)
        for rows in panels.bands(len(out), out.size):
            np.multiply(matrix[rows], factors[rows], out=out[rows])
        return out

    def assign(self, target: Array, matrix: Array) -> None:
        for rows in panels.bands(len(target), target.size):
            target[rows] = matrix[rows]

    def cross(self, a: Array) -> Array:
        return panels.cross(a)

    def sparse(self, rows: Rows) -> Any:
        width = len(rows.offsets)
        columns = np.repeat(np.asarray(rows.start), width) + np.tile(rows.offsets, len(rows))
        parts = (rows.values.ravel(), columns, np.arange(0, len(columns) + 1, width))
        return scipy.sparse.csr_array(parts, shape=(len(rows), rows.size))

    def _local_multiply(self, rows: Rows, right: Array) -> Array:
        if len(rows) * right.shape[1] < 2000:
            return np.einsum("ij,ijk->ik", rows.values, right.take(self.columns(rows), 0))
        if right.shape[1] >= _MANY_COLUMNS and len(rows) * right.size < _FEW_PRODUCTS:
            return self.expand(rows) @ right
        return self.sparse(rows) @ right

    def _add_local_cross(
        self, a: Rows, b: Rows, weights: Array | None, out: Array, stride: int
    ) -> None:
        if b.start is None:
            left = self.sparse(a if weights is None else a.scaled(weights))
            out += (left.T @ b.values).ravel()
        else:
            super()._add_local_cross(a, b, weights, out, stride)

    def _add_local_quadratic(
        self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array
    ) -> None:
        if b.start is None:
            out += self._row_dots(self.multiply(a, matrix.reshape(a.size, b.size)), b.values)
        else:
            super()._add_local_quadratic(a, b, matrix, stride, out)
