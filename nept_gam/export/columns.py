"""The graph's inputs, which are the data columns, and the coded variables that it makes of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import Array
from nept_gam.data import Schema, Variable, integers
from nept_gam.data.column import TIMES, Column
from nept_gam.data.crossing import uncrossed
from nept_gam.data.evaluate import COMPARISONS, TIME_RESULTS, Evaluator
from nept_gam.data.missing import flag_of
from nept_gam.data.regression_splines import spline_columns
from nept_gam.data.transforms import transformed_rows
from nept_gam.errors import ArgumentError
from nept_gam.export.tracing import graph
from nept_gam.export.tracing.arrays import Traced, apply, broadcast, traced
from nept_gam.export.tracing.functions import horner, located, looked_up, recovered
from nept_gam.export.tracing.graph import ROWS
from nept_gam.formula import Expression
from nept_gam.formula.expression import ELEMENTWISE, TRANSFORMS
from nept_gam.formula.lags import WINDOW
from nept_gam.formula.regression_splines import PARAMETERS as SPLINES
from nept_gam.formula.regression_splines import SplineSettings

MISSING_TEXT = ""


@dataclass(frozen=True)
class Input:
    """A data column, or one of earlier values."""

    name: str  # in the graph
    kind: str  # as in `data.column`
    zone: str | None
    is_text: bool  # also for whole numbers that float64 would round, which come as their digits
    missing_text: str | None  # None if the empty string is a level
    lags: int  # how many it has side by side, for dlag(); otherwise 0

    def placeholder(self) -> Traced:
        shape = (ROWS, self.lags) if self.lags else (ROWS,)
        return Traced(graph.placeholder(shape, object if self.is_text else np.float64, self.name))


def inputs_of(schema: Schema, keys: Sequence[str]) -> dict[str, Input]:
    """By data column, those that these variables read."""
    plain: dict[str | None, list[Variable]] = {}
    for each in schema.variables.values():
        plain.setdefault(each.expression.plain_column, []).append(each)
    found = {}
    for variable in (schema.variables[key] for key in keys):
        for name, kind in variable.column_kinds.items():
            own, shown, lags = plain.get(name, []), name, 0
            levels = [value for each in own for value in each.level_values]
            if variable.expression.operation == WINDOW:
                shown, lags = "dlag" + name[name.index("(") :], variable.width
            is_text = kind == "text" or (kind == "number" and _are_long(levels))
            zone = own[0].zone if own else "UTC" if kind == "zoned" else None
            missing = None if MISSING_TEXT in levels else MISSING_TEXT
            found[name] = Input(shown, kind, zone, is_text, missing, lags)
    return found


def _are_long(values: Sequence[Any]) -> bool:
    return any(isinstance(each, int) and abs(each) >= integers.LONG for each in values)


class Coding:
    """As `Schema.encode`, but a row that would be dropped or refused is only marked."""

    def __init__(self, schema: Schema, inputs: Mapping[str, Input]) -> None:
        self.schema, self.inputs = schema, inputs
        self.arrays = {name: each.placeholder() for name, each in inputs.items()}

    def coded(
        self, keys: Sequence[str], open_keys: Collection[str]
    ) -> tuple[dict[str, Array], Array]:
        """The columns, and which rows are valid. Only the `open_keys` may have unseen levels."""
        gaps, optional = {name: self._gaps(name) for name in self.inputs}, self.schema.optional
        columns = {flag_of(name).key: 1.0 * own for name, own in gaps.items() if name in optional}
        faults = [own for name, own in gaps.items() if name not in optional]
        for name, x in self.arrays.items():
            faults += [] if self.inputs[name].is_text else [_in_any_column(abs(x) == np.inf)]
        for key in (key for key in keys if key not in columns):
            variable = self.schema.variables[key]
            values, is_valid = self._encoded(variable, key in open_keys and not variable.is_map)
            absent = reduce(or_, (gaps[name] for name in variable.expression.columns), np.False_)
            faults.append(~is_valid & ~absent if variable.flags else ~is_valid)
            filling = variable.filling if variable.flags or variable.levels else variable.low
            kept = is_valid & ~absent
            columns[key] = np.where(kept[:, None] if values.ndim > 1 else kept, values, filling)
        return columns, broadcast(traced(~reduce(or_, faults, np.False_)), (ROWS,))

    def _gaps(self, name: str) -> Array:
        own, x = self.inputs[name], self.arrays[name]
        if not own.is_text:
            return _in_any_column(np.isnan(x))
        return np.zeros(ROWS, bool) if own.missing_text is None else _places(x, [MISSING_TEXT]) == 0

    def _encoded(self, variable: Variable, is_open: bool) -> tuple[Array, Array]:
        expression = variable.expression
        parts = expression.arguments if expression.operation == ":" else (expression,)
        kinds, values = zip(*(self._value(part, variable.state) for part in parts), strict=True)
        finite = [_in_every_column(np.isfinite(x)) for x in values if x.dtype != object]
        tests = (e.arguments[0] for e in expression.walk() if e.operation == "ifelse")
        if "text" in kinds:  # a label cannot be NaN, so the test that chose it is looked at
            finite += [np.isfinite(self._numbers(test, variable.state)) for test in tests]
        is_valid = reduce(and_, finite, traced(np.ones(ROWS, bool)))
        if not variable.levels:
            return values[0], is_valid
        levels = (
            uncrossed(variable.level_values, kinds) if len(parts) > 1 else [variable.level_values]
        )
        codes = _cells(expression, values, levels)
        return codes, is_valid if is_open else is_valid & (codes >= 0)

    def _numbers(self, expression: Expression, state: Mapping[str, np.ndarray]) -> Array:
        if (values := self._value(expression, state)[1]).dtype == object:
            raise _long_ids_error(expression)
        return values

    def _value(self, expression: Expression, state: Mapping[str, np.ndarray]) -> tuple[str, Array]:
        """Its kind and values, as `Evaluator.evaluate` gives them."""
        operation, arguments, value = expression.operation, expression.arguments, expression.value
        if operation == "column":
            return self.inputs[str(value)].kind, self.arrays[str(value)]
        if operation == "constant":
            kind, dtype = ("text", object) if isinstance(value, str) else ("number", np.float64)
            return kind, traced(np.array([value], dtype))
        if operation in ("C", WINDOW):
            return self._value(arguments[0], state)
        if operation in COMPARISONS:
            return "logical", self._compared(expression, state)
        numbers = partial(self._numbers, state=state)
        if operation in TRANSFORMS:
            return "number", _transformed(
                expression, numbers(arguments[0]), state.get(expression.key)
            )
        if operation == "ifelse":
            test = numbers(arguments[0])
            (kind, yes), (_, no) = (self._value(each, state) for each in arguments[1:])
            chosen = np.where(test != 0, yes, no)
            return ("text", chosen) if kind == "text" else ("number", _unless_nan(chosen, test))
        values = list(map(numbers, arguments))
        if operation == "as.numeric":
            return "number", values[0]
        if operation in ("&", "|", "!"):
            first, last = values[0] != 0, values[-1] != 0
            truths = {"&": first & last, "|": first | last, "!": ~first}[operation]
            return "logical", _unless_nan(1.0 * truths, *values)
        first, last = (self._value(each, state)[0] for each in (arguments[0], arguments[-1]))
        result = ELEMENTWISE[operation][1](*values)
        if operation in ("pmin", "pmax", "sign", "atan2"):  # runtimes differ in what NaN gives
            result = _unless_nan(result, *values)
        return TIME_RESULTS.get((first, operation, last), "number"), result

    def _compared(self, expression: Expression, state: Mapping[str, np.ndarray]) -> Array:
        sides, compare = expression.arguments, COMPARISONS[expression.operation]
        kinds, values = map(list, zip(*(self._value(each, state) for each in sides), strict=True))
        is_match = expression.operation in ("==", "!=")
        for own, other in ((0, 1), (1, 0)):
            if kinds[own] == "text" and kinds[other] in TIMES:
                reader, empty = Evaluator({}, str, dict(state)), Column(kinds[other], np.empty(0))
                values[own] = reader.as_time(expression, sides[own], empty, empty).numbers
            elif values[own].dtype == object and sides[other].operation == "constant" and is_match:
                return 1.0 * compare(_places(values[own], [sides[other].value]), 0)
        if kinds == ["text", "text"]:
            both = np.concatenate([broadcast(x, (ROWS,))[None] for x in values]).reshape(-1)
            unique = apply("Unique", [both], (), bool, results=3)
            codes = apply("result", [unique], both.shape, np.int64, position=2).reshape(2, ROWS)
            return 1.0 * compare(codes[0], codes[1])
        if any(x.dtype == object for x in values):
            raise _long_ids_error(expression)
        return _unless_nan(1.0 * compare(*values), *values)


def _long_ids_error(expression: Expression) -> ArgumentError:
    return ArgumentError(
        f"{expression.name!r} needs whole numbers beyond 2^53, which the graph's float64 would "
        "round. Make that column text, with .astype(str), and fit again."
    )


def _unless_nan(result: Array, *operands: Array) -> Array:
    return np.where(reduce(or_, map(np.isnan, operands)), np.nan, result)


def _in_any_column(marks: Array) -> Array:
    return marks.any(axis=1) if marks.ndim > 1 else marks


def _in_every_column(marks: Array) -> Array:
    return ~_in_any_column(~marks) if marks.ndim > 1 else marks


def _places(x: Array, values: Sequence[Any]) -> Array:
    """Of each of x among the distinct `values`, or -1."""
    if x.dtype == object or x.dtype.kind == "i":
        keys = (
            {"keys_strings": [*map(str, values)]} if x.dtype == object else {"keys_int64s": values}
        )
        options = {**keys, "values_int64s": [*range(len(values))], "default_int64": -1}
        return apply("LabelEncoder", [x], x.shape, np.int64, domain="ai.onnx.ml", **options)
    order = np.argsort(numbers := np.array(values, np.float64))
    place = np.searchsorted(numbers[order][:-1], x)
    return np.where(looked_up(numbers[order], place) == x, looked_up(order, place), -1)


def _cells(expression: Expression, parts: Sequence[Array], levels: Sequence[Any]) -> Array:
    """Each row's level, given each part's values in the rows and in the levels."""
    codes: Array = None
    known: Array = None
    for x, values in zip(parts, levels, strict=True):
        if x.dtype != object and x.dtype.kind == "f" and _are_long(values):
            raise _long_ids_error(expression)
        own, distinct = pd.factorize(np.array(values, object))
        places = _places(x, distinct.tolist())
        if codes is not None:
            own, pairs = pd.factorize(known * len(distinct) + own)
            cells = np.where((codes < 0) | (places < 0), -1, codes * len(distinct) + places)
            places = _places(cells, pairs.tolist())
        codes, known = places, own
    return codes


def _transformed(expression: Expression, x: Array, state: np.ndarray | None) -> Array:
    """ns() and bs() are the polynomials that they give between their knots, and beyond them."""
    if expression.operation not in SPLINES or state is None:
        return transformed_rows(expression, x, state)
    knots, degree = np.unique(state), SplineSettings.of(expression).degree
    columns = partial(spline_columns, expression, knots=state)
    breaks = np.r_[2 * knots[0] - knots[-1], knots, 2 * knots[-1] - knots[0]]
    coefficients = recovered(columns, breaks, degree).coefficients
    # What is straight would bend by rounding far away.
    coefficients[[0, -1], 2:, slice(None) if expression.operation == "ns" else slice(1)] = 0
    return horner(coefficients, *located(breaks, x))
