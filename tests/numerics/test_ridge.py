"""Both reductions of a ridge regression against dense algebra, and the search for its λ."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.ridge import best_ridge, spectral_terms, tridiagonal_terms

RNG = np.random.default_rng(0)
F = RNG.standard_normal((40, 6))
Y = F @ RNG.standard_normal(6) + RNG.standard_normal(40)
GRID = np.geomspace(1e-6, 1e6, 13)


def dense_terms(penalties):
    covariances = np.eye(40) + F @ F.T / penalties[:, None, None]
    return np.linalg.solve(covariances, Y[:, None])[..., 0] @ Y, np.linalg.slogdet(covariances)[1]


def test_spectral_terms():
    vectors, values, _ = np.linalg.svd(F, full_matrices=False)
    signal = Y @ vectors
    found = spectral_terms(values**2, signal, Y @ Y - signal @ signal)(GRID)
    np.testing.assert_allclose(found, dense_terms(GRID), rtol=1e-6)


def test_tridiagonal_terms():
    explained, log_ratios = tridiagonal_terms(F.T @ F, Y @ F)(GRID)
    np.testing.assert_allclose([Y @ Y - explained, log_ratios], dense_terms(GRID), rtol=1e-6)


@pytest.mark.parametrize(("rows", "least_scale"), [(None, 0), (40, 0), (40, 5)])
def test_zooming_finds_the_minimum(rows, least_scale):
    def cost(log):
        return marginal_cost(*dense_terms(np.exp([log])), rows, least_scale)[0]

    expected = minimize_scalar(cost, bounds=(-10, 10))
    found = best_ridge(dense_terms, GRID, rows, least_scale, zooms=5)
    assert np.log(found.penalty) == pytest.approx(expected.x, abs=1e-3)
    assert found.cost == pytest.approx(expected.fun)
    assert found.scale >= least_scale
