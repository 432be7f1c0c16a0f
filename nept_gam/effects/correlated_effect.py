"""Random intercepts and slopes with an unknown covariance: `(x | g)`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Input
from nept_gam.effects.random_effect import RandomEffect, check_group_size
from nept_gam.effects.roles import Grouping
from nept_gam.errors import FormulaError

MOST_CORRELATED = 16  # columns, with 120 correlations; lme4's examples have at most a handful
_ABSENT = -1
_LEAST_NEW = 1e-10  # of a column's length; what earlier ones leave of a copy is rounding


@dataclass(frozen=True, eq=False)
class CorrelatedEffect(Grouping):
    """Each group has the effects b = `components` u, where the u are independent, with a λ each.

    So the penalties stay diagonal, and the correlations lie in `components`, which the fit turns.
    """

    centred = False
    takes_factors = True

    names: tuple[str, ...]  # of the effects b
    choices: np.ndarray  # (effects, inputs): a factor's level, a column from the last, or absent
    is_number: tuple[bool, ...]  # of each input before the last, which has the groups
    level_count: int
    components: np.ndarray

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, terms: Sequence[Sequence[int]]) -> Effect:
        """`terms` has the positions of the inputs in each. A single effect has no correlation."""
        *slopes, group = inputs
        is_number = tuple(each.levels is None for each in slopes)
        if len(terms) == 1 and all(is_number) and all(each.sample.ndim == 1 for each in slopes):
            return RandomEffect.learn(inputs)
        names, choices = zip(*_columns(slopes, terms), strict=True)
        check_group_size(len(names) * (count := len(group.levels or ())))
        plain = cls(names, np.array(choices), is_number, count, np.eye(len(names)))
        values = plain._values([each.sample for each in inputs], HOST)
        return plain.turned(_whitening(values, names, len(values) >= group.row_count))

    def turned(self, matrix: np.ndarray) -> Self:
        """With each group's columns multiplied by `matrix`."""
        return replace(self, components=self.components @ matrix)

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        values = self._values(columns, backend) @ backend.to_device(self.components)
        return Rows.dense(values).spread(columns[-1], self.level_count)

    def _values(self, columns: Sequence[Array], backend: Backend) -> Array:
        values = backend.xp.ones((len(columns[0]), len(self.names)))
        for j, position in zip(*np.nonzero(self.choices != _ABSENT), strict=True):
            x, level = columns[position], int(self.choices[j, position])
            values[:, int(j)] *= (
                x.reshape(len(x), -1)[:, -1 - level] if self.is_number[position] else x == level
            )
        return values

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        return tuple(np.tile(np.eye(len(self.names)), self.level_count))

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return (len(self.is_number),)

    @property
    def group_width(self) -> int:
        return len(self.names)

    @property
    def slope_inputs(self) -> tuple[int, ...]:
        return tuple(j for j, is_number in enumerate(self.is_number) if is_number)

    @property
    def description(self) -> str:
        return f"re, {len(self.names)} correlated effects in {self.level_count:,} groups"


def _columns(
    inputs: Sequence[Input], terms: Sequence[Sequence[int]]
) -> Iterator[tuple[str, list[int]]]:
    """Each one's name and choices. As in R, a factor loses its first level where the term without
    it is there too, and with no intercept the first factor stands in for one.
    """
    present, count = [set(term) for term in terms], 0
    for term in terms:
        options: list[list[Any]] = []
        for j in term:
            name, levels, first = inputs[j].name, inputs[j].levels, int({*term} - {j} in present)
            if levels is not None and len(levels) < 2:
                raise FormulaError(f"{name!r} has only one level. Remove it from the term.")
            named = [(i, f"{name}[{'T.' * first}{own}]") for i, own in enumerate(levels or ())]
            if shape := inputs[j].sample.shape[1:]:  # such as poly(x, 2)
                named, first = [(shape[0] - 1 - i, f"{name}[{i + 1}]") for i in range(*shape)], 0
            options.append(named[first:] or [(0, name)])
            present += [set()] * bool(levels and len(term) == 1)
        for chosen in product(*options):
            if (count := count + 1) > MOST_CORRELATED:
                raise FormulaError(
                    f"it has over {MOST_CORRELATED} correlated effects, which is the limit. "
                    "For a factor f of many levels write (1 | g/f), which has two variances."
                )
            choices = dict(zip(term, (level for level, _ in chosen), strict=True))
            name = ":".join(own for _, own in chosen) or "Intercept"
            yield name, [choices.get(j, _ABSENT) for j in range(len(inputs))]


def _whitening(values: np.ndarray, names: Sequence[str], is_whole: bool) -> np.ndarray:
    """What makes the columns orthonormal, so that the inputs' units and origins play no part."""
    padded = np.vstack([values, np.zeros((len(names), len(names)))])  # in case the rows are fewer
    upper: Any = np.linalg.qr(padded / len(values) ** 0.5, mode="r")
    lengths = np.linalg.norm(upper, axis=0)
    for j in np.flatnonzero(abs(upper.diagonal()) <= _LEAST_NEW * lengths).tolist():
        if is_whole:
            raise FormulaError(
                f"its column {names[j]} is constant or a sum of earlier ones, so its variance "
                "cannot be estimated. Remove it from the term."
            )
        upper[j, j] = lengths[j] or 1.0  # a level that is too rare for the sample
    return np.linalg.inv(upper * np.sign(upper.diagonal())[:, None])
