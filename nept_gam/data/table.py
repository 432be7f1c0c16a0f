"""The caller's table, whatever its library. A column is read only when it is asked for."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import reduce
from operator import or_
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nept_gam.backends import HOST, Array, Backend, scans
from nept_gam.backends.arrays import lies_on_gpu, shares_memory, xp_of
from nept_gam.data.column import TIMES, Column, as_array, is_from, stored_column
from nept_gam.data.evaluate import Evaluator
from nept_gam.data.frame import Frame
from nept_gam.errors import DataError, no_such_column
from nept_gam.formula.expression import TRANSFORMS, Expression


class HasKinds(Protocol):
    """A table, in memory or not."""

    def kind(self, expression: Expression) -> str: ...


class DataTable:
    """Named columns of equal length. It keeps what it has read, so make one for each call."""

    backend: Backend = HOST  # where its columns are checked and kept
    has_gpu_columns = False  # as the caller gave them
    early: np.ndarray | None = None  # rows that a fit leaves out, since their lags begin too soon

    def __init__(
        self, labels: Iterable[Any], fetch: Callable[[Any], Any], count: int, index: pd.Index | None
    ) -> None:
        self._labels, self._fetch = list(labels), fetch
        self._stored: dict[str, Column] = {}
        self._columns: dict[str, Column] = {}
        self._has_index = index is not None
        self.names = tuple(map(str, self._labels))
        self.index = pd.RangeIndex(count) if index is None else index

    def __len__(self) -> int:
        return len(self.index)

    def on(self, backend: Backend) -> "DataTable":
        if backend is self.backend:
            return self
        other = copy.copy(self)
        other.backend, other._columns = backend, {}
        return other

    def detached(self, names: Iterable[str]) -> "DataTable":
        """Those columns, safe from later changes to the caller's. Each stays where it was given."""
        columns = {name: self.stored(name).detached() for name in names}
        return DataTable(columns, columns.__getitem__, len(self), self.index)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.stored(name).placed(self.backend).checked()
        return self._columns[name]

    def stored(self, name: str) -> Column:
        if name not in self._stored:
            if (count := self.names.count(name)) == 0:
                if name in self.index.names:
                    raise DataError(f"{name!r} is the data's index. Call .reset_index() first.")
                others = [other for other in self.names if other not in self._stored]
                raise DataError(no_such_column(name, others))
            if count > 1:
                raise DataError(f"The data has {count} columns named {name!r}. Keep only one.")
            values = self._fetch(self._labels[self.names.index(name)])
            self._stored[name] = self.lined_up(name, values)
        return self._stored[name]

    def take(self, rows: np.ndarray) -> "DataTable":
        """The rows at these positions."""
        return DataTable(
            self.names, lambda name: self.stored(name).at(rows), len(rows), self.index[rows]
        )

    def with_columns(self, names: Iterable[str], fetch: Callable[[str], Column]) -> "DataTable":
        """With those of `names` that it lacks."""
        added = {name: None for name in names if name not in self.names}
        if not added:
            return self
        other = DataTable(
            [*self.names, *added],
            lambda name: fetch(name) if name in added else self.stored(name),
            len(self),
            self.index,
        )
        other._has_index = self._has_index
        return other

    def read(self, name: str, values: Any) -> Column:
        return self.lined_up(name, values).placed(self.backend).checked()

    def lined_up(self, name: str, values: Any) -> Column:
        """`values` as a stored column, if they surely line up with the rows."""
        column = stored_column(name, values)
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
        if expression.operation in ("C", *TRANSFORMS):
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
        floor = xp_of(column.values).floor
        return "real" if any(scans.total(lambda x: floor(x) < x, p) for p in parts) else "integer"


def complete_rows(columns: Iterable[Column]) -> Array | None:
    """Which rows have a value in every column; None if all do."""
    masks = [column.missing for column in columns if column.missing is not None]
    return ~reduce(or_, masks) if masks else None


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
            "This takes no Parquet path or Dask frame, unlike fit and predict. Here the rows "
            "must be in memory: use pandas.read_parquet() or the Dask frame's .compute()."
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
        if is_single(value) and shares_memory(value):
            value = as_array(str(label), value).item()
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        return [value] * count if is_single(value) else value

    # Neither way of sharing memory promises a length.
    bare = (k for k, value in data.items() if not isinstance(value, Sized) and shares_memory(value))
    data = {**data, **{label: as_array(str(label), data[label]) for label in bare}}
    columns = [value for value in data.values() if not is_single(value)]
    count = Counter(map(len, columns)).most_common(1)[0][0] if columns else 1
    indexes = (c.index for c in columns if isinstance(c, pd.Series) and len(c) == count)
    table = DataTable(data, fetch, count, next(indexes, None))
    table.has_gpu_columns = any(map(lies_on_gpu, columns))
    return table
