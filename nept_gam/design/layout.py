"""How blocks are held during a pass, and the sums between each pair of them.

Blocks that are dense, or small enough that dense is quicker, are stacked into one matrix. The rest
stay as local rows. Sums are taken between these parts, and only then multiplied by the tables.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block

_MOST_PAIR_ENTRIES = 24_000_000  # 192 MB of sums; beyond it, finely divided blocks go dense
_SMALLEST_BANDED = 256


@dataclass(frozen=True, eq=False)
class Part:
    block: Block | None  # None for the stack
    columns: Any  # its raw columns: a slice or positions
    pattern: Rows

    def lift(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients if self.block is None else self.block.lift(coefficients)

    def reduce(self, sums: np.ndarray) -> np.ndarray:
        return sums if self.block is None else self.block.reduce(sums)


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
    banded: bool


class Layout:
    def __init__(
        self, blocks: Mapping[int, Block], row_count: int, backend: Backend, paired: bool
    ) -> None:
        """`blocks` are keyed by their first raw column. Products alone need no `paired` sums."""
        self.backend = backend
        if paired:
            local = _choose_local(blocks, row_count, backend)
        else:
            local = [at for at, b in blocks.items() if b.pattern.start is not None or b.count > 8]
        self._stacked = [block for first, block in blocks.items() if first not in local]
        self.parts = [
            Part(blocks[first], slice(first, first + blocks[first].count), blocks[first].pattern)
            for first in local
        ]
        if self._stacked:
            spans = [np.arange(at, at + b.count) for at, b in blocks.items() if at not in local]
            columns = np.concatenate(spans)
            self.parts.append(Part(None, columns, Rows.dense(np.empty((1, len(columns))))))
        indices = range(len(self.parts) if paired else 0)
        self.pairs = [self._pair(a, b) for a, b in combinations_with_replacement(indices, 2)]
        self.pair_entries = sum(pair.length for pair in self.pairs)
        self.row_entries = sum(len(part.pattern.offsets) + 1 for part in self.parts)

    def evaluate(self, columns: Mapping[str, Array], count: int) -> list[Rows]:
        backend = self.backend
        parts = [part.block.rows(columns, count, backend) for part in self.parts if part.block]
        if self._stacked:
            pieces = [block.dense(columns, count, backend) for block in self._stacked]
            stack = backend.xp.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]
            parts.append(Rows.dense(stack.astype(np.float64, copy=False)))
        return parts

    def lift(self, coefficients: np.ndarray) -> list[Array]:
        """Raw coefficients (columns, m) as coefficients of each part's rows, on the device."""
        lifted = [part.lift(coefficients[part.columns]) for part in self.parts]
        return [self.backend.to_device(np.ascontiguousarray(part)) for part in lifted]

    def reduce(self, sums: Sequence[np.ndarray], size: int) -> np.ndarray:
        """Sums (part's size, m) against each part's rows as sums against the raw columns."""
        reduced = np.zeros((size, sums[0].shape[1]))
        for part, values in zip(self.parts, sums, strict=True):
            reduced[part.columns] = part.reduce(values)
        return reduced

    def reduce_pairs(self, sums: Sequence[np.ndarray], size: int) -> np.ndarray:
        """The pairs' sums as the cross-product matrix of the raw columns."""
        gram = np.zeros((size, size))
        for pair, flat in zip(self.pairs, sums, strict=True):
            a, b = self.parts[pair.a], self.parts[pair.b]
            if pair.banded:
                reduced = _reduce_band(a, flat.reshape(a.pattern.size, -1))
            else:
                reduced = b.reduce(a.reduce(flat.reshape(a.pattern.size, -1)).T).T
            if a is b:
                reduced = (reduced + reduced.T) / 2
            gram[_corner(a, b)] = reduced
            gram[_corner(b, a)] = reduced.T
        return gram

    def lift_pairs(self, matrix: np.ndarray) -> list[Array]:
        """A symmetric matrix M over the raw columns, arranged so that the pairs sum to x' M x."""
        lifted = []
        for pair in self.pairs:
            a, b = self.parts[pair.a], self.parts[pair.b]
            corner = matrix[_corner(a, b)]
            if pair.banded:
                entries = _lift_band(a, corner)
            else:
                entries = a.lift(b.lift((corner if a is b else 2 * corner).T).T)
            lifted.append(self.backend.to_device(np.ascontiguousarray(entries).ravel()))
        return lifted

    def _pair(self, a: int, b: int) -> Pair:
        first, second = self.parts[a].pattern, self.parts[b].pattern
        reach = int(first.offsets[-1])
        if a == b and first.size >= max(_SMALLEST_BANDED, 4 * reach):
            return Pair(a, b, 2 * reach, reach, first.size * (2 * reach + 1), True)
        # Kernels run along the second part, so it should have the longer runs.
        if self.backend.has_kernels and first.run > second.run:
            a, b, first, second = b, a, second, first
        return Pair(a, b, second.size, 0, first.size * second.size, False)


