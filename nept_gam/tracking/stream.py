"""A tracker's whole state, and how tables of rows advance it or are forecast from it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.data import DataTable, learn_schema
from nept_gam.data.dates import DAY
from nept_gam.data.keys import RESIDUAL, WEIGHTS
from nept_gam.errors import ArgumentError, DataError, held_warnings
from nept_gam.formula import Expression
from nept_gam.inference.forecast import require_carried_weights, with_checked_lags
from nept_gam.inference.prediction import Predictor, mean_slope
from nept_gam.inference.significance import noise_reach
from nept_gam.series.history import History, Lagging
from nept_gam.series.places import Places
from nept_gam.series.timeline import Clock, Timeline
from nept_gam.tracking.answers import answers, as_frame
from nept_gam.tracking.beliefs import LEVELS, Beliefs, Rows
from nept_gam.tracking.learning import learn, path_strides
from nept_gam.tracking.plan import Plan
from nept_gam.tracking.reading import Reader

MOST_BYTES = 1 << 32
MOST_MULTIPLIERS = 500
_PATH_POINTS, _SERIES_PATH_POINTS = 1024, 128  # of one series, and of each of many


@dataclass(frozen=True, eq=False)
class Stream:
    """The arrays of `beliefs` and `ends` change in place, since one row touches few of them."""

    plan: Plan
    beliefs: Beliefs
    ends: np.ndarray  # of each series, the time of the last row that was learned from; or NaN
    columns: tuple[str, ...]  # of the time and the series; with none, rows are numbered as given
    clock: Clock | None  # with all the series so far. If its step is NaN, each row is one step
    history: History | None  # as in `Fitted`, up to now
    row_count: int = 0  # of all that were passed

    @classmethod
    def of(
        cls, reader: Reader, columns: tuple[str, ...], clock: Clock | None, horizon: int | None
    ) -> Self:
        """At the end of the training rows. `columns` and `clock` serve a model with no time."""
        fitted = reader.fitted
        if fitted.series is not None:
            clock = fitted.history.clock if fitted.history else fitted.series.clock
            columns = tuple(v.expression.columns[0] for v in (clock.time, clock.groups) if v)
        if len(reader.spans) > MOST_MULTIPLIERS:
            raise ArgumentError(
                f"A tracker follows up to {MOST_MULTIPLIERS} terms, and the model has "
                f"{len(reader.spans):,}. Fit one with fewer."
            )
        plan = Plan.of(clock, fitted.correlation, horizon)
        points = _SERIES_PATH_POINTS if len(columns) > 1 else _PATH_POINTS
        beliefs = Beliefs.fresh(plan, 0, 1 + len(reader.spans), points)
        stream = cls(plan, beliefs, np.empty(0), columns, clock, fitted.history)
        stream = stream._grown(reader, clock)
        if fitted.series is not None:
            stream._continue_fit(reader)
        return stream

    def observed(
        self, reader: Reader, table: DataTable, weights: Any, is_history: bool = False
    ) -> Self:
        """Nothing changes before every check has passed.

        A history may be in any order, and takes the place of the fit's rows from its first time on.
        """
        if not len(table):
            return self
        stream, series, times = self.placed(reader, table)
        ends = stream.ends.copy() if is_history else stream.ends
        if is_history:
            placed = ~np.isnan(times)
            replaced = np.unique(series[placed][times[placed] <= ends[series[placed]]])
            ends[replaced], stream.beliefs.is_known[replaced] = np.nan, False
            stream.beliefs.residuals[replaced] = 0
        stream = replace(stream, ends=ends, row_count=self.row_count + len(table))
        stream._check_order(table, series, times, is_history)
        lagging = None
        if stream.history is not None:
            lagging = Lagging(stream.history, [table], merges=not is_history)
            table = table.with_columns(stream.history.memories, lagging.checked_column)
        rows = reader.rows(table, series, times, weights, observed=True)[0]
        rows = rows[np.lexsort([rows.times, rows.series])] if len(rows) > 1 else rows
        gaps = stream.gaps(rows)
        if lagging is not None:
            later = ends.copy()
            later[rows.series] = rows.times
            stream = replace(stream, history=lagging.continued(later))
        stream.learn(reader, rows, gaps)
        return stream

    def gaps(self, rows: Rows) -> np.ndarray:
        """The steps since the row before, for rows in order of series and time."""
        earlier = self.ends[rows.series]
        earlier[1:] = np.where(rows.series[1:] == rows.series[:-1], rows.times[:-1], earlier[1:])
        if self.clock is not None and np.isnan(self.clock.step):
            return np.ones(len(rows), np.int64)
        return self._steps(earlier, rows.times)

    @np.errstate(all="ignore")
    def learn(self, reader: Reader, rows: Rows, gaps: np.ndarray) -> None:
        learn(reader.fitted, self.plan, self.beliefs, rows, gaps)
        self.ends[rows.series] = rows.times

    def forecast(
        self, reader: Reader, table: DataTable, alpha: float, weights: Any
    ) -> pd.DataFrame:
        stream, series, times = self.placed(reader, table)
        if (early := times <= stream.ends[series] + stream._slack).any():
            raise DataError(
                f"A forecast must lie after the rows that the tracker has seen, but "
                f"{stream._against_end(table, series, times, int(early.argmax()))}. For earlier "
                "rows use the model's predict()."
            )
        if stream.history is not None:
            lagging = Lagging(stream.history, [table], stream.history.responses, merges=True)
            table = with_checked_lags(reader.fitted, lagging, table)
        require_carried_weights(reader.fitted, table, None, weights)
        rows, places, beyond = reader.rows(table, series, times, weights, False, warns=True)
        return as_frame(stream.answers(reader, rows, alpha), beyond, places, table.index)

    @np.errstate(all="ignore")
    def answers(self, reader: Reader, rows: Rows, alpha: float) -> np.ndarray:
        if self.clock is not None and np.isnan(self.clock.step):
            ranks = pd.Series(rows.times).groupby(rows.series).rank(method="dense")
            horizons = ranks.to_numpy().astype(np.int64)
        else:
            horizons = self._steps(self.ends[rows.series], rows.times)
        return answers(reader.fitted, self.plan, self.beliefs, rows, horizons, alpha)

    def path(self, labels: list[str]) -> pd.DataFrame:
        """The time, any series, the level and the multipliers, after some of the rows."""
        counts, points = self.beliefs.counts, self.beliefs.path.shape[1]
        lengths = -(-counts // path_strides(counts, points))
        series, places = np.nonzero(np.arange(points) < lengths[:, None])
        times, *states = self.beliefs.path[series, places].T
        labels = ["level (term)" if label == "level" else label for label in labels]
        table = pd.DataFrame(np.transpose(states), columns=["level", *labels])
        table.iloc[:, 1:] += 1
        if self.clock is None:
            return table.set_axis(pd.Index(times.astype(np.int64), name="row"))
        index = pd.Index(self.clock.time.decode(times), name=self.columns[0])
        if self.clock.groups is not None:
            names = pd.Index(self.clock.groups.decode(series), name=self.columns[1])
            index = pd.MultiIndex.from_arrays([names, index])
        return table.set_axis(index)

    def origin(self) -> Any:
        """`ends` in the user's terms: one time, or one for each series by its name."""
        times = pd.Series(self.ends if self.clock is None else self.clock.time.decode(self.ends))
        if len(self.columns) < 2:
            return times.iloc[0]
        if self.clock is None or self.clock.groups is None:  # no row has named a series yet
            return times[:0]
        names = pd.Index(self.clock.groups.decode(np.arange(len(times))), name=self.columns[1])
        return times.set_axis(names).rename(self.columns[0])

    @property
    def _slack(self) -> float:
        return 0.0 if self.clock is None or np.isnan(self.clock.step) else self.clock.step / 2

    def _steps(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """1 where nothing came earlier."""
        step = 1.0 if self.clock is None else self.clock.step
        earlier = np.where(np.isnan(earlier), later - step, earlier)
        if self.clock is None:
            return (later - earlier).astype(np.int64)
        return self.clock.count_steps(earlier, later)

    def placed(self, reader: Reader, table: DataTable) -> tuple[Self, np.ndarray, np.ndarray]:
        """With room for any new series; and each row's series, and its time or NaN."""
        series = np.zeros(len(table), np.int64)
        if not self.columns or not len(table):
            return self, series, np.arange(len(table), dtype=float) + self.row_count
        places = Places(self.clock or learned_clock(table, self.columns))
        times = np.full(len(table), np.nan)
        rows, own_series, own_times = places.read(table)
        series[rows], times[rows] = own_series, own_times
        return self._grown(reader, places.clock), series, times

    def _grown(self, reader: Reader, clock: Clock | None) -> Self:
        count = len(clock.groups.level_values) if clock and clock.groups else 1
        if count == len(self.ends):
            return self if clock is self.clock else replace(self, clock=clock)
        fitted, (points, size) = reader.fitted, self.beliefs.path.shape[1:]
        each = sum(a.nbytes for a in Beliefs.fresh(self.plan, 1, size - 1, points).arrays())
        if count * each > MOST_BYTES:
            raise ArgumentError(
                f"A tracker of {count:,} series would take {count * each / 2**30:,.1f} GB, and the "
                f"limit is {MOST_BYTES >> 30} GB. Fit a model to each share of the series."
            )
        added = Beliefs.fresh(self.plan, count - len(self.ends), size - 1, points)
        reaches = np.array([noise_reach(fitted, alpha) for alpha in LEVELS])
        added.start(self.plan, fitted.domain.spread**2 / (size - 1), reaches)
        if len(self.ends):
            added = self.beliefs.combined(added, lambda old, new: np.concatenate([old, new]))
        ends = np.r_[self.ends, np.full(count - len(self.ends), np.nan)]
        history = replace(self.history, clock=clock) if self.history and clock else None
        return replace(self, beliefs=added, ends=ends, clock=clock, history=history)

    def _continue_fit(self, reader: Reader) -> None:
        """Take each series' last time from the model and, under `ar`, its last residuals."""
        fitted, clock = reader.fitted, self.clock
        assert fitted.series is not None and clock is not None
        own, numbers = fitted.series.clock, np.zeros(1, np.int64)
        if own.groups is not None and clock.groups is not None:
            numbers = pd.Index(clock.groups.level_values).get_indexer(own.groups.level_values)
        if (ends := fitted.series.last_times) is not None:
            self.ends[numbers[: len(ends)]] = np.where(np.isfinite(ends), ends, np.nan)
        if fitted.correlation is None:
            return
        recent, process = fitted.correlation.recent, fitted.correlation.process
        series, times = own.read(recent)
        line = Timeline.of(own, series, times, int)
        predictor = Predictor.on_columns(fitted, fitted.design.terms, recent)
        roots, shift = np.sqrt(recent[WEIGHTS] / fitted.posterior.scale), fitted.posterior.shift
        lasting = np.zeros(len(times)) if shift is None else predictor.values(shift)
        if not fitted.family.is_linear:  # the residuals are on the link scale, which may fall
            roots = roots * np.sign(mean_slope(fitted, np.ones(1)))
        values = np.zeros((len(times), self.beliefs.residuals.shape[2]))
        values[:, : len(self.plan.drifts)] = (recent[RESIDUAL] - lasting)[:, None]
        values[:, -1] = lasting
        values, steps = (values * roots[:, None])[line.order], np.cumsum(line.intervals)
        for first, stop in zip(line.starts, [*line.starts[1:], len(steps)], strict=True):
            ages, known = (steps[stop - 1] - steps[first:stop])[::-1], values[first:stop][::-1]
            if len(ages) < process.order or ages[-1] >= process.order:
                known = process.best_weights(ages, -np.arange(process.order))[0] @ known
            number = numbers[line.series[first]]
            self.beliefs.residuals[number, : process.order] = known
            self.ends[number], self.beliefs.is_known[number] = line.times[stop - 1], True

    def _check_order(
        self, table: DataTable, series: np.ndarray, times: np.ndarray, any_order: bool
    ) -> None:
        if (lacking := np.isnan(times)).any():
            raise DataError(
                f"Row {_label(table, int(lacking.argmax()))!r} has no value for "
                f"{' or '.join(map(repr, self.columns))}, so it has no place in a series. Fill "
                "that in, or drop the row."
            )
        if (early := times <= self.ends[series] + self._slack).any():
            raise DataError(
                f"Rows must be observed once each and in order, but "
                f"{self._against_end(table, series, times, int(early.argmax()))}. Pass only rows "
                "after the tracker's origin. A response that was missing can be supplied until a "
                "later one is observed."
            )
        if self.clock is None or len(times) == 1:
            return
        order = np.lexsort([times, series]) if any_order else np.argsort(series, kind="stable")
        moves = np.diff(times[order])
        if (wrong := (moves <= self._slack) & (np.diff(series[order]) == 0)).any():
            before, row = order[wrong.argmax() :][:2]
            remedy = f"Sort them by {self.columns[0]!r}."
            if times[before] == times[row]:
                remedy = (
                    "Keep one row for each time" + " of a series" * (len(self.columns) > 1) + "."
                )
                if self.clock.time.value_kind == "datetime" and self.clock.step < DAY:
                    remedy += " If the clocks went back, fit and track times that have their zone."
            raise DataError(
                f"Rows must be observed once each and in order, but {self.columns[0]!r} is "
                f"{self.clock.show(times[before])} in row {_label(table, before)!r} and then "
                f"{self.clock.show(times[row])} in row {_label(table, row)!r}. {remedy}"
            )

    def _against_end(
        self, table: DataTable, series: np.ndarray, times: np.ndarray, row: int
    ) -> str:
        assert self.clock is not None
        whose = "the series"
        if self.clock.groups is not None:
            whose += f" {(self.clock.groups.levels or ())[series[row]]!r}"
        return (
            f"{self.columns[0]!r} is {self.clock.show(times[row])} in row {_label(table, row)!r}, "
            f"and {whose} has been seen up to {self.clock.show(self.ends[series[row]])}"
        )


def learned_clock(table: DataTable, columns: tuple[str, ...]) -> Clock:
    """With no step, from any rows."""
    time, *groups = map(Expression.column, columns)
    expressions = [time, *(each.as_factor() for each in groups)]
    twice = table.take(np.tile(np.arange(len(table)), 2))  # a variable is learned from two rows
    with held_warnings():  # of rows with no time, which the caller deals with
        own, *others = learn_schema(twice, expressions, response=())[0].variables.values()
    return Clock.of(own, others[0] if others else None)


def _label(table: DataTable, row: int) -> object:
    return table.index[row : row + 1].tolist()[0]
