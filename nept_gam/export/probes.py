"""Rows on which to check a graph, made from the model alone: usual, far and flawed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import DataTable, Schema, Variable, read_table
from nept_gam.data.column import TIMES, Column
from nept_gam.data.crossing import uncrossed
from nept_gam.data.dates import calendar_range, to_times
from nept_gam.export.columns import MISSING_TEXT, Input

_COUNT = 400  # a half within the ranges, a quarter beyond them, and a quarter with flaws
_UNSEEN = "a level that was not fitted"


class Probes:
    """`values` are by data column, as the graph takes them."""

    def __init__(self, schema: Schema, inputs: Mapping[str, Input]) -> None:
        self.inputs, self._rng = inputs, np.random.default_rng(0)
        variables = schema.variables.values()
        self.values = {
            name: self._column(name, [v for v in variables if name in v.column_kinds])
            for name in inputs
        }
        for variable in (each for each in variables if each.expression.operation == ":"):
            self._give_cells(variable)

    def feeds(self) -> dict[str, np.ndarray]:
        return {self.inputs[name].name: values for name, values in self.values.items()}

    def table(self, rows: np.ndarray) -> DataTable:
        """Some of the same rows, as `predict` takes them."""
        windows = {name: each.lags for name, each in self.inputs.items() if each.lags}
        columns = {
            n: _as_data(self.inputs[n], x[rows]) for n, x in self.values.items() if n not in windows
        }

        def window(name: str) -> Column:
            line, lags = self.values[name][rows, ::-1], windows[name]
            places = np.arange(1, len(rows) + 1) * lags - 1
            return Column("number", line.ravel(), places)

        return read_table(pd.DataFrame(columns, pd.RangeIndex(len(rows)))).with_columns(
            windows, window
        )

    def _column(self, name: str, users: list[Variable]) -> np.ndarray:
        own, rng = self.inputs[name], self._rng
        plain = [each for each in users if each.expression.plain_column == name or own.lags]
        levels = [value for each in plain for value in each.level_values]
        written = [e.value for v in users for e in v.expression.walk() if e.operation == "constant"]
        # About one input is unusual in a row of that part, however many there are.
        is_chosen = rng.random((2, _COUNT)) < 1 / (len(self.inputs) + 1) ** 0.8
        part = np.arange(_COUNT) % 4
        is_beyond, is_flawed = is_chosen[0] & (part == 2), is_chosen[1] & (part == 3)
        if own.is_text:
            labels = [str(each) for each in levels or (*written, _UNSEEN)]
            values = rng.choice(np.array(labels, object), _COUNT)
            values[is_beyond] = _UNSEEN if own.kind == "text" else "-1"
            values[is_flawed] = MISSING_TEXT
            return values
        if levels or own.kind == "logical":
            values = rng.choice(np.array(levels or [0, 1], np.float64), _COUNT)
            values[is_beyond] += own.kind != "logical"
        else:
            low, high = (plain[0].low, plain[0].high) if plain else (0.5, 2.0)
            shares = rng.random((_COUNT, own.lags or 1)) ** rng.choice([1, 1, 4], (_COUNT, 1))
            shares[:2] = [[0], [1]]
            far = rng.choice([-3, -0.3, -0.01, 1.01, 1.3, 4], is_beyond.sum())
            shares[is_beyond] = far[:, None]
            values = low + (high - low) * (shares if own.lags else shares[:, 0])
            if not plain:  # the model has no range for a column that only an offset reads
                values[1::2] *= 10 ** rng.uniform(-3, 5, _COUNT // 2)
                values[::16] *= -1
            if high - low >= 1:  # comparisons and remainders turn on whole numbers
                values[4::8] = values[4::8].round()
        if own.kind in TIMES and not levels:
            values = values.clip(*calendar_range(own.zone)) if own.kind != "timedelta" else values
            values = (values * 64).round() / 64  # exact in float64 and in microseconds
        values[is_flawed & (not own.lags)] = np.nan
        return values

    def _give_cells(self, variable: Variable) -> None:
        """Parts that are drawn one by one would seldom make a level of a:b that was fitted."""
        names = [str(part.plain_column) for part in variable.expression.arguments]
        if all(name in self.inputs for name in names):
            parts = uncrossed(variable.level_values, [self.inputs[name].kind for name in names])
            chosen = self._rng.integers(len(parts[0]), size=_COUNT // 4)
            for name, values in zip(names, parts, strict=True):
                convert = str if self.inputs[name].is_text else float
                self.values[name][::4] = [convert(values[j]) for j in chosen]


def _as_data(own: Input, values: np.ndarray) -> Any:
    if own.kind in TIMES:
        gaps = np.isnan(values)
        return pd.Series(to_times(np.where(gaps, 0, values), own.kind, own.zone)).mask(gaps)
    if not own.is_text:
        return values
    convert = str if own.kind == "text" else int
    return pd.Series([None if x == own.missing_text else convert(x) for x in values], dtype=object)
