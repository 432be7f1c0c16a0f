"""Splines that are monotone, convex or concave: `s(x, shape=)`.

A spline's derivative is a spline whose coefficients are differences of its own, and B-splines are
never negative. So the signs of a few differences settle the shape at every x.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Piecewise
from nept_gam.effects.base import Input, PartialResiduals
from nept_gam.effects.options import OptionError, only_input, whole_number
from nept_gam.effects.roles import Shaped
from nept_gam.effects.shape import SHAPES, Shape
from nept_gam.effects.spline import CubicSpline, Spline, SplineAxis
from nept_gam.effects.spline_fits import attempt, usable
from nept_gam.effects.spline_spaces import CubicSpace, bspline_pieces, quantiles
from nept_gam.effects.warp import Warp
from nept_gam.errors import FormulaError

MOST_SHAPED_K = 300  # each trial λ solves a problem with as many inequalities, at a cost of k³
_MOST_INTERVALS = 120  # of an automatic basis, likewise
# Signs of coefficients ask more than the shape does, and less so the closer the knots are.
_INTERVALS_A_KNOT = 2
_INTERVALS_A_GAP = 3  # between few values; a cubic can then step from one to the next
_TENSION = 3.0  # a curve forgets its curvature over a third of the range
_PILOTS = 2  # the first rounds off the very bends that it is to find
_LEAST_LOOSENESS = 0.15  # where a pilot curve is flat, beside 1 more where it is as steep as usual
_UNCERTAIN_PARAMETERS = 2.0  # λ and the looseness, which the bands allow for
_IDENTITY = Warp.linear(np.array([0.0, 1.0]))


def _clamped(knots: np.ndarray) -> np.ndarray:
    return np.concatenate([knots[:1].repeat(3), knots, knots[-1:].repeat(3)])


def _derivatives(knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a cubic spline's coefficients to those of f', and to f'' at the knots."""
    ends = _clamped(knots)
    first = 3 * np.diff(np.eye(len(knots) + 2), axis=0) / (ends[4:-1] - ends[1:-4])[:, None]
    return first, 2 * np.diff(first, axis=0) / (ends[4:-2] - ends[2:-4])[:, None]


@dataclass(frozen=True, eq=False)
class ShapeSpace:
    """Cubic B-splines. P is ∫ (f'''² + c² f''²) / looseness², as if the knots lay at `places`.

    The third derivative suits the curves of steady curvature that have shapes, and the second
    leaves only a line free.
    """

    knots: np.ndarray
    places: np.ndarray  # from 0 to 1
    looseness: np.ndarray  # at each knot

    @property
    def k(self) -> int:
        return len(self.knots) + 2

    @cached_property
    def pieces(self) -> Piecewise:
        return bspline_pieces(_clamped(self.knots), 3)

    @property
    def table(self) -> None:
        return None

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each knot's share of the range."""
        return np.convolve(np.diff(self.places), [0.5, 0.5])

    @cached_property
    def root(self) -> np.ndarray:
        second, loose = _derivatives(self.places)[1], self.looseness
        between = np.sqrt(np.diff(self.places)) * (loose[1:] + loose[:-1]) / 2
        at_knots = _TENSION * np.sqrt(self.lengths) / loose
        return np.vstack([at_knots[:, None] * second, np.diff(second, axis=0) / between[:, None]])

    @property
    def null_space(self) -> np.ndarray:
        return np.vander(np.convolve(_clamped(self.places)[1:-1], np.ones(3) / 3, "valid"), 2, True)


