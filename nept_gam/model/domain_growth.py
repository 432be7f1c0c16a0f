"""A fitted model's domain, grown to hold new rows as well."""

import math
from dataclasses import replace

import numpy as np

from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.domain import Domain, Extent, Holes, Relations
from nept_gam.domain.extents import RULES, padded_ranges
from nept_gam.domain.runs import LEVEL_STEP, ExtentAxis, first_column
from nept_gam.model.domain_learning import (
    FITTED_MARGIN,
    MOST_LONG_SHARE,
    complete_columns,
    usual_means,
    valid_range,
)
from nept_gam.model.fitted import Fitted

_LEAST_LEFT = 0.02  # of the range: what new rows leave of a gap is still one if it is this long
_TAIL_ROWS = 5  # fewer new rows beyond a gap make it part of a thinning tail


def with_grown_domain(fitted: Fitted, old: Fitted, columns: Columns, sums: np.ndarray) -> Fitted:
    """`fitted` has the variables of all the rows. Its terms have those `sums` in the new ones."""
    domain, variables = old.domain, fitted.schema.variables

    def complete(keys: tuple[str | None, ...]) -> Columns:
        return complete_columns(keys, variables, columns)

    reach, relations = domain.fitted_range, domain.relations
    if reach is not None:
        margin = FITTED_MARGIN * (reach[1] - reach[0]) / (1 + 2 * FITTED_MARGIN)
        reach = min(reach[0], float(sums.min()) - margin), max(reach[1], float(sums.max()) + margin)
    sizes = {
        key: len(variables[key].levels or ()) for key in domain.values if variables[key].levels
    }
    grown = Domain(
        tuple(
            _extent(e, fitted, old, complete((e.axis.key, *e.axis.groups))) for e in domain.extents
        ),
        relations and _relations(relations, fitted, complete(relations.keys)),
        tuple(_holes(each, complete(each.keys)) for each in domain.holes),
        domain.spread,
        reach,
        domain.usual_means and _joined(domain.usual_means, usual_means(fitted)),
        domain.values
        | {k: np.pad(domain.values[k], (0, n - len(domain.values[k]))) for k, n in sizes.items()},
    )
    valid = old.valid_range and _joined(
        old.valid_range, valid_range(fitted, TrainingRows(columns, variables))
    )
    return replace(fitted, domain=grown, valid_range=valid)


def _joined(old: tuple[float, float], new: tuple[float, float] | None) -> tuple[float, float]:
    return old if new is None else (min(old[0], new[0]), max(old[1], new[1]))


def _extent(old: Extent, fitted: Fitted, before: Fitted, columns: Columns) -> Extent:
    sizes = tuple(len(fitted.variable(key).levels or (0, 1)) for key in old.axis.groups)
    axis, is_shrunk = (
        replace(old.axis, sizes=sizes),
        bool(fitted.design.blocks[old.block].group_keys),
    )
    cells = np.arange(math.prod(old.axis.sizes))
    if sizes:
        cells = np.ravel_multi_index(np.unravel_index(cells, old.axis.sizes), sizes)
    lows, highs = (np.full(math.prod(sizes) + 1, end) for end in (np.inf, -np.inf))
    lows[np.r_[cells, -1]], highs[np.r_[cells, -1]] = old.lows, old.highs
    values = axis.values(columns)
    levels = axis.levels(columns) if sizes else np.zeros(len(values), np.int64)
    if axis.key is None or axis.periodic:
        lows[levels], highs[levels] = lows[-1], highs[-1]
        opened = np.empty((0, 3))
    else:
        variable = fitted.variable(axis.key)
        if (variable.low, variable.high) != (
            before.variable(axis.key).low,
            before.variable(axis.key).high,
        ):
            axis = replace(axis, origin=variable.low, length=variable.high - variable.low)
        opened = _stretched(lows, highs, axis, values, levels, old.rule in RULES)
        if is_shrunk:  # a group has too few rows to show a gap of its own
            opened = opened[: 0 if sizes else None]
            empty = highs == -np.inf
            lows[empty], highs[empty] = lows[-1], highs[-1]
    # The old gaps, along the new axis.
    own = np.floor((old.gaps + 0.5) / LEVEL_STEP).astype(np.int64)
    inputs = old.axis.origin + old.axis.length * (old.gaps - LEVEL_STEP * own - 1)
    gaps = LEVEL_STEP * cells[own] + 1 + (inputs - axis.origin) / axis.length
    is_long = opened[:, 1] - opened[:, 0] > MOST_LONG_SHARE
    places = axis.places(columns) if len(gaps) or is_long.any() else np.empty(0)
    places = np.sort(np.r_[places - 1, places, places + 1] if axis.periodic else places)
    gaps, in_tail = _carved(np.c_[gaps.reshape(-1, 2), old.in_tail[::2]], opened[is_long], places)
    return Extent(old.block, old.rule, axis, lows, highs, gaps, in_tail)


