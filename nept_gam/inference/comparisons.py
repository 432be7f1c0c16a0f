"""Which values of which variables an average effect compares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Variable, read_table
from nept_gam.design.source import Columns
from nept_gam.errors import ArgumentError, suggestion, warn
from nept_gam.formula.lags import sources
from nept_gam.inference.averages import Question
from nept_gam.inference.changes import Input, source_of
from nept_gam.inference.outcomes import Outcomes

_FAR = 0.05  # of the range, beyond it


@dataclass(frozen=True, eq=False)
class Comparison:
    """What is asked of one variable: some `values`, an increase by `amount`, or else its slope."""

    input: Input
    values: Sequence[float] = ()  # coded; the first is the reference
    labels: Sequence[str] = ()
    amount: float | None = None

    def questions(self, columns: Columns, step: float, kind: str) -> Iterator[Question]:
        if len(self.values):
            yield from (self.input.set_to(columns, value) for value in self.values)
        elif self.amount is not None:
            yield from (self.input.raised(columns, amount) for amount in (0.0, self.amount))
        else:
            yield from [self.input.raised(columns, 0.0)] * (kind != "difference")
            yield self.input.slope(columns, step)

    @property
    def is_slope(self) -> bool:
        return not len(self.values) and self.amount is None


def comparisons(
    outcomes: Outcomes, variables: Any, has_two_values: Callable[[Variable], bool]
) -> list[Comparison]:
    inputs = _inputs(outcomes)
    if variables is None:
        usual = _usual_names(outcomes)
        variables = [name for name in inputs if name in usual]
    elif isinstance(variables, str) or not np.iterable(variables):
        variables = [variables]
    given = (
        dict(variables) if isinstance(variables, Mapping) else dict.fromkeys(map(str, variables))
    )
    for name in (name for name in given if name not in inputs):
        raise ArgumentError(
            f"The mean does not depend on a column {name!r}. {suggestion(name, inputs)}"
        )
    return [_comparison(inputs[name], values, has_two_values) for name, values in given.items()]


def _inputs(outcomes: Outcomes) -> dict[str, Input]:
    """Each of the caller's columns with its lags, and each lag alone."""
    fitted, found = outcomes.fitted, dict[str, list[str]]()
    keys = [key for key in outcomes.keys if key not in outcomes.row_keys or _is_read(outcomes, key)]
    used = {name for key in keys for name in fitted.variable(key).expression.columns}
    for name in (name for name in fitted.column_keys if name in used):
        source = source_of(fitted.variable(fitted.column_keys[name]).expression)
        for owner in dict.fromkeys([source, name]):
            found.setdefault(owner, []).append(name)
    return {name: Input(name, tuple(names), outcomes) for name, names in found.items()}


def _is_read(outcomes: Outcomes, key: str) -> bool:
    return any(key in b.all_keys for each in outcomes.sums for b in each.fitted.design.blocks)


def _usual_names(outcomes: Outcomes) -> set[str]:
    """All but random groups, offsets and the response's own past."""
    fitted, names, groups = outcomes.fitted, set[str](), set[str]()
    for own, terms, _, _ in outcomes.sums:
        for block in (own.design.blocks[term.block] for term in terms):
            names.update(n for k in block.all_keys for n in fitted.variable(k).expression.columns)
            groups.update(
                n for k in block.group_keys for n in fitted.variable(k).expression.columns
            )
    for own, *_ in outcomes.sums:
        fixed = (key for term in own.design.parametric.terms for key in term.keys)
        groups -= {name for key in fixed for name in fitted.variable(key).expression.columns}
    past = {n for key in fitted.response_keys for n in fitted.variable(key).expression.columns}
    holders = {n: fitted.variable(fitted.column_keys[n]).expression for n in names - groups}
    names = {name for name, holder in holders.items() if past.isdisjoint(sources(holder))}
    return {source_of(holders[name]) for name in names}


