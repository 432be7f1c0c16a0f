"""Keeping a few gross responses from choosing a network's input map and λ.

A network can set one row apart from all the others. REML gains so much by fitting an outlier that
way that it would leave the network nearly unpenalised, and predictions near that row wild. So the
search gives such rows little weight. The fit gives them all of it, with a floor under λ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nept_gam.data.keys import WEIGHTS
from nept_gam.design.assembly import assemble
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.design.source import Columns, InMemory
from nept_gam.design.training import TrainingRows
from nept_gam.effects.base import DerivedColumns
from nept_gam.effects.readout import tamed
from nept_gam.effects.roles import adapting
from nept_gam.errors import DataError, FormulaError
from nept_gam.fitting.partial_residuals import Residuals
from nept_gam.fitting.solving import Settings, SolvedDesign, solve

_STEEPNESS = 8  # a row at twice the bound for a lone one then has under 1% of its weight


@dataclass(frozen=True, eq=False)
class LoneRows:
    """Those that lie far beyond all the others, in a fit without the networks."""

    columns: Columns  # all the rows
    kept: np.ndarray  # each row's share of its weight in the search
    rows: TrainingRows  # with those weights

    @classmethod
    def find(
        cls,
        parametric: Parametric,
        requests: Sequence[Request],
        rows: TrainingRows,
        settings: Settings,
    ) -> Self | None:
        # On more rows than a network searches, one can neither be set apart nor move many others.
        others = [r for r in requests if rows.count > adapting(r.effect).evidence_rows]
        if len(others) == len(requests) or settings.family.scale_known or settings.errors:
            return None
        others = [r for r in others if not isinstance(r.effect, DerivedColumns)]
        columns = rows.sample(rows.count)
        try:
            design = assemble(parametric, others, rows.variables, rows.count, settings.width_rule)
            misfit = _misfit(solve(design, InMemory(columns), settings, True, {}), columns)
        except (FormulaError, DataError):  # the networks are all that there is to fit
            return None
        within = tamed(misfit, np.empty((len(misfit), 0)))
        if not (is_lone := within != misfit).any():
            return None
        kept = np.divide(within, misfit, np.ones(len(misfit)), where=is_lone) ** _STEEPNESS
        weights = columns.get(WEIGHTS, 1.0) * np.maximum(kept, 1e-8)
        return cls(columns, kept, TrainingRows(columns | {WEIGHTS: weights}, rows.variables))

    def with_floors(
        self, requests: Sequence[Request], searched: SolvedDesign, result: SolvedDesign
    ) -> Sequence[Request]:
        """With λ given wherever `result` chose one below its floor, or else the same object.

        The floor keeps the network's prior variance as it was `searched`, and counts the misfit of
        the lone rows as noise. It falls to nothing as they come near the other rows.
        """
        squares = _misfit(searched, self.columns) ** 2
        factor, held = (1 - self.kept) @ squares / max(self.kept @ squares, 1e-300), {}
        usual, chosen = searched.chosen_lambdas(True), result.chosen_lambdas(True)
        for request in requests:
            effect, name = adapting(request.effect), (request.label, 0)
            if effect.evidence_rows and name in usual and np.isnan(request.sp).all():
                floor = factor * usual[name][0]
                if chosen[name][0] < floor:
                    held[request] = replace(request, effect=effect.for_given_lambda(), sp=(floor,))
        return [held.get(request, request) for request in requests] if held else requests


def _misfit(fit: SolvedDesign, columns: Columns) -> np.ndarray:
    return Residuals(fit.design, fit.optimum, fit.likelihood.backend).standardised(columns)
