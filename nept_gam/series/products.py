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
    reach, xp, row_of_slot = int(distances[-1]), backend.xp, grid.rows
    count = grid.size - 2 * reach
    layout = Layout(blocks, count, backend, paired=True, lags=len(distances))
    keys = {key for block in blocks.values() for key in block.all_keys} | {WEIGHTS} & {*columns}

    def add(totals: list[list[Array]], own: slice) -> None:
        # An empty slot holds a row of zeros, so that each distance is a plain shift.
        rows = row_of_slot[own.start : own.stop + reach]
        is_full = rows.min() >= 0
        places = slice(int(rows[0]), int(rows[-1]) + 1) if is_full else rows.clip(0)
        chunk = {key: backend.to_device(columns[key][places]) for key in keys}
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
        sums = [
            backend.to_host(sum(same)) / (1 if pair.a == pair.b else 2)
            for pair, *same in zip(layout.pairs, *by_lane, strict=True)
        ]
        products.append(layout.reduce_pairs(sums, np.zeros(size, bool))[0])
    return products


def _add_pairs(layout: Layout, now: list[Rows], before: list[Rows], outs: list[Array]) -> None:
    for pair, out in zip(layout.pairs, outs, strict=True):
        layout.backend.add_cross(now[pair.a], before[pair.b], None, out, pair.stride)
        if pair.a != pair.b:
            layout.backend.add_cross(before[pair.a], now[pair.b], None, out, pair.stride)
