"""Split-conformal intervals on each row's own predicted distribution.

A response's score is its normal score in that distribution, which keeps the model's spread, skew
and steps. Beyond ±3 the score goes on in a straight line, so that responses which the model
holds to be impossible still have an order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.errors import warn
from nept_gam.families import Family, JointFamily
from nept_gam.families.base import Pair
from nept_gam.model.conformal import ConformalScores, Tail

_EDGE = 3.0
_STEPS = 256  # to which scores are rounded: to a typical one's size, or to their own if larger


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distributions of some rows, which are last in each array."""

    family: Family
    mu: np.ndarray  # the parameters, as the family takes them
    weights: np.ndarray
    scale: float
    mean: np.ndarray
    mean_se: np.ndarray

    def among(self, rows: np.ndarray) -> "Predictive":
        own = (each[rows] for each in (self.mean, self.mean_se))
        return Predictive(self.family, self.mu[..., rows], self.weights[rows], self.scale, *own)

    @np.errstate(all="ignore")
    def scores(self, y: np.ndarray) -> Pair:
        """For the lower tail, and for the upper. Each is the larger, the further out y lies."""
        if (deviations := self._deviations) is not None:
            return (self.mean - y) / deviations, (y - self.mean) / deviations
        lower = self._scores(y + self._margins)
        return -lower[1], (self._scores(y - self._margins) if self._margins.any() else lower)[0]

    def _scores(self, y: np.ndarray) -> np.ndarray:
        """From the chances of a lower response, and of one that is no higher."""
        (low, high), (down, up), family = self._edges, self._slopes, self.family
        outside = np.maximum(y - high, 0) / up - np.maximum(low - y, 0) / down
        given, y = (self.mu, self.weights, self.scale), y.clip(low, high)
        below, at_most = family.cdf(y, *given)
        is_whole = family.scale_known & (self.weights == 1) & (y % 1 == 0)
        if self._has_steps and not is_whole.all():  # between two steps it counts for the further
            gaps = (y - family.quantile((below + at_most) / 2, *given)) * self.weights
            below, at_most = (
                np.where(gaps > 1e-9, at_most, below),
                np.where(gaps < -1e-9, below, at_most),
            )
        inside = special.ndtri(np.clip([below, at_most], *special.ndtr([-_EDGE, _EDGE])))
        return np.where(outside != 0, outside + _EDGE * np.sign(outside), inside)

    @np.errstate(all="ignore")
    def interval(self, found: ConformalScores, alpha: float) -> Pair:
        reach = found.reach(alpha)
        if np.isinf(reach[1]):
            warn(
                f"The model was calibrated on {found.count:,} rows, and alpha={alpha:g} needs "
                f"{int(np.ceil(1 / alpha - 1 - 1e-9)):,}, so the intervals for new observations "
                "have no bound. Calibrate on more rows, or use a larger alpha."
            )
        known, ends = np.flatnonzero(self.weights > 0), np.full((2, len(self.mean)), np.nan)
        if len(known):
            own = self.among(known)
            low, high = own._response(reach[0], -1), own._response(reach[1], 1)
            if found.are_whole:
                is_plain = own.weights == 1
                low, high = np.where(
                    is_plain, [np.ceil(low - 1e-9), np.floor(high + 1e-9)], [low, high]
                )
            ends[:, known] = np.clip([np.minimum(low, high), high], *self._support)
        return ends[0], ends[1]

    def _response(self, score: float, side: int) -> np.ndarray:
        if np.isinf(score):
            return np.full(len(self.mean), score)
        if (deviations := self._deviations) is not None:
            return self.mean + score * deviations
        inside = min(max(score, -_EDGE), _EDGE)
        beyond = (score - inside) * self._slopes[int(score > 0)]
        return self._quantile(inside) + beyond + side * self._margins

    @property
    def _support(self) -> tuple[float, float]:
        """Of the response."""
        family = self.family
        if isinstance(family, JointFamily):
            least, most = family.outcome_link.inverse(np.array([-np.inf, np.inf]), HOST)
        else:
            least, most = family.mean_range
        is_bounded = least >= 0 and not family.is_normal
        return (0.0, 1.0 if most <= 1 else np.inf) if is_bounded else (-np.inf, np.inf)

    @property
    def _has_steps(self) -> bool:
        return self.family.is_count or self.family.has_trials

    @cached_property
    def _deviations(self) -> np.ndarray | None:
        """Where the score is a standardised residual: of a normal family, or one with no shape."""
        family = self.family
        if family.quantile_level:
            return np.ones(len(self.mean))
        has_shape = family.defines("cdf") and family.defines("quantile")
        if self.mu.ndim > 1 or (has_shape and not family.is_normal):
            return None
        return np.sqrt(self.scale * family.variance(self.mu, HOST) / self.weights + self.mean_se**2)

    def _quantile(self, score: float) -> np.ndarray:
        return self.family.quantile(float(special.ndtr(score)), self.mu, self.weights, self.scale)

    @cached_property
    def _edges(self) -> Pair:
        return self._quantile(-_EDGE), self._quantile(_EDGE)

    @cached_property
    def _slopes(self) -> Pair:
        """Of the response in its score, below and above. A count may be nearly all at one value."""
        middle, (low, high) = self._quantile(0.0), self._edges
        least = np.where(high > low, (high - low) / 10, 1 / self.weights)
        return np.maximum(middle - low, least) / _EDGE, np.maximum(high - middle, least) / _EDGE

    @cached_property
    def _margins(self) -> np.ndarray:
        """What doubt about the mean, as in a new group, adds at two deviations; in whole steps."""
        deviations = sum(self._slopes) / 2
        margins = 2 * (np.hypot(deviations, np.nan_to_num(self.mean_se)) - deviations)
        return np.floor(margins * self.weights) / self.weights if self._has_steps else margins


def conformal_scores(parts: Sequence[tuple[Predictive, np.ndarray, np.ndarray]]) -> ConformalScores:
    """Each part has some rows' distributions, their responses, and how often each occurs.

    A score that cannot be worked out counts as the most extreme.
    """
    both = np.hstack([np.array(own.scores(y)) for own, y, _ in parts])
    copies, sizes = np.concatenate([each for *_, each in parts]), abs(both[np.isfinite(both)])
    unit = 2.0 ** np.floor(np.log2(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0

    def tail(scores: np.ndarray) -> Tail:
        steps = np.floor(_STEPS * np.arcsinh(np.where(np.isnan(scores), np.inf, scores) / unit)) + 1
        counts = pd.Series(copies).groupby(-steps).sum()
        return Tail(unit * np.sinh(-counts.index.to_numpy() / _STEPS), counts.to_numpy(np.int64))

    are_whole = all(own.family.is_count and not (y % 1).any() for own, y, _ in parts)
    return ConformalScores(tail(both[0]), tail(both[1]), are_whole)
