"""The model matrix as an operator: rows are visited in chunks, and a pass returns sums."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Cross, Rows
from nept_gam.design.alike_layout import AlikeLayout
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import Total, fold_chunks
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.gram import Gram
from nept_gam.design.layout import Layout
from nept_gam.design.low_rank import LowRank
from nept_gam.design.nesting import Meetings, Nesting
from nept_gam.design.passes import Chunk, Summands, Sums, Symmetric
from nept_gam.design.predictors import ONE_PREDICTOR, Predictors
from nept_gam.design.wide_blocks import have_products, wide_blocks, wide_columns
from nept_gam.design.wide_products import wide_operator

ALL_LANES_BYTES = 500 << 20  # of the sums that threads fill side by side
_HELD_WEIGHT_BYTES = 128  # of the cache's room for each row, of which its weights then take little
_MANY_COLUMNS = 500  # with fewer, any product of them takes a millisecond
_ROWS_WORTH_SORTING = 40_000  # fewer are summed by NumPy, to which their order is nothing


@dataclass
class _Lane:
    pairs: list[Array]
    vectors: list[list[Array]] = field(default_factory=list)
    totals: np.ndarray | float = 0.0


def _as_columns(values: Array) -> Array:
    return values[:, None] if values.ndim == 1 else values


class ModelMatrix:
    """X = [R_1 T_1 … R_m T_m] M on the rows of `columns`, which is never formed whole."""

    def __init__(
        self,
        blocks: Mapping[int, Block],
        to_raw: ColumnMap,
        columns: Mapping[str, np.ndarray],
        row_count: int,
        backend: Backend,
        *,
        predictors: Predictors = ONE_PREDICTOR,
        paired: bool = True,
        revisited: bool = False,
        on_rows: Callable[[int, int], None] | None = None,
    ) -> None:
        self.blocks, self.to_raw, self.predictors, self.columns = (
            blocks,
            to_raw,
            predictors,
            columns,
        )
        self.row_count, self.backend = row_count, backend
        self.layout = (
            AlikeLayout(blocks, row_count, backend, predictors)
            if predictors.are_alike and paired
            else Layout(blocks, row_count, backend, paired, predictors)
        )
        self._on_rows, self._revisited = on_rows, revisited
        self._row_bytes = 8 * (self.layout.row_entries + 8)
        self._cache = backend.new_cache()
        self._order = self._sorted_rows() if paired else None

    @property
    def size(self) -> int:
        return self.to_raw.size

    def with_blocks(self, blocks: Mapping[int, Block]) -> "ModelMatrix":
        """On the same rows, with other blocks of the same shapes."""
        return ModelMatrix(
            blocks,
            self.to_raw,
            self.columns,
            self.row_count,
            self.backend,
            predictors=self.predictors,
            paired=bool(self.layout.pairs),
            revisited=self._revisited,
            on_rows=self._on_rows,
        )

    def sums(
        self,
        summands: Callable[[Chunk], Summands],
        coefficients: np.ndarray | None = None,
        matrix: Symmetric | None = None,
        gram: bool = False,
    ) -> Sums:
        """One pass. `coefficients` and `matrix` fill each chunk's `products` and `quadratic`."""
        backend, layout, xp = self.backend, self.layout, self.backend.xp
        visit, row_bytes = self._visitor(coefficients, matrix)
        # What is not held of the cross-product is applied later, by passes with these weights.
        weights = self._unit_weights() if gram and self._wide is not None else None
        holder = self._weight_holder

        def add(lane: _Lane, rows: slice) -> None:
            chunk = visit(rows)
            new = summands(chunk)
            lane.totals = lane.totals + np.asarray(new.totals, float)
            if not lane.vectors:
                lane.vectors = [[xp.zeros(part.size) for part in chunk.parts] for _ in new.vectors]
            crosses = list(layout.crosses(chunk.parts, new.weights, lane.pairs)) if gram else []
            for vector, outs in zip(new.vectors, lane.vectors, strict=True):
                lefts = [Rows.dense(row[:, None]) for row in vector.reshape(-1, vector.shape[-1])]
                for part, own, out in zip(layout.parts, chunk.parts, outs, strict=True):
                    crosses.append(Cross(lefts[part.predictor], own, None, out, own.size))
            backend.add_crosses(crosses)
            if weights is not None and new.weights is not None:
                weights[..., chunk.rows] = holder.received(new.weights, backend)

        def begin() -> _Lane:
            return _Lane([xp.zeros(pair.length) for pair in layout.pairs if gram])

        most_lanes = ALL_LANES_BYTES // (8 * layout.pair_entries) if gram else 1 << 10
        lanes = fold_chunks(backend, self.row_count, row_bytes, begin, add, most_lanes)
        with np.errstate(all="ignore"):
            sums = Sums(self._vectors(lanes), np.asarray(sum(lane.totals for lane in lanes)))
            return replace(sums, gram=self._gram(lanes, weights, holder)) if gram else sums

    def evaluate(
        self, coefficients: np.ndarray, matrix: Symmetric | None = None, on: Backend = HOST
    ) -> tuple[Array, Array]:
        """X @ coefficients and, if `matrix` is given, the diagonal of X @ matrix @ X'.

        Both are arrays of the backend `on`.
        """
        if (
            on is HOST
            and isinstance(matrix, np.ndarray)
            and (few := self._few_columns()) is not None
        ):
            columns, _ = self.evaluate((np.arange(self.size)[:, None] == few) * 1.0)
            half = columns @ matrix[np.ix_(few, few)]
            return columns @ coefficients[few], np.einsum("ij,ij->i", half, columns)
        predictors, columns = self.predictors, _as_columns(coefficients)
        products = on.xp.empty((*predictors.weight_shape[:1], self.row_count, columns.shape[1]))
        quadratic = on.xp.empty((*predictors.weight_shape, 0 if matrix is None else self.row_count))
        visit, row_bytes = self._visitor(columns, matrix)

        def store(_: None, rows: slice) -> None:
            chunk = visit(rows)
            products[..., chunk.rows, :] = on.received(chunk.products, self.backend)
            if matrix is not None:
                quadratic[..., chunk.rows] = on.received(chunk.quadratic, self.backend)

        fold_chunks(self.backend, self.row_count, row_bytes, lambda: None, store)
        return products.reshape(*products.shape[:-1], *coefficients.shape[1:]), quadratic

    def gram_times(self, weights: Array, vectors: Array, on: Backend = HOST) -> Array:
        """X' diag(weights) X @ vectors in one pass, with no cross-product formed.

        The vectors and the result are arrays of the backend `on`; a GPU needs a `wide_part`.
        """
        predictors, every = self.predictors, range(self.predictors.count)
        pairs = [(j, k) for j in every for k in every if predictors.meet(j, k)]
        held = {pair: predictors.weight(weights, *pair) for pair in pairs}

        def terms(chunk: Chunk, j: int) -> list[tuple[Array, Array]]:
            return [
                (predictors.value(chunk.products, k), self.backend.to_device(own[chunk.rows]))
                for (row, k), own in held.items()
                if row == j
            ]

        return self._transposed(terms, vectors.shape[1], vectors, on)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """X' @ values, which are (n, m) for each predictor."""

        def terms(chunk: Chunk, j: int) -> list[tuple[Array, None]]:
            own = np.ascontiguousarray(self.predictors.value(values, j)[chunk.rows])
            return [(self.backend.to_device(own), None)]

        return self._transposed(terms, values.shape[-1], None)

    def fold(
        self, begin: Callable[[], Total], add: Callable[[Total, Chunk], None], most_lanes: int = 64
    ) -> list[Total]:
        """A pass of any other kind, as in `fold_chunks`."""
        visit, row_bytes = self._visitor(None, None)

        def visited(total: Total, rows: slice) -> None:
            add(total, visit(rows))

        return fold_chunks(self.backend, self.row_count, row_bytes, begin, visited, most_lanes)

    def parts_of(self, rows: slice) -> list[Rows]:
        """Those rows of each of the layout's parts."""
        return self._visitor(None, None)[0](rows).parts

    def products(self, coefficients: np.ndarray) -> Callable[[slice], Chunk]:
        """What gives any rows with their X @ coefficients. The matrix must not be `paired`."""
        return self._visitor(coefficients, None)[0]

    def explicit(self) -> np.ndarray | scipy.sparse.csr_array:
        """X itself, for a few rows. It is sparse where wide blocks have local rows."""
        pieces, firsts = [], []
        for first, block in self.blocks.items():
            if block.is_wide and block.pattern.start is not None:
                rows = HOST.sparse(block.rows(self.columns, self.row_count, HOST))
                pieces.append(rows @ block.sparse_table if block.has_table else rows)
            else:
                pieces.append(block.dense(self.columns, self.row_count, HOST))
            firsts.append(np.arange(first, first + block.count))
        to_raw = self.to_raw.among(np.concatenate(firsts))
        if not any(map(scipy.sparse.issparse, pieces)):
            return to_raw.reduce(np.hstack(pieces, dtype=np.float64).T).T
        return (
            scipy.sparse.hstack(list(map(scipy.sparse.csr_array, pieces)), "csr") @ to_raw.sparse()
        )

    def _transposed(
        self,
        terms: Callable[[Chunk, int], Sequence[tuple[Array, Array | None]]],
        count: int,
        vectors: Array | None,
        on: Backend = HOST,
    ) -> Array:
        """Σ X_j' diag(w) V over the `terms` (V, w) of each predictor j. V has `count` columns."""
        backend, parts = self.backend, self.layout.parts
        visit, row_bytes = self._visitor(vectors, None, on)

        def add(outs: list[Array], rows: slice) -> None:
            chunk = visit(rows)
            rights = [terms(chunk, j) for j in range(self.predictors.count)]
            for part, own, out in zip(parts, chunk.parts, outs, strict=True):
                for values, weights in rights[part.predictor]:
                    backend.add_cross(own, Rows.dense(values), weights, out, count)

        def begin() -> list[Array]:
            return [backend.xp.zeros(part.pattern.size * count) for part in parts]

        most_lanes = ALL_LANES_BYTES // (8 * self.size * count)
        # A few products cost less than making the rows, which should then stay in the CPU's cache.
        least = 16 if count <= 4 and not self._keeps_rows else 1024
        lanes = fold_chunks(backend, self.row_count, row_bytes, begin, add, most_lanes, least)
        by_part = [self._total(same, on).reshape(-1, count) for same in zip(*lanes, strict=True)]
        return self.to_raw.reduce(self.layout.reduce(by_part, self.to_raw.raw_size, on))

    def _few_columns(self) -> np.ndarray | None:
        """Those that are not zero, if forming them is far less work than lifting a whole matrix.

        So it is for the curve of one `by` level among many.
        """
        if self.size < _MANY_COLUMNS or self.predictors.count > 1:
            return None
        few = self.to_raw.nonzero_columns()
        return few if 0 < 4 * len(few) * (self.row_count + self.size) < self.size**2 else None

    @property
    def _weight_holder(self) -> Backend:
        """Where the rows' weights are kept. A fit may hold those of a few working models."""
        return (
            self.backend if _HELD_WEIGHT_BYTES * self.row_count < self.backend.cache_bytes else HOST
        )

    def _unit_weights(self) -> Array:
        return self._weight_holder.xp.ones((*self.predictors.weight_shape, self.row_count))

    @cached_property
    def _wide(self) -> "ModelMatrix | None":
        return (
            self.wide_part()
            if have_products(wide_blocks(self.blocks, self.predictors)[0])
            else None
        )

    def wide_part(self, revisited: bool = True) -> "ModelMatrix":
        """The raw columns of the wide blocks alone."""
        wide, predictors = wide_blocks(self.blocks, self.predictors)
        return ModelMatrix(
            wide,
            ColumnMap.identity(sum(block.count for block in wide.values())),
            {
                key: self.columns[key]
                for block in wide.values()
                for key in (*block.all_keys, *block.flags)
                if key in self.columns
            },
            self.row_count,
            self.backend,
            predictors=predictors,
            paired=False,
            revisited=revisited,
            on_rows=self._on_rows,
        )

    @cached_property
    def nesting(self) -> Nesting:
        """Of a `wide_part`."""
        return Nesting.of(self.blocks, self.predictors, self.meetings())

    def meetings(self) -> Meetings:
        blocks, backend = list(self.blocks.values()), self.backend
        meetings, (visit, row_bytes) = Meetings(blocks), self._visitor(None, None)

        def note(_: None, rows: slice) -> None:
            if not meetings.is_needed:
                return
            groups = {
                blocks.index(block): own.start // (own.size // block.group_count)
                for part, own in zip(self.layout.parts, visit(rows).parts, strict=True)
                if (block := part.block) is not None and block.group_count and own.start is not None
            }
            meetings.add(groups, backend)

        if meetings.is_needed:
            fold_chunks(backend, self.row_count, row_bytes, lambda: None, note, most_lanes=1)
        return meetings

    def _sorted_rows(self) -> np.ndarray | None:
        """An order that keeps a CPU's sums in its cache, where the layout gains from one."""
        block, backend = self.layout.sorting_block, self.backend
        if block is None or backend.name != "cpu" or self.row_count < _ROWS_WORTH_SORTING:
            return None
        places: Array = np.empty(self.row_count, np.uint16)

        def note(_: None, rows: slice) -> None:
            columns = {key: self.columns[key][rows] for key in block.all_keys}
            places[rows] = block.rows(columns, rows.stop - rows.start, backend).start

        fold_chunks(backend, self.row_count, self._row_bytes, lambda: None, note)
        return np.argsort(places, kind="stable")

    def _visitor(
        self, coefficients: Array | None, matrix: Symmetric | None, on: Backend = HOST
    ) -> tuple[Callable[[slice], Chunk], int]:
        """What makes a chunk, and the bytes that one of its rows takes."""
        layout, lifted, forms, low_rank, count = self.layout, None, None, None, 0
        roots, inverse = {}, None
        if coefficients is not None:
            lifted = layout.lift(self.to_raw.lift(_as_columns(coefficients)), on)
            count += lifted[0].shape[1]
        if isinstance(matrix, LowRank):
            matrix = matrix.lifted(self.to_raw)
            forms, count = layout.lift_diagonal(matrix.base), count + len(matrix.signs)
            roots, inverse = layout.lift_root(matrix.root), matrix.inverse
            if len(matrix.signs):
                low_rank = layout.lift(matrix.columns), self.backend.to_device(matrix.signs)
        elif matrix is not None:
            forms = layout.lift_pairs(self.to_raw.lift_both(matrix))

        def visit(rows: slice) -> Chunk:
            positions = rows if self._order is None else self._order[rows]
            columns, parts = self._load(rows, positions)
            products = None if lifted is None else layout.multiply(parts, lifted)
            quadratic = None if forms is None else layout.quadratic(parts, forms)
            if low_rank is not None:
                quadratic += self._signed_products(layout.multiply(parts, low_rank[0]), low_rank[1])
            if roots:
                quadratic += layout.squared_lengths(parts, roots)
            if inverse:
                quadratic += layout.sparse_forms(parts, inverse)
            if self._on_rows is not None:
                self._on_rows(rows.stop - rows.start, self.row_count)
            return Chunk(positions, columns, parts, products, quadratic)

        # Chunks keep their bounds when there are only a few products, so that the cache serves.
        return visit, self._row_bytes + 8 * count * (count > 4)

    def _signed_products(self, halves: Array, signs: Array) -> Array:
        value = partial(self.predictors.value, halves)
        return self.predictors.weights(lambda j, k: value(j) * value(k) @ signs, self.backend.xp)

    def _load(self, rows: slice, positions: Any) -> tuple[Mapping[str, Array], list[Rows]]:
        if (rows.start, rows.stop) in self._cache:
            return self._cache[rows.start, rows.stop]
        columns = {key: self.backend.load(value, positions) for key, value in self.columns.items()}
        loaded = columns, self.layout.evaluate(columns, rows.stop - rows.start)
        if (
            self._keeps_rows
            and sum(stop - start for start, stop in list(self._cache)) < self.row_count
        ):
            self._cache[rows.start, rows.stop] = loaded
        return loaded

    @property
    def _keeps_rows(self) -> bool:
        return self._revisited and self._row_bytes * self.row_count <= self.backend.cache_bytes

    def _total(self, arrays: Sequence[Array], on: Backend = HOST) -> Array:
        first = arrays[0]
        for other in arrays[1:]:
            first += other
        return on.received(first, self.backend)

    def _vectors(self, lanes: list[_Lane]) -> np.ndarray:
        if not (count := len(lanes[0].vectors)):
            return np.empty((self.size, 0))
        by_part = [
            np.stack([self._total([lane.vectors[k][j] for lane in lanes]) for k in range(count)], 1)
            for j in range(len(self.layout.parts))
        ]
        return self.to_raw.reduce(self.layout.reduce(by_part, self.to_raw.raw_size))

    def _gram(self, lanes: list[_Lane], weights: Array | None, holder: Backend) -> Gram:
        is_wide = wide_columns(self.blocks, self.to_raw.raw_size)
        pairs = [self._total(same) for same in zip(*(lane.pairs for lane in lanes), strict=True)]
        narrow_rows, diagonal = self.layout.reduce_pairs(pairs, is_wide)
        gram = Gram(is_wide, narrow_rows, diagonal, None)
        if (wide := self._wide) is not None and weights is not None:
            gram = gram.with_wide(wide.nesting, wide_operator(wide, weights, holder))
        return gram.mapped(self.to_raw)
