"""A change of the columns of correlated effects: X T, where T acts alike on each group's columns.

A search applies it to the sums. Only what the search settles on is put into the effects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nept_gam.design.blocks import Block
from nept_gam.design.gram import Gram
from nept_gam.design.links import GroupLinks
from nept_gam.design.low_rank import LowRank
from nept_gam.design.terms import Design
from nept_gam.effects.correlated_effect import CorrelatedEffect


class Bundle(NamedTuple):
    """The coefficients of one correlated effect, which come `width` to a group."""

    span: slice
    width: int
    raw_start: int

    def by_group(self, vector: np.ndarray) -> np.ndarray:
        return vector[self.span].reshape(-1, self.width)


def group_total(matrix: np.ndarray | LowRank, bundle: Bundle) -> np.ndarray:
    """The sum of the groups' own blocks."""
    span, width, _ = bundle
    count = (span.stop - span.start) // width
    if not isinstance(matrix, LowRank):
        return np.einsum("gigj->ij", matrix[span, span].reshape(count, width, count, width))
    columns = matrix.columns[span].reshape(count, width, len(matrix.signs))
    total = np.tensordot(columns * matrix.signs, columns, ((0, 2), (0, 2)))
    if (share := abs(matrix.signs).min(initial=1)) < 1:
        # Draws d and their matches m give d d' − m m'. As (d − m)(d + m)' the mean is the same,
        # and a row's noise vanishes with its variance, which the shears divide by.
        d, m = (columns[..., matrix.signs == side] for side in (share, -share))
        twist = share * np.tensordot(d, m, ((0, 2), (0, 2)))
        total += twist - twist.T
    rows, places = matrix.root_places
    own = (span.start <= rows) & (rows < span.stop)
    groups, slots = np.divmod(rows[own] - span.start, width)
    cells, which = np.unique(groups * len(matrix) + places[own], return_inverse=True)
    roots = np.zeros((len(cells), width))
    roots[which, slots] = matrix.root_values[own]
    if matrix.inverse:
        total += matrix.inverse.group_total(np.arange(span.start, span.stop).reshape(-1, width))
    return total + roots.T @ roots + np.diag(bundle.by_group(matrix.base).sum(axis=0))


def bundles_of(design: Design) -> list[Bundle]:
    return [
        Bundle(span, effect.group_width, design.raw_starts[term.block])
        for term, span in design.spans.items()
        if isinstance(effect := design.blocks[term.block].source, CorrelatedEffect)
    ]


def turned_like(design: Design, blocks: Sequence[Block]) -> Design:
    """With the correlated effects of these blocks, which are of the same formula."""
    others = iter(block.source for block in blocks if isinstance(block.source, CorrelatedEffect))
    own = [
        replace(block, source=next(others)) if isinstance(block.source, CorrelatedEffect) else block
        for block in design.blocks
    ]
    return design if own == list(design.blocks) else replace(design, blocks=tuple(own))


@dataclass(frozen=True, eq=False)
class Turn:
    bundles: Sequence[Bundle]
    matrices: Sequence[np.ndarray]  # one group's block of T, for each

    @classmethod
    def none(cls, bundles: Sequence[Bundle]) -> "Turn":
        return cls(bundles, [np.eye(each.width) for each in bundles])

    def then(self, other: "Turn") -> "Turn":
        return replace(self, matrices=list(map(np.matmul, self.matrices, other.matrices)))

    def blocks(self, placed: Mapping[int, Block]) -> dict[int, Block]:
        turned = dict(placed)
        for bundle, matrix in zip(self.bundles, self.matrices, strict=True):
            source: Any = (block := placed[bundle.raw_start]).source
            turned[bundle.raw_start] = replace(block, source=source.turned(matrix))
        return turned

    def coefficients(self, beta: np.ndarray) -> np.ndarray:
        """T⁻¹ β, which gives the same fit."""
        return replace(self, matrices=[np.linalg.inv(m).T for m in self.matrices]).sums(beta)

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """rows @ T, which may lack the wide columns."""
        turned = rows.copy()
        for (span, width, _), matrix in zip(self.bundles, self.matrices, strict=True):
            own = rows[..., span]
            turned[..., span] = (own.reshape(-1, width) @ matrix).reshape(own.shape)
        return turned

    def gram(self, gram: Gram) -> Gram:
        """T' gram T."""
        rows, split = self.sums(gram.narrow_rows), gram.narrow_size
        is_wide = [each.span.start >= split for each in self.bundles]
        turned = replace(gram, narrow_rows=rows if all(is_wide) else self.sums(rows.T).T.copy())
        if not any(is_wide):
            return turned
        links, own = gram.links, self.matrices[-1]
        is_alone = self.bundles[-1].span == slice(split, len(gram.is_wide))
        if is_alone and isinstance(links, GroupLinks) and not gram.wide_times:
            blocks = links.blocks(gram.wide_diagonal)
            blocks = (blocks.reshape(len(blocks), -1) @ np.kron(own, own)).reshape(blocks.shape)
            diagonal, links = blocks.diagonal(0, 1, 2).ravel(), GroupLinks(links.columns, blocks)
            return replace(turned, wide_diagonal=diagonal, links=links)
        matrix = self._sparse(len(gram.is_wide))[split:, split:]
        diagonal, links = links.turned(gram.unmixed_diagonal, matrix)
        if gram.mixing is not None:
            turned = replace(turned, mixing=np.array([each @ matrix for each in gram.mixing]))
            diagonal += turned.mixed_diagonal
        times = gram.wide_times and gram.wide_times.turned(matrix)
        return replace(turned, wide_diagonal=diagonal, links=links, wide_times=times)

    def _sparse(self, size: int) -> scipy.sparse.csr_array:
        counts, firsts = np.ones(size, np.int64), np.arange(size)
        for span, width, _ in self.bundles:
            counts[span], firsts[span] = width, firsts[span][::width].repeat(width)
        ends = np.r_[0, counts.cumsum()]
        columns, values = (
            (firsts - ends[:-1]).repeat(counts) + np.arange(ends[-1]),
            np.ones(ends[-1]),
        )
        for (span, _, _), matrix in zip(self.bundles, self.matrices, strict=True):
            values[ends[span.start] : ends[span.stop]].reshape(-1, matrix.size)[:] = matrix.ravel()
        return scipy.sparse.csr_array((values, columns, ends), (size, size))
