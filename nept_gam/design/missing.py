"""What each kind of term makes of a missing input.

A parametric term, a numeric `by` and a random slope are linear in it, so its average serves. Any
other effect takes its own average in those rows, except a network, to which the flag is an input.
On top of that, each flag has a lightly penalised term, which gives its rows a value of their own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nept_gam.data import Variable
from nept_gam.data.variable import flags_of
from nept_gam.effects.base import Effect
from nept_gam.effects.mapped import MappedEffect
from nept_gam.effects.roles import grouping, interacting
from nept_gam.formula import Formula


def takes_flags(effect: object) -> bool:
    """Whether it is a network, which goes on using its other inputs where one is unknown."""
    return isinstance(effect, MappedEffect) or interacting(effect).orthogonal


def silencing_flags(
    effect: Effect, keys: Sequence[str], by: str | None, variables: Mapping[str, Variable]
) -> tuple[str, ...]:
    """The flags of the rows in which the effect takes its average."""
    slopes = grouping(effect).slope_inputs
    own = [] if takes_flags(effect) else [key for j, key in enumerate(keys) if j not in slopes]
    return flags_of([*own, by] if by and variables[by].levels else own, variables)


def owner_of(
    flag: str, inputs: Sequence[Sequence[str]], variables: Mapping[str, Variable]
) -> int | None:
    """Among terms with these `inputs`, the first with the fewest of those that the flag marks."""
    plain = [{key for key in keys if not variables[key].is_flag} for keys in inputs]
    users = [j for j, keys in enumerate(plain) if flag in flags_of(keys, variables)]
    return min(users, key=lambda j: len(plain[j]), default=None)


def with_flag_terms(formula: Formula, variables: Mapping[str, Variable]) -> Formula:
    """With a term for the flag of each of its inputs, times any `by` of the term that owns it."""
    terms = [*formula.parametric, *(call.expressions for call in formula.effects)]
    inputs = [[part.key for part in term] for term in terms]
    bys = [None] * len(formula.parametric) + [call.by for call in formula.effects]
    added = []
    for key, flag in variables.items():
        if flag.is_flag and (owner := owner_of(key, inputs, variables)) is not None:
            by = bys[owner]
            is_plain = by is None or key in variables[by.key].flags
            added.append((flag.expression,) if by is None or is_plain else (flag.expression, by))
    return replace(formula, parametric=(*formula.parametric, *added))
