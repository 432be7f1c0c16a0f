"""Rows for a fitted model to learn from, coded as its own were."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nept_gam.data import DataTable, Frame, RowCounts, Schema, Variable, read_table
from nept_gam.data.keys import RESPONSE, offset_key
from nept_gam.data.missing import flag_of
from nept_gam.data.schema import usable_rows
from nept_gam.data.variable import flag_values
from nept_gam.design.growth import takes_new_groups
from nept_gam.design.repeats import observation_count
from nept_gam.design.source import Columns
from nept_gam.domain.runs import first_column
from nept_gam.errors import ArgumentError, DataError, warn
from nept_gam.families import Family
from nept_gam.fitting.notes import tells_of_dropped
from nept_gam.inference.parted_prediction import check_parted_weights, parts_for
from nept_gam.model.fitted import Fitted
from nept_gam.model.series import Series
from nept_gam.series.history import History, Lagging
from nept_gam.series.places import OpenCoding, Places
from nept_gam.series.timeline import Timeline

_EXACT = 1e-4  # of an input's deviation: a relation that holds this closely cost a column


@dataclass(frozen=True, eq=False)
class NewRows:
    columns: dict[str, np.ndarray]  # with the response, weights and offsets as a fit takes them
    schema: Schema  # with the levels and the ranges of the old rows and the new
    counts: RowCounts
    series: Series | None
    history: History | None


def tables_of(fitted: Fitted, data: Any, *weights: Any) -> list[DataTable]:
    """One table, or the parts of one. Only the columns that the model reads are held."""
    if (parts := parts_for(fitted, data)) is None:
        return [read_table(data)]
    for each in weights:
        check_parted_weights(each)
    names = [name for each in fitted.schema.variables.values() for name in each.expression.columns]
    names = [*dict.fromkeys([*names, *(each for each in weights if isinstance(each, str))])]
    parts.require(names)
    return parts.fold(names, lambda part: [part.table.detached(names)], add) or []


def given_weights(name: str | None, given: Any, role: str) -> Any:
    """Those for new rows, where the fit's had that `name`."""
    if given is None and name == "":
        raise ArgumentError(
            f"The model's {role} were given as an array, so it cannot find those of the new rows. "
            f"Pass {role}=, as an array or a column's name."
        )
    return name if given is None else given


def read_new_rows(
    parts: Sequence[Fitted],
    family: Family,
    data: Any,
    weights: Any,
    freq_weights: Any,
) -> NewRows:
    """`parts` has the fit of each linear predictor."""
    fitted = parts[0]
    weights = given_weights(fitted.weights_name, weights, "weights")
    copies = given_weights(fitted.freq_weights_name, freq_weights, "freq_weights")
    tables, lagging = tables_of(fitted, data, weights, copies), None
    if fitted.series is not None:
        if len(tables) != 1:
            raise ArgumentError(
                "A model with time= needs new rows in memory, to put them in order. Read the "
                "columns first, with pandas.read_parquet() or the Dask frame's .compute()."
            )
        _require_later(fitted.series, tables[0])
    if fitted.history is not None:
        (places := Places(fitted.history.clock)).read(tables[0])  # for any new series
        lagging = Lagging(replace(fitted.history, clock=places.clock), tables)
        tables = [tables[0].with_columns(fitted.history.memories, lagging.checked_column)]
    variables, frames = dict(fitted.schema.variables), []
    for table in filter(len, tables):
        frame = _coded(parts, variables, table, weights, copies)
        frames.append(_with_response(parts, family, frame) if len(frame) else frame)
    counts = reduce(add, map(RowCounts.of, frames), RowCounts(0, 0, 0, {}))
    if not counts.used:
        causes = "".join(f" {n:,} lack {name!r}." for name, n in counts.missing.items())
        raise DataError(f"update() has no usable row among the {counts.given:,} given.{causes}")
    counts.warn_of_dropped(bool(fitted.schema.optional))
    columns = _joined([frame.columns for frame in frames if len(frame)])
    _warn_of_new_gaps(fitted.schema, columns)
    used = observation_count(columns)
    counts = replace(counts, given=counts.given + used - counts.used, used=used)
    for cause in (cause for part in parts for cause in _inestimable(part, columns)):
        raise DataError(
            f"The model has no coefficient for the new rows: {cause}. Drop those rows, or fit "
            "again on all the rows."
        )
    schema = Schema({k: _widened(v, columns) for k, v in variables.items()}, fitted.schema.optional)
    series = fitted.series and _later_series(fitted.series, schema, columns, frames[0])
    history = _advanced(lagging, series) if lagging and series else None
    return NewRows(columns, schema, counts, series, history)


