"""The range and the long gaps of one input of one term, for each of the term's own levels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import Array
from nept_gam.backends.arrays import beside, on_host, xp_of
from nept_gam.domain.runs import LEVEL_STEP, ExtentAxis, Runs

RULES = ("linear", "constant")
TAME = "tame"  # the rule that a term has unless it asks for one of those
UNCHANGED = "unchanged"  # rows without data are only marked

LEAST_LONG_SHARE = 1 / 128  # of the range; it bounds the number of gaps
_CHANCE_SPACINGS = 6.0  # a gap of this many mean spacings is one in 400 among uniform rows
_LATTICE_STEPS = 2.0  # among repeated values, one missing step is no gap
_PADDING_SPACINGS = 2.0  # leaves a new row of a small level e⁻² of its chance to fall outside
_FINEST_ROUNDING, _LONE_PADDING = 1 / 64, 1 / 16  # of a level's range, and of the whole one
_OFF_LATTICE = math.sqrt(0.1)  # keeps round values away from the steps of the rounding
_TAIL_ROWS = 5  # a gap with fewer on one side is in a thinning tail,
_OUTLIER_SHARE = 0.9  # unless it is this much of the range, and they are outliers
NO_GAPS = np.empty(0), np.empty(0, bool)
MANY_ROWS = 20  # from which a level's two ends say little of its other rows


@dataclass(frozen=True, eq=False)
class Outside:
    """Rows with no data near them, and the nearest values that have some; infinite where none."""

    rows: np.ndarray
    values: np.ndarray
    left: np.ndarray
    right: np.ndarray
    levels: np.ndarray
    stretches: np.ndarray  # a number for each gap, and for each end of each level

    @property
    def depths(self) -> np.ndarray:
        return np.minimum(self.values - self.left, self.right - self.values)

    @property
    def in_gap(self) -> np.ndarray:
        return np.isfinite(self.left) & np.isfinite(self.right)


@dataclass(frozen=True, eq=False)
class Extent:
    """Where the rows of each level lay along an axis. An empty level has its low above its high."""

    block: int
    rule: str
    axis: ExtentAxis
    lows: np.ndarray  # for each level, and last for an unseen one
    highs: np.ndarray
    gaps: np.ndarray  # the places at which they begin and end, ascending
    in_tail: np.ndarray  # for each of those, whether new rows may be expected in the gap

    @classmethod
    def of(
        cls,
        block: int,
        rule: str,
        axis: ExtentAxis,
        ends: tuple[float, float],
        runs: Runs,
        long_share: float,
        is_shrunk: bool,
    ) -> "Extent":
        """A gap is long from `long_share` of its level's length. A shrunk level may be empty."""
        size, levels = math.prod(axis.sizes), (runs.firsts // LEVEL_STEP).astype(np.int64)
        counts = np.bincount(levels, runs.counts, size)
        lows, highs = np.full(size + 1, ends[0]), np.full(size + 1, ends[1])
        if axis.periodic:
            lows[:], highs[:] = -np.inf, np.inf
        elif axis.groups and axis.key is not None:
            starts = np.flatnonzero(np.diff(levels, prepend=-1))
            seen, stops = levels[starts], np.append(starts[1:], len(levels)) - 1
            first, last = (
                each - LEVEL_STEP * seen - 1 for each in (runs.firsts[starts], runs.lasts[stops])
            )
            low, high = padded_ranges(first, last, counts[seen], rule in RULES)
            lows[seen] = np.maximum(axis.origin + axis.length * low, ends[0])
            highs[seen] = np.minimum(axis.origin + axis.length * high, ends[1])
        if not is_shrunk:
            lows[:-1][counts == 0], highs[:-1][counts == 0] = np.inf, -np.inf
        return cls(block, rule, axis, lows, highs, *_gaps(runs, levels, counts, axis, long_share))

    def outside(
        self, columns: Mapping[str, Array], ends: tuple[float, float], among: Array | None
    ) -> Outside | None:
        """Of the rows marked in `among`, or all. Their two `ends` settle most calls."""
        axis = self.axis
        is_within = not axis.groups and self.lows[0] <= ends[0] and ends[1] <= self.highs[0]
        if is_within and not len(self.gaps):
            return None
        xp = xp_of(values := axis.values(columns))
        levels = axis.levels(columns) if axis.groups else xp.zeros(1, np.int64)
        lows, highs = beside(values, self.lows), beside(values, self.highs)
        marks = (values < lows[levels]) | (values > highs[levels])
        if len(self.gaps):
            places = axis.places(columns)
            near = xp.flatnonzero((places > self.gaps[0]) & (places < self.gaps[-1]))
            marks[near] |= xp.searchsorted(beside(values, self.gaps), places[near]) % 2 == 1
        if not len(found := xp.flatnonzero(marks if among is None else marks & among)):
            return None
        rows, values = on_host(found), on_host(values[found])
        levels = on_host(levels[found]) if axis.groups else np.zeros(len(rows), np.int64)
        below, above = values < self.lows[levels], values > self.highs[levels]
        left = np.where(above, self.highs[levels], -np.inf)
        right = np.where(below, self.lows[levels], np.inf)
        stretches = len(self.gaps) + 2 + 2 * levels + above
        if (within := ~below & ~above).any():
            own = on_host(places[found])[within]
            stretches[within] = after = np.searchsorted(self.gaps, own)
            left[within] = values[within] - axis.length * (own - self.gaps[after - 1])
            right[within] = values[within] + axis.length * (self.gaps[after] - own)
        return Outside(rows, values, left, right, levels, stretches)

    def span(self, levels: np.ndarray | int) -> np.ndarray:
        """Each level's range, or the period."""
        return np.minimum(self.highs[levels] - self.lows[levels], self.axis.length)

    def occupied(self, level: int, shares: np.ndarray) -> tuple[np.ndarray, float]:
        """The values at these shares of the level's stretches laid end to end, and their length."""
        axis, zero = self.axis, LEVEL_STEP * level + 1
        gaps = self.gaps[(self.gaps > zero - 1.5) & (self.gaps < zero + 2.5)] - zero
        gaps = axis.origin + axis.length * gaps
        if not axis.periodic:
            edges = np.r_[self.lows[level], gaps, self.highs[level]]
        elif len(gaps):  # they are listed for two turns
            edges = gaps[1 : len(gaps) // 2 + 1]
        else:
            edges = axis.origin + np.array([0, axis.length])
        lengths = np.diff(edges).clip(0)
        lengths[1::2] = 0
        along = np.append(0, np.cumsum(lengths))
        return np.interp(shares * along[-1], along, edges), float(along[-1])


def occupied_lengths(spans: np.ndarray, gaps: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each level's range without any gap that is most of it, such as that before an outlier."""
    spans, gaps = spans.copy(), gaps.copy()
    while (most := gaps > (0.5 + 1e-6) * spans[levels] + 1e-12).any():
        spans[levels[most]] -= gaps[most]
        gaps[most] = 0
    return spans


def padded_ranges(
    first: np.ndarray, last: np.ndarray, counts: np.ndarray, as_seen: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Ranges widened by a few spacings, and rounded outward so that they reveal no value."""
    spans = last - first
    padding = np.where(
        spans > 1e-9, _PADDING_SPACINGS * spans / np.maximum(counts - 1, 1), _LONE_PADDING
    )
    step = 2 ** np.floor(np.log2(np.maximum(padding / 2, _FINEST_ROUNDING * spans)) + _OFF_LATTICE)
    low = step * (np.floor((first - padding) / step + _OFF_LATTICE) - _OFF_LATTICE)
    high = step * (np.ceil((last + padding) / step + _OFF_LATTICE) - _OFF_LATTICE)
    exact = as_seen & (counts >= MANY_ROWS)
    return np.where(exact, first - 1e-9, low), np.where(exact, last + 1e-9, high)


def _spacings_beside(runs: Runs, lengths: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """For the gap after each run, the length a row on its denser side, out to the next gap."""
    widths, is_first = runs.lasts - runs.firsts, np.roll(is_last, 1)
    left = (widths + np.where(is_first, 0, np.roll(lengths, 1))) / runs.counts
    right = np.where(is_last & (runs.counts == 1), np.inf, (widths + lengths) / runs.counts)
    left[is_first & (runs.counts == 1)] = np.inf
    return np.where(is_last, 0, np.minimum(left, np.roll(right, -1)))


def _gaps(
    runs: Runs, levels: np.ndarray, counts: np.ndarray, axis: ExtentAxis, long_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The long gaps, less a margin at each edge of shortest² / (2 · length).

    So a gap that is only just long has no inside, and a far longer one is nearly all inside.
    Also gives `in_tail`.
    """
    if runs.tolerance >= 1:
        return NO_GAPS
    is_last = np.append(np.diff(levels) > 0, True)
    begins, ends = runs.lasts, np.append(runs.firsts[1:], 0.0)
    firsts = runs.firsts[np.append(True, is_last[:-1])]
    ranges = np.zeros(len(counts))
    ranges[levels[is_last]] = 1 if axis.periodic else runs.lasts[is_last] - firsts
    ends[is_last] = firsts + 1 if axis.periodic else begins[is_last]
    lengths = ends - begins
    if not (lengths > 0).any():
        return NO_GAPS
    spans = occupied_lengths(ranges, np.where(counts[levels] >= MANY_ROWS, lengths, 0), levels)
    repeated = runs.counts @ (runs.lasts - runs.firsts < 1e-9) / runs.counts.sum()
    steps = np.sort(lengths[lengths > 0])
    lattice = _LATTICE_STEPS * repeated * steps[(len(steps) - 1) // 2]
    # An effect spends its flexibility where the rows are, so between clumps less is long.
    spare = np.bincount(levels, (lengths - long_share * spans[levels]).clip(0), len(counts))
    shortest = np.maximum(
        long_share * np.minimum(spans, ranges - spare),
        spans * np.maximum(LEAST_LONG_SHARE, _CHANCE_SPACINGS / np.maximum(counts, 1)),
    )
    shortest = np.maximum(shortest, max(lattice, runs.tolerance))[levels]
    shortest = np.maximum(shortest, _CHANCE_SPACINGS * _spacings_beside(runs, lengths, is_last))
    long = lengths > (1 + 1e-6) * shortest
    margins = np.maximum(shortest[long] ** 2 / (2 * lengths[long]), 1e-13 * ends[long])
    edges = np.concatenate([begins[long] + margins, ends[long] - margins])
    if axis.periodic:
        return np.sort(np.append(edges, edges - 1)), np.zeros(2 * len(edges), bool)
    below = np.cumsum(runs.counts) - (np.cumsum(counts) - counts)[levels]
    in_tail = np.minimum(below, counts[levels] - below) < _TAIL_ROWS
    in_tail &= lengths < _OUTLIER_SHARE * ranges[levels]
    return np.sort(edges), in_tail[long].repeat(2)
