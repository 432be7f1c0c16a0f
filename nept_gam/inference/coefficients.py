"""The uncertainty of the coefficients as they are reported."""

import numpy as np

from nept_gam.design.width import MOST_DENSE_COEFFICIENTS
from nept_gam.errors import ArgumentError
from nept_gam.inference import significance
from nept_gam.model.fitted import Fitted


def variances(fitted: Fitted) -> np.ndarray:
    to_user, posterior = fitted.design.to_user, fitted.posterior
    variances = to_user.power(2) @ posterior.covariance.diagonal()
    mixed = np.flatnonzero(np.diff(to_user.indptr) > 1)
    rows = to_user[mixed]
    variances[mixed] = rows.multiply(significance.times_covariance(posterior, rows)).sum(axis=1)
    return variances


def covariance(fitted: Fitted) -> np.ndarray:
    to_user, covariance = fitted.design.to_user, fitted.posterior.covariance
    if not isinstance(covariance, np.ndarray):
        if len(covariance) > MOST_DENSE_COEFFICIENTS:
            raise ArgumentError(
                f"The covariance of {len(covariance):,} coefficients is too large to form; the "
                f"limit is {MOST_DENSE_COEFFICIENTS:,}. Use bse, get_prediction or contrast."
            )
        covariance = covariance.toarray()
    return to_user @ (to_user @ covariance).T
