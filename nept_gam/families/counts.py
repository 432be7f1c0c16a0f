"""The Poisson, quasi-Poisson and negative binomial families."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.scans import average
from nept_gam.families.base import Derivatives, Pair, Working, takes_shortcuts, totals
from nept_gam.families.crps import count_crps
from nept_gam.families.dispersion import DispersionFamily, QuasiFamily
from nept_gam.families.fusing import fused
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import count_quantile
from nept_gam.families.response import ResponseCheck
from nept_gam.families.shaped import Parameter, ShapedFamily
from nept_gam.families.special import log_ratio, poisson_peak, stirling_error

_ABOVE_MINUS_ONE = -1 + 2.0**-53  # the least argument at which log1p is finite
_POISSON_SIZE = 1e8  # a negative binomial whose size is this many times its mean is Poisson


def count_cdf(count: np.ndarray, mu: np.ndarray, size: np.ndarray) -> np.ndarray:
    """P(Y ≤ count) for a negative binomial, which is Poisson where `size` is infinite."""
    count, mu, size = np.broadcast_arrays(count, mu, size)
    below, mixed = np.zeros(count.shape), (size < _POISSON_SIZE * mu) & (count >= 0)
    plain = ~(mixed | (count < 0))
    below[plain] = special.pdtr(count[plain], mu[plain])
    below[mixed] = special.betainc(size[mixed], count[mixed] + 1, 1 / (1 + mu[mixed] / size[mixed]))
    return below


def count_tail(count: np.ndarray, mu: np.ndarray, size: np.ndarray) -> np.ndarray:
    """P(Y > count) likewise, for a count of 0 or more, with its digits where it is tiny."""
    count, mu, size = np.broadcast_arrays(np.maximum(count, 0), mu, size)
    above, mixed = special.pdtrc(count, mu), size < _POISSON_SIZE * mu
    above[mixed] = special.betainc(count[mixed] + 1, size[mixed], 1 / (1 + size[mixed] / mu[mixed]))
    return above


def negative_binomial_crps(y: np.ndarray, mu: np.ndarray, size: np.ndarray) -> np.ndarray:
    return count_crps(y, mu, size, lambda count: count_cdf(count, mu, size))


def poisson_draws(rate: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """NumPy refuses huge rates, at which the noise is negligible anyway."""
    return np.where(rate < 1e18, rng.poisson(np.fmin(rate, 1e18)), rate)


class _CountFamily(DispersionFamily):
    """Counts, distributed as a unit times a negative binomial."""

    links = ("log", "identity", "sqrt")
    is_count = takes_ar = True

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        check.require(y >= 0, y, "values of 0 or more", "Correct or drop those rows.")
        if self.has_likelihood:
            remedy = (
                "For rates, model the count with offset(log(exposure)); "
                "for other amounts use family='quasipoisson' or 'tweedie'."
            )
            check.expect_whole(y, y, remedy)

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        return self.link(y + (min(mean, 1.0) / 2 or 0.1), backend)

    def _dispersion(self, w: np.ndarray, scale: float) -> np.ndarray:
        return np.ones(np.shape(w))

    def _unit_and_size(self, mu: np.ndarray, dispersion: np.ndarray) -> Pair:
        """Above a dispersion of 1 the size supplies the extra variance; below, the unit shrinks."""
        excess = np.maximum(dispersion - 1, 1e-100)
        return np.minimum(dispersion, 1.0), mu / excess

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        unit, size = self._unit_and_size(mu, self._dispersion(w, scale))
        count = np.rint(y / unit)
        return count_cdf(count - 1, mu / unit, size), count_cdf(count, mu / unit, size)

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        mu = np.maximum(mu, self.mean_range[0])
        unit, size = self._unit_and_size(mu, self._dispersion(w, scale))
        rate = mu / unit * rng.gamma(size, 1 / size, np.broadcast(mu, w).shape)
        return unit * poisson_draws(rate, rng)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        def cdf(count: np.ndarray, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
            return count_cdf(count, mean, self._unit_and_size(mean, dispersion)[1])

        def moments(mean: np.ndarray, dispersion: np.ndarray) -> Pair:
            return mean, mean + mean**2 / self._unit_and_size(mean, dispersion)[1]

        dispersion = self._dispersion(w, scale)
        unit = np.minimum(dispersion, 1.0)
        counts = count_quantile(cdf, moments, p, mu / unit, dispersion / unit, LINKS["log"])
        # The data do not lie on a shrunken lattice, so each of its points stands for its cell.
        margin = np.where((unit < 1) & np.isscalar(p), np.copysign(0.5, p - 0.5), 0.0)
        return unit * np.maximum(counts + margin, 0.0)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        unit, size = self._unit_and_size(mu, self._dispersion(w, scale))
        return unit * negative_binomial_crps(y / unit, mu / unit, size)

    def forecast_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, noise: np.ndarray, alpha: float
    ) -> Pair:
        mu = self.nearest_mean(eta)
        precision = w / noise * mu / self.variance(mu, HOST)
        ends = QuasiPoisson(link=self.link).predictive_interval(eta, eta_se, precision, 1.0, alpha)
        return (np.rint(ends[0]), np.rint(ends[1])) if self.has_likelihood else ends


@dataclass(frozen=True)
class Poisson(_CountFamily):
    """Counts whose variance equals their mean."""

    name, heavier = "poisson", "negative_binomial"
    canonical_link = "log"
    scale_known = True
    remedies: ClassVar = {
        "overdispersion": 'Use family="negative_binomial" or "quasipoisson", or add what is '
        "missing.",
        "excess zeros": 'Use family="zero_inflated_poisson" or "hurdle_poisson". If the other '
        'counts vary too much as well, try "negative_binomial".',
    }

    def _dispersion(self, w: np.ndarray, scale: float) -> np.ndarray:
        """The scale is 1 unless `ar` has estimated it."""
        return np.ones(np.shape(w)) if scale == 1 else np.maximum(scale / w, 1.0)

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[Array, Array]:
        return 1 / mu, -1 / (mu * mu)

    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        return self._deviance_from_residual(y, mu, y - mu, backend)

    def _deviance_from_residual(
        self, y: Array, mu: Array, residual: Array, backend: Backend
    ) -> Array:
        """2 (y log(y / μ) − (y − μ)), in a form that is accurate where y is near μ."""
        xp = backend.xp
        rows = residual / mu
        xp.fmax(rows, _ABOVE_MINUS_ONE, out=rows)  # keeps y log(y / μ) at zero for y = 0
        xp.log1p(rows, out=rows)
        rows *= y
        rows -= residual
        rows *= 2
        return rows

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        if not self.is_canonical:
            return super().working(y, eta, w, backend, observed)
        mu = backend.xp.exp(eta)
        residual = y - mu
        deviance = self._deviance_from_residual(y, mu, residual, backend)
        deviance *= w
        residual *= w
        mu *= w
        return deviance, residual, mu

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        return w * poisson_peak(y, backend)


@dataclass(frozen=True)
class QuasiPoisson(QuasiFamily, Poisson):
    """Values of zero or more with variance scale · μ / weight."""

    name = "quasipoisson"

    def _dispersion(self, w: np.ndarray, scale: float) -> np.ndarray:
        return scale / w


@dataclass(frozen=True)
class NegativeBinomial(ShapedFamily, _CountFamily):
    """Counts with variance μ + μ² / theta. `theta` is estimated unless given."""

    theta: float | None = None
    size: float = field(default=1.0, kw_only=True, repr=False, compare=False)  # of y

    name = "negative_binomial"
    scale_known = True
    parameters = (Parameter("theta", bounds=(-12.0, 30.0)),)
    remedies: ClassVar = {
        "overdispersion": 'Use family="quasipoisson" or "tweedie", or free a theta that is fixed.',
        "excess zeros": 'Use family="zero_inflated_negative_binomial".',
    }

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        size = average(y, w) or 1.0
        return ShapedFamily.started(replace(self, size=size), y, w)

    def weight_parts(self, vector: np.ndarray) -> np.ndarray:
        return np.array([np.zeros(len(vector)), -np.log1p(self.size * np.exp(-vector))])

    def guesses(self, y: np.ndarray, w: np.ndarray) -> dict[str, float]:
        mean = average(y, w)
        excess = average((y - mean) ** 2, w) - mean
        return {"theta": float(np.clip(mean**2 / excess, 0.1, 100)) if excess > 0 else 100.0}

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu * (1 + mu / self._values[0])

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[Array, Array]:
        plain, shifted = 1 / mu, 1 / (mu + self._values[0])
        return plain + shifted, -(plain * plain + shifted * shifted)

    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        xp, theta, residual = backend.xp, self._values[0], y - mu
        shifted = y + theta
        odds = xp.log1p(xp.maximum(theta * residual / (mu * shifted), _ABOVE_MINUS_ONE))
        return 2 * (y * odds - theta * log_ratio(shifted, mu + theta, residual, backend))

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        theta = self._values[0]
        errors = stirling_error(y + theta, backend) - float(stirling_error(theta, HOST))
        return w * (errors - backend.xp.log1p(y / theta) / 2 + poisson_peak(y, backend))

    def parameter_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array
    ) -> Derivatives:
        w = w * copies
        theta, mu = self._values[0], self.mean(eta, backend)
        residual = y - mu
        relative = residual / (mu + theta)
        log_shift = log_ratio(y + theta, mu + theta, residual, backend)
        of_mean = (
            self.unit_deviance(y, mu, backend),
            log_shift - relative,
            relative**2 / (y + theta),
        )
        rows = [w * each for each in of_mean]

        y, w = _tally(y, w, backend)
        shifted = y + theta
        slope, bend = (
            stirling_error(shifted, backend, order) - float(stirling_error(theta, HOST, order))
            for order in (1, 2)
        )
        gap = y / (2 * theta * shifted)
        rows += [self.saturated_loglik(y, w, scale, backend), w * (slope + gap)]
        rows += [w * (bend - gap * (1 / theta + 1 / shifted))]
        deviance, first, second, *saturated = totals(rows, backend)
        value, first, second = np.add([-deviance / 2, first, second], saturated)
        return float(value), np.array([first]), np.array([[second]])

    def _unit_and_size(self, mu: np.ndarray, dispersion: np.ndarray) -> Pair:
        return dispersion, np.full(np.shape(mu), self._values[0])


def _tally(y: Array, w: Array, backend: Backend) -> tuple[Array, Array]:
    """Each count once with its total weight, where that is shorter than the rows."""
    xp = backend.xp
    if not (len(y) and takes_shortcuts(backend)) or ((y >= len(y)) | (y != xp.rint(y))).any():
        return y, w
    weights = xp.bincount(y.astype(np.int64), weights=w)
    return xp.arange(len(weights), dtype=np.float64), weights
