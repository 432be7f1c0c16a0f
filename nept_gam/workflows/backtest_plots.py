"""The pictures of a backtest."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nept_gam.output import style
from nept_gam.workflows.scores import ScoredForecasts

_BLUE, _ORANGE = style.COLOURS[:2]
_SHOWN_STEPS = 250  # about a point's width each


def draw(result: ScoredForecasts, ax: Any) -> Figure:
    return style.draw_four([_latest, _errors, _coverage, _periods], result, ax)


def _latest(result: ScoredForecasts, ax: Axes) -> None:
    table, note = result.forecasts, result._claim
    if "series" in table:
        table = table[table["series"] == table["series"].iloc[-1]]
        note += f"; series {table['series'].iloc[0]}"
    table = table.drop_duplicates("time").sort_values("time").tail(_SHOWN_STEPS)
    times = style.time_axis(ax, table["time"])
    ax.fill_between(times, table.obs_ci_lower, table.obs_ci_upper, color=_BLUE, alpha=0.2, lw=0)
    handles = ax.plot(times, table["mean"], color=_BLUE, linewidth=1.2)
    handles += ax.plot(times, table["observed"], ".", color="black", markersize=2.5)
    style.set_legend(ax, handles, ["forecast", "observed"], "")
    style.name_panel(ax, "The last forecasts", note, "time", result.response)


def _beside_naive(ax: Axes, x: Any, scores: pd.DataFrame, **line: Any) -> None:
    handles = [
        ax.plot(x, scores[name], color=colour, **line)[0]
        for name, colour in {"rmse": _BLUE, "naive_rmse": _ORANGE}.items()
    ]
    ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    style.set_legend(ax, handles, ["model", "naive"], "")


def _errors(result: ScoredForecasts, ax: Axes) -> None:
    scores = result.by_horizon
    _beside_naive(ax, scores.index, scores, marker="o" * (len(scores) < 30), ms=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    note = f"the naive forecast repeats a season of {result.season}"
    style.name_panel(ax, "Error by horizon", note, "steps ahead", "RMSE")


def _coverage(result: ScoredForecasts, ax: Axes) -> None:
    scores, nominal = result.by_horizon, result.level or 1 - result.alpha
    reach = 1.96 * np.sqrt(nominal * (1 - nominal) / scores["count"].median())
    ax.axhspan(
        *np.clip([nominal - reach, nominal + reach], 0, 1), color=style.GREY, alpha=0.2, linewidth=0
    )
    ax.axhline(nominal, color=style.GREY, linewidth=0.8)
    ax.plot(scores.index, scores["coverage"], color=_BLUE, marker="o" * (len(scores) < 30), ms=4)
    low, high = ax.get_ylim()
    ax.set_ylim(max(min(low, nominal - 0.1), -0.005), min(max(high, nominal + 0.1), 1.005))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    note = "95% band of chance, if origins are independent"
    share = "share under the quantile" if result.level else "share within the interval"
    style.name_panel(ax, "Coverage by horizon", note, "steps ahead", share)


def _periods(result: ScoredForecasts, ax: Axes) -> None:
    scores = result.by_period
    edges = style.time_axis(ax, [*scores.index, result.forecasts["time"].max()])
    _beside_naive(ax, edges, pd.concat([scores, scores.tail(1)]), drawstyle="steps-post")
    style.name_panel(ax, "Error by period", "a step for each fit", "time", "RMSE")
