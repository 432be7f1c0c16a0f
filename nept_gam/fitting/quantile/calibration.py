"""Tuning the smoothed pinball loss to the residuals that rows would have if left out of the fit."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.repeats import counted
from nept_gam.families import Quantile
from nept_gam.fitting.solving import SolvedDesign

_BIN, _HALF_BINS = 0.01, 3000  # in asinh(bandwidths): to 1% of a residual, out to 10¹² bandwidths
_MOST_LEVERAGE = 0.75  # beyond it, one Newton step says little of the fit without the row
_FEWEST_IN_WINDOW = 10  # rows on each side, to take a density from
_FARTHEST_CORNER = 40.0  # in bandwidths, where the rounded corner is sharp to all digits
_MOST_OF_TAIL = 0.8  # beyond this share of it, a chord would hang on the last few rows
_MOST_NARROWING = 5.0  # Newton's method needs rows within a few bandwidths of the corner


@dataclass(frozen=True, eq=False)
class Scatter:
    """The distribution of residual / spread.

    Rows of small spread count for less. They may have no noise at all, as solar power has none at
    night, and would then make every other row seem precise.
    """

    points: np.ndarray  # ascending
    shares: np.ndarray
    total_weight: float
    total_squared_weight: float

    @classmethod
    def of_sample(
        cls, residuals: np.ndarray, spreads: Array, weights: np.ndarray, count: int
    ) -> "Scatter":
        """From a sample of `count` rows."""
        values, masses = residuals / spreads, weights * np.minimum(spreads, 1)
        order, totals = np.argsort(values), (count * weights.mean(), count * np.mean(weights**2))
        return cls(values[order], masses[order] / masses.sum(), *totals)

    @classmethod
    def of_fit(cls, result: SolvedDesign) -> "Scatter":
        """From one pass, as a histogram whose bins are finest at the loss's corner."""
        fit, backend, observed = (
            result.optimum,
            result.likelihood.backend,
            result.likelihood.observed,
        )
        family, xp, count = loss_of(result), backend.xp, 2 * _HALF_BINS + 2

        def summands(chunk: Chunk) -> Summands:
            (y, eta, prior), own = observed(chunk), family.on(chunk.columns)
            values = left_out(own, y, eta, prior, chunk.quadratic, backend) / own.spread
            places = xp.arcsinh(values / family.bandwidth) / _BIN + _HALF_BINS
            places = xp.clip(places, 0, 2 * _HALF_BINS)
            bins = places.astype(np.int64)
            whole = counted(xp.minimum(prior * own.spread, prior), chunk.columns)
            upper = whole * (places - bins)
            masses = xp.bincount(bins, whole - upper, count) + xp.bincount(bins + 1, upper, count)
            every = counted(prior, chunk.columns)
            weights = float(every.sum()), float(every @ prior)
            return Summands(totals=np.append(backend.to_host(masses), weights))

        totals = result.likelihood.matrix.sums(summands, fit.beta, fit.point.factor.inverse).totals
        bins = np.flatnonzero(totals[:count] > 0)
        points = family.bandwidth * np.sinh((bins - _HALF_BINS) * _BIN)
        return cls(points, totals[bins] / totals[bins].sum(), *totals[count:].tolist())

    @property
    def count(self) -> float:
        """As many rows of equal weight would tell as much."""
        return self.total_weight**2 / self.total_squared_weight

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.cumsum(self.shares) - self.shares / 2

    def quantile(self, level: float) -> float:
        return float(np.interp(level, self._levels, self.points))

    def typical_size(self, tau: float) -> float:
        """The mean distance from the `tau` quantile, with the largest quarter cut down."""
        sizes = np.abs(self.points - self.quantile(tau))
        order = np.argsort(sizes)
        most = replace(self, points=sizes[order], shares=self.shares[order]).quantile(0.75)
        return float(self.shares @ np.minimum(sizes, most))

    def sparsity(self, tau: float) -> float:
        """One over the density at the `tau` quantile; bounded where many responses are equal."""
        reach = min(max(0.6 * min(tau, 1 - tau), _FEWEST_IN_WINDOW / self.count), 0.2)
        low, high = max(tau - reach, 0.5 / self.count), min(tau + reach, 1 - 0.5 / self.count)
        spacing = (self.quantile(high) - self.quantile(low)) / max(high - low, 1e-9)
        return max(spacing, self.typical_size(tau) / 4)


