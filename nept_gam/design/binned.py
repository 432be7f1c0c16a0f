"""Products of the model matrix with a sparse matrix that deals its rows into bins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nept_gam.backends import Array, Cross, Rows
from nept_gam.design.matrix import ALL_LANES_BYTES, ModelMatrix
from nept_gam.design.parts import Part
from nept_gam.design.passes import Chunk

Entries: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Each row's bin, and its two values there."""

_MOST_LOCAL_SUMS = 1 << 20  # with more, a finely divided block is cheaper as its own few columns


@dataclass(frozen=True, eq=False)
class Binned:
    """Z has two columns for each of `count` bins, and is the sum of the `entries`."""

    matrix: ModelMatrix
    entries: Sequence[Entries]
    count: int

    def sums(self) -> np.ndarray:
        """Z'X, (bins, 2, columns)."""
        matrix, backend, parts = self.matrix, self.matrix.backend, self.matrix.layout.parts
        sizes = [2 * self.count * self._size(part) for part in parts]

        def add(outs: list[Array], chunk: Chunk) -> None:
            pairs = self._pairs(chunk)
            backend.add_crosses([Cross(z, x, None, outs[j], x.size) for j, z, x in pairs])

        lanes = matrix.fold(
            lambda: [backend.xp.zeros(size) for size in sizes],
            add,
            ALL_LANES_BYTES // (8 * sum(sizes)),
        )
        raw = np.zeros((matrix.to_raw.raw_size, 2 * self.count))
        for part, (first, *others) in zip(parts, zip(*lanes, strict=True), strict=True):
            total = backend.to_host(sum(others, first)).reshape(2 * self.count, -1).T
            raw[part.columns] = total if self._is_dense(part) else part.reduce(total)
        return matrix.to_raw.reduce(raw).T.reshape(self.count, 2, -1)

    def products(self, table: np.ndarray) -> np.ndarray:
        """The diagonal of Z table X', for a table in the shape of `sums`."""
        matrix, backend, found = self.matrix, self.matrix.backend, np.empty(self.matrix.row_count)
        raw, flats = matrix.to_raw.lift(table.reshape(2 * self.count, -1).T), []
        for part in matrix.layout.parts:
            own = raw[part.columns] if self._is_dense(part) else part.lift(raw[part.columns])
            flats.append(backend.to_device(own.T.ravel()))

        def store(_: None, chunk: Chunk) -> None:
            total = backend.xp.zeros(len(chunk.parts[0]))
            for j, z, x in self._pairs(chunk):
                backend.add_quadratic(z, x, flats[j], x.size, total)
            found[chunk.rows] = backend.to_host(total)

        matrix.fold(lambda: None, store)
        return found

    def _pairs(self, chunk: Chunk) -> Iterator[tuple[int, Rows, Rows]]:
        """Each of the layout's parts by its position, with each of the entries."""
        backend, there = self.matrix.backend, self.matrix.backend.to_device
        lefts = [
            Rows.window(there(values[chunk.rows]), there(2 * bins[chunk.rows]), 2 * self.count)
            for bins, values in self.entries
        ]
        for j, (part, own) in enumerate(zip(self.matrix.layout.parts, chunk.parts, strict=True)):
            if part.block is not None and self._is_dense(part):
                own = Rows.dense(part.block.dense(chunk.columns, len(own), backend))
            yield from ((j, left, own) for left in lefts)

    def _is_dense(self, part: Part) -> bool:
        size = part.pattern.size
        is_fine = part.block is not None and size > 2 * part.block.count
        return is_fine and 2 * self.count * size > _MOST_LOCAL_SUMS

    def _size(self, part: Part) -> int:
        return part.block.count if part.block and self._is_dense(part) else part.pattern.size
