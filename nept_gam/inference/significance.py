"""Critical values, and a summary's tables: of coefficients, of whole terms, and of effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import lapack, solve_triangular

from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError
from nept_gam.inference.effect_tests import effect_test, residual_df
from nept_gam.inference.score_test import Test
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.chisquare import chi_squared_tail


def reference_df(fitted: Fitted) -> float | None:
    """Those of the t and F distributions; None where they are normal and χ².

    With a sandwich each estimate has its own, and these are of a usual prediction.
    """
    sampling = fitted.posterior.sampling
    return residual_df(fitted) if sampling is None else sampling.usual_df


def term_df(fitted: Fitted, term: Term) -> float | None:
    """As `reference_df`, for a point on a term's curve or a contrast within it."""
    if (sampling := fitted.posterior.sampling) is None or not term.count:
        return reference_df(fitted)
    return float(sampling.term_df[fitted.design.spans[term].start])


def coefficient_df(fitted: Fitted) -> np.ndarray:
    """Of each reported coefficient; infinite where the distribution is normal."""
    design, kept = fitted.design, fitted.design.parametric_columns
    parts = [np.full(design.parametric.to_user.shape[0], reference_df(fitted) or np.inf)]
    if (sampling := fitted.posterior.sampling) is not None:
        parts[0][kept] = sampling.df[: len(kept)]
    for term in design.smooths:
        parts.append(np.full(design.to_term(term).shape[0], term_df(fitted, term) or np.inf))
    return np.concatenate(parts)


def check_alpha(alpha: float) -> None:
    if isinstance(alpha, bool) or not isinstance(alpha, float | np.floating) or not 0 < alpha < 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")


def critical_value(fitted: Fitted, alpha: float, df: np.ndarray | float | None = None) -> Any:
    """How many standard errors a two-sided interval reaches.

    `df` are the estimates' own, from `term_df` or `Covariance.df_of`. An array gives an array.
    """
    check_alpha(alpha)
    df = reference_df(fitted) if df is None else df
    reach = -(special.ndtri(alpha / 2) if df is None else special.stdtrit(df, alpha / 2))
    return reach if np.ndim(reach) else float(reach)


def noise_reach(fitted: Fitted, alpha: float) -> float:
    """As `critical_value`, for a new observation. All the rows tell of its noise."""
    is_normal = fitted.family.scale_known and fitted.posterior.sampling is not None
    return float(critical_value(fitted, alpha, np.inf if is_normal else residual_df(fitted)))


def two_sided(
    fitted: Fitted, statistic: np.ndarray, df: np.ndarray | float | None = None
) -> np.ndarray:
    df = reference_df(fitted) if df is None else df
    return 2 * (special.ndtr(-abs(statistic)) if df is None else special.stdtr(df, -abs(statistic)))


def term_edf(fitted: Fitted, term: Term) -> float:
    return float(fitted.posterior.edf[fitted.design.fitted_columns(term)].sum())


def parametric_table(fitted: Fitted, estimates: pd.Series, errors: pd.Series) -> pd.DataFrame:
    count = sum(len(term.names) for term in fitted.design.parametric.terms)
    table = pd.DataFrame({"estimate": estimates[:count], "se": errors[:count]})
    table["statistic"] = table.estimate / table.se
    df = coefficient_df(fitted)[:count] if fitted.posterior.sampling else None
    table["p_value"] = two_sided(fitted, table.statistic.to_numpy(), df)
    return table


def joint_table(fitted: Fitted) -> pd.DataFrame:
    """A Wald test that all of a parametric term's coefficients are zero, given the other terms."""
    design, posterior, rows = fitted.design, fitted.posterior, {}
    to_user = design.to_user[design.parametric_columns]
    for term in design.terms:
        if term.is_smooth or not term.block or not term.count:
            continue
        own = to_user[design.spans[term]]
        values, covariance = own @ posterior.beta, posterior.covariance.of(own)
        df, statistic, p_value = wald_test(fitted, values, covariance, term_df(fitted, term))
        rows[term.label] = df, statistic / (1 if reference_df(fitted) is None else df), p_value
    return pd.DataFrame(list(rows.values()), list(rows), ["df", "statistic", "p_value"], float)


def wald_test(
    fitted: Fitted, values: np.ndarray, covariance: np.ndarray, scale_df: float | None
) -> Test:
    """A sandwich is uncertain in every direction, so its statistic is Hotelling's.

    It cannot test more directions than there are clusters.
    """
    sampling = fitted.posterior.sampling
    if sampling is not None and len(values) >= sampling.count - (len(values) > 1):
        return len(values), np.nan, np.nan
    statistic, df = standardised_square(values, covariance)
    if sampling is None or scale_df is None:
        return df, statistic, chi_squared_tail(statistic, df, scale_df)
    spare = max(scale_df - df + 1, 1)
    return df, statistic, chi_squared_tail(statistic * spare / (spare + df - 1), df, spare)


def standardised_square(values: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """values' covariance⁻¹ values, over the directions that rounding has left, and their number."""
    sizes = np.sqrt(np.diag(covariance).clip(1e-300))
    lower, order, rank, _ = lapack.dpstrf(covariance / np.outer(sizes, sizes), lower=True)
    z = solve_triangular(lower[:rank, :rank], (values / sizes)[order[:rank] - 1], lower=True)
    return float(z @ z), rank


def smooth_table(fitted: Fitted, known: Mapping[str, Test] | None = None) -> pd.DataFrame:
    """The statistic is chi-squared where `reference_df` is None, and F otherwise.

    `known` holds the tests that needed the rows.
    """
    rows, known = {}, known or {}
    for term in fitted.design.smooths:
        scale_df = term_df(fitted, term)
        rank, statistic, p_value = known.get(term.label) or effect_test(fitted, term, scale_df)
        shown = statistic if scale_df is None else statistic / (rank or 1)
        rows[term.label] = term_edf(fitted, term), rank, shown, p_value
    columns = ["edf", "ref_df", "statistic", "p_value"]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)
