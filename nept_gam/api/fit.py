"""`fit`: from a formula and a table to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from nept_gam.api.arguments import (
    FitOptions,
    resolve_cov_type,
    resolve_method,
    split_formulas,
    warn_of_weights,
    with_keywords_checked,
)
from nept_gam.api.class_results import Context, alike_model, threshold_model
from nept_gam.api.clusters import read_clusters
from nept_gam.api.knots import check_knots_used
from nept_gam.api.mgcv_cox import with_surv
from nept_gam.api.model import Model
from nept_gam.api.placement import reading_backend, there_or_on_host
from nept_gam.api.reading import Observations, open_data, read_observations
from nept_gam.api.results import finished_model, joint_model
from nept_gam.api.series_request import SeriesRequest
from nept_gam.backends import (
    HOST,
    Backend,
    choose_backend,
    choose_device,
    may_have_gpu,
    single_blas_thread,
)
from nept_gam.data import DataTable
from nept_gam.design.training import TrainingRows
from nept_gam.design.workload import expected_workload
from nept_gam.errors import warn
from nept_gam.families import JointFamily, resolve_family
from nept_gam.families.cox import Cox
from nept_gam.fitting.alike import fit_alike
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate
from nept_gam.fitting.location_scale import fit_location_scale
from nept_gam.fitting.quantile.stages import fit_quantile
from nept_gam.fitting.several import fit_several
from nept_gam.fitting.solving import Settings
from nept_gam.fitting.thresholds import fit_thresholds
from nept_gam.progress import Progress
from nept_gam.sources.parts import Parts

_PIRLS_PASSES = 8  # of a usual fit, with those for the weights' slopes


@with_keywords_checked
@single_blas_thread()
def fit(
    formula: str | Sequence[str],
    data: Any,
    *,
    family: Any = "gaussian",
    weights: Any = None,
    freq_weights: Any = None,
    method: str = "reml",
    select: bool = False,
    gamma: float = 1.0,
    knots: Mapping[str, Any] | None = None,
    objects: Mapping[str, Any] | None = None,
    missing: str = "drop",
    solver: str = "auto",
    device: str = "auto",
    progress: bool | str = "auto",
    scale_formula: str | None = None,
    time: str | None = None,
    groups: str | None = None,
    ar: Any = None,
    cov_type: str = "nonrobust",
    cluster: Any = None,
) -> Model:
    """Fit a generalized additive model.

    Args:
        formula: Such as `"y ~ s(x1) + wav(x2) + nn(x3, x4) + g"`. It is never run as Python.
            A family with several linear predictors takes a list, such as `["y ~ s(x)", "~ z"]`.
        data: A pandas or polars frame, an Arrow table, a dict of columns, the path of a
            Parquet file or folder, or a Dask frame.
        family: A name, R's spelling such as `"Gamma(link=log)"`, an object from
            `nept_gam.families`, or a statsmodels family.
        weights: Each row's precision, such as its exposure or its number of trials, as a column
            name or an array. Rows of weight zero are left out.
        freq_weights: How often each row occurs, given likewise. The fit is that of the table
            with its rows repeated.
        method: How λ is chosen: "reml", "ml" or "gcv", or mgcv's "fREML" and "GCV.Cp".
        select: Whether to penalise each effect's null space too, so that it can vanish.
        gamma: Above 1 it gives smoother fits, as if λ were chosen from 1 / gamma as many rows.
        knots: For some inputs of splines, their knots, such as `{"month": [0.5, 12.5]}`.
        objects: The values of the names in options, such as `{"nb": nb}` for `xt=list(nb=nb)`.
        missing: "drop" rows with a missing value, with a warning; "raise" an error; or "model"
            missing inputs, which keeps their rows in the fit and in predictions.
        solver: "direct", "cg" (conjugate gradients) or "auto".
        device: "cpu", "cuda" or "auto".
        progress: Whether to show a bar. "auto" does after two seconds, in a terminal or notebook.
        scale_formula: Such as `"~ s(hour)"`: short for the second formula of a list. It models
            the logarithm of a Gaussian response's standard deviation. For a quantile, it has the
            terms that the spread may depend on.
        time: The column of dates or numbers that orders the rows. Its step is inferred.
        groups: The column that tells several series apart. They share the coefficients; for a model
            of each, use `fit_groups`.
        ar: Lags, in steps, at which the errors are autoregressive: `[1, 48]`, `2` for
            `[1, 2]`, or `{1: 0.6, 48: None}` to fix some coefficients.
        cov_type: The standard errors that every interval and test uses. "nonrobust" is the model's
            own. "robust" allows for a wrong variance, and "cluster" for correlation within
            clusters too. "HC0" to "HC3" choose their small-sample correction. "unconditional"
            allows for the uncertainty in λ.
        cluster: Each row's cluster, as a column name or an array.

    Returns:
        The fitted model.
    """
    is_series = any(each is not None for each in (time, groups, ar))
    in_time = SeriesRequest.of(time, groups, ar) if is_series else None
    formula, weights = with_surv(formula, family, weights)
    formula, later, resolved = split_formulas(formula, scale_formula, resolve_family(family))
    options = FitOptions(
        resolved,
        weights,
        freq_weights,
        resolve_method(method),
        select,
        missing,
        solver,
        device,
        later,
        in_time,
        gamma=gamma,
        knots=knots,
        objects=objects,
        cov_type=resolve_cov_type(cov_type, cluster),
        cluster=cluster,
    )
    warn_of_weights(family, weights)
    with Progress(progress) as timer:
        with timer.stage("data"):
            table = open_data(data, options, timer)
            backend: Backend = HOST
            if isinstance(table, DataTable):
                trial = partial(_tried_device, formula, options, len(table))
                backend = reading_backend(table, options, trial)
        model = there_or_on_host(partial(_model, formula, table, options, timer), backend)
    for note in model._fitted.notes:
        warn(note)
    return model


def _model(
    formula: str, table: DataTable | Parts, options: FitOptions, timer: Progress, reader: Backend
) -> Model:
    """The columns are read on the backend `reader`."""
    with timer.stage("data"):
        observed, in_time = read_observations(formula, table, options, reader), options.in_time
        if options.cluster is not None:
            clustered = read_clusters(options.cluster, table, observed.training, observed.coder)
            observed = replace(observed, clustered=clustered)
        placed = observed.schema, observed.training.frame, observed.history
        timeline, errors = in_time.arrange(*placed) if in_time else (None, None)
    with timer.stage("bases"):
        has_baseline = observed.family.has_risk_sets
        terms = [Terms.learn(each, observed.rows, has_baseline) for each in observed.formulas]
        check_knots_used(observed.rows, [request for each in terms for request in each.requests])
        settings = replace(_settings(observed, options, timer), backend=reader, errors=errors)
        if reader is HOST:
            device, count = options.device, observed.rows.source.count
            device = (
                _auto_device(settings, terms[0], observed, count) if device == "auto" else device
            )
            settings = replace(settings, backend=choose_backend(device, count))
    rows, family, attempt = observed.rows, observed.family, settings.backend.within_memory
    if isinstance(family, JointFamily):
        model: Model = _several(terms, family, (observed, timeline, options, settings))
    else:
        solved = attempt(partial(_solved, terms, rows, settings))
        model = finished_model(formula, solved, observed, timeline, options, settings)
    settings.backend.forget()  # a model that was fitted in stages still refers to it
    return model


def _several(terms: Sequence[Terms], family: JointFamily, context: Context) -> Model:
    rows, settings = context[0].rows, context[-1]
    attempt, given = settings.backend.within_memory, (family, rows, settings)
    if family.has_thresholds:
        return threshold_model(*attempt(partial(fit_thresholds, terms[0], *given)), context)
    if family.mixing is not None:
        return alike_model(*attempt(partial(fit_alike, terms[0], *given)), context)
    parts, joint = attempt(partial(fit_several, terms, *given))
    return joint_model(parts, joint, *context)


def _settings(observed: Observations, options: FitOptions, timer: Progress) -> Settings:
    chosen = observed.family, options.method, options.select, options.solver
    return Settings(
        *chosen,
        HOST,
        timer,
        gamma=float(options.gamma),
        holds_curves=options.cov_type != "nonrobust",
    )


def _auto_device(settings: Settings, terms: Terms, observed: Observations, row_count: int) -> str:
    if not (observed.is_local and may_have_gpu()):  # a GPU here would say nothing of the workers
        return "cpu"
    passes = (1 if settings.family.is_linear else _PIRLS_PASSES) + terms.adapts
    rows, rule = observed.rows, settings.width_rule
    work = expected_workload(terms.parametric, terms.requests, rows, rule, passes)
    return choose_device(work, row_count)


def _tried_device(formula: str, options: FitOptions, row_count: int, some: DataTable) -> str:
    """What "auto" stands for on `row_count` rows like these."""
    weights = options.weights if isinstance(options.weights, str) else None
    copies = options.freq_weights if isinstance(options.freq_weights, str) else None
    options = replace(options, weights=weights, freq_weights=copies)
    observed = read_observations(formula, some, options, HOST)
    terms = Terms.learn(observed.formulas[0], observed.rows)
    return _auto_device(_settings(observed, options, Progress(False)), terms, observed, row_count)


def _solved(terms: Sequence[Terms], rows: TrainingRows, settings: Settings) -> Sequence[FormulaFit]:
    """`terms` are those of the main formula, and of any for the scale."""
    if settings.family.quantile_level is not None:
        return [fit_quantile(terms, rows, settings)]
    if settings.family.has_risk_sets:
        family = cast(Cox, settings.family).with_event_times(rows.columns)
        rows, settings = rows.changed(family.with_slots), replace(settings, family=family)
    if len(terms) > 1:
        return fit_location_scale(terms[0], terms[1], rows, settings)
    return [FormulaFit(estimate(terms[0], rows, settings), rows)]
