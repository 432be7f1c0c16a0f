"""Functions that onnxruntime lacks in float64, made from those that it has, to about 1e-15.

All of it is NumPy code, so it runs on plain arrays as it does on traced ones.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from nept_gam.backends import Array, Piecewise

_MOST_CELLS = 4096  # of a search's guide, unless there are more values than that
_FEW_VALUES = 3  # comparing with each is quicker than a look-up
_SERIES_DEGREE, _SERIES_PIECES = 8, 48


def looked_up(table: np.ndarray, places: Array, axis: int = 0) -> Array:
    """`np.take`, which asks only the table whether it is traced."""
    if isinstance(places, np.ndarray):
        return np.take(table, places, axis)
    return places.__array_function__(np.take, (), (table, places, axis), {})


def searchsorted(values: np.ndarray, x: Array, side: str = "left") -> Array:
    """Equal cells say where to start, so that most searches take a single step."""
    if not len(values):
        return np.zeros_like(x, dtype=np.int64)
    passes = np.greater_equal if side == "right" else np.greater
    if len(values) <= _FEW_VALUES or values[0] == values[-1]:
        distinct, counts = np.unique(values, return_counts=True)
        return sum(passes(x, a).astype(np.int64) * b for a, b in zip(distinct, counts, strict=True))
    low, span = values[0], values[-1] - values[0]
    cells = int(min(2 * span / np.diff(np.unique(values)).min(), max(_MOST_CELLS, 4 * len(values))))

    def cell_of(each: Array) -> Array:
        return ((each - low) * (cells / span)).clip(0, cells).astype(np.int64)

    guide = np.searchsorted(cell_of(values), np.arange(cells + 2))
    steps = int(np.diff(guide).max()).bit_length()
    padded, found = np.r_[values, np.full(1 << steps, np.nan)], looked_up(guide, cell_of(x))
    for size in (1 << j for j in reversed(range(steps))):
        found = found + passes(x, looked_up(padded[size - 1 :], found)).astype(np.int64) * size
    return found


def located(breaks: np.ndarray, x: Array) -> tuple[Array, Array]:
    """Each value's piece, and its place in that from 0 to 1. The outer pieces go on."""
    piece, lengths = searchsorted(breaks[1:-1], x, "right"), np.diff(breaks)
    return piece, (x - looked_up(breaks, piece)) / looked_up(np.where(lengths, lengths, 1), piece)


def interp(x: Array, points: np.ndarray, values: np.ndarray) -> Array:
    if len(points) == 1:
        return np.zeros_like(x) + values[0]
    piece, t = located(points, x.clip(points[0], points[-1]))
    return looked_up(values, piece) + t * looked_up(np.diff(values), piece)


def horner(coefficients: np.ndarray, piece: Array, t: Array) -> Array:
    """(n, width), from coefficients of shape (pieces, degree + 1, width)."""
    total, t = looked_up(coefficients[:, -1], piece), t[:, None]
    for power in reversed(range(coefficients.shape[1] - 1)):
        total = total * t + looked_up(coefficients[:, power], piece)
    return total


def recovered(function: Callable[..., Any], breaks: np.ndarray, degree: int) -> Piecewise:
    """The polynomials that agree with `function` at Chebyshev's nodes between the `breaks`."""
    nodes, lengths = (chebyshev.chebpts1(degree + 1) + 1) / 2, np.diff(breaks)[:, None]
    points = breaks[:-1, None] + lengths * nodes
    values = function(points.ravel()).reshape(*points.shape, -1)
    powers = ((points - breaks[:-1, None]) / lengths)[:, :, None] ** np.arange(degree + 1)
    starts = np.zeros(len(lengths), np.int64)
    return Piecewise(breaks, np.linalg.solve(powers, values), starts, values.shape[2])


@cache
def _series(function: Callable[..., Any], low: float, high: float) -> Piecewise:
    return recovered(function, np.linspace(low, high, _SERIES_PIECES + 1), _SERIES_DEGREE)


def _by_series(function: Callable[..., Any], low: float, high: float, x: Array) -> Array:
    """For a function that is smooth from `low` to `high`; NaN beyond."""
    pieces, flat = _series(function, low, high), x.reshape(-1)
    values = horner(pieces.coefficients, *located(pieces.breaks, flat)).reshape(x.shape)
    return np.where((x >= low) & (x <= high), values, np.nan)


