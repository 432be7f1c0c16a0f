"""The curvature of the Laplace criterion in rho = log λ, where the weights move with the fit.

A working model has the criterion's gradient, but its Hessian takes the weights as fixed. That is
far off for a random effect whose groups tell little each, such as pairs of binary outcomes. So the
gradient is differenced along those λ, and along the family's parameters, which trade off with them.
"""

import numpy as np

from nept_gam.families import Family
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.shears import JointSlopes, Shears

_STEP, _ESTIMATED_STEP = 0.03, 0.1  # clear of the tolerances of the fit and of an iterative solver
_VISIBLE_SHARE = 0.02  # fixed weights misstate an interval's width by about half of this share
_PRIOR_PRECISION = 0.1  # for a parameter that has gone to where the criterion is flat


def rho_hessian(problem: PenalisedProblem, fit: Optimum, slopes: JointSlopes) -> np.ndarray:
    """In rho and then any shears.

    The family's parameters are profiled out, unless it has a scale, which does that job.
    """
    point, family, likelihood, shears = fit.point, fit.family, problem.likelihood, slopes.shears
    count, has_slopes = len(slopes.hessian), fit.observed and point.criterion.tilt is not None
    has_slopes &= not (shears.pairs and point.factor.is_stochastic)  # their differences are noise
    if not (has_slopes and fit.converged and (chosen := _of_small_groups(problem, point))):
        return slopes.hessian
    here, scores = slopes.gradient, np.empty((len(fit.beta), 0))
    if _has_shape(family):
        here, scores = _gradient(likelihood, family, point, shears)
    step = _ESTIMATED_STEP if point.factor.is_stochastic else _STEP
    moves = np.hstack([slopes.beta_slopes, point.factor.solve(scores) if scores.size else scores])
    hessian, criterion = np.pad(slopes.hessian, (0, len(here) - count)), point.criterion
    for j in [*chosen, *range(len(point.rho), len(here))]:
        change, other = step * np.eye(len(here))[j], family
        if j >= count:
            other = family.with_parameters(family.free_parameters + change[count:])
        own, beta = likelihood, criterion.working.centre + step * moves[:, j]
        if len(point.rho) <= j < count:
            turn = shears.turn(change[len(point.rho) : count])
            own, beta = likelihood.turned(turn), turn.coefficients(beta)
        rho = point.rho + change[: len(point.rho)]
        if (there := criterion.of(own.working(other, beta, True)).at(rho)) is None:
            return slopes.hessian
        hessian[j] = hessian[:, j] = (_gradient(own, other, there, shears)[0] - here) / step
    values, vectors = np.linalg.eigh(hessian[count:, count:])
    cross = hessian[:count, count:] @ vectors / np.sqrt(values.clip(0) + _PRIOR_PRECISION)
    return hessian[:count, :count] - cross @ cross.T


def _of_small_groups(problem: PenalisedProblem, point: Point) -> list[int]:
    """The places in rho of the terms with groups that take a visible share of the information."""
    edf = point.column_edf
    spans = [s for s in problem.grouped if edf[s].sum() > _VISIBLE_SHARE * point.information]
    return [j for j, own in enumerate(point.scaled) if any(own[span].any() for span in spans)]


def _has_shape(family: Family) -> bool:
    return family.scale_known and len(family.free_parameters) > 0


def _gradient(
    likelihood: Likelihood, family: Family, point: Point, shears: Shears
) -> tuple[np.ndarray, np.ndarray]:
    """The criterion's, in rho, shears and parameters; and how each parameter moves the score."""
    centre = point.criterion.working.centre
    slopes = likelihood.weight_slopes(family, centre, point, True, False)
    gradient = JointSlopes(shears, point).tilted_gradient(slopes.tilt)
    if not _has_shape(family):
        return gradient, slopes.scores[:, :0]
    by_likelihood = likelihood.parameter_slopes(family, 1.0, point.beta)[1]
    return np.r_[gradient, slopes.of_determinant(point.factor) - by_likelihood], slopes.scores
