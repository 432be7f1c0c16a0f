"""A model's methods that set its predictions beside the responses of other rows."""

from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nept_gam.api.predicting import Predicting
from nept_gam.backends import single_blas_thread
from nept_gam.data import DataTable, RowCounts
from nept_gam.data.keys import PRIOR_WEIGHTS
from nept_gam.errors import ArgumentError, held_warnings, warn
from nept_gam.inference import calibration_tables, held_out
from nept_gam.inference.held_out import Given, HeldOut
from nept_gam.inference.parted_prediction import check_parted_weights, parts_for
from nept_gam.inference.scores import scores
from nept_gam.inference.significance import check_alpha
from nept_gam.model.fitted import Fitted
from nept_gam.sources.parts import TablePart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Scoring(Predicting):
    @single_blas_thread()
    def score(
        self,
        test: Any,
        *,
        alpha: float | None = 0.05,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
    ) -> pd.Series:
        """The total `deviance` of the rows of `test`, and the family's usual scores.

        Args:
            test: A table with the inputs and the response, of any kind that `predict` takes.
            alpha: One minus the level of the intervals, for `coverage` and `width`. None leaves
                out those and `crps`, which take most of the time.
            weights: A column, an array or a number; by default the column that the fit used.
            freq_weights: Likewise.
            predictions: A column or an array to score in place of this model's own, such as a
                frequency times a severity. The family, weights and exposure stay the model's.
        """
        if alpha is not None:
            check_alpha(alpha)
        return scores(self._held_out(test, weights, freq_weights, predictions, alpha))

    @single_blas_thread()
    def calibration(
        self,
        test: Any,
        bins: int = 10,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
    ) -> pd.DataFrame:
        """The `predicted` and `observed` mean in bins of equal weight, from the lowest prediction.

        If the model is right, `observed` lies from `lower` to `upper` in 95% of the bins.
        """
        return calibration_tables.calibration(
            self._held_out(test, weights, freq_weights, predictions), bins
        )

    @single_blas_thread()
    def lift(
        self,
        test: Any,
        bins: int = 10,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
    ) -> pd.DataFrame:
        """The bins of `calibration`, with each one's observed mean over that of all the rows."""
        return calibration_tables.lift(
            self._held_out(test, weights, freq_weights, predictions), bins
        )

    @single_blas_thread()
    def lorenz(
        self, test: Any, *, weights: Any = None, freq_weights: Any = None, predictions: Any = None
    ) -> pd.DataFrame:
        """Cumulative shares of the weight and of the response, from the lowest prediction."""
        return calibration_tables.lorenz(self._held_out(test, weights, freq_weights, predictions))

    @single_blas_thread()
    def plot_calibration(
        self,
        test: Any,
        bins: int = 10,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """`calibration`, as observed against predicted."""
        from nept_gam.output.score_plots import calibration_panel, draw

        return draw(
            [calibration_panel(self._held_out(test, weights, freq_weights, predictions), bins)], ax
        )

    @single_blas_thread()
    def plot_lift(
        self,
        test: Any,
        bins: int = 10,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """`lift`, as the predicted and the observed mean of each bin."""
        from nept_gam.output.score_plots import draw, lift_panel

        return draw(
            [lift_panel(self._held_out(test, weights, freq_weights, predictions), bins)], ax
        )

    @single_blas_thread()
    def plot_lorenz(
        self,
        test: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """`lorenz`, as a curve."""
        from nept_gam.output.score_plots import draw, lorenz_panel

        return draw([lorenz_panel(self._held_out(test, weights, freq_weights, predictions))], ax)

    def _held_out(
        self,
        test: Any,
        weights: Any = None,
        freq_weights: Any = None,
        predictions: Any = None,
        alpha: float | None = None,
    ) -> HeldOut:
        """With each row's interval and CRPS if `alpha` is given."""
        fitted = self._fitted
        if self.family.is_part or not fitted.response_keys:
            raise ArgumentError("One predictor alone has no response. Score the whole model.")
        parts = parts_for(fitted, test)
        source = parts or fitted.table(test)
        given = Given(
            _as_in_fit("weights", weights, fitted.weights_name, source.names),
            _as_in_fit("freq_weights", freq_weights, fitted.freq_weights_name, source.names),
            predictions,
            _cluster_column(fitted, source.names),
        )
        if isinstance(source, DataTable):
            rows = self._held_out_table(source, given, alpha)
        else:
            check_parted_weights(given.weights)
            check_parted_weights(given.freq_weights)
            if not isinstance(predictions, str | None):
                raise ArgumentError("With Parquet or Dask data, predictions must name a column.")
            names = [
                n for each in held_out.needed_variables(fitted) for n in each.expression.columns
            ]
            names += [each for each in given if isinstance(each, str)]
            visit = partial(self._without_rows._held_out_part, given, alpha)
            found = source.fold(list(dict.fromkeys(names)), visit, add) or []
            for note in next((notes for _, notes in found if notes), []):
                warn(note)
            rows = HeldOut.joined(
                [own for own, _ in found] or [self._no_rows(RowCounts(0, 0, 0, {}))]
            )
        rows.require_rows()
        return rows

    def _held_out_part(
        self, given: Given, alpha: float | None, part: TablePart
    ) -> list[tuple[HeldOut, list[str]]]:
        with held_warnings() as notes:
            rows = self._held_out_table(part.table, given, alpha)
        return [(rows, [f"In {part.name}, and perhaps later: {note}" for note in notes])]

    def _held_out_table(self, table: DataTable, given: Given, alpha: float | None) -> HeldOut:
        frame = held_out.scorable_rows(self._fitted, self.family, table, given)
        if not len(frame):
            return self._no_rows(RowCounts.of(frame))
        means = held_out.given_means(self.family, table, frame, given.predictions)
        clusters = held_out.clusters_of(table, given.clusters, frame.kept)
        table = table if frame.kept is None else table.take(np.flatnonzero(frame.kept))
        rows = held_out.held_out(self._predictor(table, ()), frame, alpha is not None, means)
        rows = rows.with_figures(clusters)
        held_out.warn_of_infinite_losses(rows, table.index)
        if (
            alpha is None
            or means is not None
            or not held_out.has_intervals(self._fitted, self.family)
        ):
            return rows
        with held_warnings():  # they have been given
            prediction = self.get_prediction(table, weights=frame.columns[PRIOR_WEIGHTS])
            return held_out.with_intervals(rows, prediction.summary_frame(alpha))

    def _no_rows(self, counts: RowCounts) -> HeldOut:
        return HeldOut(self.family, self._fitted.response, 1.0, counts, {}, {})


def _cluster_column(fitted: Fitted, names: tuple[str, ...]) -> str | None:
    sampling = fitted.posterior.sampling
    return sampling.cluster if sampling and sampling.cluster in names else None


def _as_in_fit(role: str, given: Any, name: str | None, names: tuple[str, ...]) -> Any:
    """`name` is the fit's column, or "" if it had an array."""
    if given is not None or name is None:
        return given
    if name and name in names:
        return name
    cause = f"from {name!r}, which this table lacks" if name else "as an array"
    warn(
        f"The fit had {role}= {cause}, so these rows are all scored alike. Give their own as "
        f"{role}=, or {role}=1 to silence this."
    )
    return None