def _coded(
    parts: Sequence[Fitted],
    variables: dict[str, Variable],
    table: DataTable,
    weights: Any,
    copies: Any,
) -> Frame:
    """`variables` gain the new levels of random groups."""
    expressions, optional = (
        [each.expression for each in variables.values()],
        parts[0].schema.optional,
    )
    columns, frame = usable_rows(table, expressions, weights, "drop", copies, optional)
    for name in optional if len(frame) else ():
        if name in columns and columns[name].missing is not None:
            frame.columns[flag_of(name).key] = flag_values(columns[name])
    for key, variable in list(variables.items()) if len(frame) else ():
        frame.columns[key] = coded = variable.encode(columns, frame, allow_unseen=True)
        if variable.levels is not None and coded.min() < 0:
            coding = OpenCoding(variable)
            coding.read(table if frame.kept is None else table.take(np.flatnonzero(frame.kept)))
            variables[key] = grown = coding.extended
            frame.columns[key] = grown.encode(columns, frame, allow_unseen=False)
            label = (grown.levels or ())[frame.columns[key][row := int(coded.argmin())]]
            _check_new_level(parts, key, f"the new level {label!r} in row {frame.row_label(row)!r}")
    return frame


def _check_new_level(parts: Sequence[Fitted], key: str, level: str) -> None:
    name = parts[0].variable(key).expression.name
    if key in parts[0].response_keys:
        raise DataError(f"The response {name!r} has {level}. Correct it, or fit again.")
    for design, term in ((part.design, term) for part in parts for term in part.design.terms):
        block = design.blocks[term.block]
        is_open = key in block.group_keys and takes_new_groups(design, term.block)
        if key in block.all_keys and not is_open:
            raise DataError(
                f"{name!r} has {level}, for which {term.label} has no coefficient. update() adds "
                "levels only to random effects. Drop or relabel those rows, or fit again: on all "
                f'the rows, or with s({name}, bs="re") if new levels will keep coming.'
            )


def _with_response(parts: Sequence[Fitted], family: Family, frame: Frame) -> Frame:
    fitted, columns = parts[0], dict(frame.columns)
    observed, levels = (
        [columns[k] for k in fitted.response_keys],
        fitted.variable(fitted.response_keys[0]).levels,
    )
    response = family.prepare(observed, frame.weights, fitted.response, levels, frame.row_label)
    for k, part in enumerate(parts):
        if part.offset_keys:
            columns[offset_key(k)] = reduce(add, (columns[key] for key in part.offset_keys))
    return response.added_to(replace(frame, columns=columns))


def _joined(parts: Sequence[Columns]) -> dict[str, np.ndarray]:
    """A part with no gap in a column may lack its flag."""
    keys: Iterable[str] = dict.fromkeys(key for part in parts for key in part)
    return {
        key: np.concatenate(
            [np.asarray(p[key]) if key in p else np.zeros(len(p[RESPONSE])) for p in parts]
        )
        for key in keys
    }


def _warn_of_new_gaps(schema: Schema, columns: Columns) -> None:
    for name in schema.optional:
        if (key := flag_of(name).key) in columns and key not in schema.variables:
            warn(
                f"{name!r} is missing in {columns[key].sum():,.0f} of the new rows, but in none "
                "of the first fit's, so they are fitted at its average. Fit again on all the rows "
                "to give them a value of their own."
            )


