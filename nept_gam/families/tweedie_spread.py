"""The Tweedie family with a predictor for its scale. An estimated power is a constant third."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.backends.scans import average
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Family, Pair, total
from nept_gam.families.information import Interpolated, score_products
from nept_gam.families.spreads import HIGHEST, LEAST_MISFIT, ModelledDispersion
from nept_gam.families.tweedie import Tweedie, compound, tweedie_cdf, tweedie_crps, tweedie_draws
from nept_gam.families.tweedie_pieces import log_series
from nept_gam.numerics.jets import Jet

_LOWEST, _HIGHEST = 1.01, 1.99  # of an estimated power, as for the plain family
_BARRIER = 0.05  # on the log of its distance from each: a twentieth of a row's worth
_LOG_RATES = np.linspace(-14, 6, 21)  # of the terms in y, at which the information is tabulated
# Normal scores of the number of terms, which has steps and so needs more, and of their sum.
_SCORES = np.linspace(-4, 4, 17), np.linspace(-3.6, 3.6, 7)
_LEVELS_A_SCORE = 32  # between which a quantile is straight in the normal score


@dataclass(frozen=True)
class TweedieSpread(ModelledDispersion):
    """Positive amounts with exact zeros, and variance scale · mean^power / weight."""

    power: float | None = None

    name, plain, spread, links = "tweedie", Tweedie, "scale", Tweedie.links
    has_zeros = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", Tweedie(self.power).power)

    @classmethod
    def of(cls, family: Family) -> Self:
        assert isinstance(family, Tweedie)
        return cls(None if family.estimated else family.power, link=family.link)

    @property
    def description(self) -> str:
        return Tweedie(self.power).description

    @property
    def predictors(self) -> Mapping[str, str]:
        return {**super().predictors, **({} if self.power else {"power": "identity"})}

    @property
    def pilot(self) -> Callable[[], Family]:
        return partial(Tweedie, self.power or 1.5, link=self.link)

    def formula_positions(self, count: int) -> Sequence[int | None]:
        if count > 2:
            raise ArgumentError(
                "The tweedie family takes up to 2 formulas, for mean, scale. Its power is a "
                f"constant. The list has {count}."
            )
        return super().formula_positions(count)

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        mean, power = average(y, w) or 1.0, self.power or 1.5
        scale = (float((w * (y / mean - 1) ** 2).mean()) or 1.0) * mean ** (2 - power)
        return (self._constant_mean(y, w), math.log(scale), power)[: len(self.predictors)]

    def highest_log_density(self, y: Array) -> float:
        least = float((y + (y == 0) * (float(y.max()) or 1.0)).min())
        return max(HIGHEST - math.log(least), 1.0)

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        xp, log_mean = backend.xp, self._log_mean(eta[0])
        power = Jet({(): self.power}, eta[0].order, backend) if self.power else eta[2]
        two, above, log_y = 2 - power, 1 / (power - 1), xp.log(y + (y == 0))
        log_unit = xp.log(w) - eta[1] - (math.log(two.value) if self.power else two.log())
        log_rate, log_m = two * log_mean + log_unit, two * log_y + log_unit
        positive = log_series(log_m, power) - log_y + log_m.exp() * above
        positive -= (log_rate - log_mean).exp() * (two * above * y)
        return positive.where(y > 0, 0.0) - log_rate.exp() * (1 + LEAST_MISFIT)

    def log_prior(self, eta: Sequence[Jet]) -> Jet | None:
        return None if self.power else ((eta[2] - _LOWEST) * (_HIGHEST - eta[2])).log() * _BARRIER

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        """At a mean of 1 the scale is s = scale · mean^(power − 2) / w, through which both act."""
        xp, power = backend.xp, self.power or total(eta[2][:1], backend)
        power = min(max(power, _LOWEST), _HIGHEST) if math.isfinite(power) else 1.5
        log_mean = xp.log(self.link.inverse(eta[0], backend))
        log_precision = xp.log(w) - eta[1] + (2 - power) * log_mean
        log_rate = log_precision - math.log(2 - power)
        unit = xp.exp(xp.minimum(log_rate - float(_LOG_RATES[0]), 0.0) / 2)
        table = _information(min(max(round(20 * power) / 20, 1.02), 1.95))
        own = Interpolated(table, [_LOG_RATES], [log_rate], {1: unit, 2: unit}, backend)
        found = {
            (0, 0): xp.exp(log_precision) * self._relative_slope(eta[0], backend) ** 2,
            (1, 1): own[1, 1],
        }
        if not self.power:
            found[1, 2] = (mixed := own[1, 2]) + log_mean * found[1, 1]
            found[2, 2] = own[2, 2] + log_mean * (mixed + found[1, 2])
        return found

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        mu = super().nearest_mean(eta)
        mu[2:] = mu[2:].clip(_LOWEST, _HIGHEST)
        return mu

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return {"mean": mu[0], "scale": mu[1] / w, "power": self.power or mu[2]}

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        return mu[1] / w * mu[0] ** (self.power or mu[2])

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        return tweedie_cdf(y, mu[0], mu[1] / w, self.power or mu[2])

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return tweedie_draws(mu[0], mu[1] / w, self.power or mu[2], rng)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        """Rows with one level and power share the search, so other levels are interpolated."""
        powers, found = np.broadcast_to(self.power or mu[2], len(w)), np.full(len(w), np.nan)
        place = np.broadcast_to(special.ndtri(p) * _LEVELS_A_SCORE, len(w))
        cells = np.floor(place) if np.ndim(p) else place
        for key in np.unique((keys := cells + 1j * powers)[np.isfinite(keys)]):
            rows = keys == key
            at = partial(Tweedie(key.imag).quantile, mu=mu[0, rows], w=(w / mu[1])[rows], scale=1.0)
            found[rows] = at(special.ndtr(key.real / _LEVELS_A_SCORE))
            if np.ndim(p):
                above = at(special.ndtr((key.real + 1) / _LEVELS_A_SCORE))
                found[rows] += (place[rows] - key.real) * (above - found[rows])
        return found

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return tweedie_crps(y, mu[0], mu[1] / w, self.power or float(mu[2, 0]))


@lru_cache
def _information(power: float) -> np.ndarray:
    """At a mean of 1, over zero and a grid of the number of terms and of their sum."""
    scale = np.exp(-_LOG_RATES)[:, None] / (2 - power)
    rate, shape, size = compound(np.ones(1), scale, power)
    scores, positive = np.reshape(np.meshgrid(*_SCORES), (2, -1)), -np.expm1(-rate)
    (first, second), shares = special.ndtr(scores), special.softmax(-(scores**2).sum(0) / 2)
    counts = np.fmax(np.ceil(special.pdtrik(1 - positive * first, rate)), 1)
    y = np.hstack([0 * rate, size * special.gammaincinv(counts * shape, second) + 1e-200])
    chances = np.hstack([1 - positive, positive * shares])
    return score_products(TweedieSpread(), y, [0.0, np.log(scale), power], chances)
