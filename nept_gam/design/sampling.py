"""Bounded views of the rows that depend on their values alone, not on their order or units."""

from collections.abc import Iterator, Sequence

import numpy as np

_STEP = 1 << 16
_GRID = 65521 * np.sqrt(0.5)  # irrational, so that round values do not fall on its lines
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_DISTINCT = 1 << 20


def shuffled_rows(columns: Sequence[np.ndarray], most: int) -> np.ndarray:
    """Up to `most` row positions in a pseudo-random order, so that any prefix is a fair sample."""
    columns = [part for column in columns for part in column.reshape(len(column), -1).T]
    count = len(columns[0])
    rows, keys = _hashed(columns, 1.2 * most / count)
    if len(rows) < count and len(np.unique(keys)) < most:
        # Equal rows were taken or left together, which would make a lumpy sample.
        rows, keys = _hashed(columns, 1.0)
    order = np.argsort(keys)
    if (tied := np.diff(keys[order]) == 0).any():
        ties = np.r_[tied, False] | np.r_[False, tied]
        among = order[ties]
        order[ties] = among[np.lexsort([*(column[rows[among]] for column in columns), keys[among]])]
    positions = np.arange(len(rows))
    repeat = positions - np.maximum.accumulate(np.where(np.r_[False, tied], 0, positions))
    return rows[order[np.argsort(_scramble(keys[order] + repeat.astype(np.uint64)))[:most]]]


def distinct_values(column: np.ndarray) -> np.ndarray:
    """Ascending, with both extremes. Beyond a million, a pseudo-random share of them."""
    found, bar = _unique(column[:_MOST_DISTINCT]), np.iinfo(np.uint64).max
    if len(column) <= _MOST_DISTINCT:
        return found
    bar //= 2 ** max(0, int(np.log2(len(found) / _MOST_DISTINCT * 2)))
    pieces = []
    for rows in _steps(len(column)):
        pieces.append(_under(column[rows], bar))
        if sum(map(len, pieces)) > _MOST_DISTINCT or rows.stop >= len(column):
            found = _unique(np.concatenate(pieces))
            while len(found) > _MOST_DISTINCT // 2:
                bar //= 2
                found = _under(found, bar)
            pieces = [found]
    return _unique(np.concatenate([found, [column.min(), column.max()]]))


def _unique(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    repeated = ordered[1:] == ordered[:-1]
    return ordered[np.r_[True, ~repeated]] if repeated.any() else ordered


def _under(values: np.ndarray, bar: int) -> np.ndarray:
    return values[_scramble(values.view(np.uint64).copy()) <= np.uint64(bar)]


def _steps(count: int) -> Iterator[slice]:
    return (slice(first, first + _STEP) for first in range(0, count, _STEP))


def _hashed(columns: Sequence[np.ndarray], share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose hash is in the lowest `share` of its range, and their hashes."""
    lows = [column.min() for column in columns]
    spans = [float(column.max() - low) or 1.0 for column, low in zip(columns, lows, strict=True)]
    bar = np.uint64(min(int(share * 2**64), 2**64 - 1))
    chosen, hashes = [], []
    for rows in _steps(len(columns[0])):
        keys = np.ones(len(columns[0][rows]), np.uint64)
        for column, low, span in zip(columns, lows, spans, strict=True):
            keys *= _ODD
            keys += ((column[rows] - low) * (_GRID / span)).astype(np.int64).view(np.uint64)
        kept = np.flatnonzero(_scramble(keys) <= bar)
        chosen.append(kept + rows.start)
        hashes.append(keys[kept])
    return np.concatenate(chosen), np.concatenate(hashes)


def _scramble(keys: np.ndarray) -> np.ndarray:
    """Mix the bits of each key, in place."""
    for shift in (31, 29):
        keys ^= keys >> np.uint64(shift)
        keys *= _ODD
    return keys
