"""The families whose spread or shape has a predictor: their densities, slopes and moments."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from nept_gam import families
from nept_gam.backends import HOST
from nept_gam.families.registry import joint_form

GUMBEL = np.log(2)


def _tweedie(y, mean, scale, power, terms=500):
    rate, shape = mean ** (2 - power) / (scale * (2 - power)), (2 - power) / (power - 1)
    j, size = np.arange(1, terms)[:, None], scale * (power - 1) * mean ** (power - 1)
    parts = stats.poisson.logpmf(j, rate) + stats.gamma.logpdf(y + (y == 0), j * shape, scale=size)
    return np.where(y > 0, special.logsumexp(parts, axis=0), -rate)


def _shash(y, location, scale, skew, tail):
    z = (y - location) / (scale * tail)
    normal = np.sinh(tail * np.arcsinh(z) - skew)
    return stats.norm.logpdf(normal) + np.log(np.hypot(1, normal) / np.hypot(1, z) / scale)


def _spread(family):
    return joint_form(family)


def _gamma(y, mean, scale):
    return stats.gamma.logpdf(y, 1 / scale, scale=mean * scale)


def _counts(y, mean, theta):
    return stats.nbinom.logpmf(y, theta, theta / (theta + mean))


def _beta(y, mean, precision):
    return stats.beta.logpdf(y, mean * precision, (1 - mean) * precision)


def _extreme(y, location, scale, shape):
    return stats.genextreme.logpdf(y, -shape, location, scale)


# Each with the middle and the reach of its η, its log density, and whether weights multiply that.
CASES = {
    "shash": (families.SinhArcsinh(0), [1, 0, 0, 0], [1, 1, 1, 0.5], _shash, True),
    "gevlss": (families.ExtremeValue(), [1, 0, 1.2], [1, 1, 0.9], _extreme, True),
    "gumbel": (families.ExtremeValue(), [1, 0, GUMBEL], [1, 1, 0.01], _extreme, True),
    "gamma": (families.GammaLocationScale(), [1, -1.5], [1, 2], _gamma, False),
    "inverse": (_spread(families.Gamma(link="inverse")), [2, -1], [1, 1], _gamma, False),
    "counts": (_spread(families.NegativeBinomial()), [1, 1], [2, 2], _counts, True),
    "sqrt": (_spread(families.NegativeBinomial(link="sqrt")), [3, 1], [1, 1], _counts, True),
    "beta": (_spread(families.Beta()), [0, 3], [1, 1], _beta, False),
    "probit": (_spread(families.Beta(link="probit")), [0, 3], [0.7, 1], _beta, False),
    "tweedie": (_spread(families.Tweedie()), [1, 0, 1.4], [1, 2, 0], _tweedie, False),
    "given": (_spread(families.Tweedie(1.7, link="identity")), [2, 0], [1, 2], _tweedie, False),
}
each_case = pytest.mark.parametrize("name", CASES)


def rows(name, count=60, copies=1):
    family, middle, reach = CASES[name][:3]
    rng = np.random.default_rng(0)
    eta = (middle + reach * rng.uniform(-1, 1, (count, len(middle)))).T.repeat(copies, axis=1)
    mu, w = family.nearest_mean(eta), rng.uniform(0.5, 2, count).repeat(copies)
    return family, family.sample(mu, w, 1.0, rng), eta, mu, w


@each_case
def test_the_log_density_is_that_of_the_parameters(name):
    family, y, eta, mu, w = rows(name)
    density, is_multiplied = CASES[name][3:]
    wanted = density(y, **family.parameter_values(mu, w, 1.0)) * (w if is_multiplied else 1)
    assert_allclose(family.loglik(y, eta, w, 1.0, HOST), wanted, atol=1e-6)


@each_case
def test_three_derivatives_by_differences(name):
    family, y, eta, _, w = rows(name)
    _, score, weights = family.working(y, eta, w, HOST, True)
    slopes = family.weight_slope(y, eta, w, HOST)
    for k, step in enumerate(1e-4 * np.eye(len(eta))[:, :, None]):
        up, down = (family.working(y, eta + move, w, HOST, True) for move in (step, -step))
        first, second, third = ((a - b) / 2e-4 for a, b in zip(up, down, strict=True))
        assert_allclose(-first / 2, score[k], 1e-4, 1e-5)
        assert_allclose(-second, weights[k], 1e-4, 1e-4)
        assert_allclose(third, slopes[k], 2e-3, 1e-4 * abs(slopes[k]).max())
    assert_allclose(family.deviance(y, eta, w, HOST), family.working(y, eta, w, HOST, False)[0])


@each_case
def test_draws_have_the_moments_the_cdf_and_about_the_information(name):
    family, y, eta, mu, w = rows(name, 4, 20_000)
    w = np.ones(len(w)) if CASES[name][4] else w

    def means(values):
        return values.reshape(*values.shape[:-1], 4, -1).mean(-1)

    z = (y - family.outcomes(mu)[0]) / np.sqrt(family.weighted_variance(mu, w))
    assert_allclose(means(z), 0, atol=0.025)
    assert_allclose(means(z * z), 1, atol=0.15)
    for p in (0.2, 0.9):
        found = family.quantile(p, mu[:, ::20_000], w[::20_000], 1.0)
        below, upto = family.cdf(found, mu[:, ::20_000], w[::20_000], 1.0)
        assert (below < p + 1e-4).all() and (upto > p - 1e-4).all()
        assert_allclose(means(y <= found.repeat(20_000)), upto, atol=0.01)
        assert_allclose(
            family.quantile(np.full(4, p), mu[:, ::20_000], w[::20_000], 1), found, 2e-3
        )
    _, score, expected = family.working(y, eta, w, HOST, False)
    seen, expected = means(score * score[:, None]), means(expected)
    sizes = np.sqrt(np.einsum("kkn->kn", expected))
    assert_allclose((seen - expected) / (sizes * sizes[:, None]), 0, atol=0.4)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.floats(-1e3, 1e3), st.sampled_from([0, 1e-300, 1e-12, -1e-9, 1e-5, -0.9999, 0.4999, -0.3])
)
def test_an_extreme_value_has_no_nan_at_a_shape_of_zero_or_beyond_its_support(y, shape):
    family, mu, one = families.ExtremeValue(), np.array([[0.0], [2.0], [shape]]), np.ones(1)
    with np.errstate(all="ignore"):
        theirs = stats.genextreme(-shape if abs(shape) > 1e-6 else 0, 0, 2)
        assert_allclose(family.cdf(y * one, mu, one, 1.0)[1], theirs.cdf(y), atol=1e-8)
    assert_allclose(family.quantile(0.99, mu, one, 1.0), theirs.ppf(0.99), 1e-6)
    assert_allclose(family.outcomes(mu), theirs.mean(), 1e-6, 1e-7)
    assert_allclose(family.weighted_variance(mu, one), theirs.var(), 1e-3)


def test_counts_become_poisson_as_theta_grows():
    family, y = CASES["counts"][0], np.arange(30.0)
    eta = np.array([np.full(30, 2.0), np.full(30, 40.0)])
    found = family.loglik(y, eta, np.ones(30), 1.0, HOST)
    assert_allclose(found, stats.poisson.logpmf(y, np.exp(2)), atol=1e-9)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.98])
def test_tweedie_density_is_the_plain_familys_at_extreme_scales(power):
    y, plain = np.array([0, 1e-30, 0.99999, 1, 1.00001, 3]), families.Tweedie(power)
    for scale in (1e-9, 0.3, 1e20):
        eta, w = np.array([np.zeros(6), np.full(6, np.log(scale))]), np.ones(6)
        rate = 1 / (scale * (2 - power))
        found = _spread(plain).loglik(y, eta, w, 1.0, HOST) + 1e-10 * rate
        assert_allclose(found, plain.loglik(y, eta[0], w, scale, HOST), 1e-6, 1e-4)
