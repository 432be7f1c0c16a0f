"""What `ar` adds to a fit: its likelihood, a sample that keeps neighbours, and wider noise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Matrix
from nept_gam.design.source import Columns
from nept_gam.design.terms import Design
from nept_gam.effects.base import PartialResiduals
from nept_gam.errors import DataError
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.notes import separated_label
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.fitting.serial.noise import CorrelatedNoise
from nept_gam.fitting.serial.rows import SerialRows
from nept_gam.fitting.serial.working_correlation import WorkingCorrelation
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Timeline

# A sample's stretches are ten times the longest lag and this much more, and come from all over.
_STRETCH, _FEWEST_STRETCHES = 100, 40


def steady_keys(timeline: Timeline, columns: Columns) -> frozenset[str]:
    """The factors that stay the same within every series."""
    within = timeline.intervals[1:] > 0

    def is_steady(codes: np.ndarray) -> bool:
        return not ((codes[1:] != codes[:-1]) & within).any()

    factors = ((key, column) for key, column in columns.items() if column.dtype.kind == "i")
    return frozenset(key for key, column in factors if is_steady(column[timeline.order]))


class SerialErrors:
    """Each fit starts from the coefficients of the one before it."""

    def __init__(self, timeline: Timeline, wanted: Autoregression, columns: Columns) -> None:
        self.series_keys = steady_keys(timeline, columns)
        self._rows, self._columns = SerialRows(timeline, wanted, self.series_keys), columns
        self._rows.require_pairs()
        self._sampled: SerialRows | None = None
        self._latest: dict[SerialRows, SerialLikelihood] = {}

    def sample(self, columns: Columns, count: int) -> Columns | None:
        line, wanted = self._rows.timeline, self._rows.wanted
        length = _STRETCH + 10 * wanted.order
        stretches = max(count // length, _FEWEST_STRETCHES)
        if len(line.times) < 3 * stretches * length:
            return None
        firsts = np.linspace(0, len(line.times) - length, stretches).astype(int)
        rows = (firsts[:, None] + np.arange(length)).ravel()
        intervals = line.intervals[rows]
        intervals[::length] = 0
        part = Timeline(line.clock, slice(None), line.series[rows], line.times[rows], intervals)
        self._sampled = SerialRows(part, wanted, self.series_keys)
        return {key: column[rows] for key, column in self._rows.in_order(columns).items()}

    def likelihood(
        self,
        matrix: Matrix,
        independent: Point | None,
        designs: Sequence[Design],
        is_held: bool = False,
    ) -> SerialLikelihood:
        ordered, rows = self._in_order(matrix, designs, paired=independent is None)
        self._latest[rows] = SerialLikelihood(
            ordered, rows, self._latest.get(rows), independent, is_held
        )
        return self._latest[rows]

    def working_fit(self, problem: PenalisedProblem, design: Design, start: Optimum) -> Optimum:
        if label := separated_label(SolvedDesign(design, [], problem, start, True)):
            raise DataError(
                f"{label} predicts some responses perfectly, as a level with only zeros does, so "
                "they have no residual for ar= to correlate. Merge that level with another, or "
                "drop those rows, which then count as gaps."
            )
        ordered, rows = self._in_order(start.likelihood.matrix, [design], paired=True)
        self._latest[rows] = own = WorkingCorrelation(ordered, rows, self._latest.get(rows), start)
        return own.fitted(replace(problem, likelihood=own, start=start.lambdas))

    def _in_order(
        self, matrix: Matrix, designs: Sequence[Design], paired: bool
    ) -> tuple[ModelMatrix, SerialRows]:
        assert isinstance(matrix, ModelMatrix), "rows in time are in memory"
        rows = self._rows
        if self._sampled is not None and matrix.row_count < len(rows.timeline.times):
            rows = self._sampled
        rows.check_size(designs)
        predictors = replace(matrix.predictors, coupled=matrix.predictors.count > 1)
        ordered = ModelMatrix(
            matrix.blocks,
            matrix.to_raw,
            rows.in_order(matrix.columns),
            matrix.row_count,
            matrix.backend,
            predictors=predictors,
            paired=paired,
        )
        return ordered, rows

    def allow_for(
        self, partials: dict[int, list[PartialResiduals]], result: SolvedDesign, share: float
    ) -> dict[int, list[PartialResiduals]]:
        assert isinstance(result.likelihood, SerialLikelihood)
        columns, blocks = self._rows.in_order(self._columns), result.design.blocks
        noise = CorrelatedNoise(result.likelihood.process, self._rows.grid.slots, columns)
        return {j: noise.allow_for(items, blocks[j], share) for j, items in partials.items()}
