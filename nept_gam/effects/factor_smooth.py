"""A random curve for each level: `s(x, g, bs="fs")`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Input, Table
from nept_gam.effects.options import whole_number
from nept_gam.effects.random_effect import check_group_size
from nept_gam.effects.roles import Grouping
from nept_gam.effects.scaling import probes, row_norms
from nept_gam.effects.spline import DEFAULT_K, CubicSpline
from nept_gam.errors import FormulaError

_MOST_K = 100  # every group has as many coefficients


@dataclass(frozen=True, eq=False)
class FactorSmooth(Grouping):
    """One cubic spline a level, with shared penalties on wiggliness, intercept and slope."""

    centred = False
    takes_factors = True

    curve: CubicSpline
    directions: np.ndarray  # the curve's coefficients: wiggly functions, then 1, then the line
    level_count: int
    factor_position: int
    row_norm: float

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = DEFAULT_K) -> Self:
        factors = [i for i, each in enumerate(inputs) if each.levels is not None]
        if len(inputs) != 2 or len(factors) != 1:
            raise FormulaError('bs="fs" takes one number and one factor, as in s(x, g, bs="fs").')
        column, level_count = inputs[1 - factors[0]], len(inputs[factors[0]].levels or ())
        curve = CubicSpline.learn([column], k=whole_number("k", k, 3, _MOST_K))
        check_group_size(level_count * curve.space.k)
        block = curve.basis([probes(np.sort(column.sample))])
        directions = _directions(curve, block)
        row_norm = float(row_norms(block @ directions).max())
        return cls(curve, directions, level_count, factors[0], row_norm)

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        rows = self.curve.rows([columns[1 - self.factor_position]], backend)
        return rows.spread(columns[self.factor_position], self.level_count)

    @cached_property
    def table(self) -> Table:
        levels = scipy.sparse.eye_array(self.level_count)
        return scipy.sparse.kron(levels, self.curve.table @ self.directions, format="csr")

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        kinds = np.array([0] * (len(self.directions) - 2) + [1, 2])
        return tuple(
            np.tile(kinds == kind, self.level_count) * self.row_norm**2 for kind in np.unique(kinds)
        )

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return (self.factor_position,)

    @property
    def group_width(self) -> int:
        return self.directions.shape[1]

    @property
    def description(self) -> str:
        return f"fs, {self.level_count:,} groups of {self.curve.description}"


def _directions(curve: CubicSpline, block: np.ndarray) -> np.ndarray:
    """Functions orthogonal on the data, of mean square 1 in each group, with P ∝ I on the first."""
    null = curve.space.null_space.copy()
    line = block @ null[:, 1]
    null[:, 1] = (null[:, 1] - line.mean()) / (line.std() if line.std() > 1e-12 else 1.0)
    if not curve.penalties:
        return null
    form = curve.diagonal_form()
    wiggly = form.rotation[:, 2:] / np.sqrt(form.diagonals[0, 2:])
    wiggly -= null @ ((block @ null).T @ block @ wiggly) / len(block)
    values = block @ wiggly
    wiggly = wiggly @ np.linalg.eigh(values.T @ values)[1]
    return np.hstack([wiggly / np.sqrt(np.mean(values**2)), null])
