"""The rows of a fit: those that it passes over and samples, and those that a model keeps."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nept_gam.backends import HOST, Array
from nept_gam.backends.arrays import is_on_device, on_host, picked
from nept_gam.data import Frame, Variable
from nept_gam.data.keys import COPIES, PRIOR_WEIGHTS, RESPONSE, WEIGHTS
from nept_gam.data.missing import flagged, unflagged
from nept_gam.design.repeats import observations, shuffled_observations
from nept_gam.design.source import Changed, Columns, InMemory, Source
from nept_gam.design.telling import telling_flags
from nept_gam.effects.base import Input
from nept_gam.numerics.sampling import distinct_values, ends_of, value_share

SAMPLE_ROWS = 50_000  # they place a quantile to about 0.2%
_THREADED_ROWS = 100_000  # shorter columns sort sooner than a thread starts
_SHUFFLED_ROWS = 20_000  # as many as any check or plot uses

Changes: TypeAlias = tuple[Callable[[Columns], Columns], ...]


def changed(columns: Columns, changes: Changes) -> dict[str, Array]:
    return dict(reduce(lambda rows, change: change(rows), changes, columns))


class TrainingRows:
    """The coded training columns, and the bounded views of them that effects learn from.

    The columns may be on a device, but the views are on the host. If they `span_variables`, each
    reaches both ends of its variable's range, and need not be scanned for them.
    """

    def __init__(
        self, columns: Columns, variables: Mapping[str, Variable], span_variables: bool = False
    ) -> None:
        self.columns, self.variables = columns, variables
        self.source: Source = InMemory(columns)
        self.count = self.source.observation_count
        self._distinct: dict[str, np.ndarray] = {}
        self._original, self._span_variables = columns, span_variables
        self.changes: Changes = ()
        self.label_key: str | None = None  # of a response of classes
        self.knots: Mapping[str, np.ndarray] = {}  # those that the user gave, by key

    @cached_property
    def shuffled(self) -> np.ndarray:
        columns = {key: each for key, each in self.columns.items() if self.is_hashed(key)}
        ends = self.ends([key for key in columns if key != COPIES])
        return shuffled_observations(columns, SAMPLE_ROWS, ends)

    def is_hashed(self, key: str) -> bool:
        """Classes are left out where there are inputs, or their names would choose the samples."""
        is_class = self.label_key is not None and key in (self.label_key, RESPONSE)
        return not is_class or len(self.variables) == 1

    @property
    def is_on_device(self) -> bool:
        return is_on_device(next(iter(self.columns.values())))

    def ends(self, keys: Sequence[str]) -> np.ndarray:
        """As `ends_of` those columns."""
        found = []
        for key in keys:
            variable = self.variables.get(key) if self._span_variables else None
            if variable is not None and variable.width == 1:
                found.append((variable.low, variable.high))
            else:
                found.extend(ends_of([self.columns[key]]))
        return np.array(found)

    def sample(self, most: int) -> dict[str, np.ndarray]:
        return observations(self.columns, self.shuffled[:most])

    def changed(self, change: Callable[[Columns], Columns]) -> "TrainingRows":
        """The same rows and samples, with the columns that `change` makes of any of them."""
        other = copy.copy(self)
        other.shuffled, other.changes = self.shuffled, (*self.changes, change)
        other.columns = change(self.columns)
        if isinstance(self.source, InMemory):
            other.source = InMemory(other.columns)
        else:
            other.source = Changed(self.source, change, tuple(other.columns))
        return other

    def likewise(self, columns: Columns) -> dict[str, np.ndarray]:
        """Any rows, with the changes that these have had."""
        return dict(self.columns) if columns is self._original else changed(columns, self.changes)

    def sort(self, keys: Sequence[str]) -> None:
        """Find these columns' distinct values: side by side, unless each is shared out itself."""

        def distinct(key: str) -> np.ndarray:
            variable = self.variables[key]
            ends = np.array([variable.low, variable.high]) if self._span_variables else None
            if (values := self.present(key)).ndim > 1:  # of dlag(), whose other lags repeat these
                values = np.r_[values[:, 0], values[:, -1], variable.low, variable.high]
            return distinct_values(values, ends)

        keys = [key for key in dict.fromkeys(keys) if self.variables[key].levels is None]
        is_sorted_whole = self.count >= _THREADED_ROWS and value_share(self.source.count) == 1
        each = HOST.map if is_sorted_whole and not self.is_on_device else map
        self._distinct.update(zip(keys, each(distinct, keys), strict=True))

    def present(self, key: str) -> Array:
        """A variable's values, without those that only fill a gap."""
        return self.columns[key][unflagged(self.variables[key].flags, self.columns)]

    @cached_property
    def _telling_flags(self) -> set[str]:
        return telling_flags(self.variables, self.sample(_SHUFFLED_ROWS), self.count)

    def input(self, key: str, without: Sequence[str] = ()) -> Input:
        """In the rows that have none of the flags `without`."""
        variable, column, count = self.variables[key], self.columns[key], self.count
        column = column[:, 1:] if variable.leads_with_place else column

        def sampled(values: Array) -> np.ndarray:
            return on_host(values) if self.count <= SAMPLE_ROWS else picked(values, self.shuffled)

        sample: Any = sampled(column) if count <= SAMPLE_ROWS else lambda: sampled(column)
        if variable.levels:
            distinct: np.ndarray = np.arange(len(variable.levels))
        elif variable.is_flag:  # one that tells nothing is passed off as a constant
            distinct = np.arange(1.0 + (key in self._telling_flags))
            sample = (sample() if callable(sample) else sample) * distinct[-1]
        else:
            distinct = self._distinct.get(key, np.array([variable.low, variable.high]))
        if (marks := flagged(without, self.columns)) is not None:
            present = ~sampled(marks)
            sample, count = sampled(column)[present], round(count * np.mean(present))
        elif not variable.levels and any(flag in self.columns for flag in variable.flags):
            distinct = np.union1d(distinct, variable.filling)
        return Input(
            name=variable.expression.name,
            distinct=distinct,
            sample=sample,
            row_count=count,
            levels=variable.levels,
            is_time=variable.kind in ("datetime", "timedelta"),
            knots=self.knots.get(key),
        )


