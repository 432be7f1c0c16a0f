"""The generalised extreme value distribution, for the largest value in each block of time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend
from nept_gam.errors import DataError
from nept_gam.families.base import Pair
from nept_gam.families.information import Interpolated, score_products
from nept_gam.families.links import ShapeLogit
from nept_gam.families.normal_scale import RealSpread
from nept_gam.numerics.jets import Jet

_SHAPE = ShapeLogit()
_GUMBEL = math.log(2)  # the η of a shape of zero, at which every response is possible
_SHAPE_DEVIATION = 10.0  # of the prior on its η, which then stops about 0.001 short of a limit
_NEAR_A_LIMIT = 0.01
_NEAR_ZERO, _SERIES_TERMS = 0.01, 8  # either side, log(1 + x) / x keeps ten digits of each slope
_AXIS = np.linspace(-6, 6, 61)  # of the shape's η
# Of −log(−log F). Below a shape of −½ the information is infinite, and this cut stands in for the
# finite number of rows.
_NODES = np.linspace(-3, 9, 61)


@dataclass(frozen=True)
class ExtremeValue(RealSpread):
    """F(y) = exp(−(1 + shape · (y − location) / scale)^(−1 / shape)), for shapes in (−1, ½).

    A weight multiplies the log density.
    """

    name = "gevlss"
    fitted_last = (2,)
    remedies: ClassVar = {
        "distribution": "See the QQ plot. This family is for the largest value in each block: "
        'negate the smallest ones, use longer blocks, or try family="shash".'
    }

    @property
    def predictors(self) -> Mapping[str, str]:
        return {"location": "identity", "scale": "log", "shape": _SHAPE.name}

    def check_variety(self, y: Array, w: Array | None, name: str) -> None:
        if y.min() == y.max():
            raise DataError(
                f"The response {name!r} is {float(y[0]):g} in every row used, so it has no scale "
                "or shape to model. Use rows in which it varies."
            )

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        return *super().guesses(y, w / w.mean()), _GUMBEL

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        location, log_scale = eta[:2]
        shape = eta[2].through(_SHAPE.derivatives(eta[2].value, backend))
        z = (y - location) * (inverse := (-log_scale).exp())
        bent = shape * z
        gumbel = z * bent.through(_log_ratio(bent.value, backend))
        rest = log_scale + inverse * inverse * (self.least**2 / 2) + bent.log1p()
        return (gumbel.through(_minus_log_gumbel(gumbel.value, backend)) + rest) * -w

    def log_prior(self, eta: Sequence[Jet]) -> Jet:
        gap = eta[2] - _GUMBEL
        return gap * gap * (-0.5 / _SHAPE_DEVIATION**2)

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        root = backend.xp.sqrt(w)
        units = {0: root * backend.xp.exp(-eta[1]), 1: root, 2: root}
        return Interpolated(_information(), [_AXIS], eta[2:], units, backend)

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        found, (low, high) = dict(super().cautions(mu)), np.quantile(mu[2], [0.1, 0.9])
        if high > 0.5 - _NEAR_A_LIMIT:
            found[2] = (
                "The shape has reached its upper limit of 0.5, so the tail is heavier than the "
                "gevlss family allows and high quantiles are too low. Fit the log of the response."
            )
        elif low < _NEAR_A_LIMIT - 1:
            found[2] = (
                "The shape has reached its lower limit of -1: the responses pile up at their "
                "highest value, and standard errors mean little. If they are minima, negate them."
            )
        return found

    def outcomes(self, mu: np.ndarray) -> np.ndarray:
        shape = _away_from_zero(mu[2], 1e-8)
        return (mu[0] + mu[1] * np.expm1(special.gammaln(1 - shape)) / shape)[None]

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        shape = _away_from_zero(mu[2], 1e-5)
        first, second = special.gammaln(1 - shape), special.gammaln(1 - 2 * shape)
        return (mu[1] * np.exp(first) / shape) ** 2 * np.expm1(second - 2 * first)

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        z = (y - mu[0]) / mu[1]
        with np.errstate(all="ignore"):
            inside = np.exp(-np.exp(-z * next(_log_ratio(mu[2] * z, HOST))))
        below = np.where(mu[2] * z <= -1, z > 0, inside)
        return below, below

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return mu[0] + mu[1] * _from_gumbel(-np.log(-np.log(p)), mu[2])

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        shape, z = _away_from_zero(mu[2], 1e-6), (y - mu[0]) / mu[1]
        rate = np.maximum(1 + shape * z, 0) ** (-1 / shape)  # −log F
        rest = special.gamma(1 - shape) * (2 * special.gammainc(1 - shape, rate) - 2**shape)
        return mu[1] * ((z + 1 / shape) * (2 * np.exp(-rate) - 1) + rest / shape)


def _from_gumbel(gumbel: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return gumbel * special.exprel(shape * gumbel)


def _away_from_zero(shape: np.ndarray, least: float) -> np.ndarray:
    """Nearer than `least`, a moment would lose more to rounding than it does to this move."""
    return np.copysign(np.maximum(abs(shape), least), shape)


def _log_ratio(x: Array, backend: Backend) -> Iterator[Array]:
    """h(x) = log(1 + x) / x and its derivatives, from those of x h(x) or from its series at 0."""
    xp, is_near = backend.xp, abs(x) < _NEAR_ZERO
    far = xp.where(is_near, 1.0, x)
    logarithm, direct = xp.log1p(far), 0.0
    for order in range(4):
        if order:
            logarithm = (1.0 if order == 1 else (1 - order) * logarithm) / (1 + far)
        direct, series = (logarithm - order * direct) / far, 0.0
        for k in reversed(range(order, _SERIES_TERMS)):
            series = series * x + (-1) ** k * math.perm(k, order) / (k + 1)
        yield xp.where(is_near, series, direct)


def _minus_log_gumbel(x: Array, backend: Backend) -> Iterator[Array]:
    yield x + (tail := backend.xp.exp(-x))
    yield 1 - tail
    yield tail
    yield -tail


@cache
def _information() -> np.ndarray:
    """At a location of 0 and a scale of 1."""
    eta, chances = _AXIS[:, None], np.exp(-_NODES - np.exp(-_NODES))
    y = _from_gumbel(_NODES, _SHAPE.inverse(eta, HOST))
    return score_products(ExtremeValue(), y, [0.0, 0.0, eta], chances / chances.sum())
