"""`a:b` as a factor, whose levels are only the combinations that occur."""

from collections.abc import Sequence

import numpy as np

from nept_gam.backends.arrays import xp_of
from nept_gam.data.column import TIMES, Column
from nept_gam.data.dates import to_times


def crossed(columns: Sequence[Column]) -> Column:
    """Its labels depend on the values alone, so that any other rows get the same ones."""
    codes, labels = _labelled(columns[0])
    for other in columns[1:]:
        own, names = _labelled(other)
        codes, pairs = Column("number", codes * len(names) + own).distinct()
        labels = [f"{labels[pair // len(names)]}:{names[pair % len(names)]}" for pair in pairs]
    return Column("text", np.array(labels, object), codes)


def _labelled(column: Column) -> tuple[np.ndarray, list[str]]:
    codes, values = column.distinct()
    if column.kind in TIMES:
        labels = list(map(str, to_times(np.array(values), column.kind, column.zone and "UTC")))
    elif column.kind == "text":
        labels = [value.replace("\\", "\\\\").replace(":", "\\:") for value in values]
    else:
        labels = [str(value if value % 1 else int(value)) for value in values]
    return xp_of(codes).asarray(codes, np.int64), labels
