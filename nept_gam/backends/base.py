"""What a device must do, written with array operations that NumPy and CuPy share."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from nept_gam.backends.rows import Array, Cross, Piecewise, Rows

Item = TypeVar("Item")
Result = TypeVar("Result")

LONG_ROW = 100  # from this many values a row, a matrix product beats scattering
FACTORISED_MATRICES = 16  # a direct solve holds up to ten at once, and the rows need room too


def weighted_cross(a: Array, b: Array, weights: Array) -> Array:
    """A' diag(weights) B, with the weights on the narrower of the two."""
    if a.shape[1] > b.shape[1]:
        return a.T @ (b * weights[:, None])
    return (a * weights[:, None]).T @ b


class Backend(ABC):
    """A device. Subclasses replace the row operations with kernels where that is faster."""

    name: str
    xp: Any  # numpy or cupy
    special: Any  # scipy.special or cupyx.scipy.special
    has_kernels = False
    has_values = True  # False where arrays only note each step, so that none may be looked at
    fuses = False  # whether it has `elementwise`
    chunk_bytes: int  # the size that a chunk's rows should have
    cache_bytes = 200 << 20  # the most that rows kept between passes may take
    affordable_work = 1.2e12  # rows × columns² of a fit that nobody asked to be so wide
    most_factorised = 0  # the columns of wide networks whose own cross-product it solves directly
    lanes = 1  # how many chunks are worked on at once

    @abstractmethod
    def to_device(self, array: np.ndarray) -> Array: ...

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    def received(self, array: Array, source: "Backend") -> Array:
        """An array of `source` as one of this backend's, which copies only between devices."""
        return array if source.name == self.name else self.to_device(source.to_host(array))

    def sparse_matrix(self, matrix: Any) -> Any:
        """A SciPy matrix in a form whose `@` and `.T @` take this device's matrices."""
        return matrix

    @abstractmethod
    def constant(self, array: np.ndarray) -> Array:
        """A long-lived host array that never changes, copied to the device only once."""

    @abstractmethod
    def adopt(self, column: Array) -> Array:
        """A whole data column from anywhere, which stays here for as long as the caller has it."""

    def reserve(self, column_bytes: int) -> bool:
        """Set room aside for adopted columns, unless too little would be left to work in."""
        return True

    def load(self, column: Array, rows: slice) -> Array:
        """Some rows of a data column that never changes. A device may keep the whole column."""
        return self.to_device(column[rows])

    def chunk_rows(self, row_bytes: int, count: int) -> int:
        """How many of `count` rows a chunk should have."""
        return self.chunk_bytes // row_bytes

    def new_cache(self) -> dict[Any, Any]:
        """A place for arrays that can be computed again, which is emptied if memory runs out."""
        return {}

    def forget(self) -> None:  # noqa: B027
        """Free what it has kept on the device. It still works afterwards."""

    def deferred(self, arrays: Any) -> Any:
        """Arrays that fused code did not get as arguments, in the form that it needs."""
        return arrays

    def within_memory(self, work: Callable[[], Result], in_chunks: bool = False) -> Result:
        """The result of `work`, which a device that runs out of memory starts again with less."""
        return work()

    @abstractmethod
    def cholesky(self, matrix: Array) -> Array | None:
        """The lower factor, or None if the matrix is not positive definite."""

    @abstractmethod
    def solve_triangular(self, factor: Array, right: Array, transposed: bool = False) -> Array:
        """The solution of a system in a lower factor, or in its transpose."""

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        return self.solve_triangular(factor, self.solve_triangular(factor, right), True)

    def matmul(self, a: Array, b: Array) -> Array:
        """a @ b, for matrices that may be large."""
        return a @ b

    def scaled(self, matrix: Array, factors: Array) -> Array:
        """matrix * factors, likewise. The factors are a column or a whole matrix."""
        return matrix * factors

    def assign(self, target: Array, matrix: Array) -> None:
        """target[:] = matrix, likewise."""
        target[:] = matrix

    def cross(self, a: Array) -> Array:
        """a' a, likewise."""
        return a.T @ a

    def cholesky_inverse(self, factor: Array) -> Array:
        return self.cholesky_solve(factor, self.xp.eye(len(factor)))

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        stop: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """Apply `function` to each item, `lanes` at a time, and keep the order.

        After an error or Ctrl-C, `stop` is called to cut short the items that are still running.
        """
        return [function(item) for item in items]

    def together(self, *arrays: Array) -> list[Array]:
        """The same arrays, which fused code works out here, in one kernel."""
        return list(arrays)

    def elementwise(self, code: str, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """Run C statements that set o0, o1, … from a0, a1, …, which broadcast to the outputs.

        They may call what `fusion.PREAMBLE` defines.
        """
        raise NotImplementedError

    def piecewise(self, x: Array, pieces: Piecewise) -> Rows:
        xp, breaks = self.xp, self.constant(pieces.breaks)
        piece = xp.searchsorted(breaks[1:-1], x, side="right")
        left = breaks[piece]
        t = (x - left) / (breaks[piece + 1] - left)
        # With the rows last, each operation runs over one long stretch of memory.
        terms = xp.take(self.constant(pieces.highest_first), piece, axis=2)
        values = terms[0]
        for power in range(1, len(terms)):
            values *= t
            values += terms[power]
        start = self.constant(pieces.starts)[piece]
        return Rows.window(xp.ascontiguousarray(values.T), start, pieces.size)

    def chebyshev(self, points: Sequence[Array], degree: int) -> Array:
        """In a row for each point, the products T_i(x) T_j(y) … with i + j + … ≤ `degree`.

        `points` has one to three coordinates, and the last one's degree changes fastest.
        """
        *leading, last = (self._chebyshev_rows(t, degree) for t in points)
        values, start = self._padded(math.comb(degree + len(points), degree), len(points[0])), 0
        for head in itertools.product(range(degree + 1), repeat=len(leading)):
            if (count := degree + 1 - sum(head)) > 0:
                factor = math.prod(rows[k] for rows, k in zip(leading, head, strict=True))
                self.xp.multiply(last[:count], factor, out=values[start : start + count])
                start += count
        return self.xp.ascontiguousarray(values.T)

    def _chebyshev_rows(self, t: Array, degree: int) -> Array:
        """T_0(t) … T_degree(t), one a row, by T_k = 2t T_(k−1) − T_(k−2)."""
        rows, twice = self._padded(degree + 1, len(t)), 2 * t
        rows[0], rows[1:2] = 1, t
        for k in range(2, degree + 1):
            self.xp.multiply(twice, rows[k - 1], out=rows[k])
            rows[k] -= rows[k - 2]
        return rows

    def _padded(self, count: int, length: int) -> Array:
        """Rows an odd number of cache lines apart, which makes transposing them fast."""
        return self.xp.empty((count, (length | 15) + 9))[:, :length]

    def product(self, first: Rows, second: Rows) -> Rows:
        """The Kronecker product of each row of `first` with the same row of `second`."""
        offsets = (first.offsets[:, None] * second.size + second.offsets).ravel()
        start = second.start
        if first.start is not None:
            start = first.start * second.size + (0 if start is None else start)
        values = self._outer(first.values.astype(np.float64, copy=False), second.values)
        return Rows(values, start, offsets, first.size * second.size)

    def _outer(self, a: Array, b: Array) -> Array:
        return (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])

    def columns(self, rows: Rows) -> Array:
        """The column of each stored value; one row of them if the rows are dense."""
        offsets = self.to_device(rows.offsets)[None, :]
        return offsets if rows.start is None else rows.start[:, None] + offsets

    def expand(self, rows: Rows) -> Array:
        """R as a dense float64 matrix."""
        if rows.start is None:
            return rows.values.astype(np.float64, copy=False)
        dense = self.xp.zeros(len(rows) * rows.size)
        firsts = self.xp.arange(0, len(dense), rows.size) + rows.start
        dense[firsts[:, None] + self.to_device(rows.offsets)] = rows.values
        return dense.reshape(len(rows), rows.size)

    def multiply(self, rows: Rows, right: Array) -> Array:
        """R @ right, for `right` of shape (size, m)."""
        if rows.start is None:
            return self.matmul(rows.values, right)
        return self._local_multiply(rows, right)

    @abstractmethod
    def _local_multiply(self, rows: Rows, right: Array) -> Array: ...

    def add_cross(self, a: Rows, b: Rows, weights: Array | None, out: Array, stride: int) -> None:
        """Add entry (i, j) of A' diag(weights) B to `out[i * stride + j]`."""
        if a.start is None and b.start is None:
            out += self._dense_cross(a.values, b.values, weights).ravel()
        elif min(len(a.offsets), len(b.offsets)) >= LONG_ROW:
            for chosen, places in self._same_columns(a, b, stride):
                left = a.values[chosen]
                right = left if a is b else b.values[chosen]
                part = None if weights is None else weights[chosen]
                out[places] += self._dense_cross(left, right, part)
        else:
            self._add_local_cross(a, b, weights, out, stride)

    def add_crosses(self, crosses: Sequence[Cross]) -> None:
        """Several on the same rows, which a device may take together."""
        for cross in crosses:
            self.add_cross(*cross)

    def add_quadratic(self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array) -> None:
        """Add a_i' M b_i to `out[i]`, with entry (i, j) of M at `matrix[i * stride + j]`."""
        if a.start is None and b.start is None:
            out += self._row_dots(self.matmul(a.values, matrix.reshape(a.size, b.size)), b.values)
        elif min(len(a.offsets), len(b.offsets)) >= LONG_ROW:
            for chosen, places in self._same_columns(a, b, stride):
                out[chosen] += self._row_dots(a.values[chosen] @ matrix[places], b.values[chosen])
        else:
            self._add_local_quadratic(a, b, matrix, stride, out)

    def column_dots(self, a: Array, b: Array) -> Array:
        return self.xp.einsum("ij,ij->j", a, b)

    def _row_dots(self, a: Array, b: Array) -> Array:
        return self.xp.einsum("ij,ij->i", a, b)

    def _dense_cross(self, a: Array, b: Array, weights: Array | None) -> Array:
        if weights is None:
            return self.cross(a) if a is b else self.matmul(a.T, b)
        if a is b and a.shape[1] > 8 and float(weights.min()) >= 0:
            scaled = a * self.xp.sqrt(weights)[:, None]
            return self.cross(scaled)  # one operand twice halves the work
        return weighted_cross(a, b, weights)

    def _same_columns(self, a: Rows, b: Rows, stride: int) -> Iterator[tuple[Array, Array]]:
        """Groups of rows that fill the same columns, each with its places in the flat matrix."""
        corners = (0 if a.start is None else a.start * stride) + (0 if b.start is None else b.start)
        places = self.to_device(a.offsets[:, None] * stride + b.offsets)
        for corner in self.to_host(self.xp.unique(corners)).tolist():
            yield self.xp.flatnonzero(corners == corner), places + corner

    def _add_local_cross(
        self, a: Rows, b: Rows, weights: Array | None, out: Array, stride: int
    ) -> None:
        a_columns, b_columns = self.columns(a), self.columns(b)
        left = a.values if weights is None else a.values * weights[:, None]
        for j in range(len(a.offsets)):
            places = a_columns[:, j, None] * stride + b_columns
            self.xp.add.at(out, places.ravel(), (left[:, j, None] * b.values).ravel())

    def _add_local_quadratic(
        self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array
    ) -> None:
        a_columns, b_columns = self.columns(a), self.columns(b)
        for j in range(len(a.offsets)):
            entries = matrix[a_columns[:, j, None] * stride + b_columns]
            out += a.values[:, j] * self._row_dots(entries, b.values)
