"""Splines of one input: `s(x)` with bs="cr", "ps" or "cc"."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Evidence, Input, Table
from nept_gam.effects.basis_search import (
    CLEAR_GAIN,
    SIZES,
    WORTH_A_REFIT,
    Trial,
    attempt,
    best_of,
    cells_along,
    grow,
    leaves_signal,
    usable,
)
from nept_gam.effects.bsplines import CubicSpace, DifferenceSpace, quantiles
from nept_gam.effects.noise import FEWEST_IN_SERIES, Points, may_wander
from nept_gam.effects.options import one_for_each, only_input, shrinkage_note, whole_number
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.period import Cycle
from nept_gam.effects.scaling import penalty_factor, probes, row_norms
from nept_gam.effects.warp import Warp

DEFAULT_K = 10
MOST_K = 2000
_ROWS_A_FUNCTION = 2  # a basis with a function for every row can explain the noise away
_ROWS_A_WIGGLE = 8  # with fewer rows a function, a fit takes the correlation out of its residuals
_MOST_GROWN = 4000  # functions, over all the levels of a `by` factor
_UNEVEN_KNOTS = 8.0  # one interval over the next; a cubic's swing in the longer grows with it

Axis = Warp | Cycle
Space = CubicSpace | DifferenceSpace


@dataclass(frozen=True, eq=False)
class Spline(Effect):
    """A spline space laid over an axis, which maps the input to [0, 1]."""

    bs: ClassVar[str]

    axis: Axis
    space: Space
    row_norm: float
    automatic: bool  # no k was given
    few_values: int | None  # the number of distinct values, where it limited k
    tamed: Warp | None = None  # the axis that `refine` weighs against the plain one

    @classmethod
    def _build(cls, axis: Axis, space: Space, values: np.ndarray, k: int, automatic: bool) -> Self:
        """`values` are the distinct inputs, or for a cycle the distinct phases."""
        places = probes(values) if isinstance(axis, Cycle) else axis(probes(values))
        rows = HOST.piecewise(places, space.pieces)
        block = rows.values if space.table is None else HOST.multiply(rows, space.table)
        few_values = len(values) if space.k < k else None
        return cls(axis, space, float(row_norms(block).max()), automatic, few_values)

    @abstractmethod
    def rebuilt(self, column: Input, axis: Axis, k: int) -> Self:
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
        root, (size, nullity) = self.space.root, self.space.null_space.shape
        if not self.penalties:
            return DiagonalForm(None, np.zeros((0, size)))
        rotation = np.linalg.qr(self.space.null_space, mode="complete")[0]
        _, singular, vectors = np.linalg.svd(root @ rotation[:, nullity:], full_matrices=False)
        rotation[:, nullity:] = rotation[:, nullity:] @ vectors[::-1].T
        values = np.maximum(singular[::-1], 1e-16 * singular[0]) ** 2
        values *= np.trace(self.penalties[0]) / values.sum()
        return DiagonalForm(rotation, np.concatenate([np.zeros(nullity), values])[None, :])

    @property
    def _is_warped(self) -> bool:
        return isinstance(self.axis, Warp) and not self.axis.is_linear

    @property
    def description(self) -> str:
        text = f"{self.bs}, k={self.space.k}{shrinkage_note(self.few_values)}"
        return text + ", warped input" * self._is_warped

    def for_given_lambda(self) -> Self:
        # λ means something else for each k.
        return replace(self, automatic=False)

    @property
    def adapts(self) -> bool:
        can_grow = self.automatic and self.few_values is None
        return bool(self.penalties) and (can_grow or self.tamed is not None)

    @property
    def complexity(self) -> float:
        growth = math.log(self.space.k / DEFAULT_K) if self.automatic else 0.0
        return CLEAR_GAIN * self._is_warped + (CLEAR_GAIN + growth) * (growth > 0)

    def folded(self, columns: Sequence[Array], backend: Backend = HOST) -> Sequence[Array]:
        axis = self.axis
        if isinstance(axis, Cycle):
            return [axis.origin + axis.period * axis(columns[0], backend)]
        return columns

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        if self.tamed is None:
            return cells_along(self.axis(columns[0], backend), backend)
        return cells_along(self.tamed(columns[0], backend), backend)

    def refine(self, inputs: Sequence[Input], evidence: Sequence[Evidence]) -> Self:
        if not self.adapts or not (levels := usable(evidence)):
            return self
        column = inputs[0]
        if self.automatic and self.space.k > DEFAULT_K and self._is_settled(column, levels):
            return self
        best = self._search(column, levels)
        is_series = _is_series(column, self.axis, levels)
        if self.automatic and best.effect.space.k > DEFAULT_K and is_series:
            levels, best = self._beside_wandering_noise(column, levels, best)
        if best.effect.description == self.description:
            return self
        return best.effect if best.merit > attempt(self, levels).merit + WORTH_A_REFIT else self

    def _sizes(self, column: Input, levels: Sequence[Points]) -> list[int]:
        if not self.automatic or self.few_values is not None:
            return [self.space.k]
        values = column.distinct
        count = len(self.axis.phases(values)) + 1 if isinstance(self.axis, Cycle) else len(values)
        rows = int(sum(points.noise_rows for points in levels)) // _ROWS_A_FUNCTION
        most = min(count, rows, _MOST_GROWN // len(levels))
        return sorted({max(min(size, most), DEFAULT_K) for size in SIZES})

    def _is_settled(self, column: Input, levels: Sequence[Points]) -> bool:
        """Whether it leaves no signal, and neither neighbouring size is better."""
        own, sizes, k = attempt(self, levels), self._sizes(column, levels), self.space.k
        near = [size for size in sizes if size < k][-1:] + [size for size in sizes if size > k][:1]
        others = (attempt(self._resized(column, self.axis, size), levels) for size in near)
        has_room = sizes[-1] > k and leaves_signal(own, k, levels)
        return not has_room and all(other.merit < own.merit + WORTH_A_REFIT for other in others)

    def _search(self, column: Input, levels: Sequence[Points]) -> Trial[Self]:
        """From the smallest size, since what an earlier round followed may be explained by now."""
        sizes, distinct = self._sizes(column, levels), column.distinct
        if isinstance(self.axis, Cycle):
            return grow(partial(self._resized, column, self.axis), sizes, levels)
        axes = [Warp.linear(distinct), *filter(None, [self.tamed])]
        # Rounding can merge the knots on an axis.
        builds = [partial(self._resized, column, axis) for axis in axes]
        builds = [build for build in builds if build(sizes[0]).space.k >= sizes[0]] or builds[-1:]
        best = best_of([grow(build, sizes, levels) for build in builds])
        if best.effect.space.k == sizes[0]:
            return best
        if (swings := best.swings(levels)) or best.effect._has_uneven_knots(distinct):
            evened = grow(partial(self._evened, column), sizes, levels)
            # With a knot at most values, the fit may pass through close pairs that a cell hides.
            k = best.effect.space.k
            head_start = k * (k / len(distinct)) ** 2 / 2
            return evened if swings or evened.merit + head_start > best.merit else best
        return best

    def _beside_wandering_noise(
        self, column: Input, levels: Sequence[Points], best: Trial[Self]
    ) -> tuple[Sequence[Points], Trial[Self]]:
        """The search again with autoregressive noise, if that explains the points better."""
        long = [points for points in levels if len(points.y) >= FEWEST_IN_SERIES]
        # A steep curve looks like wandering in the points, and a jump in the residuals.
        if not any(may_wander(points.y) for points in long):
            return levels, best
        k = min(best.effect.space.k, max(len(points.y) for points in long) // _ROWS_A_WIGGLE)
        fine = attempt(self._resized(column, best.effect.axis, max(k, DEFAULT_K)), long)
        if not any(map(may_wander, fine.residuals)):
            return levels, best
        white, rivals = [points.as_series(None) for points in long], []
        to_beat = attempt(best.effect, white).merit
        # A small basis leaves signal in the residuals, and a large one takes noise out of them.
        for size in [size for size in SIZES[::2] if size < best.effect.space.k]:
            effect = self._resized(column, best.effect.axis, size)
            series = list(map(Points.as_series, long, attempt(effect, long).residuals))
            rivals.append((series, self._search(column, series)))
            to_beat = max(to_beat, attempt(effect, white).merit)
        series, other = max(rivals, key=lambda rival: rival[1].merit)
        return (series, other) if other.merit > to_beat + CLEAR_GAIN * len(long) else (levels, best)

    def _resized(self, column: Input, axis: Axis, k: int) -> Self:
        is_same = k == self.space.k and (axis is self.axis or _are_plain(axis, self.axis))
        return self if is_same else replace(self.rebuilt(column, axis, k), tamed=self.tamed)

    def _evened(self, column: Input, k: int) -> Self:
        """On an axis that spaces the knots evenly, so that no clump's detail swings into a gap."""
        return self._resized(column, Warp.evening(quantiles(column.distinct, k)), k)

    def _has_uneven_knots(self, distinct: np.ndarray) -> bool:
        steps = np.diff(np.unique(self.axis(quantiles(distinct, self.space.k))))
        return bool(np.abs(np.diff(np.log(steps))).max(initial=0) > math.log(_UNEVEN_KNOTS))

    def unwarped(self, inputs: Sequence[Input]) -> Self:
        if not self.adapts or not self._is_warped:
            return self
        plain = self._resized(inputs[0], Warp.linear(inputs[0].distinct), self.space.k)
        return plain if plain.space.k >= self.space.k else self

    def _with_tamed(self, distinct: np.ndarray) -> Self:
        """A given k keeps the plain input, as in mgcv, unless the input is extreme."""
        tamed = Warp.taming(distinct) if self.automatic else self.axis
        is_other = isinstance(tamed, Warp) and not tamed.is_linear
        return replace(self, tamed=tamed) if is_other else self


