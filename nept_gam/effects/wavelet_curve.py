"""Partial residuals as one noisy curve, with a point for each cell that holds rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.cells import cell_of

_ROUNDING = 1e-14  # of the target's size; a curve that varies less is flat
_SMALLEST_SCALE = 1e-8  # as a share of the curve's own mean square, which keeps an exact fit finite


@dataclass(frozen=True, eq=False)
class NoisyCurve:
    """y ≈ f(u) + noise of variance scale / weights. y has mean 0 and range 1; weights sum to 1."""

    u: np.ndarray  # ascending
    y: np.ndarray
    undisputed: np.ndarray  # y, less what other terms could draw in the effect's place
    weights: np.ndarray
    counts: np.ndarray  # the rows merged in each point
    values: np.ndarray  # the distinct inputs among them, roughly
    inside: np.ndarray  # their weighted squares about the point
    spare_squares: float
    noise_rows: float
    least_scale: float
    total_weight: float

    @classmethod
    def of(cls, item: PartialResiduals, u: np.ndarray, values: np.ndarray) -> Self | None:
        """None if it is flat. `values` counts the distinct inputs in each of the `CELLS`."""
        if len(u) < 2 or item.noise_rows < 2:
            return None
        assert item.counts is not None and item.squares is not None
        total, height = float(item.weights.sum()), float(np.ptp(item.target))
        if height <= _ROUNDING * np.abs(item.target).max():
            return None
        weights, unit = item.weights / total, total * height**2
        y = (item.target - item.target[0]) / height
        y -= weights @ y
        least = _SMALLEST_SCALE * float(weights @ y**2) / item.noise_rows
        disputed = item.disputed
        undisputed = y if disputed is None else y - (disputed - weights @ disputed) / height
        return cls(
            u=u,
            y=y,
            undisputed=undisputed,
            weights=weights,
            counts=item.counts,
            values=np.clip(values[cell_of(u)], 1, item.counts),
            inside=item.squares / unit,
            spare_squares=item.spare_squares / unit,
            noise_rows=item.noise_rows,
            least_scale=max(least, item.scale / unit * item.scale_known),
            total_weight=total,
        )

    def squares(self, residuals: np.ndarray) -> float:
        return float(self.weights @ residuals**2 + self.spare_squares)

    @property
    def step_squares(self) -> np.ndarray:
        """Neighbours' squared differences, weighted so that noise makes their mean the scale."""
        return np.diff(self.y) ** 2 / (1 / self.weights[1:] + 1 / self.weights[:-1])
