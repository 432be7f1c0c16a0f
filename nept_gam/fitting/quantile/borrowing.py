"""What a quantile with few rows beyond it takes from the median.

A quantile is the median plus a distance, so its terms are expected to be at least as rough as the
median's. Its own few rows often cannot show that, and would leave a straight line in a narrow band.
"""

from dataclasses import replace

import numpy as np

from nept_gam.design.training import TrainingRows
from nept_gam.effects.roles import adapting
from nept_gam.fitting.solving import (
    Settings,
    SolvedDesign,
    matching_lambdas,
    refit,
)

_CHANCE_GAIN = 3.0  # in log-likelihood, which a term's own basis and λ may gain from noise alone


def as_rough_as(
    median: SolvedDesign, own: SolvedDesign, rows: TrainingRows, settings: Settings
) -> SolvedDesign:
    """`own`, with no λ above the median's, and on its bases unless `own` has found better ones.

    Where the quantile is the better known, the bound on λ loosens in proportion.
    """
    weights = [each.optimum.point.criterion.working.total_weight for each in (own, median)]
    information, settings = weights[0] / weights[1], replace(settings, family=own.optimum.family)
    ceilings = median.chosen_lambdas()

    def bounded(result: SolvedDesign) -> SolvedDesign:
        same = matching_lambdas(result.design, penalty := result.problem.penalty, ceilings)
        most = max(information, 1) * np.where(penalty.free & ~np.isnan(same), same, np.inf)
        return replace(result, problem=replace(result.problem, most_lambdas=most))

    own, borrowed = bounded(own), bounded(median)
    most = own.problem.most_lambdas
    if (own.optimum.lambdas > most).any():
        own = refit(own, None, settings)
    if information >= 1 or (changed := len(ceilings) - np.isfinite(most).sum()) <= 0:
        return own
    borrowed = refit(borrowed, rows.source, settings)
    gain = borrowed.criterion - own.criterion - max(_complexity(own) - _complexity(median), 0)
    return own if gain > _CHANCE_GAIN * changed else borrowed


def _complexity(result: SolvedDesign) -> float:
    design = result.design
    return sum(
        {term.block: adapting(design.effect(term)).complexity for term in design.smooths}.values()
    )
