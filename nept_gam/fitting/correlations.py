"""The search for the correlations of random effects, along with every λ, on one working model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.turning import Turn, group_total
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.shears import JointSlopes, Shears, information, places_in_rho, turned
from nept_gam.fitting.smoothing_steps import smoothing_steps
from nept_gam.numerics.search import Minimum, Search, SearchPoint

_LEG = (
    8  # steps, after which the variances may have changed their order, and the shears their units
)
# Of the variance of a group's own estimate. A start below this would be on the flat tail of log λ.
_FAINT = 0.05
_CLEARLY_LOWER = 1e-4  # in log-likelihood; two searches for one minimum end closer than this
_SLOW = 16  # steps; the average information takes fewer, unless the groups are very few


@dataclass(frozen=True, eq=False)
class Turned(SearchPoint):
    """The criterion `base`, with its columns turned. Its position is log λ and then the shears."""

    base: Criterion
    turn: Turn
    point: Point
    shears: Shears
    amounts: np.ndarray  # so far. Each step shears the columns as they then are
    is_slow: bool = False  # then exact curvature is worth a factorisation for each shear

    @classmethod
    def of(cls, base: Criterion, turn: Turn, point: Point) -> "Turned":
        shears = Shears.at(turn.bundles, point)
        return cls(base, turn, point, shears, np.zeros(len(shears.pairs)))

    @cached_property
    def position(self) -> np.ndarray:  # type: ignore[override]
        return np.r_[self.point.rho, self.amounts]

    @property
    def value(self) -> float:
        return self.point.value

    @property
    def noise(self) -> float:
        return self.point.noise

    @cached_property
    def slopes(self) -> JointSlopes:
        return JointSlopes(self.shears, self.point)

    @property
    def gradient(self) -> np.ndarray:
        return self.slopes.gradient

    @property
    def hessian(self) -> np.ndarray:
        is_exact = self.is_slow or self.base.method == "gcv"
        return self.slopes.hessian if is_exact else self.slopes.average_hessian

    def moved(self, position: np.ndarray) -> "Turned | None":
        rho, amounts = np.split(position, [len(self.point.rho)])
        turn = self.turn.then(self.shears.turn(amounts - self.amounts))
        point = turned(self.base, turn).at(rho)
        return None if point is None else replace(self, turn=turn, point=point, amounts=amounts)

    def steps(self, hessian: np.ndarray, search: Search) -> list[np.ndarray]:
        return smoothing_steps(self, search, self.point.factor.is_stochastic)

    def rise_to(self, other: "Turned") -> float:
        is_stochastic = self.point.factor.is_stochastic
        return self.rise_by_slopes(other) if is_stochastic else other.value - self.value


def best_turn(point: Point, search: Search, is_new: bool) -> Minimum[Turned]:
    """It is `point` itself if that is the best. If it `is_new`, it has never been turned."""
    bundles = point.criterion.bundles
    here = Turned.of(point.criterion, Turn.none(bundles), point)
    if is_new:
        return _searched(_fresh(point, search) or here, search)
    found = _searched(here, search)
    # Two variances that have vanished leave no slope toward a combination of them that would not.
    end = found.point.point
    is_faint = [b.by_group(end.diagonal)[0] * _FAINT > information(b, end) for b in bundles]
    is_blind = max(map(sum, is_faint)) > 1 and not end.factor.is_stochastic
    if is_blind and (start := _fresh(point, search)):
        other = _searched(start, search)
        return other if other.point.value < end.value - _CLEARLY_LOWER - end.noise else found
    return found


def _searched(start: Turned, search: Search) -> Minimum[Turned]:
    free = np.full(len(start.amounts), np.inf)
    low, high = np.r_[search.low, -free], np.r_[search.high, free]
    leg, steps = replace(search, most_steps=_LEG, low=low, high=high), 0
    while True:
        found = leg.run(start)
        end, steps = found.point, steps + found.steps
        start = replace(Turned.of(end.base, end.turn, end.point), is_slow=steps >= _SLOW)
        is_over = found.steps < _LEG and start.shears.pairs == end.shears.pairs
        if is_over or not found.steps or steps >= search.most_steps:
            return replace(found, steps=steps)


def _fresh(point: Point, search: Search) -> Turned | None:
    """On the principal axes of the groups' posterior second moments, which is a step of EM."""
    rho, bundles, matrices = point.rho.copy(), point.criterion.bundles, []
    for bundle in bundles:
        effects = bundle.by_group(point.beta)
        moments = effects.T @ effects / point.scale + group_total(point.factor.inverse, bundle)
        variances, axes = np.linalg.eigh(moments / len(effects))
        least = _FAINT / information(bundle, point).mean()
        rho[places_in_rho(bundle, point)] = -np.log(np.maximum(variances[::-1], least))
        matrices.append(axes[:, ::-1])
    turn = Turn(bundles, matrices)
    start = turned(point.criterion, turn).at(rho.clip(search.low, search.high))
    return None if start is None else Turned.of(point.criterion, turn, start)
