"""Compiled loops for a sparse Cholesky factor L. Importing this module imports numba.

Column j has the entries `starts[j]:starts[j + 1]` of `rows` and `values`, the diagonal first.
Adjacent columns with the same rows below them form a run, within which all the work is dense.
`heads` gives the first column of each column's run.
"""

import numpy as np
from numba import njit, uint64

from nept_gam.backends.kernels import kernel
from nept_gam.backends.rows import Array

_inlined = njit(inline="always")


@_inlined
def _subtract(out: Array, amount: float, values: Array) -> None:
    for i in range(len(values)):
        out[i] -= amount * values[i]


@_inlined
def _locate(starts: Array, rows: Array, heads: Array, below: Array, a: int, places: Array) -> int:
    """The base from which `places[a:]` are the entries of column `below[a]` in rows `below[a:]`."""
    column = below[a]
    head = heads[column]
    if a == 0 or heads[below[a - 1]] != head:
        at = starts[head] + column - head
        for b in range(a, len(below)):
            while rows[at] < below[b]:
                at += 1
            places[b] = at - starts[head]
    return starts[column] - (column - head)


@kernel
def trace_fill(
    indptr: Array, indices: Array, parents: Array, ends: Array, rows: Array, most: int
) -> None:
    """Walk up the elimination tree from each entry of a matrix, to those of L that it causes.

    Each advances its column's place in `ends`, and is written there unless `rows` is empty. The
    walk stops once it has found the `most` entries. `parents` starts with each column as its own.
    """
    seen, found = np.full(len(ends), -1), 0
    for i in range(len(ends)):
        seen[i] = i
        for j in indices[indptr[i] : indptr[i + 1]]:
            column = np.int64(j)
            while column < i and seen[column] != i:
                if len(rows):
                    rows[ends[column]] = i
                if parents[column] == column:
                    parents[column] = i
                ends[column] += 1
                seen[column], column, found = i, parents[column], found + 1
        if found > most:
            return


@kernel
def factorise(starts: Array, rows: Array, heads: Array, values: Array) -> None:
    """From the matrix's lower half to L, in place. A pivot that is not positive leaves NaN."""
    size = len(heads)
    places, sums = np.empty(size, np.int64), np.empty(size)
    for j in range(size):
        own = values[starts[j] : starts[j + 1]]
        for k in range(heads[j], j):
            earlier = values[starts[k] + j - k : starts[k + 1]]
            _subtract(own, earlier[0], earlier)
        scale = 1 / np.sqrt(own[0])
        for i in range(len(own)):
            own[i] *= scale
        if j + 1 < size and heads[j + 1] == heads[j]:
            continue
        below = rows[starts[j] + 1 : starts[j + 1]]
        for a in range(len(below)):
            count = len(below) - a
            sums[:count] = 0
            for k in range(heads[j], j + 1):
                earlier = values[starts[k + 1] - count : starts[k + 1]]
                _subtract(sums, earlier[0], earlier)
            base = _locate(starts, rows, heads, below, a, places)
            for b in range(count):
                values[base + places[a + b]] += sums[b]


@kernel
def invert(starts: Array, rows: Array, heads: Array, values: Array, out: Array) -> None:
    """The entries of (L L')⁻¹ where L has entries, by Takahashi's recurrence from the last."""
    longest, last = (starts[1:] - starts[:-1]).max(), len(heads) - 1
    places, room = np.empty(longest, np.int64), np.empty(longest * longest)
    while last >= 0:
        head, below = heads[last], rows[starts[last] + 1 : starts[last + 1]]
        width, size = last + 1 - head, starts[head + 1] - starts[head]
        inverse = room[: size * size].reshape(size, size)
        for a in range(len(below)):
            base = _locate(starts, rows, heads, below, a, places)
            for b in range(a, len(below)):
                entry = out[base + places[b]]
                inverse[width + a, width + b] = inverse[width + b, width + a] = entry
        for a in range(width - 1, -1, -1):
            column = slice(starts[head + a], starts[head + a + 1])
            own, found = values[column], out[column]
            scale, rest = 1 / own[0], found[1:]
            rest[:] = 0
            for b in range(1, len(own)):
                _subtract(rest, own[b] * scale, inverse[a + b, a + 1 :])
            total = scale
            for b in range(1, len(own)):
                total -= own[b] * found[b]
                inverse[a, a + b] = inverse[a + b, a] = found[b]
            found[0] = inverse[a, a] = total * scale
        last = head - 1


@kernel
def substitute(starts: Array, rows: Array, values: Array, right: Array, transposed: bool) -> None:
    """L⁻¹ @ right, or L⁻ᵀ @ right, in place."""
    size, count = right.shape
    flat, width = right.reshape(-1), uint64(count)
    for j in range(size - 1, -1, -1) if transposed else range(0, size, 1):
        own, scale = uint64(j) * width, 1 / values[starts[j]]
        for c in range(width * uint64(not transposed)):
            flat[own + c] *= scale
        for at in range(uint64(starts[j] + 1), uint64(starts[j + 1])):
            value, other = values[at], uint64(rows[at]) * width
            target, source = (own, other) if transposed else (other, own)
            if count == 1:  # which spares it the start of a vector loop
                flat[target] -= value * flat[source]
            else:
                for c in range(width):
                    flat[target + c] -= value * flat[source + c]
        for c in range(width * uint64(transposed)):
            flat[own + c] *= scale


@kernel
def quadratic(
    starts: Array,
    rows: Array,
    values: Array,
    inverse: Array,
    indptr: Array,
    indices: Array,
    entries: Array,
    out: Array,
) -> None:
    """x' (L L')⁻¹ x for each sorted row x of a sparse matrix. `inverse` is what `invert` gave."""
    work = np.zeros(len(starts) - 1)
    for row in range(len(out)):
        first, stop, total = indptr[row], indptr[row + 1], 0.0
        for a in range(first, stop):
            at, end = starts[indices[a]], starts[indices[a] + 1]
            total += entries[a] ** 2 * inverse[at]
            for b in range(a + 1, stop):
                at += np.searchsorted(rows[at:end], indices[b])
                if at == end or rows[at] != indices[b]:
                    total = np.nan
                    break
                total += 2 * entries[a] * entries[b] * inverse[at]
        if np.isnan(total):  # L lacks one of its pairs, so take the length of L⁻¹ x
            total = 0.0
            for a in range(first, stop):
                work[indices[a]] = entries[a]
            for j in range(indices[first], len(work)):
                if work[j]:
                    solved, work[j] = work[j] / values[starts[j]], 0
                    total += solved**2
                    for at in range(starts[j] + 1, starts[j + 1]):
                        work[rows[at]] -= values[at] * solved
        out[row] = total
