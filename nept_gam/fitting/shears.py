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

from nept_gam.design.passes import Symmetric
from nept_gam.design.turning import Bundle, Turn, group_total
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.working import WorkingModel

_DIFFERENCE = 1e-4  # in a shear's units, over which its slope is nearly straight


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


@dataclass(frozen=True, eq=False)
class JointSlopes:
    """At one point, in log λ and then the shears."""

    shears: Shears
    point: Point

    @cached_property
    def _by_penalty(self) -> tuple[np.ndarray, Symmetric, float]:
        return self.point.penalty_slopes()

    @cached_property
    def _by_precision(self) -> list[np.ndarray]:
        """For each bundle, the slopes in the entries of one group's penalty, but for log|S|."""
        (vector, matrix, factor), slopes = self._by_penalty, []
        for each in self.shears.bundles:
            half = each.by_group(vector).T @ each.by_group(self.point.beta) / 2
            slopes.append(half + half.T + factor * group_total(matrix, each))
        return slopes

    @cached_property
    def by_shears(self) -> np.ndarray:
        lambdas = [each.by_group(self.point.diagonal)[0] for each in self.shears.bundles]
        slopes = [lambdas[k][i] * self._by_precision[k][i, j] for k, i, j in self.shears.pairs]
        return -2 * self.shears.units * slopes

    @cached_property
    def gradient(self) -> np.ndarray:
        if not self._is_alone:
            return np.concatenate([self.point.gradient, self.by_shears])
        ranks = np.r_[np.count_nonzero(self.point.scaled, axis=1), 0 * self.by_shears]
        return self._own - self.point.criterion.gamma * ranks / 2

    @cached_property
    def _is_alone(self) -> bool:
        """Whether no other λ needs exact curvature, whose traces cost more than all the rest."""
        point, count = self.point, sum(each.width for each in self.shears.bundles)
        is_marginal = point.criterion.method != "gcv" and not point.factor.is_stochastic
        return is_marginal and 0 < count == len(point.rho)

    def tilted_gradient(self, tilt: np.ndarray) -> np.ndarray:
        """The gradient with `tilt` in the place of the criterion's own."""
        own = self.point.criterion.tilt
        return self.gradient + (tilt if own is None else tilt - own) @ self.beta_slopes / 2

    @cached_property
    def _own(self) -> np.ndarray:
        """The gradient but for log|S|, which no shear moves. It needs no second derivatives."""
        point, (vector, matrix, factor) = self.point, self._by_penalty
        diagonal = matrix.diagonal()
        if (coupled := point.criterion.system.coupling.matrix) is not None:
            wide = slice(-coupled.shape[0], None)
            diagonal[wide] = point.random_factor.inverse_diagonal[wide]
        by_rho = point.pulls(point.beta) @ vector + factor * point.scaled @ diagonal
        return np.r_[by_rho, self.by_shears]

    @cached_property
    def average_hessian(self) -> np.ndarray:
        """For REML and ML with no more factorisations, and close if there are many groups.

        Along the shears it has the average information (Gilmour, Thompson and Cullis, 1995), plus
        what the covariance's own curvature in them adds, which decides at a correlation of ±1.
        """
        point, count = self.point, len(self.point.rho)
        criterion, pulls = point.criterion, self.pulls
        images = criterion.working.gram.times(pulls / np.maximum(point.diagonal, 1e-300)[:, None])
        average = -images.T @ self.beta_slopes / (2 * point.scale)
        if criterion.scale_rows is not None:
            rises = point.beta @ pulls / point.scale
            average -= np.outer(rises, rises) / (2 * criterion.scale_rows)
        average[count:] += self._bends()
        average[range(count), range(count)] -= self.gradient[:count]
        if self._is_alone:
            average[:count, count:] = average[count:, :count].T
            return (average + average.T) / 2
        hessian = self._joined(average[count:])
        if point.factor.is_stochastic:  # whose own is far off for a variance near zero
            for j in np.concatenate([places_in_rho(each, point) for each in self.shears.bundles]):
                hessian[j, :count] = hessian[:count, j] = average[j, :count]
        return hessian

    def _bends(self) -> np.ndarray:
        """The slopes in the covariance times its second derivatives, a row for each shear."""
        point, shears, count = self.point, self.shears, len(self.point.rho)
        rows = np.zeros((len(shears.pairs), count + len(shears.pairs)))
        for a, (k, i, j) in enumerate(shears.pairs):
            lambdas = (bundle := shears.bundles[k]).by_group(point.diagonal)
            slopes = point.criterion.gamma * len(lambdas) / 2 * np.eye(bundle.width)[i]
            slopes = (
                (slopes - lambdas[0, i] * self._by_precision[k][i]) * lambdas[0] / lambdas[0, j]
            )
            rows[a, places_in_rho(bundle, point)[j]] = -self.by_shears[a]
            for b, (other, source, target) in enumerate(shears.pairs):
                if (other, target) == (k, j):
                    rows[a, count + b] = 2 * slopes[source] * shears.units[a] * shears.units[b]
        return rows

    def _joined(self, rows: np.ndarray) -> np.ndarray:
        """From those of the shears."""
        hessian = np.vstack(
            [np.hstack([self.point.hessian, rows[:, : len(self.point.rho)].T]), rows]
        )
        return (hessian + hessian.T) / 2

    @cached_property
    def hessian(self) -> np.ndarray:
        """Exact in log λ, and by differences along each shear."""
        point, shears = self.point, self.shears
        if not shears.pairs:
            return point.hessian
        if point.factor.is_stochastic:
            # Differences would be noise, and so is the sign of the curvature along a flat tail.
            values, vectors = np.linalg.eigh(self.average_hessian)
            return vectors * abs(values) @ vectors.T
        rows = np.zeros((len(shears.pairs), len(self._own)))
        for j, amounts in enumerate(_DIFFERENCE * np.eye(len(shears.pairs))):
            if there := turned(point.criterion, shears.turn(amounts)).at(point.rho):
                rows[j] = (JointSlopes(shears, there)._own - self._own) / _DIFFERENCE
        return self._joined(rows)

    @cached_property
    def pulls(self) -> np.ndarray:
        return np.hstack([self.point.pulls(self.point.beta).T, self.shears.pulls(self.point)])

    @cached_property
    def beta_slopes(self) -> np.ndarray:
        if not self.shears.pairs:
            return self.point.beta_slopes
        moves = -self.point.response(self.shears.pulls(self.point))
        return np.hstack([self.point.beta_slopes, moves])


def places_in_rho(bundle: Bundle, point: Point) -> np.ndarray:
    return point.scaled[:, bundle.span][:, : bundle.width].argmax(axis=0)


def information(bundle: Bundle, point: Point) -> np.ndarray:
    """On each of a group's coefficients, on average."""
    return np.maximum(bundle.by_group(point.criterion.working.gram.diagonal).mean(axis=0), 1e-100)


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
