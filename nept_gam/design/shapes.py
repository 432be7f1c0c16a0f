"""The inequalities that hold terms to their shapes, and the formulas in which they can."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nept_gam.data import Variable
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request, extrapolation_rule
from nept_gam.design.terms import Design, Term
from nept_gam.effects.roles import grouping, shaped
from nept_gam.effects.shape import Shape
from nept_gam.formula.lags import reads

_ROUNDING = 1e-12  # of an inequality's largest entry; a line's curvature is no more


class TermShape(NamedTuple):
    """inequalities @ β[span] ≥ 0, where the effect's own coefficients are to_effect @ β[span]."""

    span: slice
    inequalities: np.ndarray
    to_effect: np.ndarray


def shaped_terms(design: Design) -> list[Term]:
    return [term for term in design.terms if shaped(design.blocks[term.block].source).input_shapes]


def term_shapes(design: Design) -> list[TermShape]:
    """For each term that has something to hold."""
    found = []
    for term in shaped_terms(design):
        span, rotation = design.spans[term], design.blocks[term.block].rotation
        to_effect = design.to_raw.keep(span).sparse()[design.raw_span(term)].toarray()
        to_effect = to_effect if rotation is None else rotation @ to_effect
        own = shaped(design.effect(term)).inequalities
        rows = own @ to_effect
        rows[np.abs(rows) <= _ROUNDING * np.abs(own).max(axis=1, keepdims=True)] = 0
        if rows.any():
            found.append(TermShape(span, rows[rows.any(axis=1)], to_effect))
    return found


def check_shapes(
    parametric: Parametric, requests: Sequence[Request], variables: Mapping[str, Variable]
) -> None:
    """Refuse a formula whose predictions could lack a shape that one of its terms has."""
    for request in requests:
        for position, shape in shaped(request.effect).input_shapes.items():
            _check_rule(request, shape)
            key = request.keys[position]
            own = variables[key].expression
            others = [
                (label, *each)
                for label, other in _unsafe_inputs(request, key, shape, parametric, requests)
                if not variables[other].is_flag
                for each in reads(variables[other].expression)
            ]
            readers = [
                [
                    label
                    for label, name, a, b in others
                    if name == column and a <= first <= last <= b
                ]
                for column, first, last in reads(own)
            ]
            # While one of its columns is its own, the input can move with all else held still.
            if readers and all(readers):
                other = readers[0][0]
                remedy = "Remove that term" if other != request.label else "Use it only once"
                raise request.call.error(
                    f"{request.label} is to be {shape} in {own.name}, but {other} also changes "
                    f"with {reads(own)[0][0]!r}, and could undo that. {remedy}, or the shape. For "
                    "an interaction, put the shape on one term with by=, or on a margin of te()."
                )


def _check_rule(request: Request, shape: Shape) -> None:
    rule = extrapolation_rule(request.call)
    if rule == "constant" and shape.bend:
        raise request.call.error(
            f"{request.label}: a curve that is held constant beyond the data does not stay "
            f"{shape}. Leave out extrapolate=, and it levels off wherever it can.",
            "extrapolate",
        )
    if rule == "linear" and len(shaped(request.effect).input_shapes) > 1:
        raise request.call.error(
            f"{request.label}: tangents along one input would cross, and lose the shape along "
            "the other. Leave out extrapolate=.",
            "extrapolate",
        )


def _unsafe_inputs(
    request: Request, key: str, shape: Shape, parametric: Parametric, requests: Sequence[Request]
) -> Iterator[tuple[str, str]]:
    """Every input of every term, with its label, but for the uses of `key` that keep the shape.

    Those are lines, if only the curvature has a sign, and curves of the same shape.
    """
    for term in parametric.terms:
        yield from ((term.label, own) for own in term.keys if own != key or shape.slope)
    for other in requests:
        lines = () if shape.slope else grouping(other.effect).slope_inputs
        is_alike = other is request or _add_up(request, other)
        for position, own in enumerate(other.keys):
            if own != key or not (is_alike or position in lines):
                yield other.label, own
        if other.by is not None:
            by = other.by.expression.key
            if by != key or shape.slope or key in other.keys:
                yield other.label, by


def _add_up(one: Request, other: Request) -> bool:
    """Whether they are curves of one shape, for different rows or with multiples of one sign."""
    is_same = (
        one.keys == other.keys
        and shaped(one.effect).input_shapes == shaped(other.effect).input_shapes
    )
    is_positive = all(
        each.by is None or each.by.levels or each.by.low >= 0 for each in (one, other)
    )
    return is_same and is_positive and len(one.keys) == 1 and one.by is not other.by
