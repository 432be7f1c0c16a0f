"""The one place where terms are made identifiable. It works on cross-products, never on rows.

Every step keeps the penalties diagonal: it only adds unpenalised or other terms' columns to a
column, reflects columns where their penalty is the identity, or drops columns.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from nept_gam.backends import HOST
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.gram import Gram
from nept_gam.design.terms import Design, Term
from nept_gam.effects.base import Effect
from nept_gam.effects.mapped import MappedEffect
from nept_gam.numerics.lapack import completed_basis, symmetric_eigen

SMALLEST_PENALTY = 1e-13
"""Relative to the trace of a block's cross-product, whose rounding errors are about 1e-16 of it."""

_LEAST_LEVER = 1e-5  # of a constraint, in the null space; columns would grow by its inverse


@dataclass(frozen=True)
class Overlap:
    """Columns of `term` that were dropped, since those of `others` already express them."""

    term: Term
    dropped: np.ndarray
    others: tuple[Term, ...]


def centre(design: Design, raw_gram: Gram, raw_means: np.ndarray) -> Design:
    """Make each effect sum to zero over the rows, or be zero at its point.

    Where it lacks an input, it takes its average.
    """
    parts, terms = [], []
    for term, span in design.spans.items():
        part, block = design.to_raw.keep(span), design.blocks[term.block]
        constants = [_constant(design, *each) for each in needed_constants(block)]
        places = [own.start + (term.level or 0) for own in constants]
        if _is_centred(block):
            first = design.raw_starts[term.block]
            present = raw_means[constants[0]].sum() / raw_means[0] if block.flags else 1.0
            means = block.pooled_means(
                raw_means[first : first + block.count] / (present or 1.0), term.level
            )
            means = means if term.shared_means is None else term.shared_means
            part, term = _constrained(part, term, block, places[0], means, raw_gram)
        elif block.point:
            values = _at_point(block, term.level or 0)
            part, term = _constrained(part, term, block, places[0], values, raw_gram)
        elif block.field and _expresses(raw_gram, _unpenalised(design), places[0]):
            # A wide term has no column to drop, so it leaves its mean slope to the other term.
            means = (np.arange(term.count) < block.field.size) / block.field.size
            part, term = _constrained(part, term, block, places[0], means, raw_gram)
        if len(places) > 1:
            own, raw = np.array(places[:1]), np.flatnonzero(part.used(np.arange(part.size)))
            sums = part.among(raw).reduce(raw_gram.among(own, raw).T).T
            means = sums / (raw_gram.diagonal[own] + 1e-300)
            part = part.plus(slice(None), np.array(places), np.vstack([-means, means]))
        parts.append(part)
        terms.append(term)
    return replace(design, terms=tuple(terms), to_raw=ColumnMap.side_by_side(parts))


def _unpenalised(design: Design) -> np.ndarray:
    """Their raw columns, before any constraint."""
    return design.to_raw.own[np.concatenate([t.fixed_diagonal for t in design.terms]) == 0]


def _is_centred(block: Block) -> bool:
    """With a numeric `by`, a constant is a slope in that variable, which belongs to the term."""
    is_plain = (block.by is None or block.by_levels > 0) and not block.point
    return isinstance(block.source, Effect) and block.source.centred and is_plain


def needed_constants(block: Block) -> list[tuple[str | None, int, tuple[str, ...]]]:
    """The `by`, levels and flags of the blocks without a source that `centre` draws on.

    The first is 1 where the block acts. An effect that is not centred also needs one for all rows.
    """
    own = block.by, block.by_levels, block.flags
    if block.flags and not block.group_keys and not _is_centred(block):
        return [own, (block.by, block.by_levels, ())]
    return [own] if block.point or block.field or _is_centred(block) else []


def _constant(design: Design, by: str | None, levels: int, flags: tuple[str, ...]) -> slice:
    """Its raw columns."""
    blocks = enumerate(design.blocks)
    position = next(j for j, b in blocks if b.source is None and (b.by, b.flags) == (by, flags))
    return slice(design.raw_starts[position], design.raw_starts[position] + max(levels, 1))


def _at_point(block: Block, level: int) -> np.ndarray:
    """That level's raw columns."""
    columns = {key: np.zeros(1) for key in block.flags}
    if block.by is not None:
        columns[block.by] = np.array([level if block.by_levels else 1.0])
    columns |= {key: np.array([x]) for key, x in zip(block.keys, block.point, strict=True)}
    return block.dense(columns, 1, HOST)[0, block.each_copy[level].raw]


