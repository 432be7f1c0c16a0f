"""Draws, distribution functions and predictive intervals, by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nept_gam import families
from nept_gam.backends import HOST
from tests.families.examples import ALL_LINKS, DEFAULT_LINKS, draw, label

WEIGHTS_ARE_REPEATS = {"poisson", "negative_binomial"}


@pytest.mark.parametrize("scale", [0.5, 4.0])
@pytest.mark.parametrize("family", DEFAULT_LINKS, ids=label)
def test_draws_have_the_stated_moments_and_distribution(family, scale):
    rng, n = np.random.default_rng(0), 100_000
    scale = 1.0 if family.scale_known else scale
    mu, w = np.full(n, 0.6), np.full(n, 1.0 if family.name in WEIGHTS_ARE_REPEATS else 12.0)
    y = family.sample(mu, w, scale, rng)
    variance = scale * family.weighted_variance(mu, w)[0]
    assert abs(y.mean() - 0.6) < 4 * np.sqrt(variance / n)
    assert abs(y.var() - variance) < 4 * np.std((y - 0.6) ** 2) / np.sqrt(n)
    below, upto = family.cdf(y[:10_000], mu[:10_000], w[:10_000], scale)
    assert stats.kstest(rng.uniform(below, upto), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("se", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("family", DEFAULT_LINKS, ids=label)
def test_intervals_reach_their_level(family, se):
    rng, n = np.random.default_rng(0), 50_000
    scale = 1.0 if family.scale_known else 2.0
    # With little probability on any one value, an interval need not be much too wide either.
    smooth_eta = 0.5 if family.mean_range[1] <= 1 else 6.0
    for eta, w, most in [(-2.0, 1.0, 1.0), (1.0, 5.0, 1.0), (smooth_eta, 2000.0, 0.965)]:
        mu = family.link.inverse(rng.normal(eta, se, n), HOST)
        y = family.sample(mu, np.full(n, w), scale, rng)
        low, high = family.predictive_interval(*np.array([[eta], [se], [w]]), scale, 0.05)
        assert 0.945 < np.mean((low <= y) & (y <= high)) <= most


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (families.Gaussian(), lambda mu: stats.norm(np.log(mu))),
        (families.Poisson(), stats.poisson),
        (families.NegativeBinomial(3), lambda mu: stats.nbinom(3, 3 / (3 + mu))),
        (families.Gamma(), lambda mu: stats.gamma(1, scale=mu)),
        (families.InverseGaussian(), stats.invgauss),
        (families.Beta(6), lambda mu: stats.beta(6 * mu / (1 + mu), 6 / (1 + mu))),
        (families.StudentT(4, 2), lambda mu: stats.t(4, np.log(mu), 2)),
    ],
)
def test_intervals_at_a_known_mean_are_quantiles(family, exact):
    mu = np.array([0.3, 2.0, 11.0])
    found = family.predictive_interval(np.log(mu), np.zeros(3), np.ones(3), 1.0, 0.1)
    assert_allclose(found, exact(mu).interval(0.9), rtol=1e-3)


@pytest.mark.parametrize("family", ALL_LINKS, ids=label)
def test_an_interval_does_not_depend_on_its_batch(family):
    _, eta, w, scale = draw(family, n=4)
    eta[0], se = np.nan, np.array([0.1, 0.1, 0.2, 5.0])
    low, high = together = np.array(family.predictive_interval(eta, se, w, scale, 0.05))
    assert np.isnan(together[:, 0]).all()
    assert (low[1:] <= high[1:]).all()
    for part in (slice(2, 3), slice(0, 0)):
        alone = family.predictive_interval(eta[part], se[part], w[part], scale, 0.05)
        assert_array_equal(alone, together[:, part])
