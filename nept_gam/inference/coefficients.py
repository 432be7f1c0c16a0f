"""The uncertainty of the coefficients as they are reported."""

import numpy as np

from nept_gam.design.width import MOST_DENSE_COEFFICIENTS
from nept_gam.errors import ArgumentError
from nept_gam.model.fitted import Fitted


def variances(fitted: Fitted) -> np.ndarray:
    return fitted.posterior.covariance.variances(fitted.design.to_user)


def covariance(fitted: Fitted) -> np.ndarray:
    to_user, covariance, size = (
        fitted.design.to_user,
        fitted.posterior.covariance,
        fitted.design.size,
    )
    if size > max(MOST_DENSE_COEFFICIENTS, len(covariance.inverse)):
        raise ArgumentError(
            f"The covariance of {size:,} coefficients is too large to form; the "
            f"limit is {MOST_DENSE_COEFFICIENTS:,}. Use bse, get_prediction or contrast."
        )
    return covariance.of(to_user)
