"""The archive: `header.json`, `model.json`, and the raw bytes of each array, all uncompressed.

The header has the format's version and a SHA-256 digest of everything else.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from importlib import metadata
from typing import IO, Any

from nept_gam.errors import ArgumentError, DataError, FormulaError
from nept_gam.storage.contents import check_saved
from nept_gam.storage.encoding import Decoder, Encoder
from nept_gam.storage.upgrades import VERSION, upgraded
from nept_gam.writing import file_path, replacing

_FORMAT = "nept_gam model"
_HEADER, _STATE = "header.json", "model.json"
# They bound what a damaged file can make `load` parse.
_MOST_HEADER_BYTES = 1 << 16
_MOST_STATE_BYTES = 1 << 28


def write_model(saved: object, path: str | os.PathLike[str]) -> None:
    """`saved` is of a class that `check_saved` knows."""
    encoder = Encoder()
    state = json.dumps(encoder.encode(saved), allow_nan=False, separators=(",", ":"))
    if len(state) > _MOST_STATE_BYTES:
        raise ArgumentError(
            f"This is too much for one file: its description takes {len(state) >> 20:,} MB, and "
            f"the limit is {_MOST_STATE_BYTES >> 20} MB. Fit and save fewer groups at a time."
        )
    members: dict[str, Any] = {_STATE: state.encode()}
    members |= {f"arrays/{j}": array.view("B").data for j, array in enumerate(encoder.arrays)}
    write_members(members, path)


def write_members(members: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    header = {"format": _FORMAT, "version": VERSION, "written_by": metadata.version("nept_gam")}
    header["sha256"] = _digest(members)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in {_HEADER: json.dumps(header), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_model(path: str | os.PathLike[str]) -> Any:
    with open(file_path(path), "rb") as file:
        name = repr(os.fspath(path))
        try:
            version, members = _read_members(file, name)
            # Each array can be taken once, so the model is no larger than the file.
            decoder = Decoder(lambda number: members.pop(f"arrays/{number}"))
            saved = decoder.decode(upgraded(json.loads(members.pop(_STATE)), version))
            check_saved(saved)
        except (DataError, FormulaError):
            raise
        except Exception as error:  # damage can surface as an error of any kind
            raise DataError(
                f"{name} is damaged or has been altered ({str(error)[:200] or type(error).__name__}"
                "). Restore it from a copy, or save the model again."
            ) from None
    return saved


def _read_members(file: IO[bytes], name: str) -> tuple[int, dict[str, bytes]]:
    foreign = DataError(
        f"{name} is not a saved nept_gam model. load() reads only what save() wrote; "
        "for a pickle use pickle or joblib."
    )
    if file.read(2) != b"PK":
        raise foreign
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut short")
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename: entry for entry in archive.infolist()}
        if _HEADER not in entries or entries[_HEADER].file_size > _MOST_HEADER_BYTES:
            raise foreign
        with archive.open(entries.pop(_HEADER)) as content:
            header = json.loads(content.read(_MOST_HEADER_BYTES))
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise foreign
        if header["version"] > VERSION:
            raise DataError(
                f"{name} is in format {header['version']}, from nept_gam {header['written_by']}. "
                f"This version reads formats up to {VERSION}. Upgrade nept_gam."
            )
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
            raise ValueError("it has been compressed")
        claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries.values())
        if claimed > file.seek(0, os.SEEK_END) or entries[_STATE].file_size > _MOST_STATE_BYTES:
            raise ValueError("it claims to hold more than it can")
        members = {member: archive.read(entry) for member, entry in entries.items()}
    if _digest(members) != header["sha256"]:
        raise ValueError("its checksum does not match")
    return header["version"], members


def _digest(members: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(f"{name} {len(members[name])}\n".encode())
        digest.update(members[name])
    return digest.hexdigest()
