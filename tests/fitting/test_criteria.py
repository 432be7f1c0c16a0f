"""The smoothing criteria against their definitions, and their slopes against differences."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nept_gam
from nept_gam import families
from nept_gam.design.gram import Gram
from nept_gam.fitting.criteria import Criterion
from nept_gam.fitting.smoother import Smoother
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.solvers.system import Solver

ROWS, SIZE, FREE = 60, 12, 2
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((ROWS, SIZE)), RNG.standard_normal(ROWS)
Y += X @ RNG.standard_normal(SIZE)
# Two penalties overlap, as a tensor's do, and one has a given λ.
DIAGONALS = RNG.random((4, SIZE)) * np.array(
    [
        [first <= j < last for j in range(SIZE)]
        for first, last in [(2, 7), (4, 9), (9, 11), (11, 12)]
    ]
)
RHO = np.array([0.5, 2.0, -1.0])


def criterion(method, scale_known, tilt=None, gamma=1.0):
    centre = np.linspace(-1, 1, SIZE)
    gram, residuals = Gram.dense(X.T @ X), Y - X @ centre
    working = WorkingModel(centre, gram, X.T @ residuals, residuals @ residuals, ROWS)
    penalty = Penalty(DIAGONALS, np.array([np.nan, np.nan, np.nan, 3.0]))
    rows = None if scale_known else ROWS - FREE * (method == "reml")
    system = Solver().system(gram)
    return Criterion(method, working, penalty, system, ROWS, rows, 0, tilt, gamma=gamma)


@pytest.mark.parametrize(("tilt", "gamma"), [(None, 1.0), (np.cos(np.arange(SIZE)), 1.4)])
@pytest.mark.parametrize("scale_known", [False, True])
@pytest.mark.parametrize("method", ["reml", "ml", "gcv"])
def test_slopes_match_finite_differences(method, scale_known, tilt, gamma):
    at = criterion(method, scale_known, tilt, gamma).at
    pairs = [(at(RHO + step), at(RHO - step)) for step in 1e-5 * np.eye(len(RHO))]

    def differences(figure):
        return np.array([(figure(up) - figure(down)) / 2e-5 for up, down in pairs])

    gradient, hessian = at(RHO).slopes
    np.testing.assert_allclose(gradient, differences(lambda p: p.value), 1e-6, 1e-7)
    np.testing.assert_allclose(hessian, differences(lambda p: p.slopes.gradient), 1e-6, 1e-7)
    np.testing.assert_allclose(at(RHO).beta_slopes.T, differences(lambda p: p.beta), 1e-6, 1e-9)


def marginal_score(method, scale_known, rho):
    """Minus the log density of y, or of its contrasts, as a linear mixed model."""
    random = X[:, FREE:] / np.sqrt((np.r_[np.exp(rho), 3] @ DIAGONALS)[FREE:])
    covariance, y = np.eye(ROWS) + random @ random.T, Y
    if method == "reml":
        contrasts = np.linalg.svd(X[:, :FREE])[0][:, FREE:]
        covariance, y = contrasts.T @ covariance @ contrasts, contrasts.T @ y
    else:
        weighted = np.linalg.solve(covariance, X[:, :FREE]).T
        y = y - X[:, :FREE] @ np.linalg.solve(weighted @ X[:, :FREE], weighted @ y)
    scale = 1 if scale_known else y @ np.linalg.solve(covariance, y) / len(y)
    return -stats.multivariate_normal(cov=scale * covariance).logpdf(y)


@pytest.mark.parametrize("scale_known", [False, True])
@pytest.mark.parametrize("method", ["reml", "ml"])
def test_the_criterion_is_the_marginal_likelihood(method, scale_known):
    at, other = criterion(method, scale_known).at, np.array([-2.0, 4.0, 3.0])
    expected = marginal_score(method, scale_known, other) - marginal_score(method, scale_known, RHO)
    assert at(other).value - at(RHO).value == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize("method", ["reml", "ml", "gcv"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", families.Poisson(link="sqrt")])
def test_no_nearby_lambda_scores_better(family, method):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.random(120)})
    data["y"] = rng.poisson(np.exp(1 + np.sin(7 * data.x)))

    def fit(option):
        return nept_gam.fit(f"y ~ s(x, k=10{option})", data, family=family, method=method)

    best = fit("")
    down, same, up = (
        fit(f", sp={best.sp.iloc[0] * np.exp(step)}").statistics.criterion
        for step in (-0.1, 0, 0.1)
    )
    # The parabola through the three has its minimum at the chosen λ.
    assert down + up > 2 * same
    assert abs(0.1 * (up - down) / (2 * (down + up - 2 * same))) < 0.02


def test_a_search_that_starts_below_its_bounds_still_converges():
    """A better basin can lie there."""

    def search(low, start):
        return Smoother(low, np.full(3, 20.0), None, 50, False, False)(criterion("reml", 0), start)

    best = search(np.full(3, -20.0), RHO).point
    found = search(best.rho + 3, best.rho - 0.5)
    assert found.converged and found.point.value == pytest.approx(best.value, abs=1e-4)
