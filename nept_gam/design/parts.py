"""The parts of a pass, and how sums between two of them pass through their tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.backends.panels import symmetric
from nept_gam.design.blocks import Block

_PANEL_ENTRIES = 1 << 20  # 8 MB, which is worth a thread
_PANEL_ROWS = 256  # more would compute far outside the band


@dataclass(frozen=True, eq=False)
class Part:
    block: Block | None  # None for a stack of dense blocks
    columns: Any  # its raw columns: a slice or positions
    pattern: Rows
    predictor: int

    @property
    def is_wide(self) -> bool:
        return self.block is not None and self.block.is_wide

    def lift(self, coefficients: Array, on: Backend = HOST) -> Array:
        return coefficients if self.block is None else self.block.lift(coefficients, on)

    def reduce(self, sums: Array, on: Backend = HOST) -> Array:
        return sums if self.block is None else self.block.reduce(sums, on)


@dataclass(frozen=True)
class Pair:
    """Entry (i, j) of the sums of parts a and b is at `origin + i * stride + j` in a flat array.

    A local part's sums with itself lie within `origin` of the diagonal, and only that band is kept.
    """

    a: int
    b: int
    stride: int
    origin: int
    length: int
    shape: str  # "full", "band" or, for a wide part with no table, "diagonal"


def reduce_full(a: Part, b: Part, entries: np.ndarray) -> np.ndarray:
    """T_a' entries T_b."""
    half, count = entries, 1 + entries.size // _PANEL_ENTRIES
    if count == 1:
        half = a.reduce(entries)
    elif a.block is not None and a.block.has_table:
        half = np.empty((a.block.count, entries.shape[1]))
        panels = zip(
            *(np.array_split(each, count, axis=1) for each in (half, entries)), strict=True
        )
        HOST.map(lambda pair: np.copyto(pair[0], a.reduce(pair[1])), list(panels))
    return b.reduce(half.T).T


def _own_sums(part: Part, entries: np.ndarray, is_band: bool) -> list[tuple[Any, Any]]:
    """For each `by` level, its table and the part's sums with itself."""
    assert part.block is not None
    size = len(entries)
    if is_band:
        rows, places = np.nonzero(entries)
        where = rows, rows + places - entries.shape[1] // 2
        entries = scipy.sparse.csr_array((entries[rows, places], where), (size, size))
    return [(copy.table, entries[copy.local, copy.local]) for copy in part.block.each_copy]


def reduce_band(part: Part, band: np.ndarray) -> np.ndarray:
    corners = _own_sums(part, band, True)
    reduced = [
        sums if table is None else HOST.matmul(table.T, HOST.matmul(sums, table))
        for table, sums in corners
    ]
    dense = [each if isinstance(each, np.ndarray) else each.toarray() for each in reduced]
    return scipy.linalg.block_diag(*map(symmetric, dense))


def reduce_to_diagonal(part: Part, pair: Pair, entries: np.ndarray) -> np.ndarray:
    if pair.shape == "diagonal":
        return entries.ravel()
    corners = _own_sums(part, entries, pair.shape == "band")
    return np.concatenate(
        [(table * HOST.matmul(sums, table)).sum(axis=0) for table, sums in corners]
    )


def lift_diagonal(part: Part, pair: Pair, diagonal: np.ndarray) -> np.ndarray:
    if pair.shape == "diagonal":
        return np.ascontiguousarray(diagonal)
    if part.block is None or not part.block.has_table:
        matrix = scipy.sparse.coo_array(scipy.sparse.diags_array(diagonal))
    else:
        corners = [
            HOST.matmul(own.table * diagonal[own.raw], own.table.T) for own in part.block.each_copy
        ]
        matrix = scipy.sparse.coo_array(scipy.sparse.block_diag(corners))
    flat, inside = np.zeros(pair.length), np.ones(matrix.nnz, bool)
    rows, columns = matrix.row.astype(np.int64), matrix.col.astype(np.int64)
    if pair.shape == "band":
        inside = np.abs(rows - columns) <= pair.origin
    flat[(pair.origin + rows * pair.stride + columns)[inside]] = matrix.data[inside]
    return flat


def lift_band(part: Part, matrix: np.ndarray) -> np.ndarray:
    assert part.block is not None
    reach = int(part.pattern.offsets[-1])
    band = np.zeros((part.pattern.size, 2 * reach + 1))
    for copy in part.block.each_copy:
        table, corner = copy.table, matrix[copy.raw, copy.raw]
        step = copy.local.stop - copy.local.start
        half = corner if table is None else HOST.matmul(table, corner)
        # Row by row, the band of T M T' is a thin product; take it in panels.
        for first in range(0, step, _PANEL_ROWS):
            rows = np.arange(first, min(first + _PANEL_ROWS, step))
            low, high = max(first - reach, 0), min(rows[-1] + reach + 1, step)
            panel = half[rows, low:high] if table is None else (table[low:high] @ half[rows].T).T
            places = np.clip(rows[:, None] + np.arange(-reach, reach + 1), low, high - 1) - low
            band[copy.local.start + rows] = np.take_along_axis(panel, places, axis=1)
    return band
