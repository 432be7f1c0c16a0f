"""Splines of one input: `s(x)` with bs="cr", "ps" or "cc"."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Evidence, Input, Table
from nept_gam.effects.basis_search import CLEAR_GAIN, attempt, grow, usable
from nept_gam.effects.bsplines import CubicSpace, DifferenceSpace, quantiles
from nept_gam.effects.options import one_for_each, only_input, shrinkage_note, whole_number
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.period import Cycle
from nept_gam.effects.scaling import penalty_factor, probes, row_norms
from nept_gam.effects.warp import Warp, is_uneven

DEFAULT_K = 10
MOST_K = 2000
_CELLS = 8192
_CELLS_A_TURN = 2048
_MOST_MERGED_TURNS = 25
_ROWS_A_FUNCTION = 2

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
        return bool(self.penalties) and (can_grow or self._is_warped)

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int] | None:
        if isinstance(self.axis, Warp):
            place, count = self.axis(columns[0], backend) * _CELLS, _CELLS
        elif self.axis.turns <= _MOST_MERGED_TURNS:
            # Each turn has its own cells: a mean of inputs from several has another phase.
            place = (columns[0] - self.axis.origin) * (_CELLS_A_TURN / self.axis.period)
            count = _CELLS_A_TURN * self.axis.turns
        else:
            return None
        return backend.xp.clip(place, 0, count - 1).astype(np.int64), count

    def refine(self, inputs: Sequence[Input], evidence: Sequence[Evidence]) -> Self:
        if not self.adapts or not (evidence := usable(evidence)):
            return self
        column, axis = inputs[0], self.axis
        # What an earlier round grew to follow may since have been explained by another term.
        has_grown = self.automatic and self.space.k > DEFAULT_K
        best = attempt(self.rebuilt(column, axis, DEFAULT_K) if has_grown else self, evidence)
        if self.automatic:
            values = axis.phases(column.distinct) if isinstance(axis, Cycle) else column.distinct
            # A basis with a function for every row can explain the noise away.
            rows = int(sum(item.noise_rows for item in evidence))
            most = min(len(values) + isinstance(axis, Cycle), rows // _ROWS_A_FUNCTION)
            best = grow(
                best, best.effect.space.k, partial(self.rebuilt, column, axis), axis, most, evidence
            )
        head_start = CLEAR_GAIN if self._is_warped else -CLEAR_GAIN  # always the plain axis's
        for k in sorted({self.space.k, best.effect.space.k}):
            if (other := self._on_other_axis(column, k)) is None:
                break
            if best.likelihood < attempt(other, evidence).likelihood + head_start:
                return other
        return self if best.effect.space.k == self.space.k else best.effect

    def unwarped(self, inputs: Sequence[Input]) -> Self:
        return (self._is_warped and self._on_other_axis(inputs[0], self.space.k)) or self

    def _on_other_axis(self, column: Input, k: int) -> Self | None:
        """None if there is no other, or if rounding merges the knots on it."""
        if isinstance(self.axis, Cycle):
            return None
        axis = Warp.linear(column.distinct) if self._is_warped else self._warp(column.distinct)
        if axis.is_linear and not self._is_warped:
            return None
        other = self.rebuilt(column, axis, k)
        return other if other.space.k >= k else None

    @staticmethod
    def _warp(distinct: np.ndarray) -> Warp:
        return Warp.if_extreme(distinct)


class CubicSpline(Spline):
    """The natural cubic spline with knots at quantiles of the distinct values."""

    bs = "cr"

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None) -> Self:
        distinct = only_input(inputs).distinct
        return cls._on(distinct, cls._warp(distinct), _size(k, 3), k is None)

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
        return cls._build(cls._warp(distinct), space, distinct, size, k is None)

    @staticmethod
    def _warp(distinct: np.ndarray) -> Warp:
        # Even knots do not follow the data, so a nearer outlier is enough to waste most of them.
        return Warp.taming(distinct) if is_uneven(distinct) else Warp.linear(distinct)

    def rebuilt(self, column: Input, axis: Axis, k: int) -> Self:
        size = min(k, len(column.distinct))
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


def _size(k: object, least: int) -> int:
    return DEFAULT_K if k is None else whole_number("k", k, least, MOST_K)
