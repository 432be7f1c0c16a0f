"""Splines of one input: what they share, and `s(x)` with bs="cr", "ps" or "cc"."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Input, PartialResiduals, Table
from nept_gam.effects.cells import CELLS, cell_of
from nept_gam.effects.options import one_for_each, only_input, shrinkage_note, whole_number
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Interpolating, Periodic
from nept_gam.effects.scaling import penalty_factor, probes, row_norms
from nept_gam.effects.spline_fits import CLEAR_GAIN, usable
from nept_gam.effects.spline_knots import DEFAULT_K, b_spline_knots, cycle_of, full_set, size_of
from nept_gam.effects.spline_search import Searchable, SplineSearch
from nept_gam.effects.spline_spaces import (
    CubicSpace,
    DerivativeSpace,
    DifferenceSpace,
    Space,
    quantiles,
)
from nept_gam.effects.warp import Warp
from nept_gam.numerics.lapack import completed_basis, right_singular

MOST_DEGREE = 7  # polynomial pieces of higher degree lose too many digits

SplineAxis = Warp | Cycle


@dataclass(frozen=True, eq=False)
class Spline(Searchable):
    """A spline space laid over an axis, which maps the input to [0, 1]."""

    bs: ClassVar[str]
    dot = "each"
    takes_knots = True

    axis: SplineAxis
    space: Space
    row_norm: float
    automatic: bool  # neither k nor knots were given
    few_values: int | None  # the number of distinct values, where it limited k
    tamed: Warp | None = None  # the axis that `refine` weighs against the plain one

    @classmethod
    def _build(
        cls, axis: SplineAxis, space: Space, values: np.ndarray, k: int, automatic: bool
    ) -> Self:
        """`values` are the distinct inputs, or for a cycle the distinct phases."""
        places = probes(values) if isinstance(axis, Cycle) else axis(probes(values))
        rows = HOST.piecewise(places, space.pieces)
        block = rows.values if space.table is None else HOST.multiply(rows, space.table)
        few_values = len(values) if space.k < k else None
        return cls(axis, space, float(row_norms(block).max()), automatic, few_values)

    @abstractmethod
    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> Self:
        """The same kind of spline with another axis or size."""

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        return backend.piecewise(self.axis(columns[0], backend), self.space.pieces)

    @property
    def table(self) -> Table:
        return self.space.table

    @cached_property
    def penalties(self) -> tuple[np.ndarray, ...]:
        size, nullity = self.space.null_space.shape
        if size <= nullity:
            return ()
        penalty = self.space.root.T @ self.space.root
        return (penalty * penalty_factor(penalty, self.row_norm),)

    def diagonal_form(self) -> DiagonalForm:
        return self._diagonal_form

    @cached_property
    def _diagonal_form(self) -> DiagonalForm:
        # The null space is known, and P's root has the square root of P's condition number.
        # An eigendecomposition of P would bend straight lines where knots are uneven.
        root, null_space = self.space.root, self.space.null_space
        size, nullity = null_space.shape
        if not self.penalties:
            return DiagonalForm(None, np.zeros((0, size)))
        rotation = completed_basis(null_space)
        singular, vectors = right_singular(root @ rotation[:, nullity:])
        rotation[:, nullity:] = rotation[:, nullity:] @ vectors[::-1].T
        values = np.maximum(singular[::-1], 1e-16 * singular[0]) ** 2
        values *= self.penalties[0].trace() / values.sum()
        return DiagonalForm(rotation, np.concatenate([np.zeros(nullity), values])[None, :])

    @property
    def penalises_constant(self) -> bool:
        return not self.space.null_space.shape[1]

    @property
    def _is_warped(self) -> bool:
        return isinstance(self.axis, Warp) and not self.axis.is_linear

    @property
    def description(self) -> str:
        text = f"{self.bs}, k={self.space.k}{shrinkage_note(self.few_values)}"
        return text + ", warped input" * self._is_warped

    def for_given_lambda(self) -> Self:
        # λ means something else for each k.
        return replace(self, automatic=False)._with_tamed(self.axis)

    @property
    def adapts(self) -> bool:
        can_grow = self.automatic and self.few_values is None
        return bool(self.penalties) and (can_grow or self.tamed is not None)

    @property
    def complexity(self) -> float:
        growth = math.log(self.space.k / DEFAULT_K) if self.automatic else 0.0
        return CLEAR_GAIN * self._is_warped + (CLEAR_GAIN + growth) * (growth > 0)

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return cell_of((self.tamed or self.axis)(columns[0], backend)), CELLS

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        if not self.adapts or not (levels := usable(residuals)):
            return self
        return SplineSearch(self, inputs[0], levels).proposal()

    def resized(self, column: Input, axis: SplineAxis, k: int) -> Self:
        """As `rebuilt`, for a search: it keeps the axis to try, and is this object if unchanged."""
        is_same = k == self.space.k and (axis is self.axis or _are_plain(axis, self.axis))
        return self if is_same else replace(self.rebuilt(column, axis, k), tamed=self.tamed)

    def unwarped(self, inputs: Sequence[Input]) -> Self:
        if not self.adapts or not self._is_warped:
            return self
        plain = self.resized(inputs[0], Warp.linear(inputs[0].distinct), self.space.k)
        return plain if plain.space.k >= self.space.k else self

    def _with_tamed(self, axis: SplineAxis) -> Self:
        tamed = axis if isinstance(axis, Warp) and not axis.is_linear else None
        return self if tamed is self.tamed else replace(self, tamed=tamed)

    def _ready_to_adapt(self, distinct: np.ndarray) -> Self:
        """A given k keeps the plain input, as in mgcv, unless the input is extreme."""
        return self._with_tamed(Warp.taming(distinct) if self.automatic else self.axis)


class CubicSpline(Spline):
    """The natural cubic spline with knots at quantiles of the distinct values."""

    bs = "cr"

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, m: object = None) -> Self:
        column = only_input(inputs)
        distinct = column.distinct
        orders_of(m)  # as in mgcv, it has no effect
        if column.knots is not None:
            axis = Warp.linear(knots := full_set(column, k, 3))
            return cls._build(axis, CubicSpace.through(axis(knots)), distinct, len(knots), False)
        spline = cls._on(distinct, Warp.if_extreme(distinct), size_of(k, 3), k is None)
        return spline._ready_to_adapt(distinct)

    @classmethod
    def _on(cls, distinct: np.ndarray, axis: SplineAxis, k: int, automatic: bool) -> Self:
        knots = axis(quantiles(distinct, max(min(k, len(distinct)), 2)))
        return cls._build(axis, CubicSpace.through(knots), distinct, k, automatic)

    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> Self:
        return self._on(column.distinct, axis, k, self.automatic)


class EvenSpline(Spline, Interpolating):
    """B-splines, on even knots unless others are given."""

    takes_four_knots: ClassVar[bool] = False
    axis: Warp
    space: DifferenceSpace | DerivativeSpace

    @classmethod
    def _like(
        cls, smallest: DifferenceSpace | DerivativeSpace, column: Input, k: object
    ) -> "Self | CubicSpline":
        distinct, least, degree = column.distinct, smallest.k, smallest.degree
        if column.knots is not None:
            axis = Warp.linear(distinct)
            knots = axis(b_spline_knots(column, k, least, degree, cls.takes_four_knots))
            space = replace(smallest, k=len(knots) - degree - 1, knots=knots)
            return cls._build(axis, space, distinct, space.k, False)
        size = size_of(k, least)
        if len(distinct) < least:
            return CubicSpline.learn([column], k=max(size, 3))
        space = replace(smallest, k=min(size, len(distinct)))
        # Even knots do not follow the data, so a nearer outlier is enough to waste most of them.
        axis = Warp.if_uneven(distinct)
        return cls._build(axis, space, distinct, size, k is None)._ready_to_adapt(distinct)

    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> Self:
        size = min(k, len(column.distinct))
        if self.automatic and size == len(column.distinct) > DEFAULT_K:
            # A knot for each value; with fewer, the curve swings at its ends.
            size += self.space.degree - 1
        return self._build(axis, replace(self.space, k=size), column.distinct, k, self.automatic)

    def even_grid(self, count: int) -> np.ndarray:
        return self.axis.inverse(np.linspace(0, 1, count))


class PSpline(EvenSpline):
    """B-splines of degree m[0] + 1, with differences of order m[1] penalised."""

    bs = "ps"

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, m: object = None) -> Spline:
        degree, differences = difference_orders(m)
        smallest = DifferenceSpace(max(degree, differences) + 1, degree, differences)
        return cls._like(smallest, only_input(inputs), k)


class CyclicSpline(Spline, Periodic):
    """The cubic spline whose ends meet. Its k knots give k - 1 coefficients."""

    bs = "cc"
    axis: Cycle

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, k: object = None, m: object = None, period: object = None
    ) -> Self:
        column = only_input(inputs)
        cycle = cycle_of(column, period)
        orders_of(m)  # as in mgcv, it has no effect
        if column.knots is None or len(column.knots) == 2:
            automatic = k is None and column.knots is None
            return cls._on(column.distinct, cycle, size_of(k, 4), automatic)
        knots = (full_set(column, k, 4) - cycle.origin) / cycle.period
        space = CubicSpace.through(knots, cyclic=True)
        return cls._build(cycle, space, cycle.phases(column.distinct), space.k, False)

    @classmethod
    def _on(cls, distinct: np.ndarray, cycle: Cycle, k: int, automatic: bool) -> Self:
        phases = cycle.phases(distinct)
        knots = quantiles(np.append(phases, 1.0), min(k, len(phases) + 1))
        return cls._build(cycle, CubicSpace.through(knots, cyclic=True), phases, k, automatic)

    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> Self:
        assert isinstance(axis, Cycle)
        return self._on(column.distinct, axis, k, self.automatic)

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return (0,)

    def cycle_along(self, position: int) -> Cycle:
        return self.axis

    def folded(self, columns: Sequence[Array], backend: Backend = HOST) -> Sequence[Array]:
        return [self.axis.origin + self.axis.period * self.axis(columns[0], backend)]


def _are_plain(*axes: SplineAxis) -> bool:
    return all(isinstance(axis, Warp) and axis.is_linear for axis in axes)


def orders_of(m: object) -> list[int | None]:
    """The numbers in `m`, with None for an NA."""
    given = m if isinstance(m, tuple | list) and m else [m]
    return [each if each is None else whole_number("m", each, 0, MOST_DEGREE) for each in given]


def difference_orders(m: object) -> tuple[int, int]:
    """A P-spline's degree, and the order of its differences."""
    order, differences = (
        2 if each is None else whole_number("m", each, 0, MOST_DEGREE - 1)
        for each in one_for_each("m", m, 2)
    )
    return order + 1, differences
