"""The rows that an effect is averaged over, their weights, and their subgroups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends.arrays import all_on_host, on_host
from nept_gam.data import DataTable, Frame, Variable, read_table, weight_values
from nept_gam.data.keys import COPIES, WEIGHTS
from nept_gam.data.missing import flagged
from nept_gam.data.schema import usable_rows
from nept_gam.data.variable import learn_variable
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.formula import Expression
from nept_gam.inference.averages import Rows
from nept_gam.inference.dependence import refuse_unseen_groups
from nept_gam.inference.outcomes import Outcomes
from nept_gam.inference.prediction import Predictor, observation_weights

MOST_GROUPS = 1000  # each takes a few milliseconds for every contrast

Group = tuple[tuple[int, Any], ...]
"""For each column of `by`, a place in any order that all the rows share, and the value."""


@dataclass(frozen=True, eq=False)
class Population:
    rows: Rows
    factors: list[tuple[np.ndarray, list[tuple[int, Any]]]]  # of `by`: codes, and their meanings
    left_out: int  # for missing values

    def groups(self) -> Iterator[tuple[Group, Rows]]:
        if not self.factors:
            yield from [((), self.rows)] * bool(len(self.rows.weights))
            return
        table = pd.DataFrame({j: codes for j, (codes, _) in enumerate(self.factors)})
        members = table.groupby(list(table.columns)).indices
        check_group_count(len(members))
        for codes, rows in members.items():
            pairs = zip(np.atleast_1d(codes), self.factors, strict=True)
            yield tuple(values[code] for code, (_, values) in pairs), self.rows[rows]


def check_group_count(count: int) -> None:
    if count > MOST_GROUPS:
        raise ArgumentError(
            f"by= makes {count:,} groups, over the limit of {MOST_GROUPS:,}. Put a number into "
            "bands, as with by=pandas.qcut(data.age, 4)."
        )


def by_columns(by: Any) -> dict[str, Any]:
    """By name: a column's name again, or the values that were given."""
    given = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(each, str) or np.ndim(each) == 1 for each in given):
        raise ArgumentError(
            "by takes a column's name, a Series with a value for each row, or a list of those."
        )
    names = [e if isinstance(e, str) else str(getattr(e, "name", None) or "group") for e in given]
    if len({*names}) < len(names):
        raise ArgumentError(f"by has two columns of one name, among {names}. Rename one.")
    return dict(zip(names, given, strict=True))


def fitted_population(
    outcomes: Outcomes,
    training: Training,
    by: dict[str, Any],
    weights: Any,
    most: int | None = None,
) -> Population:
    """With `most`, a sample of at most so many rows."""
    fitted, frame, given = outcomes.fitted, training.frame, [*by.values(), weights]
    for name in (each for each in given if isinstance(each, str)):
        if name not in fitted.column_keys and not (name is weights and name == fitted.weights_name):
            raise ArgumentError(
                f"The model keeps only the columns of its formula, and {name!r} is none of them. "
                f"Give the table as data=. {suggestion(name, fitted.column_keys)}"
            )
    if training.fair is not None and any(np.ndim(each) for each in given):
        raise ArgumentError(
            "A model of large Parquet or Dask data keeps only a sample of its rows, so by= and "
            "weights= must name columns. Give the table as data= for any column of it."
        )
    table = read_table(pd.DataFrame(index=frame.index))
    if weights is None or (isinstance(weights, str) and weights == fitted.weights_name):
        own = training.prior_weights
    elif isinstance(weights, str):
        decoded = fitted.variable(fitted.column_keys[weights]).decode_among(frame.columns)
        own = weight_values(read_table({weights: decoded}), weights)
    else:
        own = _kept(
            weight_values(table, np.full(len(table), weights) if np.isscalar(weights) else weights),
            frame,
        )
    own = own * frame.columns[COPIES] if COPIES in frame.columns else own
    sample: Any = slice(None) if training.fair is None else training.fair
    if most is not None and len(own[sample]) > most:
        sample = np.unique(training.shuffled[:most]) if COPIES not in frame.columns else sample
    count = frame.columns[COPIES][sample].sum() if COPIES in frame.columns else len(own[sample])
    share = 1.0 if isinstance(sample, slice) else count / fitted.rows.used
    return _population(outcomes, table, frame, Rows(frame.columns, own, True, share), by, sample)


