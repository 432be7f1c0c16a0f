"""What a fit says of the coefficients of an effect that weighs its own penalties."""

from collections.abc import Sequence

import numpy as np

from nept_gam.design.requests import Request
from nept_gam.effects.base import Effect
from nept_gam.effects.roles import reweighing
from nept_gam.fitting.adaptation import with_effects
from nept_gam.fitting.solving import SolvedDesign


def reweighed(requests: Sequence[Request], result: SolvedDesign) -> Sequence[Request]:
    """The same object once every effect has settled."""
    pairs = zip(requests, result.design.effect_blocks, strict=True)
    return with_effects(requests, [_reweighed(r.effect, block, result) for r, block in pairs])


def _reweighed(effect: Effect, block: int, result: SolvedDesign) -> Effect:
    """Its posterior, with the other terms integrated out, less its own prior."""
    if not reweighing(effect).reweighs:
        return effect
    design, point = result.design, result.optimum.point
    term, *copies = (each for each in design.terms if each.block == block)
    if copies:  # the levels of a `by` factor have a λ each, and must share one basis
        return effect
    columns = design.spans[term].start + np.flatnonzero(term.diagonals[0])
    units = (np.arange(design.size)[:, None] == columns).astype(np.float64)
    total = np.linalg.inv(point.factor.solve(units)[columns])
    total, penalty = (total + total.T) / 2, point.diagonal[columns]
    beta, gamma = point.beta, result.problem.gamma
    if (tilt := point.criterion.tilt) is not None:  # the weights' change, to first order
        beta = beta - point.factor.solve(tilt) * (point.scale / 2)
    pull = total @ beta[columns] / np.sqrt(point.scale * gamma)
    return reweighing(effect).reweighed(total - np.diag(penalty), pull, float(penalty[0]))
