"""Newton steps for the scale and a family's extra parameters, at fixed coefficients."""

from dataclasses import dataclass

import numpy as np

from nept_gam.families import Family
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.newton import descent_step

_MOST_STEPS = 30
_LONGEST_STEP = 2.0
_TRUSTED_STEP = 0.2  # a Newton step this short needs no check


@dataclass(frozen=True)
class Update:
    family: Family
    scale: float
    gain: float  # in log-likelihood


def update_parameters(
    likelihood: Likelihood,
    family: Family,
    scale: float,
    beta: np.ndarray,
    roughness: float,
    nullity: int,
    correction: np.ndarray,
) -> Update:
    """Minimise -loglik + roughness / 2φ - nullity log(φ) / 2 + correction'parameters.

    That is the Laplace criterion, with `correction` the slope of its determinant. Both φ and the
    roughness grow with the family's unit of deviance, so that the response's unit plays no part.
    """
    count = len(family.free_parameters)
    low, high = family.parameter_bounds
    theta = family.free_parameters
    if not family.scale_known:
        theta, low, high = np.r_[theta, np.log(scale)], np.r_[low, -np.inf], np.r_[high, np.inf]

    def unpack(theta: np.ndarray) -> tuple[Family, float]:
        changed = family.with_parameters(theta[:count]) if count else family
        growth = changed.log_deviance_unit - family.log_deviance_unit
        return changed, 1.0 if family.scale_known else float(np.exp(theta[-1] + growth))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loglik, slope, curvature = likelihood.parameter_slopes(*unpack(theta), beta)
        value, gradient, hessian = correction @ theta[:count] - loglik, -slope, -curvature
        gradient[:count] += correction
        if not family.scale_known:
            relative = roughness / np.exp(theta[-1])
            value += (relative - nullity * theta[-1]) / 2
            gradient[-1] -= (relative + nullity) / 2
            hessian[-1, -1] += relative / 2
        return value, gradient, hessian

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
