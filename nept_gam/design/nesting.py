"""Wide terms on the same or nested groups, whose joint cross-product factorises with no fill.

Such terms form a chain, from the finest groups to the coarsest. A column shares rows with one
group of each later term of its chain, so a few products with the operator yield every entry.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
import scipy.sparse

from nept_gam.backends import Array, Backend
from nept_gam.design.blocks import Block
from nept_gam.design.links import GroupLinks, Links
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
        if (columns := self._shared_groups) is not None:
            return GroupLinks(columns, np.pad(sums, [(0, 0), (1, 0)])[columns])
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

    @cached_property
    def _shared_groups(self) -> np.ndarray | None:
        """The columns of each group, if all the terms have the same groups in the same order."""
        count = len(self.tiers[-1])
        is_single = self.is_complete and self.size == count * (len(self.tiers) + 1)
        if is_single and np.array_equal(self.partners[-1], np.arange(self.size - count) % count):
            return np.column_stack(self.slots)
        return None

    def _marks(self, tiers: Sequence[np.ndarray]) -> np.ndarray:
        marks = np.zeros((self.size, len(tiers)))
        for j, tier in enumerate(tiers):
            marks[tier, j] = 1
        return marks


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
