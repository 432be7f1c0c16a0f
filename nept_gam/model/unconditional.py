"""What the uncertainty in λ adds to the covariance (Wood, Pya and Säfken, 2016)."""

import numpy as np

from nept_gam.model.adjustment import Adjustment
from nept_gam.model.posterior import RHO_PRIOR_PRECISION, rho_covariance
from nept_gam.model.whole import Whole

_MOST_VARIANCE = 50.0  # of a log λ; two errors then span all the values that change a fit


def for_chosen_lambdas(whole: Whole) -> Adjustment:
    """β moves with rho = log λ, and so does the root of A, by −A E / 2 for the penalty E."""
    point, inverse = whole.optimum.point, whole.unscaled.inverse
    if not (count := len(point.rho)):
        return Adjustment("unconditional", np.zeros_like(inverse))
    slopes, scaled = point.beta_slopes[: len(inverse)], point.scaled[:, : len(inverse)]
    variances, axes = np.linalg.eigh(rho_covariance(whole.rho_hessian))
    plain = ((axes * variances.clip(0, _MOST_VARIANCE)) @ axes.T)[:count, :count]
    bounded = rho_covariance(whole.rho_hessian, RHO_PRIOR_PRECISION)[:count, :count]
    excess = slopes @ plain @ slopes.T / whole.scale
    excess += inverse @ (scaled.T @ bounded @ scaled * inverse) @ inverse / 4
    return Adjustment("unconditional", (excess + excess.T) / 2)
