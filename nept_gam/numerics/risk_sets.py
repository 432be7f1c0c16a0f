"""Sums over the rows at risk at each event time, and the partial likelihood that they give.

A *slot* is one event time of one stratum, and each stratum begins with an empty slot. A row is at
risk in the slots after its entry, up to and including its exit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nept_gam.numerics.runs import Runs

_LEAST_LOG_RISK = -300.0  # below the highest; the square of its inverse is still finite
_NEAR_LEAST = 0.9  # as a share of that; halved steps close in on it, and never reach it
_DECISIVE_GAP = 20.0  # in η; all the rows below it then have 2e-9 of the risk
_MOST_GAPS = 16  # each takes a scan of the rows
_MOST_STEPS = 4096  # through a tie of repeated rows; more would change nothing that shows


def slots_of(
    times: np.ndarray, is_first: np.ndarray, at: np.ndarray, strata: np.ndarray | None
) -> np.ndarray:
    """For each of `at`, the last slot of its stratum that is no later. Empty ones are at −∞."""
    if strata is None:
        return _counted_up_to(times, at) - 1
    distinct = np.unique(times)
    keys = (np.cumsum(is_first) - 1) * len(distinct) + _counted_up_to(distinct, times)
    return _counted_up_to(keys, strata * len(distinct) + _counted_up_to(distinct, at)) - 1


def _counted_up_to(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A search of sorted values stays in the cache, which more than pays for the sort."""
    order, found = np.argsort(values), np.empty(len(values), np.int64)
    found[order] = np.searchsorted(ordered, values[order], "right")
    return found


