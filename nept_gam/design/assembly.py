"""From learned effects to a design, before any constraint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nept_gam.data import Variable
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.constraints import needed_constants
from nept_gam.design.parametric import Parametric
from nept_gam.design.points import point_of
from nept_gam.design.requests import Request
from nept_gam.design.shared_ids import shared_means
from nept_gam.design.terms import Design, Term
from nept_gam.design.width import WidthRule, check_size, choose_wide
from nept_gam.effects.mapped import MappedEffect
from nept_gam.effects.markov_field import MarkovField
from nept_gam.errors import FormulaError


def assemble(
    parametric: Parametric,
    requests: Sequence[Request],
    variables: Mapping[str, Variable],
    row_count: int,
    rule: WidthRule,
) -> Design:
    """The design before any constraint. A large map is sparse if it can be a wide term."""
    tried = [_in_sparse_form(request) for request in requests]
    while True:
        design = _assembled(parametric, tried, variables, row_count, rule)
        blocks = [design.blocks[position] for position in design.effect_blocks]
        is_stuck = [block.field is not None and not block.is_wide for block in blocks]
        if not any(is_stuck):
            return design
        tried[is_stuck.index(True)] = requests[is_stuck.index(True)]


def _in_sparse_form(request: Request) -> Request:
    effect = request.effect
    return replace(request, effect=effect.sparse()) if isinstance(effect, MarkovField) else request


def _assembled(
    parametric: Parametric,
    requests: Sequence[Request],
    variables: Mapping[str, Variable],
    row_count: int,
    rule: WidthRule,
) -> Design:
    blocks, terms = [Block(None)], []
    for each in parametric.terms:
        if each.keys:
            blocks.append(Block(each, each.keys, _probe(each.keys, variables)))
        count, block = len(each.names), len(blocks) - 1
        sp = np.array(each.prior[:1])
        diagonals = np.outer(each.prior[1:], np.ones(count))
        terms.append(Term(each.label, block, None, count, diagonals, sp, False))
    for request in requests:
        point = point_of(request, requests, variables)
        block_terms, effect_block = _effect_terms(request, len(blocks), variables, point)
        if request.id is not None and sum(other.id == request.id for other in requests) > 1:
            means = shared_means(effect_block, request.inputs)
            block_terms = [replace(term, shared_means=means) for term in block_terms]
        terms += block_terms
        blocks.append(effect_block)
    size = sum(term.count for term in terms)
    if not size:
        raise FormulaError("The formula has no terms to fit. Write y ~ 1 for an intercept alone.")
    eligible = {t.block for t in terms if t.is_smooth and (t.fixed_diagonal > 0).all()}
    # The wide solvers take whole blocks, and by=ordered() leaves out the first level.
    eligible &= {term.block for term in terms if not term.level}
    for position in choose_wide(blocks, sorted(eligible), size, row_count, rule):
        blocks[position] = replace(blocks[position], is_wide=True)
    is_wide = np.repeat([blocks[t.block].is_wide for t in terms], [t.count for t in terms])
    terms.sort(key=lambda term: blocks[term.block].is_wide)
    largest = max(terms, key=lambda term: (not blocks[term.block].is_wide, term.count))
    check_size(int(size - is_wide.sum()), int(is_wide.sum()), largest.label)
    constants = dict.fromkeys(each for block in blocks for each in needed_constants(block))
    constants.pop((None, 0, ()), None)
    blocks += [Block(None, by=by, by_levels=levels, flags=flags) for by, levels, flags in constants]
    raw = ColumnMap.identity(sum(block.count for block in blocks))
    design = Design(tuple(blocks), tuple(terms), raw, parametric)
    own = np.concatenate([raw.own[design.raw_span(term)] for term in terms])
    return replace(design, to_raw=raw.keep(own))


def _effect_terms(
    request: Request, position: int, variables: Mapping[str, Variable], point: tuple[float, ...]
) -> tuple[list[Term], Block]:
    call, by = request.call, request.by
    try:
        form = request.effect.diagonal_form()
    except FormulaError as error:
        raise call.error(f"{call.label}: {error}") from None
    levels = () if by is None or by.levels is None else by.levels
    key = None if by is None else by.expression.key
    probe = _probe(request.keys, variables)
    block = Block(
        request.effect,
        request.keys,
        probe,
        form.rotation,
        key,
        len(levels),
        flags=request.flags,
        filler=request.filler,
        point=point,
    )
    groups = [variables[key].expression for key in block.group_keys]
    if any(each.operation == ":" for each in groups):
        factors = (each.arguments if each.operation == ":" else (each,) for each in groups)
        block = replace(block, crossed=tuple(part.key for own in factors for part in own))
    check_size(0, block.count, request.label)
    penalties = len(form.diagonals)
    if len(request.sp) not in (1, penalties):
        raise call.error(
            f"{call.label}: sp has {len(request.sp)} values, but the term has {penalties} "
            f"{'penalty' if penalties == 1 else 'penalties'}.",
            "sp",
        )
    sp, terms = np.full(penalties, request.sp), []
    for j, copy in enumerate(block.each_copy):
        own = block.effect(j).diagonal_form() if block.level_blocks else form
        count = copy.raw.stop - copy.raw.start
        suffix, level = (f"[{levels[j]}]", j) if levels else ("", None)
        unnamed = (request.unnamed + suffix) * (request.unnamed not in ("", request.label))
        diagonals = own.diagonals.reshape(penalties, count)
        given = request.label + suffix, position, level, count, diagonals, sp
        terms.append(Term(*given, is_smooth=True, id=request.id, unnamed=unnamed))
    if call.is_by_ordered and isinstance(request.effect, MappedEffect):
        raise call.error(f"{call.label} takes no by=ordered(). Give the factor as an input.", "by")
    if call.is_by_ordered and len(terms) == 1:
        raise call.error(f"{call.label}: by= has one level, so no differences.", "by")
    return terms[call.is_by_ordered :], block


def _probe(keys: Sequence[str], variables: Mapping[str, Variable]) -> tuple[np.ndarray, ...]:
    def lowest(variable: Variable) -> np.ndarray:
        if variable.levels is not None:
            return np.zeros(1, np.int64)
        return np.full((1, variable.width) if variable.width > 1 else 1, variable.low)

    return tuple(lowest(variables[key]) for key in keys)
