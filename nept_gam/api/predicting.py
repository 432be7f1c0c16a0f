"""A model's methods that answer for each of some rows."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from nept_gam.backends import single_blas_thread
from nept_gam.data import Frame
from nept_gam.design.repeats import observations
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, check_choice, check_flag
from nept_gam.inference import prediction, simulation
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.centiles import USUAL_LEVELS, Chart
from nept_gam.inference.distributions import Distributions
from nept_gam.inference.forecast import forecast
from nept_gam.inference.model_matrix import model_matrix
from nept_gam.inference.parted_prediction import (
    PartedPrediction,
    check_parted_weights,
    parts_for,
    refuse_lags,
    write_parquet,
)
from nept_gam.inference.prediction import Prediction, Predictor
from nept_gam.inference.survival_curves import Curves, NormalCurves, usual_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Labels = str | Iterable[str]


class Predicting(Analysis):
    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row that was used."""
        index = self._all_rows("fittedvalues").index
        mean = prediction.inverse_link(self._fitted, self._eta)
        return pd.Series(mean, index, name=self._fitted.response, copy=True)

    def residuals(self, type: str = "deviance", *, seed: Any = 0) -> pd.Series:
        """Of type "deviance", "response", "pearson", "quantile" (randomised with `seed`) or
        "whitened": Pearson residuals without what `ar` explains, at the same variance.
        """
        training = self._all_rows("residuals()")
        values = simulation.residuals(self._fitted, training, self._eta, type, seed)
        return pd.Series(values, training.index, name=type)

    @single_blas_thread()
    def predict(
        self, new: Any = None, type: str = "response", exclude: Labels = ()
    ) -> pd.Series | pd.DataFrame:
        """Predictions for every row of `new`, on its index; NaN where a needed value is missing.

        "response" and "link" include the offset. "terms" has a column for each term but the
        intercept. "lpmatrix" is the matrix that multiplies `params`. Terms in `exclude` count as
        zero, and their columns are not needed. For a Dask frame the result is lazy.
        """
        if parts := parts_for(self._fitted, new):
            return parts.map(partial(self._without_rows.predict, type=type, exclude=exclude))
        check_choice("type", type, ("response", "link", "terms", "lpmatrix"))
        predictor = self._predictor(new, exclude, type in ("response", "link"), type != "lpmatrix")
        index = predictor.frame.index
        if type == "terms":
            return prediction.term_table(predictor)
        if type == "lpmatrix":
            matrix = predictor.spread(model_matrix(predictor))
            return pd.DataFrame(matrix, index, self._names, copy=False)
        values = predictor.values() + predictor.offset
        values = values if type == "link" else prediction.inverse_link(self._fitted, values)
        return pd.Series(predictor.spread(values), index, name=self._fitted.response, copy=False)

    @single_blas_thread()
    def get_prediction(
        self, new: Any = None, type: str = "response", exclude: Labels = (), *, weights: Any = None
    ) -> Prediction | PartedPrediction:
        """Predictions with standard errors; `.summary_frame()` adds intervals.

        `weights` (a column, an array or a number) are those of the new observations, such as their
        numbers of trials. By default they are read from `new` as in the fit, if it has them.
        """
        if parts := parts_for(self._fitted, new):
            each = partial(self._without_rows._prediction, type=type, exclude=exclude)
            return PartedPrediction.of(parts, each, weights)
        return self._prediction(new, type, exclude, weights)

    @single_blas_thread()
    def predict_to_parquet(
        self,
        new: str | os.PathLike[str],
        path: str | os.PathLike[str],
        type: str = "response",
        exclude: Labels = (),
        *,
        alpha: float | None = None,
        keep: Labels = (),
    ) -> Path:
        """Stream predictions for the Parquet file or folder `new` into the Parquet file `path`.

        It gets the columns of `new` named in `keep`, and then those of `predict` or, if `alpha` is
        given, those of `get_prediction(...).summary_frame(alpha)`.
        """

        def predict(table: Any) -> Any:
            if alpha is None:
                return self.predict(table, type, exclude)
            return self._prediction(table, type, exclude, None).summary_frame(alpha)

        refuse_lags(self._fitted)
        return write_parquet(new, path, predict, keep)

    @single_blas_thread()
    def parameters(
        self, new: Any = None, *, exclude: Labels = (), weights: Any = None
    ) -> pd.DataFrame:
        """A column for each parameter of each row's distribution, such as `mean` and `sd`."""
        return self._distributed(Distributions.parameters, new, exclude, weights)

    @single_blas_thread()
    def quantile(
        self, new: Any, q: Any, *, exclude: Labels = (), weights: Any = None
    ) -> pd.DataFrame:
        """A column for each level in `q`, of each row's fitted distribution. They never cross."""
        return self._distributed(partial(Distributions.quantiles, q=q), new, exclude, weights)

    @single_blas_thread()
    def cdf(
        self,
        new: Any = None,
        type: str = "probability",
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> pd.Series:
        """The chance of a response at or below each row's own: its centile, from 0 to 1.

        `type="z"` gives that as a normal score. A count's is taken at the middle of its step.
        """
        return self._distributed(partial(Distributions.cdf, kind=type), new, exclude, weights)

    def centiles(
        self, x: str, q: Any = USUAL_LEVELS, *, by: str | None = None, data: Any = None
    ) -> pd.DataFrame:
        """A centile chart's table: `by` and `x` over their fitted range, and a column for each `q`.

        Other inputs are held at their values in `data`, such as `{"sex": "F"}`, or else at their
        median or commonest level. A group that is not named is a typical one.
        """
        chart = Chart.of(self, x, by, data)
        return pd.concat([chart.axes, self.quantile(chart.rows, q, exclude=chart.exclude)], axis=1)

    def plot_centiles(
        self,
        x: str,
        q: Any = USUAL_LEVELS,
        *,
        by: str | None = None,
        data: Any = None,
        points: bool = True,
        ax: Any = None,
    ) -> "Figure":
        """`centiles` as curves, in a panel for each level of `by`, over up to 5,000 `points`."""
        from nept_gam.output import centile_plots

        check_flag("points", points)
        chart = Chart.of(self, x, by, data)
        curves = self.quantile(chart.rows, q, exclude=chart.exclude)
        return centile_plots.plot(self, chart, curves, points, ax)

    @single_blas_thread()
    def survival(
        self, new: Any, times: Any, *, exclude: Labels = (), weights: Any = None
    ) -> pd.DataFrame:
        """The chance of no event up to and including each of `times`, a column for each.

        For `Surv(log(t), …)` or `Surv(sqrt(t), …)` the times are values of t.
        """
        return self._from_curves(partial(Curves.table, times=times), new, exclude, weights)

    @single_blas_thread()
    def survival_bands(
        self,
        new: Any,
        times: Any = None,
        alpha: float = 0.05,
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> pd.DataFrame:
        """A row for each row of `new` and each time: time, survival, se, lower and upper.

        The bands are pointwise. Without `times` they cover the fitted ones.
        """
        self._require_times("survival_bands()")
        return self._curves(self._predictor(new, exclude), weights).bands(times, alpha)

    @single_blas_thread()
    def plot_survival(
        self,
        new: Any = None,
        times: Any = None,
        alpha: float = 0.05,
        *,
        exclude: Labels = (),
        weights: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """`survival_bands` for up to eight rows; by default for typical ones of those fitted."""
        from nept_gam.output.survival_plots import plot_survival

        self._require_times("plot_survival()")
        if new is None:
            return plot_survival(*self._usual_curves(exclude, weights), times, alpha, ax)
        curves = self._curves(self._predictor(new, exclude), weights)
        return plot_survival(curves, (), times, alpha, ax)

    def baseline_hazard(self) -> pd.DataFrame:
        """A Cox model's hazard and cumulative_hazard at each event time, for a row whose η is 0."""
        self._require_times("baseline_hazard()")
        raise ArgumentError(
            'Only family="cox" has one baseline that every hazard is a multiple of. '
            "A row's own cumulative hazard is -numpy.log(model.survival(new, times))."
        )

    @single_blas_thread()
    def forecast(
        self, new: Any, history: Any = None, alpha: float = 0.05, *, weights: Any = None
    ) -> pd.DataFrame:
        """The columns of `summary_frame` for later rows, given the latest residuals.

        Those, and the values for any lags, are from the end of the fitted rows or of `history`,
        rows with the response and the inputs that come before `new`. No response is read from
        `new`. `weights` are as in `get_prediction`, but a model with `ar` and unequal weights must
        have them, for `history` too.
        """
        return forecast(self._fitted, new, history, alpha, weights)

    @single_blas_thread()
    def simulate(
        self,
        new: Any = None,
        nsim: int = 1,
        seed: Any = 0,
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> pd.DataFrame:
        """`nsim` columns of new responses, with the coefficients' uncertainty included."""
        return simulation.simulate(self._predictor(new, exclude), nsim, seed, weights)

    def _predictor(
        self, new: Any, exclude: Labels, offset: bool = True, in_place: bool = False
    ) -> Predictor:
        terms = prediction.included_terms(self._fitted, exclude)
        data = self._all_rows("A call without new data") if new is None else new
        return Predictor.of(self._fitted, data, terms, offset, in_place=in_place)

    def _prediction(self, new: Any, type: str, exclude: Labels, weights: Any) -> Prediction:
        return Prediction.of(self._predictor(new, exclude, in_place=True), weights, is_link(type))

    def _distributed(
        self, answer: Callable[[Distributions], Any], new: Any, exclude: Labels, weights: Any
    ) -> Any:
        if parts := parts_for(self._fitted, new):
            check_parted_weights(weights)
            each = partial(self._without_rows._distributed, exclude=exclude, weights=weights)
            return parts.map(partial(each, answer))
        return answer(Distributions.of(self._predictor(new, exclude), weights))

    def _from_curves(
        self, answer: Callable[[Any], Any], new: Any, exclude: Labels, weights: Any
    ) -> Any:
        self._require_times("survival()")
        if parts := parts_for(self._fitted, new):
            check_parted_weights(weights)
            each = partial(self._without_rows._from_curves, exclude=exclude, weights=weights)
            return parts.map(partial(each, answer))
        return answer(self._curves(self._predictor(new, exclude), weights))

    def _curves(self, predictor: Any, weights: Any) -> Curves:
        return NormalCurves(predictor, self._require_times("survival()").known_outcome, weights)

    def _usual_curves(self, exclude: Labels = (), weights: Any = None) -> tuple[Curves, list[str]]:
        outcome, parts = self._require_times("plot_survival()").known_outcome, []
        training = self._rows("plot_survival() without new data")
        risks = self._eta if self.family.has_risk_sets else -self._eta
        rows, names = usual_rows(self._fitted, outcome, training, risks)
        for part in self._parts:
            own = Frame(observations(part._rows("").columns, rows), pd.RangeIndex(len(rows)), None)
            parts.append(Training(own))
        return self._curves(self._predictor_on(parts, exclude), weights), names

    def _predictor_on(self, rows: Sequence[Training], exclude: Labels) -> Any:
        """On some of the fitted rows, as each formula has them."""
        return self._predictor(rows[0], exclude)

    @property
    def _without_rows(self) -> Self:
        return type(self)(self._fitted, None)


def is_link(type: str) -> bool:
    check_choice("type", type, ("response", "link"))
    return type == "link"
