"""The files of a Parquet folder, and the columns that the names of its subfolders stand for."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from nept_gam.errors import DataError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_KEY_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC"))


def list_files(root: Path) -> list[Path]:
    """In natural order, without the bookkeeping that writers leave, such as _SUCCESS and .crc."""
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise DataError(
            f"There is no file or folder {str(root)!r}. For a pattern of names or for remote "
            "storage, pass the frame that dask.dataframe.read_parquet gives."
        )

    def is_data(name: str) -> bool:
        return not name.startswith(".") and (not name.startswith("_") or "=" in name)

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}.")

    files = []
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = filter(is_data, folders)
        files += [Path(folder, name) for name in filter(is_data, names)]
    if not files:
        raise DataError(f"The folder {str(root)!r} holds no Parquet files.")
    return sorted(files, key=lambda file: (_natural_key(str(file)), file))


def _natural_key(text: str) -> list[Any]:
    return [int(piece) if j % 2 else piece for j, piece in enumerate(re.split(r"(\d+)", text))]


def hive_keys(folders: Sequence[Sequence[str]]) -> dict[str, Any]:
    """For folders named key=value, each file's value, in the first type that suits them all."""
    pairs = ([name.partition("=") for name in names if "=" in name] for names in folders)
    found = [{unquote(key): unquote(value) for key, _, value in each} for each in pairs]
    keys = {}
    for key in dict.fromkeys(key for values in found for key in values):
        texts = [None if (text := values.get(key)) == _HIVE_NULL else text for values in found]
        keys[key] = pa.array(texts, pa.string())
        for kind in _KEY_TYPES:
            with suppress(pa.ArrowInvalid):
                keys[key] = keys[key].cast(kind)
                break
    return keys
