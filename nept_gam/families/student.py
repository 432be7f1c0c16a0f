"""The scaled Student t family."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.backends.arrays import xp_of
from nept_gam.families.base import Derivatives, Pair, Working, shared_weight, totals
from nept_gam.families.continuous import RealFamily
from nept_gam.families.crps import student_crps
from nept_gam.families.fusing import fused
from nept_gam.families.shaped import Parameter, ShapedFamily
from nept_gam.families.special import trigamma


@dataclass(frozen=True)
class StudentT(ShapedFamily, RealFamily):
    """Heavy-tailed errors: (y − μ) √weight / sigma is t with `df` degrees of freedom.

    Each is estimated unless given. An estimated `df` is above 3, and a given one above 2.
    """

    df: float | None = None
    sigma: float | None = None
    spread: float = field(default=1.0, kw_only=True, repr=False)  # of y; it places sigma's bounds

    name = "student_t"
    scale_known = True
    discounts_outliers = True
    parameters = (
        Parameter("df", default=8.0, floor=3.0, bounds=(-12.0, 12.0), valid=(2, math.inf)),
        Parameter("sigma", bounds=(-23.0, 12.0)),
    )

    @property
    def parameter_bounds(self) -> Pair:
        low, high = super().parameter_bounds
        shift = np.array([math.log(self.spread) * (name == "sigma") for name in self.estimated])
        return low + shift, high + shift

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        xp = xp_of(y)
        roots = xp.ones(1) if w is None else xp.sqrt(w)
        gaps = roots * abs(y - xp.median(y))
        # A normal's sd is 1.5 times its median gap. Where most values are equal, that gap is zero.
        spread = 1.5 * xp.median(gaps) or gaps.mean() or roots[0] * (abs(y[0]) or 1.0)
        return ShapedFamily.started(replace(self, spread=float(spread)), y, w)

    def guesses(self, y: np.ndarray, w: np.ndarray) -> dict[str, float]:
        return super().guesses(y, w) | {"sigma": self.spread}

    def weight_parts(self, vector: np.ndarray) -> np.ndarray:
        parts = super().weight_parts(vector)
        if "df" in self.estimated:
            parts[1, 0] = -math.log1p(2 / (self.parameters[0].from_free(vector[0]) + 1))
        if "sigma" in self.estimated:
            parts[0, -1] = -2 * vector[-1]
        return parts

    def variance(self, mu: Array, backend: Backend) -> Array:
        df, sigma = self._values
        return backend.xp.full_like(mu, sigma**2 * df / (df - 2))

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return backend.xp.zeros_like(mu)

    def _scaled_residual(
        self, y: Array, eta: Array, w: Array, backend: Backend
    ) -> tuple[Array, Array]:
        """The residual in units of sigma √(df / w), and one over that unit."""
        df, sigma = self._values
        gain = backend.xp.sqrt(w) / (sigma * math.sqrt(df))
        return (y - self.mean(eta, backend)) * gain, gain

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        z, _ = self._scaled_residual(y, eta, w, backend)
        return (self._values[0] + 1) * backend.xp.log1p(z * z)

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        """With z from `_scaled_residual`, the deviance is (df + 1) log(1 + z²)."""
        df = self._values[0]
        z, gain = self._scaled_residual(y, eta, w, backend)
        square, heft, slope = z * z, df + 1, self.link.slope(eta, backend) * gain
        damping = 1 / (1 + square)
        score = heft * slope * z * damping
        if observed:
            weight = heft * (slope * damping) ** 2 * (1 - square)
            weight -= score * self.link.bend(eta, backend)[0]
        else:
            weight = heft * slope**2 * (df / (df + 3))
        return heft * backend.xp.log1p(square), score, weight

    @fused
    def cautious_working(self, y: Array, eta: Array, w: Array, backend: Backend) -> Working:
        # The weights of EM, scaled to the mean of the expected ones. Those themselves would let a
        # far outlier hold the fit almost still.
        z, gain = self._scaled_residual(y, eta, w, backend)
        heft, slope = self._values[0] + 1, self.link.slope(eta, backend) * gain
        pull = heft * slope / (1 + z * z)
        return heft * backend.xp.log1p(z * z), pull * z, pull * slope * (heft / (heft + 2))

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        z, gain = self._scaled_residual(y, eta, w, backend)
        bend, bend_slope = self.link.bend(eta, backend)
        pull = self.link.slope(eta, backend) * gain / (1 + z * z)
        inner = 3 * bend * (1 - z * z) + 2 * pull * z * (3 - z * z)
        return (self._values[0] + 1) * pull * (pull * inner - z * (bend * bend + bend_slope))

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        df, sigma = self._values
        constant = float(special.betaln(df / 2, 0.5)) + math.log(sigma * math.sqrt(df))
        return (w > 0) * (backend.xp.log(shared_weight(w, backend)) / 2 - constant)

    def parameter_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array
    ) -> Derivatives:
        df, sigma = self._values
        square = self._scaled_residual(y, eta, w, backend)[0] ** 2
        damping = 1 / (1 + square)
        share = copies * square * damping
        saturated = copies * self.saturated_loglik(y, w, scale, backend)
        rows = copies, copies * backend.xp.log1p(square), share, share * damping, saturated
        n, logs, shares, bends, peak = totals(rows, backend)
        half, heft = df / 2, df + 1
        digammas = special.digamma(half + 0.5) - special.digamma(half) - 1 / df
        trigammas = (trigamma(half + 0.5) - trigamma(half)) / 2 + 1 / df**2
        by_df = (n * digammas - logs + heft * shares / df) / 2
        by_df_df = (n * trigammas + ((df - 1) * shares - heft * bends) / df**2) / 2
        by_df_sigma = (shares - heft * bends / df) / sigma
        by_sigma = (heft * shares - n) / sigma
        by_sigma_sigma = -by_sigma / sigma - 2 * heft * bends / sigma**2
        return (
            peak - heft * logs / 2,
            np.array([by_df, by_sigma]),
            np.array([[by_df_df, by_df_sigma], [by_df_sigma, by_sigma_sigma]]),
        )

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return super().parameter_values(mu, w, scale) | {"sigma": self._values[1] / np.sqrt(w)}

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        df, sigma = self._values
        below = special.stdtr(df, (y - mu) * np.sqrt(w) / sigma)
        return below, below

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        df, sigma = self._values
        return mu + sigma / np.sqrt(w) * rng.standard_t(df, np.shape(mu))

    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        df, sigma = self._values
        return mu + sigma / np.sqrt(w) * special.stdtrit(df, p)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        sigma = self._values[1] / np.sqrt(w)
        return sigma * student_crps((y - mu) / sigma, self._values[0])

    def predictive_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, scale: float, alpha: float
    ) -> Pair:
        # Heavy tails make the general method too narrow, so the two half-widths are added in
        # quadrature, as in Banerjee's interval for the Behrens–Fisher problem.
        noise = self.quantile(alpha / 2, np.zeros(1), np.where(w > 0, w, np.nan), scale)
        reach, mu = special.ndtri(alpha / 2) * eta_se, self.nearest_mean(eta)
        low, high = np.sort([self.nearest_mean(eta + side) for side in (reach, -reach)], axis=0)
        return mu - np.hypot(mu - low, noise), mu + np.hypot(high - mu, noise)
