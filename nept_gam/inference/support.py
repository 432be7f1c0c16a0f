"""Where each term's inputs lay in the training rows, in summary, and grids that cover them."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from nept_gam.data import Variable
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.domain.extents import MANY_ROWS
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.thinning import stride

_QUANTILES = 201  # marks in a rug; odd, so that one is the median
_MOST_MEANS = 99  # about a percentile each
_ROWS_A_QUANTILE = 5  # each is a mean of as many values, so that it is no one row's
_STEPS_OF_FEW = 16  # parts of the whole range, to which the ends of a few rows are rounded
_MOST_FEW = 8  # as many as a plot names curves
_CELLS = 32  # along each number; three of them are a tenth of its range
MOST_PAIRED_INPUTS = 40  # the pairs grow as its square
_PAIRED_ROWS = 200_000  # some 200 a cell; with many pairs, more would be slow


@dataclass(frozen=True, eq=False)
class Support:
    """Of one term, on the rows of its own `by` level."""

    quantiles: dict[str, np.ndarray]  # of each number, as `coarse_quantiles` gives them
    counts: dict[str, np.ndarray]  # of each factor's levels
    occupied: dict[str, dict[str, np.ndarray]]  # [a][b]: which cells of the two inputs hold rows
    marks: dict[str, np.ndarray] = field(default_factory=dict)  # rows' own values; never saved
    few_values: dict[str, np.ndarray] = field(default_factory=dict)  # of numbers that take few

    def rug(self, key: str) -> np.ndarray:
        return self.marks.get(key, self.quantiles[key])

    def typical(self, key: str) -> float:
        """The median, or the commonest level."""
        if key in self.counts:
            return int(np.argmax(self.counts[key]))
        return float(np.median(self.quantiles[key]))

    def grid(self, key: str, points: int) -> np.ndarray:
        """The levels that occur, or points over the range that also reach into crowded parts."""
        if key in self.counts:
            return np.flatnonzero(self.counts[key])
        return number_grid(self.quantiles[key], points)

    def cell(self, key: str, values: np.ndarray) -> np.ndarray:
        """A factor's level, or a number's place among equal parts of `grid`."""
        if key in self.counts:
            return values
        return np.searchsorted(self.grid(key, _CELLS + 1)[1:-1], values, side="right")

    def is_in_rows(self, a: str, a_values: np.ndarray, b: str, b_values: np.ndarray) -> np.ndarray:
        """Whether rows lay in the very cells of these points."""
        if b not in self.occupied.get(a, {}):
            a, a_values, b, b_values = b, b_values, a, a_values
        return self.occupied[a][b][self.cell(a, a_values), self.cell(b, b_values)]

    def is_near(self, a: str, a_values: np.ndarray, b: str, b_values: np.ndarray) -> np.ndarray:
        """Whether rows lay within about a tenth of each number's range of these points."""
        if b not in self.occupied.get(a, {}):
            a, a_values, b, b_values = b, b_values, a, a_values
        rows, columns = np.nonzero(self.occupied[a][b])
        near = np.zeros_like(self.occupied[a][b])
        reach = [range(1) if key in self.counts else range(-3, 4) for key in (a, b)]
        for i, j in ((i, j) for i in reach[0] for j in reach[1] if i * i + j * j <= 10):
            near[(rows + i).clip(0, len(near) - 1), (columns + j).clip(0, near.shape[1] - 1)] = True
        return near[self.cell(a, a_values), self.cell(b, b_values)]


def number_grid(quantiles: np.ndarray, points: int) -> np.ndarray:
    """Evenly spaced, unless most values crowd into a small part of the range."""
    low, high = quantiles[0], quantiles[-1]
    if low == high:
        return quantiles[:1]
    distinct = np.unique(quantiles)
    if len(distinct) < 8 or high - low < 25 * np.subtract(*np.quantile(distinct, [0.75, 0.25])):
        return np.linspace(low, high, points)
    along = 0.2 * (distinct - low) / (high - low) + 0.8 * np.linspace(0, 1, len(distinct))
    return np.interp(np.linspace(0, 1, points), along, distinct)


def quantiles_of(column: np.ndarray) -> np.ndarray:
    return _thinned(np.sort(column))


def _thinned(ordered: np.ndarray) -> np.ndarray:
    return ordered[
        np.linspace(0, len(ordered) - 1, min(_QUANTILES, len(ordered))).round().astype(int)
    ]


