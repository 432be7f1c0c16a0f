"""The rows that a model works on."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Frame:
    """Usable rows, as the package's own arrays of float64 values or int64 level positions."""

    columns: dict[str, np.ndarray]  # by expression key
    index: pd.Index  # of all input rows
    kept: np.ndarray | None  # which input rows are here; None for all
    weights: np.ndarray | None = None
    missing_counts: dict[str, int] = field(default_factory=dict)  # by data column
    zero_weight_count: int = 0
    copies: np.ndarray | None = None  # how often each row occurs; None for once

    def __len__(self) -> int:
        return len(self.index) if self.kept is None else int(np.count_nonzero(self.kept))

    def among(self, marks: np.ndarray) -> "Frame":
        """Only the marked ones of its rows."""
        kept = np.ones(len(self.index), bool) if self.kept is None else self.kept.copy()
        kept[kept] = marks
        weights, copies = (
            None if each is None else each[marks] for each in (self.weights, self.copies)
        )
        columns = {key: column[marks] for key, column in self.columns.items()}
        return replace(self, columns=columns, kept=kept, weights=weights, copies=copies)

    def row_label(self, row: int) -> object:
        """The caller's label for a row of `columns`."""
        place = int(row if self.kept is None else np.flatnonzero(self.kept)[row])
        return self.index[place : place + 1].tolist()[0]
