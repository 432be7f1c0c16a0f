"""A symmetric matrix too large to hold: a sparse part plus a few signed outer products."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from nept_gam.design.column_map import ColumnMap


@dataclass(frozen=True, eq=False)
class LowRank:
    """diag(base) + R R' + columns diag(signs) columns'. It stands in for an array where it can."""

    base: np.ndarray
    columns: np.ndarray
    signs: np.ndarray
    root_places: np.ndarray  # the row and column of each entry of the sparse R, (2, entries)
    root_values: np.ndarray

    __array_ufunc__ = None  # so that `array @ self` comes to `__rmatmul__`

    @classmethod
    def of_diagonal(cls, base: np.ndarray) -> "LowRank":
        nothing = np.empty(0)
        return cls(base, np.empty((len(base), 0)), nothing, np.empty((2, 0), np.int64), nothing)

    @cached_property
    def root(self) -> scipy.sparse.csr_array:
        shape = len(self), int(self.root_places[1].max(initial=0)) + 1
        return scipy.sparse.csr_array((self.root_values, tuple(self.root_places)), shape)

    def __len__(self) -> int:
        return len(self.base)

    def block(self, span: slice) -> "LowRank":
        """On the diagonal."""
        root = self.root[span].tocoo()
        places = np.array(root.coords)
        return LowRank(self.base[span], self.columns[span], self.signs, places, root.data)

    def __rmul__(self, factor: float) -> "LowRank":
        values = np.sqrt(factor) * self.root_values
        return LowRank(
            factor * self.base, self.columns, factor * self.signs, self.root_places, values
        )

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        sparse = rows * self.base + rows @ self.root @ self.root.T
        return sparse + (rows @ self.columns * self.signs) @ self.columns.T

    def between(self, rows: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        """rows @ self @ rows'."""
        rooted, low = rows @ self.root, rows @ self.columns
        sparse = (rows * self.base) @ rows.T + rooted @ rooted.T
        return sparse + (low * self.signs) @ low.T

    def quadratic(self, rows: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        """The diagonal of rows @ self @ rows'."""
        sparse = rows**2 @ self.base + ((rows @ self.root) ** 2).sum(axis=1)
        return sparse + (rows @ self.columns) ** 2 @ self.signs

    def diagonal(self) -> np.ndarray:
        sparse = self.base + self.root.power(2).sum(axis=1)
        return sparse + np.einsum("ij,ij,j->i", self.columns, self.columns, self.signs)

    def toarray(self) -> np.ndarray:
        sparse = np.diag(self.base) + (self.root @ self.root.T).toarray()
        return sparse + (self.columns * self.signs) @ self.columns.T

    def with_root(self, root: np.ndarray) -> "LowRank":
        """self + root root'."""
        signs = np.r_[self.signs, np.ones(root.shape[1])]
        return replace(self, columns=np.hstack([self.columns, root]), signs=signs)

    def with_sandwich(self, diagonal: np.ndarray) -> "LowRank":
        """A + A diag(diagonal) A, for a `diagonal` that is zero wherever R acts."""
        if not (used := diagonal > 0).any():
            return self
        half = self.columns[used] * np.sqrt(diagonal[used, None]) * self.signs
        core, growth = np.diag(self.signs) + half.T @ half, diagonal * self.base
        if not growth.any():
            signs, turn = np.linalg.eigh(core)
            return replace(self, columns=self.columns @ turn, signs=signs)
        # What is not diagonal is columns other' + other columns'.
        other = self.columns @ (core / 2) + growth[:, None] * self.columns * self.signs
        columns = np.hstack([self.columns + other, self.columns - other])
        signs = np.repeat([0.5, -0.5], len(core))
        return replace(self, base=self.base * (1 + growth), columns=columns, signs=signs)

    def lifted(self, to_raw: ColumnMap) -> "LowRank":
        """M self M'. No column that R acts on is constrained."""
        base, owners = np.zeros(to_raw.raw_size), to_raw.own >= 0
        base[to_raw.own[owners]] = self.base[owners]
        columns, signs = to_raw.lift(self.columns), self.signs
        if (used := (to_raw.amounts * self.base).any(axis=1)).any():
            # The diagonal's share through the sources is unit half' + half unit'.
            amounts, unit = to_raw.amounts[used], np.zeros((to_raw.raw_size, used.sum()))
            unit[to_raw.sources[used], np.arange(used.sum())] = 1
            half = unit @ ((amounts * self.base) @ amounts.T) / 2
            half[to_raw.own[owners]] += (amounts * self.base).T[owners]
            sizes = np.sqrt(np.linalg.norm(half, axis=0))
            unit, half = unit * sizes, half / sizes
            columns = np.hstack([columns, unit + half, unit - half])
            signs = np.r_[signs, np.repeat([0.5, -0.5], used.sum())]
        places = np.array([to_raw.own[self.root_places[0]], self.root_places[1]])
        kept = places[0] >= 0
        return LowRank(base, columns, signs, places[:, kept], self.root_values[kept])
