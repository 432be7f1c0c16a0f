"""Tail probabilities of χ² variables, and of weighted sums of them."""

import numpy as np
from scipy import special

_STEP = 0.04  # of the trapezoid rule, along the hyperbola's parameter
_NODES = _STEP * np.arange(1000)  # they reach e⁴⁰ widths, since a tail with few weights is slow
_BEND = 0.5  # how far the path leans to the right, where exp(-s x) damps the integrand


def chi_squared_tail(statistic: float, df: float, scale_df: float | None) -> float:
    """Where the scale in the statistic is an estimate, the tail is that of F."""
    if scale_df is None:
        return float(special.chdtrc(df, statistic))
    return float(special.fdtrc(df, scale_df, statistic / df))


def quadratic_form(
    values: np.ndarray, root: np.ndarray, covariance: np.ndarray
) -> tuple[float, np.ndarray]:
    """Q = ‖root' values‖², and the ascending weights for which Q is Σ weights_i χ²₁.

    That holds where `values` are normal about zero with this `covariance`.
    """
    weights = np.linalg.eigvalsh(root.T @ covariance @ root)
    return float(np.sum((values @ root) ** 2)), weights.clip(0)


def weighted_tail(weights: np.ndarray, x: float, scale_df: float | None = None) -> float:
    """P(Σ weights_i χ²_1 > x), or with x times χ²_df / df where the scale was estimated.

    The moment generating function is inverted along a hyperbola through the saddle point. The
    trapezoid rule converges geometrically there, and small probabilities keep their digits.
    """
    if x <= 0 or not weights.any():
        return 1.0
    weights, x = weights / weights.max(), x / weights.max()
    halves = np.full(len(weights), 0.5)
    if scale_df is not None:
        weights, halves, x = np.r_[weights, -x / scale_df], np.r_[halves, scale_df / 2], 0.0

    def slope(s: float) -> float:
        return float(halves @ (2 * weights / (1 - 2 * weights * s))) - x - 1 / s

    # By bisection, since every summary comes here and scipy.optimize is slow to import.
    low, high = 0.0, 0.5
    for _ in range(50):
        saddle = (low + high) / 2
        low, high = (saddle, high) if slope(saddle) < 0 else (low, saddle)
    curvature = halves @ (2 * weights / (1 - 2 * weights * saddle)) ** 2 + saddle**-2
    width = curvature**-0.5
    s = saddle + width * (_BEND * (np.cosh(_NODES) - 1) + 1j * np.sinh(_NODES))
    tangent = width * (_BEND * np.sinh(_NODES) + 1j * np.cosh(_NODES))
    logs = -np.log(1 - 2 * np.outer(s, weights)) @ halves - s * x
    with np.errstate(under="ignore"):
        terms = (np.exp(logs) * tangent / s).imag
    return float(np.clip(_STEP * (terms.sum() - terms[0] / 2) / np.pi, 0, 1))
