"""A Dask frame, summed where its partitions are. Importing this module imports Dask."""

import glob
import io
import math
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from functools import cached_property, lru_cache
from operator import itemgetter
from os.path import isdir
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import pandas as pd
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.dataframe.utils import UNKNOWN_CATEGORIES
from dask.delayed import delayed
from pyarrow import ArrowException

from nept_gam.backends import CallersDevice, single_blas_thread
from nept_gam.data import DataTable, read_table
from nept_gam.data.column import Column
from nept_gam.errors import DataError, NeptGamError
from nept_gam.sources.folders import list_files, refuse_logged_table
from nept_gam.sources.parquet import ParquetParts
from nept_gam.sources.parquet_file import ParquetFile
from nept_gam.sources.parts import Item, Merge, Parts, TablePart, Total, merged

_BRANCHES = 8  # sums that one task adds, and so holds at once
# What a pass sends is the model, which can be large without holding any rows.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


class DaskParts(Parts):
    is_local = False

    def __init__(self, frame: Any) -> None:
        self._frame, self._labels = frame, list(frame.columns)
        self.names = tuple(map(str, self._labels))
        self._count: float = math.inf
        # Files that are named one by one may be those that a table's log lists.
        for pattern in (pattern for patterns in self._patterns() for pattern in patterns):
            paths = [Path(path) for path in glob.glob(pattern) if path != pattern or isdir(path)]
            for folder in {path if path.is_dir() else path.parent for path in paths}:
                refuse_logged_table(folder)

    def run(
        self,
        columns: Sequence[str],
        visit: Callable[[TablePart], Item],
        total: Callable[[Iterable[Item]], Total | None],
        merge: Merge[Total],
    ) -> Total | None:
        job, frame = delayed(_Job((visit, total, merge, self._unordered))), self._select(columns)
        leaves = [delayed(_visit)(job, j, rows) for j, rows in enumerate(frame.to_delayed())]
        level = leaves
        while len(level) > 1:
            groups = (level[j : j + _BRANCHES] for j in range(0, len(level), _BRANCHES))
            level = [delayed(_merge)(job, *group) for group in groups]
        try:
            self._count, whole = self._compute(level[0], leaves)
        except DataError as error:
            raise DataError(f"{error}{self._file_at_fault(columns, False)}") from None
        except (NeptGamError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
            is_corrupt = isinstance(error, OSError | ArrowException)
            raise DataError(
                f"Dask could not compute the frame ({cause})."
                + self._file_at_fault(columns, is_corrupt)
            ) from error
        self.progress.end_pass()
        return whole

    def map(self, function: Callable[[DataTable], Any]) -> Any:
        meta, columns = self.rehearse(function)
        job, frame = delayed(_Job(function)), self._select(columns)
        meta.index = frame._meta.index
        return frame.map_partitions(_apply, job, meta=meta)

    def _file_at_fault(self, columns: Sequence[str], is_corrupt: bool) -> str:
        """Dask's errors name no file, so look through the Parquet files that can be seen here."""
        for paths in self._local_paths():
            try:
                ParquetParts(*paths).verify(columns, is_corrupt)
            except DataError as error:
                return f" {error}"
        return ""

    def _patterns(self) -> Iterator[list[str]]:
        """The paths, or patterns of them, that each `read_parquet` behind the frame was given."""
        for step in self._frame.expr.find_operations(ReadParquet):
            yield list(map(str, step.path if isinstance(step.path, list | tuple) else [step.path]))

    def _local_paths(self) -> Iterator[list[Path]]:
        """What each of those reads, if that can be seen here."""
        for patterns in self._patterns():
            if paths := [Path(path) for pattern in patterns for path in glob.glob(pattern)]:
                yield paths

    def _select(self, columns: Sequence[str]) -> Any:
        self.require(columns)
        return self._frame[[self._labels[self.names.index(name)] for name in columns]]

    @cached_property
    def _unordered(self) -> set[str]:
        """Dask makes a categorical of any dictionary, even one that lists values as they came."""
        unknown = [
            name
            for name, dtype in self._frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
            and set(dtype.categories[:2]) <= {UNKNOWN_CATEGORIES}
        ]
        names = set()
        for paths in self._local_paths() if unknown else ():
            with suppress(DataError):
                file = ParquetFile(list_files(paths[0])[0])
                names |= {name for name in unknown if name in file.names and file.lacks_order(name)}
        return names

    def _compute(self, root: Any, leaves: Sequence[Any]) -> Any:
        """On the user's scheduler, with each partition's rows reported as it ends."""
        client = getattr(get_scheduler(collections=[self._frame]), "__self__", None)
        if client is None:
            keys = {leaf.key for leaf in leaves}

            def note(key: Any, result: Any, *_: Any) -> None:
                if key in keys:
                    self.progress.add_rows(result[0], self._count)

            with Callback(posttask=note):
                return root.compute()
        from distributed import as_completed

        with dask.config.set(_QUIET):
            whole, *counts = client.compute([root, *map(delayed(itemgetter(0)), leaves)])
        for _, count in as_completed(counts, loop=client.loop, with_results=True):
            self.progress.add_rows(count, self._count)
        return whole.result()


class _Pickler(cloudpickle.Pickler):
    """Leaves out the tables that a worker can work out again, which dwarf the rest of a model."""

    def reducer_override(self, value: Any) -> Any:
        if not is_dataclass(value) or isinstance(value, type) or not hasattr(value, "__dict__"):
            return super().reducer_override(value)
        kind = type(value)
        state = {
            name: item
            for name, item in vars(value).items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }
        return object.__new__, (kind,), state


class _Job:
    """The functions of a pass, to be called as if in the caller's thread."""

    def __init__(self, functions: Any) -> None:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(functions)
        self._packed, self._device = buffer.getvalue(), CallersDevice()

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with single_blas_thread(), self._device.used():
            yield _unpacked(self._packed, self._device)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes, _: CallersDevice) -> Any:
    """A worker's tasks of one pass share the job, and so the tables that the first one builds."""
    return pickle.loads(packed)


def _visit(job: _Job, number: int, rows: Any) -> tuple[int, Any]:
    with job.opened() as (visit, total, _, unordered):
        return len(rows), total([_part(number, rows, unordered).apply(visit)])


def _merge(job: _Job, *results: tuple[int, Any]) -> tuple[int, Any]:
    counts, totals = zip(*results, strict=True)
    with job.opened() as (_, _, merge, _):
        return sum(counts), merged(merge, totals)


def _apply(rows: Any, job: _Job, partition_info: Any = None) -> Any:
    with job.opened() as function:
        return _part(partition_info["number"], rows).apply(lambda part: function(part.table))


def _part(number: int, rows: Any, unordered: Collection[str] = ()) -> TablePart:
    table = read_table(rows)

    def fetch(name: str) -> Column:
        column = table.column(name)
        return replace(column, has_order=False) if name in unordered else column

    own = DataTable(table.names, fetch, len(rows), rows.index)
    return TablePart(f"partition {number}", number, own)
