"""The sample for a search that cannot use sums over all the rows.

It is a priority sample (Duffield, Lund and Thorup, 2007): each row gets its importance over a
uniform number, and the highest are kept. Importance is the row's information, raised for a rare
level, an extreme input or a rare response. The uniform number is a hash of the row's values, so
neither the order of the rows nor their split into parts matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import logsumexp

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns
from nept_gam.design.training import SAMPLE_ROWS, TrainingRows
from nept_gam.families import Family
from nept_gam.numerics import sampling

# Rarity raises a row's importance only beyond these, so ordinary data are sampled evenly.
_USUAL_INPUT = 10.0  # a squared z-score, or how many times rarer than the average level
_USUAL_RESPONSE = 4.0  # a squared z-score; rare events then make up a fifth of the sample
_LOT_TURNS = 2**28  # the later digits of a hash are uniform also among the lowest hashes
_PRIORITY, _PLAIN, _FULL = " priority", " plain importance", " importance"


@dataclass(frozen=True, eq=False)
class Sample:
    columns: Columns
    factors: np.ndarray  # on each row's weight, to undo its having been chosen for its response
    lots: np.ndarray  # uniform numbers, by which the rows can be dealt into fair batches


def informative_sample(
    rows: TrainingRows, keys: Sequence[str], family: Family, most: int
) -> Sample:
    """Up to `most` rows, which tell as much as they can of how the response depends on `keys`."""
    fair = rows.sample(SAMPLE_ROWS)
    information = partial(_information, family, fair)
    inputs = {key: _Rarity.of(fair[key], rows.columns[key], None) for key in keys}
    response = _Rarity.of(fair[RESPONSE], rows.columns[RESPONSE], information(fair))
    hashed = [key for key in rows.variables if key in rows.source.keys]
    ends = sampling.ends_of([rows.columns[key] for key in hashed])

    def visit(columns: Columns) -> Columns:
        weights, plain = information(columns), np.ones(len(columns[RESPONSE]))
        for key, rarity in inputs.items():
            np.maximum(plain, rarity(columns[key]) / _USUAL_INPUT, out=plain)
        plain = counted(plain * weights, columns)
        full = plain * np.maximum(weights * response(columns[RESPONSE]) / _USUAL_RESPONSE, 1)
        priority = full / sampling.uniform_hashes([columns[key] for key in hashed], ends)
        return _highest({**columns, _PRIORITY: priority, _PLAIN: plain, _FULL: full}, most + 1)

    def merge(a: Columns, b: Columns) -> Columns:
        return _highest({key: np.concatenate([a[key], b[key]]) for key in a}, most + 1)

    found = dict(rows.source.fold(visit, merge))
    priority, plain, full = (found.pop(key)[: most + 1] for key in (_PRIORITY, _PLAIN, _FULL))
    # A row's chance of being kept is its importance over the first priority left out, up to 1.
    bar = priority[most] if len(priority) > most else plain.min()
    factors = np.minimum(plain[:most], bar) / np.minimum(full[:most], bar)
    lots = (full / priority)[:most] * _LOT_TURNS % 1
    return Sample({key: column[:most] for key, column in found.items()}, factors, lots)


def _information(family: Family, fair: Columns, columns: Columns) -> np.ndarray:
    """Each row's weight in a fit of the offset alone, since an exposure counts as a weight does."""
    y = columns[RESPONSE]
    weights = columns[WEIGHTS] if WEIGHTS in columns else np.ones(len(y))
    if OFFSET not in columns or family.link.name != "log":
        return weights
    level = np.log(np.abs(fair[RESPONSE]).mean() or 1) - logsumexp(
        fair[OFFSET], b=1 / len(fair[OFFSET])
    )
    return family.working(y, (columns[OFFSET] + level).clip(-100, 100), weights, HOST, False)[2]


def _highest(columns: Columns, count: int) -> Columns:
    """The rows of highest priority, in its order."""
    lowness = -columns[_PRIORITY]
    chosen = np.argpartition(lowness, min(count, len(lowness)) - 1)[:count]
    chosen = chosen[np.argsort(lowness[chosen])]
    return {key: column[chosen] for key, column in columns.items()}


@dataclass(frozen=True, eq=False)
class _Rarity:
    """A row's leverage in a model of one column alone, over the average leverage."""

    by_level: np.ndarray | None
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def of(cls, fair: np.ndarray, whole: np.ndarray, weights: np.ndarray | None) -> Self:
        """`fair` is a fair sample, and `whole` has every level and both extremes."""
        if whole.dtype.kind == "i":
            counts = np.bincount(fair, minlength=whole.max() + 1) + 0.5
            return cls(counts.mean() / counts)
        weights, span = np.ones(len(fair)) if weights is None else weights, np.ptp(whole) or 1.0
        mean = float(np.average(fair, weights=weights))
        variance = np.mean(weights * ((fair - mean) / span) ** 2)
        # What the sample lacks is as rare as one row in it.
        return cls(None, mean, span * np.sqrt(max(variance, weights.mean() / len(fair))))

    def __call__(self, column: np.ndarray) -> np.ndarray:
        if self.by_level is not None:
            return self.by_level[column]
        return ((column - self.mean) / self.deviation) ** 2
