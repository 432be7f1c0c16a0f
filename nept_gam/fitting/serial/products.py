"""Cross-products of the rows with earlier rows: one pass, unless the sums are very large."""

from collections.abc import Mapping

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.data.keys import WEIGHTS
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.layout import Layout
from nept_gam.design.source import Columns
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
    layout = Layout(blocks, grid.size, backend, paired=True, lagged=True)
    keys = {key for block in blocks.values() for key in block.all_keys} | {WEIGHTS} & {*columns}
    columns = {key: columns[key] for key in keys}
    at_once = max(_ALL_LANES_BYTES // (8 * layout.pair_entries * backend.lanes), 1)
    return [
        product
        for first in range(0, len(distances), at_once)
        for product in _pass(layout, size, columns, grid, distances[first : first + at_once])
    ]


def _pass(
    layout: Layout, size: int, columns: Columns, grid: Grid, distances: np.ndarray
) -> list[np.ndarray]:
    reach, backend, xp, row_of_slot = (
        int(distances[-1]),
        layout.backend,
        layout.backend.xp,
        grid.rows,
    )
    count = grid.size - 2 * reach

    def add(totals: list[list[Array]], own: slice) -> None:
        # An empty slot holds a row of zeros, so that each distance is a plain shift.
        rows = row_of_slot[own.start : own.stop + reach]
        is_full = rows.min() >= 0
        places = slice(int(rows[0]), int(rows[-1]) + 1) if is_full else rows.clip(0)
        chunk = {key: backend.to_device(column[places]) for key, column in columns.items()}
        parts = layout.evaluate(chunk, len(rows))
        if WEIGHTS in chunk or not is_full:
            roots = xp.sqrt(backend.to_device(1.0 * (rows >= 0)) * chunk.get(WEIGHTS, 1.0))
            parts = [part.scaled(roots) for part in parts]
        now = [part.take(slice(reach, None)) for part in parts]
        for distance, outs in zip(distances.tolist(), totals, strict=True):
            before = [part.take(slice(reach - distance, -distance)) for part in parts]
            _add_pairs(layout, now, before, outs)

    def begin() -> list[list[Array]]:
        return [[xp.zeros(pair.length) for pair in layout.pairs] for _ in distances]

    most_lanes = _ALL_LANES_BYTES // (8 * layout.pair_entries * len(distances))
    lanes = fold_chunks(backend, count, 8 * (layout.row_entries + 8), begin, add, most_lanes)
    products = []
    for by_lane in zip(*lanes, strict=True):
        sums = []
        for pair, total, *others in zip(layout.pairs, *by_lane, strict=True):
            for other in others:
                total += other
            if pair.a != pair.b:
                total /= 2
            sums.append(backend.to_host(total))
        products.append(layout.reduce_pairs(sums, np.zeros(size, bool))[0])
    return products


def _add_pairs(layout: Layout, now: list[Rows], before: list[Rows], outs: list[Array]) -> None:
    for pair, out in zip(layout.pairs, outs, strict=True):
        layout.backend.add_cross(now[pair.a], before[pair.b], None, out, pair.stride)
        if pair.a != pair.b:
            layout.backend.add_cross(before[pair.a], now[pair.b], None, out, pair.stride)
