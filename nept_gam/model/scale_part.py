"""The scale part of a fitted location-scale model."""

from dataclasses import replace

from nept_gam.fitting.notes import fit_notes
from nept_gam.fitting.stages import Stage
from nept_gam.formula import Formula
from nept_gam.model.fitted import Fitted
from nept_gam.model.posterior import Posterior


def with_scale_part(fitted: Fitted, formula: Formula, stage: Stage, posterior: Posterior) -> Fitted:
    result = stage.result
    part = replace(
        fitted,
        formula=formula.text,
        response=f"sd({fitted.response})",
        response_keys=(),
        family=result.optimum.family,
        offset_keys=tuple(each.key for each in formula.offsets),
        weights_name=None,
        usual_weight=1.0,
        design=result.design,
        posterior=posterior,
        converged=result.optimum.converged,
        notes=(*fit_notes(result, stage.rows, formula.response), *stage.notes),
        series=None,
        scale_formula=None,
    )
    return replace(
        fitted,
        scale_part=part,
        converged=fitted.converged and part.converged,
        notes=(*fitted.notes, *(f"In scale_formula: {note}" for note in part.notes)),
    )
