"""What a quantile with few rows beyond it takes from the median.

A quantile is the median plus a distance, so its terms are expected to be at least as rough as the
median's. Its own few rows often cannot show that, and would leave a straight line in a narrow band.
"""

from dataclasses import replace

import numpy as np

from nept_gam.design.training import TrainingRows
from nept_gam.effects.roles import adapting
from nept_gam.fitting.solving import Lambdas, Settings, SolvedDesign, chosen_lambdas, mean_entries
from nept_gam.fitting.stages import resume

_CHANCE_GAIN = 3.0  # in log-likelihood, which a term's own basis and λ may gain from noise alone


def as_rough_as(
    median: SolvedDesign, own: SolvedDesign, rows: TrainingRows, settings: Settings
) -> SolvedDesign:
    """`own`, with no λ above the median's, and on its bases unless `own` has found better ones.

    Where the quantile is the better known, the bound on λ loosens in proportion.
    """
    weights = [each.optimum.point.criterion.working.total_weight for each in (own, median)]
    information, family = weights[0] / weights[1], own.optimum.family
    ceilings = chosen_lambdas(median)

    def bounded(result: SolvedDesign) -> SolvedDesign:
        most = max(information, 1) * _of_same_penalties(result, ceilings)
        return replace(result, problem=replace(result.problem, most_lambdas=most))

    own, borrowed = bounded(own), bounded(median)
    most = own.problem.most_lambdas
    if (own.problem.penalty.lambdas(own.optimum.point.rho) > most).any():
        own = resume(own, family, None, settings, False)
    if information >= 1 or (changed := len(ceilings) - np.isfinite(most).sum()) <= 0:
        return own
    borrowed = resume(borrowed, family, rows, settings, False)
    gain = borrowed.criterion - own.criterion - max(_complexity(own) - _complexity(median), 0)
    return own if gain > _CHANCE_GAIN * changed else borrowed


def _of_same_penalties(result: SolvedDesign, lambdas: Lambdas) -> np.ndarray:
    """For each penalty, its entry in `lambdas` if that was for the same basis, or infinity."""
    diagonals = result.problem.penalty.diagonals
    names = [(term.label, j) for term in result.design.terms for j in range(len(term.sp))]
    values, means = np.reshape([lambdas.get(name, (np.inf, 0)) for name in names], (-1, 2)).T
    own = mean_entries(diagonals)
    return np.where(np.isclose(means, own, atol=0) & result.problem.penalty.free, values, np.inf)


def _complexity(result: SolvedDesign) -> float:
    design = result.design
    return sum(
        {term.block: adapting(design.effect(term)).complexity for term in design.smooths}.values()
    )
