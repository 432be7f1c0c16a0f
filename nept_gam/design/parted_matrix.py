"""The model matrix on rows that come in parts: each part's own matrix, with the sums added."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from nept_gam.backends import Backend
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import (
    Chunk,
    ModelMatrix,
    Summands,
    Sums,
    Symmetric,
    lifted,
    wide_blocks,
)
from nept_gam.design.nesting import Meetings, Nesting

if TYPE_CHECKING:
    from nept_gam.design.source import Columns, Source


class _PartMatrix(ModelMatrix):
    """On the raw columns. How wide blocks meet is a matter for the whole table."""

    _wide = None

    def __init__(
        self,
        blocks: Mapping[int, Block],
        size: int,
        columns: "Columns",
        backend: Backend,
        paired: bool,
    ) -> None:
        count = len(next(iter(columns.values())))
        super().__init__(blocks, ColumnMap.identity(size), columns, count, backend, paired=paired)

    def weights(
        self, summands: Callable[[Chunk], Summands], coefficients: np.ndarray | None
    ) -> np.ndarray:
        weights, (visit, row_bytes) = np.ones(self.row_count), self._visitor(coefficients, None)

        def store(_: None, rows: slice) -> None:
            if (own := summands(chunk := visit(rows)).weights) is not None:
                weights[chunk.rows] = self.backend.to_host(own)

        fold_chunks(self.backend, self.row_count, row_bytes, lambda: None, store)
        return weights


class PartedMatrix:
    """Parts are summed on the raw columns, and the constraints applied once, to the total."""

    def __init__(
        self, blocks: Mapping[int, Block], to_raw: ColumnMap, source: "Source", backend: Backend
    ) -> None:
        self.to_raw, self.backend = to_raw, backend
        self.row_count, self.columns = source.count, source.keys
        self._blocks, self._wide_blocks, self._source = blocks, wide_blocks(blocks), source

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
        """As `ModelMatrix.sums`."""
        to_raw, paired = self.to_raw, gram or matrix is not None
        raw = None if coefficients is None else to_raw.lift(coefficients)
        matrix = None if matrix is None else lifted(matrix, to_raw)
        total = self._source.fold(
            lambda columns: self._part(columns, paired).sums(summands, raw, matrix, gram), _added
        )
        sums = Sums(to_raw.reduce(total.vectors), total.totals)
        if gram and self._wide_blocks:
            times = partial(self._wide_times, summands, raw)
            total.gram = total.gram.with_wide(self._nesting, times)
        if gram:
            sums.gram = total.gram.mapped(to_raw)
        return sums

    def _wide_times(
        self, summands: Callable[[Chunk], Summands], raw: np.ndarray | None, vectors: np.ndarray
    ) -> np.ndarray:
        def visit(columns: "Columns") -> np.ndarray:
            # No weight is kept for each row, so the pass works them out again.
            weights = self._part(columns, False).weights(summands, raw)
            return self._wide_part(columns).gram_times(weights, vectors)

        return self._source.fold(visit, np.add)

    @cached_property
    def _nesting(self) -> Nesting:
        meetings = Meetings(blocks := list(self._wide_blocks.values()))
        if meetings.is_needed:
            meetings = self._source.fold(lambda c: self._wide_part(c).meetings(), Meetings.merged)
        return Nesting.of(blocks, meetings.parents())

    def _part(self, columns: "Columns", paired: bool) -> _PartMatrix:
        return _PartMatrix(self._blocks, self.to_raw.raw_size, columns, self.backend, paired)

    def _wide_part(self, columns: "Columns") -> _PartMatrix:
        size = sum(block.count for block in self._wide_blocks.values())
        return _PartMatrix(self._wide_blocks, size, columns, self.backend, False)


def _added(a: Sums, b: Sums) -> Sums:
    with np.errstate(all="ignore"):
        narrow_rows, diagonal = (
            a.gram.narrow_rows + b.gram.narrow_rows,
            a.gram.wide_diagonal + b.gram.wide_diagonal,
        )
        gram = Gram(a.gram.is_wide, narrow_rows, diagonal, None)
        return Sums(a.vectors + b.vectors, a.totals + b.totals, gram)
