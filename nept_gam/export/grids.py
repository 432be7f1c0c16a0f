"""Grids on which a function is well interpolated, and the error of doing so.

A place on a grid is a fractional position along each axis, so a level, or the entry for a missing
number, is a whole one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

Function = Callable[[Sequence[np.ndarray]], np.ndarray]  # of a column for each axis

_MOST_HALVINGS = 24  # which close in on a jump to a few billionths of the range
_LINE_SAMPLES, _SAMPLES = 20_000, 200_000  # along an axis while it is refined; in the end
_MOST_STEPS = 32  # of the samples, within one cell along one axis
_POLISHED_CELLS, _POLISHING_ROUNDS, _POLISHING_POINTS = 1000, 8, 8
MARGIN = 1.1  # on the largest error that is found, for any that lies between the samples


@dataclass(frozen=True, eq=False)
class Axis:
    points: np.ndarray  # ascending numbers, or the positions of levels
    is_number: bool
    has_gap: bool = False  # after the points comes an entry for a missing value
    is_free: bool = False  # points may be added
    crowding: np.ndarray | None = None  # ascending values, close together where detail may be

    @property
    def size(self) -> int:
        return len(self.points) + self.has_gap

    @property
    def is_interpolated(self) -> bool:
        return self.is_number and len(self.points) > 1

    def at(self, places: np.ndarray) -> np.ndarray:
        values = np.interp(places, np.arange(len(self.points)), self.points)
        return np.where(places > len(self.points) - 1, np.nan, values)

    def samples(self, count: float, fewest_steps: int) -> np.ndarray:
        """About that many places: even steps in each cell, and others by its `crowding`."""
        whole, last = np.arange(self.size, dtype=float), len(self.points) - 1
        if not self.is_interpolated:
            return whole
        steps = int(np.clip(count // (4 * last) * 2, fewest_steps, _MOST_STEPS))
        found = [whole, np.arange(last * steps) / steps]
        if self.crowding is not None and (spare := int(count - last * steps)) > 0:
            along = np.linspace(0, len(self.crowding) - 1, spare)
            values = np.interp(along, np.arange(len(self.crowding)), self.crowding)
            found.append(np.interp(values, self.points, np.arange(last + 1)))
        return np.unique(np.concatenate(found))


@dataclass(frozen=True, eq=False)
class Grid:
    function: Function
    axes: tuple[Axis, ...]
    values: np.ndarray

    @classmethod
    def of(cls, function: Function, axes: Sequence[Axis]) -> Self:
        values = function(every_point(axes)).reshape([axis.size for axis in axes])
        return cls(function, tuple(axes), values)

    def refined(self, tolerance: float, most_rows: int) -> "Grid":
        """With the worst cells halved in turn, until none is over its share of the tolerance."""
        grid, share = self, tolerance / MARGIN / max(sum(a.is_interpolated for a in self.axes), 1)
        free = [j for j, axis in enumerate(self.axes) if axis.is_free and axis.is_interpolated]
        for _ in range(_MOST_HALVINGS):
            errors, axes = {j: grid._errors_along(j) for j in free}, list(grid.axes)
            worst = max((each.max() for each in errors.values()), default=0.0)
            if worst <= 0.98 * share:
                break
            # Where the rows may run out, they go to the worst cells first.
            is_ample = grid.values.size << len(free) <= most_rows
            for j in sorted(free, key=lambda j: -errors[j].max()):
                axis, over = (
                    axes[j],
                    (errors[j] > max(0.98 * share, worst / 4 * (not is_ample))).sum(),
                )
                room = most_rows * axis.size // math.prod(each.size for each in axes) - axis.size
                cells = np.argsort(-errors[j], kind="stable")[: max(min(over, room), 0)]
                axes[j] = replace(axis, points=np.union1d(axis.points, axis.at(cells + 0.5)))
            if math.prod(axis.size for axis in axes) == grid.values.size:
                break
            grid = Grid.of(self.function, axes)
        return grid

    def pruned(self, kept: Sequence[float]) -> "Grid":
        """Without the free points that lie on straight lines, except each axis's `kept` value."""
        axes, values, rounding = list(self.axes), self.values, 1e-13 * abs(self.values).max()
        for j, axis in enumerate(self.axes):
            if axis.is_free and len(x := axis.points) > 2:
                lines = np.moveaxis(values, j, -1).reshape(-1, axis.size)[:, : len(x)]
                shares = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
                between = lines[:, :-2] + shares * (lines[:, 2:] - lines[:, :-2])
                bends = abs(between - lines[:, 1:-1]).max(axis=0) > rounding
                stays = np.r_[True, bends | (x[1:-1] == kept[j]), True]
                axes[j] = replace(axis, points=x[stays])
                values = values.compress([*stays, *[True] * axis.has_gap], axis=j)
        return Grid(self.function, tuple(axes), values)

    def errors(self) -> np.ndarray:
        """For each point, the largest error of interpolating in any cell that it is a corner of."""
        found, shape = np.zeros(self.values.size), self.values.shape
        if not (numbers := [axis for axis in self.axes if axis.is_interpolated]):
            return found.reshape(shape)
        cells = math.prod(axis.size for axis in numbers)
        budget = (
            _SAMPLES if len(numbers) > 1 else min(_SAMPLES, 2 * _LINE_SAMPLES * found.size // cells)
        )
        finer = (budget / found.size) ** (1 / len(numbers))
        lines = [a.samples(finer * a.size, 2 if len(numbers) > 1 else 4) for a in self.axes]
        places = _product(lines)
        sizes = self._misses(places)
        owners = np.arange(found.size).reshape(shape)[*places.astype(np.int64)]
        np.maximum.at(found, owners, sizes)
        peaks = np.flatnonzero(sizes == found[owners])
        peaks = peaks[np.unique(owners[peaks], return_index=True)[1]]
        peaks = peaks[
            np.argsort(-sizes[peaks], kind="stable")[: _POLISHED_CELLS // len(numbers) ** 2]
        ]
        found[owners[peaks]] = self._polished(places[:, peaks], sizes[peaks], lines)
        found = MARGIN * found.reshape(shape) + 1e-13 * abs(self.values).max()
        for j, axis in enumerate(self.axes):
            if axis.is_interpolated:
                own = np.moveaxis(found, j, 0)[: len(axis.points)]
                own[1:] = np.maximum(own[1:], own[:-1])
        return found

    def _errors_along(self, j: int) -> np.ndarray:
        """For each of that axis's cells, on the grid's own lines."""
        axis, lines = self.axes[j], [np.arange(each.size, dtype=float) for each in self.axes]
        is_alone = self.values.size == axis.size
        count = _LINE_SAMPLES if is_alone else _LINE_SAMPLES * axis.size / (4 * self.values.size)
        lines[j] = axis.samples(count, 8 if is_alone else 2)
        places, found = _product(lines), np.zeros(axis.size)
        np.maximum.at(found, places[j].astype(np.int64), self._misses(places))
        return found[: len(axis.points) - 1]

    def _misses(self, places: np.ndarray) -> np.ndarray:
        exact = self.function([axis.at(own) for axis, own in zip(self.axes, places, strict=True)])
        return abs(exact - interpolated(self.values, places))

    def _polished(
        self, places: np.ndarray, sizes: np.ndarray, lines: list[np.ndarray]
    ) -> np.ndarray:
        """The errors after a search around each place, which finds the very edge of a jump."""
        rng, lows, every = (
            np.random.default_rng(0),
            np.floor(places)[..., None],
            np.arange(len(sizes)),
        )
        lasts = np.array([len(axis.points) - 1 if axis.is_number else 0 for axis in self.axes])
        highs = lows + (lows < lasts[:, None, None])
        reach = np.array([np.diff(line).clip(max=0.5).max(initial=0) for line in lines])[
            :, None, None
        ]
        for turn in range(_POLISHING_ROUNDS):
            steps = np.linspace(-1, 1, _POLISHING_POINTS) * np.ones((len(places), 1, 1))
            tried = (places[..., None] + reach / 2.5**turn * rng.permuted(steps, axis=2)).clip(
                lows, highs
            )
            misses = self._misses(tried.reshape(len(places), -1)).reshape(len(sizes), -1)
            best = misses.argmax(axis=1)
            places = np.where(misses[every, best] > sizes, tried[:, every, best], places)
            sizes = np.maximum(sizes, misses[every, best])
        return sizes


def interpolated(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    from scipy import ndimage  # slow to import

    return ndimage.map_coordinates(values, places, order=1, mode="nearest")


def every_point(axes: Sequence[Axis]) -> list[np.ndarray]:
    """A column for each axis, with the last one fastest."""
    return list(_product([axis.at(np.arange(axis.size)) for axis in axes]))


def round_points(low: float, high: float, count: int, unit: float = 1.0) -> np.ndarray:
    """The two ends, and about `count` multiples of a round number of units between them."""
    if low == high:
        return np.array([low])
    power = 10 ** math.floor(math.log10(least := (high - low) / count / unit))
    digit = min((1, 2, 5, 10), key=lambda each: abs(math.log(each * power / least)))
    step = digit * power * unit
    counts = np.arange(math.ceil(low / step + 0.2), math.floor(high / step - 0.2) + 1)
    inner = counts * step if power >= 1 else counts * digit * unit / round(1 / power)
    return np.unique(np.r_[low, inner, high])


def _product(lines: Sequence[np.ndarray]) -> np.ndarray:
    return np.array(np.meshgrid(*lines, indexing="ij")).reshape(len(lines), -1)
