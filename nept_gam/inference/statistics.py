"""Statistics of the whole fit, which take a visit to the rows."""

from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, PRIOR_WEIGHTS, RESPONSE, WEIGHTS
from nept_gam.design.source import Columns, Source
from nept_gam.design.totals import row_totals
from nept_gam.effects.roles import adapting
from nept_gam.families import Family, Quantile
from nept_gam.inference.prediction import linear_predictor
from nept_gam.model.fitted import Fitted

Totals: TypeAlias = dict[str, float]

_ETA = " eta"
_RHO_PRIOR_PRECISION = 0.1  # keeps a λ that has gone to infinity from counting without limit


@dataclass(frozen=True)
class Statistics:
    llf: float
    aic_df: float  # every estimated parameter, with smoothing selection allowed for
    null_deviance: float
    r_squared: float  # adjusted
    criterion: float  # REML, ML, GCV or UBRE, on mgcv's scale
    response_sums: tuple[float, float]  # to tell whether two models are of the same response
    pinball: float | None = None  # a quantile model's mean loss; r_squared is the share it saves
    share_below: float | None = None

    @property
    def aic(self) -> float:
        return 2 * self.aic_df - 2 * self.llf


def fit_statistics(fitted: Fitted, source: Source, eta: np.ndarray | None = None) -> Statistics:
    """`eta` is the linear predictor, where the rows are in memory and it is known."""
    family, count, edf = fitted.family, fitted.rows.used, float(fitted.posterior.edf.sum())
    if isinstance(family, Quantile):
        return _quantile_statistics(fitted, _totals(fitted, source, eta, family.baseline))
    start = _null_start(family, source)
    totals = _totals(fitted, source, eta, start)

    variance = partial(_variance, totals, count)
    r_squared = 0.0
    if totals["above"] and totals["below"] and variance("centred"):
        unexplained = variance("residual") / max(count - edf, 1e-3)
        r_squared = 1 - unexplained / (variance("centred") / (count - 1))
    gain = _gain_from_correlation(fitted, totals, _likelihood_scale(fitted))
    extra = _terms_df(fitted.scale_part) if fitted.scale_part else float(not family.scale_known)
    extra += len(family.free_parameters)
    extra += 0 if fitted.correlation is None else fitted.correlation.estimated_count
    bare = totals.get("bare", np.nan)
    return Statistics(
        llf=totals.get("llf", np.nan) + gain,
        aic_df=_terms_df(fitted) + extra,
        null_deviance=bare if np.isfinite(bare) else _least_deviance(family, source, start, totals),
        r_squared=r_squared,
        criterion=_criterion(fitted, totals),
        response_sums=(totals["y"], variance("plain") ** 0.5),
    )


def _quantile_statistics(fitted: Fitted, totals: Totals) -> Statistics:
    return Statistics(
        llf=np.nan,
        aic_df=_terms_df(fitted),
        null_deviance=totals["null"],
        r_squared=1 - totals["pinball"] / totals["flat"] if totals["flat"] else 0.0,
        criterion=_criterion(fitted, totals),
        response_sums=(totals["y"], _variance(totals, fitted.rows.used, "plain") ** 0.5),
        pinball=totals["pinball"] / totals["weight"],
        share_below=totals["covered"] / totals["weight"],
    )


def _variance(totals: Totals, count: int, name: str) -> float:
    return max(totals[f"{name} squared"] / count - (totals[name] / count) ** 2, 0.0)


def _terms_df(fitted: Fitted) -> float:
    blocks = fitted.design.effect_blocks
    effects = [fitted.design.blocks[position].effect(None) for position in blocks]
    return corrected_edf(fitted) + sum(adapting(effect).chosen_parameters for effect in effects)


def _totals(fitted: Fitted, source: Source, known: np.ndarray | None, start: float) -> Totals:
    scale = fitted.posterior.criterion_scale
    prior = PRIOR_WEIGHTS if PRIOR_WEIGHTS in source.keys else WEIGHTS
    mean, plain_mean = source.mean(RESPONSE, prior), source.mean(RESPONSE)
    atoms = fitted.design.parametric.terms
    has_constant = any(all(fitted.variable(key).levels for key in term.keys) for term in atoms)

    # Such residuals sum to zero and their squares to the deviance, which saves predicting them.
    is_plain = fitted.family.is_linear and WEIGHTS not in source.keys
    is_saturated = is_plain and fitted.design.has_intercept and known is None

    def with_eta(columns: Columns) -> Columns:
        if known is not None:
            return {_ETA: known}
        return {_ETA: columns[RESPONSE] if is_saturated else linear_predictor(fitted, columns)}

    def summands(chunk: Columns) -> dict[str, np.ndarray]:
        y, eta, weights = chunk[RESPONSE], chunk[_ETA], chunk[WEIGHTS]
        family, roots = fitted.family.on(chunk), np.sqrt(chunk[prior])
        rows = {
            "residual": roots * (y - family.link.inverse(eta, HOST)),
            "centred": roots * (y - mean),
            "plain": y - plain_mean,
        }
        rows |= {f"{name} squared": values**2 for name, values in rows.items()}
        rows |= {"y": y, "above": y > plain_mean, "below": y < plain_mean}
        if family.has_likelihood:
            rows["llf"] = family.loglik(y, eta, weights, _likelihood_scale(fitted), HOST)
        if fitted.method != "gcv":
            rows["loglik"] = family.loglik(y, eta, weights, scale, HOST)
        if isinstance(family, Quantile):
            rows["pinball"] = weights * family.pinball(y - eta)
            rows["flat"] = weights * family.pinball(y - chunk[OFFSET] - start)
            rows |= {"weight": weights, "covered": weights * (y <= eta)}
        if not has_constant:
            rows["bare"] = family.deviance(y, chunk[OFFSET], weights, HOST)
        return rows | _null_working(family, start, chunk)

    totals = row_totals(source, summands, with_eta)
    if is_saturated:
        totals["residual squared"] = deviance = fitted.posterior.deviance
        for name, own in {"llf": _likelihood_scale(fitted), "loglik": scale}.items():
            totals[name] = totals.get(name, np.nan) - deviance / (2 * own)
    return totals


