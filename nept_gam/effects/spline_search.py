"""Which size and axis a one-input spline should have, given its partial residuals."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Self, TypeVar

import numpy as np

from nept_gam.effects.base import Input
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Adapting
from nept_gam.effects.spline_fits import (
    CLEAR_GAIN,
    SIZES,
    WORTH_A_REFIT,
    SplineFit,
    attempt,
    best_of,
    grow,
    leaves_signal,
)
from nept_gam.effects.spline_noise import FEWEST_IN_SERIES, Points, may_wander
from nept_gam.effects.spline_spaces import Space, quantiles
from nept_gam.effects.warp import Warp

AnySpline = TypeVar("AnySpline", bound="Searchable")

_ROWS_A_FUNCTION = 2  # a basis with a function for every row can explain the noise away
_ROWS_A_WIGGLE = 8  # with fewer rows a function, a fit takes the correlation out of its residuals
_MOST_GROWN = 4000  # functions, over all the levels of a `by` factor
_UNEVEN_KNOTS = 8.0  # one interval over the next; a cubic's swing in the longer grows with it


class Searchable(Adapting):
    """What the search needs of a spline."""

    axis: Warp | Cycle
    space: Space
    automatic: bool
    few_values: int | None
    tamed: Warp | None

    @abstractmethod
    def resized(self, column: Input, axis: Warp | Cycle, k: int) -> Self: ...


@dataclass(frozen=True, eq=False)
class SplineSearch(Generic[AnySpline]):
    """The rivals of one spline, fitted to the points of each `by` level."""

    spline: AnySpline
    column: Input
    levels: Sequence[Points]

    def proposal(self) -> AnySpline:
        """A clearly better spline, or the same one."""
        spline, search = self.spline, self
        if self._has_grown(spline) and self._is_settled():
            return spline
        best = self._best()
        if self._has_grown(best.effect) and self._is_series():
            search, best = self._beside_wandering_noise(best)
        if best.effect.description == spline.description:
            return spline
        is_better = best.merit > attempt(spline, search.levels).merit + WORTH_A_REFIT
        return best.effect if is_better else spline

    @staticmethod
    def _has_grown(spline: Searchable) -> bool:
        return spline.automatic and spline.space.k > SIZES[0]

    def _sizes(self) -> list[int]:
        spline, values = self.spline, self.column.distinct
        if not spline.automatic or spline.few_values is not None:
            return [spline.space.k]
        axis = spline.axis
        count = len(axis.phases(values)) + 1 if isinstance(axis, Cycle) else len(values)
        rows = int(sum(points.noise_rows for points in self.levels)) // _ROWS_A_FUNCTION
        most = min(count, rows, _MOST_GROWN // len(self.levels))
        return sorted({max(min(size, most), SIZES[0]) for size in SIZES})

    def _attempt(self, like: AnySpline, k: int) -> SplineFit[AnySpline]:
        return attempt(self.spline.resized(self.column, like.axis, k), self.levels)

    def _is_settled(self) -> bool:
        """Whether the spline leaves no signal, and neither neighbouring size is better."""
        own, sizes, k = attempt(self.spline, self.levels), self._sizes(), self.spline.space.k
        if sizes[-1] > k and leaves_signal(own, k, self.levels):
            return False
        near = [size for size in sizes if size < k][-1:] + [size for size in sizes if size > k][:1]
        others = (self._attempt(self.spline, size) for size in near)
        return all(other.merit < own.merit + WORTH_A_REFIT for other in others)

    def _best(self) -> SplineFit[AnySpline]:
        """From the smallest size, since what an earlier round followed may be explained by now."""
        spline, distinct, sizes = self.spline, self.column.distinct, self._sizes()
        if isinstance(spline.axis, Cycle):
            return self._best_on_cycle(sizes)
        axes = [Warp.linear(distinct), *filter(None, [spline.tamed])]
        builds = [partial(spline.resized, self.column, axis) for axis in axes]
        # Rounding can merge the knots on an axis.
        builds = [build for build in builds if build(sizes[0]).space.k >= sizes[0]] or builds[-1:]
        best = best_of([grow(build, sizes, self.levels) for build in builds])
        if not self._has_grown(best.effect):
            return best
        k, swings = best.effect.space.k, best.swings(self.levels)
        steps = np.diff(np.unique(best.effect.axis(quantiles(distinct, k))))
        if not swings and np.abs(np.diff(np.log(steps))).max(initial=0) < math.log(_UNEVEN_KNOTS):
            return best
        evened = grow(self._evened, sizes, self.levels)
        # With a knot at most values, the fit may pass through close pairs that a cell hides.
        head_start = k * (k / len(distinct)) ** 2 / 2
        return evened if swings or evened.merit + head_start > best.merit else best

    def _best_on_cycle(self, sizes: list[int]) -> SplineFit[AnySpline]:
        """A cycle cannot be warped, so it grows only as far as it can without swinging."""
        build = partial(self.spline.resized, self.column, self.spline.axis)
        best = grow(build, sizes, self.levels)
        while self._has_grown(best.effect) and best.swings(self.levels):
            sizes = [size for size in sizes if size < best.effect.space.k]
            best = grow(build, sizes, self.levels)
        return best

    def _evened(self, k: int) -> AnySpline:
        """On an axis that spaces the knots evenly, so that no clump's detail swings into a gap."""
        return self.spline.resized(self.column, Warp.evening(quantiles(self.column.distinct, k)), k)

    def _is_series(self) -> bool:
        """Whether the input is dates, or whole numbers that count the rows as an index does."""
        if isinstance(self.spline.axis, Cycle):
            return False
        steps = np.diff(self.column.distinct)
        is_index = bool((steps % 1 == 0).all() and np.median(steps) == 1)
        is_index &= all(points.noise_rows <= len(steps) + 1 for points in self.levels)
        return self.column.is_time or is_index

    def _beside_wandering_noise(
        self, best: SplineFit[AnySpline]
    ) -> tuple[Self, SplineFit[AnySpline]]:
        """The search again with autoregressive noise, if that explains the points better."""
        long = replace(self, levels=[p for p in self.levels if len(p.y) >= FEWEST_IN_SERIES])
        # A steep curve looks like wandering in the points, and a jump in the residuals.
        if not any(may_wander(points.y) for points in long.levels):
            return self, best
        grown, k = best.effect, best.effect.space.k
        fine = min(k, max(len(points.y) for points in long.levels) // _ROWS_A_WIGGLE)
        if not any(map(may_wander, long._attempt(grown, max(fine, SIZES[0])).residuals)):
            return self, best
        white = replace(self, levels=[points.as_series(None) for points in long.levels])
        to_beat, rivals = attempt(grown, white.levels).merit, []
        # A small basis leaves signal in the residuals, and a large one takes noise out of them.
        for size in [size for size in SIZES[::2] if size < k]:
            residuals = long._attempt(grown, size).residuals
            series = replace(self, levels=list(map(Points.as_series, long.levels, residuals)))
            rivals.append((series, series._best()))
            to_beat = max(to_beat, white._attempt(grown, size).merit)
        rival = max(rivals, key=lambda each: each[1].merit)
        return rival if rival[1].merit > to_beat + CLEAR_GAIN * len(long.levels) else (self, best)
