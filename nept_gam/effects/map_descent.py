"""Stochastic descent of an input map's marginal likelihood.

A wide network, or a Matérn kernel, is too costly for many steps. So each step draws a narrow layer
of random Fourier features (Rahimi and Recht, 2007) and takes a fresh batch of rows. The map cannot
fit the accidents of any one draw, and it carries over to any features with a like kernel.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.map_space import Coded, Mapping, MapSpace
from nept_gam.effects.readout import ReadoutData, ReadoutFit

_TAIL_DF = 6  # of the frequencies' t distribution: a kernel between Matérn 5/2 and Gaussian
_MEMORIES = 0.8, 0.95  # Adam's, shortened to suit a descent of some dozens of steps
_FLOAT32_WORK = 2e7  # rows × width², from which half the time is worth the rounding
_GAUGING_ROWS = 2000  # they give a variance to within a few percent
_UNSEEN = 0.1  # in log-likelihood for a prior deviation; a smaller slope takes a shorter step
_GOLDEN = (math.sqrt(5) - 1) / 2  # successive batches then overlap as little as can be


class Effort(NamedTuple):
    width: int
    rows: int  # of a batch
    steps: int


class Evidence:
    """The partial residuals of each `by` level, from which batches are taken."""

    def __init__(self, residuals: Sequence[PartialResiduals]) -> None:
        self.items = [item for item in residuals if (item.weights > 0).any()]
        self.count = sum(len(item.target) for item in self.items)
        self.backend, self.on_rows = residuals[0].backend, residuals[0].on_rows

    @cached_property
    def strength(self) -> float:
        """The total weight over the variance of what there is to explain, noise included."""
        batch, share = self.batch(_GAUGING_ROWS)
        return sum(data.strength for data in batch) / max(share, 1e-300)

    def batch(self, rows: int, turn: int = 0) -> tuple[list[ReadoutData], float]:
        """About that many rows, of as few levels as hold them, and their share of all the rows."""
        found, taken, first = [], 0.0, int(turn * _GOLDEN % 1 * len(self.items))
        for item in self.items[first:] + self.items[:first]:
            # Cells are few, and each stands for many rows, so all are taken.
            share = min(rows / len(item.target), 1) if item.counts is None else 1
            lots = np.arange(len(item.target)) * _GOLDEN if item.lots is None else item.lots
            if data := ReadoutData.of(item, (lots + turn * _GOLDEN) % 1 < share):
                found.append(data)
            if (taken := taken + share * len(item.target)) >= rows - 1:
                break
        return found, taken / max(self.count, 1)


class FourierFit:
    """The readout of √2 cos(z⁰ W + b) on one level's batch."""

    def __init__(
        self, mapping: Mapping, data: ReadoutData, width: int, draw: int, backend: Backend
    ) -> None:
        generator = np.random.default_rng(draw)
        weights = generator.standard_normal((mapping.space.size, width))
        weights /= np.sqrt(generator.chisquare(_TAIL_DF, width) / _TAIL_DF)
        self._weights = backend.to_device(weights.astype(mapping.z.dtype))
        phases = backend.to_device(generator.uniform(0, 2 * math.pi, width).astype(mapping.z.dtype))
        self.mapping, self._xp = mapping, backend.xp
        self._angles: dict[int, Array] = {}

        def features(rows: slice) -> Array:
            angles = self._angles[rows.start] = mapping.z[rows] @ self._weights
            angles += phases
            return backend.xp.cos(angles)

        self.readout = ReadoutFit(features, width, data, backend, mapping.z.dtype.type)

    def gradient(self) -> np.ndarray:
        """∂V by the map's parameters."""

        def by_z(rows: slice, slope: Array) -> Array:
            slope *= self._xp.sin(self._angles[rows.start])
            return slope @ self._weights.T

        return -self.mapping.gradient(self._xp.concatenate(self.readout.slopes(by_z)))

    def slopes(self) -> Array:
        """Of the fitted function along z⁰ in each row, but for their sign."""
        sines = self._xp.sin(self._xp.concatenate([a for _, a in sorted(self._angles.items())]))
        return sines @ (self._weights * self.readout.theta).T

    def information(self, is_whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """On the parameters in units of their priors: a matrix, and a diagonal for the rest."""
        changes, sizes = self.mapping.changes(self.slopes(), is_whole)
        return self.readout.information(changes), sizes * self.readout.precision


class Descent:
    def __init__(self, space: MapSpace, evidence: Evidence, width: int) -> None:
        self.space, self.evidence, self._turn = space, evidence, 0
        self._dtype = np.float32 if evidence.count * width**2 > _FLOAT32_WORK else np.float64

    def coded(self, batch: Sequence[ReadoutData]) -> list[tuple[ReadoutData, Coded]]:
        code, backend = self.space.code, self.evidence.backend
        return [(data, code(data.columns, self._dtype, backend)) for data in batch]

    def fits(
        self, point: np.ndarray, batch: list[tuple[ReadoutData, Coded]], width: int, draw: int = 0
    ) -> list[FourierFit]:
        backend = self.evidence.backend
        return [
            FourierFit(Mapping(self.space, point, rows, backend), data, width, draw, backend)
            for data, rows in batch
        ]

    def run(self, point: np.ndarray, rates: np.ndarray, effort: Effort) -> np.ndarray:
        """Adam (Kingma and Ba, 2015) on V and the prior. The `rates` fall to 0 along a cosine."""
        mean, square, share = np.zeros(len(point)), np.zeros(len(point)), 0.0
        first, second = _MEMORIES
        for step in range(effort.steps):
            self._turn += 1
            if share < 1:
                rows, share = self.evidence.batch(effort.rows, self._turn)
                batch = self.coded(rows)
            gradient = self.space.prior(point)[1]
            for fit in self.fits(point, batch, effort.width, self._turn):
                gradient += fit.gradient() / share
            mean += (1 - first) * (gradient - mean)
            square += (1 - second) * (gradient**2 - square)
            sizes = np.sqrt(square / (1 - second ** (step + 1))) + _UNSEEN / self.space.spreads
            decay = (1 + math.cos(math.pi * step / effort.steps)) / 2
            move = decay * rates * mean / (1 - first ** (step + 1)) / sizes
            point = self.space.shifted(point - move, 0.0)
            self.evidence.on_rows(effort.rows, effort.rows * effort.steps)
        return point

    def parameters(self, point: np.ndarray, effort: Effort, is_whole: bool) -> float:
        """How many of the scales, or of all the parameters, the rows rather than the prior settle.

        It is Σ h / (1 + h) over the eigenvalues of the information (MacKay, 1992).
        """
        rows, share = self.evidence.batch(effort.rows)
        parts = [f.information(is_whole) for f in self.fits(point, self.coded(rows), effort.width)]
        if not parts:
            return 1.0
        matrix, diagonal = (np.sum(each, axis=0) / share for each in zip(*parts, strict=True))
        values = np.r_[np.linalg.eigvalsh(matrix).clip(0), diagonal]
        return max(float(np.sum(values / (1 + values))), 1.0)
