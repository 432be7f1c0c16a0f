"""Several models' forecasts, lined up with the responses and with what was known when."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.api.series_request import is_whole
from nept_gam.data import read_table
from nept_gam.data.column import DESCRIPTIONS, read_column
from nept_gam.errors import ArgumentError, DataError, no_such_column
from nept_gam.workflows.scores import ScoredForecasts

_TIMES = (pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex)
_ISO = r"\d{4}-\d\d"  # begins a date as read_csv leaves it
_OF_A_BACKTEST = {"origin", "time", "observed", "mean"}


@dataclass(frozen=True, eq=False)
class Aligned:
    forecasts: pd.DataFrame  # a column for each model
    observed: np.ndarray
    times: pd.Index  # the rows' positions, if nothing tells their times
    origins: pd.Index | None  # the last time that each row knows; else `delay` tells
    delay: int
    units: pd.Series | None  # rows with one value are weighted together, and apart from the rest

    @classmethod
    def of(cls, forecasts: Any, observed: Any, delay: Any, origins: Any, by: Any) -> Self:
        if delay is not None and origins is not None:
            raise ArgumentError("Give delay= or origins=, not both.")
        table, facts = _tables(forecasts)
        if len(facts.columns) and (delay is not None or origins is not None):
            raise ArgumentError("A backtest tells its own origins. Leave out delay= and origins=.")
        if observed is None and "observed" not in facts:
            raise ArgumentError("observed= is needed, unless the forecasts are backtests.")
        asked = {"observed": "observed" if observed is None else observed}
        asked |= {"origins": "origin" if "origin" in facts else origins, "by": by}
        own = {role: _column(role, given, table, facts) for role, given in asked.items()}
        used = [name for name in asked.values() if isinstance(name, str) and name not in facts]
        table = table.drop(columns=used, errors="ignore")
        if table.empty:
            raise DataError("There are no forecasts to combine. Give a column for each model.")
        numbers = {name: _numbers(str(name), table[name]) for name in table}
        times = pd.Index(facts["time"]) if "time" in facts else _times_in(table.index)
        known, steps = own["origins"], 1
        if known is None and is_whole(delay) and delay >= 1:
            steps = int(delay)
        elif known is None and delay is not None:
            known = _earlier(times, delay)
        if known is None and not isinstance(times, _TIMES):
            times = pd.RangeIndex(len(table))
        known = None if known is None else pd.Index(known)
        _check_times(times, known)
        units = [each for each in (facts.get("series"), own["by"]) if each is not None]
        unit = units[0] if units else None
        if len(units) == 2:
            unit = pd.Series(list(zip(*units, strict=True)))
        values = _numbers("observed", own["observed"])
        return cls(pd.DataFrame(numbers, table.index), values, times, known, steps, unit)

    def runs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each unit, its rows in time order, and how many of them each row knows."""
        order = np.argsort(pd.factorize(self.times, sort=True)[0], kind="stable")
        codes = np.zeros(len(order)) if self.units is None else pd.factorize(self.units)[0]
        if (codes < 0).any():
            raise DataError(
                f"by= has no value in row {self.forecasts.index[codes.argmin()]!r}. Fill it in, or "
                "leave that row out."
            )
        found = []
        for places in pd.Series(order).groupby(codes[order]).indices.values():
            times = self.times[rows := order[places]]
            if self.origins is None:
                steps = pd.factorize(times)[0]
                found.append((rows, steps.searchsorted(steps - self.delay, "right")))
            else:
                found.append((rows, times.searchsorted(self.origins[rows], "right")))
        return found


def _times_in(index: pd.Index) -> pd.Index:
    """Dates in any form, or the one level that has them. Any other index stays as it is."""
    if isinstance(index, pd.MultiIndex):
        levels = (_times_in(index.get_level_values(j)) for j in range(index.nlevels))
        dated = [level for level in levels if isinstance(level, _TIMES)]
        if len(dated) > 1:
            raise DataError(
                "Several levels of the forecasts' index hold times. Keep the time that each row "
                "forecasts, and make the others columns for origins= or by=, or drop them."
            )
        return dated[0] if dated else index
    is_text = index.inferred_type == "string"
    if index.inferred_type in ("date", "datetime") or (is_text and index.str.match(_ISO).all()):
        for utc in (False, True):  # times with several offsets need a common zone
            with suppress(ValueError):
                return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601", utc=utc))
    return index


