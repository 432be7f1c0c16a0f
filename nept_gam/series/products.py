"""Cross-products of the rows with earlier rows, all from one pass."""

from collections.abc import Mapping

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.layout import Layout
from nept_gam.design.source import Columns
from nept_gam.fitting.likelihood import WEIGHTS
from nept_gam.series.timeline import Grid

_ALL_LANES_BYTES = 500 << 20


def lagged_products(
    blocks: Mapping[int, Block],
    size: int,
    columns: Columns,
    grid: Grid,
    distances: np.ndarray,
    backend: Backend,
) -> list[np.ndarray]:
    """For each distance d, the symmetric part of Σ x[t] x[t - d]' over the `size` raw columns.

    `columns` are in the grid's order. Each row is scaled by the root of its weight.
    """
    count, reach, xp = len(grid.slots), int(distances[-1]), backend.xp
    layout = Layout(blocks, count, backend, paired=True, lags=len(distances))
    keys = {key for block in blocks.values() for key in block.all_keys} | {WEIGHTS} & {*columns}
    row_of_slot = grid.rows

    def add(totals: list[list[Array]], own: slice) -> None:
        rows = slice(max(own.start - reach, 0), own.stop)
        chunk = {key: backend.load(columns[key], rows) for key in keys}
        parts = layout.evaluate(chunk, rows.stop - rows.start)
        if WEIGHTS in chunk:
            parts = [part.scaled(xp.sqrt(chunk[WEIGHTS])) for part in parts]
        for distance, outs in zip(distances.tolist(), totals, strict=True):
            now, before = _partners(grid.slots, row_of_slot, own, rows.start, distance, backend)
            _add_pairs(layout, [p.take(now) for p in parts], [p.take(before) for p in parts], outs)

    def begin() -> list[list[Array]]:
        return [[xp.zeros(pair.length) for pair in layout.pairs] for _ in distances]

    most_lanes = _ALL_LANES_BYTES // (8 * layout.pair_entries * len(distances))
    lanes = fold_chunks(backend, count, 8 * (layout.row_entries + 8), begin, add, most_lanes)
    products = []
    for by_lane in zip(*lanes, strict=True):
        sums = [
            backend.to_host(sum(same)) / (1 if pair.a == pair.b else 2)
            for pair, *same in zip(layout.pairs, *by_lane, strict=True)
        ]
        products.append(layout.reduce_pairs(sums, np.zeros(size, bool))[0])
    return products


def _partners(
    slots: np.ndarray, row_of: np.ndarray, own: slice, first: int, distance: int, backend: Backend
) -> tuple[Array, Array]:
    """Those of `own` with a row `distance` slots back, and that row, counted from `first`."""
    low = own.start - distance
    if low >= 0 and slots[own.stop - 1] - slots[low] == own.stop - 1 - low:
        return slice(own.start - first, None), slice(low - first, own.stop - distance - first)
    before = row_of[slots[own] - distance]
    now = np.flatnonzero(before >= 0)
    return backend.to_device(now + own.start - first), backend.to_device(before[now] - first)


def _add_pairs(layout: Layout, now: list[Rows], before: list[Rows], outs: list[Array]) -> None:
    if not len(now[0]):
        return
    for pair, out in zip(layout.pairs, outs, strict=True):
        layout.backend.add_cross(now[pair.a], before[pair.b], None, out, pair.stride)
        if pair.a != pair.b:
            layout.backend.add_cross(before[pair.a], now[pair.b], None, out, pair.stride)