def coarse_quantiles(ordered: np.ndarray, variable: Variable) -> np.ndarray:
    """The two ends and the median, and between them means of five neighbouring values.

    Few rows have their ends rounded outward and a mean for a median, and fewer than five no mean.
    """
    count, ends = len(ordered), ordered[[0, -1]]
    if count < MANY_ROWS and (step := (variable.high - variable.low) / _STEPS_OF_FEW):
        places = (ends - variable.low) / step
        places = np.array([np.floor(places[0] - 0.01), np.ceil(places[1] + 0.01)])
        ends = np.interp(places, [0, _STEPS_OF_FEW], [variable.low, variable.high])
    groups = min(count // _ROWS_A_QUANTILE, _MOST_MEANS)
    groups -= groups > 0 and groups % 2 == 0
    centres = (np.arange(groups) + 0.5) * count / max(groups, 1)
    firsts = (centres - _ROWS_A_QUANTILE / 2).round().astype(int)
    neighbours = ordered[firsts[:, None] + np.arange(_ROWS_A_QUANTILE)]
    means = neighbours[:, 0] + (neighbours - neighbours[:, :1]).mean(axis=1)
    if count >= MANY_ROWS:
        means[groups // 2] = np.median(_thinned(ordered))
    return np.r_[ends[0], means, ends[1]]


def few_values(ordered: np.ndarray) -> np.ndarray:
    """The distinct values, if they are few and recur as the levels of a factor do; or none."""
    values = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    return values if len(values) <= min(_MOST_FEW, len(ordered) / _ROWS_A_QUANTILE) else values[:0]


def coarse_ends(variable: Variable) -> Variable:
    """With its range rounded outward to whole steps, of which it then covers from 2 to 11."""
    if variable.levels is not None or not (span := variable.high - variable.low):
        return variable
    step = 10 ** np.floor(np.log10(span))
    low, high = step * np.floor(variable.low / step), step * np.ceil(variable.high / step)
    return replace(variable, low=float(low), high=float(high))


def term_support(fitted: Fitted, training: Training, term: Term) -> Support:
    block = fitted.design.blocks[term.block]
    keys = plain_keys(fitted, term)
    columns = {key: training.columns[key] for key in keys}
    if term.level is not None and block.by is not None:
        own = training.columns[block.by] == term.level
        columns = {key: column[own] for key, column in columns.items()}
    else:
        own = slice(None)
    values = {}
    for key, column in columns.items():
        absent = fitted.absent([key], training.columns)
        values[key] = column if absent is None or absent[own].all() else column[~absent[own]]
    sizes = {key: len(fitted.variable(key).levels or ()) for key in keys}
    ordered = {key: np.sort(values[key]) for key in keys if not sizes[key]}
    support = Support(
        quantiles={key: coarse_quantiles(x, fitted.variable(key)) for key, x in ordered.items()},
        counts={key: np.bincount(values[key], minlength=n) for key, n in sizes.items() if n},
        occupied={},
        marks={key: _thinned(x) for key, x in ordered.items()},
        few_values={key: few for key, x in ordered.items() if len(few := few_values(x))},
    )
    if (by := block.by) is not None and by not in keys and not block.by_levels:
        amounts = np.sort(training.columns[by][fitted.present([by], training.columns)])
        if len(amounts) and len(few := few_values(amounts)):
            support.few_values[by] = few
    if 2 <= len(keys) <= MOST_PAIRED_INPUTS:
        # A stride, since shuffling this many rows would cost more than the rest of the work.
        step = stride(len(columns[keys[0]]), _PAIRED_ROWS) if len(keys) > 2 else 1
        cells = {key: support.cell(key, column[::step]) for key, column in columns.items()}
        for a, b in combinations(keys, 2):
            occupied = np.zeros((sizes[a] or _CELLS, sizes[b] or _CELLS), bool)
            absent = fitted.absent([a, b], training.columns)
            both = slice(None) if absent is None or absent[own].all() else ~absent[own][::step]
            occupied[cells[a][both], cells[b][both]] = True
            support.occupied.setdefault(a, {})[b] = occupied
    return support


def plain_keys(fitted: Fitted, term: Term) -> list[str]:
    """The term's inputs. For one of several columns, such as poly(x, 2), those it is made from."""
    keys, block = [], fitted.design.blocks[term.block]
    # In (x + I(x^2) | g) neither input can be held while the other varies.
    is_tied = isinstance(block.source, CorrelatedEffect)
    names = [
        name for key in block.keys * is_tied for name in fitted.variable(key).expression.columns
    ]
    for key in block.keys:
        if (variable := fitted.variable(key)).is_flag and term.is_smooth:
            continue
        made_from = [fitted.column_keys[name] for name in variable.expression.columns]
        is_shared = not variable.levels and any(
            names.count(n) > 1 for n in variable.expression.columns
        )
        keys += made_from if variable.width > 1 or is_shared else [key]
    return list(dict.fromkeys(keys))
