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
from nept_gam.design.nesting import Links
from nept_gam.design.terms import Design
from nept_gam.effects.correlated_effect import CorrelatedEffect


class Bundle(NamedTuple):
    """The coefficients of one correlated effect, which come `width` to a group."""

    span: slice
    width: int
    raw_start: int

    def by_group(self, vector: np.ndarray) -> np.ndarray:
        return vector[self.span].reshape(-1, self.width)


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
        matrix = self._sparse(len(gram.is_wide))[split:, split:]
        diagonal, links = _turned_links(gram.unmixed_diagonal, gram.links, matrix)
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


def _turned_links(
    diagonal: np.ndarray, links: Links, matrix: scipy.sparse.csr_array
) -> tuple[np.ndarray, Links]:
    """A group's columns are all linked to the same others, so the tiers stay as they are."""
    size, ranks = len(diagonal), np.zeros(len(diagonal), np.int64)
    rows, columns, values = [np.arange(size)], [np.arange(size)], [diagonal]
    for j, (tier, entries) in enumerate(zip(links.tiers, links.entries, strict=True)):
        ranks[tier], own = j + 1, entries.tocoo()
        rows += [own.row, tier[own.col]]
        columns += [tier[own.col], own.row]
        values += [own.data] * 2
    places = np.concatenate(rows), np.concatenate(columns)
    whole = matrix.T.tocsr() @ scipy.sparse.csr_array((np.concatenate(values), places)) @ matrix
    found, slots, turned = whole.tocoo(), np.zeros(size, np.int64), []
    for j, tier in enumerate(links.tiers):
        slots[tier], kept = np.arange(len(tier)), (ranks[found.col] > ranks[found.row])
        kept &= ranks[found.col] == j + 1
        places = found.row[kept], slots[found.col[kept]]
        turned.append(scipy.sparse.csr_array((found.data[kept], places), (size, len(tier))))
    return whole.diagonal(), Links(links.tiers, turned)
