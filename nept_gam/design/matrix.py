"""The model matrix as an operator: rows are visited in chunks, and a pass returns sums."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.layout import Layout
from nept_gam.design.mixing import Mixing

Total = TypeVar("Total")

_ALL_LANES_BYTES = 500 << 20
_CHUNK_ROWS = (1024, 1 << 22)


@dataclass(frozen=True)
class Chunk:
    """Some rows on the device, with what the pass was asked to compute for them."""

    rows: slice
    columns: Mapping[str, Array]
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
    gram: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))


@dataclass
class _Lane:
    pairs: list[Array]
    vectors: list[list[Array]] = field(default_factory=list)
    totals: np.ndarray | float = 0.0


def fold_chunks(
    backend: Backend,
    count: int,
    row_bytes: int,
    begin: Callable[[], Total],
    add: Callable[[Total, slice], None],
    most_lanes: int = 1 << 10,
) -> list[Total]:
    """Add every chunk of `count` rows to one of a few totals, which are filled side by side.

    Chunks are dealt out in a fixed order, so the same input always gives the same rounding.
    A device that runs out of memory starts again from `begin`, with smaller chunks.
    """
    return backend.within_memory(
        lambda: _fold(backend, count, row_bytes, begin, add, most_lanes), in_chunks=True
    )


def _fold(
    backend: Backend,
    count: int,
    row_bytes: int,
    begin: Callable[[], Total],
    add: Callable[[Total, slice], None],
    most_lanes: int,
) -> list[Total]:
    step = int(np.clip(backend.chunk_bytes // row_bytes, *_CHUNK_ROWS))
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


class ModelMatrix:
    """X = [R_1 T_1 … R_m T_m] M on the rows of `columns`, which is never formed whole."""

    def __init__(
        self,
        blocks: Mapping[int, Block],
        mixing: Mixing,
        columns: Mapping[str, np.ndarray],
        row_count: int,
        backend: Backend,
        *,
        paired: bool = True,
        revisited: bool = False,
        on_rows: Callable[[int, int], None] | None = None,
    ) -> None:
        self.mixing, self.columns, self.row_count, self.backend = (
            mixing,
            columns,
            row_count,
            backend,
        )
        self.layout = Layout(blocks, row_count, backend, paired)
        self._on_rows = on_rows
        self._row_bytes = 8 * (self.layout.row_entries + 8)
        self._revisited = revisited
        self._cache = backend.new_cache()

    @property
    def size(self) -> int:
        return self.mixing.size

    def sums(
        self,
        summands: Callable[[Chunk], Summands],
        coefficients: np.ndarray | None = None,
        matrix: np.ndarray | None = None,
        gram: bool = False,
    ) -> Sums:
        """One pass. `coefficients` and `matrix` fill each chunk's `products` and `quadratic`."""
        backend, layout, xp = self.backend, self.layout, self.backend.xp
        visit = self._visitor(coefficients, matrix)
        pairs = layout.pairs if gram else []

        def add(lane: _Lane, rows: slice) -> None:
            chunk, parts = visit(rows)
            new = summands(chunk)
            lane.totals = lane.totals + np.asarray(new.totals, float)
            if not lane.vectors:
                lane.vectors = [[xp.zeros(part.size) for part in parts] for _ in new.vectors]
            for vector, outs in zip(new.vectors, lane.vectors, strict=True):
                left = Rows.dense(vector[:, None])
                for part, out in zip(parts, outs, strict=True):
                    backend.add_cross(left, part, None, out, part.size)
            for pair, out in zip(pairs, lane.pairs, strict=True):
                a, b = parts[pair.a], parts[pair.b]
                backend.add_cross(a, b, new.weights, out[pair.origin :], pair.stride)

        def begin() -> _Lane:
            return _Lane([xp.zeros(pair.length) for pair in pairs])

        most_lanes = _ALL_LANES_BYTES // (8 * layout.pair_entries) if gram else 1 << 10
        lanes = fold_chunks(backend, self.row_count, self._row_bytes, begin, add, most_lanes)
        with np.errstate(all="ignore"):
            return self._reduce(lanes, gram)

    def evaluate(
        self, coefficients: np.ndarray, matrix: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """X @ coefficients and, if `matrix` is given, the diagonal of X @ matrix @ X'."""
        products = np.empty((self.row_count, *coefficients.shape[1:]))
        quadratic = np.empty(0 if matrix is None else self.row_count)
        visit = self._visitor(coefficients, matrix)

        def store(_: None, rows: slice) -> None:
            chunk, _parts = visit(rows)
            products[rows] = self.backend.to_host(chunk.products).reshape(products[rows].shape)
            if matrix is not None:
                quadratic[rows] = self.backend.to_host(chunk.quadratic)

        fold_chunks(self.backend, self.row_count, self._row_bytes, lambda: None, store)
        return products, quadratic

    def _visitor(
        self, coefficients: np.ndarray | None, matrix: np.ndarray | None
    ) -> Callable[[slice], tuple[Chunk, list[Rows]]]:
        backend, layout = self.backend, self.layout
        lifted = forms = None
        if coefficients is not None:
            lifted = layout.lift(self.mixing.lift(coefficients.reshape(self.size, -1)))
        if matrix is not None:
            forms = layout.lift_pairs(self.mixing.lift_both(matrix))

        def visit(rows: slice) -> tuple[Chunk, list[Rows]]:
            columns, parts = self._load(rows)
            products = quadratic = None
            if lifted is not None:
                products = backend.multiply(parts[0], lifted[0])
                for part, right in zip(parts[1:], lifted[1:], strict=True):
                    products += backend.multiply(part, right)
            if forms is not None:
                quadratic = backend.xp.zeros(rows.stop - rows.start)
                for pair, form in zip(layout.pairs, forms, strict=True):
                    a, b = parts[pair.a], parts[pair.b]
                    backend.add_quadratic(a, b, form[pair.origin :], pair.stride, quadratic)
            if self._on_rows is not None:
                self._on_rows(rows.stop - rows.start, self.row_count)
            return Chunk(rows, columns, products, quadratic), parts

        return visit

    def _load(self, rows: slice) -> tuple[Mapping[str, Array], list[Rows]]:
        if (rows.start, rows.stop) in self._cache:
            return self._cache[rows.start, rows.stop]
        columns = {key: self.backend.load(value, rows) for key, value in self.columns.items()}
        loaded = columns, self.layout.evaluate(columns, rows.stop - rows.start)
        if self._revisited and self._row_bytes * self.row_count <= self.backend.cache_bytes:
            self._cache[rows.start, rows.stop] = loaded
        return loaded

    def _reduce(self, lanes: list[_Lane], gram: bool) -> Sums:
        def total(arrays: Sequence[Array]) -> np.ndarray:
            first = arrays[0]
            for other in arrays[1:]:
                first += other
            return self.backend.to_host(first)

        layout, raw_size = self.layout, self.mixing.raw_size
        sums = Sums(np.empty((self.size, 0)), np.sum([lane.totals for lane in lanes], axis=0))
        if count := len(lanes[0].vectors):
            by_part = [
                np.stack([total([lane.vectors[k][j] for lane in lanes]) for k in range(count)], 1)
                for j in range(len(layout.parts))
            ]
            sums.vectors = self.mixing.reduce(layout.reduce(by_part, raw_size))
        if gram:
            pairs = [total(same) for same in zip(*(lane.pairs for lane in lanes), strict=True)]
            sums.gram = self.mixing.reduce_both(layout.reduce_pairs(pairs, raw_size))
        return sums
