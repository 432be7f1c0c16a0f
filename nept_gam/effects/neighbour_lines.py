"""Contrasts that measure the noise along a curve with no fit, since a smooth signal hardly shows.

See Gasser, Sroka and Jennen-Steinmetz (1986).
"""

import numpy as np


class NeighbourLines:
    """For each inner point of ascending x, the line between the points on either side of it."""

    def __init__(self, x: np.ndarray) -> None:
        self.left = (x[2:] - x[1:-1]) / np.maximum(x[2:] - x[:-2], 1e-300)  # a, that point's share

    def contrasts(self, y: np.ndarray) -> np.ndarray:
        """yᵢ − a yᵢ₋₁ − (1 − a) yᵢ₊₁."""
        return y[1:-1] - self.left * y[:-2] - (1 - self.left) * y[2:]

    def variances(self, variances: np.ndarray) -> np.ndarray:
        """Those of the contrasts, from those of independent points along the last axis."""
        sides = self.left**2 * variances[..., :-2] + (1 - self.left) ** 2 * variances[..., 2:]
        return variances[..., 1:-1] + sides
