"""One linear predictor of a larger fit, as if it had been solved alone."""

from dataclasses import replace

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.families import Family
from nept_gam.fitting.criteria import Criterion
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.working import WorkingModel


def optimum_within(
    whole: Optimum, problem: PenalisedProblem, family: Family, beta: np.ndarray, gram: Gram
) -> Optimum:
    """At the λ of the `whole` fit, for the `problem` whose penalties they belong to."""
    point, penalty, system = whole.point, problem.penalty, problem.solver.system(gram)
    pull = (whole.lambdas @ penalty.diagonals) * system.coupling(beta)
    weight = point.criterion.working.total_weight / whole.likelihood.matrix.predictors.count
    working = WorkingModel(beta, gram, pull, point.deviance, weight)
    rows = point.criterion.row_count
    criterion = Criterion(
        problem.method, working, penalty, system, rows, None, 0.0, gamma=problem.gamma
    )
    own = criterion.at(point.rho)
    assert own is not None, "a part of the information is as definite as the whole"
    return replace(
        whole, family=family, likelihood=problem.likelihood, beta=beta, point=own, runaway=None
    )
