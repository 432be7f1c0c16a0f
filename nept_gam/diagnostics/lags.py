"""Autocorrelation in time, and the lags that would account for it."""

import numpy as np
import pandas as pd
import scipy.fft
from scipy import special

from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.inference.fitted import Fitted
from nept_gam.series.timeline import Grid, Timeline

_LAGS = 400  # a week of half hours, or a year of days
_MOST_SLOTS = 20_000_000
_NOTABLE_CORRELATION = 0.1
_NOTABLE_GAIN = 0.01  # as a share of the innovations' variance
_MOST_ADDED = 5


class Lags:
    """Correlations of values by their distance in steps within a series."""

    def __init__(self, fitted: Fitted, timeline: Timeline) -> None:
        self._fitted, self._timeline = fitted, timeline
        self._own = [] if fitted.correlation is None else fitted.correlation.process.lags.tolist()
        longest = max(self._own, default=1)
        span = int(timeline.intervals.sum()) // len(timeline.starts)
        self._most = max(min(max(_LAGS, 2 * longest), span // 3), longest)
        while (grid := Grid(timeline, self._most, self._most)).size > _MOST_SLOTS:
            if self._most == longest:
                break
            self._most = max(self._most // 2, longest)
        self._grid = grid
        self._pairs = np.rint(self._products(np.ones(len(grid.slots))))

    def table(self, scores: np.ndarray) -> pd.DataFrame:
        limit = 1.96 / np.sqrt(np.maximum(self._pairs[1:], 1))
        columns = {"correlation": self._correlations(scores)[1:], "limit": limit}
        return pd.DataFrame(columns, pd.RangeIndex(1, self._most + 1, name="lag"))

    def suggested(self, residuals: np.ndarray) -> list[int]:
        """The model's lags, and those that forward selection on unwhitened residuals adds."""
        correlations, lags = self._correlations(residuals), list(self._own)
        every = np.arange(self._most + 1)
        bar = special.chdtri(1, SIGNIFICANCE / self._most)
        for _ in range(_MOST_ADDED):
            with_chosen = correlations[np.abs(np.array(lags, int)[:, None] - every)]
            explained = np.linalg.lstsq(with_chosen[:, lags], with_chosen)[0]
            left = np.maximum(1 - (explained * with_chosen).sum(axis=0), 1e-9)
            gains = (correlations - explained[:, 0] @ with_chosen) ** 2 / (left * left[0])
            gains[0] = 0
            gains[gains * self._pairs < bar] = 0
            if gains.max() < _NOTABLE_GAIN:
                break
            lags.append(int(gains.argmax()))
        return sorted(lags)

    def finding(self, table: pd.DataFrame, suggested: list[int]) -> Finding:
        sizes, clock = table.correlation.abs() / table.limit * 1.96, self._timeline.clock
        lag = int(sizes.idxmax())
        value, p_value = table.correlation[lag], min(2 * len(table) * special.ndtr(-sizes[lag]), 1)
        if not self._fitted.family.is_linear:
            remedy = "Add the missing trend or season, or the response at that lag as an input."
        elif suggested != self._own:
            remedy = f"Refit with ar={suggested}, or add the missing trend or season."
        else:
            remedy = "Add that lag to ar=, and leave the coefficients to be estimated."
        return Finding(
            "autocorrelation",
            f"correlation of residuals at lag {lag}",
            float(value),
            bool(p_value < SIGNIFICANCE and abs(value) > _NOTABLE_CORRELATION),
            f"{'Whitened r' if self._own else 'R'}esiduals have correlation {value:.2f} at lag "
            f"{lag}, in steps of {clock.description}, so intervals and p-values may mislead.",
            remedy,
            clock.time.expression.name,
            float(p_value),
        )

    def _correlations(self, values: np.ndarray) -> np.ndarray:
        means = self._products(values[self._timeline.order] - values.mean())
        means /= np.maximum(self._pairs, 1)
        return np.nan_to_num(means / (means[0] or 1.0)).clip(-1, 1)

    def _products(self, values: np.ndarray) -> np.ndarray:
        line = np.zeros(scipy.fft.next_fast_len(self._grid.size, real=True))
        line[self._grid.slots] = values
        return scipy.fft.irfft(np.abs(scipy.fft.rfft(line)) ** 2, len(line))[: self._most + 1]
