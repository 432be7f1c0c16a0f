"""The wide terms' own cross-product C: held where that pays, and otherwise applied by a pass."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Protocol

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.layout import Layout
from nept_gam.design.nesting import Nesting
from nept_gam.design.operators import Operator
from nept_gam.design.parts import Part

_MOST_SPARSE_ENTRIES = 25_000_000  # 300 MB, and a fit may hold three such matrices
_ENTRIES_A_VALUE = 3  # of the sparse C that cost what one of a row's values does in a pass
_SUMMED_PRODUCTS = 1 << 24  # in one call, which then takes about a tenth of a second
_LEAST_BAND_ENTRIES = 150_000  # for a thread; against 32 probes they take two milliseconds
_THREADED_PRODUCTS = 4_000_000  # about two milliseconds, which repays waking the threads


class WideMatrix(Protocol):
    """The raw columns of the wide blocks alone."""

    blocks: Mapping[int, Block]
    layout: Layout
    backend: Backend
    row_count: int

    @property
    def nesting(self) -> Nesting: ...

    def gram_times(self, weights: Array, vectors: Array, on: Backend) -> Array: ...

    def parts_of(self, rows: slice) -> list[Rows]: ...


def wide_operator(matrix: WideMatrix, weights: Array, holder: Backend) -> Operator:
    """`weights` are an array of `holder`."""
    backend, blocks = matrix.backend, list(matrix.blocks.values())
    is_single = matrix.layout.predictors.count == 1
    if is_single and 0 < factorisable_size(blocks) <= backend.most_factorised:
        whole = _Dense(matrix, lambda rows: backend.received(weights[rows], holder)).whole
        return Operator(lambda vectors: whole() @ vectors, backend, whole)
    # A GPU visits the rows sooner than the host could sort them.
    if (
        backend.name == "cpu"
        and not matrix.nesting.is_complete
        and is_sparse(blocks, matrix.row_count)
    ):
        return Operator(SparseCross(lambda: sparse_cross(matrix, weights)))
    return Operator(lambda vectors: matrix.gram_times(weights, vectors, backend), backend)


def factorisable_size(wide: Sequence[Block]) -> int:
    """How many columns these blocks have, if half or more are dense; otherwise 0."""
    size = sum(block.count for block in wide)
    dense = [block.count for block in wide if block.pattern.start is None]
    return size if size <= 2 * sum(dense) else 0


def is_sparse(wide: Sequence[Block], row_count: int) -> bool:
    """Whether C has so few entries that a product with it is quicker than a pass."""
    if not wide or not all(block.group_count and not block.has_table for block in wide):
        return False
    widths = np.array([len(block.pattern.offsets) for block in wide])
    counts = np.array([block.count for block in wide])
    most = np.outer(counts, counts)
    np.fill_diagonal(most, counts * widths)
    entries = np.minimum(row_count * np.outer(widths, widths), most).sum()
    return bool(entries <= min(_MOST_SPARSE_ENTRIES, _ENTRIES_A_VALUE * row_count * widths.sum()))


class _Dense:
    """Summed on first use, since many a working model is never solved."""

    def __init__(self, matrix: WideMatrix, weights_of: Callable[[slice], Array]) -> None:
        self._matrix, self._weights_of, self._whole = matrix, weights_of, None

    def whole(self) -> Array:
        if self._whole is None:
            self._whole = self._summed()
        return self._whole

    def _summed(self) -> Array:
        matrix, backend = self._matrix, self._matrix.backend
        size, parts = sum(block.count for block in matrix.blocks.values()), matrix.layout.parts

        def add_rows(total: Array, rows: slice) -> None:
            pieces = [
                part.reduce(backend.expand(own).T, backend).T
                for part, own in zip(parts, matrix.parts_of(rows), strict=True)
            ]
            dense = Rows.dense(pieces[0] if len(pieces) == 1 else backend.xp.concatenate(pieces, 1))
            backend.add_cross(dense, dense, self._weights_of(rows), total, size)

        row_bytes = 8 * sum(part.pattern.size for part in parts)
        (total,) = fold_chunks(
            backend, matrix.row_count, row_bytes, lambda: backend.xp.zeros(size**2), add_rows, 1
        )
        return total.reshape(size, size)


class SparseCross:
    """Summed on first use too, and then cut into a band of rows for each thread."""

    def __init__(self, summed: Callable[[], scipy.sparse.csr_array]) -> None:
        self._summed = summed

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        bands, vectors = self._bands, np.ascontiguousarray(vectors)
        if len(bands) == 1:
            return bands[0] @ vectors
        if sum(band.nnz for band in bands) * vectors.shape[1] < _THREADED_PRODUCTS:
            return np.vstack([band @ vectors for band in bands])
        return np.vstack(HOST.map(lambda band: band @ vectors, bands))

    @cached_property
    def _bands(self) -> list[scipy.sparse.csr_array]:
        whole = self._summed()
        if (lanes := min(HOST.lanes, 1 + whole.nnz // _LEAST_BAND_ENTRIES)) == 1:
            return [whole]
        cuts = np.searchsorted(whole.indptr, np.linspace(0, whole.nnz, lanes + 1)[1:-1]).tolist()
        return [whole[a:b] for a, b in pairwise([0, *cuts, whole.shape[0]])]


def sparse_cross(matrix: WideMatrix, weights: np.ndarray) -> scipy.sparse.csr_array:
    """C, for blocks that pass `is_sparse`, on the CPU."""
    layout, count = matrix.layout, matrix.row_count
    predictors, size = layout.predictors, sum(part.pattern.size for part in layout.parts)

    def side_by_side(chosen: Sequence[tuple[Part, Rows]]) -> scipy.sparse.csr_array:
        values = np.hstack([own.values for _, own in chosen])
        places = np.hstack(
            [p.columns.start + HOST.columns(own) for p, own in chosen], dtype=np.int32
        )
        starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        return scipy.sparse.csr_array((values.ravel(), places.ravel(), starts), (len(values), size))

    def summed(rows: slice) -> scipy.sparse.csr_array:
        parts, terms = list(zip(layout.parts, matrix.parts_of(rows), strict=True)), []
        for k in sorted({part.predictor for part in layout.parts}):
            weighted = [
                (part, own.scaled(predictors.weight(weights, part.predictor, k)[rows]))
                for part, own in parts
                if predictors.meet(part.predictor, k)
            ]
            plain = side_by_side([(part, own) for part, own in parts if part.predictor == k])
            terms.append(side_by_side(weighted).T.tocsr() @ plain)
        return reduce(add, terms)

    pieces = -(-count * layout.row_entries**2 // _SUMMED_PRODUCTS)
    stretches = [slice(count * j // pieces, count * (j + 1) // pieces) for j in range(pieces)]
    return reduce(add, HOST.map(summed, stretches))
