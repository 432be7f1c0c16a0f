"""A joint likelihood in which the first predictor's coefficients are integrated out of the others'.

At the joint mode a spread is too small, by the share of the noise that the mean has fitted: with a
random effect for pairs, by a third. So the later predictors maximise the Laplace criterion itself,
with the first at its best for them, as a scale does under REML.
"""

from dataclasses import replace

import numpy as np

from nept_gam.design.column_map import ColumnMap
from nept_gam.design.passes import Matrix, Symmetric, lifted
from nept_gam.families import Family
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.likelihood import Likelihood, WeightSlopes
from nept_gam.solvers.system import Solver


class RestrictedLikelihood(Likelihood):
    def __init__(self, matrix: Matrix, first_columns: np.ndarray, solver: Solver) -> None:
        """`solver` is that of the first predictor alone."""
        super().__init__(matrix)
        self._is_first, self._solver = np.isin(np.arange(matrix.size), first_columns), solver

    def weight_slopes(
        self, family: Family, beta: np.ndarray, point: Point, observed: bool, follows: bool
    ) -> WeightSlopes:
        """The determinant's slope along the later coefficients moves from the tilt to the score."""
        if (first := self._given_the_rest(point)) is None:
            return super().weight_slopes(family, beta, point, observed, follows)
        slopes, own = super().weight_slopes(family, beta, first, observed, follows), self._is_first
        followed = np.zeros(len(beta))
        followed[own] = first.factor.solve(slopes.tilt[own])
        restriction = (slopes.tilt - point.criterion.working.gram.times(followed)) * ~own
        return replace(slopes, tilt=slopes.tilt - restriction, restriction=restriction)

    def _given_the_rest(self, point: Point) -> Point | None:
        """The first predictor's own factors at the same λ."""
        whole, own = point.criterion, self._is_first
        penalty = replace(whole.penalty, diagonals=whole.penalty.diagonals[:, own])
        working = replace(whole.working, gram=whole.working.gram.keep(own))
        system = self._solver.system(working.gram)
        # Not a copy of `whole`, whose inequalities are on the columns of all the predictors.
        part = Criterion(
            whole.method, working, penalty, system, whole.row_count, None, 0.0, gamma=whole.gamma
        )
        return part.at(point.rho)

    def _kernel(self, point: Point) -> Symmetric:
        if len(point.diagonal) == self.matrix.size:
            return point.sensitivity()
        padding = ColumnMap.identity(self.matrix.size).keep(self._is_first)
        return lifted(point.sensitivity(), padding)
