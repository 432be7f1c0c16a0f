"""From solved designs to the model that `fit` returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nept_gam.api.arguments import FitOptions
from nept_gam.api.cov_types import adjusted_alone, adjusted_together
from nept_gam.api.cox_model import model_of
from nept_gam.api.joint_model import JointModel
from nept_gam.api.model import Model
from nept_gam.api.reading import Observations, response_name
from nept_gam.data.keys import WEIGHTS
from nept_gam.design.training import Changes, Training, changed
from nept_gam.families import JointFamily
from nept_gam.fitting.estimation import FormulaFit
from nept_gam.fitting.joint import JointFit
from nept_gam.fitting.missing_values import with_missing_values
from nept_gam.fitting.moving import with_main_effects
from nept_gam.fitting.notes import fit_notes
from nept_gam.fitting.problem import Optimum
from nept_gam.fitting.solving import Settings, SolvedDesign
from nept_gam.formula import Formula
from nept_gam.inference import joint_statistics
from nept_gam.inference.statistics import fit_statistics
from nept_gam.model.domain_learning import with_domain
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint
from nept_gam.model.missing_noise import with_missing_noise
from nept_gam.model.posterior import Posterior
from nept_gam.model.recent import with_series
from nept_gam.model.summarising import summarise
from nept_gam.series.timeline import Timeline
from nept_gam.solvers.covariance import Covariance


def finished_model(
    formula: str,
    parts: Sequence[FormulaFit],
    observed: Observations,
    timeline: Timeline | None,
    options: FitOptions,
    settings: Settings,
) -> Model:
    """`parts` are the fit of the main formula and, in a location-scale model, that of the scale."""
    timer, main = settings.progress, observed.formulas[0]
    parts = as_reported(parts, settings)
    with timer.stage("covariance"):
        fitted = main_part(formula, parts[0], observed, options, settings)
        kept = observed.training.following(parts[0].rows)
        if timeline is not None:
            fitted = with_series(fitted, timeline, parts[0].result, kept.columns)
        fitted = adjusted_alone(fitted, parts[0], observed, options)
        if len(parts) > 1:
            fitted = _with_scale_part(fitted, parts[1], observed, options, settings)
            kept = replace(kept, scale_part=observed.training.following(parts[1].rows))
        fitted = with_missing_noise(fitted, parts[0].rows)
        fitted = with_domain(fitted, parts[0].rows, main.effects)
        if (again := observed.host_training) is not None:
            return model_of(
                fitted, partial(_host_training, again, [part.rows.changes for part in parts])
            )
        model = model_of(fitted, kept)
    if kept.fair is not None:
        # The files or the cluster may be gone by the time that a summary is asked for.
        with timer.stage("statistics"):
            for own, part in zip(model._parts, parts, strict=True):
                own.statistics = fit_statistics(own._fitted, part.rows.source)
    return model


def joint_model(
    parts: Sequence[FormulaFit],
    fit: JointFit,
    observed: Observations,
    timeline: Timeline | None,
    options: FitOptions,
    settings: Settings,
) -> JointModel:
    """`parts` has one for each of the family's predictors."""
    family, point = fit.optimum.family, fit.optimum.point
    assert isinstance(family, JointFamily)
    parts = as_reported(parts, settings)
    with settings.progress.stage("covariance"):
        fitteds = predictor_fits(parts, family, fit.optimum, observed, timeline, options, settings)
        fitteds, inverse = adjusted_together(
            fitteds, fit.optimum, whole_inverse(fit.optimum), fit.design.places, observed, options
        )
        for places, own in zip(fit.design.places, fitteds, strict=True):
            if (held := own.posterior.narrowing) is not None:
                root = np.zeros((len(inverse.inverse), held.shape[1]))
                root[places[: len(held)]] = held
                inverse = inverse.narrowed(root)
        doubt = fit.design.joined([own.posterior.doubt for own in fitteds])
        joint = Joint(family, inverse.inflated(1.0, doubt, None), point.log_determinant_ratio)
    return joined_model(fitteds, parts, joint, observed, settings)


def whole_inverse(optimum: Optimum) -> Covariance:
    point = optimum.point
    return point.criterion.system.covariance(
        point.factor, point.diagonal, point.scaled[:0], optimum.beta, {}
    )


def predictor_fits(
    parts: Sequence[FormulaFit],
    family: JointFamily,
    whole: Optimum,
    observed: Observations,
    timeline: Timeline | None,
    options: FitOptions,
    settings: Settings,
) -> Sequence[Fitted]:
    """The first has the notes of them all."""
    first = main_part(observed.formulas[0].text, parts[0], observed, options, settings)
    if timeline is not None:
        first = with_series(first, timeline, parts[0].result, observed.training.columns)
    fitteds = [first]
    for name, formula, part in list(zip(family.predictors, observed.formulas, parts, strict=True))[
        1:
    ]:
        own = _later_part(first, formula, part, settings)
        fitteds.append(replace(own, response=f"{name}({first.response})", series=first.series))
    notes = [
        f"In the formula for {name}: {note}" if k else note
        for k, (name, own) in enumerate(zip(family.predictors, fitteds, strict=True))
        for note in own.notes
        if not k or note not in first.notes
    ]
    info = first.fit_info | {"coefficients": len(whole.beta)}
    notes[:0] = observed.notes
    fitteds[0] = replace(first, notes=tuple(notes), converged=whole.converged, fit_info=info)
    return [replace(own, prefix=family.prefix(k)) for k, own in enumerate(fitteds)]


