"""Drawing the groups' terms over one another."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nept_gam.output import panels, plots, style
from nept_gam.output.views import MOST_NAMED_CURVES, Options, View


def draw(views: list[View], options: Options, ax: Any) -> Figure:
    axes = plots.axes_for(ax, len(views))
    for each, view in zip(axes, views, strict=False):
        if view.kind == "points" and len(view.layers) > MOST_NAMED_CURVES:
            _dots(each, view)
        else:
            panels.draw(each, view, options)
    return axes[0].figure.figure


def _dots(ax: Axes, view: View) -> None:
    """A row for each level of a factor, in which the groups' estimates run from top to bottom."""
    for layer, shift in zip(view.layers, np.linspace(-0.3, 0.3, len(view.layers)), strict=True):
        rows = layer.columns[view.keys[0]] + shift
        ax.plot(
            layer.table.estimate.to_numpy(), rows, "o", ms=2.5, alpha=0.6, color=style.COLOURS[0]
        )
    ax.set_xscale("log" if view.is_ratio else "linear")
    style.tidy(ax)
    style.set_row_names(ax, view.variables[0].levels or ())
    style.set_label(ax.xaxis, view.quantity)
    style.set_title(ax, view.title, view.notes)
