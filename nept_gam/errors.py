"""The package's exceptions and its one warning."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from types import FrameType

import numpy as np

_OWN_FRAMES = ("nept_gam.", "contextlib")  # the latter wraps decorated functions
_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


class NeptGamError(Exception):
    """Base class of every error that the package raises on purpose."""


class FormulaError(NeptGamError, ValueError):
    """The formula, or an option in it, cannot be used."""


class DataError(NeptGamError, ValueError):
    """The data cannot be used as it is."""


class ArgumentError(NeptGamError, ValueError):
    """An argument of a function or method cannot be used."""


class WriteError(NeptGamError, OSError):
    """A file could not be written, as on a full disk. Any old file is as it was."""


class NeptGamWarning(UserWarning):
    """The result stands, but something about it needs attention."""


def warn(message: str) -> None:
    """Issue a `NeptGamWarning` that points at the caller's own line."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OWN_FRAMES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NeptGamWarning, stacklevel=level)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings, which parts of a table would otherwise each repeat."""
    notes: list[str] = []
    token = _held.set(notes)
    try:
        yield notes
    finally:
        _held.reset(token)


def suggestion(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them if none is near."""
    choices = list(choices)
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    if not choices:
        return "There are none to choose from."
    listed = ", ".join(map(repr, choices[:12]))
    return f"Choose from {listed}{', …' if len(choices) > 12 else '.'}"


def no_such_column(name: str, columns: Iterable[str]) -> str:
    """The message, with the likely cause where the table looks like a misread file."""
    columns = list(columns)
    advice = suggestion(name, columns)
    for column, separator in product(columns, ";\t|,"):
        if name in (part.strip(' "') for part in column.split(separator) if separator in column):
            advice = (
                f"It is part of the name {column[:80]!r}. Read the file with sep={separator!r}."
            )
    if 2 * sum(column.startswith("Unnamed: ") for column in columns) >= max(len(columns), 1):
        advice += " If the file has lines above its header, read it with skiprows=."
    return f"The data has no column {name!r}. {advice}"


def check_choice(
    what: str, value: object, choices: Iterable[str], error: type[NeptGamError] = ArgumentError
) -> None:
    """Refuse a `value` that is not one of `choices`."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise error(f"Unknown {what} {value!r}. {suggestion(value, choices)}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