def _gain_from_correlation(fitted: Fitted, totals: Totals, scale: float) -> float:
    """The log-likelihood, less that of independent errors with the same scale."""
    if fitted.correlation is None:
        return 0.0
    saved = totals["residual squared"] - fitted.posterior.deviance
    return (saved / scale - fitted.correlation.log_determinant) / 2


def _likelihood_scale(fitted: Fitted) -> float:
    posterior = fitted.posterior
    if fitted.family.name == "gaussian":
        return posterior.deviance / fitted.rows.used or posterior.scale
    return posterior.scale if fitted.method == "gcv" else posterior.criterion_scale


def corrected_edf(fitted: Fitted) -> float:
    """Degrees of freedom that allow for the uncertainty in λ (Wood, Pya and Säfken, 2016)."""
    posterior = fitted.posterior
    edf = float(posterior.edf.sum())
    if fitted.method == "gcv" or not posterior.chosen.any():
        return edf
    through_mean = np.sum(posterior.rho_covariance() * posterior.rho_information)
    # The covariance's root moves with rho too. The symmetric root needs no order of columns.
    spread = posterior.rho_spread(fitted.design.penalty_diagonals()) / 4
    through_spread = np.sum(posterior.rho_covariance(_RHO_PRIOR_PRECISION) * spread)
    corrected = edf + through_mean / posterior.scale + through_spread
    return float(max(min(corrected, posterior.reference_df), edf))


def _criterion(fitted: Fitted, totals: Totals) -> float:
    posterior, count, edf = fitted.posterior, fitted.rows.used, float(fitted.posterior.edf.sum())
    if fitted.method == "gcv":
        if fitted.family.scale_known:
            return (posterior.deviance + 2 * edf) / count - 1
        return count * posterior.deviance / max(count - edf, 1e-3) ** 2
    value = sum(_complexity(part) for part in (fitted, fitted.scale_part) if part is not None)
    value -= 2 * _gain_from_correlation(fitted, totals, posterior.criterion_scale)
    return float(value / 2 - totals["loglik"])


def _complexity(fitted: Fitted) -> float:
    """Twice what the coefficients add to the criterion."""
    posterior, scale = fitted.posterior, fitted.posterior.criterion_scale
    value = posterior.roughness / scale + posterior.log_determinant_ratio
    if fitted.method == "reml":
        value -= (posterior.penalty == 0).sum() * np.log(2 * np.pi * scale)
        # The determinant is of the parametric columns as written, not as scaled inside.
        scales = fitted.design.parametric.to_user.diagonal()[fitted.design.parametric_columns]
        value -= 2 * np.log(scales).sum()
    return float(value)


def _null_start(family: Family, source: Source) -> float:
    """The constant to add to the offset. With no offset it is the best one, in most families."""
    mean = np.full(1, source.mean(RESPONSE, WEIGHTS))
    with np.errstate(all="ignore"):
        if not np.isfinite(eta := family.link(mean, HOST)[0]):
            eta = family.start(mean, np.ones(1), mean[0], HOST)[0]
    return float(eta) - (source.mean(OFFSET) if OFFSET in source.keys else 0.0)


def _null_working(family: Family, constant: float, chunk: Columns) -> dict[str, np.ndarray]:
    rows = family.working(chunk[RESPONSE], chunk[OFFSET] + constant, chunk[WEIGHTS], HOST, False)
    return dict(zip(("null", "score", "information"), rows, strict=True))


def _least_deviance(family: Family, source: Source, constant: float, totals: Totals) -> float:
    """Over constants added to the offset, by damped Fisher scoring from the `totals` at one."""
    best, step, pull = np.inf, 0.0, 0.0
    for _ in range(100):
        if totals["null"] <= best:
            constant, best = constant + step, totals["null"]
            step = totals["score"] / (totals["information"] or np.inf)
            pull = abs(totals["score"])
        else:
            step /= 2
        if not abs(step) * pull > 1e-10 * best:
            break
        totals = row_totals(source, partial(_null_working, family, constant + step))
    return best
