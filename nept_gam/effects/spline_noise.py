"""The noise along one input, so that a basis does not grow to follow it.

It is measured from the rows inside each cell and from neighbouring cells, and so needs no fit.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.neighbour_lines import NeighbourLines

_WINDOW = 25  # degrees of freedom; chance seldom doubles the median variance of three windows
_OUTLYING = 9.0  # one cell counts with at most this many times the usual variance
_STRETCHES = 5  # their median variance is the usual one, which an outlier or two leave alone
_LAGS = 2  # enough for noise that is smoother than a random walk
FEWEST_IN_SERIES = 30  # points; fewer say little of an autoregression
_WHITE_CORRELATION = -0.483  # Spearman's, between successive differences of white noise


@dataclass(frozen=True, eq=False)
class Points:
    """y ≈ f(x) + noise of variance scale / weights, with x ascending."""

    x: np.ndarray
    y: np.ndarray  # of weighted mean zero
    weights: np.ndarray
    spare_squares: float
    noise_rows: float
    least_scale: float
    taps: tuple[float, ...] = ()  # of a filter that makes the noise independent

    @classmethod
    def of(cls, item: PartialResiduals) -> Self:
        """With less weight where the noise is well above the usual, as it is around an outlier.

        A weight is divided by max(1, (local − usual) / usual, alone / (9 · usual)). `usual` is
        the median variance of five stretches, `local` that around the point, and `alone` its own.
        """
        order = np.argsort(item.columns[0], kind="stable")
        x, y, weights = item.columns[0][order], item.target[order], item.weights[order]
        counts = np.ones(len(x)) if item.counts is None else item.counts[order]
        inside = np.zeros(len(x)) if item.squares is None else item.squares[order]
        own, total, trust = _neighbour_variances(x, y, weights)
        # Values with many rows each may differ for good reason, and their rows show the noise.
        trust /= counts**2
        freedom = _running(counts - 1 + trust)
        owns, totals = (_running(inside + trust * each) for each in (own, total))

        def mean(sums: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return (np.interp(high, freedom, sums) - np.interp(low, freedom, sums)) / (high - low)

        # With sparse counts, few rows tell of the noise.
        sparseness = max(counts.sum() / item.noise_rows, 1)
        edges, known = np.linspace(0, freedom[-1], _STRETCHES + 1), item.scale * item.scale_known
        usual, usual_own = (
            max(
                sparseness * sorted(mean(sums, edges[:-1], edges[1:]).tolist())[_STRETCHES // 2],
                known,
            )
            for sums in (totals, owns)
        )
        # The median of three windows side by side ignores one outlier, and follows an edge.
        width = np.minimum(np.maximum(_WINDOW * sparseness, np.diff(freedom)), freedom[-1] / 3)
        middles = ((freedom[:-1] + freedom[1:]) / 2).clip(1.5 * width, freedom[-1] - 1.5 * width)
        lows = middles + width * np.array([[-1.5], [-0.5], [0.5]])
        before, around, after = mean(owns, lows, lows + width)
        local = around.clip(np.minimum(before, after), np.maximum(before, after)) - usual
        alone = np.diff(owns) / np.maximum(np.diff(freedom), 1) / _OUTLYING
        excess = np.maximum(np.maximum(local, alone) / usual, 1) if usual > 0 else np.ones(len(x))
        weights = weights / excess
        spare = max(item.spare_squares - float(inside.sum()), 0) + float(inside @ (1 / excess))
        y = y - weights @ y / weights.sum()
        return cls(x, y, weights, spare, item.noise_rows, min(usual, usual_own))

    def as_series(self, residuals: np.ndarray | None) -> Self:
        """The points alone, with the autoregression of `residuals` as their noise, or with none."""
        taps = np.zeros(_LAGS)
        if residuals is not None:
            lagged = np.lib.stride_tricks.sliding_window_view(residuals, _LAGS + 1)
            taps = -np.linalg.lstsq(lagged[:, :-1], lagged[:, -1])[0]
        rows = len(self.y) - _LAGS
        return replace(self, spare_squares=0, noise_rows=rows, least_scale=0, taps=(*taps, 1.0))

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """Columns of values at the points, weighted and filtered. The first rows are used up."""
        scaled, count = values * np.sqrt(self.weights)[:, None], len(values) - _LAGS
        return np.sum([tap * scaled[j : j + count] for j, tap in enumerate(self.taps)], axis=0)


def may_wander(values: np.ndarray) -> bool:
    """Whether successive values are closer than independent ones, a few jumps aside."""
    ranks = np.argsort(np.argsort(np.diff(values))) - (len(values) - 2) / 2
    correlation = ranks[1:] @ ranks[:-1] / (ranks @ ranks)
    return bool(correlation > _WHITE_CORRELATION + 1.5 / len(ranks) ** 0.5)


def _neighbour_variances(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two estimates of the scale at each point, and what each is worth in degrees of freedom.

    The first is the product of the point's differences from its two neighbours. It is of that
    point's noise alone, and a jump leaves it unbiased, but a slope lowers it. The second is the
    squared distance from the neighbours' line, over its variance.
    """
    lines, here = NeighbourLines(x), weights[1:-1]
    own, squares = here * (y[1:-1] - y[:-2]) * (y[1:-1] - y[2:]), lines.contrasts(y) ** 2
    total = squares / lines.variances(1 / weights)
    trust = np.minimum(4 / (1 + here / weights[:-2]) / (1 + here / weights[2:]), 1)
    # An end point has both neighbours on one side. A slope there shows in the product alone.
    ends = weights[[0, -1]] * (y[[0, -1]] - y[[1, -2]]) * (y[[0, -1]] - y[[2, -3]])
    levers = np.array([lines.left[0], 1 - lines.left[-1]]).clip(1e-100) ** 2
    ends = np.minimum(ends, weights[[0, -1]] * squares[[0, -1]] / levers)
    total, trust = (np.concatenate([each[:1], each, each[-1:]]) for each in (total, trust))
    return np.concatenate([ends[:1], own, ends[1:]]), total, trust


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], values.cumsum()])
