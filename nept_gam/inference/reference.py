"""The values of inputs against which terms are shown."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Variable, read_table
from nept_gam.data.column import DATES
from nept_gam.data.dates import to_times, written_date
from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, DataError, suggestion, warn
from nept_gam.formula.lags import sources
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.support import plain_keys
from nept_gam.model.fitted import Fitted

MEDIAN = "median"
_FAR, _FAR_IN_LEVEL = 0.05, 0.25  # of a range, as for the rows of a prediction
_MOST_POOLED_LEVELS = 100  # each takes a pass over the rows


@dataclass(frozen=True, eq=False)
class Reference:
    """For the terms of one formula."""

    model: Analysis
    coded: dict[str, float] = field(default_factory=dict)  # by the key of an input
    given: dict[str, dict[str, Any]] = field(default_factory=dict)  # what each of those is made of
    is_median: bool = False

    @classmethod
    def read(cls, model: Analysis, values: Any) -> "Reference":
        """`values` is the caller's `reference`."""
        fitted = model._fitted
        if values is None or (isinstance(values, str) and values == MEDIAN):
            return cls(model, is_median=values is not None)
        found, values = cls(model), _checked(fitted, values)
        for key in dict.fromkeys(k for t in fitted.written_terms for k in plain_keys(fitted, t)):
            variable = fitted.variable(key)
            names, name = sources(variable.expression), variable.expression.name
            if name in values and name not in names:  # as in {"log(x)": 2}
                found.coded[key] = _own_value(variable, values[name])
            elif values.keys() >= set(names):
                own = {name: as_column(fitted, name, values[name]) for name in names}
                found.coded[key] = _encoded(fitted, key, own)
                if names != [name]:
                    found.given[key] = {name: values[name] for name in names}
        return found

    def among(self, keys: Sequence[str]) -> dict[str, float]:
        """Those of a term's inputs that are set. Beside a number, a level is left as it is."""
        numbers = [key for key in keys if self.model._fitted.variable(key).levels is None]
        if self.is_median:
            return {key: typical_value(self.model, key) for key in numbers}
        own = [key for key in numbers if key in self.coded] or keys
        return {key: self.coded[key] for key in own if key in self.coded}

    def warn_if_far(self, terms: Iterable[Term], point: Mapping[str, float]) -> None:
        """Once, for the first of the terms whose own rows lie well away from the point."""
        for term, (key, value) in product(terms, point.items()):
            quantiles = self.model._support(term).quantiles.get(key, np.array([value]))
            low, high = ends = quantiles[[0, -1]]
            share = _FAR if term.level is None else _FAR_IN_LEVEL
            if max(low - value, value - high) > share * (high - low):
                variable = self.model._fitted.variable(key)
                shown = (
                    f"{x:.6g}" if variable.kind == "numeric" else str(x)
                    for x in variable.decode(ends)
                )
                warn(
                    f"The reference lies outside {' to '.join(shown)}, the range of "
                    f"{variable.expression.name!r} in {term.label}. The data says little there."
                )
                return

    def acts_on(self, term: Term) -> bool:
        return bool(self.among(plain_keys(self.model._fitted, term)))


def unused_reference(values: Any, labels: Iterable[str]) -> ArgumentError:
    listed = list(labels)
    terms = ", ".join(listed[:5]) + ", …" * (len(listed) > 5)
    wanted = "a numeric input" if isinstance(values, str) else f"an input made of {[*values]}"
    return ArgumentError(
        f"reference changes nothing, as no term among {terms or 'those chosen'} has {wanted}. "
        "Give a value for each column of an input. To compare the levels of by=, use difference()."
    )


def typical_value(model: Analysis, key: str) -> float:
    """The median or the commonest level; the middle of the range if no term has it as an input."""
    fitted = model._fitted
    terms = [term for term in fitted.written_terms if key in plain_keys(fitted, term)]
    terms = [term for term in terms if term.level is None][:1] or terms[:_MOST_POOLED_LEVELS]
    supports, variable = [model._support(term) for term in terms], fitted.variable(key)
    if variable.levels:
        return int(np.argmax(sum(each.counts[key] for each in supports)))
    values = [each.quantiles[key] for each in supports] or [np.array([variable.low, variable.high])]
    return float(np.median(np.concatenate(values)))


def as_column(fitted: Fitted, name: str, value: Any) -> Any:
    """One value as a column of data. A level may come as its label, and a time as text."""
    if name not in fitted.column_keys:
        return [value]
    holder = fitted.variable(fitted.column_keys[name])
    if isinstance(value, str) and value in (holder.levels or ()):
        return holder.decode(np.array([(holder.levels or ()).index(value)]))
    try:
        if holder.value_kind in DATES and isinstance(value, str | datetime.date | np.datetime64):
            seconds = np.array([written_date(str(value), holder.zone)[0]])
            return to_times(seconds, holder.value_kind, holder.zone)
        if holder.value_kind == "timedelta" and isinstance(value, str):
            return [pd.Timedelta(value)]
    except ValueError:
        example = "2D" if holder.value_kind == "timedelta" else "2020-03-01"
        raise ArgumentError(f'{name!r} takes a time such as "{example}", not {value!r}.') from None
    return [value]


def _checked(fitted: Fitted, values: Any) -> Mapping[str, Any]:
    values = values.to_dict() if isinstance(values, pd.Series) else values
    if not isinstance(values, Mapping) or not values:
        raise ArgumentError(
            f'reference takes values by column, as in {{"age": 50}}, or "{MEDIAN}"; got '
            f"{repr(values)[:60]}."
        )
    inputs = [
        each.expression
        for key, each in fitted.schema.variables.items()
        if each.width == 1 and not each.is_flag and key not in fitted.response_keys
    ]
    known = dict.fromkeys(name for each in inputs for name in (*sources(each), each.name))
    for name, value in values.items():
        if name not in known:
            raise ArgumentError(
                f"reference: the model has no input {name!r}. {suggestion(name, known)}"
            )
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise ArgumentError(f"reference takes one value of {name!r}, not {repr(value)[:60]}.")
    return values


def _own_value(variable: Variable, value: Any) -> float:
    if str(value) in (levels := variable.levels or ()):
        return levels.index(str(value))
    if variable.kind != "numeric" or not isinstance(value, Real) or not np.isfinite(float(value)):
        wanted = "a finite number" if variable.kind == "numeric" else "one of its levels"
        raise ArgumentError(
            f"reference: {variable.expression.name} cannot be {value!r}. Give "
            f"{wanted + ', or ' if levels or variable.kind == 'numeric' else ''}a value of "
            f"{' and '.join(sources(variable.expression))}."
        )
    return float(value)


def _encoded(fitted: Fitted, key: str, data: Mapping[str, Any]) -> float:
    """A lagged input is as if its column had always had that value."""
    try:
        table = (
            read_table(data) if fitted.history is None else fitted.history.held(read_table(data))
        )
        return fitted.schema.encode(table, [key]).columns[key].item()
    except DataError as error:
        raise ArgumentError(f"reference: {str(error).replace(' in row 0', '')}") from None
