"""From the formulas and a table to coded rows, with the response as the family takes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

from nept_gam.api.arguments import FitOptions
from nept_gam.api.clusters import Clustered
from nept_gam.api.dots import predictors, with_dots_expanded
from nept_gam.api.knots import coded_knots
from nept_gam.api.labels import with_classes, with_labelled_response
from nept_gam.api.lag_reading import has_lags, with_lags
from nept_gam.api.series_request import SeriesRequest
from nept_gam.api.weighting import as_repeated, as_sampled
from nept_gam.backends import HOST, Backend
from nept_gam.backends.arrays import NeedsHost
from nept_gam.data import DataTable, Frame, RowCounts, Schema, learn_schema, read_table
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS, offset_key
from nept_gam.design.maps import with_all_regions
from nept_gam.design.requests import read_ids_as_groups
from nept_gam.design.shared_ids import check_ids_apart
from nept_gam.design.source import Columns
from nept_gam.design.training import Training, TrainingRows
from nept_gam.effects.registry import dot_meanings, effect_names
from nept_gam.errors import ArgumentError, DataError, FormulaError, held_warnings
from nept_gam.families import Family, JointFamily
from nept_gam.families.contract import check_family
from nept_gam.formula import Expression, Formula, parse_formula
from nept_gam.formula.lags import lagged_columns
from nept_gam.progress import Progress
from nept_gam.series.history import History
from nept_gam.sources import read_parts
from nept_gam.sources.coded import Coder
from nept_gam.sources.parts import Parts
from nept_gam.sources.sample import sample_rows
from nept_gam.sources.survey import survey

_SPARE_COLUMNS = 2  # for weights, and the response as the family takes it


@dataclass(frozen=True, eq=False)
class Observations:
    formulas: tuple[Formula, ...]  # one for each linear predictor
    column_keys: dict[str, str]  # for each data column of a predictor, the variable that holds it
    rows: TrainingRows
    training: Training
    counts: RowCounts
    optional: tuple[str, ...]  # the data columns in which a row may lack a value
    event: str | None  # the label that a binary response counts as 1
    family: Family  # with starting values for its parameters
    is_local: bool  # whether passes over the rows run in this process
    # If the rows are on a device: what codes them again on the host, for the model to keep.
    host_training: Callable[[], Training] | None
    history: History | None  # if the formulas have lags
    notes: tuple[str, ...] = ()  # on the response
    coder: Coder | None = None  # of rows that come in parts
    clustered: Clustered | None = None

    @property
    def schema(self) -> Schema:
        return Schema(dict(self.rows.variables), self.optional)


def read_observations(
    formula: str, table: DataTable | Parts, options: FitOptions, backend: Backend
) -> Observations:
    """A table in memory is checked and coded on that backend, and its rows stay there."""
    formulas, copy, lagging = _parsed(formula, table, options), None, None
    if has_lags(formulas):
        table, lagging = with_lags(_merged(formulas), table, options)
    if has_dots := any(call.dot for each in formulas for call in each.effects):
        formulas = tuple(with_dots_expanded(_with_groups(formulas, table), table, options))
    if backend is not HOST and isinstance(table, DataTable):
        copy, options = _copy_for(backend, table, _merged(formulas), options)
        table = copy.on(backend)
    formulas = formulas if has_dots else _with_groups(formulas, table)
    main, whole = formulas[0], _merged(formulas)
    expressions, column_keys = _expressions(whole, table, options.in_time)
    optional = _optional_columns(whole, column_keys, options)
    code = partial(_coded, main, whole, expressions, options=options, optional=optional)
    rows, training, counts, event, coder = code(table)
    rows.knots = coded_knots(options.knots, whole.effects, rows.variables)
    rows, counts = as_repeated(rows, counts)
    family = options.family.for_response(main.surv, rows.variables)
    rows, family = as_sampled(rows, family, [part.key for part in main.response])
    family, notes = with_classes(family, rows, formulas)
    y, weights = rows.columns[RESPONSE], rows.columns.get(WEIGHTS)
    family.check_variety(y, weights, main.response[0].name)
    family = family.started(y, weights)
    if isinstance(family, JointFamily):
        constant = parse_formula("~ 1", (), (), response=main.response)
        positions = family.formula_positions(len(formulas))
        formulas = tuple(constant if j is None else formulas[j] for j in positions)
    for k, other in list(enumerate(formulas))[1:]:
        if keys := [part.key for part in other.offsets]:
            rows = rows.changed(partial(_with_offset, offset_key(k), keys))
    check_family(family, rows.columns[RESPONSE], rows.columns.get(WEIGHTS))
    is_local = not isinstance(table, Parts) or table.is_local
    again = None if copy is None else partial(_coded_again, code, copy)
    history = None if lagging is None else lagging.remembered(training.frame.kept)
    found = formulas, column_keys, rows, training, counts, optional, event, family
    return Observations(*found, is_local, again, history, tuple(notes), coder)


def open_data(data: Any, options: FitOptions, timer: Progress) -> DataTable | Parts:
    if (parts := read_parts(data)) is None:
        return read_table(data)
    if options.in_time:
        raise ArgumentError(
            "time=, groups= and ar= need the rows in memory, to put them in order. Read the "
            "columns first, with pandas.read_parquet() or the Dask frame's .compute()."
        )
    if options.family.has_risk_sets:
        raise ArgumentError(
            f"The {options.family.name} family needs the rows in memory, to set each event against "
            "the others. Read the columns first, with pandas.read_parquet() or the Dask frame's "
            '.compute(), or use family="censored_normal".'
        )
    parts.progress = timer
    return parts


def _parsed(text: str, table: DataTable | Parts, options: FitOptions) -> tuple[Formula, ...]:
    reserved = [*options.reserved_columns, *(table.lost_names if isinstance(table, Parts) else ())]
    parse = partial(parse_formula, dots=dot_meanings(), objects=options.objects)
    formulas = [parse(text, table.names, names := effect_names(), reserved)]
    options.family.check_form(formulas[0].surv)
    formulas[0] = with_labelled_response(formulas[0], options.family)
    for number, later in enumerate(options.later_formulas, 2):
        name = "scale_formula" if options.scale_formula else f"Formula {number}"
        try:
            formulas.append(parse(later, table.names, names, reserved, formulas[0].response))
        except FormulaError as error:
            raise FormulaError(f"{name}: {error}") from None
        if options.scale_formula and not formulas[1].intercept:
            raise FormulaError("scale_formula needs its intercept. Remove the -1 or the 0.")
    if not options.scale_formula:
        check_ids_apart(formulas)
    return tuple(formulas)


def _with_groups(formulas: Sequence[Formula], table: DataTable | Parts) -> tuple[Formula, ...]:
    return tuple(replace(f, effects=tuple(read_ids_as_groups(f.effects, table))) for f in formulas)


def _merged(formulas: Sequence[Formula]) -> Formula:
    """One formula with the inputs of all, so that they get the same rows."""
    return replace(
        formulas[0],
        parametric=sum((each.parametric for each in formulas), ()),
        effects=sum((each.effects for each in formulas), ()),
        offsets=sum((each.offsets for each in formulas), ()),
    )


def _copy_for(
    backend: Backend, table: DataTable, whole: Formula, options: FitOptions
) -> tuple[DataTable, FitOptions]:
    """The columns and the weights that the fit reads, safe from later changes by the caller."""
    parts = [*whole.response, *predictors(whole)]
    names = [name for part in parts for name in part.columns]
    coded = {*parts, *map(Expression.column, names)}
    if not backend.reserve(8 * len(table) * (len(coded) + _SPARE_COLUMNS)):
        raise NeedsHost
    copy = table.detached(dict.fromkeys([*names, *options.reserved_columns]))
    weights, copies = (
        given if given is None or isinstance(given, str) else table.lined_up(role, given).detached()
        for role, given in (("weights", options.weights), ("freq_weights", options.freq_weights))
    )
    return copy, replace(options, weights=weights, freq_weights=copies)


def _coded_again(code: Callable[[DataTable], tuple[Any, ...]], table: DataTable) -> Training:
    with held_warnings():  # the fit has given them
        return code(table)[1]


def _optional_columns(whole: Formula, names: Iterable[str], options: FitOptions) -> tuple[str, ...]:
    """Under missing="model", the inputs that are not also needed for something else."""
    needed = [name for part in (*whole.response, *whole.offsets) for name in part.columns]
    needed += options.reserved_columns
    return tuple(name for name in names if options.missing == "model" and name not in needed)


def _coded(
    main: Formula,
    whole: Formula,
    expressions: list[Expression],
    table: DataTable | Parts,
    options: FitOptions,
    optional: tuple[str, ...],
) -> tuple[TrainingRows, Training, RowCounts, str | None, Coder | None]:
    """The rows to fit and to keep, their counts, a binary response's event, and any coder."""
    chosen = {
        "response": main.response,
        "weights": options.weights,
        "freq_weights": options.freq_weights,
        "missing": options.missing,
        "optional": optional,
    }
    if isinstance(table, Parts):
        schema, frame, reading, counts = survey(table, expressions, **chosen)
    else:
        schema, frame = learn_schema(table, expressions, **chosen)
    schema = with_all_regions(schema, whole.effects)
    _check_numeric(schema, whole.offsets, "The offset", ("numeric",))
    family = options.family.for_response(main.surv, schema.variables)
    if main.surv is None:
        _check_numeric(schema, main.response, "The response", ("numeric", "factor"))
    for part in (*main.response, *(part for term in main.parametric for part in term)):
        schema.variables[part.key].check_magnitude()
    respond = partial(_with_response, main, schema, family=family)
    if isinstance(table, Parts):
        coder = Coder(reading, schema, respond)
        return *sample_rows(table, coder, whole.effects, frame, counts), coder
    count, (frame, event) = len(frame), respond(frame)
    rows = TrainingRows(frame.columns, schema.variables, span_variables=len(frame) == count)
    return rows, Training(frame), RowCounts.of(frame), event, None


