"""Bounded views of the rows that depend on their values alone, not on their order or units.

Given each column's ends, a row or a value is chosen on its own. So the parts of a table can be
visited apart, and together yield the view of the whole.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

_STEP = 1 << 16  # rows hashed at once, which stay in the cache
_GRID = 65521 * np.sqrt(0.5)  # irrational, so that round values do not fall on its lines
_FINE_GRID = _GRID * 2**20  # parts values that the grid for whole rows would merge
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which mixes bits well
_MOST_DISTINCT = 1 << 17  # values; they place a quantile to about 0.1%


def shuffled_rows(columns: Sequence[np.ndarray], most: int) -> np.ndarray:
    """Up to `most` row positions in a pseudo-random order, so that any prefix is a fair sample."""
    ends, count = ends_of(columns), len(columns[0])
    rows, keys = hashed_rows(columns, ends, row_share(most, count))
    if is_lumpy(keys, count, most):
        rows, keys = hashed_rows(columns, ends, 1.0)
    return in_random_order(columns, rows, keys, most)


def ends_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The least and the greatest value, a row for each column or each column of a matrix."""
    return np.array([(column.min(), column.max()) for column in _flat(columns)], float)


def row_share(most: int, count: int) -> float:
    return 1.2 * most / count


def hashed_rows(
    columns: Sequence[np.ndarray], ends: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose hash is in the lowest `share` of its range, and their hashes."""
    chosen, hashes = [np.empty(0, np.int64)], [np.empty(0, np.uint64)]
    for rows, keys in _hashes(columns, ends):
        kept = np.flatnonzero(keys <= _bar(share))
        chosen.append(kept + rows.start)
        hashes.append(keys[kept])
    return np.concatenate(chosen), np.concatenate(hashes)


def uniform_hashes(columns: Sequence[np.ndarray], ends: np.ndarray) -> np.ndarray:
    """A number in (0, 1] for each row. Equal rows differ by their places among themselves."""
    keys = np.concatenate([keys for _, keys in _hashes(columns, ends)])
    tied = np.flatnonzero(pd.Series(keys).duplicated(keep=False))
    tied = tied[np.lexsort([*(column[tied] for column in _flat(columns)), keys[tied]])]
    keys[tied] += (np.arange(len(tied)) - np.searchsorted(keys[tied], keys[tied])).astype(np.uint64)
    return (_scramble(keys) + 1.0) / 2**64


def _hashes(columns: Sequence[np.ndarray], ends: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    columns = _flat(columns)
    for rows in _steps(len(columns[0])):
        keys = np.ones(len(columns[0][rows]), np.uint64)
        for column, own in zip(columns, ends, strict=True):
            keys *= _ODD
            keys += _quantised(column[rows], own, _GRID)
        yield rows, _scramble(keys)


def is_lumpy(keys: np.ndarray, count: int, most: int) -> bool:
    """Whether equal rows, which are taken or left together, have spoiled a sample of `count`."""
    return len(keys) < count and len(pd.unique(keys)) < most


def in_random_order(
    columns: Sequence[np.ndarray],
    rows: np.ndarray,
    keys: np.ndarray,
    most: int,
    copies: np.ndarray | None = None,
) -> np.ndarray:
    """Up to `most` of `rows`, whose hashes are `keys`. Each stands for one row, or for `copies`."""
    order = np.argsort(keys)
    if (tied := np.diff(keys[order]) == 0).any():
        ties = np.r_[tied, False] | np.r_[False, tied]
        among = order[ties]
        values = [column[rows[among]] for column in _flat(columns)]
        order[ties] = among[np.lexsort([*values, keys[among]])]
    bounds = np.arange(len(rows) + 1) if copies is None else np.r_[0, np.cumsum(copies[order])]
    # Rows with one hash are told apart by their places among themselves.
    firsts = np.maximum.accumulate(np.where(np.r_[False, tied], 0, bounds[:-1]))
    bases, total = keys[order] - firsts.astype(np.uint64), int(bounds[-1])
    chosen, draws = [], []
    for step in _steps(total):
        places = np.arange(step.start, min(step.stop, total))
        owners = places if copies is None else np.searchsorted(bounds, places, "right") - 1
        drawn = _scramble(bases[owners] + places.astype(np.uint64))
        kept = drawn <= _bar(2 * most / total)
        chosen.append(owners[kept])
        draws.append(drawn[kept])
    return rows[order[np.concatenate(chosen)[np.argsort(np.concatenate(draws))[:most]]]]


def distinct_values(column: np.ndarray) -> np.ndarray:
    """Ascending, with both extremes. In a long column of many, a pseudo-random share of them."""
    if (share := value_share(len(column))) == 1:
        return unique(column)
    ends = ends_of([column])[0]
    found = share_of_values(column, ends, share)
    if (wider := wider_share(share, len(found))) > share:
        found = share_of_values(column, ends, wider)
    return with_ends(found, ends)


def value_share(count: int) -> float:
    return 1.0 if count <= 2 * _MOST_DISTINCT else _MOST_DISTINCT / count


def wider_share(share: float, found: int) -> float:
    """Where values repeat, so that a `share` of them is few, there is room for more."""
    if 2 * found >= _MOST_DISTINCT:
        return share
    return min(1.0, 2 * share * _MOST_DISTINCT / max(found, 1))


def share_of_values(column: np.ndarray, ends: np.ndarray, share: float) -> np.ndarray:
    pieces = [column[:0]]
    for rows in _steps(len(column)):
        values = column[rows]
        if share < 1:
            values = values[_scramble(_quantised(values, ends, _FINE_GRID)) <= _bar(share)]
        pieces.append(values if 4 * len(values) < _STEP else pd.unique(values))
        if sum(map(len, pieces)) > 8 * _MOST_DISTINCT:
            pieces = [pd.unique(np.concatenate(pieces))]
    return unique(np.concatenate(pieces))


def with_ends(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    inner = values[(values > ends[0]) & (values < ends[1])]
    return np.r_[ends[0], inner, ends[1]] if ends[0] < ends[1] else ends[:1]


def unique(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    repeated = ordered[1:] == ordered[:-1]
    return ordered[np.r_[True, ~repeated]] if repeated.any() else ordered


def _flat(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [part for column in columns for part in (column.T if column.ndim > 1 else [column])]


def _quantised(values: np.ndarray, ends: np.ndarray, grid: float) -> np.ndarray:
    moved = values - ends[0]
    moved *= grid / ((ends[1] - ends[0]) or 1.0)
    return moved.astype(np.int64).view(np.uint64)


def _bar(share: float) -> np.uint64:
    return np.uint64(min(int(share * 2**64), 2**64 - 1))


def _steps(count: int) -> Iterator[slice]:
    return (slice(first, first + _STEP) for first in range(0, count, _STEP))


def _scramble(keys: np.ndarray) -> np.ndarray:
    """Mix the bits of each key, in place."""
    keys *= _ODD
    keys ^= keys >> np.uint64(31)
    keys *= _ODD
    return keys
