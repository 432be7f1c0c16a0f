"""A pilot fit's evidence as one noisy curve, sorted and free of ties, and the noise along it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nept_gam.effects.base import Evidence

_OUTLYING = 2.5  # standard deviations
_FAR_OUTLYING = 3.3
_LONGEST_RUN = 6
_SMALLEST_SCALE = 1e-8  # as a share of the curve's own mean square
_FEW_VALUES = 2000
_MANY_ROWS_A_VALUE = 20


@dataclass(frozen=True, eq=False)
class Curve:
    """y ≈ f(u) + noise of variance scale / weights. y has mean 0 and range 1; weights sum to 1."""

    u: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    scatter: np.ndarray  # the scale that the rows merged in a point suggest; infinite if unknown
    spare_squares: float
    noise_rows: float
    least_scale: float
    total_weight: float

    @classmethod
    def of(cls, evidence: Evidence, u: np.ndarray, cell_count: int) -> Self | None:
        """The curve, with rows merged if they tie or outnumber the cells; None if it is flat."""
        keys = cell_of(u, cell_count) if len(u) > cell_count else u
        _, point, counts = np.unique(keys, return_inverse=True, return_counts=True)
        if len(counts) < 2 or evidence.noise_rows < 2:
            return None
        total = float(evidence.weights.sum())
        row_weights = np.maximum(evidence.weights / total, 1e-100)
        target = evidence.target - evidence.target[0]
        weights = np.bincount(point, row_weights)
        y = np.bincount(point, row_weights * target) / weights
        height = float(np.ptp(y))
        if height <= 1e-14 * np.abs(evidence.target).max():
            return None
        squares = row_weights * ((target - y[point]) / height) ** 2
        scatter = np.bincount(point, row_weights * squares) / weights
        scatter *= counts / np.maximum(counts - 1, 1)
        # Where a discrete input arrives merged, one value that stands out is no lone row.
        is_discrete = len(y) < min(_FEW_VALUES, evidence.noise_rows / _MANY_ROWS_A_VALUE)
        scatter[counts == 1] = 0.0 if is_discrete and evidence.spare_squares else np.inf
        y = (y - weights @ y) / height
        unit = total * height**2
        spare = evidence.spare_squares / unit + squares.sum()
        least = _SMALLEST_SCALE * float(weights @ y**2) / evidence.noise_rows
        least = max(least, evidence.scale / unit * evidence.scale_known)
        u = np.minimum(np.bincount(point, row_weights * u) / weights, 1.0)
        return cls(u, y, weights, scatter, spare, evidence.noise_rows, least, total)

    def squares(self, residuals: np.ndarray) -> float:
        return float(self.weights @ residuals**2 + self.spare_squares)

    def scale(self, residuals: np.ndarray, edf: float) -> float:
        """The noise's scale. Neighbours' differences bound it while the fit still misses signal."""
        estimate = self.squares(residuals) / max(self.noise_rows - edf, 1.0)
        return max(min(estimate, 1.1 * self._difference_scale), self.least_scale)

    def excess_noise(self, residuals: np.ndarray, scale: float, least_reach: int = 1) -> np.ndarray:
        """A factor on each point's variance: 1, or its squared z-score if it stands out alone."""
        reach = max(self._chance_run, least_reach)
        squares = np.minimum(self._lone(self.y, reach), self._lone(residuals, reach))
        squares = np.minimum(squares, self.scatter) / scale
        return np.where(squares > _OUTLYING**2, squares, 1.0)

    @cached_property
    def _difference_scale(self) -> float:
        squares = np.diff(self.y) ** 2 / (1 / self.weights[1:] + 1 / self.weights[:-1])
        return float(squares.sum() + self.spare_squares) / (self.noise_rows - 1)

    @cached_property
    def _chance_run(self) -> int:
        """How many outliers may crowd together by chance, going by how many there are."""
        squares = np.minimum(self._lone(self.y, 2), self.scatter)
        share = np.mean(squares > _FAR_OUTLYING**2 * max(self._difference_scale, self.least_scale))
        run = 1
        while run < _LONGEST_RUN and len(self.y) * (3 * share) ** (run + 1) > 1:
            run += 1
        return run

    def _lone(self, values: np.ndarray, reach: int) -> np.ndarray:
        """Weighted squares about a running median, which follows a jump but not `reach` points."""
        return self._weights_of_contrast * (values - _running_median(values, reach)) ** 2

    @cached_property
    def _weights_of_contrast(self) -> np.ndarray:
        """A precise point among vague ones cannot be told from them at its own precision."""
        return np.minimum(self.weights, _running_median(self.weights, 1))


def cell_of(u: np.ndarray, cell_count: int) -> np.ndarray:
    return (u * cell_count).astype(np.int64).clip(None, cell_count - 1)


def _running_median(values: np.ndarray, reach: int) -> np.ndarray:
    padded = np.pad(values, reach, mode="reflect")
    if reach == 1:  # the usual case, ten times faster without a sort
        left, right = padded[:-2], padded[2:]
        return np.clip(values, np.minimum(left, right), np.maximum(left, right))
    return np.sort(sliding_window_view(padded, 2 * reach + 1), axis=1)[:, reach]
