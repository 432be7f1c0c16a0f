"""The fit of a family with several linear predictors.

Each is fitted in turn with the others held, which is where its effects adapt. One joint fit then
solves for all the coefficients and chooses all the λ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from nept_gam.backends.arrays import xp_of
from nept_gam.data.keys import RESPONSE, for_predictor, offset_key, predictor_key
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.families.conditional import Conditional
from nept_gam.families.joint import JointFamily
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate
from nept_gam.fitting.joint import JointFit, fit_jointly
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.solving import Settings, SolvedDesign, likelihood_on


@dataclass(frozen=True, eq=False)
class _WithPredictors:
    """Adds each η to the rows. One that has no fit yet is a constant, plus its offset."""

    sums: tuple[Linear | float, ...]

    def __call__(self, columns: Columns) -> Columns:
        y, found = columns[RESPONSE], dict(columns)
        for k, own in enumerate(self.sums):
            values = own(columns)[0] if isinstance(own, Linear) else xp_of(y).full(len(y), own)
            found[predictor_key(k)] = values + columns.get(offset_key(k), 0.0)
        return found


def fit_several(
    terms: Sequence[Terms], family: JointFamily, rows: TrainingRows, settings: Settings
) -> tuple[list[FormulaFit], JointFit]:
    """`terms` has an item for each predictor. Each part is reported with the others unknown."""
    source, every = rows.source, range(len(terms))
    levels = [source.mean(offset_key(k)) if offset_key(k) in source.keys else 0.0 for k in every]
    constants = tuple(own - level for own, level in zip(family.constants, levels, strict=True))
    family = replace(family, constants=constants)
    sums: list[Linear | float] = list(constants)
    starts: dict[int, SolvedDesign] = {}
    # Effects adapt a second time if a later predictor varies, since at first they saw a constant.
    is_varied = any(own.requests or len(own.parametric.terms) > 1 for own in terms[1:])
    for k in [*every, *(k for k in every if terms[k].adapts and (is_varied or family.pilot))]:
        if family.pilot and not starts:
            pilot = family.pilot().started(rows.columns[RESPONSE], None)
            starts[k] = estimate(terms[k], rows, replace(settings, family=pilot))
        else:
            held = _for(k, rows.changed(_WithPredictors(tuple(sums))))
            own = replace(settings, family=Conditional.of(family, k))
            starts[k] = estimate(terms[k], held, own)
        sums[k] = Linear.of(starts[k])
    with settings.progress.stage("fit"):
        joint = fit_jointly(list(starts.values()), family, source, settings)
        betas = [joint.estimates(k)[0] for k in every]
        sums = [replace(Linear.of(joint.starts[k]), beta=betas[k]) for k in every]
        fitted, parts = rows.changed(_WithPredictors(tuple(sums))), []
        for k in every:
            held, own = _for(k, fitted), replace(settings, family=Conditional.of(family, k))
            likelihood = likelihood_on(joint.starts[k].design, held.source, own)
            parts.append(FormulaFit(joint.marginal(k, own.family, likelihood), held))
    return parts, joint


def _for(predictor: int, rows: TrainingRows) -> TrainingRows:
    return rows.changed(partial(for_predictor, predictor=predictor))
