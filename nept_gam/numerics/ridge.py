"""The best λ of a ridge regression, min ‖y − Fθ‖² + λ‖θ‖², by its marginal likelihood.

Once F has been reduced, each λ costs time in proportion to its width. So a whole grid is tried,
which a second minimum cannot mislead.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import lapack

from nept_gam.numerics.marginal import marginal_cost

RidgeTerms: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a vector of λ to a sum of squares and log|I + F'F / λ| for each."""

_ZOOM_POINTS = 11  # over the two steps beside the best λ, so that a zoom is five times finer


class BestRidge(NamedTuple):
    penalty: float
    cost: float
    scale: float


def best_ridge(
    terms: RidgeTerms,
    penalties: np.ndarray,
    rows: float | None,
    least_scale: float = 0.0,
    zooms: int = 0,
) -> BestRidge:
    """The least `marginal_cost` on a geometric grid of λ, and on `zooms` finer ones around it."""
    squares, log_ratios = terms(penalties)
    costs = marginal_cost(squares, log_ratios, rows, least_scale)
    best = int(np.argmin(costs))
    if zooms:
        near = np.log(penalties[max(best - 1, 0) : best + 2])
        finer = np.exp(np.linspace(near[0], near[-1], _ZOOM_POINTS))
        return best_ridge(terms, finer, rows, least_scale, zooms - 1)
    scale = 1.0 if rows is None else max(float(squares[best]) / rows, least_scale)
    return BestRidge(float(penalties[best]), float(costs[best]), scale)


def vertex(below: float, at: float, above: float) -> float:
    """Where the parabola through these values at −1, 0 and 1 is least, within that range."""
    return float(np.clip((below - above) / max(2 * (below + above - 2 * at), 1e-12), -1, 1))


def spectral_terms(strengths: np.ndarray, signal: np.ndarray, rest: float) -> RidgeTerms:
    """The terms rest + Σ z² λ / (λ + d) and Σ log(1 + d / λ).

    The `strengths` d are the eigenvalues of FF', and the `signal` z is y along its eigenvectors.
    """

    def terms(penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shrinkage = penalties[:, None] / (penalties[:, None] + strengths)
        return rest + shrinkage @ signal**2, -np.log(shrinkage).sum(axis=1)

    return terms


def tridiagonal_terms(matrix: np.ndarray, vector: np.ndarray) -> RidgeTerms:
    """The terms v'(M + λI)⁻¹v and log|I + M / λ|, where M is F'F or FF'.

    Householder reduction of M bordered by v turns v into a multiple of the first unit vector, and
    costs a quarter of an eigendecomposition.
    """
    size = len(vector)
    bordered = np.zeros((size + 1, size + 1), order="F")
    bordered[1:, 0], bordered[1:, 1:] = vector, matrix.T
    _, diagonal, beside, *_ = lapack.dsytrd(bordered, lower=1, lwork=32 * (size + 1), overwrite_a=1)
    # Reversed, so that the last pivot is the one for v. A leading 0 row keeps size 1 regular.
    diagonal, lengths = np.append(0, diagonal[:0:-1]), np.append(0, beside[:0:-1])

    def terms(penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pivots = np.array([lapack.dpttrf(diagonal + each, lengths)[0] for each in penalties])
        return beside[0] ** 2 / pivots[:, -1], np.log(pivots / penalties[:, None]).sum(axis=1)

    return terms
