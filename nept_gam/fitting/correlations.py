"""The search for the correlations of random effects, along with every λ, on one working model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.turning import Bundle, Turn
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.shears import JointSlopes, Shears, group_total, information, turned
from nept_gam.fitting.smoothing_steps import smoothing_steps
from nept_gam.numerics.search import Minimum, Search, SearchPoint

_LEG = (
    8  # steps, after which the variances may have changed their order, and the shears their units
)
# Of the variance of a group's own estimate. A start below this would be on the flat tail of log λ.
_FAINT = 0.05


@dataclass(frozen=True, eq=False)
class Turned(SearchPoint):
    """The criterion `base`, with its columns turned. Its position is log λ and then the shears."""

    base: Criterion
    turn: Turn
    point: Point
    shears: Shears
    amounts: np.ndarray  # so far. Each step shears the columns as they then are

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
        return self.slopes.hessian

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


def best_turn(
    point: Point, bundles: Sequence[Bundle], search: Search, is_new: bool
) -> Minimum[Turned] | None:
    """None if `point` is the best already. If it `is_new`, its columns have never been turned."""
    here, is_exact = (
        Turned.of(point.criterion, Turn.none(bundles), point),
        not point.factor.is_stochastic,
    )
    # Two variances that have vanished leave no slope toward a combination of them that would not.
    shares = [b.by_group(point.diagonal)[0] * _FAINT / information(b, point) for b in bundles]
    is_blind = is_exact and any((each > 1).sum() > 1 for each in shares)
    if (is_new or is_blind) and (start := _fresh(point, bundles, search)):
        found = _searched(start, search)
        if not is_exact or found.point.value < point.value - search.tolerance - point.noise:
            return found
    found = _searched(here, search)
    return found if found.steps else None


def _searched(start: Turned, search: Search) -> Minimum[Turned]:
    free = np.full(len(start.amounts), np.inf)
    low, high = np.r_[search.low, -free], np.r_[search.high, free]
    leg, steps = replace(search, most_steps=_LEG, low=low, high=high), 0
    while True:
        found = leg.run(start)
        end, steps = found.point, steps + found.steps
        start = Turned.of(end.base, end.turn, end.point)
        is_over = found.steps < _LEG and start.shears.pairs == end.shears.pairs
        if is_over or not found.steps or steps >= search.most_steps:
            return replace(found, steps=steps)


def _fresh(point: Point, bundles: Sequence[Bundle], search: Search) -> Turned | None:
    """On the principal axes of the groups' posterior second moments, which is a step of EM."""
    rho, matrices = point.rho.copy(), []
    for bundle in bundles:
        effects = bundle.by_group(point.beta)
        moments = effects.T @ effects / point.scale + group_total(point.factor.inverse, bundle)
        variances, axes = np.linalg.eigh(moments / len(effects))
        places = point.scaled[:, bundle.span][:, : bundle.width].argmax(axis=0)
        least = _FAINT / information(bundle, point).mean()
        rho[places] = -np.log(np.maximum(variances[::-1], least))
        matrices.append(axes[:, ::-1])
    turn = Turn(bundles, matrices)
    start = turned(point.criterion, turn).at(rho.clip(search.low, search.high))
    return None if start is None else Turned.of(point.criterion, turn, start)
