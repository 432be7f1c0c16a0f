"""Tail probabilities of weighted sums of chi-squared variables."""

import numpy as np

_STEP = 0.04
_NODES = _STEP * np.arange(1000)
_BEND = 0.5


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
