"""Bounded views of the rows that depend on their values alone, not on their order or units.

Given each column's ends, a row or a value is chosen on its own. So the parts of a table can be
visited apart, and together yield the view of the whole. Columns are scanned where they lie, and
only the view comes to the host.
"""

from collections.abc import Sequence

import numpy as np

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import is_on_device, on_host, xp_of

_GRID = 65521 * np.sqrt(0.5)  # irrational, so that round values do not fall on its lines
_FINE_GRID = _GRID * 2**20  # parts values that the grid for whole rows would merge
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which mixes bits well
_MOST_DISTINCT = 1 << 17  # values; they place a quantile to about 0.1%


def shuffled_rows(
    columns: Sequence[Array], most: int, ends: np.ndarray | None = None
) -> np.ndarray:
    """Up to `most` row positions in a pseudo-random order, so that any prefix is a fair sample."""
    ends, count = ends_of(columns) if ends is None else ends, len(columns[0])
    rows, keys = hashed_rows(columns, ends, row_share(most, count))
    if is_lumpy(keys, count, most):
        rows, keys = hashed_rows(columns, ends, 1.0)
    return in_random_order(columns, rows, keys, most)


def ends_of(columns: Sequence[Array]) -> np.ndarray:
    """The least and the greatest value, a row for each column or each column of a matrix."""
    return np.array([scans.ends(column) for column in _flat(columns)])


def row_share(most: int, count: int) -> float:
    return 1.2 * most / count


def hashed_rows(columns: Sequence[Array], ends: np.ndarray, share: float) -> tuple[Array, Array]:
    """The rows whose hash is in the lowest `share` of its range, and their hashes."""
    flat = _flat(columns)

    def visit(rows: slice) -> tuple[Array, Array]:
        keys = _hashes([column[rows] for column in flat], ends)
        kept = xp_of(keys).flatnonzero(keys <= _bar(share))
        return kept + rows.start, keys[kept]

    return scans.scan(flat[0], visit, _joined_pairs)


def uniform_hashes(columns: Sequence[Array], ends: np.ndarray) -> Array:
    """A number in (0, 1] for each row. Equal rows differ by their places among themselves."""
    flat, xp = _flat(columns), xp_of(columns[0])
    keys = scans.by_rows(lambda *some: _hashes(some, ends), *flat)
    if len(tied := _tied_rows(keys)):
        tied = tied[_lexical_order([*(column[tied] for column in flat), keys[tied]])]
        own = keys[tied]
        keys[tied] = own + (xp.arange(len(own)) - xp.searchsorted(own, own)).astype(np.uint64)
    return scans.by_rows(lambda some: (_scramble(some.copy()) + 1.0) / 2.0**64, keys)


def _tied_rows(keys: Array) -> Array:
    xp = xp_of(keys)
    ordered = xp.sort(keys)
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return repeated
    # A table by the hashes' first bits settles nearly every row. Others that it lets in are alone
    # with their hashes, and so keep them.
    shift = np.uint64(64 - min(len(repeated).bit_length() + 10, 26))
    is_suspect = xp.zeros(1 << 64 - int(shift), bool)
    is_suspect[(repeated >> shift).view(np.int64)] = True
    return scans.rows_where(lambda some: is_suspect[(some >> shift).view(np.int64)], keys)


def _hashes(columns: Sequence[Array], ends: np.ndarray) -> Array:
    keys = xp_of(columns[0]).ones(len(columns[0]), np.uint64)
    for column, own in zip(columns, ends, strict=True):
        keys *= _ODD
        keys += _quantised(column, own, _GRID)
    return _scramble(keys)


def is_lumpy(keys: Array, count: int, most: int) -> bool:
    """Whether equal rows, which are taken or left together, have spoiled a sample of `count`."""
    return len(keys) < count and len(unique(keys)) < most


