"""No name that a formula gives may be mistaken for another term or coefficient."""

import re
from collections.abc import Sequence

from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.errors import FormulaError
from nept_gam.formula import Formula

_SUFFIX = re.compile(r"|\[.*\]|\.\d+")  # of a level, a penalty or a coefficient


def check_names(formula: Formula, parametric: Parametric, requests: Sequence[Request]) -> None:
    names = [*formula.titles.values(), *(call.title for call in formula.effects if call.title)]
    if not names:
        return
    labels = [each.label for each in parametric.terms] + [each.label for each in requests]
    for label in (label for label in labels if any(name in label for name in names)):
        if len(alike := [other for other in labels if _are_alike(label, other)]) > 1:
            alike.remove(label)
            clash = f"Two terms would be labelled {label!r}"
            if alike[0] != label:
                clash = f"The labels {label!r} and {alike[0]!r} could be taken for each other"
            raise FormulaError(f"{clash}. Give one of them another name=.")
    for term in parametric.terms:
        if term.label in names and len(set(term.names)) < len(term.names):
            raise FormulaError(
                f"Two coefficients of {term.label!r} would have one name. Add the terms of lower "
                'order, or name each variable, as in C(g, name="…").'
            )


def _are_alike(a: str, b: str) -> bool:
    """Labels are also looked up without their spaces."""
    short, long = sorted((a.replace(" ", ""), b.replace(" ", "")), key=len)
    return long.startswith(short) and bool(_SUFFIX.fullmatch(long, len(short)))
