"""The chance of lasting beyond given times, with its uncertainty."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.data.column import TIMES
from nept_gam.data.dates import to_times
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError
from nept_gam.families.outcome import Outcome
from nept_gam.inference.joint_prediction import JointPredictor
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.significance import critical_value
from nept_gam.model.fitted import Fitted

_MOST_ENTRIES = 1 << 28  # rows × times: 2 GB
_GRID = 300  # times; finer steps would not show in a plot
_USUAL_CENTILES = {"low risk": 10, "middle risk": 50, "high risk": 90}
_MOST_STRATA = 5  # in one plot, where more bands would hide each other


@dataclass(frozen=True, eq=False)
class Timescale:
    """Between the user's times and the response's coded values."""

    outcome: Outcome
    fitted: Fitted

    @property
    def is_duration(self) -> bool:
        variable = self.fitted.variable(self.outcome.surv.ends[-1].key)
        is_sum = all(part.operation in ("column", "+", "-") for part in self.outcome.time.walk())
        return is_sum and {*variable.column_kinds.values()} <= {*TIMES}

    def read(self, times: Any) -> tuple[pd.Index, np.ndarray]:
        """The times as labels, and on the response's scale."""
        is_several = np.iterable(times) and not isinstance(times, str)
        given, name = list(times) if is_several else [times], self.outcome.time.name
        durations = (str, datetime.timedelta, np.timedelta64)
        labels = pd.Index([], dtype=float)
        if self.is_duration and all(isinstance(each, durations) for each in given):
            labels = pd.to_timedelta(given, errors="coerce")
        elif not self.is_duration and all(_is_number(each) for each in given):
            labels = pd.Index(given)
        if labels.empty or labels.hasnans:
            kind = 'durations, such as "30 days"' if self.is_duration else "numbers"
            raise ArgumentError(
                f"times must be one or more {kind}, in the units of {name!r}; not "
                f"{repr(times)[:60]}."
            )
        values = labels.total_seconds() if self.is_duration else labels
        return labels, self.outcome.from_time(np.asarray(values, float))

    def labels(self, values: np.ndarray) -> pd.Index:
        """The reverse."""
        times = self.outcome.to_time(values)
        return to_times(times, "timedelta", None) if self.is_duration else pd.Index(times)

    def responses(self, table: pd.DataFrame) -> pd.DataFrame:
        """Values of the response, as durations if it holds those. One that never comes is NaT."""
        if self.fitted.variable(self.outcome.surv.ends[-1].key).kind != "timedelta":
            return table
        return table.where(np.isfinite(table)).apply(pd.to_timedelta, unit="s")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


class Curves(ABC):
    """Of some rows. A curve is `chance` of a score, whose estimate is nearly normal."""

    first: Predictor
    spread: Callable[[np.ndarray], np.ndarray]  # from the complete rows to all of them
    is_stepped = False

    def __init__(self, first: Predictor, outcome: Outcome) -> None:
        self.first, self.index = first, first.frame.index
        self.timescale = Timescale(outcome, first.fitted)

    @abstractmethod
    def scores(self, times: np.ndarray) -> np.ndarray:
        """(complete rows, times), rising with time."""

    @abstractmethod
    def errors(self, times: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def chance(self, scores: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def density(self, scores: np.ndarray) -> np.ndarray:
        """Minus the slope of `chance`."""

    def grid(self, count: int) -> np.ndarray:
        """About that many times to draw a curve through, on the response's scale."""
        outcome = self.timescale.outcome
        ends = [self.first.fitted.variable(each.key) for each in outcome.surv.ends]
        low, high = outcome.to_time(np.array([min(e.low for e in ends), max(e.high for e in ends)]))
        return outcome.from_time(np.linspace(min(low, 0.0), high, count))

    def table(self, times: Any) -> pd.DataFrame:
        labels, values = self._read(times)
        with np.errstate(all="ignore"):
            return pd.DataFrame(self.spread(self.chance(self.scores(values))), self.index, labels)

    def bands(self, times: Any, alpha: float) -> pd.DataFrame:
        """A row for each row and time. With no `times`, they cover the fitted ones."""
        reach = critical_value(self.first.fitted, alpha)
        if times is None:
            labels = self.timescale.labels(values := self.grid(_GRID))
        else:
            labels, values = self._read(times)
        with np.errstate(all="ignore"):
            scores, errors = self.scores(values), self.errors(values)
            errors = np.where(np.isinf(scores), 0.0, errors)
            figures = {
                "survival": self.chance(scores),
                "se": self.density(scores.clip(-700, 700)) * errors,
                "lower": self.chance(scores + reach * errors),
                "upper": self.chance(scores - reach * errors),
            }
        columns = {name: self.spread(each).ravel() for name, each in figures.items()}
        columns = {"time": np.tile(labels, len(self.index))} | columns
        return pd.DataFrame(columns, self.index.repeat(len(labels)))

    def _read(self, times: Any) -> tuple[pd.Index, np.ndarray]:
        labels, values = self.timescale.read(times)
        if len(self.index) * len(labels) > _MOST_ENTRIES:
            raise ArgumentError(
                f"{len(self.index):,} rows at {len(labels):,} times are over the limit of "
                f"{_MOST_ENTRIES:,} values. Pass the rows in parts, or fewer times."
            )
        return labels, values


class NormalCurves(Curves):
    """The score is the time's own z."""

    def __init__(self, predictor: JointPredictor, outcome: Outcome, weights: Any) -> None:
        super().__init__(predictor.parts[0], outcome)
        self._predictor, self.spread = predictor, predictor.spread
        mean, log_sd = predictor.values()[:, :, None]
        self._mean = mean
        self._inverse = np.exp(-log_sd) * np.sqrt(predictor.weights(weights))[:, None]

    def scores(self, times: np.ndarray) -> np.ndarray:
        return (times - self._mean) * self._inverse

    def errors(self, times: np.ndarray) -> np.ndarray:
        of_mean, of_sd = self._predictor.values_and_roots()[1][..., None]
        return np.hypot(*(self._inverse * of_mean + self.scores(times) * of_sd))

    def chance(self, scores: np.ndarray) -> np.ndarray:
        return special.ndtr(-scores)

    def density(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)


def usual_rows(
    fitted: Fitted, outcome: Outcome, training: Training, risks: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Rows of low, middle and high risk, or of middle risk in the largest strata; and names."""
    rows = training.shuffled[np.argsort(risks[training.shuffled], kind="stable")]
    if outcome.surv.strata is None:
        centiles = _USUAL_CENTILES if np.ptp(risks) else {"all": 50}
        return rows[len(rows) * np.array([*centiles.values()]) // 100], [*centiles]
    strata = training.columns[outcome.surv.strata.key][rows]
    largest = np.sort(pd.Series(strata).value_counts().index[:_MOST_STRATA])
    names = fitted.variable(outcome.surv.strata.key).levels or ()
    members = [rows[strata == each] for each in largest]
    name = outcome.surv.strata.name
    return np.array([own[len(own) // 2] for own in members]), [
        f"{name} {names[j]}" for j in largest
    ]
