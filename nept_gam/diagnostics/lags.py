"""Autocorrelation in time, and the lags that would account for it."""

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.diagnostics.finding import NOTABLE_CORRELATION, SIGNIFICANCE, Finding
from nept_gam.model.fitted import Fitted
from nept_gam.series.correlogram import Correlogram
from nept_gam.series.timeline import Timeline

_NOTABLE_GAIN = 0.01  # as a share of the innovations' variance
_MOST_ADDED = 10  # room for a few short lags and two seasons


class Lags:
    """Correlations of values by their distance in steps within a series."""

    def __init__(self, fitted: Fitted, timeline: Timeline) -> None:
        self._fitted, self._timeline = fitted, timeline
        self._own = [] if fitted.correlation is None else fitted.correlation.process.lags.tolist()
        self._correlogram = Correlogram(timeline, max(self._own, default=1))

    def table(self, scores: np.ndarray) -> pd.DataFrame:
        columns = {
            "correlation": self._correlogram.of(scores),
            "limit": 1.96 / np.sqrt(self._correlogram.pairs),
        }
        return pd.DataFrame(columns).rename_axis("lag").iloc[1:]

    def suggested(self, residuals: np.ndarray) -> list[int]:
        """The model's lags, and those that stepwise selection on unwhitened residuals adds."""
        correlations, added = self._correlogram.of(residuals), list[int]()
        chance = special.chdtri(1, SIGNIFICANCE / self._correlogram.most)
        bars = np.maximum(chance / self._correlogram.pairs, _NOTABLE_GAIN)
        for _ in range(2 * _MOST_ADDED):
            more = _next_lags(correlations, self._own + added, bars)
            if not more or len(added) >= _MOST_ADDED:
                break
            # With gaps, each correlation is of other rows, and their differences are mostly noise.
            rows = self._correlogram.beside_lags(residuals, self._own + added + more)
            if _likelihood_ratio(rows, len(more)) < chance * len(more):
                bars[more] = np.inf
                continue
            added += more
            while added:
                margins = _losses(correlations, self._own + added)[len(self._own) :] / bars[added]
                if margins.min() >= 0.5:
                    break
                del added[margins.argmin()]
        return sorted(self._own + added)

    def finding(self, table: pd.DataFrame, suggested: list[int]) -> Finding:
        sizes, clock = table.correlation.abs() / table.limit * 1.96, self._timeline.clock
        lag = int(sizes.idxmax())
        value, p_value = table.correlation[lag], min(2 * len(table) * special.ndtr(-sizes[lag]), 1)
        if not (self._fitted.family.is_linear or self._fitted.family.takes_ar):
            remedy = "Add the missing trend or season, or the response at that lag as an input."
        elif suggested != self._own:
            remedy = f"Refit with ar={suggested}, or add the missing trend or season."
        else:
            remedy = "Add that lag to ar=, and leave the coefficients to be estimated."
        return Finding(
            "autocorrelation",
            f"correlation of residuals at lag {lag}",
            float(value),
            bool(p_value < SIGNIFICANCE and abs(value) > NOTABLE_CORRELATION),
            f"{'Whitened r' if self._own else 'R'}esiduals have correlation {value:.2f} at lag "
            f"{lag}, in steps of {clock.description}, so intervals and p-values may mislead.",
            remedy,
            clock.time.expression.name,
            float(p_value),
        )


def _next_lags(correlations: np.ndarray, lags: list[int], bars: np.ndarray) -> list[int]:
    """The lag, or pair of neighbours, that explains most of what `lags` leave, if over its bar.

    Beside a strong lag 1, a season shows as a difference of neighbours and hardly in either alone.
    """
    with_chosen = correlations[np.abs(np.array(lags, int)[:, None] - np.arange(len(correlations)))]
    explained = np.linalg.lstsq(with_chosen[:, lags], with_chosen)[0]
    left = 1 - (explained * with_chosen).sum(axis=0)
    left[left < 1e-9] = np.nan
    partial = (correlations - explained[:, 0] @ with_chosen) / np.sqrt(left * left[0])
    partial[0] = np.nan
    between = correlations[1] - (explained[:, :-1] * with_chosen[:, 1:]).sum(axis=0)
    between /= np.sqrt(left[:-1] * left[1:])
    pairs = partial[:-1] ** 2 + (partial[1:] - between * partial[:-1]) ** 2 / (1 - between**2)
    # Correlations from different pairs of rows may contradict each other, and promise too much.
    singles = np.where((partial**2 > bars) & (partial**2 < 1), partial**2, 0)
    pairs = np.where((pairs > bars[:-1] + bars[1:]) & (pairs < 1), pairs, 0)
    if pairs.max() > 2 * singles.max():
        return [int(pairs.argmax()), int(pairs.argmax()) + 1]
    return [int(singles.argmax())] if singles.any() else []


def _losses(correlations: np.ndarray, lags: list[int]) -> np.ndarray:
    """The share by which leaving out each lag would raise the innovations' variance."""
    inverse = np.linalg.pinv(correlations[np.abs(np.subtract.outer(lags, lags))])
    coefficients = inverse @ correlations[lags]
    return coefficients**2 / np.diag(inverse) / (1 - coefficients @ correlations[lags])


def _likelihood_ratio(rows: np.ndarray, count: int) -> float:
    """The statistic for the last `count` columns, in a regression of the first on the rest."""
    if (spare := len(rows) - rows.shape[1]) < rows.shape[1]:
        return 0.0
    squares = np.asarray(np.linalg.qr(np.roll(rows, -1, axis=1), mode="r"))[:, -1] ** 2
    return spare * float(np.log(squares[-1 - count :].sum() / squares[-1]))
