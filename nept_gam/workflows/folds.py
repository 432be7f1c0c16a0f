"""Dealing rows into folds, by their values and never by their order.

The response only sets the strata, so that a change in one row's cannot move the other rows.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from nept_gam.data import DataTable
from nept_gam.data.column import Column
from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.numerics.sampling import ends_of, uniform_hashes

_RARE = 0.25  # of the rows; commoner events spread well enough by chance
_MOST_BUNDLES = 5000  # of groups, each placed by a step in Python; they balance to 0.1%


def strata_of(family: Family, y: np.ndarray) -> np.ndarray:
    """Classes, binary outcomes, and whether a count or an amount that is mostly zero is not."""
    is_binary = (family.has_trials or family.has_risk_sets) and ((y == 0) | (y == 1)).all()
    if family.takes_labels or is_binary:
        return y.astype(np.int64)
    return (y > 0).astype(np.int64) * (family.has_zeros and np.mean(y > 0) < _RARE)


def identities(table: DataTable, rows: np.ndarray, left_out: Collection[str]) -> list[np.ndarray]:
    """Those rows of the other columns, as numbers. So every formula gets the same folds."""

    def readable() -> Iterator[Column]:
        for name in sorted(set(table.names) - set(left_out)):
            with suppress(DataError):  # such as a column of lists, which no formula can use
                yield table.column(name).at(rows)

    return [as_numbers(column) for column in readable()]


def as_numbers(column: Column) -> np.ndarray:
    """Finite ones, which differ where the values do."""
    if column.kind == "text" and len(column.values):
        values = (pd.util.hash_array(column.values.astype(str).astype(object)) / 2.0**64)[
            column.codes
        ]
    else:
        values = column.numbers if len(column.values) else np.zeros(len(column))
    known = np.isfinite(values) if column.missing is None else np.isfinite(values) & ~column.missing
    return values if known.all() else np.where(known, values, values.min(where=known, initial=0))


def shuffled(columns: Sequence[np.ndarray], ties: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """A random order. Rows that are equal in the `columns` are told apart by the `ties`."""
    order, ends = np.lexsort(ties), np.array([*ends_of(columns), (0.0, 1.0)])
    salted = [*(column[order] for column in columns), np.full(len(order), float(seed))]
    return order[np.argsort(uniform_hashes(salted, ends))]


def deal_rows(order: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold."""
    folds = np.empty(len(order), np.int64)
    folds[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(order)) % count
    return folds


def deal_groups(
    groups: np.ndarray, strata: np.ndarray, copies: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Each row's fold. `groups` numbers them from 0, in an order that the rows' own does not set.

    From about the largest down, each goes to the fold that has least of what it brings.
    """
    rng, total = np.random.default_rng(seed), int(groups.max()) + 1
    size, width = min(total, max(_MOST_BUNDLES, count)), int(strata.max()) + 1
    bundles = (rng.permutation(total) % size)[groups]
    totals = np.bincount(bundles * width + strata, copies, size * width).reshape(size, width)
    totals = np.column_stack([totals, totals.sum(axis=1)])
    shares = totals / totals.sum(axis=0).clip(1)
    loads, folds = np.zeros((count, width + 1)), np.empty(size, np.int64)
    for bundle in np.argsort(-shares.max(axis=1) * rng.uniform(1, 2, size)):
        folds[bundle] = fold = np.argmin(loads @ shares[bundle])
        loads[fold] += shares[bundle]
    return folds[bundles]


def is_tallied(inputs: Sequence[np.ndarray], y: np.ndarray, copies: np.ndarray) -> bool:
    """Whether the rows count the outcomes of equal inputs.

    To hold out such a row whole would tilt the fit toward the other outcomes of its own inputs.
    """
    table = pd.DataFrame(np.column_stack([y, *inputs])).drop_duplicates()
    return copies.max() > 1 and bool(table.assign(one=1).iloc[:, 1:].duplicated().any())


def deal_copies(order: np.ndarray, copies: np.ndarray, count: int, seed: int) -> np.ndarray:
    """How many of each row's observations go to each fold."""
    found, rng = np.empty((len(order), count)), np.random.default_rng(seed)
    found[order] = rng.multinomial(copies[order].astype(np.int64), np.full(count, 1 / count))
    return found
