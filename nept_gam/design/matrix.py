"""The model matrix as an operator: rows are visited in chunks, and a pass returns sums."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Protocol, TypeAlias

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.gram import Gram
from nept_gam.design.layout import Layout
from nept_gam.design.low_rank import LowRank
from nept_gam.design.nesting import Meetings, Nesting

Symmetric: TypeAlias = np.ndarray | LowRank

_ALL_LANES_BYTES = 500 << 20
_MANY_COLUMNS = 500  # with fewer, any product of them takes a millisecond
_ROWS_WORTH_SORTING = 40_000


@dataclass(frozen=True)
class Chunk:
    """Some rows on the device, with what the pass was asked to compute for them."""

    rows: Any  # a slice, or positions
    columns: Mapping[str, Array]
    parts: list[Rows]
    products: Array  # X @ coefficients, (n, m)
    quadratic: Array  # the diagonal of X @ matrix @ X'


@dataclass(frozen=True)
class Summands:
    """What a chunk adds: X' v for each of `vectors`, the `totals`, and X' diag(weights) X."""

    vectors: Sequence[Array] = ()
    totals: Sequence[float] | np.ndarray = ()
    weights: Array | None = None  # None stands for ones


@dataclass
class Sums:
    vectors: np.ndarray  # (columns, len(Summands.vectors))
    totals: np.ndarray
    gram: Gram = field(default_factory=lambda: Gram.dense(np.empty((0, 0))))


@dataclass
class _Lane:
    pairs: list[Array]
    vectors: list[list[Array]] = field(default_factory=list)
    totals: np.ndarray | float = 0.0


class Matrix(Protocol):
    """What a fit needs of a model matrix, wherever its rows are."""

    to_raw: ColumnMap
    backend: Backend
    row_count: int

    @property
    def columns(self) -> Container[str]: ...

    @property
    def size(self) -> int: ...

    def sums(
        self,
        summands: Callable[[Chunk], Summands],
        coefficients: np.ndarray | None = None,
        matrix: Symmetric | None = None,
        gram: bool = False,
    ) -> Sums: ...


def lifted(matrix: Symmetric, to_raw: ColumnMap) -> Symmetric:
    """M matrix M'."""
    return matrix.lifted(to_raw) if isinstance(matrix, LowRank) else to_raw.lift_both(matrix)


