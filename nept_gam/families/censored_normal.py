"""A normal response of which some rows give only an interval."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.arrays import xp_of
from nept_gam.data.keys import COPIES, RESPONSE
from nept_gam.families.base import Pair, Working, takes_shortcuts
from nept_gam.families.censoring import CensoredFamily
from nept_gam.families.fusing import fused
from nept_gam.families.normal_scale import GaussianLocationScale
from nept_gam.families.response import Response, ResponseCheck
from nept_gam.families.special import LOG_2PI
from nept_gam.numerics.concordance import Items
from nept_gam.numerics.jets import Jet

# How far below and above y its interval reaches. Columns must be finite, so −1 is an open end.
_BELOW, _ABOVE, _OPEN = " reach below", " reach above", -1.0
_FAR_TAIL = -100.0  # z + φ/Φ has lost four digits here, and its series is right to all of them
_CERTAIN = 12.0  # Φ of this is 1 to rounding, and its derivatives are under 1e-29


@dataclass(frozen=True)
class CensoredNormal(CensoredFamily, GaussianLocationScale):
    """y ~ N(mean, sd² / w), seen exactly, or only to lie above, below or between given values."""

    reaches: tuple[Any, ...] = field(default=(), kw_only=True, repr=False, compare=False)

    name = "censored_normal"
    integrates_first, discounts_outliers = True, False
    kinds = ("right", "left", "interval2")
    usage = (
        'Surv(time, event), Surv(time, event, type="left") or Surv(low, high, type="interval2"). '
        'For Surv(start, stop, event) use family="cox".'
    )
    heavier = ""
    remedies: ClassVar = {
        "distribution": "Try another scale for the time, such as its log() or sqrt(), or use "
        'family="cox", which assumes no shape.',
        "uneven variance": "Model the spread with a second formula.",
    }

    def ratio_name_of(self, position: int) -> str | None:
        if not position and self.known_outcome.surv.time.operation == "log":
            return "time ratio"
        return super().ratio_name_of(position)

    def prepare(
        self,
        columns: Sequence[np.ndarray],
        weights: np.ndarray | None,
        name: str,
        levels: tuple[str, ...] | None,
        row_label: Callable[[int], object],
    ) -> Response:
        """y is the value, the one known end or the middle of an interval."""
        check, outcome = ResponseCheck(name, self.name, weights, row_label), self.known_outcome
        y, xp = columns[0], xp_of(columns[0])
        if outcome.surv.high is None:
            reaches = [xp.zeros(len(y)), outcome.events(self.by_part(columns), check) - 1]
            reaches = reaches[::-1] if outcome.surv.kind == "left" else reaches
        else:
            low, high, *flags = columns
            has_low, has_high = (flag == 0 for flag in flags)
            half = xp.where(has_low & has_high, (high - low) / 2, 0.0)
            allowed, remedy = "a width of 0 or more", "The lower end comes first."
            check.require(half >= 0, 2 * half, allowed, remedy)
            y = xp.where(has_low, low + half, high)
            reaches = [xp.where(has_end, half, _OPEN) for has_end in (has_low, has_high)]
        return Response(y, weights, columns=dict(zip((_BELOW, _ABOVE), reaches, strict=True)))

    def on(self, columns: Mapping[str, Array]) -> Self:
        return replace(self, reaches=(columns[_BELOW], columns[_ABOVE]))

    def intervals(self, y: np.ndarray) -> Pair:
        """The lower and upper ends, which are infinite where they are open."""
        below, above = (np.where(each == _OPEN, np.inf, each) for each in self.reaches or (0, 0))
        return y - below, y + above

    def ordering(self, columns: Mapping[str, Array], eta: np.ndarray) -> tuple[np.ndarray, Items]:
        """Two rows make a pair if one's interval ends before the other's begins."""
        low, high = self.on(columns).intervals(columns[RESPONSE])
        copies, is_exact = columns.get(COPIES, np.ones(len(eta))), low == high
        lows, highs = 2 * np.unique(np.r_[low, high], return_inverse=True)[1].reshape(2, -1)
        after = Items(lows + ~is_exact, 0 * lows, -eta, copies * is_exact, copies)
        before, has_end = (highs, 0 * lows, -eta, copies, 0 * copies), np.isfinite(high) & ~is_exact
        return np.isfinite(high - low), after.beside(Items(*(each[has_end] for each in before)))

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        return self._density(y, eta, w, backend, lambda jet: jet)

    @property
    def is_canonical(self) -> bool:
        return True

    @fused
    def among(
        self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool, own: Sequence[int]
    ) -> Working:
        """With the curvature in mean / sd and 1 / sd, in which it is concave (Olsen, 1978).

        That is the observed weight of the mean, and sums to the whole observed information at an
        unpenalised optimum. Fisher's would need to know when each row could have been censored.
        """
        series = self._density(y, self._variables(eta, backend, own, 2), w, backend, _straight)
        weights = [[-series.derivative(j, k) for k in own] for j in own]
        return self._deviance(series.value, w, backend), list(map(series.derivative, own)), weights

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        weights = self.among(y, eta, w, backend, False, (0, 1))[2]
        return {(j, k): weights[j][k] for j, k in ((0, 0), (0, 1), (1, 1))}

    def _density(
        self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend, cut: Callable[[Jet], Jet]
    ) -> Jet:
        inverse = cut((-eta[1]).exp()) * backend.xp.sqrt(w)
        chance, is_exact = self._log_chance(y, lambda end: cut((end - eta[0]) * inverse), backend)
        floor = inverse * inverse * (self.least**2 / 2) + LOG_2PI / 2
        return chance + (inverse.log() - floor) * is_exact

    def _log_chance(
        self, y: Array, standardised: Callable[[Array], Jet], backend: Backend
    ) -> tuple[Jet, Array]:
        """The log of the interval's chance, or −z² / 2 for the exact rows, which get a 1."""
        xp, (below, above) = backend.xp, backend.deferred(list(self.reaches))
        is_exact, z = (below == 0) & (above == 0), standardised(y)
        # Each interval is reflected into the lower tail, where log Φ keeps its digits.
        is_reflected = (above == _OPEN) | ((above > 0) & (z.value > 0))
        sign, half = xp.where(is_reflected, -1.0, 1.0), xp.maximum(above, 0.0)
        has_widths = self.known_outcome.surv.high is not None
        upper = (standardised(y + sign * half) if has_widths else z) * sign
        if has_widths:
            upper = upper.where((below != _OPEN) | (above != _OPEN), _CERTAIN)
        exact = 1.0 * is_exact
        tails = _log_ndtr(upper.value * (censored := 1 - exact), backend)
        pairs = zip(_parabola(upper.value), tails, strict=True)
        chance = upper.through(exact * whole + censored * tail for whole, tail in pairs)
        if has_widths:
            lower = standardised(y - sign * half) * sign
            ratio = lower.through(_log_ndtr(lower.value, backend)) - chance
            ratio = ratio.where(half > 0, -(_CERTAIN**2))
            chance = chance + ratio.through(_log_complement(ratio.value, backend))
        return chance, exact

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        """On fitted rows, at the two ends of each one's interval."""
        low, high = (special.ndtr((end - mu[0]) * np.sqrt(w) / mu[1]) for end in self.intervals(y))
        return low, high

    @property
    def own_residuals(self) -> Mapping[str, Callable[..., np.ndarray]]:
        return {"martingale": self._martingale, "deviance": self._signed_deviance}

    def _martingale(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        """1 less the expected cumulative hazard at the event, given its interval."""
        low, high = (-special.log_ndtr((mu[0] - e) * np.sqrt(w) / mu[1]) for e in self.intervals(y))
        width = (high - low).clip(1e-300, 700)
        return width / np.expm1(width) - low

    def _signed_deviance(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Against the best mean at the same sd, which is y unless an end is open."""
        eta, (low, high) = np.array([mu[0], np.log(mu[1])]), self.intervals(y)
        best = self.loglik(y, np.array([y, eta[1]]), w, 1.0, HOST)
        gain = np.where(np.isfinite(high - low), best, 0.0) - self.loglik(y, eta, w, 1.0, HOST)
        return np.sign(self.working(y, eta, w, HOST, True)[1][0]) * np.sqrt(2 * gain.clip(0))


def _straight(jet: Jet) -> Jet:
    return replace(jet, terms={key: each for key, each in jet.terms.items() if len(key) < 2})


def _parabola(z: Array) -> Iterator[Array]:
    yield -z * z / 2
    yield from (-z, -1.0, 0.0)


def _log_ndtr(z: Array, backend: Backend) -> Iterator[Array]:
    """log Φ and its derivatives."""
    xp, z = backend.xp, backend.xp.minimum(z, _CERTAIN)
    scaled = backend.special.erfcx(z * -math.sqrt(0.5))
    yield xp.log(scaled / 2) - z * z / 2
    yield (slope := math.sqrt(2 / math.pi) / scaled)
    excess = z + slope
    if not takes_shortcuts(backend) or z.min(initial=0) < _FAR_TAIL:
        square = 1 / (far := xp.minimum(z, _FAR_TAIL)) ** 2
        series = (square * (2 - square * (10 - square * 74)) - 1) / far
        excess = xp.where(z < _FAR_TAIL, series, excess)
    yield -slope * excess
    yield slope * (excess * (excess + slope) - 1)


def _log_complement(x: Array, backend: Backend) -> Iterator[Array]:
    """log(1 − exp(x)) and its derivatives."""
    yield backend.xp.log(-backend.xp.expm1(x))
    yield -(odds := 1 / backend.xp.expm1(-x))
    yield (second := -odds * (1 + odds))
    yield second * (1 + 2 * odds)
