"""Curves by level that are departures from a term which the levels have in common."""

import numpy as np

from nept_gam.design.terms import Design, Term

_LEANING = 6.0  # in log λ: stiff, but not yet on the flat tail where Newton's steps are blind


def is_departure(design: Design, term: Term, select: bool) -> bool:
    """Without `select`, only a departure has a penalty on its slope."""
    return term.level is not None and (
        (term.selects and not select) or bool(common_terms(design, term))
    )


def common_terms(design: Design, term: Term) -> list[Term]:
    """The effects with no `by` on the same inputs as `term`."""
    blocks, keys = design.blocks, set(design.blocks[term.block].keys)
    plain = (each for each in design.terms if each.is_smooth and blocks[each.block].by is None)
    return [each for each in plain if set(blocks[each.block].keys) == keys]


def leanings(design: Design, select: bool) -> np.ndarray:
    """For each penalty, how far above the usual log λ its search starts.

    Every level could draw the common curve for itself, and the criterion has a poorer minimum
    there. So the departures start stiff, and the common terms' slopes start free.
    """
    found = {term: np.zeros(len(term.sp)) for term in design.terms}
    for term in design.terms:
        if term.selects and is_departure(design, term, select):
            found[term] += _LEANING
            for common in common_terms(design, term):
                found[common][len(common.sp) - common.selects :] = -_LEANING
    return np.concatenate(list(found.values()))
