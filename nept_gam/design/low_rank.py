"""A symmetric matrix too large to hold: a sparse part plus a few signed outer products."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from nept_gam.design.column_map import ColumnMap
from nept_gam.numerics.sparse_cholesky import SparseCholesky


@dataclass(frozen=True, eq=False)
class SparseInverse:
    """`scale` times some rows and columns of the inverse of a factor's matrix, among zeros."""

    factor: SparseCholesky
    picks: np.ndarray  # for each row, that of the factor's matrix, or -1
    scale: float = 1.0

    @cached_property
    def _picker(self) -> scipy.sparse.csr_array:
        rows, shape = np.flatnonzero(self.picks >= 0), (len(self.picks), len(self.factor.order))
        return scipy.sparse.csr_array((np.ones(len(rows)), (rows, self.picks[rows])), shape)

    def times(self, rows: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        """rows @ self."""
        right = (rows @ self._picker).T
        right = right if isinstance(right, np.ndarray) else right.toarray()
        return self.scale * (self._picker @ self.factor.solve(right)).T

    def quadratic(self, rows: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        return self.scale * self.factor.quadratic(scipy.sparse.csr_array(rows @ self._picker))

    def diagonal(self) -> np.ndarray:
        return self.scale * (self._picker @ self.factor.inverse.diagonal())

    def group_total(self, groups: np.ndarray) -> np.ndarray:
        """The sum of the blocks on the diagonal whose places are the rows of `groups`."""
        slots = [self._picker[places] for places in groups.T]
        sums = np.array([[self.factor.quadratic(a + b).sum() for a in slots] for b in slots])
        return self.scale * (sums - np.add.outer(sums.diagonal(), sums.diagonal()) / 4) / 2


@dataclass(frozen=True, eq=False)
class LowRank:
    """diag(base) + R R' + columns diag(signs) columns' + `inverse`, which a large map has.

    It stands in for an array where it can.
    """

    base: np.ndarray
    columns: np.ndarray
    signs: np.ndarray
    root_places: np.ndarray  # the row and column of each entry of the sparse R, (2, entries)
    root_values: np.ndarray
    inverse: SparseInverse | None = None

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
        own = self.inverse and replace(self.inverse, picks=self.inverse.picks[span])
        return LowRank(self.base[span], self.columns[span], self.signs, places, root.data, own)

    def __rmul__(self, factor: float) -> "LowRank":
        values = np.sqrt(factor) * self.root_values
        own = self.inverse and replace(self.inverse, scale=factor * self.inverse.scale)
        return LowRank(
            factor * self.base, self.columns, factor * self.signs, self.root_places, values, own
        )

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        sparse = rows * self.base + rows @ self.root @ self.root.T
        sparse += self.inverse.times(rows) if self.inverse else 0
        return sparse + (rows @ self.columns * self.signs) @ self.columns.T

    def between(self, rows: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        """rows @ self @ rows'."""
        rooted, low = rows @ self.root, rows @ self.columns
        sparse = (rows * self.base) @ rows.T + rooted @ rooted.T
        whole = sparse + (low * self.signs) @ low.T
        return whole + rows @ self.inverse.times(rows).T if self.inverse else whole

    def quadratic(self, rows: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        """The diagonal of rows @ self @ rows'."""
        sparse = rows**2 @ self.base + ((rows @ self.root) ** 2).sum(axis=1)
        sparse += self.inverse.quadratic(rows) if self.inverse else 0
        return sparse + (rows @ self.columns) ** 2 @ self.signs

    def diagonal(self) -> np.ndarray:
        sparse = self.base + self.root.power(2).sum(axis=1)
        sparse += self.inverse.diagonal() if self.inverse else 0
        return sparse + np.einsum("ij,ij,j->i", self.columns, self.columns, self.signs)

    def toarray(self) -> np.ndarray:
        sparse = np.diag(self.base) + (self.root @ self.root.T).toarray()
        sparse += self.inverse.times(np.eye(len(self))) if self.inverse else 0
        return sparse + (self.columns * self.signs) @ self.columns.T

    def with_root(self, root: np.ndarray) -> "LowRank":
        """self + root root'."""
        signs = np.r_[self.signs, np.ones(root.shape[1])]
        return replace(self, columns=np.hstack([self.columns, root]), signs=signs)

    def with_sandwich(self, diagonal: np.ndarray) -> "LowRank":
        """A + A diag(diagonal) A, for a `diagonal` that is zero wherever R or `inverse` acts."""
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
        pulled, own = to_raw.amounts * self.base, self.inverse
        if own:
            used, picks = to_raw.amounts[:, own.picks >= 0].any(axis=1), np.full(len(base), -1)
            pulled[used] += own.times(to_raw.amounts[used])
            picks[to_raw.own[owners]] = own.picks[owners]
            own = replace(own, picks=picks) if picks.max() >= 0 else None
        if (used := pulled.any(axis=1)).any():
            # The sparse parts' share through the sources is unit half' + half unit'.
            amounts, unit = to_raw.amounts[used], np.zeros((to_raw.raw_size, used.sum()))
            unit[to_raw.sources[used], np.arange(used.sum())] = 1
            half = unit @ (pulled[used] @ amounts.T) / 2
            half[to_raw.own[owners]] += pulled[used].T[owners]
            sizes = np.sqrt(np.linalg.norm(half, axis=0))
            unit, half = unit * sizes, half / sizes
            columns = np.hstack([columns, unit + half, unit - half])
            signs = np.r_[signs, np.repeat([0.5, -0.5], used.sum())]
        places = np.array([to_raw.own[self.root_places[0]], self.root_places[1]])
        kept = places[0] >= 0
        return LowRank(base, columns, signs, places[:, kept], self.root_values[kept], own)
