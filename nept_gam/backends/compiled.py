"""The CPU with compiled row loops, for data large enough to repay loading them."""

from itertools import pairwise

import numpy as np

from nept_gam.backends import kernels
from nept_gam.backends.cpu import CpuBackend
from nept_gam.backends.rows import Array, Piecewise, Rows

_NO_START = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty(0)


def _flat(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """The one array type that the kernels are compiled for."""
    flat: np.ndarray = np.ascontiguousarray(array, dtype).reshape(-1)
    return flat if flat.flags.writeable else flat.copy()


def _parts(rows: Rows) -> tuple[np.ndarray, ...]:
    """Values, starts, offsets and the offsets of runs. They are kept, as rows meet many pairs."""
    if (parts := rows.__dict__.get("flat")) is None:
        start = _NO_START if rows.start is None else _flat(rows.start, np.int64)
        offsets = _flat(rows.offsets, np.int64)
        parts = rows.__dict__["flat"] = (
            _flat(rows.values),
            start,
            offsets,
            offsets[:: rows.run].copy(),
        )
    return parts


def _pair(a: Rows, b: Rows) -> tuple[object, ...]:
    values, start, _, runs = _parts(b)
    return *_parts(a)[:3], values, start, runs, b.run


def _long_runs(rows: Rows) -> list[tuple[int, slice]]:
    """Stretches of long rows with one start, if matrix products on them would beat the kernel."""
    if rows.start is None or len(rows.offsets) < 12:
        return []
    ends = np.flatnonzero(rows.start[1:] != rows.start[:-1]) + 1
    if len(ends) * 100_000 > len(rows) * len(rows.offsets) ** 2:
        return []
    bounds = [0, *ends.tolist(), len(rows)]
    return [(int(rows.start[first]), slice(first, last)) for first, last in pairwise(bounds)]


def fastest_cpu() -> CpuBackend:
    """With numba's compiler off, NumPy is far quicker than the kernels would be as Python."""
    return CompiledBackend() if kernels.CAN_COMPILE else CpuBackend()


class CompiledBackend(CpuBackend):
    has_kernels = True

    def __reduce__(self) -> tuple[object, ...]:
        """A worker in another process may have its compiler off."""
        return fastest_cpu, ()

    def piecewise(self, x: Array, pieces: Piecewise) -> Rows:
        _, terms, width = pieces.coefficients.shape
        values, start = np.zeros((len(x), width)), np.empty(len(x), np.int64)
        kernels.piecewise(
            _flat(x),
            _flat(pieces.breaks),
            pieces.guide,
            _flat(pieces.coefficients),
            terms,
            _flat(pieces.starts, np.int64),
            values.reshape(-1),
            start,
        )
        return Rows.window(values, start, pieces.size)

    def _outer(self, a: Array, b: Array) -> Array:
        out = np.zeros((len(a), a.shape[1] * b.shape[1]))
        if len(a):
            kernels.outer(len(a), _flat(a), _flat(b), out.reshape(-1))
        return out

    def _local_multiply(self, rows: Rows, right: Array) -> Array:
        out = np.zeros((len(rows), right.shape[1]))
        kernels.multiply(*_parts(rows)[:3], _flat(right), right.shape[1], out.reshape(-1))
        return out

    def _add_local_cross(
        self, a: Rows, b: Rows, weights: Array | None, out: Array, stride: int
    ) -> None:
        if a is b and (runs := _long_runs(a)):
            places = a.offsets[:, None] * stride + a.offsets
            for corner, rows in runs:
                values, own = a.values[rows], None if weights is None else weights[rows]
                out[places + corner * (stride + 1)] += self._dense_cross(values, values, own)
            return
        flat_weights = _NO_WEIGHTS if weights is None else _flat(weights)
        kernels.add_cross(*_pair(a, b), flat_weights, out, stride)

    def _add_local_quadratic(
        self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array
    ) -> None:
        if a is b and (runs := _long_runs(a)):
            places = a.offsets[:, None] * stride + a.offsets
            for corner, rows in runs:
                image = a.values[rows] @ matrix[places + corner * (stride + 1)]
                out[rows] += self._row_dots(image, a.values[rows])
            return
        kernels.add_quadratic(*_pair(a, b), _flat(matrix), stride, out)
