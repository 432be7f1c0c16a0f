"""A response that is read as classes."""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from nept_gam.backends.arrays import on_host, xp_of
from nept_gam.data.keys import WEIGHTS
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.families import Family, JointFamily
from nept_gam.formula import Formula


def with_labelled_response(formula: Formula, family: Family) -> Formula:
    if not family.takes_labels or len(formula.response) != 1:
        return formula
    return replace(formula, response=(formula.response[0].as_factor(),))


def with_classes(
    family: Family, rows: TrainingRows, formulas: tuple[Formula, ...]
) -> tuple[Family, list[str]]:
    """The family for the response's classes, and what to tell of them. The rows learn their key."""
    if not (family.takes_labels and isinstance(family, JointFamily)):
        return family, []
    rows.label_key = key = formulas[0].response[0].key
    response = rows.variables[key]
    counts, totals = rows.source.fold(partial(_tallies, key, len(response.levels or ())), add)
    family = family.for_classes(response, totals, len(formulas))
    return family, family.class_notes(response, counts)


def _tallies(key: str, count: int, columns: Columns) -> np.ndarray:
    """Each class's observations, and their weight."""
    codes, xp = columns[key], xp_of(columns[key])
    copies = counted(xp.ones(len(codes)), columns)
    weights = copies, copies * columns.get(WEIGHTS, 1.0)
    return np.array([on_host(xp.bincount(codes, each, count)) for each in weights])
