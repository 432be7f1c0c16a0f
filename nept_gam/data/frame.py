"""The rows that a model works on."""

from dataclasses import dataclass, field, replace

import pandas as pd

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import xp_of


@dataclass(frozen=True, eq=False)
class Frame:
    """Usable rows, as the package's own arrays of float64 values or int64 level positions.

    The arrays are all on the host or all on one device.
    """

    columns: dict[str, Array]  # by expression key
    index: pd.Index  # of all input rows
    kept: Array | None  # which input rows are here; None for all
    weights: Array | None = None
    missing_counts: dict[str, int] = field(default_factory=dict)  # by data column
    zero_weight_count: int = 0
    copies: Array | None = None  # how often each row occurs; None for once
    early_count: int = 0  # of the rows too near the start of their series for its lags

    def __len__(self) -> int:
        return (
            len(self.index) if self.kept is None else int(xp_of(self.kept).count_nonzero(self.kept))
        )

    def among(self, marks: Array) -> "Frame":
        """Only the marked ones of its rows."""
        kept = marks
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = marks
        weights, copies = (
            None if each is None else scans.marked(each, marks)
            for each in (self.weights, self.copies)
        )
        columns = {key: scans.marked(column, marks) for key, column in self.columns.items()}
        return replace(self, columns=columns, kept=kept, weights=weights, copies=copies)

    def row_label(self, row: int) -> object:
        """The caller's label for a row of `columns`."""
        place = int(row if self.kept is None else xp_of(self.kept).flatnonzero(self.kept)[row])
        return self.index[place : place + 1].tolist()[0]
