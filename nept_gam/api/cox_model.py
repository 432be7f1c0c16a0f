"""The fitted model of proportional hazards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import pandas as pd

from nept_gam.api.model import Model
from nept_gam.api.predicting import Labels
from nept_gam.backends import single_blas_thread
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError
from nept_gam.families.cox import Cox
from nept_gam.inference.cox_curves import CoxCurves, baseline_table
from nept_gam.inference.partial_likelihood import CoxRows
from nept_gam.inference.statistics import Statistics
from nept_gam.model.fitted import Fitted
from nept_gam.model.survival import HazardSlopes
from nept_gam.storage import Saved


class CoxModel(Model):
    """A `Model` whose `predict` gives the relative hazard exp(η), and whose `llf` is partial."""

    @property
    def family(self) -> Cox:
        return cast(Cox, self._fitted.family)

    @cached_property
    @single_blas_thread()
    def statistics(self) -> Statistics:
        return self._cox_rows("statistics").statistics()

    def baseline_hazard(self) -> pd.DataFrame:
        return baseline_table(self._fitted, self.family)

    @single_blas_thread()
    def residuals(self, type: str = "martingale", *, seed: Any = 0) -> pd.Series | pd.DataFrame:
        """Of type "martingale", "deviance", "quantile" (randomised with `seed`) or "schoenfeld".

        The last has a row for each event, and a column for each coefficient or effect.
        """
        return self._cox_rows("residuals()").residuals(type, seed)

    def parameters(
        self, new: Any = None, *, exclude: Labels = (), weights: Any = None
    ) -> pd.DataFrame:
        """The relative hazard. The rest of a row's distribution is `baseline_hazard()`."""
        _refuse_weights(weights)
        return self.predict(new, exclude=exclude).to_frame("relative_hazard")

    @single_blas_thread()
    def quantile(
        self, new: Any, q: Any, *, exclude: Labels = (), weights: Any = None
    ) -> pd.DataFrame:
        """The first event time by which the chance of the event is q; infinity if there is none."""
        return self._from_curves(partial(CoxCurves.quantiles, q=q), new, exclude, weights)

    @single_blas_thread()
    def cdf(
        self,
        new: Any = None,
        type: str = "probability",
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> pd.Series:
        """The chance of an event by each row's own time, and after any start of its own."""
        return self._from_curves(partial(CoxCurves.cdf, kind=type), new, exclude, weights)

    @single_blas_thread()
    def simulate(
        self,
        new: Any = None,
        nsim: int = 1,
        seed: Any = 0,
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> pd.DataFrame:
        """Event times, with no censoring. One that is after the last fitted event is infinity."""
        return self._curves(self._predictor(new, exclude), weights).simulate(nsim, seed)

    @cached_property
    @single_blas_thread()
    def _hazard_slopes(self) -> HazardSlopes | None:
        """A loaded model is given them."""
        return self._cox_rows("The baseline hazard's error").hazard_slopes()

    def _cox_rows(self, purpose: str) -> CoxRows:
        return CoxRows(self._fitted, self._rows(purpose), self._eta)

    def _curves(self, predictor: Any, weights: Any) -> CoxCurves:
        _refuse_weights(weights)
        return CoxCurves(predictor, self.family, lambda: self._hazard_slopes)

    def _saved(self, responses: Sequence[str] = ()) -> Saved:
        return replace(super()._saved(responses), hazard_slopes=self._hazard_slopes)


def model_of(fitted: Fitted, training: Training | Callable[[], Training] | None) -> Model:
    """Of the class that suits a family with one linear predictor."""
    return (CoxModel if fitted.family.has_risk_sets else Model)(fitted, training)


def _refuse_weights(weights: Any) -> None:
    if weights is not None:
        raise ArgumentError(
            "In a Cox model a weight says how much a row counts in the fit, and does not change a "
            "new row's distribution. Leave weights= out."
        )
