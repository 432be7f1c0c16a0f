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


@dataclass(frozen=True)
class Update:
    family: Family
    scale: float
    gain: float  # in log-likelihood


def unit_slopes(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of `log_weight_unit` in the free parameters, and its Hessian's diagonal."""
    theta = family.free_parameters
    above, below = (
        np.array([family.with_parameters(theta + step).log_weight_unit for step in steps])
        for steps in (sign * _DIFFERENCE * np.eye(len(theta)) for sign in (1, -1))
    )
    bend = above + below - 2 * family.log_weight_unit
    return (above - below) / (2 * _DIFFERENCE), bend / _DIFFERENCE**2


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

    def unpack(theta: np.ndarray) -> tuple[Family, float]:
        changed = family.with_parameters(theta[:count]) if count else family
        growth = changed.log_weight_unit - family.log_weight_unit
        return changed, 1.0 if family.scale_known else float(np.exp(theta[-1] + growth))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        changed, scale = unpack(theta)
        loglik, slope, curvature = likelihood.parameter_slopes(changed, scale, beta)
        log_u = in_u * (changed.log_weight_unit - family.log_weight_unit) - theta[count:].sum()
        first, second = -np.ones(len(theta)), np.zeros(len(theta))
        first[:count], second[:count] = in_u * np.array(unit_slopes(changed))
        prior = roughness * np.exp(log_u)
        value = (prior + nullity * log_u) / 2 + correction @ theta[:count] - loglik
        gradient = (prior + nullity) / 2 * first - slope
        gradient[:count] += correction
        hessian = (prior * np.outer(first, first) + (prior + nullity) * np.diag(second)) / 2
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
        if abs(float(gradient @ step)) < 1e-6:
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
