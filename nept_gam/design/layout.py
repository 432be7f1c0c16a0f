"""How blocks are held during a pass, and the sums between each pair of them.

Blocks that are dense, or small enough that dense is quicker, are stacked into one matrix. The rest
stay as local rows. Sums are taken between these parts, and only then multiplied by the tables.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Cross, Rows
from nept_gam.backends.panels import bands, symmetric
from nept_gam.design.blocks import Block
from nept_gam.design.low_rank import SparseInverse
from nept_gam.design.parts import (
    Pair,
    Part,
    lift_band,
    lift_diagonal,
    reduce_band,
    reduce_full,
    reduce_to_diagonal,
)
from nept_gam.design.predictors import ONE_PREDICTOR, Predictors

_MOST_PAIR_ENTRIES = 24_000_000  # 192 MB of sums; beyond it, finely divided blocks go dense
_SMALLEST_BANDED = 256  # columns; a smaller square of sums stays in the cache as it is
_LONG_ROW = 20  # values; from here, scattered sums cost more than sorting the rows


class Layout:
    def __init__(
        self,
        blocks: Mapping[int, Block],
        row_count: int,
        backend: Backend,
        paired: bool,
        predictors: Predictors = ONE_PREDICTOR,
        lagged: bool = False,
    ) -> None:
        """`blocks` are keyed by their first raw column. Products alone need no `paired` sums.

        `lagged` sums, between rows and earlier rows, lie in no band, and skip the wide diagonal.
        """
        self.backend, self.predictors, self._is_lagged = backend, predictors, lagged
        if paired:
            local = _choose_local(blocks, row_count, backend, lagged)
        else:
            local = [
                at
                for at, b in blocks.items()
                if b.pattern.start is not None or b.is_wide or b.count > 8
            ]
        self.parts, self._stacks = [], []
        for at in local:
            own = slice(at, at + blocks[at].count)
            self.parts.append(Part(blocks[at], own, blocks[at].pattern, predictors.of(at)))
        for k in range(predictors.count):
            if rest := [at for at in blocks if at not in local and predictors.of(at) == k]:
                columns = np.concatenate([np.arange(at, at + blocks[at].count) for at in rest])
                self.parts.append(Part(None, columns, Rows.dense(np.empty((1, len(columns)))), k))
                self._stacks.append([blocks[at] for at in rest])
        self.pairs = [
            self._pair(a, b)
            for a, b in combinations_with_replacement(range(len(self.parts) * paired), 2)
            if self._is_summed(self.parts[a], self.parts[b])
        ]
        self.pair_entries = sum(pair.length for pair in self.pairs)
        self.row_entries = sum(len(part.pattern.offsets) + 1 for part in self.parts)

    @property
    def sorting_block(self) -> Block | None:
        """A block with long rows in few places. Sums are quicker with the rows sorted by place."""
        blocks = [
            part.block
            for part in self.parts
            if part.pattern.start is not None
            and len(part.pattern.offsets) >= _LONG_ROW
            and part.pattern.size < 1 << 16
        ]
        return max(filter(None, blocks), key=lambda b: len(b.pattern.offsets), default=None)

    def evaluate(self, columns: Mapping[str, Array], count: int) -> list[Rows]:
        backend = self.backend
        parts = [part.block.rows(columns, count, backend) for part in self.parts if part.block]
        for stacked in self._stacks:
            pieces = [block.dense(columns, count, backend) for block in stacked]
            stack = backend.xp.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]
            parts.append(Rows.dense(stack))
        return [
            r if r.values.dtype == np.float64 else replace(r, values=r.values.astype(np.float64))
            for r in parts
        ]

    def crosses(
        self, parts: Sequence[Rows], weights: Array | None, outs: Sequence[Array]
    ) -> Iterator[Cross]:
        """What adds a chunk to the sums of every pair."""
        for pair, out in zip(self.pairs, outs, strict=True):
            a, b, own = parts[pair.a], parts[pair.b], self._entry(weights, pair)
            if pair.shape == "diagonal":
                squares = replace(a, values=a.values**2)
                left = self.backend.xp.ones(len(a)) if own is None else own
                yield Cross(Rows.dense(left[:, None]), squares, None, out, a.size)
            else:
                yield Cross(a, b, own, out[pair.origin :], pair.stride)

    def multiply(self, parts: Sequence[Rows], lifted: Sequence[Array]) -> Array:
        """X B for a chunk, (n, m) for each predictor, with B as `lift` gives it."""

        def product(k: int) -> Array:
            own = [j for j, part in enumerate(self.parts) if part.predictor == k]
            if not own:
                return self.backend.xp.zeros((len(parts[0]), lifted[0].shape[1]))
            total = self.backend.multiply(parts[own[0]], lifted[own[0]])
            for j in own[1:]:
                total += self.backend.multiply(parts[j], lifted[j])
            return total

        return self.predictors.values(product, self.backend.xp)

    def quadratic(self, parts: Sequence[Rows], forms: Sequence[Array | None]) -> Array:
        """x_j' M x_k for each row of a chunk, in the shape of the weights.

        M is as `lift_pairs` or `lift_diagonal` gives it.
        """
        totals = self.backend.xp.zeros((*self.predictors.weight_shape, len(parts[0])))
        for pair, form in zip(self.pairs, forms, strict=True):
            a, b, total = parts[pair.a], parts[pair.b], self._entry(totals, pair)
            if form is not None and pair.shape == "diagonal":
                total += self.backend.multiply(replace(a, values=a.values**2), form[:, None])[:, 0]
            elif form is not None:
                self.backend.add_quadratic(a, b, form[pair.origin :], pair.stride, total)
        if not self.predictors.coupled:
            return totals
        # A pair holds both of its mirror images.
        return self.predictors.weights(
            lambda j, k: (totals[j, k] + totals[k, j]) / 2, self.backend.xp
        )

    def lift_root(self, root: scipy.sparse.csr_array) -> dict[int, scipy.sparse.csr_array]:
        """A sparse matrix with a row for each raw column, on the rows of the parts it reaches."""
        lifted = {}
        for j, part in enumerate(self.parts):
            if part.block is not None and (own := root[part.columns]).nnz:
                if part.block.has_table:
                    own = part.block.sparse_table @ own
                lifted[j] = scipy.sparse.csr_array(own)
        return lifted

    def squared_lengths(
        self, parts: Sequence[Rows], lifted: Mapping[int, scipy.sparse.csr_array]
    ) -> Array:
        """x_j' R R' x_k for each row of a chunk, with R as `lift_root` gives it."""
        to_host, shape = self.backend.to_host, (len(parts[0]), next(iter(lifted.values())).shape[1])
        halves = [scipy.sparse.csr_array(shape)] * self.predictors.count
        for j, root in lifted.items():
            rows = replace(parts[j], values=to_host(parts[j].values), start=to_host(parts[j].start))
            k = self.parts[j].predictor
            halves[k] = halves[k] + HOST.sparse(rows) @ root
        lengths = self.predictors.weights(lambda j, k: (halves[j] * halves[k]).sum(axis=1), np)
        return self.backend.to_device(lengths)

    def sparse_forms(self, parts: Sequence[Rows], inverse: SparseInverse) -> Array:
        """x_j' inverse x_k for each row of a chunk. `inverse` is over the raw columns."""
        to_host, shape = self.backend.to_host, (len(parts[0]), len(inverse.picks))
        wide = [scipy.sparse.csr_array(shape)] * self.predictors.count
        for part, own in zip(self.parts, parts, strict=True):
            if part.block is None or inverse.picks[part.columns].max() < 0:
                continue
            rows = HOST.sparse(replace(own, values=to_host(own.values), start=to_host(own.start)))
            rows = scipy.sparse.csr_array(
                rows @ part.block.sparse_table if part.block.has_table else rows
            )
            placed = rows.data, rows.indices + part.columns.start, rows.indptr
            wide[part.predictor] = wide[part.predictor] + scipy.sparse.csr_array(placed, shape)

        def form(j: int, k: int) -> np.ndarray:
            if j == k:
                return inverse.quadratic(wide[j])
            return (inverse.quadratic(wide[j] + wide[k]) - inverse.quadratic(wide[j] - wide[k])) / 4

        return self.backend.to_device(self.predictors.weights(form, np))

    def lift(self, coefficients: Array, on: Backend = HOST) -> list[Array]:
        """Raw coefficients (columns, m) as coefficients of each part's rows, on the device.

        They are an array of the backend `on`. If that is a GPU, no part may be a stack.
        """
        lifted = [part.lift(coefficients[part.columns], on) for part in self.parts]
        return [self.backend.received(on.xp.ascontiguousarray(part), on) for part in lifted]

    def reduce(self, sums: Sequence[Array], size: int, on: Backend = HOST) -> Array:
        """Sums (part's size, m) against each part's rows as sums against the raw columns."""
        reduced = on.xp.zeros((size, sums[0].shape[1]))
        for part, values in zip(self.parts, sums, strict=True):
            reduced[part.columns] = part.reduce(values, on)
        return reduced

    def reduce_pairs(
        self, sums: Sequence[np.ndarray], is_wide: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The raw cross-product from the pairs' sums: its narrow rows, and its wide diagonal."""
        size, row_of = len(is_wide), np.cumsum(~is_wide) - 1
        narrow_rows, diagonal = np.zeros((size - is_wide.sum(), size)), np.zeros(size)
        for pair, flat in zip(self.pairs, sums, strict=True):
            a, b = self.parts[pair.a], self.parts[pair.b]
            entries = flat.reshape(a.pattern.size, -1)
            if a is b and a.is_wide:
                diagonal[a.columns] = reduce_to_diagonal(a, pair, entries)
                continue
            reduced = (
                reduce_band(a, entries) if pair.shape == "band" else reduce_full(a, b, entries)
            )
            if a is b and pair.shape != "band":
                reduced = symmetric(reduced)
            for first, second, values in ((a, b, reduced), (b, a, reduced.T))[: 1 + (a is not b)]:
                if not first.is_wide:
                    rows = row_of[first.columns]
                    for band in bands(len(values), values.size):
                        narrow_rows[_corner(rows[band], second.columns)] = values[band]
        return narrow_rows, diagonal[is_wide]

    def lift_pairs(self, matrix: np.ndarray) -> list[Array | None]:
        """A symmetric matrix M over the raw columns, arranged so that the pairs sum to x' M x."""
        lifted: list[Array | None] = []
        for pair in self.pairs:
            a, b = self.parts[pair.a], self.parts[pair.b]
            corner = matrix[_corner(a.columns, b.columns)]
            if pair.shape == "band":
                entries = lift_band(a, corner)
            else:
                entries = a.lift(b.lift((corner if a is b else 2 * corner).T).T)
            lifted.append(self.backend.to_device(np.ascontiguousarray(entries).ravel()))
        return lifted

    def lift_diagonal(self, diagonal: np.ndarray) -> list[Array | None]:
        """As `lift_pairs`, for a diagonal matrix. Pairs that it does not reach get None."""
        return [
            self.backend.to_device(lift_diagonal(part, pair, diagonal[part.columns]))
            if pair.a == pair.b and diagonal[(part := self.parts[pair.a]).columns].any()
            else None
            for pair in self.pairs
        ]

    def _is_summed(self, a: Part, b: Part) -> bool:
        if a.is_wide and b.is_wide:
            return a is b and not self._is_lagged
        return self.predictors.meet(a.predictor, b.predictor)

    def _entry(self, weights: Array | None, pair: Pair) -> Array:
        a, b = self.parts[pair.a], self.parts[pair.b]
        return self.predictors.weight(weights, a.predictor, b.predictor)

    def _pair(self, a: int, b: int) -> Pair:
        part = self.parts[a]
        first, second = part.pattern, self.parts[b].pattern
        reach = int(first.offsets[-1])
        if a == b and part.block is not None and part.is_wide and not part.block.has_table:
            return Pair(a, b, 0, 0, first.size, "diagonal")
        if a == b and not self._is_lagged and first.size >= max(_SMALLEST_BANDED, 4 * reach):
            return Pair(a, b, 2 * reach, reach, first.size * (2 * reach + 1), "band")
        # Kernels run along the second part, so it should have the longer runs.
        has_kernels = self.backend.has_kernels
        if first.run > second.run if has_kernels else first.start is None and a != b:
            a, b, first, second = b, a, second, first
        return Pair(a, b, second.size, 0, first.size * second.size, "full")


def _corner(rows: Any, columns: Any) -> tuple[Any, Any]:
    both_listed = isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray)
    return (rows[:, None] if both_listed else rows), columns


