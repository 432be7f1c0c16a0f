"""Each filter's forecasts from an origin: with the model's `ar`, and with a learned correction."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.inference.forecast import within_means
from nept_gam.model.fitted import Fitted
from nept_gam.tracking.beliefs import Rows, Rule
from nept_gam.tracking.filters import mean_edges, means, variance_ratios
from nept_gam.tracking.plan import Plan


@dataclass(frozen=True, eq=False)
class Experts:
    """By row and then by origin. Forecasts are less the frozen mean, over sd."""

    features: np.ndarray  # (filters, features): earlier residuals, and what `ar` makes of them
    forecasts: np.ndarray  # (experts,)
    mixture: np.ndarray
    shares: np.ndarray  # of the errors' variance that `ar` leaves
    variance: np.ndarray  # of the mixture's error, as the model would have it

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        plan: Plan,
        rows: Rows,
        rule: Rule,
        states: np.ndarray,
        residuals: np.ndarray,
        places: tuple[np.ndarray, np.ndarray],
        horizons: np.ndarray,
        is_known: np.ndarray,
    ) -> Self:
        """`places` are each origin's series and age among the `residuals`."""
        series, ages = places[0][..., None], places[1][..., None]
        frozen, sd = rows.mean[:, None, None], rows.sd[:, None, None]
        shifts = np.einsum("sgkd,sd->sgk", states, rows.terms)
        own = means(fitted, rows.eta[:, None, None] + shifts)
        plain = (own - frozen) / sd
        features = residuals[
            series[..., None], (ages + plan.ages(horizons))[..., None, :], plan.sources
        ]
        shares = variance = np.ones(horizons.shape)
        if plan.process is not None:
            weights, shares = plan.carrying(horizons)
            carried = weights[..., None, :] @ residuals[series, ages + np.arange(plan.order)]
            carried, shares = carried[..., 0, :], np.where(is_known[:, None], shares, 1)
            variance = shares * plan.widening.take(horizons - 1, mode="clip")
            # An input's immediate effect gives way to its lasting one as the past is forgotten.
            immediate = (1 - shares) * (carried[..., -1] - rows.lasting[:, None])
            carried = carried[..., : len(plan.drifts)] + immediate[..., None]
            plain, features = plain + carried, np.concatenate([features, carried[..., None]], -1)
        corrected = plain + np.einsum("...i,...i->...", rule.coefficients, features)
        forecasts = np.concatenate([plain, corrected], -1)
        if not fitted.family.is_linear:
            wanted, own = frozen + sd * forecasts, np.concatenate([own, own], -1)
            forecasts = (
                within_means(mean_edges(fitted), wanted, own, variance[..., None]) - frozen
            ) / sd
        mixture = np.einsum("...i,...i->...", rule.weights, forecasts)
        ratios = variance_ratios(fitted, frozen[..., 0] + sd[..., 0] * mixture, frozen[..., 0])
        variance = (variance + shares**2 * rows.doubt[:, None]) * ratios
        return cls(features, forecasts, mixture, shares, variance)
