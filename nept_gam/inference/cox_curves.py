"""The distribution of a row's time under proportional hazards: the baseline's, times exp(η)."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.errors import ArgumentError, DataError, check_choice, warn
from nept_gam.families.cox import Cox
from nept_gam.formula import Expression
from nept_gam.inference import simulation
from nept_gam.inference.distributions import normal_score, quantile_levels
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.survival_curves import Curves, Timescale
from nept_gam.model.fitted import Fitted
from nept_gam.model.survival import HazardSlopes
from nept_gam.numerics.risk_sets import slots_of
from nept_gam.numerics.runs import Runs

_BATCH_ENTRIES = 1 << 21  # rows × times × coefficients, at once


class CoxCurves(Curves):
    """The score is the log of the cumulative hazard."""

    is_stepped = True

    def __init__(
        self, predictor: Predictor, family: Cox, slopes: Callable[[], HazardSlopes | None]
    ) -> None:
        super().__init__(predictor, family.known_outcome)
        self._baseline, self._find_slopes = family.known_baseline, slopes
        self._surv, self.spread = family.known_outcome.surv, predictor.spread
        self._eta = predictor.values() + predictor.offset - self._baseline.level
        strata = np.zeros(predictor.count)
        if self._surv.strata is not None:
            strata = self._column(self._surv.strata, "Each stratum has its own baseline hazard")
        self._eta[np.isnan(strata)] = np.nan
        self.strata = np.nan_to_num(strata).astype(np.int64)

    def scores(self, times: np.ndarray) -> np.ndarray:
        last = self.first.fitted.variable(self._surv.time.key).high
        if (times > last).any():
            warn(
                "Some times are beyond the longest follow-up, of which a Cox model knows nothing. "
                'Its curves are flat there, and so too high. "censored_normal" can extrapolate.'
            )
        return np.log(self._baseline.cumulative[self._slots(times)]) + self._eta[:, None]

    def errors(self, times: np.ndarray) -> np.ndarray:
        """The baseline's own, and that of η less its mean over the risk sets (Tsiatis, 1981)."""
        slots = self._slots(times)
        covariance, rows = self.first.fitted.posterior.covariance, self.first.dense()
        # An unseen group, or a row beyond the data, has doubt that no coefficient carries.
        beyond = (self.first.values_and_errors()[1] ** 2 - covariance.variances(rows)).clip(0)
        variances = self._own_variances(slots) + beyond[:, None]
        step = max(_BATCH_ENTRIES // max(rows.size, 1), 1)
        for some in (slice(at, at + step) for at in range(0, len(times), step)):
            gaps = rows[:, None] - self._mean_rows(slots[:, some])
            found = covariance.variances(gaps.reshape(gaps.shape[0] * gaps.shape[1], rows.shape[1]))
            variances[:, some] += found.reshape(gaps.shape[:2])
        return np.sqrt(variances.clip(0))

    def baseline_errors(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the log cumulative baseline hazard: its variance given β, and minus its gradient."""
        return self._own_variances(slots := self._slots(times)), self._mean_rows(slots)

    def chance(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-np.exp(scores))

    def density(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores - np.exp(scores))

    def grid(self, count: int) -> np.ndarray:
        """Event times of these rows' strata, between the two ends of the follow-up."""
        baseline = self._baseline
        times = baseline.times[np.isin(np.cumsum(baseline.runs.is_first) - 1, self.strata)]
        times = np.unique(times[times > -np.inf])
        last = self.first.fitted.variable(self._surv.time.key).high
        steps = np.r_[super().grid(2)[0], times[:: 1 + len(times) // count], times[-1:], last]
        return np.unique(steps)

    def quantiles(self, q: Any) -> pd.DataFrame:
        levels = quantile_levels(q)
        times = self._reaching(-np.log1p(-np.array(levels, float)), self._eta[:, None])
        return self.timescale.responses(pd.DataFrame(self.spread(times), self.index, levels))

    def cdf(self, kind: str) -> pd.Series:
        """A row with a start is known to have lasted until then."""
        check_choice("type", kind, ("probability", "z"))
        hazards = []
        for end in self._surv.ends:
            times = self._column(end, "cdf() places each row's time in its distribution")
            slots = self._baseline.slots(np.nan_to_num(times), self.strata)
            hazards.append(self._baseline.cumulative[slots] + 0 * times)
        chances = -np.expm1((sum(hazards[:-1]) - hazards[-1]) * np.exp(self._eta))
        values = normal_score(chances) if kind == "z" else chances
        return pd.Series(self.spread(values), self.index, name=kind)

    def simulate(self, nsim: int, seed: Any) -> pd.DataFrame:
        """The baseline follows each draw of the coefficients as it does at the middle event."""
        predictor, firsts = self.first, self._baseline.runs.firsts
        posterior = predictor.fitted.posterior
        rng = simulation.checked_generator(nsim, max(predictor.count, len(posterior.beta)), seed)
        errors = posterior.covariance.draws(slice(None), nsim, rng)
        eta = simulation.linear_draws(predictor, errors, rng) - self._baseline.level
        middles = (firsts + np.r_[firsts[1:], len(self._baseline.times)]) // 2
        present, places = np.unique(self.strata, return_inverse=True)
        eta -= (self._mean_rows(middles[present]) @ errors)[places] + 0 * self._eta[:, None]
        times = self._reaching(rng.exponential(size=eta.shape), eta)
        return self.timescale.responses(pd.DataFrame(self.spread(times), self.index))

    def _reaching(self, hazards: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """The first event time with that cumulative hazard; infinity if there is none."""
        baseline, is_first = self._baseline, self._baseline.runs.is_first
        with np.errstate(over="ignore"):
            wanted = hazards * np.exp(-eta)
        below = np.nextafter(np.nan_to_num(wanted), -1).ravel()
        strata = self.strata.repeat(wanted.shape[1]) if self._surv.strata else None
        slots = slots_of(np.where(is_first, -np.inf, baseline.cumulative), is_first, below, strata)
        following = np.r_[np.where(is_first, np.inf, baseline.times)[1:], np.inf]
        return np.where(np.isnan(wanted), np.nan, following[slots].reshape(wanted.shape))

    def _own_variances(self, slots: np.ndarray) -> np.ndarray:
        baseline = self._baseline
        return baseline.runs.forward(baseline.variances)[slots] / baseline.cumulative[slots] ** 2

    def _slots(self, times: np.ndarray) -> np.ndarray:
        """(complete rows, times)."""
        present, places = np.unique(self.strata, return_inverse=True)
        slots = self._baseline.slots(np.tile(times, len(present)), present.repeat(len(times)))
        return slots.reshape(len(present), len(times))[places]

    def _mean_rows(self, slots: np.ndarray) -> np.ndarray:
        """Minus the slopes of the log cumulative baseline hazard there, along a last axis."""
        (firsts, slopes, before), cumulative = self._periods, self._baseline.cumulative
        periods, hazards = np.searchsorted(firsts, slots, "right") - 1, cumulative[slots, None]
        since = hazards - (cumulative - self._baseline.jumps)[firsts[periods], None]
        return (before[periods] + since * slopes[periods]) / np.where(hazards > 0, hazards, 1.0)

    @cached_property
    def _periods(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their first slots, their slopes, and the sum of hazard × slopes before each."""
        if (known := self._find_slopes()) is None:
            raise ArgumentError(
                "With so many strata and coefficients, the baseline hazards' errors are too many "
                "to hold. survival() and quantile() still work. Use fewer strata for bands."
            )
        baseline, firsts = self._baseline, known.firsts
        pulls = np.add.reduceat(baseline.jumps, firsts)[:, None] * known.slopes
        return firsts, known.slopes, Runs(baseline.runs.is_first[firsts]).forward(pulls) - pulls

    def _column(self, expression: Expression, reason: str) -> np.ndarray:
        """Its coded values in the complete rows, with NaN where it is missing."""
        predictor, table = self.first, self.first.table
        if table is None:
            return 1.0 * predictor.frame.columns[expression.key]
        for name in (name for name in expression.columns if name not in table.names):
            raise DataError(f"{reason}, and the table has no column {name!r}. Add it.")
        frame = predictor.fitted.schema.encode(table, [expression.key])
        values = np.full(len(table), np.nan)
        values[slice(None) if frame.kept is None else frame.kept] = frame.columns[expression.key]
        return values if predictor.frame.kept is None else values[predictor.frame.kept]


def baseline_table(fitted: Fitted, family: Cox) -> pd.DataFrame:
    """At each event time of each stratum, for a row whose η is 0."""
    baseline, outcome = family.known_baseline, family.known_outcome
    is_event, columns = ~baseline.runs.is_first, dict[str, Any]()
    if outcome.surv.strata is not None:
        strata = np.cumsum(baseline.runs.is_first)[is_event] - 1
        columns["stratum"] = fitted.variable(outcome.surv.strata.key).decode(strata)
    columns["time"] = Timescale(outcome, fitted).labels(baseline.times[is_event])
    with np.errstate(over="ignore"):
        unit = np.exp(-baseline.level)
    columns["hazard"] = unit * baseline.jumps[is_event]
    columns["cumulative_hazard"] = unit * baseline.cumulative[is_event]
    return pd.DataFrame(columns)