def _constrained(
    part: ColumnMap, term: Term, block: Block, constant: int, normal: np.ndarray, gram: Gram
) -> tuple[ColumnMap, Term]:
    """With normal'β = 0 where the basis spans the constant, and otherwise shifted by normal'β."""
    effect, is_null = block.effect(term.level), term.diagonals.sum(axis=0) == 0
    if effect.centred:
        if _expresses(gram, part.own[is_null], constant):
            return _using_up_null(part, term, normal, is_null)
        if not effect.penalises_constant or block.is_wide:
            return replace(part, sources=np.array([constant]), amounts=-normal[None, :]), term
    if np.linalg.norm(normal[is_null]) > _LEAST_LEVER * np.linalg.norm(normal):
        return _using_up_null(part, term, normal, is_null)
    return _conditioned(part, term, normal, ~is_null)


def _using_up_null(
    part: ColumnMap, term: Term, normal: np.ndarray, is_null: np.ndarray
) -> tuple[ColumnMap, Term]:
    # The constraint uses up one null direction; taking the nearest solution matches mgcv.
    null, lever = part.own[is_null], normal[is_null]
    amounts = lever[:, None] * (normal / -(lever @ lever))
    amounts[:, is_null] = completed_basis(lever[:, None])
    kept = np.arange(term.count) != is_null.argmax()
    own = np.where(is_null, -1, part.own)
    return ColumnMap(part.raw_size, own[kept], null, amounts[:, kept]), term.keep(kept)


def _conditioned(
    part: ColumnMap, term: Term, normal: np.ndarray, held: np.ndarray
) -> tuple[ColumnMap, Term]:
    """The prior given the constraint: a reflection, where the penalty is the identity.

    That is exact for one penalty. Of several it takes the sum, since their λ are not known yet.
    """
    roots = np.sqrt(term.diagonals.sum(axis=0)[held])
    mirror = normal[held] / roots
    if not mirror.any():  # an interaction can be zero there already
        return part, term
    pivot = np.abs(mirror).argmax()
    mirror[pivot] += np.copysign(np.linalg.norm(mirror), mirror[pivot])
    amounts = np.zeros((len(roots), term.count))
    amounts[:, held] = np.outer(mirror / roots, mirror * roots) * (-2 / (mirror @ mirror))
    kept = np.arange(term.count) != np.flatnonzero(held)[pivot]
    return replace(part, sources=part.own[held], amounts=amounts).keep(kept), term.keep(kept)


def _expresses(gram: Gram, columns: np.ndarray, target: int) -> bool:
    if not len(columns):
        return False
    sums = gram.among(columns, np.concatenate([columns, [target]]))
    values, vectors = symmetric_eigen(sums[:, :-1])
    parts = zip((sums[:, -1] @ vectors).tolist(), values.tolist(), strict=True)
    explained = sum(part * part / value for part, value in parts if value > 1e-14 * values[-1])
    return bool(explained > (1 - 1e-8) * gram.diagonal[target])


def information(to_raw: ColumnMap, raw_gram: Gram) -> np.ndarray:
    """The size of each column's sum of squares before cancellation, which sets its rounding."""
    raw = raw_gram.diagonal
    return np.where(to_raw.own >= 0, raw[to_raw.own], 0) + raw[to_raw.sources] @ to_raw.amounts**2


def drop_aliased(
    design: Design, gram: Gram, sizes: np.ndarray, row_count: int
) -> tuple[Design, np.ndarray, list[Overlap]]:
    """Drop each column that no penalty holds and that earlier such columns already express.

    Where curves by level overlap a common term, that would cost the last level its slope and make
    it the reference. Every level's slope is penalised instead, so each is a departure.
    """
    found = _overlaps(design, gram, sizes, row_count)
    if departures := _departures(design, found):
        design = penalise_null_spaces(design, departures)
        found = _overlaps(design, gram, sizes, row_count)
    kept = np.ones(design.size, bool)
    for overlap in found:
        kept[design.spans[overlap.term].start + overlap.dropped] = False
    if not found:
        return design, kept, []
    terms = tuple(term.keep(kept[span]) for term, span in design.spans.items())
    return replace(design, terms=terms, to_raw=design.to_raw.keep(kept)), kept, found


