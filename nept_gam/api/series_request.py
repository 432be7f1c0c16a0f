"""The arguments `time`, `groups` and `ar`, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from nept_gam.data import Frame, Schema
from nept_gam.errors import ArgumentError
from nept_gam.families import Family
from nept_gam.fitting.serial.errors import SerialErrors
from nept_gam.formula import Expression
from nept_gam.series.history import History
from nept_gam.series.process import MOST_LAG, Autoregression
from nept_gam.series.timeline import Clock, Timeline

MOST_LAGS = 50  # the Hessian in them takes a difference for each pair


@dataclass(frozen=True, eq=False)
class SeriesRequest:
    time: str
    groups: str | None
    process: Autoregression | None  # a coefficient to be estimated is NaN

    @classmethod
    def of(cls, time: Any, groups: Any, ar: Any) -> Self | None:
        if time is None:
            if groups is not None or ar is not None:
                raise ArgumentError(
                    f"{'groups' if ar is None else 'ar'}= needs time=, the column that puts the "
                    "rows in order. If they are in order already, add a column that numbers them."
                )
            return None
        for name, value in {"time": time, "groups": groups}.items():
            if value is not None and not isinstance(value, str):
                raise ArgumentError(f"{name} must be a column's name, not {type(value).__name__}.")
        return cls(time, groups, None if ar is None else _process(ar))

    @property
    def columns(self) -> list[str]:
        return [self.time] if self.groups is None else [self.time, self.groups]

    @property
    def expressions(self) -> list[Expression]:
        time, *groups = map(Expression.column, self.columns)
        return [time, *(each.as_factor() for each in groups)]

    def check_model(self, family: Family, method: str) -> None:
        if self.process is None:
            return
        if family.couples_predictors:
            raise ArgumentError(
                f"ar= does not work with the {family.name} family and its several predictors, "
                "since no one residual speaks for them all. Use the response's earlier values as "
                "inputs, as in lag(y, 1), or a family with one formula."
            )
        if not (family.is_linear or family.takes_ar):
            raise ArgumentError(
                "ar= needs the gaussian family with the identity link, or a count, binomial or "
                f"gamma family, not {family.description} with the {family.link.name} link. "
                "Transform the response, as in log(y) ~ …, or use its earlier values as inputs."
            )
        if method == "gcv" and np.isnan(self.process.coefficients).any():
            raise ArgumentError(
                'method="gcv" cannot estimate the coefficients of ar=. Use "reml" or "ml", or fix '
                "them, as in ar={1: 0.6}."
            )

    def arrange(
        self, schema: Schema, frame: Frame, history: History | None
    ) -> tuple[Timeline, SerialErrors | None]:
        """A model with lags takes their step, which rows without a response have a say in too."""
        timeline = self.timeline(schema, frame, history.clock.step if history else np.nan)
        if self.process is None:
            return timeline, None
        return timeline, SerialErrors(timeline, self.process, frame.columns)

    def timeline(self, schema: Schema, frame: Frame, step: float = np.nan) -> Timeline:
        clock = self.clock(schema, step)
        return Timeline.of(clock, *clock.read(frame.columns), frame.row_label)

    def clock(self, schema: Schema, step: float = np.nan) -> Clock:
        time, *groups = (schema.variables[each.key] for each in self.expressions)
        return Clock.of(time, groups[0] if groups else None, step)


def _process(ar: Any) -> Autoregression:
    listed = range(1, int(ar) + 1) if is_whole(ar) else ar
    lags = list(islice(listed, MOST_LAGS + 1)) if isinstance(listed, Iterable) else []
    if not lags or not all(is_whole(lag) and lag > 0 for lag in lags):
        raise ArgumentError(
            "ar takes lags, which are whole numbers of steps from 1 up: ar=[1, 48] for those two, "
            f"ar=2 for [1, 2], or ar={{1: 0.6}} to fix a coefficient. It cannot be {ar!r}."
        )
    if len(lags) > MOST_LAGS or max(lags) > MOST_LAG:
        raise ArgumentError(
            f"ar is limited to {MOST_LAGS} lags of up to {MOST_LAG:,} steps. List those that "
            "matter, as in ar=[1, 2, 48], and put longer cycles in the formula."
        )
    if len(set(lags)) < len(lags):
        raise ArgumentError(f"ar={ar!r} has a lag twice. Remove one.")
    lags.sort()
    given = [ar[lag] if isinstance(ar, Mapping) else None for lag in lags]
    if not all(
        value is None or (isinstance(value, Real) and abs(float(value)) < 1e6) for value in given
    ):
        raise ArgumentError(
            f"Each coefficient in ar={ar!r} must be a number, or None to have it estimated."
        )
    process = Autoregression(np.array(lags, np.int64), np.array(given, float))
    if not Autoregression(process.lags, np.nan_to_num(process.coefficients)).is_stationary:
        raise ArgumentError(
            f"ar={ar!r} is not stationary{' with the open coefficients at 0' * (None in given)}: "
            "such errors would grow without bound. Give smaller coefficients, or only the lags."
        )
    return process


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
