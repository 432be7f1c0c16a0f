"""A joint likelihood in which the first predictor's coefficients are integrated out of the others'.

At the joint mode a spread is too small, by the share of the noise that the mean has fitted: with a
random effect for pairs, by a third. So the later predictors maximise the Laplace criterion itself,
with the first at its best for them, as a scale does under REML.
"""

from dataclasses import replace

import numpy as np

from nept_gam.design.matrix import Matrix
from nept_gam.families import Family
from nept_gam.fitting.criteria import Point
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
        slopes = super().weight_slopes(family, beta, point, observed, follows)
        gram, own, followed = point.criterion.working.gram, self._is_first, np.zeros(len(beta))
        if (factor := self._solver.system(gram.keep(own)).factor(point.diagonal[own])) is None:
            return slopes
        followed[own] = factor.solve(slopes.tilt[own])
        restriction = (slopes.tilt - gram.times(followed)) * ~own
        return replace(slopes, tilt=slopes.tilt - restriction, restriction=restriction)
