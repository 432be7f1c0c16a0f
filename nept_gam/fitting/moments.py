"""First values of λ beside random effects, which save a wide model many costly steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.fitting import newton
from nept_gam.fitting.criteria import Criterion
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.solvers.system import Solver

_LEAST_NOISE_SHARE = 0.05
# In log λ. A term that is lost in the groups' noise must not start where the criterion is flat.
_MOST_RISE, _MOST_FALL = 4.0, 15.0
_MOST_STEPS, _TOLERANCE = 20, 1e-4


def moment_start(
    working: WorkingModel,
    penalty: Penalty,
    rho: np.ndarray,
    grouped: Sequence[slice],
    row_count: int,
    scale_known: bool,
) -> np.ndarray:
    """`rho`, improved by a fit of the other terms in which the `grouped` ones count as noise.

    After that fit, a grouped column with information d and prior variance σ²/p has a
    score whose square, over d, is expected to exceed the residual variance by σ² d / p.
    """
    gram, diagonals = working.gram, penalty.free_diagonals
    in_group = np.zeros(len(working.score), bool)
    in_group[np.r_[(np.empty(0, int), *grouped)]] = True
    rest, step = np.flatnonzero(~in_group & ~gram.is_wide), np.zeros(gram.narrow_size)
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
        point = newton.minimise(point, low, high, _MOST_STEPS, _TOLERANCE).point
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
