"""Whole figures: a grid of effects, and the bars of their importance."""

from itertools import islice
from math import ceil, sqrt
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nept_gam.errors import ArgumentError
from nept_gam.inference.analysis import Analysis
from nept_gam.output import panels, style
from nept_gam.output.class_views import chosen_views
from nept_gam.output.tables import counted
from nept_gam.output.views import Options, View

MOST_PANELS = 200  # a larger figure is slow to draw and too long to read
_MOST_BARS = 40  # as many as fit a page


def plot(model: Analysis, terms: Any, options: Options, ax: Any) -> Figure:
    found = list(islice(chosen_views(model, terms, options), MOST_PANELS + 1))
    if not found:
        wanted = "with a numeric input" if options.derivative else "but the intercept"
        raise ArgumentError(f"There is nothing to plot: no term {wanted} was chosen or fitted.")
    if len(found) > MOST_PANELS:
        raise ArgumentError(
            f"The plot needs over {MOST_PANELS} panels, the limit. Choose some with terms=."
        )
    return drawn(found, options, ax)


def drawn(found: list[View], options: Options, ax: Any) -> Figure:
    axes = axes_for(ax, len(found))
    for each, view in zip(axes, found, strict=False):
        panels.draw(each, view, options)
    return axes[0].figure.figure  # the whole figure, also for axes in a subfigure


def plot_importance(table: pd.DataFrame, ax: Any) -> Figure:
    if table.empty:
        raise ArgumentError("There is nothing to plot: the model has no term but the intercept.")
    ax = style.new_figure(*importance_inches(table)).add_subplot() if ax is None else ax
    ax, shown = _given(ax, 1)[0], table.head(_MOST_BARS)
    style.tidy(ax)
    bars = ax.barh(range(len(shown)), shown.sd.to_numpy(), 0.65, color=style.COLOURS[0])
    shares = [f"{share:.1%}" for share in shown.share]
    ax.bar_label(bars, shares, padding=3, size=8, color=style.GREY, usetex=False)
    ax.margins(x=0.14)
    style.set_row_names(ax, list(shown.index), 32)
    ax.tick_params(axis="y", labelsize=8, length=0)
    style.set_label(ax.xaxis, "Standard deviation on the link scale")
    notes = [f"the first {len(shown)} of {len(table):,} terms"] * (len(shown) < len(table))
    style.set_title(ax, "Importance", ["labels give the share of summed variance", *notes])
    return ax.figure.figure


def importance_inches(table: pd.DataFrame) -> tuple[float, float]:
    return 6.0, 1.2 + 0.24 * min(len(table), _MOST_BARS)


def axes_for(ax: Any, count: int) -> list[Axes]:
    """The caller's, or those of a new figure."""
    return _grid(count) if ax is None else _given(ax, count)


def _grid(count: int) -> list[Axes]:
    columns = count if count <= 3 else 2 if count == 4 else min(max(3, ceil(sqrt(count) - 1)), 6)
    rows, (width, height) = ceil(count / columns), style.PANEL_INCHES
    zoom = 1.3 if count == 1 else 1.0
    figure = style.new_figure(zoom * width * columns, zoom * height * rows)
    grid = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(grid[j]) for j in range(count)]


def _given(ax: Any, count: int) -> list[Axes]:
    axes = list(np.asarray(ax, dtype=object).ravel())
    if not all(isinstance(each, Axes) for each in axes):
        raise ArgumentError(f"ax takes matplotlib Axes, or a list or array of them, not {ax!r}.")
    if len(axes) < count:
        raise ArgumentError(
            f"The plot has {counted(count, 'panel')}, but ax holds {len(axes)}. Pass more axes, "
            "or choose fewer terms with terms=."
        )
    return axes