class CubicSpline(Spline):
    """The natural cubic spline with knots at quantiles of the distinct values."""

    bs = "cr"

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None) -> Self:
        distinct = only_input(inputs).distinct
        spline = cls._on(distinct, Warp.if_extreme(distinct), _size(k, 3), k is None)
        return spline._with_tamed(distinct)

    @classmethod
    def _on(cls, distinct: np.ndarray, axis: Axis, k: int, automatic: bool) -> Self:
        knots = axis(quantiles(distinct, max(min(k, len(distinct)), 2)))
        return cls._build(axis, CubicSpace.through(knots), distinct, k, automatic)

    def rebuilt(self, column: Input, axis: Axis, k: int) -> Self:
        return self._on(column.distinct, axis, k, self.automatic)


class PSpline(Spline):
    """B-splines of degree m[0] + 1 on even knots, with differences of order m[1] penalised."""

    bs = "ps"
    axis: Warp
    space: DifferenceSpace

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, m: object = 2) -> Spline:
        distinct = only_input(inputs).distinct
        order, differences = (whole_number("m", each, 0, 6) for each in one_for_each("m", m, 2))
        least = max(order + 2, differences + 1)
        size = _size(k, least)
        if len(distinct) < least:
            return CubicSpline.learn(inputs, k=max(size, 3))
        space = DifferenceSpace(min(size, len(distinct)), order + 1, differences)
        # Even knots do not follow the data, so a nearer outlier is enough to waste most of them.
        axis = Warp.if_uneven(distinct)
        return cls._build(axis, space, distinct, size, k is None)._with_tamed(distinct)

    def rebuilt(self, column: Input, axis: Axis, k: int) -> Self:
        size = min(k, len(column.distinct))
        if self.automatic and size == len(column.distinct) > DEFAULT_K:
            size += (
                self.space.degree - 1
            )  # a knot a value; with fewer, the curve swings at its ends
        space = DifferenceSpace(size, self.space.degree, self.space.differences)
        return self._build(axis, space, column.distinct, k, self.automatic)

    def even_grid(self, count: int) -> np.ndarray:
        return self.axis.inverse(np.linspace(0, 1, count))


