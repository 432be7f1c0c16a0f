"""How much variables matter alone and in pairs, from differences between mixed rows.

For a pair, each of the two takes a step, and D is the second difference of the predictor over the
four corners. With independent inputs the mean of D² / 4 is the variance of all that needs both (Liu
and Owen, 2006).

Related inputs must stay near the data, so a step that holds all the others is short, and D is
scaled up to long ones. That alone would overrate near-copies, whose interactions with a third input
may cancel in every row. So it is capped by D over long steps that related numbers follow. That
alone would credit a variable with its relatives' interactions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
import pandas as pd

from nept_gam.design.repeats import observations
from nept_gam.design.source import Columns
from nept_gam.inference.pieces import Piece, Split, positions_along, row_count
from nept_gam.inference.steps import Steps
from nept_gam.numerics.sampling import shuffled_rows

MOST_PAIRED = 50  # variables of one term; the pairs grow as its square
_WORK = 1e10  # operations for each stage, which take about 0.15 s
_FEWEST_ROWS, _MOST_ROWS = 512, 16_384
_FEWEST_SCREENING, _FEWEST_REFINED = 48, 12  # rows for every pair, and pairs that get all rows
_LEAST_GAIN = 1.03  # less is within the error of sampling, and not worth long steps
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
    swaps = _Swaps.of(pieces, pool, are_free=True)
    return np.array([np.mean(swaps.first_differences(name) ** 2, axis=0) / 2 for name in names])


@dataclass(frozen=True, eq=False)
class _Swaps:
    pieces: list[Piece]
    columns: dict[str, np.ndarray]  # in a random order
    steps: Steps

    @classmethod
    def of(cls, pieces: Sequence[Piece], pool: Columns, are_free: bool = False) -> "_Swaps":
        inputs = {key: column for piece in pieces for key, column in piece.inputs(pool).items()}
        columns = observations(inputs, shuffled_rows(list(inputs.values()), _MOST_ROWS))
        size, work = row_count(columns), sum(piece.cost * len(piece.names) for piece in pieces)
        count = int(np.clip(_WORK / work, _FEWEST_ROWS, _MOST_ROWS))
        count -= count % size if count > size else 0
        quick = [piece.quickened(columns) for piece in pieces]
        places = {name: (piece, j) for piece in pieces for j, name in enumerate(piece.names)}
        positions = {name: positions_along(*place, columns) for name, place in places.items()}
        return cls(quick, columns, Steps(positions, np.arange(count) % size, are_free))

    @property
    def rows(self) -> np.ndarray:
        return self.steps.rows

    def strengths(self) -> dict[tuple[str, str], np.ndarray]:
        """All pairs are measured on a few rows, and the strongest again on all.

        Only those are scaled up, since each needs its cap.
        """
        pairs = list(dict.fromkeys(p for own in self._paired for p in combinations(own, 2)))
        gains = {(a, b): self.steps.gain(a, b) * self.steps.gain(b, a) for a, b in pairs}
        costs = np.array([sum(piece.cost for piece, _ in self._holding(pair)) for pair in pairs])
        costs *= len(self.rows)
        found: dict[tuple[str, str], np.ndarray] = {}
        if len(pairs) > _FEWEST_REFINED and costs.sum() > _WORK:
            few = max(int(len(self.rows) * _WORK / 2 / costs.sum()), _FEWEST_SCREENING)
            found = {pair: self._strength(pair, *self._telling_rows(pair, few)) for pair in pairs}
            # Half are those that are surely strong, and half those that may be.
            sizes = np.array([(found[p].max(), found[p].max() * gains[p]) for p in pairs])
            order = pd.unique(np.argsort(-sizes, axis=0, kind="stable").ravel())
            affordable = np.count_nonzero(costs[order].cumsum() <= _WORK / 2)
            found = {pair: own * min(gains[pair], 1) for pair, own in found.items()}
            pairs = [pairs[j] for j in order[: max(affordable, _FEWEST_REFINED)]]
        every, weights = np.arange(len(self.rows)), np.full(len(self.rows), 1 / len(self.rows))
        for pair in pairs:
            short, gain = self._strength(pair, every, weights), gains[pair]
            cap = self._at_long_steps(pair) if gain > _LEAST_GAIN else np.inf
            found[pair] = np.minimum(short * gain, np.maximum(cap, short * _LEAST_GAIN))
        return found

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
                rows[place] = self.steps.partners[name][chosen]
        values = piece.mixed(self.columns, len(chosen), partial(rows.take, axis=1))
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
            sizes = [-np.mean(singles[n] ** 2) for n in piece.names]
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
        return np.sqrt(weights @ differences**2) / 2

    def _at_long_steps(self, pair: tuple[str, str]) -> np.ndarray:
        """The strength along the data. A factor takes its usual step."""
        steps, count = self.steps, min(len(self.rows), _FEWEST_ROWS)
        shifts = {name: steps.followed(name, held, count) for name, held in (pair, pair[::-1])}
        differences = np.zeros_like(self._values[0][:count])
        for piece, j in self._holding(pair):
            differences += self._values[j][:count]
            for moved, sign in ((pair[:1], -1), (pair[1:], -1), (pair, 1)):
                rows = np.tile(self.rows[:count], (len(piece.names), 1))
                for place, name in enumerate(piece.names):
                    if own := [shifts[mover][name] for mover in moved if name in shifts[mover]]:
                        rows[place] = steps.shifted(name, np.sum(own, axis=0))
                    elif name in moved:
                        rows[place] = steps.partners[name][:count]
                differences += sign * piece.mixed(self.columns, count, partial(rows.take, axis=1))
        return np.sqrt(np.mean(differences**2, axis=0)) / 2