def _comparison(own: Input, given: Any, has_two_values: Callable[[Variable], bool]) -> Comparison:
    holder, fitted = own.holders[0], own.outcomes.fitted
    holders = (fitted.variable(key).expression for key in fitted.column_keys.values())
    for apart in (e for e in holders if own.name in sources(e) and source_of(e) != own.name):
        warn(
            f"The effect of {own.name!r} leaves out {apart.name}, which is a variable of its "
            f"own. To have it included, take the lag first, as in log(lag({own.name}, 1))."
        )
    as_levels = (v for v in own.variables if v.expression == holder.expression.as_factor())
    levelled = holder if holder.levels else next(as_levels, None)
    usual: Any = None
    if levelled is not None:
        usual = np.arange(len(holder.levels)) if holder.levels else np.array(levelled.level_values)
    elif holder.low < holder.high and (holder.value_kind == "logical" or has_two_values(holder)):
        usual = np.array([holder.low, holder.high])
    if given is None:
        values = usual
    elif np.ndim(given):
        values = _coded(own, list(given))
        if len(values) < 2:
            raise ArgumentError(f"Give two or more values of {own.name!r}, as in (30, 50).")
    elif usual is not None:
        reference = _coded(own, [given])
        values = np.r_[reference, usual[usual != reference[0]]]
    else:
        return Comparison(own, labels=[_signed(given)], amount=_amount(own, given))
    if values is None:
        return Comparison(own)
    return Comparison(own, values, [value_label(holder, value) for value in values])


def _coded(own: Input, values: list[Any]) -> np.ndarray:
    holder = own.holders[0]
    if holder.kind in ("datetime", "timedelta") and all(isinstance(v, str) for v in values):
        values = [_time(own, value) for value in values]
    frame = own.outcomes.fitted.schema.encode(
        read_table({own.names[0]: values}), [holder.expression.key]
    )
    if len(frame) < len(values) or len(frame.columns) > 1:
        raise ArgumentError(f"A value given for {own.name!r} is missing. Leave it out.")
    coded = frame.columns[holder.expression.key]
    if max(holder.low - coded.min(), coded.max() - holder.high) > _FAR * (holder.high - holder.low):
        warn(
            f"Extrapolating beyond the training data: {own.name!r} was fitted from "
            f"{value_label(holder, holder.low)} to {value_label(holder, holder.high)}. The data "
            "says little there."
        )
    return coded


def _time(own: Input, text: str) -> Any:
    holder = own.holders[0]
    try:
        return (
            pd.Timestamp(text, tz=holder.zone) if holder.kind == "datetime" else pd.Timedelta(text)
        )
    except ValueError:
        raise ArgumentError(f"{text!r} is no value of {own.name!r}, which holds times.") from None


def _amount(own: Input, given: Any) -> float:
    is_time = own.holders[0].kind in ("datetime", "timedelta")
    amount = (
        float(given) if isinstance(given, Real) and not isinstance(given, np.timedelta64) else None
    )
    if is_time:
        amount = (
            None
            if amount is not None
            else pd.to_timedelta([given], errors="coerce").total_seconds()[0]
        )
    if amount is None or isinstance(given, bool) or not np.isfinite(amount) or not amount:
        example = '"7 days"' if is_time else "10"
        raise ArgumentError(
            f"For {own.name!r} give an increase, such as {example}, or two or more values to "
            f"compare; not {given!r}."
        )
    return amount


def _signed(amount: Any) -> str:
    text = f"{amount:.12g}" if isinstance(amount, float) else str(amount).removesuffix(" 00:00:00")
    return text if text.startswith("-") else f"+{text}"


def value_label(holder: Variable, value: float) -> str:
    if holder.levels:
        return holder.levels[int(value)]
    if holder.kind == "numeric":
        return str(bool(value)) if holder.value_kind == "logical" else f"{value:.12g}"
    return str(holder.decode(np.array([value])).astype(str)[0])
