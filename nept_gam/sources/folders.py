"""The files of a Parquet folder, and the columns that the names of its subfolders stand for."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from nept_gam.data.column import Column, read_column
from nept_gam.errors import DataError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_TYPES = (pa.int64(), pa.uint64(), pa.decimal128(38, 0))
_OTHER_TYPES = (
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
)
# Tables with a log of which files count: what marks the folder, and how to read it.
_LOGGED_TABLES = {
    "_delta_log": ("a Delta Lake", "deltalake, as in DeltaTable(path).to_pyarrow_table()"),
    "metadata/*.metadata.json*": ("an Iceberg", "pyiceberg, as in table.scan().to_arrow()"),
    ".hoodie": ("a Hudi", "hudi"),
}


def list_files(root: Path) -> list[Path]:
    """In natural order, without the bookkeeping that writers leave, such as _SUCCESS and .crc."""
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise DataError(
            f"There is no file or folder {str(root)!r}. For a pattern of names or for remote "
            "storage, pass the frame that dask.dataframe.read_parquet gives."
        )
    refuse_logged_table(root)
    try:
        # With a schema no file is opened. Arrow would also pass over a folder such as _key=1.
        found = ds.dataset(root.absolute(), pa.schema([]), ignore_prefixes=["."]).files
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{root} cannot be listed: {error}.") from None
    below = [Path(os.path.relpath(file, root)) for file in found]
    below = [path for path in below if all(n[0] != "_" or "=" in n for n in path.parts)]
    for folder in {folder for path in below for folder in path.parents}:
        refuse_logged_table(root / folder)
    if not below:
        raise DataError(f"The folder {str(root)!r} holds no Parquet files.")
    return [root / path for path in sorted(below, key=lambda path: (_natural_key(path), path))]


def _natural_key(path: Path) -> list[Any]:
    pieces = re.split(r"(\d+)", str(path))
    return [int(piece) if j % 2 else piece for j, piece in enumerate(pieces)]


def refuse_logged_table(folder: Path) -> None:
    """Also where `folder` is only such a table's data, or one of its partitions."""
    folder = folder.resolve()
    for mark, (kind, library) in _LOGGED_TABLES.items():
        if any(folder.glob(mark)):
            raise DataError(
                f"{folder} is {kind} table. It keeps files of deleted and replaced rows, and only "
                f"its log says which rows count. Read it with the library {library}, and pass "
                "those rows, or write them to a plain Parquet folder."
            )
    if "=" in folder.name or folder.name == "data":
        refuse_logged_table(folder.parent)


@dataclass(frozen=True)
class Key:
    """What the folders named key=value hold, with an entry for each file."""

    texts: Any
    values: Any  # in the first type that suits them all and keeps them distinct
    is_named: Sequence[bool]  # whether the file is in such a folder
    was_text: bool  # in the frame that was written, if that is known

    @cached_property
    def copied(self) -> Any:
        """The values, unless that would lose how a number is written, as with 007."""
        is_number = self.values.type in (*_WHOLE_TYPES, pa.float64())
        pairs = zip(self.texts.to_pylist(), self.values.to_pylist(), strict=True)
        exact = (t is None or t in (str(v), str(v).removesuffix(".0")) for t, v in pairs)
        return self.texts if self.was_text or (is_number and not all(exact)) else self.values

    def column(self, name: str, position: int, count: int) -> Column:
        rows = np.zeros(count, np.intp)
        values, texts = (
            read_column(name, each.slice(position, 1)) for each in (self.values, self.texts)
        )
        return replace(values.at(rows), as_text=texts.at(rows))


def hive_keys(folders: Iterable[Path], was_text: Callable[[str], bool]) -> dict[str, Key]:
    """`folders` has each file's folder, from the root."""
    folders = list(folders)
    names = (name.partition("=")[0] for f in set(folders) for name in f.parts if "=" in name)
    schema = pa.schema([(unquote(name), pa.string()) for name in sorted(set(names))])
    partitioning = ds.HivePartitioning(schema, null_fallback=_HIVE_NULL)
    parsed = {}
    for folder in set(folders):
        try:
            parsed[folder] = ds.get_partition_keys(partitioning.parse(f"{folder.as_posix()}/_"))
        except pa.ArrowException as error:
            raise DataError(
                f"The folder {folder} is no valid key=value ({error}). Rename it."
            ) from None
    found = [parsed[folder] for folder in folders]
    keys = {}
    for name in dict.fromkeys(name for each in found for name in each):
        written = pa.array([each.get(name) for each in found], pa.string())
        is_named, is_text = [name in each for each in found], was_text(name)
        keys[name] = Key(written, _typed(written, is_text), is_named, is_text)
    return keys


def _typed(texts: Any, was_text: bool) -> Any:
    written = texts.drop_null().unique().to_pylist()
    is_whole = all(re.fullmatch(r"[-+]?\d+", text) for text in written)
    for kind in _WHOLE_TYPES if is_whole else _OTHER_TYPES:
        with suppress(pa.ArrowInvalid):
            values = texts.cast(kind)
            distinct = values.drop_null().unique()
            if was_text and kind == pa.float64() and not np.isfinite(distinct).all():
                return texts  # "nan" was a label, and no missing value
            return values if len(distinct) == len(written) else texts
    return texts
