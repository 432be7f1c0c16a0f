"""The chance of lasting beyond some times, as outcomes that can be averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.data.keys import WEIGHTS
from nept_gam.design.source import Columns
from nept_gam.families.cox import Cox
from nept_gam.inference.cox_curves import CoxCurves
from nept_gam.inference.estimates import Estimates, summed_loads
from nept_gam.inference.outcomes import Local, Outcomes
from nept_gam.inference.prediction import Predictor
from nept_gam.model.survival import HazardSlopes


@dataclass(frozen=True, eq=False)
class Survival(Outcomes):
    labels: pd.Index
    times: np.ndarray  # on the response's scale

    @property
    def names(self) -> Sequence[Any]:
        return list(self.labels)

    @property
    def column(self) -> str:
        return "time"

    @property
    def are_chances(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class NormalSurvival(Survival):
    @property
    def row_keys(self) -> list[str]:
        return [WEIGHTS] * (self.fitted.weights_name is not None)

    def at(self, eta: np.ndarray, columns: Columns) -> Local:
        inverse = (np.exp(-eta[1]) * np.sqrt(columns.get(WEIGHTS, 1.0)))[:, None]
        scores = ((self.times - eta[0, :, None]) * inverse).clip(-40, 40)
        density = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
        slopes = np.array([density * inverse, density * scores])
        return Local(special.ndtr(-scores), slopes, slopes[:0])


@dataclass(frozen=True, eq=False)
class CoxSurvival(Survival):
    family: Cox
    hazard_slopes: HazardSlopes | None

    @property
    def row_keys(self) -> list[str]:
        strata = self.family.known_outcome.surv.strata
        return [] if strata is None else [strata.key]

    def at(self, eta: np.ndarray, columns: Columns) -> Local:
        scores = (eta[0, :, None] + self.baseline[0][self._strata(columns, eta.shape[1])]).clip(
            max=700
        )
        slopes = -np.exp(scores - np.exp(scores))[None]
        return Local(np.exp(-np.exp(scores)), slopes, slopes[:0])

    def completed(self, sums: Estimates, slopes: np.ndarray, columns: Columns) -> Estimates:
        """The baseline follows the coefficients, and has an error of its own in each stratum."""
        _, errors, mean_rows = self.baseline
        strata = self._strata(columns, slopes.shape[1])
        pulls = np.column_stack([np.bincount(strata, own, len(errors)) for own in slopes[0].T])
        return replace(
            sums,
            gradients=sums.gradients - np.einsum("st,stp->tp", pulls, mean_rows),
            loads={"baseline": summed_loads(np.arange(len(errors)), pulls * errors)},
        )

    @cached_property
    def baseline(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By stratum and time: the log cumulative hazard, its own error, and minus its gradient."""
        keys = self.row_keys
        count = len(self.fitted.variable(keys[0]).levels or ()) if keys else 1
        strata = Predictor.on_columns(self.fitted, [], {(keys or [""])[0]: np.arange(count)})
        curves = CoxCurves(strata, self.family, lambda: self.hazard_slopes)
        with np.errstate(all="ignore"):
            variances, mean_rows = curves.baseline_errors(self.times)
            return curves.scores(self.times), np.sqrt(np.nan_to_num(variances)), mean_rows

    def _strata(self, columns: Columns, count: int) -> np.ndarray:
        return columns[self.row_keys[0]] if self.row_keys else np.zeros(count, np.int64)
