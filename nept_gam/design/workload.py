"""How much work a fit is, for the choice of a device."""

from collections.abc import Sequence

from nept_gam.backends import HOST, Workload
from nept_gam.design.assembly import assemble
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.design.training import TrainingRows
from nept_gam.design.wide_products import factorisable_size
from nept_gam.design.width import WidthRule, pass_seconds
from nept_gam.effects.roles import tabulating

_FEW_COEFFICIENTS = 1000  # with no more, it matters little whether some are wide


def expected_workload(
    parametric: Parametric,
    requests: Sequence[Request],
    training: TrainingRows,
    rule: WidthRule,
    passes: int,
) -> Workload:
    local, dense = len(parametric.terms), 0
    coefficients = sum(len(term.names) for term in parametric.terms)
    for request in requests:
        effect = request.effect
        rows = effect.rows([source.distinct[:1] for source in request.inputs], HOST)
        copies = len(request.by.levels) if request.by and request.by.levels else 1
        coefficients += copies * (rows.size if effect.table is None else effect.table.shape[1])
        if rows.start is None:
            dense += rows.size
        else:
            local += len(rows.offsets)
    wide = []
    if coefficients > _FEW_COEFFICIENTS:
        design = assemble(parametric, requests, training.variables, training.count, rule)
        wide = [block for block in design.blocks if block.is_wide]
    dense -= sum(block.pattern.size for block in wide if block.pattern.start is None)
    iterating, wide_count = pass_seconds(wide, coefficients), sum(block.count for block in wide)
    operations = sum(tabulating(request.effect).row_operations for request in requests)
    return Workload(
        local,
        dense,
        operations,
        passes,
        coefficients - wide_count,
        wide_count,
        iterating,
        factorisable_size(wide),
    )
