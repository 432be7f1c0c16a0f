"""Statistics of the whole fit, which take a visit to the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, PRIOR_WEIGHTS, RESPONSE, WEIGHTS
from nept_gam.design.source import Columns, Source
from nept_gam.design.totals import row_totals
from nept_gam.effects.roles import adapting
from nept_gam.families import Family
from nept_gam.families.pinball import pinball_loss
from nept_gam.inference.prediction import linear_predictor
from nept_gam.model.fitted import Fitted
from nept_gam.model.posterior import RHO_PRIOR_PRECISION, Posterior
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.search import Search, SearchPoint

Totals: TypeAlias = dict[str, float]
NullRows: TypeAlias = Callable[[np.ndarray, Columns], dict[str, np.ndarray]]
"""From a constant for each predictor, and a chunk: its deviance, scores and information."""

_ETA = " eta"

# The search for the null model.
_TOLERANCE = 5e-11  # as a share of its deviance, which is then right to ten digits
_MOST_STEPS = 100  # a far start on a log scale comes back by only 1 a step
_LONGEST_STEP = 5.0  # on such a scale, where a Newton step from below overshoots exponentially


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
    start = _null_start(fitted.family, source)
    totals = _totals(fitted, source, eta, start)
    if fitted.family.quantile_level:
        return _quantile_statistics(fitted, totals)
    if not np.isfinite(null := totals.get("bare", np.nan)):
        null = null_model(fitted.family, source, totals)[0]
    return statistics_from(fitted, totals, null, fitted.rows.used)


def statistics_from(fitted: Fitted, totals: Totals, null: float, count: float) -> Statistics:
    """From sums over `count` rows, and their `null` deviance."""
    family, edf = fitted.family, float(fitted.posterior.edf.sum())
    variance = partial(_variance, totals, count)
    r_squared = 0.0
    if totals["above"] and totals["below"] and variance("centred"):
        unexplained = variance("residual") / max(count - edf, 1e-3)
        r_squared = 1 - unexplained / (variance("centred") / (count - 1))
    gain = _gain_from_correlation(fitted, totals, likelihood_scale(fitted))
    extra = terms_df(fitted.scale_part) if fitted.scale_part else float(not family.scale_known)
    extra += len(family.free_parameters)
    extra += 0 if fitted.correlation is None else fitted.correlation.estimated_count
    return Statistics(
        llf=np.nan if fitted.has_working_correlation else totals.get("llf", np.nan) + gain,
        aic_df=terms_df(fitted) + extra,
        null_deviance=null,
        r_squared=r_squared,
        criterion=criterion_of(fitted, totals),
        response_sums=(totals["y"], variance("plain") ** 0.5),
    )


def _quantile_statistics(fitted: Fitted, totals: Totals) -> Statistics:
    return Statistics(
        llf=np.nan,
        aic_df=terms_df(fitted),
        null_deviance=totals["null"],
        r_squared=1 - totals["pinball"] / totals["flat"] if totals["flat"] else 0.0,
        criterion=criterion_of(fitted, totals),
        response_sums=(totals["y"], _variance(totals, fitted.rows.used, "plain") ** 0.5),
        pinball=totals["pinball"] / totals["weight"],
        share_below=totals["covered"] / totals["weight"],
    )


def _variance(totals: Totals, count: float, name: str) -> float:
    return max(totals[f"{name} squared"] / count - (totals[name] / count) ** 2, 0.0)


def terms_df(fitted: Fitted) -> float:
    return corrected_edf(fitted) + chosen_parameters(fitted)


def chosen_parameters(fitted: Fitted) -> float:
    blocks = fitted.design.effect_blocks
    effects = [fitted.design.blocks[position].effect(None) for position in blocks]
    return sum(adapting(effect).chosen_parameters for effect in effects)


def _totals(fitted: Fitted, source: Source, known: np.ndarray | None, start: float) -> Totals:
    """Sums over the observations, from one pass. `start` is the null model's first constant."""
    scale = fitted.posterior.criterion_scale
    prior = PRIOR_WEIGHTS if PRIOR_WEIGHTS in source.keys else WEIGHTS
    mean, plain_mean = source.mean(RESPONSE, prior), source.mean(RESPONSE)
    is_bare = not has_constant(fitted)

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
            rows["llf"] = family.loglik(y, eta, weights, likelihood_scale(fitted), HOST)
        if fitted.method != "gcv":
            rows["loglik"] = family.loglik(y, eta, weights, scale, HOST)
        if fitted.correlation is not None:
            rows["unwhitened"] = family.deviance(y, eta, weights, HOST)
        if tau := family.quantile_level:
            rows["pinball"] = weights * pinball_loss(y - eta, tau)
            rows["flat"] = weights * pinball_loss(y - chunk[OFFSET] - start, tau)
            rows |= {"weight": weights, "covered": weights * (y <= eta)}
        if is_bare:
            rows["bare"] = family.deviance(y, chunk[OFFSET], weights, HOST)
        return rows | _null_working(family, np.array([start]), chunk)

    totals = row_totals(source, summands, with_eta)
    if is_saturated:
        totals["residual squared"] = totals["unwhitened"] = deviance = fitted.posterior.deviance
        for name, own in {"llf": likelihood_scale(fitted), "loglik": scale}.items():
            totals[name] = totals.get(name, np.nan) - deviance / (2 * own)
    return totals


