"""The first pass: a few rows that stand for all of them when the variables are learned.

These *witnesses* hold every level and both extremes of every expression. So `learn_variable` finds
in them the types, levels and ranges, and the mistakes, that it would find in the whole table.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Frame, Schema, Variable, integers
from nept_gam.data.column import DESCRIPTIONS, Column
from nept_gam.data.evaluate import Evaluator, without_value_checks
from nept_gam.data.missing import MODES
from nept_gam.data.schema import RowCounts, require_values, unmeasured_schema, usable_rows
from nept_gam.data.text import refuse_disguised
from nept_gam.data.transforms import learn_transform, learns, quadrature
from nept_gam.data.variable import complete_part, learn_variable
from nept_gam.errors import ArgumentError, DataError, check_choice
from nept_gam.formula import Expression
from nept_gam.sources.parts import Parts, TablePart

MOST_LEVELS = 2_000_000  # each has a witness in memory
_MOST_KEPT_VALUES = 20_000_000  # exact quantiles of as many take about 1 GB
_SUSPICIOUS_LEVELS = 10_000  # text with more is checked at once for numbers or dates


@dataclass(frozen=True)
class Reading:
    """What a fit reads from each part."""

    expressions: tuple[Expression, ...]
    weights: str | None
    missing: str
    freq_weights: str | None = None
    optional: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        names = [name for expression in self.expressions for name in expression.columns]
        return list(dict.fromkeys([*names, *filter(None, [self.weights, self.freq_weights])]))

    def rows(self, part: TablePart) -> tuple[dict[str, Column], Frame]:
        return usable_rows(
            part.table,
            self.expressions,
            self.weights,
            self.missing,
            self.freq_weights,
            self.optional,
        )

    def coded(self, part: TablePart, schema: Schema) -> Frame:
        columns, frame = self.rows(part)
        for key, variable in schema.variables.items():
            frame.columns[key] = variable.encode(columns, frame, allow_unseen=False)
        return frame

    @property
    def groups(self) -> list[list[Expression]]:
        """The expressions, by the optional columns that they need. The response's come first."""
        groups: dict[frozenset[str], list[Expression]] = {}
        for each in self.expressions:
            groups.setdefault(frozenset(each.columns).intersection(self.optional), []).append(each)
        return list(groups.values())


@dataclass(frozen=True)
class _Witnesses:
    """For one group of expressions, among the rows that are complete for it."""

    columns: dict[str, Column]  # none if no row is usable
    part: str  # the first that had a usable row
    counts: RowCounts
    orders: dict[str, list[np.ndarray]] = field(default_factory=dict)  # see `_longest`
    instants: dict[str, np.ndarray] = field(default_factory=dict)  # of the formula's dates

    def rows(self, reading: Reading) -> tuple[dict[str, Column], Frame]:
        """As `Reading.rows`."""
        columns = {name: _in_order(each, self.orders[name]) for name, each in self.columns.items()}
        weights, copies = (
            None if name is None else columns[name].numbers
            for name in (reading.weights, reading.freq_weights)
        )
        index = pd.RangeIndex(len(next(iter(columns.values()))))
        return columns, Frame({}, index, None, weights, copies=copies)


def survey(
    parts: Parts,
    expressions: Sequence[Expression],
    *,
    response: Sequence[Expression],
    weights: Any,
    missing: str,
    freq_weights: Any = None,
    optional: Collection[str] = (),
) -> tuple[Schema, Frame, Reading, RowCounts]:
    """As `learn_schema`, with only the witnesses in the frame."""
    check_choice("missing", missing, MODES)
    for role, given in {"weights": weights, "freq_weights": freq_weights}.items():
        if given is not None and not isinstance(given, str):
            raise ArgumentError(f"With Parquet or Dask data, {role} must be the name of a column.")
    wanted = tuple(dict.fromkeys((*response, *expressions)))
    reading = Reading(wanted, weights, missing, freq_weights, tuple(optional))
    parts.use_as_labels(_labels_only(reading))
    state = _learn_transforms(parts, reading)
    found = _find_witnesses(parts, reading, state)
    missed = found[0].counts.missing
    in_order = {name: missed[name] for name in reading.columns if name in missed}
    counts = replace(found[0].counts, missing=in_order)
    counts.require_enough()
    learned: dict[Expression, tuple[Variable, np.ndarray]] = {}
    gaps = set[str]()
    for group, own in zip(reading.groups, found, strict=True):
        require_values(group[0], own.counts.used)
        columns, rows = own.rows(reading)
        learned |= {e: learn_variable(e, columns, rows, e in response, state) for e in group}
        if own.counts.used < counts.used and len(names := {*columns} & {*optional}) == 1:
            gaps |= names  # every column has such a group, for the variable that holds it
    schema = unmeasured_schema({each.key: learned[each][0] for each in wanted}, optional, gaps)
    frame = found[0].rows(reading)[1]
    for key, variable in schema.variables.items():
        coded = np.arange(2.0) if variable.is_flag else learned[variable.expression][1]
        if variable.average is not None:  # its witnesses are other rows; only its range is wanted
            coded = np.resize(
                [coded.min(axis=0), coded.max(axis=0)], (len(frame), *coded.shape[1:])
            )
        frame.columns[key] = coded
    counts.warn_of_dropped(bool(optional))
    return _measured(parts, reading, schema) if optional else schema, frame, reading, counts


