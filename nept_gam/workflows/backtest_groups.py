"""A backtest with a model for each group, from origins that all the groups share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.api.groups.running import Outcome, Piece, attempt, attempt_all, settle
from nept_gam.api.series_request import SeriesRequest
from nept_gam.data import DataTable
from nept_gam.data.column import Column
from nept_gam.data.group_keys import MISSING, GroupKeys, rows_by_group
from nept_gam.errors import DataError, held_warnings, warn
from nept_gam.workflows.backtest_fits import Period, Stretch, Trial
from nept_gam.workflows.backtest_rows import OrderedRows
from nept_gam.workflows.groups import group_rows, needed_columns, workers_for

_Item = tuple[Piece, tuple[np.ndarray, ...], pd.DataFrame]


@dataclass(frozen=True, eq=False)
class GroupedRows:
    rows: OrderedRows
    keys: GroupKeys
    numbers: np.ndarray  # of the group of each of the ordered rows
    series: pd.Index | None  # the label of each one's series, if there are several

    @classmethod
    def of(
        cls, formula: Any, table: DataTable, request: SeriesRequest, by: Sequence[str], options: Any
    ) -> Self:
        """A column of `by` tells series apart, as a meter does, unless its groups take turns."""
        keys, places = group_rows(table, by, options)
        numbers = np.full(len(table), MISSING)
        for number, own in places.items():
            numbers[own] = number
        ordered = partial(_ordered, formula, table, request, numbers >= 0, options)
        names = list(dict.fromkeys([*by, *request.columns[1:]]))
        found, notes = None, list[str]()
        for name in (name for name in reversed(by) if name != request.groups):
            with held_warnings() as own_notes, suppress(DataError):
                found = ordered(fewer := [each for each in names if each != name])
                names, notes = fewer, own_notes
        for note in notes:
            warn(note)
        rows, series = found or ordered(names)
        return cls(replace(rows, table=table), keys, numbers[rows.places], series)

    def periods(
        self,
        trial: Trial,
        plan: pd.DataFrame,
        arrays: dict[str, Column],
        n_jobs: int | None,
        progress: bool | str,
    ) -> tuple[list[Period], np.ndarray, dict[Any, str]]:
        """Those of all the groups, the response in each ordered row, and the failures."""
        rows, table = self.rows, self.rows.table
        needed = needed_columns(trial.formula, table.names, self.keys.names, trial.options)
        n_jobs = workers_for(table, needed, trial.options, n_jobs)
        members = rows_by_group(self.numbers)
        plans = rows_by_group(self.numbers[plan.row])

        def item(number: int) -> _Item:
            own, part = members[number], plan.iloc[plans[number]]
            piece = Piece.of(table, needed, arrays, rows.places[own])
            placed = np.arange(len(own)), rows.steps[own], rows.timeline.series[own]
            return piece, placed, part.assign(row=own.searchsorted(part.row))

        work = partial(_periods, replace(trial, options=trial.options | {"progress": False}))
        sizes = {number: len(members[number]) for number in plans}
        periods, observed, outcomes = [], np.full(len(rows.places), np.nan), {}
        for number, whole in attempt_all(work, item, sizes, n_jobs, progress).items():
            own = whole.value or [whole]
            error = next(filter(None, (each.error for each in own)), None)
            outcomes[number] = Outcome(None, error, sum((each.warnings for each in own), ()))
            for period in (each.value for each in own if each.error is None):
                periods.append(period)
                observed[members[number]] = period.observed
        failures = settle(self.keys, outcomes, "lack forecasts in some or all periods")[1]
        return periods, observed, {self.keys.values[j]: cause for j, cause in failures.items()}


def _periods(trial: Trial, item: _Item) -> list[Outcome]:
    piece, placed, plan = item
    period = partial(trial.period, Stretch(piece.table, piece.arrays, *placed))
    return [attempt(period, own) for _, own in plan.groupby("fit")]


def _ordered(
    formula: Any,
    table: DataTable,
    request: SeriesRequest,
    kept: np.ndarray,
    options: Any,
    names: Sequence[str],
) -> tuple[OrderedRows, pd.Index | None]:
    """The `kept` rows, with a series for each set of values of those columns."""
    places, keys = np.flatnonzero(kept), None
    table, request = table.take(places), replace(request, groups=None)
    if names:
        keys, numbers = GroupKeys.learn(table, names)
        labels = np.array([*map(keys.label, range(len(keys)))], object)  # as an error shows them
        column = Column("text", labels, numbers.clip(-1))
        request = replace(request, groups=(name := ", ".join(names)))
        table = table.with_columns([name], lambda _: column)
    rows = OrderedRows.of(formula, table, request, options)
    series = None if keys is None else keys.index.to_flat_index()[numbers[rows.places]]
    return replace(rows, places=places[rows.places]), series
