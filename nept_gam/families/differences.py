"""Derivatives by differences, for a family that does not give its own."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from nept_gam.backends import Array

# As a share of the distance over which a function bends. The formulas' own error is then about
# 1e-9, and rounding grows only 10,000-fold in a second derivative.
STEP = 0.01


def slopes(moved: Callable[[Array], Array], step: Array) -> tuple[Array, Array, Array]:
    """f, f′ and f″ at x, where `moved(h)` is f(x + h), by the five-point formulas:

        f′ = (8 (f₁ − f₋₁) − (f₂ − f₋₂)) / 12 h,
        f″ = (16 (f₁ + f₋₁) − (f₂ + f₋₂) − 30 f) / 12 h².

    `step` is h: one number, or one for each entry of x.
    """
    value = moved(0 * step)
    far_down, down, up, far_up = (moved(count * step) - value for count in (-2, -1, 1, 2))
    first = (8 * (up - down) - (far_up - far_down)) / (12 * step)
    return value, first, (16 * (up + down) - (far_up + far_down)) / (12 * step * step)


def gradient_and_hessian(
    moved: Callable[[np.ndarray], float], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """At x, where `moved(v)` is f(x + v) and f bends over distances of about 1."""

    def along(direction: np.ndarray) -> tuple[float, float]:
        return slopes(lambda length: moved(length * direction), STEP)[1:]

    axes = np.eye(size)
    gradient, bends = np.reshape([along(axis) for axis in axes], (size, 2)).T
    hessian = np.diag(bends)
    for i, j in combinations(range(size), 2):
        hessian[i, j] = hessian[j, i] = (along(axes[i] + axes[j])[1] - bends[i] - bends[j]) / 2
    return gradient, hessian
