"""The values that tell groups apart, and each group's rows in a table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.backends.arrays import on_host
from nept_gam.data.column import Column, stored_column
from nept_gam.data.frame import Frame
from nept_gam.data.schema import Schema
from nept_gam.data.table import DataTable, complete_rows, read_table
from nept_gam.data.variable import Variable, learn_variable
from nept_gam.errors import ArgumentError, DataError
from nept_gam.formula import Expression

UNKNOWN, MISSING = -1, -2  # in the place of a group's number
_SHOWN = 5  # groups named in a message


def key_names(by: Any) -> list[str]:
    names = list(by) if isinstance(by, list | tuple | pd.Index) else [by]
    if not (names and all(isinstance(n, str) for n in names) and len(set(names)) == len(names)):
        raise ArgumentError(
            f"by must be a column's name, or a list of different ones, not {repr(by)[:60]}."
        )
    return names


@dataclass(frozen=True, eq=False)
class GroupKeys:
    """Groups are numbered in the order of their levels. A key is a value, or a tuple of several."""

    variables: tuple[Variable, ...]  # factors
    codes: np.ndarray  # a row for each group, with its level of each

    @classmethod
    def learn(cls, table: DataTable, names: Sequence[str]) -> tuple[Self, np.ndarray]:
        """The groups that have rows, and the number of each row's."""
        columns = {name: table.column(name) for name in names}
        rows = Frame({}, table.index, complete_rows(columns.values()))
        if not len(rows):
            raise DataError(f"No row has a value for {' and '.join(map(repr, names))}, in by=.")
        columns = {name: column.take(name, rows.kept) for name, column in columns.items()}
        factors = (Expression.column(name).as_factor() for name in names)
        learned = [learn_variable(factor, columns, rows, False, {}) for factor in factors]
        found = pd.MultiIndex.from_arrays([on_host(coded) for _, coded in learned])
        distinct = found.unique().sort_values()
        keys = cls(tuple(each for each, _ in learned), distinct.to_frame().to_numpy(np.int64))
        return keys, _spread(distinct.get_indexer(found), rows)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def names(self) -> list[str]:
        return [variable.expression.columns[0] for variable in self.variables]

    @cached_property
    def index(self) -> pd.Index:
        values = [each.decode(self.codes[:, j]) for j, each in enumerate(self.variables)]
        if len(values) == 1:
            return pd.Index(values[0], name=self.names[0])
        return pd.MultiIndex.from_arrays(values, names=self.names)

    @cached_property
    def values(self) -> list[Hashable]:
        return self.index.tolist()

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {key: number for number, key in enumerate(self.values)}

    @cached_property
    def _coded(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(self.codes.T)

    def numbers(self, table: DataTable) -> np.ndarray:
        """Of each row's group; UNKNOWN or MISSING if it has none."""
        variables = {variable.expression.key: variable for variable in self.variables}
        rows = Schema(variables).encode(table, list(variables), allow_unseen=variables)
        found = pd.MultiIndex.from_arrays([on_host(rows.columns[key]) for key in variables])
        return _spread(self._coded.get_indexer(found), rows)

    def number(self, key: Any) -> int:
        """A key may be in any form that its column could hold, such as a date for a time."""
        if key in self._numbers:
            return self._numbers[key]
        parts = key if isinstance(key, tuple) else (key,)
        try:
            row = {name: pd.Series([part]) for name, part in zip(self.names, parts, strict=True)}
            return int(self.numbers(read_table(row))[0])
        except ValueError:
            return UNKNOWN

    def label(self, number: int) -> str:
        pairs = zip(self.variables, self.codes[number], strict=True)
        return ", ".join(str((variable.levels or ())[code]) for variable, code in pairs)

    def listed(self, numbers: Sequence[int]) -> str:
        """The first few of these groups, for a message."""
        shown = "; ".join(map(self.label, islice(numbers, _SHOWN)))
        return f"{', '.join(self.names)} = {shown}{'; …' * (len(numbers) > _SHOWN)}"


def _spread(numbers: np.ndarray, rows: Frame) -> np.ndarray:
    whole = np.full(len(rows.index), MISSING)
    whole[slice(None) if rows.kept is None else on_host(rows.kept)] = numbers
    return whole


def rows_by_group(numbers: np.ndarray) -> dict[int, np.ndarray]:
    """The positions that have each number, in order."""
    found = pd.Series(numbers).groupby(numbers).indices
    return {int(number): found[number] for number in sorted(found)}


def part_of(table: DataTable, rows: np.ndarray) -> DataTable:
    """As `table.take`, but one group's stray text leaves the others' numbers as they are."""
    return DataTable(
        table.names, lambda name: _at(name, table.stored(name), rows), len(rows), table.index[rows]
    )


def _at(name: str, column: Column, rows: np.ndarray) -> Column:
    column = column.at(rows)
    if column.mixed and not column.categorical:
        codes = column.entries
        return stored_column(name, np.where(codes < 0, None, column.values[codes]))
    return column if column.codes is not None else replace(column, is_private=True)
