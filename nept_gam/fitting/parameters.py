"""Newton steps for the scale and a family's extra parameters, at fixed coefficients."""

from dataclasses import dataclass

import numpy as np

from nept_gam.families import Family
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.newton import descent_step

_MOST_STEPS = 30
_DIFFERENCE = 1e-3
_LONGEST_STEP = 2.0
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
    nullity: int,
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

    value, gradient, hessian = objective(theta)
    gain = 0.0
    for _ in range(_MOST_STEPS):
        moving = ~(((theta <= low) & (gradient > 0)) | ((theta >= high) & (gradient < 0)))
        if not moving.any() or not np.isfinite(hessian).all():
            break
        step = np.zeros(len(theta))
        step[moving] = descent_step(
            gradient[moving], hessian[np.ix_(moving, moving)], _LONGEST_STEP
        )
        step = np.clip(theta + step, low, high) - theta
        gain += abs(float(gradient @ step)) / 2
        if abs(float(gradient @ step)) < (1e-6 if step @ hessian @ step >= 0 else 1e-9):
            theta = theta + step * (np.abs(step).max() < _TRUSTED_STEP)
            break
        while np.abs(step).max() >= _TRUSTED_STEP:
            trial = objective(theta + step)
            if trial[0] <= value:
                break
            step /= 2
        theta = theta + step
        if np.abs(step).max() < _TRUSTED_STEP:
            break
        value, gradient, hessian = trial
    return Update(*unpack(theta), gain)
