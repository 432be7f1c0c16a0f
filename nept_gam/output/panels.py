"""Drawing one view on one pair of axes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection

from nept_gam.inference.support import quantiles_of
from nept_gam.output import style
from nept_gam.output.input_axis import InputAxis
from nept_gam.output.labels import input_value
from nept_gam.output.outlines import region_paths
from nept_gam.output.ratio_axis import (
    drawable_ratios,
    log_ratios,
    ratio_text,
    ratio_ticks,
    show_ratios,
)
from nept_gam.output.style import COLOURS, GREY
from nept_gam.output.views import MOST_NAMED_CURVES, Layer, Options, View

_MOST_NAMED_ROWS = 25  # more names would overlap
_BEND = 0.02  # a change of slope that no eye would see
_MOST_RANKS = 2_000  # more than a panel has pixels across
_MISSING = "missing"


def draw(ax: Axes, view: View, options: Options) -> None:
    style.tidy(ax)
    view = replace(view, layers=list(map(_drawable, view.layers))) if view.is_ratio else view
    painter = {"curves": _curves, "points": _points}.get(view.kind, _surface)
    (_map if view.outlines else painter)(ax, view, options)
    style.set_title(ax, view.title, view.notes)


def _drawable(layer: Layer) -> Layer:
    """A separated level's ratios may be 0 or infinite, which a logarithmic axis cannot hold."""

    def bounded(table: pd.DataFrame) -> pd.DataFrame:
        names = "estimate", "lower", "upper"
        return table.assign(**{name: drawable_ratios(table[name]) for name in names})

    residuals = layer.residuals and (layer.residuals[0], drawable_ratios(layer.residuals[1]))
    missing = None if layer.missing is None else bounded(layer.missing)
    return replace(layer, table=bounded(layer.table), residuals=residuals, missing=missing)


