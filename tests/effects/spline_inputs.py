"""Inputs for effects, made from plain arrays."""

import numpy as np

from nept_gam.effects.base import Input
from nept_gam.effects.registry import learn_effect


def number(values, name="x", **fields):
    values = np.asarray(values, dtype=float)
    return Input(name, np.unique(values), values[:50_000], len(values), **fields)


def factor(codes, name="g", **fields):
    levels = tuple(map(str, range(codes.max() + 1)))
    return Input(name, np.unique(codes), codes[:50_000], len(codes), levels, **fields)


def as_input(values):
    if isinstance(values, Input):
        return values
    return factor(values) if values.dtype.kind == "i" else number(values)


def learn(name, *columns, **options):
    """Integer arrays stand for factors."""
    return learn_effect(name, [as_input(column) for column in columns], options)
