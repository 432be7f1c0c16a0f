"""From `fit(knots=)` to the coded knots of each input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nept_gam.data import Variable
from nept_gam.data.column import DESCRIPTIONS, read_column
from nept_gam.design.requests import Request
from nept_gam.design.training import TrainingRows
from nept_gam.effects.base import Effect
from nept_gam.effects.factor_smooth import FactorSmooth, ZeroSumSmooth
from nept_gam.effects.radial import Radial
from nept_gam.effects.tensor import Tensor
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
    for key, knots in rows.knots.items():
        users = [
            (request.label, _reader(request.effect, position))
            for request in requests
            for position, own in enumerate(request.keys)
            if own == key
        ]
        name, takers = rows.variables[key].expression.name, [u for u in users if u[1].takes_knots]
        if not takers:
            raise ArgumentError(
                f"knots= names {name!r}, but {users[0][0]} takes no knots. Remove it from knots=, "
                f'or use a spline such as s({name}, bs="cr").'
            )
        if len(knots) == 2 and all(isinstance(effect, Radial) for _, effect in takers):
            raise ArgumentError(
                f"knots= has two for {name!r}, which {takers[0][0]} cannot use. They are the ends "
                'of a cycle under bs="cc", and of the range under bs="ps". Name such a basis, or '
                f"remove {name!r} from knots=."
            )


def _reader(effect: Effect, position: int) -> Effect:
    """The innermost effect that is given the knots of that input."""
    if isinstance(effect, FactorSmooth | ZeroSumSmooth):
        return effect.curve
    for margin in effect.margins if isinstance(effect, Tensor) else ():
        if (position := position - margin.input_count) < 0:
            return margin.effect
    return effect