def _on_link_scale(view: View, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """The estimates and their standard errors, in the units in which the axis is even."""
    values, errors = _figures(layer.table, "estimate", "se").T
    return (log_ratios(values), errors / values) if view.is_ratio else (values, errors)


def _figures(table: pd.DataFrame, *names: str) -> np.ndarray:
    return np.column_stack([table[name].to_numpy() for name in names])


def _row_names(view: View, layer: Layer, rows: np.ndarray) -> list[str]:
    """The levels in some rows, of every input but the one along a curve."""
    first = int(view.kind == "curves")
    parts = [
        [input_value(variable, x, np.ptp(layer.columns[key])) for x in layer.columns[key][rows]]
        if variable.levels is None
        else [variable.levels[code] for code in layer.columns[key][rows]]
        for key, variable in zip(view.keys[first:], view.variables[first:], strict=True)
    ]
    return [", ".join(names) for names in zip(*parts, strict=True)]


def input_axis(view: View, position: int) -> InputAxis:
    """A logarithmic or compressed axis would bend a straight line, so a line gets a plain one."""
    quantiles = np.concatenate(
        [each.support.quantiles[view.keys[position]] for each in view.layers]
    )
    if view.kind == "curves" and _is_straight(view):
        quantiles = np.array([quantiles.min(), quantiles.max()])
    return InputAxis(view.variables[position], quantiles)


def _is_straight(view: View) -> bool:
    """Whether each curve has one slope throughout. An effect's must also stand out from noise."""
    is_clear = not view.layers[0].term.is_smooth
    for _, layer, rows, _ in _lines(view):
        values, errors = (each[rows] for each in _on_link_scale(view, layer))
        slopes = np.diff(values) / np.diff(layer.columns[view.keys[0]][rows])
        if len(slopes) and np.ptp(slopes) > _BEND * np.abs(slopes).max():
            return False
        is_clear |= bool(np.ptp(values) > 3 * errors.max())
    return is_clear


def _lines(view: View) -> Iterator[tuple[str, Layer, np.ndarray, Any]]:
    """Each curve's name, layer and rows, and which of the layer's residuals are its own."""
    for layer in view.layers:
        if len(view.keys) == 1:
            yield layer.level, layer, np.arange(len(layer.table)), slice(None)
            continue
        codes = layer.columns[view.keys[1]]
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            own = layer.residuals and layer.residuals[0][view.keys[1]] == code
            yield _row_names(view, layer, rows[:1])[0], layer, rows, own


def _curves(ax: Axes, view: View, options: Options) -> None:
    key, axis, lines = view.keys[0], input_axis(view, 0), list(_lines(view))
    named, handles, bulk, dots = len(lines) <= MOST_NAMED_CURVES, [], [], []
    axis.apply(ax.xaxis)
    if view.is_ratio:
        show_ratios(ax.yaxis)
    dodge = _mark_values(ax, view, axis) * named if view.as_points else 0.0
    for j, (_, layer, rows, own) in enumerate(lines):
        colour, x = COLOURS[j if named else 0], layer.columns[key][rows]
        figures = _figures(layer.table, "estimate", "lower", "upper")[rows]
        figures[~layer.near[rows]] = np.nan
        bulk.append(figures[axis.in_core(x), : 3 if named else 1].ravel())
        look: Any = {"lw": 1.6} if named else {"lw": 0.8, "alpha": 0.7 if len(lines) < 30 else 0.35}
        shift = dodge * ((j + 0.5) / len(lines) - 0.5)
        if view.as_points or len(x) == 1:
            look |= {"marker": "o", "ms": 4.5 if named else 2.5, "ls": "" if named else "-"}
        handles += ax.plot(axis(x) + shift, figures[:, 0], color=colour, zorder=3, **look)
        if named and "marker" in look:
            ax.vlines(axis(x) + shift, *figures.T[1:], color=colour, linewidth=1.6, zorder=3)
        elif named:
            ax.fill_between(axis(x), *figures.T[1:], color=colour, alpha=0.22, lw=0, zorder=2.5)
        if view.is_difference:
            _mark_differences(ax, axis(x), layer.table.differs.to_numpy(), view)
        if layer.residuals:
            columns, values = layer.residuals
            shade = colour if named and len(lines) > 1 else GREY
            _dots(
                ax,
                axis(columns[key][own]) + shift,
                values[own],
                shade,
                len(values) * len(view.layers),
            )
            dots.append(values[own])
    if not view.as_points:
        supports = dict.fromkeys(layer.support for layer in view.layers)  # classes share theirs
        _rug(ax, [axis(support.rug(key)) for support in supports])
    if view.span:
        bulk.append(np.array(view.span))
        ax.update_datalim([(axis.core[0], end) for end in view.span])
    bulk += _missing_values(ax, view) if named else []
    ax.margins(x=0.12 if view.as_points else 0.02, y=0.1)
    _limit(view, ax.get_ylim(), ax.set_ylim, np.concatenate(bulk), dots)
    if options.type == "link":
        _zero_line(ax.axhline, ax.get_ylim(), view.neutral)
    style.set_label(ax.yaxis, view.quantity)
    if named and len(lines) > 1:
        title = view.by or view.variables[1].expression.name
        style.set_legend(ax, handles, [name for name, *_ in lines], title)


def _mark_differences(ax: Axes, x: np.ndarray, differs: np.ndarray, view: View) -> None:
    """On the line of no difference, wherever the band leaves it out."""
    look: Any = {"marker": "s", "ms": 4, "ls": ""} if view.as_points else {"lw": 3}
    y = np.where(differs, view.neutral, np.nan)
    ax.plot(x, y, color=COLOURS[1], solid_capstyle="butt", zorder=2.8, **look)


def _missing_values(ax: Axes, view: View) -> list[np.ndarray]:
    """Draw each layer's in a strip beside the curves. Gives their estimates and intervals."""
    tables = [layer.missing for layer in view.layers if layer.missing is not None]
    figures = [_figures(table, "estimate", "lower", "upper")[0] for table in tables]
    if not figures:
        return []
    strip = ax.inset_axes((1.07, 0, 0.13, 1), sharey=ax)
    style.tidy(strip)
    for j, (estimate, lower, upper) in enumerate(figures):
        strip.vlines(j, lower, upper, color=COLOURS[j], linewidth=1.6, zorder=3)
        strip.plot(j, estimate, "o", ms=4.5, color=COLOURS[j], zorder=4)
    strip.set_xlim(-0.7, len(figures) - 0.3)
    strip.set_xticks([(len(figures) - 1) / 2], [_MISSING])
    strip.tick_params(left=False, labelleft=False)
    strip.spines["left"].set_visible(False)
    return figures


def _mark_values(ax: Axes, view: View, axis: InputAxis) -> float:
    """Tick an input's few values, if they have room. Gives the width to spread levels over."""
    values = np.unique(np.concatenate([layer.columns[view.keys[0]] for layer in view.layers]))
    places = axis(values)
    gap = np.diff(places).min(initial=np.ptp(places))
    if view.variables[0].kind == "numeric" and gap >= np.ptp(places) / 12:
        ax.set_xticks(places, [input_value(view.variables[0], x, np.ptp(values)) for x in values])
    return 0.4 * float(gap)


def _rug(ax: Axes, places: list[np.ndarray]) -> None:
    """A row of marks for each level, or one row for all if they have no colours of their own."""
    if len(places) > MOST_NAMED_CURVES:
        places = [quantiles_of(np.concatenate(places))]
    height, colours = (0.016, COLOURS) if len(places) > 1 else (0.03, ("0.25",))
    look: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "linewidth": 0.6, "alpha": 0.5}
    for j, x in enumerate(places):
        # Several times quicker than `vlines`, which slices a masked array for each mark.
        ends = np.stack(np.broadcast_arrays(x[:, None], [height * j, height * (j + 0.9)]), axis=2)
        ax.add_collection(LineCollection(list(ends), color=colours[j], **look), autolim=False)
        ax.update_datalim(ends[:, 0], updatey=False)


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, total: int) -> None:
    size, alpha = (3, 0.5) if total < 500 else (2, 0.25)
    ax.plot(x, y, "o", ms=size, mew=0, color=colour, alpha=alpha, zorder=2, rasterized=True)


