"""Which terms hold the main effects of a network's inputs.

A network here is any effect that is `orthogonal`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nept_gam.data import Variable
from nept_gam.design.blocks import Block
from nept_gam.design.terms import Design, Term
from nept_gam.effects.base import Effect
from nept_gam.effects.roles import grouping, interacting, periodic

MOST_MOVED_COLUMNS = 1024  # each is a dense row of every map that draws the term
FEWEST_NODES = 5  # of a number in a surface; fewer could not follow a bend


@dataclass(frozen=True)
class Share:
    """Some inputs of a network, and the terms that take its partial dependence on them."""

    origins: tuple[str, ...]
    parametric: tuple[Block, ...]
    smooth: int | None  # a position among the blocks


def is_network(block: Block) -> bool:
    return interacting(block.source).orthogonal


def main_effects(design: Design, term: Term) -> list[Term]:
    """The terms on no inputs but those of `term`, if that is a network."""
    block = design.blocks[term.block]

    def is_within(other: Term) -> bool:
        inner = design.blocks[other.block]
        if other.block == term.block or not other.count or not inner.keys or inner.is_wide:
            return False
        if is_network(inner) and len(inner.keys) >= len(block.keys):
            return False
        same_rows = (inner.by, other.level) == (block.by, term.level)
        if block.by is not None and not block.by_levels and not same_rows:
            return False
        return set(inner.keys if same_rows else inner.all_keys) <= set(block.keys)

    return list(filter(is_within, design.terms)) if is_network(block) else []


def origin(variable: Variable) -> str:
    """What is changed when the variable is: its column, as x for log(x), if it has only one."""
    names = variable.expression.columns
    return names[0] if len(names) == 1 else variable.expression.key


def slope_keys(block: Block) -> tuple[str, ...]:
    """The numbers to which an effect is proportional: a numeric `by`, or those of random slopes."""
    own = tuple(sorted(block.keys[j] for j in grouping(block.source).slope_inputs))
    return own if block.by is None or block.by_levels else (*own, block.by)


def shared_keys(
    network: Block, other: Block, variables: Mapping[str, Variable]
) -> dict[str, list[str]]:
    """By origin, the keys of `other` that change with an input of the network."""
    shared: dict[str, list[str]] = {}
    inputs = [key for key in network.all_keys if not variables[key].is_flag]
    if any(variables[key].is_flag for key in other.keys) and not is_network(other):
        return shared  # a flag's own term takes its part apart from the others
    for key in (key for key in other.all_keys if not variables[key].is_flag):
        variable = variables[key]
        own = [k for k in inputs if origin(variables[k]) == origin(variable)]
        are_numbers = bool(own) and not any(variables[k].levels for k in own)
        expression = variable.expression
        labels_it = expression.operation == "C" and other.all_keys == (key,)
        labels_it &= [part.key for part in expression.arguments] == own
        if own == [key] or (are_numbers and (variable.levels is None or labels_it)):
            shared.setdefault(origin(variable), []).append(key)
    return shared


def shares(blocks: Sequence[Block], giver: int, variables: Mapping[str, Variable]) -> list[Share]:
    """What the network `blocks[giver]` hands over, with the sets of most inputs first.

    A term takes the inputs that it has in common with the network. One that has other inputs too
    comes after any term on the common inputs alone.
    """
    network = blocks[giver]
    order = list(dict.fromkeys(origin(variables[key]) for key in network.all_keys))
    required = {origin(variables[key]) for key in slope_keys(network)}
    exact: dict[tuple[str, ...], list[int]] = {}
    others: dict[tuple[str, ...], list[int]] = {}
    for position, block in enumerate(blocks):
        shared = shared_keys(network, block, variables) if position != giver else {}
        if not _can_take(network, block, shared, variables):
            continue
        slopes = slope_keys(block) if isinstance(block.source, Effect) else block.keys
        if not required <= shared.keys() & {origin(variables[key]) for key in slopes}:
            continue
        levels = [variables[keys[0]].levels for keys in shared.values()]
        sizes = [len(each) if each else FEWEST_NODES for each in levels]
        varies = all(variables[k[0]].low < variables[k[0]].high for k in shared.values())
        if varies and math.prod(sizes) <= MOST_MOVED_COLUMNS:
            is_exact = sum(map(len, shared.values())) == sum(
                not variables[k].is_flag for k in block.all_keys
            )
            origins = tuple(name for name in order if name in shared)
            (exact if is_exact else others).setdefault(origins, []).append(position)
    if network.by is not None and network.by_levels:
        # Each level's network is centred over all the rows, so it has no main effect of `by`.
        for takers_by_origins in (exact, others):
            takers_by_origins.pop((origin(variables[network.by]),), None)
    found = []
    for origins, takers in (others | exact).items():
        smooths = [j for j in takers if isinstance(blocks[j].source, Effect)]
        parametric = tuple(blocks[j] for j in takers if j not in smooths)
        smooths.sort(key=lambda j: _reluctance(blocks[j]))
        found.append(Share(origins, parametric, smooths[0] if smooths else None))
    return sorted(found, key=lambda share: -len(share.origins))


def _reluctance(block: Block) -> tuple[bool, ...]:
    """A plain curve is a better home than a cycle, a random group or another network."""
    return is_network(block), bool(block.group_keys), bool(periodic(block.source).periodic_inputs)


def _can_take(
    network: Block, block: Block, shared: dict[str, list[str]], variables: Mapping[str, Variable]
) -> bool:
    """A term that is proportional to some other number cannot hold a function of these alone."""
    unshared = set(block.all_keys).difference(*shared.values())
    if not shared:
        return False
    if not isinstance(block.source, Effect):
        return all(variables[key].levels for key in unshared)
    if is_network(block) and not set(block.all_keys) < set(network.all_keys):
        return False
    return not unshared & set(slope_keys(block))
