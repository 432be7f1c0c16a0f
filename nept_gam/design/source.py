"""Where the coded rows are. A fit reaches them only through passes that return sums."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from operator import add
from typing import TypeAlias, TypeVar

import numpy as np

from nept_gam.backends import Array, scans
from nept_gam.data.keys import COPIES
from nept_gam.design.repeats import counted, observation_count

Columns: TypeAlias = Mapping[str, Array]
Total = TypeVar("Total")


class Source(ABC):
    """Coded rows in one or more parts, none of them empty."""

    count: int
    keys: tuple[str, ...]

    @abstractmethod
    def fold(
        self, visit: Callable[[Columns], Total], merge: Callable[[Total, Total], Total]
    ) -> Total:
        """One pass: what `visit` makes of each part, merged in the order of the parts.

        Both functions may be copied to other processes, so they must change nothing.
        """

    @abstractmethod
    def mean(self, key: str, weights: str | None = None) -> float:
        """A column's mean over the observations, weighted by the column `weights` if it exists."""

    @cached_property
    def observation_count(self) -> int:
        """`count`, with each row as often as it occurs."""
        return self.fold(observation_count, add) if COPIES in self.keys else self.count


class InMemory(Source):
    """A single part, on the host or on a device."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.keys = columns, tuple(columns)
        self.count = len(next(iter(columns.values())))
        self._means: dict[tuple[str, str | None], float] = {}

    def fold(
        self, visit: Callable[[Columns], Total], merge: Callable[[Total, Total], Total]
    ) -> Total:
        return visit(self.columns)

    def mean(self, key: str, weights: str | None = None) -> float:
        if (key, weights) not in self._means:
            own = self.columns.get(weights or "")
            own = self.columns.get(COPIES) if own is None else counted(own, self.columns)
            self._means[key, weights] = scans.average(self.columns[key], own)
        return self._means[key, weights]


class Changed(Source):
    """Another source's parts, with columns that each pass works out anew."""

    def __init__(
        self, source: Source, change: Callable[[Columns], Columns], keys: tuple[str, ...]
    ) -> None:
        self.count, self.keys, self._source, self._change = source.count, keys, source, change
        self._means: dict[tuple[str, str | None], float] = {}

    def fold(
        self, visit: Callable[[Columns], Total], merge: Callable[[Total, Total], Total]
    ) -> Total:
        change = self._change
        return self._source.fold(lambda columns: visit(change(columns)), merge)

    def mean(self, key: str, weights: str | None = None) -> float:
        def sums(columns: Columns) -> np.ndarray:
            own = counted(columns.get(weights or "", np.ones(len(columns[key]))), columns)
            return np.array([own @ columns[key], own.sum()])

        if (key, weights) not in self._means:
            total, weight = self.fold(sums, lambda a, b: a + b)
            self._means[key, weights] = float(total / weight)
        return self._means[key, weights]
