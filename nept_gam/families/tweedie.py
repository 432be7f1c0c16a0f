"""The Tweedie family."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.scans import average
from nept_gam.families.base import Derivatives, Pair, totals
from nept_gam.families.counts import poisson_draws
from nept_gam.families.crps import compound_half_gap, gamma_step
from nept_gam.families.dispersion import DispersionFamily
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import interpolated, invert_positive
from nept_gam.families.response import ResponseCheck
from nept_gam.families.shaped import Parameter, ShapedFamily
from nept_gam.families.special import poisson_peak
from nept_gam.families.tweedie_series import Lattice, SeriesTerms


@dataclass(frozen=True)
class Tweedie(ShapedFamily, DispersionFamily):
    """Positive amounts with exact zeros, and variance scale · μ^power / weight.

    `power` lies between 1 and 2. Unless given, it is estimated between 1.01 and 1.99.
    """

    power: float | None = None
    size: float = field(default=1.0, kw_only=True, repr=False, compare=False)  # of y

    name = "tweedie"
    scale_shapes_distribution = True
    has_zeros = True
    links = ("log", "identity", "sqrt", "inverse")
    parameters = (
        Parameter("power", 1.5, floor=1.01, ceiling=1.99, bounds=(-12.0, 12.0), valid=(1.001, 2)),
    )

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        size = average(y, w) or 1.0
        return ShapedFamily.started(replace(self, size=size), y, w)

    def weight_parts(self, vector: np.ndarray) -> np.ndarray:
        powers = np.array([self.parameters[0].from_free(free) for free in vector])
        return np.array([(2 - powers) * math.log(self.size), vector])

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        check.require(y >= 0, y, "values of 0 or more", "Correct or drop those rows.")

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu ** self._values[0]

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[Array, Array]:
        first = self._values[0] / mu
        return first, -first / mu

    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        """2 (y^(2−p) / ((1−p) (2−p)) − y μ^(1−p) / (1−p) + μ^(2−p) / (2−p)), for power p.

        It is written in y / μ, so that nothing cancels as p nears 1 or 2.
        """
        xp, one, two = backend.xp, 1 - self._values[0], 2 - self._values[0]
        ratio = y / mu
        log_ratio = xp.log(ratio + (y == 0))
        rows = (
            ratio * xp.expm1(one * log_ratio) / one - (xp.expm1(two * log_ratio) - (y == 0)) / two
        )
        return 2 * mu**two * rows

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        xp, power, positive = backend.xp, self._values[0], (y > 0) & (w > 0)
        rows, log_y = xp.zeros_like(y), xp.log(y[positive])
        if len(log_y):
            lattice = Lattice.over(log_y, w[positive], power, backend)
            rows[positive] = lattice.log_series(power, scale, backend) - log_y
        return rows

    def parameter_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array
    ) -> Derivatives:
        power, positive = self._values[0], (y > 0) & (w > 0)
        y, mu = y / self.size, self.mean(eta, backend) / self.size
        scale, log_y = scale / self.size ** (2 - power), backend.xp.log(y + (y == 0))
        misfit, slope, bend = self._misfit(y, log_y, mu, w * copies, backend) / scale
        gradient, hessian = np.array([-slope, misfit]), np.array([[-bend, slope], [slope, -misfit]])
        if not len(log_y := log_y[positive]):
            return float(-misfit), gradient, hessian
        copies, lattice = copies[positive], Lattice.over(log_y, w[positive], power, backend)
        amounts = backend.together(copies, copies * log_y, copies * log_y**2)
        nodes, masses = lattice.gather(amounts, backend)
        series = SeriesTerms.at(nodes, power, scale)
        first, second = series.derivatives(masses)
        value = masses[0] @ (series.value - math.log(self.size)) - masses[1].sum() - misfit
        return float(value), gradient + first, hessian + second

    def _misfit(self, y: Array, log_y: Array, mu: Array, w: Array, backend: Backend) -> np.ndarray:
        """Half the total deviance, and two derivatives with respect to the power."""
        xp, one, two = backend.xp, 1 - self._values[0], 2 - self._values[0]
        log_mu = xp.log(mu)
        mu_power = w * xp.exp(one * log_mu)
        # Three terms, each with the first two derivatives of its log.
        own = w * y * xp.exp(one * log_y) / (one * two)
        terms = (
            (own, 1 / one + 1 / two - log_y, one**-2 + two**-2),
            (mu_power * y / -one, 1 / one - log_mu, one**-2),
            (mu_power * mu / two, 1 / two - log_mu, two**-2),
        )
        slope = sum(term * first for term, first, _ in terms)
        bend = sum(term * (first * first + second) for term, first, second in terms)
        misfit = w * self.unit_deviance(y, mu, backend) / 2
        return np.array(totals((misfit, slope, bend), backend))

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        return tweedie_cdf(y, mu, scale / w, self._values[0])

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return tweedie_draws(mu, scale / w, self._values[0], rng)

    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        def exact(mean: np.ndarray, weight: np.ndarray) -> np.ndarray:
            rate = compound(mean, scale / weight, self._values[0])[0]
            values, solved = np.where(rate < 1e12, 0.0, mean), (np.exp(-rate) < p) & (rate < 1e12)
            mean, own = mean[solved], weight[solved]
            sd = np.sqrt(scale * self.weighted_variance(mean, own))
            values[solved] = invert_positive(
                lambda y: self.cdf(y, mean, own, scale)[1], p, mean, sd
            )
            return values

        values, plain, log = np.empty(len(mu)), w == 1, LINKS["log"]
        values[plain] = interpolated(exact, mu[plain], w[plain], log, 32)
        # y / μ is as y at a mean of 1 and this weight, so rows of all weights can share nodes.
        mean = np.maximum(mu[~plain], self.mean_range[0])
        alike, ones = w[~plain] * mean ** (2 - self._values[0]), np.ones_like(mean)
        values[~plain] = mean * interpolated(lambda own, one: exact(one, own), alike, ones, log, 64)
        return np.where(np.exp(-compound(mu, scale / w, self._values[0])[0]) >= p, 0.0, values)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return tweedie_crps(y, mu, scale / w, self._values[0])


def compound(mu: np.ndarray, scale: Any, power: Any) -> tuple[np.ndarray, Any, np.ndarray]:
    """The mean number of gamma terms in y, and each term's shape and scale."""
    mu = np.maximum(mu, Tweedie.mean_range[0])
    rate = mu ** (2 - power) / (scale * (2 - power))
    return rate, (2 - power) / (power - 1), scale * (power - 1) * mu ** (power - 1)


