"""The passes that bring each cluster's rows together, wherever they lie.

Clusters are numbered from the smallest. A large one is a sum over the parts. The rows of the small
ones are gathered, as many clusters at a time as there is room for.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import TypeVar

import numpy as np

from nept_gam.backends.arrays import beside, on_host
from nept_gam.data.keys import CLUSTER, COPIES, RESPONSE
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.fitting.sandwich.meat import Meat, Squarer, products_of
from nept_gam.fitting.sandwich.scores import Scored, Scorer

Total = TypeVar("Total")

_CHUNK_ENTRIES, _LEAST_CHUNK_ROWS = 1 << 17, 1024  # 1 MB, so that a chunk stays in the cache
_BATCH_ENTRIES = 1 << 24  # 128 MB of gathered rows, or of sums
_MANY_BATCHES = 32
_LEAST_LARGE = 32  # lines; a loop over such clusters costs less than their own products


@dataclass(frozen=True, eq=False)
class Priors:
    """The penalties of coefficients that only one cluster's rows reach, as further lines of it.

    So a random effect of the cluster counts as part of its errors.
    """

    owners: np.ndarray  # ascending
    lines: np.ndarray
    residuals: np.ndarray

    def among(self, low: int, high: int) -> tuple[np.ndarray, Scored]:
        own = slice(*np.searchsorted(self.owners, [low, high]))
        return self.owners[own], Scored(
            self.lines[own], self.residuals[own], 0 * self.residuals[own]
        )


def of_rows(source: Source, scorer: Scorer, squarer: Squarer) -> Meat:
    """Each observation is a cluster."""

    def visit(columns: Columns) -> Meat:
        scored, count = scorer.on(columns), len(columns[RESPONSE])

        def squared(rows: slice) -> Meat:
            copies = 1.0 * on_host(columns[COPIES][rows]) if COPIES in columns else None
            return squarer.of_lines(scored(rows), copies)

        return _summed(scorer, squared, [*range(0, count, _chunk_rows(scorer)), count])

    return source.fold(visit, add)


def of_clusters(
    source: Source, sizes: np.ndarray, scorer: Scorer, squarer: Squarer, priors: Priors
) -> Meat:
    """`sizes` are the clusters' numbers of rows."""
    held = scorer.root.shape[1]
    small = int(np.searchsorted(scorer.line_count * sizes, max(held, _LEAST_LARGE), "right"))
    most_large = max(_BATCH_ENTRIES // (held + 2) ** 2, 1)
    if isinstance(source, InMemory):  # a pass then costs less than fresh memory
        most_large = min(most_large, max((len(sizes) - small) // _MANY_BATCHES, _MANY_BATCHES))
    edges = _edges(sizes[:small], _BATCH_ENTRIES // len(source.keys))
    parts = [_of_small(source, scorer, squarer, priors, *each) for each in pairwise(edges)]
    for low, high in pairwise([*range(small, len(sizes), most_large), len(sizes)]):
        products = source.fold(partial(_products, scorer, low, high), add)
        _add_products(products, low, *priors.among(low, high))
        parts.append(squarer.of_products(products))
    return reduce(add, parts)


def _of_small(
    source: Source, scorer: Scorer, squarer: Squarer, priors: Priors, low: int, high: int
) -> Meat:
    pieces = source.fold(lambda columns: [_among(columns, low, high)], add)
    columns = pieces[0]
    if len(pieces) > 1:
        columns = _among({k: np.concatenate([p[k] for p in pieces]) for k in columns}, low, high)
    codes, scored = on_host(columns[CLUSTER]), scorer.on(columns)

    def squared(rows: slice) -> Meat:
        own = _flattened(columns, scored, rows), priors.among(*codes[rows][[0, -1]] + [0, 1])
        return reduce(add, map(squarer.of_lines, _by_size(*own)))

    sizes = np.bincount(codes - low)
    return _summed(scorer, squared, np.r_[0, np.cumsum(sizes)][_edges(sizes, _chunk_rows(scorer))])


def _by_size(*parts: tuple[np.ndarray, Scored]) -> Iterator[Scored]:
    """From lines and their clusters, to batches of the clusters that have equally many."""
    codes = np.concatenate([own for own, _ in parts])
    arrays = [np.concatenate(same) for same in zip(*(lines for _, lines in parts), strict=True)]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes - codes[0])
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        places = order[starts[sizes == size, None] + np.arange(size)]
        yield Scored(*(each[places] for each in arrays))


def _products(scorer: Scorer, low: int, high: int, columns: Columns) -> np.ndarray:
    """What these rows add to each of those clusters."""
    columns, held = _among(columns, low, high), scorer.root.shape[1]
    products, codes = np.zeros((high - low, held + 1, held + 2)), on_host(columns[CLUSTER])
    if not len(codes):
        return products
    scored, step = scorer.on(columns), _chunk_rows(scorer)

    def fill(own: slice) -> float:
        for first in range(own.start, own.stop, step):
            rows = slice(first, min(first + step, own.stop))
            _add_products(products, low, *_flattened(columns, scored, rows))
        return 0.0

    sizes = np.bincount(codes - low)
    _summed(scorer, fill, np.unique(np.r_[0, np.cumsum(sizes)][_edges(sizes, step)]))
    return products


def _add_products(products: np.ndarray, low: int, codes: np.ndarray, lines: Scored) -> None:
    for start, stop in pairwise([*np.flatnonzero(np.diff(codes, prepend=-1)), len(codes)]):
        products[codes[start] - low] += products_of(*(each[start:stop] for each in lines))


def _flattened(
    columns: Columns, scored: Callable[[slice], Scored], rows: slice
) -> tuple[np.ndarray, Scored]:
    """The cluster of each line, and the lines. A row's copies are all in its cluster."""
    lines, residuals, units = scored(rows)
    if COPIES in columns:
        roots = np.sqrt(on_host(columns[COPIES][rows]))[:, None]
        lines, residuals, units = lines * roots[..., None], residuals * roots, units * roots
    flat = Scored(lines.reshape(units.size, -1), residuals.ravel(), units.ravel())
    return on_host(columns[CLUSTER][rows]).repeat(units.shape[1]), flat


def _among(columns: Columns, low: int, high: int) -> Columns:
    """The rows of those clusters, in their order."""
    codes = on_host(columns[CLUSTER])
    rows = np.flatnonzero((codes >= low) & (codes < high))
    # NumPy sorts short integers in linear time.
    keys = (codes[rows] - low).astype(np.min_scalar_type(high - low))
    rows = rows[np.argsort(keys, kind="stable")]
    return {key: column[beside(column, rows)] for key, column in columns.items()}


def _edges(sizes: np.ndarray, most: int) -> np.ndarray:
    """Between runs of clusters that have about `most` rows."""
    runs = (np.cumsum(sizes) - sizes) // most
    return np.r_[np.flatnonzero(np.diff(runs, prepend=-1)), len(sizes)]


def _chunk_rows(scorer: Scorer) -> int:
    entries = scorer.line_count * (scorer.root.shape[1] + 1)
    return max(_CHUNK_ENTRIES // entries, _LEAST_CHUNK_ROWS)


def _summed(scorer: Scorer, work: Callable[[slice], Total], edges: Iterable[int]) -> Total:
    """Over the runs of rows between `edges`, which are dealt out to threads in a fixed order."""
    runs, backend = [slice(int(a), int(b)) for a, b in pairwise(edges)], scorer.backend

    def total(own: Sequence[slice]) -> Total:
        with np.errstate(all="ignore"):
            return reduce(add, map(work, own))

    lanes = min(backend.lanes, len(runs))
    return reduce(add, backend.map(total, [runs[lane::lanes] for lane in range(lanes)]))
