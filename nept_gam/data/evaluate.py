"""The values of expressions on complete rows."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import counterpart, xp_of
from nept_gam.data import integers
from nept_gam.data.column import DATES, DESCRIPTIONS, Column, read_column
from nept_gam.data.crossing import crossed
from nept_gam.data.dates import written_date
from nept_gam.data.open_ends import is_open
from nept_gam.data.text import conversion_advice
from nept_gam.data.transforms import learn_transform, learns, transformed
from nept_gam.data.windows import windows
from nept_gam.errors import DataError, suggestion
from nept_gam.formula.expression import ELEMENTWISE, IS_OPEN_END, OPEN_ENDS, TRANSFORMS, Expression
from nept_gam.formula.lags import WINDOW

COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "&": lambda a, b: xp_of(a).minimum(a, b),
    "|": lambda a, b: xp_of(a).maximum(a, b),
    "!": lambda a: 1 - a,
}
TIME_RESULTS = {
    ("timedelta", "+", "timedelta"): "timedelta",
    ("timedelta", "-", "timedelta"): "timedelta",
    **{(date, "-", date): "timedelta" for date in DATES},
    **{(date, sign, "timedelta"): date for date in DATES for sign in "+-"},
    **{("timedelta", "+", date): date for date in DATES},
}


class Evaluator:
    """Evaluates over `columns`. What is learned is added to `state`, or read there: the
    constants of poly() and scale(), and the instant of a date that takes a column's time zone.

    Truth values inside an expression are 0, 1 or NaN, so that an invalid step is never hidden.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        row_label: Callable[[int], object],
        state: dict[str, np.ndarray],
        copies: Array | None = None,
    ) -> None:
        self.columns, self.row_label, self.state, self.copies = columns, row_label, state, copies

    def checked(self, expression: Expression) -> Column:
        """The expression's values, all of them finite."""
        if expression.operation == "column":
            return self.columns[str(expression.value)]
        with np.errstate(all="ignore"):
            column = self.evaluate(expression)
        if column.kind != "text" and column.values.dtype.kind == "f":
            self.check_finite(expression, column)
        return column

    def check_finite(self, expression: Expression, column: Column) -> None:
        if column.is_finite:
            return
        values = column.numbers
        place = np.unravel_index(int(xp_of(values).isfinite(values).argmin()), values.shape)
        row = int(place[0])
        inputs = ", ".join(
            f"{name} = {float(self.columns[name].numbers[row]):g}"
            for name in expression.columns
            if self.columns[name].kind == "number" and expression.operation != "column"
        )
        raise DataError(
            f"{expression.name!r} is {float(values[place])} in row {self.row_label(row)!r}"
            f"{f', where {inputs}' if inputs else ''}. Every value must be finite: correct or "
            f"remove such rows{', or change the expression' if inputs else ''}."
        )

    def evaluate(self, expression: Expression) -> Column:
        operation, arguments = expression.operation, expression.arguments
        if operation == "column":
            return self.columns[str(expression.value)]
        if operation == "constant":
            return read_column(expression.name, [expression.value])
        if operation == "C":
            return self.evaluate(arguments[0])
        if operation == WINDOW:
            return self.over_lags(expression)
        if operation in TRANSFORMS:
            x = self.argument(expression)
            if learns(expression) and expression.key not in self.state:
                self.state[expression.key] = learn_transform(expression, x, self.copies)
            return Column("number", transformed(expression, x, self.state.get(expression.key)))
        parts = [self.evaluate(argument) for argument in arguments]
        if operation == ":":
            for argument, part in zip(arguments, parts, strict=True):
                if part.kind == "number":
                    self.check_finite(argument, part)
            return crossed(parts)
        if operation in OPEN_ENDS:
            end = self.numbers(arguments[0], parts[0], dates=True)
            marks = is_open(end, (self.columns[name] for name in expression.columns))
            if operation == IS_OPEN_END:
                return Column("number", 1.0 * marks)
            return Column(parts[0].kind, xp_of(end).where(marks, 0.0, end), zone=parts[0].zone)
        if operation in COMPARISONS:
            return Column("logical", self.compare(expression, *parts))
        if operation in _LOGIC:
            truths = map(self.truths, arguments, parts)
            return Column("logical", scans.by_rows(_LOGIC[operation], *truths))
        if operation == "as.numeric":
            if parts[0].categorical:
                raise DataError(
                    f"In R, {expression.name} gives the positions of a factor's levels, not their "
                    "values. Add the one that you mean as a column, with .cat.codes or .astype()."
                )
            return Column("number", self.numbers(arguments[0], parts[0]))
        if operation == "ifelse":
            return self.choose(expression, *parts)
        kind = TIME_RESULTS.get((parts[0].kind, operation, parts[-1].kind))
        values = [self.numbers(*pair, bool(kind)) for pair in zip(arguments, parts, strict=True)]
        zone = (parts[0].zone or parts[-1].zone) if kind == "zoned" else None
        function = ELEMENTWISE[operation][1]
        result = scans.by_rows(lambda *some: counterpart(function, some[0])(*some), *values)
        if operation in integers.KEEP_WHOLE:
            result = integers.exactly(function, [part.exact for part in parts], result)
        return Column(kind or "number", result, zone=zone)

    def over_lags(self, window: Expression) -> Column:
        """A row's code is the place of its nearest lag. A plain value holds at every lag."""
        inner, width = window.arguments[0], int(str(window.arguments[1].value))
        column = self.evaluate(inner)
        if column.codes is None or column.is_factor:
            return Column("number", self.numbers(inner, column)[:, None].repeat(width, axis=1))
        return Column("number", windows(column.values, column.codes, width))

    def argument(self, transform: Expression) -> Array:
        """The numbers that poly() or scale() is applied to."""
        inner = transform.arguments[0]
        x = self.numbers(inner, self.evaluate(inner), dates=True)
        self.check_finite(inner, Column("number", x))
        return x

    def numbers(self, expression: Expression, column: Column, dates: bool = False) -> Array:
        name = expression.name
        if column.kind == "text":
            advice = conversion_advice(name, column.distinct()[1])
            raise DataError(f"Arithmetic needs numbers, but {name!r} is text, {advice}")
        if column.kind in DATES and not dates:
            raise DataError(
                f"{name!r} holds dates, which can only be compared, subtracted from like dates or "
                f"moved by a duration. Add a numeric column, such as data[{name!r}].dt.dayofyear."
            )
        return column.numbers

    def truths(self, expression: Expression, column: Column) -> Array:
        return _compared(np.not_equal, self.numbers(expression, column), np.zeros(1))

    def choose(self, expression: Expression, test: Column, yes: Column, no: Column) -> Column:
        truths = self.truths(expression.arguments[0], test)
        if yes.kind == no.kind == "text":
            self.check_finite(expression.arguments[0], Column("logical", truths))
            texts, *codes = _common_codes(yes, no)
            return Column("text", texts, scans.by_rows(_either, truths, *codes))
        first, second = map(self.numbers, expression.arguments[1:], (yes, no))
        chosen = scans.by_rows(_either_or_nan, truths, first, second)
        exact = integers.exactly(partial(_either, truths), [yes.exact, no.exact], chosen)
        return Column("number", exact)

    def compare(self, expression: Expression, left: Column, right: Column) -> Array:
        first, second = expression.arguments
        left = self.as_time(expression, first, left, right)
        right = self.as_time(expression, second, right, left)
        compare = COMPARISONS[expression.operation]
        if left.kind != right.kind and not {left.kind, right.kind} <= {"number", "logical"}:
            raise DataError(
                f"{expression.name!r} compares {DESCRIPTIONS[left.kind]} with "
                f"{DESCRIPTIONS[right.kind]}. Give both sides the same type."
            )
        if left.kind != "text":
            for side, own, other in ((first, left, right), (second, right, left)):
                if integers.meets_by_rounding(own.exact, other.exact):
                    raise DataError(integers.ROUNDED.format(side.name))
            rounded = _compared(compare, left.numbers, right.numbers)
            exact = integers.exactly(compare, [left.exact, right.exact], rounded)
            return exact.astype(np.float64, copy=False)
        if expression.operation not in ("==", "!="):
            raise DataError(f"{expression.name!r} orders text. Compare text with == or != only.")
        if expression.key not in self.state:
            # Only when learning: new rows need not hold the value.
            _check_occurs(first, second, left)
            _check_occurs(second, first, right)
            self.state[expression.key] = np.empty(0)
        return _compared(compare, *(1.0 * each for each in _common_codes(left, right)[1:]))

    def as_time(
        self, comparison: Expression, side: Expression, column: Column, other: Column
    ) -> Column:
        """Text in the formula, read as a date or duration if it is compared with one."""
        if not isinstance(text := side.value, str) or side.operation != "constant":
            return column
        key = f"the date in {comparison.key}"
        if key in self.state:
            return Column("zoned", self.state[key])
        try:
            if other.kind == "timedelta":
                return read_column(text, [pd.Timedelta(text)])
            if other.kind not in DATES:
                return column
            seconds, has_offset = written_date(text, other.zone)
        except DataError:
            raise
        except (ValueError, OverflowError):
            raise DataError(f'{text!r} is not a time such as "2020-03-01" or "2 days".') from None
        if other.kind == "zoned" and not has_offset:
            self.state[key] = np.array([seconds])
        return Column("zoned" if has_offset else other.kind, np.array([seconds]))


