"""A smooth increasing map that brings outliers and long tails near the bulk of an input."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from nept_gam.backends import HOST, Array, Backend

_QUANTILES = np.linspace(0.02, 0.98, 49)
_EXTREME_RATIO = 25
_LONGEST_GAP = 0.15  # as a share of the length that the other values cover


def spread_ratio(distinct: np.ndarray) -> float:
    """Range over interquartile range: 2 if uniform, 4 to 7 if normal, over 25 if extreme."""
    count = len(distinct)
    if count < 4:
        return 2.0
    if count < 8:  # a quartile could be the outlier itself
        return float(2 * np.diff(distinct).mean() / np.median(np.diff(distinct)))
    return float((distinct[-1] - distinct[0]) / (distinct[3 * count // 4] - distinct[count // 4]))


def is_uneven(distinct: np.ndarray) -> bool:
    """Whether the values are extreme, or are many and yet leave a third of their range empty."""
    has_gap = len(distinct) >= 20 and 3 * np.diff(distinct).max() > distinct[-1] - distinct[0]
    return bool(has_gap) or spread_ratio(distinct) > _EXTREME_RATIO


@dataclass(frozen=True, eq=False)
class Warp:
    """u = asinh((x - centre) / spread), or the ratio itself, with empty stretches shortened.

    The training range maps to [0, 1]. Beyond it the map continues at its mean slope in u.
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
    def taming(cls, distinct: np.ndarray) -> Self:
        """The map that spreads the values evenly while bending them no more than it must."""
        if len(distinct) < 8:
            return cls._of_few(distinct)
        centre, spread, bends = _best_bend(distinct)
        ratio = (distinct - centre) / spread
        before, after = _shorten_gaps(np.arcsinh(ratio) if bends else ratio)
        return cls(centre, spread, bends, before, after)

    @classmethod
    def _of_few(cls, distinct: np.ndarray) -> Self:
        """For a short scale with a stray code, such as 1 to 5 and 9999."""
        if spread_ratio(distinct) <= _EXTREME_RATIO:
            return cls.linear(distinct)
        gaps = np.diff(distinct)
        usual = float(np.median(gaps))
        before, first = np.unique((distinct - distinct[0]) / usual, return_index=True)
        after = np.cumsum([0, *np.minimum(gaps / usual, 2)])[first]
        return cls(float(distinct[0]), usual, False, before, after / after[-1])

    @classmethod
    def if_extreme(cls, distinct: np.ndarray) -> Self:
        """The taming map for extreme outliers or skew, and the linear one for ordinary data."""
        extreme = spread_ratio(distinct) > _EXTREME_RATIO
        return cls.taming(distinct) if extreme else cls.linear(distinct)

    @property
    def is_linear(self) -> bool:
        return not self.bends and len(self.before) == 2

    def __call__(self, x: Array, backend: Backend = HOST) -> Array:
        xp = backend.xp
        u = (x - self.centre) / self.spread
        if self.bends:
            u = xp.arcsinh(u)
        low, high = float(self.before[0]), float(self.before[-1])
        if len(self.before) == 2:
            return u if (low, high) == (0.0, 1.0) else (u - low) / (high - low)
        inside = xp.interp(u, backend.constant(self.before), backend.constant(self.after))
        return inside + (u - xp.clip(u, low, high)) / (high - low)

    def inverse(self, u: np.ndarray) -> np.ndarray:
        """The x that map to `u` in [0, 1]."""
        ratio = np.interp(u, self.after, self.before)
        return self.centre + self.spread * (np.sinh(ratio) if self.bends else ratio)


def _best_bend(distinct: np.ndarray) -> tuple[float, float, bool]:
    """Centre and spread of the asinh whose image has the straightest normal quantile plot."""
    quantiles = distinct[np.rint(_QUANTILES * (len(distinct) - 1)).astype(int)]
    middle, width = quantiles[24], quantiles[36] - quantiles[12]
    # A centre at either end gives a logarithm; one in the middle tames both tails.
    centres = np.array([middle, quantiles[0], quantiles[-1]])
    spreads = width * 2.0 ** np.arange(2, -24.5, -0.5)
    bent = np.arcsinh((quantiles - centres[:, None, None]) / spreads[:, None])
    scores = ndtri(_QUANTILES)

    def misfit(values: np.ndarray) -> np.ndarray:
        values = values - values.mean(axis=-1, keepdims=True)
        return 1 - (values @ scores) ** 2 / ((values**2).sum(axis=-1) * (scores @ scores))

    misfits = misfit(bent)
    plain = misfit((quantiles - middle) / width)
    if plain < 0.08 or plain < 2 * misfits.min():
        return float(middle), float(width), False
    i, j = np.unravel_index(np.argmin(misfits), misfits.shape)
    return float(centres[i]), float(spreads[j]), True


def _shorten_gaps(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners of a map to [0, 1] that shortens tails beyond a fence, and any long gap."""
    low, high = values[len(values) // 20], values[-1 - len(values) // 20]
    fences = (low - 0.75 * (high - low), high + 0.75 * (high - low))
    inside = values[(values >= fences[0]) & (values <= fences[1])]
    gaps = np.diff(inside)
    long = np.flatnonzero(gaps > 0.5 * (inside[-1] - inside[0]))
    covered = inside[-1] - inside[0] - gaps[long].sum()
    before = np.unique([*values[[0, -1]], *inside[[0, -1]], *inside[long], *inside[long + 1]])
    lengths = np.diff(before)
    sparse = (before[1:] <= inside[0]) | (before[:-1] >= inside[-1])
    sparse |= np.isin(before[:-1], inside[long])
    lengths[sparse] = np.minimum(lengths[sparse], _LONGEST_GAP * covered)
    after = np.concatenate([[0.0], np.cumsum(lengths)])
    return before, after / after[-1]
