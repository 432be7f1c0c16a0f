"""The family of a location-scale model's scale part."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.families.base import Family, Pair, Working
from nept_gam.families.fusing import fused
from nept_gam.families.response import ResponseCheck


@dataclass(frozen=True)
class HalfNormal(Family):
    """The size of a normal error. In the place of a mean stands the error's standard deviation."""

    name = "half_normal"
    links = ("log",)
    scale_known = True

    @property
    def ratio_name(self) -> str | None:
        return "ratio of standard deviations"

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        check.require(y > 0, y, "values above 0", "Take their absolute values.")

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        return backend.xp.log(y + mean / 4)

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return self.working(y, eta, w, backend, False)[0]

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        log_ratio = 2 * (backend.xp.log(y) - eta)
        ratio = backend.xp.exp(log_ratio)
        return w * (ratio - 1 - log_ratio), w * (ratio - 1), 2 * w * (ratio if observed else 1.0)

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return -4 * w * (y * backend.xp.exp(-eta)) ** 2

    def variance(self, mu: Array, backend: Backend) -> Array:
        return (1 - 2 / np.pi) * mu * mu

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return 2 * (1 - 2 / np.pi) * mu

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        return -w * (backend.xp.log(y) + (np.log(np.pi / 2) + 1) / 2)

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        below = special.erf(y / mu / np.sqrt(2))
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return np.abs(rng.normal(0, mu))

    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return mu * np.sqrt(2) * special.erfinv(p)
