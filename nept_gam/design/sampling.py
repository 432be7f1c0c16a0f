"""Bounded views of the rows that depend on their values alone, not on their order or units."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

_STEP = 1 << 16
_GRID = 65521 * np.sqrt(0.5)  # irrational, so that round values do not fall on its lines
_FINE_GRID = _GRID * 2**20
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_DISTINCT = 1 << 17


def shuffled_rows(columns: Sequence[np.ndarray], most: int) -> np.ndarray:
    """Up to `most` row positions in a pseudo-random order, so that any prefix is a fair sample."""
    columns = [part for column in columns for part in column.reshape(len(column), -1).T]
    count = len(columns[0])
    rows, keys = _hashed(columns, 1.2 * most / count)
    if len(rows) < count and len(pd.unique(keys)) < most:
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
    """Ascending, with both extremes. In a long column of many, a pseudo-random share of them."""
    if len(column) <= 2 * _MOST_DISTINCT:
        return _unique(column)
    ends = np.array([column.min(), column.max()])
    share = _MOST_DISTINCT / len(column)
    found = _share_of_values(column, ends, share)
    if 2 * len(found) < _MOST_DISTINCT:
        # Values repeat, so there is room for more of them.
        share = min(1.0, 2 * share * _MOST_DISTINCT / max(len(found), 1))
        found = _share_of_values(column, ends, share)
    found = found[(found > ends[0]) & (found < ends[1])]
    return np.r_[ends[0], found, ends[1]] if ends[0] < ends[1] else ends[:1]


def _share_of_values(column: np.ndarray, ends: np.ndarray, share: float) -> np.ndarray:
    pieces: list[np.ndarray] = []
    for rows in _steps(len(column)):
        values = column[rows]
        if share < 1:
            keys = _quantised(values, ends[0], ends[1] - ends[0], _FINE_GRID)
            values = values[_scramble(keys) <= _bar(share)]
        pieces.append(values if 4 * len(values) < _STEP else pd.unique(values))
        if sum(map(len, pieces)) > 8 * _MOST_DISTINCT:
            pieces = [pd.unique(np.concatenate(pieces))]
    return _unique(np.concatenate(pieces))


def _unique(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    repeated = ordered[1:] == ordered[:-1]
    return ordered[np.r_[True, ~repeated]] if repeated.any() else ordered


def _quantised(values: np.ndarray, low: float, span: float, grid: float) -> np.ndarray:
    return ((values - low) * (grid / (span or 1.0))).astype(np.int64).view(np.uint64)


def _bar(share: float) -> np.uint64:
    return np.uint64(min(int(share * 2**64), 2**64 - 1))


def _steps(count: int) -> Iterator[slice]:
    return (slice(first, first + _STEP) for first in range(0, count, _STEP))


def _hashed(columns: Sequence[np.ndarray], share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose hash is in the lowest `share` of its range, and their hashes."""
    lows = [column.min() for column in columns]
    spans = [float(column.max() - low) for column, low in zip(columns, lows, strict=True)]
    chosen, hashes = [], []
    for rows in _steps(len(columns[0])):
        keys = np.ones(len(columns[0][rows]), np.uint64)
        for column, low, span in zip(columns, lows, spans, strict=True):
            keys *= _ODD
            keys += _quantised(column[rows], low, span, _GRID)
        kept = np.flatnonzero(_scramble(keys) <= _bar(share))
        chosen.append(kept + rows.start)
        hashes.append(keys[kept])
    return np.concatenate(chosen), np.concatenate(hashes)


def _scramble(keys: np.ndarray) -> np.ndarray:
    """Mix the bits of each key, in place."""
    keys *= _ODD
    keys ^= keys >> np.uint64(31)
    keys *= _ODD
    return keys