def in_random_order(
    columns: Sequence[Array], rows: Array, keys: Array, most: int, copies: Array | None = None
) -> np.ndarray:
    """Up to `most` of `rows`, whose hashes are `keys`. Each stands for one row, or for `copies`."""
    xp = xp_of(keys)
    order = xp.argsort(keys)
    bases, bounds = keys[order], xp.arange(len(rows) + 1)
    firsts = bounds[:-1]
    if (tied := bases[1:] == bases[:-1]).any():
        ties = xp.zeros(len(rows), bool)
        ties[1:] = tied
        ties[:-1] |= tied
        among = order[ties]
        values = [column[rows[among]] for column in _flat(columns)]
        order[ties] = among[_lexical_order([*values, keys[among]])]
        firsts = xp.searchsorted(bases, bases)
    if copies is not None:
        bounds = xp.concatenate([bounds[:1], xp.cumsum(copies[order])])
    # Rows with one hash are told apart by their places among themselves.
    bases, total = bases - bounds[firsts].astype(np.uint64), int(bounds[-1])

    def draw(step: slice) -> tuple[Array, Array]:
        places = xp.arange(step.start, step.stop)
        owners = places if copies is None else xp.searchsorted(bounds, places, "right") - 1
        drawn = _scramble(bases[owners] + places.astype(np.uint64))
        kept = drawn <= _bar(2 * most / total)
        return owners[kept], drawn[kept]

    chosen, draws = scans.scan(xp.broadcast_to(bounds[:1], (total,)), draw, _joined_pairs)
    return on_host(rows[order[chosen[xp.argsort(draws)[:most]]]])


def _lexical_order(columns: Sequence[Array]) -> Array:
    """By the last column, then by the one before it, and so on."""
    if not is_on_device(columns[0]):
        return np.lexsort(columns)
    # CuPy's lexsort takes columns of one type only, but its argsort is stable.
    order = (xp := xp_of(columns[0])).argsort(columns[0])
    for column in columns[1:]:
        order = order[xp.argsort(column[order])]
    return order


def _joined_pairs(pairs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    return scans.joined([pair[0] for pair in pairs]), scans.joined([pair[1] for pair in pairs])


def distinct_values(column: Array, ends: np.ndarray | None = None) -> np.ndarray:
    """Ascending, with both extremes. In a long column of many, a pseudo-random share of them."""
    if (share := value_share(len(column))) == 1:
        return on_host(unique(column))
    ends = ends_of([column])[0] if ends is None else ends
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


def share_of_values(column: Array, ends: np.ndarray, share: float) -> np.ndarray:
    def visit(rows: slice) -> Array:
        values = column[rows]
        if share < 1:
            values = values[_scramble(_quantised(values, ends, _FINE_GRID)) <= _bar(share)]
        return values if 4 * len(values) < rows.stop - rows.start else unique(values)

    def join(pieces: list[Array]) -> Array:
        values = scans.joined(pieces)
        return values if len(values) < 2 * _MOST_DISTINCT else unique(values)

    return on_host(unique(scans.scan(column, visit, join)))


def with_ends(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    inner = values[(values > ends[0]) & (values < ends[1])]
    return np.r_[ends[0], inner, ends[1]] if ends[0] < ends[1] else ends[:1]


def unique(values: Array) -> Array:
    if not len(values):  # which not every CuPy can sort
        return values
    xp = xp_of(values)
    ordered, is_new = xp.sort(values), xp.ones(len(values), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered if is_new.all() else ordered[is_new]


def _flat(columns: Sequence[Array]) -> list[Array]:
    return [
        part for column in columns for part in (_parts(column) if column.ndim > 1 else [column])
    ]


def _parts(matrix: Array) -> Array:
    """One that is too large to be held as an array goes by its first column."""
    return matrix.T if isinstance(matrix, np.ndarray) or is_on_device(matrix) else [matrix[:, 0]]


def _quantised(values: Array, ends: np.ndarray, grid: float) -> Array:
    moved = values - ends[0]
    moved *= grid / ((ends[1] - ends[0]) or 1.0)
    return moved.astype(np.int64).view(np.uint64)


def _bar(share: float) -> np.uint64:
    return np.uint64(min(int(share * 2**64), 2**64 - 1))


def _scramble(keys: Array) -> Array:
    """Mix the bits of each key, in place."""
    keys *= _ODD
    keys ^= keys >> np.uint64(31)
    keys *= _ODD
    return keys
