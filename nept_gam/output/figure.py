"""A Matplotlib figure that draws the same picture with less repeated work.

To save a figure with a constrained layout, Matplotlib draws it twice, and places and measures each
axis's ticks twenty times. If its internals change, the savings here are lost and nothing else is.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

NOTE = "_note"  # the label of a text that keeps its distance from a corner of its panel
_AXIS_STEPS = ("_update_ticks", "_get_ticklabel_bboxes", "_update_label_position")


class QuickFigure(Figure):
    """With a constrained layout."""

    def __init__(self, figsize: tuple[float, float], **options: Any) -> None:
        options.setdefault("layout", "constrained")
        super().__init__(figsize, **options)

    def draw(self, renderer: RendererBase) -> None:
        if self.canvas.callbacks.callbacks.get("draw_event"):  # a listener may restyle and redraw
            super().draw(renderer)
            return
        engine, panels = self.get_layout_engine(), self.axes
        # Before saving comes a rehearsal for the layout's sake, with the renderer's methods muted.
        is_rehearsal = self.canvas.is_saving() and "draw_path" in vars(renderer)
        with _Memory() as memory:
            for ax in (*panels, *(inset for panel in panels for inset in panel.child_axes)):
                if type(ax) is Axes:
                    memory.keep_steps_of(ax)
            if is_rehearsal and engine is not None and panels:
                with suppress(ValueError):  # as in any drawing
                    engine.execute(self)
            else:
                super().draw(renderer)


class _Memory(ExitStack):
    """For one drawing, in which artists may move but are not restyled."""

    def keep_steps_of(self, ax: Axes) -> None:
        for axis in (ax.xaxis, ax.yaxis):
            for name in _AXIS_STEPS:
                self._keep(axis, name, partial(_place, axis))
            labels = [tick.label1 for tick in axis.get_major_ticks()]
            for text in (axis.label, *labels):
                if not text.get_wrap():
                    self._keep(text, "_get_layout", partial(_wording, text))
        # These may be placed at a share of the panel's size, and then its margins follow that.
        is_noted = all(text.get_label() == NOTE for text in ax.texts)
        if is_noted and not (ax.child_axes or ax.get_legend() or ax.tables):
            self._replace(ax, "get_tightbbox", _with_kept_margins(ax))

    def _keep(self, owner: Any, name: str, state: Callable[[], Any]) -> None:
        """Repeat a method's last result until the `state` or the arguments change."""
        method: Any = getattr(owner, name, None)
        last: list[Any] = [None, None]

        def kept(*arguments: Any, **options: Any) -> Any:
            if (call := (state(), arguments, options)) != last[0]:
                last[:] = call, method(*arguments, **options)
            return last[1]

        if method is not None:
            self._replace(owner, name, kept)

    def _replace(self, owner: Any, name: str, method: Callable[..., Any]) -> None:
        if name not in vars(owner):
            setattr(owner, name, method)
            self.callback(delattr, owner, name)


def _place(axis: Axis) -> tuple[float, ...]:
    return *axis.axes.bbox.bounds, *axis.get_view_interval()


def _wording(text: Text) -> tuple[str, float]:
    return text.get_text(), text.figure.dpi


def _with_kept_margins(ax: Axes) -> Callable[..., Bbox | None]:
    """The layout measures again after moving a panel, which needs no more room if it has grown."""
    measure = ax.get_tightbbox
    last: list[Any] = []

    def tight_box(*arguments: Any, **options: Any) -> Bbox | None:
        if not options.get("for_layout_only"):
            return measure(*arguments, **options)
        ticks = [list(axis.get_majorticklocs()) for axis in (ax.xaxis, ax.yaxis)]
        if last and ticks == last[0] and (ax.bbox.size >= last[1]).all():
            return Bbox(ax.bbox.get_points() + last[2])
        if (box := measure(*arguments, **options)) is not None:
            last[:] = ticks, ax.bbox.size, box.get_points() - ax.bbox.get_points()
        return box

    return tight_box
