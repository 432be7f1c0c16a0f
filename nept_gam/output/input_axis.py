"""The axis of a numeric input: dates as dates, and room for the bulk of skewed data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker

from nept_gam.data import Variable
from nept_gam.data.dates import calendar_range, require_calendar
from nept_gam.output.style import RoundTicks, set_label

_DURATIONS = {"days": 86_400.0, "hours": 3_600.0, "minutes": 60.0, "seconds": 1.0}
_TAIL = 0.15  # the width of a compressed tail, as a share of the rest
_ROOM_DAYS = 20_000  # Matplotlib widens the axis of a single date by a share of its number


class InputAxis:
    """`core` is the range that is not compressed, in the axis's own units."""

    def __init__(self, variable: Variable, quantiles: np.ndarray) -> None:
        self.variable, self.name = variable, variable.expression.name
        self.unit, self.origin = 1.0, 0.0
        if variable.kind == "datetime":
            require_calendar(self.name, quantiles, variable.zone)
            self.unit, self.origin = _DURATIONS["days"], dates.date2num(np.datetime64(0, "s"))
        elif variable.kind == "timedelta":
            span = np.ptp(quantiles)
            name = next((n for n, size in _DURATIONS.items() if span >= 3 * size), "seconds")
            self.unit, self.name = _DURATIONS[name], f"{self.name} ({name})"
        values = np.unique(self(quantiles))
        self.ends = self.core = values[0], values[-1]
        low, lower, middle, upper, high = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])
        crowded = len(values) >= 8 and np.ptp(values) > 15 * (upper - lower)
        is_skewed = variable.kind == "numeric" and high - middle > 4 * (middle - low)
        self.is_log = crowded and is_skewed and values[0] > 0
        if crowded and not self.is_log:
            inner = values[np.abs(values - middle) <= 4 * (upper - lower)]
            self.core = inner[0], inner[-1]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Where coded values lie on the axis."""
        return values / self.unit + self.origin

    def in_core(self, values: np.ndarray) -> np.ndarray:
        return (self(values) >= self.core[0]) & (self(values) <= self.core[1])

    def apply(self, axis: Any) -> None:
        ax, side, label = axis.axes, axis.axis_name, self.name
        locator: Any = RoundTicks()
        if self.is_log:
            ax.set(**{f"{side}scale": "log"})
            axis.set_minor_locator(ticker.NullLocator())
            label += " (log scale)"
        elif self.core != self.ends:
            self._compress(ax, side)
            label += " (shaded: compressed)"
        if self.variable.kind == "datetime":
            self._mark_dates(axis)
        elif self.core != self.ends:
            low, high = self.core
            ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
            axis.set_ticks(sorted({*ticks, *set(self.ends) - set(self.core)}))
            digits = 4 + max(0, int(np.log10(max(abs(low), abs(high)) / (high - low))))
            axis.set_major_formatter(f"{{x:.{digits}g}}")
        elif not self.is_log:
            axis.set_major_locator(locator)
        set_label(axis, label)

    def _mark_dates(self, axis: Any) -> None:
        zone = self._dates([self.origin]).tz
        locator = dates.AutoDateLocator(zone, minticks=3, maxticks=7)
        first, last = self(np.array(calendar_range(self.variable.zone)))
        low, high = self.core
        margin = (high - low) / 4 + _ROOM_DAYS
        has_room = first + margin < low and high < last - margin
        if has_room and self.core == self.ends:
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
            return
        # Matplotlib's own ticks fail if the margin passes the year 9999, and would skip the core.
        ticks = [low, high]
        if has_room and low < high:
            inside = [t for t in locator.tick_values(*self._dates(ticks)) if low <= t <= high]
            ticks = inside[:: (len(inside) + 2) // 3] if len(inside) > 1 else ticks
        shown = self._dates(ticks)
        is_daily = (shown.hour == 0).all() or high - low > 30
        labels = {
            t: str(time)[: 10 if is_daily else 16] for t, time in zip(ticks, shown, strict=True)
        }
        tails = sorted(set(self.ends) - set(self.core))
        labels |= {
            t: f"\n{str(time)[:10]}" for t, time in zip(tails, self._dates(tails), strict=True)
        }
        axis.set_ticks(list(labels), list(labels.values()))

    def _dates(self, places: list[float]) -> pd.DatetimeIndex:
        seconds = np.rint((np.array(places) - self.origin) * self.unit)
        return pd.DatetimeIndex(self.variable.decode(seconds))

    def _compress(self, ax: Any, side: str) -> None:
        (low, high), (first, last) = self.core, self.ends
        width = high - low
        # Each tail is logarithmic, and no wider than it would be uncompressed.
        below, above = (
            min(1.0, _TAIL / max(np.log1p(reach / width), 1e-9))
            for reach in (low - first, last - high)
        )

        def forward(x: np.ndarray) -> np.ndarray:
            u = (np.asarray(x, float) - low) / width
            tails = above * np.log1p((u - 1).clip(0)) - below * np.log1p((-u).clip(0))
            return u.clip(0, 1) + tails

        def inverse(u: np.ndarray) -> np.ndarray:
            u = np.asarray(u, float)
            tails = np.expm1(((u - 1) / above).clip(0, 300)) - np.expm1((-u / below).clip(0, 300))
            return low + width * (u.clip(0, 1) + tails)

        getattr(ax, f"set_{side}scale")("function", functions=(forward, inverse))
        shade = ax.axvspan if side == "x" else ax.axhspan
        for start, stop in ((first, low), (high, last)):
            if start < stop:
                shade(start, stop, color="0.5", alpha=0.13, linewidth=0, zorder=1.5)
