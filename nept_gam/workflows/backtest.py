"""Rolling-origin evaluation, in which no forecast has seen anything later than its origin."""

from collections.abc import Sequence
from inspect import signature
from typing import TYPE_CHECKING, Any

import pandas as pd

from nept_gam.api.arguments import check_keywords
from nept_gam.api.fit import fit
from nept_gam.api.groups.running import row_arrays
from nept_gam.api.groups.workers import check_jobs
from nept_gam.api.series_request import SeriesRequest, is_whole
from nept_gam.data import read_table
from nept_gam.data.group_keys import key_names
from nept_gam.errors import ArgumentError, check_flag
from nept_gam.inference.significance import check_alpha
from nept_gam.workflows.backtest_fits import Stretch, Trial
from nept_gam.workflows.backtest_groups import GroupedRows
from nept_gam.workflows.backtest_rows import OrderedRows, first_step, naive, usual_season
from nept_gam.workflows.scores import ScoredForecasts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Backtest(ScoredForecasts):
    """What `nept_gam.backtest` returns."""

    def plot(self, ax: Any = None) -> "Figure":
        """Four panels. Given an Axes, or up to four, it draws that many of them there."""
        from nept_gam.workflows.backtest_plots import draw

        return draw(self, ax)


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
    by: str | Sequence[str] | None = None,
    n_jobs: int | None = None,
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
        by: The columns whose groups each get a model, as in `fit_groups`, like `n_jobs`. Steps and
            origins stay those of the whole table.
        options: Passed to `fit`, such as `ar`, `family` and `weights`.
    """
    check_keywords(options, tuple(signature(fit).parameters))
    check_flag("track", track)
    check_alpha(alpha)
    check_jobs(n_jobs)
    if by is None and n_jobs is not None:
        raise ArgumentError("n_jobs= shares out the groups of by=. Leave it out, or give that too.")
    every = horizon if every is None else every
    _check_counts(
        horizon=horizon, every=every, refits=refits, season=1 if season is None else season
    )
    if (request := SeriesRequest.of(time, groups, options.get("ar"))) is None:
        raise ArgumentError("backtest() needs time=, the column that puts the rows in order.")
    table, grouped = read_table(data), None
    if by is not None:
        grouped = GroupedRows.of(formula, table, request, key_names(by), options)
    rows = grouped.rows if grouped else OrderedRows.of(formula, table, request, options)
    plan = rows.in_periods(rows.plan(first_step(rows, start), horizon, every), refits)
    arrays, line, clock = row_arrays(table, options), rows.timeline, rows.clock
    shared = {name: value for name, value in options.items() if name not in arrays}
    trial = Trial(formula, shared | {"time": time, "groups": groups}, clock, horizon, alpha, track)
    row, labels = plan.row.to_numpy(), {}
    if grouped:
        progress = options.get("progress", "auto")
        periods, observed, failures = grouped.periods(trial, plan, arrays, n_jobs, progress)
        labels = {} if grouped.series is None else {"series": grouped.series[row]}
        labels["group"] = grouped.keys.index.to_flat_index()[grouped.numbers[row]]
    else:
        whole = Stretch(table, arrays, rows.places, rows.steps, line.series)
        periods, failures = [trial.period(whole, own) for _, own in plan.groupby("fit")], {}
        observed = periods[-1].observed
        labels = {} if clock.groups is None else {"series": clock.groups.decode(line.series[row])}
    season = usual_season(clock) if season is None else season
    times, horizons = line.times[row], rows.steps[row] - plan.origin.to_numpy()
    columns = {
        "period": clock.time.decode(pd.Series(times).groupby(plan.fit).transform("min").to_numpy()),
        "origin": clock.time.decode(plan.origin_time.to_numpy()),
        "time": clock.time.decode(times),
        **labels,
        "horizon": horizons,
        "observed": observed[row],
        "naive": naive(rows, observed, row, horizons, season),
    }
    found = pd.concat([period.forecasts for period in periods]).reindex(plan.index)
    found["extrapolated"] = found["extrapolated"].eq(True)
    forecasts = pd.DataFrame(columns).join(found).set_axis(table.index[rows.places[row]])
    return Backtest(forecasts, alpha, season, periods[0].level, periods[0].response, failures)


def _check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not is_whole(count) or not 0 < count < 1 << 40:
            raise ArgumentError(f"{name} must be a whole number of at least 1, not {count!r}.")
