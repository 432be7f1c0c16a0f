"""The Gaussian, gamma and inverse Gaussian families."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.errors import DataError
from nept_gam.families.base import Family, Pair, half_log_precision, shared_weight
from nept_gam.families.crps import gamma_crps, inverse_gaussian_half_gap, normal_crps
from nept_gam.families.dispersion import DispersionFamily, ScaledFamily
from nept_gam.families.fusing import fused
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import interpolated, invert_positive, on_distinct
from nept_gam.families.response import ResponseCheck
from nept_gam.families.special import LOG_2PI, stirling_error


class RealFamily(Family):
    """A response that can be any real number. List it first among a family's bases."""

    links: ClassVar[tuple[str, ...]] = ("identity", "log", "inverse", "sqrt")
    mean_range = (-np.inf, np.inf)

    @property
    def is_location(self) -> bool:
        return self.link.name == "identity"

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        if self.link.name == "identity":
            return
        mean = float((y if check.weights is None else y * check.weights).sum())
        if mean == 0 or (mean < 0 and self.link.name != "inverse"):
            raise DataError(
                f"The response {check.name!r} has a mean {'below' if mean else 'of'} zero, which "
                f"the {self.name} family's {self.link.name} link cannot reach. "
                "Use the identity link."
            )

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        if self.link.name == "identity":
            return y.copy()
        return self.link(mean * backend.xp.maximum(y / mean, 0.1), backend)


@dataclass(frozen=True)
class Gaussian(RealFamily, ScaledFamily, DispersionFamily):
    """Normal errors with variance scale / weight."""

    name, heavier = "gaussian", "student_t"
    canonical_link = "identity"
    is_normal = True
    remedies: ClassVar = {
        "distribution": 'See the QQ plot. Heavy tails suit family="student_t"; skew suits "gamma", '
        '"tweedie" or a transformed response.'
    }

    @property
    def is_linear(self) -> bool:
        return self.is_canonical

    def standardised(self, y: Array, eta: Array, w: Array, backend: Backend) -> tuple[Array, Array]:
        roots = backend.xp.sqrt(w)
        return roots * (y - eta), roots

    def variance(self, mu: Array, backend: Backend) -> Array:
        return backend.xp.ones_like(mu)

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[float, float]:
        return 0.0, 0.0

    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        return (y - mu) ** 2

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        return half_log_precision(w, scale, backend, LOG_2PI)

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        below = special.ndtr((y - mu) * np.sqrt(w / scale))
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(mu, np.sqrt(scale / w))

    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return mu + special.ndtri(p) * np.sqrt(scale / w)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return normal_crps(y - mu, np.sqrt(scale / w))

    def predictive_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, scale: float, alpha: float
    ) -> Pair:
        if not self.is_linear:
            return super().predictive_interval(eta, eta_se, w, scale, alpha)
        variance = eta_se**2 + scale / np.where(w > 0, w, np.nan)
        reach = -special.ndtri(alpha / 2) * np.sqrt(variance)
        return eta - reach, eta + reach


class _PositiveFamily(ScaledFamily, DispersionFamily):
    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        remedy = "For positive values with exact zeros use family='tweedie'."
        check.require(y > 0, y, "values above 0", remedy)

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        return self.link(0.9 * y + 0.1 * mean, backend)


@dataclass(frozen=True)
class Gamma(_PositiveFamily):
    """Positive values with variance scale · μ² / weight."""

    name = "gamma"
    links = ("log", "inverse", "identity", "sqrt")
    canonical_link = "inverse"
    takes_ar = True

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu * mu

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[Array, Array]:
        return 2 / mu, -2 / (mu * mu)

    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        ratio = y / mu
        return 2 * (ratio - 1 - backend.xp.log(ratio))

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        shape = shared_weight(w, backend) / scale
        shift = LOG_2PI + 2 * (backend.xp.log(y) + stirling_error(shape, backend))
        return half_log_precision(w, scale, backend, shift)

    def _saturated_slopes(self, w: Array, scale: float, backend: Backend) -> tuple[Array, Array]:
        shape, rows = shared_weight(w, backend) / scale, w > 0
        first = shape * stirling_error(shape, backend, 1)
        second = first + shape**2 * stirling_error(shape, backend, 2)
        return rows * (first - 0.5), rows * -second

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        below = special.gammainc(w / scale, y / mu * w / scale)
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.gamma(w / scale, mu * scale / w)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        if np.ndim(p):
            return mu * special.gammaincinv(w / scale, p) * scale / w
        return mu * on_distinct(lambda shape: special.gammaincinv(shape, p) / shape, w / scale)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return mu * gamma_crps(y / mu, w / scale)


@dataclass(frozen=True)
class InverseGaussian(_PositiveFamily):
    """Positive values with variance scale · μ³ / weight."""

    name = "inverse_gaussian"
    links = ("log", "inverse_squared", "inverse", "identity", "sqrt")
    canonical_link = "inverse_squared"

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu * mu * mu

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[Array, Array]:
        return 3 / mu, -3 / (mu * mu)

    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        return (y / mu - 1) ** 2 / y

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        return half_log_precision(w, scale, backend, LOG_2PI + 3 * backend.xp.log(y))

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        root = np.sqrt(w / (scale * y))
        near, far = root * (y / mu - 1), root * (y / mu + 1)
        # erfcx absorbs the factor exp(2w / (scale μ)), which overflows on its own.
        below = special.ndtr(near) + np.exp(-(near**2) / 2) * special.erfcx(far / np.sqrt(2)) / 2
        below = np.minimum(below, 1.0)
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.wald(mu, w / scale)

    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        def exact(mean: np.ndarray, weight: np.ndarray) -> np.ndarray:
            return invert_positive(
                lambda y: self.cdf(y, mean, weight, 1.0)[1], p, mean, np.sqrt(mean**3 / weight)
            )

        # In units of w / scale the distribution depends on its mean alone.
        unit = w / scale
        relative = np.clip(mu / unit, 1e-100, 1e12)
        return unit * interpolated(exact, relative, np.ones_like(mu), LINKS["log"], 256)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        upto = self.cdf(y, mu, w, scale)[1]
        near = special.ndtr(np.sqrt(w / (scale * y)) * (y / mu - 1))
        rest = 4 * (upto - near) - inverse_gaussian_half_gap(w / scale / mu)
        return (y - mu) * (2 * upto - 1) + mu * rest
