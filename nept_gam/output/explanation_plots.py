"""The heat map of interactions, and pictures of explanations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nept_gam.design.repeats import observations
from nept_gam.errors import ArgumentError, DataError
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.explanations import Explainer, column_labels, explanation
from nept_gam.inference.joint_prediction import AlikePredictor, JointPredictor
from nept_gam.inference.prediction import Predictor
from nept_gam.output import plots, style
from nept_gam.output.figure import NOTE
from nept_gam.output.labels import input_value
from nept_gam.output.tables import counted, number

_MOST_MAPPED, _MOST_NUMBERED = 20, 10  # variables in a heat map, and in one with figures
_MOST_NAMED = 12  # variables in an explanation; the rest are summed
_MOST_DOTS, _BINS = 500, 60
_MOST_PANELS = 12
_RISE, _FALL = style.COLOURS[1], style.COLOURS[0]


def plot_variables(table: pd.DataFrame, ax: Any) -> Figure:
    """The bars that terms have, under a title of their own."""
    figure = plots.plot_importance(table, ax)
    ax = figure.axes[0] if ax is None else plots.axes_for(ax, 1)[0]
    next(text for text in ax.texts[::-1] if text.get_label() == NOTE).remove()
    count = len(ax.get_yticks())
    notes = [f"the first {count} of {len(table):,}"] * (count < len(table))
    style.set_title(ax, "Importance of variables", ["each through all of its terms", *notes])
    return figure


def plot_interactions(table: pd.DataFrame, ax: Any) -> Figure:
    if table.empty:
        raise ArgumentError("There is nothing to plot: the model has no interaction.")
    parts = interactions_by_outcome(table)
    axes = _axes(ax, len(parts), max(heat_map_inches(own) for own in parts.values()))
    for each, (title, own) in zip(axes, parts.items(), strict=False):
        draw_heat_map(each, own, title)
    return axes[0].figure.figure


def interactions_by_outcome(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By the title of each one's heat map."""
    if "outcome" not in table:
        return {"Interactions": table}
    return {f"Interactions: {name}": own for name, own in table.groupby("outcome", sort=False)}


def heat_map_inches(table: pd.DataFrame) -> tuple[float, float]:
    side = 1.6 + 0.3 * min(len(_mapped(table)), 12)
    return max(side + 1.0, style.PANEL_INCHES[0]), max(side, style.PANEL_INCHES[1])


def _mapped(table: pd.DataFrame) -> list[str]:
    """The variables, in the order of their strongest pairs."""
    return list(dict.fromkeys(table[["first", "second"]].to_numpy().ravel()))


def draw_heat_map(ax: Axes, table: pd.DataFrame, title: str) -> None:
    every = _mapped(table)
    names = pd.Index(every[:_MOST_MAPPED])
    first, second = (names.get_indexer(table[side]) for side in ("first", "second"))
    shown, values = (first >= 0) & (second >= 0), np.full((len(names), len(names)), np.nan)
    first, second, strengths = first[shown], second[shown], table.strength.to_numpy()[shown]
    values[first, second] = values[second, first] = strengths
    edges, top = np.arange(len(names) + 1) - 0.5, strengths.max() or 1.0
    mesh = ax.pcolormesh(edges, edges, values, cmap="Blues", vmin=0, vmax=top, ec="white", lw=0.5)
    ax.set_facecolor("#EEEEEE")
    decimals = max(1 - int(np.floor(np.log10(top))), 0) + (top < 10 and top >= 1)
    for row, column in np.argwhere(~np.isnan(values)) if len(names) <= _MOST_NUMBERED else ():
        value = values[row, column]
        text = f"{value:.{decimals}f}" if 1e-2 <= top < 1e4 else f"{value:.0e}"
        colour = "white" if value > 0.55 * top else "black"
        ax.text(column, row, text, ha="center", va="center", size=7, color=colour, usetex=False)
    style.set_row_names(ax, list(names), 18)
    labels = [style.plain(name, 18, 1) for name in names]
    ax.set_xticks(range(len(names)), [text for text, _ in labels])
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    for label, (_, properties) in zip(ax.get_xticklabels(), labels, strict=True):
        label.update(properties | slant | {"size": 8 if len(names) <= 16 else 6.5})
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.ax.tick_params(labelsize=8, length=3)
    bar.ax.spines[:].set_visible(False)
    notes = [f"{len(names)} of {len(every):,} variables"] * (len(names) < len(every))
    style.set_title(ax, title, ["standard deviation on the link scale", *notes])


