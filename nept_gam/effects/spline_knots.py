"""What the knots of `fit(knots=)` mean to each kind of spline."""

import numpy as np

from nept_gam.effects.base import Input
from nept_gam.effects.options import OptionError, whole_number
from nept_gam.effects.period import Cycle
from nept_gam.effects.spline_fits import SIZES
from nept_gam.effects.spline_spaces import CLOSEST_KNOTS, even_knots
from nept_gam.errors import FormulaError

DEFAULT_K = SIZES[0]  # as in mgcv
MOST_K = 2000  # its table and its penalty are dense, and cost k³


def size_of(k: object, least: int) -> int:
    return DEFAULT_K if k is None else whole_number("k", k, least, MOST_K)


def full_set(column: Input, k: object, least: int, extra: int = 0, outer: int = 0) -> np.ndarray:
    """All the k + `extra` knots, ascending. The `outer` ones at each end may repeat."""
    assert column.knots is not None
    knots, name = np.sort(column.knots), column.name
    if k is not None and (size := size_of(k, least)) + extra != len(knots):
        raise OptionError(
            f"k={size} needs {size + extra} knots, but knots= has {len(knots)} for {name!r}. "
            "Change one of them.",
            "k",
        )
    if not least <= len(knots) - extra <= MOST_K:
        raise FormulaError(
            f"it needs from {least + extra} to {MOST_K + extra:,} knots, but knots= has "
            f"{len(knots):,} for {name!r}."
        )
    _check_apart(knots[outer : len(knots) - outer], name)
    return knots


def cycle_of(column: Input, period: object) -> Cycle:
    """From the first knot to the last, or else one `period` from the smallest value."""
    if column.knots is None and period is None:
        length, both = ('"1D"', "[start, end]") if column.is_time else ("24", "[0, 24]")
        raise OptionError(
            f"it needs the length of one cycle. Give that, as in period={length}, or the two ends "
            f'that meet, as in fit(…, knots={{"{column.name}": {both}}}). mgcv would join the '
            "smallest value to the largest, and so take January for December.",
            "period",
        )
    if column.knots is None:
        return Cycle.learn(column, period)
    ends = np.sort(column.knots)[[0, -1]] if len(column.knots) else np.zeros(2)
    _check_apart(ends, column.name)
    cycle = Cycle(float(ends[0]), float(ends[1] - ends[0]))
    if not cycle.suits(column):
        raise FormulaError(
            f"the knots of {column.name!r} are out of all proportion to its range. Give them in "
            "the same units."
        )
    if period is not None and not np.isclose(Cycle.learn(column, period).period / cycle.period, 1):
        raise OptionError(
            f"period={period!r} is not the span of the knots of {column.name!r}. Give only one of "
            "them.",
            "period",
        )
    return cycle


def b_spline_knots(
    column: Input, k: object, least: int, degree: int, takes_four: bool
) -> np.ndarray:
    """The k + degree + 1 knots, from all of them or from two limits.

    Of four, the outer two are the limits, and the other knots lie evenly between the inner two.
    """
    assert column.knots is not None
    given = np.sort(column.knots)
    if len(given) == 2:
        _check_apart(given, column.name)
        knots = given[0] + np.ptp(given) * even_knots(size_of(k, least), degree)
    elif len(given) == 4 and takes_four:
        _check_apart(given, column.name)
        count = size_of(k, max(least, degree + 3)) - degree + 1
        steps = np.arange(degree + 1) * np.ptp(given) / (count - 1)
        inner = np.linspace(given[1], given[2], count - 2)
        knots = np.r_[given[0] - steps[::-1], inner, given[3] + steps]
    else:
        knots = given = full_set(column, k, least, degree + 1, degree)
        given = knots[degree:-degree]
    (low, high), slack = column.distinct[[0, -1]], CLOSEST_KNOTS * np.ptp(given)
    if low < given[0] - slack or high > given[-1] + slack:
        spare = f", less the outer {degree} at each end," * (len(column.knots) == len(knots))
        raise FormulaError(
            f"the knots of {column.name!r}{spare} must cover its values"
            + f", from {low:g} to {high:g}" * (not column.is_time)
            + ". Widen them."
        )
    return knots


def _check_apart(knots: np.ndarray, name: str) -> None:
    if not (np.diff(knots) > 2 * CLOSEST_KNOTS * np.ptp(knots)).all():
        raise FormulaError(f"the knots of {name!r} must be two or more numbers that all differ.")
