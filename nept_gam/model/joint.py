"""What ties together the fits of a family's several linear predictors."""

from dataclasses import dataclass, field

import numpy as np

from nept_gam.families.joint import JointFamily
from nept_gam.model.fitted import Fitted
from nept_gam.solvers.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Joint:
    family: JointFamily
    covariance: Covariance  # of all the coefficients, in the order of `JointDesign`
    log_determinant_ratio: float
    # Given β, a family's free parameters have moved by these slopes, and have the covariance R R'.
    parameter_slopes: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    parameter_root: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    # With the family's `mixing`, the covariance is that of the contrasts. New rows are then tamed
    # as for a typical one, and the total edf, AIC's df and the roughness are no sums of the parts'.
    typical: Fitted | None = None
    totals: tuple[float, float, float] | None = None

    def variances(self, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Of functions with those gradients in β, and those `slopes` in the free parameters."""
        if not self.parameter_root.size:
            return self.covariance.variances(rows).clip(0)
        through = self.covariance.variances(rows + slopes @ self.parameter_slopes).clip(0)
        return through + ((slopes @ self.parameter_root) ** 2).sum(axis=1)
