"""Rows put in order of series and time, on a grid of equal steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nept_gam.data import Variable
from nept_gam.data.column import DESCRIPTIONS
from nept_gam.data.dates import DAY
from nept_gam.errors import DataError

MONTH = 365.2425 * DAY / 12
# Of a step. It lets a day have 23 or 25 hours, and a month 28 to 31 days.
SLACK = 0.2
_SAMPLED_INTERVALS = 20_000
_UNITS = {"month": MONTH, "day": DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}


@dataclass(frozen=True, eq=False)
class Clock:
    """The columns that place a row, and the length of a step."""

    time: Variable
    groups: Variable | None
    step: float  # in the time's own units; seconds for dates

    @classmethod
    def of(cls, time: Variable, groups: Variable | None = None, step: float = np.nan) -> Self:
        if time.kind == "factor":
            held = "categories" if time.value_kind != "text" else DESCRIPTIONS["text"]
            raise DataError(
                f"time={time.expression.columns[0]!r} holds {held}. Convert it to dates, as with "
                "pandas.to_datetime(), or to numbers."
            )
        return cls(time, groups, step)

    @property
    def keys(self) -> list[str]:
        return [each.expression.key for each in (self.time, self.groups) if each is not None]

    @property
    def description(self) -> str:
        """The step in words."""
        if self.time.kind == "numeric":
            return f"{self.step:.6g}"
        whole = (unit for unit, size in _UNITS.items() if round(self.step / size, 9) % 1 == 0)
        unit = next(whole, "second")
        count = f"{self.step / _UNITS[unit]:.5g}"
        return f"{count} {unit}{'s' * (count != '1')}"

    @property
    def is_monthly(self) -> bool:
        """Whether a step is some months, whose lengths differ."""
        return self.time.kind == "datetime" and round(self.step / MONTH, 9) % 1 == 0

    def among(self, variables: Mapping[str, Variable]) -> "Clock":
        """With its own variables as they are there."""
        time, *groups = (variables[key] for key in self.keys)
        return Clock(time, groups[0] if groups else None, self.step)

    def show(self, time: float) -> str:
        value = self.time.decode(np.array([time]))[0]
        return f"{value:.12g}" if self.time.kind == "numeric" else str(value)

    def count_steps(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """The number of steps, at least 1, from each time to the other."""
        exact = (later - earlier) / self.step
        steps = np.rint(exact).clip(1)
        if (stray := np.abs(exact - steps) > SLACK).any():
            row = int(stray.argmax())
            raise DataError(
                f"{self.time.expression.name!r} moves in steps of {self.description}, but "
                f"{self.show(later[row])} is {exact[row]:.3g} steps after "
                f"{self.show(earlier[row])}. Round the times to a regular grid, which may have "
                "gaps, or give time= a column that numbers the steps."
            )
        return steps.clip(max=2.0**40).astype(np.int64)

    def read(self, columns: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The series and the time of each coded row."""
        times = columns[self.time.expression.key]
        if self.groups is None:
            return np.zeros(len(times), np.int64), times
        return columns[self.groups.expression.key], times


