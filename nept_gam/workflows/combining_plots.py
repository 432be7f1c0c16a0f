"""The pictures of a combination."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nept_gam.output import plots, style
from nept_gam.workflows.aligning import Aligned

_SHOWN_STEPS = 400  # about a point's width each


def draw(weights: pd.DataFrame, combined: pd.Series, rows: Aligned, ax: Any) -> Figure:
    if ax is None:
        ax = style.new_figure(2 * style.PANEL_INCHES[0], 1.7 * style.PANEL_INCHES[1]).subplots(2)
    upper, lower = plots.axes_for(ax, 2)[:2]
    steps, times = pd.factorize(rows.times, sort=True)
    bins = steps * min(_SHOWN_STEPS, len(times)) // len(times)
    times = times[pd.Series(steps).groupby(bins).max()]
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    axis = "row" if rows.origins is None and isinstance(rows.times, pd.RangeIndex) else "time"
    shares = pd.DataFrame(weights.to_numpy()).groupby(bins).mean().fillna(0)
    has_rest = shares.shape[1] > len(style.COLOURS)
    shown = np.sort(np.argsort(-shares.mean().to_numpy())[: len(style.COLOURS) - has_rest])
    names = [str(name) for name in weights.columns[shown]]
    bands = [*shares[shown].T.to_numpy(), *[shares.drop(columns=shown).sum(axis=1)] * has_rest]
    handles = upper.stackplot(
        style.time_axis(upper, times), bands, colors=style.COLOURS, linewidth=0
    )
    upper.set_ylim(0, 1)
    _finish(upper, handles[::-1], [*names, *["the others"] * has_rest][::-1])
    note = "means over neighbouring rows" * bool(len(times) < len(bins))
    style.name_panel(upper, "Weights", note, axis, "weight")
    errors = rows.forecasts.to_numpy()[:, shown] - rows.observed[:, None]
    excess = pd.DataFrame(errors**2 - ((combined.to_numpy() - rows.observed) ** 2)[:, None])
    totals, x = excess.groupby(bins).sum().cumsum(), style.time_axis(lower, times)
    lower.axhline(0, color=style.GREY, linewidth=0.8)
    lines = [lower.plot(x, totals[j], color=style.COLOURS[j], lw=1.2)[0] for j in totals]
    _finish(lower, lines, names)
    note = "a line falls while its model does better"
    style.name_panel(lower, "Squared error beyond the combination's", note, axis, "running total")
    return upper.figure.figure


def _finish(ax: Any, handles: Any, names: list[str]) -> None:
    ax.margins(x=0)
    style.set_legend(ax, handles, names, "")
    ax.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
    style.tidy(ax)
