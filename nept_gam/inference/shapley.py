"""Shapley values of one piece, for the game in which absent variables come from a background.

A variable's value is what it adds when it joins, averaged over the orders of joining. With few
variables every set is evaluated. With more, each background row gets a seeded order and its
reverse, which is exact for all that one or two variables do. Either way a row's values are a fixed
linear map of the piece at a fixed list of mixtures, so no other row can change them.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from nept_gam.backends import HOST
from nept_gam.design.repeats import observations
from nept_gam.design.source import Columns
from nept_gam.errors import ArgumentError
from nept_gam.inference.background import Background
from nept_gam.inference.pieces import Piece, distinct_rows, row_count, stacked

_EXACT_WORK = 4  # times that of the sampled orders, which it is worth to be exact
_MOST_EXACT = 12  # variables, however small the background
_MOST_MARKS = 1 << 29  # in a plan; enough for the usual samples in the widest network
_MIXED_ROWS = 1 << 19  # whose values are held at a time

_Plan = tuple[np.ndarray, np.ndarray, sparse.csr_array]
"""Which variables each mixture takes from the explained row, (variables, mixtures); the background
row that gives the others; and what each variable gets of each mixture's value.
"""


@dataclass(frozen=True, eq=False)
class Game:
    piece: Piece
    background: Background
    plan: _Plan

    @classmethod
    def of(cls, piece: Piece, pool: Columns, samples: int) -> Self:
        pool, players = piece.shuffled(pool), len(piece.movers)
        if (most := _MOST_MARKS // (2 * len(piece.names) ** 2)) < samples:
            raise ArgumentError(
                f"For a term of {len(piece.names):,} variables, samples= has a limit of {most:,}."
            )
        piece = piece.quickened(pool, may_tabulate=True)
        background = Background.of(piece, pool, samples)
        rows, sampled_work = len(background.weights), samples * 2 * max(players - 1, 1)
        if players <= _MOST_EXACT and (2**players - 2) * rows <= _EXACT_WORK * sampled_work:
            return cls(piece, background, _every_set(piece, background))
        return cls(piece, background, _some_orders(piece, background, -(-samples // rows)))

    @cached_property
    def mean(self) -> np.ndarray:
        return self.background.weights @ self._ends

    def values(self, columns: Columns) -> np.ndarray:
        """(rows, variables, predictors). They sum to the piece less its `mean`."""
        inputs = self.piece.inputs(columns)
        firsts, kinds = distinct_rows(inputs)
        # Single precision rounds a row differently beside other rows, so each has a call alone.
        step = 1 if self.piece.layered_blocks else max(_MIXED_ROWS // len(self.plan[1]), 1)
        batches = np.split(firsts, range(step, len(firsts), step))
        each = HOST.map if step == 1 else map  # a long batch is shared out by its own pass
        return np.concatenate(list(each(partial(self._values, inputs), batches)))[kinds]

    def _values(self, inputs: Columns, rows: np.ndarray) -> np.ndarray:
        (is_own, others, shares), count = self.plan, len(rows)
        both = stacked([self.background.columns, observations(inputs, rows)])
        first = row_count(both) - count
        # A mixture with nothing of the explained row is the same for all.
        varies = is_own.any(axis=0)
        places, values = np.flatnonzero(varies), np.empty((len(others), count, len(self.mean)))

        def sources(mixed: np.ndarray) -> np.ndarray:
            place, row = np.divmod(mixed, count)
            return np.where(is_own[:, places[place]], first + row, others[places[place]])

        mixed = self.piece.mixed(both, len(places) * count, sources)
        values[varies] = mixed.reshape(len(places), count, len(self.mean))
        values[~varies] = self._ends[others[~varies], None]
        found = shares @ (values - self.mean).reshape(len(others), -1)
        return found.reshape(len(is_own), count, -1).transpose(1, 0, 2)

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.piece.values(self.background.columns)


def _every_set(piece: Piece, background: Background) -> _Plan:
    """Background rows that are alike in what they give are taken once."""
    movers, count, places = piece.movers, len(piece.movers), np.arange(len(piece.names))
    # The whole row comes first. The empty set is worth the mean, from which values are measured.
    is_own: list[np.ndarray] = [np.ones((len(places), 1), bool)]
    others: list[np.ndarray] = [np.zeros(1, np.int64)]
    shares: list[np.ndarray] = [np.isin(places, movers)[:, None] / max(count, 1)]
    for size in range(1, count):
        gain, loss = (1 / (count * math.comb(count - 1, own)) for own in (size - 1, size))
        for present in combinations(movers, size):
            absent = [place for place in movers if place not in present]
            rows, kinds = distinct_rows(piece.inputs_of(absent, background.columns))
            signs = gain * np.isin(places, present) - loss * np.isin(places, absent)
            is_own.append(np.isin(places, present)[:, None].repeat(len(rows), axis=1))
            others.append(rows)
            shares.append(np.outer(signs, np.bincount(kinds, background.weights)))
    return np.hstack(is_own), np.concatenate(others), sparse.csr_array(np.hstack(shares))


def _some_orders(piece: Piece, background: Background, orders: int) -> _Plan:
    """That many for each background row, and their reverses. A path has a mixture for each turn."""
    weights, players = background.weights, len(piece.movers)
    joins = np.random.default_rng(0).random((players, orders * len(weights))).argsort(axis=0)
    joins = np.hstack([joins, players - 1 - joins])
    paths = np.arange(joins.shape[1])
    is_own = np.zeros((len(piece.names), len(paths), players + 1), bool)
    is_own[piece.movers] = joins[:, :, None] < np.arange(players + 1)
    before = (paths * (players + 1) + joins).ravel()
    amounts = np.tile(weights[paths % len(weights)] / (2 * orders), players)
    places = np.tile(np.repeat(piece.movers, len(paths)), 2), np.r_[before + 1, before]
    shares = sparse.csr_array((np.r_[amounts, -amounts], places), (len(is_own), is_own[0].size))
    # Every path ends at the whole row, which one mixture serves.
    kept = np.flatnonzero(np.arange(is_own[0].size) % (players + 1) < players)
    ends = sparse.csr_array(shares[:, players :: players + 1].sum(axis=1)[:, None])
    return (
        is_own.reshape(len(is_own), -1)[:, np.r_[players, kept]],
        np.r_[0, kept // (players + 1) % len(weights)],
        sparse.hstack([ends, shares[:, kept]], "csr"),
    )
