"""Normal errors with one linear predictor for the mean and one for log σ."""

import math
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.families.base import Family, Working
from nept_gam.families.fusing import fused
from nept_gam.families.response import ResponseCheck


@dataclass(frozen=True)
class LocationScale(Family):
    """y ~ N(μ, σ² / w), so a row's deviance is z² + 2 log(σ / least), with z = √w (y − μ) / σ.

    μ and log σ share no information, and the weights leave out the cross term of mean zero.
    `least` is added to each residual in quadrature, or rows that are fitted exactly would weigh
    without limit. The deviance is then positive, in any units.
    """

    least: float

    name = "location_scale"
    links = ("identity",)
    canonical_link = "identity"  # its observed weights are always positive
    scale_known = True
    is_restricted = True

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        """Any number will do."""

    def standardised(self, y: Array, eta: Array, w: Array, backend: Backend) -> tuple[Array, Array]:
        gain = backend.xp.sqrt(w) * backend.xp.exp(-eta[1])
        z = gain * (y - eta[0])
        return z, backend.xp.stack([gain, z])

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return self.working(y, eta, w, backend, True)[0]

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        xp, precision, residuals = backend.xp, backend.xp.exp(-2 * eta[1]), y - eta[0]
        squares = precision * (w * residuals**2 + self.least**2)
        score = xp.stack([w * precision * residuals, squares - 1])
        # With z² + 1 the weight is still 2 on average, and is no less than 1 in any row.
        weights = xp.stack([w * precision, 2 * squares if observed else squares + 1])
        return squares + 2 * (eta[1] - math.log(self.least)), score, weights

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        """Of the scale's weight alone. That of the mean's is in the `restriction`."""
        slopes = backend.xp.zeros((2, 2, len(y)))
        slopes[1, 1] = -2 * self.working(y, eta, w, backend, True)[2][1]
        return slopes

    def restriction(self, eta: Array, leverages: Array, backend: Backend) -> Array:
        """The slope in log σ of the mean's log determinant, which makes REML's score z² + h − 1.

        It also takes the share h from the floor, so a row with a mean of its own rests at `least`.
        """
        floored = self.least**2 * backend.xp.exp(-2 * eta[1])
        return backend.xp.stack([0 * leverages, 2 * leverages * (floored - 1)])
