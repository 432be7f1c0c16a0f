"""Newton's method for the smoothing parameters, within bounds."""

from dataclasses import dataclass

import numpy as np

from nept_gam.fitting.criteria import Criterion, Point

MOST_STEPS = 200
_LONGEST_STEP = 5.0
_AT_A_BOUND = 1e-4  # a start from an earlier fit misses by a little, and rounding hides that step
_PROBED_SIZE = 1000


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


def minimise(
    point: Point, low: np.ndarray, high: np.ndarray, most_steps: int, tolerance: float
) -> Minimum:
    """Until no λ promises a gain of over `tolerance`, in log-likelihood."""
    if not len(point.rho):
        return Minimum(point, 0, True)
    for steps in range(most_steps):
        step, tails = _propose(point, low, high, tolerance + point.noise)
        if not step.any():
            return Minimum(point, steps, True)
        gain = -float(point.slopes.gradient @ step)
        better = _search(point, step, tails, low, high)
        if better is None:
            # No step helps once rounding is as large as the gain that is left.
            return Minimum(point, steps, gain < 0.1 + 1e3 * point.noise)
        point = better
    return Minimum(point, most_steps, False)


def better_basin(point: Point, start: np.ndarray) -> Point | None:
    """A lower point at which a term that has been smoothed flat is not, if one is found."""
    if not len(point.rho) or len(point.diagonal) > _PROBED_SIZE or point.factor.is_stochastic:
        return None
    for j in np.flatnonzero((np.diag(point.slopes.hessian) < 0.01) & (point.rho > start + 6)):
        for raised in (0, 3):
            other = point.criterion.at(
                np.where(np.arange(len(start)) == j, start + raised, point.rho)
            )
            if other is not None and other.value < point.value - 0.1 - point.noise:
                return other
    return None


def _propose(
    point: Point, low: np.ndarray, high: np.ndarray, flat: float
) -> tuple[np.ndarray, np.ndarray]:
    """A step, which is zero at the minimum, and the parts of it that lie on a flat tail."""
    gradient, hessian = point.slopes
    curvature, is_estimate = np.diag(hessian), point.factor.is_stochastic
    # As λ grows the criterion levels off like exp(-rho), where Newton's steps are all of length 1.
    tails = (np.abs(gradient + curvature) < 0.15 * np.abs(gradient)) & (abs(gradient) < 0.1)
    unfinished = gradient**2 > flat * np.maximum(curvature, flat)
    # A tail that falls toward smaller λ has a better fit further down, however flat it is here.
    unfinished |= tails & (gradient > 1e-4 * flat) & (not is_estimate)
    blocked = np.where(gradient > 0, point.rho - low, high - point.rho) < _AT_A_BOUND
    step = np.zeros(len(gradient))
    if (unfinished & ~blocked).any():
        # Moving the λ of a wide term costs new passes, so it moves only when it has to.
        moving = ~blocked & (unfinished | ((curvature > 10 * flat) & (not is_estimate)))
        among = hessian[np.ix_(moving, moving)]
        step[moving] = descent_step(gradient[moving], among, 3.0 if is_estimate else _LONGEST_STEP)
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
        if point.rise_to(candidate) < (point.noise if too_small_to_see else 0):
            return candidate
    return None
