"""The pictures of held-out rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nept_gam.data.keys import PRIOR_WEIGHTS
from nept_gam.families.censoring import CensoredFamily
from nept_gam.inference import calibration_tables as tables
from nept_gam.inference.held_out import HeldOut
from nept_gam.output import style
from nept_gam.output.plots import axes_for

_BLUE, _ORANGE = style.COLOURS[:2]

Panel = Callable[[Axes], None]


def calibration_panel(rows: HeldOut, bins: Any) -> Panel:
    return partial(_calibration, rows, tables.calibration(rows, bins))


def lift_panel(rows: HeldOut, bins: Any) -> Panel:
    return partial(_lift, rows, tables.lift(rows, bins))


def lorenz_panel(rows: HeldOut) -> Panel:
    return partial(_lorenz, rows, tables.lorenz(rows))


def all_panels(rows: HeldOut, bins: Any) -> list[Panel]:
    panels = [calibration_panel(rows, bins), lift_panel(rows, bins)]
    return [*panels, lorenz_panel(rows)] if tables.has_lorenz_curve(rows) else panels


def draw(panels: list[Panel], ax: Any) -> Figure:
    axes = axes_for(ax, len(panels))
    for panel, each in zip(panels, axes, strict=False):
        panel(each)
        style.tidy(each)
    return axes[0].figure.figure


def _quantity(rows: HeldOut) -> str:
    family = rows.family
    if family.has_risk_sets:
        return "relative hazard"
    if family.takes_labels or family.has_trials:
        return "probability"
    if isinstance(family, CensoredFamily):
        return family.known_outcome.surv.time.name
    if family.quantile_level:
        return f"{family.quantile_level:g} quantile of {rows.response}"
    return rows.response + " per exposure" * (_size(rows) == "exposure")


def _size(rows: HeldOut) -> str:
    """What the rows are measured in."""
    if (rows.figures["exposure"] != 1).any():
        return "time at risk" if rows.family.has_risk_sets else "exposure"
    return "weight" if np.ptp(rows.columns[PRIOR_WEIGHTS]) else "rows"


def _classes(rows: HeldOut, table: pd.DataFrame) -> tuple[dict[str, pd.DataFrame], str]:
    """The tables of as many classes as there are colours, and a note if there are more."""
    found = [(str(name), own) for name, own in table.groupby("outcome", sort=False)]
    totals = np.bincount(rows.figures["observed"].astype(np.int64), rows.weights, len(found))
    shown = np.sort(np.argsort(-totals, kind="stable")[: len(style.COLOURS)])
    note = f"; the {len(shown)} commonest classes" * (len(shown) < len(found))
    return dict(found[j] for j in shown), note


def _by_class(rows: HeldOut, table: pd.DataFrame, x: str, y: str, ax: Axes, **line: Any) -> str:
    classes, note = _classes(rows, table)
    handles = [
        ax.plot(own[x], own[y], color=colour, linewidth=1.2, **line)[0]
        for own, colour in zip(classes.values(), style.COLOURS, strict=False)
    ]
    style.set_legend(ax, handles, list(classes), rows.response)
    return note


def _bin_note(rows: HeldOut) -> str:
    return f"bins of equal {'size' if (size := _size(rows)) == 'rows' else size}"


def _calibration(rows: HeldOut, table: pd.DataFrame, ax: Axes) -> None:
    note, x = _bin_note(rows), table["predicted"]
    if rows.family.takes_labels:
        note += _by_class(rows, table, "predicted", "observed", ax, marker="o", ms=3)
    else:
        ax.vlines(x, table["lower"], table["upper"], color=style.GREY, alpha=0.3, linewidth=4)
        ax.plot(x, table["observed"], "o", color=_BLUE, ms=4)
        note += "; bars: 95% range of chance" + ", given the clusters" * ("cluster" in rows.figures)
    ax.axline((x.mean(), x.mean()), slope=1, color=style.GREY, linewidth=0.8, zorder=0)
    quantity = _quantity(rows)
    observed = "observed share" if quantity == "probability" else f"observed {quantity}"
    style.name_panel(ax, "Calibration", note, f"predicted {quantity}", observed)


def _lift(rows: HeldOut, table: pd.DataFrame, ax: Axes) -> None:
    note, quantity = _bin_note(rows), _quantity(rows)
    if rows.family.takes_labels:
        note += _by_class(rows, table, "bin", "lift", ax, marker="o", ms=3)
        ax.axhline(1, color=style.GREY, linewidth=0.8, zorder=0)
        quantity = "observed over overall share"
    else:
        handles = [
            ax.plot(table["bin"], table[name], color=colour, linewidth=1.2, marker=marker, ms=4)[0]
            for name, colour, marker in (("predicted", _ORANGE, "s"), ("observed", _BLUE, "o"))
        ]
        style.set_legend(ax, handles, ["predicted", "observed"], "")
        if np.isfinite(top := table["lift"].iloc[-1]):
            overall = np.average(table["observed"], weights=table["weight"])
            ax.axhline(overall, color=style.GREY, linewidth=0.8, zorder=0)
            note += f"; top bin: {top:.2f} × the mean"
    ax.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    style.name_panel(ax, "Lift", note, "bin, from the lowest prediction", quantity)


def _lorenz(rows: HeldOut, table: pd.DataFrame, ax: Axes) -> None:
    note = "the farther under the diagonal, the better the order"
    if rows.family.takes_labels:
        note += _by_class(rows, table, "weight_share", "observed_share", ax)
    else:
        handles = [
            ax.plot(table["weight_share"], table[f"{name}_share"], color=colour, linewidth=1.2)[0]
            for name, colour in (("predicted", _ORANGE), ("observed", _BLUE))
        ]
        style.set_legend(ax, handles, ["predicted", "observed"], "")
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8, zorder=0)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    is_share = rows.family.takes_labels or rows.family.has_trials
    across = f"share of {_size(rows)}, lowest predictions first"
    up = f"share of {'the events' if is_share else rows.response}"
    style.name_panel(ax, "Lorenz curve", note, across, up)