def _with_offset(name: str, keys: Sequence[str], columns: Columns) -> Columns:
    return {**columns, name: reduce(add, (columns[key] for key in keys))}


def _expressions(
    formula: Formula, table: DataTable | Parts, in_time: SeriesRequest | None
) -> tuple[list[Expression], dict[str, str]]:
    """The predictors, and for each data column the key of one that holds it."""
    used, holders = list(predictors(formula)), {}
    lagged = lagged_columns(used)
    for name in dict.fromkeys(name for part in used for name in part.columns):
        plain = lagged.get(name) or Expression.column(name)
        factors = [part for part in used if part.operation == "C" and part.arguments[0] == plain]
        if plain not in used and (factors or table.kind(plain) in ("factor", "digits")):
            plain = factors[0] if factors else plain.as_factor()
        holders[name] = plain
    expressions = [*used, *holders.values(), *(in_time.expressions if in_time else ())]
    return expressions, {name: holder.key for name, holder in holders.items()}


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


def response_name(formula: Formula) -> str:
    if formula.surv is not None:
        return formula.surv.name
    names = [part.name for part in formula.response]
    return names[0] if len(names) == 1 else f"cbind({', '.join(names)})"


def _with_response(
    formula: Formula, schema: Schema, frame: Frame, family: Family
) -> tuple[Frame, str | None]:
    """The frame with the response, weights and offset as the fit takes them, and the event."""
    keys = [part.key for part in formula.response]
    if len(keys) == 2 and formula.surv is None:
        _check_numeric(schema, formula.response, "The count", ("numeric",))
    response = family.prepare(
        [frame.columns[key] for key in keys],
        frame.weights,
        response_name(formula),
        schema.variables[keys[0]].levels,
        frame.row_label,
    )
    if formula.offsets:
        offset = reduce(add, (frame.columns[part.key] for part in formula.offsets))
        frame = replace(frame, columns=frame.columns | {OFFSET: offset})
    return response.added_to(frame), response.event