def _measured(parts: Parts, reading: Reading, schema: Schema) -> Schema:
    """With the averages that stand in for missing values, from a pass of their own."""

    def visit(part: TablePart) -> dict[str, np.ndarray]:
        return schema.totals(reading.coded(part, schema))

    totals = parts.fold(reading.columns, visit, lambda a, b: {key: a[key] + b[key] for key in a})
    return schema.with_averages(totals or {})


def _find_witnesses(
    parts: Parts, reading: Reading, state: dict[str, np.ndarray]
) -> list[_Witnesses]:
    """The pass itself, for each group. `state` has what poly() and scale() have learned."""
    known = state | without_value_checks(reading.expressions)
    names = [replace(reading, expressions=tuple(group)).columns for group in reading.groups]
    watched = [
        list(dict.fromkeys([*map(Expression.column, own), *group]))
        for own, group in zip(names, reading.groups, strict=True)
    ]

    def visit(part: TablePart) -> list[_Witnesses]:
        columns, rows = reading.rows(part)
        for name, values in ((reading.weights, rows.weights), (reading.freq_weights, rows.copies)):
            if name is not None and values is not None:
                columns.setdefault(name, Column("number", values))
        return [
            choose(j, part.name, {n: columns[n] for n in own}, rows) for j, own in enumerate(names)
        ]

    def choose(j: int, part: str, columns: Mapping[str, Column], rows: Frame) -> _Witnesses:
        columns, rows, _ = complete_part(names[j], columns, rows)
        evaluator = Evaluator(columns, rows.row_label, dict(known))
        columns = _thinned(columns, watched[j], evaluator)
        orders = {name: [column.values] * column.has_order for name, column in columns.items()}
        instants = {key: evaluator.state[key] for key in evaluator.state.keys() - known.keys()}
        return _Witnesses(columns, part, RowCounts.of(rows), orders, instants)

    def merge(a: _Witnesses, b: _Witnesses, watched: Sequence[Expression]) -> _Witnesses:
        if not a.columns or not b.columns:
            return replace(a if a.columns else b, counts=a.counts + b.counts)
        columns = {name: _stacked(name, a, b) for name in a.columns}
        _require_same_instants(a, b)
        columns = _thinned(columns, watched, Evaluator(columns, int, known | a.instants))
        orders = {name: _longest(a.orders[name] + b.orders[name]) for name in columns}
        return _Witnesses(columns, a.part, a.counts + b.counts, orders, a.instants)

    found = parts.fold(reading.columns, visit, lambda a, b: list(map(merge, a, b, watched)))
    return found or [_Witnesses({}, "", RowCounts(0, 0, 0, {}))]


def _labels_only(reading: Reading) -> set[str]:
    """The columns that are used only as factors."""
    labels, others = set[str](), {reading.weights, reading.freq_weights}
    for expression in reading.expressions:
        if expression.operation == "C" and expression.arguments[0].operation == "column":
            labels.update(expression.columns)
        else:
            others.update(expression.columns)
    return labels - others


