"""The trackers of all the groups."""

import copy
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from nept_gam.api.groups.mapping import ByGroup
from nept_gam.backends import single_blas_thread
from nept_gam.data import DataTable
from nept_gam.errors import ArgumentError
from nept_gam.output.group_views import evenly_spaced
from nept_gam.output.views import MOST_NAMED_CURVES

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GroupedTracker(ByGroup):
    """What `GroupedModel.track` returns: a mapping from each group to its `Tracker`."""

    def __repr__(self) -> str:
        formula = self._first.model.formula
        return f"<GroupedTracker of {formula!r}, {self._extent}, after {self.nobs:,} rows>"

    @single_blas_thread()
    def observe(self, rows: Any, *, weights: Any = None) -> Self:
        """As `Tracker.observe`. After an error in one group's rows, no group has learned."""
        before = {}

        def learn(number: int, own: DataTable, weights: Any) -> None:
            before[number] = copy.copy(tracker := self._members[number])
            tracker.observe(own, weights=weights)

        try:
            self._answers(rows, learn, "are ignored", weights=weights)
        except BaseException:
            for number, earlier in before.items():
                vars(self._members[number]).update(vars(earlier))
            raise
        return self

    @single_blas_thread()
    def forecast(self, new: Any, alpha: float = 0.05, *, weights: Any = None) -> pd.DataFrame:
        """As `Tracker.forecast`, on the index of `new`. Rows of a group with no tracker get NaN."""

        def ask(number: int, own: DataTable, weights: Any) -> pd.DataFrame:
            return self._members[number].forecast(own, alpha, weights=weights)

        split, found = self._answers(new, ask, weights=weights)
        return split.joined(found)

    @property
    def origin(self) -> pd.Series:
        """Each tracker's, under its group."""
        found = [tracker.origin for tracker in self._members.values()]
        if isinstance(found[0], pd.Series):
            return pd.concat(found, keys=list(self), names=[*self.by, *found[0].index.names])
        return pd.Series(found, self._keys.index[list(self._members)])

    @property
    def multipliers(self) -> pd.DataFrame:
        """Each tracker's, under its group."""
        found = [tracker.multipliers for tracker in self._members.values()]
        return pd.concat(found, keys=list(self), names=[*self.by, *found[0].index.names])

    def plot(self, groups: Any = None, *, ax: Any = None) -> "Figure":
        """`multipliers` in a panel each, for up to eight `groups`; by default evenly spaced."""
        from nept_gam.output.tracking_plots import plot_multipliers

        chosen = list(self._chosen(groups))
        if groups is not None and not 0 < len(chosen) <= MOST_NAMED_CURVES:
            raise ArgumentError(f"groups= must name from 1 to {MOST_NAMED_CURVES} groups.")
        tables = {}
        for number in evenly_spaced(chosen, MOST_NAMED_CURVES):
            if (table := self._members[number].multipliers).index.nlevels > 1:
                raise ArgumentError("Each group has several series. Use tracker[key].plot().")
            tables[self._keys.label(number)] = table
        whole = pd.concat(tables, names=[", ".join(self.by), table.index.name])
        return plot_multipliers(whole, self._first.model._fitted, None, ax)

    def __copy__(self) -> Self:
        trackers = {number: copy.copy(each) for number, each in self._members.items()}
        return type(self)(self._keys, trackers, self._failures, self._warnings)
