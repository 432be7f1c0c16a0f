"""A Parquet file or a folder of them, read a batch at a time. Importing this imports pyarrow."""

import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nept_gam.backends import HOST, CallersDevice
from nept_gam.data import DataTable
from nept_gam.data.arrow import simplified
from nept_gam.data.column import Column
from nept_gam.errors import ArgumentError, DataError, held_warnings, warn
from nept_gam.sources.folders import hive_keys, list_files
from nept_gam.sources.parquet_file import Batch, ParquetFile
from nept_gam.sources.parts import Item, Merge, Parts, TablePart, Total
from nept_gam.writing import replacing

BATCH_VALUES = 1 << 22  # 32 MB of float64
_MOST_THREADS = 4  # each holds a batch
_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")

_Arrays: TypeAlias = Callable[[str], Any]  # a batch's columns in Arrow, by name


class ParquetParts(Parts):
    is_local = True

    def __init__(self, *paths: str | os.PathLike[str]) -> None:
        self._roots = [Path(path).expanduser() for path in paths]
        found = {file: file.relative_to(root) for root in self._roots for file in list_files(root)}
        self._files = [ParquetFile(file) for file in found]
        folders = [below.parent for below in found.values()]
        self._keys = hive_keys(folders, self._files[0].notes.was_text)
        self._count = sum(file.count for file in self._files)
        names = dict.fromkeys([*(name for file in self._files for name in file.names), *self._keys])
        self.lost_names = tuple(name for name in self._files[0].notes.ranges if name not in names)
        self.names = (*(n for n in names if not n.startswith(_UNNAMED_INDEXES)), *self.lost_names)

    def use_as_labels(self, names: Collection[str]) -> None:
        for name, key in self._keys.items():
            if name in names and key.was_text:
                self._keys[name] = replace(key, values=key.texts)

    def require(self, columns: Sequence[str]) -> None:
        for name in columns:
            if name in self.lost_names:
                raise DataError(
                    f"{name!r} was the frame's index, and the files hold no values for it. Call "
                    ".reset_index() before writing them."
                )
        super().require(columns)

    def run(
        self,
        columns: Sequence[str],
        visit: Callable[[TablePart], Item],
        total: Callable[[Iterable[Item]], Total | None],
        merge: Merge[Total],
    ) -> Total | None:
        with closing(self._visited(columns, lambda part, _: part.apply(visit))) as items:
            return total(items)

    def map(self, function: Callable[[DataTable], Any]) -> Any:
        return pd.concat([result for result, _ in self._mapped(function, ())], ignore_index=True)

    def write(
        self, function: Callable[[DataTable], Any], copied: Sequence[str], path: Path
    ) -> None:
        """Write the `copied` columns beside what `function` makes of each batch."""
        if any(path.resolve().is_relative_to(root.resolve()) for root in self._roots):
            raise ArgumentError(f"{path} is among the data being read. Write somewhere else.")
        self.require(copied)
        types = {name: self._common_type(name) for name in copied}

        def table(result: Any, arrays: list[Any]) -> Any:
            frame = pd.DataFrame(result)
            if twice := [name for name in copied if name in frame.columns]:
                raise ArgumentError(f"keep= has {twice[0]!r}, the name of a column of predictions.")
            kept = {
                name: _cast(name, array, types[name])
                for name, array in zip(copied, arrays, strict=True)
            }
            return pa.table(kept | {_flat(name): pa.array(frame[name]) for name in frame})

        schema = table(self.rehearse(function)[0], [pa.nulls(0)] * len(copied)).schema
        with (
            replacing(path) as file,
            pq.ParquetWriter(file, schema) as writer,
            closing(self._mapped(function, copied)) as results,
        ):
            for result, arrays in results:
                writer.write_table(table(result, arrays))

    def verify(self, columns: Sequence[str], every_row: bool) -> None:
        """Raise the error of a file that is at fault in such of `columns` as are here."""
        columns = [name for name in columns if name in self.names]
        for position in range(len(self._files)):
            self._stored(position, columns)
        for name in columns:
            self._common_type(name)
        if every_row:
            self.fold(columns or self._files[0].names, lambda _: None, lambda a, b: a)

    def _common_type(self, name: str) -> Any:
        key = self._keys[name].copied.type if name in self._keys else None
        types = [file.type_of(name) if name in file.names else key for file in self._files]
        plain = [t.value_type if pa.types.is_dictionary(t) else t for t in types if t is not None]
        plain = [pa.large_string() if pa.types.is_string_view(t) else t for t in plain]
        with suppress(pa.ArrowException):
            schemas = [pa.schema([(name, kind)]) for kind in {str(t): t for t in plain}.values()]
            common = pa.unify_schemas(schemas, promote_options="permissive").field(name).type
            if not (pa.types.is_floating(common) and any(map(pa.types.is_decimal, plain))):
                return common
        files = {str(kind): f.path for kind, f in zip(types, self._files, strict=True) if kind}
        listed = ", ".join(f"{kind} in {file}" for kind, file in files.items())
        raise DataError(f"{name!r} is {listed}. Give it one type in every file.")

    def _mapped(
        self, function: Callable[[DataTable], Any], copied: Sequence[str]
    ) -> Generator[tuple[Any, list[Any]]]:
        """What `function` makes of each batch, or of no rows, with the batch's `copied` columns."""

        def visit(part: TablePart, array: _Arrays) -> tuple[Any, list[Any], list[str]]:
            with held_warnings() as held:
                result = part.apply(lambda part: function(part.table))
            notes = [f"In {part.name}, and perhaps later: {note}" for note in held]
            return result, list(map(array, copied)), notes

        blank, columns = self.rehearse(function)
        first: list[str] = []
        with closing(self._visited(list(dict.fromkeys([*columns, *copied])), visit)) as items:
            for result, arrays, notes in items:
                first = first or notes
                yield result, arrays
        if not self._count:
            yield blank, [pa.nulls(0)] * len(copied)
        for note in first:
            warn(note)

    def _visited(
        self, columns: Sequence[str], visit: Callable[[TablePart, _Arrays], Item]
    ) -> Generator[Item]:
        """In order. One thread reads ahead, and a few others visit what it has read."""

        def visit_when_read(reading: Future[Any]) -> tuple[int, Item] | None:
            with device.used():
                return (read := reading.result()) and (len(read[0].table), visit(*read))

        threads, device = min(HOST.lanes, _MOST_THREADS), CallersDevice()
        with (
            closing(self._batches(columns)) as batches,
            ThreadPoolExecutor(1) as reader,
            ThreadPoolExecutor(threads) as pool,
        ):
            coming: deque[Future[Any]] = deque()
            while True:
                while len(coming) <= threads:
                    coming.append(pool.submit(visit_when_read, reader.submit(next, batches, None)))
                if (visited := coming.popleft().result()) is None:
                    return
                self.progress.add_rows(visited[0], self._count)
                yield visited[1]

    def _batches(self, columns: Sequence[str]) -> Generator[tuple[TablePart, _Arrays]]:
        self.require(columns)
        stored = [self._stored(position, columns) for position in range(len(self._files))]
        numbers, most = count(), max(BATCH_VALUES // max(len(columns), 4), 1)
        for position, (file, names) in enumerate(zip(self._files, stored, strict=True)):
            for batch in file.batches(names, most):
                fetch, index = partial(self._column, position, batch), pd.RangeIndex(batch.rows)
                table = DataTable(columns, fetch, len(index), index)
                part = TablePart(str(file.path), next(numbers), table)
                yield part, partial(self._array, position, batch)

    def _column(self, position: int, batch: Batch, name: str) -> Column:
        if name in batch.arrays:
            return batch.column(name)
        return self._keys[name].column(name, position, len(batch.rows))

    def _array(self, position: int, batch: Batch, name: str) -> Any:
        if name in batch.arrays:
            return batch.arrays[name]
        return pa.repeat(self._keys[name].copied[position], len(batch.rows))

    def _stored(self, position: int, columns: Sequence[str]) -> list[str]:
        """Those of `columns` that the file holds itself. Its folders must name the others."""
        file = self._files[position]
        for name in columns:
            if (found := file.names.count(name)) > 1:
                raise DataError(f"{file.path} has {found} columns named {name!r}. Keep only one.")
            if not found and not (name in self._keys and self._keys[name].is_named[position]):
                raise DataError(
                    f"{file.path} has no column {name!r}, though other files do. Add the column, "
                    "or move the file out of the folder."
                )
        return [name for name in columns if name in file.names]


def _cast(name: str, array: Any, kind: Any) -> Any:
    try:
        array = simplified(array) if pa.types.is_string_view(array.type) else array
        return array.cast(kind) if len(array) else pa.nulls(0, kind)
    except pa.ArrowException as error:
        raise DataError(
            f"{name!r} has several types in the files, and {kind} cannot hold all its values "
            f"({error}). Give it one type in every file."
        ) from None


def _flat(name: Any) -> str:
    """A column of predictions may be named by a class, or by a class and a figure."""
    return " ".join(map(str, name)).rstrip() if isinstance(name, tuple) else str(name)
