"""A first λ for random effects by the method of moments, which saves a wide model many passes."""

from collections.abc import Sequence

import numpy as np

from nept_gam.backends import HOST
from nept_gam.fitting.direct import Factor
from nept_gam.fitting.working import Penalty, WorkingModel

_LEAST_NOISE_SHARE = 0.05


def moment_start(
    working: WorkingModel,
    penalty: Penalty,
    rho: np.ndarray,
    grouped: Sequence[slice],
    row_count: int,
    scale_known: bool,
) -> np.ndarray:
    """`rho`, with new values for the penalties on the `grouped` columns.

    After a fit of the other terms, a column with information d and prior variance σ²/p has a
    score whose square, over d, is expected to exceed the residual variance by σ² d / p.
    """
    gram, diagonals = working.gram, penalty.free_diagonals
    in_group = np.zeros(len(working.score), bool)
    in_group[np.r_[(np.empty(0, int), *grouped)]] = True
    rest, step = np.flatnonzero(~in_group & ~gram.is_wide), np.zeros(gram.narrow_size)
    ridge = np.exp(rho) @ diagonals + penalty.fixed_diagonal
    if (factor := Factor.of(gram.among(rest, rest), ridge[rest], HOST)) is None:
        return rho
    step[rest] = factor.solve(working.score[rest])
    score = working.score - step @ gram.border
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
    return np.where(np.isnan(variances), rho, np.log(noise / variances))
