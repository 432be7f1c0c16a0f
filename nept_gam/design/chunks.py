"""Dealing rows out to threads, a chunk at a time."""

import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from nept_gam.backends import Backend

Total = TypeVar("Total")

_CHUNK_ROWS = (1024, 1 << 22)  # fewer spend their time in Python; more gain nothing
_LARGEST_CHUNK_BYTES = 1 << 25  # of rows so long that the least number of them would be too much


def fold_chunks(
    backend: Backend,
    count: int,
    row_bytes: int,
    begin: Callable[[], Total],
    add: Callable[[Total, slice], None],
    most_lanes: int = 1 << 10,
    least_rows: int = _CHUNK_ROWS[0],
) -> list[Total]:
    """Add every chunk of `count` rows to one of a few totals, which are filled side by side.

    Chunks are dealt out in a fixed order, so the same input always gives the same rounding.
    A device that runs out of memory starts again from `begin`, with smaller chunks.
    """
    return backend.within_memory(
        lambda: _fold(backend, count, row_bytes, begin, add, most_lanes, least_rows), in_chunks=True
    )


def _fold(
    backend: Backend,
    count: int,
    row_bytes: int,
    begin: Callable[[], Total],
    add: Callable[[Total, slice], None],
    most_lanes: int,
    least_rows: int,
) -> list[Total]:
    least = min(least_rows, 1 + _LARGEST_CHUNK_BYTES // row_bytes)
    step = int(min(max(backend.chunk_rows(row_bytes, count), least), _CHUNK_ROWS[1]))
    pieces = -(-count // step)
    lanes = 1 if pieces <= 1 else max(1, min(backend.lanes, pieces, most_lanes))
    pieces = -(-pieces // lanes) * lanes
    stopped = threading.Event()

    def run(lane: int) -> Total:
        total = begin()
        with np.errstate(all="ignore"):
            for piece in range(lane, pieces, lanes):
                if stopped.is_set():
                    break
                add(total, slice(count * piece // pieces, count * (piece + 1) // pieces))
        return total

    return backend.map(run, range(lanes), stopped.set)
