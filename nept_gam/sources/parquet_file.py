"""One Parquet file, read a batch at a time as pandas would read it whole."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nept_gam.data.arrow import PandasNotes, is_text, with_order
from nept_gam.data.column import Column, read_column
from nept_gam.errors import DataError

_OPTIONS = {
    "buffer_size": 1 << 16,  # without a buffer, a whole row group is read at once
    "pre_buffer": False,
    "page_checksum_verification": True,
    "coerce_int96_timestamp_unit": "us",  # nanoseconds wrap round outside the years 1677 to 2262
}


@dataclass(frozen=True)
class Batch:
    rows: range  # in the file
    arrays: Mapping[str, Any]
    texts: Sequence[str]  # plain text that was left in its dictionary

    def column(self, name: str) -> Column:
        column = read_column(name, self.arrays[name])
        return replace(column, categorical=False) if name in self.texts else column


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as reader:
            self.count: int = reader.metadata.num_rows
            notes = (reader.metadata.metadata or {}).get(b"pandas")
            self._schema = reader.schema_arrow.with_metadata({b"pandas": notes} if notes else {})
            self._stamp = self._current_stamp()
        # An index in equal steps is only described. A partition's describes the whole frame's.
        self._ranges = {
            name: steps
            for name, steps in self.notes.ranges.items()
            if len(steps) == self.count and name not in self._schema.names
        }
        self.names = [*self._schema.names, *self._ranges]

    @property
    def notes(self) -> PandasNotes:
        """Not kept, since a folder may have many thousands of wide files."""
        return PandasNotes(self._schema)

    def type_of(self, name: str) -> Any:
        return pa.int64() if name in self._ranges else self.notes.type_of(name)

    def lacks_order(self, name: str) -> bool:
        """Whether the column is a dictionary that only lists its values as they came."""
        kind = self.type_of(name)
        if not pa.types.is_dictionary(kind):
            return False
        with self._opened() as reader:
            is_listed = all(c.has_dictionary_page for c in _chunks(reader.metadata, [name])[name])
        return not (is_listed and (kind.ordered or self.notes.category_count(name)))

    def batches(self, names: Sequence[str], most_rows: int) -> Iterator[Batch]:
        stored, notes = [name for name in names if name not in self._ranges], self.notes
        with self._opened() as reader:
            if self._current_stamp() != self._stamp:
                raise DataError(f"{self.path} changed while it was in use. Start again.")
            metadata = reader.metadata
        chunks = _chunks(metadata, stored)
        # Text that stays in its dictionary is never made into a string for each row. Arrow cannot
        # read the delta encodings in that way.
        deltas = {n for n in stored if any("DELTA" in str(c.encodings) for c in chunks[n])}
        texts = [n for n in stored if is_text(self._schema.field(n).type) and n not in deltas]
        unlisted = {n for n in stored if not all(c.has_dictionary_page for c in chunks[n])}
        size, first = max(math.ceil(self.count / math.ceil(self.count / most_rows or 1)), 1), 0
        with self._opened(metadata=metadata, read_dictionary=texts) as reader:
            for read in reader.iter_batches(size, columns=stored, use_threads=False):
                rows, arrays = range(first, first := first + len(read)), {}
                for name in names:
                    if name in self._ranges:
                        steps, places = self._ranges[name], np.arange(rows.start, first)
                        arrays[name] = pa.array(steps.start + steps.step * places)
                        continue
                    array = read.column(name)
                    array = array if name in texts else notes.restored(name, array)
                    is_reordered = name in unlisted and pa.types.is_dictionary(array.type)
                    arrays[name] = with_order(array, False) if is_reordered else array
                yield Batch(rows, arrays, texts)
            if first != self.count:
                raise OSError(f"it should have {self.count:,} rows, but has {first:,}")

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def _opened(self, **options: Any) -> Iterator[Any]:
        try:
            with pq.ParquetFile(self.path, **_OPTIONS, **options) as reader:
                yield reader
        except (pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise DataError(
                f"{self.path} cannot be read as Parquet ({cause}). Write it again, or move it out "
                "of the way. For another format, read it with pandas or Dask and pass the frame."
            ) from None


def _chunks(metadata: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    """How each of these columns of text is stored in each row group. Others have no entries."""
    found: dict[str, list[Any]] = {name: [] for name in names}
    for position in range(metadata.num_columns):
        column = metadata.schema.column(position)
        if column.path in found and column.physical_type == "BYTE_ARRAY":
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            found[column.path] = [group.column(position) for group in groups if group.num_rows]
    return found
