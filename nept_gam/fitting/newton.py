"""Newton's method for the smoothing parameters, within bounds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from nept_gam.fitting.criteria import Criterion, Point

MOST_STEPS = 200
_LONGEST_STEP = 5.0
_AT_A_BOUND = 1e-4  # a start from an earlier fit misses by a little, and rounding hides that step
_CLEARLY_LOWER = 0.1
_DEEPEST_SCAN = 30.0  # in log λ; rounding hides the eigenvalues that a smaller λ would free
_MOST_SCANNED = 300  # columns; more come with random groups or a network, whose λ has one basin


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


def better_basin(point: Point) -> Point | None:
    """A lower point in another basin of some λ, if a scan of each over its whole range finds one.

    A term that Newton's method left flat or smooth may fit far better with a much smaller λ.
    """
    # The weights' slopes hold near the point alone, so they have no say in so long a move.
    criterion, value = point.criterion, point.value
    if criterion.tilt is not None:
        value -= float(criterion.tilt @ point.step) / 2
        criterion = replace(criterion, tilt=None)
    for rho in chain(_scanned(point), _restarted(point)):
        other = criterion.at(rho)
        if other is not None and other.value < value - _CLEARLY_LOWER - point.noise:
            return other
    return None


def _scanned(point: Point) -> Iterator[np.ndarray]:
    scans = [(j, *_scan(point, j)) for j in range(len(point.rho))]
    for j, gain, shift in sorted(scans, key=lambda scan: -scan[1]):
        if gain > _CLEARLY_LOWER + point.noise:
            yield point.rho + shift * (np.arange(len(scans)) == j)


def _restarted(point: Point) -> Iterator[np.ndarray]:
    """A flat tensor product may gain only if the λ of all its margins fall together."""
    is_flat = np.diag(point.slopes.hessian) < 0.01 if len(point.rho) > 1 else np.zeros(1, bool)
    if is_flat.sum() < 2 or point.factor.is_stochastic:
        return
    acts, criterion = (point.scaled > 0) * 1.0, point.criterion
    for group in np.unique(acts @ acts.T > 0, axis=0):
        if group.sum() > 1 and is_flat[group].all():
            neutral = criterion.penalty.start(criterion.working.gram.diagonal)
            yield from (np.where(group, neutral + raised, point.rho) for raised in (0, 2))


def _scan(point: Point, j: int) -> tuple[float, float]:
    """The most that REML falls as λ_j alone is lowered, and the change in log λ_j that does it.

    With E its penalty, let f be the eigenvalues of E^½ A (H - E) E^-½, and c the parts of E^½ β
    along their vectors. If λ_j is multiplied by t, |H| is multiplied by Π (f + t (1 - f)) and the
    penalised deviance changes by Σ c² (t - 1) / (f + t (1 - f)).
    """
    criterion, own = point.criterion, np.flatnonzero(point.scaled[j])
    if len(own) > _MOST_SCANNED or own[-1] >= len(point.leading.gram):
        return 0.0, 0.0
    gram, rows = point.leading.gram, point.leading.inverse[own]
    penalty = point.scaled[j, own]
    others = criterion.penalty.fixed_diagonal[own] + np.delete(point.scaled[:, own], j, 0).sum(0)
    roots = np.sqrt(penalty)
    freedom = (rows @ gram[:, own] + rows[:, own] * others) * (roots[:, None] / roots)
    shares, vectors = np.linalg.eigh((freedom + freedom.T) / 2)
    shares = shares.clip(0, 1)
    shifts = np.arange(-1.0, -_DEEPEST_SCAN, -0.5)
    times = np.exp(shifts)[:, None]
    growth = shares + times * (1 - shares)
    misfit = (times - 1) / growth @ (roots * point.beta[own] @ vectors) ** 2
    if criterion.scale_rows is not None:
        share = np.maximum(misfit / point.penalised_deviance, 1e-12 - 1)
        misfit = criterion.scale_rows * np.log1p(share)
    prior = np.log((others + times * penalty) / (others + penalty)).sum(axis=1)
    rise = (misfit + np.log(growth).sum(axis=1) - prior) / 2
    return -float(rise.min()), float(shifts[np.argmin(rise)])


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
