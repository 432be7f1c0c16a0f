"""`combine`: a mixture of several models' forecasts, weighted from the past alone."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nept_gam.backends import single_blas_thread
from nept_gam.errors import DataError
from nept_gam.numerics.mixtures import best_mixtures, online_weights
from nept_gam.output.tables import counted, one_line
from nept_gam.workflows.aligning import Aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_MODELS = 100  # the cost of a row grows with their cube
_OWN_ROWS = ("combined", "equal weights", "best fixed weights")


class Combination:
    """What `nept_gam.combine` returns. Everything is on the forecasts' index.

    Attributes:
        forecast: The weighted mean of the models' forecasts; NaN where no model has one.
        weights: A column for each model. A row is never negative, and sums to 1.
        forecasts: The models' own forecasts, as they were lined up.
        observed: The responses, likewise.
    """

    def __init__(self, rows: Aligned, weights: np.ndarray) -> None:
        self._rows, self.forecasts, index = rows, rows.forecasts, rows.forecasts.index
        self.observed = pd.Series(rows.observed, index, name="observed")
        self.weights = pd.DataFrame(weights, index, self.forecasts.columns)
        mixed = (weights * np.nan_to_num(self.forecasts.to_numpy())).sum(axis=1)
        self.forecast = pd.Series(mixed, index, name="combined")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """`count`, `rmse`, `mae` and `bias`, and `combined_rmse` on the same rows as each.

        The best fixed weights are chosen in hindsight, on the rows where no model has a gap.
        """
        errors = self.forecasts.to_numpy() - self._rows.observed[:, None]
        whole = errors[~np.isnan(errors).any(axis=1)]
        best = best_mixtures((whole.T @ whole)[None], np.ones((1, errors.shape[1]), bool))[0]
        own, even = self.forecast - self.observed, pd.DataFrame(errors).mean(axis=1)
        table = pd.DataFrame(np.column_stack([own, even, errors @ best, errors]))
        beside = pd.DataFrame(np.where(table.isna(), np.nan, table[[0]] ** 2))
        figures = {"count": table.count(), "rmse": (table**2).mean() ** 0.5}
        figures |= {"mae": table.abs().mean(), "bias": table.mean()}
        figures["combined_rmse"] = beside.mean() ** 0.5
        return pd.DataFrame(figures).set_axis([*_OWN_ROWS, *self.forecasts.columns])

    def plot(self, ax: Any = None) -> "Figure":
        """The weights over time, and each model's squared errors beside the combination's."""
        from nept_gam.workflows.combining_plots import draw

        return draw(self.weights, self.forecast, self._rows, ax)

    def __repr__(self) -> str:
        head = f"Combination of {counted(self.weights.shape[1], 'model')}"
        scores = self.scores.rename(lambda name: one_line(str(name)))
        table = scores.to_string(float_format="{:.4g}".format)
        return f"{head} on {counted(len(self.weights), 'row')}.\n\n{table}"


@single_blas_thread()
def combine(
    forecasts: Any, observed: Any = None, *, delay: Any = None, origins: Any = None, by: Any = None
) -> Combination:
    """Weight several models' forecasts, in each row by the errors that were known before it.

    Args:
        forecasts: A table with a column for each model, or a dict of Series, arrays, tables from
            `forecast` or backtests. An index of times orders the rows; with any other they are
            taken as they come. NaN is a gap, in which the other models share the weight.
        observed: The responses, or the name of their column. Rows without one are still
            forecast. Backtests bring their own.
        delay: How long a response takes to become known: a number of rows, by default 1, or a
            duration such as "1D".
        origins: In place of `delay`, the last time whose response each row may use, or the name of
            that column. Backtests bring their own.
        by: Labels, or the name of their column, for sets of rows that each get their own weights.
    """
    rows = Aligned.of(forecasts, observed, delay, origins, by)
    values = rows.forecasts.to_numpy()
    if values.shape[1] > _MOST_MODELS:
        raise DataError(
            f"forecasts has {values.shape[1]:,} models, and the limit is {_MOST_MODELS}. Each "
            "column is a model, and each row a time."
        )
    weights = np.empty(values.shape)
    for own, known in rows.runs():
        weights[own] = online_weights(values[own], rows.observed[own], known)
    return Combination(rows, weights)
