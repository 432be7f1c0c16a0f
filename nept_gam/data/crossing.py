"""`a:b` as a factor, whose levels are only the combinations that occur."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends.arrays import xp_of
from nept_gam.data.column import TIMES, Column, read_column
from nept_gam.data.dates import to_times

# How the label of a level of a:b holds each kind of part.
_PARTS = dict.fromkeys(TIMES, r"([^:]*:\d\d:[\d.]+(?:\+00:00)?)")
_PARTS |= {"text": r"((?:\\.|[^:\\])*)", "number": "([^:]*)", "logical": "([^:]*)"}


def crossed(columns: Sequence[Column]) -> Column:
    """Its labels depend on the values alone, so that any other rows get the same ones."""
    codes, labels = _labelled(columns[0])
    for other in columns[1:]:
        own, names = _labelled(other)
        codes, pairs = Column("number", codes * len(names) + own).distinct()
        labels = [f"{labels[pair // len(names)]}:{names[pair % len(names)]}" for pair in pairs]
    return Column("text", np.array(labels, object), codes)


def uncrossed(levels: Sequence[str], kinds: Sequence[str]) -> list[list[Any]]:
    """For each part, its value in each of the `levels`. Times are seconds."""
    pattern, columns = re.compile(":".join(_PARTS[kind] for kind in kinds), re.DOTALL), []
    matches = [pattern.fullmatch(label) for label in levels]
    for j, kind in enumerate(kinds, 1):
        labels = [match[j] for match in matches if match]
        if kind in TIMES:
            parse = pd.Timedelta if kind == "timedelta" else pd.Timestamp
            columns.append(read_column("", list(map(parse, labels))).numbers.tolist())
        elif kind == "text":
            columns.append([re.sub(r"\\(.)", r"\1", label, flags=re.DOTALL) for label in labels])
        else:
            columns.append([int(x) if x.lstrip("-").isdigit() else float(x) for x in labels])
    return columns


def _labelled(column: Column) -> tuple[np.ndarray, list[str]]:
    codes, values = column.distinct()
    if column.kind in TIMES:
        labels = list(map(str, to_times(np.array(values), column.kind, column.zone and "UTC")))
    elif column.kind == "text":
        labels = [value.replace("\\", "\\\\").replace(":", "\\:") for value in values]
    else:
        labels = [str(value if value % 1 else int(value)) for value in values]
    return xp_of(codes).asarray(codes, np.int64), labels