def tweedie_draws(mu: np.ndarray, scale: Any, power: Any, rng: np.random.Generator) -> np.ndarray:
    rate, shape, size = compound(mu, scale, power)
    return rng.gamma(poisson_draws(rate, rng) * shape, size)


def tweedie_cdf(y: np.ndarray, mu: np.ndarray, scale: Any, power: Any) -> Pair:
    upto = _mixed(special.gammainc, y, *compound(mu, scale, power))
    return np.where(y > 0, upto, 0.0), upto


def tweedie_crps(y: np.ndarray, mu: np.ndarray, scale: np.ndarray, power: float) -> np.ndarray:
    def share_short(shape: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The mean of max(1 − X / x, 0), for a gamma X."""
        return (1 - shape / x) * special.gammainc(shape, x) + shape / x * gamma_step(shape, x)

    (rate, shape, size), short, some = compound(mu, scale, power), np.zeros(len(y)), y > 0
    short[some] = _mixed(share_short, y[some], rate[some], shape, size[some])
    return mu + y * (2 * short - 1) - size * compound_half_gap(rate, shape)


def _mixed(share: Callable[..., np.ndarray], *columns: Any) -> np.ndarray:
    """The mean over the number of terms of `share(shape, y / size)`, which is 1 for no terms."""
    rows = np.array(np.broadcast_arrays(*columns))
    blocks = np.array_split(rows, rows.shape[1] // 4096 + 1, axis=1)
    return np.concatenate([_mixed_block(share, *block) for block in blocks])


def _mixed_block(
    share: Callable[..., np.ndarray],
    y: np.ndarray,
    rate: np.ndarray,
    shape: np.ndarray,
    size: np.ndarray,
) -> np.ndarray:
    """A sum over the likely numbers of terms, with a stride where they are many."""
    rate = np.minimum(rate, 1e15)
    stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 1.5), 1)
    first = np.maximum(np.floor(rate - 6.5 * np.sqrt(rate)), 1)
    lengths = ((rate + 6.5 * np.sqrt(rate) + 6 - first) / stride).astype(np.int64) + 1
    row = np.repeat(np.arange(len(y)), lengths)
    position = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
    j, mean = first[row] + stride[row] * position, rate[row]
    log_chance = poisson_peak(j, HOST) - j * np.log1p((j - mean) / mean) + (j - mean)
    terms = np.exp(log_chance) * share(j * shape[row], (y / size)[row])
    return np.minimum(np.exp(-rate) + stride * np.bincount(row, terms, len(y)), 1.0)
