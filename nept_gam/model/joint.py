"""What ties together the fits of a family's several linear predictors."""

from dataclasses import dataclass

from nept_gam.families.joint import JointFamily
from nept_gam.solvers.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Joint:
    family: JointFamily
    covariance: Covariance  # of all the coefficients, in the order of `JointDesign`
    log_determinant_ratio: float
