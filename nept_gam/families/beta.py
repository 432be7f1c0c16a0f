"""The beta family."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.families.base import Derivatives, Pair, Working, total
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import interpolated
from nept_gam.families.response import ResponseCheck
from nept_gam.families.shaped import Parameter, ShapedFamily
from nept_gam.families.special import tetragamma, trigamma


@dataclass(frozen=True)
class Beta(ShapedFamily):
    """Values between 0 and 1 with variance μ (1 − μ) / (1 + precision).

    `precision` is estimated unless given.
    """

    precision: float | None = None

    name = "beta"
    links = ("logit", "probit", "cloglog", "cauchit")
    scale_known = True
    mean_range = (1e-100, 1 - 2.0**-53)
    parameters = (Parameter("precision", (0, math.inf), default=1.0, bounds=(-7.0, 18.0)),)

    def _check(self, y: np.ndarray, check: ResponseCheck) -> None:
        remedy = "Divide percentages by 100; for exact zeros or ones use family='quasibinomial'."
        check.require((y > 0) & (y < 1), y, "values strictly between 0 and 1", remedy)

    def _guesses(self, y: np.ndarray, w: np.ndarray) -> dict[str, float]:
        mean = np.average(y, weights=w)
        variance = max(np.average((y - mean) ** 2, weights=w), 1e-300)
        return {"precision": float(np.clip(mean * (1 - mean) / variance - 1, 0.5, 1e6))}

    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        return self.link(0.8 * y + 0.2 * mean, backend)

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu * (1 - mu) / (1 + self._values[0])

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return (1 - 2 * mu) / (1 + self._values[0])

    def _shapes(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        xp, precision = backend.xp, self._values[0]
        log_mu, log_rest = self.link.log_tails(eta, backend)
        return (
            precision * xp.exp(xp.maximum(log_mu, -200.0)),
            precision * xp.exp(xp.maximum(log_rest, -200.0)),
        )

    def _log_density(self, y: Array, a: Array, b: Array, backend: Backend) -> Array:
        xp, gammaln = backend.xp, backend.special.gammaln
        constant = math.lgamma(self._values[0]) - gammaln(a) - gammaln(b)
        return constant + (a - 1) * xp.log(y) + (b - 1) * xp.log1p(-y)

    @cached_property
    def _peak_table(self) -> np.ndarray:
        """logit y (first row) against the logit of the mean that makes y most likely."""
        logits = np.sinh(np.linspace(-4.2, 4.2, 4001))
        a, b = self._values[0] * special.expit([logits, -logits])
        return np.array([special.digamma(a) - special.digamma(b), logits])

    def _saturated(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        # The density is flat at its peak, so the table's error enters only as its square.
        table, precision = backend.to_device(self._peak_table), self._values[0]
        logit = backend.xp.interp(backend.special.logit(y), table[0], table[1])
        a, b = (precision * backend.special.expit(side) for side in (logit, -logit))
        return w * self._log_density(y, a, b, backend)

    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        a, b = self._shapes(eta, backend)
        return w * self._log_density(y, a, b, backend)

    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        gap = self._saturated(y, w, 1.0, backend) - self.loglik(y, eta, w, 1.0, backend)
        return 2 * backend.xp.maximum(gap, 0.0)

    def _surprise(self, y: Array, a: Array, b: Array, backend: Backend) -> Array:
        """logit y less its expectation."""
        return backend.special.logit(y) - backend.special.digamma(a) + backend.special.digamma(b)

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        a, b = self._shapes(eta, backend)
        slope = self._values[0] * self.link.slope(eta, backend)
        score = w * slope * self._surprise(y, a, b, backend)
        weight = w * slope**2 * (trigamma(a) + trigamma(b))
        if observed:
            weight -= score * self.link.bend(eta, backend)[0]
        return self.deviance(y, eta, w, backend), score, weight

    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        a, b = self._shapes(eta, backend)
        slope = self._values[0] * self.link.slope(eta, backend)
        bend, bend_slope = self.link.bend(eta, backend)
        expected = 3 * bend * (trigamma(a) + trigamma(b)) + slope * (tetragamma(a) - tetragamma(b))
        surprise = self._surprise(y, a, b, backend)
        return w * slope * (slope * expected - surprise * (bend * bend + bend_slope))

    def _natural_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array
    ) -> Derivatives:
        w = w * copies
        xp, digamma, precision = backend.xp, backend.special.digamma, self._values[0]
        a, b = self._shapes(eta, backend)
        first = (a * (xp.log(y) - digamma(a)) + b * (xp.log1p(-y) - digamma(b))) / precision
        second = (a * a * trigamma(a) + b * b * trigamma(b)) / precision**2
        return (
            total(w * self._log_density(y, a, b, backend), backend),
            np.array([total(w * (first + float(special.digamma(precision))), backend)]),
            np.array([[total(w * (trigamma(precision) - second), backend)]]),
        )

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        below = special.betainc(self._values[0] * mu, self._values[0] * (1 - mu), y)
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        mu = np.clip(mu, *self.mean_range)
        # Draws that round to 0 or 1 could not be fitted again.
        draws = rng.beta(self._values[0] * mu, self._values[0] * (1 - mu))
        return np.clip(draws, np.finfo(float).tiny, self.mean_range[1])

    def _quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        def exact(mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
            mean = np.clip(mean, *self.mean_range)
            return special.betaincinv(precision * mean, precision * (1 - mean), p)

        return interpolated(exact, mu, np.full_like(mu, self._values[0]), LINKS["logit"], 256)
