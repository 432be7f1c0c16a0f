"""A backtest's rows in time, and which of them each origin forecasts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.api.lag_reading import has_lags, refuse_lagged_response
from nept_gam.api.series_request import SeriesRequest
from nept_gam.data import DataTable, learn_schema
from nept_gam.data.dates import DAY, written_date
from nept_gam.errors import ArgumentError, DataError, held_warnings
from nept_gam.series.timeline import MONTH, SLACK, Clock, Timeline
from nept_gam.workflows.groups import parsed_formulas

_TESTED_SHARE = 0.25  # of the rows, which leaves most for the first fit
_MOST_FORECASTS = 20_000_000  # their table takes about 2 GB


@dataclass(frozen=True, eq=False)
class OrderedRows:
    """The rows with a response, a time and a series, in order, on steps that all series share.

    For a model with lags they include the rows with no response, whose inputs are still known.
    """

    table: DataTable
    timeline: Timeline
    places: np.ndarray  # in the table
    steps: np.ndarray
    has_response: np.ndarray

    @classmethod
    def of(
        cls, formula: str, table: DataTable, request: SeriesRequest, options: dict[str, Any]
    ) -> Self:
        formulas = parsed_formulas(formula, table.names, request.columns, options)
        refuse_lagged_response(response := formulas[0].response)
        missing = options.get("missing", "drop")
        schema, frame = learn_schema(table, request.expressions, response=response, missing=missing)
        has_response = np.ones(len(table), bool) if frame.kept is None else frame.kept
        if has_lags(formulas):
            with held_warnings():
                schema, frame = learn_schema(table, request.expressions, response=())
        line = request.timeline(schema, frame)
        places = np.arange(len(table)) if frame.kept is None else np.flatnonzero(frame.kept)
        places = places[line.order]
        # Series half a step out of phase are common, and rounding would send them either way.
        firsts = np.floor((line.times[line.starts] - line.times.min()) / line.clock.step + SLACK)
        steps = np.cumsum(line.intervals)
        shifts = firsts.astype(np.int64) - steps[line.starts]
        steps += np.repeat(shifts, np.diff(line.starts, append=len(steps)))
        return cls(table, line, places, steps, has_response[places])

    @property
    def clock(self) -> Clock:
        return self.timeline.clock

    def plan(self, first: int, horizon: int, every: int) -> pd.DataFrame:
        """Each row from step `first` on, once for each origin that has it within the horizon."""
        rows = np.flatnonzero((self.steps >= first) & self.has_response)
        since = self.steps[rows] - first
        counts = since // every - np.maximum((since - horizon) // every, -1)
        if not 0 < counts.sum() <= _MOST_FORECASTS:
            raise ArgumentError(
                f"horizon={horizon} and every={every} ask for {counts.sum():,} forecasts, and "
                f"there must be from 1 to {_MOST_FORECASTS:,}. Change every= or start=."
            )
        back = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        origin = first - 1 + (np.repeat(since // every, counts) - back) * every
        plan = pd.DataFrame({"origin": origin, "row": np.repeat(rows, counts)})
        return plan.sort_values(["origin", "row"])

    def in_periods(self, plan: pd.DataFrame, refits: int) -> pd.DataFrame:
        """With each origin's time, and the step and time up to which its `fit` sees."""
        origins = np.unique(plan.origin)
        firsts = np.array([each[0] for each in np.array_split(origins, min(refits, len(origins)))])
        fits = firsts[firsts.searchsorted(plan.origin, "right") - 1]
        times = {
            "origin_time": self.times_at(plan.origin.to_numpy()),
            "fit_time": self.times_at(fits),
        }
        return plan.assign(fit=fits, **times).reset_index(drop=True)

    def times_at(self, steps: np.ndarray) -> np.ndarray:
        """That of the last row at each step or, in a gap, counted on from the row before."""
        times, own = np.sort(self.timeline.times), np.sort(self.steps)
        last = own.searchsorted(steps, "right") - 1
        return times[last] + (steps - own[last]) * self.clock.step


def naive(
    rows: OrderedRows, observed: np.ndarray, row: np.ndarray, horizons: np.ndarray, season: int
) -> np.ndarray:
    """The latest value, known at the origin, from the same place in the season."""
    seen, series = np.flatnonzero(np.isfinite(observed)), rows.timeline.series
    table = pd.DataFrame({"series": series, "phase": rows.steps % season, "step": rows.steps})
    wanted = table.iloc[row].assign(step=rows.steps[row] - horizons, place=np.arange(len(row)))
    known = table.iloc[seen].assign(value=observed[seen]).sort_values("step")
    found = pd.merge_asof(wanted.sort_values("step"), known, on="step", by=["series", "phase"])
    return found.sort_values("place").value.to_numpy()


def first_step(rows: OrderedRows, start: Any) -> int:
    clock, times = rows.clock, rows.timeline.times
    if start is None:
        steps = rows.steps[rows.has_response]
        return max(int(np.quantile(steps, 1 - _TESTED_SHARE, method="higher")), 1)
    try:
        if clock.time.kind == "datetime" and not isinstance(start, int | float):
            value = start.start_time if isinstance(start, pd.Period) else pd.Timestamp(start)
            limit = written_date(value.isoformat(), clock.time.zone)[0]
        elif clock.time.kind == "numeric":
            limit = float(start)
        else:
            limit = pd.Timedelta(start).total_seconds()
    except DataError as error:  # the clocks skip or repeat it
        raise ArgumentError(f"start is ambiguous. {error}") from None
    except (TypeError, ValueError):
        limit = np.nan
    if not times.min() < limit <= times.max():
        raise ArgumentError(
            f"start must be a time after {clock.show(times.min())} and no later than "
            f"{clock.show(times.max())}, not {start!r}."
        )
    return int(rows.steps[times >= limit].min())


def usual_season(clock: Clock) -> int:
    if clock.time.kind == "numeric":
        return 1
    cycle = DAY if clock.step < DAY else 7 * DAY if clock.step < 7 * DAY else 12 * MONTH
    return max(round(cycle / clock.step), 1)
