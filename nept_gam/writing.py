"""Every file that the package writes goes through `replacing`."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from nept_gam.errors import ArgumentError, WriteError


def file_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path must name a file, as text or a Path, not {type(path).__name__}.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: object) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is whole.

    As when writing in place, a link is followed and an old file's permissions are kept.
    """
    named = file_path(path)
    try:
        if named.is_dir():
            raise ArgumentError(f"{named} cannot be written, as it is a folder. Name a file.")
        if not named.resolve().parent.is_dir():
            raise ArgumentError(
                f"The file {named} cannot be written: its folder does not exist. Create it first."
            )
        is_stream = named.exists() and not named.is_file()  # a pipe or a device must stay one
        with open(named, "wb") if is_stream else _draft_of(named.resolve()) as file:
            yield file
    except OSError as error:
        failure = WriteError(
            f"{named} cannot be written: {error.strerror or error}. Any old file is as it was. "
            "Check the room and the permissions in its folder."
        )
        failure.errno = error.errno
        raise failure from error


@contextmanager
def _draft_of(target: Path) -> Iterator[IO[bytes]]:
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    if replaces := target.exists():
        os.close(os.open(target, os.O_WRONLY))  # renaming would get round a read-only mode
    mode = 0o600 if replaces else 0o666  # never, even briefly, more open than the old file
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if replaces:
                _copy_permissions(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """As far as the user and the file system allow. Where they do not, the file is more private."""
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    with suppress(OSError):
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)  # unlike the mode alone, this has the access control list
        else:
            new.chmod(status.st_mode & (stat.S_IRWXU | stat.S_IRWXO))
