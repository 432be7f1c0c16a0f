"""A Gaussian fit whose errors are an autoregression."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.source import Columns
from nept_gam.design.terms import Design
from nept_gam.effects.base import PartialResiduals
from nept_gam.errors import DataError, FormulaError
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.problem import Optimum, Problem
from nept_gam.fitting.serial.likelihood import WhitenedRows
from nept_gam.fitting.serial.noise import CorrelatedNoise
from nept_gam.fitting.serial.search import Search, Trial
from nept_gam.series.edges import Bands, Edges
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Timeline
from nept_gam.series.whitening import process_grid

_MOST_ENTRIES = 200_000_000  # in any one array
_FEWEST_PAIRS = 5
_STRETCH, _FEWEST_STRETCHES = 100, 40  # of a pilot's rows
_ROUNDINGS = 1000  # residuals within this many are those of an exact fit, and tell nothing
_CONFUSABLE_SHARE = 0.005  # of the rows, as degrees of freedom


@dataclass(frozen=True, eq=False)
class SerialOptimum(Optimum):
    process: Autoregression
    standard_errors: np.ndarray
    log_determinant: float  # of the errors' correlation
    independent: Point  # the fit with independent errors


class SerialErrors:
    """The rows in time, and the lags at which their errors are related."""

    def __init__(self, timeline: Timeline, wanted: Autoregression, columns: Columns) -> None:
        self.timeline, self._wanted, self._bands = timeline, wanted, Bands(wanted.lags)
        self.columns = {key: column[timeline.order] for key, column in columns.items()}
        self.grid = grid = process_grid(timeline, wanted)
        self._latest: Autoregression | None = None  # of an earlier fit, to start from
        self._pilot: SerialErrors | None = None
        self._check_grid()
        self._pairs = np.array(
            [np.count_nonzero(grid.rows[grid.slots - d] >= 0) for d in self._bands.distances]
        )

    def require_pairs(self) -> None:
        timeline, wanted = self.timeline, self._wanted
        for lag in wanted.lags[np.isnan(wanted.coefficients)]:
            if (count := self._pairs[self._bands.distances.searchsorted(lag)]) < _FEWEST_PAIRS:
                raise DataError(
                    f"ar= has lag {lag}, but only {count} pairs of rows are that many steps of "
                    f"{timeline.clock.description} apart, and {_FEWEST_PAIRS} are needed. Leave "
                    "that lag out, or use longer series."
                )

    def pilot_rows(self, count: int) -> Columns | None:
        line = self.timeline
        length = _STRETCH + 10 * self._wanted.order
        stretches = max(count // length, _FEWEST_STRETCHES)
        if len(line.times) < 3 * stretches * length:
            return None
        if self._pilot is None:
            firsts = np.linspace(0, len(line.times) - length, stretches).astype(int)
            rows = (firsts[:, None] + np.arange(length)).ravel()
            intervals = line.intervals[rows]
            intervals[::length] = 0
            part = Timeline(line.clock, slice(None), line.series[rows], line.times[rows], intervals)
            columns = {key: column[rows] for key, column in self.columns.items()}
            self._pilot = SerialErrors(part, self._wanted, columns)
        return self._pilot.columns

    def refit(self, design: Design, problem: Problem, plain: Optimum) -> SerialOptimum:
        self._check_size(design)
        matrix = problem.likelihood.matrix
        if self._pilot is not None and matrix.row_count < len(self.timeline.times):
            return self._pilot.refit(design, problem, plain)
        if not (isinstance(self.timeline.order, slice) and isinstance(matrix, ModelMatrix)):
            matrix = ModelMatrix(
                design.placed_blocks(),
                design.to_raw,
                self.columns,
                matrix.row_count,
                matrix.backend,
                paired=False,
            )
        rows = WhitenedRows(
            design, matrix, plain, self.columns, self.grid, self._bands, self._border
        )
        wanted, free = self._wanted, self._yule_walker(rows)
        if self._latest is not None:
            free = self._latest.coefficients[np.isnan(wanted.coefficients)]
        if rows.residual_products[0] < _ROUNDINGS * plain.point.criterion.floor:
            wanted, free = (
                replace(wanted, coefficients=np.nan_to_num(wanted.coefficients)),
                free[:0],
            )
        search = Search(rows, problem, wanted)
        best, converged = search.minimise(search.start(free, plain))
        # A trend that has taken the errors for signal can be a local minimum. Try from beyond it.
        if len(free) and self._may_be_confused(best, matrix.row_count):
            persistent = np.append(0.95, np.zeros(len(free) - 1))
            other, also = search.minimise(search.start(persistent, best.fit))
            if other.value < best.value - 0.01:
                best, converged = other, also
        self._latest = best.process
        failure = "the search for the coefficients of ar= stopped short of a minimum"
        return SerialOptimum(
            **vars(best.fit if converged else replace(best.fit, failure=failure)),
            process=best.process,
            standard_errors=search.standard_errors(best),
            log_determinant=best.log_determinant,
            independent=plain.point,
        )

    def allow_for(
        self,
        evidence: dict[int, list[PartialResiduals]],
        design: Design,
        fit: Optimum,
        share: float,
    ) -> dict[int, list[PartialResiduals]]:
        assert isinstance(fit, SerialOptimum)
        noise = CorrelatedNoise(fit.process, self.grid.slots, self.columns)
        return {j: noise.allow_for(items, design.blocks[j], share) for j, items in evidence.items()}

    @staticmethod
    def _may_be_confused(trial: Trial, row_count: int) -> bool:
        penalised = trial.fit.point.edf - trial.fit.point.criterion.penalty.nullity
        return trial.process.variance < 10 and penalised > _CONFUSABLE_SHARE * row_count

    @cached_property
    def _border(self) -> Edges:
        return Edges(self.grid, self._bands)

    def _yule_walker(self, rows: WhitenedRows) -> np.ndarray:
        """The open coefficients that suit the plain fit's residuals."""
        lags, given = self._wanted.lags, self._wanted.coefficients
        means, free = rows.residual_products / np.maximum(self._pairs, 1), np.isnan(given)
        among = means[self._bands.distances.searchsorted(np.abs(lags[:, None] - lags))]
        right = means[self._bands.distances.searchsorted(lags)] - among @ np.nan_to_num(given)
        return np.linalg.lstsq(among[np.ix_(free, free)], right[free])[0]

    def _check_grid(self) -> None:
        grid, order, name = self.grid, self._wanted.order, self.timeline.clock.time.expression.name
        entries = grid.size + grid.empty_count * 2 * len(self._bands.distances)
        entries += 2 * len(grid.begins) * int(self._wanted.lags.sum())
        if entries <= _MOST_ENTRIES // 4:
            within_reach = np.arange(len(grid.empty)) - grid.empty.searchsorted(grid.empty - order)
            entries = len(grid.empty) * int(within_reach.max(initial=0))
        if entries > _MOST_ENTRIES // 4:
            raise DataError(
                f"With steps of {self.timeline.clock.description} in {name!r} and lags up to "
                f"{order}, the {len(grid.begins):,} series have {grid.empty_count:,} empty steps. "
                f"Allowing for their ends and gaps takes over {_MOST_ENTRIES // 4:,} numbers, the "
                "limit. Use shorter lags in ar=, a coarser step, or fewer rows."
            )

    def _check_size(self, design: Design) -> None:
        size, near = design.to_raw.raw_size, len(self._border.rows) + self.grid.empty_count
        if (entries := size * max(size * len(self._bands.distances), near)) > _MOST_ENTRIES:
            largest = max(design.terms, key=lambda term: term.count).label
            raise FormulaError(
                f"With ar=, {size:,} coefficients, {len(self._wanted.lags)} lags and {near:,} "
                f"steps near an end or a gap need {entries:,} numbers, over the limit of "
                f"{_MOST_ENTRIES:,}. Use fewer lags, or make the largest term, {largest}, smaller."
            )
