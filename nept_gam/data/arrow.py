"""What Arrow's types and pandas' metadata mean. Imported only for data that is in Arrow already."""

import json
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nept_gam.errors import DataError


def simplified(array: Any) -> Any:
    """The same values as a chunked array, in a type that every reader knows."""
    array, kind = _chunked(array), array.type
    if pa.types.is_run_end_encoded(kind):
        return simplified(pc.run_end_decode(array))
    if pa.types.is_string_view(kind):
        try:
            return array.cast(pa.large_string())
        except pa.ArrowNotImplementedError:  # pyarrow 17
            return pa.chunked_array([array.to_pylist()], pa.large_string())
    if pa.types.is_time(kind):
        return array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    return array


def _chunked(array: Any) -> Any:
    return pa.chunked_array([array]) if isinstance(array, pa.Array) else array


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def levels_and_codes(array: Any) -> tuple[Any, np.ndarray, bool]:
    """Of a dictionary array: its distinct values, each row's position among them or -1 for a null,
    and whether their order was declared. A dictionary may itself hold nulls and repeats.
    """
    chunks = array.chunks or [pa.array([], array.type)]
    longest = max((chunk.dictionary for chunk in chunks), key=len)
    own = [chunk.dictionary for chunk in chunks if not chunk.dictionary.equals(longest)]
    entries = simplified(pa.concat_arrays([longest, *own])).combine_chunks().dictionary_encode()
    positions = _indices(entries)
    bounds = pairwise(accumulate(map(len, own), initial=len(longest)))
    codes = []
    for chunk in chunks:
        first, last = (0, len(longest)) if chunk.dictionary.equals(longest) else next(bounds)
        codes.append(np.append(positions[first:last], -1)[_indices(chunk)])
    # Where chunks differ, one must list every level, and no other may list them in another order.
    agree = len(entries.dictionary) <= len(longest) and all(len(d) < len(longest) for d in own)
    return entries.dictionary, np.concatenate(codes), array.type.ordered and agree


def _indices(array: Any) -> np.ndarray:
    indices = array.indices
    return np.asarray(indices.cast(pa.int64()).fill_null(-1) if indices.null_count else indices)


def with_order(array: Any, ordered: bool) -> Any:
    """A dictionary array that does, or does not, declare the order of its values."""
    kind = pa.dictionary(array.type.index_type, array.type.value_type, ordered)
    chunks = [
        pa.DictionaryArray.from_arrays(chunk.indices, chunk.dictionary, ordered=ordered, safe=False)
        for chunk in _chunked(array).chunks
    ]
    return pa.chunked_array(chunks, kind)


class PandasNotes:
    """What pandas wrote beside a schema, for the things that Arrow's types may have lost."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        try:
            notes = schema.pandas_metadata or {}
            self._columns = {c.get("field_name", c["name"]): c for c in notes.get("columns", ())}
            self.ranges = {
                str(index["name"]): range(index["start"], index["stop"], index["step"])
                for index in notes.get("index_columns", ())
                if isinstance(index, dict) and index["name"] is not None
            }
        except (ValueError, KeyError, TypeError, AttributeError):  # not pandas' after all
            self._columns, self.ranges = {}, {}

    def was_text(self, name: str) -> bool:
        column = self._columns.get(name, {})
        held = {column.get("pandas_type"), column.get("numpy_type")}
        return bool(held & {"unicode", "str", "string"})

    def type_of(self, name: str) -> Any:
        """The column's type, with its zone or its periods."""
        field, column = self._schema.field(name), self._columns.get(name, {})
        kind, dtype, extension = field.type, str(column.get("numpy_type")), field.metadata or {}
        if pa.types.is_timestamp(kind) and (zone := (column.get("metadata") or {}).get("timezone")):
            return pa.timestamp(kind.unit, zone)
        # Arrow leaves periods as integers until pandas has told it about them.
        if extension.get(b"ARROW:extension:name") == b"pandas.period":
            dtype = f"period[{json.loads(extension[b'ARROW:extension:metadata'])['freq']}]"
        if not (dtype.startswith("period[") and pa.types.is_int64(kind)):
            return kind
        try:
            return pa.array(pd.array([], dtype)).type
        except (TypeError, ValueError):
            raise DataError(
                f"{name!r} holds {dtype}, which this version of pandas does not know. "
                "Write it as dates, with .dt.to_timestamp()."
            ) from None

    def restored(self, name: str, array: Any) -> Any:
        if not pa.types.is_dictionary(array.type):
            return array if (kind := self.type_of(name)) == array.type else array.cast(kind)
        # A dictionary that has outgrown pandas' categories lists values as they came.
        count = self.category_count(name)
        sizes = [len(chunk.dictionary) for chunk in _chunked(array).chunks]
        return with_order(array, True) if max(sizes, default=0) <= count else array

    def category_count(self, name: str) -> int:
        """Zero unless the column was a pandas categorical, whose order is the user's own."""
        column = self._columns.get(name, {})
        if not str(column.get("numpy_type")).startswith("int"):
            return 0
        return int((column.get("metadata") or {}).get("num_categories", 0))
