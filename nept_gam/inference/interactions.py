"""How much variables matter alone and in pairs, from differences between mixed rows.

For a pair, each of the two takes its value from another row, and D is the second difference of the
predictor over the four corners. With independent inputs the mean of D² / 4 is the variance of all
that needs both (Liu and Owen, 2006). Where inputs are related, the other row is one in which the
rest predict the same value, so the corners stay near the data. D is then scaled to the steps that
the two could take if they depended on nothing but each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.design.repeats import observations
from nept_gam.design.source import Columns
from nept_gam.inference.pieces import Piece, Split, positions_along, row_count
from nept_gam.numerics.sampling import shuffled_rows

MOST_PAIRED = 50  # variables of one term; the pairs grow as its square
_WORK = 1e10  # operations for each stage, which take about 0.15 s
_FEWEST_ROWS, _MOST_ROWS = 512, 16_384
_FEWEST_SCREENING, _FEWEST_REFINED = 48, 8  # rows for every pair, and pairs that get all the rows
_MOST_LEVELS = 12  # of a factor, the commonest, by which others are predicted
_LEAST_STEP = 0.3  # of a free one; a shorter step would measure only the slopes at a point
_ROUNDING = 1e-10  # of the values; a pair with no greater difference adds up, as in log(a / b)


def interaction_tables(split: Split, pool: Columns) -> list[pd.DataFrame]:
    """For each predictor, the pairs that act together, and their strengths."""
    pieces = [piece for piece in split.pieces if len(piece.names) > 1]
    found = _Swaps.of(pieces, pool).strengths() if pieces else {}
    pairs = pd.DataFrame(list(found), columns=["first", "second"], dtype=str)
    strengths = np.reshape(list(found.values()), (len(found), len(split.constant)))
    return [pairs.assign(strength=own)[own > 0] for own in strengths.T]


def swap_variances(split: Split, names: Sequence[str], pool: Columns) -> np.ndarray:
    """Half the mean square of the change when one of `names` is taken from another row.

    That is the variance which it causes while the others are held: (names, predictors).
    """
    pieces = [piece for piece in split.pieces if set(piece.names) & set(names)]
    swaps = _Swaps.of(pieces, pool, is_local=False)
    return np.array([np.mean(swaps.first_differences(name) ** 2, axis=0) / 2 for name in names])


@dataclass(frozen=True, eq=False)
class _Swaps:
    pieces: list[Piece]
    columns: dict[str, np.ndarray]  # in a random order
    rows: np.ndarray  # those that are changed; they repeat if there are few
    is_local: bool

    @classmethod
    def of(cls, pieces: Sequence[Piece], pool: Columns, is_local: bool = True) -> "_Swaps":
        inputs = {key: column for piece in pieces for key, column in piece.inputs(pool).items()}
        columns = observations(inputs, shuffled_rows(list(inputs.values()), _MOST_ROWS))
        size, work = row_count(columns), sum(piece.cost * len(piece.names) for piece in pieces)
        count = int(np.clip(_WORK / work, _FEWEST_ROWS, _MOST_ROWS))
        count -= count % size if count > size else 0
        quick = [piece.quickened(columns) for piece in pieces]
        return cls(quick, columns, np.arange(count) % size, is_local)

    def strengths(self) -> dict[tuple[str, str], np.ndarray]:
        """All pairs are measured on a few rows, and the strongest again on all."""
        pairs = list(dict.fromkeys(p for own in self._paired for p in combinations(own, 2)))
        costs = np.array([sum(piece.cost for piece, _ in self._holding(pair)) for pair in pairs])
        costs *= len(self.rows)
        found: dict[tuple[str, str], np.ndarray] = {}
        if len(pairs) > _FEWEST_REFINED and costs.sum() > _WORK:
            few = max(int(len(self.rows) * _WORK / 2 / costs.sum()), _FEWEST_SCREENING)
            found = {pair: self._strength(pair, *self._telling_rows(pair, few)) for pair in pairs}
            order = np.argsort([-found[pair].max() for pair in pairs], kind="stable")
            affordable = np.count_nonzero(costs[order].cumsum() <= _WORK / 2)
            pairs = [pairs[j] for j in order[: max(affordable, _FEWEST_REFINED)]]
        every = np.arange(len(self.rows))
        return found | {
            p: self._strength(p, every, np.ones(len(every)) / len(every)) for p in pairs
        }

    def first_differences(self, name: str) -> np.ndarray:
        return np.sum([self._singles[j][name] for _, j in self._holding([name])], axis=0)

    def _holding(self, names: Sequence[str]) -> list[tuple[Piece, int]]:
        return [(p, j) for j, p in enumerate(self.pieces) if all(n in p.names for n in names)]

    def _changes(self, j: int, names: Sequence[str], chosen: np.ndarray) -> np.ndarray:
        """Of a piece, in some of the rows, when those variables take their partners' values."""
        piece = self.pieces[j]
        if not any(piece.names.index(name) in piece.movers for name in names):
            return np.zeros_like(self._values[j][chosen])
        rows = np.tile(self.rows[chosen], (len(piece.names), 1))
        for name in names:
            if (place := piece.names.index(name)) in piece.movers:
                rows[place] = self._partners[name][chosen]
        values = piece.mixed(self.columns, len(chosen), lambda mixed: rows[:, mixed])
        return values - self._values[j][chosen]

    @cached_property
    def _values(self) -> list[np.ndarray]:
        own = observations(self.columns, np.arange(self.rows.max() + 1))
        return [piece.values(own)[self.rows] for piece in self.pieces]

    @cached_property
    def _singles(self) -> list[dict[str, np.ndarray]]:
        every = np.arange(len(self.rows))
        return [
            {name: self._changes(j, [name], every) for name in piece.names}
            for j, piece in enumerate(self.pieces)
        ]

    @cached_property
    def _paired(self) -> list[list[str]]:
        """Each piece's variables. Of very many, those that change it most, which bounds D."""
        found = []
        for piece, singles in zip(self.pieces, self._singles, strict=True):
            sizes = [-np.mean(singles[n] ** 2) / self._steps[n] for n in piece.names]
            found.append([piece.names[j] for j in sorted(np.argsort(sizes)[:MOST_PAIRED])])
        return found

    def _telling_rows(self, pair: tuple[str, str], count: int) -> tuple[np.ndarray, np.ndarray]:
        """A few rows and their weights, drawn mostly where both single changes are large."""
        sizes = [np.linalg.norm(self.first_differences(name), axis=1) for name in pair]
        chances = np.prod([(own > 0) * (own + own.mean()) for own in sizes], axis=0)
        chances = chances / (chances.sum() or 1.0) + 0.02 / len(chances)
        bounds = chances.cumsum()
        points = (np.arange(count) + 0.5) * bounds[-1] / count
        chosen = np.searchsorted(bounds, points)
        return chosen, bounds[-1] / (chances[chosen] * count * len(chances))

    def _strength(
        self, pair: tuple[str, str], chosen: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        differences = np.zeros_like(self._values[0][chosen])
        rounding = np.zeros(differences.shape[1])
        for piece, j in self._holding(pair):
            if all(piece.names.index(name) in piece.movers for name in pair):
                singles = [self._singles[j][name][chosen] for name in pair]
                differences += self._changes(j, pair, chosen) - sum(singles)
                rounding += _ROUNDING * abs(np.vstack([self._values[j], *singles])).max(axis=0)
        differences *= abs(differences).max(axis=0) > rounding
        first, second = pair
        free = self._unexplained(first, second) * self._unexplained(second, first)
        steps = self._steps[first] * self._steps[second]
        return np.sqrt(weights @ differences**2 / 4 * free / steps)

    @cached_property
    def _scores(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each variable, the columns that stand for it, and those by which it predicts."""
        places = {name: (p, j) for p in self.pieces for j, name in enumerate(p.names)}
        return {name: _scores(*positions_along(*at, self.columns)) for name, at in places.items()}

    @cached_property
    def _partners(self) -> dict[str, np.ndarray]:
        """For each variable, the row from which each of `rows` takes it."""
        size, found = row_count(self.columns), {}
        rounds = np.arange(len(self.rows)) // size
        for seed, (name, expected) in enumerate(self._expected.items()):
            rng, found[name] = np.random.default_rng(seed), np.empty_like(self.rows)
            for own in (np.flatnonzero(rounds == turn) for turn in range(rounds[-1] + 1)):
                # Noise blurs the match, so that steps are no shorter than about the least.
                order = np.argsort(expected + _LEAST_STEP * rng.standard_normal(size))
                partners = np.empty_like(order)
                partners[order] = np.r_[order[1:], order[max(size - 2, 0)]]
                found[name][own] = partners[self.rows[own]]
        return found

    @cached_property
    def _expected(self) -> dict[str, np.ndarray]:
        """What the other variables say of each. A row's own value takes no part in its figure."""
        names = dict.fromkeys(name for piece in self.pieces for name in piece.names)
        size = row_count(self.columns)
        if not self.is_local:
            return {name: np.zeros(size) for name in names}
        features = np.hstack([self._scores[name][1] for name in names])
        width = features.shape[1]  # as the ridge, it is a prior that all explain half the variance
        precision = np.linalg.inv(features.T @ features + width * np.eye(width))
        images, first, found = features @ precision, 0, {}
        leverages = np.einsum("ij,ij->i", images, features) + 1 / size
        for name in names:
            targets, own = self._scores[name]
            span = slice(first, first := first + own.shape[1])
            residuals = np.linalg.solve(precision[span, span], images[:, span].T).T
            others = leverages - np.einsum("ij,ij->i", residuals, images[:, span])
            left = residuals[:, : targets.shape[1]] / np.maximum(1 - others, 1e-3)[:, None]
            # Of a factor's contrasts, the one that is best predicted.
            best = np.linalg.eigh(left.T @ left)[1][:, :1]
            found[name] = ((targets - left) @ best).sum(axis=1)
        return found

    @cached_property
    def _steps(self) -> dict[str, float]:
        """The mean square of each variable's steps, over that of free ones."""
        found = {}
        for name, partners in self._partners.items():
            targets = self._scores[name][0]
            taken = np.mean((targets[partners] - targets[self.rows]) ** 2) if targets.size else 2.0
            found[name] = max(float(taken) / 2, _LEAST_STEP**2 / 2)
        return found

    def _unexplained(self, name: str, by: str) -> float:
        """The share of one variable's variance that another leaves, adjusted for chance."""
        targets, features = self._scores[name][0], self._scores[by][1]
        size, count = features.shape
        share = np.sum((features.T @ targets / size) ** 2) / max(targets.shape[1], 1)
        return float(np.clip((1 - share) * (size - 1) / max(size - 1 - count, 1), 0, 1))


def _scores(along: np.ndarray, is_factor: bool) -> tuple[np.ndarray, np.ndarray]:
    """Uncorrelated columns of mean 0 and variance 1: those of a variable, then bends as well."""
    _, kinds, counts = np.unique(along, return_inverse=True, return_counts=True)
    if is_factor:
        commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, len(counts) - 1)]
        columns = 1.0 * (kinds[:, None] == commonest)
    else:
        scores = special.ndtri((counts.cumsum() - counts / 2) / len(along))[kinds]
        columns = scores[:, None] ** np.arange(1, min(len(counts), 4))
    features = np.linalg.qr(columns - columns.mean(axis=0))[0] * len(along) ** 0.5
    return features if is_factor else features[:, :1], features
