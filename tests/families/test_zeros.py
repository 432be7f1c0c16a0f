"""The zero-inflated and hurdle distributions, against SciPy, sums and differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from nept_gam import families
from nept_gam.backends import HOST

FAMILIES = [
    families.ZeroInflatedPoisson(),
    families.ZeroInflatedNegativeBinomial(),
    families.HurdlePoisson(),
    families.HurdlePoisson("logit"),
]
each_family = pytest.mark.parametrize("family", FAMILIES, ids=repr)
COUNTS = np.arange(600.0)


def chances(family, y, mu):
    plain = stats.nbinom(mu[2], mu[2] / (mu[2] + mu[0])) if len(mu) > 2 else stats.poisson(mu[0])
    if "nonzero" in family.predictors:
        return np.where(y == 0, 1 - mu[1], mu[1] * plain.pmf(y) / plain.sf(0))
    return mu[1] * (y == 0) + (1 - mu[1]) * plain.pmf(y)


def rows(family, count=50):
    rng = np.random.default_rng(0)
    eta = (
        rng.uniform(-1, 2, (len(family.predictors), count)) - np.eye(len(family.predictors))[:, [1]]
    )
    mu, w = family.nearest_mean(eta), rng.uniform(0.5, 2, count)
    return family.sample(mu, w, 1.0, rng), eta, mu, w


@each_family
def test_the_density_the_moments_and_the_cdf(family):
    y, eta, mu, w = rows(family)
    assert 5 < (y == 0).sum() < 45
    assert_allclose(family.loglik(y, eta, w, 1.0, HOST), w * np.log(chances(family, y, mu)), 1e-9)
    table = chances(family, COUNTS[:, None], mu)
    assert_allclose(family.outcomes(mu)[0], mean := COUNTS @ table)
    assert_allclose(family.weighted_variance(mu, w), (COUNTS**2 @ table - mean**2) / w)
    below = [(table * (COUNTS[:, None] < y + step)).sum(axis=0) for step in (0, 1)]
    assert_allclose(family.cdf(y, mu, w, 1.0), below, atol=1e-12)
    for p in (0.02, 0.5, 0.999):
        assert_allclose(family.quantile(p, mu, w, 1.0), (table.cumsum(axis=0) < p).sum(axis=0))


@each_family
def test_three_derivatives(family):
    y, eta, _, w = rows(family)
    _, score, weights = family.working(y, eta, w, HOST, True)
    slopes = family.weight_slope(y, eta, w, HOST)
    for k, step in enumerate(1e-5 * np.eye(len(eta))[:, :, None]):
        up, down = (family.working(y, eta + move, w, HOST, True) for move in (step, -step))
        changes = [(a - b) / 2e-5 for a, b in zip(up, down, strict=True)]
        for change, exact in zip(changes, (-2 * score[k], -weights[k], slopes[k]), strict=True):
            assert_allclose(change, exact, 1e-5, 1e-7)


@each_family
def test_the_information_is_the_mean_curvature(family):
    _, eta, mu, _ = rows(family, 6)
    for j, w in enumerate(np.linspace(0.5, 2, 6)):
        arguments = COUNTS, eta[:, [j]].repeat(len(COUNTS), 1), np.full(len(COUNTS), w), HOST
        safe, observed = (family.working(*arguments, each)[2] for each in (False, True))
        table = chances(family, COUNTS, mu[:, j])
        assert_allclose(safe @ table, observed @ table, 1e-6, 1e-10)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(FAMILIES),
    st.lists(st.floats(-25, 25), min_size=3, max_size=3),
    st.sampled_from([0.0, 1.0, 7.0, 1e9]),
)
def test_extremes_are_finite_and_the_information_is_never_negative(family, values, count):
    eta, y, w = np.c_[values][: len(family.predictors)], np.array([count]), np.ones(1)
    for observed in (True, False):
        deviance, score, weights = family.working(y, eta, w, HOST, observed)
        assert np.isfinite([*deviance, *score.flat, *weights.flat]).all() and deviance > -1e-9
    sizes = np.linalg.eigvalsh(weights[..., 0])
    assert sizes[0] > -1e-9 * sizes[-1] - 1e-12
    mu = family.nearest_mean(eta)
    below, at_most = family.cdf(y, mu, w, 1.0)
    assert 0 <= below <= at_most + 1e-12 <= 1 + 1e-12
    assert 0 <= family.quantile(0.1, mu, w, 1.0) <= family.quantile(0.9, mu, w, 1.0) < np.inf
