"""How a missing input is held under missing="model".

Its place is filled with the variable's average, or its commonest level, so every coded value is
valid. A flag, which is a column of 0 and 1 for each data column that has gaps, marks those rows.
Rows that come without a flag's column are complete.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from typing import Any

from nept_gam.formula import Expression

MODES = ("drop", "raise", "model")
_FLAG = "is missing"  # no formula can call it


def flag_of(name: str) -> Expression:
    """Where that data column is missing."""
    return Expression(_FLAG, (Expression.column(name),), name=f"{name}[missing]")


def is_flag(expression: Expression) -> bool:
    return expression.operation == _FLAG


def flagged(flags: Iterable[str], columns: Mapping[str, Any]) -> Any:
    """Which rows have one of the flags with these keys set; None if `columns` has none of them."""
    marks = [columns[key] > 0.5 for key in flags if key in columns]
    return reduce(or_, marks) if marks else None


def unflagged(flags: Iterable[str], columns: Mapping[str, Any]) -> Any:
    """An index for the other rows."""
    marks = flagged(flags, columns)
    return slice(None) if marks is None else ~marks
