"""The sinh-arcsinh distribution (Jones and Pewsey, 2009), with a skew and a weight of the tails."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Pair
from nept_gam.families.information import Interpolated, score_products
from nept_gam.families.normal_scale import RealSpread
from nept_gam.families.quantiles import on_distinct
from nept_gam.families.special import LOG_2PI
from nept_gam.numerics.jets import Jet

# The distribution hardly changes beyond these, so few rows could send the skew or the log of `tail`
# to infinity. The prior is in fourth powers of them, which leaves ordinary values alone.
_LARGE_SKEW, _LARGE_LOG_TAIL = 2.5, 1.5
_WIDEST_SKEW_ERROR = 10.0  # where the rows say nothing of it
_AXES = np.linspace(-5, 5, 41), np.linspace(-2, 3, 26)  # of the skew and the log of `tail`
_NODES = np.linspace(-2.5, 2.5, 51)  # arcsinh of a normal score, out to ±6


@dataclass(frozen=True)
class SinhArcsinh(RealSpread):
    """sinh(tail · arcsinh((y − location) / (scale · tail)) − skew) is standard normal.

    A `tail` below 1 makes the tails heavier than the normal's. As in mgcv, each row's log density
    loses `tail_penalty` · log²(tail). A weight multiplies it.
    """

    tail_penalty: float = 1e-3

    name = "shash"
    remedies: ClassVar = {
        "distribution": "See the QQ plot. Give the scale, the skew or the tail a formula, or "
        "transform the response. Tied or rounded values suit no continuous family."
    }

    def __post_init__(self) -> None:
        if not (isinstance(self.tail_penalty, Real) and 0 <= float(self.tail_penalty) < math.inf):
            raise ArgumentError(
                f"tail_penalty must be a number of 0 or more, not {self.tail_penalty!r}."
            )

    @property
    def predictors(self) -> Mapping[str, str]:
        return {"location": "identity", "scale": "log", "skew": "identity", "tail": "log"}

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        return *super().guesses(y, w / w.mean()), 0.0, 0.0

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        location, log_scale, skew, log_tail = eta
        z = (y - location) * (-log_scale - log_tail).exp()
        angle = z.arcsinh()
        turned = log_tail.exp() * angle - skew
        density = turned.through(_log_normal(turned.value, backend))
        density -= angle.through(_log_cosh(angle.value, backend.xp.exp(2 * angle.value), backend))
        of_scale = log_scale + (-2 * log_scale).exp() * (self.least**2 / 2) + LOG_2PI / 2
        return (density - of_scale - log_tail * log_tail * self.tail_penalty) * w

    def log_prior(self, eta: Sequence[Jet]) -> Jet:
        skew, tail = eta[2] * eta[2], eta[3] * eta[3]
        fourths = skew * skew * _LARGE_SKEW**-4 + tail * tail * _LARGE_LOG_TAIL**-4
        return skew * (-0.5 / _WIDEST_SKEW_ERROR**2) - fourths

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        root = backend.xp.sqrt(w)
        units = {0: root * backend.xp.exp(-eta[1]), 1: root, 2: root, 3: root}
        return Interpolated(_information(self.tail_penalty), _AXES, eta[2:], units, backend)

    def outcomes(self, mu: np.ndarray) -> np.ndarray:
        location, scale, skew, tail = mu
        return (location + scale * tail * np.sinh(skew / tail) * _mean_cosh(1 / tail))[None]

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        _, scale, skew, tail = mu
        square = (np.cosh(2 * skew / tail) * _mean_cosh(2 / tail) - 1) / 2
        return (scale * tail) ** 2 * (square - (np.sinh(skew / tail) * _mean_cosh(1 / tail)) ** 2)

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        location, spread, skew, tail = mu
        below = special.ndtr(np.sinh(tail * np.arcsinh((y - location) / (spread * tail)) - skew))
        return below, below

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        location, spread, skew, tail = mu
        return location + spread * tail * np.sinh((np.arcsinh(special.ndtri(p)) + skew) / tail)


def _log_cosh(x: Array, square: Array, backend: Backend) -> Iterator[Array]:
    """log(2 cosh x) and its derivatives, given the `square` of exp(x)."""
    yield backend.xp.log(total := square + 1) - x
    yield (slope := 1 - 2 / total)
    yield (bend := 1 - slope * slope)
    yield -2 * slope * bend


def _log_normal(x: Array, backend: Backend) -> Iterator[Array]:
    """log(2 cosh x) − sinh²(x) / 2, with its derivatives: the log density of arcsinh(Z)."""
    up = backend.xp.exp(2 * x)
    down, cosh = 1 / up, _log_cosh(x, up, backend)
    yield next(cosh) - ((even := up + down) - 2) / 8
    yield next(cosh) - (odd := up - down) / 4
    yield next(cosh) - even / 2
    yield next(cosh) - odd


def _mean_cosh(power: np.ndarray) -> np.ndarray:
    """E cosh(power · arcsinh Z) for a standard normal Z."""

    def exact(q: np.ndarray) -> np.ndarray:
        bessels = special.kve((q + 1) / 2, 0.25) + special.kve((q - 1) / 2, 0.25)
        return bessels / math.sqrt(8 * math.pi)

    return on_distinct(exact, power) if isinstance(power, np.ndarray) else exact(power)


@cache
def _information(tail_penalty: float) -> np.ndarray:
    """At a location of 0 and a scale of 1."""
    family, (skew, log_tail, score) = SinhArcsinh(0.0), np.ix_(*_AXES, _NODES)
    tail, chances = np.exp(log_tail), np.cosh(score) * np.exp(-(np.sinh(score) ** 2) / 2)
    y = tail * np.sinh((score + skew) / tail)
    table = score_products(family, y, [0.0, 0.0, skew, log_tail], chances / chances.sum())
    table[3, 3] += 2 * tail_penalty
    return table
