"""A design: its blocks, the terms that own its columns, and their penalties."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import scipy.sparse

from nept_gam.design.blocks import Block
from nept_gam.design.mixing import Mixing
from nept_gam.design.parametric import Parametric
from nept_gam.effects.base import Effect


@dataclass(frozen=True, eq=False)
class Term:
    """One line of the summary: a parametric term, an effect, or an effect at one `by` level."""

    label: str
    block: int
    level: int | None
    count: int  # of its columns
    diagonals: np.ndarray  # its penalties, (penalties, count)
    sp: np.ndarray  # for each penalty, the given λ or NaN
    is_smooth: bool
    selects: bool = False  # its last penalty is on what the others leave free

    @property
    def penalty_labels(self) -> list[str]:
        own = len(self.sp) - self.selects
        labels = [self.label] if own == 1 else [f"{self.label}[{j + 1}]" for j in range(own)]
        return labels + [f"{self.label}[null]"] * self.selects

    @property
    def fixed_diagonal(self) -> np.ndarray:
        """The penalty on each column, or infinity where a λ that is still to be chosen acts."""
        free = np.isnan(self.sp)
        fixed = self.sp[~free] @ self.diagonals[~free]
        return np.where(self.diagonals[free].any(axis=0), np.inf, fixed)

    def keep(self, kept: np.ndarray) -> "Term":
        return replace(self, count=int(kept.sum()), diagonals=self.diagonals[:, kept])


@dataclass(frozen=True, eq=False)
class Design:
    """Block 0 is the constant. Parametric terms come first, and wide terms last."""

    blocks: tuple[Block, ...]
    terms: tuple[Term, ...]
    mixing: Mixing
    parametric: Parametric

    @property
    def size(self) -> int:
        return self.mixing.size

    @cached_property
    def raw_starts(self) -> list[int]:
        return list(accumulate((block.count for block in self.blocks), initial=0))

    @cached_property
    def spans(self) -> dict[Term, slice]:
        starts = accumulate((term.count for term in self.terms), initial=0)
        return {t: slice(at, at + t.count) for t, at in zip(self.terms, starts, strict=False)}

    @property
    def listed(self) -> list[Term]:
        """The terms in the formula's order, which is how they are reported."""
        return sorted(self.terms, key=lambda term: term.block)

    @cached_property
    def listed_columns(self) -> np.ndarray:
        return self._listed_places([term.count for term in self.terms])

    @property
    def listed_penalties(self) -> np.ndarray:
        return self._listed_places([len(term.sp) for term in self.terms])

    def _listed_places(self, counts: list[int]) -> np.ndarray:
        return np.argsort(np.repeat([term.block for term in self.terms], counts), kind="stable")

    @property
    def smooths(self) -> list[Term]:
        return [term for term in self.listed if term.is_smooth]

    @property
    def has_intercept(self) -> bool:
        return self.terms[0].block == 0

    def is_wide(self, term: Term) -> bool:
        return self.blocks[term.block].is_wide

    def effect(self, term: Term) -> Effect:
        return self.blocks[term.block].effect(term.level)

    def raw_span(self, term: Term) -> slice:
        first, own = self.raw_starts[term.block], self.blocks[term.block].each_copy[term.level or 0]
        return slice(first + own.raw.start, first + own.raw.stop)

    def placed_blocks(self, mixing: Mixing | None = None) -> dict[int, Block]:
        """The constant and the blocks that `mixing` draws on (or all), by first raw column."""
        placed = zip(self.raw_starts, self.blocks, strict=False)
        if mixing is None:
            return {at: block for at, block in placed if block.count}
        used = mixing.used(np.arange(mixing.size))
        return {at: block for at, block in placed if at == 0 or used[at : at + block.count].any()}

    def with_stand_ins(
        self, columns: Mapping[str, np.ndarray], count: int
    ) -> dict[str, np.ndarray]:
        """`columns`, and the first level of any parametric factor that they lack.

        In `0 + g + x`, the centred x draws its constant from all the levels of g alike, so any of
        them will do. So it is for a network that is orthogonal to what curves by g have in common.
        """
        factors = (
            key
            for term in self.parametric.terms
            for key, centre in zip(term.keys, term.centres, strict=True)
            if centre is None and key not in columns
        )
        numbers = {key: np.full(count, x) for key, x in self.parametric.stand_ins.items()}
        return {key: np.zeros(count, np.int64) for key in factors} | numbers | dict(columns)

    def borrowed_keys(self, term: Term) -> list[str]:
        """What a network needs besides its inputs, for main effects such as s(log(x))."""
        if not term.is_smooth or not self.effect(term).orthogonal:
            return []
        blocks = self.placed_blocks(self.mixing.keep(self.spans[term])).values()
        own = self.blocks[term.block].all_keys
        needed = (k for b in blocks for k in (b.keys if b.by_levels else b.all_keys))
        return [key for key in dict.fromkeys(needed) if key not in own]

    def penalty_diagonals(self) -> np.ndarray:
        """Every penalty over all the columns, a row each."""
        diagonals = np.zeros((sum(len(term.sp) for term in self.terms), self.size))
        row = 0
        for term, span in self.spans.items():
            diagonals[row : row + len(term.sp), span] = term.diagonals
            row += len(term.sp)
        return diagonals

    @cached_property
    def parametric_columns(self) -> np.ndarray:
        """For each parametric column that was kept, its place among all of them."""
        count = sum(term.count for term in self.terms if not term.is_smooth)
        return self.mixing.own[:count] - (not self.has_intercept)

    @cached_property
    def to_user(self) -> scipy.sparse.csr_array:
        """From the solver's coefficients to the reported ones, with uncentred numeric terms."""
        kept = len(self.parametric_columns)
        rest = scipy.sparse.eye_array(self.size - kept, format="csr")
        rest = rest[self.listed_columns[kept:] - kept]
        parts = [self.parametric.to_user[:, self.parametric_columns], rest]
        return scipy.sparse.csr_array(scipy.sparse.block_diag(parts))

    def selection(self, chosen: Collection[Term]) -> Mixing:
        """The mixing that gives the sum of the `chosen` terms alone."""
        marks = [term in chosen for term in self.terms]
        kept = np.repeat(marks, [term.count for term in self.terms])
        mixing = self.mixing
        mixing = replace(mixing, own=np.where(kept, mixing.own, -1), amounts=mixing.amounts * kept)
        parametric = marks[: len(self.parametric.terms)]
        if all(parametric) or not any(parametric):
            return mixing
        # A numeric variable is centred inside the solver, so its term draws on lower-order ones.
        mask = np.repeat(parametric, [len(term.names) for term in self.parametric.terms])
        through = self.parametric.to_internal[:, mask] @ self.parametric.to_user[mask]
        columns = np.arange(len(self.parametric_columns))
        plain = (kept[columns] * 1.0, (self.parametric_columns, columns))
        through = through[:, self.parametric_columns]
        rest = scipy.sparse.csr_array(through - scipy.sparse.csr_array(plain, through.shape))
        rows = np.unique(rest.nonzero()[0])
        return mixing.plus(columns, rows + (not self.has_intercept), rest[rows].toarray())