def _limit(view: View, limits: Any, setter: Any, bulk: np.ndarray, dots: list) -> None:
    """Zoom in where a far tail or a few wild residuals would flatten everything else."""
    if dots and len(residuals := np.concatenate(dots)):
        bulk = np.r_[bulk, np.quantile(residuals, [0.01, 0.99])]
    if view.is_ratio:
        bulk, limits = log_ratios(np.r_[bulk, 1]), np.log(limits)
    if len(bulk := bulk[np.isfinite(bulk)]) and 0 < 2.5 * np.ptp(bulk) < np.ptp(limits):
        margin = 0.25 * np.ptp(bulk)
        ends = max(limits[0], bulk.min() - margin), min(limits[1], bulk.max() + margin)
        setter(*(np.exp(ends) if view.is_ratio else ends))


def _zero_line(line: Any, limits: tuple[float, float], at: float) -> None:
    if limits[0] < at < limits[1]:
        line(at, color="0.7", linewidth=0.7, zorder=1)


def _points(ax: Axes, view: View, options: Options) -> None:
    names = [_row_names(view, layer, np.flatnonzero(layer.near)) for layer in view.layers]
    order = list(dict.fromkeys(name for part in names for name in part))
    if len(order) > _MOST_NAMED_ROWS:
        _ranked_points(ax, view, options)
        return
    first = view.layers[0]
    if view.is_ratio:
        show_ratios(ax.xaxis)
    else:
        ax.xaxis.set_major_locator(style.RoundTicks())
    if view.is_random and len(view.layers) == 1:
        order = [order[j] for j in np.argsort(-first.table.estimate[first.near].to_numpy())]
    if first.missing is not None:
        order.append(f"({_MISSING})")
        names = [[*part, order[-1]] for part in names]
    place, handles, dots = {name: j for j, name in enumerate(order)}, [], []
    for j, layer in enumerate(view.layers):
        shift, table = 0.7 * ((j + 0.5) / len(view.layers) - 0.5), layer.shown
        y = np.array([place[name] for name in names[j]]) + shift
        ax.hlines(y, table.lower, table.upper, color=COLOURS[j], linewidth=1.6, zorder=3)
        handles += ax.plot(table.estimate.to_numpy(), y, "o", ms=4.5, color=COLOURS[j], zorder=4)
        if layer.residuals:
            columns, values = layer.residuals
            codes = zip(view.keys, view.variables, strict=True)
            levels = zip(*(np.array(v.levels)[columns[key]] for key, v in codes), strict=True)
            y = np.array([place.get(", ".join(row), np.nan) for row in levels]) + shift
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(y)) / len(view.layers)
            _dots(ax, values, y + jitter, GREY, len(values) * len(view.layers))
            dots.append(values)
    bulk = np.concatenate([_figures(layer.shown, "lower", "upper") for layer in view.layers])
    _limit(view, ax.get_xlim(), ax.set_xlim, bulk.ravel(), dots)
    if options.type == "link":
        _zero_line(ax.axvline, ax.get_xlim(), view.neutral)
    style.set_row_names(ax, order)
    style.set_label(ax.xaxis, view.quantity)
    if len(view.layers) > 1:
        style.set_legend(ax, handles, [layer.level for layer in view.layers], view.by)


