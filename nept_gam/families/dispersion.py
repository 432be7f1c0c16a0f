"""Families that are given by a variance and a deviance, and the derivatives in their scale."""

from abc import abstractmethod

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.families.base import Derivatives, Family, Working, totals
from nept_gam.families.fusing import fused


class DispersionFamily(Family):
    """A family whose score is w (y − μ) μ′ / V(μ), as in a generalized linear model.

    A subclass defines `variance` and `unit_deviance`, and for a likelihood `saturated_loglik`.
    """

    @abstractmethod
    def variance(self, mu: Array, backend: Backend) -> Array:
        """V(μ), where var(y) = scale · V(μ) / w."""

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array:
        """d(y, μ) = 2 ∫ (y − t) / V(t) dt, from μ to y."""

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return w * self.unit_deviance(y, self.mean(eta, backend), backend)

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        """With g = w μ′ / V, the score is g (y − μ) and the expected weight g μ′.

        The observed weight is less by the score times d log g / dη.
        """
        mu = self.mean(eta, backend)
        slope = mu if self.link.name == "log" else self.link.slope(eta, backend)
        gain = w * slope / self.variance(mu, backend)
        score, weight = gain * (y - mu), gain * slope
        if observed and not self.is_canonical:
            bend = self.link.bend(eta, backend)[0]
            weight -= score * (bend - slope * self.log_variance_slopes(mu, backend)[0])
        return w * self.unit_deviance(y, mu, backend), score, weight

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        """With c = d log g / dη, it is g (μ″ + 2 c μ′ − (y − μ) (c² + c′))."""
        mu, slope = self.mean(eta, backend), self.link.slope(eta, backend)
        bend, bend_slope = self.link.bend(eta, backend)
        gain = w * slope / self.variance(mu, backend)
        if self.is_canonical:
            return gain * slope * bend
        first, second = self.log_variance_slopes(mu, backend)
        growth = bend - slope * first  # d log(gain) / dη
        growth_slope = bend_slope - slope * (bend * first + slope * second)
        return gain * (slope * (bend + 2 * growth) - (y - mu) * (growth**2 + growth_slope))


class ScaledFamily(Family):
    """Has exact derivatives in its only parameter φ, since loglik = saturated − deviance / 2φ."""

    @fused
    def likelihood_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array = None
    ) -> Derivatives:
        rows = [self.deviance(y, eta, w, backend), self.saturated_loglik(y, w, scale, backend)]
        rows += self._saturated_slopes(w, scale, backend)
        deviance, saturated, first, second = totals(rows, backend, copies)
        misfit = deviance / (2 * scale)
        return saturated - misfit, np.array([first + misfit]), np.array([[second - misfit]])

    def _saturated_slopes(self, w: Array, scale: float, backend: Backend) -> tuple[Array, Array]:
        """Two derivatives in log φ of `saturated_loglik`; here, those of −½ log φ."""
        return -0.5 * (w > 0), backend.xp.zeros_like(w)


class QuasiFamily(ScaledFamily):
    """Before another family among the bases, it frees the scale and drops the likelihood."""

    scale_known = False
    has_likelihood = False
    saturated_loglik = Family.saturated_loglik