def without_value_checks(expressions: Iterable[Expression]) -> dict[str, np.ndarray]:
    """A state for one part of a table, which need not hold the text that is compared with."""
    inside = (part for expression in expressions for part in expression.walk())
    return {part.key: np.empty(0) for part in inside if part.operation in COMPARISONS}


def _compared(compare: Callable[..., Any], first: Array, second: Array) -> Array:
    def truths(a: Array, b: Array) -> Array:
        xp = xp_of(a)
        found = counterpart(compare, a)(a, b).astype(np.float64)
        return xp.where(xp.isnan(a) | xp.isnan(b), np.nan, found)

    return scans.by_rows(truths, first, second)


def _either(truths: Array, yes: Array, no: Array) -> Array:
    return xp_of(truths).where(truths == 1, yes, no)


def _either_or_nan(truths: Array, yes: Array, no: Array) -> Array:
    return _either(truths, yes, xp_of(truths).where(truths == 0, no, np.nan))


def _common_codes(a: Column, b: Column) -> tuple[np.ndarray, Array, Array]:
    """The texts of two columns, and the position among those of each one's rows."""
    (first, own), (second, other) = a.distinct(), b.distinct()
    places, texts = pd.factorize(np.array(own + other, object))
    return texts, scans.looked_up(places, first), scans.looked_up(places[len(own) :], second)


def _check_occurs(expression: Expression, other: Expression, column: Column) -> None:
    if other.operation == "constant" and expression.columns:
        _, levels = column.distinct()
        if other.value not in levels:
            advice = suggestion(other.value, levels)
            raise DataError(f"{expression.name!r} is never {other.value!r}. {advice}")