def joined_model(
    fitteds: Sequence[Fitted],
    parts: Sequence[FormulaFit],
    joint: Joint,
    observed: Observations,
    settings: Settings,
) -> JointModel:
    models, again = [], observed.host_training
    with settings.progress.stage("covariance"):
        for own, part, formula in zip(fitteds, parts, observed.formulas, strict=True):
            own = with_domain(own, part.rows, formula.effects)
            kept = again and partial(_host_training, again, [part.rows.changes])
            models.append(Model(own, kept or observed.training.following(part.rows)))
    model = JointModel(models, joint)
    if again is None and observed.training.fair is not None:
        with settings.progress.stage("statistics"):
            model.statistics = joint_statistics.fit_statistics(
                joint, model._fitteds, parts[0].rows.source
            )
    return model


def as_reported(parts: Sequence[FormulaFit], settings: Settings) -> Sequence[FormulaFit]:
    with settings.progress.stage("fit"):
        for move in (with_main_effects, with_missing_values):
            parts = [replace(part, result=move(part.result, part.rows)) for part in parts]
    return parts


def _host_training(coded: Callable[[], Training], changes: Sequence[Changes]) -> Training:
    """With the changes that the fit of each formula made to the rows."""
    frame = coded().frame
    main, *scale = (Training(replace(frame, columns=changed(frame.columns, c))) for c in changes)
    return replace(main, scale_part=scale[0]) if scale else main


def main_part(
    formula: str, part: FormulaFit, observed: Observations, options: FitOptions, settings: Settings
) -> Fitted:
    result, main, rows = part.result, observed.formulas[0], observed.rows
    return Fitted(
        formula=formula,
        response=response_name(main),
        response_keys=tuple(each.key for each in main.response),
        event=observed.event,
        family=result.optimum.family,
        method=options.method,
        select=bool(options.select),
        gamma=settings.gamma,
        schema=observed.schema,
        offset_keys=tuple(each.key for each in main.offsets),
        column_keys=observed.column_keys,
        weights_name=_column_name(options.weights),
        freq_weights_name=_column_name(options.freq_weights),
        usual_weight=rows.source.mean(WEIGHTS) if WEIGHTS in observed.training.columns else 1.0,
        design=result.design,
        posterior=_posterior(part, settings),
        rows=observed.counts,
        converged=result.optimum.converged,
        fit_info=_fit_info(result, settings),
        notes=(*fit_notes(result, rows, main.response), *part.notes),
        scale_formula=options.scale_formula,
        history=observed.history,
    )


def _with_scale_part(
    fitted: Fitted,
    part: FormulaFit,
    observed: Observations,
    options: FitOptions,
    settings: Settings,
) -> Fitted:
    formula = observed.formulas[1]
    scale = replace(
        _later_part(fitted, formula, part, settings),
        prefix="scale: ",
        response=f"sd({fitted.response})",
        weights_name=None,
        usual_weight=1.0,
    )
    scale = adjusted_alone(scale, part, observed, options)
    notes = (*fitted.notes, *(f"In scale_formula: {note}" for note in scale.notes))
    return replace(fitted, scale_part=with_domain(scale, part.rows, formula.effects), notes=notes)


def _later_part(first: Fitted, formula: Formula, part: FormulaFit, settings: Settings) -> Fitted:
    return replace(
        first,
        formula=formula.text,
        response_keys=(),
        family=part.result.optimum.family,
        offset_keys=tuple(each.key for each in formula.offsets),
        design=part.result.design,
        posterior=_posterior(part, settings),
        notes=(*fit_notes(part.result, part.rows, formula.response), *part.notes),
        series=None,
        scale_formula=None,
    )


def _posterior(part: FormulaFit, settings: Settings) -> Posterior:
    posterior = settings.backend.within_memory(lambda: summarise(part.result))
    if not part.intercept_error:
        return posterior
    return replace(posterior, shift_root=part.intercept_error * np.eye(len(posterior.beta), 1))


def _column_name(weights: Any) -> str | None:
    return weights if weights is None or isinstance(weights, str) else ""


def _fit_info(result: SolvedDesign, settings: Settings) -> dict[str, Any]:
    optimum = result.optimum
    factor = optimum.point.factor
    return {
        "solver": "cg" if settings.solver == "cg" or factor.is_stochastic else "direct",
        "stochastic": factor.has_estimated_variances,
        "device": settings.backend.name,
        "iterations": optimum.solver_iterations,
        "residual": optimum.residual,
        "pirls_steps": optimum.rounds,
        "smoothing_steps": optimum.newton_steps,
        "coefficients": result.design.size,
        "seconds": settings.progress.seconds,
    }
