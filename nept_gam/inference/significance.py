"""The tests of a summary: of parametric coefficients, of whole terms, and of each effect."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import lapack, solve_triangular

from nept_gam.design.departures import is_departure
from nept_gam.design.terms import Term
from nept_gam.effects.roles import adapting, grouping
from nept_gam.errors import ArgumentError
from nept_gam.inference.score_test import score_test
from nept_gam.inference.variance_ratio import VarianceRatio
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.chisquare import weighted_tail

Test: TypeAlias = tuple[float, float, float]
"""Its reference degrees of freedom, its statistic as a chi-squared, and its p-value."""


def residual_df(fitted: Fitted) -> float | None:
    """The degrees of freedom of the scale; None where it is known."""
    if fitted.family.scale_known:
        return None
    return max(fitted.rows.used - float(fitted.posterior.edf.sum()), 1.0)


def check_alpha(alpha: float) -> None:
    if isinstance(alpha, bool) or not isinstance(alpha, float | np.floating) or not 0 < alpha < 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")


def critical_value(fitted: Fitted, alpha: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    check_alpha(alpha)
    df = residual_df(fitted)
    return -float(special.ndtri(alpha / 2) if df is None else special.stdtrit(df, alpha / 2))


def two_sided(fitted: Fitted, statistic: np.ndarray) -> np.ndarray:
    df = residual_df(fitted)
    return 2 * (special.ndtr(-abs(statistic)) if df is None else special.stdtr(df, -abs(statistic)))


def term_edf(fitted: Fitted, term: Term) -> float:
    return float(fitted.posterior.edf[fitted.design.fitted_columns(term)].sum())


def parametric_table(fitted: Fitted, estimates: pd.Series, errors: pd.Series) -> pd.DataFrame:
    count = sum(len(term.names) for term in fitted.design.parametric.terms)
    table = pd.DataFrame({"estimate": estimates[:count], "se": errors[:count]})
    table["statistic"] = table.estimate / table.se
    table["p_value"] = two_sided(fitted, table.statistic.to_numpy())
    return table


def joint_table(fitted: Fitted) -> pd.DataFrame:
    """A Wald test that all of a parametric term's coefficients are zero, given the other terms."""
    design, posterior, rows = fitted.design, fitted.posterior, {}
    to_user, scale_df = design.to_user[design.parametric_columns], residual_df(fitted)
    for term in design.terms:
        if term.is_smooth or not term.block or not term.count:
            continue
        own = to_user[design.spans[term]]
        statistic, df = _standardised_square(own @ posterior.beta, posterior.covariance.of(own))
        shown = statistic if scale_df is None else statistic / df
        rows[term.label] = df, shown, chi_squared_tail(statistic, df, scale_df)
    return pd.DataFrame(list(rows.values()), list(rows), ["df", "statistic", "p_value"], float)


def _standardised_square(values: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """values' covariance⁻¹ values, over the directions that rounding has left, and their number."""
    sizes = np.sqrt(np.diag(covariance))
    lower, order, rank, _ = lapack.dpstrf(covariance / np.outer(sizes, sizes), lower=True)
    z = solve_triangular(lower[:rank, :rank], (values / sizes)[order[:rank] - 1], lower=True)
    return float(z @ z), rank


def chi_squared_tail(statistic: float, df: float, scale_df: float | None) -> float:
    """Where the scale in the statistic is an estimate, the tail is that of F."""
    if scale_df is None:
        return float(special.chdtrc(df, statistic))
    return float(special.fdtrc(df, scale_df, statistic / df))


def smooth_table(fitted: Fitted, known: Mapping[str, Test] | None = None) -> pd.DataFrame:
    """The statistic is chi-squared where the scale is known, and F otherwise.

    `known` holds the tests that needed the rows.
    """
    rows = {}
    for term in fitted.design.smooths:
        rank, statistic, p_value = (known or {}).get(term.label) or _test(fitted, term)
        shown = statistic if fitted.family.scale_known else statistic / (rank or 1)
        rows[term.label] = term_edf(fitted, term), rank, shown, p_value
    columns = ["edf", "ref_df", "statistic", "p_value"]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)


