"""A model's methods that average and compare its predictions."""

from collections.abc import Sequence
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nept_gam.api.predicting import Labels, Predicting, is_link
from nept_gam.backends import single_blas_thread
from nept_gam.errors import ArgumentError, check_choice, check_flag
from nept_gam.inference import dependence
from nept_gam.inference.averaged_rows import by_columns, fitted_population, given_population
from nept_gam.inference.comparisons import comparisons
from nept_gam.inference.marginal_effects import KINDS, Request, Totals
from nept_gam.inference.outcomes import Outcomes
from nept_gam.inference.parted_prediction import check_parted_weights, parts_for
from nept_gam.inference.parts import labels_by_part, labels_of_all
from nept_gam.inference.prediction import included_terms
from nept_gam.inference.significance import check_alpha
from nept_gam.inference.survival_curves import Timescale
from nept_gam.inference.survival_outcomes import CoxSurvival, NormalSurvival

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A report stays quick and short.
_REPORTED_ROWS, _REPORTED_VARIABLES, _REPORTED_LEVELS = 10_000, 30, 12


class Comparing(Predicting):
    @single_blas_thread()
    def marginal_effects(
        self,
        variables: Any = None,
        by: Any = None,
        data: Any = None,
        kind: str = "difference",
        *,
        type: str = "response",
        times: Any = None,
        pairwise: bool = False,
        weights: Any = None,
        exclude: Labels = (),
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Average slopes of numbers, and average contrasts of factors and two-valued inputs.

        The columns are variable, contrast, any of `by`, estimate, se, lower, upper and p_value.
        With several classes or times, a first column names each row's.

        Args:
            variables: A column's name or a list of them; by default all but random groups and
                offsets. A dict gives each its values to compare, as in `{"age": (30, 50)}`, an
                increase, as in `{"age": 10}`, or a reference level, as in `{"region": "north"}`.
            by: One or more columns, or Series, that make subgroups. Rows for the differences
                between the groups follow the groups' own.
            data: The rows to average over; by default the fitted ones.
            kind: "difference", "ratio" or "odds_ratio", of the average predictions.
            type: "response", or "link" for differences of the linear predictor.
            times: For `Surv()`, compare the chances of lasting beyond these times.
            pairwise: Whether to compare all pairs of levels, and of groups, and not only each
                with the first.
            weights: How much each row counts; by default as in the fit. 1 counts all alike.
            exclude: Terms that count as zero.
            alpha: One minus the coverage of the intervals.
        """
        check_choice("kind", kind, KINDS)
        check_flag("pairwise", pairwise)
        check_alpha(alpha)
        outcomes, by = self._outcomes(type, exclude, times), by_columns(by)
        asked = comparisons(outcomes, variables, self._has_two_values)
        request = Request(outcomes, asked, list(by), kind, pairwise)

        def totals(table: Any) -> Totals:
            return request.totals(given_population(outcomes, table, by, weights))

        sums: Totals | None
        if data is None:
            training = self._rows("marginal_effects() without data=")
            sums = request.totals(fitted_population(outcomes, training, by, weights))
        elif parts := parts_for(self._fitted, data):
            check_parted_weights(weights)
            if not all(isinstance(each, str) for each in by.values()):
                raise ArgumentError("With Parquet or Dask data, by= must name columns.")
            sums = parts.fold(parts.rehearse(totals)[1], lambda part: totals(part.table), add)
        else:
            sums = totals(data)
        return request.table(sums or Totals(), alpha)

    def plot_marginal_effects(
        self,
        variables: Any = None,
        by: Any = None,
        data: Any = None,
        kind: str = "difference",
        *,
        ax: Any = None,
        **options: Any,
    ) -> "Figure":
        """`marginal_effects`, whose other arguments it takes too, as points with intervals."""
        from nept_gam.output.marginal_effects import plot

        table = self.marginal_effects(variables, by, data, kind, **options)
        return plot(self, table, kind, options, ax)

    @single_blas_thread()
    def partial_dependence(
        self,
        columns: str | Sequence[str],
        *,
        grid: Any = None,
        type: str = "response",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The whole model's mean prediction as `columns` vary, over up to 2,000 fitted rows.

        `grid` is a table of the values to try; by default they cover the training range, or are
        a number's own if it has up to 8. With several classes or linear predictors, the rows are
        repeated for each `outcome`.
        """
        names = list(columns) if isinstance(columns, list | tuple | pd.Index) else [str(columns)]
        training = self._rows("partial_dependence()")
        return dependence.partial_dependence(self._outcomes(type), training, names, grid, alpha)

    @single_blas_thread()
    def contrast(
        self, a: Any, b: Any, *, type: str = "link", exclude: Labels = (), alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each row of `a` minus the same row of `b`: estimate, se, lower, upper and p_value.

        With several classes or linear predictors, the rows are repeated for each `outcome`.
        """
        outcomes = self._outcomes(type, exclude)
        sides: Any = [self._predictor(each, exclude) for each in (a, b)]
        own = (
            [side] if self._joint is None else side.parts[: len(outcomes.sums)] for side in sides
        )
        return dependence.differences(outcomes, next(own), next(own), alpha)

    def _reported_effects(self) -> tuple[pd.DataFrame, dict[str, Any], int]:
        """Those of a report, their options, and the size of any sample that they average over."""
        training, times = self._rows("A report's average effects"), None
        if self.family.has_risk_sets:  # an average relative hazard says little
            outcome = self._require_times("times=").known_outcome
            ends = training.columns[outcome.surv.time.key][training.shuffled]
            times = Timescale(outcome, self._fitted).labels(
                np.quantile(ends, [0.5], method="lower")
            )
        outcomes = self._outcomes("response", (), times)
        asked = comparisons(outcomes, None, self._has_two_values)
        asked = [each for each in asked if len(each.values) <= _REPORTED_LEVELS]
        request = Request(outcomes, asked[:_REPORTED_VARIABLES], [], "difference", False)
        population = fitted_population(outcomes, training, {}, None, _REPORTED_ROWS)
        sample = len(population.rows.weights) * (population.rows.share < 1)
        return request.table(request.totals(population), 0.05), {"times": times}, sample

    def _outcomes(self, type: str, exclude: Labels = (), times: Any = None) -> Outcomes:
        joint = self._joint
        parts = [self._fitted] if joint is None else [part._fitted for part in self._parts]
        if joint is not None and joint.typical is not None:
            terms = [included_terms(joint.typical, labels_of_all(parts, exclude))]
        else:
            terms = list(map(included_terms, parts, labels_by_part(parts, exclude)))
        if times is None:
            return Outcomes(parts, joint, terms, is_link(type))
        if is_link(type):
            raise ArgumentError('times= compares chances of survival, so it needs type="response".')
        family: Any = self._require_times("times=")
        shared = parts, joint, terms, False, *Timescale(family.known_outcome, parts[0]).read(times)
        if family.has_risk_sets:
            return CoxSurvival(*shared, family, self._hazard_slopes)  # type: ignore[attr-defined]
        return NormalSurvival(*shared)
