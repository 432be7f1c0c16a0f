"""A network's partial dependence on some of its inputs, as a linear map of its coefficients.

The mean over all the fitted rows is taken over a few, with weights that make up for the rest.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from nept_gam.backends import HOST, Backend, Rows
from nept_gam.data import Schema, read_table
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.main_effects import origin
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.profile import Levels, Polynomials
from nept_gam.design.source import Columns

FullAxis: TypeAlias = Polynomials | Levels

_SIZES = (10, 32, 128)  # tried in turn, so that the many slow inputs of a large network cost little
_PROBED_ROWS = 3  # a network is about as rough along an input on any row
_TAIL = 0.05  # what a series may leave out, in standard errors of the mean of all the rows
_SAMPLING_ERROR = 0.6  # likewise; a curve's own standard error is three or more of those
_COUNTS = (64, 160, 400, 1000, 2500, 6000)  # of rows, tried in turn
_MOST_FEATURES = 1024  # on more rows than that, since the weights cost the cube of the fewer
_RIDGES = np.geomspace(1e-10, 1e2, 13)  # relative to the largest eigenvalue; less shows rounding
_TRIED_QUANTILES = np.array([0.1, 0.45, 0.85])  # uneven, so that no symmetry hides a change


@dataclass(frozen=True, eq=False)
class Function:
    """A function of the rows: some columns of a design, times their coefficients."""

    blocks: Mapping[int, Block]
    to_raw: ColumnMap
    beta: np.ndarray


class _Calibration:
    """Weights under which `features`, whose mean over all the rows is zero, have that mean here.

    They are 1/m - F (F'F + εI)⁻¹ f, where f is the features' mean on these m rows and F is the
    features less f. A weighted mean is then off only by what a ridge regression on F leaves.
    """

    def __init__(self, features: np.ndarray) -> None:
        features = features[:, :_MOST_FEATURES] if len(features) > _MOST_FEATURES else features
        means = features.mean(axis=0)
        F = features - means
        is_short = F.shape[1] > len(F)
        values, vectors = np.linalg.eigh(F @ F.T if is_short else F.T @ F)
        kept = values > 1e-14 * values[-1]
        self.values, vectors = values[kept], vectors[:, kept]
        self.vectors = vectors if is_short else F @ vectors / np.sqrt(self.values)
        self.pull = (F @ means) @ vectors if is_short else means @ vectors * np.sqrt(self.values)

    def weights(self, targets: np.ndarray) -> tuple[np.ndarray, float]:
        """With the ε that best predicts `targets` on a row left out, and its mean squared error."""
        count, targets = len(targets), targets - targets.mean(axis=0)
        ridges = _RIDGES * self.values.max(initial=1e-300)
        shrinkage = self.values[:, None] / (self.values[:, None] + ridges)
        spare = np.maximum(1 - 1 / count - self.vectors**2 @ shrinkage, 1e-12)
        errors = np.zeros(len(ridges))
        for target in targets.T:
            fitted = self.vectors @ (shrinkage * (target @ self.vectors)[:, None])
            errors += np.mean(((target[:, None] - fitted) / spare) ** 2, axis=0)
        # Near ties are blended, so that rounding cannot choose among them.
        merits = ((errors.min() + 1e-300) / (errors + 1e-300)) ** 20
        shift = self.vectors @ (self.pull * ((1 / (self.values[:, None] + ridges)) @ merits))
        shift /= merits.sum()
        return 1 / count - (shift - shift.mean()), errors.min() / targets.shape[1]


class Averager:
    """Averages over `total` rows, of which `sample` is a fair sample in a random order."""

    def __init__(
        self,
        sample: Columns,
        total: int,
        features: Callable[[Columns, int], np.ndarray],
        noise: float,
        schema: Schema,
        backend: Backend,
    ) -> None:
        """`features` have mean zero over all the rows. `noise` is the variance of the mean fit."""
        self.sample, self.total, self.features, self.noise = sample, total, features, noise
        self.schema, self.backend = schema, backend
        self._calibrations: dict[int, _Calibration] = {}

    def resolved(self, function: Function, axis: Polynomials, variances: np.ndarray) -> Polynomials:
        """The axis with enough polynomials for coefficients of these prior `variances`."""
        count = min(_PROBED_ROWS, self.total)
        for size in _SIZES:
            series = self._series(function, [replace(axis, size=size)], np.full(count, 1 / count))
            needed = int((np.cumsum(series[::-1] ** 2 @ variances) > _TAIL**2 * self.noise).sum())
            if needed < size - 1:
                break
        return replace(axis, size=max(needed, 2))

    def dependence(
        self, function: Function, axes: Sequence[FullAxis], least: float, most: float
    ) -> np.ndarray:
        """Each column's mean over the rows, as a series along the axes: (*sizes, columns).

        It evaluates the function from `least` to `most` times, adding rows while their error shows.
        """
        if len(axes) > 1 or isinstance(axes[0], Levels) or axes[0].size <= _SIZES[1]:
            return self._series(function, axes, self._weights(function, axes, least, most))
        # Rows differ most in the first terms of a long series, so those get most of the rows.
        first = [replace(axes[0], size=max(axes[0].size // 4, _SIZES[0]))]
        few = self._weights(function, axes, 0, 0, _COUNTS[:1])
        series = self._series(function, axes, few)
        rough = np.tensordot(axes[0].values([first[0].nodes()], HOST), series, 1)
        series[: first[0].size] -= np.linalg.solve(first[0].values([first[0].nodes()], HOST), rough)
        many = self._weights(function, first, least, most)
        series[: first[0].size] += self._series(function, first, many)
        return series

    def _weights(
        self,
        function: Function,
        axes: Sequence[FullAxis],
        least: float,
        most: float,
        counts: Sequence[int] = _COUNTS,
    ) -> np.ndarray:
        nodes = math.prod(axis.size for axis in axes)
        counts = [count for count in counts if count <= max(most / nodes, _COUNTS[1])]
        for count in counts[max(sum(count * nodes <= least for count in counts) - 1, 0) :]:
            if count >= self.total:
                weights = np.full(self.total, 1 / self.total)
                break
            if count not in self._calibrations:
                rows = {key: column[:count] for key, column in self.sample.items()}
                self._calibrations[count] = _Calibration(self.features(rows, count))
            weights, error = self._calibrations[count].weights(self._changes(function, axes, count))
            if error * (1 / count - 1 / self.total) <= _SAMPLING_ERROR**2 * self.noise:
                break
        return weights

    def _changes(self, function: Function, axes: Sequence[FullAxis], count: int) -> np.ndarray:
        """How the fitted function changes, on each row, among a few usual values of the axes."""
        points = len(_TRIED_QUANTILES)
        columns = {key: np.concatenate([x[:count]] * points) for key, x in self.sample.items()}
        for turn, axis in enumerate(axes):
            distinct = np.unique(self.sample[axis.keys[0]][: _COUNTS[-1]])
            tried = distinct[(np.roll(_TRIED_QUANTILES, turn) * len(distinct)).astype(int)]
            columns |= self._with_functions(axis.keys[0], np.repeat(tried, count))
        matrix = ModelMatrix(
            function.blocks, function.to_raw, columns, points * count, self.backend, paired=False
        )
        values = matrix.evaluate(function.beta)[0].reshape(points, count)
        return (values - values.mean(axis=0)).T

    def _series(
        self, function: Function, axes: Sequence[FullAxis], weights: np.ndarray
    ) -> np.ndarray:
        grids = np.meshgrid(*(axis.nodes() for axis in axes), indexing="ij")
        fixed: dict[str, np.ndarray] = {}
        for axis, grid in zip(axes, grids, strict=True):
            fixed |= self._with_functions(axis.keys[0], grid.ravel())
        raw = np.zeros((function.to_raw.raw_size, grids[0].size))
        for first, block in function.blocks.items():
            raw[first : first + block.count] = self._means(block, fixed, weights)
        series = function.to_raw.reduce(raw).T.reshape(*grids[0].shape, -1)
        for place, axis in enumerate(axes):
            series = along(np.linalg.inv(axis.values([axis.nodes()], HOST)), series, place)
        return series

    def _with_functions(self, key: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """These values of a variable and, if it is a column of numbers, of the functions of it."""
        variable, variables = self.schema.variables[key], self.schema.variables
        name = origin(variable)
        others = [k for k in self.sample if k != key and origin(variables[k]) == name]
        others = [k for k in others if variables[k].levels is None]
        if not others or variable.levels or variable.expression.operation != "column":
            return {key: values} | {flag: np.zeros(len(values)) for flag in variable.flags}
        frame = self.schema.encode(read_table({name: variable.decode(values)}), others)
        return {key: values, **frame.columns}

    def _means(self, block: Block, fixed: Columns, weights: np.ndarray) -> np.ndarray:
        """The weighted mean of the block's raw columns at each node, or once for them all."""
        backend, size, keys = self.backend, block.pattern.size, set(block.all_keys)
        weights = weights if keys - fixed.keys() else np.ones(1)
        nodes = len(next(iter(fixed.values()))) if keys & fixed.keys() else 1

        def add(sums: np.ndarray, pairs: slice) -> None:
            node, row = np.divmod(np.arange(pairs.start, pairs.stop), len(weights))
            columns = {
                key: backend.to_device(fixed[key][node] if key in fixed else self.sample[key][row])
                for key in keys
            }
            rows = block.rows(columns, len(node), backend)
            rows = replace(rows, values=rows.values.astype(np.float64, copy=False))
            reached = np.arange(node[0], node[-1] + 1)
            left = backend.to_device((node[:, None] == reached) * weights[row, None])
            out = backend.xp.zeros(len(reached) * size)
            backend.add_cross(Rows.dense(left), rows, None, out, size)
            sums[reached] += backend.to_host(out).reshape(len(reached), size)

        row_bytes = 8 * (len(block.pattern.offsets) + nodes)
        count = nodes * len(weights)
        lanes = fold_chunks(backend, count, row_bytes, lambda: np.zeros((nodes, size)), add)
        return block.reduce(reduce(np.add, lanes).T)


def along(matrix: np.ndarray, array: np.ndarray, axis: int) -> np.ndarray:
    """The matrix applied to one axis of the array."""
    return np.moveaxis(np.tensordot(matrix, array, (1, axis)), 0, axis)