def given_population(outcomes: Outcomes, data: Any, by: dict[str, Any], weights: Any) -> Population:
    fitted = outcomes.fitted
    table, keys = fitted.table(data), [key for key in outcomes.keys if key != WEIGHTS]
    names = [name for key in keys for name in fitted.variable(key).expression.columns]
    keys += [fitted.column_keys[name] for name in names if name in fitted.column_keys]
    blocks = [block for each in outcomes.sums for block in each.fitted.design.blocks]
    groups = {key for block in blocks for key in block.group_keys}
    groups -= {key for block in blocks for key in block.all_keys if key not in block.group_keys}
    frame = fitted.schema.encode(table, list(dict.fromkeys(keys)), allow_unseen=groups)
    for each in outcomes.sums:
        refuse_unseen_groups(predictor := Predictor(each.fitted, list(each.terms), frame))
    predictor.table = table
    own = on_host(observation_weights(predictor, weights))
    columns = all_on_host(frame.columns) | {WEIGHTS: own}
    if fitted.freq_weights_name and fitted.freq_weights_name in table.names:
        own = own * _kept(weight_values(table, fitted.freq_weights_name), frame)
    found = _population(outcomes, table, frame, Rows(columns, own, False), by, slice(None))
    return Population(found.rows, found.factors, found.left_out + len(table) - len(frame))


def _population(
    outcomes: Outcomes, table: DataTable, frame: Frame, rows: Rows, by: dict[str, Any], sample: Any
) -> Population:
    fitted, factors = outcomes.fitted, []
    needed = {key for key in rows.columns if key in fitted.schema.variables or key in outcomes.keys}
    needed |= {
        flag for key in needed & {*fitted.schema.variables} for flag in fitted.variable(key).flags
    }
    for name, given in by.items():
        key = fitted.column_keys.get(name, "") if isinstance(given, str) else ""
        if key in rows.columns and (variable := fitted.variable(key)).levels:
            absent = flagged(variable.flags, rows.columns)
            codes = rows.columns[key] if absent is None else np.where(absent, -1, rows.columns[key])
            factors.append((codes, _meanings(variable, True)))
        elif key in rows.columns:
            own = read_table({name: fitted.variable(key).decode_among(rows.columns)})
            factors.append(_factor(own, name))
        else:
            own = table if isinstance(given, str) else _only(table, name, given)
            codes, meanings = _factor(own, name)
            factors.append((_kept(codes, frame), meanings))
    rows = Rows(
        {k: c for k, c in rows.columns.items() if k in needed},
        rows.weights,
        rows.were_fitted,
        rows.share,
    )
    rows, factors = rows[sample], [(codes[sample], own) for codes, own in factors]
    is_known = ~np.isnan(rows.weights)
    for codes, _ in factors:
        is_known &= codes >= 0
    if not (is_used := is_known & (rows.weights > 0)).all():
        rows, factors = rows[is_used], [(codes[is_used], own) for codes, own in factors]
    return Population(rows, factors, len(is_known) - int(is_known.sum()))


def _only(table: DataTable, name: str, values: Any) -> DataTable:
    column = table.lined_up(name, values)
    return DataTable([name], lambda _: column, len(table), table.index)


def _factor(table: DataTable, name: str) -> tuple[np.ndarray, list[tuple[int, Any]]]:
    """A code for each row of the table, or -1, and what each code stands for."""
    expression, codes = Expression.column(name).as_factor(), np.full(len(table), -1)
    columns, rows = usable_rows(table, [expression], None, "drop")
    if not len(rows):
        return codes, []
    variable, coded = learn_variable(expression, columns, rows, False, {})
    codes[slice(None) if rows.kept is None else rows.kept] = coded
    return codes, _meanings(variable, columns[name].has_order)


def _meanings(variable: Variable, has_order: bool) -> list[tuple[int, Any]]:
    values: Sequence[Any] = pd.Index(
        variable.decode(np.arange(len(variable.level_values)))
    ).tolist()
    return [(j * has_order, value) for j, value in enumerate(values)]


def _kept(values: np.ndarray, frame: Frame) -> np.ndarray:
    return values if frame.kept is None else values[frame.kept]
