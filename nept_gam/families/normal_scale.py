"""The normal distribution with a linear predictor for its mean and one for its spread."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.families.base import Pair
from nept_gam.families.continuous import Gaussian
from nept_gam.families.crps import normal_crps
from nept_gam.families.joint import LEAST_DEVIATION, JointFamily
from nept_gam.families.response import ResponseCheck
from nept_gam.families.special import LOG_2PI
from nept_gam.numerics.jets import Jet

_NEAR_THE_LEAST = 10  # times `least`; a spread that nothing else holds up stays within this
COLLAPSED = (
    "The spread has collapsed to zero in some rows, which are tied or fitted exactly, so their "
    "intervals and the tests mean nothing. Simplify the formulas, as with a smaller k, or leave "
    "those rows out."
)


@dataclass(frozen=True)
class RealSpread(JointFamily):
    """Any number, with a location and then the log of a spread as its first predictors.

    `least` is added to each residual in quadrature, or rows that are fitted exactly would weigh
    without limit.
    """

    least: float = field(default=0.0, kw_only=True, repr=False)

    pilot, models_spread = Gaussian, True

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        """Any number will do."""

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        mean = float((w * y).sum() / w.sum())
        return mean, math.log(float((w * (y - mean) ** 2).mean()) or 1.0) / 2

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        least = LEAST_DEVIATION * (float(abs(y - y.mean()).mean()) or abs(float(y[0])) or 1.0)
        return replace(super().started(y, w), least=least, ceiling=max(-math.log(least), 1.0))

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        return {1: COLLAPSED} if mu[1].min() < _NEAR_THE_LEAST * self.least else {}


@dataclass(frozen=True)
class GaussianLocationScale(RealSpread):
    """y ~ N(mean, sd² / w), with a log link for sd."""

    name = "gaulss"
    heavier = "shash"
    remedies: ClassVar = {
        "distribution": 'See the QQ plot. Skew and heavy tails suit family="shash", and a positive '
        'response may suit "gammals".'
    }

    @property
    def predictors(self) -> Mapping[str, str]:
        return {"mean": "identity", "sd": "log"}

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        residual = y - eta[0]
        squares = (residual * residual + self.least**2) * (-2 * eta[1]).exp()
        return (backend.xp.log(w) - LOG_2PI) / 2 - eta[1] + squares * (-0.5 * w)

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        return {(0, 0): w * backend.xp.exp(-2 * eta[1]), (1, 1): 2.0}

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return {"mean": mu[0], "sd": mu[1] / np.sqrt(w)}

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        return mu[1] ** 2 / w

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        below = special.ndtr((y - mu[0]) * np.sqrt(w) / mu[1])
        return below, below

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return mu[0] + special.ndtri(p) * mu[1] / np.sqrt(w)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return normal_crps(y - mu[0], mu[1] / np.sqrt(w))
