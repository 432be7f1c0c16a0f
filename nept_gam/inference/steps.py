"""Changes to one variable of a row that keep the row near the data.

Every step takes values that other rows have, so it is given as the positions of those rows.
Relations between variables are judged by regression on their normal scores.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

_MOST_LEVELS = 12  # of a factor, the commonest, by which others are predicted
_LEAST_STEP = 0.2  # of a free one, so that an input with a near-copy still moves


@dataclass(frozen=True, eq=False)
class Steps:
    positions: Mapping[str, tuple[np.ndarray, bool]]  # along each variable, and if it is a factor
    rows: np.ndarray  # those that are changed: the first, or all of them several times
    are_free: bool  # of the other variables, wherever that leads

    @cached_property
    def partners(self) -> dict[str, np.ndarray]:
        """For each variable, a row for each of `rows` in which the rest predict the same of it."""
        size, found = self._size, {}
        rounds = np.arange(len(self.rows)) // size
        for seed, name in enumerate(self.positions):
            rng, found[name] = np.random.default_rng(seed), np.empty_like(self.rows)
            expected = 0.0 if self.are_free else self._expected[name]
            for own in (np.flatnonzero(rounds == turn) for turn in range(rounds[-1] + 1)):
                order = np.argsort(expected + _LEAST_STEP * rng.standard_normal(size))
                partners = np.empty_like(order)
                partners[order] = np.r_[order[1:], order[max(size - 2, 0)]]
                found[name][own] = partners[self.rows[own]]
        return found

    def gain(self, name: str, held: str) -> float:
        """How much longer a number's steps are when only `held` is held, than to its partners."""
        if name not in self._numbers:
            return 1.0
        free = np.sum(self._residuals(name, held) ** 2) / self._freedom(held)
        return float(np.sqrt(free / self._squared_steps[name]))

    def followed(self, name: str, held: str, count: int) -> dict[str, np.ndarray]:
        """For the first rows, the shifts in all numbers' scores as they follow such a long step."""
        if name not in self._numbers:
            return {}
        residuals, rows = self._residuals(name, held), self.rows[:count]
        rng = np.random.default_rng(list(self.positions).index(name))
        steps = residuals[rng.integers(self._size, size=count)] - residuals[rows]
        steps /= residuals @ residuals + 1e-12
        return {k: (residuals @ z) * steps for k, (z, _) in self._numbers.items() if k != held}

    def shifted(self, name: str, shifts: np.ndarray) -> np.ndarray:
        """The rows that have a number's values in the first rows, with its score shifted."""
        scores, order = self._numbers[name]
        ranks = special.ndtr(scores[self.rows[: len(shifts)]] + shifts) * self._size
        return order[ranks.astype(np.int64).clip(max=self._size - 1)]

    @property
    def _size(self) -> int:
        return len(next(iter(self.positions.values()))[0])

    @cached_property
    def _numbers(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The normal scores of each that varies, and the rows in their order."""
        return {
            name: (_normal_scores(along), np.argsort(along, kind="stable"))
            for name, (along, is_factor) in self.positions.items()
            if not is_factor and np.ptp(along)
        }

    @cached_property
    def _squared_steps(self) -> dict[str, float]:
        """Half their mean. It is taken as no less than the blur should give."""
        return {
            name: max(
                np.mean((z[self.partners[name]] - z[self.rows]) ** 2) / 2,
                _LEAST_STEP**2 * z.var() / 2,
            )
            for name, (z, _) in self._numbers.items()
        }

    def _residuals(self, name: str, held: str) -> np.ndarray:
        scores, features = self._numbers[name][0], self._features[held]
        return scores - scores.mean() - features @ (scores @ features) / self._size

    def _freedom(self, held: str) -> int:
        return max(self._size - self._features[held].shape[1], 1)

    @cached_property
    def _features(self) -> dict[str, np.ndarray]:
        """Each variable as uncorrelated columns of mean 0 and variance 1, a number's line first."""
        found = {}
        for name, (along, _) in self.positions.items():
            _, kinds, counts = np.unique(along, return_inverse=True, return_counts=True)
            if name in self._numbers:
                columns = self._numbers[name][0][:, None] ** np.arange(1, min(len(counts), 4))
            else:
                commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, len(counts) - 1)]
                columns = 1.0 * (kinds[:, None] == commonest)
            found[name] = np.linalg.qr(columns - columns.mean(axis=0))[0] * len(along) ** 0.5
        return found

    @cached_property
    def _expected(self) -> dict[str, np.ndarray]:
        """What the other variables say of each. A row's own value takes no part in its figure."""
        features = np.hstack(list(self._features.values()))
        width = features.shape[1]  # as the ridge, it is a prior that all explain half the variance
        precision = np.linalg.inv(features.T @ features + width * np.eye(width))
        images, first, found = features @ precision, 0, {}
        leverages = np.einsum("ij,ij->i", images, features) + 1 / self._size
        for name, own in self._features.items():
            targets = own[:, :1] if name in self._numbers else own
            span = slice(first, first := first + own.shape[1])
            residuals = np.linalg.solve(precision[span, span], images[:, span].T).T
            others = leverages - np.einsum("ij,ij->i", residuals, images[:, span])
            left = residuals[:, : targets.shape[1]] / np.maximum(1 - others, 1e-3)[:, None]
            # Of a factor's contrasts, the one that is best predicted.
            best = np.linalg.eigh(left.T @ left)[1][:, :1]
            found[name] = ((targets - left) @ best).sum(axis=1)
        return found


def _normal_scores(values: np.ndarray) -> np.ndarray:
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return special.ndtri((counts.cumsum() - counts / 2) / len(values))[kinds]
