"""A network's partial dependence on some of its inputs, as a linear map of its coefficients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeAlias

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST, Backend, Rows
from nept_gam.data import Schema, read_table
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.main_effects import origin
from nept_gam.design.mixing import Mixing
from nept_gam.design.profile import Levels, Polynomials
from nept_gam.design.source import Columns

FullAxis: TypeAlias = Polynomials | Levels

_SIZES = (12, 40, 160)  # tried in turn, so that the many slow inputs of a large network cost little
_TAIL = 0.01  # what a series may leave out, in standard errors of the mean of all the rows
_RIDGE = 1e-6  # of the calibration, relative to a typical row; it keeps the weights near equal


class Averager:
    """Averages over `background`, whose `weights` make it stand for all the fitted rows."""

    def __init__(self, background: Columns, schema: Schema, backend: Backend) -> None:
        self.background, self.schema, self.backend = background, schema, backend
        self.count = len(next(iter(background.values())))
        self.weights = np.full(self.count, 1 / self.count)

    def calibrate(self, features: np.ndarray) -> None:
        """Weight the rows so that `features`, which average zero over all the rows, do so here.

        The weights are 1/m - F (F'F + εI)⁻¹ f, for the features' means f here and F less those.
        What is averaged later lies near the span of the features, so most of its error goes too.
        """
        means = features.mean(axis=0)
        centred = features - means
        kernel = centred @ centred.T
        kernel[np.diag_indices(self.count)] += _RIDGE * np.trace(kernel) / self.count + 1e-300
        shift = scipy.linalg.solve(kernel, centred @ means, assume_a="sym")
        self.weights = self.weights - (shift - shift.mean())

    def dependence(
        self, blocks: Mapping[int, Block], mixing: Mixing, axes: Sequence[FullAxis]
    ) -> np.ndarray:
        """Each column's mean over the rows as a series along the axes: (*sizes, columns)."""
        grids = np.meshgrid(*(axis.nodes() for axis in axes), indexing="ij")
        fixed: dict[str, np.ndarray] = {}
        for axis, grid in zip(axes, grids, strict=True):
            fixed |= self._with_functions(axis.keys[0], grid.ravel())
        raw = np.zeros((mixing.raw_size, grids[0].size))
        for first, block in blocks.items():
            raw[first : first + block.count] = self._means(block, fixed)
        series = mixing.reduce(raw).T.reshape(*grids[0].shape, -1)
        for place, axis in enumerate(axes):
            series = along(np.linalg.inv(axis.values([axis.nodes()], HOST)), series, place)
        return series

    def resolved(
        self, blocks: Mapping[int, Block], mixing: Mixing, axis: Polynomials, variances: np.ndarray
    ) -> Polynomials:
        """The axis with enough polynomials for coefficients of these prior `variances`.

        They are in units of the variance of the mean of all the rows.
        """
        for size in _SIZES:
            tails = self.dependence(blocks, mixing, [replace(axis, size=size)]) ** 2 @ variances
            needed = int((np.cumsum(tails[::-1]) > _TAIL**2).sum())
            if needed < size - 1:
                break
        return replace(axis, size=max(needed, 2))

    def _with_functions(self, key: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """These values of a variable and, if that is a plain column, of the functions of it."""
        variable, variables = self.schema.variables[key], self.schema.variables
        name = origin(variable)
        others = [k for k in self.background if k != key and origin(variables[k]) == name]
        others = [k for k in others if variables[k].levels is None]
        if not others or variable.levels or variable.expression.operation != "column":
            return {key: values}
        frame = self.schema.encode(read_table({name: variable.decode(values)}), others)
        return {key: values, **frame.columns}

    def _means(self, block: Block, fixed: Mapping[str, np.ndarray]) -> np.ndarray:
        """The weighted mean of the block's raw columns at each node, or once for them all."""
        backend, nodes = self.backend, len(next(iter(fixed.values())))
        count = self.count if set(block.all_keys) - fixed.keys() else 1
        weights, size = self.weights if count > 1 else np.ones(1), block.pattern.size
        if not fixed.keys() & set(block.all_keys):
            nodes = 1

        def add(sums: np.ndarray, pairs: slice) -> None:
            node, row = np.divmod(np.arange(pairs.start, pairs.stop), count)
            columns = {
                key: backend.to_device(fixed[key][node] if key in fixed else column[row])
                for key, column in self.background.items()
                if key in block.all_keys
            }
            rows = block.rows(columns, len(node), backend)
            first, reached = node[0], node[-1] - node[0] + 1
            left = (node[:, None] == first + np.arange(reached)) * weights[row, None]
            out = backend.xp.zeros(reached * size)
            rows = replace(rows, values=rows.values.astype(np.float64, copy=False))
            backend.add_cross(Rows.dense(backend.to_device(left)), rows, None, out, size)
            sums[first : first + reached] += backend.to_host(out).reshape(reached, size)

        row_bytes = 8 * (len(block.pattern.offsets) + math.ceil(1024 / count))
        lanes = fold_chunks(backend, nodes * count, row_bytes, lambda: np.zeros((nodes, size)), add)
        return block.reduce(reduce(np.add, lanes).T)


def along(matrix: np.ndarray, array: np.ndarray, axis: int) -> np.ndarray:
    """The matrix applied to one axis of the array."""
    return np.moveaxis(np.tensordot(matrix, array, (1, axis)), 0, axis)