def _gain_from_correlation(fitted: Fitted, totals: Totals, scale: float) -> float:
    """The log-likelihood, less that of independent errors with the same variances:

        ½ ((e'e − e'R⁻¹e) / φ − log|R|),

    for residuals e, each times the root of its weight, whose correlation matrix is R.
    """
    if fitted.correlation is None:
        return 0.0
    saved = totals["unwhitened"] - fitted.posterior.deviance
    return (saved / scale - fitted.correlation.log_determinant) / 2


def likelihood_scale(fitted: Fitted) -> float:
    """The scale at which `llf` is taken: the likeliest one, where that is known."""
    posterior = fitted.posterior
    if fitted.family.is_normal:
        return posterior.deviance / fitted.rows.used or posterior.scale
    return posterior.scale if fitted.method == "gcv" else posterior.criterion_scale


def corrected_edf(fitted: Fitted) -> float:
    if fitted.method == "gcv":
        return float(fitted.posterior.edf.sum())
    return corrected_df(fitted.posterior, fitted.design.penalty_diagonals())


def corrected_df(posterior: Posterior, diagonals: np.ndarray) -> float:
    """Degrees of freedom that allow for the uncertainty in λ (Wood, Pya and Säfken, 2016)."""
    edf = float(posterior.edf.sum())
    if not posterior.chosen.any():
        return edf
    through_mean = np.sum(posterior.rho_covariance() * posterior.rho_information)
    # The covariance's root moves with rho too. The symmetric root needs no order of columns.
    spread = posterior.rho_spread(diagonals) / 4
    covariance = posterior.rho_covariance(RHO_PRIOR_PRECISION)
    through_spread = np.sum(covariance[: len(spread), : len(spread)] * spread)
    corrected = edf + through_mean / posterior.scale + through_spread
    return float(max(min(corrected, posterior.reference_df), edf))


def criterion_of(fitted: Fitted, totals: Totals) -> float:
    """UBRE or GCV, or minus the log marginal likelihood with all its constants."""
    posterior, count, edf = fitted.posterior, fitted.rows.used, float(fitted.posterior.edf.sum())
    gamma = fitted.gamma
    if fitted.has_working_correlation:
        return np.nan
    if fitted.method == "gcv":
        if fitted.family.scale_known:
            return (posterior.deviance + 2 * gamma * edf) / count - 1
        return count * posterior.deviance / max(count - gamma * edf, 1e-3) ** 2
    parts = [part for part in (fitted, fitted.scale_part) if part is not None]
    loglik = totals["loglik"] + _gain_from_correlation(fitted, totals, posterior.criterion_scale)
    roughness = sum(part.posterior.roughness / part.posterior.criterion_scale for part in parts)
    return float(marginal_cost((roughness - 2 * loglik) / gamma, sum(map(_log_ratio, parts))))


