"""Tests of a model against a larger one that contains it.

Each fit chooses its own λ, so shared terms take up or give back part of what the other terms
explain. A plain difference of deviances mixes that in, so it is used only where it must be.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nept_gam.design.terms import Term
from nept_gam.effects.mapped import MappedEffect
from nept_gam.errors import ArgumentError
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.prediction import dense_rows
from nept_gam.inference.score_test import score_test
from nept_gam.inference.significance import joint_table, residual_df, smooth_table, term_df
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.chisquare import chi_squared_tail

ADDED, DEVIANCE = "added terms", "deviance"


class NestedTest(NamedTuple):
    test_df: float
    statistic: float  # F if it needs an estimated scale, and otherwise chi-squared
    p_value: float
    test: str


def nested_test(small: Analysis, large: Analysis, largest: Analysis) -> NestedTest:
    """If several tests are needed, the clearest, with Bonferroni's allowance for their number."""
    added = _added_columns(small._fitted, large._fitted) if _can_test_terms(small, large) else None
    tests = list(_tests_of_added(large, added)) if added else []
    if large._fitted.posterior.sampling is not None:
        if not tests or _has_resized_terms(small._fitted, large._fitted):
            raise ArgumentError(
                f'With cov_type="{large.cov_type}" a likelihood ratio has no known distribution, '
                "so a nested test needs a larger model that only adds terms to the first formula, "
                "with no separation. Use the tests in its summary(), or compare on held-out rows."
            )
    elif small._fitted.has_working_correlation or large._fitted.has_working_correlation:
        if not tests:
            raise ArgumentError(
                f"With ar=, the {large.family.name} family has no likelihood, so a nested test "
                "needs the same lags in both models, and only added terms. Compare them with "
                "backtest()."
            )
    elif not tests or _has_resized_terms(small._fitted, large._fitted):
        tests.append(_deviance_test(small, large, largest))
    best = min(tests, key=lambda test: test.p_value)
    return best._replace(p_value=min(len(tests) * best.p_value, 1.0))


def reference_df(model: Analysis) -> float:
    """Allowing both for smoothing bias and for whatever was chosen from the data."""
    parts = model._parts if model.scale_model is None else [model]
    posteriors = [part._fitted.posterior for part in parts]
    return model.statistics.aic_df + sum(p.reference_df - float(p.edf.sum()) for p in posteriors)


def _can_test_terms(small: Analysis, large: Analysis) -> bool:
    """Without a penalty the deviance is the better test, and with separation the only one."""
    errors = [(m.formulas[1:], m.ar.index.tolist()) for m in (small, large)]
    posterior = large._fitted.posterior
    is_wanted = bool(posterior.penalty.any()) or large._fitted.has_working_correlation
    is_wanted |= posterior.sampling is not None
    if large._joint is not None and large._joint.typical is not None:
        return False  # its one formula is that of several predictors
    return errors[0] == errors[1] and is_wanted and not posterior.is_separated


def _added_columns(small: Fitted, large: Fitted) -> dict[Term, np.ndarray] | None:
    """The columns of each term that `small` lacks; None unless the rest make up that model."""
    before, after = _by_identity(small), _by_identity(large)
    added = {t: np.ones(t.count, bool) for label, t in after.items() if label not in before}
    for gone in (term for label, term in before.items() if label not in after):
        keys = small.design.blocks[gone.block].all_keys
        curves = [t for t in added if not gone.is_smooth and _bends_line(large, t, keys)]
        if not curves:
            return None
        added[curves[0]] = curves[0].diagonals.sum(axis=0) > 0
    return {term: columns for term, columns in added.items() if columns.any()}


def _by_identity(fitted: Fitted) -> dict[str, Term]:
    return {fitted.design.identity(term): term for term in fitted.design.terms}


