"""Newton's method for the smoothing parameters, within bounds."""

from dataclasses import dataclass

import numpy as np

from nept_gam.fitting.criteria import Criterion, Point

MOST_STEPS = 200
_LONGEST_STEP = 5.0
_FLAT = 2e-5  # a slope, in log-likelihood for each unit of log λ, that no longer matters


@dataclass(frozen=True)
class Minimum:
    point: Point
    steps: int
    converged: bool


def descent_step(gradient: np.ndarray, hessian: np.ndarray, longest: float) -> np.ndarray:
    """Newton's step, turned downhill along any direction of negative curvature."""
    scales = np.sqrt(np.maximum(np.abs(np.diag(hessian)), np.abs(gradient) / longest) + 1e-300)
    values, vectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    along = vectors.T @ (gradient / scales) / np.maximum(np.abs(values), 1e-8)
    step = -(vectors @ along) / scales
    clipped = np.clip(step, -longest, longest)
    # Clipping each part keeps one flat direction from holding back the rest, if it goes downhill.
    if gradient @ clipped < 0.5 * gradient @ (shortened := _shorten(step, longest)):
        return clipped
    return shortened


def _shorten(step: np.ndarray, longest: float) -> np.ndarray:
    return step * longest / max(float(np.abs(step).max(initial=0)), longest)


def first_point(criterion: Criterion, rho: np.ndarray, high: np.ndarray) -> Point | None:
    """The point at `rho`, or at the least heavier smoothing for which there is one."""
    for raised in (0, 2, 5, 10, 20)[: 5 if len(rho) else 1]:
        point = criterion.at(np.minimum(rho + raised, high))
        if point is not None and np.isfinite(point.value):
            return point
    return None


def minimise(point: Point, low: np.ndarray, high: np.ndarray, most_steps: int) -> Minimum:
    if not len(point.rho):
        return Minimum(point, 0, True)
    for steps in range(most_steps):
        step, tails = _propose(point, low, high)
        if not step.any():
            return Minimum(point, steps, True)
        gain = -float(point.slopes.gradient @ step)
        better = _search(point, step, tails, low, high)
        if better is None:
            # No step helps once rounding is as large as the gain that is left.
            return Minimum(point, steps, gain < 0.1 + 1e3 * point.noise)
        point = better
    return Minimum(point, most_steps, False)


def _propose(point: Point, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step, which is zero at the minimum, and the parts of it that lie on a flat tail."""
    gradient, hessian = point.slopes
    # As λ grows the criterion levels off like exp(-rho), where Newton's steps are all of length 1.
    tails = (np.abs(gradient + np.diag(hessian)) < 0.15 * np.abs(gradient)) & (abs(gradient) < 0.1)
    flat = _FLAT + point.noise
    # A tail that falls toward smaller λ has a better fit further down, however flat it is here.
    unfinished = (np.abs(gradient) > flat) | (tails & (gradient > 1e-4 * flat))
    blocked = ((point.rho <= low) & (gradient > 0)) | ((point.rho >= high) & (gradient < 0))
    step = np.zeros(len(gradient))
    if (unfinished & ~blocked).any():
        moving = ~blocked & (unfinished | (np.diag(hessian) > 10 * flat))
        step[moving] = descent_step(
            gradient[moving], hessian[np.ix_(moving, moving)], _LONGEST_STEP
        )
    return step, tails


def _search(
    point: Point, step: np.ndarray, tails: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Point | None:
    trials = [step / 2**halvings for halvings in range(10)]
    if (tails & (step != 0)).any():
        trials.insert(0, np.where(tails, np.clip(4 * step, -_LONGEST_STEP, _LONGEST_STEP), step))
    for trial in trials:
        candidate = point.criterion.at(np.clip(point.rho + trial, low, high))
        if candidate is None:
            continue
        gain = -float(point.slopes.gradient @ (candidate.rho - point.rho))
        too_small_to_see = trial is step and 0 < gain < point.noise
        if candidate.value < point.value + (point.noise if too_small_to_see else 0):
            return candidate
    return None
