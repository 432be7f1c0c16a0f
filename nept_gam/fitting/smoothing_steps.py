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
    curvature, sizes = np.diag(hessian), np.abs(gradient)
    tails = (np.abs(gradient + curvature) < _TAIL_MISMATCH * sizes) & (sizes < _TAIL_GRADIENT)
    unfinished = gradient**2 > flat * np.maximum(curvature, flat)
    # A tail that falls toward smaller λ has a better fit further down, however flat it is here.
    unfinished |= tails & (gradient > 1e-4 * flat) & (not is_estimate)
    free = ~search.is_blocked(point)
    if not (unfinished & free).any():
        return []
    # Where slopes are estimates a move costs new passes, so a λ moves only when it has to.
    moving = free & (unfinished | ((curvature > 10 * flat) & (not is_estimate)))
    step, longest = np.zeros(len(free)), _LONGEST_ESTIMATED_STEP if is_estimate else search.longest
    step[moving] = descent_step(gradient[moving], hessian[np.ix_(moving, moving)], longest)
    if not (tails & moving).any():
        return halvings(step)
    stride = np.clip(_TAIL_STRIDE * step, -search.longest, search.longest)
    return [np.where(tails, stride, step), *halvings(step)]
