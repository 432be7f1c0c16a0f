"""The fits of a backtest, and their forecasts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nept_gam.api.fit import fit
from nept_gam.api.joint_model import JointModel
from nept_gam.api.model import Model
from nept_gam.backends import single_blas_thread
from nept_gam.data import DataTable, weight_values
from nept_gam.data.column import Column
from nept_gam.errors import ArgumentError, DataError, held_warnings
from nept_gam.inference.forecast import check_horizon, forecast_table
from nept_gam.inference.prediction import Predictor
from nept_gam.model.fitted import Fitted
from nept_gam.series.timeline import Clock
from nept_gam.tracking.plan import MOST_HORIZON
from nept_gam.tracking.replay import replayed


class Stretch(NamedTuple):
    """The rows that one model is fitted to and forecasts, in order of series and time."""

    table: DataTable
    arrays: dict[str, Column]  # arguments of `fit` that have a value for each row of the table
    places: np.ndarray  # in the table
    steps: np.ndarray
    series: np.ndarray


class Period(NamedTuple):
    forecasts: pd.DataFrame  # on the index of its part of the plan
    observed: np.ndarray  # in each row of its stretch
    level: float | None  # of a model of one quantile
    response: str


@dataclass(frozen=True, eq=False)
class Trial:
    """What all the fits of a backtest have in common."""

    formula: str | Sequence[str]
    options: dict[str, Any]
    clock: Clock
    horizon: int
    alpha: float
    track: bool

    @single_blas_thread()
    def period(self, rows: Stretch, plan: pd.DataFrame) -> Period:
        """One fit, for its part of the plan."""
        known = rows.places[rows.steps <= plan.fit.iloc[0]]
        own: dict[str, Any] = {role: column.at(known) for role, column in rows.arrays.items()}
        try:
            model = fit(self.formula, rows.table.take(known), **self.options | own)
            if model.family.takes_labels or model.family.is_censored:
                raise ArgumentError(
                    f"backtest() scores forecasts of a number, which the {model.family.name} "
                    "family does not give. Fit the earlier rows, and predict the later ones."
                )
            weights = rows.arrays.get("weights", self.options.get("weights"))
            weights = None if weights is None else weight_values(rows.table, weights)
            plan = self._within_lags(fitted := model._fitted, rows, plan)
            table = self._forecasts(model, rows, plan, weights if "weights" in own else None)
            observed = _observed(fitted, rows.table, weights)[rows.places]
        except DataError as error:
            raise DataError(
                f"{error} This fit of the backtest saw only the rows up to "
                f"{self.clock.show(plan.fit_time.iloc[0])}; a later start= gives it more."
            ) from None
        level = model.family.quantile_level
        return Period(table.set_axis(plan.index), observed, level, fitted.response)

    def _steps(self, own: Clock) -> int:
        """The horizon in a model's own steps, which are longer for one time of day."""
        if (stride := round(own.step / self.clock.step)) > 1:
            return math.ceil(self.horizon / stride)
        return round(self.horizon * self.clock.step / own.step)

    def _within_lags(self, fitted: Fitted, rows: Stretch, plan: pd.DataFrame) -> pd.DataFrame:
        """Without any forecast in which a lag would read a response from after the origin."""
        if fitted.history is None:
            return plan
        check_horizon(fitted, steps := self._steps(fitted.history.clock), "horizon= asks for")
        # When the clocks go forward, a day's steps hold one time of day twice.
        row, ordered = plan.row.to_numpy(), rows.series + 1j * rows.steps
        ahead = 1 + row - ordered.searchsorted(rows.series[row] + 1j * plan.origin, "right")
        try:
            check_horizon(fitted, ahead.max(), "")
        except ArgumentError:
            return plan[ahead <= steps]
        return plan

    def _forecasts(
        self, model: Model, rows: Stretch, plan: pd.DataFrame, weights: np.ndarray | None
    ) -> pd.DataFrame:
        fitted, origin = model._fitted, plan.origin.to_numpy()
        lagged = fitted.table(rows.table)  # no lag passes its origin

        def chosen(which: np.ndarray) -> tuple[DataTable, np.ndarray | None]:
            places = rows.places[which]
            return lagged.take(places), None if weights is None else weights[places]

        (later, own), known = chosen(plan.row.to_numpy()), rows.steps <= origin[-1]
        if self.track:
            assert fitted.series is not None
            tracker = model.track(horizon=min(self._steps(fitted.series.clock), MOST_HORIZON))
            seen = known & (rows.steps > plan.fit.iloc[0])
            arriving = *chosen(seen), rows.steps[seen]
            asked = later, own, origin
            return replayed(tracker._stream, tracker._reader, arriving, asked, self.alpha)
        if isinstance(model, JointModel):  # its errors are independent
            with held_warnings():
                return model.get_prediction(later, weights=own).summary_frame(self.alpha)
        predictor = Predictor.of(fitted, later, list(fitted.design.terms), warns=False)
        origins = plan.origin_time.to_numpy()
        return forecast_table(predictor, *chosen(known), origins, self.alpha, own)


def _observed(fitted: Fitted, table: DataTable, weights: np.ndarray | None) -> np.ndarray:
    """The response as the model sees it; NaN where it is missing or has no weight."""
    frame = fitted.schema.encode(table, fitted.response_keys)
    first, *others = (frame.columns[key] for key in fitted.response_keys)
    values = np.full(len(table), np.nan)
    with np.errstate(all="ignore"):
        values[slice(None) if frame.kept is None else frame.kept] = (
            first / (first + others[0]) if others else first
        )
    if weights is not None:
        values[~(weights > 0)] = np.nan
    return values
