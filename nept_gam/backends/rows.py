"""Local rows: the R of Φ = R T, and the piecewise polynomials that often produce them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, or a CuPy array on a GPU."""


def flattened(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """The one array type that the CPU's kernels are compiled for."""
    flat: np.ndarray = np.ascontiguousarray(array, dtype).reshape(-1)
    return flat if flat.flags.writeable else flat.copy()


@dataclass(frozen=True, eq=False)
class Rows:
    """A chunk of a matrix with `size` columns and the same few entries in every row.

    Row i holds `values[i, j]` in column `start[i] + offsets[j]`. Dense rows have no `start`.
    """

    values: Array  # (n, width), C order; float64, or float32 if dense
    start: Array | None  # (n,) int64
    offsets: np.ndarray  # (width,) int64, ascending from 0, on the host
    size: int

    @classmethod
    def dense(cls, values: Array) -> "Rows":
        return cls(values, None, np.arange(values.shape[-1]), values.shape[-1])

    @classmethod
    def window(cls, values: Array, start: Array, size: int) -> "Rows":
        """Rows whose entries stand side by side from `start`."""
        return cls(values, start, np.arange(values.shape[-1]), size)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def run(self) -> int:
        """The length of the runs of adjacent columns that make up a row."""
        if self.offsets[-1] == len(self.offsets) - 1:
            return len(self.offsets)
        return int(np.gcd.reduce(np.flatnonzero(np.diff(self.offsets, append=-1) != 1) + 1))

    @property
    def flat(self) -> tuple[np.ndarray, ...]:
        """For the CPU's kernels: values, starts, offsets and the offsets of runs."""
        # Kept by hand, since in Python 3.11 all threads would wait on one cached_property.
        if (parts := self.__dict__.get("_flat")) is None:
            start = flattened(np.empty(0) if self.start is None else self.start, np.int64)
            offsets = flattened(self.offsets, np.int64)
            parts = flattened(self.values), start, offsets, offsets[:: self.run].copy()
            self.__dict__["_flat"] = parts
        return parts

    @property
    def addresses(self) -> tuple[int, ...]:
        """Of the arrays of `flat`, with 0 for no starts; then the row's width, `run` and `size`."""
        if (known := self.__dict__.get("_addresses")) is None:
            places = (each.ctypes.data if len(each) else 0 for each in self.flat)
            known = self.__dict__["_addresses"] = (*places, len(self.offsets), self.run, self.size)
        return known

    def take(self, chosen: Array) -> "Rows":
        start = None if self.start is None else self.start[chosen]
        return Rows(self.values[chosen], start, self.offsets, self.size)

    def scaled(self, factor: Array) -> "Rows":
        """Each row times its own number."""
        return Rows(self.values * factor[:, None], self.start, self.offsets, self.size)

    def spread(self, codes: Array, count: int) -> "Rows":
        """`count` copies of the columns side by side, with row i in copy `codes[i]`."""
        start = codes * self.size if self.start is None else codes * self.size + self.start
        values = self.values.astype(np.float64, copy=False)
        return Rows(values, start, self.offsets, self.size * count)


class Cross(NamedTuple):
    """Entry (i, j) of A' diag(weights) B is to be added to `out[i * stride + j]`."""

    a: Rows
    b: Rows
    weights: Array | None
    out: Array
    stride: int


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Functions of x that are polynomials between `breaks`, a few of them nonzero on each piece.

    On piece i, with t = (x - breaks[i]) / (breaks[i + 1] - breaks[i]), function `starts[i] + j` is
    Σ_d coefficients[i, d, j] t^d. The first and last pieces continue beyond the breaks.
    """

    breaks: np.ndarray  # (pieces + 1,) strictly ascending
    coefficients: np.ndarray  # (pieces, degree + 1, width), C order
    starts: np.ndarray  # (pieces,) int64
    size: int

    @cached_property
    def highest_first(self) -> np.ndarray:
        """The coefficients as (degree + 1, width, pieces), from the highest power down."""
        return np.ascontiguousarray(self.coefficients.transpose(1, 2, 0)[::-1])

    @cached_property
    def guide(self) -> np.ndarray:
        """For equal cells over the breaks, bounds on the piece: they shorten a kernel's search.

        A point in cell c lies in a piece from `guide[c]` to `guide[c + 1]`.
        """
        cells = max(1024, 2 * len(self.starts))
        low, span = self.breaks[0], self.breaks[-1] - self.breaks[0]
        # The kernel's own arithmetic, so that rounding cannot put a point on the wrong side.
        cell_of_break = np.minimum((self.breaks[1:-1] - low) * (cells / span), cells).astype(int)
        return np.searchsorted(cell_of_break, np.arange(cells + 2))
