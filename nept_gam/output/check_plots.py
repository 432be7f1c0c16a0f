"""The pictures of a check."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nept_gam.diagnostics import Diagnosis
from nept_gam.output import style
from nept_gam.output.plots import axes_for
from nept_gam.output.survival_plots import draw_over_time, followed_columns

_BLUE, _ORANGE = style.COLOURS[:2]
_GUIDE: dict[str, Any] = {"color": style.GREY, "linewidth": 0.8}
_BAND: dict[str, Any] = {"color": style.GREY, "alpha": 0.2, "linewidth": 0}
_MOST_POINTS = 5000  # more only darken the cloud


def draw(check: Diagnosis, ax: Any) -> Figure:
    panels = [_qq, _residuals, _histogram, _autocorrelation]
    if check.tau is not None:
        panels = [_shares_below, _plain_residuals, _plain_histogram, _autocorrelation]
    elif check.calibration is not None:
        panels = [_calibration, _qq, _residuals, _autocorrelation]
    elif check.rootogram is not None:
        panels = [_qq, _residuals, _rootogram, _autocorrelation]
    followed: list[Any] = [
        partial(draw_over_time, column) for column in followed_columns(check)[:2]
    ]
    return style.draw_four([*followed, *panels][:4], check, ax)


def draw_worms(table: pd.DataFrame, x: str, ax: Any) -> Figure:
    worms = table.groupby(["from", "to"], sort=False)
    axes = axes_for(ax, worms.ngroups)
    reach = 1.05 * max(table.observed.abs().max(), table.upper.median() * 3)
    for each, (ends, own) in zip(axes, worms, strict=False):
        each.fill_between(own.expected, own.lower, own.upper, **_BAND)
        each.axhline(0, **_GUIDE)
        each.plot(own.expected, own.observed, ".", color=_BLUE, markersize=3)
        each.set_ylim(-reach, reach)
        span = " to ".join(
            f"{v:.4g}" if isinstance(v, float) else str(v) for v in dict.fromkeys(ends)
        )
        names = "pointwise 95% band", "normal quantile", "residual less normal quantile"
        style.name_panel(each, f"{x}: {span}", *names)
        style.tidy(each)
    return axes[0].figure.figure


def _kind(check: Diagnosis) -> str:
    return check.residuals.columns[1].replace("_", " ")


def _qq(check: Diagnosis, ax: Axes) -> None:
    table = check.qq
    ax.fill_between(table.expected, table.lower, table.upper, **_BAND)
    ax.plot(table.expected, table.expected, **_GUIDE)
    ax.plot(table.expected, table.observed, ".", color=_BLUE, markersize=3)
    style.name_panel(ax, "QQ plot", "pointwise 95% band", "normal quantile", _kind(check))


def _scatter(check: Diagnosis, ax: Axes) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Draw the residuals. Gives the predictions, the residuals, and the rows of each bin."""
    x, y = check.residuals.to_numpy().T
    shown = min(len(x), _MOST_POINTS)
    opacity = float(np.clip(15 / np.sqrt(shown), 0.2, 0.8))
    ax.scatter(x[:shown], y[:shown], 6, _BLUE, alpha=opacity, linewidths=0, rasterized=True)
    return x, y, np.array_split(np.argsort(x), np.clip(len(x) // 60, 1, 15))


def _residuals(check: Diagnosis, ax: Axes) -> None:
    x, y, parts = _scatter(check, ax)
    quartiles = np.array([np.quantile(y[part], [0.25, 0.5, 0.75]) for part in parts])
    for expected, line in zip((-0.6745, 0, 0.6745), quartiles.T, strict=True):
        ax.axhline(expected, linestyle="--", **_GUIDE)
        ax.plot([np.median(x[part]) for part in parts], line, color=_ORANGE, linewidth=1.3)
    note = "quartiles: observed (solid) and expected (dashed)"
    style.name_panel(ax, "Residuals against predictions", note, "linear predictor", _kind(check))


def _bars(ax: Axes, values: pd.Series, span: tuple[float, float], density: bool) -> None:
    """As one shape, since `hist` takes half a millisecond for each bar."""
    count = int(np.clip(np.sqrt(len(values)), 9, 60))
    heights, edges = np.histogram(values, count, span, density=density)
    look: dict[str, Any] = {"color": _BLUE, "alpha": 0.6, "linewidth": 0}
    bars = ax.fill_between(edges, np.append(heights, 0), step="post", **look)
    bars.sticky_edges.y.append(0)


def _histogram(check: Diagnosis, ax: Axes) -> None:
    values = check.residuals.iloc[:, 1]
    reach = max(3.5, values.abs().max())
    _bars(ax, values, (-reach, reach), True)
    grid = np.linspace(-reach, reach, 200)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=_ORANGE, linewidth=1.3)
    style.name_panel(ax, "Distribution", "against the standard normal", _kind(check), "density")


def _rootogram(check: Diagnosis, ax: Axes) -> None:
    """Tukey's: each bar hangs from the expected number, so a good fit's bars all end at zero."""
    table = check.rootogram
    assert table is not None
    middles, observed, expected = (
        (table.low + table.high) / 2,
        table.observed**0.5,
        table.expected**0.5,
    )
    width = table.high.iloc[-1] - table.low.iloc[-1] + 1
    middles[0] = 0 if width == 1 else (1 - width) / 2
    ax.bar(
        middles, observed, 0.85 * width, expected - observed, color=_BLUE, alpha=0.6, linewidth=0
    )
    ax.plot(middles, expected, ".-", color=_ORANGE, linewidth=1.3, markersize=4)
    ax.axhline(0, **_GUIDE)
    ax.use_sticky_edges = False
    ax.margins(y=0.05)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    note = "observed bars hang from the expected line"
    style.name_panel(ax, "Rootogram", note, "count", "square root of rows")


def _autocorrelation(check: Diagnosis, ax: Axes) -> None:
    table = check.autocorrelation
    edges = np.arange(len(table) + 1) + 0.5
    ax.stairs(table.limit, edges, baseline=-table.limit, fill=True, **_BAND)
    ax.axhline(0, **_GUIDE)
    width = np.clip(100 / len(table), 0.7, 4)
    ax.vlines(table.index, 0, table.correlation, color=_BLUE, linewidth=width)
    ax.set_ylim(min(ax.get_ylim()[0], -0.2), max(ax.get_ylim()[1], 0.2))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"Autocorrelation of {'whitened ' * check.is_whitened}residuals"
    style.name_panel(ax, title, "95% band if independent", "lag", "correlation")


def _calibration(check: Diagnosis, ax: Axes) -> None:
    table = check.calibration
    assert table is not None
    ends = [min(table.lower.min(), table.predicted.min()), table.upper.max()]
    ax.plot(ends, ends, **_GUIDE)
    if "outcome" not in table:
        _shares(ax, table, "predicted probability", "observed share of events")
        return
    groups, handles = table.groupby("outcome", sort=False), []
    is_named = len(groups) <= len(style.COLOURS)
    for j, (_, own) in enumerate(groups):
        colour = style.COLOURS[j * is_named]
        ax.vlines(own.predicted, own.lower, own.upper, color=colour, linewidth=0.8, alpha=0.5)
        handles += ax.plot(own.predicted, own.observed, "o", color=colour, markersize=3)
    style.name_panel(ax, "Calibration", "95% intervals", "predicted probability", "observed share")
    if is_named:
        style.set_legend(ax, handles, [str(name) for name, _ in groups], "class")


def _shares_below(check: Diagnosis, ax: Axes) -> None:
    assert check.tau is not None
    ax.axhline(check.tau, **_GUIDE)
    _shares(ax, check.calibration, "fitted quantile", "share at or below")


def _shares(ax: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    ax.vlines(table.predicted, table.lower, table.upper, color=_BLUE, linewidth=1.2)
    ax.plot(table.predicted, table.observed, "o", color=_BLUE, markersize=4)
    style.name_panel(ax, "Calibration", "95% intervals", x, y)


def _plain_residuals(check: Diagnosis, ax: Axes) -> None:
    assert check.tau is not None
    x, y, parts = _scatter(check, ax)
    ax.axhline(0, linestyle="--", **_GUIDE)
    line = [np.quantile(y[part], check.tau) for part in parts]
    ax.plot([np.median(x[part]) for part in parts], line, color=_ORANGE, linewidth=1.3)
    note = f"the line is their {check.tau:g} quantile, ideally zero"
    style.name_panel(ax, "Residuals against predictions", note, "fitted quantile", "residual")


def _plain_histogram(check: Diagnosis, ax: Axes) -> None:
    values = check.residuals.residual
    low, high = np.quantile(values, [0.001, 0.999])
    _bars(ax, values, (low, high), False)
    ax.axvline(0, linestyle="--", **_GUIDE)
    style.name_panel(ax, "Distribution", "the fitted quantile is at zero", "residual", "rows")
