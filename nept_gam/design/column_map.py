"""The map from raw columns to the model's columns, which holds every constraint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from nept_gam.backends.panels import bands


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """X = X_raw M, where column j is raw column `own[j]` plus X_raw[:, sources] @ amounts[:, j].

    The sources are few (constants, null spaces, curves moved between terms), so M is cheap to
    apply. `own[j]` is -1 for a column made of sources alone.
    """

    raw_size: int
    own: np.ndarray
    sources: np.ndarray
    amounts: np.ndarray

    @classmethod
    def identity(cls, size: int) -> "ColumnMap":
        return cls(size, np.arange(size), np.empty(0, np.int64), np.empty((0, size)))

    @property
    def size(self) -> int:
        return len(self.own)

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.flatnonzero(self.own >= 0)

    @cached_property
    def _is_identity(self) -> bool:
        return not len(self.sources) and np.array_equal(self.own, np.arange(self.raw_size))

    def keep(self, columns: np.ndarray | slice) -> "ColumnMap":
        return ColumnMap(self.raw_size, self.own[columns], self.sources, self.amounts[:, columns])

    def zero_except(self, kept: np.ndarray) -> "ColumnMap":
        """With all its columns, but zeros in those that are not marked."""
        return replace(self, own=np.where(kept, self.own, -1), amounts=self.amounts * kept)

    def nonzero_columns(self) -> np.ndarray:
        return np.flatnonzero((self.own >= 0) | self.amounts.any(axis=0))

    def among(self, raw: np.ndarray) -> "ColumnMap":
        """From those raw columns alone, which ascend and include all that it draws on."""
        kept = np.isin(self.sources, raw)
        own = np.where(self.own < 0, -1, np.searchsorted(raw, self.own))
        return ColumnMap(
            len(raw), own, np.searchsorted(raw, self.sources[kept]), self.amounts[kept]
        )

    def lift(self, coefficients: np.ndarray) -> np.ndarray:
        """M @ coefficients."""
        if self._is_identity:
            return coefficients
        raw = np.zeros((self.raw_size, *coefficients.shape[1:]))
        raw[self.own[self._owners]] = coefficients[self._owners]
        raw[self.sources] += self.amounts @ coefficients
        return raw

    def reduce(self, sums: np.ndarray) -> np.ndarray:
        """M' @ sums."""
        if self._is_identity:
            return sums
        if len(pieces := bands(self.size, sums.size)) <= 1:
            return self._reduced(sums, slice(None))
        reduced = np.empty((self.size, *sums.shape[1:]))
        for columns in pieces:
            reduced[columns] = self._reduced(sums, columns)
        return reduced

    def _reduced(self, sums: np.ndarray, columns: slice) -> np.ndarray:
        reduced = sums[self.own[columns]]
        reduced[self.own[columns] < 0] = 0
        if len(self.sources):
            reduced += self.amounts[:, columns].T @ sums[self.sources]
        return reduced

    def sparse(self) -> scipy.sparse.csr_array:
        """M itself."""
        rows, columns = np.nonzero(self.amounts)
        places = np.r_[self.own[self._owners], self.sources[rows]], np.r_[self._owners, columns]
        values = np.r_[np.ones(len(self._owners)), self.amounts[rows, columns]]
        return scipy.sparse.csr_array((values, places), (self.raw_size, self.size))

    def lift_both(self, matrix: np.ndarray) -> np.ndarray:
        """M matrix M'."""
        return self.lift(self.lift(matrix).T)

    def used(self, columns: np.ndarray) -> np.ndarray:
        """Which raw columns the given columns draw on."""
        used = np.zeros(self.raw_size, bool)
        own = self.own[columns]
        used[own[own >= 0]] = True
        used[self.sources[self.amounts[:, columns].any(axis=1)]] = True
        return used

    def plus(
        self, columns: np.ndarray | slice, raw: np.ndarray, amounts: np.ndarray
    ) -> "ColumnMap":
        """Add X_raw[:, raw] @ amounts to the given columns."""
        sources = np.union1d(self.sources, raw)
        added = np.zeros((len(sources), amounts.shape[1]))
        added[np.searchsorted(sources, raw)] = amounts
        total = np.zeros((len(sources), self.size))
        total[np.searchsorted(sources, self.sources)] = self.amounts
        total[:, columns] += added
        return ColumnMap(self.raw_size, self.own, sources, total)

    @classmethod
    def side_by_side(cls, parts: Sequence["ColumnMap"]) -> "ColumnMap":
        sources = np.unique(np.concatenate([part.sources for part in parts]))
        amounts = [np.zeros((len(sources), part.size)) for part in parts]
        for part, block in zip(parts, amounts, strict=True):
            block[np.searchsorted(sources, part.sources)] = part.amounts
        own = np.concatenate([part.own for part in parts])
        return cls(parts[0].raw_size, own, sources, np.hstack(amounts))
