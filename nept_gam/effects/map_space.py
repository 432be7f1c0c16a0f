"""The maps near one input map, as a vector of parameters with a normal prior.

The vector holds each input's log scale, then the log slope of each number's warp on each of its
steps, and then the mixing less the identity. The prior's centre is the simple map.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.input_map import InputMap, usual_scale
from nept_gam.effects.network_inputs import WIDEST_RANGE, FactorInput, NumericInput

STEPS = 12  # of a warp; they place a threshold to within a twelfth of the rows
_MOST_MIXED = 128  # columns, since the mixing has the square of as many parameters
_CODE_SIZE = 32  # random unit vectors of this length are as far apart as one-hot levels, ±13%

# The prior's standard deviations.
_SPREAD_OF_COMMON = 1.5  # the mean log scale may be 20 times the usual scale, or a 20th
_SPREAD_AROUND_COMMON = 1.2
_SPREAD_OF_SLOPES = 0.8
_SPREAD_OF_MIXING = 1.0  # of the length of a whole row

_LEAST_LOG, _MOST_SCALE = math.log(1e-3), 100.0  # the input is as good as unused, or as noise
_UNRELATED = 4.0  # values this far apart in z⁰ share nothing, so a larger scale only fits noise
_MOST_MIXING_DIRECTIONS = 300  # that are counted together; the others are small, and counted apart


class Coded(NamedTuple):
    """Some rows, in the form that no parameter changes."""

    ramps: Array  # (rows, numbers, STEPS): how far each value is up each step, less the mean
    levels: Array  # (rows, columns of the factors)


class MapSpace:
    def __init__(self, start: InputMap, sample: Sequence[np.ndarray]) -> None:
        """The warps' steps, means and variances are those of the `sample` columns."""
        self.start, sources = start, start.sources
        self.numbers = {
            j: s for j, s in enumerate(sources) if isinstance(s, NumericInput) and s.varies
        }
        factors = [j for j, s in enumerate(sources) if isinstance(s, FactorInput) and s.varies]
        self.inputs = [*self.numbers, *sorted(factors, key=lambda j: sources[j].size)]
        ends = np.cumsum([sources[j].size for j in self.inputs])
        is_mixed = (
            (ends <= _MOST_MIXED) & (len(self.inputs) > 1) & (len(self.numbers) <= _MOST_MIXED)
        )
        self.mixed = [j for j, mixes in zip(self.inputs, is_mixed, strict=True) if mixes]
        self.mixed_size = sum(sources[j].size for j in self.mixed)
        self.codes = {j: self._codes(j) for j in self.inputs[len(self.numbers) :]}
        sizes = [1] * len(self.numbers) + [codes.shape[1] for codes in self.codes.values()]
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self._measure([source.position(sample[j]) for j, source in self.numbers.items()])
        count, slopes = len(self.inputs), STEPS * len(self.numbers)
        self.logs, self.slopes = slice(count), slice(count, count + slopes)
        self.mixing = slice(count + slopes, count + slopes + self.mixed_size**2)
        self.spreads = self.filled(
            _SPREAD_AROUND_COMMON,
            _SPREAD_OF_SLOPES,
            _SPREAD_OF_MIXING / math.sqrt(max(self.mixed_size, 1)),
        )
        steps = np.array([sources[j].step for j in self.inputs])
        self.most_logs = np.log(_UNRELATED / np.maximum(steps, _UNRELATED / _MOST_SCALE))

    @property
    def size(self) -> int:
        """The columns of z⁰ here."""
        return len(self.owners)

    def filled(self, logs: float, slopes: float, mixing: float) -> np.ndarray:
        counts = np.diff([0, self.logs.stop, self.slopes.stop, self.mixing.stop])
        return np.repeat([logs, slopes, mixing], counts)

    def origin(self) -> np.ndarray:
        """The parameters of the map that it started from."""
        point = self.filled(0.0, 0.0, 0.0)
        point[self.logs] = np.log([self.start.scales[j] for j in self.inputs])
        if self.start.mixing is not None:
            point[self.mixing] = (self.start.mixing - np.eye(self.mixed_size)).ravel()
        return point

    def shifted(self, point: np.ndarray, step: float | np.ndarray) -> np.ndarray:
        """With `step` added to the log scales, as far as their bounds allow."""
        point = point.copy()
        point[self.logs] = np.clip(point[self.logs] + step, _LEAST_LOG, self.most_logs)
        return point

    def prior(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus its log density, and the gradient of that."""
        logs, count = point[self.logs], len(self.inputs)
        common, away = logs.mean() - math.log(usual_scale(count)), point.copy()
        away[self.logs] -= logs.mean()
        gradient = away / self.spreads**2
        cost = (away @ gradient + (common / _SPREAD_OF_COMMON) ** 2) / 2
        gradient[self.logs] += common / _SPREAD_OF_COMMON**2 / count
        return float(cost), gradient

    def code(self, columns: Sequence[np.ndarray], dtype: type, backend: Backend = HOST) -> Coded:
        count = len(columns[0])
        positions = [source.position(columns[j]) for j, source in self.numbers.items()]
        levels: list[np.ndarray] = [np.empty((count, 0), dtype)]
        levels += [codes[columns[j].astype(np.int64)] for j, codes in self.codes.items()]
        ramps = self._ramps(positions, count, dtype, backend)
        ramps -= backend.to_device(self._mean.astype(dtype))
        return Coded(ramps, backend.to_device(np.hstack(levels)))

    def map_at(self, point: np.ndarray) -> InputMap:
        sources, scales = list(self.start.sources), np.zeros(len(self.start.sources))
        scales[self.inputs] = np.exp(point[self.logs])
        rises, slopes = self.rises(point)[0], point[self.slopes].reshape(-1, STEPS)
        for place in np.flatnonzero(slopes.any(axis=1)).tolist():
            heights, j = np.r_[0, np.cumsum(rises[place])], self.inputs[place]
            mean = float(rises[place] @ self._mean[place])
            sources[j] = self.numbers[j].rewarped(self._knots[place], heights, mean)
        if not point[self.mixing].any():
            return InputMap(tuple(sources), tuple(scales.tolist()))
        mixing, owners = self.matrix(point), self.owners[: self.mixed_size]
        for place, j in enumerate(self.mixed):
            own = mixing[owners == place]
            is_number = j in self.numbers
            length = np.linalg.norm(own) if is_number else math.sqrt(own.var(0, ddof=1).sum())
            mixing[owners == place] /= length
            scales[j] *= length
        return InputMap(tuple(sources), tuple(scales.tolist()), tuple(self.mixed), mixing)

    def matrix(self, point: np.ndarray) -> np.ndarray:
        return np.eye(self.mixed_size) + point[self.mixing].reshape((self.mixed_size,) * 2)

    def rises(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each warp's rise c on each step, for a standard deviation of 1, and ∂ log(that sd)/∂c."""
        rises = self._lengths * np.exp(point[self.slopes].reshape(-1, STEPS))
        products = np.einsum("jk,jkl->jl", rises, self._covariance)
        deviation = np.sqrt(np.maximum((products * rises).sum(axis=1, keepdims=True), 0))
        least = rises.sum(axis=1, keepdims=True) / WIDEST_RANGE
        divisor = np.maximum(deviation, least)
        return rises / divisor, np.where(deviation > least, products / divisor, 1 / WIDEST_RANGE)

    def _codes(self, j: int) -> np.ndarray:
        size = self.start.sources[j].size
        if j in self.mixed or size <= _CODE_SIZE:
            return np.eye(size, dtype=np.float32)
        codes = np.random.default_rng(j).standard_normal((size, _CODE_SIZE), np.float32)
        return codes / np.linalg.norm(codes, axis=1, keepdims=True)

    def _measure(self, positions: list[np.ndarray]) -> None:
        self._knots = np.reshape([_knots(each) for each in positions], (-1, STEPS + 1))
        self._lengths = np.diff(self._knots)
        self._mean, self._covariance = np.zeros_like(self._lengths), np.zeros((0, STEPS, STEPS))
        if positions:
            ramps = self._ramps(positions, len(positions[0]), float, HOST).transpose(1, 2, 0)
            self._mean = ramps.mean(axis=2)
            self._covariance = np.array([np.cov(each, ddof=0) for each in ramps])

    def _ramps(
        self, positions: list[np.ndarray], count: int, dtype: type, backend: Backend
    ) -> Array:
        values = np.reshape(positions, (-1, count)).T[:, :, None]
        parts = values, self._knots[:, :-1], 1 / np.maximum(self._lengths, 1e-30)
        x, knots, slopes = (backend.to_device(np.ascontiguousarray(a, dtype)) for a in parts)
        return ((x - knots) * slopes).clip(0, 1)


class Mapping:
    """z⁰ of some rows at one point, and derivatives by the parameters from those by z⁰."""

    def __init__(self, space: MapSpace, point: np.ndarray, rows: Coded, backend: Backend) -> None:
        self.space, self.rows, self.backend = space, rows, backend
        self._rises, self._pulls = space.rises(point)
        self._scales, self._matrix = np.exp(point[space.logs]), self._up(space.matrix(point))
        numbers = (rows.ramps * self._up(self._rises)).sum(axis=2)
        self._unmixed = backend.xp.concatenate([numbers, rows.levels], axis=1)
        self._unmixed *= self._up(self._scales[space.owners])
        self.z = self._times(self._unmixed, self._matrix)

    def gradient(self, by_z: Array) -> np.ndarray:
        space, to_host, count = self.space, self.backend.to_host, len(self._rises)
        by_unmixed, mixed = self._times(by_z, self._matrix.T), slice(space.mixed_size)
        logs = np.bincount(space.owners, to_host((by_unmixed * self._unmixed).sum(axis=0)))
        slopes = to_host((self.rows.ramps * by_unmixed[:, :count, None]).sum(axis=0))
        mixing = to_host(self._unmixed[:, mixed].T @ by_z[:, mixed])
        return np.r_[logs, self._by_slopes(slopes).ravel(), mixing.ravel()]

    def changes(self, by_z: Array, is_whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each row's change for one prior standard deviation of each parameter, or of the scales.

        The mixing's parameters are turned to their principal axes, and the lesser of those come
        apart, as the sums of squares of their columns.
        """
        space, to_host, count = self.space, self.backend.to_host, len(self._rises)
        unmixed, by_unmixed = to_host(self._unmixed), to_host(self._times(by_z, self._matrix.T))
        logs = (unmixed * by_unmixed) @ np.eye(len(space.inputs))[space.owners]
        logs *= _SPREAD_AROUND_COMMON
        if not is_whole:
            return logs, np.empty(0)
        slopes = self._by_slopes(to_host(self.rows.ramps) * by_unmixed[:, :count, None])
        a, b = (each[:, : space.mixed_size].astype(float) for each in (unmixed, to_host(by_z)))
        a, b = (each @ np.linalg.eigh(each.T @ each)[1] for each in (a, b))
        a *= space.spreads[-1]
        sizes = (a**2).T @ b**2
        order = np.argsort(-sizes.ravel(), kind="stable")
        left, right = np.unravel_index(order[:_MOST_MIXING_DIRECTIONS], sizes.shape or (1, 1))
        slopes = _SPREAD_OF_SLOPES * slopes.reshape(len(logs), -1)
        changes = np.hstack([logs, slopes, a[:, left] * b[:, right]])
        return changes, sizes.ravel()[order[_MOST_MIXING_DIRECTIONS:]]

    def _by_slopes(self, by_rises: np.ndarray) -> np.ndarray:
        """A steeper step also raises the deviation that the whole warp is divided by."""
        by_rises = by_rises * self._scales[: len(self._rises), None]
        whole = (by_rises * self._rises).sum(axis=-1, keepdims=True)
        return self._rises * (by_rises - whole * self._pulls)

    def _times(self, values: Array, matrix: Array) -> Array:
        mixed = values.copy()
        if count := self.space.mixed_size:
            mixed[:, :count] = values[:, :count] @ matrix
        return mixed

    def _up(self, array: np.ndarray) -> Array:
        return self.backend.to_device(array.astype(self.rows.ramps.dtype))


def _knots(positions: np.ndarray) -> np.ndarray:
    """From 0 to 1: at each value if they are few, or else at even shares of rows and values."""
    values, counts = np.unique(np.r_[0.0, positions, 1.0].round(6), return_counts=True)
    if len(values) <= STEPS + 1:
        return np.r_[values, np.ones(STEPS + 1 - len(values))]
    shares = (np.cumsum(counts) - counts / 2) / counts.sum() + np.linspace(0, 1, len(values))
    return np.interp(np.linspace(shares[0], shares[-1], STEPS + 1), shares, values)
