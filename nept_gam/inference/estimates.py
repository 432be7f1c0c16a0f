"""Functions of a model's predictions, with what the delta method needs to give their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_SOURCES = 128  # of errors that are kept apart under one name


@dataclass(frozen=True, eq=False)
class Estimates:
    """r values, with their slopes in the p coefficients and in a family's q free parameters.

    `loads` are their slopes in independent errors of unit variance that no coefficient holds,
    such as what an effect may do beyond the data. Each name has (r, any) of them.
    """

    values: np.ndarray  # (r,)
    gradients: np.ndarray  # (r, p)
    parameter_slopes: np.ndarray  # (r, q)
    loads: dict[Any, np.ndarray] = field(default_factory=dict)

    def __add__(self, other: "Estimates") -> "Estimates":
        shared = self.loads.keys() & other.loads
        return Estimates(
            self.values + other.values,
            self.gradients + other.gradients,
            self.parameter_slopes + other.parameter_slopes,
            self.loads | other.loads | {key: self.loads[key] + other.loads[key] for key in shared},
        )

    def __sub__(self, other: "Estimates") -> "Estimates":
        return self + other.linear(np.negative)

    def __getitem__(self, rows: Any) -> "Estimates":
        return self.linear(lambda each: each[rows])

    def linear(self, change: Callable[[np.ndarray], np.ndarray]) -> "Estimates":
        """After a linear map of arrays that have a row for each value."""
        return Estimates(
            change(self.values[:, None])[:, 0],
            change(self.gradients),
            change(self.parameter_slopes),
            {name: change(each) for name, each in self.loads.items()},
        )

    def scaled(self, factors: np.ndarray | float) -> "Estimates":
        return self.linear(lambda each: each * np.reshape(factors, (-1, 1)))

    def through(self, values: np.ndarray, slopes: np.ndarray) -> "Estimates":
        """A function of each, which has those `values` and `slopes` there."""
        own = self.scaled(slopes)
        return Estimates(values, own.gradients, own.parameter_slopes, own.loads)

    def times(self, other: "Estimates") -> "Estimates":
        own = self.scaled(other.values) + other.scaled(self.values)
        return Estimates(own.values / 2, own.gradients, own.parameter_slopes, own.loads)

    @classmethod
    def stacked(cls, parts: Sequence["Estimates"]) -> "Estimates":
        widths = {name: each.shape[1] for part in parts for name, each in part.loads.items()}
        return cls(
            np.concatenate([part.values for part in parts]),
            np.vstack([part.gradients for part in parts]),
            np.vstack([part.parameter_slopes for part in parts]),
            {
                name: np.vstack([p.loads.get(name, np.zeros((len(p.values), k))) for p in parts])
                for name, k in widths.items()
            },
        )


def summed_loads(sources: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The loads of m sums over rows, from each row's `slopes`, (n, m), in its source of error.

    Many sources are folded onto a few with random signs, which keeps the variance on average.
    """
    turns, places = np.divmod(sources.astype(np.int64), _SOURCES)
    signs = 1 - 2 * ((turns * (2 * places + 1) * 2654435761 >> 20) & 1)
    return np.array([np.bincount(places, signs * own, _SOURCES) for own in slopes.T])


def interval(estimate: np.ndarray, errors: np.ndarray, reach: float) -> dict[str, np.ndarray]:
    lower, upper = estimate - reach * errors, estimate + reach * errors
    return {"estimate": estimate, "se": errors, "lower": lower, "upper": upper}
