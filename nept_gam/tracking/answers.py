"""A tracker's forecasts for coded rows, with their intervals."""

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.inference.prediction import mean_band, mean_slope
from nept_gam.model.fitted import Fitted
from nept_gam.tracking import conformal
from nept_gam.tracking.beliefs import Beliefs, Rows
from nept_gam.tracking.experts import Experts
from nept_gam.tracking.filters import TINY
from nept_gam.tracking.plan import Plan

COLUMNS = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper")
_BATCH_ENTRIES = 1 << 20


def answers(
    fitted: Fitted, plan: Plan, beliefs: Beliefs, rows: Rows, horizons: np.ndarray, alpha: float
) -> np.ndarray:
    """The `COLUMNS`, in the first axis."""
    found = np.empty((len(COLUMNS), len(rows)))
    entries = len(plan.drifts) * (rows.terms.shape[1] ** 2 + plan.order + 4 * plan.feature_count)
    for at in range(0, len(rows), size := 1 + _BATCH_ENTRIES // entries):
        some = slice(at, at + size)
        found[:, some] = _answers(fitted, plan, beliefs, rows[some], horizons[some], alpha)
    return found


def as_frame(
    found: np.ndarray, extrapolated: np.ndarray, places: np.ndarray, index: pd.Index
) -> pd.DataFrame:
    """With NaN in the rows that are not among `places`."""
    whole, flags = np.full((len(COLUMNS), len(index)), np.nan), np.zeros(len(index), bool)
    whole[:, places], flags[places] = found, extrapolated
    columns = dict(zip(COLUMNS, whole, strict=True)) | {"extrapolated": flags}
    return pd.DataFrame(columns, index, copy=False)


def _answers(
    fitted: Fitted, plan: Plan, beliefs: Beliefs, rows: Rows, horizons: np.ndarray, alpha: float
) -> list[np.ndarray]:
    family, series, ahead = fitted.family, rows.series[:, None], horizons[:, None]
    rule = beliefs.rules[series, plan.bands(ahead)]
    known = beliefs.residuals, (series, 0 * series), ahead, beliefs.is_known[rows.series]
    experts = Experts.of(fitted, plan, rows, rule, beliefs.states[series], *known)
    mean = rows.mean + rows.sd * experts.mixture[:, 0]
    spread, reach = conformal.reach(plan, beliefs, rows.series, horizons, alpha)
    sd = rows.sd * np.sqrt(experts.variance[:, 0] * spread)

    eta = mean if family.is_linear else family.link(mean, HOST)
    slopes = 1.0 if family.is_linear else np.maximum(np.abs(mean_slope(fitted, eta)), TINY)
    own = np.einsum("skij,si,sj->sk", beliefs.covariances[rows.series], rows.terms, rows.terms)
    own *= ((slopes / rows.sd) ** 2)[:, None]
    own[:, 0] = 0
    own = experts.shares**2 * (own + rows.doubt[:, None])
    own += (1 - experts.shares) * _doubt_of_a_step(fitted, plan)
    apart = (experts.forecasts - experts.mixture[..., None])[:, 0] ** 2
    variances = (rule.weights[:, 0] * (np.concatenate([own, own], 1) + apart)).sum(1)
    errors = np.minimum(rows.sd * np.sqrt(variances), sd * np.minimum(reach / _normal(alpha), 1))
    half = _normal(alpha) * errors / slopes
    sd = np.where(rows.weights > 0, sd, np.where(rows.weights == 0, np.inf, np.nan))
    if family.is_linear:
        return [mean, errors, mean - half, mean + half, mean - reach * sd, mean + reach * sd]
    if family.link.is_unitless:  # or an error as large as the mean would give a band with no end
        half = np.arcsinh(half)
    return [mean, errors, *mean_band(fitted, eta, half), *_ends(fitted, rows, mean, sd, reach)]


def _doubt_of_a_step(fitted: Fitted, plan: Plan) -> float:
    """The coefficients' error that `ar` cannot carry forward, as inputs change from row to row.

    Over the whitened rows it averages edf / n of an innovation's variance.
    """
    if plan.process is None:
        return 0.0
    innovation = float(plan.carrying(np.ones(1, int))[1][0])
    return innovation * float(fitted.posterior.edf.sum()) / fitted.rows.used


def _normal(alpha: float) -> float:
    return -float(special.ndtri(alpha / 2))


def _ends(
    fitted: Fitted, rows: Rows, mean: np.ndarray, sd: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Among the values that the response can take. Rounding inward leaves none of them out."""
    family, skew = fitted.family, conformal.skews(fitted, mean, sd)
    low, high = (mean + sd * conformal.skewed(side * reach, skew) for side in (-1, 1))
    least, most = np.round(family.mean_range, 6)
    low, high = low.clip(least, most), high.clip(least, most)
    if not family.has_likelihood or not (family.is_count or family.has_trials):
        return low, high
    trials = rows.weights if family.has_trials and not family.has_sampling_weights else 1.0
    low, high = np.ceil(low * trials - 1e-9) + 0.0, np.floor(high * trials + 1e-9)
    return np.minimum(low, high) / trials, np.maximum(low, high) / trials
