"""Survival curves, and the effects of a Cox model's terms over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nept_gam.data.column import TIMES
from nept_gam.diagnostics import Diagnosis
from nept_gam.errors import ArgumentError
from nept_gam.inference.survival_curves import Curves
from nept_gam.output import plots, style
from nept_gam.output.tables import p_value

_MOST_NAMING_INPUTS = 2  # more would not fit a legend
_DURATION_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def plot_survival(
    curves: Curves, names: Sequence[str], times: Any, alpha: float, ax: Any
) -> Figure:
    """With no `names`, a curve is named by the inputs that tell it from the others."""
    if not 0 < (count := len(curves.index)) <= len(style.COLOURS):
        raise ArgumentError(
            f"plot_survival() draws a curve for each of 1 to {len(style.COLOURS)} rows, and the "
            f"table has {count:,}. Choose some, or get them all from survival()."
        )
    table, ax = curves.bands(times, alpha), plots.axes_for(ax, 1)[0]
    x, label = _time_axis(table["time"], curves.timescale.outcome.time.name)
    order, lines = np.argsort(x[: len(x) // count]), []
    figures = table[["survival", "lower", "upper"]].to_numpy().reshape(count, -1, 3)[:, order]
    step: Any = "post" if curves.is_stepped else None
    for (chance, lower, upper), colour in zip(figures.swapaxes(1, 2), style.COLOURS, strict=False):
        ax.fill_between(x[order], lower, upper, step=step, color=colour, alpha=0.15, linewidth=0)
        drawstyle = "steps-post" if step else "default"
        lines += ax.plot(x[order], chance, color=colour, linewidth=1.4, drawstyle=drawstyle)
    ax.set_ylim(0, 1.02)
    ax.margins(x=0)
    title, names = ("", names) if names else _names(curves)
    if count > 1:
        style.set_legend(ax, lines, names, title)
    note = f"pointwise {100 - 100 * alpha:g}% bands"
    style.name_panel(ax, "Survival", note, label, "chance of no event yet")
    style.tidy(ax)
    return ax.figure.figure


def _names(curves: Curves) -> tuple[str, list[str]]:
    """The legend's title and entries."""
    table, strata, varied = curves.first.table, curves.timescale.outcome.surv.strata, {}
    assert table is not None
    for name in [*curves.first.fitted.column_keys, *(strata.columns if strata else ())]:
        if name in table.names and (column := table.column(name)).missing is None:
            codes, values = column.distinct()
            if len(values) > 1 and column.kind not in TIMES:
                texts = [f"{value:g}" if column.kind == "number" else value for value in values]
                varied[name] = [str(texts[code]) for code in codes]
    if not 0 < len(varied) <= _MOST_NAMING_INPUTS:
        return "row", list(map(str, curves.index))
    return ", ".join(varied), [", ".join(row) for row in zip(*varied.values(), strict=True)]


def _time_axis(times: pd.Series, name: str) -> tuple[np.ndarray, str]:
    if times.dtype.kind != "m":
        return times.to_numpy(float), name
    seconds = times.dt.total_seconds().to_numpy()
    unit = next((u for u, size in _DURATION_UNITS.items() if seconds.max() > 3 * size), "seconds")
    return seconds / _DURATION_UNITS[unit], f"{name} ({unit})"


def followed_columns(check: Diagnosis) -> list[str]:
    table = check.effects_over_time
    return [] if table is None else list(dict.fromkeys(table["column"]))


def draw_over_time(column: str, check: Diagnosis, ax: Axes) -> None:
    table, tests = check.effects_over_time, check.proportional_hazards
    assert table is not None and tests is not None
    own = table[table["column"] == column]
    (x, label), overall = _time_axis(own["time"], "time"), own["overall"].iloc[0]
    ax.axhline(overall, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.vlines(
        x,
        *(own.estimate + side * 1.96 * own.se for side in (-1, 1)),
        linewidth=1.2,
        color=style.COLOURS[0],
    )
    ax.plot(x, own.estimate, "o-", color=style.COLOURS[0], markersize=4, linewidth=0.6)
    chance = p_value(tests["p_value"][own["term"].iloc[0]])
    note = f"95% intervals; proportional hazards: p {'= ' * (chance[0] != '<')}{chance}"
    y = "multiple of the fitted effect" if overall == 1 else "log hazard ratio"
    style.name_panel(ax, f"{column} over time", note, label, y)


def plot_proportional_hazards(check: Diagnosis, ax: Any) -> Figure:
    if not (columns := followed_columns(check)):
        raise ArgumentError(
            'Proportional hazards are checked for the terms of a model with family="cox", other '
            "than random effects, and this model has none."
        )
    axes = plots.axes_for(ax, len(columns))
    for column, each in zip(columns, axes, strict=False):
        draw_over_time(column, check, each)
        style.tidy(each)
    return axes[0].figure.figure
