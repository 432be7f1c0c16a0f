"""The scale part of a fitted location-scale model."""

from dataclasses import replace

from nept_gam.fitting.remarks import remarks
from nept_gam.formula import Formula
from nept_gam.inference.fitted import Fitted
from nept_gam.inference.posterior import Posterior
from nept_gam.spread.stages import Stage


def with_scale_part(fitted: Fitted, formula: Formula, stage: Stage, posterior: Posterior) -> Fitted:
    result = stage.result
    part = replace(
        fitted,
        formula=formula.text,
        response=f"sd({fitted.response})",
        response_keys=(),
        family=result.fit.family,
        offset_keys=tuple(each.key for each in formula.offsets),
        weights_name=None,
        usual_weight=1.0,
        design=result.design,
        posterior=posterior,
        converged=result.fit.converged,
        notes=(*remarks(result, stage.rows, formula.response), *stage.notes),
        series=None,
        scale_formula=None,
    )
    return replace(
        fitted,
        scale_part=part,
        converged=fitted.converged and part.converged,
        notes=(*fitted.notes, *(f"In scale_formula: {note}" for note in part.notes)),
    )
