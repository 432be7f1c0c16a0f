"""The likeliest value of a network's missing number, given its other inputs in that row.

The inputs' normal scores are taken as jointly normal (a Gaussian copula). No response is looked at,
and the result is a fixed function of one row, so it is just a part of the block's basis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from nept_gam.backends import HOST, Array, Backend
from nept_gam.numerics.thinning import neighbour_means

_KNOTS = 24  # of each number's map to its score
_MOST_LEVELS = 8  # of a factor: the commonest, which tell the most
_MOST_ROWS, _MOST_ENTRIES = 5000, 4_000_000  # to learn from, and in their matrices
_ROUNDS = 8  # of expectation and maximisation; the last ones change little
_PRIOR_ROWS = 5.0  # without correlation, which keep a near-copy's precision finite
_STEPS = 16  # of conjugate gradients, which are exact after as many as a row has gaps


@dataclass(frozen=True, eq=False)
class Filler:
    """For a block whose inputs are followed by their flags."""

    flags: tuple[tuple[int, ...], ...]  # for each input, the positions of its own
    knots: tuple[np.ndarray, ...]  # a number's values, or the levels that have an indicator
    scores: tuple[np.ndarray, ...]  # at those values; or, in two rows, without and with each level
    precision: np.ndarray  # of the scores

    @classmethod
    def learn(cls, inputs: Sequence[np.ndarray], flags: Sequence[tuple[int, ...]]) -> Self:
        """From a fair sample of the block's inputs, in a random order."""
        present = [inputs[j][~_marks(inputs, own, HOST)] for j, own in enumerate(flags)]
        knots, scores = zip(*map(_scoring, present), strict=True)
        filler = cls(tuple(flags), knots, scores, np.empty((0, 0)))
        values, gaps = filler._scores([each[:_MOST_ROWS] for each in inputs], HOST)
        return replace(filler, precision=_precision(values, gaps))

    def filled(self, inputs: Sequence[Array], backend: Backend) -> list[Array]:
        xp, inputs = backend.xp, list(inputs)
        if not len(inputs[0]):
            return inputs
        values, gaps = self._scores(inputs, backend)
        most = None if backend.has_values else len(self.precision)
        values, place = _conditional_means(values, gaps, backend.constant(self.precision), most), 0
        for j, (knots, scores) in enumerate(zip(self.knots, self.scores, strict=True)):
            if scores.ndim == 1 and self.flags[j]:
                own = xp.interp(values[:, place].copy(), *map(backend.constant, (scores, knots)))
                inputs[j] = xp.where(gaps[:, place], own, inputs[j])
            place += 1 if scores.ndim == 1 else len(knots)
        return inputs

    def _scores(self, inputs: Sequence[Array], backend: Backend) -> tuple[Array, Array]:
        """A row of them for each row, with zeros in the gaps; and where those are."""
        xp, values, gaps = backend.xp, [], []
        for x, flags, *maps in zip(inputs, self.flags, self.knots, self.scores, strict=False):
            knots, scores = map(backend.constant, maps)
            if scores.ndim == 1:
                values.append(xp.interp(xp.ascontiguousarray(x), knots, scores)[:, None])
            else:
                values.append(xp.where(x[:, None] == knots, scores[1], scores[0]))
            gaps += [_marks(inputs, flags, backend)] * values[-1].shape[1]
        marks = xp.stack(gaps, axis=1)
        return xp.concatenate(values, axis=1) * ~marks, marks


def _marks(inputs: Sequence[Array], flags: Sequence[int], backend: Backend) -> Array:
    return sum((inputs[j] for j in flags), backend.xp.zeros(len(inputs[0]))) > 0.5


def _scoring(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An input's knots and scores, which have a mean of about 0 and a variance of about 1."""
    if values.dtype.kind == "i":
        shares = np.bincount(values) / max(len(values), 1)
        levels = np.argsort(-shares, kind="stable")[1 : 1 + _MOST_LEVELS]
        shares = shares[levels := levels[shares[levels] > 0]]
        return levels, np.array([-shares, 1 - shares]) / np.sqrt(shares * (1 - shares))
    ordered = np.sort(values) if len(values) else np.zeros(1)
    knots = np.unique(neighbour_means(ordered, np.linspace(0, 1, _KNOTS)))
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    scores = ndtri((ranks + 0.5) / (len(ordered) + 1)) + 1e-9 * np.arange(len(knots))
    scored = np.interp(ordered, knots, scores)
    return knots, (scores - scored.mean()) / (scored.std() if len(knots) > 1 else 1.0)


def _precision(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The inverse covariance by EM. What the gaps leave open is taken from only some rows."""
    count, size = values.shape
    precision = identity = np.eye(size)
    few = gaps[: max(_MOST_ENTRIES // size**2, 20)]
    both = few[:, :, None] & few[:, None, :]
    for _ in range(_ROUNDS):
        means = _conditional_means(values, gaps, precision)
        unknown = (np.linalg.inv(np.where(both, precision, identity)) * both).mean(axis=0)
        products = means.T @ means + count * unknown + _PRIOR_ROWS * identity
        precision = np.linalg.inv(products / (count + _PRIOR_ROWS))
    return precision


def _conditional_means(
    values: Array, gaps: Array, precision: Array, most: int | None = None
) -> Array:
    """Solve K_mm z_m = -K_mo z_o for each row's gaps m, by conjugate gradients on all at once.

    No row has more than `most` gaps.
    """
    direction = residual = -(values @ precision) * gaps
    squares = (residual * residual).sum(axis=1, keepdims=True)
    for _ in range(min(_STEPS, most or int(gaps.sum(axis=1).max()))):
        image = (direction @ precision) * gaps
        step = squares / ((direction * image).sum(axis=1, keepdims=True) + 1e-100)
        values, residual = values + step * direction, residual - step * image
        before, squares = squares, (residual * residual).sum(axis=1, keepdims=True)
        direction = residual + squares / (before + 1e-100) * direction
    return values
