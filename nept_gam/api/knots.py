"""From `fit(knots=)` to the coded knots of each input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nept_gam.data import Variable
from nept_gam.data.column import DESCRIPTIONS, read_column
from nept_gam.design.requests import Request
from nept_gam.design.training import TrainingRows
from nept_gam.errors import ArgumentError, DataError, suggestion
from nept_gam.formula import Call


def coded_knots(
    knots: Mapping[str, Any] | None, calls: Sequence[Call], variables: Mapping[str, Variable]
) -> dict[str, np.ndarray]:
    """By key. Knots are named as the formula writes the input, such as "x" or "log(x)"."""
    if not knots:
        return {}
    keys = {part.name: part.key for call in calls for part in call.input_expressions}
    for name in knots.keys() - keys.keys():
        raise ArgumentError(
            f"knots= names {name!r}, which is no input of an effect. {suggestion(name, keys)}"
        )
    return {keys[name]: _coded(name, given, variables[keys[name]]) for name, given in knots.items()}


def _coded(name: str, given: Any, variable: Variable) -> np.ndarray:
    if variable.levels is not None:
        raise ArgumentError(f"{name!r} is a factor, which takes no knots. Remove it from knots=.")
    wanted = "number" if variable.kind == "numeric" else variable.value_kind
    try:
        column = read_column(name, given)
    except DataError:
        column = None
    if not column or column.kind != wanted or column.missing is not None or not column.is_finite:
        raise ArgumentError(
            f"The knots of {name!r} must be a flat list of {DESCRIPTIONS[wanted]}, all of them "
            f"finite, not {repr(given)[:60]}."
        )
    return np.array(column.numbers, np.float64)


def check_knots_used(rows: TrainingRows, requests: Sequence[Request]) -> None:
    for key in rows.knots:
        users = [
            (request.label, each.margin or request.effect)
            for request in requests
            for own, each in zip(request.keys, request.inputs, strict=True)
            if own == key
        ]
        if not any(effect.takes_knots for _, effect in users):
            name = rows.variables[key].expression.name
            raise ArgumentError(
                f"knots= names {name!r}, but {users[0][0]} takes no knots. Remove it from knots=, "
                f'or use a spline such as s({name}, bs="cr").'
            )
