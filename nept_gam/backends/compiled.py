"""The CPU with compiled row loops, for data large enough to repay loading them."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from nept_gam.backends import kernels
from nept_gam.backends.base import LONG_ROW
from nept_gam.backends.cpu import CpuBackend
from nept_gam.backends.rows import Array, Cross, Piecewise, Rows, flattened

_SHORT_ROW_BYTES = 2048  # those of a network's layers are longer, and should stay in the cache
# Python takes a tenth of a spline's pass at the first size, and under half that at the second.
_LONG_CHUNK_BYTES = 16 << 20, 64 << 20
_LONGEST_CHUNKS_A_SHARE = 4  # so the chunks in hand never take much memory beside the table
_LEAST_RUN_WIDTH = 12  # values a row; on fewer, BLAS is no quicker than the kernel
_PRODUCTS_A_RUN = 100_000  # on average, to repay a run's calls from Python


def _pair(a: Rows, b: Rows) -> tuple[object, ...]:
    values, start, _, runs = b.flat
    return *a.flat[:3], values, start, runs, b.run


def _long_runs(rows: Rows, stride: int) -> Iterator[tuple[slice, np.ndarray]] | None:
    """Stretches of long rows with one start, each with its places in their flat cross-product.

    None unless matrix products on them would beat the kernel.
    """
    if (start := rows.start) is None or len(rows.offsets) < _LEAST_RUN_WIDTH:
        return None
    ends = np.flatnonzero(start[1:] != start[:-1]) + 1
    if len(ends) * _PRODUCTS_A_RUN > len(rows) * len(rows.offsets) ** 2:
        return None
    places, bounds = rows.offsets[:, None] * stride + rows.offsets, [0, *ends.tolist(), len(rows)]
    return ((slice(a, b), places + start[a] * (stride + 1)) for a, b in pairwise(bounds))


def _is_short(a: Rows, b: Rows) -> bool:
    """Whether no matrix product could beat the kernel on them."""
    width = min(len(a.offsets), len(b.offsets))
    is_local = a.start is not None or b.start is not None
    return is_local and width < (_LEAST_RUN_WIDTH if a is b else LONG_ROW)


def _scatter(crosses: Sequence[Cross]) -> None:
    jobs, alive = [], []
    for a, b, weights, out, stride in crosses:
        assert out.dtype == np.float64 and out.flags.c_contiguous
        alive.append(None if weights is None else np.ascontiguousarray(weights, np.float64))
        place = 0 if alive[-1] is None else alive[-1].ctypes.data
        jobs.append((*a.addresses, *b.addresses, place, out.ctypes.data, stride))
    kernels.add_crosses(np.array(jobs, np.int64), len(crosses[0].a))


# glibc returns each chunk's memory to the system, and faults it in again for the next, until a
# larger block has been freed (mallopt(3), M_MMAP_THRESHOLD). This one is never touched.
np.empty(31 << 20, np.uint8)


def fastest_cpu() -> CpuBackend:
    """With numba's compiler off, NumPy is far quicker than the kernels would be as Python."""
    return CompiledBackend() if kernels.CAN_COMPILE else CpuBackend()


class CompiledBackend(CpuBackend):
    has_kernels = True

    def __reduce__(self) -> tuple[object, ...]:
        """A worker in another process may have its compiler off."""
        return fastest_cpu, ()

    def chunk_rows(self, row_bytes: int, count: int) -> int:
        """Short rows are done so soon that threads would queue for the GIL between small chunks."""
        usual = super().chunk_rows(row_bytes, count)
        if row_bytes > _SHORT_ROW_BYTES:
            return usual
        share, (long, longest) = -(-count // self.lanes), _LONG_CHUNK_BYTES
        most = min(max(share * row_bytes // _LONGEST_CHUNKS_A_SHARE, long), longest)
        return min(max(usual, share), most // row_bytes)

    def piecewise(self, x: Array, pieces: Piecewise) -> Rows:
        _, terms, width = pieces.coefficients.shape
        values, start = np.empty((len(x), width)), np.empty(len(x), np.int64)
        kernels.piecewise(
            flattened(x),
            flattened(pieces.breaks),
            pieces.guide,
            flattened(pieces.coefficients),
            terms,
            flattened(pieces.starts, np.int64),
            values.reshape(-1),
            start,
        )
        return Rows.window(values, start, pieces.size)

    def chebyshev(self, points: Sequence[Array], degree: int) -> Array:
        values = np.empty((len(points[0]), math.comb(degree + len(points), degree)))
        x, y, z = [np.empty(0)] * (3 - len(points)) + [flattened(each) for each in points]
        kernels.chebyshev(x, y, z, degree, values.reshape(-1))
        return values

    def _outer(self, a: Array, b: Array) -> Array:
        out = np.zeros((len(a), a.shape[1] * b.shape[1]))
        if len(a):
            kernels.outer(len(a), flattened(a), flattened(b), out.reshape(-1))
        return out

    def _local_multiply(self, rows: Rows, right: Array) -> Array:
        out = np.zeros((len(rows), right.shape[1]))
        kernels.multiply(*rows.flat[:3], flattened(right), right.shape[1], out.reshape(-1))
        return out

    def add_crosses(self, crosses: Sequence[Cross]) -> None:
        short = []
        for cross in crosses:
            if _is_short(cross.a, cross.b):
                short.append(cross)
            else:
                self.add_cross(*cross)
        if short:
            _scatter(short)

    def _add_local_cross(
        self, a: Rows, b: Rows, weights: Array | None, out: Array, stride: int
    ) -> None:
        if a is b and (runs := _long_runs(a, stride)):
            for rows, places in runs:
                values, own = a.values[rows], None if weights is None else weights[rows]
                out[places] += self._dense_cross(values, values, own)
            return
        _scatter([Cross(a, b, weights, out, stride)])

    def _add_local_quadratic(
        self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array
    ) -> None:
        if a is b and (runs := _long_runs(a, stride)):
            for rows, places in runs:
                image = a.values[rows] @ matrix[places]
                out[rows] += self._row_dots(image, a.values[rows])
            return
        kernels.add_quadratic(*_pair(a, b), flattened(matrix), stride, out)
