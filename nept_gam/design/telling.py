"""Which flags a network should read.

It fits the rows of a flag partly apart from the rest, which costs it what the rest have taught it.
Where inputs go missing at random, that pays only with many such rows.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from nept_gam.data import Variable
from nept_gam.data.keys import RESPONSE
from nept_gam.data.missing import unflagged
from nept_gam.design.source import Columns

_FEWEST_ROWS, _AMPLE_ROWS = 50, 1000  # with the flag set: for it to be tested, and to need no test
_CHANCE = 0.01  # that a flag which is set at random passes
_MOST_LEVELS = 4  # of a factor, the commonest


def telling_flags(variables: Mapping[str, Variable], sample: Columns, row_count: int) -> set[str]:
    """Those in whose rows the response, or its relation to some input, differs from the rest."""
    flags = [key for key, variable in variables.items() if variable.is_flag]
    marks = np.array([sample[key] for key in flags])
    counts, y = marks.mean(axis=1) * row_count, _centred_ranks(sample[RESPONSE])
    scores = []
    for rows, feature in _features(variables, sample):
        own, products = marks[:, rows], y[rows] * feature
        own, products = own - own.mean(axis=1, keepdims=True), products - products.mean()
        scores.append(abs(own @ products) / np.sqrt(own**2 @ products**2 + 1e-300))
    differs = np.max(scores, axis=0) > -ndtri(_CHANCE / 2 / len(scores))
    least = np.where(differs, _FEWEST_ROWS, _AMPLE_ROWS)
    return {key for key, is_kept in zip(flags, counts.round() >= least, strict=True) if is_kept}


def _features(variables: Mapping[str, Variable], sample: Columns) -> Iterator[tuple[Any, Any]]:
    """The rows that have a value, and those values: of 1, and then of each input, centred."""
    yield slice(None), 1.0
    for key, variable in variables.items():
        if not variable.flags or variable.width > 1 or variable.average is None:
            continue
        present = unflagged(variable.flags, sample)
        values = sample[key][present]
        levels = np.argsort(-variable.average, kind="stable")[:_MOST_LEVELS]
        for own in [values == level for level in levels] if variable.levels else [values]:
            if len(own):
                yield present, _centred_ranks(own)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank().to_numpy() - (len(values) + 1) / 2
