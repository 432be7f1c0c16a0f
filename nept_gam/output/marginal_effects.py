"""Average effects as points with their intervals, and as a part of a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from nept_gam.errors import ArgumentError, DataError, held_warnings
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.marginal_effects import FIGURES
from nept_gam.output import plots, style
from nept_gam.output.document import Section
from nept_gam.output.figure import QuickFigure
from nept_gam.output.pictures import Picture
from nept_gam.output.tables import Table, number, p_value

_MOST_ROWS = 200  # a longer figure is slow to draw and hard to read
_PAGE_ROWS = 36
_TITLE = "Average effects"
_FIGURE_STYLE: dict[str, Any] = {"ha": "right", "va": "center", "size": 7.5, "color": style.GREY}


def plot(
    model: Analysis, table: pd.DataFrame, kind: str, options: Mapping[str, Any], ax: Any
) -> Figure:
    if len(table) > _MOST_ROWS:
        raise ArgumentError(
            f"The plot has {len(table):,} rows, over the limit of {_MOST_ROWS}. Name fewer "
            "variables or groups."
        )
    ax = style.new_figure(*_inches(table)).add_subplot() if ax is None else plots.axes_for(ax, 1)[0]
    style.tidy(ax)
    ax.set_xmargin(0.16)
    places, (names, shared) = np.arange(len(table)), _row_names(table)
    shown = table[["estimate", "lower", "upper"]].replace([np.inf, -np.inf], np.nan)
    ax.axvline(float(kind != "difference"), color=style.GREY, linewidth=0.8)
    ax.hlines(places, shown.lower, shown.upper, color=style.COLOURS[0], linewidth=1.6)
    ax.plot(shown.estimate, places, "o", color=style.COLOURS[0], markersize=4)
    for place in places[1:][table.variable.to_numpy()[1:] != table.variable.to_numpy()[:-1]]:
        ax.axhline(place - 0.5, color="#DDDDDD", linewidth=0.6)
    for place, value in enumerate(table.estimate):  # slopes in small units crowd at the line
        ax.annotate(
            number(value, 3), (1, place), xycoords=("axes fraction", "data"), **_FIGURE_STYLE
        )
    style.set_row_names(ax, names, 56)
    ax.tick_params(axis="y", length=0)
    if kind != "difference":
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        ticks = (
            style.RoundTicks(6)
            if high < 8 * low
            else ticker.LogLocator(subs=(1, 2, 5)[: 3 if high < 1e3 * low else 1])
        )
        ax.xaxis.set(
            major_locator=ticks, minor_locator=ticker.NullLocator(), major_formatter="{x:g}"
        )
    verb = {"difference": "Change in", "ratio": "Ratio of", "odds_ratio": "Odds ratio for"}[kind]
    style.set_label(ax.xaxis, f"{verb} {_subject(model, options)}")
    notes = [*shared, f"{100 * (1 - options.get('alpha', 0.05)):g}% intervals"]
    notes += ["a slope is for one unit"] * bool((table.contrast == "slope").any())
    style.set_title(ax, _TITLE, notes)
    return ax.figure.figure


def section(model: Any) -> Section:
    if model._training is None:
        return Section(_TITLE)
    try:
        with held_warnings():
            table, options, sample = model._reported_effects()
    except (ArgumentError, DataError):  # as where the model has no input
        return Section(_TITLE)
    keys = [name for name in table if name not in FIGURES]
    rows = [
        (
            *map(str, row[: len(keys)]),
            *(number(x, 3) for x in row[len(keys) : -1]),
            p_value(row[-1]),
        )
        for row in table.itertuples(index=False)
    ]
    header = [*map(str.capitalize, keys), "Estimate", "SE", "Lower", "Upper", "p-value"]
    pictures = []
    if len(table) <= _PAGE_ROWS:
        figure = QuickFigure(_inches(table))
        pictures.append(Picture.of(plot(model, table, "difference", options, figure.gca()), _TITLE))
    whose = f"a sample of {sample:,} of the fitted rows" if sample else "the fitted rows"
    reading = (
        f"Each is the change in {_subject(model, options)} when one input changes and the others "
        f"stay, averaged over {whose}, with a 95% interval. A slope is for one unit of the input, "
        "or a day. It is small for a curve that rises and falls, however much that input matters."
    )
    return Section(
        _TITLE, [reading], [Table(_TITLE, rows, header, "l" * len(keys) + "rrrrr")], pictures
    )


def _subject(model: Analysis, options: Mapping[str, Any]) -> str:
    family, response = model.family, model._fitted.response
    if options.get("type") == "link":
        return "the linear predictor"
    if options.get("times") is not None:
        return "the chance of survival"
    if family.has_risk_sets:
        return "the relative hazard"
    if family.quantile_level is not None:
        return f"the {family.quantile_level:g} quantile of {response}"
    is_chance = family.takes_labels or family.has_trials
    return f"the probability of {response}" if is_chance else f"the mean of {response}"


def _row_names(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """And the variable and contrast, where the rows of one effect need not repeat them."""
    keys = [name for name in table if name not in (*FIGURES, "variable", "contrast")]
    details = (
        ", ".join(f"{key} {value}" for key, value in zip(keys, row, strict=True))
        for row in table[keys].to_numpy(object)
    )
    effects = [f"{a}: {b}" for a, b in zip(table.variable, table.contrast, strict=True)]
    if keys and len({*effects}) == 1:
        return list(details), effects[:1]
    pairs = zip(effects, details, strict=True)
    return [effect + f" ({detail})" * bool(keys) for effect, detail in pairs], []


def _inches(table: pd.DataFrame) -> tuple[float, float]:
    return 6.5, 1.3 + 0.24 * len(table)
