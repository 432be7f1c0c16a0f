"""The package's exceptions and its one warning."""

import difflib
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from types import FrameType

import numpy as np

_OWN_FRAMES = ("nept_gam.", "contextlib")  # the latter wraps decorated functions
_LONGEST_NAME = 200  # characters that are compared, which bounds the time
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


def suggestion(name: object, choices: Iterable[str], known: Mapping[str, str] | None = None) -> str:
    """A sentence that offers the one of `choices` that `name` is a slip for, or else lists them.

    `known` has the advice for names, in lower case, that mean something which is not among them.
    """
    choices = list(choices)
    if advice := (known or {}).get(str(name).casefold()):
        return advice
    if (meant := _likely_meant(str(name), choices)) is not None:
        return f"Did you mean {meant!r}?"
    if not choices:
        return "There are none to choose from."
    shown = 24 if all(len(choice) <= 3 for choice in choices[:24]) else 12  # about one line
    listed = ", ".join(map(repr, choices[:shown]))
    return f"Choose from {listed}{', …' if len(choices) > shown else '.'}"


def _likely_meant(name: str, choices: list[str]) -> str | None:
    """The one choice that is nearest, if it is few slips away, or else the one that it begins."""
    spellings: dict[str, str] = {}
    for choice in choices:
        spellings.setdefault(_bare(choice), choice)
    name = _bare(name[:_LONGEST_NAME])
    near = {each: _slips(name, each) for each in difflib.get_close_matches(name, spellings, 5)}
    # A slip in every four letters is about what typing gives, and unrelated words have more.
    fewest = min([*near.values(), max(1, len(name) // 4)])
    found = [each for each, slips in near.items() if slips == fewest]
    found = found or [each for each in spellings if len(name) > 2 and each.startswith(name)]
    return spellings[found[0]] if len(found) == 1 else None


def _bare(name: str) -> str:
    return re.sub(r"(?<!\d)[\s._]|[\s._](?!\d)", "", name).casefold()


def _slips(a: str, b: str) -> float:
    """The characters to add, drop, swap or replace.

    The first is seldom mistyped ("min" is no slip for "sin"), and x3 is no slip for x2.
    """
    rows = [[*range(len(b) + 1)]]
    for i, own in enumerate(a, 1):
        rows.append(row := [i])
        for j, other in enumerate(b, 1):
            row.append(min(row[-1] + 1, rows[i - 1][j] + 1, rows[i - 1][j - 1] + (own != other)))
            if i > 1 and j > 1 and a[i - 2 : i] == other + b[j - 2]:
                row[j] = min(row[j], rows[i - 2][j - 2] + 1)
    numbers = [re.sub(r"\D", "", each) for each in (a, b)]
    is_renumbered = len(numbers[0]) == len(numbers[1]) and numbers[0] != numbers[1]
    return math.inf if is_renumbered else rows[-1][-1] + (a[:1] != b[:1])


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
