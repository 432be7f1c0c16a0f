"""Inputs that follow linearly from others, and how far any fitted row strayed from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import beside, xp_of
from nept_gam.domain.runs import first_column

_LEAST_EXPLAINED = 0.25  # below it, rows off the relation are mostly outside the ranges too
_TIGHT = 0.02  # the share left unexplained, below which the terms can trade large slopes
_ROUNDING = 1e-6  # in standard deviations: that of a copy held in single precision
_PADDING = 0.1  # of the residuals' range, at each end
_CHUNK_ROWS = 8192  # so that the inputs' copies stay in the cache
_DEVICE_VALUES = 1 << 25  # in those copies on a GPU, which gains from long steps


@dataclass(frozen=True, eq=False)
class Relations:
    """Residuals r = C (x - centres) of regressions of inputs on earlier ones, with their ranges.

    Each x is first brought into its own range, since leaving that is judged apart.
    """

    keys: tuple[str, ...]
    ends: np.ndarray  # (2, keys)
    centres: np.ndarray
    deviations: np.ndarray
    coefficients: np.ndarray  # C, (relations, keys), with a 1 for the input that follows
    followers: np.ndarray  # the position of that input
    is_tight: np.ndarray
    bounds: np.ndarray  # (2, relations)

    @classmethod
    def find(cls, keys: Sequence[str], sample: np.ndarray, ends: np.ndarray) -> "Relations | None":
        """From a `sample` with a row for each key. `bounded` must follow.

        The squared diagonal of the correlations' Cholesky factor is the share of each input's
        variance that the earlier ones leave unexplained.
        """
        size, count = sample.shape
        if size < 2 or count < 2 * size + 10:
            return None
        scaled = (sample - ends[0][:, None]) / (ends[1] - ends[0])[:, None]
        means, spreads = scaled.mean(axis=1), scaled.std(axis=1)
        scaled = (scaled - means[:, None]) / np.where(spreads > 0, spreads, np.inf)[:, None]
        correlations = scaled @ scaled.T / count
        np.fill_diagonal(correlations, 1 + 1e-11)
        left = np.diag(np.linalg.cholesky(correlations)) ** 2 * count / (count - np.arange(size))
        if not len(followers := np.flatnonzero(left < 1 - _LEAST_EXPLAINED)):
            return None
        centres = ends[0] + means * (ends[1] - ends[0])
        deviations = np.where(spreads > 0, spreads, 1) * (ends[1] - ends[0])
        coefficients = np.eye(size)[followers]
        for row, own in zip(coefficients, followers, strict=True):
            others = np.flatnonzero(left[:own] >= _TIGHT)  # a near-copy adds only its noise
            slopes = np.linalg.solve(
                correlations[np.ix_(others, others)], correlations[others, own]
            )
            row[others] = -slopes * deviations[own] / deviations[others]
        is_tight, bounds = left[followers] < _TIGHT, np.empty((2, 0))
        return cls(
            tuple(keys), ends, centres, deviations, coefficients, followers, is_tight, bounds
        )

    def residuals(self, columns: Mapping[str, Array]) -> Array:
        """A row for each relation. An input that is not in `columns` is at its centre."""
        present = [j for j, key in enumerate(self.keys) if key in columns]
        inputs = [first_column(columns[self.keys[j]]) for j in present]
        xp, count = xp_of(inputs[0]), len(inputs[0])
        coefficients = beside(inputs[0], self.coefficients[:, present])
        residuals = xp.empty((len(self.followers), count))
        step = _CHUNK_ROWS if xp is np else _DEVICE_VALUES // len(present)
        centred = xp.empty((len(present), min(count, step)))
        for first in range(0, count, step):
            rows, chunk = slice(first, first + step), centred[:, : count - first]
            for j, column, own in zip(present, inputs, chunk, strict=True):
                xp.clip(column[rows], *self.ends[:, j], own)
                own -= self.centres[j]
            residuals[:, rows] = coefficients @ chunk
        return residuals

    def extremes(self, columns: Mapping[str, Array]) -> np.ndarray:
        return np.array([scans.ends(each) for each in self.residuals(columns)]).T

    def bounded(self, extremes: np.ndarray, row_count: int) -> "Relations":
        """With the `extremes` of all the rows, padded for new rows that the regressions missed."""
        share = _PADDING + (self.followers + 4) / (row_count - self.followers)
        padding = share * (extremes[1] - extremes[0]) + _ROUNDING * self.deviations[self.followers]
        return replace(self, bounds=extremes + np.array([-padding, padding]))

    def partners(self, relation: int) -> list[str]:
        """The inputs that matter in a relation, the strongest first, without its follower."""
        sizes = np.abs(self.coefficients[relation]) * self.deviations
        sizes[self.followers[relation]] = 0
        return [self.keys[j] for j in np.argsort(-sizes) if sizes[j] > 0.25 * sizes.max()]