def _bends_line(fitted: Fitted, term: Term, keys: tuple[str, ...]) -> bool:
    """Whether the unpenalised part of `term` is just a straight line in that one variable."""
    design, free = fitted.design, term.diagonals.sum(axis=0) == 0
    if len(keys) != 1 or design.blocks[term.block].all_keys != keys or free.sum() != 1:
        return False
    if (variable := fitted.variable(keys[0])).levels is not None:
        return False
    grid, to_raw = (
        np.linspace(variable.low, variable.high, 9),
        design.to_raw.keep(design.spans[term]),
    )
    steps = np.diff(dense_rows(fitted, to_raw.keep(free), {keys[0]: grid}, len(grid))[:, 0])
    return bool(np.ptp(steps) < 1e-3 * np.abs(steps).max())


def _has_resized_terms(small: Fitted, large: Fitted) -> bool:
    before, after = _by_identity(small), _by_identity(large)
    return any(after[each].count > before[each].count for each in before.keys() & after.keys())


def _tests_of_added(model: Analysis, added: dict[Term, np.ndarray]) -> Iterator[NestedTest]:
    """The summary's test for a lone effect, a network or a huge term, and one for all the rest.

    The score test is of immediate effects, so lasting ones under `ar` take the summary's too.
    """
    design, together = model._fitted.design, {}
    is_lasting = model._fitted.posterior.shift is not None
    by_wald = is_lasting or model._fitted.posterior.sampling is not None
    for term, columns in added.items():
        is_apart = bool(columns.all()) and term.block > 0 and (term.is_smooth or by_wald)
        if is_apart and len(added) > 1 and not is_lasting:
            is_held = model._fitted.posterior.unscaled.holds(design.spans[term])
            is_apart = not is_held or isinstance(design.effect(term), MappedEffect)
        if is_apart and term.is_smooth:
            row = smooth_table(model._fitted, model._moved.tests).loc[term.label]
            yield NestedTest(row.ref_df, row.statistic, row.p_value, ADDED)
        elif is_apart:
            row = joint_table(model._fitted).loc[term.label]
            yield NestedTest(row.df, row.statistic, row.p_value, ADDED)
        else:
            together[term] = columns
    if together:
        scale_df = min((term_df(model._fitted, term) for term in together), key=lambda df: df or 0)
        df, statistic, p_value = score_test(model._fitted, together, scale_df)
        yield NestedTest(df, statistic / (df if scale_df and df else 1), p_value, ADDED)


def _deviance_test(small: Analysis, large: Analysis, largest: Analysis) -> NestedTest:
    """Analysis of deviance, less what the terms that both models have gain by other λ."""
    df, scale_df = reference_df(large) - reference_df(small), residual_df(largest._fitted)
    if _has_own_deviance(small) or _has_own_deviance(large):
        gain, scale_df = 2 * (large.llf - small.llf), None
    else:
        gain = (small.deviance - large.deviance) / largest.scale
    before, after = _sizes(small._fitted), _sizes(large._fitted)
    for key in before.keys() & after.keys():
        edf, reference = after[key] - before[key]
        # Near its chosen λ, each degree of freedom that a term takes lowers the deviance by two.
        gain, df = gain - 2 * edf, df - reference
    # What was smoothed away was still tried.
    gain, df = max(gain, 0.0), max(df, 1.0)
    statistic = gain if scale_df is None else gain / df
    return NestedTest(df, statistic, chi_squared_tail(gain, df, scale_df), DEVIANCE)


def _sizes(fitted: Fitted) -> dict[tuple[str, int, str], np.ndarray]:
    """The traces of F and of 2F - FF for each effect, by its label and its basis."""
    design, posterior, sizes = fitted.design, fitted.posterior, {}
    for term in design.smooths:
        if np.isnan(term.sp).all():
            key = design.identity(term), term.count, design.effect(term).description
            sizes[key] = np.array(posterior.traces(term.label, design.spans[term]))
    return sizes


def _has_own_deviance(model: Analysis) -> bool:
    """Whether the likelihood has more to it than the deviance and a scale, so that deviances of
    two models cannot be subtracted.
    """
    has_more = len(model._parts) > 1 or model._fitted.correlation is not None
    return has_more or len(model.family.free_parameters) > 0
