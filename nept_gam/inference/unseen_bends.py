"""What a term may hold that is too slight for the data to show.

The criterion smooths such a bend away, and its variance with it. A band from the covariance alone
is then a straight line's, and misses the curve however little that bends.
"""

from collections.abc import Iterable

import numpy as np

from nept_gam.design.terms import Term
from nept_gam.model.fitted import Fitted

# Σ f² over the shares f that a term keeps of its penalised shapes. The logarithm of its variance
# has an error of √(2 / Σ f²), so below this the variance cannot be told from zero.
_LEAST_SQUARES = 0.5
_MOST_FACTOR = 1e12  # a term that needs more is hidden by others, or by rounding


def unseen_bends(fitted: Fitted, terms: Iterable[Term]) -> np.ndarray:
    """R, of (coefficients, any): R R' is the bias if each term had the least visible variance."""
    posterior, roots = fitted.posterior, [np.zeros((fitted.design.size, 0))]
    unscaled = posterior.unscaled
    for span in (fitted.design.spans[term] for term in terms):
        own = np.r_[span][posterior.penalty[span] > 0]
        if not len(own) or not unscaled.holds(span):
            continue
        sizes = np.sqrt(posterior.penalty[own])
        pulls = unscaled.inverse[:, own] * sizes
        if gain := _lacking_variance(np.eye(len(own)) - sizes[:, None] * pulls[own]):
            root = np.sqrt(posterior.scale * gain) * pulls
            roots.append(np.pad(root, [(0, fitted.design.size - len(root)), (0, 0)]))
    return np.hstack(roots)


def _lacking_variance(smoother: np.ndarray) -> float:
    """As a multiple of the term's own."""
    if np.square(smoother).sum() >= _LEAST_SQUARES:
        return 0.0
    from scipy import optimize  # slow to import

    shares = np.linalg.eigvalsh(smoother).clip(0)

    def excess(log_factor: float) -> float:
        odds = np.exp(log_factor) * shares / (1 - shares)
        return float(np.square(odds / (1 + odds)).sum()) - _LEAST_SQUARES

    if excess(most := np.log(_MOST_FACTOR)) <= 0:
        return 0.0
    return float(np.expm1(optimize.brentq(excess, 0, most)))
