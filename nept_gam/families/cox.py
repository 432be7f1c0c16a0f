"""Cox's proportional hazards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.arrays import all_on_host, beside, on_host
from nept_gam.data.keys import COPIES, RESPONSE, WEIGHTS
from nept_gam.errors import check_choice
from nept_gam.families.base import Pair, Working
from nept_gam.families.censoring import CensoredFamily
from nept_gam.families.response import Response, ResponseCheck
from nept_gam.formula.surv import Surv
from nept_gam.numerics.concordance import Items
from nept_gam.numerics.risk_sets import Hazards, RiskSets, slots_of
from nept_gam.numerics.runs import Runs

_ENTRY, _EXIT = " entry slot", " exit slot"


@dataclass(frozen=True, eq=False)
class Baseline:
    """The hazard of a row whose η is `level`, in the slots of `numerics.risk_sets`."""

    times: np.ndarray  # −∞ in the empty slot that begins a stratum
    level: float
    jumps: np.ndarray
    spared: np.ndarray  # the part of a jump that its own tied events escape
    variances: np.ndarray  # of the jumps, given the coefficients

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.times == -np.inf)

    @cached_property
    def cumulative(self) -> np.ndarray:
        return self.runs.forward(self.jumps)

    def slots(self, times: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
        return slots_of(self.times, self.runs.is_first, times, strata)


@dataclass(frozen=True)
class Cox(CensoredFamily):
    """The hazard is a baseline, which is free at every event time, times exp(η).

    A fit maximises the partial likelihood. Given the `baseline` that it finds, a row's event is
    like a Poisson count, and that is what the methods here describe to searches and checks.
    """

    ties: str = "efron"
    baseline: Baseline | None = field(default=None, kw_only=True, repr=False, compare=False)
    slots: tuple[Any, ...] = field(default=(), kw_only=True, repr=False, compare=False)  # of rows

    name = "cox"
    canonical_link = "log"
    scale_known = has_risk_sets = can_separate = True
    kinds = ("right", "counting")
    usage = (
        "Surv(time, event) or Surv(start, stop, event). For left or interval censoring use "
        'family="censored_normal".'
    )

    def __post_init__(self) -> None:
        check_choice("ties", self.ties, ("efron", "breslow"))

    @property
    def description(self) -> str:
        return f"cox ({self.ties.title()}'s ties)"

    @property
    def group_count(self) -> int:
        return 0 if self.baseline is None else len(self.baseline.runs.firsts)

    @property
    def known_baseline(self) -> Baseline:
        assert self.baseline is not None, "a fit has found it"
        return self.baseline

    @property
    def ratio_name(self) -> str | None:
        return "hazard ratio"

    def prepare(
        self,
        columns: Sequence[np.ndarray],
        weights: np.ndarray | None,
        name: str,
        levels: tuple[str, ...] | None,
        row_label: Callable[[int], object],
    ) -> Response:
        """y is 1 for an event."""
        check, outcome = ResponseCheck(name, self.name, weights, row_label), self.known_outcome
        parts, surv = self.by_part(columns), outcome.surv
        if surv.start is not None:
            lengths, remedy = parts[surv.time] - parts[surv.start], "Correct or drop those rows."
            check.require(lengths > 0, lengths, "stop − start above 0", remedy)
        elif outcome.time == surv.time:
            remedy = "Times count from entry. Correct or drop those rows."
            check.require(parts[surv.time] >= 0, parts[surv.time], "times of 0 or more", remedy)
        return Response(outcome.events(parts, check), weights)

    # The risk sets.

    def with_event_times(self, columns: Mapping[str, Array]) -> Self:
        """Those of all the rows, with a baseline hazard of zero."""
        surv, died = self.known_outcome.surv, on_host(columns[RESPONSE]) > 0
        times, strata = on_host(columns[surv.time.key])[died], _strata(surv, columns)
        if strata is None:
            times = np.r_[-np.inf, np.unique(times)]
        else:
            distinct, ranks = np.unique(np.r_[-np.inf, times], return_inverse=True)
            empty = np.arange(strata.max() + 1) * len(distinct)
            keys = np.unique(np.r_[empty, strata[died] * len(distinct) + ranks[1:]])
            times = distinct[keys % len(distinct)]
        return replace(self, baseline=Baseline(times, 0.0, *[np.zeros(len(times))] * 3))

    def with_slots(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """The rows, with the slots in which each enters and leaves the risk sets."""
        surv, found = self.known_outcome.surv, dict(columns)
        for key, end in zip((_EXIT, _ENTRY), reversed(surv.ends), strict=False):
            slots = self.known_baseline.slots(on_host(columns[end.key]), _strata(surv, columns))
            found[key] = beside(columns[end.key], slots)
        return found

    def risk_sets(self, columns: Mapping[str, Array]) -> RiskSets:
        keys = {_ENTRY, _EXIT, RESPONSE, WEIGHTS, COPIES} & columns.keys()
        own = all_on_host({key: columns[key] for key in keys})
        return RiskSets(
            self.known_baseline.runs.is_first,
            own.get(_ENTRY),
            own[_EXIT],
            own[RESPONSE] > 0,
            own.get(WEIGHTS, np.broadcast_to(1.0, len(own[_EXIT]))),
            own.get(COPIES),
            self.ties == "efron",
        )

    def with_hazards(self, hazards: Hazards) -> Self:
        times = self.known_baseline.times
        table = np.zeros((3, len(times)))
        table[:, hazards.sets.slots] = hazards.jumps, hazards.spared, hazards.moment(0, 2)
        return replace(self, baseline=Baseline(times, hazards.level, *table))

    def ordering(self, columns: Mapping[str, Array], eta: np.ndarray) -> tuple[np.ndarray, Items]:
        """An event meets the rows that leave after it, less those that enter after it."""
        sets = self.risk_sets(columns)
        strata, weights = (np.cumsum(sets.runs.is_first) - 1)[sets.exits], 1.0 * sets.weights
        items = Items(2 * sets.exits + ~sets.events, strata, eta, weights * sets.events, weights)
        if sets.entries is not None:
            items = items.beside(Items(2 * sets.entries + 1, strata, eta, 0 * weights, -weights))
        return sets.events, items

    # Single rows, given the baseline.

    def on(self, columns: Mapping[str, Array]) -> Self:
        return replace(self, slots=(columns.get(_ENTRY), columns[_EXIT]))

    def expected(self, y: Array, eta: Array, backend: Backend) -> Array:
        """Each row's cumulative hazard, over the time that it was at risk."""
        baseline, (entries, exits) = self.known_baseline, self.slots
        cumulative = backend.constant(baseline.cumulative)
        exposures = cumulative[exits] - y * backend.constant(baseline.spared)[exits]
        if entries is not None:
            exposures = backend.xp.maximum(exposures - cumulative[entries], 0.0)
        return exposures * backend.xp.exp(backend.xp.minimum(eta - baseline.level, 700.0))

    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return self.working(y, eta, w, backend, False)[0]

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        mu = self.expected(y, eta, backend)
        return 2 * w * (mu - y - backend.special.xlogy(y, mu)), w * (y - mu), w * mu

    def link_residuals(self, y: np.ndarray, eta: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The log of a row's cumulative hazard at its event is η plus noise of one known shape.

        This is that noise about its mean. For a censored row it is the noise to be expected.
        """
        hazard = self.expected(y, eta, HOST).clip(1e-10, 500)
        later = (1 - y) * np.exp(hazard) * special.exp1(hazard)
        return -(np.log(hazard) + later + np.euler_gamma)

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        """The chances of an event before the ends of each row's interval."""
        before = -np.expm1(-self.expected(y, np.log(mu), HOST))
        return before, np.where(y > 0, before, 1.0)

    def predictive_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, scale: float, alpha: float
    ) -> Pair:
        return np.full(len(eta), np.nan), np.full(len(eta), np.nan)

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


def _strata(surv: Surv, columns: Mapping[str, Array]) -> np.ndarray | None:
    return None if surv.strata is None else on_host(columns[surv.strata.key])
