"""The model matrix on rows that come in parts: each part's own matrix, with the sums added."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.nesting import Meetings, Nesting
from nept_gam.design.operators import Operator
from nept_gam.design.passes import Chunk, Matrix, Summands, Sums, Symmetric, lifted
from nept_gam.design.predictors import ONE_PREDICTOR, Predictors
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.wide_blocks import have_products, wide_blocks
from nept_gam.design.wide_products import SparseCross, is_sparse, sparse_cross


def model_matrix(
    source: Source,
    blocks: Mapping[int, Block],
    to_raw: ColumnMap,
    backend: Backend,
    *,
    predictors: Predictors = ONE_PREDICTOR,
    revisited: bool = False,
    on_rows: Callable[[int, int], None] | None = None,
) -> Matrix:
    """On any rows. Those that come in parts report their own progress."""
    if not isinstance(source, InMemory):
        return PartedMatrix(blocks, to_raw, predictors, source, backend)
    return ModelMatrix(
        blocks,
        to_raw,
        source.columns,
        source.count,
        backend,
        predictors=predictors,
        revisited=revisited,
        on_rows=on_rows,
    )


class _PartMatrix(ModelMatrix):
    """How wide blocks meet is a matter for the whole table."""

    _wide = None

    def weights(
        self, summands: Callable[[Chunk], Summands], coefficients: np.ndarray | None
    ) -> np.ndarray:
        weights, (visit, row_bytes) = self._unit_weights(), self._visitor(coefficients, None)
        holder = self._weight_holder

        def store(_: None, rows: slice) -> None:
            if (own := summands(chunk := visit(rows)).weights) is not None:
                weights[..., chunk.rows] = holder.received(own, self.backend)

        fold_chunks(self.backend, self.row_count, row_bytes, lambda: None, store)
        return weights


class PartedMatrix:
    """Parts are summed on the raw columns, and the constraints applied once, to the total."""

    def __init__(
        self,
        blocks: Mapping[int, Block],
        to_raw: ColumnMap,
        predictors: Predictors,
        source: Source,
        backend: Backend,
    ) -> None:
        self.blocks, self.to_raw, self.predictors, self.backend = (
            blocks,
            to_raw,
            predictors,
            backend,
        )
        self.row_count, self.columns, self._source = source.count, source.keys, source

    @property
    def size(self) -> int:
        return self.to_raw.size

    def with_blocks(self, blocks: Mapping[int, Block]) -> "PartedMatrix":
        return PartedMatrix(blocks, self.to_raw, self.predictors, self._source, self.backend)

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
            lambda columns: self._part(columns, paired).sums(summands, raw, matrix, gram), add
        )
        sums, whole = Sums(to_raw.reduce(total.vectors), total.totals), total.gram
        if gram and have_products(wide_blocks(self.blocks, self.predictors)[0]):
            whole = whole.with_wide(self._nesting, self._wide_operator(summands, raw))
        return replace(sums, gram=whole.mapped(to_raw)) if gram else sums

    def _wide_operator(
        self, summands: Callable[[Chunk], Summands], raw: np.ndarray | None
    ) -> Operator:
        def summed(term: Callable[[ModelMatrix, Array], Any]) -> Any:
            def visit(columns: Columns) -> Any:
                # No weight is kept for each row, so the pass works them out again.
                part = self._part(columns, False)
                return term(part.wide_part(False), part.weights(summands, raw))

            return self._source.fold(visit, add)

        wide = list(wide_blocks(self.blocks, self.predictors)[0].values())
        if self.backend.name == "cpu" and is_sparse(wide, self.row_count):
            return Operator(SparseCross(partial(summed, sparse_cross)))
        return Operator(lambda v: summed(lambda part, weights: part.gram_times(weights, v)))

    @cached_property
    def _nesting(self) -> Nesting:
        def visit(columns: Columns) -> Meetings:
            return self._part(columns, False).wide_part(False).meetings()

        wide, predictors = wide_blocks(self.blocks, self.predictors)
        if (meetings := Meetings(list(wide.values()))).is_needed:
            meetings = self._source.fold(visit, Meetings.merged)
        return Nesting.of(wide, predictors, meetings)

    def _part(self, columns: Columns, paired: bool) -> _PartMatrix:
        raw, count = ColumnMap.identity(self.to_raw.raw_size), len(next(iter(columns.values())))
        return _PartMatrix(
            self.blocks,
            raw,
            columns,
            count,
            self.backend,
            predictors=self.predictors,
            paired=paired,
        )