def plot_explanation(
    model: Analysis,
    explainers: Sequence[Explainer],
    predictor: Predictor | JointPredictor,
    on_link_scale: bool,
    ax: Any,
) -> Figure:
    if not (count := predictor.count):
        raise DataError("There is nothing to plot: no row has a value for every variable.")
    rows = np.unique(np.linspace(0, count - 1, _MOST_DOTS).round().astype(int))
    names = list(dict.fromkeys(name for each in explainers for name in each.split.names))
    if not names:
        raise ArgumentError("There is nothing to plot: the model has no term but the intercept.")
    predictor, columns = _among(model, predictor, explainers, rows)
    table = explanation(explainers, predictor, on_link_scale)
    values = {
        label: _values(model, name, columns)
        for label, name in zip(column_labels(names), names, strict=True)
    }
    outcomes = table.columns.unique(0) if table.columns.nlevels > 1 else [None]
    height = 1.5 + 0.27 * (min(len(names), _MOST_NAMED) + 2)
    axes = _axes(ax, len(outcomes), (5.6, height))
    scale = "link" if on_link_scale else "response"
    for each, outcome in zip(axes, outcomes, strict=False):
        own = table if outcome is None else table[outcome]
        title = model._fitted.response if outcome is None else str(outcome)
        style.tidy(each)
        if count == 1:
            _waterfall(each, own.iloc[0], {label: text for label, (_, text) in values.items()})
            style.set_label(each.xaxis, f"Prediction on the {scale} scale")
            style.set_title(each, title, ["from the baseline to this row's prediction"])
        else:
            _swarm(each, own.iloc[:, :-1], {label: rank for label, (rank, _) in values.items()})
            style.set_label(each.xaxis, f"Part of the prediction on the {scale} scale")
            shown = f"{len(rows)} of " * (len(rows) < count) + counted(count, "row")
            style.set_title(each, title, [shown, "numbers run from blue (low) to red (high)"])
        each.tick_params(axis="y", length=0)
    return axes[0].figure.figure


def _among(
    model: Analysis, predictor: Any, explainers: Sequence[Explainer], rows: np.ndarray
) -> tuple[Predictor | JointPredictor, dict[str, np.ndarray]]:
    """On some of its complete rows, and their coded columns."""
    joint, parts, every = model._joint, [], dict[str, np.ndarray]()
    for explainer, part in zip(explainers, predictor.parts if joint else [predictor], strict=False):
        places = predictor.shared(part, np.arange(part.count))[rows] if joint else rows
        every |= (columns := observations(explainer.split.columns_of(part), places))
        parts.append(Predictor.on_columns(part.fitted, part.terms, columns))
    if joint and joint.typical:
        return AlikePredictor(joint, parts[0], [part._fitted for part in model._parts]), every
    return JointPredictor(joint, parts) if joint else parts[0], every


def _values(
    model: Analysis, name: str, columns: dict[str, np.ndarray]
) -> tuple[np.ndarray | None, str]:
    """A variable's ranks if it is a number, and its value in the first row as text."""
    fitted = model._fitted
    found = [
        (key != fitted.column_keys.get(name), key)
        for key, variable in fitted.schema.variables.items()
        if key in columns and not variable.is_flag and variable.width == 1
        if variable.expression.columns == (name,) or variable.expression.name == name
    ]
    if not found:
        return None, name
    variable, column = fitted.variable(key := min(found)[1]), columns[key]
    gaps = fitted.absent([key], columns)
    gaps = np.zeros(len(column), bool) if gaps is None else gaps
    if gaps[0]:
        text = f"{name} is missing"
    elif variable.levels and column[0] < 0:
        text = f"{name} is new"
    else:
        value = input_value(variable, column[0], variable.high - variable.low)
        text = f"{variable.expression.name} = {value}"
    if variable.levels and variable.value_kind != "logical":
        return None, text
    ranks = pd.Series(column).mask(gaps).rank()
    return ((ranks - ranks.min()) / (ranks.max() - ranks.min())).to_numpy(), text


