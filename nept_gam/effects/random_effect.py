"""Random intercepts and slopes: `s(g, bs="re")`, `s(x, g, bs="re")`, `s(g, h, bs="re")`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Input
from nept_gam.effects.roles import Grouping
from nept_gam.errors import FormulaError

MOST_GROUP_COEFFICIENTS = 1_000_000  # more usually come from crossing nested factors


@dataclass(frozen=True, eq=False)
class RandomEffect(Grouping):
    """A coefficient for each combination of the factors, times the product of the numbers."""

    centred = False
    takes_factors = True

    level_counts: tuple[int | None, ...]  # None for a number
    row_norm: float

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, m: object = None) -> Self:
        """`k` and `m` have no effect, as in mgcv, where published models often give them."""
        counts = tuple(None if each.levels is None else len(each.levels) for each in inputs)
        if all(count is None for count in counts):
            raise FormulaError(
                'bs="re" needs a grouping factor, and its inputs are all numbers. '
                f"Write C({inputs[-1].name}) if that one labels the groups."
            )
        check_group_size(math.prod(count or 1 for count in counts))
        slopes = np.prod([each.sample for each in inputs if each.levels is None], axis=0)
        return cls(counts, float(np.abs(slopes).max()) or 1.0)

    @property
    def _size(self) -> int:
        return math.prod(count or 1 for count in self.level_counts)

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        values, start, stride = backend.xp.ones(len(columns[0])), 0, 1
        for column, count in zip(columns, self.level_counts, strict=True):
            if count is None:
                values *= column
            else:
                start, stride = start + stride * column, stride * count
        return Rows.window(values[:, None], start, stride)

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        return (np.full(self._size, self.row_norm**2),)

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return tuple(i for i, count in enumerate(self.level_counts) if count is not None)

    @property
    def group_width(self) -> int:
        return 1

    @property
    def slope_inputs(self) -> tuple[int, ...]:
        return tuple(i for i, count in enumerate(self.level_counts) if count is None)

    @property
    def description(self) -> str:
        slopes = "slopes in " if self.slope_inputs else ""
        return f"re, {slopes}{self._size:,} groups"


def check_group_size(size: int) -> None:
    if size > MOST_GROUP_COEFFICIENTS:
        raise FormulaError(
            f"its groups need {size:,} coefficients, over the limit of "
            f"{MOST_GROUP_COEFFICIENTS:,}. If one factor is nested in another, write them as "
            "a:b, which has only the combinations that occur."
        )
