"""The means of the model matrix over the risk sets, a period at a time.

The Hessian of the partial likelihood is X'WX less Σ m m' over the events, where m is the mean of X
over an event's risk set. Those means barely move from one event to the next in a large set, so
neighbouring slots are merged into a period, within which their average stands for them. That
makes the work linear in the rows, with no sorting. The score takes no such shortcut.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from nept_gam.backends.arrays import beside
from nept_gam.design.binned import Binned, Entries
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.wide_blocks import wide_columns
from nept_gam.numerics.risk_sets import Hazards
from nept_gam.numerics.runs import Runs

# The share of a risk set that may change within a period. A variance is then off by a twelfth of
# that at worst, and usually by its square. A wide term pays for each period in every iteration.
_TURNOVER, _WIDE_TURNOVER = 0.01, 0.05
_FREE_ENTRIES = 50_000  # periods × columns; so few cost nothing, and every slot is its own period
_BATCH_ENTRIES, _MOST_ENTRIES = 1 << 21, 1 << 23  # of several strata at once, and of one


@dataclass(frozen=True, eq=False)
class Batch:
    """The periods of some whole strata. A row has two entries in the period of each of its ends.

    The first is its risk, which counts in full in that period and all earlier ones. The second is
    what it lacks of that in its own period or, if that is one slot, its risk if it is an event.
    """

    rows: np.ndarray | slice
    binned: Binned
    runs: Runs
    weights: np.ndarray  # of each period's events
    jumps: np.ndarray  # of the hazard
    lacks: np.ndarray  # the hazard that a unit of the second entry lacks
    moments: np.ndarray  # Σ weight · gone^k / total² for k = 0, 1, 2, as if for one slot

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray]:
        sums = self.binned.sums()
        return self.runs.backward(sums[:, 0]), sums[:, 1]

    def roots(self) -> np.ndarray:
        """R, with R'R = Σ m m'. A slot with tied events has a second row."""
        whole, second, third = self.moments
        share = _ratio(second, whole)
        spread = np.sqrt((third - share * second).clip(0))
        tied, (totals, own) = spread > 1e-6 * np.sqrt(third), self._sums
        first = np.sqrt(whole)[:, None] * (totals - share[:, None] * own)
        return np.vstack([first, spread[tied, None] * own[tied]]) if tied.any() else first

    def hazard_slopes(self) -> np.ndarray:
        """Minus the slope of the log of each period's hazard in the coefficients."""
        (totals, own), (whole, second, _) = self._sums, _ratio(self.moments, self.jumps)
        return whole[:, None] * totals - second[:, None] * own

    def tilts(self, kernel: object, quadratic: np.ndarray) -> np.ndarray:
        """For each row, the slope in its η of −trace(K Σ m m'), with that of the weights in X'WX.

        `quadratic` is x'Kx. Tied events count here as if they shared one risk set.
        """
        entries, count = self.binned.entries, self.binned.count
        means = self._means(*self._sums)
        pulled = means @ kernel
        first, second = (
            np.sum([np.bincount(at, own[:, j] * quadratic, count) for at, own in entries], axis=0)
            for j in range(2)
        )
        usual = self._means(self.runs.backward(first)[:, None], second[:, None])
        table = self._over_exposure(2 * (means * pulled).sum(axis=1, keepdims=True) - usual)[..., 0]
        alike = sum(np.einsum("ij,ij->i", values, table[bins]) for bins, values in entries)
        return alike - 2 * self.binned.products(self._over_exposure(pulled))

    def _means(self, totals: np.ndarray, own: np.ndarray) -> np.ndarray:
        jumps, lacks = _ratio(np.array([self.jumps, self.lacks]), self.weights)[..., None]
        return jumps * totals - lacks * own

    def _over_exposure(self, values: np.ndarray) -> np.ndarray:
        """The table whose product with a row's entries is Σ its hazard × `values` by period."""
        cumulative = self.runs.forward(self.jumps[:, None] * values)
        return np.stack([cumulative, -self.lacks[:, None] * values], axis=1)


