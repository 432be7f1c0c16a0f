"""Smoothing parameters read as variances."""

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.inference.significance import check_alpha
from nept_gam.model.fitted import Fitted


def variance_components(fitted: Fitted, alpha: float) -> pd.DataFrame:
    check_alpha(alpha)
    design, posterior = fitted.design, fitted.posterior
    diagonals, chosen = design.penalty_diagonals(), posterior.chosen
    # A multiple of the identity gives the variance of the coefficients themselves.
    sizes = [row.max() if len(np.unique(row[row > 0])) == 1 else 1.0 for row in diagonals]
    with np.errstate(divide="ignore"):
        variances = posterior.criterion_scale / np.r_[posterior.lambdas * sizes, 1]
    # log variance = log scale - rho, and the estimate of the scale moves with rho.
    slopes = -np.eye(len(chosen) + 1)[:, np.flatnonzero(chosen)]
    spread = np.zeros(len(variances))
    if posterior.scale_rows is not None:
        pulls = posterior.lambdas[chosen] * (diagonals[chosen] @ posterior.mode**2)
        slopes += pulls / (posterior.scale_rows * posterior.criterion_scale)
        spread += 2 * fitted.gamma / posterior.scale_rows
    spread += np.einsum("ij,jk,ik->i", slopes, posterior.rho_covariance(1e-8), slopes)
    reach = np.minimum(-special.ndtri(alpha / 2) * np.sqrt(spread) / 2, 300)
    if fitted.method == "gcv":
        reach[:] = np.nan  # its curvature is not that of a likelihood
    sd = np.sqrt(variances)
    table = pd.DataFrame(
        {
            "variance": variances,
            "sd": sd,
            "lower": sd * np.exp(-reach),
            "upper": sd * np.exp(reach),
        },
        [*(label for term in design.terms for label in term.penalty_labels), "scale"],
    )
    table = table.iloc[[*design.penalty_leaders, -1]].set_axis(table.index)
    table = table.iloc[[*design.listed_penalties, -1]]
    return table.iloc[:-1] if fitted.family.scale_known or fitted.scale_part else table
