"""The gamma, negative binomial and beta families with a second predictor for their dispersion."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.scans import average
from nept_gam.errors import ArgumentError, DataError
from nept_gam.families.base import Family, Pair
from nept_gam.families.beta import Beta
from nept_gam.families.binomial import QuasiBinomial
from nept_gam.families.continuous import Gamma
from nept_gam.families.counts import (
    NegativeBinomial,
    QuasiPoisson,
    count_cdf,
    negative_binomial_crps,
)
from nept_gam.families.joint import JointFamily
from nept_gam.families.normal_scale import COLLAPSED
from nept_gam.families.quantiles import invert_counts
from nept_gam.families.response import ResponseCheck
from nept_gam.families.special import LOG_2PI, stirling_error, tetragamma, trigamma
from nept_gam.numerics.jets import Jet

# Added to each row's relative squared residual, or rows that are fitted exactly would weigh without
# limit. It leaves their log density at most `HIGHEST` above that of a spread as wide as the mean.
LEAST_MISFIT, HIGHEST = 1e-10, 12.0
_THETA_DEVIATION = 10.0  # of the prior on log θ, which Poisson counts would send to infinity


@dataclass(frozen=True)
class ModelledDispersion(JointFamily):
    """The `plain` family, with its link and its meaning of weights, and a log link for `spread`."""

    plain: ClassVar[type[Family]]
    spread: ClassVar[str]
    models_spread = True

    @classmethod
    def of(cls, family: Family) -> Self:
        if getattr(family, cls.spread, None) is not None and not len(family.free_parameters):
            raise ArgumentError(
                f"The second formula models {cls.spread}, so the {family.name} family cannot also "
                f"fix it. Leave out {cls.spread}=, or the formula."
            )
        return cls(link=family.link)

    @property
    def predictors(self) -> Mapping[str, str]:
        return {"mean": self.link.name, self.spread: "log"}

    @property
    def pilot(self) -> Callable[[], Family]:
        return partial(self.plain, link=self.link)

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        self.plain(link=self.link).check_response(y, check)

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        mu = super().nearest_mean(eta)
        mu[0] = self.plain(link=self.link).nearest_mean(eta[0])
        return mu

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        room = np.minimum(mu[0], self.plain.mean_range[1] - mu[0])
        with np.errstate(all="ignore"):
            misfits = self.weighted_variance(mu, np.ones(1)) / room**2
        return {1: COLLAPSED} if (misfits < 10 * LEAST_MISFIT).any() else {}

    def check_variety(self, y: Array, w: Array | None, name: str) -> None:
        if not (y if w is None else y * w).any():
            raise DataError(
                f"The response {name!r} is zero in all the rows used, so it has no {self.spread} "
                "to model. Use rows in which it varies."
            )

    def _constant_mean(self, y: Array, w: Array) -> float:
        return float(self.link(np.float64(average(y, w)), HOST))

    def _mean(self, eta: Jet) -> Jet:
        slopes = islice(self.link.derivatives(eta.value, eta.backend), 1, None)
        return eta.through(chain([self.plain(link=self.link).mean(eta.value, eta.backend)], slopes))

    def _log_mean(self, eta: Jet) -> Jet:
        return eta if self.link.name == "log" else self._mean(eta).log()

    def _relative_slope(self, eta: Array, backend: Backend) -> Array:
        """∂ log μ / ∂η."""
        return self._log_mean(Jet.variables([eta], [0], 1, backend)[0]).derivative(0)


def _stirling_error(x: Jet) -> Jet:
    return x.through(stirling_error(x.value, x.backend, order) for order in range(4))


@dataclass(frozen=True)
class GammaLocationScale(ModelledDispersion):
    """Positive values with variance scale · mean² / weight."""

    name, plain, spread, links = "gammals", Gamma, "scale", Gamma.links
    remedies: ClassVar = {
        "distribution": 'See the QQ plot. For another skew or heavier tails, try family="shash" '
        "on the log of the response."
    }

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        misfit = float((w * (y / average(y, w) - 1) ** 2).mean())
        return self._constant_mean(y, w), math.log(misfit or 1.0)

    def highest_log_density(self, y: Array) -> float:
        return max(HIGHEST - math.log(float(y.min())), 1.0)

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        log_y, log_shape = backend.xp.log(y), backend.xp.log(w) - eta[1]
        shape, ratio = log_shape.exp(), log_y - self._log_mean(eta[0])
        excess = backend.xp.expm1(ratio.value)
        halves = excess - ratio.value + LEAST_MISFIT / 2, excess, (whole := excess + 1), whole
        peak = (log_shape - LOG_2PI) / 2 - log_y - _stirling_error(shape)
        return peak - shape * ratio.through(iter(halves))

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        shape = w * backend.xp.exp(-eta[1])
        return {
            (0, 0): shape * self._relative_slope(eta[0], backend) ** 2,
            (1, 1): _shape_information(shape),
        }

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return {"mean": mu[0], "scale": mu[1] / w}

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        return mu[1] / w * mu[0] ** 2

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        return Gamma().cdf(y, mu[0], w / mu[1], 1.0)

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return Gamma().sample(mu[0], w / mu[1], 1.0, rng)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return mu[0] * special.gammaincinv(w / mu[1], p) * mu[1] / w

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return Gamma().crps(y, mu[0], w / mu[1], 1.0)


def _shape_information(shape: Array) -> Array:
    """On the log of a gamma's shape k: k² ψ′(k) − k to within 2.5%, by its two limits."""
    return 0.5 + (3 + shape) / (6 + shape * (17 + 6 * shape))


