"""Cross-products of the rows with earlier rows: one pass, unless the sums are very large."""

from collections.abc import Mapping

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.gram import Gram
from nept_gam.design.layout import Layout
from nept_gam.design.matrix import ALL_LANES_BYTES, wide_columns
from nept_gam.design.predictors import Predictors
from nept_gam.design.source import Columns
from nept_gam.series.timeline import Grid


def lagged_products(
    blocks: Mapping[int, Block],
    predictors: Predictors,
    columns: Columns,
    scalings: np.ndarray | None,
    grid: Grid,
    distances: np.ndarray,
    backend: Backend,
) -> list[Gram]:
    """For each distance d > 0, the narrow rows of the symmetric part of Σ x[t] x[t - d]'.

    x[t] has the raw columns of the blocks, each times its predictor's entry in `scalings`, (K, n).
    One predictor may have none. The rows are in the grid's order.
    """
    layout = Layout(blocks, grid.size, backend, True, predictors, lagged=True)
    columns = {key: columns[key] for block in blocks.values() for key in block.all_keys}
    at_once = max(ALL_LANES_BYTES // (8 * layout.pair_entries * backend.lanes), 1)
    is_wide, products = wide_columns(blocks, max(at + b.count for at, b in blocks.items())), []
    for some in np.array_split(distances, range(at_once, len(distances), at_once)):
        for sums in _pass(layout, columns, scalings, grid, some):
            products.append(Gram(is_wide, *layout.reduce_pairs(sums, is_wide), None))
    return products


def _pass(
    layout: Layout, columns: Columns, scalings: np.ndarray | None, grid: Grid, distances: np.ndarray
) -> list[list[np.ndarray]]:
    """For each distance, the sums of each of the layout's pairs."""
    reach, backend, row_of_slot = int(distances[-1]), layout.backend, grid.rows

    def add(totals: list[list[Array]], own: slice) -> None:
        # An empty slot holds a row of zeros, so that each distance is a plain shift.
        rows = row_of_slot[own.start : own.stop + reach]
        is_full = rows.min() >= 0
        places = slice(int(rows[0]), int(rows[-1]) + 1) if is_full else rows.clip(0)
        chunk = {key: backend.to_device(column[places]) for key, column in columns.items()}
        parts = layout.evaluate(chunk, len(rows))
        if scalings is not None or not is_full:
            own_scalings = np.ones((1, 1)) if scalings is None else scalings[:, places]
            factors = backend.to_device(own_scalings * (rows >= 0))
            pairs = zip(parts, layout.parts, strict=True)
            parts = [values.scaled(factors[part.predictor]) for values, part in pairs]
        now = [part.take(slice(reach, None)) for part in parts]
        for distance, outs in zip(distances.tolist(), totals, strict=True):
            before = [part.take(slice(reach - distance, -distance)) for part in parts]
            _add_pairs(layout, now, before, outs)

    def begin() -> list[list[Array]]:
        return [[backend.xp.zeros(pair.length) for pair in layout.pairs] for _ in distances]

    most_lanes = ALL_LANES_BYTES // (8 * layout.pair_entries * len(distances))
    count, row_bytes = grid.size - 2 * reach, 8 * (layout.row_entries + 8)
    lanes = fold_chunks(backend, count, row_bytes, begin, add, most_lanes)
    return [
        [
            backend.to_host(sum(others, total)) / (1 if pair.a == pair.b else 2)
            for pair, total, *others in zip(layout.pairs, *by_lane, strict=True)
        ]
        for by_lane in zip(*lanes, strict=True)
    ]


def _add_pairs(layout: Layout, now: list[Rows], before: list[Rows], outs: list[Array]) -> None:
    for pair, out in zip(layout.pairs, outs, strict=True):
        layout.backend.add_cross(now[pair.a], before[pair.b], None, out, pair.stride)
        if pair.a != pair.b:
            layout.backend.add_cross(before[pair.a], now[pair.b], None, out, pair.stride)