def _choose_local(
    blocks: Mapping[int, Block], row_count: int, backend: Backend, lagged: bool
) -> list[int]:
    def stays_local(block: Block) -> bool:
        width = len(block.pattern.offsets)
        if block.pattern.start is None or width >= block.count:
            return block.is_wide
        if backend.has_kernels or block.is_wide:
            return True
        return block.count > 30 * width and row_count * block.count > 20 * block.pattern.size

    local = [first for first, block in blocks.items() if stays_local(block)]
    while local:
        sizes = np.array([blocks[first].pattern.size for first in local], float)
        wide = np.array([blocks[first].is_wide for first in local])
        saved = np.where(wide, 0, sizes / [blocks[first].count for first in local])
        entries = (sizes.sum() ** 2 - sizes[wide].sum() ** 2 - sizes[~wide] @ sizes[~wide]) / 2
        if lagged:  # dense lagged sums cost twice as much, so these may be twice as large
            entries = (entries + sizes[~wide] @ sizes[~wide]) / 2
        # Sums far larger than the rows that fill them cost more to reduce than they save.
        if entries <= min(_MOST_PAIR_ENTRIES, 100 * row_count + 10**6) or saved.max() < 2:
            break
        del local[int(np.argmax(np.where(saved < 2, 0, saved * sizes)))]
    return local