@dataclass(frozen=True)
class NegativeBinomialSpread(ModelledDispersion):
    """Counts with variance mean + mean² / theta. A weight multiplies the log density."""

    name, plain, spread = "negative_binomial", NegativeBinomial, "theta"
    links, is_count = NegativeBinomial.links, True

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        return self._constant_mean(y, w), math.log(NegativeBinomial().guesses(y, w)["theta"])

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        """In Stirling's form, in which nothing cancels as theta grows."""
        log_mean, theta = self._log_mean(eta[0]), eta[1].exp()
        shifted, constant = theta + y, y + backend.special.gammaln(y + 1)
        of_theta = (shifted - 0.5) * ((-eta[1]).exp() * y).log1p() - constant
        of_theta += _stirling_error(shifted) - _stirling_error(theta)
        return (of_theta + log_mean * y - shifted * (log_mean - eta[1]).softplus()) * w

    def log_prior(self, eta: Sequence[Jet]) -> Jet:
        return eta[1] * eta[1] * (-0.5 / _THETA_DEVIATION**2)

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        """That on theta joins its limits at a small and a large mean, by the chance of a zero.

        It is up to 60% too high for a theta well below 1, which only shortens a step.
        """
        xp, mean = backend.xp, self.link.inverse(eta[0], backend)
        theta = xp.exp(eta[1])
        share, positive = mean / (mean + theta), -xp.expm1(-theta * xp.log1p(mean / theta))
        limits = positive * _shape_information(theta) + (1 - positive) * theta / (2 * theta + 2)
        return {
            (0, 0): w * theta * share * self._relative_slope(eta[0], backend) ** 2,
            (1, 1): w * share * share * limits,
        }

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        return mu[0] * (1 + mu[0] / mu[1]) / w

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        return QuasiPoisson().cdf(y, mu[0], mu[1] / (mu[0] + mu[1]), 1.0)

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return QuasiPoisson().sample(mu[0], mu[1] / (mu[0] + mu[1]), 1.0, rng)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        """Cornish and Fisher's guess is right in most rows, and only the rest are searched."""
        p, mean, theta = np.broadcast_arrays(p, *mu)
        sd, z = np.sqrt(mean * (1 + mean / theta)), special.ndtri(p)
        counts = np.rint(mean + sd * z + (1 + 2 * mean / theta) * (z * z - 1) / 6).clip(0)
        wrong = (count_cdf(counts, mean, theta) < p) | (count_cdf(counts - 1, mean, theta) >= p)
        cdf = partial(count_cdf, mu=mean[wrong], size=theta[wrong])
        counts[wrong] = invert_counts(cdf, p[wrong], mean[wrong], sd[wrong])
        return counts

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return negative_binomial_crps(y, mu[0], mu[1])


@dataclass(frozen=True)
class BetaSpread(ModelledDispersion):
    """Values between 0 and 1 with variance mean (1 − mean) / (1 + weight · precision)."""

    name, plain, spread, links = "beta", Beta, "precision", Beta.links

    @property
    def pilot(self) -> Callable[[], Family]:
        """With nearly the beta's fit, in a tenth of its time."""
        return partial(QuasiBinomial, link=self.link)

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        precision = Beta().guesses(y, w)["precision"] / float(w.mean())
        return self._constant_mean(y, w), math.log(precision)

    def highest_log_density(self, y: Array) -> float:
        return HIGHEST - math.log(float((y * (1 - y)).min()))

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        xp, precision = backend.xp, eta[1].exp() * w
        a = precision * self._mean(eta[0])
        b, log_y, log_rest = precision - a, xp.log(y), xp.log1p(-y)
        of_precision = _log_gamma(precision) - precision * (LEAST_MISFIT / 2 * y * (1 - y))
        return of_precision - _log_gamma(a) - _log_gamma(b) + (a - 1) * log_y + (b - 1) * log_rest

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        """Ferrari and Cribari-Neto (2004), with each x² ψ′(x) as x plus a gamma shape's."""
        precision, mean = w * backend.xp.exp(eta[1]), self.link.inverse(eta[0], backend)
        a, b = precision * mean, precision * (1 - mean)
        of_a, of_b, slope = (
            _shape_information(a),
            _shape_information(b),
            self.link.slope(eta[0], backend),
        )
        up, down = slope / mean, slope / (1 - mean)
        return {
            (0, 0): up * up * (a + of_a) + down * down * (b + of_b),
            (0, 1): up * of_a - down * of_b,
            (1, 1): of_a + of_b - _shape_information(precision),
        }

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return {"mean": mu[0], "precision": mu[1] * w}

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        return Beta(1.0).weighted_variance(mu[0], w * mu[1])

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        return Beta(1.0).cdf(y, mu[0], w * mu[1], 1.0)

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return Beta(1.0).sample(mu[0], w * mu[1], 1.0, rng)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return special.betaincinv(w * mu[1] * mu[0], w * mu[1] * (1 - mu[0]), p)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return Beta(1.0).crps(y, mu[0], w * mu[1], 1.0)


def _log_gamma(x: Jet) -> Jet:
    own = x.backend.special
    return x.through(each(x.value) for each in (own.gammaln, own.digamma, trigamma, tetragamma))
