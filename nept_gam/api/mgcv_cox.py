"""mgcv's spelling of a Cox model, in which the weights mark the events."""

from typing import Any

from nept_gam.errors import ArgumentError
from nept_gam.families.from_text import name_in
from nept_gam.formula import Expression
from nept_gam.formula.syntax import read_syntax


def with_surv(formula: Any, family: Any, weights: Any) -> tuple[Any, Any]:
    """The formula and the weights, with `time ~ …` or `cbind(time, stratum) ~ …` as Surv()."""
    if not (isinstance(family, str) and name_in(family) == "cox.ph" and isinstance(formula, str)):
        return formula, weights
    left, right = read_syntax(formula)
    if (left.kind, left.text) == ("call", "Surv"):
        return formula, weights
    if not isinstance(weights, str | None):
        raise ArgumentError(
            'With family="cox.ph" and no Surv(), weights= marks the events, and must name a '
            'column. Or add that column, and write Surv(time, event) ~ … with family="cox".'
        )
    parts = left.children if (left.kind, left.text) == ("call", "cbind") else ()
    time, *strata = (formula[part.start : part.end] for part in parts or [left])
    event = "" if weights is None else f", {Expression.column(weights).key}"
    terms = [formula[right.start : right.end], *(f"strata({each})" for each in strata)]
    return f"Surv({time}{event}) ~ {' + '.join(terms)}", None