class Periods:
    def __init__(self, matrix: ModelMatrix, hazards: Hazards) -> None:
        self.matrix, self.hazards = matrix, hazards
        self.slot_runs = Runs(self._first_slots())
        self.runs = Runs(hazards.sets.runs.is_first[self.slot_runs.firsts])

    def batches(self) -> Iterator[Batch]:
        hazards, sets, firsts = self.hazards, self.hazards.sets, self.slot_runs.firsts
        slots = [hazards.moment(k, 2) for k in range(3)]
        slots += [hazards.moment(0, 0), hazards.jumps, hazards.spared, ~sets.runs.is_first]
        *moments, weights, jumps, spared, counts = (np.add.reduceat(s, firsts) for s in slots)
        entries, merged = self._entries(counts > 1), counts > 1
        # A merged period is as one slot whose events have the risk set's mean.
        alike = _ratio(np.array([jumps**2, jumps, np.ones(len(jumps))]), weights)
        figures = weights, jumps, np.where(merged, 1.0, spared), np.where(merged, alike, moments)
        shares = self.runs.firsts * self.matrix.size // _BATCH_ENTRIES
        edges = [*self.runs.firsts[np.diff(shares, prepend=-1) > 0], len(firsts)]
        for low, high in pairwise(edges):
            rows: np.ndarray | slice = slice(None)
            matrix, own = self.matrix, entries
            if len(edges) > 2:
                rows = np.flatnonzero((entries[0][0] >= low) & (entries[0][0] < high))
                if not len(rows):
                    continue
                matrix = _among(matrix, rows)
                own = [(bins[rows] - low, values[rows]) for bins, values in entries]
            binned, runs = Binned(matrix, own, high - low), Runs(self.runs.is_first[low:high])
            yield Batch(rows, binned, runs, *(each[..., low:high] for each in figures))

    def _entries(self, is_merged: np.ndarray) -> list[Entries]:
        hazards, sets, risks = self.hazards, self.hazards.sets, self.hazards.risks
        periods = np.cumsum(self.slot_runs.is_first) - 1
        lasts = np.r_[self.slot_runs.firsts[1:], sets.count] - 1
        missed = hazards.cumulative[lasts][periods] - hazards.cumulative
        values = np.column_stack([risks, risks * missed[sets.exits]])
        escaped = np.where(is_merged[periods], hazards.spared, 1.0)
        values[sets.died, 1] += risks[sets.died] * escaped[sets.died_at]
        if sets.entries is None:
            return [(periods[sets.exits], values)]
        late = -risks * ~sets.runs.is_first[sets.entries]
        before = np.column_stack([late, late * missed[sets.entries]])
        return [(periods[sets.exits], values), (periods[sets.entries], before)]

    def _first_slots(self) -> np.ndarray:
        """An empty slot joins the period after it."""
        sets, risks, size = self.hazards.sets, self.hazards.risks, self.matrix.size
        is_first = sets.runs.is_first
        may_begin = ~np.roll(is_first, 1)
        if sets.count * size <= _FREE_ENTRIES:
            return is_first | may_begin
        changes = np.bincount(sets.exits, risks, sets.count)
        if sets.entries is not None:
            changes += np.bincount(sets.entries, risks, sets.count)
        totals = np.zeros(sets.count)
        totals[sets.step_slots[::-1]] = self.hazards.totals[::-1]
        turnover = np.fmin(_ratio(changes, totals), 1.0)
        is_wide = wide_columns(self.matrix.blocks, self.matrix.to_raw.raw_size).any()
        longest = np.add.reduceat(turnover, sets.runs.firsts).max()
        limit = max(_WIDE_TURNOVER if is_wide else _TURNOVER, longest * size / _MOST_ENTRIES)
        begins = np.diff(np.cumsum(turnover) // limit, prepend=-1) > 0
        return is_first | (may_begin & (begins | np.roll(turnover > limit, 1)))


def _among(matrix: ModelMatrix, rows: np.ndarray) -> ModelMatrix:
    columns = {key: column[beside(column, rows)] for key, column in matrix.columns.items()}
    return ModelMatrix(
        matrix.blocks, matrix.to_raw, columns, len(rows), matrix.backend, paired=False
    )


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 for a period with no events."""
    return top / np.where(bottom > 0, bottom, np.inf)
