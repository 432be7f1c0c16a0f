"""A fit's evidence as one noisy curve, with a point for each cell that holds rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.effects.base import PartialResiduals

_ROUNDING = 1e-14
_SMALLEST_SCALE = 1e-8  # as a share of the curve's own mean square, which keeps an exact fit finite


@dataclass(frozen=True, eq=False)
class Curve:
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
    def of(cls, evidence: PartialResiduals, u: np.ndarray, values: np.ndarray) -> Self | None:
        """None if it is flat. `values` counts the distinct inputs in each of the equal cells."""
        if len(u) < 2 or evidence.noise_rows < 2:
            return None
        assert evidence.counts is not None and evidence.squares is not None
        total, height = float(evidence.weights.sum()), float(np.ptp(evidence.target))
        if height <= _ROUNDING * np.abs(evidence.target).max():
            return None
        weights, unit = evidence.weights / total, total * height**2
        y = (evidence.target - evidence.target[0]) / height
        y -= weights @ y
        least = _SMALLEST_SCALE * float(weights @ y**2) / evidence.noise_rows
        disputed = evidence.disputed
        undisputed = y if disputed is None else y - (disputed - weights @ disputed) / height
        return cls(
            u=u,
            y=y,
            undisputed=undisputed,
            weights=weights,
            counts=evidence.counts,
            values=np.clip(values[cell_of(u, len(values))], 1, evidence.counts),
            inside=evidence.squares / unit,
            spare_squares=evidence.spare_squares / unit,
            noise_rows=evidence.noise_rows,
            least_scale=max(least, evidence.scale / unit * evidence.scale_known),
            total_weight=total,
        )

    def squares(self, residuals: np.ndarray) -> float:
        return float(self.weights @ residuals**2 + self.spare_squares)

    @property
    def step_squares(self) -> np.ndarray:
        """Neighbours' squared differences, weighted so that noise makes their mean the scale."""
        return np.diff(self.y) ** 2 / (1 / self.weights[1:] + 1 / self.weights[:-1])


def cell_of(u: np.ndarray, cell_count: int) -> np.ndarray:
    return (u * cell_count).astype(np.int64).clip(None, cell_count - 1)
