"""A design: its blocks, the terms that own its columns, and their penalties."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.parametric import Parametric
from nept_gam.effects.base import Effect
from nept_gam.effects.roles import interacting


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
    id: str | None = None  # terms with the same one share each λ
    shared_means: np.ndarray | None = None  # and are centred by these, not by their own rows'
    unnamed: str = ""  # an effect's label as it would be with no name= in the formula, if other

    @property
    def penalty_labels(self) -> list[str]:
        own = len(self.sp) - self.selects
        labels = [self.label] if own == 1 else [f"{self.label}[{j + 1}]" for j in range(own)]
        return labels + [f"{self.label}[null]"] * self.selects

    @property
    def fixed_diagonal(self) -> np.ndarray:
        """The penalty on each column, or infinity where a λ that is still to be chosen acts."""
        total = np.zeros(self.count)
        for value, diagonal in zip(self.sp.tolist(), self.diagonals, strict=True):
            total += np.where(diagonal, np.inf, 0) if math.isnan(value) else value * diagonal
        return total

    def keep(self, kept: np.ndarray) -> "Term":
        diagonals = self.diagonals[:, kept]
        return replace(self, count=diagonals.shape[1], diagonals=diagonals)


@dataclass(frozen=True, eq=False)
class Addition:
    """What the terms of one block are reported with, besides their own columns.

    That is the raw columns of `block` times `amounts @ β[columns]`. With no `block`, the product is
    added to the parametric coefficients. Additions only move parts of the fit between terms.
    """

    owner: int
    block: Block | None  # with the owner's `by`, if that is a factor
    columns: np.ndarray
    amounts: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """Block 0 is the constant. Parametric terms come first, and wide terms last."""

    blocks: tuple[Block, ...]
    terms: tuple[Term, ...]
    to_raw: ColumnMap
    parametric: Parametric
    additions: tuple[Addition, ...] = ()
    link_count: int = 0  # columns just before the wide terms that only `additions` report

    @property
    def size(self) -> int:
        return self.to_raw.size

    @cached_property
    def raw_starts(self) -> list[int]:
        return list(accumulate((block.count for block in self.blocks), initial=0))

    @cached_property
    def spans(self) -> dict[Term, slice]:
        spans = {}
        for term, end in zip(self.terms, accumulate(t.count for t in self.terms), strict=True):
            end += self.link_count * self.is_wide(term)
            spans[term] = slice(end - term.count, end)
        return spans

    @cached_property
    def listed(self) -> list[Term]:
        """The terms in the formula's order, which is how they are reported."""
        return sorted(self.terms, key=lambda term: term.block)

    @property
    def listed_penalties(self) -> np.ndarray:
        """The positions of the effects' penalties, in the formula's order."""
        counts = [len(term.sp) for term in self.terms]
        order = np.argsort(np.repeat([term.block for term in self.terms], counts), kind="stable")
        return order[~self.flag_penalties[order]]

    @cached_property
    def flag_terms(self) -> dict[str, Term]:
        """By flag, the parametric term that gives those rows a value of their own."""
        own = (term for term in self.terms if not term.is_smooth and len(term.sp))
        return {self.blocks[term.block].keys[0]: term for term in own}

    @property
    def flag_penalties(self) -> np.ndarray:
        """Which penalties are theirs. Each is given in rows, so it scales with the weights."""
        marks = np.array([not term.is_smooth for term in self.terms])
        return marks.repeat([len(term.sp) for term in self.terms])

    @cached_property
    def smooths(self) -> list[Term]:
        return [term for term in self.listed if term.is_smooth]

    @property
    def effect_blocks(self) -> list[int]:
        """The position of each effect's block, in the order of the formula."""
        return sorted({term.block for term in self.smooths})

    @property
    def has_intercept(self) -> bool:
        return self.terms[0].block == 0

    def identity(self, term: Term) -> str:
        """What tells a term in another model, whatever either formula has named it."""
        return term.unnamed or term.label if term.is_smooth else str(self.blocks[term.block].keys)

    def is_wide(self, term: Term) -> bool:
        return self.blocks[term.block].is_wide

    @property
    def held_terms(self) -> list[Term]:
        """Those whose cross-products are held in full. Their columns come first."""
        return [term for term in self.terms if not self.is_wide(term)]

    def effect(self, term: Term) -> Effect:
        return self.blocks[term.block].effect(term.level)

    def raw_span(self, term: Term) -> slice:
        first, own = self.raw_starts[term.block], self.blocks[term.block].each_copy[term.level or 0]
        return slice(first + own.raw.start, first + own.raw.stop)

    def placed_blocks(self, to_raw: ColumnMap | None = None) -> dict[int, Block]:
        """The constant and the blocks that `to_raw` draws on (or all), by first raw column."""
        placed = zip(self.raw_starts, self.blocks, strict=False)
        if to_raw is None:
            return {at: block for at, block in placed if block.count}
        every = [*placed, *((at, each.block) for each, at in self._added_starts.items())]
        used = np.flatnonzero(to_raw.used(np.arange(to_raw.size)))
        reached = {0, *(np.searchsorted([at for at, _ in every], used, "right") - 1).tolist()}
        return {at: block for at, block in (every[j] for j in sorted(reached)) if block}

    @cached_property
    def _added_starts(self) -> dict[Addition, int]:
        """The first raw column of each addition's block. They follow the design's own."""
        added = [(each, each.block.count) for each in self.additions if each.block]
        starts = accumulate((count for _, count in added), initial=self.raw_starts[-1])
        return {each: at for (each, _), at in zip(added, starts, strict=False)}

    def added_to(self, term: Term) -> list[tuple[Addition, Block, slice]]:
        """The additions to an effect, each with its block and the term's own part of that."""
        return [
            (each, each.block, each.block.each_copy[term.level or 0].raw)
            for each in self.additions
            if each.block and each.owner == term.block
        ]

    @cached_property
    def _first_link(self) -> int:
        return sum(term.count for term in self.held_terms)

    def fitted_columns(self, term: Term) -> np.ndarray:
        """Those fitted for a term: its own and, for a network or its first level, its links."""
        first = self._first_link
        links = [
            each.columns
            for each, _, _ in self.added_to(term)
            if not term.level and first <= each.columns[0] < first + self.link_count
        ]
        return np.r_[(self.spans[term], *links)]

    def dense(self, to_raw: ColumnMap, columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """The columns of `to_raw` on some rows."""
        columns = self.with_stand_ins(columns, count)
        return mapped_columns(self.placed_blocks(to_raw), to_raw, columns, count)

    def with_stand_ins(
        self, columns: Mapping[str, np.ndarray], count: int
    ) -> dict[str, np.ndarray]:
        """`columns`, and for what they lack a flag of 0, or a parametric factor's first level.

        In `0 + g + x`, the centred x draws its constant from all the levels of g alike, so any of
        them will do. So it is for a network saved by version 1 beside curves by the levels of g.
        """
        factors = (
            key
            for term in self.parametric.terms
            for key, centre in zip(term.keys, term.centres, strict=True)
            if centre is None and key not in columns
        )
        numbers = {key: np.full(count, x) for key, x in self.parametric.stand_ins.items()}
        numbers |= {key: np.zeros(count) for key in self.flag_terms if key not in columns}
        return {key: np.zeros(count, np.int64) for key in factors} | numbers | dict(columns)

    def borrowed_keys(self, term: Term) -> list[str]:
        """What an effect needs besides its inputs, as a network does beside s(log(x))."""
        if not term.is_smooth:
            return []
        blocks = [block for _, block, _ in self.added_to(term)]
        if interacting(
            self.effect(term)
        ).orthogonal:  # version 1 mixed other terms into a network's columns
            blocks += self.placed_blocks(self.to_raw.keep(self.spans[term])).values()
        own = self.blocks[term.block].all_keys
        needed = (k for b in blocks for k in (b.keys if b.by_levels else b.all_keys))
        return [key for key in dict.fromkeys(needed) if key not in own]

    def penalty_diagonals(self) -> np.ndarray:
        """Every penalty over all the columns, a row each. Those that share a λ are summed in the
        row of their leader, and the others' rows are empty.
        """
        diagonals = np.zeros((sum(len(term.sp) for term in self.terms), self.size))
        row = 0
        for term, span in self.spans.items():
            diagonals[self.penalty_leaders[row : row + len(term.sp)], span] = term.diagonals
            row += len(term.sp)
        return diagonals

    @cached_property
    def penalty_leaders(self) -> np.ndarray:
        """For each penalty, the position of the first that has the same λ."""
        names = [(t if t.id is None else t.id, j) for t in self.terms for j in range(len(t.sp))]
        firsts: dict[object, int] = {}
        return np.array([firsts.setdefault(name, at) for at, name in enumerate(names)], np.int64)

    @cached_property
    def parametric_columns(self) -> np.ndarray:
        """For each parametric column that was kept, its place among all of them."""
        count = sum(term.count for term in self.terms if not term.is_smooth)
        return self.to_raw.own[:count] - (not self.has_intercept)

    @cached_property
    def to_user(self) -> scipy.sparse.csr_array:
        """From the solver's coefficients to the reported ones, with uncentred numeric terms."""
        first = self.parametric.to_user[:, self.parametric_columns] @ self._to_parametric
        return scipy.sparse.csr_array(
            scipy.sparse.vstack([first, *map(self.to_term, self.smooths)])
        )

    def to_term(self, term: Term) -> scipy.sparse.csr_array:
        """From the solver's coefficients to an effect's: its own, then those of its additions."""
        own = scipy.sparse.eye_array(term.count, self.size, k=self.spans[term].start, format="csr")
        added = [self._placed(each, part) for each, _, part in self.added_to(term)]
        return scipy.sparse.csr_array(scipy.sparse.vstack([own, *added])) if added else own

    @cached_property
    def _to_parametric(self) -> scipy.sparse.csr_array:
        """From the solver's coefficients to the parametric ones, still centred and scaled."""
        own = scipy.sparse.eye_array(len(self.parametric_columns), self.size, format="csr")
        return sum((self._placed(each) for each in self.additions if not each.block), own)

    def _placed(self, addition: Addition, rows: slice = slice(None)) -> scipy.sparse.csr_array:
        amounts = scipy.sparse.csr_array(addition.amounts[rows])
        parts = amounts.data, addition.columns[amounts.indices], amounts.indptr
        return scipy.sparse.csr_array(parts, (amounts.shape[0], self.size))

    def selection(self, chosen: Collection[Term]) -> ColumnMap:
        """The map that gives the sum of the `chosen` terms alone, as they are reported."""
        kept = np.zeros(self.size, bool)
        for term in chosen:
            kept[self.spans[term]] = True
        to_raw = self.to_raw.zero_except(kept)
        raw, amounts = self._parametric_rest(chosen, kept)
        for term in (term for term in self.terms if term in chosen):
            for each, block, part in self.added_to(term):
                first = self._added_starts[each]
                to_raw = replace(to_raw, raw_size=max(to_raw.raw_size, first + block.count))
                raw.append(first + np.arange(part.start, part.stop))
                amounts.append(self._placed(each, part).toarray())
        return to_raw.plus(slice(None), np.concatenate(raw), np.vstack(amounts)) if raw else to_raw

    def _parametric_rest(
        self, chosen: Collection[Term], kept: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The raw columns, and their amounts, that parametric terms have besides their own.

        A numeric variable is centred inside the solver, so its term draws on lower-order ones.
        """
        parametric, columns = self.parametric, self.parametric_columns
        marks = [term in chosen for term in self.terms[: len(parametric.terms)]]
        if not any(marks):
            return [], []
        through = scipy.sparse.eye_array(parametric.to_user.shape[0], format="csr")
        if not all(marks):
            mask = np.repeat(marks, [len(term.names) for term in parametric.terms])
            through = parametric.to_internal[:, mask] @ parametric.to_user[mask]
        whole = through[:, columns] @ self._to_parametric
        plain = kept[: len(columns)] * 1.0, (columns, np.arange(len(columns)))
        rest = scipy.sparse.csr_array(whole - scipy.sparse.csr_array(plain, whole.shape))
        rows = np.unique(rest.nonzero()[0])
        return [rows + (not self.has_intercept)], [rest[rows].toarray()]


def mapped_columns(
    placed: Mapping[int, Block], to_raw: ColumnMap, columns: Mapping[str, np.ndarray], count: int
) -> np.ndarray:
    """The columns of `to_raw`, from the blocks that it draws on, each at its first raw column."""
    used = np.r_[tuple(slice(at, at + block.count) for at, block in placed.items())]
    raw = np.hstack([block.dense(columns, count, HOST) for block in placed.values()])
    return to_raw.among(used).reduce(raw.T.astype(np.float64, copy=False)).T
