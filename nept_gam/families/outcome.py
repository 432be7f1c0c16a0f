"""A response `Surv(…)` as a fit knows it: how its events are coded, and the scale of its times."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nept_gam.backends import Array
from nept_gam.backends.arrays import xp_of
from nept_gam.data import Variable
from nept_gam.errors import DataError, FormulaError
from nept_gam.families.response import ResponseCheck, listed
from nept_gam.formula.expression import ELEMENTWISE, Expression
from nept_gam.formula.surv import Surv

# Around a time, these leave it a time: each with its inverse.
_INVERSES: dict[str, Callable[..., Any]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda x: 10.0**x,
    "log1p": np.expm1,
    "sqrt": lambda x: np.square(np.maximum(x, 0)),
}


@dataclass(frozen=True)
class Outcome:
    """A `Surv(…)` with what the fitted rows showed of its columns."""

    surv: Surv
    event_code: float  # the coded value of an event
    event_label: str

    @classmethod
    def learn(cls, surv: Surv, variables: Mapping[str, Variable]) -> Self:
        for end in (variables[each.key] for each in surv.ends):
            if end.kind not in ("numeric", "timedelta"):
                is_date = end.kind == "datetime"
                remedy = "Subtract the date of entry, as in Surv(end - entry, event)."
                raise DataError(
                    f"The time {end.expression.name!r} in Surv() holds "
                    f"{'dates' if is_date else 'labels'}, and must be numbers or durations. "
                    f"{remedy if is_date else 'Convert it, and put it before the event.'}"
                )
        if len({variables[each.key].kind for each in surv.ends}) > 1:
            raise DataError(f"In {surv.name}, give both times as numbers or both as durations.")
        if surv.high and _wrapper(surv.time) != _wrapper(surv.high):
            raise FormulaError(f"The two ends in {surv.name} must be on one scale.")
        code, label = _event_of(variables[surv.event.key]) if surv.event else (1.0, "")
        has_events = surv.event is None or variables[surv.event.key].high >= code
        if not has_events or any(variables[each.key].low for each in surv.open_flags):
            raise DataError(
                f"{surv.name} has no events in the rows used: all are censored on one side, so "
                "nothing can be estimated. Check the event column, in which 1 or True is an event."
            )
        return cls(surv, code, label)

    def events(self, columns: Mapping[Expression, Array], check: ResponseCheck) -> Array:
        """1 for an event and 0 for a censored time."""
        if self.surv.event is None:
            return xp_of(time := columns[self.surv.time]).ones(len(time))
        coded = check.without_unused(columns[self.surv.event], self.event_code)
        events = coded - (self.event_code - 1)
        check.require((events == 0) | (events == 1), coded, _CODINGS, _comparison(self.surv.event))
        return events

    @property
    def time(self) -> Expression:
        """The time itself: what is inside any log() or sqrt()."""
        return self.surv.time.arguments[0] if _wrapper(self.surv.time) else self.surv.time

    def from_time(self, times: np.ndarray) -> np.ndarray:
        """On the response's scale. A time before its range is −∞."""
        if not (name := _wrapper(self.surv.time)):
            return times
        with np.errstate(all="ignore"):
            return np.nan_to_num(ELEMENTWISE[name][1](times), True, -np.inf, np.inf, -np.inf)

    def to_time(self, values: np.ndarray) -> np.ndarray:
        name = _wrapper(self.surv.time)
        return _INVERSES[name](values) if name else values


_CODINGS = "events coded as 0 and 1, or as 1 and 2,"


def _wrapper(time: Expression) -> str:
    return time.operation if time.operation in _INVERSES else ""


def _comparison(event: Expression, value: object = 2) -> str:
    return f"Say which value is the event, as in Surv(time, {event.name} == {value!r})."


def _event_of(event: Variable) -> tuple[float, str]:
    """As in R, 2 is the event if the codes are 1 and 2. Of two labels it is the second."""
    name = event.expression.name
    if event.levels is not None:
        if len(event.levels) != 2:
            raise DataError(
                f"The event {name!r} needs two labels, and has {len(event.levels)} "
                f"({listed(event.levels)}). {_comparison(event.expression, event.level_values[-1])}"
            )
        return 1.0, name if event.value_kind == "logical" else f"{name} = {event.levels[1]}"
    if event.kind != "numeric" or not any({event.low, event.high} <= c for c in ({0, 1}, {1, 2})):
        raise DataError(
            f"Surv() needs {_CODINGS} but {name!r} runs from {event.low:g} to {event.high:g}. "
            f"{_comparison(event.expression)}"
        )
    return max(event.high, 1.0), f"{name} = {max(event.high, 1):g}"
