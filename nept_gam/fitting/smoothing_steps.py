"""Which log λ move, and how far, in one step of the search."""

import numpy as np

from nept_gam.numerics.search import Search, SearchPoint, descent_step, halvings

LONGEST_STEP = 5.0  # a factor of 150 in λ, which takes a term from rough to nearly straight
_LONGEST_ESTIMATED_STEP = 3.0  # estimated slopes judge a step by its two ends alone
_TAIL_STRIDE = 4.0  # times Newton's step, which would take a dozen steps along a tail
# On a tail the curvature is minus the gradient, to within this share, and the gradient is small.
_TAIL_MISMATCH, _TAIL_GRADIENT = 0.15, 0.1


def smoothing_steps(point: SearchPoint, search: Search, is_estimate: bool) -> list[np.ndarray]:
    """The moves to try, in order; none if no λ promises a gain of over the search's tolerance.

    As λ grows the criterion levels off like exp(−rho), so its Hessian is singular at many
    minima. Each λ is therefore judged by its own gradient g and curvature h, as g² / h.
    """
    gradient, hessian, flat = point.gradient, point.hessian, search.tolerance + point.noise
    tails, moving, is_finished = [], [], True
    # A loop, since NumPy takes several times as long over so few numbers.
    each = gradient.tolist(), hessian.diagonal().tolist(), search.is_blocked(point).tolist()
    for j, (slope, curvature, is_blocked) in enumerate(zip(*each, strict=True)):
        size = abs(slope)
        is_tail = abs(slope + curvature) < _TAIL_MISMATCH * size and size < _TAIL_GRADIENT
        is_open = slope * slope > flat * max(curvature, flat)
        # A tail that falls toward smaller λ has a better fit further down, however flat it is here.
        is_open = is_open or (is_tail and slope > 1e-4 * flat and not is_estimate)
        # Where slopes are estimates a move costs new passes, so a λ moves only when it has to.
        if not is_blocked and (is_open or (curvature > 10 * flat and not is_estimate)):
            moving.append(j)
            tails += [j] * is_tail
            is_finished = is_finished and not is_open
    if is_finished:
        return []
    step = np.zeros(len(gradient))
    longest = _LONGEST_ESTIMATED_STEP if is_estimate else search.longest
    among = hessian.take(moving, 0).take(moving, 1)
    step[moving] = descent_step(gradient.take(moving), among, longest)
    if not tails:
        return halvings(step)
    stride = step.copy()
    for j in tails:
        stride[j] = min(max(_TAIL_STRIDE * step[j], -search.longest), search.longest)
    return [stride, *halvings(step)]
