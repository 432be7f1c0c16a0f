"""The caller's table, whatever its library. A column is read only when it is asked for."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nept_gam.data.column import TIMES, Column, is_from, read_column
from nept_gam.data.evaluate import Evaluator
from nept_gam.data.frame import Frame
from nept_gam.errors import DataError, no_such_column
from nept_gam.formula import Expression


class HasKinds(Protocol):
    """A table, in memory or not."""

    def kind(self, expression: Expression) -> str: ...


class DataTable:
    """Named columns of equal length. It keeps what it has read, so make one for each call."""

    def __init__(
        self, labels: Iterable[Any], fetch: Callable[[Any], Any], count: int, index: pd.Index | None
    ) -> None:
        self._labels, self._fetch = list(labels), fetch
        self._columns: dict[str, Column] = {}
        self._has_index = index is not None
        self.names = tuple(map(str, self._labels))
        self.index = pd.RangeIndex(count) if index is None else index

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            if (count := self.names.count(name)) == 0:
                if name in self.index.names:
                    raise DataError(f"{name!r} is the data's index. Call .reset_index() first.")
                others = [other for other in self.names if other not in self._columns]
                raise DataError(no_such_column(name, others))
            if count > 1:
                raise DataError(f"The data has {count} columns named {name!r}. Keep only one.")
            self._columns[name] = self.read(name, self._fetch(self._labels[self.names.index(name)]))
        return self._columns[name]

    def take(self, rows: np.ndarray) -> "DataTable":
        """The rows at these positions."""
        return DataTable(
            self.names, lambda name: self.column(name).at(rows), len(rows), self.index[rows]
        )

    def read(self, name: str, values: Any) -> Column:
        """`values` as a column, if they surely line up with the rows."""
        column = read_column(name, values)
        if len(column) != len(self):
            raise DataError(
                f"{name!r} has {len(column):,} values, but the data has {len(self):,} rows."
            )
        if (
            isinstance(values, pd.Series)
            and self._has_index
            and not self.index.equals(values.index)
        ):
            raise DataError(
                f"The index of {name!r} differs from the data's, so its rows could be matched by "
                "label or by position. Use .reindex() for the first or .to_numpy() for the second."
            )
        return column

    def kind(self, expression: Expression, state: Mapping[str, np.ndarray] | None = None) -> str:
        """One of "factor", "digits" (as text), "time", "integer" (all whole) and "real"."""
        if expression.operation in ("C", "poly", "scale"):
            return "factor" if expression.operation == "C" else "real"
        columns = {name: self.column(name) for name in expression.columns}
        frame = Frame({}, self.index, complete_rows(columns.values()))
        if len(frame) == 0:
            return "real"
        columns = {name: column.take(name, frame.kept) for name, column in columns.items()}
        with np.errstate(all="ignore"):
            column = Evaluator(columns, frame.row_label, dict(state or {})).evaluate(expression)
        if column.is_factor:
            digits = column.kind == "text" and all(map(str.isdigit, column.distinct()[1]))
            return "digits" if digits else "factor"
        if column.kind in TIMES:
            return "time"
        # The first few values settle nearly every real column.
        parts = (column.values[:100], column.values) if column.values.dtype.kind == "f" else ()
        return "real" if any((np.floor(part) < part).any() for part in parts) else "integer"


def complete_rows(columns: Iterable[Column]) -> np.ndarray | None:
    """Which rows have a value in every column; None if all do."""
    masks = [column.missing for column in columns if column.missing is not None]
    return ~np.logical_or.reduce(masks) if masks else None


def read_table(data: Any) -> DataTable:
    """Wrap a pandas or polars frame, an Arrow table or a dict of columns."""
    if isinstance(data, DataTable):
        return data
    if is_from("narwhals", data, "DataFrame"):
        data = data.to_native()
    if isinstance(data, pd.DataFrame):
        return DataTable(data.columns.tolist(), data.__getitem__, len(data), data.index)
    if is_from("pyarrow", data, "Table", "RecordBatch"):
        from nept_gam.data.arrow import PandasNotes

        restored = PandasNotes(data.schema).restored
        return DataTable(data.schema.names, lambda n: restored(n, data[n]), data.num_rows, None)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if (table := _from_other_library(data)) is not None:
        return table
    advice = ""
    if isinstance(data, pd.Series):
        advice = " For one row of a frame use frame.iloc[[i]]."
    elif is_from("polars", data, "LazyFrame"):
        advice = " Call .collect() on it first."
    elif isinstance(data, str | os.PathLike) or is_from("dask.dataframe", data, "DataFrame"):
        raise DataError(
            "Only fit, predict and get_prediction take a Parquet path or a Dask frame. Here the "
            "rows must be in memory: use pandas.read_parquet() or the Dask frame's .compute()."
        )
    raise DataError(
        "The data must be a pandas or polars DataFrame, an Arrow table or a dict of columns, "
        f"not {type(data).__name__}.{advice}"
    )


def _from_other_library(data: Any) -> DataTable | None:
    """A frame in memory of any library that narwhals knows."""
    import narwhals.stable.v2 as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    index = None
    if frame.implementation.is_pandas_like():
        index = frame.select(frame.columns[:1]).to_pandas().index
    return DataTable(frame.columns, frame.get_column, len(frame), index)


def _from_mapping(data: Mapping[Any, Any]) -> DataTable:
    """The commonest length is the table's. A single value is repeated for every row."""

    def is_single(value: object) -> bool:
        unsized = not isinstance(value, Sized) or getattr(value, "ndim", 1) == 0
        return unsized or isinstance(value, str)

    def fetch(label: Any) -> Any:
        value = data[label]
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        return [value] * count if is_single(value) else value

    columns = [value for value in data.values() if not is_single(value)]
    count = Counter(map(len, columns)).most_common(1)[0][0] if columns else 1
    indexes = (c.index for c in columns if isinstance(c, pd.Series) and len(c) == count)
    return DataTable(data, fetch, count, next(indexes, None))