def _overlaps(design: Design, gram: Gram, sizes: np.ndarray, row_count: int) -> list[Overlap]:
    owners = np.repeat(np.arange(len(design.terms)), [term.count for term in design.terms])
    traces = np.bincount(owners, sizes)[owners]
    penalties = np.concatenate([term.fixed_diagonal for term in design.terms])
    loose = np.flatnonzero((penalties <= SMALLEST_PENALTY * traces) & ~gram.is_wide)
    roots = np.sqrt(np.maximum(sizes[loose], 1e-300))
    unit = (gram.among(loose, loose) + np.diag(penalties[loose])) / np.outer(roots, roots)
    tolerance = 1e-12 + 1e-16 * row_count
    lower = HOST.cholesky(unit) if len(loose) else unit
    if lower is not None and (np.diag(lower) ** 2 > 1e3 * tolerance).all():
        return []
    overlaps = []
    for owner, dropped, partners in _dependent(design, unit, owners[loose], tolerance):
        term = design.terms[owner]
        others = tuple(design.terms[other] for other in partners)
        overlaps.append(Overlap(term, loose[dropped] - design.spans[term].start, others))
    return overlaps


def _departures(design: Design, overlaps: Sequence[Overlap]) -> set[int]:
    """The blocks of curves by level whose sum over the levels overlaps another term."""
    found, reduced = set(), {overlap.term.block for overlap in overlaps}
    for overlap in overlaps:
        term = overlap.term
        if any(other.block == term.block and other is not term for other in overlap.others):
            found.add(term.block)
    # On axes that are warped differently, no column is an exact copy of others.
    # Without a curve for the first level, the others sum to no common one.
    complete = {term.block for term in design.terms if term.level == 0} - reduced
    common = [set(b.keys) for b in design.blocks if _is_plain_curve(b) and b.by is None]
    for position, block in enumerate(design.blocks):
        is_shared = any(keys >= set(block.keys) or keys <= set(block.keys) for keys in common)
        if is_shared and position in complete and _is_plain_curve(block):
            found.add(position)
    return found


def _is_plain_curve(block: Block) -> bool:
    """Whether it holds the main effects of its inputs, as s(), wav() and te() do."""
    source = block.source
    return isinstance(source, Effect) and source.centred and not isinstance(source, MappedEffect)


def _dependent(
    design: Design, unit: np.ndarray, owners: np.ndarray, tolerance: float
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A Cholesky factorisation, term by term, that passes over dependent columns.

    Curves by level come last, so that a common curve keeps its slope wherever it is written.
    """
    chosen, lower = np.empty(0, int), np.empty((0, 0))
    for owner in sorted(np.unique(owners), key=lambda j: design.terms[j].level is not None):
        own = np.flatnonzero(owners == owner)
        half = scipy.linalg.solve_triangular(lower, unit[np.ix_(chosen, own)], lower=True)
        rest = unit[np.ix_(own, own)] - half.T @ half
        # Among equals the earliest parametric column stays, as in R.
        bias = 1.0 if design.terms[owner].is_smooth else np.geomspace(1, 0.5, len(own))
        bias = np.broadcast_to(bias, len(own))
        factor, order, rank, _ = lapack.dpstrf(rest * np.outer(bias, bias), tolerance, lower=True)
        rank, order = rank * (np.diag(rest).max() > tolerance), order - 1
        corner = np.tril(factor[:rank, :rank]) / bias[order[:rank], None]
        above = np.zeros((len(chosen), rank))
        lower = np.block([[lower, above], [half.T[order[:rank]], corner]])
        chosen, dropped = np.r_[chosen, own[order[:rank]]], np.sort(own[order[rank:]])
        if len(dropped):
            weights = scipy.linalg.cho_solve((lower, True), unit[np.ix_(chosen, dropped)])
            yield owner, dropped, np.unique(owners[chosen[(abs(weights) > 1e-4).any(axis=1)]])


def penalise_null_spaces(design: Design, blocks: Container[int] | None = None) -> Design:
    """Give each effect one more penalty, on what the others leave free, so that it can vanish.

    With `blocks`, only the effects in those.
    """

    def selecting(term: Term) -> Term:
        null = ~term.diagonals.any(axis=0)
        if blocks is not None and term.block not in blocks:
            return term
        if not term.is_smooth or not null.any() or (len(term.sp) and not term.sp.any()):
            return term
        diagonals = np.vstack([term.diagonals, null])
        return replace(term, diagonals=diagonals, sp=np.r_[term.sp, np.nan], selects=True)

    return replace(design, terms=tuple(map(selecting, design.terms)))
