"""Centile charts: a curve for each level, over the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nept_gam.inference.analysis import Analysis
from nept_gam.inference.centiles import Chart, column_name
from nept_gam.inference.support import quantiles_of
from nept_gam.output import plots, style
from nept_gam.output.input_axis import InputAxis

_MOST_POINTS = 5000  # more only darken the cloud
_LABEL_GAP = 0.04  # of the panel's height, which a line of small text takes


def plot(model: Analysis, chart: Chart, curves: pd.DataFrame, points: bool, ax: Any) -> Figure:
    """`curves` has a column for each level, in the rows of the chart's grid."""
    x, by, training = chart.grid[chart.x.expression.key], chart.by, model._training
    places = np.zeros(len(x), int) if by is None else chart.grid[by.expression.key]
    levels = np.unique(places)
    axes, axis = plots.axes_for(ax, len(levels))[: len(levels)], InputAxis(chart.x, quantiles_of(x))
    for each, level in zip(axes, levels, strict=True):
        if points and training is not None:
            _scatter(each, model, chart, axis, level)
        _curves(each, axis(x[places == level]), curves[places == level])
        name = "" if by is None else f", {column_name(by)} = {(by.levels or ())[level]}"
        style.set_title(each, f"Centiles of {model._fitted.response}{name}", _notes(chart))
        style.set_label(each.yaxis, model._fitted.response)
        style.tidy(each)
        axis.apply(each.xaxis)
    ends = np.array([[each.get_xlim(), each.get_ylim()] for each in axes])
    across, up = np.column_stack([ends.min(axis=(0, 2)), ends.max(axis=(0, 2))])
    for each, level in zip(axes, levels, strict=True):
        each.set(xlim=across, ylim=up)
        _name_curves(each, curves[places == level].iloc[-1])
    return axes[0].figure.figure


def _notes(chart: Chart) -> list[str]:
    shown = (
        f"{n} = {v:.4g}" if isinstance(v, float) else f"{n} = {v}" for n, v in chart.held.items()
    )
    held = [f"at {', '.join(shown)}"] * bool(chart.held)
    return held + ["for a typical group"] * bool(chart.exclude)


def _scatter(ax: Axes, model: Analysis, chart: Chart, axis: InputAxis, level: int) -> None:
    """The rows of the panel's level, and of each level at which a factor is held."""
    fitted, training = model._fitted, model._rows("The points")
    rows = training.shuffled
    columns = {key: column[rows] for key, column in training.columns.items()}
    own = np.zeros(len(rows), bool)
    own[fitted.present([chart.x.expression.key], columns)] = True
    if chart.by is not None:
        own &= columns[chart.by.expression.key] == level
    for name in chart.held.keys() & fitted.column_keys:
        if (variable := fitted.variable(fitted.column_keys[name])).levels:
            own &= variable.decode(columns[variable.expression.key]) == chart.held[name]
    rows = rows[own][:_MOST_POINTS]
    opacity = float(np.clip(12 / np.sqrt(len(rows) + 1), 0.15, 0.7))
    x = axis(training.columns[chart.x.expression.key][rows])
    ax.scatter(x, training.y[rows], 6, style.GREY, alpha=opacity, linewidths=0, rasterized=True)


def _curves(ax: Axes, x: np.ndarray, curves: pd.DataFrame) -> None:
    for level, curve in curves.items():
        colour, width = (style.COLOURS[1], 1.6) if level == 0.5 else (style.COLOURS[0], 1.0)
        ax.plot(x, curve.to_numpy(), color=colour, linewidth=width)


def _name_curves(ax: Axes, ends: pd.Series) -> None:
    """Beside their right ends, moved apart where those are close."""
    low, high = ax.get_ylim()
    ends = ends.dropna().sort_index()
    for level, height in zip(ends.index, _apart((ends - low) / (high - low)), strict=True):
        look: dict[str, Any] = {"size": 7, "color": style.GREY, "usetex": False}
        ax.text(1.01, height, f"{100 * level:g}%", transform=ax.transAxes, va="center", **look)


def _apart(heights: Sequence[float]) -> np.ndarray:
    """The nearest heights that ascend by at least the gap."""
    from scipy.optimize import isotonic_regression

    steps = _LABEL_GAP * np.arange(len(heights))
    return isotonic_regression(np.asarray(heights) - steps).x + steps
