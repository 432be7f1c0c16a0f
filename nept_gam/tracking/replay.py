"""A tracker's forecasts from a run of origins, with each table read only once."""

from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import DataTable
from nept_gam.tracking.answers import COLUMNS, as_frame
from nept_gam.tracking.reading import Reader
from nept_gam.tracking.stream import Stream

Timed = tuple[DataTable, Any, np.ndarray]
"""Rows with their lags, their weights, and a number for each that tells when."""


def replayed(
    stream: Stream, reader: Reader, observed: Timed, new: Timed, alpha: float
) -> pd.DataFrame:
    """Each `new` row is forecast after the `observed` ones whose numbers are at most its own.

    The new rows are in order of their numbers. The stream is used up.
    """
    stream, *placed = stream.placed(reader, observed[0])
    past, places, _ = reader.rows(observed[0], placed[0], placed[1], observed[1], observed=True)
    origins = np.unique(new[2])
    turns = origins.searchsorted(observed[2][places])
    order = np.lexsort([past.times, past.series, turns])
    past, seen = past[order], turns[order].searchsorted(np.arange(len(origins) + 1))
    stream, *placed = stream.placed(reader, new[0])
    rows, places, beyond = reader.rows(new[0], placed[0], placed[1], new[1], observed=False)
    firsts = np.append(new[2][places].searchsorted(origins), len(rows))
    found = np.empty((len(COLUMNS), len(rows)))
    for turn in range(len(origins)):
        arrived, asked = past[seen[turn] : seen[turn + 1]], slice(*firsts[turn : turn + 2])
        stream.learn(reader, arrived, stream.gaps(arrived))
        found[:, asked] = stream.answers(reader, rows[asked], alpha)
    return as_frame(found, beyond, places, new[0].index)
