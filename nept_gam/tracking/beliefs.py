"""All that a tracker has learned, in arrays whose size does not grow with the rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from nept_gam.tracking.plan import Plan

LEVELS = np.array([0.5, 0.2, 0.1, 0.05, 0.01, 0.002])  # the values of alpha that are calibrated
COEFFICIENT_VARIANCE = 0.1  # of a correction's, before any row
NEVER = -(1 << 50)  # the step of an origin that there has not been


@dataclass(frozen=True, eq=False)
class Arrays:
    """Fields whose first axis is the same, and which are indexed together along it."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, places: Any) -> Self:
        return type(self)(*(each[places] for each in vars(self).values()))

    def __setitem__(self, places: Any, other: Self) -> None:
        for own, new in zip(vars(self).values(), vars(other).values(), strict=True):
            own[places] = new

    def combined(self, other: Self, combine: Callable[[Any, Any], Any]) -> Self:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(
            *(a.combined(b, combine) if isinstance(a, Arrays) else combine(a, b) for a, b in pairs)
        )

    def arrays(self) -> list[np.ndarray]:
        parts = (e.arrays() if isinstance(e, Arrays) else [e] for e in vars(self).values())
        return [array for part in parts for array in part]


@dataclass(frozen=True, eq=False)
class Rule(Arrays):
    """How a band of horizons makes a forecast and its intervals from the filters."""

    coefficients: np.ndarray  # (filters, features): of the corrections
    weights: np.ndarray  # (experts,)
    variances: np.ndarray  # (2,): the errors' over the model's, with a short and a long memory
    reaches: np.ndarray  # (levels,): an interval's half width, in standard deviations


@dataclass(frozen=True, eq=False)
class Beliefs(Arrays):
    """The first axis is the series. The state is the level, and each multiplier less 1."""

    steps: np.ndarray  # of the last row that was learned from, which is the origin
    counts: np.ndarray  # of those rows
    is_known: np.ndarray  # whether there has been any row, here or in the fit
    moments: np.ndarray  # (2, state): each term's mean and variance
    precisions: np.ndarray  # of a usual row, on the link scale
    states: np.ndarray  # (filters, state)
    covariances: np.ndarray  # (filters, state, state)
    # (memory, …), newest first: each filter's, each season's profile, and the lasting effects.
    residuals: np.ndarray
    surprises: np.ndarray  # (2,): the last error one step ahead, and the mean square of those
    rules: Rule  # (bands,)
    doubts: np.ndarray  # (bands, filters, features, features): of the rules' coefficients
    errors: np.ndarray  # (bands, 4): their count, the last, its mean square and lagged product
    rhythms: np.ndarray  # (bands, cycle): the mean square score at each place in the cycle
    origins: np.ndarray  # (bands, slots): the steps of forecasts that are yet to be scored
    past_states: np.ndarray  # (bands, slots, filters, state), as they were then
    past_rules: Rule  # (bands, slots)
    path: np.ndarray  # (points, 1 + state): times and states, evenly thinned

    @classmethod
    def fresh(cls, plan: Plan, count: int, size: int, points: int) -> Self:
        """Zeros for `count` series. `start` makes them the frozen model."""
        filters, features, bands = len(plan.drifts), plan.feature_count, len(plan.edges)

        def zeros(*shape: int, dtype: type = float) -> np.ndarray:
            return np.zeros((count, *shape), dtype)

        def rules(*shape: int) -> Rule:
            sizes = (filters, features), (2 * filters,), (2,), LEVELS.shape
            return Rule(*(zeros(*shape, *own) for own in sizes))

        return cls(
            steps=zeros(dtype=np.int64),
            counts=zeros(dtype=np.int64),
            is_known=zeros(dtype=bool),
            moments=zeros(2, size),
            precisions=zeros(),
            states=zeros(filters, size),
            covariances=zeros(filters, size, size),
            residuals=zeros(plan.memory, filters + len(plan.seasons) + 1),
            surprises=zeros(2),
            rules=rules(bands),
            doubts=zeros(bands, filters, features, features),
            errors=zeros(bands, 4),
            rhythms=zeros(bands, plan.cycle),
            origins=zeros(bands, plan.slots, dtype=np.int64),
            past_states=zeros(bands, plan.slots, filters, size),
            past_rules=rules(bands, plan.slots),
            path=zeros(points, 1 + size),
        )

    def start(self, plan: Plan, term_variance: float, reaches: np.ndarray) -> Self:
        self.moments[:, 1] = term_variance
        self.surprises[:, 1] = self.rhythms[:] = 1
        for rule in (self.rules, self.past_rules):
            rule.weights[:], rule.variances[:], rule.reaches[:] = plan.prior, 1, reaches
        self.doubts[:] = COEFFICIENT_VARIANCE * np.eye(plan.feature_count)
        self.origins[:] = NEVER
        return self


@dataclass(frozen=True, eq=False)
class Rows(Arrays):
    """Usable rows, as the frozen model sees them."""

    series: np.ndarray
    times: np.ndarray
    terms: np.ndarray  # (state,): 1, and each term's value
    eta: np.ndarray
    mean: np.ndarray
    sd: np.ndarray  # of the response
    doubt: np.ndarray  # the variance of the mean, over that of the response
    lasting: np.ndarray  # what lasting effects add to the mean, over `sd`
    weights: np.ndarray
    y: np.ndarray