def _corner(a: Part, b: Part) -> tuple[Any, Any]:
    both_listed = a.block is None and b.block is None
    return (a.columns[:, None] if both_listed else a.columns), b.columns


def _choose_local(blocks: Mapping[int, Block], row_count: int, backend: Backend) -> list[int]:
    def stays_local(block: Block) -> bool:
        width = len(block.pattern.offsets)
        if block.pattern.start is None or width >= block.count:
            return False
        if backend.has_kernels:
            return True
        return block.count > 30 * width and row_count * block.count > 20 * block.pattern.size

    local = [first for first, block in blocks.items() if stays_local(block)]
    while True:
        sizes = np.array([blocks[first].pattern.size for first in local], float)
        saved = sizes / [blocks[first].count for first in local]
        entries = (sizes.sum() ** 2 - sizes @ sizes) / 2
        # Sums far larger than the rows that fill them cost more to reduce than they save.
        if entries <= min(_MOST_PAIR_ENTRIES, 100 * row_count + 10**6) or saved.max() < 2:
            return local
        del local[int(np.argmax(np.where(saved < 2, 0, saved * sizes)))]


def _reduce_band(part: Part, band: np.ndarray) -> np.ndarray:
    size, reach = len(band), band.shape[1] // 2
    rows, places = np.nonzero(band)
    matrix = scipy.sparse.csr_array(
        (band[rows, places], (rows, rows + places - reach)), (size,) * 2
    )
    assert part.block is not None
    table, copies = part.block.table, part.block.copies
    if table is None:
        return matrix.toarray()
    step = size // copies
    corners = [matrix[at : at + step, at : at + step] for at in range(0, size, step)]
    reduced = [table.T @ (corner @ table) for corner in corners]
    return scipy.linalg.block_diag(
        *(r if isinstance(r, np.ndarray) else r.toarray() for r in reduced)
    )


def _lift_band(part: Part, matrix: np.ndarray) -> np.ndarray:
    assert part.block is not None
    table, size, reach = part.block.table, part.pattern.size, int(part.pattern.offsets[-1])
    step, count = size // part.block.copies, len(matrix) // part.block.copies
    band = np.zeros((size, 2 * reach + 1))
    for copy in range(part.block.copies):
        corner = matrix[copy * count : (copy + 1) * count, copy * count : (copy + 1) * count]
        half = corner if table is None else table @ corner
        # Row by row, the band of T M T' is a thin product; take it in panels.
        for first in range(0, step, _SMALLEST_BANDED):
            rows = np.arange(first, min(first + _SMALLEST_BANDED, step))
            low, high = max(first - reach, 0), min(rows[-1] + reach + 1, step)
            panel = half[rows, low:high] if table is None else (table[low:high] @ half[rows].T).T
            places = np.clip(rows[:, None] + np.arange(-reach, reach + 1), low, high - 1) - low
            band[copy * step + rows] = np.take_along_axis(panel, places, axis=1)
    return band
