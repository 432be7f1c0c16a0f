"""The tests of a summary: of parametric coefficients, of whole terms, and of each effect."""

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import lapack, solve_triangular

from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError
from nept_gam.inference.chisquare import weighted_tail
from nept_gam.inference.fitted import Fitted

_SELECTION_SLOPE = 0.1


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


def parametric_table(fitted: Fitted, estimates: pd.Series, errors: pd.Series) -> pd.DataFrame:
    count = sum(len(term.names) for term in fitted.design.parametric.terms)
    table = pd.DataFrame({"estimate": estimates[:count], "se": errors[:count]})
    table["statistic"] = table.estimate / table.se
    table["p_value"] = two_sided(fitted, table.statistic.to_numpy())
    return table


def joint_table(fitted: Fitted) -> pd.DataFrame:
    """A Wald test that all of a parametric term's coefficients are zero, given the other terms."""
    design, posterior, rows = fitted.design, fitted.posterior, {}
    kept, scale_df = len(design.parametric_columns), residual_df(fitted)
    to_user = design.parametric.to_user[design.parametric_columns][:, design.parametric_columns]
    for term in design.terms:
        if term.is_smooth or not term.block or not term.count:
            continue
        own = to_user[design.spans[term]]
        covariance = own @ (own @ posterior.narrow_covariance[:kept, :kept]).T
        statistic, df = _standardised_square(own @ posterior.beta[:kept], covariance)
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


def smooth_table(fitted: Fitted) -> pd.DataFrame:
    """The statistic is chi-squared where the scale is known, and F otherwise."""
    posterior, rows = fitted.posterior, {}
    for term in fitted.design.smooths:
        span = fitted.design.spans[term]
        is_wide = fitted.design.is_wide(term)
        if not is_wide and not np.diag(posterior.gram)[span].any():
            rows[term.label] = 0.0, 0.0, 0.0, 1.0
            continue
        test = _variance_test if (posterior.penalty[span] > 0).all() else _wald_test
        rank, statistic, p_value = (_wide_test if is_wide else test)(fitted, term)
        if test is _variance_test and _lambda_favours_rejection(fitted, term):
            p_value = allowing_for_lambda(p_value)
        shown = statistic if fitted.family.scale_known else statistic / rank
        rows[term.label] = float(posterior.edf[span].sum()), rank, shown, p_value
    columns = ["edf", "ref_df", "statistic", "p_value"]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)


def _lambda_favours_rejection(fitted: Fitted, term: Term) -> bool:
    """Random groups are shrunk about alike, so λ hardly matters. `select` keeps mgcv's test."""
    is_own_kind = not (term.selects or fitted.design.effect(term).group_inputs)
    return is_own_kind and bool(np.isnan(term.sp).any())


def allowing_for_lambda(p_value: float) -> float:
    """The variance test takes λ as given, but REML picks one at which the noise looks like signal.

    For spectra that decay as a wavelet's or a network's do, its 5% and 1% levels are really about
    6.5% and 1.5%. This curve follows the real level; the tests check it by simulation.
    """
    return float(p_value - _SELECTION_SLOPE * special.xlogy(p_value, p_value))


def _wald_test(fitted: Fitted, term: Term) -> tuple[float, float, float]:
    """Wood (2013, Biometrika 100, 221): a Wald test of the fitted curve, at a fractional rank."""
    posterior, span = fitted.posterior, fitted.design.spans[term]
    values, vectors = np.linalg.eigh(posterior.narrow_gram[span, span])
    root = (vectors * np.sqrt(np.maximum(values, 0))).T
    covariance = posterior.scale * posterior.inverse[span, span]
    variances, directions = np.linalg.eigh(root @ covariance @ root.T)
    usable = variances > 1e-14 * variances[-1]
    z = ((directions.T @ root @ posterior.beta[span])[usable] / np.sqrt(variances[usable]))[::-1]
    rank = float(np.clip(posterior.reference_edf[span].sum(), 1, len(z)))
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


def _variance_test(fitted: Fitted, term: Term) -> tuple[float, float, float]:
    """Wood (2013, Biometrika 100, 1005): whether a fully penalised term's variance is zero."""
    design, posterior = fitted.design, fitted.posterior
    span = design.spans[term]
    # Under the null hypothesis, the other random effects still vary.
    random = np.zeros(design.size)
    for other in design.smooths:
        if other is not term and design.effect(other).group_inputs:
            random[design.spans[other]] = posterior.penalty[design.spans[other]]
    rows = posterior.inverse[span]
    null_covariance = (
        rows @ posterior.gram @ rows.T + (rows * random[: len(posterior.gram)]) @ rows.T
    )
    sizes = np.sqrt(np.diag(rows[:, span]))
    values, vectors = np.linalg.eigh(rows[:, span] / np.outer(sizes, sizes))
    usable = values > 1e-15 * values[-1]
    whiten = (vectors[:, usable] / np.sqrt(values[usable])).T / sizes
    weights = np.linalg.eigvalsh(whiten @ null_covariance @ whiten.T)
    weights = weights[weights > max(3e-13 * weights[-1], 0)]
    statistic = float(np.sum((whiten @ posterior.beta[span]) ** 2) / posterior.scale)
    return max(len(weights), 1), statistic, weighted_tail(weights, statistic, residual_df(fitted))


def _wide_test(fitted: Fitted, term: Term) -> tuple[float, float, float]:
    """The same test, against the scaled chi-squared with its null distribution's two moments."""
    posterior = fitted.posterior
    assert posterior.wide is not None
    statistic = max(posterior.wide.gains[term.label], 0) / posterior.scale
    mean = max(float(posterior.edf[fitted.design.spans[term]].sum()), 1e-300)
    df, scale_df = mean / posterior.wide.spectrum_ratios[term.label], residual_df(fitted)
    return term.count, statistic, chi_squared_tail(df * statistic / mean, df, scale_df)