def _stretched(
    lows: np.ndarray,
    highs: np.ndarray,
    axis: ExtentAxis,
    values: np.ndarray,
    levels: np.ndarray,
    as_seen: bool,
) -> np.ndarray:
    """Widen the ranges in place. Gives each added stretch: two places, and whether it is a tail."""
    if not len(values):
        return np.empty((0, 3))
    seen = np.flatnonzero(counts := np.bincount(levels))
    which, counts = (np.cumsum(counts > 0) - 1)[levels], counts[seen]
    first, last = np.full(len(seen), np.inf), np.full(len(seen), -np.inf)
    np.minimum.at(first, which, values)
    np.maximum.at(last, which, values)
    whole = min(lows[-1], first.min()), max(highs[-1], last.max())
    ends = np.array([first, last])
    if axis.groups:
        low, high = (ends - axis.origin) / axis.length
        shares = padded_ranges(low, high, counts, as_seen)
        ends = (axis.origin + axis.length * np.array(shares)).clip(*whole)
    found, had_rows = [], lows[seen] <= highs[seen]
    for bounds, extreme, end, side in ((lows, first, ends[0], -1), (highs, last, ends[1], 1)):
        is_beyond = side * extreme > side * bounds[seen]
        outside = np.bincount(which, side * values > side * bounds[levels])
        pairs = np.sort([bounds[seen], extreme], axis=0).T
        places = LEVEL_STEP * seen[:, None] + 1 + (pairs - axis.origin) / axis.length
        found.append(np.c_[places, outside < _TAIL_ROWS][is_beyond & had_rows])
        bounds[seen[is_beyond]] = end[is_beyond]
    lows[-1], highs[-1] = whole
    return np.vstack(found)


def _carved(
    gaps: np.ndarray, opened: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of what the ascending `places` leave long, and their `in_tail`.

    As in a fit, a gap loses a margin at each edge, so that it appears gradually.
    """
    kept = [np.empty((0, 3))]
    for stretches, shortest in ((gaps, _LEAST_LEFT), (opened, MOST_LONG_SHARE)):
        for begin, end, in_tail in stretches:
            inside = places[places.searchsorted(begin, "right") : places.searchsorted(end)]
            if not len(inside) and stretches is gaps:
                kept.append(np.array([[begin, end, in_tail]]))
                continue
            edges = np.r_[begin, inside, end]
            long = np.flatnonzero((lengths := np.diff(edges)) > (1 + 1e-6) * shortest)
            margins = shortest**2 / (2 * lengths[long])
            kept.append(
                np.c_[edges[long] + margins, edges[long + 1] - margins, np.full(len(long), in_tail)]
            )
    every = np.vstack(kept)
    every = every[np.argsort(every[:, 0])]
    return every[:, :2].ravel(), every[:, 2].repeat(2) > 0


def _relations(old: Relations, fitted: Fitted, columns: Columns) -> Relations:
    ends = np.array([(each.low, each.high) for each in map(fitted.variable, old.keys)]).T.copy()
    grown = replace(old, ends=ends)
    if not len(columns[old.keys[0]]):
        return grown
    (low, high), extremes = old.bounds, grown.extremes(columns)
    padding = 0.1 * (np.maximum(high, extremes[1]) - np.minimum(low, extremes[0]))
    low, high = (
        np.where(extremes[0] < low, extremes[0] - padding, low),
        np.where(extremes[1] > high, extremes[1] + padding, high),
    )
    bounds = np.array([low, high])
    # Once rows have left it by far, the terms can no longer trade slopes along it.
    is_tight = old.is_tight & (
        np.ptp(bounds, axis=0)
        < np.maximum(2 * np.ptp(old.bounds, axis=0), old.deviations[old.followers])
    )
    return replace(grown, bounds=bounds, is_tight=is_tight)


def _holes(old: Holes, columns: Columns) -> Holes:
    pairs = zip(old.edges, old.keys, strict=True)
    is_empty = np.ones(old.depths.shape, bool)
    is_empty[tuple(edges.searchsorted(first_column(columns[key])) for edges, key in pairs)] = False
    if is_empty.all():
        return old
    cells, filled = np.indices(is_empty.shape)[..., None], np.array(np.nonzero(~is_empty))
    distances = np.abs(cells - filled[:, None, None]).max(axis=0).min(axis=-1)
    return replace(
        old, depths=np.minimum(old.depths, (distances - 1).clip(0)).astype(old.depths.dtype)
    )
