"""The series and the time of new rows, which may belong to series that the fit has not seen."""

from dataclasses import replace

import numpy as np

from nept_gam.data import DataTable, Schema, Variable
from nept_gam.data.evaluate import Evaluator
from nept_gam.data.variable import _labels
from nept_gam.series.timeline import Clock


class OpenCoding:
    """Codes a variable in new rows. Each new level of a factor gets the next number."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.numbers = {value: number for number, value in enumerate(variable.level_values)}

    @property
    def extended(self) -> Variable:
        """With the new levels that have been read."""
        variable, known = self.variable, len(self.variable.level_values)
        if len(self.numbers) == known:
            return variable
        values = tuple(self.numbers)
        labels = _labels(list(values[known:]), variable.value_kind, variable.zone)
        levels = (*(variable.levels or ()), *labels)
        if variable.average is not None:
            variable = replace(variable, average=np.pad(variable.average, (0, len(labels))))
        return replace(variable, levels=levels, level_values=values, high=len(values) - 1.0)

    def read(self, table: DataTable) -> np.ndarray:
        """A float for every row; NaN where it has no value."""
        variable, numbers = self.variable, self.numbers
        expression, keys = variable.expression, [variable.expression.key]
        frame = Schema({expression.key: variable}).encode(table, keys, allow_unseen=keys)
        coded = frame.columns[expression.key]
        if variable.levels is not None and (unseen := coded < 0).any():
            columns = {
                name: table.column(name).take(name, frame.kept) for name in expression.columns
            }
            column = Evaluator(columns, frame.row_label, dict(variable.state)).checked(expression)
            codes, values = column.at(np.flatnonzero(unseen)).distinct()
            coded[unseen] = np.array([numbers.setdefault(v, len(numbers)) for v in values])[codes]
        if frame.kept is None:
            return coded.astype(np.float64, copy=False)
        whole = np.full(len(table), np.nan)
        whole[frame.kept] = coded
        return whole


class Places:
    """Reads the series and the time of new rows."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._time = clock, OpenCoding(clock.time)
        self._groups = None if clock.groups is None else OpenCoding(clock.groups)
        self.numbers = {} if self._groups is None else self._groups.numbers

    @property
    def clock(self) -> Clock:
        """With the new series that have been read."""
        groups = None if self._groups is None else self._groups.extended
        return self._clock if groups is self._clock.groups else replace(self._clock, groups=groups)

    def read(
        self, table: DataTable, among: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the rows marked in `among`, the positions of those that have both, and the two."""
        table = table if among is None else table.take(np.flatnonzero(among))
        times = self._time.read(table)
        series = np.zeros(len(table)) if self._groups is None else self._groups.read(table)
        rows = np.flatnonzero(~np.isnan(times + series))
        return rows, series[rows].astype(np.int64), times[rows]
