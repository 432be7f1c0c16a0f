"""Values of earlier rows. Each is a column of its own, which `series/` adds to the table.

Such a column holds its recipe: the function, the expression that it acts on, and its settings.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from nept_gam.errors import FormulaError
from nept_gam.formula.expression import Expression

DISTRIBUTED = "dlag"
SPAN = "lags between"  # the recipe of its input; no formula can call this or the next
WINDOW = "over lags"  # that input's value at each lag, side by side
SIGNATURES = {
    "lag": (("x", "n"), 1),
    "rolling_mean": (("x", "n", "min_periods"), 2),
    "ewm": (("x", "halflife"), 2),
}
MOST_STEPS = 1_000_000  # over a year of minutes
MOST_DISTRIBUTED_LAGS = 1000  # a row's cost grows with them


def lagged(function: str, operand: Expression, settings: Mapping[str, Any]) -> Expression:
    """The column for a call of one of `SIGNATURES`."""
    if function == "ewm":
        length = _length("halflife", settings["halflife"], None)
        return _column(function, operand, f"halflife={length!r}", length)
    length = _length("n", settings.get("n", 1), int(function != "lag"))
    if "min_periods" not in settings:
        return _column(function, operand, repr(length), length)
    least = _steps("min_periods", settings["min_periods"], 1)
    return _column(function, operand, f"{length!r}, min_periods={least}", length, least)


def window(operand: Expression, lags: object) -> tuple[Expression, tuple[int, int]]:
    """The input of dlag(), and its first and last lags."""
    ends = lags if isinstance(lags, tuple) else (0, lags)
    if lags is None or len(ends) != 2:
        raise FormulaError("Give the last lag, as in lags=21, or both ends, as in lags=c(2, 21).")
    first, last = (_steps("lags", each, 0) for each in ends)
    if not 0 < last - first <= MOST_DISTRIBUTED_LAGS:
        raise FormulaError(
            f"The last lag must be later than the first, by a limit of {MOST_DISTRIBUTED_LAGS:,} "
            f"steps. For one lag write s(lag({operand.name}, {last}))."
        )
    shown = f"lags=c({first}, {last})" if first else f"lags={last}"
    column = replace(_column(SPAN, operand, shown, first, last), name=operand.name)
    parts = column, Expression.constant(last - first + 1)
    return Expression(WINDOW, parts, name=operand.name), (first, last)


def lagged_columns(expressions: Iterable[Expression]) -> dict[str, Expression]:
    """Those within the expressions, by name, each after any that it is made from."""
    return {part.key: part for each in expressions for part in each.walk() if part.recipe}


def sources(expression: Expression) -> list[str]:
    """The columns of the caller's table that it is made from."""
    plain = (part for part in expression.walk() if part.operation == "column" and not part.recipe)
    return list(dict.fromkeys(str(part.value) for part in plain))


def reads(expression: Expression) -> list[tuple[str, float, float]]:
    """Each column that it reads, with the least and the most steps back at which it does.

    A window of a duration may reach any step, and a lag of one counts as a column of its own.
    """
    if expression.operation != "column":
        return [each for part in expression.arguments for each in reads(part)]
    if (recipe := expression.recipe) is None:
        return [(str(expression.value), 0, 0)]
    operand, *settings = recipe.arguments
    steps = [math.inf if isinstance(s.value, str) else float(s.value or 0) for s in settings]
    if recipe.operation == "lag" and steps[0] == math.inf:
        return [(expression.key, 0, 0)]
    spans = {"rolling_mean": (0, steps[0] - 1), "ewm": (0, math.inf)}
    first, last = spans.get(recipe.operation, (steps[0], steps[-1]))
    return [(name, least + first, most + last) for name, least, most in reads(operand)]


def _column(function: str, operand: Expression, shown: str, *settings: str | float) -> Expression:
    if (inner := operand.recipe) and inner.operation == "lag" and function != SPAN:
        # The lag is taken last, so that no row is needed between its values and their use.
        source, back = inner.arguments[0], inner.arguments[1].value
        if function != "lag":
            return lagged("lag", _column(function, source, shown, *settings), {"n": back})
        if isinstance(back, int) and isinstance(settings[0], int):
            return lagged("lag", source, {"n": back + settings[0]})
    name = f"{DISTRIBUTED if function == SPAN else function}({operand.key}, {shown})"
    recipe = Expression(function, (operand, *map(Expression.constant, settings)), name=name)
    return Expression("column", (recipe,), name, name)


def _length(name: str, value: object, least: int | None) -> str | float:
    """A duration, or a number of steps, which is whole if it has a `least`."""
    if isinstance(value, str):
        return value
    if least is not None:
        return _steps(name, value, least)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MOST_STEPS:
        raise FormulaError(
            f"{name} must be a positive number of steps, up to a limit of {MOST_STEPS:,}, or a "
            'duration such as "7D".'
        )
    return int(value) if value % 1 == 0 else value


def _steps(name: str, value: object, least: int) -> int:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (isinstance(value, int | float) and is_number and value % 1 == 0):
        raise FormulaError(f"{name} must be a whole number of steps, not {value!r}.")
    if not least <= value <= MOST_STEPS:
        reason = " A negative one would read the future." * (value < 0)
        raise FormulaError(f"{name} must be from {least} to a limit of {MOST_STEPS:,}.{reason}")
    return int(value)
