"""Rows that stand for several equal observations, as `freq_weights` gives them.

Every other column, the weights included, describes one observation. So a sum over the rows counts
each one `COPIES` times, and a sample is drawn from the observations and has no such column.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nept_gam.backends import Array
from nept_gam.backends.arrays import beside, on_host
from nept_gam.data.keys import COPIES, RESPONSE
from nept_gam.numerics import sampling

_MOST_DRAWN_FROM = 10_000_000  # a draw visits each observation, so more are thinned first


def counted(values: Array, columns: Mapping[str, Array]) -> Array:
    """What each row adds to a sum, given what one of its observations does."""
    return values * columns[COPIES] if COPIES in columns else values


def observation_count(columns: Mapping[str, Array]) -> int:
    return int(columns[COPIES].sum()) if COPIES in columns else len(next(iter(columns.values())))


def telling_share(sample: Mapping[str, np.ndarray], count: int) -> float:
    """The share of `count` observations that tell of the noise, going by a sample of them.

    Rows that agree in every column may be one observation written twice. Counted apart, they would
    reward a fit through every row without bound. They are no such copies if other rows with equal
    inputs differ in their response.
    """
    inputs, size = np.zeros(len(sample[RESPONSE]), np.uint64), len(sample[RESPONSE])
    for key, column in sample.items():
        for values in column.reshape(size, -1).T if key != RESPONSE else ():
            inputs = pd.util.hash_array(inputs) + pd.util.hash_array(values)
    rows = pd.util.hash_array(inputs) + pd.util.hash_array(sample[RESPONSE])
    repeats = np.unique(rows, return_counts=True)[1]
    differing = len(repeats) - len(np.unique(inputs))
    # Rows that the sample has once stand for as many that it has not seen (Good, 1953).
    distinct = len(repeats) + np.count_nonzero(repeats == 1) * (count / size - 1)
    return float(1 - (1 - distinct / count) / (1 + differing) ** 2)


def observations(columns: Mapping[str, Array], rows: np.ndarray) -> dict[str, np.ndarray]:
    """One observation for each of the positions `rows`, on the host."""
    rows = beside(next(iter(columns.values()), None), rows)
    return {key: on_host(column[rows]) for key, column in columns.items() if key != COPIES}


def shuffled_observations(
    columns: Mapping[str, Array], most: int, ends: np.ndarray | None = None
) -> np.ndarray:
    """The rows of up to `most` observations, of which any prefix is a fair sample.

    It is the sample that the table would give with its rows repeated. `ends` are those of the
    other columns than `COPIES`, if they are known.
    """
    values = [column for key, column in columns.items() if key != COPIES]
    if COPIES not in columns:
        return sampling.shuffled_rows(values, most, ends)
    copies, ends = columns[COPIES], sampling.ends_of(values) if ends is None else ends
    count = int(copies.sum())
    rows, keys = sampling.hashed_rows(values, ends, sampling.row_share(most, count))
    if len(sampling.unique(keys)) < most:
        rows, keys = sampling.hashed_rows(values, ends, 1.0)
    copies = copies[rows]
    if (total := float(copies.sum())) > _MOST_DRAWN_FROM:
        # Each row's hash decides whether its share is rounded up or down.
        copies = copies * (_MOST_DRAWN_FROM / total) + (keys & np.uint64(2**20 - 1)) / 2.0**20
    return sampling.in_random_order(values, rows, keys, most, copies.astype(np.int64))
