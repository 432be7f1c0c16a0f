"""Splines of one input with other penalties: `s(x)` with bs="cs", "bs" or "cp"."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from nept_gam.effects.base import Input, PartialResiduals
from nept_gam.effects.options import OptionError, only_input
from nept_gam.effects.penalties import DiagonalForm, with_shrinkage
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Interpolating
from nept_gam.effects.spline import (
    MOST_DEGREE,
    CubicSpline,
    CyclicSpline,
    EvenSpline,
    Spline,
    SplineAxis,
    difference_orders,
    orders_of,
)
from nept_gam.effects.spline_knots import cycle_of, full_set, size_of
from nept_gam.effects.spline_spaces import CyclicDifferenceSpace, DerivativeSpace
from nept_gam.numerics.lapack import right_singular

Kind = TypeVar("Kind", bound=Spline)

# mgcv has 0.1 and 0.01, on two lines that rounding picks. This is the mean over all such pairs.
_SHRINKAGE = 0.055


class ShrunkSpline(CubicSpline):
    """The cubic spline with a slight penalty on its line too, so that it can vanish."""

    bs = "cs"

    @cached_property
    def penalties(self) -> tuple[np.ndarray, ...]:
        form = self.diagonal_form()
        rotation = np.eye(self.space.k) if form.rotation is None else form.rotation
        return ((rotation * form.diagonals[0]) @ rotation.T,)

    @cached_property
    def _diagonal_form(self) -> DiagonalForm:
        form = _recast(self, CubicSpline).diagonal_form()
        shrunk = with_shrinkage(form.diagonals.sum(axis=0), _SHRINKAGE)
        return DiagonalForm(form.rotation, shrunk[None, :])

    @property
    def penalises_constant(self) -> bool:
        return True

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        # The residuals hold an unknown constant, so the search leaves that free.
        plain = _recast(self, CubicSpline)
        found = plain.refine(inputs, residuals)
        return self if found is plain else _recast(found, type(self))


class BSpline(EvenSpline):
    """B-splines of degree m[0], with the derivative of order m[1] penalised (Wood, 2017)."""

    bs = "bs"
    takes_four_knots = True

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, m: object = None) -> Spline:
        column, (degree, first, *others) = only_input(inputs), _derivative_orders(m)
        spline = cls._like(DerivativeSpace(degree + 1, degree, first), column, k)
        if not others or not isinstance(spline, BSpline):
            return spline
        return replace(_recast(spline, TwicePenalisedSpline), second_order=others[0])


@dataclass(frozen=True, eq=False)
class TwicePenalisedSpline(BSpline):
    """With a penalty on another derivative too. Its size and axis are searched under the first."""

    space: DerivativeSpace
    second_order: int = 0

    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> Self:
        return replace(super().rebuilt(column, axis, k), second_order=self.second_order)

    @cached_property
    def _each(self) -> list[BSpline]:
        first = _recast(self, BSpline)
        return [first, replace(first, space=replace(self.space, order=self.second_order))]

    @cached_property
    def penalties(self) -> tuple[np.ndarray, ...]:
        return tuple(each.penalties[0] for each in self._each)

    @cached_property
    def _diagonal_form(self) -> DiagonalForm:
        """Where the penalty of lower order is the identity, the other's root is decomposed."""
        step = 1 if self.space.order < self.second_order else -1
        low, high = self._each[::step]
        form, root, free = low.diagonal_form(), high.space.root, high.space.null_space.shape[1]
        held = form.diagonals[0] > 0
        whitened = form.rotation[:, held] / np.sqrt(form.diagonals[0, held])
        # Rows of zeros give the directions that the root leaves free their own singular vectors.
        singular, vectors = right_singular(np.pad(root @ whitened, [(0, free), (0, 0)]))
        directions = whitened @ vectors[::-1].T
        squares, rotation = np.sum(directions**2, axis=0), form.rotation.copy()
        rotation[:, held] = directions / np.sqrt(squares)
        diagonals = np.zeros((2, len(held)))
        values = np.maximum(singular[::-1], 1e-16 * singular[0]) ** 2
        diagonals[:, held] = [1 / squares, values / squares]
        diagonals[1] *= high.penalties[0].trace() / np.sum(root**2)
        diagonals[1, :free] = 0
        return DiagonalForm(rotation, diagonals[::step].copy())

    @property
    def penalises_constant(self) -> bool:
        return 0 in (self.space.order, self.second_order)


@dataclass(frozen=True, eq=False)
class CyclicPSpline(CyclicSpline, Interpolating):
    """The P-spline whose ends meet, with k coefficients."""

    bs = "cp"

    axis: Cycle
    space: CyclicDifferenceSpace
    ends: tuple[float, float] = (0.0, 0.0)  # the input's smallest and largest values

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, k: object = None, m: object = None, period: object = None
    ) -> Self:
        column = only_input(inputs)
        cycle, (degree, differences) = cycle_of(column, period), difference_orders(m)
        least = max(degree, differences + 1, 2)
        space = CyclicDifferenceSpace(least, degree, differences)
        if column.knots is None:
            size = size_of(k, least)
            return cls._over(column, cycle, _within(space, size, column, cycle), size, k is None)
        if len(column.knots) == 2:
            space = replace(space, k=size_of(k, least))
        else:
            knots = (full_set(column, k, least, 1) - cycle.origin) / cycle.period
            space = replace(space, k=len(knots) - 1, knots=knots)
        return cls._over(column, cycle, space, space.k, False)

    @classmethod
    def _over(
        cls, column: Input, cycle: Cycle, space: CyclicDifferenceSpace, k: int, automatic: bool
    ) -> Self:
        spline = cls._build(cycle, space, cycle.phases(column.distinct), k, automatic)
        return replace(spline, ends=(float(column.distinct[0]), float(column.distinct[-1])))

    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> Self:
        space = _within(self.space, k, column, self.axis)
        return self._over(column, self.axis, space, k, self.automatic)

    def even_grid(self, count: int) -> np.ndarray | None:
        low, high = self.ends
        return np.linspace(low, high, count) if high - low < self.axis.period else None


def _within(
    space: CyclicDifferenceSpace, k: int, column: Input, cycle: Cycle
) -> CyclicDifferenceSpace:
    """With k functions, or fewer where there are fewer phases."""
    most = max(len(cycle.phases(column.distinct)), space.degree, space.differences + 1, 2)
    return replace(space, k=min(k, most))


def _recast(spline: Spline, kind: type[Kind]) -> Kind:
    return kind(*(getattr(spline, each.name) for each in fields(Spline)))


def _derivative_orders(m: object) -> list[int]:
    """The degree, and the order of each penalty. An NA among the first two follows the other."""
    given = orders_of(m)
    degree, first = [*given, None][:2]
    degree = (2 if first is None else first) + 1 if degree is None else degree
    orders = [max(degree - 1, 0) if first is None else first, *given[2:]]
    if len(orders) > 2:
        raise OptionError(
            f"m asks for {len(orders)} penalties, over the limit of two. Keep the highest order "
            f"and one more, as in m=c({degree}, {degree - 1}, 0).",
            "m",
        )
    known = [order for order in dict.fromkeys(orders) if order is not None and order <= degree]
    if not 0 < degree <= MOST_DEGREE or len(known) < len(orders):
        raise OptionError(
            f"m must be a degree from 1 to {MOST_DEGREE}, and then one or two different orders of "
            f"derivative that are no higher, as in m=c(3, 2), not {m!r}.",
            "m",
        )
    return [degree, *known]
