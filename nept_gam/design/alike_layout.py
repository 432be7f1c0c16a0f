"""The layout of predictors that all have the same blocks, as the classes of one formula do.

Their rows are evaluated once. Two blocks' products in a row are formed once too, and added to the
sums of every pair of predictors together, which makes the innermost loop long and contiguous.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nept_gam.backends import Array, Backend, Cross, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.layout import Layout
from nept_gam.design.predictors import Predictors

_MOST_PRODUCTS = 64  # a row, of two blocks; more would take longer to store than to form again


class AlikeLayout(Layout):
    """For narrow blocks. Each of its pairs holds the sums for all the predictors j ≤ k."""

    def __init__(
        self, blocks: Mapping[int, Block], row_count: int, backend: Backend, predictors: Predictors
    ) -> None:
        self.backend, self.predictors, count = backend, predictors, predictors.count
        own = {at: block for at, block in blocks.items() if predictors.of(at) == 0}
        self._step = min(blocks.keys() - own.keys())
        self._one = one = Layout(own, row_count, backend, True)
        self._meetings = np.transpose(np.triu_indices(count))
        self.parts = [
            replace(part, columns=_shifted(part.columns, k * self._step), predictor=k)
            for k in range(count)
            for part in one.parts
        ]
        self.pairs = [replace(pair, length=pair.length * len(self._meetings)) for pair in one.pairs]
        self.pair_entries = one.pair_entries * len(self._meetings)
        self.row_entries = one.row_entries + 2 * count**2
        # The sums of such a pair have the predictors last, and those of the others first.
        self._is_multiplied = [
            backend.has_kernels
            and pair.shape == "full"
            and (a.start is not None or b.start is not None)
            and len(a.offsets) * len(b.offsets) <= _MOST_PRODUCTS
            for pair in one.pairs
            for a, b in [(one.parts[pair.a].pattern, one.parts[pair.b].pattern)]
        ]

    def evaluate(self, columns: Mapping[str, Array], count: int) -> list[Rows]:
        return self._one.evaluate(columns, count) * self.predictors.count

    def crosses(
        self, parts: Sequence[Rows], weights: Array | None, outs: Sequence[Array]
    ) -> Iterator[Cross]:
        assert weights is not None
        backend, count = self.backend, len(self._meetings)
        each = backend.xp.stack([weights[j, k] for j, k in self._meetings.tolist()])
        together = Rows.dense(backend.xp.ascontiguousarray(each.T))
        for pair, is_multiplied, out in zip(self.pairs, self._is_multiplied, outs, strict=True):
            a, b = parts[pair.a], parts[pair.b]
            if is_multiplied:
                yield Cross(backend.product(a, b), together, None, out, count)
                continue
            for own, sums in zip(each, out.reshape(count, -1), strict=True):
                yield Cross(a, b, own, sums[pair.origin :], pair.stride)

    def reduce_pairs(
        self, sums: Sequence[np.ndarray], is_wide: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count, step, meetings = self.predictors.count, self._step, len(self._meetings)
        apart = [
            own.reshape(-1, meetings).T if is_multiplied else own.reshape(meetings, -1)
            for own, is_multiplied in zip(sums, self._is_multiplied, strict=True)
        ]
        whole = np.zeros((count, step, count, step))
        for (j, k), *own in zip(self._meetings, *apart, strict=True):
            whole[j, :, k] = whole[k, :, j] = self._one.reduce_pairs(own, is_wide[:step])[0]
        return whole.reshape(len(is_wide), -1), np.empty(0)

    def lift_pairs(self, matrix: np.ndarray) -> list[Array | None]:
        blocks = matrix.reshape(self.predictors.count, self._step, -1, self._step)
        each = [
            self._one.lift_pairs((blocks[j, :, k] + blocks[k, :, j]) / 2) for j, k in self._meetings
        ]
        return [
            self.backend.xp.stack(own, axis=int(is_multiplied))
            for is_multiplied, *own in zip(self._is_multiplied, *each, strict=True)
        ]

    def quadratic(self, parts: Sequence[Rows], forms: Sequence[Array | None]) -> Array:
        backend, count = self.backend, self.predictors.count
        apart = backend.xp.zeros((len(self._meetings), len(parts[0])))
        together = backend.xp.zeros(apart.shape[::-1])
        for pair, is_multiplied, form in zip(self.pairs, self._is_multiplied, forms, strict=True):
            a, b = parts[pair.a], parts[pair.b]
            assert form is not None
            if is_multiplied:
                together += backend.multiply(backend.product(a, b), form)
                continue
            for own, total in zip(form, apart, strict=True):
                backend.add_quadratic(a, b, own[pair.origin :], pair.stride, total)
        apart += together.T
        places = np.zeros((count, count), np.int64)
        places[*self._meetings.T] = places[*self._meetings.T[::-1]] = range(len(apart))
        return apart[backend.to_device(places)]


def _shifted(columns: Any, step: int) -> Any:
    if isinstance(columns, slice):
        return slice(columns.start + step, columns.stop + step)
    return columns + step
