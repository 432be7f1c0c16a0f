"""The uncertainty of the coefficients as they are reported."""

import numpy as np

from nept_gam.design.width import MOST_DENSE_COEFFICIENTS
from nept_gam.errors import ArgumentError
from nept_gam.model.fitted import Fitted
from nept_gam.solvers.covariance import Covariance


def variances(fitted: Fitted) -> np.ndarray:
    """Most reported coefficients are one of the solver's, and need only the diagonal."""
    to_user, covariance = fitted.design.to_user, fitted.posterior.covariance
    variances = to_user.power(2) @ covariance.diagonal()
    mixed = np.flatnonzero(np.diff(to_user.indptr) > 1)
    variances[mixed] = covariance.variances(to_user[mixed])
    return variances


def covariance(fitted: Fitted) -> np.ndarray:
    check_covariance_size(covariance := fitted.posterior.covariance)
    return covariance.of(fitted.design.to_user)


def check_covariance_size(covariance: Covariance) -> None:
    if (size := len(covariance.penalty)) > max(MOST_DENSE_COEFFICIENTS, len(covariance.inverse)):
        raise ArgumentError(
            f"The covariance of {size:,} coefficients is too large to form; the "
            f"limit is {MOST_DENSE_COEFFICIENTS:,}. Use bse, get_prediction or contrast."
        )
