"""A symmetric matrix too large to hold: a diagonal plus a few signed outer products."""

from dataclasses import dataclass

import numpy as np

from nept_gam.design.mixing import Mixing


@dataclass(frozen=True, eq=False)
class LowRank:
    """diag(base) + columns diag(signs) columns'. It stands in for an array where it can."""

    base: np.ndarray
    columns: np.ndarray
    signs: np.ndarray

    __array_ufunc__ = None  # so that `array @ self` comes to `__rmatmul__`

    @classmethod
    def of_diagonal(cls, base: np.ndarray) -> "LowRank":
        return cls(base, np.empty((len(base), 0)), np.empty(0))

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, spans: tuple[slice, slice]) -> "LowRank":
        """A block on the diagonal."""
        assert spans[0] == spans[1]
        return LowRank(self.base[spans[0]], self.columns[spans[0]], self.signs)

    def __rmul__(self, factor: float) -> "LowRank":
        return LowRank(factor * self.base, self.columns, factor * self.signs)

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.base + (rows @ self.columns * self.signs) @ self.columns.T

    def diagonal(self) -> np.ndarray:
        return self.base + np.einsum("ij,ij,j->i", self.columns, self.columns, self.signs)

    def toarray(self) -> np.ndarray:
        return np.diag(self.base) + (self.columns * self.signs) @ self.columns.T

    def lifted(self, mixing: Mixing) -> "LowRank":
        """M self M'."""
        base, owners = np.zeros(mixing.raw_size), mixing.own >= 0
        base[mixing.own[owners]] = self.base[owners]
        columns, signs = mixing.lift(self.columns), self.signs
        if (used := (mixing.amounts * self.base).any(axis=1)).any():
            # The diagonal's share through the sources is unit half' + half unit'.
            amounts, unit = mixing.amounts[used], np.zeros((mixing.raw_size, used.sum()))
            unit[mixing.sources[used], np.arange(used.sum())] = 1
            half = unit @ ((amounts * self.base) @ amounts.T) / 2
            half[mixing.own[owners]] += (amounts * self.base).T[owners]
            sizes = np.sqrt(np.linalg.norm(half, axis=0))
            unit, half = unit * sizes, half / sizes
            columns = np.hstack([columns, unit + half, unit - half])
            signs = np.r_[signs, np.repeat([0.5, -0.5], used.sum())]
        return LowRank(base, columns, signs)
