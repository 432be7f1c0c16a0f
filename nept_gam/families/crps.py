"""The continuous ranked probability score, ∫ (F(x) − 1{y ≤ x})² dx, of single rows.

It equals E|X − y| − ½ E|X − X′| for two independent draws (Gneiting and Raftery, 2007). The second
part does not depend on y, so where it has no formula it is tabulated.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

_SCORES = np.linspace(-5, 5, 81)  # normal scores, of the levels at which quantiles are taken
_REACH, _STEP = 26.0, 0.25  # in log t: an integrand falls by e a unit, and is smooth over π / 4
_CELL, _MARGIN = 0.2, 12  # of a table, on a log scale; its edges' error falls by 3.7 a cell
_LOG_RANGE = 28.0  # beyond it, a tabulated function has reached its limit


def crps_from_quantiles(quantile: Callable[[float], np.ndarray], y: np.ndarray) -> np.ndarray:
    """Twice the mean pinball loss over the levels, by the trapezoid rule in their normal scores.

    A row is right to about 0.3%, and the errors of many rows cancel.
    """
    weights, total = np.exp(-(_SCORES**2) / 2), np.zeros(len(y))
    for level, weight in zip(special.ndtr(_SCORES), 2 * weights / weights.sum(), strict=True):
        gaps = y - quantile(float(level))
        total += weight * gaps * (level - (gaps < 0))
    return total


def normal_crps(gaps: np.ndarray, sd: np.ndarray) -> np.ndarray:
    z = gaps / np.maximum(sd, 1e-300)
    bell = np.sqrt(2) * np.exp(-z * z / 2)
    return gaps * special.erf(z / np.sqrt(2)) + sd * (bell - 1) / np.sqrt(np.pi)


def student_crps(z: np.ndarray, df: float) -> np.ndarray:
    """At a scale of 1."""
    log_beta = special.betaln(0.5, df / 2)
    bell = np.exp((1 - df) / 2 * np.log1p(z * z / df))
    rest = bell - np.exp(special.betaln(0.5, df - 0.5) - log_beta)
    return z * (2 * special.stdtr(df, z) - 1) + 2 * df**0.5 / (df - 1) * np.exp(-log_beta) * rest


def gamma_crps(y: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """At a mean of 1."""
    x = y * shape
    half_gap = np.exp(-special.betaln(0.5, shape)) / shape
    return (y - 1) * (2 * special.gammainc(shape, x) - 1) + 2 * gamma_step(shape, x) - half_gap


def gamma_step(shape: np.ndarray, x: np.ndarray) -> np.ndarray:
    """How much the incomplete gamma function falls when `shape` rises by 1."""
    return np.exp(special.xlogy(shape, x) - x - special.gammaln(shape + 1))


def beta_crps(y: np.ndarray, mu: np.ndarray, precision: np.ndarray) -> np.ndarray:
    a, b = precision * mu, precision * (1 - mu)
    log_beta = special.betaln(a, b)
    bell = np.exp(a * np.log(y) + b * np.log1p(-y) - log_beta)
    rest = bell - np.exp(special.betaln(2 * a, 2 * b) - 2 * log_beta)
    return (y - mu) * (2 * special.betainc(a, b, y) - 1) + 2 * rest / precision


def count_crps(
    y: np.ndarray, mean: np.ndarray, size: np.ndarray, cdf: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Of a negative binomial, a Poisson of infinite `size`, or a binomial of −`size` trials."""
    whole = np.floor(y)
    upto, variance = cdf(whole), mean * (1 + mean / size)
    shortfall = (upto - cdf(whole - 1)) * mean * (1 + whole / size)  # E[mean − X; X ≤ y]
    if (size < 0).any():
        ratio = _tabulated(_binomial_gap, -size, mean / (-size - mean))
    else:
        ratio = _tabulated(_count_gap, variance, size)
    half_gap = ratio * variance / np.sqrt(1 + variance)
    return (y - mean) * (2 * upto - 1) + 2 * shortfall - half_gap


def _count_gap(variance: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Half the mean gap, over variance / √(1 + variance). On a lattice, t is tan(angle / 2)."""
    unit = (1 + variance) ** -0.5

    def log_modulus(t: np.ndarray) -> np.ndarray:
        return -size * np.log1p(4 * variance / size / (1 + t**-2))

    return _half_gap(log_modulus, unit) / (2 * variance * unit)


def _binomial_gap(trials: np.ndarray, odds: np.ndarray) -> np.ndarray:
    return _count_gap(trials * np.minimum(odds / (1 + odds) ** 2, 0.25 - 1e-15), -trials)


def compound_half_gap(rate: np.ndarray, shape: float) -> np.ndarray:
    """Of the sum of a Poisson number of gamma terms of scale 1."""

    def ratio(rate: np.ndarray) -> np.ndarray:
        def log_modulus(t: np.ndarray) -> np.ndarray:
            turn, decay = shape * np.arctan(t), np.expm1(-shape / 2 * np.log1p(t * t))
            return 2 * rate * (decay * np.cos(turn) - 2 * np.sin(turn / 2) ** 2)

        # Terms of nearly one size make the integrand oscillate.
        unit, step = (1 + rate) ** -0.5, _STEP / np.sqrt(1 + 2 * shape)
        return _half_gap(log_modulus, unit / (1 + shape), step) / (rate * unit)

    return _tabulated(ratio, rate) * rate / np.sqrt(1 + rate)


def inverse_gaussian_half_gap(shape: np.ndarray) -> np.ndarray:
    """At a mean of 1, where the variance is 1 / `shape`."""

    def ratio(shape: np.ndarray) -> np.ndarray:
        def log_modulus(t: np.ndarray) -> np.ndarray:
            rise = (x := 2 * t / shape) ** 2 / (2 + 2 * np.hypot(1, x))
            return -2 * shape * rise / (1 + np.sqrt(1 + rise))

        return _half_gap(log_modulus, np.sqrt(shape)) * np.sqrt(1 + shape)

    return _tabulated(ratio, shape) / np.sqrt(1 + shape)


def _half_gap(
    log_modulus: Callable[[np.ndarray], np.ndarray], unit: np.ndarray, step: float = _STEP
) -> np.ndarray:
    """½ E|X − X′| = ∫ (1 − |φ|²) / (π t²) dt over t > 0, from log |φ(t)|² for t around `unit`."""
    t = np.multiply.outer(np.exp(np.arange(-_REACH, _REACH, step)), unit)
    return (-np.expm1(log_modulus(t)) / t).sum(axis=0) * step / np.pi


def _tabulated(function: Callable[..., np.ndarray], *arguments: np.ndarray) -> np.ndarray:
    """A smooth function of positive arguments, from a cubic spline in their logs."""
    from scipy import ndimage

    places = [np.nan_to_num(np.log(a)).clip(-_LOG_RANGE, _LOG_RANGE) / _CELL for a in arguments]
    axes = [
        np.arange(np.floor(p.min()) - _MARGIN, p.max() + _MARGIN + 1) if np.ptp(p) else p[:1]
        for p in places
    ]
    nodes = np.meshgrid(*(np.exp(_CELL * axis) for axis in axes), indexing="ij", sparse=True)
    table = function(*nodes).squeeze()
    varied = [p - axis[0] for p, axis in zip(places, axes, strict=True) if len(axis) > 1]
    return ndimage.map_coordinates(table, varied, mode="mirror") if varied else table
