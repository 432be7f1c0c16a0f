"""An increasing map that brings outliers and long tails near the bulk of an input.

It is a continuous function of the values, so a fit does not jump as one of them moves.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from nept_gam.backends import HOST, Array, Backend

EXTREME_RATIO = 25  # of range to interquartile range; up to here, splines are those of mgcv
_QUANTILES = np.linspace(0.02, 0.98, 49)  # without the tails, so that no one row chooses a bend
_FEWEST_FOR_QUANTILES = 8  # distinct values; with fewer, a quartile may be an outlier
_GAP_SHARES = (0.13, 0.5)  # of the axis, that a gap keeps: before a lone value, and between many
_FENCE = 0.75  # beyond the central 90% of the values, as a share of their range
_LONGEST_TAIL = 0.15  # beyond a fence, as a share of the length between the fences


def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start` and 1 from `end`, rising with the logarithm in between."""
    return math.log(min(max(value, start), end) / start) / math.log(end / start)


def spread_ratio(distinct: np.ndarray) -> float:
    """Range over interquartile range: 2 if uniform, 4 to 7 if normal, over 25 if extreme."""
    count = len(distinct)
    if count < 4:
        return 2.0
    if count < _FEWEST_FOR_QUANTILES:  # a quartile could be the outlier itself
        return float(2 * np.diff(distinct).mean() / np.median(np.diff(distinct)))
    return float((distinct[-1] - distinct[0]) / (distinct[3 * count // 4] - distinct[count // 4]))


def extremeness(distinct: np.ndarray, ratio: float = EXTREME_RATIO) -> float:
    """0 up to that spread ratio, and 1 from four times as much."""
    return ramp(spread_ratio(distinct), ratio, 4 * ratio)


def skewedness(distinct: np.ndarray) -> float:
    """From 0 to 1, by the central 96% of many values, so that no one row changes it.

    It rises as they span 5.5 to 8 interquartile ranges, as lognormal ones of σ = 1 to 1.4 do.
    """
    if len(distinct) < len(_QUANTILES):
        return 0.0
    low, first, third, high = distinct[
        (np.array([0.02, 0.25, 0.75, 0.98]) * (len(distinct) - 1)).astype(int)
    ]
    return ramp((high - low) / (third - first), 5.5, 8)


@dataclass(frozen=True, eq=False)
class Warp:
    """u = asinh((x - centre) / spread), or the ratio itself, with empty stretches shortened.

    The training range maps to [0, 1], or to as much of it as `after` covers. Beyond it the map
    continues at its mean slope in u.
    """

    centre: float
    spread: float
    bends: bool
    before: np.ndarray  # corners of the piecewise-linear map that shortens the gaps
    after: np.ndarray

    @classmethod
    def linear(cls, distinct: np.ndarray) -> Self:
        ends = np.array([0.0, 1.0])
        return cls(float(distinct[0]), float(distinct[-1] - distinct[0]) or 1.0, False, ends, ends)

    @classmethod
    def taming(cls, distinct: np.ndarray, strength: float = 1.0, closing: float = 0.0) -> Self:
        """The map that spreads the values evenly while bending them no more than it must.

        As `strength` falls from 1 to 0, it becomes the linear map. Gaps and tails are shortened
        with a strength of at least `closing`.
        """
        closing = max(strength, closing)
        if not strength or len(distinct) < _FEWEST_FOR_QUANTILES:
            return cls.bent(distinct, 0.0, math.inf, closing)
        centre, spread, need = _best_bend(distinct)
        need *= strength
        spread = spread**need * np.ptp(distinct) ** (1 - need) / need if need else math.inf
        return cls.bent(distinct, centre, spread, closing)

    @classmethod
    def bent(cls, distinct: np.ndarray, centre: float, spread: float, strength: float = 1) -> Self:
        """With that asinh, or none if `spread` is infinite, and with long gaps shortened."""
        line, bends = cls.linear(distinct), math.isfinite(spread)
        if not strength or len(distinct) < 3:
            return line
        if not bends and _is_compact(distinct):
            return line
        if not bends:  # about the middle, since rounding would blur the bulk beside a far outlier
            centre, spread = distinct[len(distinct) // 2], line.spread
        ratio = (distinct - centre) / spread
        before, after = _shorten_gaps(np.unique(np.arcsinh(ratio) if bends else ratio), strength)
        warp = cls(float(centre), float(spread), bends, before, after)
        return line if warp.is_linear else warp

    @classmethod
    def if_extreme(cls, distinct: np.ndarray, ratio: float = EXTREME_RATIO) -> Self:
        """The linear map for ordinary data, and the taming one for extreme outliers or skew."""
        return cls.taming(distinct, extremeness(distinct, ratio))

    @classmethod
    def if_uneven(cls, distinct: np.ndarray) -> Self:
        """As `if_extreme`, but also for skewed values, or many that leave a long stretch empty."""
        gap = np.diff(distinct).max() / np.ptp(distinct) if len(distinct) >= 20 else 0.0
        strength = max(extremeness(distinct), skewedness(distinct))
        return cls.taming(distinct, strength, ramp(gap, 1 / 3, 2 / 3))

    @classmethod
    def evening(cls, values: np.ndarray) -> Self:
        """The broken line that spaces these ascending values evenly."""
        line = cls.linear(values)
        before = np.unique(line(values))
        return cls(line.centre, line.spread, False, before, np.linspace(0, 1, len(before)))

    def followed_by(self, knots: np.ndarray, values: np.ndarray) -> Self:
        """This map, and then the increasing broken line through `values` at `knots`, on [0, 1]."""
        before = np.union1d(self.before, np.interp(knots, self.after, self.before))
        after = np.interp(np.interp(before, self.before, self.after), knots, values)
        return replace(self, before=before, after=after)

    @property
    def is_linear(self) -> bool:
        return not self.bends and len(self.before) == 2

    def __call__(self, x: Array, backend: Backend = HOST) -> Array:
        xp = backend.xp
        u = (x - self.centre) / self.spread
        if self.bends:
            u = xp.arcsinh(u)
        low, high = float(self.before[0]), float(self.before[-1])
        run = (high - low) / float(self.after[-1])
        if len(self.before) == 2:
            return u if (low, run) == (0.0, 1.0) else (u - low) / run
        inside = xp.interp(u, backend.constant(self.before), backend.constant(self.after))
        return inside + (u - xp.clip(u, low, high)) / run

    def inverse(self, u: np.ndarray) -> np.ndarray:
        """The x that map to `u` in [0, 1]."""
        ratio = np.interp(u, self.after, self.before)
        return self.centre + self.spread * (np.sinh(ratio) if self.bends else ratio)


def _best_bend(distinct: np.ndarray) -> tuple[float, float, float]:
    """Centre and spread of the asinh whose image has the straightest normal quantile plot.

    The last value, from 0 to 1, is how much the plot needs it.
    """
    quantiles = distinct[np.rint(_QUANTILES * (len(distinct) - 1)).astype(int)]
    middle, width = quantiles[24], quantiles[36] - quantiles[12]
    scores = ndtri(_QUANTILES)

    def misfit(values: np.ndarray) -> np.ndarray:
        """1 - r²: 0.03 for uniform values, and 0.1 for exponential ones."""
        values = values - values.mean(axis=-1, keepdims=True)
        return 1 - (values @ scores) ** 2 / ((values**2).sum(axis=-1) * (scores @ scores))

    plain = float(misfit((quantiles - middle) / width))
    if not (need := ramp(plain, 0.05, 0.1)):
        return float(middle), float(width), 0.0
    # A centre at either end gives a logarithm; one in the middle tames both tails.
    centres = np.array([middle, quantiles[0], quantiles[-1]])
    spreads = width * 2.0 ** np.arange(2, -24.1, -0.125)
    misfits = misfit(np.arcsinh((quantiles - centres[:, None, None]) / spreads[:, None]))
    i, j = np.unravel_index(np.argmin(misfits), misfits.shape)
    helps = ramp(plain / max(misfits[i, j], 1e-12), 1.5, 2.5)
    return float(centres[i]), float(spreads[j]), need * helps


def _is_compact(values: np.ndarray) -> bool:
    """A quick sign that `_shorten_gaps` would change nothing: no gap is long, and no tail."""
    low, high = values[len(values) // 20], values[-1 - len(values) // 20]
    has_tail = max(low - values[0], values[-1] - high) > _FENCE * (high - low)
    return not has_tail and np.diff(values).max() <= _GAP_SHARES[0] * (values[-1] - values[0])


def _shorten_gaps(values: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """Corners of a map to [0, 1] that shortens any long gap, and then tails beyond a fence."""
    gaps = np.diff(values)
    short = _capped(gaps)
    is_corner = np.r_[True, short < gaps] | np.r_[short < gaps, True]
    # Sums from the middle outward, so that the bulk keeps its digits.
    middle = len(values) // 2
    places = np.r_[-np.cumsum(short[:middle][::-1])[::-1], 0, np.cumsum(short[middle:])]
    low, high = places[len(places) // 20], places[-1 - len(places) // 20]
    fences = np.clip([low - _FENCE * (high - low), high + _FENCE * (high - low)], *places[[0, -1]])
    tails, most = np.abs(places[[0, -1]] - fences), _LONGEST_TAIL * np.ptp(fences)
    corners = np.union1d(places[is_corner], fences[tails > most])
    slopes = np.ones(len(corners) - 1)
    slopes[corners[1:] <= fences[0]] = most / max(tails[0], most)
    slopes[corners[:-1] >= fences[1]] = most / max(tails[1], most)
    before = np.interp(corners, places, values)
    lengths = (slopes * np.diff(corners)) ** strength * np.diff(before) ** (1 - strength)
    before, first = np.unique(before, return_index=True)
    after = np.r_[0.0, np.cumsum(lengths)][first]
    return before, after / after[-1]


def _capped(gaps: np.ndarray) -> np.ndarray:
    """The gaps, with none over its allowed share of their new total."""
    beyond = np.minimum(np.arange(1, len(gaps) + 1), np.arange(len(gaps), 0, -1))
    shares = np.minimum(_GAP_SHARES[0] + 2 * beyond / (len(gaps) + 1), _GAP_SHARES[1])
    is_long, total = np.zeros(len(gaps), bool), gaps.sum()
    while (found := ~is_long & (gaps > (1 + 1e-9) * shares * total)).any():
        is_long |= found
        total = gaps[~is_long].sum() / (1 - shares[is_long].sum())
    return np.where(is_long, shares * total, gaps)