def _ranked_points(ax: Axes, view: View, options: Options) -> None:
    """Too many levels to name: each in order of its estimate, thinned evenly by rank."""
    handles, most = [], 0
    if view.is_ratio:
        show_ratios(ax.yaxis)
    for layer, colour in zip(view.layers, COLOURS, strict=False):
        table = layer.table[layer.near].sort_values("estimate")
        most = max(most, len(table))
        ranks = np.unique(np.linspace(0, len(table) - 1, _MOST_RANKS).round().astype(int))
        table, width = table.iloc[ranks], np.clip(120 / len(ranks), 0.25, 1.5)
        ax.vlines(ranks + 1, table.lower, table.upper, color=colour, alpha=0.35, linewidth=width)
        handles += ax.plot(ranks + 1, table.estimate.to_numpy(), "o", ms=2.5, mew=0, color=colour)
    if options.type == "link":
        _zero_line(ax.axhline, ax.get_ylim(), view.neutral)
    _missing_values(ax, view)
    name = " × ".join(variable.expression.name for variable in view.variables)
    style.set_label(ax.xaxis, f"{name}: {most:,} levels, by rank")
    style.set_label(ax.yaxis, view.quantity)
    if len(view.layers) > 1:
        style.set_legend(ax, handles, [layer.level for layer in view.layers], view.by)


def _surface(ax: Axes, view: View, options: Options) -> None:
    layer, axes = view.layers[0], [input_axis(view, 0), input_axis(view, 1)]
    axes[0].apply(ax.xaxis)
    axes[1].apply(ax.yaxis)
    x, y = (axis(layer.columns[key]) for axis, key in zip(axes, view.keys, strict=True))
    values, levels, look = _colour_scale(view, options)
    shape = (-1, int(np.sum(x == x[0])))
    grid = [part.reshape(shape) for part in (x, y, values)]
    if min(grid[0].shape) < 2:  # a constant input leaves no area to fill
        filled: Any = ax.scatter(x, y, c=values, **look)
    else:
        filled = ax.contourf(*grid, levels=levels, **look)
        ax.contour(*grid, levels=levels, colors="k", linewidths=0.3, alpha=0.35, linestyles="-")
        if view.is_difference and (differs := layer.table.differs.to_numpy() & layer.near).any():
            x, y = x[differs], y[differs]
            ax.plot(x, y, ".", ms=1.2, mew=0, color="k", alpha=0.6)
    if layer.residuals and view.kind == "surface":
        columns, residuals = layer.residuals
        residuals = log_ratios(residuals) if view.is_ratio else residuals
        x, y = (axis(columns[key][:1000]) for axis, key in zip(axes, view.keys, strict=True))
        look = {"cmap": filled.cmap, "norm": filled.norm, "edgecolors": "0.2", "linewidths": 0.2}
        ax.scatter(x, y, c=residuals[:1000], s=7, zorder=3, rasterized=True, **look)
    _colour_bar(ax, view, filled, levels)


