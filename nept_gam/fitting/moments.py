"""Where the search for λ starts, and its bounds."""

from dataclasses import replace

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.fitting.criteria import Criterion
from nept_gam.fitting.problem import PenalisedProblem
from nept_gam.fitting.smoothing_steps import LONGEST_STEP
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.numerics.search import Search
from nept_gam.solvers.system import Solver

_LEAST_NOISE_SHARE = 0.05  # of the variance; moments can credit the groups with more than all of it
# In log λ. A term that is lost in the groups' noise must not start where the criterion is flat.
_MOST_RISE, _MOST_FALL = 4.0, 15.0
_MOST_STEPS, _TOLERANCE = 20, 1e-4  # for a start, these need not be tight

# Of its standard error. Probes cannot follow a correlated effect's variance that is any smaller.
_LEAST_PROBED = 0.1


def first_rho(
    problem: PenalisedProblem, first: WorkingModel, scale_known: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logarithms of the free λ to start from, and their lowest and highest values."""
    penalty = problem.penalty

    def of_free(values: np.ndarray | float) -> np.ndarray:
        return np.full(len(penalty.free), values)[penalty.free]

    low, high = penalty.bounds(problem.information)
    high = np.clip(np.log(of_free(problem.most_lambdas)), low, high)
    for bundle in problem.bundles if first.gram.wide_times else ():
        own = penalty.free_diagonals[:, bundle.span].any(axis=1)
        sizes = bundle.by_group(first.gram.diagonal)
        most = np.log(sizes.mean() * np.sqrt(len(sizes) / 2) / _LEAST_PROBED)
        high[own] = np.clip(most, low[own], high[own])
    known = np.log(of_free(problem.start))
    guess = np.clip(penalty.start(first.gram.diagonal), low, high) + of_free(problem.leanings)
    if problem.solver.is_costly and np.isnan(known).any():
        guess = _by_moments(problem, first, guess, scale_known)
    return np.clip(np.where(np.isnan(known), guess, known), low, high), low, high


def _by_moments(
    problem: PenalisedProblem, working: WorkingModel, rho: np.ndarray, scale_known: bool
) -> np.ndarray:
    """`rho`, improved by a fit of the other terms in which those with groups count as noise.

    After that fit, a grouped column with information d and prior variance σ²/p has a
    score whose square, over d, is expected to exceed the residual variance by σ² d / p.
    """
    penalty, row_count = problem.penalty, problem.likelihood.observation_count
    gram, diagonals = working.gram, penalty.free_diagonals
    in_group = np.zeros(len(working.score), bool)
    in_group[np.r_[(np.empty(0, int), *problem.grouped)]] = True
    rest, step = np.flatnonzero(~in_group[: gram.narrow_size]), np.zeros(gram.narrow_size)
    others = replace(
        working,
        centre=np.zeros(len(rest)),
        gram=Gram.dense(gram.among(rest, rest)),
        score=working.score[rest],
    )
    on_rest = penalty.diagonals[:, rest]
    alone = Penalty(on_rest, np.where(on_rest.any(axis=1), penalty.fixed, 0))
    is_other = alone.free[penalty.free]
    system = Solver().system(others.gram)
    criterion = Criterion("reml", others, alone, system, row_count, row_count, 1e-200)
    if (point := criterion.at(rho[is_other])) is None:
        return rho
    if is_searched := 2 * len(rest) < in_group.sum():
        low, high = point.rho - _MOST_FALL, point.rho + _MOST_RISE
        point = Search(_TOLERANCE, _MOST_STEPS, LONGEST_STEP, low, high).run(point).point
    step[rest] = point.step
    score = working.score - step @ gram.narrow_rows
    total = (working.deviance - step @ (working.score + score)[: len(step)]) / row_count
    variances, explained = np.full(len(rho), np.nan), 0.0
    for j, diagonal in enumerate(diagonals):
        if total > 0 and (own := (diagonal > 0) & in_group & (gram.diagonal > 0)).any():
            excess = np.sum(score[own] ** 2 / gram.diagonal[own] - total)
            # An excess within its own standard error says only that the variance is small.
            excess = max(excess, total * np.sqrt(2 * own.sum()))
            variances[j] = excess / np.sum(gram.diagonal[own] / diagonal[own])
            explained += excess / row_count
    noise = 1.0 if scale_known else max(total - explained, _LEAST_NOISE_SHARE * total)
    if is_searched and total > 0:
        rho = rho.copy()
        rho[is_other] = point.rho + np.log(noise / total)
    return np.where(np.isnan(variances), rho, np.log(noise / variances))
