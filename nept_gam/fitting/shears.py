"""The criterion's slopes in the correlations of random effects.

A group's effects have covariance L D L', with D from the λ. A shear adds a multiple of one column
of L to another of greater variance. Together with log λ, the shears reach every nearby covariance,
and stay well defined as the smaller variance goes to zero, which is a correlation of ±1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from nept_gam.design.low_rank import LowRank
from nept_gam.design.matrix import Symmetric
from nept_gam.design.turning import Bundle, Turn
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.working import WorkingModel

# In a shear's units, over which its slope is nearly straight. Iterative solves need the longer.
_DIFFERENCE, _ESTIMATED_DIFFERENCE = 1e-4, 0.05


def shear_pairs(lambdas: np.ndarray) -> list[tuple[int, int]]:
    """For one bundle, each (i, j) such that column j may gain some of column i."""
    pairs = combinations(range(len(lambdas)), 2)
    return [(a, b) if lambdas[a] > lambdas[b] else (b, a) for a, b in pairs]


@dataclass(frozen=True, eq=False)
class Shears:
    bundles: Sequence[Bundle]
    pairs: list[tuple[int, int, int]]  # a bundle's position, i and j
    units: np.ndarray  # how much of column i would show in column j

    @classmethod
    def at(cls, bundles: Sequence[Bundle], point: Point) -> Self:
        pairs, units = [], []
        for k, bundle in enumerate(bundles):
            lambdas = bundle.by_group(point.diagonal)[0]
            variances = 1 / lambdas + 1 / information(bundle, point)
            for i, j in shear_pairs(lambdas):
                pairs.append((k, i, j))
                units.append(np.sqrt(variances[i] / variances[j]))
        return cls(bundles, pairs, np.array(units))

    def turn(self, amounts: np.ndarray) -> Turn:
        turn = Turn.none(self.bundles)
        for (k, i, j), amount in zip(self.pairs, amounts * self.units, strict=True):
            turn.matrices[k][i, j] = amount
        return turn

    def pulls(self, point: Point) -> np.ndarray:
        """∂S/∂shear times β, a column each, in the columns as they are."""
        pulls = np.zeros((len(point.beta), len(self.pairs)))
        for place, (k, i, j) in enumerate(self.pairs):
            span, width, _ = self.bundles[k]
            a, b = (slice(span.start + each, span.stop, width) for each in (i, j))
            pulls[a, place], pulls[b, place] = point.beta[b], point.beta[a]
            pulls[:, place] *= -point.diagonal[a.start] * self.units[place]
        return pulls

    def slopes(self, point: Point, tilt: np.ndarray | None) -> np.ndarray:
        """In log λ, less those of log|S|, which no shear moves; and then in the shears."""
        vector, matrix, factor = point.penalty_slopes(tilt)
        diagonal = matrix.diagonal()
        if (coupled := point.criterion.system.coupling.matrix) is not None:
            wide = slice(-coupled.shape[0], None)
            diagonal[wide] = point.random_factor.inverse_diagonal[wide]
        by_rho = point.pulls(point.beta) @ vector + factor * point.scaled @ diagonal
        sums = [
            factor * group_total(matrix, each) * -each.by_group(point.diagonal)[:1].T
            for each in self.bundles
        ]
        traces = 2 * self.units * [sums[k][i, j] for k, i, j in self.pairs]
        return np.r_[by_rho, vector @ self.pulls(point) + traces]


@dataclass(frozen=True, eq=False)
class JointSlopes:
    """At one point, in log λ and then the shears."""

    shears: Shears
    point: Point

    @cached_property
    def _own(self) -> np.ndarray:
        return self.shears.slopes(self.point, self.point.criterion.tilt)

    @cached_property
    def gradient(self) -> np.ndarray:
        own = self.point.gradient
        return np.r_[own, self._own[len(own) :]] if self.shears.pairs else own

    @cached_property
    def hessian(self) -> np.ndarray:
        """Exact in log λ, and by differences along each shear."""
        point, shears, count = self.point, self.shears, len(self.point.rho)
        if not shears.pairs:
            return point.hessian
        hessian = np.zeros((len(self._own),) * 2)
        width = _ESTIMATED_DIFFERENCE if point.factor.is_stochastic else _DIFFERENCE
        for j, amounts in enumerate(width * np.eye(len(shears.pairs)), count):
            if there := turned(point.criterion, shears.turn(amounts)).at(point.rho):
                hessian[j] = (shears.slopes(there, there.criterion.tilt) - self._own) / width
        hessian[:count] = np.hstack([point.hessian, hessian[count:, :count].T])
        return (hessian + hessian.T) / 2

    @cached_property
    def pulls(self) -> np.ndarray:
        return np.hstack([self.point.pulls(self.point.beta).T, self.shears.pulls(self.point)])

    @cached_property
    def beta_slopes(self) -> np.ndarray:
        if not self.shears.pairs:
            return self.point.beta_slopes
        moves = -self.point.response(self.shears.pulls(self.point))
        return np.hstack([self.point.beta_slopes, moves])


def information(bundle: Bundle, point: Point) -> np.ndarray:
    """On each of a group's coefficients, on average."""
    return np.maximum(bundle.by_group(point.criterion.working.gram.diagonal).mean(axis=0), 1e-100)


def group_total(matrix: Symmetric, bundle: Bundle) -> np.ndarray:
    """The sum of the groups' own blocks."""
    span, width, _ = bundle
    if not isinstance(matrix, LowRank):
        count = (span.stop - span.start) // width
        return np.einsum("gigj->ij", matrix[span, span].reshape(count, width, count, width))
    columns = matrix.columns[span].reshape(-1, width, len(matrix.signs))
    total = np.tensordot(columns * matrix.signs, columns, ((0, 2), (0, 2)))
    rows, places = matrix.root_places
    own = (span.start <= rows) & (rows < span.stop)
    groups, slots = np.divmod(rows[own] - span.start, width)
    cells, which = np.unique(groups * len(matrix) + places[own], return_inverse=True)
    roots = np.zeros((len(cells), width))
    roots[which, slots] = matrix.root_values[own]
    if matrix.inverse:
        total += matrix.inverse.group_total(np.arange(span.start, span.stop).reshape(-1, width))
    return total + roots.T @ roots + np.diag(bundle.by_group(matrix.base).sum(axis=0))


def turned_working(working: WorkingModel, turn: Turn) -> WorkingModel:
    centre, score = turn.coefficients(working.centre), turn.sums(working.score)
    return replace(working, centre=centre, score=score, gram=turn.gram(working.gram))


def turned(criterion: Criterion, turn: Turn) -> Criterion:
    tilt, restriction = (
        None if each is None else turn.sums(each)
        for each in (criterion.tilt, criterion.restriction)
    )
    other = criterion.of(turned_working(criterion.working, turn))
    return replace(other, tilt=tilt, restriction=restriction)
