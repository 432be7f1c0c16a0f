"""lme4's random terms, such as `(1 | a/b)` and `(x | g)`, as calls of the effect `BAR`."""

from collections.abc import Iterator, Sequence

from nept_gam.formula.calls import Call
from nept_gam.formula.expression import Expression
from nept_gam.formula.literals import Options
from nept_gam.formula.syntax import Node

BAR = "|"

Product = tuple[Expression, ...]
"""A term of the left side, which is empty for the intercept, or the factors of one grouping."""


def bar_calls(
    text: str, node: Node, left: Sequence[Product], groupings: Sequence[Product]
) -> Iterator[Call]:
    """One for each grouping. With two bars, each term of the `left` side has its own."""
    for factors in groupings:
        group = Expression.crossing(factors)
        for terms in [[term] for term in left] if node.kind == "bars" else [left]:
            inputs = list(dict.fromkeys(part for term in terms for part in term))
            shown = [":".join(part.name for part in term) for term in terms if term]
            shown = (shown or ["1"]) if () in terms else ["0", *shown]
            yield Call(
                BAR,
                (*inputs, group),
                None,
                Options(terms=tuple(tuple(map(inputs.index, term)) for term in terms)),
                text,
                (node.start, node.end),
                {},
                written=f"({' + '.join(shown)} | {group.name})",
            )


def group_of(call: Call) -> Expression:
    return call.expressions[-1]
