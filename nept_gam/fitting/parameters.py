"""Newton steps for the scale and a family's extra parameters, at fixed coefficients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nept_gam.families import Family
from nept_gam.families.base import Derivatives
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.numerics.search import Search, SearchPoint, halvings

_MOST_STEPS, _LONGEST_STEP = 30, 2.0  # together they cross any parameter's whole range
_SMALLEST_GAIN = 1e-6  # in log-likelihood
_DIFFERENCE = 1e-3  # wide enough for a second difference
_TRUSTED_STEP = 0.2  # a Newton step this short needs no check
_SHARES = (1 / 16, 2.0)  # other quantities move too, so the ratio of two moves is rough


@dataclass(frozen=True)
class Update:
    family: Family
    scale: float
    gain: float  # in log-likelihood


class Relaxation:
    """Aitken's relaxation of the updates, which swing or creep where the determinant weighs much.

    Where each proposed move is q times the last, a share 1 / (1 − q) of it reaches their limit.
    """

    def __init__(self) -> None:
        self._share, self._last = np.ones(1), np.zeros(1)

    def between(self, old: Family, proposed: Family) -> Family:
        theta, wanted = old.free_parameters, proposed.free_parameters
        move = (old.weight_parts(wanted) - old.weight_parts(theta))[1]
        ratio = np.divide(move, self._last, out=np.zeros(len(move)), where=self._last != 0)
        self._share = np.clip(self._share / np.maximum(1 - ratio, 0.5), *_SHARES)
        self._last, step = move, wanted - theta
        step *= np.where(abs(step) < _TRUSTED_STEP, self._share, np.minimum(self._share, 1))
        return old.with_parameters(np.clip(theta + step, *old.parameter_bounds))


def part_slopes(family: Family, vector: np.ndarray) -> np.ndarray:
    """The family's `weight_parts` and two derivatives, by differences: (2, 3, parameters)."""
    down, at, up = (family.weight_parts(vector + side * _DIFFERENCE) for side in (-1, 0, 1))
    first, second = (up - down) / (2 * _DIFFERENCE), (up + down - 2 * at) / _DIFFERENCE**2
    return np.stack([at, first, second], axis=1)


def update_parameters(
    likelihood: Likelihood,
    family: Family,
    scale: float,
    beta: np.ndarray,
    roughness: float,
    nullity: float,
    correction: np.ndarray,
    follows: bool,
) -> Update:
    """Minimise -loglik + (roughness · u + nullity · log u) / 2 + correction'parameters.

    That is the Laplace criterion, with `correction` the slope of the rest of its determinant, and
    u the growth of λ over the scale. If λ `follows`, it grows with the family's unit of weight.
    """
    count = len(family.free_parameters)
    low, high = family.parameter_bounds
    theta = family.free_parameters
    if not family.scale_known:
        theta, low, high = np.r_[theta, np.log(scale)], np.r_[low, -np.inf], np.r_[high, np.inf]
    # The scale is searched in the family's unit, so that the response's unit plays no part.
    in_u = float(follows) - (not family.scale_known)

    # The determinant levels off where the likelihood does. Were it taken as a straight line in the
    # parameters, one that had gone far out could never return.
    start = part_slopes(family, theta[:count])
    per_coordinate, first_unit = correction / start[1, 1], start[0, 0].sum()

    def unpack(theta: np.ndarray) -> tuple[Family, float]:
        changed = family.with_parameters(theta[:count]) if count else family
        growth = family.weight_parts(theta[:count])[0].sum() - first_unit
        return changed, 1.0 if family.scale_known else float(np.exp(theta[-1] + growth))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loglik, slope, curvature = likelihood.parameter_slopes(*unpack(theta), beta)
        units, coordinates = part_slopes(family, theta[:count])
        log_u = in_u * (units[0].sum() - first_unit) - theta[count:].sum()
        first, second = -np.ones(len(theta)), np.zeros(len(theta))
        first[:count], second[:count] = in_u * units[1:]
        prior, (rest, pull, bend) = roughness * np.exp(log_u), per_coordinate * coordinates
        value = (prior + nullity * log_u) / 2 + rest.sum() - loglik
        gradient = (prior + nullity) / 2 * first - slope
        gradient[:count] += pull
        hessian = (prior * np.outer(first, first) + (prior + nullity) * np.diag(second)) / 2
        hessian[:count, :count] += np.diag(bend)
        return value, gradient, hessian - curvature

    search, start_point = (
        Search(_SMALLEST_GAIN, _MOST_STEPS, _LONGEST_STEP, low, high),
        Trial(objective, theta),
    )
    found = search.run(start_point).point
    step = search.newton_step(found, found.hessian)
    gain = start_point.value - found.value + abs(float(found.gradient @ step)) / 2
    return Update(*unpack(found.position + step * (np.abs(step).max() < _TRUSTED_STEP)), gain)


class Trial(SearchPoint):
    """Each takes a pass over the rows, so the search leaves its last, short step unchecked."""

    def __init__(
        self, objective: Callable[[np.ndarray], Derivatives], position: np.ndarray
    ) -> None:
        self._objective, self.position, self._found = objective, position, objective(position)

    @property
    def value(self) -> float:
        return self._found[0]

    @property
    def gradient(self) -> np.ndarray:
        return self._found[1]

    @property
    def hessian(self) -> np.ndarray:
        return self._found[2]

    def moved(self, position: np.ndarray) -> "Trial":
        return Trial(self._objective, position)

    def steps(self, hessian: np.ndarray, search: Search) -> list[np.ndarray]:
        step = search.newton_step(self, hessian)
        # Where the curvature is negative, a flat place is a plateau and not a minimum.
        least = search.tolerance * (1 if step @ hessian @ step >= 0 else 1e-3)
        is_done = np.abs(step).max() < _TRUSTED_STEP or abs(self.gradient @ step) < least
        return [] if is_done else halvings(step)
