"""Rows for a fitted model to learn from, coded as its own were."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nept_gam.data import DataTable, Frame, RowCounts, Schema, Variable, read_table
from nept_gam.data.keys import COPIES, RESPONSE, WEIGHTS, offset_key
from nept_gam.data.missing import flag_of
from nept_gam.data.schema import usable_rows
from nept_gam.data.variable import flag_values
from nept_gam.design.growth import takes_new_groups
from nept_gam.design.repeats import observation_count
from nept_gam.design.source import Columns
from nept_gam.domain.runs import first_column
from nept_gam.errors import ArgumentError, DataError, warn
from nept_gam.families import Family
from nept_gam.inference.parted_prediction import check_parted_weights, parts_for
from nept_gam.model.fitted import Fitted
from nept_gam.model.series import Series
from nept_gam.series.history import History, Lagging
from nept_gam.series.places import OpenCoding
from nept_gam.series.timeline import Timeline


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
    if fitted.history is not None:
        lagging = Lagging(fitted.history, tables)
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
    _check_estimable(parts, columns)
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
    columns |= {RESPONSE: response.y, **response.columns}
    for k, part in enumerate(parts):
        if part.offset_keys:
            columns[offset_key(k)] = reduce(add, (columns[key] for key in part.offset_keys))
    if frame.copies is not None:
        columns[COPIES] = frame.copies
    if response.weights is None:
        return replace(frame, columns=columns)
    columns[WEIGHTS], tried = response.weights, response.weights > 0
    zeros = frame.zero_weight_count + int((~tried).sum())
    frame = replace(frame, columns=columns, zero_weight_count=zeros)
    return frame if tried.all() else frame.among(tried)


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


def _check_estimable(parts: Sequence[Fitted], columns: Columns) -> None:
    """Refuse rows that need a coefficient which the fit had to drop."""
    for fitted in parts:
        design, relations, cause = fitted.design, fitted.domain.relations, ""
        for key in (key for term in fitted.written_terms for key in design.blocks[term.block].keys):
            own = fitted.variable(key)
            if own.levels is None and own.low == own.high and (columns[key] != own.low).any():
                cause = f"{own.expression.name!r} was constant in the fit, and now varies"
        for extent in fitted.domain.extents:
            is_parametric = extent.block not in design.effect_blocks
            if is_parametric and len(extent.axis.groups) > 1:
                cells, groups = extent.axis.levels(columns), extent.axis.groups
                if (extent.lows > extent.highs)[cells[fitted.present(groups, columns)]].any():
                    names = " and ".join(
                        repr(fitted.variable(key).expression.name) for key in groups
                    )
                    cause = f"{names} are in a combination that the fit had no row of"
        if relations is not None and fitted.absent(relations.keys, columns) is None:
            (low, high), (least, most) = relations.bounds, relations.extremes(columns)
            is_exact = high - low < 1e-4 * relations.deviations[relations.followers]
            inside = all(
                relations.ends[0, j] <= columns[k].min()
                and columns[k].max() <= relations.ends[1, j]
                for j, k in enumerate(relations.keys)
            )
            for j in np.flatnonzero(is_exact & ((least < low) | (most > high))) if inside else ():
                name = fitted.variable(relations.keys[relations.followers[j]]).expression.name
                cause = f"{name!r} was a linear function of other inputs in the fit, and now is not"
        if cause:
            raise DataError(
                f"{cause}, so the model has no coefficient for the new rows. Drop those rows, or "
                "fit again on all the rows."
            )


def _later_series(old: Series, schema: Schema, columns: Columns, frame: Frame) -> Series:
    """With rows that must all come after the last of their series. Its correlation is the old."""
    clock = old.clock.among(schema.variables)
    series, times = clock.read(columns)
    line = Timeline.of(clock, series, times, frame.row_label)  # which refuses a time twice
    last = _last_times(old)
    last = np.pad(last, (0, max(series.max() + 1 - len(last), 0)), constant_values=-np.inf)
    if (is_old := times < last[series] + clock.step / 2).any():
        row, whose = int(is_old.argmax()), " in that series" * (clock.groups is not None)
        raise DataError(
            f"{clock.time.expression.name!r} is {clock.show(times[row])} in row "
            f"{frame.row_label(row)!r}, but the model has rows up to "
            f"{clock.show(last[series[row]])}{whose}, and no row may count twice. Pass only later "
            "rows, or fit again."
        )
    before, firsts = last[line.series[line.starts]], line.times[line.starts]
    pauses = clock.count_steps(before[before > -np.inf], firsts[before > -np.inf]) - 1
    skipped = old.skipped_steps + int(pauses.sum() + (line.intervals - 1).clip(0).sum())
    np.maximum.at(last, series, times)
    return Series(clock, skipped, old.correlation, last)


def _last_times(series: Series) -> np.ndarray:
    """Of each series. A file of format 4 or before may know only the last of all."""
    if series.last_times is not None:
        return series.last_times
    clock = series.clock
    last = np.full(len(clock.groups.level_values) if clock.groups else 1, clock.time.high)
    if series.correlation is not None:
        last[:] = -np.inf
        np.maximum.at(last, *clock.read(series.correlation.recent))
    return last


def _advanced(lagging: Lagging, series: Series) -> History:
    """The history may know series that have no fitted row, and so numbers them in its own way."""
    ends, groups, own = _last_times(series), series.clock.groups, lagging.clock.groups
    if groups is not None and own is not None:
        known = dict(zip(groups.level_values, ends.tolist(), strict=True))
        ends = np.array([known.get(each, np.nan) for each in own.level_values])
    return lagging.continued(ends)
