"""The stretches of an input that rows occupy, level by level. Those of two parts can be merged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

LEVEL_STEP = 4.0  # between levels' places, which leaves room for a cycle's previous and next turn


def first_column(column: np.ndarray) -> np.ndarray:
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

    def values(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.key is None:
            return np.zeros(len(columns[self.groups[0]]))
        return first_column(columns[self.key])

    def levels(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each row's cell, or -1 in an unseen group."""
        codes = [columns[key] for key in self.groups]
        codes = [(each != 0).astype(np.int64) if each.dtype.kind == "f" else each for each in codes]
        if len(codes) == 1:
            return codes[0]
        cells = np.ravel_multi_index(codes, self.sizes, mode="clip")
        return np.where(np.min(codes, axis=0) < 0, -1, cells)

    def places(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        places = (self.values(columns) - self.origin) / self.length
        places = places - np.floor(places) if self.periodic else places.clip(0, 1, out=places)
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
    def of(cls, places: np.ndarray, copies: np.ndarray | None, tolerance: float) -> Self:
        if copies is not None:
            return cls._joined(places, places, copies, tolerance)
        places = np.sort(places)
        starts = np.flatnonzero(np.diff(places, prepend=-np.inf) > tolerance)
        ends = np.append(starts[1:], len(places))
        return cls(places[starts], places[ends - 1], ends - starts, tolerance)

    def completed(self, places: np.ndarray, copies: np.ndarray | None) -> Self:
        """The runs of `places`, given these of a sample. Its longest run needs no sorting."""
        core = np.argmax(self.counts)
        first, last = self.firsts[core], self.lasts[core]
        rest = np.flatnonzero((places < first) | (places > last))
        if 2 * len(rest) > len(places):
            others = self.of(places, copies, self.tolerance)
            return self._joined(*others._with(first, last, 0), self.tolerance)
        counts = np.ones(len(rest)) if copies is None else copies[rest]
        total = len(places) if copies is None else copies.sum()
        others = type(self)(places[rest], places[rest], counts, self.tolerance)
        return self._joined(*others._with(first, last, total - counts.sum()), self.tolerance)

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
