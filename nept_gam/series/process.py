"""A stationary autoregression with coefficients at chosen lags."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOST_LAG = 3000
_LONGEST_MEMORY = 2_000_000  # steps; rows further apart are taken to be independent
_FORGOTTEN = 1e-13


@dataclass(frozen=True, eq=False)
class Autoregression:
    """z[t] = Σ coefficients[j] z[t - lags[j]] + an independent innovation."""

    lags: np.ndarray  # ascending
    coefficients: np.ndarray

    @property
    def order(self) -> int:
        return int(self.lags[-1])

    @property
    def taps(self) -> np.ndarray:
        """The filter that gives the innovations, at lag 0 and then at `lags`."""
        return np.append(1.0, -self.coefficients)

    @cached_property
    def _predictors(self) -> list[np.ndarray]:
        """The best predictors from 1, 2, … `order` steps, by Levinson's recursion run backwards.

        The process is stationary if each ends in a partial correlation within (-1, 1).
        """
        weights, found = np.zeros(self.order), []
        weights[self.lags - 1] = self.coefficients
        while len(weights) and abs(last := weights.item(-1)) < 1:
            found.append(weights)
            weights = (weights[:-1] + last * weights[-2::-1]) / (1 - last * last)
        return found[::-1]

    @property
    def is_stationary(self) -> bool:
        return len(self._predictors) == self.order

    @cached_property
    def _log_gains(self) -> np.ndarray:
        return -np.log1p(-np.square([weights[-1] for weights in self._predictors]))

    @property
    def variance(self) -> float:
        """Of z, when an innovation has variance 1."""
        return float(np.exp(self._log_gains.sum()))

    @property
    def log_determinant(self) -> float:
        """Of the covariance of `order` or more consecutive steps, in the same units."""
        return float(np.arange(1, self.order + 1) @ self._log_gains)

    def correlations(self, distances: np.ndarray) -> np.ndarray:
        """Of z with itself, that many steps away."""
        most = min(int(distances.max(initial=0)), _LONGEST_MEMORY)
        values = self._first_correlations.tolist()
        pairs = list(zip((-self.lags).tolist(), self.coefficients.tolist(), strict=True))
        while len(values) <= most and max(map(abs, values[-self.order :])) > _FORGOTTEN:
            for _ in range(self.order + 100):
                values.append(sum([values[back] * weight for back, weight in pairs]))
        return np.append(values, 0.0).take(distances, mode="clip")

    @cached_property
    def _first_correlations(self) -> np.ndarray:
        values = np.ones(self.order + 1)
        for lag, weights in enumerate(self._predictors, 1):
            values[lag] = weights @ values[lag - 1 :: -1]
        return values
