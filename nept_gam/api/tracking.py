"""`Model.track`, and the tracker that it returns."""

import copy
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import pandas as pd

from nept_gam.api.series_request import SeriesRequest, is_whole
from nept_gam.backends import single_blas_thread
from nept_gam.data import read_table
from nept_gam.errors import ArgumentError
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.significance import check_alpha
from nept_gam.series.places import Places
from nept_gam.series.timeline import Timeline
from nept_gam.storage import SavedTracker, without_caches, write_model
from nept_gam.tracking.plan import MOST_HORIZON
from nept_gam.tracking.reading import Reader
from nept_gam.tracking.stream import Stream, learned_clock

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Tracker:
    """What `Model.track` returns: the model, with a level and multipliers that follow the data."""

    def __init__(self, model: Analysis, stream: Stream) -> None:
        self.model, self._stream, self._reader = model, stream, Reader(model._fitted)

    def __repr__(self) -> str:
        series = f" of {len(self._stream.ends):,} series" * (len(self._stream.columns) > 1)
        return f"<Tracker of {self.model.formula!r}, after {self.nobs:,} rows{series}>"

    @property
    def nobs(self) -> int:
        """The number of rows that it has learned from."""
        return int(self._stream.beliefs.counts.sum())

    @property
    def origin(self) -> Any:
        """The time of the last row fitted or learned from; with `groups`, a Series of those.

        `observe` and `forecast` take only later rows. It is missing where there has been none.
        """
        return self._stream.origin()

    @single_blas_thread()
    def observe(self, rows: Any, *, weights: Any = None) -> Self:
        """Learn from later rows, which hold the response too. The tracker changes, and is returned.

        A row that lacks its response may be passed again with it, until a later response of its
        series has been observed. Any other row that is repeated or out of order is an error, and
        then nothing is learned.
        """
        self._stream = self._stream.observed(self._reader, read_table(rows), weights)
        return self

    @single_blas_thread()
    def forecast(self, new: Any, alpha: float = 0.05, *, weights: Any = None) -> pd.DataFrame:
        """The columns of `Model.forecast`, for rows after the last response of their series.

        The intervals for an observation are calibrated on earlier errors at the same horizon.
        No response is read from `new`, and the tracker does not change.
        """
        check_alpha(alpha)
        return self._stream.forecast(self._reader, read_table(new), alpha, weights)

    @property
    def multipliers(self) -> pd.DataFrame:
        """Over time: the `level` added on the link scale, and the factor on each term."""
        return self._stream.path(list(self._reader.spans))

    def plot(self, series: Any = None, *, ax: Any = None) -> "Figure":
        """`multipliers` in a panel each. `series` names up to eight; by default the first."""
        from nept_gam.output.tracking_plots import plot_multipliers

        return plot_multipliers(self.multipliers, self.model._fitted, series, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and all that has been learned, for `nept_gam.load`."""
        write_model(self._saved(), path)

    def _saved(self) -> SavedTracker:
        return SavedTracker(cast(Any, self.model)._saved(), self._stream)

    def __copy__(self) -> Self:
        return type(self)(self.model, copy.deepcopy(without_caches(self._stream)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, without_caches(self._stream))


class Tracking(Analysis):
    @single_blas_thread()
    def track(
        self,
        *,
        history: Any = None,
        horizon: int | None = None,
        time: str | None = None,
        groups: str | None = None,
        weights: Any = None,
    ) -> Tracker:
        """A tracker that starts as this model, and adapts to the rows that it then observes.

        Args:
            history: Rows to learn from at once, which may include fitted ones. `weights` are
                theirs, where the model's were no column.
            horizon: The most steps ahead that are to be calibrated. It is never under 32, nor
                under a week for shorter steps.
            time: For a model that was fitted without, the column that orders the rows, and in
                `groups` the one that tells series apart. By default rows count in the order given.
        """
        self._require_trackable()
        if horizon is not None and not (is_whole(horizon) and 0 < horizon <= MOST_HORIZON):
            raise ArgumentError(
                f"horizon must be a whole number of steps from 1 to {MOST_HORIZON:,}, not "
                f"{horizon!r}. Forecasts can still go further."
            )
        if weights is not None and history is None:
            raise ArgumentError("weights= are those of history=. Leave them out, or pass that too.")
        table, reader = None if history is None else read_table(history), Reader(self._fitted)
        columns, clock = self._tracked_columns(time, groups), None
        if columns and table is not None and len(table):
            clock = learned_clock(table, columns)
            _, series, times = Places(clock).read(table)
            clock = replace(clock, step=Timeline.of(clock, series, times, int).clock.step)
        stream = Stream.of(reader, columns, clock, horizon)
        if table is not None:
            stream = stream.observed(reader, table, weights, is_history=True)
        return Tracker(self, stream)

    def _tracked_columns(self, time: str | None, groups: str | None) -> tuple[str, ...]:
        """Those that the model does not have already."""
        if (series := self._fitted.series) is None:
            return (
                tuple(request.columns) if (request := SeriesRequest.of(time, groups, None)) else ()
            )
        for name, given, own in (
            ("time", time, series.clock.time),
            ("groups", groups, series.clock.groups),
        ):
            if given is not None and (own is None or (given,) != tuple(own.expression.columns)):
                raise ArgumentError(
                    f"The model's rows are placed by {series.description}, so {name}={given!r} "
                    "cannot apply. Leave it out, or fit again with it."
                )
        return ()

    def _require_trackable(self) -> None:
        family = self.family
        if family.takes_labels or family.is_censored or family.is_part:
            cause, remedy = "gives no forecast of a number", "Fit again as rows come in"
        elif family.quantile_level is not None:
            cause = "models one quantile"
            remedy = "Track a model of the mean, whose intervals are calibrated quantiles"
        elif self._joint is not None:
            cause = "has several linear predictors here"
            remedy = "Track a model with one formula, and scale_formula= for a changing spread"
        else:
            return
        raise ArgumentError(
            f"track() follows the mean of one linear predictor, but the {family.name} family "
            f"{cause}. {remedy}."
        )
