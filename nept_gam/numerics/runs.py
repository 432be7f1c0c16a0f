"""Cumulative sums that start again at each run of entries."""

from functools import cached_property

import numpy as np


class Runs:
    """No sum crosses from one run to the next, so a small run keeps its digits beside a large."""

    def __init__(self, is_first: np.ndarray) -> None:
        self.is_first, self.firsts = is_first, np.flatnonzero(is_first)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Along the first axis, up to and including each entry."""
        return self._summed(values, 1)

    def backward(self, values: np.ndarray) -> np.ndarray:
        """From each entry to the end of its run."""
        return self._summed(values, -1)

    def _summed(self, values: np.ndarray, way: int) -> np.ndarray:
        if len(self.firsts) == 1:
            return np.cumsum(values[::way], axis=0)[::way]
        padded = np.concatenate([values, np.zeros_like(values[:1])])
        sums = np.empty_like(padded)
        for places in self._tables:
            sums[places[:, ::way]] = np.cumsum(padded[places[:, ::way]], axis=1)
        return sums[:-1]

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        """Runs of like length are the rows of one table, padded with the place after the last."""
        count, tables = len(self.is_first), []
        lengths = np.diff(self.firsts, append=count)
        classes = np.ceil(np.log2(lengths))
        for chosen in (classes == each for each in np.unique(classes)):
            steps = np.arange(lengths[chosen].max())
            places = self.firsts[chosen, None] + steps
            tables.append(np.where(steps < lengths[chosen, None], places, count))
        return tables
