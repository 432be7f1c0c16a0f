"""A term's support, with more rows in it."""

from dataclasses import replace

import numpy as np

from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.inference.support import Support, term_support
from nept_gam.model.fitted import Fitted

_LEVELS = np.linspace(0, 1, 101)


def grown_support(
    old: Support, count: float, forget: float, fitted: Fitted, new: Training, term: Term
) -> Support:
    """`old` is of `count` rows. Those of each `by` level are taken to be equally many."""
    block, columns = fitted.design.blocks[term.block], new.columns
    own = np.ones(len(new.y), bool) if term.level is None else columns[block.by or ""] == term.level
    sizes = {key: len(fitted.variable(key).levels or ()) for key in old.counts}
    # A level that has ever occurred keeps a count.
    counts = {
        k: np.ceil(forget * np.pad(n, (0, sizes[k] - len(n)))).astype(np.int64)
        for k, n in old.counts.items()
    }
    grown = replace(old, counts=counts, marks={}, occupied={})
    if own.any():
        added, quantiles, few = term_support(fitted, new, term), dict(old.quantiles), {}
        for key in old.quantiles:
            values = columns[key][own][_known(fitted, [key], new, own)]
            share = len(values) / (len(values) + forget * count / block.copies)
            quantiles[key] = _mixed(old.quantiles[key], added.quantiles[key], share)
        for key, values in old.few_values.items():
            if np.isin(columns[key][own][_known(fitted, [key], new, own)], values).all():
                few[key] = values
        counts = {key: counts[key] + added.counts[key] for key in counts}
        grown = replace(grown, quantiles=quantiles, counts=counts, few_values=few)
    for a, b, marks in ((a, *item) for a, each in old.occupied.items() for item in each.items()):
        shape = sizes.get(a) or len(marks), sizes.get(b) or len(marks.T)
        occupied = np.zeros(shape, bool)
        axes = zip((a, b), np.nonzero(marks), marks.shape, strict=True)
        occupied[tuple(_moved(old, grown, *axis) for axis in axes)] = True
        known = _known(fitted, [a, b], new, own)
        occupied[grown.cell(a, columns[a][own][known]), grown.cell(b, columns[b][own][known])] = (
            True
        )
        grown.occupied.setdefault(a, {})[b] = occupied
    return grown


def _known(fitted: Fitted, keys: list[str], new: Training, own: np.ndarray) -> np.ndarray | slice:
    absent = fitted.absent(keys, new.columns)
    return slice(None) if absent is None else ~absent[own]


def _mixed(old: np.ndarray, new: np.ndarray, share: float) -> np.ndarray:
    """The quantiles of a mixture that has that `share` of the new."""
    if not share:
        return old
    points = np.union1d(old, new)
    points = np.sort(np.r_[points, np.nextafter(points, -np.inf)])  # for values that recur
    before, after = (np.interp(points, q, np.linspace(0, 1, len(q)), 0, 1) for q in (old, new))
    mixed = np.interp(_LEVELS, (1 - share) * before + share * after, points)
    mixed[[0, -1]] = points[1], points[-1]
    return mixed.clip(points[1])


def _moved(old: Support, grown: Support, key: str, cells: np.ndarray, count: int) -> np.ndarray:
    """The new cell of each old one's middle."""
    if key in old.counts:
        return cells
    edges = old.grid(key, count + 1)
    return grown.cell(key, np.interp(cells + 0.5, np.arange(len(edges)), edges))