def _strongest(table: pd.DataFrame) -> pd.DataFrame:
    """The columns in order of size, with the least summed into one."""
    table = table.iloc[:, np.argsort(-table.abs().mean().to_numpy(), kind="stable")]
    if table.shape[1] <= _MOST_NAMED:
        return table
    rest = table.iloc[:, _MOST_NAMED - 1 :]
    others = rest.sum(axis=1).rename(f"{rest.shape[1]:,} other variables")
    return pd.concat([table.iloc[:, : _MOST_NAMED - 1], others], axis=1)


def _waterfall(ax: Axes, row: pd.Series, texts: dict[str, str]) -> None:
    parts = _strongest(row.iloc[:-1].to_frame().T).iloc[0]
    steps = parts.to_numpy(float)
    levels, places = row.iloc[-1] + np.r_[0, steps.cumsum()], np.arange(len(steps)) + 1
    colours = [_RISE if step > 0 else _FALL for step in steps]
    ax.vlines(levels, np.r_[0, places], np.r_[0, places] + 1, style.GREY, lw=0.6, zorder=0)
    ax.barh(places, steps, 0.65, levels[:-1], color=colours)
    ax.plot(levels[[0, -1]], [0, len(levels)], "o", color="black", ms=4)
    ends = np.r_[levels[0], np.maximum(levels[:-1], levels[1:]), levels[-1]]
    figures = ["+" * bool(step > 0) + number(step, 3) for step in steps]
    for place, text in enumerate([number(levels[0]), *figures, number(levels[-1])]):
        options: Any = {"textcoords": "offset points", "va": "center", "size": 8, "usetex": False}
        ax.annotate(text, (ends[place], place), (5, 0), color=style.GREY, **options)
    span = np.ptp(levels) or abs(levels[0]) or 1.0
    if np.isfinite(span):
        ax.set_xlim(levels.min() - 0.05 * span, levels.max() + 0.22 * span)
    names = [texts.get(name, name) for name in parts.index]
    style.set_row_names(ax, ["baseline", *names, "prediction"], 32)


def _swarm(ax: Axes, table: pd.DataFrame, ranks: dict[str, np.ndarray | None]) -> None:
    table = _strongest(table)
    finite = table.to_numpy()[np.isfinite(table.to_numpy())]
    width = (np.ptp(finite) if len(finite) else 0.0) / _BINS or 1.0
    ax.axvline(0, color=style.GREY, lw=0.6, zorder=0)
    for place, (name, values) in enumerate(table.items()):
        # Dots that would overlap go above and below in turn.
        turns = values.groupby((values / width).round(), dropna=False).cumcount().to_numpy()
        shifts = (turns + 1) // 2 * (-1.0) ** turns
        heights = place + shifts * 0.38 / max(abs(shifts).max(), 5)
        own = ranks.get(str(name))
        known = np.zeros(len(values), bool) if own is None else ~np.isnan(own)
        ax.scatter(values[~known], heights[~known], 7, style.COLOURS[-1], linewidths=0)
        if own is not None:
            options: Any = {"cmap": "coolwarm", "vmin": 0, "vmax": 1, "linewidths": 0}
            ax.scatter(values[known], heights[known], 7, own[known], **options)
    style.set_row_names(ax, list(table.columns), 32)


def _axes(ax: Any, count: int, inches: tuple[float, float]) -> list[Axes]:
    if ax is not None:
        return plots.axes_for(ax, count)
    if count > _MOST_PANELS:
        raise ArgumentError(
            f"The plot needs {count} panels, over the limit of {_MOST_PANELS}. Pass axes of your "
            "own as ax=."
        )
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure = style.new_figure(inches[0] * columns, inches[1] * rows)
    grid = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(grid[j]) for j in range(count)]
