"""Rows in the order of a prediction: areas under cumulative curves, and groups of equal size."""

import numpy as np

_ROUNDING = 1e-13  # predictions that are this close, as a share of their size, are tied


class Ranking:
    """Tied rows are never parted, so nothing depends on the order in which the rows came."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys)
        keys = keys[self._order]
        self._is_first = np.r_[True, keys[1:] > keys[:-1] + _ROUNDING * abs(keys[:-1])]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each distinct key, from the lowest."""
        values = values[self._order]
        if self._is_first.all():
            return values
        return np.add.reduceat(values, np.flatnonzero(self._is_first))

    def area(self, across: np.ndarray, up: np.ndarray) -> float:
        """Under the curve of the cumulative shares of two columns; NaN if one is all zero."""
        across, up = self.totals(across), self.totals(up)
        whole = across.sum() * up.sum()
        return float(across @ (np.cumsum(up) - up / 2) / whole) if whole else np.nan

    def bins(self, sizes: np.ndarray, count: int) -> np.ndarray:
        """Each row's bin, of up to `count` with about equal total size. None is empty."""
        sizes = self.totals(sizes)
        # The nudge settles a middle that lies exactly on an edge, whatever the rounding.
        middles = (np.cumsum(sizes) - sizes / 2) / (sizes.sum() or 1.0) + 1e-9
        bins = np.minimum(middles * count, count - 1).astype(np.int64)
        bins = np.cumsum(np.diff(bins, prepend=bins[0]) > 0)
        found = np.empty(len(self._order), np.int64)
        found[self._order] = bins[np.cumsum(self._is_first) - 1]
        return found