def _arctan_ratio(x: np.ndarray) -> np.ndarray:
    return np.arctan(x) / x


def _scaled_erfcx(u: np.ndarray) -> np.ndarray:
    return special.erfcx(1 / u - 1) / u


def _gammaln_ratio(x: np.ndarray) -> np.ndarray:
    return special.gammaln(x) / (x - 1)


def arctan2(y: Array, x: Array) -> Array:
    a, b = abs(y), abs(x)
    ratio = np.minimum(a, b) / np.maximum(np.maximum(a, b), 1e-300)
    angle = ratio * _by_series(_arctan_ratio, 0.0, 1.0, ratio)
    angle = np.where(a > b, math.pi / 2 - angle, angle)
    return copysign(np.where(_signbit(x), math.pi - angle, angle), y)


def copysign(size: Array, sign: Array) -> Array:
    return np.where(_signbit(sign), -1.0, 1.0) * abs(size)


def _signbit(x: Array) -> Array:
    return x + 1 / x < 0  # also for -0.0 and -inf


def log1p(x: Array) -> Array:
    """The ratio undoes the rounding of 1 + x (Goldberg, 1991)."""
    whole = 1 + x
    return np.where((whole == 1) | (x == np.inf), x, np.log(whole) * (x / (whole - 1)))


def _logarithm(base: float, x: Array) -> Array:
    """Exact at the powers of its base, where floor() would show any rounding."""
    whole = np.rint(values := np.log(x) / math.log(base))
    return np.where(base**whole == x, whole, values)


def expm1(x: Array) -> Array:
    half = np.tanh(x / 2)
    return np.where(abs(x) < 0.5, 2 * half / (1 - half), np.exp(x) - 1)


def arcsinh(x: Array) -> Array:
    size = abs(x)
    near = log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    return copysign(np.where(size > 1e8, np.log(size) + math.log(2), near), x)


def ndtr(x: Array) -> Array:
    u = 1 / (1 + abs(x) / math.sqrt(2))
    tail = 0.5 * np.exp(-0.5 * x * x) * u * _by_series(_scaled_erfcx, 0.0, 1.0, u)
    return np.where(x < 0, tail, 1 - tail)


def kve(order: Array, x: float) -> Array:
    """By the trapezoid rule on ∫ exp(x - x cosh t) cosh(order · t) dt, for orders up to 130."""
    nodes = np.arange(0, math.asinh(130 / x) + 2, 1 / 16)
    weights, rises = np.where(nodes, 1 / 32, 1 / 64), order[..., None] * nodes
    falls = x - x * np.cosh(nodes)
    return (np.exp(falls + rises) + np.exp(falls - rises)) @ weights


def remainder(a: Array, b: Array) -> Array:
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


DERIVED: dict[str, Callable[..., Array]] = {
    **{f.__name__: f for f in (arctan2, copysign, log1p, expm1, arcsinh, ndtr, kve, remainder)},
    "arccos": lambda x: arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "arcsin": lambda x: arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arctan": lambda x: arctan2(x, 1.0),
    "ceil": lambda x: -np.floor(-x),
    "cos": lambda x: np.sin(x + math.pi / 2),
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "floor_divide": lambda a, b: np.rint((a - remainder(a, b)) / b),
    "gammaln": lambda x: (x - 1) * _by_series(_gammaln_ratio, 0.49, 2.01, x),
    "isfinite": lambda x: abs(x) < np.inf,
    "isnan": lambda x: x != x,
    "log10": partial(_logarithm, 10.0),
    "log2": partial(_logarithm, 2.0),
    "log_ndtr": lambda x: np.where(x > 0, log1p(-ndtr(-x)), np.log(ndtr(x))),
    "logit": lambda x: np.log(x / (1 - x)),
    "not_equal": lambda a, b: ~(a == b),
    "positive": lambda x: x,
    "sinh": lambda x: (expm1(x) - expm1(-x)) / 2,
    "square": lambda x: x * x,
    "tan": lambda x: np.sin(x) / np.cos(x),
}
"""By their names as ufuncs of NumPy or SciPy."""
