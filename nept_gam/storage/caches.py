"""Copies of fitted state that leave out whatever can be worked out again."""

import copy
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any


def without_caches(value: Any) -> Any:
    """Arrays are shared with the original, and so is any object that is not a dataclass."""
    if type(value) in (tuple, list):
        return type(value)(map(without_caches, value))
    if type(value) is dict:
        return {key: without_caches(item) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    bare = copy.copy(value)
    for name in list(getattr(bare, "__dict__", ())):
        if isinstance(getattr(type(bare), name, None), cached_property):
            del bare.__dict__[name]
    for field in fields(bare):
        object.__setattr__(bare, field.name, without_caches(getattr(bare, field.name)))
    return bare
