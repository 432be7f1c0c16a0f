"""The compiled row loops of the CPU. Importing this module imports numba.

Each kernel has one signature, so it is compiled once. Arrays are flat and indices unsigned, which
spares numba its checks for negative indices. An empty `start` or `weights` means none.
"""

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types, uint64
from numba.extending import intrinsic

from nept_gam.backends.rows import Array

CAN_COMPILE = not config.DISABLE_JIT
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
_FOUR = ir.VectorType(ir.DoubleType(), 4)


def _kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiled on first use, and cached on disk if that can be done."""
    plain = njit(**_OPTIONS)(function)
    try:
        compiled = njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return plain

    def run(*arguments: Any) -> None:
        nonlocal compiled
        try:
            compiled(*arguments)
        except (OSError, EOFError, UnpicklingError):
            # The cache is full or damaged, and the loop has not begun. Code that was compiled but
            # not saved is still there.
            compiled = compiled if compiled.signatures else plain
            compiled(*arguments)

    return run


@intrinsic
def _add_four(_: Any, out: Any, at: Any, factor: Any, source: Any, first: Any) -> Any:
    """out[at:at + 4] += factor * source[first:first + 4], in one vector instruction.

    numba's vectoriser passes over loops this short.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])
            data = array(context, builder, arguments[position]).data
            return builder.bitcast(builder.gep(data, [arguments[position + 1]]), _FOUR.as_pointer())

        factors = ir.Constant(_FOUR, ir.Undefined)
        for lane in range(4):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        target = address(0)
        term = builder.fmul(factors, builder.load(address(3), align=8), flags=["contract"])
        total = builder.fadd(builder.load(target, align=8), term, flags=["contract"])
        builder.store(total, target, align=8)

    return types.void(out, types.uint64, types.float64, source, types.uint64), generate


@njit(inline="always")
def _add_scaled(out: Array, at: int, factor: float, source: Array, first: int, count: int) -> None:
    """out[at:at + count] += factor * source[first:first + count]."""
    k = uint64(0)
    while k + uint64(4) <= count:
        _add_four(out, at + k, factor, source, first + k)
        k += uint64(4)
    while k < count:
        out[at + k] += factor * source[first + k]
        k += uint64(1)


@_kernel
def piecewise(
    x: Array,
    breaks: Array,
    guide: Array,
    coefficients: Array,
    terms: int,
    starts: Array,
    values: Array,
    start: Array,
) -> None:
    width = uint64(len(values) // max(len(x), 1))
    cells = len(guide) - 2
    per_unit = cells / (breaks[-1] - breaks[0])
    for i in range(len(x)):
        cell = uint64(min(max((x[i] - breaks[0]) * per_unit, 0.0), cells))
        piece, last = uint64(guide[cell]), uint64(guide[cell + uint64(1)])
        while piece < last:
            middle = (piece + last + uint64(1)) >> uint64(1)
            if x[i] >= breaks[middle]:
                piece = middle
            else:
                last = middle - uint64(1)
        t = (x[i] - breaks[piece]) / (breaks[piece + uint64(1)] - breaks[piece])
        start[i] = starts[piece]
        row, first, power = uint64(i) * width, piece * uint64(terms) * width, 1.0
        for _ in range(terms):
            _add_scaled(values, row, power, coefficients, first, width)
            first += width
            power *= t


@_kernel
def outer(count: int, a: Array, b: Array, out: Array) -> None:
    a_width, b_width = uint64(len(a) // count), uint64(len(b) // count)
    for i in range(uint64(count)):
        for j in range(i * a_width, (i + uint64(1)) * a_width):
            _add_scaled(out, j * b_width, a[j], b, i * b_width, b_width)


@_kernel
def multiply(
    values: Array, start: Array, offsets: Array, right: Array, columns: int, out: Array
) -> None:
    width, columns = uint64(len(offsets)), uint64(columns)
    if columns == 1:
        for i in range(uint64(len(start))):
            total = 0.0
            for j in range(width):
                total += values[i * width + j] * right[uint64(start[i] + offsets[j])]
            out[i] = total
        return
    for i in range(uint64(len(start))):
        for j in range(width):
            first = uint64(start[i] + offsets[j]) * columns
            _add_scaled(out, i * columns, values[i * width + j], right, first, columns)


@_kernel
def add_cross(
    a: Array,
    a_start: Array,
    a_offsets: Array,
    b: Array,
    b_start: Array,
    b_runs: Array,
    run: int,
    weights: Array,
    out: Array,
    stride: int,
) -> None:
    """B's columns come in runs of `run`, which begin at `b_runs`."""
    a_width, run = uint64(len(a_offsets)), uint64(run)
    b_width = run * uint64(len(b_runs))
    if a_width == 1 and b_width == 1:  # constants, columns and factors, which meet in many pairs
        for i in range(uint64(len(a))):
            row, column = a_start[i] if len(a_start) else 0, b_start[i] if len(b_start) else 0
            out[uint64(row * stride + column)] += (weights[i] if len(weights) else 1) * a[i] * b[i]
        return
    for i in range(uint64(len(a)) // a_width):
        corner = (a_start[i] * stride if len(a_start) else 0) + (b_start[i] if len(b_start) else 0)
        weight = weights[i] if len(weights) else 1.0
        if b_width == 4 and run == 4:
            for j in range(a_width):
                at = uint64(corner + a_offsets[j] * stride)
                _add_four(out, at, weight * a[i * a_width + j], b, i * uint64(4))
            continue
        if b_width == 16 and run == 4:  # a tensor of two cubic splines; the loop below is unrolled
            for j in range(a_width):
                value, row = weight * a[i * a_width + j], corner + a_offsets[j] * stride
                for r in range(4):
                    _add_four(out, uint64(row + b_runs[r]), value, b, i * b_width + uint64(4 * r))
            continue
        for j in range(a_width):
            value, first = weight * a[i * a_width + j], i * b_width
            for r in range(len(b_runs)):
                at = uint64(corner + a_offsets[j] * stride + b_runs[r])
                _add_scaled(out, at, value, b, first, run)
                first += run


@_kernel
def add_quadratic(
    a: Array,
    a_start: Array,
    a_offsets: Array,
    b: Array,
    b_start: Array,
    b_runs: Array,
    run: int,
    matrix: Array,
    stride: int,
    out: Array,
) -> None:
    a_width, run = uint64(len(a_offsets)), uint64(run)
    b_width = run * uint64(len(b_runs))
    image = np.empty(b_width)
    for i in range(uint64(len(out))):
        corner = (a_start[i] * stride if len(a_start) else 0) + (b_start[i] if len(b_start) else 0)
        total = 0.0
        if b_width == 4 and run == 4:
            first = i * uint64(4)
            for j in range(a_width):
                at = uint64(corner + a_offsets[j] * stride)
                inner = 0.0
                for k in range(4):
                    inner += matrix[at + uint64(k)] * b[first + uint64(k)]
                total += a[i * a_width + j] * inner
            out[i] += total
            continue
        for k in range(b_width):
            image[k] = 0.0
        for j in range(a_width):
            value, first = a[i * a_width + j], uint64(0)
            for r in range(len(b_runs)):
                at = uint64(corner + a_offsets[j] * stride + b_runs[r])
                _add_scaled(image, first, value, matrix, at, run)
                first += run
        for k in range(b_width):
            total += image[k] * b[i * b_width + k]
        out[i] += total