def _tables(forecasts: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A column for each model, and what any backtests tell of the same rows."""
    if not isinstance(forecasts, pd.DataFrame | Mapping):
        if isinstance(forecasts, list | tuple | np.ndarray | pd.Series | ScoredForecasts):
            raise ArgumentError(
                "forecasts must be a table with a column for each model, or a dict that names "
                f"the models, not {type(forecasts).__name__}."
            )
        table = read_table(forecasts)
        forecasts = {name: np.asarray(forecasts[name]) for name in table.names}
    if isinstance(forecasts, pd.DataFrame):
        if forecasts.columns.has_duplicates:
            raise DataError("Two columns of forecasts have the same name. Rename one.")
        return forecasts, pd.DataFrame()
    given = {n: f.forecasts if isinstance(f, ScoredForecasts) else f for n, f in forecasts.items()}
    tests = {n: f for n, f in given.items() if set(getattr(f, "columns", ())) >= _OF_A_BACKTEST}
    others = {name: _means(name, each) for name, each in given.items() if name not in tests}
    if tests:
        table, facts = _backtests(tests)
    else:
        indexes = [each.index for each in others.values() if isinstance(each, pd.Series)]
        index = pd.RangeIndex(max(map(np.size, others.values()), default=0))
        table, facts = pd.DataFrame(index=reduce(_union, indexes or [index])), pd.DataFrame()
    for name, each in others.items():
        table[name] = _on(table.index, str(name), each).array
    return table.reindex(columns=list(given)), facts


def _means(name: Any, forecast: Any) -> Any:
    if not isinstance(forecast, pd.DataFrame):
        return forecast
    if "mean" not in forecast:
        raise DataError(
            f"The table of {name!r} has no column 'mean'. Give what forecast() returns, or one of "
            "its columns."
        )
    return forecast["mean"]


def _union(first: pd.Index, second: pd.Index) -> pd.Index:
    if first.equals(second):
        return first
    if first.has_duplicates or second.has_duplicates or first.intersection(second).empty:
        raise DataError(
            "The forecasts' indexes differ, and they have repeated labels or none in common. Put "
            "them on one index, such as their times."
        )
    return first if second.isin(first).all() else first.union(second)


def _backtests(tables: Mapping[Any, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rows match by series and time, and by origin too where a time is forecast from several."""
    stacked = pd.concat(tables.values())
    models = np.repeat(np.arange(len(tables)), [len(each) for each in tables.values()])
    keys = ["time", "series"] if "series" in stacked else ["time"]
    flat = stacked.reset_index(drop=True)
    if flat.assign(model=models).duplicated([*keys, "model"]).any():
        keys.append("origin")
    grouped = flat.groupby(keys, sort=False, dropna=False)
    rows, size = grouped.ngroup().to_numpy(), grouped.ngroups
    values = np.full((size, len(tables)), np.nan)
    values[rows, models] = flat["mean"]
    index = stacked.index[np.unique(rows, return_index=True)[1]]
    names, shared = list(tables), np.bincount(rows)[rows] > 1
    for j in (j for j in range(len(names)) if len(names) > 1 and not shared[models == j].any()):
        raise DataError(
            f"The backtest {names[j]!r} shares no forecast with the others. Run them on the same "
            "data, with the same start=, horizon= and every=."
        )
    by_row = flat.drop(columns="mean").groupby(rows)
    facts = by_row.first().assign(origin=by_row["origin"].max())  # when all the forecasts exist
    own, first = flat["observed"].to_numpy(), facts["observed"].to_numpy()[rows]
    if (np.abs(own - first) > 1e-6 * np.abs(first)).any():
        raise DataError(
            "The backtests are of different responses. Give them the same left side, since their "
            "forecasts are averaged as they are."
        )
    return pd.DataFrame(values, index, names), facts.set_axis(index)


def _column(role: str, given: Any, table: pd.DataFrame, facts: pd.DataFrame) -> Any:
    """An argument that is a column's name, or has a value for each row."""
    if not isinstance(given, str):
        return None if given is None else _on(table.index, role, given)
    for source in (facts, table):
        if given in source:
            return source[given]
    if given in table.index.names:
        return table.index.get_level_values(given).to_series()
    raise DataError(no_such_column(given, map(str, [*facts, *table])))


def _on(index: pd.Index, name: str, values: Any) -> pd.Series:
    """A Series goes by its labels, and anything else by position."""
    if not isinstance(values, pd.Series):
        if np.shape(values) != (len(index),):
            raise DataError(
                f"{name!r} has the shape {np.shape(values)}, and the forecasts have "
                f"{len(index):,} rows. Give a value for each, with NaN where there is none."
            )
        return pd.Series(values if isinstance(values, pd.Index) else np.asarray(values), index)
    if values.index.equals(index):
        return values
    if values.index.has_duplicates or not index.isin(values.index).any():
        raise DataError(
            f"The index of {name!r} has repeated labels, or none of the forecasts'. Put it on "
            "their index, or use .to_numpy() to match the rows by position."
        )
    return values.reindex(index)


def _numbers(name: str, values: pd.Series) -> np.ndarray:
    if values.isna().all():
        return np.full(len(values), np.nan)
    if (column := read_column(name, values)).kind not in ("number", "logical"):
        raise DataError(
            f"{name!r} holds {DESCRIPTIONS[column.kind]}, and only numbers can be combined. Leave "
            "it out or, if it has the rows' times, make it the index."
        )
    numbers = np.where(False if column.missing is None else column.missing, np.nan, column.numbers)
    if (huge := np.abs(numbers) > 1e100).any():
        raise DataError(
            f"{name!r} is {numbers[huge][0]:g} in row {values.index[huge].tolist()[0]!r}. Make it "
            "NaN, which counts as a gap."
        )
    return numbers


def _earlier(times: pd.Index, delay: Any) -> pd.Index:
    try:
        is_duration = isinstance(delay, str | timedelta | np.timedelta64)
        if is_duration and isinstance(times, _TIMES) and pd.Timedelta(delay) > pd.Timedelta(0):
            return times - pd.Timedelta(delay)
    except (TypeError, ValueError):
        pass
    raise ArgumentError(
        "delay must be a whole number of rows from 1 up or, for forecasts on an index of times, a "
        f'duration such as "1D". It cannot be {delay!r}.'
    )


def _check_times(times: pd.Index, origins: pd.Index | None) -> None:
    try:
        is_sound = not times.isna().any() and (origins is None or (origins < times).all())
    except (TypeError, NotImplementedError):
        is_sound = False
    if not is_sound:
        raise DataError(
            "Every row needs a time, in the forecasts' index, and any origin must be an earlier "
            "time of the same kind: the last one whose response the forecast could use."
        )
