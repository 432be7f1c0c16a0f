"""Wide terms on the same or nested groups, whose joint cross-product factorises with no fill.

Such terms form a chain, from the finest groups to the coarsest. A column shares rows with one
group of each later term of its chain, so a few products with the operator yield every entry.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import combinations, permutations
from operator import add

import numpy as np
import scipy.sparse

from nept_gam.backends import Array, Backend
from nept_gam.design.blocks import Block
from nept_gam.design.operators import Operator
from nept_gam.design.predictors import Predictors

_UNSEEN = -1  # the parent of a group that has had no rows


class Meetings:
    """For each group of one block, the group of another that has all its rows, while that holds."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        counts = {j: block.group_count for j, block in enumerate(blocks) if block.group_count}
        self._parents = {(a, b): np.full(counts[a], _UNSEEN) for a, b in permutations(counts, 2)}

    @property
    def is_needed(self) -> bool:
        return bool(self._parents)

    def add(self, groups: Mapping[int, Array], backend: Backend) -> None:
        """`groups` has, for each block with groups, the group of each row."""
        for a, b in list(self._parents):
            found = backend.xp.full(len(self._parents[a, b]), _UNSEEN, np.int64)
            found[groups[a]] = groups[b]  # of several for one place, any may stay
            is_nested = bool((found[groups[a]] == groups[b]).all())
            self._join((a, b), backend.to_host(found) if is_nested else None)

    def merged(self, other: "Meetings") -> "Meetings":
        """On the rows of both."""
        both = copy(self)
        both._parents = dict(self._parents)
        for pair in self._parents:
            both._join(pair, other._parents.get(pair))
        return both

    def parents(self) -> dict[tuple[int, int], np.ndarray]:
        """For each pair of blocks of which the first is nested in the second, its parent groups."""
        return {pair: groups.clip(0) for pair, groups in self._parents.items()}

    def _join(self, pair: tuple[int, int], new: np.ndarray | None) -> None:
        old = self._parents[pair]
        if new is None or ((old != new) & (np.minimum(old, new) != _UNSEEN)).any():
            del self._parents[pair]
        else:
            self._parents[pair] = np.maximum(old, new)


