"""The search for hyperparameters: Newton's method within bounds, halving any step that fails.

An evaluation costs a factorisation or a pass over the rows, and comes with a Hessian or a good
guess at one. SciPy's bounded optimisers either cannot use that or need several times the steps.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from nept_gam.numerics.lapack import symmetric_eigen

_AT_A_BOUND = 1e-4  # a start from an earlier fit misses by a little, and rounding hides that step
_HALVES = 0.5 ** np.arange(10)  # a thousandth of a Newton step that still fails is lost in rounding
_UNSEEN_GAIN = 0.1  # in log-likelihood; a search that stalls with less left has converged

AnyPoint = TypeVar("AnyPoint", bound="SearchPoint")


class SearchPoint(ABC):
    """A function to minimise, in units of log-likelihood, at one `position`."""

    position: np.ndarray

    @property
    @abstractmethod
    def value(self) -> float: ...

    @property
    @abstractmethod
    def gradient(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def hessian(self) -> np.ndarray:
        """Exact, or a guess that `hessian_after` then improves."""

    @abstractmethod
    def moved(self, position: np.ndarray) -> Self | None:
        """The function there, or near there; None where it has no value."""

    @property
    def noise(self) -> float:
        """How much rounding may move `value`."""
        return 0.0

    @property
    def has_corners(self) -> bool:
        """Whether a minimum may be at one, where the gradient is not zero."""
        return False

    def hessian_after(self, last: Self, hessian: np.ndarray) -> np.ndarray:
        """The Hessian here, given the one that led here from `last`. An exact one ignores that."""
        return self.hessian

    def rise_to(self, other: Self) -> float:
        return other.value - self.value

    def rise_by_slopes(self, other: Self) -> float:
        """By the trapezium rule. Estimated slopes agree better with each other than with values."""
        return float((self.gradient + other.gradient) @ (other.position - self.position)) / 2

    def steps(self, hessian: np.ndarray, search: "Search") -> list[np.ndarray]:
        """The moves to try, in order; none at the minimum."""
        step = search.newton_step(self, hessian)
        gain = -float(self.gradient @ step + step @ hessian @ step / 2)
        return halvings(step) if gain > search.tolerance + self.noise else []


@dataclass(frozen=True)
class Minimum(Generic[AnyPoint]):
    point: AnyPoint
    hessian: np.ndarray
    steps: int
    converged: bool


@dataclass(frozen=True)
class Search:
    tolerance: float  # it stops when a step promises less gain than this
    most_steps: int
    longest: float  # step, along any one axis
    low: np.ndarray | float = -np.inf
    high: np.ndarray | float = np.inf

    def run(self, point: AnyPoint, hessian: np.ndarray | None = None) -> Minimum[AnyPoint]:
        """From `point`, and from the `hessian` of an earlier search if there was one."""
        if not len(point.position) or not self.most_steps:
            return Minimum(point, np.empty((0, 0)), 0, not len(point.position))
        hessian = point.hessian if hessian is None else hessian
        for count in range(self.most_steps):
            if not (steps := point.steps(hessian, self)):
                return Minimum(point, hessian, count, True)
            better = next(filter(None, (self._tried(point, step) for step in steps)), None)
            if better is None:
                gain = -float(point.gradient @ self.newton_step(point, hessian))
                is_lowest = point.has_corners or gain < _UNSEEN_GAIN + 1e3 * point.noise
                return Minimum(point, hessian, count, is_lowest)
            point, hessian = better, better.hessian_after(point, hessian)
        return Minimum(point, hessian, self.most_steps, False)

    def is_blocked(self, point: SearchPoint) -> np.ndarray:
        """For each axis, whether downhill leads straight out of the bounds."""
        x = point.position
        return np.where(point.gradient > 0, x - self.low, self.high - x) < _AT_A_BOUND

    def newton_step(self, point: SearchPoint, hessian: np.ndarray) -> np.ndarray:
        """Along the axes that are not blocked, and no further than the bounds."""
        step, free = np.zeros(len(point.position)), ~self.is_blocked(point)
        if free.any() and np.isfinite(hessian).all():
            among = hessian[np.ix_(free, free)]
            step[free] = descent_step(point.gradient[free], among, self.longest)
        return self._bounded(point.position + step) - point.position

    def _bounded(self, position: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(position, self.low), self.high)

    def _tried(self, point: AnyPoint, step: np.ndarray) -> AnyPoint | None:
        other = point.moved(self._bounded(point.position + step))
        return other if other is not None and point.rise_to(other) < 0 else None


def halvings(step: np.ndarray) -> list[np.ndarray]:
    return list(_HALVES[:, None] * step)


def descent_step(gradient: np.ndarray, hessian: np.ndarray, longest: float) -> np.ndarray:
    """−H⁻¹ g with H's eigenvalues made positive, and no part longer than `longest`."""
    scales = np.sqrt(np.maximum(abs(hessian.diagonal()), abs(gradient) / longest) + 1e-300)
    values, vectors = symmetric_eigen(hessian / (scales[:, None] * scales))
    along = (gradient / scales) @ vectors / np.maximum(abs(values), 1e-8)
    step = -(vectors @ along) / scales
    if (length := max(map(abs, step.tolist()), default=0.0)) <= longest:
        return step
    clipped, shortened = step.clip(-longest, longest), step * longest / length
    # Clipping each part keeps one flat direction from holding back the rest, if it goes downhill.
    return clipped if gradient @ clipped < 0.5 * gradient @ shortened else shortened


def secant_update(hessian: np.ndarray, last: SearchPoint, point: SearchPoint) -> np.ndarray:
    """The BFGS update for the step between the points, kept positive definite by Powell's damping.

    See Nocedal and Wright, Numerical Optimization, procedure 18.2.
    """
    step, change = point.position - last.position, point.gradient - last.gradient
    expected = hessian @ step
    along, seen = step @ expected, step @ change
    if seen < 0.2 * along:
        change = expected + (change - expected) * 0.8 * along / (along - seen)
    gained = np.outer(change, change) / (step @ change)
    return hessian + gained - np.outer(expected, expected) / along
