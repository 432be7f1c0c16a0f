"""Several models of one response, side by side."""

import numpy as np
import pandas as pd

from nept_gam.errors import ArgumentError
from nept_gam.results import Model


def compare(*models: Model, **named: Model) -> pd.DataFrame:
    """A row for each model, in the order given, with its AIC and the Akaike weight.

    Rows are labelled by position, or by keyword as in `compare(small=a, large=b)`.
    """
    labelled: dict[int | str, Model] = dict([*enumerate(models), *named.items()])
    if len(labelled) < 2 or not all(isinstance(model, Model) for model in labelled.values()):
        raise ArgumentError("compare() takes two or more fitted models, as in compare(a, b).")
    first, *others = labelled.values()
    for other in others:
        _check_comparable(first, other)
    table = pd.DataFrame(
        {
            "formula": model.formula,
            "family": model.family.description,
            "edf": sum(part.nobs - part.df_resid for part in model._parts),
            "df": model.statistics.aic_df,
            "deviance": model.deviance,
            "llf": model.llf,
            "aic": model.aic,
        }
        for model in labelled.values()
    ).set_axis(list(labelled))
    table["delta_aic"] = table.aic - table.aic.min()
    evidence = np.exp(-table.delta_aic / 2)
    return table.assign(weight=evidence / evidence.sum())


def _check_comparable(a: Model, b: Model) -> None:
    if a.nobs != b.nobs:
        raise ArgumentError(
            f"{a.formula!r} was fitted to {a.nobs:,} rows and {b.formula!r} to {b.nobs:,}, so "
            "their likelihoods cannot be compared. Drop the rows that either lacks, and refit."
        )
    if not np.allclose(a.statistics.response_sums, b.statistics.response_sums, 1e-9, 1e-300):
        raise ArgumentError(
            f"{a.formula!r} and {b.formula!r} have different response values, so their "
            "likelihoods cannot be compared. Fit both to the same response and rows."
        )
