"""Names for the terms that are shown together, and for the values of their inputs."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from nept_gam.data import Variable
from nept_gam.design.terms import Term
from nept_gam.effects.mapped import MappedEffect
from nept_gam.model.fitted import Fitted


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


def input_value(variable: Variable, value: float, spread: float) -> str:
    """A coded value in the user's terms, to a precision that suits a range of `spread`."""
    if variable.levels is not None:
        return variable.levels[int(value)]
    if variable.kind == "numeric":
        digits = 4 + int(np.log10(max(abs(value) / (spread or np.inf), 1)))
        return (
            f"{value:,.0f}" if 1000 <= abs(value) < 1e15 and spread > 100 else f"{value:.{digits}g}"
        )
    time = variable.decode(np.array([round(value) if spread > 100 else value]))[0]
    return str(time.date() if variable.kind == "datetime" and spread > 30 * 86_400 else time)


def point_text(
    fitted: Fitted, point: Mapping[str, float], given: Mapping[str, Mapping[str, Any]]
) -> str:
    """As in `age = 50, sex = F`. An input such as log(x) is told by the values `given` for it."""
    shown: dict[str, str] = {}
    for key, value in point.items():
        variable = fitted.variable(key)
        own = {variable.expression.name: input_value(variable, value, variable.high - variable.low)}
        typed = given.get(key, {}).items()
        shown |= {n: f"{x:,.10g}" if _is_number(x) else str(x) for n, x in typed} or own
    return ", ".join(f"{name} = {value}" for name, value in shown.items())


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def sharing_inputs(fitted: Fitted, term: Term) -> list[str]:
    """Other terms that change with its columns. A network's part is already in a main effect."""
    design = fitted.design

    def columns(term: Term) -> set[str]:
        keys = design.blocks[term.block].keys
        return {name for key in keys for name in fitted.variable(key).expression.columns}

    others = (
        other
        for other in fitted.written_terms
        if other.block != term.block and columns(other) & columns(term)
        if not design.blocks[other.block].group_keys
        if not (other.is_smooth and isinstance(design.effect(other), MappedEffect))
    )
    return list(dict.fromkeys(shared_label(fitted, other) for other in others))
