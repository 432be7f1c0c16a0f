"""Checks on an effect's options. The formula's marked place is added where they are caught."""

import inspect
import math
from collections.abc import Sequence
from functools import cache

from nept_gam.effects.base import Effect, Input
from nept_gam.errors import FormulaError


class OptionError(FormulaError):
    """An option that the effect does not have or cannot use; `option` is its name."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


@cache
def options_of(effect_class: type[Effect]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(effect_class.learn).parameters
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
        raise OptionError(f"{name} must be a whole number, not {value!r}.", name)
    if value < least:
        raise OptionError(f"{name} must be at least {least}, not {value!r}.", name)
    if value > most:
        raise OptionError(f"{name}={value!r} is over the limit of {most:,}.", name)
    return int(value)


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise OptionError(f"{name} must be a positive number, not {value!r}.", name)
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be TRUE or FALSE, not {value!r}.", name)
    return value


def one_for_each(name: str, value: object, count: int) -> tuple[object, ...]:
    """One value repeated `count` times, or a list of exactly that many."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, count):
        raise OptionError(f"{name} has {len(values)} values; give one or {count}.", name)
    return values * count if len(values) == 1 else values


def only_input(inputs: Sequence[Input]) -> Input:
    if len(inputs) != 1:
        raise FormulaError(f"it takes one input, not {len(inputs)}. Use te() or nn() for several.")
    return inputs[0]


def shrinkage_note(few_values: int | None) -> str:
    """What a description adds where k was cut down to suit the number of distinct values."""
    return "" if few_values is None else f" ({few_values} distinct value{'s' * (few_values > 1)})"
