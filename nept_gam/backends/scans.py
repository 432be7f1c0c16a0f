"""Scans of whole columns: in the CPU's threads, or on the device that holds them.

Each step is a few calls on many values, which run without the GIL.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import TypeVar

import numpy as np

from nept_gam.backends.arrays import beside, is_on_device, xp_of
from nept_gam.backends.choice import HOST
from nept_gam.backends.rows import Array

Result = TypeVar("Result")

HOST_STEP = 1 << 17  # rows: they stay in a core's cache, and a call on them outlasts Python's part
_DEVICE_STEP = 1 << 25  # it bounds the temporaries
_SHARE_STEPS = (2, 16)  # for one thread at a time: fewer do not repay it, and more delay Ctrl-C


def steps_of(column: Array) -> list[slice]:
    count, step = len(column), _DEVICE_STEP if is_on_device(column) else HOST_STEP
    return [slice(first, min(first + step, count)) for first in range(0, count or 1, step)]


def scan(
    column: Array, visit: Callable[[slice], Result], join: Callable[[list[Result]], Result]
) -> Result:
    """What `visit` makes of each step along the column, joined in their order."""
    if len(column) <= HOST_STEP:
        return visit(slice(0, len(column)))
    steps, errors = steps_of(column), np.geterr()
    if is_on_device(column):
        return join([visit(rows) for rows in steps])
    size = int(np.clip(len(steps) // (2 * HOST.lanes), *_SHARE_STEPS))

    def share(first: int) -> Result:
        with np.errstate(**errors):  # a new thread has NumPy's defaults
            return join([visit(rows) for rows in steps[first : first + size]])

    return join(HOST.map(share, range(0, len(steps), size)))


def joined(pieces: list[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else xp_of(pieces[0]).concatenate(pieces)


def by_rows(function: Callable[..., Array], *columns: Array) -> Array:
    """A function that treats each row on its own. A column of one value stands for a constant."""
    if all(type(column) is np.ndarray and len(column) <= HOST_STEP for column in columns):
        return function(*columns)
    like = max(columns, key=lambda column: (is_on_device(column), len(column)))
    columns = tuple(beside(like, column) for column in columns)
    if len(steps_of(like)) == 1:
        return function(*columns)

    def part(rows: slice) -> Array:
        return function(*(column if len(column) == 1 else column[rows] for column in columns))

    first = part(slice(0, 1))
    return _filled(xp_of(like).empty((len(like), *first.shape[1:]), first.dtype), part)


def converted(column: Array, dtype: type | np.dtype) -> Array:
    """The column itself if it has that type."""
    return column if column.dtype == dtype else copied(column, dtype)


def copied(column: Array, dtype: type | np.dtype | None = None) -> Array:
    if len(column) <= HOST_STEP:
        return column.copy() if dtype is None else column.astype(dtype)
    return _filled(xp_of(column).empty(column.shape, dtype or column.dtype), column.__getitem__)


def _filled(out: Array, part: Callable[[slice], Array]) -> Array:
    scan(out, lambda rows: out.__setitem__(rows, part(rows)), lambda _: None)
    return out


def looked_up(table: np.ndarray, codes: Array) -> Array:
    table = beside(codes, table)
    return by_rows(lambda some: table[some.astype(np.int64, copy=False)], codes)


def marked(column: Array, marks: Array) -> Array:
    """`column[marks]`."""
    if is_on_device(column) or len(steps := steps_of(column)) == 1:
        return column[marks]
    bounds = [0, *accumulate(int(np.count_nonzero(marks[rows])) for rows in steps)]
    out = np.empty((bounds[-1], *column.shape[1:]), column.dtype)

    def store(rows: slice) -> None:
        step = rows.start // HOST_STEP
        out[bounds[step] : bounds[step + 1]] = column[rows][marks[rows]]

    scan(column, store, lambda _: None)
    return out


def rows_where(test: Callable[[Array], Array], column: Array) -> Array:
    """The positions of the values that pass."""
    xp = xp_of(column)
    return scan(column, lambda rows: xp.flatnonzero(test(column[rows])) + rows.start, joined)


def ends(column: Array) -> tuple[float, float]:
    """The least and the greatest value. Both are NaN if a value is."""
    if len(column) <= HOST_STEP:
        return _ends(column)

    def outermost(found: list[tuple[float, float]]) -> tuple[float, float]:
        return float(np.min(found)), float(np.max(found))

    return scan(column, lambda rows: _ends(column[rows]), outermost)


def _ends(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (math.inf, -math.inf)


def total(function: Callable[..., Array], *columns: Array) -> float:
    """The sum of a function that treats each row on its own."""

    def part(rows: slice) -> float:
        return float(function(*(column[rows] for column in columns)).sum())

    return scan(columns[0], part, _sum)


def _sum(parts: list[float]) -> float:
    return sum(parts)


def average(values: Array, weights: Array | None = None) -> float:
    if weights is None:
        return total(lambda x: x, values) / len(values)
    return total(lambda x, w: x * w, values, weights) / total(lambda w: w, weights)
