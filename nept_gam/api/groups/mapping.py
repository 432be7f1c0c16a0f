"""What the models and the trackers of all the groups have in common."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.api.groups.running import Split, row_arrays
from nept_gam.backends import single_blas_thread
from nept_gam.data import DataTable, read_table
from nept_gam.data.group_keys import GroupKeys, part_of
from nept_gam.errors import ArgumentError
from nept_gam.output.tables import counted
from nept_gam.storage import SavedGroups, write_model


class ByGroup(Mapping[Hashable, Any]):
    """A mapping from the key of each group that did not fail, in the order of their levels."""

    def __init__(
        self,
        keys: GroupKeys,
        members: Mapping[int, Any],
        failures: Mapping[int, str],
        warnings: Mapping[int, tuple[str, ...]],
    ) -> None:
        self._keys, self._members, self._failures = keys, dict(members), dict(failures)
        self._warnings = dict(warnings)

    # A Mapping would compare its members, and could not be hashed.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, key: Any) -> Any:
        if (number := self._keys.number(key)) in self._members:
            return self._members[number]
        if number in self._failures:
            raise KeyError(f"The group {key!r} failed: {self._failures[number]}")
        raise KeyError(f"There is no group {key!r}, only {self._keys.listed([*self._members])}.")

    def __iter__(self) -> Iterator[Hashable]:
        return (self._keys.values[number] for number in self._members)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def by(self) -> list[str]:
        """The columns that tell the groups apart."""
        return list(self._keys.names)

    @property
    def failures(self) -> dict[Hashable, str]:
        """The cause, for each group that failed."""
        return {self._keys.values[number]: cause for number, cause in self._failures.items()}

    @property
    def nobs(self) -> int:
        """The number of rows, over all the groups."""
        return sum(member.nobs for member in self._members.values())

    @property
    def warnings(self) -> dict[Hashable, tuple[str, ...]]:
        """Those of each group whose fit gave any."""
        return {self._keys.values[number]: own for number, own in self._warnings.items()}

    @single_blas_thread()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the groups to one file, without their training rows, for `nept_gam.load`."""
        write_model(self._saved(), path)

    def _saved(self) -> SavedGroups:
        numbers = range(len(self._keys))
        return SavedGroups(
            self._keys,
            tuple(self._members[j]._saved() if j in self._members else None for j in numbers),
            tuple(self._failures.get(j) for j in numbers),
            tuple(self._warnings.get(j, ()) for j in numbers),
        )

    def _chosen(self, groups: Any) -> dict[int, Any]:
        if groups is None:
            return self._members
        wanted = groups if isinstance(groups, list | range | pd.Index | np.ndarray) else [groups]
        for key in (key for key in wanted if key not in self):
            raise ArgumentError(f"groups= has {key!r}, which is no group with a model.")
        return {number: self._members[number] for number in map(self._keys.number, wanted)}

    @property
    def _first(self) -> Any:
        return next(iter(self._members.values()))

    @property
    def _extent(self) -> str:
        failed = f", {len(self._failures):,} failed" * bool(self._failures)
        return f"{counted(len(self), 'group')} by {', '.join(self.by)}{failed}"

    def _split(self, table: DataTable, result: str | None) -> Split:
        return Split.of(self._keys, table, self._members, result)

    def _answers(
        self, new: Any, ask: Callable[..., Any], result: str = "get NaN", **arguments: Any
    ) -> tuple[Split, dict[int, Any]]:
        """`ask(number, rows, **arguments)` for each group with rows in `new`."""
        split = self._split(table := read_table(new), result)
        if not split.rows:  # answers for no rows still tell the columns
            split = replace(split, rows=dict.fromkeys(self._examples(), np.arange(0)))
        arrays = row_arrays(table, arguments)

        def answer(number: int) -> Any:
            rows = split.rows[number]
            own = {role: column.at(rows) for role, column in arrays.items()}
            return ask(number, part_of(table, rows), **arguments | own)

        return split, split.each(answer)

    def _examples(self) -> list[int]:
        return [next(iter(self._members))]
