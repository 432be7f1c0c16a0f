"""The compiled row loops of the CPU. Importing this module imports numba.

Each kernel has one signature, so it is compiled once. Arrays are flat and indices unsigned, which
spares numba its checks for negative indices. An empty `start` or `weights` means none.
"""

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, config, njit, types, uint64
from numba.extending import intrinsic

from nept_gam.backends.rows import Array

CAN_COMPILE = not config.DISABLE_JIT
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
_ROWS_A_BLOCK = 2  # on average, to repay clearing it and adding it up
_FOUR = ir.VectorType(ir.DoubleType(), 4)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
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


def _four_at(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """The address of four values, from the array at that position and the index after it."""
    array = context.make_array(signature.args[position])
    data = array(context, builder, arguments[position]).data
    return builder.bitcast(builder.gep(data, [arguments[position + 1]]), _FOUR.as_pointer())


def _four_times(builder: Any, value: Any) -> Any:
    copies = ir.Constant(_FOUR, ir.Undefined)
    for lane in range(4):
        copies = builder.insert_element(copies, value, ir.IntType(32)(lane))
    return copies


def _multiply_add(builder: Any, a: Any, b: Any, address: Any) -> Any:
    term = builder.fmul(a, b, flags=["contract"])
    return builder.fadd(builder.load(address, align=8), term, flags=["contract"])


@intrinsic
def _add_four(_: Any, out: Any, at: Any, factor: Any, source: Any, first: Any) -> Any:
    """out[at:at + 4] += factor * source[first:first + 4], in one vector instruction.

    numba's vectoriser passes over loops this short.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, values = (_four_at(context, builder, signature, arguments, j) for j in (0, 3))
        factors = _four_times(builder, arguments[2])
        total = _multiply_add(builder, factors, builder.load(values, align=8), target)
        builder.store(total, target, align=8)

    return types.void(out, types.uint64, types.float64, source, types.uint64), generate


@intrinsic
def _add_outer(_: Any, out: Any, at: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """out[at + 4 k + m] += a[i + k] * b[j + m] for k and m below 4, with all loads first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first, left, right = (
            _four_at(context, builder, signature, arguments, k) for k in (0, 2, 4)
        )
        left, right = (
            builder.bitcast(left, _FOUR.element.as_pointer()),
            builder.load(right, align=8),
        )
        totals = {}
        for k in map(ir.IntType(64), range(4)):
            factors = _four_times(builder, builder.load(builder.gep(left, [k])))
            target = builder.gep(first, [k])
            totals[target] = _multiply_add(builder, factors, right, target)
        for target, total in totals.items():
            builder.store(total, target, align=8)

    return types.void(out, types.uint64, a, types.uint64, b, types.uint64), generate


@intrinsic
def _set_cubics(_: Any, out: Any, at: Any, t: Any, source: Any, first: Any) -> Any:
    """out[at + j] = Σ_d source[first + 4 d + j] t^d for j and d below 4, by Horner's rule."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, lowest = (_four_at(context, builder, signature, arguments, j) for j in (0, 3))
        terms = [builder.gep(lowest, [ir.IntType(64)(power)]) for power in range(4)]
        ts, total = _four_times(builder, arguments[2]), builder.load(terms.pop(), align=8)
        for term in reversed(terms):
            total = _multiply_add(builder, total, ts, term)
        builder.store(total, target, align=8)

    return types.void(out, types.uint64, types.float64, source, types.uint64), generate


def _reader(kind: Any) -> Any:
    """Makes an array of the `count` values of that kind at an address. Address 0 gives none."""

    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), generate

    return njit(inline="always")(lambda at, count: carray(pointer(at), count * (at != 0)))


_floats, _integers = _reader(types.float64), _reader(types.int64)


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


@kernel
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
        if width == 4 and terms == 4:
            _set_cubics(values, row, t, coefficients, first)
            continue
        for k in range(width):
            values[row + k] = 0.0
        for _ in range(terms):
            _add_scaled(values, row, power, coefficients, first, width)
            first += width
            power *= t


@kernel
def chebyshev(x: Array, y: Array, z: Array, degree: int, out: Array) -> None:
    """An empty `x` or `y` has the constant alone."""
    size, at, one = uint64(degree + 1), uint64(0), uint64(1)
    x_size, y_size = size if len(x) else one, size if len(y) else one
    tx, ty, tz = np.ones(size + one), np.ones(size + one), np.ones(size + one)
    for row in range(uint64(len(z))):
        a, b, c = x[row] if len(x) else 0.0, y[row] if len(y) else 0.0, z[row]
        tx[1], ty[1], tz[1] = a, b, c
        a0, a1, b0, b1, c0, c1 = 1.0, a, 1.0, b, 1.0, c
        for k in range(uint64(2), size):
            a0, a1, b0, b1, c0, c1 = a1, 2 * a * a1 - a0, b1, 2 * b * b1 - b0, c1, 2 * c * c1 - c0
            tx[k], ty[k], tz[k] = a1, b1, c1
        for i in range(x_size):
            for j in range(min(y_size, size - i)):
                factor, k = tx[i] * ty[j], uint64(0)
                while k < size - i - j:
                    out[at] = factor * tz[k]
                    at, k = at + one, k + one


@kernel
def outer(count: int, a: Array, b: Array, out: Array) -> None:
    a_width, b_width = uint64(len(a) // count), uint64(len(b) // count)
    for i in range(uint64(count)):
        for j in range(i * a_width, (i + uint64(1)) * a_width):
            _add_scaled(out, j * b_width, a[j], b, i * b_width, b_width)


@kernel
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


@kernel
def add_crosses(jobs: Array, count: int) -> None:
    """One call serves any number of pairs of `count` rows, and holds no GIL between them.

    A job is `Rows.addresses` of A and of B, the addresses of the weights and `out`, and the stride.
    """
    for j in range(len(jobs)):
        a_at, a_starts_at, a_offsets_at, _, a_width, a_run, a_size = jobs[j, :7]
        b_at, b_starts_at, _, b_runs_at, b_width, b_run, b_size = jobs[j, 7:14]
        a, a_start = _floats(a_at, count * a_width), _integers(a_starts_at, count)
        b, b_start = _floats(b_at, count * b_width), _integers(b_starts_at, count)
        weights, out, stride = _floats(jobs[j, 14], count), _floats(jobs[j, 15], 1), jobs[j, 16]
        is_own = a_starts_at == b_starts_at
        step, moves = a_width if is_own else a_size, a_start[:0] if is_own else a_start
        is_spline = b_width == 4 and b_run == 4 and b_starts_at != 0
        if is_spline and a_run == a_width <= 4 and b_size * step * _ROWS_A_BLOCK <= count:
            # Rows add to overlapping places in `out`, which stalls the processor. Blocks do not.
            sums = _aligned_zeros(b_size * step * 4)
            if a_width == 1:
                _add_to_blocks(a, moves, 1, b, b_start, weights, sums, step)
            elif a_width == 2:
                _add_to_blocks(a, moves, 2, b, b_start, weights, sums, step)
            elif a_width == 4 and len(moves) and not len(weights):
                _add_spline_pairs(a, moves, b, b_start, sums, step)
            elif a_width == 4:
                _add_to_blocks(a, moves, 4, b, b_start, weights, sums, step)
            else:
                _add_to_blocks(a, moves, a_width, b, b_start, weights, sums, step)
            for column in range(b_size - 3):
                for k in range(step):
                    at, first = (column * is_own + k) * stride + column, 4 * (column * step + k)
                    _add_four(out, uint64(at), 1.0, sums, uint64(first))
        else:
            a_offsets, b_runs = (
                _integers(a_offsets_at, a_width),
                _integers(b_runs_at, b_width // b_run),
            )
            _add_cross(a, a_start, a_offsets, b, b_start, b_runs, b_run, weights, out, stride)


@njit(inline="always")
def _aligned_zeros(count: int) -> Array:
    """They start where a line of the cache does."""
    zeros = np.zeros(count + 8)
    return zeros[-np.int64(zeros.ctypes.data) // 8 % 8 :]


@njit(inline="always")
def _add_to_blocks(
    a: Array,
    a_start: Array,
    width: int,
    b: Array,
    b_start: Array,
    weights: Array,
    sums: Array,
    step: int,
) -> None:
    """A block has four sums, for a start of B and one of `step` columns of A.

    A constant width unrolls the loop.
    """
    for i in range(uint64(len(b_start))):
        block = uint64(b_start[i] * step + (a_start[i] if len(a_start) else 0))
        weight = weights[i] if len(weights) else 1.0
        for j in range(width):
            value = weight * a[i * uint64(width) + uint64(j)]
            _add_four(sums, (block + uint64(j)) * uint64(4), value, b, i * uint64(4))


@njit(**_OPTIONS)
def _add_spline_pairs(
    a: Array, a_start: Array, b: Array, b_start: Array, sums: Array, step: int
) -> None:
    """The commonest case of `_add_to_blocks`. A row's place is found while the last is added."""
    last, four, following = uint64(len(b_start) - 1), uint64(4), b_start[0] * step + a_start[0]
    for i in range(uint64(len(b_start))):
        at, ahead = uint64(following) * four, min(i + uint64(1), last)
        following = b_start[ahead] * step + a_start[ahead]
        _add_outer(sums, at, a, i * four, b, i * four)


@njit(**_OPTIONS)
def _add_cross(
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


@kernel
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
