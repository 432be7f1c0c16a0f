"""A tracker's level and multipliers over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nept_gam.errors import ArgumentError, DataError, suggestion
from nept_gam.model.fitted import Fitted
from nept_gam.output import style

_MOST_PANELS = 30  # ten rows of three


def plot_multipliers(table: pd.DataFrame, fitted: Fitted, series: Any, ax: Any) -> Figure:
    """Where there are too many terms, or Axes for only some, those that moved most."""
    if table.empty:
        raise DataError("The tracker has observed no rows yet. Call observe() first.")
    lines = _lines(table, series)
    axes = _new_axes(table.shape[1]) if ax is None else list(np.ravel(np.asarray(ax, object)))
    if not axes or not all(isinstance(each, Axes) for each in axes):
        raise ArgumentError("ax must be a Matplotlib Axes, or a list of them.")
    moves = (pd.concat(lines.values()).iloc[:, 1:] - 1).abs().max().to_numpy()
    shown = [0, *(1 + np.sort(np.argsort(-moves, kind="stable")[: len(axes) - 1]))]
    for own, column in zip(axes, shown, strict=False):
        own.axhline(min(column, 1), color=style.GREY, linewidth=0.8)
        handles = [
            own.plot(style.time_axis(own, line.index), line.iloc[:, column], color=colour, lw=1)[0]
            for line, colour in zip(lines.values(), style.COLOURS, strict=False)
        ]
        if table.index.nlevels > 1 and not column:
            style.set_legend(own, handles, list(lines), str(table.index.names[0]))
        link = fitted.family.link.name
        added = fitted.response if link == "identity" else f"{link}({fitted.response})"
        label = "multiplier" if column else f"added to {added}"
        style.name_panel(own, str(table.columns[column]), "", str(table.index.names[-1]), label)
        style.tidy(own)
    return axes[0].figure.figure


def _new_axes(count: int) -> list[Axes]:
    count = min(count, _MOST_PANELS)
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = style.new_figure(columns * style.PANEL_INCHES[0], rows * style.PANEL_INCHES[1])
    return [figure.add_subplot(rows, columns, j + 1) for j in range(count)]


def _lines(table: pd.DataFrame, series: Any) -> dict[str, pd.DataFrame]:
    if table.index.nlevels == 1:
        if series is not None:
            raise ArgumentError("The tracker has one series, so leave series= out.")
        return {"": table}
    known, most = table.index.unique(0), len(style.COLOURS)
    chosen = [*known[:most]] if series is None else series
    chosen = [*chosen] if pd.api.types.is_list_like(chosen) else [chosen]
    if not 0 < len(chosen) <= most:
        raise ArgumentError(f"series must name from 1 to {most} series, not {len(chosen):,}.")
    for name in chosen:
        if name not in known:
            advice = suggestion(str(name), [str(each) for each in known])
            raise ArgumentError(f"The tracker has observed no series {name!r}. {advice}")
    return {
        str(name): table[table.index.get_level_values(0) == name].droplevel(0) for name in chosen
    }
