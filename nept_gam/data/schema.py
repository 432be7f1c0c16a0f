"""From a table to usable, coded rows: once to learn the variables, and again to predict."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import beside, xp_of
from nept_gam.data.column import DESCRIPTIONS, Column
from nept_gam.data.evaluate import Evaluator
from nept_gam.data.frame import Frame
from nept_gam.data.missing import MODES, flag_of, flagged
from nept_gam.data.open_ends import with_open_ends
from nept_gam.data.table import DataTable, complete_rows
from nept_gam.data.text import refuse_disguised
from nept_gam.data.variable import (
    Variable,
    complete_part,
    flag_values,
    flag_variable,
    learn_variable,
)
from nept_gam.errors import DataError, check_choice, warn
from nept_gam.formula import Expression

_MOST_COPIES = 1e12  # their sums must stay exact


@dataclass(frozen=True, eq=False)
class Schema:
    """The variables of a model, by key."""

    variables: dict[str, Variable]
    optional: tuple[str, ...] = ()  # the data columns in which a row may lack a value

    def encode(
        self, table: DataTable, keys: Sequence[str], *, allow_unseen: Collection[str] = ()
    ) -> Frame:
        """Code new rows as the training rows were. Those that lack a required value go.

        An optional column with gaps gets its flag, whether or not the fit had one for it.
        """
        columns = _read(table, (self.variables[key].expression for key in keys))
        required = {name: column for name, column in columns.items() if name not in self.optional}
        kept = complete_rows(required.values())
        frame = Frame({}, table.index, kept, missing_counts=_missing_counts(required, None))
        columns = _kept_columns(columns, frame)
        for name, column in columns.items():
            if column.missing is not None:
                frame.columns[flag_of(name).key] = flag_values(column)
        for key in keys:
            frame.columns[key] = self.variables[key].encode(columns, frame, key in allow_unseen)
        return frame

    def with_averages(self, totals: Mapping[str, np.ndarray]) -> "Schema":
        """`totals` are those of some of its variables over all the rows."""
        measured = {
            key: replace(self.variables[key], average=own[1:] / own[0])
            for key, own in totals.items()
        }
        return replace(self, variables=self.variables | measured)

    def totals(self, rows: Frame) -> dict[str, np.ndarray]:
        """Those of each variable that has an average."""
        variables = ((k, each) for k, each in self.variables.items() if each.average is not None)
        return {key: variable.totals(rows.columns, rows.copies) for key, variable in variables}


@dataclass(frozen=True, eq=False)
class RowCounts:
    given: int
    used: int
    zero_weight: int
    missing: dict[str, int]  # by data column
    early: int = 0  # too near the start of their series for its lags

    @classmethod
    def of(cls, rows: Frame) -> "RowCounts":
        counts = len(rows.index), len(rows), rows.zero_weight_count
        return cls(*counts, rows.missing_counts, rows.early_count)

    @property
    def incomplete(self) -> int:
        return self.given - self.used - self.zero_weight - self.early

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.given + other.given,
            self.used + other.used,
            self.zero_weight + other.zero_weight,
            dict(Counter(self.missing) + Counter(other.missing)),
        )

    def require_enough(self) -> None:
        if self.used < 2:
            causes = f" Values are missing: {_listed(self.missing)}." if self.missing else ""
            causes += f" {self.zero_weight:,} rows have weight zero." if self.zero_weight else ""
            if self.early:
                causes += f" {self.early:,} are too early for the lags; use shorter ones."
            raise DataError(
                f"A fit needs at least 2 usable rows, but the data has {self.used} "
                f"of {self.given:,}.{causes}"
            )

    def warn_of_dropped(self, keeps_gaps: bool) -> None:
        if self.missing:
            advice = "" if keeps_gaps else ' missing="model" keeps rows that lack inputs.'
            warn(
                f"Dropped {self.incomplete:,} of {self.given:,} rows for "
                f"missing values ({_listed(self.missing)}). Fill them in to keep those rows, or "
                f"drop them yourself to silence this.{advice}"
            )


def learn_schema(
    table: DataTable,
    expressions: Sequence[Expression],
    *,
    response: Sequence[Expression],
    weights: Any = None,
    missing: str = "drop",
    freq_weights: Any = None,
    optional: Collection[str] = (),
) -> tuple[Schema, Frame]:
    """Learn the variables from the usable rows of positive weight, and code those rows.

    A row is usable if it has a value in every data column that is not `optional`.
    """
    wanted = dict.fromkeys((*response, *expressions))
    columns, rows = usable_rows(table, wanted, weights, missing, freq_weights, optional)
    (counts := RowCounts.of(rows)).require_enough()
    variables = {}
    for expression in wanted:
        own, complete, marks = complete_part(expression.columns, columns, rows)
        require_values(expression, len(complete))
        variable, coded = learn_variable(expression, own, complete, expression in response, {})
        variables[expression.key], rows.columns[expression.key] = (
            variable,
            variable.spread(coded, marks),
        )
    gaps = {name: column for name, column in columns.items() if column.missing is not None}
    rows.columns.update({flag_of(name).key: flag_values(column) for name, column in gaps.items()})
    schema = unmeasured_schema(variables, optional, gaps)
    schema = schema.with_averages(schema.totals(rows))
    for key, variable in schema.variables.items():
        if (marks := flagged(variable.flags, rows.columns)) is not None:
            rows.columns[key][marks] = beside(marks, np.asarray(variable.filling))
    counts.warn_of_dropped(bool(optional))
    return schema, rows


def require_values(expression: Expression, count: int) -> None:
    if not count:
        raise DataError(
            f"{expression.name!r} is missing in every row used, so nothing can be learned about "
            "it. Remove it from the formula."
        )


def unmeasured_schema(
    variables: Mapping[str, Variable], optional: Collection[str], gaps: Collection[str]
) -> Schema:
    """With a flag for each data column in `gaps`. Any average is zero until it is measured."""
    kinds = {name: kind for each in variables.values() for name, kind in each.column_kinds.items()}
    every = [*variables.values(), *(flag_variable(n, kinds[n]) for n in optional if n in gaps)]
    for j, variable in enumerate(every):
        if any(name in optional for name in variable.expression.columns):
            every[j] = replace(
                variable, average=np.zeros(len(variable.levels or ()) or variable.width)
            )
    return Schema({variable.expression.key: variable for variable in every}, tuple(optional))


def usable_rows(
    table: DataTable,
    expressions: Iterable[Expression],
    weights: Any,
    missing: str,
    freq_weights: Any = None,
    optional: Collection[str] = (),
) -> tuple[dict[str, Column], Frame]:
    """The data columns on the usable rows of positive weight, and a frame with no columns yet."""
    check_choice("missing", missing, MODES)
    columns = _read(table, expressions)
    required = {name: column for name, column in columns.items() if name not in optional}
    rows = _choose_rows(
        table, required, {"weights": weights, "freq_weights": freq_weights}, missing
    )
    return _kept_columns(columns, rows), rows


def _read(table: DataTable, expressions: Iterable[Expression]) -> dict[str, Column]:
    wanted = list(expressions)
    return with_open_ends({name: table.column(name) for e in wanted for name in e.columns}, wanted)


def _kept_columns(columns: Mapping[str, Column], rows: Frame) -> dict[str, Column]:
    kept = {name: column.keep(name, rows.kept) for name, column in columns.items()}
    for name, column in kept.items():
        if column.kind == "number" and column.values.dtype.kind == "f" and not column.has_open_ends:
            own, complete, _ = complete_part([name], kept, rows)
            Evaluator(own, complete.row_label, {}).check_finite(Expression.column(name), own[name])
    return kept


def _choose_rows(
    table: DataTable, columns: dict[str, Column], weights: Mapping[str, Any], missing: str
) -> Frame:
    used, weighed, values = dict(columns), None, {}
    for role, given in weights.items():
        if given is None:
            continue
        name, column = _weight_column(table, given, role)
        own = values[role] = _checked_weights(name, column, table, whole=role == "freq_weights")
        used[name if used.get(name, column) is column else f"the {role}"] = column
        if not column.ends[0] > 0 and not own.all():
            weighed = own != 0 if weighed is None else weighed & (own != 0)
    early = 0
    if table.early is not None:
        early = _count(table.early if weighed is None else table.early & weighed)
        weighed = ~table.early if weighed is None else weighed & ~table.early
    counts = _missing_counts(used, weighed)
    kept = complete_rows(used.values())
    if counts and kept is not None and missing == "raise":
        label = Frame({}, table.index, ~kept if weighed is None else ~kept & weighed).row_label(0)
        raise DataError(
            f"There are missing values ({_listed(counts)}), the first in row {label!r}. "
            'Fill them in, or pass missing="drop" to leave those rows out.'
        )
    zeros = 0
    if weighed is not None:
        kept = weighed if kept is None else kept & weighed
        zeros = len(table) - _count(weighed) - early
    if kept is not None:
        values = {role: scans.marked(own, kept) for role, own in values.items()}
    copies = values.get("freq_weights")
    return Frame({}, table.index, kept, values.get("weights"), counts, zeros, copies, early)


def weight_values(table: DataTable, weights: Any, whole: bool = False) -> Array:
    """A weight for every row, from a column's name or an array; NaN where it is missing."""
    return _checked_weights(*_weight_column(table, weights), table, whole)


