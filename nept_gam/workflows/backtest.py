"""Rolling-origin evaluation, in which no forecast has seen anything later than its origin."""

from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nept_gam.api.arguments import check_keywords, check_named
from nept_gam.api.fit import fit
from nept_gam.api.joint_model import JointModel
from nept_gam.api.lag_reading import has_lags, refuse_lagged_response
from nept_gam.api.model import Model
from nept_gam.api.series_request import SeriesRequest, is_whole
from nept_gam.api.tracking import Tracker
from nept_gam.backends import single_blas_thread
from nept_gam.data import DataTable, read_table, weight_values
from nept_gam.data.dates import DAY, written_date
from nept_gam.data.schema import learn_schema
from nept_gam.effects.registry import dot_meanings, effect_names
from nept_gam.errors import ArgumentError, DataError, check_flag, held_warnings
from nept_gam.formula import parse_formula
from nept_gam.inference.forecast import check_horizon, forecast_table
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.significance import check_alpha
from nept_gam.model.fitted import Fitted
from nept_gam.series.timeline import MONTH, SLACK, Clock, Timeline
from nept_gam.tracking.plan import MOST_HORIZON
from nept_gam.tracking.replay import replayed
from nept_gam.workflows.scores import ScoredForecasts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TESTED_SHARE = 0.25  # of the rows, which leaves most for the first fit
_MOST_FORECASTS = 20_000_000  # their table takes about 2 GB


class Backtest(ScoredForecasts):
    """What `nept_gam.backtest` returns."""

    def plot(self, ax: Any = None) -> "Figure":
        """Four panels. Given an Axes, or up to four, it draws that many of them there."""
        from nept_gam.workflows.backtest_plots import draw

        return draw(self, ax)


@single_blas_thread()
def backtest(
    formula: str,
    data: Any,
    *,
    time: str,
    horizon: int,
    groups: str | None = None,
    start: Any = None,
    every: int | None = None,
    refits: int = 5,
    season: int | None = None,
    alpha: float = 0.05,
    track: bool = False,
    **options: Any,
) -> Backtest:
    """Forecast from a run of origins, each time with the rows up to that origin alone.

    Args:
        formula: As in `fit`, like `data`, `time` and `groups`.
        horizon: How many steps ahead each origin forecasts.
        start: The first time to forecast. By default the last quarter of the rows is tested.
        every: The steps between origins; by default `horizon`.
        refits: How many times the model is fitted, at evenly spaced origins. Each fit serves
            one period, within which only the residuals that `ar` carries forward are updated.
        season: The steps that the naive forecast looks back. By default a day for steps under a
            day, a week for days, a year for weeks, months and quarters, and otherwise 1.
        alpha: One minus the coverage of the intervals.
        track: Whether each fit forecasts through `Model.track`, which observes the rows up to each
            origin.
        options: Passed to `fit`, such as `ar`, `family` and `weights`.
    """
    check_keywords(options, tuple(signature(fit).parameters))
    check_flag("track", track)
    every = horizon if every is None else every
    _check_counts(
        horizon=horizon, every=every, refits=refits, season=1 if season is None else season
    )
    if (request := SeriesRequest.of(time, groups, options.get("ar"))) is None:
        raise ArgumentError("backtest() needs time=, the column that puts the rows in order.")
    check_named("objects", options.get("objects"))
    rows = _OrderedRows.of(formula, read_table(data), request, options)
    weights = options.pop("weights", None)
    if weights is not None and not isinstance(weights, str):
        weights = weight_values(rows.table, weights)
    plan = rows.plan(_first_step(rows, start), horizon, every)
    season = _usual_season(rows.clock) if season is None else season
    origins, tables = np.unique(plan.origin), []
    for period in np.array_split(origins, min(refits, len(origins))):
        known = rows.places[rows.steps <= period[0]]
        own = weights[known] if isinstance(weights, np.ndarray) else weights
        chosen = plan[plan.origin.between(period[0], period[-1])]
        try:
            model = fit(
                formula, rows.table.take(known), time=time, groups=groups, weights=own, **options
            )
            if model.family.takes_labels or model.family.is_censored:
                raise ArgumentError(
                    f"backtest() scores forecasts of a number, which the {model.family.name} "
                    "family does not give. Fit the earlier rows, and predict the later ones."
                )
            if (history := model._fitted.history) is not None:
                steps = round(horizon * rows.clock.step / history.clock.step)
                check_horizon(model._fitted, steps, "horizon= asks for")
            tracker = model.track(horizon=min(horizon, MOST_HORIZON)) if track else None
            tables.append(_forecasts(model, tracker, rows, chosen, weights, season, alpha))
        except DataError as error:
            raise DataError(
                f"{error} This fit of the backtest saw only the rows up to "
                f"{rows.clock.show(rows.times_at(period)[0])}; a later start= gives it more."
            ) from None
    level = model.family.quantile_level
    return Backtest(pd.concat(tables), alpha, season, level, model._fitted.response)


