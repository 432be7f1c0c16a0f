"""Lagged columns for a table, from its own rows and from those that a model remembers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.data import DataTable, Variable, learn_schema
from nept_gam.data.column import Column
from nept_gam.errors import DataError, held_warnings, warn
from nept_gam.formula import Expression
from nept_gam.formula.lags import SPAN, sources
from nept_gam.series import lag_functions
from nept_gam.series.lag_functions import FAR, SETTLING_HALF_LIVES, Reach
from nept_gam.series.places import OpenCoding, Places
from nept_gam.series.timeline import Clock, Timeline


@dataclass(frozen=True, eq=False)
class Memory:
    """What one lagged column needs of the remembered rows."""

    column: Expression
    operand: Variable
    values: np.ndarray  # coded; NaN where unknown or not needed
    weights: np.ndarray | None = None  # of an `ewm`, whose first value stands for all earlier ones

    @property
    def recipe(self) -> Expression:
        return self.column.arguments[0]


@dataclass(frozen=True, eq=False)
class History:
    """The last rows of each series, as far back as the lags of later rows reach."""

    clock: Clock
    series: np.ndarray
    times: np.ndarray
    first_times: np.ndarray  # of each series in the training table
    memories: dict[str, Memory]  # by the name of the lagged column
    responses: tuple[str, ...]  # the data columns of the formula's left side

    @classmethod
    def empty(cls, clock: Clock, responses: Iterable[str]) -> Self:
        return cls(clock, np.empty(0, np.int64), np.empty(0), np.empty(0), {}, tuple(responses))

    def delay(self, expression: Expression) -> float:
        """The fewest steps back at which it reads the response."""
        return lag_functions.delay(expression, self.responses, self.clock)

    def warn_of_unknown(self, missing_counts: Mapping[str, int], total: int) -> None:
        if counts := {name: n for name, n in missing_counts.items() if name in self.memories}:
            name = max(counts, key=counts.__getitem__)
            warn(
                f"{name} lacks its earlier values in {counts[name]:,} of {total:,} rows, so it is "
                "missing there. The model keeps only the end of its training rows. Pass the rows "
                "that come before these too: with them, or to forecast() as history=. A tracker "
                "must observe them."
            )

    def attached(self, table: DataTable) -> DataTable:
        """With the lagged columns that it lacks, each worked out when it is first read."""
        return table.with_columns(self.memories, Lagging(self, [table]).checked_column)

    def held(self, table: DataTable) -> DataTable:
        """Likewise, as if each row's values had been the same at every earlier step."""

        def column(name: str) -> Column:
            coding = OpenCoding(self.memories[name].operand)
            return _decoded(coding.read(self.held(table)), coding)

        return table.with_columns(self.memories, column)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Those of a history and of some tables, on one line."""

    timeline: Timeline
    places: list[np.ndarray]  # for each source, its own rows that are used
    first_times: np.ndarray  # of each series among the tables

    @cached_property
    def steps(self) -> np.ndarray:
        intervals = self.timeline.intervals
        return np.cumsum(np.where(intervals == 0, FAR, intervals.clip(max=FAR)))

    def ordered(self, columns: Iterable[np.ndarray]) -> np.ndarray:
        """From a column of each source."""
        pairs = zip(columns, self.places, strict=True)
        return np.concatenate([column[own] for column, own in pairs])[self.timeline.order]

    def of_source(self, values: np.ndarray, source: int, count: int, fill: float) -> np.ndarray:
        """Ordered values, for the `count` rows of one source."""
        first, own = sum(map(len, self.places[:source])), self.places[source]
        result = np.full(count, fill, values.dtype)
        result[own] = self.timeline.unsorted(values)[first : first + len(own)]
        return result

    def of_series(self, values: np.ndarray) -> np.ndarray:
        """A value for each series in turn, in each of its rows."""
        return np.repeat(values, np.diff(self.timeline.starts, append=len(self.steps)))


class Lagging:
    """In each series, a table takes the place of all earlier sources from its first time on.

    If it `merges`, only at its own times. The `hidden` columns of the last table are never read.
    """

    def __init__(
        self,
        history: History,
        tables: Sequence[DataTable],
        hidden: Collection[str] = (),
        merges: bool = False,
    ) -> None:
        self.history, self._tables, self._hidden, self._merges = history, tables, hidden, merges
        self._columns: dict[str, list[Column]] = {}

    @cached_property
    def rows(self) -> _Rows:
        history, tables, reader = self.history, self._tables, Places(self.history.clock)
        parts = [(np.arange(len(history.times)), history.series, history.times)]
        parts += [reader.read(table) for table in tables]
        firsts = np.full(len(reader.numbers) + 1, np.inf)
        for j in reversed(range(len(parts))):
            own, series, times = parts[j]
            if (replaced := times > firsts[series] - history.clock.step / 2).any():
                if self._merges:
                    later = np.concatenate([part[1] + 1j * part[2] for part in parts[j + 1 :]])
                    replaced = np.isin(series + 1j * times, later)
                parts[j] = own[~replaced], series[~replaced], times[~replaced]
            if j:
                np.minimum.at(firsts, series, times)
        places = [own for own, _, _ in parts]

        def label(row: int) -> object:
            pairs = zip(tables, places[1:], strict=True)
            return [each for t, own in pairs for each in t.index[own]][row - len(places[0])]

        series, times = (np.concatenate([part[j] for part in parts]) for j in (1, 2))
        return _Rows(Timeline.of(history.clock, series, times, label), places, firsts)

    @property
    def clock(self) -> Clock:
        """With its step, which a fit has yet to infer."""
        return self.rows.timeline.clock

    def table(self, position: int = -1) -> DataTable:
        """One of the tables, with the lagged columns that it lacks."""
        return self._tables[position].with_columns(
            self.history.memories, lambda name: self._computed(name)[position]
        )

    def checked_column(self, name: str) -> Column:
        """Of the last table, which may lack a column only if earlier rows are enough."""
        column, table = self._computed(name)[-1], self._tables[-1]
        if column.missing is not None:
            for source in sources(self.history.memories[name].column):
                if source not in self._hidden:
                    table.stored(source)
        return column

    def steps_ahead(self) -> int:
        """The most steps that the last table covers in one series."""
        rows = self.rows
        is_own = np.arange(len(rows.steps)) >= sum(map(len, rows.places[:-1]))
        own = np.flatnonzero(is_own[rows.timeline.order])
        series, steps = rows.timeline.series[own], rows.steps[own]
        return int((steps - steps[series.searchsorted(series)]).max(initial=-1)) + 1

    def learn(self, column: Expression) -> None:
        """Add a lagged column of the training table, after those that it is made from."""
        table, (recipe,) = self.table(), column.arguments
        operand = recipe.arguments[0]
        if (kind := table.kind(operand)) in ("factor", "digits") and recipe.operation != "lag":
            operand = Expression("*", (operand, Expression.constant(1)), name=operand.name)
        elif kind == "digits" and not table.column(operand.columns[0]).categorical:
            operand = operand.as_factor()  # the term that uses it says whether they are labels
        with held_warnings():  # that term gives them
            variable = learn_schema(table, [operand], response=())[0].variables[operand.key]
        if recipe.operation == SPAN and variable.kind != "numeric":
            raise DataError(
                f"dlag() takes numbers, and {operand.name!r} holds times. Convert them."
            )
        memory = Memory(column, variable, np.empty(0))
        self.history = replace(self.history, memories=self.history.memories | {column.key: memory})

    def early_rows(self, columns: Iterable[Expression]) -> np.ndarray:
        """Which rows of the training table are too near the start of their series for these."""
        rows = self.rows
        most = max((lag_functions.lead_in(each, self.clock) for each in columns), default=0)
        ages = rows.steps - rows.of_series(rows.steps[rows.timeline.starts])
        return rows.of_source(ages < most, 1, len(self._tables[0]), False)

    def remembered(self, fitted: np.ndarray | None) -> History:
        """What is needed by any rows after the `fitted` ones of the training table."""
        rows, line, steps = self.rows, self.rows.timeline, self.rows.steps
        is_fitted = True if fitted is None else rows.ordered([fitted[:0], fitted])
        lasts, ends = (
            np.maximum.reduceat(each, line.starts) for each in (steps * is_fitted, steps)
        )
        return self._after(np.where(lasts, lasts, ends), line.times[line.starts])

    def continued(self, ends: np.ndarray) -> History:
        """What is needed by any rows after each series' time in `ends`, which may be NaN."""
        rows, line, known = self.rows, self.rows.timeline, self.history.first_times
        lasts = np.append(line.starts[1:], len(line.times)) - 1
        for name, memory in self.history.memories.items():
            halflife = Reach.of(memory.recipe, self.clock).halflife
            if halflife and self._unsettled(memory, halflife)[lasts].any():
                raise DataError(
                    f"{name} needs a history of {SETTLING_HALF_LIVES} half-lives, where that "
                    "begins among the fitted rows. Begin it earlier, or after them."
                )
        firsts = rows.first_times[: len(ends)].copy()
        firsts[: len(known)] = np.minimum(firsts[: len(known)], known)
        is_past = line.times <= ends[line.series]
        return self._after(np.maximum.reduceat(rows.steps * is_past, line.starts), firsts)

    def _after(self, lasts: np.ndarray, first_times: np.ndarray) -> History:
        """For rows after these steps, one for each series in turn."""
        line, ages = self.rows.timeline, self.rows.of_series(lasts) - self.rows.steps
        own = {name: self._kept(each, ages) for name, each in self.history.memories.items()}
        kept = np.unique(np.concatenate([places for places, *_ in own.values()]))
        memories = {}
        for name, (places, figures, operand) in own.items():
            spread = np.full((len(figures), len(kept)), np.nan)
            spread[:, kept.searchsorted(places)] = figures
            memories[name] = Memory(self.history.memories[name].column, operand, *spread)
        placed = line.series[kept], line.times[kept], first_times
        return History(self.clock, *placed, memories, self.history.responses)

    def _kept(
        self, memory: Memory, ages: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray], Variable]:
        """Rows, their values and any weights, and their coding. `ages` run to the last row."""
        rows, reach = self.rows, Reach.of(memory.recipe, self.clock)
        values, coding = self._operand(memory)
        has_value = ~np.isnan(values)
        recent = np.flatnonzero(has_value & (ages < reach.farthest))
        if not reach.halflife:
            return recent, [values[recent]], coding.extended
        past = np.flatnonzero(has_value & (ages >= 0))
        means, weights = lag_functions.weighted_means(
            rows.steps[past], values[past], self._weights(memory)[past], reach.halflife
        )
        ends = np.flatnonzero(np.diff(rows.timeline.series[past], append=-1))
        figures = [np.r_[means[ends], values[recent]], np.r_[weights[ends], np.ones(len(recent))]]
        return np.r_[past[ends], recent], figures, coding.extended

    def _weights(self, memory: Memory) -> np.ndarray:
        """Of each row in an `ewm`."""
        past = memory.values if memory.weights is None else memory.weights
        return self.rows.ordered([past, *(np.ones(len(table)) for table in self._tables)])

    def _operand(self, memory: Memory) -> tuple[np.ndarray, OpenCoding]:
        coding, parts = OpenCoding(memory.operand), [memory.values]
        for j, table in enumerate(map(self.table, range(len(self._tables)))):
            is_last = j == len(self._tables) - 1
            readable = set(table.names).difference(self._hidden if is_last else ())
            if readable.issuperset(memory.operand.expression.columns) or not is_last:
                parts.append(coding.read(table))
            else:
                parts.append(np.full(len(table), np.nan))
        return self.rows.ordered(parts), coding

    def _computed(self, name: str) -> list[Column]:
        """For each table."""
        if name not in self._columns:
            self._columns[name] = self._compute(self.history.memories[name])
        return self._columns[name]

    def _compute(self, memory: Memory) -> list[Column]:
        rows, operation = self.rows, memory.recipe.operation
        reach, (values, coding) = Reach.of(memory.recipe, self.clock), self._operand(memory)
        has_value = ~np.isnan(values)
        known, values = rows.steps[has_value], values[has_value]
        sizes = list(enumerate(map(len, self._tables), 1))
        if operation == "rolling_mean":
            result = lag_functions.rolling_means(known, values, rows.steps, reach)
            return [_decoded(rows.of_source(result, *each, np.nan), coding) for each in sizes]
        places = lag_functions.nearest_places(known, rows.steps, reach)
        if operation == "ewm":
            weights = self._weights(memory)[has_value]
            values = lag_functions.weighted_means(known, values, weights, reach.halflife)[0]
            places[self._unsettled(memory, reach.halflife)] = -1
        each_table = [rows.of_source(places, *each, -1) for each in sizes]
        if operation == SPAN:  # each row's other lags lie just before its own place
            return [Column("number", values, codes).checked() for codes in each_table]
        return [_decoded(np.append(values, np.nan)[codes], coding) for codes in each_table]

    def _unsettled(self, memory: Memory, halflife: float) -> np.ndarray:
        """The rows in which an `ewm` shows that a table has displaced its running sums."""
        history, rows, line = self.history, self.rows, self.rows.timeline
        summed, began = np.full((2, len(rows.first_times)), np.inf)
        held = ~np.isnan(memory.values)
        np.minimum.at(summed, history.series[held], history.times[held])
        began[: len(history.first_times)] = history.first_times
        before = rows.first_times - self.clock.step / 2
        is_lost = (began < before) & (before < summed) & (summed < np.inf)
        settled = rows.first_times + SETTLING_HALF_LIVES * halflife * self.clock.step
        return is_lost[line.series] & (line.times < settled[line.series])


def _decoded(values: np.ndarray, coding: OpenCoding) -> Column:
    variable, gaps = coding.variable, np.isnan(values)
    kind, missing = variable.value_kind, gaps if gaps.any() else None
    if variable.levels is None:
        return Column(kind, values, None, missing, variable.zone, is_private=True)
    levels = np.array(list(coding.numbers), object if kind == "text" else None)
    codes, is_declared = (
        np.where(gaps, -1, values).astype(np.int64),
        variable.expression.operation != "C",
    )
    return Column(kind, levels, codes, missing, variable.zone, is_declared, has_order=True)
