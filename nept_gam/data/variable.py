"""What is learned about one expression, and how rows are coded by it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import beside, on_host, xp_of
from nept_gam.data import integers
from nept_gam.data.column import DATES, DESCRIPTIONS, TIMES, Column
from nept_gam.data.dates import calendar_range, to_times
from nept_gam.data.evaluate import Evaluator
from nept_gam.data.frame import Frame
from nept_gam.data.missing import flag_of, flagged, is_flag, unflagged
from nept_gam.data.table import complete_rows
from nept_gam.data.text import (
    collation_key,
    conversion_advice,
    refuse_disguised,
    warn_of_lookalikes,
)
from nept_gam.data.windows import Windows
from nept_gam.errors import DataError, suggestion, warn
from nept_gam.formula import Expression
from nept_gam.formula.regression_splines import PARAMETERS as SPLINES

_may_lack_reference = ContextVar("may_lack_reference", default=False)
_KINDS = {"number": "numeric", "zoned": "datetime"}
_LARGEST = 1e45  # variances hold several powers of it, and must stay within float64


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression's type, range or levels in the training rows. Times are seconds."""

    expression: Expression
    kind: str  # "numeric", "factor", "datetime" or "timedelta"
    levels: tuple[str, ...] | None  # as shown
    low: float  # for a factor, the range of the level positions
    high: float
    width: int  # over 1 only for poly(), ns() and bs()
    value_kind: str  # what its values, or its levels, are
    level_values: tuple[Any, ...]
    zone: str | None
    column_kinds: dict[str, str]  # what each data column held
    state: dict[str, np.ndarray]  # what `Evaluator` learned
    # If it may be missing: the mean of each of its columns, or the share of each of its levels.
    average: np.ndarray | None = None
    is_map: bool = False  # its levels are all the regions of a map, so no new one is allowed
    is_ordered: bool = False  # a response whose levels were declared to run from low to high
    empty_levels: tuple[str, ...] = ()  # those that a response declared, and no row used has

    @cached_property
    def flags(self) -> tuple[str, ...]:
        """The keys of the flags that mark the rows in which it is missing."""
        if self.average is None or self.is_flag:
            return ()
        return tuple(flag_of(name).key for name in self.expression.columns)

    @property
    def is_flag(self) -> bool:
        return is_flag(self.expression)

    @property
    def leads_with_place(self) -> bool:
        """Whether its first column only tells where a row lies, as poly()'s linear one does too."""
        return self.expression.operation in SPLINES

    @property
    def filling(self) -> Any:
        """The coded value that holds the place of a missing one."""
        if self.average is None:
            return 0
        return self.average.argmax() if self.levels else self.average.clip(self.low, self.high)

    def totals(self, columns: Mapping[str, Array], copies: Array | None) -> np.ndarray:
        """What its `average` is made of: the number of values in these coded rows, then sums."""
        rows = unflagged(self.flags, columns)
        values = columns[self.expression.key][rows]
        xp = xp_of(values)
        counts = xp.ones(len(values)) if copies is None else copies[rows]
        sums = xp.bincount(values, counts, len(self.levels)) if self.levels else counts @ values
        return np.r_[float(counts.sum()), on_host(sums)]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        positions = {value: position for position, value in enumerate(self.level_values)}
        if self.value_kind not in DATES:
            return positions
        first, last = calendar_range(self.zone)  # `decode` moves a date onto the calendar
        return {min(max(value, first), last): j for value, j in positions.items()} | positions

    def check_magnitude(self) -> None:
        """For a variable whose variances are reported in its own units."""
        peak = max(self.low, self.high, key=abs)
        if peak and not 1 / _LARGEST <= abs(peak) <= _LARGEST:
            raise DataError(
                f"The largest value of {self.expression.name!r} in size is {peak:g}, outside the "
                f"limits of {1 / _LARGEST:g} to {_LARGEST:g} within which variances can be held. "
                "Rescale the column or, if that is a code for a missing value, make it NaN."
            )

    def decode(self, values: np.ndarray) -> Any:
        """Coded values in the user's own terms. Position -1, an unseen level, becomes missing."""
        values = np.asarray(values)
        if self.kind == "factor":
            positions = values.astype(np.int64)
            levels = np.array(self.level_values, object if self.value_kind == "text" else None)
            if self.value_kind == "number" and integers.is_long(levels):
                levels = integers.from_objects(np.array(self.level_values, object))
            values = levels[positions]
            if (positions < 0).any():
                values = np.where(positions < 0, np.nan, values.astype(object))
        return to_times(values, self.value_kind, self.zone) if self.value_kind in TIMES else values

    def decode_among(self, columns: Mapping[str, np.ndarray]) -> Any:
        """As `decode`, for its own among some coded `columns`, and missing where they flag it."""
        values = self.decode(columns[self.expression.key])
        if (marks := flagged(self.flags, columns)) is None or not marks.any():
            return values
        return pd.Series(values, dtype=object if self.levels else None).mask(marks).array

    def encode(self, columns: Mapping[str, Column], rows: Frame, allow_unseen: bool) -> Array:
        """The coded values for `columns`, which hold the kept `rows`."""
        if self.is_flag:
            return flag_values(columns[self.expression.columns[0]])
        own, complete, marks = complete_part(self.expression.columns, columns, rows)
        return self.spread(self._encode(own, complete, allow_unseen), marks)

    def spread(self, coded: Array, marks: Array | None) -> Array:
        """Coded values in the marked rows, with the others filled."""
        if marks is None:
            return coded
        whole = xp_of(marks).empty((len(marks), *coded.shape[1:]), coded.dtype)
        whole[...] = beside(marks, np.asarray(self.filling))
        whole[marks] = beside(marks, coded)
        return whole

    def _encode(self, columns: Mapping[str, Column], rows: Frame, allow_unseen: bool) -> Array:
        if len(rows) == 0:
            shape = (0,) if self.width == 1 else (0, self.width)
            return np.empty(shape, dtype=np.int64 if self.kind == "factor" else np.float64)
        columns = {n: _as_fitted(n, columns[n], kind) for n, kind in self.column_kinds.items()}
        column = Evaluator(columns, rows.row_label, dict(self.state)).checked(self.expression)
        if self.levels is None:
            return _own_copy(column, self.expression)
        codes, values = column.distinct()
        if column.kind == "number" and integers.is_long(column.values):
            values = self._long_ids(values)
        known = np.array([self._positions.get(v, -1) for v in values], dtype=np.int64)
        positions = scans.looked_up(known, codes)
        if (self.is_map or not allow_unseen) and known.min() < 0:
            row = int(positions.argmin())
            label = _labels([values[int(codes[row])]], column.kind, column.zone)[0]
            cause = "is not a region of the map" if self.is_map else "the model was not fitted with"
            raise DataError(
                f"{self.expression.name!r} has the level {label!r} in row {rows.row_label(row)!r}, "
                f"which {cause}. {suggestion(label, self.levels)}"
            )
        return positions

    def _long_ids(self, values: list[Any]) -> list[Any]:
        """New ids, as exact as those of the fit."""
        if integers.is_rounded(self.level_values):
            return [value if value in self._positions else float(value) for value in values]
        if integers.is_rounded(values) and integers.is_long(np.array(self.level_values)):
            raise DataError(integers.ROUNDED.format(self.expression.name))
        return values


