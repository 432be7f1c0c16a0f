"""What a column holds, in a summary that adds over the parts of a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data.column import Column
from nept_gam.data.evaluate import Evaluator, without_value_checks
from nept_gam.data.schema import usable_rows
from nept_gam.data.table import DataTable, complete_rows
from nept_gam.errors import DataError
from nept_gam.formula import Expression

MOST_LEVELS = 1_000_000  # as many as a random effect takes
_FEW_NUMBERS = 2  # more distinct numbers are not told apart
_GLANCE = 100  # rows, which settle nearly every column of numbers
_TOTALS = {"rows": "sum", "low": "min", "high": "max"}


@dataclass(frozen=True, eq=False)
class Census:
    """One column, on the rows that a fit can use."""

    kind: str  # as in `Column`
    categorical: bool
    is_factor: bool
    present: int
    absent: int
    values: pd.DataFrame  # for each: its rows, and the least and greatest response code in them
    is_cut_short: bool  # whether `values` lists only a few of too many
    fingerprint: int  # equal for columns that agree in every row

    @property
    def separates(self) -> bool:
        """Whether the response never varies at one of the values."""
        return not self.is_cut_short and bool((self.values.low == self.values.high).any())

    def __add__(self, other: "Census") -> "Census":
        main = self if self.present else other
        is_cut_short = self.is_cut_short or other.is_cut_short
        values = max(self.values, other.values, key=len)
        if self.present and other.present and not is_cut_short:
            values = _by_value(pd.concat([self.values, other.values]))
        return replace(
            main,
            present=self.present + other.present,
            absent=self.absent + other.absent,
            values=values,
            is_cut_short=is_cut_short or len(values) > _most_values(main.is_factor),
            fingerprint=(self.fingerprint + other.fingerprint) % 2**64,
        )


@dataclass(frozen=True, eq=False)
class CensusRequest:
    """The columns to count, on the weighted rows that have a response and are `complete`."""

    names: Sequence[str]
    labels: Collection[str]  # factors, whatever they hold
    response: Sequence[Expression]
    weights: Any
    freq_weights: Any
    complete: Sequence[str] = ()

    def count(self, table: DataTable, part_number: int = 0) -> dict[str, Census]:
        columns, rows = usable_rows(table, self.response, self.weights, "drop", self.freq_weights)
        usable = np.ones(len(table), bool) if rows.kept is None else rows.kept
        # Laid out over all the rows, since each column keeps others.
        response, copies = np.zeros(len(table), np.uint64), np.ones(len(table), np.int64)
        if len(rows):
            evaluator = Evaluator(columns, rows.row_label, without_value_checks(self.response))
            response[usable] = _response_codes([evaluator.checked(e) for e in self.response])
        if rows.copies is not None:
            copies[usable] = rows.copies
        if (whole := complete_rows(map(table.column, self.complete))) is not None:
            usable = usable & whole
        marks = np.random.default_rng(part_number).integers(2**63, size=len(table), dtype=np.uint64)
        tally = pd.DataFrame({"rows": copies, "response": response, "mark": 2 * marks + 1})
        return {name: _census(name, self._read(table, name), usable, tally) for name in self.names}

    def _read(self, table: DataTable, name: str) -> Column:
        try:
            column = table.column(name)
        except DataError as error:
            written = Expression.column(name).key
            raise DataError(f"{error} To leave it out, end the formula with - {written}.") from None
        return replace(column, categorical=True) if name in self.labels else column


def _census(name: str, column: Column, usable: np.ndarray, tally: pd.DataFrame) -> Census:
    kept = usable if column.missing is None else usable & ~column.missing
    absent = int(tally.rows.to_numpy()[usable & ~kept].sum())
    if not kept.all():
        column, tally = column.take(name, kept), tally[kept]
    most, first = _most_values(column.is_factor), np.arange(min(len(column), _GLANCE))
    shown = column.at(first) if len(column.at(first).distinct()[1]) > most else column
    codes, distinct = shown.distinct()
    own = tally[: len(shown)]
    values = _by_value(
        pd.DataFrame({"rows": own.rows, "low": own.response, "high": own.response}).set_axis(codes)
    )
    values.index = pd.Index(distinct, dtype=object)[values.index]
    return Census(
        column.kind,
        column.categorical,
        column.is_factor,
        int(tally.rows.sum()),
        absent,
        values,
        len(values) > most,
        int(_hashes(column) @ tally.mark.to_numpy()),
    )


def _most_values(is_factor: bool) -> int:
    return MOST_LEVELS if is_factor else _FEW_NUMBERS


def _by_value(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(level=0, sort=False).agg(_TOTALS)


def _response_codes(response: Sequence[Column]) -> np.ndarray:
    """Equal where the response is. For successes and failures, that is their proportion."""
    if len(response) != 2 or any(each.kind == "text" for each in response):
        return _hashes(response[0])
    hits, misses = (each.numbers for each in response)
    with np.errstate(all="ignore"):
        return pd.util.hash_array(hits / (hits + misses))


def _hashes(column: Column) -> np.ndarray:
    if column.kind != "text":
        return ~pd.util.hash_array(column.numbers)  # or 0 would count as a missing value does
    codes, levels = column.distinct()
    return pd.util.hash_array(np.array(levels, object), categorize=False)[codes]
