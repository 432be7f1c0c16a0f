"""The beta family."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.backends.scans import average
from nept_gam.families.base import Derivatives, Pair, Working, shared_weight, totals
from nept_gam.families.beta_peak import peak_logit
from nept_gam.families.crps import beta_crps
from nept_gam.families.fusing import fused
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import interpolated
from nept_gam.families.response import ResponseCheck
from nept_gam.families.shaped import Parameter, ShapedFamily
from nept_gam.families.special import tetragamma, trigamma


@dataclass(frozen=True)
class Beta(ShapedFamily):
    """Values between 0 and 1 with variance μ (1 − μ) / (1 + weight · precision).

    `precision` is estimated unless given.
    """

    precision: float | None = None
    usual_weight: float = field(default=1.0, kw_only=True, repr=False, compare=False)

    name = "beta"
    links = ("logit", "probit", "cloglog", "cauchit")
    scale_known = True
    mean_range = (1e-100, 1 - 2.0**-53)
    parameters = (Parameter("precision", bounds=(-7.0, 18.0)),)

    @property
    def parameter_bounds(self) -> Pair:
        low, high = super().parameter_bounds
        return low - math.log(self.usual_weight), high - math.log(self.usual_weight)

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        usual = 1.0 if w is None else float(w.mean())
        return ShapedFamily.started(replace(self, usual_weight=usual), y, w)

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        remedy = "Divide percentages by 100; for exact zeros or ones use family='quasibinomial'."
        check.require((y > 0) & (y < 1), y, "values strictly between 0 and 1", remedy)

    def guesses(self, y: np.ndarray, w: np.ndarray) -> dict[str, float]:
        mean = average(y, w)
        variance = max(average((y - mean) ** 2, w), 1e-300)
        usual = float(np.clip(mean * (1 - mean) / variance - 1, 0.5, 1e6))
        return {"precision": usual / self.usual_weight}

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        return self.link(0.8 * y + 0.2 * mean, backend)

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu * (1 - mu) / (1 + self._values[0])

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        return mu * (1 - mu) / (1 + w * self._values[0])

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return (1 - 2 * mu) / (1 + self._values[0])

    def _precisions(self, w: Array, backend: Backend) -> Array:
        return self._values[0] * shared_weight(w, backend)

    def _shapes(self, eta: Array, precision: Array, backend: Backend) -> tuple[Array, Array]:
        xp, (log_mu, log_rest) = backend.xp, self.link.log_tails(eta, backend)
        return (
            precision * xp.exp(xp.maximum(log_mu, -200.0)),
            precision * xp.exp(xp.maximum(log_rest, -200.0)),
        )

    def _log_density(
        self, y: Array, a: Array, b: Array, precision: Array, backend: Backend
    ) -> Array:
        xp, gammaln = backend.xp, backend.special.gammaln
        constant = gammaln(precision) - gammaln(a) - gammaln(b)
        return constant + (a - 1) * xp.log(y) + (b - 1) * xp.log1p(-y)

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        precision = self._precisions(w, backend)
        logit = peak_logit(y, precision, backend)
        a, b = (precision * backend.special.expit(side) for side in (logit, -logit))
        return (w > 0) * self._log_density(y, a, b, precision, backend)

    @fused
    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        precision = self._precisions(w, backend)
        a, b = self._shapes(eta, precision, backend)
        return (w > 0) * self._log_density(y, a, b, precision, backend)

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        gap = self.saturated_loglik(y, w, 1.0, backend) - self.loglik(y, eta, w, 1.0, backend)
        return 2 * backend.xp.maximum(gap, 0.0)

    def _surprise(self, y: Array, a: Array, b: Array, backend: Backend) -> Array:
        """logit y less its expectation."""
        return backend.special.logit(y) - backend.special.digamma(a) + backend.special.digamma(b)

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        """With shapes a = φ μ and b = φ (1 − μ), the score is φ μ′ (logit y − ψ(a) + ψ(b)).

        The expected weight is (φ μ′)² (ψ′(a) + ψ′(b)) (Ferrari and Cribari-Neto, 2004).
        """
        a, b = self._shapes(eta, self._precisions(w, backend), backend)
        slope = self._values[0] * w * self.link.slope(eta, backend)
        score = slope * self._surprise(y, a, b, backend)
        weight = slope**2 * (trigamma(a) + trigamma(b))
        if observed:
            weight -= score * self.link.bend(eta, backend)[0]
        return self.deviance(y, eta, w, backend), score, weight

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        a, b = self._shapes(eta, self._precisions(w, backend), backend)
        slope = self._values[0] * w * self.link.slope(eta, backend)
        bend, bend_slope = self.link.bend(eta, backend)
        expected = 3 * bend * (trigamma(a) + trigamma(b)) + slope * (tetragamma(a) - tetragamma(b))
        surprise = self._surprise(y, a, b, backend)
        return slope * (slope * expected - surprise * (bend * bend + bend_slope))

    def parameter_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array
    ) -> Derivatives:
        xp, digamma, own = backend.xp, backend.special.digamma, self._precisions(w, backend)
        a, b = self._shapes(eta, own, backend)
        first = own * digamma(own) + a * (xp.log(y) - digamma(a)) + b * (xp.log1p(-y) - digamma(b))
        second = own * own * trigamma(own) - a * a * trigamma(a) - b * b * trigamma(b)
        rows = self._log_density(y, a, b, own, backend), first, second
        (value, first, second), precision = totals(rows, backend, copies), self._values[0]
        return value, np.array([first / precision]), np.array([[second / precision**2]])

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return {"mean": mu, "precision": self._values[0] * w}

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        precision = self._values[0] * w
        below = special.betainc(precision * mu, precision * (1 - mu), y)
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        mu, precision = np.clip(mu, *self.mean_range), self._values[0] * w
        # Draws that round to 0 or 1 could not be fitted again.
        draws = rng.beta(precision * mu, precision * (1 - mu))
        return np.clip(draws, np.finfo(float).tiny, self.mean_range[1])

    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        def exact(mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
            mean = np.clip(mean, *self.mean_range)
            return special.betaincinv(precision * mean, precision * (1 - mean), p)

        return interpolated(exact, mu, self._values[0] * w, LINKS["logit"], 256)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return beta_crps(y, mu, self._values[0] * w)