def _log_ratio(fitted: Fitted) -> float:
    return fitted.posterior.log_determinant_ratio + flat_prior_terms(fitted)


def flat_prior_terms(fitted: Fitted) -> float:
    """What the flat prior of the unpenalised columns adds to log|X'WX + S| − log|S|."""
    posterior, design = fitted.posterior, fitted.design
    if fitted.method != "reml":
        return 0.0
    variance = posterior.criterion_scale / fitted.gamma
    nullity = (posterior.penalty == 0).sum() + len(posterior.unscaled.coupling.free)
    flat = nullity * np.log(2 * np.pi * variance)
    # The determinant is of the parametric columns as written, not as scaled inside.
    scales = design.parametric.to_user.diagonal()[design.parametric_columns]
    return float(-flat - 2 * np.log(scales).sum())


def has_constant(fitted: Fitted) -> bool:
    """Whether its null model has one, or only the offset."""
    atoms = fitted.design.parametric.terms
    return any(all(fitted.variable(key).levels for key in term.keys) for term in atoms)


def null_model(family: Family, source: Source, totals: Totals | None = None) -> tuple[float, float]:
    """The least deviance of a constant added to the offset, and that constant."""
    longest = _LONGEST_STEP if family.link.is_unitless else 1e100
    start = np.array([_null_start(family, source)])
    deviance, best = least_deviance(partial(_null_working, family), source, start, longest, totals)
    return deviance, float(best[0])


def _null_start(family: Family, source: Source) -> float:
    """The constant to add to the offset. With no offset it is the best one, in most families."""
    if family.best_constant is not None:
        return family.best_constant
    mean = np.full(1, source.mean(RESPONSE, WEIGHTS))
    with np.errstate(all="ignore"):
        if not np.isfinite(eta := family.link(mean, HOST)[0]):
            eta = family.start(mean, np.ones(1), mean[0], HOST)[0]
    return float(eta) - (source.mean(OFFSET) if OFFSET in source.keys else 0.0)


def _null_working(family: Family, constants: np.ndarray, chunk: Columns) -> dict[str, np.ndarray]:
    eta = chunk[OFFSET] + constants[0]
    rows = family.on(chunk).working(chunk[RESPONSE], eta, chunk[WEIGHTS], HOST, False)
    return dict(zip(("null", "score 0", "information 0 0"), rows, strict=True))


@dataclass
class _ConstantModel(SearchPoint):
    """Half the deviance of a constant added to each offset, with Fisher's Hessian."""

    rows: NullRows
    source: Source
    position: np.ndarray
    totals: Totals

    @property
    def value(self) -> float:
        return self.totals["null"] / 2

    @property
    def gradient(self) -> np.ndarray:
        return np.array([-self.totals[f"score {k}"] for k in range(len(self.position))])

    @property
    def hessian(self) -> np.ndarray:
        every, totals = range(len(self.position)), self.totals
        return np.array(
            [[totals[f"information {min(j, k)} {max(j, k)}"] for k in every] for j in every]
        )

    @property
    def noise(self) -> float:
        return _TOLERANCE * self.value

    def moved(self, position: np.ndarray) -> Self:
        totals = row_totals(self.source, partial(self.rows, position))
        return replace(self, position=position, totals=totals)


def least_deviance(
    rows: NullRows,
    source: Source,
    constants: np.ndarray,
    longest: float,
    totals: Totals | None = None,
) -> tuple[float, np.ndarray]:
    """With the constants added to the offsets that give it. `totals` are any of the first ones."""
    totals = totals or row_totals(source, partial(rows, constants))
    start = _ConstantModel(rows, source, constants, totals)
    best = Search(0.0, _MOST_STEPS, longest).run(start).point
    return 2 * best.value, best.position
