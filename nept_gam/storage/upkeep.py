"""Checks on what a loaded model keeps for `update`, and from `calibrate`."""

import numpy as np

from nept_gam.model.fitted import Fitted
from nept_gam.model.tally import SUMS


def upkeep_fault(fitted: Fitted) -> str:
    """The part that does not fit, or nothing."""
    shape, held = (fitted.design.size,), len(fitted.posterior.unscaled.inverse)
    if (kept := fitted.posterior.kept) is not None:
        fits = all(each is None or each.shape == shape for each in (kept.force, kept.tilt))
        if (wide := kept.wide) is not None:
            count, tiers = shape[0] - held, wide.tiers
            fits &= (wide.across.shape, wide.within.shape) == ((held, count), (count, count))
            fits &= tiers.shape == (count,) and tiers.dtype.kind == "i"
            fits &= 0 <= tiers.min() <= tiers.max() < count
            fits &= wide.mixing is None or wide.mixing.shape[::2] == (2, count)
        if not fits:
            return "the sums of the rows"
    if (tally := fitted.tally) is not None:
        peak, family = tally.peak, fitted.family
        size = len(family.free_parameters) + (not family.scale_known)
        fits = tally.sums.keys() == set(SUMS) and tally.residual_slopes.shape == shape
        fits &= peak.centre.shape == peak.gradient.shape == (size,) == peak.hessian.shape[1:]
        fits &= all(ends.shape == (2,) for ends in tally.ranges.values())
        if not (fits and 0 < tally.count < np.inf):
            return "the sums of the rows"
    if (scores := fitted.conformal) is not None:
        for tail in (scores.lower, scores.upper):
            fits = tail.scores.shape == tail.counts.shape == (tail.counts.size,)
            if not (fits and (tail.counts > 0).all() and 0 < tail.counts.sum() == scores.count):
                return "the calibration"
    return ""
