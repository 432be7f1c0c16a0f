"""Critical values, and a summary's tables: of coefficients, of whole terms, and of effects."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import lapack, solve_triangular

from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError
from nept_gam.inference.effect_tests import effect_test
from nept_gam.inference.score_test import Test
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.chisquare import chi_squared_tail


def residual_df(fitted: Fitted) -> float | None:
    """The degrees of freedom of the scale; None where it is known."""
    if fitted.family.scale_known:
        return None
    return max(fitted.rows.used - float(fitted.posterior.edf.sum()), 1.0)


def reference_df(fitted: Fitted) -> float | None:
    """Those of the t and F distributions; None where they are normal and χ²."""
    return residual_df(fitted)


def check_alpha(alpha: float) -> None:
    if isinstance(alpha, bool) or not isinstance(alpha, float | np.floating) or not 0 < alpha < 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")


def critical_value(fitted: Fitted, alpha: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    check_alpha(alpha)
    df = reference_df(fitted)
    return -float(special.ndtri(alpha / 2) if df is None else special.stdtrit(df, alpha / 2))


def two_sided(fitted: Fitted, statistic: np.ndarray) -> np.ndarray:
    df = reference_df(fitted)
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
        statistic, df = standardised_square(own @ posterior.beta, posterior.covariance.of(own))
        shown = statistic if scale_df is None else statistic / df
        rows[term.label] = df, shown, chi_squared_tail(statistic, df, scale_df)
    return pd.DataFrame(list(rows.values()), list(rows), ["df", "statistic", "p_value"], float)


def standardised_square(values: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """values' covariance⁻¹ values, over the directions that rounding has left, and their number."""
    sizes = np.sqrt(np.diag(covariance))
    lower, order, rank, _ = lapack.dpstrf(covariance / np.outer(sizes, sizes), lower=True)
    z = solve_triangular(lower[:rank, :rank], (values / sizes)[order[:rank] - 1], lower=True)
    return float(z @ z), rank


def smooth_table(fitted: Fitted, known: Mapping[str, Test] | None = None) -> pd.DataFrame:
    """The statistic is chi-squared where the scale is known, and F otherwise.

    `known` holds the tests that needed the rows.
    """
    rows, known, scale_df = {}, known or {}, residual_df(fitted)
    for term in fitted.design.smooths:
        rank, statistic, p_value = known.get(term.label) or effect_test(fitted, term, scale_df)
        shown = statistic if fitted.family.scale_known else statistic / (rank or 1)
        rows[term.label] = term_edf(fitted, term), rank, shown, p_value
    columns = ["edf", "ref_df", "statistic", "p_value"]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)
