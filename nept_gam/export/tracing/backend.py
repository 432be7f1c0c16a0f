"""The backend that effects are given, so that their own `rows` write the graph."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nept_gam.backends import Array, Piecewise, Rows
from nept_gam.backends.cpu import CpuBackend
from nept_gam.export.tracing.arrays import Traced, apply, filled, traced
from nept_gam.export.tracing.functions import horner, located, looked_up
from nept_gam.export.tracing.graph import ROWS, Node

_MOST_WINDOW_VALUES = 1 << 16  # of a table that repeats each coefficient in all its windows


class _Functions:
    """NumPy, with traced arrays from the functions that are given none to go by."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def zeros(self, shape: Any, dtype: Any = np.float64) -> Traced:
        return filled(shape, 0, dtype)

    def ones(self, shape: Any, dtype: Any = np.float64) -> Traced:
        return filled(shape, 1, dtype)

    def asarray(self, x: Any, dtype: Any = None) -> Traced:
        return traced(x).astype(dtype or traced(x).dtype)

    empty, ascontiguousarray = zeros, asarray


class Tracer(CpuBackend):
    name = "graph"
    xp: Any = _Functions()
    has_values = False
    chunk_bytes = 1 << 60  # the graph makes its own chunks

    def __init__(self) -> None:
        self._polynomials: dict[Node, tuple[Piecewise, Array, Array, Node]] = {}

    def to_device(self, array: np.ndarray) -> Array:
        return traced(array)

    def to_host(self, array: Array) -> Array:
        return array

    def constant(self, array: np.ndarray) -> Array:
        return traced(array)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def piecewise(self, x: Array, pieces: Piecewise) -> Rows:
        piece, t = located(pieces.breaks, x)
        values, start = horner(pieces.coefficients, piece, t), looked_up(pieces.starts, piece)
        self._polynomials[values.node] = pieces, piece, t, start.node
        return Rows.window(values, start, pieces.size)

    def multiply(self, rows: Rows, right: Array) -> Array:
        """A curve's coefficients go into its polynomials, so its basis is never evaluated."""
        right = np.asarray(right)
        if (known := self._polynomials.get(rows.values.node)) is not None:
            pieces, piece, t, start = known
            if rows.start is None or rows.start.node is start:
                firsts = pieces.starts * (rows.start is not None)
                return horner(pieces.coefficients @ right[firsts[:, None] + rows.offsets], piece, t)
        if rows.start is None:
            return rows.values @ right
        if len(rows.offsets) * right.shape[1] > 4 * rows.size:
            return self.expand(rows) @ right
        firsts = np.arange(rows.size - rows.offsets[-1])
        if len(firsts) * len(rows.offsets) * right.shape[1] <= _MOST_WINDOW_VALUES:
            windows = looked_up(right[firsts[:, None] + rows.offsets], rows.start)
        else:
            windows = looked_up(right, self.columns(rows))
        if right.shape[1] == 1:
            return (windows[:, :, 0] * rows.values) @ np.ones((len(rows.offsets), 1))
        return (windows * rows.values[:, :, None]).sum(axis=1)

    def expand(self, rows: Rows) -> Array:
        values = rows.values.astype(np.float64)
        if rows.start is None:
            return values
        inputs = [self.xp.zeros((ROWS, rows.size)), self.columns(rows), values]
        return apply("ScatterElements", inputs, (ROWS, rows.size), np.float64, axis=1)

    def chebyshev(self, points: Sequence[Array], degree: int) -> Array:
        every = itertools.product(range(degree + 1), repeat=len(points))
        series = [[self.xp.ones(ROWS), t] for t in points]
        for own, t in zip(series, points, strict=True):
            while len(own) <= degree:
                own.append(2 * t * own[-1] - own[-2])
        products = [
            math.prod(own[k] for own, k in zip(series, powers, strict=True))
            for powers in every
            if sum(powers) <= degree
        ]
        return np.stack(products).T