def loss_of(result: SolvedDesign) -> Quantile:
    return cast(Quantile, result.optimum.family)


def left_out(
    family: Quantile, y: Array, eta: Array, prior: Array, variances: Array, backend: Backend
) -> Array:
    """Each row's residual after one Newton step toward the fit without that row."""
    _, score, weight = family.working(y, eta, prior, backend, True)
    leverage = backend.xp.clip(variances * weight, 0, _MOST_LEVERAGE)
    return y - eta + variances * score / (1 - leverage)


def calibrated(family: Quantile, scatter: Scatter, edf: float, least: float) -> Quantile:
    """The loss that suits these residuals, with a bandwidth of `least` or more."""
    tau, shares = family.tau, scatter.shares
    # The bandwidth of least squared error has h f = (9 edf / (π⁴ n (f'/f²)²))^⅓. The ratio
    # f'/f² is hard to estimate and matters little, so it is the normal's, kept from zero.
    z = float(special.ndtri(tau))
    squared_ratio = 1 + 2 * math.pi * z**2 * math.exp(z**2)
    reach = (9 * max(edf, 1) / (math.pi**4 * scatter.count * squared_ratio)) ** (1 / 3)
    bandwidth = max(reach * scatter.sparsity(tau), least)
    places = (scatter.points - scatter.quantile(tau)) / bandwidth
    # Rounding the corner moves the minimum off the quantile. The shift moves it back.
    corner = _balance(places, shares, tau)
    above = special.expit(places - corner)
    variance = max(float(shares @ (above - 1 + tau) ** 2), (tau * (1 - tau)) ** 2 / 10)
    # The mean score's slope, as a chord over a standard error either way. In a long tail the slope
    # at the centre is steeper, and would promise too much.
    noise = min(
        math.sqrt(variance * max(edf, 1) / scatter.count), _MOST_OF_TAIL * min(tau, 1 - tau)
    )
    span = _balance(places, shares, tau + noise) - _balance(places, shares, tau - noise)
    density = max(2 * noise / span, 1e-3 * tau * (1 - tau) * reach) / bandwidth
    # At this rate the score's variance equals the curvature, as in a true likelihood, so the
    # posterior covariance equals the sandwich.
    rate = density / variance * scatter.total_weight / scatter.total_squared_weight
    # The shift ties the fit's level to the residuals' own quantile, which varies more.
    level = max(tau * (1 - tau) - variance, 0) / (density**2 * scatter.count)
    return replace(
        family,
        bandwidth=bandwidth,
        shift=corner * bandwidth,
        learning_rate=rate,
        density=density,
        shift_variance=level,
    )


def recalibrated(result: SolvedDesign, least: float) -> tuple[Quantile, float]:
    """The loss for the next fit, and how far it is from the last one: 1 is just visible."""
    old, scatter = loss_of(result), Scatter.of_fit(result)
    least = max(least, old.bandwidth / _MOST_NARROWING)
    new = calibrated(old, scatter, result.optimum.point.edf, least)
    error = 1 / math.sqrt(new.learning_rate * new.density * scatter.total_weight)
    changes = (
        math.log(new.bandwidth / old.bandwidth) / 0.15,
        math.log(new.learning_rate * new.density / (old.learning_rate * old.density)) / 0.1,
        (new.shift - old.shift * (new.bandwidth / old.bandwidth) ** 2) / (0.3 * error),
    )
    return new, max(map(abs, changes))


def _balance(places: np.ndarray, shares: np.ndarray, tau: float) -> float:
    """The corner c at which the mean score is zero: Σ share · expit(place − c) = 1 − tau."""
    from scipy.optimize import brentq  # slow to import

    def excess(corner: float) -> float:
        return float(shares @ special.expit(places - corner)) - (1 - tau)

    if (high := excess(_FARTHEST_CORNER)) > 0 or excess(-_FARTHEST_CORNER) < 0:
        return _FARTHEST_CORNER if high > 0 else -_FARTHEST_CORNER
    return brentq(excess, -_FARTHEST_CORNER, _FARTHEST_CORNER, xtol=1e-7)
