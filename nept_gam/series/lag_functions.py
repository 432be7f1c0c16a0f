"""What each function of earlier rows computes, from the known values in order of their steps.

A result depends on no later value, and on no other series, even in its rounding.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from nept_gam.errors import FormulaError
from nept_gam.formula import Expression
from nept_gam.formula.lags import MOST_STEPS, SPAN
from nept_gam.series.timeline import Clock

FAR = 1 << 31  # steps between two series: no lag reaches across, and every weight decays to 0
SETTLING_HALF_LIVES = 10  # after these, all that came before has 0.1% of the weight
_DURATION_SLACK = 0.02  # of the steps; it lets "365D" be twelve months, and "30D" one
_NEGLIGIBLE = 1e-18  # a weight that no longer changes a sum


@dataclass(frozen=True)
class Reach:
    """The steps back that a recipe reads. An `ewm` reads the rest through its running sums."""

    nearest: int
    farthest: int
    least: int  # how many of them must have a value
    halflife: float = 0.0

    @classmethod
    def of(cls, recipe: Expression, clock: Clock) -> Self:
        length, *others = (_in_steps(each.value, recipe, clock) for each in recipe.arguments[1:])
        if recipe.operation == "ewm":
            return cls(0, 0, 1, length)
        count = int(length)
        if recipe.operation == "lag":
            return cls(count, count, 1)
        if recipe.operation == SPAN:
            return cls(count, int(others[0]), int(others[0]) - count + 1)
        if (least := int(others[0]) if others else count) > count:
            raise FormulaError(f"{recipe.name}: min_periods cannot be over its {count} steps.")
        return cls(0, count - 1, least)


def _in_steps(length: object, recipe: Expression, clock: Clock) -> float:
    if not isinstance(length, str):
        return float(str(length))
    time = clock.time.expression.name
    if clock.time.kind == "numeric":
        raise FormulaError(f"{recipe.name}: {time!r} holds numbers, so give a number of steps.")
    try:
        steps = pd.Timedelta(length.replace("d", "D")).total_seconds() / clock.step
    except (ValueError, OverflowError):
        steps = math.nan
    if not 0 < steps <= MOST_STEPS or not any(map(str.isalpha, length)):
        raise FormulaError(
            f'{recipe.name}: {length!r} is not a positive duration such as "7D" or "90min", of up '
            f"to {MOST_STEPS:,} steps. Give one of those, or a number of steps."
        )
    if recipe.operation == "ewm":
        return steps
    slack = _DURATION_SLACK * steps if clock.is_monthly else 1e-6
    if abs(steps - round(steps)) > slack:
        raise FormulaError(
            f"{recipe.name}: {time!r} moves in steps of {clock.description}, and {length!r} is "
            f"{steps:.3g} of them. Give a whole number of steps."
        )
    return round(steps)


def delay(expression: Expression, names: Collection[str], clock: Clock) -> float:
    """The fewest steps back at which it reads one of these data columns, or infinity."""
    if recipe := expression.recipe:
        return Reach.of(recipe, clock).nearest + delay(recipe.arguments[0], names, clock)
    if expression.operation == "column":
        return 0 if expression.value in names else math.inf
    return min((delay(part, names, clock) for part in expression.arguments), default=math.inf)


def lead_in(expression: Expression, clock: Clock) -> int:
    """For how many steps from the start of a series it can have no value."""
    own = 0
    if recipe := expression.recipe:
        reach = Reach.of(recipe, clock)
        own = reach.nearest + reach.least - 1
    return own + max((lead_in(part, clock) for part in expression.arguments), default=0)


def nearest_places(known: np.ndarray, steps: np.ndarray, reach: Reach) -> np.ndarray:
    """Where the `known` steps hold each row's nearest lag, or -1 unless they hold all its lags."""
    places = known.searchsorted(steps - reach.nearest, "right") - 1
    if not len(known):
        return places
    firsts = places - (reach.farthest - reach.nearest)
    is_whole = (firsts >= 0) & (known[firsts.clip(0)] == steps - reach.farthest)
    return np.where(is_whole, places, -1)


def rolling_means(
    known: np.ndarray, values: np.ndarray, steps: np.ndarray, reach: Reach
) -> np.ndarray:
    """From sums of 1, 2, 4, … neighbours. A running sum would carry an outlier's rounding on."""
    firsts = known.searchsorted(steps - reach.farthest)
    counts = known.searchsorted(steps, "right") - firsts
    totals, sums = np.zeros(len(steps)), values
    for bit in range(int(counts.max(initial=0)).bit_length()):
        rows = np.flatnonzero(counts & (size := 1 << bit))
        totals[rows] += sums[firsts[rows]]
        firsts[rows] += size
        sums = sums[:-size] + sums[size:]
    return np.where(counts >= reach.least, totals / counts.clip(1), np.nan)


def weighted_means(
    known: np.ndarray, values: np.ndarray, weights: np.ndarray, halflife: float
) -> tuple[np.ndarray, np.ndarray]:
    """At each known step, the mean so far and its total weight, by a scan that doubles its span."""
    sums, size = np.array([values * weights, weights]), 1
    while size < len(known):
        decays = np.exp2((known[:-size] - known[size:]) / halflife)
        if decays.max() < _NEGLIGIBLE:
            break
        sums[:, size:] += np.where(decays < _NEGLIGIBLE, 0, decays) * sums[:, :-size]
        size *= 2
    return sums[0] / sums[1], sums[1]