@dataclass(frozen=True, eq=False)
class ShapedSpline(Spline, Shaped):
    """An ordinary spline, its `guide`, finds the size and the warp that the data call for.

    A warp keeps a curve monotone but not convex. So with a `bend` the axis is the input itself,
    and the warp only places the knots and measures the roughness.
    """

    takes_knots = False

    space: ShapeSpace | CubicSpace  # type: ignore[assignment]
    name: str = field(kw_only=True)  # in `SHAPES`
    guide: CubicSpline = field(kw_only=True)
    size: int | None = field(kw_only=True)  # the given k
    has_pilot: bool = field(kw_only=True, default=False)  # which has set the looseness
    is_fixed: bool = field(kw_only=True, default=False)

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, bs: str, k: object = None, m: object = None
    ) -> "ShapedSpline":
        column = only_input(inputs)
        if column.knots is not None:
            raise FormulaError(
                f"a curve with a shape places its own knots. Remove {column.name!r} from knots=, "
                "and give k= for their number."
            )
        if m not in (None, 2):
            raise OptionError(f"a curve with a shape is cubic, which is m=2, not m={m!r}.", "m")
        size = None if k is None else whole_number("k", k, 4, MOST_SHAPED_K)
        return _guided(
            bs.removesuffix("By"), CubicSpline.learn([column], k=size), column.distinct, size
        )

    def rebuilt(self, column: Input, axis: SplineAxis, k: int) -> "ShapedSpline":
        return _guided(self.name, self.guide.rebuilt(column, axis, k), column.distinct, k)

    @property
    def input_shapes(self) -> dict[int, Shape]:
        return {0: SHAPES[self.name]}

    @cached_property
    def inequalities(self) -> np.ndarray:
        slope, bend = SHAPES[self.name]
        if isinstance(self.space, CubicSpace):
            return slope * np.array([[-1.0, 1.0]])
        first, second = _derivatives(self.space.knots)
        if not bend:
            return slope * first
        # The slope then moves one way, so it has its sign if it does at the flatter end.
        flatter = first[:1] if slope == bend else first[-1:]
        return np.vstack([bend * second, slope * flatter])

    @property
    def description(self) -> str:
        warped = ", warped input" * self.guide._is_warped
        return f"{SHAPES[self.name]}, k={self.space.k}{warped}"

    def for_given_lambda(self) -> Self:
        return replace(self, is_fixed=True)

    @property
    def adapts(self) -> bool:
        return bool(self.penalties) and not self.is_fixed

    @property
    def complexity(self) -> float:
        return self.guide.complexity

    @property
    def is_proven(self) -> bool:
        """The looseness is always taken, so that no threshold makes the fit jump."""
        return self.has_pilot

    @property
    def uncertain_parameters(self) -> float:
        return _UNCERTAIN_PARAMETERS * self.has_pilot

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return self.guide.cells(columns, backend)

    def unwarped(self, inputs: Sequence[Input]) -> "ShapedSpline":
        return self._following(self.guide.unwarped(inputs), inputs[0]) if self.adapts else self

    def refine(
        self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]
    ) -> "ShapedSpline":
        spline = self._following(self.guide.refine(inputs, residuals), inputs[0])
        if spline.has_pilot or not (levels := usable(residuals)):
            return spline
        for _ in range(_PILOTS):
            space = spline._loosened(np.array(attempt(spline, levels).curves))
            spline = replace(spline, space=space, has_pilot=True)
        return spline

    def _following(self, guide: CubicSpline, column: Input) -> "ShapedSpline":
        is_same = guide is self.guide
        return self if is_same else _guided(self.name, guide, column.distinct, self.size)

    def _loosened(self, curves: np.ndarray) -> ShapeSpace:
        """Looser where the derivative that has a sign is large in the pilot `curves`.

        What cannot change sign varies in proportion to its size. So a flat stretch is smoothed
        more than a steep one, as it would be by a penalty on that derivative's logarithm.
        """
        space, (slope, bend) = self.space, SHAPES[self.name]
        assert isinstance(space, ShapeSpace)
        first, second = _derivatives(space.places)
        values = curves @ (bend * second if bend else slope * (first[1:] + first[:-1]) / 2).T
        usual = np.abs(values).mean(axis=0) @ space.lengths
        # On a warped input, a convex curve may bend either way.
        sizes = (np.abs(values) if bend and self.guide._is_warped else values.clip(0)).mean(axis=0)
        if bend:  # a pilot's curvature is far noisier than its slope
            sizes = np.convolve(np.pad(sizes, 2, "edge"), np.array([1, 4, 6, 4, 1]) / 16, "valid")
        return replace(space, looseness=_LEAST_LOOSENESS + sizes / (usual or 1.0))


# scam has another name for a curve with a numeric `by`.
SHAPED_BASES = {name + suffix: ShapedSpline for name in SHAPES for suffix in ("", "By")}


def _guided(name: str, guide: CubicSpline, distinct: np.ndarray, size: int | None) -> ShapedSpline:
    warp, spline = guide.axis, partial(ShapedSpline, name=name, guide=guide, size=size)
    assert isinstance(warp, Warp) and isinstance(guide.space, CubicSpace)
    if len(distinct) <= 2:
        return spline(warp, guide.space, 1.0, False, len(distinct))
    places = knots = _places(warp(distinct), guide.space.k, size)
    if SHAPES[name].bend:
        knots = np.r_[distinct[0], warp.inverse(places[1:-1]), distinct[-1]]
        # Rounding can merge knots where the input is far from zero.
        is_apart = np.diff(np.maximum.accumulate(knots), prepend=-np.inf) > 0
        warp, knots, places = _IDENTITY, knots[is_apart], places[is_apart]
    space = ShapeSpace(knots, places, np.ones(len(knots)))
    return spline(warp, space, 1.0, False, None)


def _places(values: np.ndarray, guide_size: int, size: int | None) -> np.ndarray:
    """Knots for these `values` on [0, 1]: half as they lie, and half evenly, for sparse ends."""
    within_gaps = _INTERVALS_A_GAP * (len(values) - 1)
    if size is None and guide_size >= len(values) and within_gaps <= _MOST_INTERVALS:
        return CubicSpace.through(quantiles(values, within_gaps + 1)).knots
    count = min(_INTERVALS_A_KNOT * guide_size, _MOST_INTERVALS) if size is None else size - 3
    shares = (np.linspace(0, 1, len(values)) + values) / 2
    return CubicSpace.through(np.interp(np.linspace(0, 1, count + 1), shares, values)).knots
