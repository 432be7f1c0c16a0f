"""Several models of one response, side by side."""

from itertools import pairwise

import numpy as np
import pandas as pd

from nept_gam.api.model import Model
from nept_gam.errors import ArgumentError, check_flag
from nept_gam.inference.nested_tests import NestedTest, nested_test, reference_df


def compare(*models: Model, nested: bool = False, **named: Model) -> pd.DataFrame:
    """A row for each model, in the order given, with its AIC and the Akaike weight.

    Rows are labelled by position, or by keyword as in `compare(small=a, large=b)`. If each model
    is `nested` in the next, that adds an approximate test of each against the one before.
    """
    check_flag("nested", nested)
    labelled: dict[int | str, Model] = dict([*enumerate(models), *named.items()])
    if len(labelled) < 2 or not all(isinstance(model, Model) for model in labelled.values()):
        raise ArgumentError("compare() takes two or more fitted models, as in compare(a, b).")
    first, *others = labelled.values()
    for other in others:
        _check_comparable(first, other)
    table = pd.DataFrame(
        {
            "formula": "; ".join(model.formulas),
            "family": model.family.description,
            "edf": sum(part.nobs - part.df_resid for part in (model, model.scale_model) if part),
            "df": model.statistics.aic_df,
            "deviance": model.deviance,
            "llf": model.llf,
            "aic": model.aic,
        }
        for model in labelled.values()
    ).set_axis(list(labelled))
    if any(model._joint for model in labelled.values()):  # theirs is from no saturated model
        table["deviance"] = -2 * table.llf
    table["delta_aic"] = table.aic - table.aic.min()
    evidence = np.exp(-table.delta_aic / 2)
    table["weight"] = evidence / evidence.sum()
    if nested:
        ordered = list(labelled.values())
        tests = [NestedTest(np.nan, np.nan, np.nan, "")]
        for small, large in pairwise(ordered):
            _check_nested(small, large)
            tests.append(nested_test(small, large, ordered[-1]))
        table = table.join(pd.DataFrame(tests, table.index))
    return table


def _check_nested(small: Model, large: Model) -> None:
    if any(model.family.quantile_level for model in (small, large)):
        raise ArgumentError(
            "nested=True needs a likelihood, and a quantile model has none. Use the tests in the "
            "larger model's summary(), or compare the pinball loss on new rows."
        )
    if small._fitted.posterior.sampling and not large._fitted.posterior.sampling:
        raise ArgumentError(
            f"nested=True tests with the larger model's errors, and only the smaller has cov_type="
            f'"{small.cov_type}". Fit {large.formula!r} with it too.'
        )
    weights = small._fitted.usual_weight, large._fitted.usual_weight
    if not small.family.matches(large.family) or not np.isclose(*weights, 1e-9, 0):
        raise ArgumentError(
            f"nested=True needs one family, link and set of weights, but {small.formula!r} and "
            f"{large.formula!r} differ in them. Leave it out, and compare the AIC."
        )
    if small.fit_info["coefficients"] > large.fit_info["coefficients"] and (
        reference_df(small) > reference_df(large) + 1
    ):
        raise ArgumentError(
            f"nested=True takes the models from the smallest to the largest, but {small.formula!r} "
            f"comes before the smaller {large.formula!r}. Swap them."
        )


def _check_comparable(a: Model, b: Model) -> None:
    if a.nobs != b.nobs:
        raise ArgumentError(
            f"{a.formula!r} was fitted to {a.nobs:,} rows and {b.formula!r} to {b.nobs:,}, so "
            "their likelihoods cannot be compared. Drop the rows that either lacks, and refit."
        )
    ours, theirs = (np.divide(m.statistics.response_sums, (m.nobs, 1)) for m in (a, b))
    if np.abs(ours - theirs).max() > 1e-9 * ours[1] + 1e-13 * abs(ours[0]):
        raise ArgumentError(
            f"{a.formula!r} and {b.formula!r} have different response values, so their "
            "likelihoods cannot be compared. Fit both to the same response and rows."
        )
    if not np.isclose(a._fitted.usual_weight, b._fitted.usual_weight, 1e-9, 0) and not all(
        model.family.is_normal for model in (a, b)
    ):
        raise ArgumentError(
            f"{a.formula!r} and {b.formula!r} have different weights, so their likelihoods cannot "
            "be compared. Fit both with the same weights."
        )
