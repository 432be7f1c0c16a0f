"""Coupled linear predictors, against Newton's method and Laplace's criterion in dense algebra."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from nept_gam.api.arguments import FitOptions
from nept_gam.api.reading import open_data, read_observations
from nept_gam.backends import HOST
from nept_gam.data.keys import RESPONSE
from nept_gam.design.source import InMemory, Source
from nept_gam.families import Family, Gaussian
from nept_gam.fitting.estimation import Terms, estimate
from nept_gam.fitting.joint import fit_jointly
from nept_gam.fitting.solving import Settings
from nept_gam.progress import Progress


@dataclass(frozen=True)
class ThreeClasses(Family):
    """The log odds of classes 1 and 2 against class 0."""

    name = "three_classes"
    links = ("identity",)
    canonical_link = "identity"
    scale_known = couples_predictors = True

    def check_response(self, y, check):
        pass

    def deviance(self, y, eta, w, backend):
        return self.working(y, eta, w, backend, True)[0]

    def working(self, y, eta, w, backend, observed):
        total = np.log1p(np.exp(eta).sum(axis=0))
        p, chosen = np.exp(eta - total), np.array([y == 1, y == 2])
        weights = np.eye(2)[:, :, None] * p - p * p[:, None]
        return 2 * (total - (chosen * eta).sum(axis=0)), chosen - p, weights

    def weight_slope(self, y, eta, w, backend):
        sides = 1e-5 * np.eye(2)[:, :, None]
        up, down = (
            [self.working(y, eta + d, w, backend, True)[2] for d in s] for s in (sides, -sides)
        )
        return (np.array(up) - np.array(down)) / 2e-5


class Parted(Source):
    def __init__(self, columns):
        self.columns, self.count, self.keys = columns, len(columns[RESPONSE]), tuple(columns)

    def fold(self, visit, merge):
        parts = ({key: column[j::3] for key, column in self.columns.items()} for j in range(3))
        return reduce(merge, map(visit, parts))

    def mean(self, key, weights=None):
        return InMemory(self.columns).mean(key, weights)


def table(count=500):
    rng = np.random.default_rng(0)
    x, (a, b) = rng.random(count), rng.integers(40, size=(2, count))
    z = (x + rng.random(count)) / 2
    eta = [
        0 * x,
        np.sin(6 * x) + rng.normal(size=40)[a],
        8 * (z - 0.5) ** 2 + rng.normal(size=40)[b],
    ]
    y = (rng.random(count) > special.softmax(eta, axis=0).cumsum(axis=0)).sum(axis=0)
    return pd.DataFrame({"x": x, "z": z, "a": a, "b": b, "y": y})


def joint(first, second, source=InMemory, solver="auto"):
    options = FitOptions(
        Gaussian(), None, None, "reml", False, "raise", solver, "cpu", (second,), None
    )
    timer = Progress(False)
    observed = read_observations(first, open_data(table(), options, timer), options, HOST)
    rows, settings = observed.rows, Settings(Gaussian(), "reml", False, solver, HOST, timer)
    starts = [estimate(Terms.learn(each, rows), rows, settings) for each in observed.formulas]
    found = fit_jointly(starts, ThreeClasses(), source(rows.columns), settings)
    blocks = [each.design.dense(each.design.to_raw, rows.columns, rows.count) for each in starts]
    X = np.array([found.design.placed(block, k) for k, block in enumerate(blocks)])
    return found, X, rows.columns[RESPONSE]


def dense_fit(X, y, penalty, beta):
    """The coefficients, and Laplace's criterion. X is (predictors, rows, coefficients)."""
    for _ in range(8):
        deviance, score, weights = ThreeClasses().working(y, X @ beta, None, None, True)
        H = np.diag(penalty) + sum((X[j].T * weights[j, k]) @ X[k] for j in (0, 1) for k in (0, 1))
        beta = beta + np.linalg.solve(H, np.einsum("knp,kn->p", X, score) - penalty * beta)
    ratio = np.linalg.slogdet(H)[1] - np.log(penalty[penalty > 0]).sum()
    return beta, H, (deviance.sum() + beta @ (penalty * beta) + ratio) / 2


MODELS = {
    "dense": ("y ~ s(x, k=7) + z", "~ s(z, k=6) + s(x, k=5)", "auto", 2e-3),
    "the same groups": ("y ~ s(x, k=7) + s(a, bs='re')", "~ z + s(a, bs='re')", "auto", 2e-3),
    "crossed groups": ("y ~ s(x, k=7) + s(a, bs='re')", "~ z + s(b, bs='re')", "cg", 0.05),
}


@pytest.mark.usefixtures("wide_from_30_columns")
@pytest.mark.parametrize("source", [InMemory, Parted])
@pytest.mark.parametrize(("first", "second", "solver", "within"), MODELS.values(), ids=MODELS)
def test_all_the_smoothing_parameters_minimise_one_criterion(first, second, solver, within, source):
    found, X, y = joint(first, second, source, solver)
    optimum, point = found.optimum, found.optimum.point
    assert optimum.converged and point.factor.is_stochastic == (solver == "cg")
    beta, H, value = dense_fit(X, y, point.diagonal, optimum.beta)
    assert (beta - optimum.beta) @ H @ (beta - optimum.beta) < 1e-4
    diagonals = point.criterion.penalty.free_diagonals
    bounds = [(rho - 1, rho + 1) for rho in point.rho]
    best = optimize.minimize(
        lambda rho: dense_fit(X, y, np.exp(rho) @ diagonals, beta)[2],
        point.rho,
        bounds=bounds,
        options={"maxiter": 4},
    )
    assert value - best.fun < within


def test_a_pass_gives_each_rows_covariance_between_the_predictors():
    found, X, _ = joint(*MODELS["dense"][:2])
    inverse = found.optimum.point.factor.inverse
    values, covariances = found.likelihood.matrix.evaluate(found.optimum.beta, inverse)
    assert_allclose(values, X @ found.optimum.beta, atol=1e-10)
    assert_allclose(
        covariances, np.einsum("jnp,pq,knq->jkn", X, inverse, X, optimize=True), atol=1e-10
    )
