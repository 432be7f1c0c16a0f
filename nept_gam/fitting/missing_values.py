"""Move what a network makes of a missing input into that flag's own term.

So the reported value is the whole model's, as a main effect beside a network is: the mean change on
the link scale when that input alone goes missing. The fit is left as it is.
"""

from dataclasses import replace

import numpy as np

from nept_gam.data.missing import unflagged
from nept_gam.design.blocks import Block
from nept_gam.design.main_effects import is_network
from nept_gam.design.source import Columns
from nept_gam.design.terms import Addition, Design, Term
from nept_gam.design.training import TrainingRows
from nept_gam.fitting.solving import SolvedDesign

_ROWS = 2000  # their mean is off by about 2% of the spread of the input's effect


def with_missing_values(result: SolvedDesign, rows: TrainingRows) -> SolvedDesign:
    design, added = result.design, []
    for position in design.effect_blocks if design.flag_terms else ():
        block = design.blocks[position]
        flags = [key for key in block.keys if key in design.flag_terms]
        if is_network(block) and block.by is None and flags:
            network = next(term for term in design.smooths if term.block == position)
            added += _moves(design, network, flags, rows)
    design = replace(design, additions=(*design.additions, *added))
    return replace(result, design=design) if added else result


def _moves(design: Design, network: Term, flags: list[str], rows: TrainingRows) -> list[Addition]:
    columns, sample, added = design.fitted_columns(network), rows.sample(_ROWS), []
    to_raw = design.to_raw.keep(columns)

    def features(inputs: Columns) -> np.ndarray:
        return design.dense(to_raw, inputs, len(inputs[flags[0]]))

    given, gained = features(sample), np.zeros((len(design.parametric_columns), len(columns)))
    level = np.zeros((1, len(columns)))
    for flag in flags:
        term, present = design.flag_terms[flag], unflagged([flag], sample)
        block = design.blocks[term.block]
        # With a numeric `by`, the term is a slope and cannot hold a constant.
        if not present.any() or not all(rows.variables[key].levels for key in block.keys[1:]):
            continue
        without = {key: column[present] for key, column in sample.items()}
        without[flag] = np.ones(present.sum())
        for key, variable in rows.variables.items():
            if flag in variable.flags:
                without[key][:] = variable.filling
        change = features(without).mean(axis=0) - given[present].mean(axis=0)
        gained[design.spans[term]] = change
        added.append(Addition(network.block, block, columns, -np.tile(change, (block.count, 1))))
        level += change * (1 - present.mean())
    if added and design.has_intercept:  # so that what the network keeps is still centred
        gained[:1] -= level
        added.append(Addition(network.block, Block(None), columns, level))
    return [*added, Addition(0, None, columns, gained)] if added else []
