"""`fit`: from a formula and a table to a model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nept_gam.api.model import Model
from nept_gam.api.scale_request import check_spread, fit_stages, joined, parse_scale
from nept_gam.api.series_request import SeriesRequest
from nept_gam.api.weighting import as_repeated, as_sampled, check_frequencies
from nept_gam.backends import check_device, choose_backend, choose_device, single_blas_thread
from nept_gam.data import DataTable, Frame, RowCounts, Schema, learn_schema, read_table
from nept_gam.data.keys import COPIES, OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import learn_requests, read_ids_as_groups
from nept_gam.design.training import Training, TrainingRows
from nept_gam.effects.registry import effect_names
from nept_gam.errors import ArgumentError, DataError, check_choice, warn
from nept_gam.families import Family, resolve_family
from nept_gam.fitting.moving import with_main_effects
from nept_gam.fitting.notes import fit_notes
from nept_gam.fitting.solving import Settings, SolvedDesign, wide_solver
from nept_gam.fitting.stages import Terms
from nept_gam.fitting.workload import expected_workload
from nept_gam.formula import Call, Expression, Formula, parse_formula
from nept_gam.inference.statistics import fit_statistics
from nept_gam.model.domain_learning import with_domain
from nept_gam.model.fitted import Fitted
from nept_gam.model.lasting import with_lasting_effects
from nept_gam.model.recent import fitted_series
from nept_gam.model.scale_part import with_scale_part
from nept_gam.model.summarising import summarise
from nept_gam.progress import Progress
from nept_gam.sources import read_parts
from nept_gam.sources.coded import Coder
from nept_gam.sources.parts import Parts
from nept_gam.sources.sample import sample_rows
from nept_gam.sources.survey import survey


@single_blas_thread()
def fit(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    weights: Any = None,
    freq_weights: Any = None,
    method: str = "reml",
    select: bool = False,
    missing: str = "drop",
    solver: str = "auto",
    device: str = "auto",
    progress: bool | str = "auto",
    scale_formula: str | None = None,
    time: str | None = None,
    groups: str | None = None,
    ar: Any = None,
) -> Model:
    """Fit a generalized additive model.

    Args:
        formula: Such as `"y ~ s(x1) + wav(x2) + nn(x3, x4) + g"`. It is never run as Python.
        data: A pandas or polars frame, an Arrow table, a dict of columns, the path of a
            Parquet file or folder, or a Dask frame.
        family: A name, an object from `nept_gam.families`, or a statsmodels family.
        weights: Each row's precision, such as its exposure or its number of trials, as a column
            name or an array. Rows of weight zero are left out.
        freq_weights: How often each row occurs, given likewise. The fit is that of the table
            with its rows repeated.
        method: How λ is chosen: "reml", "ml" or "gcv".
        select: Whether to penalise each effect's null space too, so that it can vanish.
        missing: "drop" rows with a missing value, with a warning, or "raise" an error.
        solver: "direct", "cg" (conjugate gradients) or "auto".
        device: "cpu", "cuda" or "auto".
        progress: Whether to show a bar. "auto" does after two seconds, in a terminal or notebook.
        scale_formula: Such as `"~ s(hour)"`: a model for the logarithm of a Gaussian response's
            standard deviation. For a quantile, the terms that the spread may depend on.
        time: The column of dates or numbers that orders the rows. Its step is inferred.
        groups: The column that tells several series apart.
        ar: Lags, in steps, at which Gaussian errors are autoregressive: `[1, 48]`, `2` for
            `[1, 2]`, or `{1: 0.6, 48: None}` to fix some coefficients.
    """
    family = resolve_family(family)
    method = method.lower() if isinstance(method, str) else method
    _check_arguments(family, method, select, solver, device)
    check_spread(scale_formula, family, method, ar)
    check_frequencies(freq_weights, time)
    if in_time := SeriesRequest.of(time, groups, ar):
        in_time.check_model(family, method)
    with Progress(progress) as timer:
        with timer.stage("data"):
            table = _open(data, in_time, timer)
            reserved = [
                name for name in (weights, freq_weights, time, groups) if isinstance(name, str)
            ]
            reserved += table.lost_names if isinstance(table, Parts) else ()
            parsed = parse_formula(formula, table.names, effect_names(), reserved)
            parsed = replace(parsed, effects=tuple(read_ids_as_groups(parsed.effects, table)))
            scale = parse_scale(scale_formula, parsed, table, reserved)
            both = joined(parsed, scale)
            expressions, column_keys = _expressions(both, table, in_time)
            options = {"weights": weights, "freq_weights": freq_weights, "missing": missing}
            rows, training, counts, event = _read(
                parsed, both.effects, expressions, table, family, options
            )
            rows, counts = as_repeated(rows, counts)
            rows, family = as_sampled(rows, family, [part.key for part in parsed.response])
            schema, frame = Schema(dict(rows.variables)), training.frame
            _check_numeric(schema, scale.offsets if scale else (), "The offset", ("numeric",))
            family = family.started(rows.columns[RESPONSE], rows.columns.get(WEIGHTS))
            timeline, errors = in_time.arrange(schema, frame) if in_time else (None, None)
        with timer.stage("bases"):
            requests = learn_requests(parsed.effects, rows)
            parametric = Parametric.learn(
                parsed.parametric, parsed.intercept, schema.variables, rows.columns
            )
            if device == "auto" and isinstance(table, Parts) and not table.is_local:
                device = "cpu"  # a GPU here says nothing of the workers
            if device == "auto":
                wide = wide_solver(solver, method, errors)
                work = expected_workload(parametric, requests, rows, family, wide)
                device = choose_device(work, rows.source.count)
        backend = choose_backend(device, rows.source.count)
        settings = Settings(family, method, select, solver, backend, timer, errors)
        terms = Terms(parametric, requests)
        stages = backend.within_memory(lambda: fit_stages(parsed, scale, terms, rows, settings))
        with timer.stage("fit"):
            stages = tuple(replace(s, result=with_main_effects(s.result, s.rows)) for s in stages)
        result = stages[0].result
        with timer.stage("covariance"):
            posteriors = backend.within_memory(lambda: [summarise(s.result) for s in stages])
            if errors is not None:
                posteriors[0] = with_lasting_effects(posteriors[0], result, errors)
        fitted = Fitted(
            formula=formula,
            response=_response_name(parsed),
            response_keys=tuple(part.key for part in parsed.response),
            event=event,
            family=result.optimum.family,
            method=method,
            select=bool(select),
            schema=schema,
            offset_keys=tuple(part.key for part in parsed.offsets),
            column_keys=column_keys,
            weights_name=_column_name(weights),
            freq_weights_name=_column_name(freq_weights),
            usual_weight=rows.source.mean(WEIGHTS) if WEIGHTS in frame.columns else 1.0,
            design=result.design,
            posterior=posteriors[0],
            rows=counts,
            converged=result.optimum.converged,
            fit_info=_fit_info(result, solver, timer),
            notes=tuple(fit_notes(result, rows, parsed.response)),
            series=fitted_series(timeline, result, frame.columns) if timeline else None,
            scale_formula=scale_formula,
        )
        kept = training.following(stages[0].rows)
        if scale is not None and len(stages) > 1:
            fitted = with_scale_part(fitted, scale, stages[1], posteriors[1])
            kept = replace(kept, scale_part=training.following(stages[1].rows))
        with timer.stage("covariance"):
            fitted = with_domain(fitted, stages[0].rows, parsed.effects)
            if scale is not None and fitted.scale_part is not None:
                scale_part = with_domain(fitted.scale_part, stages[1].rows, scale.effects)
                fitted = replace(fitted, scale_part=scale_part)
        model = Model(fitted, kept)
        if training.fair is not None:
            # The files or the cluster may be gone by the time that a summary is asked for.
            with timer.stage("statistics"):
                for part, stage in zip(model._parts, stages, strict=True):
                    part.statistics = fit_statistics(part._fitted, stage.rows.source)
    for note in fitted.notes:
        warn(note)
    return model


def _check_arguments(family: Family, method: str, select: bool, solver: str, device: str) -> None:
    check_choice("method", method, ("reml", "ml", "gcv"))
    check_choice("solver", solver, ("auto", "direct", "cg"))
    check_device(device)
    if not isinstance(select, bool | np.bool_):
        raise ArgumentError(f"select must be True or False, not {select!r}.")
    if method == "gcv" and len(family.started(np.array([0.25, 0.5]), None).free_parameters):
        raise ArgumentError(
            f'method="gcv" cannot estimate the extra parameter of the {family.name} family. '
            'Use "reml" or "ml", or fix the parameter.'
        )


def _open(data: Any, in_time: SeriesRequest | None, timer: Progress) -> DataTable | Parts:
    if (parts := read_parts(data)) is None:
        return read_table(data)
    if in_time:
        raise ArgumentError(
            "time=, groups= and ar= need the rows in memory, to put them in order. Read the "
            "columns first, with pandas.read_parquet() or the Dask frame's .compute()."
        )
    parts.progress = timer
    return parts


def _expressions(
    formula: Formula, table: DataTable | Parts, in_time: SeriesRequest | None
) -> tuple[list[Expression], dict[str, str]]:
    """The predictors, and for each data column the key of one that holds it."""
    used: list[Expression] = [part for term in formula.parametric for part in term]
    used += [part for call in formula.effects for part in call.expressions] + [*formula.offsets]
    holders = {}
    for name in dict.fromkeys(name for part in used for name in part.columns):
        plain = Expression.column(name)
        factors = [part for part in used if part.operation == "C" and part.arguments[0] == plain]
        if plain not in used and (factors or table.kind(plain) in ("factor", "digits")):
            plain = factors[0] if factors else plain.as_factor()
        holders[name] = plain
    expressions = [*used, *holders.values(), *(in_time.expressions if in_time else ())]
    return expressions, {name: holder.key for name, holder in holders.items()}


def _read(
    formula: Formula,
    effects: Sequence[Call],
    expressions: list[Expression],
    table: DataTable | Parts,
    family: Family,
    options: dict[str, Any],
) -> tuple[TrainingRows, Training, RowCounts, str | None]:
    """The rows to fit, those that the model keeps, their counts, and a binary response's event."""
    options = options | {"response": formula.response}
    if isinstance(table, Parts):
        schema, frame, reading, counts = survey(table, expressions, **options)
    else:
        schema, frame = learn_schema(table, expressions, **options)
    _check_numeric(schema, formula.offsets, "The offset", ("numeric",))
    _check_numeric(schema, formula.response, "The response", ("numeric", "factor"))
    for part in (*formula.response, *(part for term in formula.parametric for part in term)):
        schema.variables[part.key].check_magnitude()
    respond = partial(_with_response, formula, schema, family=family)
    if isinstance(table, Parts):
        return sample_rows(table, Coder(reading, schema, respond), effects, frame, counts)
    frame, event = respond(frame)
    return (
        TrainingRows(frame.columns, schema.variables),
        Training(frame),
        RowCounts.of(frame),
        event,
    )


