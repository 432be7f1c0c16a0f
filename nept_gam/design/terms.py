"""A design: its blocks, the terms that own its columns, and their penalties."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import scipy.sparse

from nept_gam.data import Variable
from nept_gam.design.blocks import Block
from nept_gam.design.mixing import Mixing
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.design.width import check_size, choose_wide
from nept_gam.effects.base import Effect
from nept_gam.errors import FormulaError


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
        source = self.blocks[term.block].source
        assert isinstance(source, Effect)
        return source

    def raw_span(self, term: Term) -> slice:
        block = self.blocks[term.block]
        count = block.count // block.copies
        first = self.raw_starts[term.block] + count * (term.level or 0)
        return slice(first, first + count)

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
        return {key: np.zeros(count, np.int64) for key in factors} | dict(columns)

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


def assemble(
    parametric: Parametric,
    requests: Sequence[Request],
    variables: Mapping[str, Variable],
    row_count: int,
    solver: str | None,
) -> Design:
    """The design before any constraint. With no `solver`, every block is held densely."""
    blocks, terms = [Block(None)], []
    for each in parametric.terms:
        if each.keys:
            blocks.append(Block(each, each.keys, _probe(each.keys, variables)))
        count, block = len(each.names), len(blocks) - 1
        terms.append(Term(each.label, block, None, count, np.empty((0, count)), np.empty(0), False))
    for request in requests:
        block_terms, effect_block = _effect_terms(request, len(blocks), variables)
        terms += block_terms
        blocks.append(effect_block)
    size = sum(term.count for term in terms)
    if not size:
        raise FormulaError("The formula has no terms to fit. Write y ~ 1 for an intercept alone.")
    eligible = {t.block for t in terms if t.is_smooth and (t.fixed_diagonal > 0).all()}
    for position in (
        choose_wide(blocks, sorted(eligible), size, row_count, solver) if solver else ()
    ):
        blocks[position] = replace(blocks[position], is_wide=True)
    is_wide = np.repeat([blocks[t.block].is_wide for t in terms], [t.count for t in terms])
    terms.sort(key=lambda term: blocks[term.block].is_wide)
    largest = max(terms, key=lambda term: (not blocks[term.block].is_wide, term.count))
    check_size(int(size - is_wide.sum()), int(is_wide.sum()), largest.label)
    # Centring an effect within a level takes that level's own constant.
    factors = {b.by: b.by_levels for b in blocks if b.by_levels and getattr(b.source, "centred", 0)}
    blocks += [Block(None, by=key, by_levels=levels) for key, levels in factors.items()]
    raw = Mixing.identity(sum(block.count for block in blocks))
    own = np.argsort(is_wide, kind="stable") + (terms[0].block != 0)
    return Design(tuple(blocks), tuple(terms), raw.keep(own), parametric)


def _effect_terms(
    request: Request, position: int, variables: Mapping[str, Variable]
) -> tuple[list[Term], Block]:
    call, by = request.call, request.by
    try:
        form = request.effect.diagonal_form()
    except FormulaError as error:
        raise call.error(f"{call.label}: {error}") from None
    levels = () if by is None or by.levels is None else by.levels
    key = None if by is None else by.expression.key
    probe = _probe(request.keys, variables)
    block = Block(request.effect, request.keys, probe, form.rotation, key, len(levels))
    check_size(0, block.count, request.label)
    count, penalties = block.count // block.copies, len(form.diagonals)
    if len(request.sp) not in (1, penalties):
        raise call.error(
            f"{call.label}: sp has {len(request.sp)} values, but the term has {penalties} "
            f"{'penalty' if penalties == 1 else 'penalties'}.",
            "sp",
        )
    sp, diagonals = np.resize(request.sp, penalties), form.diagonals.reshape(penalties, count)
    labels: dict[int | None, str] = {
        j: f"{request.label}[{level}]" for j, level in enumerate(levels)
    }
    terms = [
        Term(label, position, level, count, diagonals, sp, True)
        for level, label in (labels or {None: request.label}).items()
    ]
    return terms, block


def _probe(keys: Sequence[str], variables: Mapping[str, Variable]) -> tuple[np.ndarray, ...]:
    def lowest(variable: Variable) -> np.ndarray:
        if variable.levels is not None:
            return np.zeros(1, np.int64)
        return np.full((1, variable.width) if variable.width > 1 else 1, variable.low)

    return tuple(lowest(variables[key]) for key in keys)
