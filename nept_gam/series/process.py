"""A stationary autoregression with coefficients at chosen lags."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

MOST_LAG = 3000  # a week of five-minute steps; the work grows with its square
_LONGEST_MEMORY = 2_000_000  # steps; rows further apart are taken to be independent
_FORGOTTEN = 1e-13  # a correlation that is lost in rounding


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

    def shifted(self, shifts: np.ndarray) -> list["Autoregression"]:
        """With each row added to the coefficients. Long lags are far quicker to analyse at once."""
        rows = self.coefficients + shifts
        others = [Autoregression(self.lags, row) for row in rows]
        for other, partials in zip(others, _partial_correlations(self.lags, rows), strict=True):
            vars(other)["_partials"] = partials
        return others

    @cached_property
    def _partials(self) -> np.ndarray:
        return _partial_correlations(self.lags, self.coefficients[None])[0]

    @property
    def is_stationary(self) -> bool:
        return bool((np.abs(self._partials) < 1).all())

    @cached_property
    def _log_gains(self) -> np.ndarray:
        return -np.log1p(-(self._partials**2))

    @property
    def variance(self) -> float:
        """Of z, when an innovation has variance 1."""
        return float(np.exp(self._log_gains.sum()))

    @property
    def log_determinant(self) -> float:
        """Of the covariance of `order` or more consecutive steps, in the same units."""
        return float(np.arange(1, self.order + 1) @ self._log_gains)

    def impulse_response(self, count: int) -> np.ndarray:
        """What an innovation of 1 adds to z in `count` steps, starting with its own."""
        values = np.zeros(self.order + count)
        values[self.order] = 1
        for step in range(self.order + 1, len(values)):
            values[step] = self.coefficients @ values[step - self.lags]
        return values[self.order :]

    def correlations(self, distances: np.ndarray) -> np.ndarray:
        """Of z with itself, that many steps away."""
        most = min(int(distances.max(initial=0)), _LONGEST_MEMORY)
        values = self._first_correlations.tolist()
        pairs = list(zip((-self.lags).tolist(), self.coefficients.tolist(), strict=True))
        while len(values) <= most and max(map(abs, values[-self.order :])) > _FORGOTTEN:
            for _ in range(self.order + 100):
                values.append(sum([values[back] * weight for back, weight in pairs]))
        return np.append(values, 0.0).take(distances, mode="clip")

    def best_weights(self, ages: np.ndarray, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On z at `ages` before an origin, for z at each horizon after it; and the share left."""
        with_new = self.correlations(np.abs(ages[:, None] + horizons))
        among = scipy.linalg.cho_factor(self.correlations(np.abs(ages[:, None] - ages)))
        solved = scipy.linalg.cho_solve(among, with_new)
        return solved.T, 1 - (solved * with_new).sum(0)

    @cached_property
    def _first_correlations(self) -> np.ndarray:
        values, weights = np.ones(self.order + 1), np.empty(0)
        for lag, partial in enumerate(self._partials, 1):
            weights = np.append(weights - partial * weights[::-1], partial)
            values[lag] = weights @ values[lag - 1 :: -1]
        return values


def _partial_correlations(lags: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """At lags 1, 2, … for each row of coefficients, by Levinson's recursion run backwards."""
    weights = np.zeros((lags[-1], len(coefficients)))
    weights[lags - 1] = coefficients.T
    with np.errstate(all="ignore"):
        for count in range(lags[-1] - 1, 0, -1):
            last, rest = weights[count], weights[:count]
            rest += last * rest[::-1]
            rest /= 1 - last * last
    return weights.T