def _test(fitted: Fitted, term: Term) -> Test:
    posterior, span = fitted.posterior, fitted.design.spans[term]
    if not posterior.unscaled.holds(span):
        return _two_moment_test(fitted, term)
    if not np.diag(posterior.unscaled.gram)[span].any():
        return 0.0, 0.0, 1.0
    if posterior.shift is not None and posterior.shift[span].any():
        return _wald_test(fitted, term, posterior.covariance.block(span))
    if term.selects and is_departure(fitted.design, term, fitted.select):
        levels = [other for other in fitted.design.smooths if other.block == term.block]
        return score_test(fitted, {term: np.ones(term.count, bool)}, residual_df(fitted), levels)
    if not (posterior.penalty[span] > 0).all():
        return _wald_test(fitted, term, posterior.scale * posterior.unscaled.inverse[span, span])
    return (_variance_test if _is_mgcvs(fitted, term) else _ratio_test)(fitted, term)


def _is_mgcvs(fitted: Fitted, term: Term) -> bool:
    """Random groups are shrunk about alike, so λ hardly matters. `select` keeps mgcv's test."""
    return bool(term.selects or grouping(fitted.design.effect(term)).group_inputs)


def _wald_test(fitted: Fitted, term: Term, covariance: np.ndarray) -> Test:
    posterior, span = fitted.posterior, fitted.design.spans[term]
    gram = posterior.unscaled.cross_product[span, span]
    z = principal_shapes(gram, covariance, posterior.beta[span])[1]
    return fractional_wald(fitted, z, posterior.traces(term.label, span)[1])


