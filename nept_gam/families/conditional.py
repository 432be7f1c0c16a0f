"""One linear predictor of a joint family, with the others held at known values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.data.keys import predictor_key
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Family, Pair, Working
from nept_gam.families.joint import JointFamily
from nept_gam.families.links import LINKS
from nept_gam.families.response import ResponseCheck

_RANGES = {"identity": (-1e100, 1e100), "log": (1e-100, 1e100)}
ONLY_A_PART = (
    "One predictor alone states no distribution. Call quantile(), cdf() and simulate() on the "
    "whole model."
)


@dataclass(frozen=True)
class Conditional(Family):
    """Its μ is that predictor's parameter. Effects adapt under it, and are reported under it."""

    whole: JointFamily
    position: int
    known: tuple[Any, ...] = field(default=(), repr=False, compare=False)  # every η, in some rows

    links = tuple(LINKS)
    scale_known = is_on_jets = is_part = True

    has_saturated_deviance = False

    @classmethod
    def of(cls, whole: JointFamily, position: int) -> Self:
        return cls(whole, position, link=whole.parameter_links[position])

    @property
    def name(self) -> str:
        return self.whole.name

    @property
    def description(self) -> str:
        return f"{self.whole.description}: {list(self.whole.predictors)[self.position]}"

    @property
    def ratio_name(self) -> str | None:
        return self.whole.ratio_name_of(self.position)

    @property
    def mean_range(self) -> tuple[float, float]:  # type: ignore[override]
        if self.link.name in _RANGES:
            return _RANGES[self.link.name]
        if not self.link.is_unitless:
            return _RANGES["log"]
        low, high = self.link.inverse(np.array([-np.inf, np.inf]), HOST)
        return float(low) + 1e-100, float(high) - 1e-16

    @property
    def remedies(self) -> Mapping[str, str]:  # type: ignore[override]
        return self.whole.remedies

    @property
    def heavier(self) -> str:  # type: ignore[override]
        return self.whole.heavier

    @property
    def can_separate(self) -> bool:  # type: ignore[override]
        return self.whole.can_separate

    @property
    def is_censored(self) -> bool:  # type: ignore[override]
        return self.whole.is_censored

    @property
    def models_spread(self) -> bool:  # type: ignore[override]
        return self.whole.models_spread

    @property
    def is_count(self) -> bool:  # type: ignore[override]
        return self.whole.is_count

    @property
    def discounts_outliers(self) -> bool:  # type: ignore[override]
        return self.whole.discounts_outliers

    @property
    def is_fused(self) -> bool:  # type: ignore[override]
        return self.whole.is_fused

    @property
    def takes_labels(self) -> bool:  # type: ignore[override]
        return self.whole.takes_labels

    @property
    def is_canonical(self) -> bool:
        return self.whole.is_canonical

    @property
    def has_zeros(self) -> bool:
        return self.whole.has_zeros

    def defines(self, method: str) -> bool:
        return method != "variance" and self.whole.defines(method)

    def on(self, columns: Mapping[str, Array]) -> Self:
        keys = map(predictor_key, range(len(self.whole.predictors)))
        known = tuple(columns[key] for key in keys if key in columns)  # a lone one needs none
        return replace(self, whole=self.whole.on(columns), known=known)

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        self.whole.check_response(y, check)

    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        if self.known:
            return backend.deferred(self.known[self.position])
        if self.whole.has_thresholds:
            return self.whole.start(y, w, mean, backend)
        return backend.xp.full(len(y), self.whole.constants[self.position])

    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        return self.whole.loglik(y, self._beside(eta), w, scale, backend)

    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return self.whole.deviance(y, self._beside(eta), w, backend)

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        found = self.whole.among(y, self._beside(eta), w, backend, observed, [self.position])
        deviance, (score,), ((weight,),) = found
        return deviance, _full(score, y, backend), _full(weight, y, backend)

    def cautious_working(self, y: Array, eta: Array, w: Array, backend: Backend) -> Working:
        return self.working(y, eta, w, backend, False)

    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        slopes = self.whole.slopes_among(y, self._beside(eta), w, backend, [self.position])
        return _full(slopes[0][0][0], y, backend)

    def link_residuals(self, y: np.ndarray, eta: np.ndarray, w: np.ndarray) -> np.ndarray:
        _, score, weight = self.working(y, eta, w, HOST, False)
        return score / weight

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        eta = np.array(self._beside(self.link(mu, HOST)))
        return self.whole.cdf(y, self.whole.nearest_mean(eta), w, scale)

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        raise ArgumentError(ONLY_A_PART)

    def _beside(self, eta: Array) -> list[Array]:
        return [*self.known[: self.position], eta, *self.known[self.position + 1 :]]


def _full(values: Array, like: Array, backend: Backend) -> Array:
    return backend.xp.full(len(like), values) if isinstance(values, float) else values
