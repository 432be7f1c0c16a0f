"""Checks on an effect's options. The formula's marked place is added where they are caught."""

import math
from collections.abc import Sequence

from nept_gam.effects.base import Input
from nept_gam.errors import FormulaError


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
        raise FormulaError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise FormulaError(f"{name} must be at least {least}, not {value!r}.")
    if value > most:
        raise FormulaError(f"{name}={value!r} is over the limit of {most:,}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise FormulaError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise FormulaError(f"{name} must be TRUE or FALSE, not {value!r}.")
    return value


def one_for_each(name: str, value: object, count: int) -> tuple[object, ...]:
    """One value repeated `count` times, or a list of exactly that many."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, count):
        raise FormulaError(f"{name} has {len(values)} values; give one or {count}.")
    return values * (count // len(values))


def only_input(inputs: Sequence[Input]) -> Input:
    if len(inputs) != 1:
        raise FormulaError(f"it takes one input, not {len(inputs)}. Use te() or nn() for several.")
    return inputs[0]
