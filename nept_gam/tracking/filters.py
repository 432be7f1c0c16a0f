"""A bank of Kalman filters on the level and the terms' multipliers, which are random walks."""

import numpy as np

from nept_gam.backends import HOST
from nept_gam.inference.forecast import within_means
from nept_gam.inference.prediction import mean_slope, nearest_mean
from nept_gam.model.fitted import Fitted
from nept_gam.tracking.beliefs import Beliefs, Rows
from nept_gam.tracking.plan import Plan

_FIRST_VARIANCE = 0.05  # of the level before any row, over the noise's; or a step's, if more
_LEAST_SPREAD = 0.01  # of a term's variance, over the noise's; or a dead term's could soar
_FARTHEST = 10.0  # spreads of the response: no one value counts for more in a term's moments
TINY = 1e-300


def conditioned(
    covariances: np.ndarray, x: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Update in place for one observation of x · state. Gives the gain, and that of x · state."""
    across = (covariances @ x[..., None])[..., 0]
    own = np.maximum(np.einsum("...i,...i->...", across, x), 0)
    total = own + noise
    root = across / np.sqrt(total)[..., None]
    covariances -= root[..., None] * root[..., None, :]
    return across / total[..., None], own / total


def means(fitted: Fitted, eta: np.ndarray) -> np.ndarray:
    return eta if fitted.family.is_linear else nearest_mean(fitted, eta)


def mean_edges(fitted: Fitted) -> tuple[float, float]:
    """Finite ends of the means that the family and its link allow."""
    low, high = fitted.family.mean_range
    return max(low, -1e100 if fitted.family.link.name == "identity" else 1e-100), min(high, 1e100)


def variance_ratios(fitted: Fitted, new: np.ndarray, frozen: np.ndarray) -> np.ndarray | float:
    """Of the response at a new mean, to that at the frozen model's."""
    if (family := fitted.family).is_linear:
        return 1.0
    return np.maximum(family.variance(new, HOST) / family.variance(frozen, HOST), TINY**0.1)


def drift(fitted: Fitted, plan: Plan, beliefs: Beliefs, rows: Rows, gaps: np.ndarray) -> None:
    """Let the states wander for `gaps` steps, by amounts that suit the noise and the terms.

    A multiplier turns its term about the term's own mean, so it leaves the level alone.
    """
    count = beliefs.counts[:, None] + 1.0
    centres, variances = beliefs.moments[:, 0], beliefs.moments[:, 1]
    slopes = 1.0 if fitted.family.is_linear else mean_slope(fitted, rows.eta)
    beliefs.precisions[:] += ((slopes / rows.sd) ** 2 - beliefs.precisions) / count[:, 0]
    noise = 1 / np.maximum(beliefs.precisions, TINY**0.5)[:, None]
    reach = _FARTHEST * np.sqrt(variances + noise + fitted.domain.spread**2)
    moves = np.minimum(np.maximum(rows.terms - centres, -reach), reach)
    centres += moves / count
    variances += (moves**2 * (1 - 1 / count) - variances) / (count + 1)
    size = centres.shape[1]
    turns = np.zeros((len(gaps), size, size - 1))
    turns[:, 0], turns[:, 1:] = -centres[:, 1:], np.eye(size - 1)
    shares = noise / (variances[:, 1:] + _LEAST_SPREAD * noise) / max(size - 1, 1)
    amounts = plan.drifts * gaps[:, None, None]
    if not beliefs.counts.all():
        levels = plan.drifts[:, :1]
        amounts[beliefs.counts == 0] = plan.drifts * np.maximum(
            _FIRST_VARIANCE / (levels + TINY), 1
        )
    shape = (turns * shares[:, None]) @ turns.transpose(0, 2, 1)
    beliefs.covariances[:] += amounts[..., 1, None, None] * shape[:, None]
    beliefs.covariances[..., 0, 0] += amounts[..., 0] * noise


def update(
    fitted: Fitted, beliefs: Beliefs, rows: Rows, y: np.ndarray, trust: np.ndarray
) -> np.ndarray:
    """Learn from a row of each series, with weight `trust`. Gives each filter's new mean for it.

    With a link, the mean moves toward y by the filter's gain, so a step can never overshoot.
    """
    x, noise = rows.terms[:, None], (rows.sd**2 / np.maximum(trust, TINY**0.1))[:, None]
    eta = rows.eta[:, None] + (beliefs.states * x).sum(-1)
    mean = means(fitted, eta)
    if is_linear := fitted.family.is_linear:
        gains, shares = conditioned(beliefs.covariances, x, noise)
    else:
        noise = noise * variance_ratios(fitted, mean, rows.mean[:, None])
        eta = fitted.family.link(mean, HOST)
        noise = noise / np.maximum(mean_slope(fitted, eta) ** 2, TINY**0.5)
        gains, shares = conditioned(beliefs.covariances, x, noise)
        shares = np.minimum(shares, 1 - 1e-6)
    errors = y[:, None] - mean
    moved = mean + shares * errors
    if not is_linear:
        moved = within_means(mean_edges(fitted), moved, mean, 1 - shares)
        errors = (fitted.family.link(moved, HOST) - eta) / np.maximum(shares, TINY)
    beliefs.states[:] += gains * errors[..., None]
    return moved