def principal_shapes(
    gram: np.ndarray, covariance: np.ndarray, beta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A curve's variances along its uncorrelated shapes, descending, and its z-score on each."""
    values, vectors = np.linalg.eigh(gram)
    root = (vectors * np.sqrt(np.maximum(values, 0))).T
    variances, directions = np.linalg.eigh(root @ covariance @ root.T)
    usable = variances > 1e-14 * variances[-1]
    z = (directions.T @ root @ beta)[usable] / np.sqrt(variances[usable])
    return variances[usable][::-1], z[::-1]


def fractional_wald(fitted: Fitted, z: np.ndarray, rank: float) -> Test:
    """Wood (2013, Biometrika 100, 221): a Wald test of the fitted curve, at a fractional rank."""
    if not len(z):
        return 0.0, 0.0, 1.0
    rank = float(np.clip(rank, 1, len(z)))
    whole, part = int(rank), rank % 1
    statistic, cross, weights = float(z[:whole] @ z[:whole]), 0.0, np.ones(whole)
    if part:
        statistic += part * z[whole] ** 2
        cross = np.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
        larger = (1 + part + np.sqrt(1 - part**2)) / 2
        weights = np.r_[weights[1:], larger, 1 + part - larger]
    # The cross term's sign is that of an eigenvector, which is arbitrary, so take both.
    df = residual_df(fitted)
    tails = [weighted_tail(weights, statistic + sign * cross, df) for sign in (1, -1)]
    return rank, statistic, float(np.mean(tails))


def _ratio_test(fitted: Fitted, term: Term) -> Test:
    """Whether a fully penalised term's variance is zero, while the other terms' priors stand.

    With S the term's penalty and A its block of the inverse, the shrinkage factors f are the
    eigenvalues of I - √S A √S. Along them, √S β has variance f (1 - f) under the null hypothesis
    that takes the other terms as random, which allows for their smoothing bias.
    """
    posterior, span = fitted.posterior, fitted.design.spans[term]
    roots, rows = np.sqrt(posterior.penalty[span]), posterior.unscaled.inverse[span]
    # A X'WX gives small factors without the cancellation of that difference.
    smoother = roots[:, None] * (rows @ posterior.unscaled.gram[:, span]) / roots
    kept, vectors = np.linalg.eigh((smoother + smoother.T) / 2)
    kept, vectors = kept[::-1].clip(0, 1), vectors[:, ::-1] * roots[:, None]
    lost = np.einsum("ij,ij->j", vectors, rows[:, span] @ vectors).clip(1e-300)
    spectrum, usable = kept / lost, kept > 1e-12 * kept[0]
    if not usable.any():
        return 0.0, 0.0, 1.0
    gains = (posterior.beta[span] @ vectors) ** 2 / lost / posterior.scale * usable
    rank, statistic, df = int(usable.sum()), float(gains.sum()), residual_df(fitted)
    if not np.isnan(term.sp).any():
        return rank, statistic, weighted_tail(kept[usable], statistic, df)
    df = None if df is None else df + float(kept.sum())
    squares = gains / np.where(usable, kept, 1)
    total, tuned = (df or 0) + statistic, adapting(fitted.design.effect(term)).chosen_parameters
    return rank, statistic, VarianceRatio(spectrum, df).test(squares, total, tuned)[1]


def _variance_test(fitted: Fitted, term: Term) -> Test:
    """Wood (2013, Biometrika 100, 1005): whether a fully penalised term's variance is zero."""
    design, posterior = fitted.design, fitted.posterior
    span = design.spans[term]
    # Under the null hypothesis, the other random effects still vary.
    random = np.zeros(design.size)
    for other in design.smooths:
        if other is not term and grouping(design.effect(other)).group_inputs:
            random[design.spans[other]] = posterior.penalty[design.spans[other]]
    rows, gram = posterior.unscaled.inverse[span], posterior.unscaled.gram
    null_covariance = rows @ gram @ rows.T + (rows * random[: len(gram)]) @ rows.T
    sizes = np.sqrt(np.diag(rows[:, span]))
    values, vectors = np.linalg.eigh(rows[:, span] / np.outer(sizes, sizes))
    usable = values > 1e-15 * values[-1]
    whiten = (vectors[:, usable] / np.sqrt(values[usable])).T / sizes
    weights = np.linalg.eigvalsh(whiten @ null_covariance @ whiten.T)
    weights = weights[weights > max(3e-13 * weights[-1], 0)]
    statistic = float(np.sum((whiten @ posterior.beta[span]) ** 2) / posterior.scale)
    return max(len(weights), 1), statistic, weighted_tail(weights, statistic, residual_df(fitted))


def _two_moment_test(fitted: Fitted, term: Term) -> Test:
    """The same test, against the scaled chi-squared with its null distribution's two moments."""
    posterior, span = fitted.posterior, fitted.design.spans[term]
    statistic = max(posterior.unscaled.gain(term.label, span, posterior.mode), 0) / posterior.scale
    mean = max(float(posterior.edf[span].sum()), 1e-300)
    ratio = posterior.unscaled.spectrum_ratio(term.label, span)
    p_value = chi_squared_tail(statistic / ratio, mean / ratio, residual_df(fitted))
    if not _is_mgcvs(fitted, term) and np.isnan(term.sp).any():
        spectrum = _power_spectrum(term.count, mean, ratio)
        allowed = VarianceRatio(spectrum, None).tail(max(statistic - np.log1p(spectrum).sum(), 0))
        p_value = max(p_value, allowed)
    return term.count, statistic, p_value


def _power_spectrum(count: int, edf: float, ratio: float) -> np.ndarray:
    """The μ = c / rankᵖ whose f = μ / (1 + μ) have Σ f = edf and Σ f² / Σ f = ratio."""
    from scipy.optimize import least_squares  # slow to import

    def logs(point: np.ndarray) -> np.ndarray:
        return point[0] - point[1] * np.log(np.arange(1, count + 1))

    def misfit(point: np.ndarray) -> np.ndarray:
        factors = special.expit(logs(point))
        return np.log(np.array([factors.sum(), factors @ factors]) / [edf, edf * ratio] + 1e-300)

    start = np.array([np.clip(special.logit(min(ratio, 0.99)), -99, 99), 1.0])
    return np.exp(logs(least_squares(misfit, start, bounds=([-100, 0], [100, 12])).x))
