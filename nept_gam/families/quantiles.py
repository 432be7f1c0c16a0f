"""Quantiles of a new observation, on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.families.links import Link

RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Corners of the 12-gon around the unit circle, in one quadrant.
_CORNER = 2 - np.sqrt(3)
_CORNERS = ((1.0, _CORNER), (1 - _CORNER, 1 - _CORNER), (_CORNER, 1.0))


def mixture_interval(
    quantile: Callable[[float, np.ndarray], np.ndarray],
    mean: Callable[[np.ndarray], np.ndarray],
    eta: np.ndarray,
    eta_se: np.ndarray,
    alpha: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A central interval for y when η is normal, by the first-order reliability method.

    y = quantile(Φ(u), mean(η + se·v)) is monotone in two independent standard normals u and v.
    Where its contours are straight, its quantile at normal score z is its extreme on the circle
    of radius z. The corners of a polygon around that circle stand in for it, which errs slightly
    on the wide side and is exact when either source of variation vanishes.
    """
    z = -special.ndtri(alpha / 2)
    lows, highs = [], []
    for u, v in _CORNERS:
        left, right = mean(eta - v * z * eta_se), mean(eta + v * z * eta_se)
        lows.append(quantile(special.ndtr(-u * z), np.minimum(left, right)))
        highs.append(quantile(special.ndtr(u * z), np.maximum(left, right)))
    return np.min(lows, axis=0), np.max(highs, axis=0)


def on_distinct(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """`function(values)`, computed once for each distinct value."""
    codes, distinct = pd.factorize(values)
    return function(distinct)[codes]


def interpolated(
    function: RowFunction, mu: np.ndarray, shape: np.ndarray, spacing: Link, density: int
) -> np.ndarray:
    """A costly `function(mu, shape)`, interpolated linearly in μ between nodes that rows share.

    There are `density` nodes to a unit of `spacing(mu)`. They do not depend on the data, so a row
    gets the same value in any batch.
    """
    cells = np.floor(spacing(mu, HOST) * density)
    codes, distinct = pd.factorize(cells + 1j * shape)
    end_codes, ends = pd.factorize(np.concatenate([distinct, distinct + 1]))
    nodes = spacing.inverse(ends.real / density, HOST)
    values = function(nodes, ends.imag)
    left, right = end_codes.reshape(2, -1)
    widths = np.maximum(nodes[right] - nodes[left], np.finfo(float).tiny)
    share = np.clip((mu - nodes[left][codes]) / widths[codes], 0, 1)
    return values[left][codes] + share * (values[right] - values[left])[codes]


def count_quantile(
    cdf: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    moments: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    probability: float,
    mu: np.ndarray,
    shape: np.ndarray,
    spacing: Link,
) -> np.ndarray:
    """A count's quantile, from `cdf(count, mu, shape)` and the mean and variance in `moments`.

    It is exact for small counts. Large ones are interpolated and rounded away from the median.
    """

    def exact(mu: np.ndarray, shape: np.ndarray) -> np.ndarray:
        mean, variance = moments(mu, shape)
        return invert_counts(lambda k: cdf(k, mu, shape), probability, mean, np.sqrt(variance))

    if np.ndim(probability):
        return exact(mu, shape)
    rough = interpolated(exact, mu, shape, spacing, 256)
    floor, ceiling = np.floor(rough), np.ceil(rough)
    counts = ceiling if probability > 0.5 else floor
    unsure = (floor < ceiling) & (rough < 200)
    counts[unsure] = floor[unsure] + (cdf(floor[unsure], mu[unsure], shape[unsure]) < probability)
    return counts


def invert_counts(
    cdf: Callable[[np.ndarray], np.ndarray], probability: Any, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """The smallest whole number at which `cdf` reaches `probability`."""
    # Cantelli's inequality brackets every quantile.
    odds = np.sqrt(probability / (1 - probability))
    low, high = np.maximum(np.floor(mean - sd / odds), 0) - 1, np.ceil(mean + sd * odds)
    for _ in range(min(int(np.log2(np.max(high - low, initial=1))) + 1, 64)):
        middle = np.ceil((low + high) / 2)
        reached = cdf(middle) >= probability
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def invert_positive(
    cdf: Callable[[np.ndarray], np.ndarray], probability: float, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """The positive number at which `cdf` reaches `probability`, by bisection of its log."""
    odds = np.sqrt(probability / (1 - probability))
    low, high = np.maximum(mean - sd / odds, mean * 1e-30), mean + sd * odds
    for _ in range(26):
        middle = np.sqrt(low) * np.sqrt(high)
        reached = cdf(middle) >= probability
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
