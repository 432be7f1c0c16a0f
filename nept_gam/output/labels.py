"""Names for the terms that are shown together."""

from collections.abc import Iterable

from nept_gam.design.terms import Term
from nept_gam.inference.fitted import Fitted


def level_name(fitted: Fitted, term: Term) -> str:
    """The term's `by` level, or nothing."""
    by = fitted.design.blocks[term.block].by
    if by is None or term.level is None:
        return ""
    return (fitted.variable(by).levels or ())[term.level]


def shared_label(fitted: Fitted, term: Term) -> str:
    """`s(x):g` for `s(x):g[a]`."""
    if term.level is None:
        return term.label
    return term.label.removesuffix(f"[{level_name(fitted, term)}]")


def together(terms: Iterable[Term]) -> list[list[Term]]:
    """The terms in their order, with an effect's `by` levels in one list, and no intercept."""
    groups: dict[int, list[Term]] = {}
    for term in terms:
        if term.block:
            groups.setdefault(term.block, []).append(term)
    return list(groups.values())
