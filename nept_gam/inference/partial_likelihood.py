"""What a Cox model's fitted rows tell: its statistics, its residuals and its baseline's slopes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.errors import check_choice
from nept_gam.families.cox import Cox
from nept_gam.fitting.cox.likelihood import PartialLikelihood
from nept_gam.fitting.cox.periods import Periods
from nept_gam.inference import simulation
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.statistics import Statistics, criterion_of, terms_df
from nept_gam.model.fitted import Fitted
from nept_gam.model.survival import HazardSlopes
from nept_gam.numerics.risk_sets import Hazards

_MOST_SLOPES = 1 << 25  # 256 MB; only thousands of strata beside a wide term need more


@dataclass(frozen=True, eq=False)
class Direction:
    """A parametric coefficient's own column, or an effect's fitted values, as X `vector`."""

    term: Term
    name: str
    vector: np.ndarray
    estimate: float  # what the fit multiplies it by


@dataclass(frozen=True, eq=False)
class CoxRows:
    fitted: Fitted
    training: Training
    eta: np.ndarray

    @property
    def family(self) -> Cox:
        return cast(Cox, self.fitted.family)

    @cached_property
    def likelihood(self) -> PartialLikelihood:
        fitted, rows = self.fitted, self.training
        matrix = fitted.matrix(fitted.design.to_raw, rows.columns, len(rows.y), paired=True)
        return PartialLikelihood(matrix, self.family)

    @cached_property
    def hazards(self) -> Hazards:
        return self.likelihood.sets.hazards(self.eta)

    def statistics(self) -> Statistics:
        sets, llf, columns = self.hazards.sets, self.hazards.loglik, self.training.columns
        null = sets.hazards(np.zeros(len(self.eta)) + columns.get(OFFSET, 0.0)).loglik
        return Statistics(
            llf=llf,
            aic_df=terms_df(self.fitted),
            null_deviance=2 * (sets.saturated_loglik - null),
            r_squared=np.nan,
            criterion=criterion_of(self.fitted, {"loglik": llf}),
            # Partial likelihoods compare only if the events, the ties and the risk sets are alike.
            response_sums=(sets.hazards(np.zeros(len(self.eta))).loglik, 1.0),
        )

    def hazard_slopes(self) -> HazardSlopes | None:
        periods = Periods(self.likelihood.matrix, self.hazards)
        firsts = self.hazards.sets.slots[periods.slot_runs.firsts]
        if len(firsts) * self.fitted.design.size > _MOST_SLOPES:
            return None
        return HazardSlopes(firsts, np.vstack([each.hazard_slopes() for each in periods.batches()]))

    @cached_property
    def directions(self) -> list[Direction]:
        """Those of every term but the random effects and the flags of missing inputs."""
        design, beta, found = self.fitted.design, self.fitted.posterior.beta, []
        kept, first = design.parametric_columns, 0
        to_internal, estimates = design.parametric.to_internal[kept].tocsc(), design.to_user @ beta
        for term, own in zip(design.terms, design.parametric.terms, strict=False):
            for j, name in enumerate(own.names, first):
                if j in kept and term not in self.fitted.flag_owners:
                    vector = np.pad(to_internal[:, [j]].toarray()[:, 0], (0, len(beta) - len(kept)))
                    found.append(Direction(term, name, vector, float(estimates[j])))
            first += len(own.names)
        for term in (t for t in design.smooths if not design.blocks[t.block].group_keys):
            vector = beta * np.isin(np.arange(len(beta)), design.fitted_columns(term))
            found.append(Direction(term, term.label, vector, 1.0))
        return found

    def values(self, direction: Direction) -> np.ndarray:
        fitted = self.fitted
        rows = Predictor.on_columns(fitted, fitted.design.terms, self.training.columns, True)
        values = rows.values(direction.vector)
        return values - values.mean()

    def residuals(self, kind: str, seed: Any) -> pd.Series | pd.DataFrame:
        check_choice("residual type", kind, ("martingale", "deviance", "schoenfeld", "quantile"))
        if kind == "schoenfeld":
            return self._schoenfeld()
        family, y = self.family.on(self.training.columns), self.training.y
        deviance, values, _ = family.working(y, self.eta, np.ones(len(y)), HOST, False)
        if kind == "deviance":
            values = np.sign(values) * np.sqrt(deviance.clip(0))
        elif kind == "quantile":
            values = simulation.quantile_residuals(family, y, self.eta, y, 1.0, seed)
        return pd.Series(values, self.training.index, name=kind)

    def _schoenfeld(self) -> pd.DataFrame:
        """Each event's value less the mean over its risk set, in the order of the times."""
        hazards, sets, columns = self.hazards, self.hazards.sets, {}
        order = np.argsort(sets.died_at, kind="stable")
        rows, slots = sets.died[order], sets.died_at[order]
        for direction in self.directions:
            values = self.values(direction)
            totals = sets.of_steps(hazards.weights * hazards.means(values))
            columns[direction.name] = values[rows] - totals[slots] / sets.event_weights[slots]
        return pd.DataFrame(columns, self.training.index[rows])
