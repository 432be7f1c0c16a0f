"""The stretches of an input that rows occupy, level by level. Those of two parts can be merged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.backends import Array
from nept_gam.backends.arrays import on_host, xp_of

LEVEL_STEP = 4.0  # between levels' places, which leaves room for a cycle's previous and next turn


def first_column(column: Array) -> Array:
    """The first column of a polynomial is linear in its input, and stands for it."""
    return column if column.ndim == 1 else column[:, 0]


@dataclass(frozen=True)
class ExtentAxis:
    """An input within the cells of some factors. A row's place is 4 · level + 1 + its position.

    A number among the `groups` is a switch, whose two levels are zero and anything else.
    """

    key: str | None  # None where only the cells matter
    groups: tuple[str, ...]
    sizes: tuple[int, ...]
    origin: float
    length: float  # the range or the period
    periodic: bool

    def values(self, columns: Mapping[str, Array]) -> Array:
        if self.key is None:
            return xp_of(codes := columns[self.groups[0]]).zeros(len(codes))
        return first_column(columns[self.key])

    def levels(self, columns: Mapping[str, Array]) -> Array:
        """Each row's cell, or -1 in an unseen group."""
        codes = [columns[key] for key in self.groups]
        codes = [(each != 0).astype(np.int64) if each.dtype.kind == "f" else each for each in codes]
        cells, xp = codes[0], xp_of(codes[0])
        for own, size in zip(codes[1:], self.sizes[1:], strict=True):
            cells = xp.where((cells < 0) | (own < 0), -1, cells * size + own)
        return cells

    def places(self, columns: Mapping[str, Array]) -> Array:
        places = (self.values(columns) - self.origin) / self.length
        xp = xp_of(places)
        places = places - xp.floor(places) if self.periodic else xp.clip(places, 0, 1, places)
        places += LEVEL_STEP * self.levels(columns) + 1 if self.groups else 1
        return places


@dataclass(frozen=True)
class Runs:
    """Ascending stretches of places, within which no step between rows exceeds `tolerance`."""

    firsts: np.ndarray
    lasts: np.ndarray
    counts: np.ndarray
    tolerance: float

    @classmethod
    def of(cls, places: Array, copies: Array | None, tolerance: float) -> Self:
        xp = xp_of(places)
        if copies is None:
            places, before = xp.sort(places), xp.arange(len(places) + 1)
        else:
            places = places[order := xp.argsort(places)]
            before = xp.concatenate([xp.zeros(1), xp.cumsum(copies[order])])
        is_bound = xp.ones(len(places) + 1, bool)
        is_bound[1:-1] = places[1:] - places[:-1] > tolerance
        bounds = xp.flatnonzero(is_bound)
        firsts, lasts = on_host(places[bounds[:-1]]), on_host(places[bounds[1:] - 1])
        return cls(firsts, lasts, np.diff(on_host(before[bounds])), tolerance)

    def completed(self, places: Array, copies: Array | None) -> Self:
        """The runs of `places`, given these of a sample. Its longest run needs no sorting."""
        core = np.argmax(self.counts)
        first, last = self.firsts[core], self.lasts[core]
        rest = xp_of(places).flatnonzero((places < first) | (places > last))
        others = type(self)(np.empty(0), np.empty(0), np.empty(0), self.tolerance)
        if len(rest):
            others = self.of(places[rest], None if copies is None else copies[rest], self.tolerance)
        inside = (len(places) if copies is None else float(copies.sum())) - others.counts.sum()
        return self._joined(*others._with(first, last, inside), self.tolerance)

    def __add__(self, other: Self) -> Self:
        return self._joined(*self._with(other.firsts, other.lasts, other.counts), self.tolerance)

    def _with(
        self, firsts: np.ndarray, lasts: np.ndarray, counts: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return (
            np.append(self.firsts, firsts),
            np.append(self.lasts, lasts),
            np.append(self.counts, counts),
        )

    @classmethod
    def _joined(
        cls, firsts: np.ndarray, lasts: np.ndarray, counts: np.ndarray, tolerance: float
    ) -> Self:
        order = np.argsort(firsts)
        firsts, reached = firsts[order], np.maximum.accumulate(lasts[order])
        starts = np.flatnonzero(np.append(True, firsts[1:] - reached[:-1] > tolerance))
        lasts = reached[np.append(starts[1:], len(firsts)) - 1]
        return cls(firsts[starts], lasts, np.add.reduceat(counts[order], starts), tolerance)
