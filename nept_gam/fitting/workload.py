"""How much work a fit is, for the choice of a device."""

from nept_gam.backends import HOST, Workload
from nept_gam.design.assembly import assemble
from nept_gam.design.training import TrainingRows
from nept_gam.design.width import pass_seconds
from nept_gam.effects.roles import tabulating
from nept_gam.fitting.estimation import Terms
from nept_gam.fitting.solving import Settings

_PIRLS_PASSES = 8  # usual, with those for the weights' slopes
_FEW_COEFFICIENTS = 1000  # with no more, it matters little whether some are wide


def expected_workload(terms: Terms, training: TrainingRows, settings: Settings) -> Workload:
    parametric, requests = terms.parametric, terms.requests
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
        design = assemble(
            parametric, requests, training.variables, training.count, settings.width_rule
        )
        wide = [block for block in design.blocks if block.is_wide]
    dense -= sum(block.pattern.size for block in wide if block.pattern.start is None)
    iterating, wide_count = pass_seconds(wide, coefficients), sum(block.count for block in wide)
    passes = (1 if settings.family.is_linear else _PIRLS_PASSES) + terms.adapts
    operations = sum(tabulating(request.effect).row_operations for request in requests)
    return Workload(
        local, dense, operations, passes, coefficients - wide_count, wide_count, iterating
    )