@dataclass(frozen=True, eq=False)
class Nesting:
    """Columns in tiers. Each is linked to at most one column of every later tier of its chain."""

    size: int
    tiers: list[np.ndarray]
    earlier: list[np.ndarray]  # for each tier, the columns before it in its chain
    partners: list[np.ndarray]  # and for each of those, its place in the tier
    slots: list[np.ndarray]  # the tiers, and also the first of each chain
    is_complete: bool  # no other two columns share a row

    @classmethod
    def of(
        cls, placed: Mapping[int, Block], predictors: Predictors, meetings: Meetings
    ) -> "Nesting":
        """`placed` are the wide blocks, keyed by their first column among the wide ones."""
        blocks, starts = list(placed.values()), list(placed)

        def meet(i: int, j: int) -> bool:
            return predictors.meet(predictors.of(starts[i]), predictors.of(starts[j]))

        parents = {pair: groups for pair, groups in meetings.parents().items() if meet(*pair)}
        chains = _chains(blocks, parents)
        is_complete = sum(map(len, chains)) == len(blocks) and not any(
            meet(a[0], b[0]) for a, b in combinations(chains, 2)
        )
        nesting = cls(sum(block.count for block in blocks), [], [], [], [], is_complete)
        for chain in chains:
            before: list[tuple[int, np.ndarray]] = []
            for j in chain:
                groups = np.arange(blocks[j].group_count)
                width = blocks[j].count // len(groups)
                for tier in (starts[j] + width * groups + slot for slot in range(width)):
                    if before:
                        above = [groups if i == j else parents[i, j] for i, _ in before]
                        nesting.tiers.append(tier)
                        nesting.earlier.append(np.concatenate([own for _, own in before]))
                        nesting.partners.append(np.concatenate(above))
                    before.append((j, tier))
                    nesting.slots.append(tier)
        return nesting

    def links(self, times: Callable[[np.ndarray], np.ndarray]) -> "Links":
        """The entries of the symmetric operator `times` between linked columns."""
        if not self.tiers:
            return Links()
        sums, entries = times(self._marks(self.tiers)), []
        for j, tier in enumerate(self.tiers):
            places = self.earlier[j], self.partners[j]
            own = scipy.sparse.csr_array((sums[places[0], j], places), (self.size, len(tier)))
            own.eliminate_zeros()
            entries.append(own)
        return Links(self.tiers, entries)

    def diagonal(self, times: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Of that operator, if the nesting is complete."""
        marks = self._marks(self.slots)
        return np.einsum("ij,ij->i", marks, times(marks))

    def _marks(self, tiers: Sequence[np.ndarray]) -> np.ndarray:
        marks = np.zeros((self.size, len(tiers)))
        for j, tier in enumerate(tiers):
            marks[tier, j] = 1
        return marks


@dataclass(frozen=True, eq=False)
class Links:
    """For each tier, its cross-product with all the columns, kept for earlier ones alone."""

    tiers: Sequence[np.ndarray] = ()
    entries: Sequence[scipy.sparse.csr_array] = ()

    def has_tiers_of(self, other: "Links") -> bool:
        is_same = map(np.array_equal, self.tiers, other.tiers)
        return len(self.tiers) == len(other.tiers) and all(is_same)

    def __add__(self, other: "Links") -> "Links":
        """With those of other rows, in the same tiers."""
        return Links(self.tiers, list(map(add, self.entries, other.entries)))

    def __rmul__(self, factor: float) -> "Links":
        return Links(self.tiers, [factor * entries for entries in self.entries])

    def keep(self, kept: np.ndarray) -> "Links":
        """Among the marked columns, which include each tier whole or not at all."""
        own, places = [j for j, tier in enumerate(self.tiers) if kept[tier[0]]], np.cumsum(kept) - 1
        entries = [self.entries[j][np.flatnonzero(kept)] for j in own]
        return Links([places[self.tiers[j]] for j in own], entries)

    def operator(self, diagonal: np.ndarray, backend: Backend) -> Operator:
        """The matrix with these links and `diagonal`."""
        scales = backend.to_device(diagonal[:, None])
        tiers = [backend.to_device(tier) for tier in self.tiers]
        linked = [backend.sparse_matrix(entries) for entries in self.entries]

        def times(matrix: Array) -> Array:
            product = scales * matrix
            for tier, entries in zip(tiers, linked, strict=True):
                product += entries @ matrix[tier]
                product[tier] += entries.T @ matrix
            return product

        return Operator(times, backend)

    def matrix(self, size: int) -> scipy.sparse.csr_array:
        """The links on both sides of an empty diagonal."""
        half = scipy.sparse.csr_array((size, size))
        for tier, entries in zip(self.tiers, self.entries, strict=True):
            parts = entries.data, tier[entries.indices], entries.indptr
            half += scipy.sparse.csr_array(parts, half.shape)
        return scipy.sparse.csr_array(half + half.T)

    def factorise(self, diagonal: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray] | None:
        """Triangular V and pivots d with V' A V = diag(d), for A with these links and `diagonal`.

        It is Gram-Schmidt, a tier at a time. None if A is not positive definite.
        """
        size, pivots = len(diagonal), diagonal.copy()
        unit = scipy.sparse.eye_array(size, format="csr")
        for tier, entries in zip(self.tiers, self.entries, strict=True):
            if (pivots <= 0).any():
                return None
            overlaps = unit.T @ entries
            amounts = scipy.sparse.diags_array(1 / pivots) @ overlaps
            pivots[tier] -= overlaps.multiply(amounts).sum(axis=0)
            taken = (unit @ amounts).tocoo()
            unit -= scipy.sparse.csr_array((taken.data, (taken.row, tier[taken.col])), unit.shape)
        return (unit, pivots) if (pivots > 0).all() else None


def _chains(
    blocks: Sequence[Block], parents: Mapping[tuple[int, int], np.ndarray]
) -> list[list[int]]:
    grouped = [j for j, block in enumerate(blocks) if block.group_count]
    chains: list[list[int]] = []
    for j in sorted(grouped, key=lambda j: -sum(finer == j for finer, _ in parents)):
        if home := next((chain for chain in chains if (chain[-1], j) in parents), None):
            home.append(j)
        else:
            chains.append([j])
    return chains