@dataclass(frozen=True, eq=False)
class Training:
    """The rows that were fitted. Their columns include the response, weights and offset.

    Of a large table in parts they are a sample, with rows added for any level or extreme it lacks.
    """

    frame: Frame
    fair: np.ndarray | None = None  # in a sample, the positions of its own rows, shuffled
    run: Frame | None = None  # and the table's first rows, which are neighbours
    scale_part: "Training | None" = None

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return self.frame.columns

    @property
    def y(self) -> np.ndarray:
        return self.columns[RESPONSE]

    @property
    def weights(self) -> np.ndarray:
        return self.columns.get(WEIGHTS, np.broadcast_to(1.0, len(self.y)))

    def following(self, rows: TrainingRows) -> "Training":
        """With the changes that a fit made to the columns of its rows."""
        frame = replace(self.frame, columns=rows.likewise(self.columns))
        run = self.run and replace(self.run, columns=rows.likewise(self.run.columns))
        return replace(self, frame=frame, run=run)

    @property
    def prior_weights(self) -> np.ndarray:
        """As they were given. In a location-scale model, `weights` are these over the variance."""
        return self.columns.get(PRIOR_WEIGHTS, self.weights)

    @cached_property
    def index(self) -> pd.Index:
        return self.frame.index if self.frame.kept is None else self.frame.index[self.frame.kept]

    @cached_property
    def shuffled(self) -> np.ndarray:
        """The rows of up to 20,000 observations, of which any prefix is a fair sample."""
        if self.fair is None:
            return shuffled_observations(self.columns, _SHUFFLED_ROWS)
        if COPIES not in self.columns:
            return self.fair[:_SHUFFLED_ROWS]
        sample = {key: column[self.fair] for key, column in self.columns.items()}
        return self.fair[shuffled_observations(sample, _SHUFFLED_ROWS)]
