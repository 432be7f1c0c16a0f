"""The cycle of a periodic effect."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.data.dates import DAY
from nept_gam.effects.base import Input
from nept_gam.effects.options import OptionError, positive_number

_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms millisecond milliseconds", 1e-3),
        ("s sec second seconds", 1.0),
        ("min minute minutes", 60.0),
        ("h hr hour hours", 3600.0),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
        ("y year years", 365.2425 * DAY),
    ]
    for name in names.split()
}
_DURATION = re.compile(r"\s*(\d{1,12}(?:\.\d{0,20})?)?\s*([A-Za-z]+)\s*")
_MOST_PHASES = 20_000  # ten for each knot of the largest spline
_LEAST_TURNS, _MOST_TURNS = 1e-7, 1e12  # beyond these, a period is surely in the wrong units
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), and never repeat


@dataclass(frozen=True)
class Cycle:
    """The map from an input to its phase in [0, 1)."""

    origin: float
    period: float

    @classmethod
    def learn(cls, column: Input, period: object) -> Self:
        cycle = cls(float(column.distinct[0]), _length(column, period))
        if not cycle.suits(column):
            raise OptionError(
                f"period={period!r} is out of all proportion to the range of {column.name!r}. "
                "Give it in the same units.",
                "period",
            )
        return cycle

    def suits(self, column: Input) -> bool:
        low, high = column.distinct[[0, -1]].tolist()
        turns = max(high - self.origin, self.origin - low) / self.period
        return ((high - low) / self.period or 1) > _LEAST_TURNS and turns < _MOST_TURNS

    def __call__(self, x: Array, backend: Backend = HOST) -> Array:
        turns = (x - self.origin) / self.period
        return turns - backend.xp.floor(turns)

    def harmonics(self, x: Array, count: int, backend: Backend) -> Array:
        """A row each for 1, cos θ, sin θ, … cos(count θ), sin(count θ), where θ = 2π · phase."""
        angle = 2 * np.pi * self(x, backend)
        cos, sin = backend.xp.cos(angle), backend.xp.sin(angle)
        waves = backend.xp.empty((1 + 2 * count, len(angle)))
        waves[0], waves[1:2], waves[2:3] = 1, cos, sin
        for j in range(3, len(waves), 2):  # adding angles is cheaper than more sines
            waves[j] = waves[j - 2] * cos - waves[j - 1] * sin
            waves[j + 1] = waves[j - 1] * cos + waves[j - 2] * sin
        return waves

    def phases(self, distinct: np.ndarray) -> np.ndarray:
        """The distinct phases, ascending and with 0, those that differ by rounding merged."""
        rounding = 1e-9 + 1e-15 * np.abs(distinct[[0, -1]]).max() / self.period
        if len(distinct) > _MOST_PHASES:
            # An even stride could fall in step with the period.
            places = np.arange(_MOST_PHASES) * GOLDEN % 1
            distinct = distinct[(places * len(distinct)).astype(np.intp)]
        phases = np.sort(np.append(0.0, self(distinct)))
        new = (np.diff(phases) > rounding) & (phases[1:] < 1 - rounding)
        return np.concatenate([[0.0], phases[1:][new]])


def _length(column: Input, period: object) -> float:
    if period is None:
        example = '"1D"' if column.is_time else "24"
        raise OptionError(f"it needs the length of one cycle, such as period={example}.", "period")
    if not column.is_time:
        if isinstance(period, str):
            raise OptionError(
                f"{column.name!r} holds plain numbers, so period must be a number in the same "
                f"units, not {period!r}.",
                "period",
            )
        return positive_number("period", period)
    match = _DURATION.fullmatch(period) if isinstance(period, str) else None
    if match is None or match[2].lower() not in _SECONDS or float(match[1] or 1) == 0:
        raise OptionError(
            f"{column.name!r} holds dates or durations, so period must be a length with a unit "
            f'(ms, s, min, h, D, W or Y), such as "24h" or "7D", not {period!r}.',
            "period",
        )
    return float(match[1] or 1) * _SECONDS[match[2].lower()]