@dataclass(frozen=True, eq=False)
class Timeline:
    """All but `order` is in order of series, then time."""

    clock: Clock
    order: np.ndarray | slice
    series: np.ndarray
    times: np.ndarray
    intervals: np.ndarray  # the steps since the row before; 0 where a series begins

    @classmethod
    def of(
        cls, clock: Clock, series: np.ndarray, times: np.ndarray, label: Callable[[int], object]
    ) -> Self:
        """`label` names a row for errors. A clock whose step is NaN has it inferred."""
        order: np.ndarray | slice = slice(None)
        continues = series[1:] == series[:-1]
        if (series[1:] < series[:-1]).any() or ((times[1:] < times[:-1]) & continues).any():
            order = np.argsort(times)
            narrow = series.astype(np.min_scalar_type(series.max()))  # radix sort takes 16 bits
            order = order[np.argsort(narrow[order], kind="stable")]
            series, times = series[order], times[order]
            continues = series[1:] == series[:-1]
        earlier, later = times[:-1], times[1:]
        if (is_repeated := continues & (earlier == later)).any():
            row = int(is_repeated.argmax())
            labels = map(label, np.sort(np.arange(len(times))[order][row : row + 2]).tolist())
            raise DataError(_repeated(clock, times[row], *labels))
        if np.isnan(clock.step):
            rows = _evenly_among(continues)
            clock = replace(clock, step=_usual_step(clock.time, earlier[rows], later[rows]))
        intervals = np.zeros(len(times), np.int64)
        intervals[1:] = continues
        rows = np.flatnonzero(continues & (later - earlier != clock.step))
        intervals[rows + 1] = clock.count_steps(earlier[rows], later[rows])
        return cls(clock, order, series, times, intervals)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each series."""
        return np.flatnonzero(self.intervals == 0)

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """Values for the ordered rows, back in the order given."""
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def latest(self, count: int, every: int = 1) -> np.ndarray:
        """Where the rows as given hold the last `count` rows of each `every`th series."""
        stops = np.append(self.starts[1:], len(self.times))[::every]
        counts = np.minimum(stops - self.starts[::every], count)
        rows = np.arange(counts.sum()) + np.repeat(stops - np.cumsum(counts), counts)
        return rows if isinstance(self.order, slice) else self.order[rows]


class Grid:
    """The rows on one line of slots, with `reach` unused slots on each side of every stretch.

    A stretch is a series, cut where a gap is longer than `longest_gap`, and padded to `reach`.
    """

    def __init__(self, timeline: Timeline, reach: int, longest_gap: int) -> None:
        intervals = timeline.intervals.copy()
        self.first_rows = np.flatnonzero((intervals == 0) | (intervals > longest_gap))
        intervals[self.first_rows] = 0
        spans = np.add.reduceat(intervals, self.first_rows)
        lengths = np.maximum(spans + 1, reach)
        self.ends = np.cumsum(lengths + reach)
        self.begins = self.ends - lengths
        self.size, self.empty_count = (
            int(self.ends[-1]) + reach,
            int(lengths.sum()) - len(intervals),
        )
        last_slots = self.begins + spans
        intervals[self.first_rows] = self.begins - np.append(0, last_slots[:-1])
        self.slots = np.cumsum(intervals, out=intervals)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row in each slot, or -1."""
        rows = np.full(self.size, -1)
        rows[self.slots] = np.arange(len(self.slots))
        return rows

    @cached_property
    def empty(self) -> np.ndarray:
        """The slots within stretches that have no row."""
        if not self.empty_count:
            return np.empty(0, np.int64)
        slots = np.flatnonzero(self.rows < 0)
        return slots[
            np.searchsorted(self.begins, slots, "right") > self.ends.searchsorted(slots, "right")
        ]


def _evenly_among(marks: np.ndarray) -> np.ndarray:
    """The positions of a sample of the marks, which are nearly all set."""
    unset = np.flatnonzero(~marks)
    count = len(marks) - len(unset)
    ranks = np.linspace(0, count - 1, min(count, _SAMPLED_INTERVALS)).astype(int)
    return ranks + np.searchsorted(unset - np.arange(len(unset)), ranks, "right")


def _usual_step(time: Variable, earlier: np.ndarray, later: np.ndarray) -> float:
    """The shortest interval that is common."""
    if not len(earlier):
        raise DataError(
            f"No series has two rows, so {time.expression.name!r} has no step. groups= should "
            "name the column that tells the series apart, not the rows."
        )
    intervals = later - earlier
    shortest = np.quantile(intervals, 0.05, method="lower")
    single = intervals[np.abs(intervals / shortest - 1) < 1.5 * SLACK]
    step = float(np.quantile(single, 0.5, method="lower"))
    if time.kind == "datetime" and step > 0.9 * MONTH:
        days = pd.DatetimeIndex(time.decode(later)).day
        if np.ptp(days) <= 5 or np.ptp(single) > DAY / 2:
            return round(step / MONTH) * MONTH
    # Fractions, such as twelfths of a year, come rounded.
    return float(single.mean()) if (single % 1).any() else step


def _repeated(clock: Clock, time: float, *labels: object) -> str:
    remedy = "Keep one row for each time."
    if clock.groups is None:
        remedy = "If the rows come from several series, name the column that tells them apart in "
        remedy += "groups=. Otherwise keep one row for each time."
    if clock.time.value_kind == "datetime":
        remedy += " If the clocks went back, give the times their zone with .dt.tz_localize()."
    within = "" if clock.groups is None else f" in one series of {clock.groups.expression.name!r}"
    return (
        f"{clock.time.expression.name!r} is {clock.show(time)} twice{within}, in rows "
        f"{labels[0]!r} and {labels[1]!r}. {remedy}"
    )