def _check_numeric(
    schema: Schema, parts: Sequence[Expression], role: str, kinds: tuple[str, ...]
) -> None:
    for part in parts:
        variable = schema.variables[part.key]
        if variable.kind not in kinds or variable.width > 1:
            held = "several columns" if variable.width > 1 else f"{variable.kind} values"
            raise DataError(
                f"{role} {part.name!r} has {held}. Convert it to one column of numbers."
            )


def _column_name(weights: Any) -> str | None:
    return weights if weights is None or isinstance(weights, str) else ""


def _response_name(formula: Formula) -> str:
    names = [part.name for part in formula.response]
    return names[0] if len(names) == 1 else f"cbind({', '.join(names)})"


def _with_response(
    formula: Formula, schema: Schema, frame: Frame, family: Family
) -> tuple[Frame, str | None]:
    """The frame with the response, weights and offset as the fit takes them, and the event."""
    keys = [part.key for part in formula.response]
    if len(keys) == 2:
        _check_numeric(schema, formula.response, "The count", ("numeric",))
    response = family.prepare(
        [frame.columns[key] for key in keys],
        frame.weights,
        _response_name(formula),
        schema.variables[keys[0]].levels,
        frame.row_label,
    )
    columns = frame.columns | {RESPONSE: response.y}
    if formula.offsets:
        columns[OFFSET] = np.sum([columns[part.key] for part in formula.offsets], axis=0)
    if frame.copies is not None:
        columns[COPIES] = frame.copies
    if response.weights is None:
        return replace(frame, columns=columns), response.event
    columns[WEIGHTS] = response.weights
    if not (tried := response.weights > 0).all():
        kept = np.ones(len(frame), bool) if frame.kept is None else frame.kept.copy()
        kept[kept] = tried
        columns = {key: column[tried] for key, column in columns.items()}
        frame = replace(
            frame, kept=kept, zero_weight_count=frame.zero_weight_count + (~tried).sum()
        )
    return replace(frame, columns=columns), response.event


def _fit_info(result: SolvedDesign, solver: str, timer: Progress) -> dict[str, Any]:
    is_stochastic = result.optimum.point.factor.is_stochastic
    return {
        "solver": "cg" if solver == "cg" or is_stochastic else "direct",
        "stochastic": is_stochastic,
        "device": result.likelihood.backend.name,
        "iterations": result.optimum.solver_iterations,
        "residual": result.optimum.residual,
        "pirls_steps": result.optimum.rounds,
        "smoothing_steps": result.optimum.newton_steps,
        "coefficients": result.design.size,
        "seconds": timer.seconds,
    }
