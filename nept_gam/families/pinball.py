"""Quantile regression: the smoothed pinball loss of Fasiolo and others (2021), as a family."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.data.keys import SPREAD
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Pair, Working
from nept_gam.families.continuous import RealFamily
from nept_gam.families.fusing import fused

_LEAST_TAIL = 1e-6  # a rarer quantile has hardly a row beyond it, even among millions


@dataclass(frozen=True)
class Quantile(RealFamily):
    """The `tau` quantile of the response, with no distribution assumed.

    The pinball loss of residual / spread has its corner rounded over `bandwidth` and moved by
    `shift`, and is multiplied by `learning_rate`. A fit sets every field but `tau`.
    """

    tau: float = 0.5
    bandwidth: float = field(default=1.0, kw_only=True, repr=False)
    shift: float = field(default=0.0, kw_only=True, repr=False)
    learning_rate: float = field(default=1.0, kw_only=True, repr=False)
    density: float = field(default=0.25, kw_only=True, repr=False)  # the loss's mean curvature
    shift_variance: float = field(default=0.0, kw_only=True, repr=False)  # as an estimate
    baseline: float = field(default=0.0, kw_only=True, repr=False)  # the best constant
    spread: Any = field(default=1.0, kw_only=True, repr=False)  # of the rows at hand

    name = "quantile"
    links = ("identity",)
    scale_known = True
    has_erratic_weights = True

    def __post_init__(self) -> None:
        tau = self.tau
        if not isinstance(tau, numbers.Real) or not _LEAST_TAIL <= float(tau) <= 1 - _LEAST_TAIL:
            raise ArgumentError(
                f"tau must be one number between 0 and 1, and at least {_LEAST_TAIL:g} from both, "
                f"as 0.9 is for the 90th percentile; got {tau!r}."
            )
        object.__setattr__(self, "tau", float(tau))

    @property
    def description(self) -> str:
        return f"{self.name}(tau={self.tau:g})"

    @property
    def quantile_level(self) -> float:
        return self.tau

    @property
    def score_error(self) -> Array | float:
        return self.learning_rate * self.density * math.sqrt(self.shift_variance) / self.spread

    @property
    def best_constant(self) -> float:
        return self.baseline

    @property
    def tuning(self) -> dict[str, float]:
        return {"Learning rate": self.learning_rate, "Bandwidth": self.bandwidth}

    def on(self, columns: Mapping[str, Array]) -> Self:
        return replace(self, spread=columns[SPREAD]) if SPREAD in columns else self

    def _place(self, y: Array, eta: Array) -> Array:
        """The residual's distance from the corner, in bandwidths."""
        return ((y - eta) / self.spread - self.shift) / self.bandwidth

    def _deviance(self, place: Array, decay: Array, w: Array, backend: Backend) -> Array:
        """2 · rate · bandwidth · w · (τ u + log(1 + exp(−u))), less its least value.

        u is the `place`, and `decay` is exp(−|u|).
        """
        tau, xp = self.tau, backend.xp
        least = -tau * math.log(tau) - (1 - tau) * math.log1p(-tau)
        loss = xp.maximum(tau * place, (tau - 1) * place) + xp.log1p(decay) - least
        return 2 * self.learning_rate * self.bandwidth * w * loss

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        place = self._place(y, eta)
        return self._deviance(place, backend.xp.exp(-abs(place)), w, backend)

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        place, xp = self._place(y, eta), backend.xp
        decay, gain = xp.exp(-abs(place)), self.learning_rate * w / self.spread
        tail = decay / (1 + decay)
        score = gain * xp.where(place > 0, self.tau - tail, self.tau - 1 + tail)
        curvature = tail * (1 - tail) / self.bandwidth if observed else self.density
        return self._deviance(place, decay, w, backend), score, gain * curvature / self.spread

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        tanh = backend.xp.tanh(self._place(y, eta) / 2)
        gain = self.learning_rate * w / (4 * self.bandwidth**2 * self.spread**3)
        return gain * tanh * (1 - tanh * tanh)

    def predictive_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, scale: float, alpha: float
    ) -> Pair:
        return np.full(len(eta), np.nan), np.full(len(eta), np.nan)

    def _refuse(self, method: str, results: str) -> NoReturn:
        raise ArgumentError(
            "A quantile model states no distribution for the response, so it has no draws and no "
            'Pearson or quantile residuals. Use residuals("response"), or fit a Gaussian model '
            "with scale_formula=."
        )


def pinball_loss(residuals: Any, tau: float) -> Any:
    """The loss itself, unsmoothed: τ r for a residual r above zero, and (τ − 1) r for one below."""
    return residuals * (tau - (residuals < 0))