def flags_of(keys: Iterable[str], variables: Mapping[str, Variable]) -> tuple[str, ...]:
    """The keys of the flags that mark the rows in which one of these variables is missing."""
    return tuple(dict.fromkeys(flag for key in keys for flag in variables[key].flags))


def flag_values(column: Column) -> Array:
    if column.missing is None:
        return xp_of(column.entries).zeros(len(column))
    return scans.converted(column.missing, np.float64)


def flag_variable(name: str, kind: str) -> Variable:
    """For a data column of that kind. Its average is still to be measured."""
    return Variable(
        flag_of(name), "numeric", None, 0.0, 1.0, 1, "number", (), None, {name: kind}, {}
    )


def complete_part(
    names: Sequence[str], columns: Mapping[str, Column], rows: Frame
) -> tuple[Mapping[str, Column], Frame, Array | None]:
    """Those columns and the rows in which they all have a value, and which of `rows` those are."""
    if (marks := complete_rows(columns[name] for name in names)) is None:
        return columns, rows, None
    return {name: columns[name].take(name, marks) for name in names}, rows.among(marks), marks


def learn_variable(
    expression: Expression,
    columns: Mapping[str, Column],
    rows: Frame,
    is_response: bool,
    known: Mapping[str, np.ndarray],
) -> tuple[Variable, Array]:
    """The variable, and its coded values for `columns`, which hold the kept `rows`."""
    state = {part.key: known[part.key] for part in expression.walk() if part.key in known}
    column = Evaluator(columns, rows.row_label, state, rows.copies).checked(expression)
    levels: tuple[str, ...] | None = None
    level_values: list[Any] = []
    if is_response and column.kind == "logical" and expression.operation != "C":
        # Both levels stay, so that a response that is always true is coded as 1.
        kind, levels, level_values = "factor", ("False", "True"), [False, True]
        coded, ends = scans.converted(column.exact, np.int64), column.ends
    elif column.is_factor or expression.operation == "C":
        level_values, coded = _learn_levels(expression, column)
        kind, levels = "factor", _labels(level_values, column.kind, column.zone)
        ends = 0.0, len(levels) - 1.0
    else:
        kind, coded = _KINDS.get(column.kind, column.kind), _own_copy(column, expression)
        ends = column.ends
    variable = Variable(
        expression,
        kind,
        levels,
        low=ends[0],
        high=ends[1],
        width=coded.shape[1] if coded.ndim == 2 else 1,
        value_kind=column.kind,
        level_values=tuple(level_values),
        zone=column.zone,
        column_kinds={name: columns[name].kind for name in expression.columns},
        state=state,
    )
    if is_response and levels is not None:
        variable = _with_declared(variable, column)
    return variable, coded