def extreme_rows(values: np.ndarray) -> np.ndarray:
    """Where each column of `values` is least and greatest."""
    return np.r_[np.argmin(values, axis=0), np.argmax(values, axis=0)]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first occurs."""
    first = np.full(int(codes.max()) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first[first < len(codes)]


def _thinned(
    columns: Mapping[str, Column], watched: Sequence[Expression], evaluator: Evaluator
) -> dict[str, Column]:
    if not (count := len(next(iter(columns.values())))):
        return {}
    found = [np.arange(min(count, 2))]
    for expression in watched:
        column = evaluator.checked(expression)
        if column.is_factor or expression.operation == "C":
            codes = pd.factorize(column.values)[0] if column.codes is None else column.codes
            found.append(first_rows(codes))
            _check_levels(expression, column, len(found[-1]), watched)
        else:
            found.append(extreme_rows(column.numbers))
    kept = np.zeros(count, bool)
    kept[np.concatenate(found)] = True
    return {
        name: replace(column, as_text=None).take(name, kept) for name, column in columns.items()
    }


def _check_levels(
    expression: Expression, column: Column, count: int, watched: Sequence[Expression]
) -> None:
    """Stop early where the witnesses would grow with the rows."""
    is_plain = expression.operation == "column" and column.kind == "text" and not column.categorical
    is_declared = any(other.operation == "C" and expression in other.arguments for other in watched)
    if count > _SUSPICIOUS_LEVELS and is_plain and not is_declared:
        refuse_disguised(expression.name, column.distinct()[1])
    if count > MOST_LEVELS:
        raise DataError(
            f"{expression.name!r} has over {MOST_LEVELS:,} levels, which is the limit. "
            "Merge levels, or leave it out."
        )


def _stacked(name: str, first: _Witnesses, second: _Witnesses) -> Column:
    a, b = first.columns[name], second.columns[name]
    if (a.kind, a.is_factor) != (b.kind, b.is_factor):
        held = [DESCRIPTIONS[c.kind] + " as categories" * c.categorical for c in (a, b)]
        raise DataError(
            f"{name!r} holds {held[1]} in {second.part}, but {held[0]} in {first.part}. "
            "Give it the same type in every part."
        )
    values = integers.concatenate(a.values, b.values)
    if a.codes is None and b.codes is None:
        return replace(a, values=values)
    own, other = (np.arange(len(c)) if c.codes is None else c.codes for c in (a, b))
    codes, values = pd.factorize(
        values[np.r_[own.astype(np.intp), other.astype(np.intp) + len(a.values)]]
    )
    return replace(a, values=values, codes=codes, categorical=a.categorical and b.categorical)


def _longest(orders: list[np.ndarray]) -> list[np.ndarray]:
    """The longest of the parts' lists of categories, and another as long if there is one."""
    if not orders:
        return []
    longest = max(orders, key=len)
    rivals = [o for o in orders if len(o) == len(longest) and not np.array_equal(o, longest)]
    return [longest, *rivals[:1]]


def _in_order(column: Column, orders: list[np.ndarray]) -> Column:
    """An order is declared if a part lists every level, and no other part contradicts it.

    Anything else would depend on which part comes first.
    """
    if column.categorical and len(orders) == 1:
        positions = {value: position for position, value in enumerate(orders[0].tolist())}
        codes = np.array([positions.get(value, -1) for value in column.exact.tolist()])
        if codes.min() >= 0:
            return replace(column, values=orders[0], codes=codes, has_order=True)
    return replace(column, has_order=False)


def _require_same_instants(a: _Witnesses, b: _Witnesses) -> None:
    for key, instant in a.instants.items():
        if not np.array_equal(instant, b.instants[key]):
            raise DataError(
                f"{a.part} and {b.part} have different time zones, so {key} could be either of two "
                'instants. Give its offset from UTC, as in "2020-03-01 00:00+01:00".'
            )


def _learn_transforms(parts: Parts, reading: Reading) -> dict[str, np.ndarray]:
    """What poly() and scale() learn, in a pass for each depth at which they are nested."""
    state: dict[str, np.ndarray] = {}
    while ready := list(dict.fromkeys(_innermost(reading.expressions, state))):
        known = state | without_value_checks(reading.expressions)
        rules = _quadratures(parts, reading, ready, known)
        if rules is None or not all(rule.size for rule in rules):
            break
        for expression, rule in zip(ready, rules, strict=True):
            state[expression.key] = learn_transform(expression, *rule)
    return state


def _innermost(
    expressions: Iterable[Expression], state: Mapping[str, np.ndarray]
) -> Iterator[Expression]:
    for expression in expressions:
        if inner := list(_innermost(expression.arguments, state)):
            yield from inner
        elif learns(expression) and expression.key not in state:
            yield expression


def _quadratures(
    parts: Parts, reading: Reading, transforms: Sequence[Expression], known: dict[str, np.ndarray]
) -> list[np.ndarray] | None:
    """For each transform, a few values and counts with the moments of its whole argument."""

    def visit(part: TablePart) -> list[np.ndarray]:
        columns, rows = reading.rows(part)
        return [rule(each, *complete_part(each.columns, columns, rows)[:2]) for each in transforms]

    def rule(transform: Expression, columns: Mapping[str, Column], rows: Frame) -> np.ndarray:
        if not len(rows):
            return np.empty((2, 0))
        with np.errstate(all="ignore"):
            x = Evaluator(columns, rows.row_label, dict(known)).argument(transform)
            return quadrature(transform, x, rows.copies)

    def joined(transform: Expression, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.shape[1] + b.shape[1] > _MOST_KEPT_VALUES:
            raise DataError(
                f"Placing the knots of {transform.name} would hold over the limit of "
                f"{_MOST_KEPT_VALUES:,} values. Give knots= in place of df."
            )
        return np.hstack([a, b])

    return parts.fold(reading.columns, visit, lambda a, b: list(map(joined, transforms, a, b)))
