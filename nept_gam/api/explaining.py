"""A model's methods that say which terms and variables matter."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nept_gam.api.predicting import Predicting, is_link
from nept_gam.backends import single_blas_thread
from nept_gam.errors import ArgumentError, check_choice
from nept_gam.inference.explanations import Explainer, explanation, splits_of
from nept_gam.inference.interactions import interaction_tables
from nept_gam.inference.outcomes import by_outcome
from nept_gam.inference.parted_prediction import parts_for
from nept_gam.output.importance import importance_by_part, variables_by_part

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES, _MOST_SAMPLES = 32, 20_000


class Explaining(Predicting):
    @single_blas_thread()
    def importance(self, by: str = "term", *, data: Any = None) -> pd.DataFrame:
        """Each term's `sd` over the fitted rows on the link scale, and its `share` of variance.

        `by="variable"` has a row for each variable instead, through all the terms that hold it.
        That is over `data` if it is given, which a loaded model with interactions needs.
        """
        check_choice("by", by, ("term", "variable"))
        if by == "variable":
            return variables_by_part(self, data)
        if data is not None:
            raise ArgumentError('data= applies only with by="variable".')
        return importance_by_part(self)

    def plot_importance(self, by: str = "term", *, data: Any = None, ax: Any = None) -> "Figure":
        """`importance` as bars."""
        from nept_gam.output import explanation_plots, plots

        draw = explanation_plots.plot_variables if by == "variable" else plots.plot_importance
        return draw(self.importance(by, data=data), ax)

    @single_blas_thread()
    def interactions(self, data: Any = None) -> pd.DataFrame:
        """Each pair of variables that act together, strongest first: first, second and strength.

        The strength is the standard deviation, on the link scale, of what the two do only together.
        It is measured near the fitted rows, or those of `data`. With several linear predictors,
        `outcome` names the one that a row is for.
        """
        return self._interactions.copy() if data is None else self._interactions_in(data)

    def plot_interactions(self, data: Any = None, *, ax: Any = None) -> "Figure":
        """`interactions` as a heat map, or one for each linear predictor that has any."""
        from nept_gam.output import explanation_plots

        return explanation_plots.plot_interactions(self.interactions(data), ax)

    @single_blas_thread()
    def explain(
        self,
        new: Any = None,
        type: str = "link",
        *,
        background: Any = None,
        samples: int = _SAMPLES,
    ) -> pd.DataFrame:
        """Each variable's Shapley value, and the `baseline`. A row sums to `predict(new, type)`.

        Args:
            new: The rows to explain. For a Dask frame the result is lazy.
            type: "link" or "response". Where `predict` has several columns, the variables stand
                under each one's name.
            background: The rows to compare with; by default those that were fitted. A loaded model
                needs them if some term holds two variables.
            samples: How many weighted rows stand for the background in such a term. More are
                slower and more exact.
        """
        on_link_scale, explainers = is_link(type), self._explainers(background, samples)
        if parts := parts_for(self._fitted, new):
            return parts.map(partial(self._without_rows._explained, explainers, on_link_scale))
        return self._explained(explainers, on_link_scale, new)

    @single_blas_thread()
    def plot_explanation(
        self,
        new: Any = None,
        type: str = "link",
        *,
        background: Any = None,
        samples: int = _SAMPLES,
        ax: Any = None,
    ) -> "Figure":
        """`explain` as a waterfall for one row, or as a dot for each of up to 500 rows."""
        from nept_gam.output import explanation_plots

        on_link_scale, explainers = is_link(type), self._explainers(background, samples)
        predictor = self._predictor(new, ())
        return explanation_plots.plot_explanation(self, explainers, predictor, on_link_scale, ax)

    def _explained(
        self, explainers: Sequence[Explainer], on_link_scale: bool, new: Any
    ) -> pd.DataFrame:
        return explanation(explainers, self._predictor(new, ()), on_link_scale)

    def _explainers(self, background: Any, samples: int) -> list[Explainer]:
        is_whole = isinstance(samples, int | np.integer) and not isinstance(samples, bool)
        if not (is_whole and 2 <= samples <= _MOST_SAMPLES):
            raise ArgumentError(
                f"samples must be a whole number from 2 to a limit of {_MOST_SAMPLES:,}, not "
                f"{samples!r}."
            )
        if background is None and samples == _SAMPLES:
            return self._usual_explainers
        return self._new_explainers(background, int(samples))

    @cached_property
    def _usual_explainers(self) -> list[Explainer]:
        return self._new_explainers(None, _SAMPLES)

    def _new_explainers(self, background: Any, samples: int) -> list[Explainer]:
        pairs = zip(splits_of(self), self._parts, strict=False)
        if background is None and self._training is None:
            return [Explainer.without_rows(split, part._fitted) for split, part in pairs]
        return [
            Explainer.of(split, split.pool(part._training, background, "background"), samples)
            for split, part in pairs
        ]

    @cached_property
    def _interactions(self) -> pd.DataFrame:
        return self._interactions_in(None)

    def _interactions_in(self, data: Any) -> pd.DataFrame:
        tables = []
        for split, part in zip(splits_of(self, with_offsets=False), self._parts, strict=False):
            is_needed = data is not None or not split.is_additive
            tables += interaction_tables(
                split, split.pool(part._training, data) if is_needed else {}
            )
        names = list(self._joint.family.predictors) if len(tables) > 1 else []
        table = by_outcome(tables, names)
        return table.sort_values("strength", ascending=False, kind="stable", ignore_index=True)
