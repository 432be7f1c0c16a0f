"""Families that are given by their density, whose derivatives are then taken by differences."""

from abc import abstractmethod

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.families.base import Working
from nept_gam.families.differences import slopes
from nept_gam.families.shaped import ShapedFamily

_GUESSING_LEVELS = np.linspace(0.005, 0.995, 100)  # quantiles of y that stand for all of it
# Per row and unit of distance from the default. A spread in the wrong unit loses about 1, so it
# moves, and a shape along which the likelihood is nearly flat stays.
_PULL = 0.05


class DensityFamily(ShapedFamily):
    """A family given by its log density, which is smooth in μ.

    μ may be a median or another centre. Any spread is one of `parameters`, so there is no scale.
    A row's weight multiplies its log density. If that is not highest at μ = y, define
    `saturated_loglik` as w times the highest log density over μ.
    """

    scale_known = True

    @abstractmethod
    def log_density(self, y: Array, mu: Array, backend: Backend) -> Array:
        """log f(y | μ), or the log probability of a count, with all its constants."""

    @abstractmethod
    def information(self, mu: Array, backend: Backend) -> Array:
        """Fisher's information about μ in one observation: the variance of ∂ log f / ∂μ."""

    def guesses(self, y: np.ndarray, w: np.ndarray) -> dict[str, float]:
        """Roughly the likeliest parameters at a constant μ, so that any unit of y will do."""
        from scipy import optimize

        y, start = np.quantile(y, _GUESSING_LEVELS, method="nearest"), self.free_parameters
        mu = np.full(len(y), np.clip(y.mean(), *self.mean_range))

        def cost(vector: np.ndarray) -> float:
            loglik = self.with_parameters(vector).log_density(y, mu, HOST).mean()
            return _PULL * np.abs(vector - start).sum() - loglik if np.isfinite(loglik) else np.inf

        options = {"initial_simplex": [start, *(start + np.eye(len(start)))], "xatol": 0.1}
        with np.errstate(all="ignore"):
            bounds = optimize.Bounds(*self.parameter_bounds)
            best = optimize.minimize(cost, start, (), "Nelder-Mead", bounds=bounds, options=options)
        return {p.name: p.from_free(free) for p, free in zip(self._free, best.x, strict=True)}

    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        return self._weighted_log_density(y, self.mean(eta, backend), w, backend)

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        return self._weighted_log_density(y, y, w, backend)

    def _weighted_log_density(self, y: Array, mu: Array, w: Array, backend: Backend) -> Array:
        return w * self.log_density(y, backend.xp.clip(mu, *self.mean_range), backend)

    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        peak = self.saturated_loglik(y, w, 1.0, backend)
        return 2 * (peak - self.loglik(y, eta, w, 1.0, backend))

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        mu = backend.xp.clip(self.mean(eta, backend), *self.mean_range)
        expected = self.information(mu, backend) * self.link.slope(eta, backend) ** 2
        loglik, score, bend = slopes(
            lambda move: self.loglik(y, eta + move, w, 1.0, backend),
            self.difference_step(eta, expected, backend),
        )
        deviance = 2 * (self.saturated_loglik(y, w, 1.0, backend) - loglik)
        return deviance, score, -bend if observed else w * expected
