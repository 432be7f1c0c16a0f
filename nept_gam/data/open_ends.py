"""The ends of a censoring interval. A missing or infinite one is open, and its row is kept."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np

from nept_gam.backends import Array
from nept_gam.backends.arrays import xp_of
from nept_gam.data.column import Column
from nept_gam.formula.expression import OPEN_ENDS, Expression


def with_open_ends(
    columns: Mapping[str, Column], expressions: Iterable[Expression]
) -> dict[str, Column]:
    """The columns that only ends read hold NaN for a gap. A row that lacks them all is missing."""
    ends, others = set[str](), set[str]()
    for expression in expressions:
        (ends if expression.operation in OPEN_ENDS else others).update(expression.columns)
    opened = {name: columns[name] for name in ends - others if columns[name].kind != "text"}
    gaps = [column.missing for column in opened.values() if column.missing is not None]
    lost = reduce(and_, gaps) if gaps and len(gaps) == len(opened) else None
    lost = lost if lost is not None and lost.any() else None

    def opening(column: Column) -> Column:
        values, missing = column.numbers, column.missing
        values = values if missing is None else xp_of(values).where(missing, np.nan, values)
        plain = Column("number" if column.kind == "logical" else column.kind, values, None, lost)
        return replace(plain, zone=column.zone, has_open_ends=True)

    return {**columns, **{name: opening(column) for name, column in opened.items()}}


def is_open(values: Array, inputs: Iterable[Column]) -> Array:
    """As for the log of 0. A NaN that comes of finite inputs is a mistake, and stays one."""
    xp = xp_of(values)
    found = abs(values) == np.inf
    for column in inputs:
        found = found | ~xp.isfinite(column.numbers) if column.has_open_ends else found
    return found
