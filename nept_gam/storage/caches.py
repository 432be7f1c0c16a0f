"""Copies of fitted state that leave out whatever can be worked out again."""

import copy
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

_PLAIN = frozenset((str, int, float, bool, type(None), np.ndarray))


def without_caches(value: Any) -> Any:
    """Arrays are shared with the original, and so is any object that is not a dataclass."""
    copies: dict[int, Any] = {}  # so that an object in two places stays one

    def bare(value: Any) -> Any:
        kind: Any = type(value)
        if kind in (tuple, list):
            return kind([item if type(item) in _PLAIN else bare(item) for item in value])
        if kind is dict:
            return {
                key: item if type(item) in _PLAIN else bare(item) for key, item in value.items()
            }
        if (members := _members(kind)) is None:
            return value
        if id(value) not in copies:
            other = copy.copy(value)
            copies[id(value)] = other, value  # which keeps its id from being used again
            for name in members[1]:
                other.__dict__.pop(name, None)
            for name in members[0]:
                if type(item := getattr(value, name)) not in _PLAIN:
                    object.__setattr__(other, name, bare(item))
        return copies[id(value)][0]

    try:
        return bare(value)
    finally:
        copies.clear()  # `bare` refers to itself, so only the collector would free them


@cache
def _members(kind: type) -> tuple[list[str], list[str]] | None:
    """The names of a dataclass's fields, and of its caches."""
    if not is_dataclass(kind):
        return None
    caches = [name for name in dir(kind) if isinstance(getattr(kind, name, None), cached_property)]
    return [field.name for field in fields(kind)], caches
