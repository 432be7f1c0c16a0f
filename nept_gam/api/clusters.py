"""The clusters of the fitted rows. The fit never sees them, so they change no estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends.arrays import on_host
from nept_gam.data import DataTable, Frame
from nept_gam.data.column import Column
from nept_gam.data.keys import CLUSTER, RESPONSE
from nept_gam.design.source import Changed, Columns, InMemory, Source
from nept_gam.design.training import Training, TrainingRows, changed
from nept_gam.errors import ArgumentError, DataError
from nept_gam.model.sandwich import Clusters
from nept_gam.sources.coded import Coder, Streamed
from nept_gam.sources.parts import Parts, TablePart

Clustered = tuple[Clusters, Callable[[TrainingRows], Source]]
"""With what gives the rows of a fit, as it has changed them, and their clusters."""


def read_clusters(
    given: Any, table: DataTable | Parts, training: Training, coder: Coder | None
) -> Clustered:
    name = given if isinstance(given, str) else ""
    if isinstance(table, Parts):
        assert coder is not None
        return _in_parts(name, table, coder, training)
    column = table.column(name) if name else table.read("cluster", given)
    codes = _present(name, column, training.frame).distinct()[0]
    clusters, ranks = _by_size(name, np.bincount(codes))
    return clusters, partial(_beside, training, ranks[codes])


def _beside(training: Training, codes: np.ndarray, rows: TrainingRows) -> Source:
    return InMemory(training.following(rows).columns | {CLUSTER: codes})


def _present(name: str, column: Column, frame: Frame) -> Column:
    """In the rows that are fitted."""
    kept = None if frame.kept is None else on_host(frame.kept)
    rows = slice(None) if kept is None else kept
    if column.missing is not None and (missing := column.missing[rows]).any():
        raise DataError(
            f"The cluster{f' {name!r}' if name else ''} is missing in {missing.sum():,} of the "
            f"rows, the first being row {frame.row_label(int(missing.argmax()))!r}. Leave "
            "those rows out, or give each the cluster that it is in, or one of its own."
        )
    return column.take(name or "cluster", kept)


def _by_size(name: str, sizes: np.ndarray) -> tuple[Clusters, np.ndarray]:
    """With the place of each in that order."""
    if len(sizes) < 2:
        raise DataError(
            f"All the rows used are in one cluster{f' of {name!r}' if name else ''}, which says "
            'nothing of how clusters vary. Give smaller ones, or use cov_type="robust".'
        )
    order, ranks = np.argsort(sizes, kind="stable"), np.empty(len(sizes), np.int64)
    ranks[order] = np.arange(len(sizes))
    return Clusters(name, sizes[order]), ranks


@dataclass(frozen=True)
class _LabellingCoder(Coder):
    """It adds a hash of each row's cluster, which is the same in every part."""

    cluster: str

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, self.cluster]))

    def code(self, part: TablePart) -> tuple[Frame, list[str]]:
        frame, notes = super().code(part)
        frame.columns[CLUSTER] = np.empty(0, np.uint64)
        if len(frame):
            column = _present(self.cluster, part.table.column(self.cluster), frame)
            frame.columns[CLUSTER] = column.hashes()
        return frame, notes


def _in_parts(name: str, parts: Parts, coder: Coder, training: Training) -> Clustered:
    if not name:
        raise ArgumentError("With Parquet or Dask data, cluster must be the name of a column.")
    parts.use_as_labels({name} - {*coder.columns})
    coder = _LabellingCoder(**vars(coder), cluster=name)
    parts.require(coder.columns)

    def tally(part: TablePart) -> pd.Series:
        return pd.Series(coder.code(part)[0].columns[CLUSTER]).value_counts()

    sizes = parts.fold(coder.columns, tally, partial(pd.Series.add, fill_value=0))
    assert sizes is not None
    sizes = sizes.sort_index().astype(np.int64)
    clusters, ranks = _by_size(name, sizes.to_numpy())
    keys = [RESPONSE, *training.columns.keys() - {RESPONSE}, CLUSTER]
    source = Streamed(parts, coder, int(sizes.sum()), keys, {})

    def following(rows: TrainingRows) -> Source:
        change = partial(_numbered, sizes.index.to_numpy(), ranks, rows.changes)
        return Changed(source, change, (*dict.fromkeys([*rows.columns, *keys]),))

    return clusters, following


def _numbered(hashes: np.ndarray, ranks: np.ndarray, changes: Any, columns: Columns) -> Columns:
    codes = ranks[np.searchsorted(hashes, columns[CLUSTER])]
    return changed(columns, changes) | {CLUSTER: codes}