def wide_blocks(blocks: Mapping[int, Block]) -> dict[int, Block]:
    """The wide blocks, keyed as if alone; none if their cross-product is diagonal."""
    wide = [block for block in blocks.values() if block.is_wide]
    if len(wide) == 1 and wide[0].group_count == wide[0].count:
        return {}
    return dict(zip(accumulate((block.count for block in wide), initial=0), wide, strict=False))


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
        paired: bool = True,
        revisited: bool = False,
        on_rows: Callable[[int, int], None] | None = None,
    ) -> None:
        self.to_raw, self.columns = to_raw, columns
        self.row_count, self.backend = row_count, backend
        self.layout = Layout(blocks, row_count, backend, paired)
        self._blocks, self._on_rows, self._revisited = blocks, on_rows, revisited
        self._row_bytes = 8 * (self.layout.row_entries + 8)
        self._cache = backend.new_cache()
        self._order = self._sorted_rows() if paired else None

    @property
    def size(self) -> int:
        return self.to_raw.size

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
        weights = np.ones(self.row_count) if gram and self._wide is not None else None

        def add(lane: _Lane, rows: slice) -> None:
            chunk = visit(rows)
            new = summands(chunk)
            lane.totals = lane.totals + np.asarray(new.totals, float)
            if not lane.vectors:
                lane.vectors = [[xp.zeros(part.size) for part in chunk.parts] for _ in new.vectors]
            for vector, outs in zip(new.vectors, lane.vectors, strict=True):
                left = Rows.dense(vector[:, None])
                for part, out in zip(chunk.parts, outs, strict=True):
                    backend.add_cross(left, part, None, out, part.size)
            if gram:
                layout.add_cross(chunk.parts, new.weights, lane.pairs)
            if weights is not None and new.weights is not None:
                weights[chunk.rows] = backend.to_host(new.weights)

        def begin() -> _Lane:
            return _Lane([xp.zeros(pair.length) for pair in layout.pairs if gram])

        most_lanes = _ALL_LANES_BYTES // (8 * layout.pair_entries) if gram else 1 << 10
        lanes = fold_chunks(backend, self.row_count, row_bytes, begin, add, most_lanes)
        with np.errstate(all="ignore"):
            sums = Sums(self._vectors(lanes), np.asarray(sum(lane.totals for lane in lanes)))
            if gram:
                sums.gram = self._gram(lanes, weights)
        return sums

    def evaluate(
        self, coefficients: np.ndarray, matrix: Symmetric | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """X @ coefficients and, if `matrix` is given, the diagonal of X @ matrix @ X'."""
        if isinstance(matrix, np.ndarray) and (few := self._few_columns()) is not None:
            columns, _ = self.evaluate((np.arange(self.size)[:, None] == few) * 1.0)
            half = columns @ matrix[np.ix_(few, few)]
            return columns @ coefficients[few], np.einsum("ij,ij->i", half, columns)
        products = np.empty((self.row_count, *coefficients.shape[1:]))
        quadratic = np.empty(0 if matrix is None else self.row_count)
        visit, row_bytes = self._visitor(coefficients, matrix)

        def store(_: None, rows: slice) -> None:
            chunk = visit(rows)
            values = self.backend.to_host(chunk.products)
            products[chunk.rows] = values.reshape(len(values), *products.shape[1:])
            if matrix is not None:
                quadratic[chunk.rows] = self.backend.to_host(chunk.quadratic)

        fold_chunks(self.backend, self.row_count, row_bytes, lambda: None, store)
        return products, quadratic

    def gram_times(self, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """X' diag(weights) X @ vectors in one pass, with no cross-product formed."""
        backend, count = self.backend, vectors.shape[1]
        visit, row_bytes = self._visitor(vectors, None)

        def add(outs: list[Array], rows: slice) -> None:
            chunk = visit(rows)
            products, own = Rows.dense(chunk.products), backend.load(weights, rows)
            for part, out in zip(chunk.parts, outs, strict=True):
                backend.add_cross(part, products, own, out, count)

        def begin() -> list[Array]:
            return [backend.xp.zeros(part.pattern.size * count) for part in self.layout.parts]

        most_lanes = _ALL_LANES_BYTES // vectors.nbytes
        # A few products cost less than making the rows, which should then stay in the CPU's cache.
        least = 16 if count <= 4 and not self._keeps_rows else 1024
        lanes = fold_chunks(backend, self.row_count, row_bytes, begin, add, most_lanes, least)
        by_part = [self._total(same).reshape(-1, count) for same in zip(*lanes, strict=True)]
        return self.to_raw.reduce(self.layout.reduce(by_part, self.to_raw.raw_size))

    def _few_columns(self) -> np.ndarray | None:
        """Those that are not zero, if forming them is far less work than lifting a whole matrix.

        So it is for the curve of one `by` level among many.
        """
        if self.size < _MANY_COLUMNS:
            return None
        few = self.to_raw.nonzero_columns()
        return few if 0 < 4 * len(few) * (self.row_count + self.size) < self.size**2 else None

    @cached_property
    def _wide(self) -> "ModelMatrix | None":
        if not (wide := wide_blocks(self._blocks)):
            return None
        return ModelMatrix(
            wide,
            ColumnMap.identity(sum(block.count for block in wide.values())),
            {key: self.columns[key] for block in wide.values() for key in block.all_keys},
            self.row_count,
            self.backend,
            paired=False,
            revisited=True,
            on_rows=self._on_rows,
        )

    @cached_property
    def _nesting(self) -> Nesting:
        return Nesting.of(list(self._blocks.values()), self.meetings().parents())

    def meetings(self) -> Meetings:
        blocks, backend = list(self._blocks.values()), self.backend
        meetings, (visit, row_bytes) = Meetings(blocks), self._visitor(None, None)

        def note(_: None, rows: slice) -> None:
            groups = {
                blocks.index(block): backend.to_host(own.start) // (own.size // block.group_count)
                for part, own in zip(self.layout.parts, visit(rows).parts, strict=True)
                if (block := part.block) is not None and block.group_count
            }
            meetings.add(groups)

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
        self, coefficients: np.ndarray | None, matrix: Symmetric | None
    ) -> tuple[Callable[[slice], Chunk], int]:
        """What makes a chunk, and the bytes that one of its rows takes."""
        layout, lifted, forms, low_rank, count = self.layout, None, None, None, 0
        roots = {}
        if coefficients is not None:
            lifted = layout.lift(self.to_raw.lift(coefficients.reshape(self.size, -1)))
            count += lifted[0].shape[1]
        if isinstance(matrix, LowRank):
            matrix = matrix.lifted(self.to_raw)
            forms, count = layout.lift_diagonal(matrix.base), count + len(matrix.signs)
            roots = layout.lift_root(matrix.root)
            if len(matrix.signs):
                low_rank = layout.lift(matrix.columns), self.backend.to_device(matrix.signs)
        elif matrix is not None:
            forms = layout.lift_pairs(self.to_raw.lift_both(matrix))

        def visit(rows: slice) -> Chunk:
            positions = rows if self._order is None else self._order[rows]
            columns, parts = self._load(rows, positions)
            products = None if lifted is None else self._multiply(parts, lifted)
            quadratic = None if forms is None else layout.quadratic(parts, forms)
            if low_rank is not None:
                quadratic += self._multiply(parts, low_rank[0]) ** 2 @ low_rank[1]
            if roots:
                quadratic += layout.squared_lengths(parts, roots)
            if self._on_rows is not None:
                self._on_rows(rows.stop - rows.start, self.row_count)
            return Chunk(positions, columns, parts, products, quadratic)

        # Chunks keep their bounds when there are only a few products, so that the cache serves.
        return visit, self._row_bytes + 8 * count * (count > 4)

    def _multiply(self, parts: Sequence[Rows], lifted: Sequence[Array]) -> Array:
        products = self.backend.multiply(parts[0], lifted[0])
        for part, right in zip(parts[1:], lifted[1:], strict=True):
            products += self.backend.multiply(part, right)
        return products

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

    def _total(self, arrays: Sequence[Array]) -> np.ndarray:
        first = arrays[0]
        for other in arrays[1:]:
            first += other
        return self.backend.to_host(first)

    def _vectors(self, lanes: list[_Lane]) -> np.ndarray:
        if not (count := len(lanes[0].vectors)):
            return np.empty((self.size, 0))
        by_part = [
            np.stack([self._total([lane.vectors[k][j] for lane in lanes]) for k in range(count)], 1)
            for j in range(len(self.layout.parts))
        ]
        return self.to_raw.reduce(self.layout.reduce(by_part, self.to_raw.raw_size))

    def _gram(self, lanes: list[_Lane], weights: np.ndarray | None) -> Gram:
        is_wide = np.zeros(self.to_raw.raw_size, bool)
        for first, block in self._blocks.items():
            is_wide[first : first + block.count] = block.is_wide
        pairs = [self._total(same) for same in zip(*(lane.pairs for lane in lanes), strict=True)]
        narrow_rows, diagonal = self.layout.reduce_pairs(pairs, is_wide)
        gram = Gram(is_wide, narrow_rows, diagonal, None)
        if (wide := self._wide) is not None and weights is not None:
            gram = gram.with_wide(wide._nesting, partial(wide.gram_times, weights))
        return gram.mapped(self.to_raw)
