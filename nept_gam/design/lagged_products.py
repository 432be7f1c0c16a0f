"""Cross-products of the rows with earlier rows: one pass, unless the sums are very large."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.gram import Gram
from nept_gam.design.layout import Layout
from nept_gam.design.matrix import ALL_LANES_BYTES, wide_columns
from nept_gam.design.predictors import Predictors
from nept_gam.design.source import Columns
from nept_gam.series.precision import EndPairs, Precision
from nept_gam.series.timeline import Grid

PairSums = list[Array]  # one for each of a layout's pairs


def lagged_products(
    blocks: Mapping[int, Block],
    predictors: Predictors,
    columns: Columns,
    scalings: np.ndarray | None,
    precision: Precision,
    backend: Backend,
) -> list[Gram]:
    """The narrow rows of the symmetric part of Σ x[t] x[s]', for each of the precision's sums.

    The first of those, with s = t, is left out. x[t] has the raw columns of the blocks, each times
    its predictor's entry in `scalings`, (K, n). One predictor may have none. The rows are in the
    grid's order.
    """
    grid, distances = precision.grid, precision.distances[1:]
    layout = Layout(blocks, grid.size, backend, True, predictors, lagged=True)
    columns = {key: columns[key] for block in blocks.values() for key in block.all_keys}
    passes = _Passes(layout, columns, scalings)
    at_once = max(ALL_LANES_BYTES // (8 * layout.pair_entries * backend.lanes), 1)
    is_wide = wide_columns(blocks, max(at + block.count for at, block in blocks.items()))

    def reduced(sums: PairSums) -> Gram:
        return Gram(is_wide, *layout.reduce_pairs(sums, is_wide), None)

    batches = np.array_split(distances, range(at_once, len(distances), at_once))
    products = [reduced(sums) for some in batches for sums in passes.at_distances(grid, some)]
    return products + [reduced(passes.at_ends(pairs)) for pairs in precision.end_pairs]


@dataclass(frozen=True)
class _Passes:
    layout: Layout
    columns: Columns
    scalings: np.ndarray | None

    def at_distances(self, grid: Grid, distances: np.ndarray) -> list[PairSums]:
        reach, row_of_slot = int(distances[-1]), grid.rows

        def add(totals: list[PairSums], own: slice) -> None:
            # An empty slot holds a row of zeros, so that each distance is a plain shift.
            rows = row_of_slot[own.start : own.stop + reach]
            if rows.min() >= 0:
                parts = self._parts(slice(int(rows[0]), int(rows[-1]) + 1), len(rows))
            else:
                parts = self._parts(rows.clip(0), len(rows), rows >= 0)
            now = [part.take(slice(reach, None)) for part in parts]
            for distance, outs in zip(distances.tolist(), totals, strict=True):
                before = [part.take(slice(reach - distance, -distance)) for part in parts]
                self._add_pairs(now, before, outs)

        return self._fold(grid.size - 2 * reach, len(distances), add)

    def at_ends(self, pairs: EndPairs) -> PairSums:
        is_own = pairs.first == pairs.second

        def add(totals: list[PairSums], own: slice) -> None:
            first = self._parts(pairs.first_rows[own], own.stop - own.start)
            second = first if is_own else self._parts(pairs.second_rows[own], own.stop - own.start)
            self._add_pairs(first, second, totals[0])

        return self._fold(len(pairs.first_rows), 1, add, is_own)[0]

    def _parts(
        self, rows: slice | np.ndarray, count: int, is_present: np.ndarray | None = None
    ) -> list[Rows]:
        layout, backend = self.layout, self.layout.backend
        chunk = {key: backend.to_device(column[rows]) for key, column in self.columns.items()}
        parts = layout.evaluate(chunk, count)
        if self.scalings is None and is_present is None:
            return parts
        scalings = np.ones((1, 1)) if self.scalings is None else self.scalings[:, rows]
        factors = backend.to_device(scalings if is_present is None else scalings * is_present)
        pairs = zip(parts, layout.parts, strict=True)
        return [values.scaled(factors[part.predictor]) for values, part in pairs]

    def _add_pairs(self, now: list[Rows], before: list[Rows], outs: PairSums) -> None:
        backend = self.layout.backend
        for pair, out in zip(self.layout.pairs, outs, strict=True):
            backend.add_cross(now[pair.a], before[pair.b], None, out, pair.stride)
            if pair.a != pair.b and now is not before:
                backend.add_cross(before[pair.a], now[pair.b], None, out, pair.stride)

    def _fold(
        self,
        row_count: int,
        sum_count: int,
        add: Callable[[list[PairSums], slice], None],
        is_symmetric: bool = False,
    ) -> list[PairSums]:
        layout, backend = self.layout, self.layout.backend

        def begin() -> list[PairSums]:
            return [[backend.xp.zeros(p.length) for p in layout.pairs] for _ in range(sum_count)]

        most_lanes = ALL_LANES_BYTES // (8 * layout.pair_entries * sum_count)
        lanes = fold_chunks(
            backend, row_count, 8 * (layout.row_entries + 8), begin, add, most_lanes
        )
        return [
            [
                backend.to_host(sum(others, total)) / (1 if is_symmetric or pair.a == pair.b else 2)
                for pair, total, *others in zip(layout.pairs, *by_lane, strict=True)
            ]
            for by_lane in zip(*lanes, strict=True)
        ]