def _widened(variable: Variable, columns: Columns) -> Variable:
    if variable.levels is not None or variable.is_flag:
        return variable
    values = columns[variable.expression.key]
    values = first_column(values) if variable.leads_with_place else values
    low, high = min(variable.low, float(values.min())), max(variable.high, float(values.max()))
    return replace(variable, low=low, high=high)


def _inestimable(fitted: Fitted, columns: Columns) -> Iterator[str]:
    """Why these rows need a coefficient that the fit had to drop."""
    design, relations = fitted.design, fitted.domain.relations

    def name(key: str) -> str:
        return repr(fitted.variable(key).expression.name)

    for key in (key for term in fitted.written_terms for key in design.blocks[term.block].keys):
        own = fitted.variable(key)
        if own.levels is None and own.low == own.high and (columns[key] != own.low).any():
            yield f"{name(key)} was constant in the fit, and now varies"
    for extent in fitted.domain.extents:
        if extent.block not in design.effect_blocks and len(groups := extent.axis.groups) > 1:
            cells = extent.axis.levels(columns)[fitted.present(groups, columns)]
            if (extent.lows > extent.highs)[cells].any():
                yield f"{' and '.join(map(name, groups))} are in a new combination"
    if relations is not None and tells_of_dropped(fitted.notes):
        unbounded = replace(
            relations, ends=np.outer([-np.inf, np.inf], np.ones(len(relations.keys)))
        )
        residuals = unbounded.residuals(columns)[:, fitted.present(relations.keys, columns)]
        room = _EXACT * relations.deviations[relations.followers]
        is_broken = (np.ptp(relations.bounds, axis=0) < room) & (room < abs(residuals).T).any(
            axis=0
        )
        for follower in relations.followers[is_broken]:
            yield f"{name(relations.keys[follower])} was a linear function of other inputs"


def _require_later(old: Series, table: DataTable) -> None:
    """Of every row, since one that is not fitted still gives its values to the lags."""
    clock, places = old.clock, Places(old.clock)
    rows, series, times = places.read(table)
    last = _last_times(old, len(places.numbers))[series]
    if (is_old := times < last + clock.step / 2).any():
        row, whose = int(is_old.argmax()), " in that series" * (clock.groups is not None)
        raise DataError(
            f"{clock.time.expression.name!r} is {clock.show(times[row])} in row "
            f"{table.index[rows[[row]]].tolist()[0]!r}, but the model has rows up to "
            f"{clock.show(last[row])}{whose}, and no row may count twice. Pass only later rows, or "
            "fit again."
        )


def _later_series(old: Series, schema: Schema, columns: Columns, frame: Frame) -> Series:
    """With the new rows. Its correlation is still the old one."""
    clock = old.clock.among(schema.variables)
    series, times = clock.read(columns)
    line = Timeline.of(clock, series, times, frame.row_label)  # which refuses a time twice
    last = _last_times(old, int(series.max()) + 1)
    before, firsts = last[line.series[line.starts]], line.times[line.starts]
    pauses = clock.count_steps(before[before > -np.inf], firsts[before > -np.inf]) - 1
    skipped = old.skipped_steps + int(pauses.sum() + (line.intervals - 1).clip(0).sum())
    np.maximum.at(last, series, times)
    return Series(clock, skipped, old.correlation, last)


def _last_times(series: Series, count: int = 0) -> np.ndarray:
    """Of each series, and of new ones up to `count`. An older file may know only the latest."""
    clock, last = series.clock, series.last_times
    if last is None:
        last = np.full(len(clock.groups.level_values) if clock.groups else 1, clock.time.high)
        if series.correlation is not None:
            last[:] = -np.inf
            np.maximum.at(last, *clock.read(series.correlation.recent))
    return np.r_[last, [-np.inf] * (count - len(last))]


def _advanced(lagging: Lagging, series: Series) -> History:
    """The history may know series that have no fitted row, and so numbers them in its own way."""
    ends, groups, own = _last_times(series), series.clock.groups, lagging.clock.groups
    if groups is not None and own is not None:
        known = dict(zip(groups.level_values, ends.tolist(), strict=True))
        ends = np.array([known.get(each, np.nan) for each in own.level_values])
    return lagging.continued(ends)