def _weight_column(table: DataTable, weights: Any, role: str = "weights") -> tuple[str, Column]:
    if isinstance(weights, str):
        return weights, table.column(weights)
    return role, table.read(role, weights)


def _checked_weights(name: str, column: Column, table: DataTable, whole: bool = False) -> Array:
    rows, xp = Frame({}, table.index, complete_rows([column])), xp_of(column.entries)
    if len(rows) == 0:
        return xp.full(len(table), np.nan)
    column = column.take(name, rows.kept)
    if column.kind == "text":
        refuse_disguised(name, column.distinct()[1])
    if column.kind not in ("number", "logical"):
        raise DataError(f"Weights must be numbers, but {name!r} holds {DESCRIPTIONS[column.kind]}.")
    numbers = column.numbers
    if column.ends[0] < 0 or not column.is_finite:
        row = int(((numbers < 0) | ~xp.isfinite(numbers)).argmax())
        raise DataError(
            f"{name!r} is {float(numbers[row]):g} in row {rows.row_label(row)!r}. "
            "Weights must be finite and not negative; a weight of 0 leaves a row out."
        )
    if whole and len(invalid := scans.rows_where(_is_no_count, numbers)):
        row = int(invalid[0])
        raise DataError(
            f"{name!r} is {float(numbers[row])} in row {rows.row_label(row)!r}. freq_weights= "
            f"says how often a row occurs, so it takes whole numbers up to {_MOST_COPIES:g}. "
            "Round them, or give precisions, exposures and sampling weights as weights=."
        )
    if rows.kept is None:
        return numbers if column.is_private else scans.copied(numbers)
    values = xp.full(len(table), np.nan)
    values[rows.kept] = numbers
    return values


def _is_no_count(numbers: Array) -> Array:
    return (xp_of(numbers).floor(numbers) < numbers) | (numbers > _MOST_COPIES)


def _count(marks: Array) -> int:
    return int(xp_of(marks).count_nonzero(marks))


def _missing_counts(columns: Mapping[str, Column], among: Array | None) -> dict[str, int]:
    counts = {
        name: _count(column.missing if among is None else column.missing & among)
        for name, column in columns.items()
        if column.missing is not None
    }
    return {name: count for name, count in counts.items() if count}


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
