"""What a device must do, written with array operations that NumPy and CuPy share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nept_gam.backends.rows import Array, Piecewise, Rows

Item = TypeVar("Item")
Result = TypeVar("Result")


class Backend(ABC):
    """A device. Subclasses replace the row operations with kernels where that is faster."""

    name: str
    xp: Any  # numpy or cupy
    special: Any  # scipy.special or cupyx.scipy.special
    has_kernels = False
    chunk_bytes: int  # the size that a chunk's rows should have
    lanes = 1  # how many chunks are worked on at once

    @abstractmethod
    def to_device(self, array: np.ndarray) -> Array: ...

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def constant(self, array: np.ndarray) -> Array:
        """A long-lived host array that never changes, copied to the device only once."""

    @abstractmethod
    def cholesky(self, matrix: Array) -> Array | None:
        """The lower factor, or None if the matrix is not positive definite."""

    @abstractmethod
    def cholesky_solve(self, factor: Array, right: Array) -> Array: ...

    def cholesky_inverse(self, factor: Array) -> Array:
        return self.cholesky_solve(factor, self.xp.eye(len(factor)))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `function` to each item, `lanes` at a time, and keep the order."""
        return [function(item) for item in items]

    def piecewise(self, x: Array, pieces: Piecewise) -> Rows:
        xp, breaks = self.xp, self.constant(pieces.breaks)
        piece = xp.searchsorted(breaks[1:-1], x, side="right")
        left = breaks[piece]
        t = ((x - left) / (breaks[piece + 1] - left))[:, None]
        coefficients = xp.take(self.constant(pieces.coefficients), piece, axis=0)
        values = xp.ascontiguousarray(coefficients[:, -1])
        for degree in range(coefficients.shape[1] - 2, -1, -1):
            values *= t
            values += coefficients[:, degree]
        return Rows.window(values, self.constant(pieces.starts)[piece], pieces.size)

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
        dense = self.xp.zeros((len(rows), rows.size))
        dense[self.xp.arange(len(rows))[:, None], self.columns(rows)] = rows.values
        return dense

    def multiply(self, rows: Rows, right: Array) -> Array:
        """R @ right, for `right` of shape (size, m)."""
        if rows.start is None:
            return rows.values @ right
        total = self.xp.zeros((len(rows), right.shape[1]))
        for j, offset in enumerate(rows.offsets.tolist()):
            total += rows.values[:, j, None] * right[rows.start + offset]
        return total

    def add_cross(self, a: Rows, b: Rows, weights: Array, out: Array, stride: int) -> None:
        """Add entry (i, j) of A' diag(weights) B to `out[i * stride + j]`."""
        b_columns, a_columns = self.columns(b), self.columns(a)
        for j in range(len(a.offsets)):
            terms = (a.values[:, j] * weights)[:, None] * b.values
            places = self.xp.broadcast_to(a_columns[:, j, None] * stride + b_columns, terms.shape)
            self.xp.add.at(out, places.ravel(), terms.ravel())

    def add_quadratic(self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array) -> None:
        """Add a_i' M b_i to `out[i]`, with entry (i, j) of M at `matrix[i * stride + j]`."""
        b_columns, a_columns = self.columns(b), self.columns(a)
        for j in range(len(a.offsets)):
            entries = matrix[a_columns[:, j, None] * stride + b_columns]
            out += a.values[:, j] * (entries * b.values).sum(axis=1)
