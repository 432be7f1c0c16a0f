"""Cross-products of the rows with earlier rows: one pass, unless the sums are very large."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from nept_gam.backends import Array, Backend, Cross, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.gram import Gram
from nept_gam.design.layout import Layout
from nept_gam.design.matrix import ALL_LANES_BYTES
from nept_gam.design.predictors import Predictors
from nept_gam.design.source import Columns
from nept_gam.design.wide_blocks import wide_columns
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
    passes = _Passes(layout, columns, [] if scalings is None else list(scalings))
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
    scalings: list[np.ndarray]

    def at_distances(self, grid: Grid, distances: np.ndarray) -> list[PairSums]:
        reach, row_of_slot = int(distances[-1]), grid.rows

        def add(totals: list[PairSums], own: slice) -> None:
            # An empty slot holds a row of zeros, so that each distance is a plain shift.
            parts = self._in_slots(row_of_slot[own.start : own.stop + reach])
            now = slice(reach, None)
            for distance, outs in zip(distances.tolist(), totals, strict=True):
                self._add_pairs(parts, now, slice(reach - distance, -distance), outs)

        return self._fold(grid.size - 2 * reach, len(distances), add)

    def at_ends(self, pairs: EndPairs) -> PairSums:
        is_own = pairs.first == pairs.second

        def add(totals: list[PairSums], own: slice) -> None:
            count, rows = own.stop - own.start, pairs.first_rows[own]
            if is_own:
                crosses = self.layout.crosses(self._picked(rows), None, totals[0])
                self.layout.backend.add_crosses(list(crosses))
            else:
                parts = self._picked(np.concatenate([rows, pairs.second_rows[own]]))
                self._add_pairs(parts, slice(count), slice(count, None), totals[0])

        return self._fold(len(pairs.first_rows), 1, add, is_own)[0]

    def _parts(self, take: Callable[[np.ndarray], Array], count: int) -> list[Rows]:
        """`take` gives the rows of a column, on the device."""
        chunk = {key: take(column) for key, column in self.columns.items()}
        parts = self.layout.evaluate(chunk, count)
        if not self.scalings:
            return parts
        factors, pairs = list(map(take, self.scalings)), zip(parts, self.layout.parts, strict=True)
        return [values.scaled(factors[part.predictor]) for values, part in pairs]

    def _picked(self, rows: np.ndarray) -> list[Rows]:
        return self._parts(lambda column: self.layout.backend.to_device(column[rows]), len(rows))

    def _in_slots(self, rows: np.ndarray) -> list[Rows]:
        """Of successive rows, with zeros where one is -1."""
        backend, last = self.layout.backend, max(int(rows.max()), 0)
        first = int(rows.min(initial=last, where=rows >= 0))
        stretch = partial(backend.load, rows=slice(first, last + 1))
        if rows.min() >= 0:
            return self._parts(stretch, len(rows))
        places = backend.to_device(np.maximum(rows - first, 0))
        empty = backend.to_device(np.flatnonzero(rows < 0))
        parts = self._parts(lambda column: stretch(column)[places], len(rows))
        # A view may be of something that an effect keeps.
        parts = [p if p.values.base is None else replace(p, values=p.values.copy()) for p in parts]
        for part in parts:
            part.values[empty] = 0
        return parts

    def _add_pairs(self, parts: list[Rows], now: slice, before: slice, outs: PairSums) -> None:
        """Those of the rows `now` with the rows `before`, both ways round for different parts."""
        backend, shifted, whole = self.layout.backend, [], []
        later, earlier = ([part.take(rows) for part in parts] for rows in (now, before))

        @cache
        def partners(j: int) -> Rows:
            """Dense rows can be added up first, which leaves one product in the place of two."""
            values = backend.xp.zeros_like(parts[j].values)
            values[now] = earlier[j].values
            values[before] += later[j].values
            return Rows.dense(values)

        for pair, out in zip(self.layout.pairs, outs, strict=True):
            a, b, into = pair.a, pair.b, (None, out, pair.stride)
            if a == b:
                shifted.append(Cross(later[a], earlier[b], *into))
            elif parts[a].start is None:
                whole.append(Cross(partners(a), parts[b], *into))
            elif parts[b].start is None:
                whole.append(Cross(parts[a], partners(b), *into))
            else:
                shifted += [Cross(later[a], earlier[b], *into), Cross(earlier[a], later[b], *into)]
        backend.add_crosses(shifted)
        backend.add_crosses(whole)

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
