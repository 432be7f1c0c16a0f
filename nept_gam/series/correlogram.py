"""Sample autocorrelations of rows in time, with gaps and several series.

They equal statsmodels' `acf(adjusted=True, missing="conservative")`. A fit with `ar` needs them
too, and would wait a second for that import.
"""

import numpy as np
import scipy.fft

from nept_gam.numerics.thinning import stride
from nept_gam.series.timeline import Grid, Timeline

_LAGS = 400  # a week of half hours, or a year of days
_MOST_SLOTS = 20_000_000  # 160 MB, and a second for each transform
_SAMPLED_ROWS = 50_000  # they give a correlation to 0.005


class Correlogram:
    """By the distance in steps within a series, from 0 to `most`, which is at least `order`."""

    def __init__(self, timeline: Timeline, order: int) -> None:
        span = int(timeline.intervals.sum()) // len(timeline.starts)
        most = max(min(max(_LAGS, 2 * order), span // 3), order)
        while (grid := Grid(timeline, most, most)).size > _MOST_SLOTS and most > order:
            most = max(most // 2, order)
        self.most, self._grid, self._order = most, grid, timeline.order
        self.pairs = np.rint(self._products(np.ones(len(grid.slots)))).clip(1)

    def of(self, values: np.ndarray) -> np.ndarray:
        """For values in the order in which the rows were given."""
        means = self._products(values[self._order] - values.mean()) / self.pairs
        return np.nan_to_num(means / (means[0] or 1.0)).clip(-1, 1)

    def beside_lags(self, values: np.ndarray, lags: list[int]) -> np.ndarray:
        """Each value and those at `lags` before it, for a sample of the rows that have them all."""
        slots = self._grid.slots[:: stride(len(values), _SAMPLED_ROWS)]
        rows = self._grid.rows[slots[:, None] - np.array([0, *lags])]
        return values[self._order][rows[rows.min(axis=1) >= 0]]

    def _products(self, values: np.ndarray) -> np.ndarray:
        line = np.zeros(scipy.fft.next_fast_len(self._grid.size, real=True))
        line[self._grid.slots] = values
        return scipy.fft.irfft(np.abs(scipy.fft.rfft(line)) ** 2, len(line))[: self.most + 1]