def _map(ax: Axes, view: View, options: Options) -> None:
    assert view.outlines is not None
    (values, levels, look), (regions, paths) = (
        _colour_scale(view, options),
        region_paths(view.outlines),
    )
    filled = PathCollection(paths, edgecolors="0.35", linewidths=min(0.5, 5 / len(paths) ** 0.5))
    filled.set(array=values[regions], cmap=look["cmap"], rasterized=len(paths) > _MOST_RANKS)
    filled.set_clim(look.get("vmin", levels[0]), look.get("vmax", levels[-1]))
    ax.add_collection(filled, autolim=False)
    ax.update_datalim(view.outlines.vertices)
    ax.margins(0.02)
    ax.set_aspect("equal", "datalim")
    ax.set_axis_off()
    _colour_bar(
        ax, view, filled, ticker.MaxNLocator(6, steps=[1, 2, 5]).tick_values(*filled.get_clim())
    )


def _colour_scale(view: View, options: Options) -> tuple[np.ndarray, Sequence[float], Any]:
    """The values to colour, round levels that span them, and the arguments for their colours."""
    layer = view.layers[0]
    values, errors = _on_link_scale(view, layer)
    values = layer.table.se.to_numpy() if view.kind == "errors" else values
    values = np.ma.masked_where(~layer.near | ~np.isfinite(values), values)
    low, high = values.min(), values.max()
    if view.span and view.kind != "errors":
        low, high = log_ratios(view.span) if view.is_ratio else view.span
    if view.kind != "errors" and high - low < (error := pd.Series(errors[layer.near]).median()):
        # Differences far within the error would otherwise get the whole range of colours.
        low, high = (low + high - error) / 2, (low + high + error) / 2
    signed = view.kind != "errors" and options.type == "link" and low <= 0 <= high
    reach = max(-low, high) or 1.0
    levels = ticker.MaxNLocator(14).tick_values(*((low, high) if low < high else (-reach, reach)))
    reach = np.abs(levels).max()
    ends = {"vmin": -reach, "vmax": reach}
    look: Any = {"cmap": "RdBu_r", **ends} if signed else {"cmap": "viridis"}
    return values, levels, look


def _colour_bar(ax: Axes, view: View, filled: Any, levels: Sequence[float]) -> None:
    reach = np.abs(levels).max()
    beside = ax.inset_axes((1.03, 0, 0.04, 1))
    bar = ax.figure.colorbar(filled, cax=beside, ticks=levels[:: 1 + len(levels) // 8])
    bar.ax.yaxis.set_major_formatter(
        lambda value, _: f"{round(value / reach, 9) * reach + 0:.6g}".replace("-", "−")
    )
    if view.is_ratio and view.kind != "errors":  # the colours are of their logarithms
        ticks = ratio_ticks(*np.exp(bar.ax.get_ylim()))
        bar.set_ticks(list(np.log(ticks)), labels=list(map(ratio_text, ticks)))
    bar.ax.tick_params(labelsize=8, length=2)
    bar.outline.set_visible(False)
    style.set_label(bar.ax.yaxis, "Standard error" if view.kind == "errors" else view.quantity)