@dataclass(frozen=True, eq=False)
class _OrderedRows:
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
        missing, objects = options.get("missing", "drop"), options.get("objects")
        texts = [*formula] if isinstance(formula, list | tuple) and formula else [formula]
        parse = partial(parse_formula, dots=dot_meanings(), objects=objects)
        formulas = [parse(texts[0], table.names, effect_names(), request.columns)]
        refuse_lagged_response(response := formulas[0].response)
        for text in filter(None, [*texts[1:], options.get("scale_formula")]):
            formulas.append(parse(text, table.names, effect_names(), request.columns, response))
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

    def times_at(self, steps: np.ndarray) -> np.ndarray:
        """That of the last row at each step or, in a gap, counted on from the row before."""
        times, own = np.sort(self.timeline.times), np.sort(self.steps)
        last = own.searchsorted(steps, "right") - 1
        return times[last] + (steps - own[last]) * self.clock.step


def _forecasts(
    model: Model,
    tracker: Tracker | None,
    rows: _OrderedRows,
    plan: pd.DataFrame,
    weights: Any,
    season: int,
    alpha: float,
) -> pd.DataFrame:
    fitted, clock, line = model._fitted, rows.clock, rows.timeline
    row, origin = plan.row.to_numpy(), plan.origin.to_numpy()
    new, known = rows.places[row], rows.places[rows.steps <= origin[-1]]
    lagged = fitted.table(rows.table)  # the horizon is too short for a lag to pass the origin
    origins, given = rows.times_at(origin), isinstance(weights, np.ndarray)
    later, own = lagged.take(new), weights[new] if given else None
    if tracker is not None:
        check_alpha(alpha)
        seen = (rows.steps > origin[0]) & (rows.steps <= origin[-1])
        past, arrivals = rows.places[seen], rows.steps[seen]
        arriving = lagged.take(past), weights[past] if given else None, arrivals
        table = replayed(tracker._stream, tracker._reader, arriving, (later, own, origin), alpha)
    elif isinstance(model, JointModel):  # its errors are independent
        with held_warnings():
            table = model.get_prediction(later, weights=own).summary_frame(alpha)
    else:
        predictor = Predictor.of(fitted, later, list(fitted.design.terms), warns=False)
        history = lagged.take(known), weights[known] if given else None
        table = forecast_table(predictor, *history, origins, alpha, own)
    observed, horizons = _observed(fitted, rows, weights), rows.steps[row] - origin
    columns = {
        "period": clock.time.decode(np.full(len(row), line.times[row].min())),
        "origin": clock.time.decode(origins),
        "time": clock.time.decode(line.times[row]),
        **({} if clock.groups is None else {"series": clock.groups.decode(line.series[row])}),
        "horizon": horizons,
        "observed": observed[row],
        "naive": _naive(rows, observed, row, horizons, season),
    }
    return pd.DataFrame(columns | {name: table[name].to_numpy() for name in table}, table.index)


def _observed(fitted: Fitted, rows: _OrderedRows, weights: Any) -> np.ndarray:
    """The response as the model sees it; NaN where it is missing or has no weight."""
    frame = fitted.schema.encode(rows.table, fitted.response_keys)
    first, *others = (frame.columns[key] for key in fitted.response_keys)
    values = np.full(len(rows.table), np.nan)
    with np.errstate(all="ignore"):
        values[slice(None) if frame.kept is None else frame.kept] = (
            first / (first + others[0]) if others else first
        )
    if weights is not None:
        values[~(weight_values(rows.table, weights) > 0)] = np.nan
    return values[rows.places]


def _naive(
    rows: _OrderedRows, observed: np.ndarray, row: np.ndarray, horizons: np.ndarray, season: int
) -> np.ndarray:
    """The latest value, known at the origin, from the same place in the season."""
    seen, series = np.flatnonzero(np.isfinite(observed)), rows.timeline.series
    table = pd.DataFrame({"series": series, "phase": rows.steps % season, "step": rows.steps})
    wanted = table.iloc[row].assign(step=rows.steps[row] - horizons, place=np.arange(len(row)))
    known = table.iloc[seen].assign(value=observed[seen]).sort_values("step")
    found = pd.merge_asof(wanted.sort_values("step"), known, on="step", by=["series", "phase"])
    return found.sort_values("place").value.to_numpy()


def _first_step(rows: _OrderedRows, start: Any) -> int:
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


def _usual_season(clock: Clock) -> int:
    if clock.time.kind == "numeric":
        return 1
    cycle = DAY if clock.step < DAY else 7 * DAY if clock.step < 7 * DAY else 12 * MONTH
    return max(round(cycle / clock.step), 1)


def _check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not is_whole(count) or not 0 < count < 1 << 40:
            raise ArgumentError(f"{name} must be a whole number of at least 1, not {count!r}.")