class RiskSets:
    """Of some rows. Slots in which they have no event are left out, and `slots` has the others."""

    def __init__(
        self,
        is_first: np.ndarray,
        entries: np.ndarray | None,
        exits: np.ndarray,
        events: np.ndarray,
        weights: np.ndarray,
        copies: np.ndarray | None,
        is_efron: bool,
    ) -> None:
        self.died = np.flatnonzero(events)
        rows = np.bincount(exits[self.died], minlength=len(is_first))
        self.slots = np.flatnonzero(kept := is_first | (rows > 0))
        renumbered, self.count = np.cumsum(kept) - 1, len(self.slots)
        self.runs, self.exits = Runs(is_first[kept]), renumbered[exits]
        self.entries = None if entries is None else renumbered[entries]
        self.events, self.weights = events, weights if copies is None else weights * copies
        self.died_at = self.exits[self.died]
        self.is_exposed = (
            ~self.runs.is_first[self.exits] if entries is None else self.entries != self.exits
        )
        self.event_weights = self.of_events(self.weights)
        # Efron takes the d events of a slot one by one, with 0, 1/d, … of each gone from the set.
        counts = rows[kept] if copies is None else self.of_events(copies)
        steps = np.minimum(counts, np.maximum(rows[kept], _MOST_STEPS) if is_efron else 1)
        steps = steps.astype(np.int64)
        self.step_slots = at = np.repeat(np.arange(self.count), steps)
        places = np.arange(len(at)) - (np.cumsum(steps) - steps)[at]
        self.gone = ((places + 0.5) / steps[at] - 0.5 / counts[at]) * is_efron
        self.step_weights = self.event_weights[at] / steps[at]
        self.has_ties = bool(self.gone.any())

    def of_events(self, values: np.ndarray) -> np.ndarray:
        """For each slot, the sum over its events."""
        return np.bincount(self.died_at, values[self.died], self.count)

    def of_steps(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.step_slots, values, self.count)

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """For each slot, the sum over its risk set."""
        changes = np.bincount(self.exits, values, self.count)
        if self.entries is not None:
            changes -= np.bincount(self.entries, values, self.count)
        return self.runs.backward(changes)

    def at_steps(self, values: np.ndarray) -> np.ndarray:
        """For each step, the sum over what is left of its risk set."""
        totals = self.at_risk(values)[self.step_slots]
        if self.has_ties:
            totals -= self.gone * self.of_events(values)[self.step_slots]
        return totals

    @cached_property
    def saturated_loglik(self) -> float:
        """The limit in which each slot's events have all of its risk."""
        left = self.event_weights[self.step_slots] * (1 - self.gone)
        return -float(self.step_weights @ np.log(left))

    def hazards(self, eta: np.ndarray, emphasis: np.ndarray | None = None) -> "Hazards":
        """With `emphasis`, each slot's share of the log-likelihood is multiplied by its entry."""
        eta, overtaken = self._without_gaps(eta)
        level = float(eta.max(where=self.is_exposed, initial=-np.inf))
        logs = np.clip(eta - level, _LEAST_LOG_RISK, 0)
        risks = self.weights * np.exp(logs) * self.is_exposed
        totals = self.at_steps(risks)
        if self.entries is not None:  # a difference of sums may have lost a small set to rounding
            totals = np.maximum(totals, (1 - self.gone) * self.of_events(risks)[self.step_slots])
        weights, events = self.step_weights, self.weights * self.events
        if emphasis is not None:
            weights, events = weights * emphasis[self.step_slots], events * emphasis[self.exits]
        loglik = float(events @ (logs - overtaken) - weights @ np.log(totals))
        return Hazards(self, level, risks, events, weights, totals, loglik)

    def _without_gaps(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """With a few far higher values lowered, and what each row's event would gain by that.

        They still have all the risk of any set that they are in, so nothing else changes. Left as
        they are, as by a code of 999, they would push every other risk out of range.
        """
        widest = _DECISIVE_GAP + np.log(len(eta))
        if not np.ptp(eta) > widest or len(self.died) == 0:
            return eta, 0.0
        upper = np.sort(eta[self.is_exposed & (eta >= np.median(eta[self.died]))])
        excess, lowered, overtaken = np.diff(upper) - widest, eta.copy(), np.zeros(len(eta))
        for j in np.flatnonzero(excess > 0)[-_MOST_GAPS:]:
            is_above = self.is_exposed & (eta > upper[j])
            lowered -= excess[j] * is_above
            overtaken += excess[j] * (~is_above & (self.at_risk(1.0 * is_above) > 0)[self.exits])
        return lowered, overtaken


@dataclass(frozen=True, eq=False)
class Hazards:
    """The baseline hazard that is likeliest given η, for a row whose η is `level`."""

    sets: RiskSets
    level: float
    risks: np.ndarray  # of each row, with its weight
    events: np.ndarray  # likewise
    weights: np.ndarray  # of each step
    totals: np.ndarray  # of the risks, at each step
    loglik: float

    @property
    def is_at_limit(self) -> bool:
        """Whether some event's risk is next to the least that can be held."""
        died = self.sets.died
        least = np.exp(_NEAR_LEAST * _LEAST_LOG_RISK) * self.sets.weights[died]
        return bool((self.risks[died] < least).any())

    def moment(self, gone: int, inverse: int) -> np.ndarray:
        """For each slot, Σ weight · gone^a / total^b over its steps."""
        if gone and not self.sets.has_ties:
            return np.zeros(self.sets.count)
        return self.sets.of_steps(self.weights * self.sets.gone**gone / self.totals**inverse)

    @cached_property
    def jumps(self) -> np.ndarray:
        return self.moment(0, 1)

    @cached_property
    def spared(self) -> np.ndarray:
        """The part of each jump that the slot's own events escape."""
        return self.moment(1, 1)

    @cached_property
    def cumulative(self) -> np.ndarray:
        return self.sets.runs.forward(self.jumps)

    @cached_property
    def expected(self) -> np.ndarray:
        """Each row's expected number of events, with its weight."""
        sets = self.sets
        exposures = self.cumulative[sets.exits]
        if sets.entries is not None:
            exposures -= self.cumulative[sets.entries]
        if sets.has_ties:
            exposures[sets.died] -= self.spared[sets.died_at]
        return self.risks * exposures.clip(0)

    def means(self, values: np.ndarray) -> np.ndarray:
        """For each step, the mean of the rows' `values` in proportion to their risks."""
        return self.sets.at_steps(self.risks * values) / self.totals
