"""Figures, colours and text, set on each artist so that rcParams are never touched."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from nept_gam.errors import ArgumentError
from nept_gam.output.figure import NOTE, QuickFigure
from nept_gam.output.fonts import USUAL, drawable

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
GREY = "#666666"
PANEL_INCHES = (4.2, 3.2)  # three fit across a screen


class PyplotFigure(QuickFigure):
    """A figure that a notebook shows once, whether or not it is the cell's value."""

    def _repr_mimebundle_(self, **_: Any) -> None:
        from matplotlib import pyplot

        # The inline backend shows every figure that is still open when the cell ends.
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)


class RoundTicks(ticker.MaxNLocator):
    """Few, and none beyond the limits, since a tick takes a millisecond to make."""

    def __init__(self, most_steps: int = 5) -> None:
        super().__init__(most_steps, steps=[1, 2, 2.5, 5, 10])
        self._most_steps = most_steps

    def __call__(self) -> Any:
        assert self.axis is not None
        self.set_params(nbins=min(self._most_steps, max(self.axis.get_tick_space(), 2)))
        ticks, (low, high) = super().__call__(), sorted(self.axis.get_view_interval())
        slack = 1e-9 * (high - low)
        return np.array([tick for tick in ticks if low - slack <= tick <= high + slack])


def new_figure(width: float, height: float) -> Figure:
    """A figure that `pyplot.show()` knows of."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), FigureClass=PyplotFigure)


def draw_four(panels: Sequence[Callable[[Any, Axes], None]], subject: Any, ax: Any) -> Figure:
    """In a new figure, or as many of the panels as there are Axes in `ax`."""
    if ax is None:
        ax = new_figure(2 * PANEL_INCHES[0], 2 * PANEL_INCHES[1]).subplots(2, 2)
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if not 1 <= len(axes) <= len(panels) or not all(isinstance(each, Axes) for each in axes):
        raise ArgumentError(f"ax must be a Matplotlib Axes, or up to {len(panels)} of them.")
    for panel, each in zip(panels, axes, strict=False):
        panel(subject, each)
        tidy(each)
    return axes[0].figure.figure


def time_axis(ax: Axes, times: Any) -> Any:
    """The times as the axis draws them: dates by the local clock, and durations in days."""
    times = pd.Index(times)
    if isinstance(times, pd.DatetimeIndex):
        locator = AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return times.tz_localize(None)
    return times / pd.Timedelta(days=1) if isinstance(times, pd.TimedeltaIndex) else times


def name_panel(ax: Axes, title: str, note: str, x: str, y: str) -> None:
    set_title(ax, title, [note])
    set_label(ax.xaxis, x)
    set_label(ax.yaxis, y)


def plain(text: str, width: int, lines: int = 2) -> tuple[str, dict[str, Any]]:
    """The text, wrapped and cut in the middle to fit, and properties that show it as typed."""
    text, families = drawable(text)
    width = width * 2 // 3 if families else width
    if len(text) > (room := width * lines):
        text = f"{text[: room // 2]}…{text[-(room // 2 - 1) :]}"
    # A long name breaks at a space or after its punctuation, where it has any.
    pieces = re.findall(rf".{{1,{width}}}(?:$|(?<=[ _,(:-]))|.{{{width}}}", text)
    wrapped = [piece.strip() for piece in pieces]
    if len(wrapped) > lines:
        wrapped = [text[at : at + width] for at in range(0, len(text), width)]
    properties: dict[str, Any] = {"parse_math": False, "usetex": False}
    if not text.isascii():
        properties["family"] = [*matplotlib.rcParams["font.family"], USUAL, *families]
    return "\n".join(wrapped), properties


def set_title(ax: Axes, title: str, notes: Sequence[str] = ()) -> None:
    note, properties = plain("; ".join(notes), 56)
    if note:
        place: Any = {"xy": (0, 1), "xycoords": "axes fraction", "textcoords": "offset points"}
        place["label"] = NOTE
        ax.annotate(note, xytext=(0, 4), va="bottom", size=7.5, color=GREY, **place, **properties)
    text, properties = plain(title, 40)
    ax.set_title(text, loc="left", size=10, pad=6 + 9.5 * len(note.splitlines()), **properties)


def set_label(axis: Any, label: str) -> None:
    text, properties = plain(label, 44 if axis.axis_name == "x" else 32)
    axis.set_label_text(text, size=9, **properties)


def set_row_names(ax: Axes, names: Sequence[str], width: int = 22) -> None:
    """Name the rows 0, 1, …, from the top down."""
    shown = [plain(name, width, 1) for name in names]
    ax.set_yticks(range(len(names)), [text for text, _ in shown])
    for label, (_, properties) in zip(ax.get_yticklabels(), shown, strict=True):
        label.update(properties | {"size": 8 if len(names) <= 16 else 6.5})
    ax.set_ylim(len(names) - 0.4, -0.6)


def set_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], title: str) -> None:
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    place: dict[str, Any] = beside if len(names) > 3 else {"loc": "best"}
    # Matplotlib leaves out a name that starts with "_", so the names go in afterwards.
    legend = ax.legend(
        handles,
        ["x"] * len(names),
        title="x",
        fontsize=7.5,
        title_fontsize=7.5,
        alignment="left",
        edgecolor="none",
        framealpha=0.7,
        handlelength=1.2,
        borderaxespad=0.2,
        **place,
    )
    for label, name in zip([legend.get_title(), *legend.get_texts()], [title, *names], strict=True):
        text, properties = plain(name, 14)
        label.update(properties | {"text": text})


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8, length=3)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(8)
        if type(axis.get_major_locator()) is ticker.AutoLocator:
            axis.set_major_locator(RoundTicks(6))
