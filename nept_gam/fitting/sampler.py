"""The sample for a search that cannot use sums over all the rows.

It is a priority sample (Duffield, Lund and Thorup, 2007): each row gets its importance over a
uniform number, and the highest are kept. Importance is the row's information, raised for a rare
level, an extreme input or a rare response. The uniform number is a hash of the row's values, so
neither the order of the rows nor their split into parts matters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from nept_gam.backends import HOST, Array, Backend, scans
from nept_gam.backends.arrays import backend_of, beside, on_host, picked, xp_of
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
    exposure = _exposure_level(family, fair)

    def rarity(key: str, weights: np.ndarray | None) -> _Rarity:
        return _Rarity.of(fair[key], rows.ends([key]), weights)

    inputs = {key: rarity(key, None) for key in keys}
    response_key = rows.label_key or RESPONSE
    response = rarity(response_key, _information(family, exposure, fair, HOST))
    hashed = [key for key in rows.variables if key in rows.source.keys and rows.is_hashed(key)]
    ends = rows.ends(hashed)

    def importances(columns: Columns, backend: Backend) -> tuple[Array, Array]:
        """Without the rarity of the response, and with it."""
        xp, y = backend.xp, columns[response_key]
        weights, plain = _information(family, exposure, columns, backend), xp.ones(len(y))
        for key, rarity in inputs.items():
            xp.maximum(plain, rarity(columns[key]) / _USUAL_INPUT, out=plain)
        plain = counted(plain * weights, columns)
        return plain, plain * xp.maximum(weights * response(y) / _USUAL_RESPONSE, 1)

    def visit(columns: Columns) -> Columns:
        backend = backend_of(columns[RESPONSE])

        def priorities(uniform: Array, *some: Array) -> Array:
            return importances(dict(zip(columns, some, strict=True)), backend)[1] / uniform

        uniform = sampling.uniform_hashes([columns[key] for key in hashed], ends)
        priority = scans.by_rows(priorities, uniform, *columns.values())
        chosen = _highest(priority, most + 1)
        kept = {key: picked(each, chosen) for key, each in {**columns, _PRIORITY: priority}.items()}
        return kept | dict(zip((_PLAIN, _FULL), importances(kept, HOST), strict=True))

    def merge(a: Columns, b: Columns) -> Columns:
        chosen = _highest(np.concatenate([a[_PRIORITY], b[_PRIORITY]]), most + 1)
        return {key: np.concatenate([a[key], b[key]])[chosen] for key in a}

    found = dict(rows.source.fold(visit, merge))
    priority, plain, full = (found.pop(key)[: most + 1] for key in (_PRIORITY, _PLAIN, _FULL))
    # A row's chance of being kept is its importance over the first priority left out, up to 1.
    bar = priority[most] if len(priority) > most else plain.min()
    factors = np.minimum(plain[:most], bar) / np.minimum(full[:most], bar)
    lots = (full / priority)[:most] * _LOT_TURNS % 1
    return Sample({key: column[:most] for key, column in found.items()}, factors, lots)


def _exposure_level(family: Family, fair: Columns) -> float | None:
    """The intercept in a fit of the offset alone, if the offset is an exposure."""
    if OFFSET not in fair or family.link.name != "log" or family.is_censored:
        return None
    mean_exposure = logsumexp(fair[OFFSET], b=1 / len(fair[OFFSET]))
    return float(np.log(np.abs(fair[RESPONSE]).mean() or 1) - mean_exposure)


def _information(family: Family, level: float | None, columns: Columns, backend: Backend) -> Array:
    """Each row's weight in that fit, since an exposure counts as a weight does."""
    y = columns[RESPONSE]
    weights = columns[WEIGHTS] if WEIGHTS in columns else backend.xp.ones(len(y))
    if level is None:
        return weights
    eta = (columns[OFFSET] + level).clip(-100, 100)
    return family.on(columns).working(y, eta, weights, backend, False)[2]


def _highest(priority: Array, count: int) -> np.ndarray:
    """The rows of highest priority, in its order."""
    xp, step = xp_of(priority), math.isqrt(len(priority) // count)
    if step < 2:
        rows = xp.arange(len(priority))
    else:
        # They reach at least as high as the highest of every nth row, which few others do.
        bar = xp.sort(priority[::step])[-count]
        rows = scans.rows_where(lambda some: some >= bar, priority)
    return on_host(rows[xp.argsort(-priority[rows])[:count]])


@dataclass(frozen=True, eq=False)
class _Rarity:
    """A row's leverage in a model of one column alone, over the average leverage."""

    by_level: np.ndarray | None
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def of(cls, fair: np.ndarray, ends: np.ndarray, weights: np.ndarray | None) -> Self:
        """`fair` is a fair sample, and `ends` are those of all the rows."""
        if fair.dtype.kind == "i":
            counts = np.bincount(fair, minlength=int(ends.max()) + 1) + 0.5
            return cls(counts.mean() / counts)
        weights, span = np.ones(len(fair)) if weights is None else weights, np.ptp(ends) or 1.0
        mean = float(np.average(fair, weights=weights))
        variance = np.mean(weights * ((fair - mean) / span) ** 2)
        # What the sample lacks is as rare as one row in it.
        return cls(None, mean, span * np.sqrt(max(variance, weights.mean() / len(fair))))

    def __call__(self, column: Array) -> Array:
        if self.by_level is not None:
            return beside(column, self.by_level)[column]
        return ((column - self.mean) / self.deviation) ** 2