def _with_declared(variable: Variable, column: Column) -> Variable:
    """ordered() takes the order of categories or numbers, but never that of the alphabet."""
    is_called = variable.expression.name.startswith(("ordered(", "as.ordered("))
    if not column.has_order:
        return replace(variable, is_ordered=is_called and column.kind != "text")
    declared = _labels(column.values.tolist(), column.kind, column.zone)
    empty = tuple(str(level) for level in declared if str(level) not in (variable.levels or ()))
    return replace(variable, is_ordered=is_called or column.is_ranked, empty_levels=empty)


def _own_copy(column: Column, expression: Expression) -> Array:
    numbers = column.numbers
    if isinstance(numbers, Windows):
        return numbers
    if expression.operation == "column" and numbers is column.values and not column.is_private:
        return scans.copied(numbers)
    return xp_of(numbers).ascontiguousarray(numbers)


def _learn_levels(expression: Expression, column: Column) -> tuple[list[Any], Array]:
    if column.kind == "logical" and column.codes is None:
        column = replace(column, values=column.values.astype(bool))
    codes, values = column.distinct()
    levels = list(dict.fromkeys(values))
    if column.kind == "text":
        if expression.operation == "column" and not column.categorical:
            refuse_disguised(str(expression.value), levels)
        warn_of_lookalikes(expression.name, levels)
    elif column.kind == "number" and integers.is_rounded(levels):
        warn(integers.ROUNDED.format(expression.name))
    if not column.has_order:
        levels.sort(key=collation_key if column.kind == "text" else None)
    if expression.operation == "C" and len(expression.arguments) == 2:
        levels.insert(0, levels.pop(_reference(expression, levels, column)))
    positions = {value: position for position, value in enumerate(levels)}
    return levels, scans.looked_up(np.array([positions[v] for v in values], np.int64), codes)


@contextmanager
def optional_references() -> Iterator[None]:
    """For a fit to some of the rows: the first level stands in for a reference that they lack."""
    token = _may_lack_reference.set(True)
    try:
        yield
    finally:
        _may_lack_reference.reset(token)


def _reference(expression: Expression, levels: list[Any], column: Column) -> int:
    inner, wanted = expression.arguments[0].name, expression.arguments[1].value
    if wanted in levels:
        return levels.index(wanted)
    labels = _labels(levels, column.kind, column.zone)
    if str(wanted) in labels:
        return labels.index(str(wanted))
    if _may_lack_reference.get():
        return 0
    raise DataError(
        f"{inner!r} has no level {wanted!r} to be the reference. {suggestion(wanted, labels)}"
    )


def _labels(values: Sequence[Any], kind: str, zone: str | None) -> tuple[str, ...]:
    if kind in TIMES:
        return tuple(to_times(np.array(values), kind, zone).astype(str))
    if kind == "logical":
        return tuple(str(bool(value)) for value in values)
    return tuple(str(v).removesuffix(".0") if kind == "number" else v for v in values)


def _as_fitted(name: str, column: Column, fitted: str) -> Column:
    """The column, if it holds what it held in the fit."""
    if fitted == "text" and column.as_text is not None:
        return column.as_text
    kinds = {column.kind, fitted}
    if len(kinds) == 1 or kinds == {"number", "logical"}:
        return column
    codes, values = column.distinct()
    if (fitted, column.kind) == ("number", "text"):
        advice = conversion_advice(name, values)
        raise DataError(f"{name!r} held numbers in the fit, but now holds text, {advice}")
    example = _labels([values[int(codes[0])]], column.kind, column.zone)[0]
    if kinds == set(DATES):
        remedy = "Add or remove the zone with .dt.tz_localize()."
    elif fitted == "text":
        remedy = "Give the levels' labels."
    else:
        function = {"timedelta": "timedelta", **dict.fromkeys(DATES, "datetime")}.get(fitted)
        remedy = f"Convert it, as with pandas.to_{function or 'numeric'}()."
    raise DataError(
        f"{name!r} held {DESCRIPTIONS[fitted]} in the fit, but now holds "
        f"{DESCRIPTIONS[column.kind]}, such as "
        f"{repr(example) if column.kind == 'text' else example}. {remedy}"
    )