class CyclicSpline(Spline):
    """The cubic spline whose ends meet. Its k knots give k - 1 coefficients."""

    bs = "cc"

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, period: object = None) -> Self:
        column = only_input(inputs)
        cycle, size = Cycle.learn(column, period), _size(k, 4)
        return cls._on(column.distinct, cycle, size, k is None)

    @classmethod
    def _on(cls, distinct: np.ndarray, cycle: Cycle, k: int, automatic: bool) -> Self:
        phases = cycle.phases(distinct)
        knots = quantiles(np.append(phases, 1.0), min(k, len(phases) + 1))
        return cls._build(cycle, CubicSpace.through(knots, cyclic=True), phases, k, automatic)

    def rebuilt(self, column: Input, axis: Axis, k: int) -> Self:
        assert isinstance(axis, Cycle)
        return self._on(column.distinct, axis, k, self.automatic)

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return (0,)


def _are_plain(*axes: Axis) -> bool:
    return all(isinstance(axis, Warp) and axis.is_linear for axis in axes)


def _is_series(column: Input, axis: Axis, levels: Sequence[Points]) -> bool:
    """Whether the input is dates, or whole numbers that count the rows as an index does."""
    if isinstance(axis, Cycle) or column.is_time:
        return not isinstance(axis, Cycle)
    steps = np.diff(column.distinct)
    is_index = (steps % 1 == 0).all() and np.median(steps) == 1
    return bool(is_index) and all(points.noise_rows <= len(steps) + 1 for points in levels)


def _size(k: object, least: int) -> int:
    return DEFAULT_K if k is None else whole_number("k", k, least, MOST_K)
