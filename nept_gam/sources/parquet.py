"""A Parquet file or a folder of them, read a batch at a time. Importing this imports pyarrow."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nept_gam.backends import HOST, CallersDevice
from nept_gam.data import DataTable
from nept_gam.data.column import read_column
from nept_gam.errors import ArgumentError, DataError, held_warnings, warn
from nept_gam.sources.folders import hive_keys, list_files
from nept_gam.sources.parts import Item, Merge, Part, Parts, Total
from nept_gam.writing import replacing

BATCH_VALUES = 1 << 22
_MOST_THREADS = 4  # each holds a batch
_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")
_BUFFER_BYTES = 1 << 16  # without a buffer, a whole row group is read at once


class ParquetParts(Parts):
    is_local = True

    def __init__(self, *paths: str | os.PathLike[str]) -> None:
        self._roots = [Path(path).expanduser() for path in paths]
        found = {file: file.relative_to(root) for root in self._roots for file in list_files(root)}
        self.files = list(found)
        self._keys = hive_keys([below.parts[:-1] for below in found.values()])
        self._count, self._schemas, self._stamps = 0, [], []
        for file in self.files:
            with _reading(file), pq.ParquetFile(file) as reader:
                self._count += reader.metadata.num_rows
                self._schemas.append(reader.schema_arrow.remove_metadata())
                self._stamps.append(_stamp(file))
        stored = [name for schema in self._schemas for name in schema.names]
        names = dict.fromkeys([*stored, *self._keys])
        self.names = tuple(name for name in names if not name.startswith(_UNNAMED_INDEXES))

    def run(
        self,
        columns: Sequence[str],
        visit: Callable[[Part], Item],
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
                name: array.cast(types[name]) for name, array in zip(copied, arrays, strict=True)
            }
            return pa.table(kept | {name: pa.array(frame[name]) for name in frame})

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
        for position in range(len(self.files)):
            self._stored(position, columns)
        for name in columns:
            self._common_type(name)
        if every_row:
            self.fold(columns or self.names, lambda _: None, lambda a, b: a)

    def _common_type(self, name: str) -> Any:
        types = [s.field(name).type if name in s.names else None for s in self._schemas]
        types = [self._keys[name].type if name in self._keys and t is None else t for t in types]
        plain = [t.value_type if pa.types.is_dictionary(t) else t for t in types if t is not None]
        try:
            schemas = [pa.schema([(name, kind)]) for kind in dict.fromkeys(plain)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(name).type
        except pa.ArrowException:
            files = {str(kind): file for kind, file in zip(types, self.files, strict=True) if kind}
            listed = ", ".join(f"{kind} in {file}" for kind, file in files.items())
            raise DataError(f"{name!r} is {listed}. Give it one type in every file.") from None

    def _mapped(
        self, function: Callable[[DataTable], Any], copied: Sequence[str]
    ) -> Generator[tuple[Any, list[Any]]]:
        """What `function` makes of each batch, or of no rows, with the batch's `copied` columns."""

        def visit(part: Part, batch: _Batch) -> tuple[Any, list[Any], list[str]]:
            with held_warnings() as held:
                result = part.apply(lambda part: function(part.table))
            notes = [f"In {part.name}, and perhaps later: {note}" for note in held]
            return result, list(map(batch.array, copied)), notes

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
        self, columns: Sequence[str], visit: Callable[[Part, "_Batch"], Item]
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

    def _batches(self, columns: Sequence[str]) -> Generator[tuple[Part, "_Batch"]]:
        self.require(columns)
        stored = [self._stored(position, columns) for position in range(len(self.files))]
        numbers, most = count(), max(BATCH_VALUES // max(len(columns), 4), 1)
        for position, (file, names) in enumerate(zip(self.files, stored, strict=True)):
            schema, first = self._schemas[position], 0
            keys = {key: values.slice(position, 1) for key, values in self._keys.items()}
            # Text that stays in its dictionary is never made into a string for each row.
            texts = [name for name in names if _is_text(schema.field(name).type)]
            options = {"buffer_size": _BUFFER_BYTES, "page_checksum_verification": True}
            with (
                _reading(file),
                pq.ParquetFile(file, read_dictionary=texts, pre_buffer=False, **options) as reader,
            ):
                if _stamp(file) != self._stamps[position]:
                    raise DataError(f"{file} changed while it was in use. Start again.")
                rows = reader.metadata.num_rows
                size = max(math.ceil(rows / math.ceil(rows / most or 1)), 1)
                for arrays in reader.iter_batches(size, columns=names, use_threads=False):
                    batch = _Batch(arrays, texts, keys)
                    index = pd.RangeIndex(first, first := first + len(arrays))
                    table = DataTable(columns, batch.column, len(arrays), index)
                    yield Part(str(file), next(numbers), table), batch
                if first != rows:
                    raise OSError(f"it should have {rows:,} rows, but has {first:,}")

    def _stored(self, position: int, columns: Sequence[str]) -> list[str]:
        """Those of `columns` that the file holds itself. Its folders must name the others."""
        file, names = self.files[position], self._schemas[position].names
        for name in columns:
            if (found := names.count(name)) > 1:
                raise DataError(f"{file} has {found} columns named {name!r}. Keep only one.")
            if not found and not (name in self._keys and f"{os.sep}{name}=" in unquote(str(file))):
                raise DataError(
                    f"{file} has no column {name!r}, though other files do. Add the column, or "
                    "move the file out of the folder."
                )
        return [name for name in columns if name in names]


class _Batch:
    def __init__(self, batch: Any, texts: Sequence[str], keys: dict[str, Any]) -> None:
        self.batch, self.texts, self.keys = batch, texts, keys

    def array(self, name: str) -> Any:
        if name not in self.batch.schema.names:
            return pa.repeat(self.keys[name][0], len(self.batch))
        return self.batch.column(name)

    def column(self, name: str) -> Any:
        if name not in self.batch.schema.names:
            return read_column(name, self.keys[name]).at(np.zeros(len(self.batch), np.intp))
        array = self.batch.column(name)
        if name in self.texts:
            return replace(read_column(name, array), categorical=False)
        if pa.types.is_floating(array.type):
            return np.asarray(array)
        if not (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)):
            return array
        values = np.asarray(array.fill_null(pa.scalar(False).cast(array.type)))
        return (
            np.ma.masked_array(values, np.asarray(array.is_null())) if array.null_count else values
        )


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"{file} cannot be read as Parquet ({cause}). Write it again, or move it out of the "
            "way. For another format, read it with pandas or Dask and pass the frame."
        ) from None
