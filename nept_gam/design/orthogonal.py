"""Networks leave their main effects to the terms on the same inputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy.linalg

from nept_gam.data import Variable
from nept_gam.design.gram import Gram
from nept_gam.design.mixing import Mixing
from nept_gam.design.terms import Design, Term
from nept_gam.formula import Expression

_RICH_SIZE = 30  # columns; a projection on fewer picks up little by chance
_SMOOTHEST_SHAPES = 13  # of a richer term, which a network leaves to it in full


def origins_of(variables: Mapping[str, Variable]) -> dict[str, str]:
    """For each numeric function of one column, such as log(x) or poly(x, 2), that column's key."""
    return {
        key: Expression.column(name).key
        for key, variable in variables.items()
        if variable.levels is None and len(variable.expression.columns) == 1
        for name in variable.expression.columns
    }


def main_effects(design: Design, term: Term, origins: Mapping[str, str]) -> list[Term]:
    """The terms that `term` is made orthogonal to: those on no inputs but its own.

    Functions of its inputs count if they are in `origins`. Curves by the levels of another factor
    count through what they have in common, for which the first level's term stands.
    """
    if not term.is_smooth or not design.effect(term).orthogonal:
        return []
    block = design.blocks[term.block]

    def is_within(other: Term) -> bool:
        inner = design.blocks[other.block]
        if other.block == term.block or not other.count or not inner.keys or inner.is_wide:
            return False
        # Of two networks, the one with fewer inputs is the main effect. Equals share the work.
        is_network = other.is_smooth and design.effect(other).orthogonal
        if is_network and len(inner.keys) >= len(block.keys):
            return False
        same_rows = (inner.by, other.level) == (block.by, term.level)
        if block.by is not None and not block.by_levels and not same_rows:
            return False
        is_common = other.level == 0 and is_pooled(design, term, other)
        keys = inner.keys if same_rows or is_common else inner.all_keys
        return all(key in block.keys or origins.get(key) in block.keys for key in keys)

    return [other for other in design.terms if is_within(other)]


def is_pooled(design: Design, term: Term, other: Term) -> bool:
    """Whether `other` is a curve by a fixed factor that `term` does not know."""
    by = design.blocks[other.block].by
    return (
        other.level is not None
        and by not in design.blocks[term.block].all_keys
        and not design.blocks[other.block].group_keys
        and not any(by in block.group_keys for block in design.blocks)
        and any(each.keys == (by,) for each in design.parametric.terms)
    )


def _pooled(design: Design, term: Term) -> Mixing:
    """One curve for all the levels of the term's block. It does not depend on the level."""
    block, first = design.blocks[term.block], design.raw_starts[term.block]
    count = block.count // block.copies
    amounts = np.tile(np.eye(count), (block.copies, 1))
    sources = np.arange(first, first + block.count)
    return Mixing(design.mixing.raw_size, np.full(count, -1), sources, amounts)


def orthogonalise(
    design: Design, raw_gram: Gram, origins: Mapping[str, str], row_count: int
) -> Design:
    """Take from each network its projection on its main effects, under the prior weights."""
    for term in sorted(design.smooths, key=lambda term: len(design.blocks[term.block].keys)):
        if not (others := main_effects(design, term, origins)):
            continue
        others = [design.terms[0]] * design.has_intercept + others
        parts = [
            _pooled(design, other)
            if is_pooled(design, term, other)
            else design.mixing.keep(design.spans[other])
            for other in others
        ]
        counts = [part.size for part in parts]
        base, span = Mixing.side_by_side(parts), design.spans[term]
        against_raw = raw_gram.against(base).T
        gram = base.reduce(against_raw)
        # A trace of each penalty keeps the projection tame where there are no rows.
        ridge = np.concatenate([_relative_penalty(design, term, other) for other in others])
        roots = np.sqrt(np.maximum(np.diag(gram), 1e-300))
        typical = np.concatenate(
            [
                np.full(len(part), np.median(part))
                for part in np.split(roots**2, np.cumsum(counts)[:-1])
            ]
        )
        roots = np.sqrt(roots**2 + 1e-7 * typical * ridge)
        unit = gram / np.outer(roots, roots)
        np.fill_diagonal(unit, 1)
        right = design.mixing.keep(span).reduce(against_raw).T / roots[:, None]
        is_rich = [
            count > _RICH_SIZE and not design.blocks[other.block].group_keys
            for count, other in zip(counts, others, strict=True)
        ]
        roughness = np.repeat(is_rich, counts) * typical * ridge / roots**2
        if roughness.any():
            total = raw_gram.mixed(design.mixing.keep(span)).diagonal.sum()
            exact = int((roughness == 0).sum()) + _SMOOTHEST_SHAPES * sum(is_rich)
            amounts = _smoothed(unit, roughness, right, total, row_count, exact) / roots[:, None]
        else:
            amounts = scipy.linalg.pinvh(unit, rtol=1e-11) @ right / roots[:, None]
        raw = np.flatnonzero(base.used(np.arange(base.size)))
        design = replace(design, mixing=design.mixing.plus(span, raw, -base.lift(amounts)[raw]))
    return design


def _smoothed(
    gram: np.ndarray,
    penalty: np.ndarray,
    right: np.ndarray,
    total: float,
    row_count: int,
    exact: int,
) -> np.ndarray:
    """Penalised regressions of columns whose squares sum to `total`, with one λ chosen by GCV.

    On a rich basis a plain projection follows the chance pattern of the network's other inputs.
    The main effect would then have to be as rough as that pattern, and would fit the noise too.
    The `exact` smoothest directions are not shrunk.
    """
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-11 * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    costs, rotation = np.linalg.eigh(whitening.T * penalty @ whitening)
    basis = whitening @ rotation
    shares = basis.T @ right
    shrinkage = 1 / (1 + np.outer(np.geomspace(1e-8, 1e8, 65), costs.clip(0)))
    shrinkage[:, :exact] = 1
    misfit = np.maximum(total - (shrinkage * (2 - shrinkage)) @ (shares**2).sum(axis=1), 0)
    spare = np.maximum(row_count - shrinkage.sum(axis=1), 1e-3)
    best = shrinkage[np.argmin((misfit + 1e-10 * total) / spare**2)]
    return basis @ (best[:, None] * shares)


def _relative_penalty(design: Design, term: Term, other: Term) -> np.ndarray:
    diagonals = other.diagonals
    if is_pooled(design, term, other):
        span = design.raw_span(other)
        raw = design.effect(other).diagonal_form().diagonals
        diagonals = raw.reshape(len(raw), span.stop - span.start)
    relative = [row / np.median(row[row > 0]) for row in diagonals if row.any()]
    return np.sum(relative, axis=0) + np.zeros(diagonals.shape[1])
