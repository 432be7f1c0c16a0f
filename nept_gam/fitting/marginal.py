"""One linear predictor of a larger fit, as if it had been solved alone."""

from dataclasses import replace

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.families import Family
from nept_gam.fitting.criteria import Criterion
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.working import WorkingModel

_ROUNDING = 1e-12  # of a cross-product, relative to its diagonal


def optimum_within(
    whole: Optimum,
    problem: PenalisedProblem,
    family: Family,
    beta: np.ndarray,
    gram: Gram,
    lambdas: np.ndarray | None = None,
) -> Optimum:
    """At the λ of the `whole` fit, or at those `lambdas` of it that the `problem` has."""
    point, penalty = whole.point, problem.penalty
    rho = point.rho if lambdas is None else np.log(lambdas[penalty.free])
    lambdas = whole.lambdas if lambdas is None else lambdas
    if (system := problem.solver.system(gram)).factor(lambdas @ penalty.diagonals) is None:
        system = problem.solver.system(gram := _definite(gram))
    pull = (lambdas @ penalty.diagonals) * system.coupling(beta)
    weight = point.criterion.working.total_weight / whole.likelihood.matrix.predictors.count
    working = WorkingModel(beta, gram, pull, point.deviance, weight)
    rows = point.criterion.row_count
    criterion = Criterion(
        problem.method, working, penalty, system, rows, None, 0.0, gamma=problem.gamma
    )
    own = criterion.at(rho)
    assert own is not None, "a part of the information is as definite as the whole"
    return replace(
        whole, family=family, likelihood=problem.likelihood, beta=beta, point=own, runaway=None
    )


def _definite(gram: Gram) -> Gram:
    """Under separation some direction has less information than rounding, and so may have none."""
    size, rows = gram.narrow_size, gram.narrow_rows.copy()
    roots = np.sqrt(np.abs(np.diag(rows)) + _ROUNDING**2)
    values = np.linalg.eigvalsh(rows[:, :size] / np.outer(roots, roots))
    rows[:, :size] += np.diag(roots**2 * (_ROUNDING - 2 * min(values[0], 0.0)))
    return replace(gram, narrow_rows=rows)
