"""The scores of a partial likelihood (Lin and Wei, 1989), and the errors of its baseline hazard."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from nept_gam.backends.arrays import on_host
from nept_gam.data.keys import CLUSTER, COPIES, OFFSET, ROW
from nept_gam.design.passes import Chunk
from nept_gam.design.source import Columns
from nept_gam.families.cox import Cox
from nept_gam.fitting.sandwich.scores import LEAST_WEIGHT, Scored, Scorer
from nept_gam.numerics.risk_sets import Hazards

_COLUMNS_AT_ONCE = 16
_CHECKED_TIMES = 20  # the ratio of the two variances changes slowly between them


@dataclass(frozen=True, eq=False)
class RiskScorer(Scorer):
    """A row is set against the means of the risk sets that it was in."""

    hazards: Hazards
    # For each slot: the mean that its events meet, Σ hazard × mean so far, and what they escape.
    tables: np.ndarray

    @classmethod
    def of(cls, plain: Scorer, columns: Columns) -> tuple["RiskScorer", Columns]:
        matrix, held = plain.matrix(columns), plain.root.shape[1]
        eta = matrix.evaluate(plain.beta)[0] + on_host(columns.get(OFFSET, 0.0))
        sets = cast(Cox, plain.family).risk_sets(columns)
        hazards, tables = sets.hazards(eta), np.zeros((2 + sets.has_ties, sets.count, held))
        rates, events = hazards.weights / hazards.totals, sets.event_weights.clip(1e-300)
        for first in range(0, held, _COLUMNS_AT_ONCE):
            values = matrix.evaluate(plain.root[:, first : first + _COLUMNS_AT_ONCE])[0]
            for j, means in enumerate(map(hazards.means, values.T), first):
                tables[0, :, j] = sets.of_steps(hazards.weights * means) / events
                tables[1, :, j] = sets.runs.forward(sets.of_steps(rates * means))
                tables[2:, :, j] = sets.of_steps(rates * sets.gone * means)
        scorer = cls(**vars(plain), hazards=hazards, tables=tables)
        return scorer, {**columns, ROW: np.arange(len(eta))}

    @property
    def line_count(self) -> int:
        return 2

    def _working(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        rows, copies = self._rows(chunk)
        expected = self.hazards.expected[rows] / copies
        return self.hazards.events[rows] / copies - expected, expected

    def _lines(
        self, values: np.ndarray, score: np.ndarray, weights: np.ndarray, chunk: Chunk
    ) -> Scored:
        """The first line is the row less its usual mean. The second has the rest of its score."""
        (rows, copies), sets = self._rows(chunk), self.hazards.sets
        exits, (means, cumulative, *spared) = sets.exits[rows], self.tables
        met = cumulative[exits]
        if sets.entries is not None:
            met -= cumulative[sets.entries[rows]]
        if spared:
            met -= sets.events[rows, None] * spared[0][exits]
        weights = weights.clip(LEAST_WEIGHT)
        met *= (self.hazards.risks[rows] / copies / weights)[:, None]
        met *= (weights > LEAST_WEIGHT)[:, None]
        roots, least = np.sqrt(weights), np.full(len(rows), LEAST_WEIGHT**0.5)
        lines = np.stack([(values - met) * roots[:, None], (met - means[exits]) * least[0]], 1)
        residuals = np.column_stack([score / roots, self.hazards.events[rows] / copies / least])
        return Scored(lines, residuals, np.column_stack([roots, 0 * roots]))

    def _rows(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | float]:
        to_host, columns = self.backend.to_host, chunk.columns
        return to_host(columns[ROW]), to_host(columns[COPIES]) if COPIES in columns else 1.0

    def with_robust_baseline(self, columns: Columns, factor: float) -> Cox:
        """The variances of its cumulative hazards are scaled to the clusters' own, time by time."""
        family, hazards, sets = cast(Cox, self.family), self.hazards, self.hazards.sets
        baseline, strata = family.known_baseline, np.cumsum(sets.runs.is_first) - 1
        times, own = baseline.times[sets.slots], hazards.moment(0, 2)
        levels = np.linspace(0, 1, _CHECKED_TIMES + 1)[1:]
        knots = np.unique(np.quantile(times[sets.died_at], levels, method="lower"))
        steps = hazards.events * (hazards.jumps / sets.event_weights.clip(1e-300))[sets.exits]
        cells, copies = np.arange(len(steps)), on_host(columns.get(COPIES, 1.0))
        if CLUSTER in columns:
            cells = pd.factorize(on_host(columns[CLUSTER]) * len(strata) + strata[sets.exits])[0]
            copies = np.ones(1)
        ratios = []
        for reached in times <= knots[:, None]:
            total = sets.runs.forward(own * reached)
            met = total[sets.exits] - (0 if sets.entries is None else total[sets.entries])
            met -= sets.events * (hazards.moment(1, 2) * reached)[sets.exits]
            errors = np.bincount(cells, steps * reached[sets.exits] - hazards.risks * met)
            ratios.append(factor * np.sum(errors**2 / copies) / (own @ reached))
        runs, growth = baseline.runs, np.interp(baseline.times, knots, ratios)
        scaled = pd.Series(runs.forward(baseline.variances) * growth)
        scaled = scaled.groupby(np.cumsum(runs.is_first)).cummax()
        variances = np.where(runs.is_first, 0, np.diff(scaled, prepend=0))
        return replace(family, baseline=replace(baseline, variances=variances))
