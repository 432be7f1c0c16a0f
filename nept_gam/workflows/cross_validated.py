"""The result of a cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from nept_gam.data import RowCounts
from nept_gam.data.keys import COPIES
from nept_gam.families import JointFamily
from nept_gam.inference import calibration_tables
from nept_gam.inference.held_out import HeldOut
from nept_gam.inference.scores import scores
from nept_gam.output.tables import counted, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """What `nept_gam.cross_validate` returns. Its tables and plots are those of a `Model`."""

    scores: pd.DataFrame  # a row for each fold, with the entries of `Model.score`
    overall: pd.Series  # those of all the out-of-fold predictions together
    _rows: HeldOut
    _index: pd.Index

    @classmethod
    def of(
        cls, parts: Sequence[HeldOut], labels: pd.Index, index: pd.Index, counts: RowCounts
    ) -> Self:
        """`counts` are those of the whole table."""
        numbered = [
            part.with_figures({"fold": part.figures["fold"] + fold})
            for fold, part in enumerate(parts)
        ]
        rows = replace(HeldOut.joined(numbered), counts=counts)
        overall = scores(rows)
        table = pd.DataFrame(map(scores, parts), labels.rename("fold"), overall.index)
        return cls(table, overall, rows, index)

    @cached_property
    def predictions(self) -> pd.Series | pd.DataFrame:
        """As `predict` gives them, on the data's index; NaN in rows that no fit could use."""
        rows, own, places = (
            self._rows,
            self._rows.figures["prediction"],
            self._rows.figures["place"],
        )
        # A row of counts that is in several folds gets the mean over its observations.
        shares = rows.columns[COPIES] / np.bincount(places, rows.columns[COPIES])[places]
        values = np.full((len(self._index), *own.shape[1:]), np.nan)
        values[places] = 0.0
        np.add.at(values, places, (own.T * shares).T)
        if not rows.family.takes_labels:
            return pd.Series(values, self._index, name=rows.response)
        return pd.DataFrame(values, self._index, list(cast(JointFamily, rows.family).outcome_names))

    @cached_property
    def folds(self) -> pd.Series:
        """Each row's fold, which another call takes as `folds=`; missing unless it has just one."""
        codes, places = np.full(len(self._index), -1), self._rows.figures["place"]
        codes[places] = np.where(np.bincount(places)[places] == 1, self._rows.figures["fold"], -1)
        labels = pd.Series(self.scores.index)
        labels = labels.convert_dtypes() if codes.min() < 0 else labels
        return labels.reindex(codes).set_axis(self._index)

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        return calibration_tables.calibration(self._rows, bins)

    def lift(self, bins: int = 10) -> pd.DataFrame:
        return calibration_tables.lift(self._rows, bins)

    def lorenz(self) -> pd.DataFrame:
        return calibration_tables.lorenz(self._rows)

    def plot(self, bins: int = 10, *, ax: Any = None) -> "Figure":
        """Calibration, lift and any Lorenz curve, side by side."""
        from nept_gam.output.score_plots import all_panels, draw

        return draw(all_panels(self._rows, bins), ax)

    def plot_calibration(self, bins: int = 10, *, ax: Any = None) -> "Figure":
        from nept_gam.output.score_plots import calibration_panel, draw

        return draw([calibration_panel(self._rows, bins)], ax)

    def plot_lift(self, bins: int = 10, *, ax: Any = None) -> "Figure":
        from nept_gam.output.score_plots import draw, lift_panel

        return draw([lift_panel(self._rows, bins)], ax)

    def plot_lorenz(self, *, ax: Any = None) -> "Figure":
        from nept_gam.output.score_plots import draw, lorenz_panel

        return draw([lorenz_panel(self._rows)], ax)

    def __repr__(self) -> str:
        overall, folds = self.overall, self.scores
        ends = {"overall": overall, "lowest fold": folds.min(), "highest fold": folds.max()}
        table = pd.DataFrame(ends).drop(["count", "dropped"]).map(number)
        table.loc["deviance", ["lowest fold", "highest fold"]] = ""  # a total, over fewer rows
        head = (
            f"Cross-validation of {self._rows.response} in {len(folds):,} folds, on "
            f"{counted(int(overall['count']), 'observation')}."
        )
        if dropped := int(overall["dropped"]):
            head += f" That leaves out {counted(dropped, 'row')} with missing values."
        return f"{head}\n\n{table.to_string()}"
