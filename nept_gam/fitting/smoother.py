"""The search for λ on one criterion."""

from dataclasses import dataclass

import numpy as np

from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.damping import StepLimits
from nept_gam.fitting.smoothing_steps import LONGEST_STEP
from nept_gam.numerics.search import Minimum, Search

# In log-likelihood, below which λ stops moving: about 0.003, 0.06 and 0.2 standard errors.
_EXACT_GAIN, _ESTIMATED_GAIN, _ROUGH_GAIN = 4e-6, 2e-3, 0.016


@dataclass(eq=False)
class Smoother:
    low: np.ndarray  # bounds on each log λ, for independent rows
    high: np.ndarray
    limits: StepLimits | None
    most_steps: int
    is_rough: bool
    may_be_indefinite: bool  # then heavier smoothing would only hide that the weights are at fault
    steps: int = 0  # taken so far, in all its searches

    def __call__(self, criterion: Criterion, rho: np.ndarray) -> Minimum[Point] | None:
        """From these logarithms. None if the criterion is singular at every λ."""
        high = np.log(criterion.working.amplification) + self.high
        point = criterion.at(rho) if self.may_be_indefinite else criterion.near(rho, high)
        if point is None:
            return None
        minimum = self.search_from(point.rho, point).run(point)
        self.steps += minimum.steps
        return minimum

    def search_from(self, rho: np.ndarray, point: Point) -> Search:
        """For the criterion of `point`, in a round that began at `rho`."""
        low, high = np.log(point.criterion.working.amplification) + np.array([self.low, self.high])
        low = np.minimum(low, point.rho)  # a better basin may have been found beyond the bound
        if self.limits:
            low, high = self.limits.bounds(rho, low, high)
        tolerance = _ESTIMATED_GAIN if point.factor.is_stochastic else _EXACT_GAIN
        tolerance = _ROUGH_GAIN if self.is_rough else tolerance
        return Search(tolerance, self.most_steps, LONGEST_STEP, low, high)
