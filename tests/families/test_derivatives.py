"""Every analytic derivative against central differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nept_gam import families
from nept_gam.backends import HOST
from tests.families.examples import ALL_LINKS, DEFAULT_LINKS, draw, label


def difference(function, x, step=1e-6):
    return (function(x + step) - function(x - step)) / (2 * step)


@pytest.mark.parametrize("family", ALL_LINKS, ids=label)
def test_derivatives_in_eta(family):
    y, eta, w, scale = draw(family)
    link = family.link

    def working(eta):
        return family.working(y, eta, w, HOST, observed=True)

    deviance, score, weight = working(eta)
    assert_allclose(link(link.inverse(eta, HOST), HOST), eta, rtol=1e-12)
    assert_allclose(deviance, family.deviance(y, eta, w, HOST), rtol=1e-12)
    for analytic, integral in [
        (link.slope(eta, HOST), lambda eta: link.inverse(eta, HOST)),
        (score, lambda eta: -family.deviance(y, eta, w, HOST) / 2),
        (score / scale, lambda eta: family.loglik(y, eta, w, scale, HOST)),
        (weight, lambda eta: -working(eta)[1]),
        (family.weight_slope(y, eta, w, HOST), lambda eta: working(eta)[2]),
    ]:
        assert_allclose(analytic, difference(integral, eta), rtol=1e-6, atol=1e-6)
    expected = family.working(y, eta, w, HOST, observed=False)[2]
    assert np.allclose(expected, weight) == family.is_canonical


@pytest.mark.parametrize("family", ALL_LINKS, ids=label)
def test_expected_weight_is_the_mean_observed_weight(family):
    _, eta, w, scale = draw(family, n=1)
    eta, w = np.repeat(eta, 20_000), np.repeat(w, 20_000)
    y = family.sample(family.link.inverse(eta, HOST), w, scale, np.random.default_rng(1))
    observed = family.working(y, eta, w, HOST, observed=True)[2]
    expected = family.working(y, eta, w, HOST, observed=False)[2]
    error = 4 * observed.std() / np.sqrt(len(y))
    assert_allclose(observed.mean(), expected[0], atol=error, rtol=1e-12)


@pytest.mark.parametrize("family", DEFAULT_LINKS, ids=label)
def test_variance_slope(family):
    mu = np.linspace(0.1, 0.9, 9)
    numeric = difference(lambda mu: family.variance(mu, HOST), mu)
    assert_allclose(family.variance_slope(mu, HOST), numeric, atol=1e-8)


OTHER_SHAPES = [
    families.Tweedie().with_parameters([-3.5]),
    families.Tweedie().with_parameters([3.5]),
    families.Tweedie(1.3),
    families.Tweedie(size=40.0).with_parameters([0.3]),
    families.NegativeBinomial().with_parameters([6.0]),
    families.NegativeBinomial(2),
    families.StudentT(df=4).with_parameters([0.2]),
    families.StudentT(sigma=0.5).with_parameters([2.0]),
]


@pytest.mark.parametrize("equal_weights", [False, True])
@pytest.mark.parametrize("family", DEFAULT_LINKS + OTHER_SHAPES, ids=label)
def test_derivatives_in_parameters(family, equal_weights):
    y, eta, w, scale = draw(family)
    w = np.full_like(w, 2) if equal_weights else np.append(0.0, w[1:])
    count = len(family.free_parameters)
    point = np.append(family.free_parameters, [] if family.scale_known else np.log(scale))

    copies = 1.0 + np.arange(len(y)) % 3

    def derivatives(point):
        moved = family.with_parameters(point[:count])
        growth = moved.log_weight_unit - family.log_weight_unit
        own = np.exp(point[count:].sum() + growth)
        return moved.likelihood_derivatives(y, eta, w, own, HOST, copies)

    value, gradient, hessian = derivatives(point)
    assert_allclose(value, copies @ family.loglik(y, eta, w, scale, HOST), rtol=1e-11)
    assert gradient.shape == point.shape
    assert hessian.shape == 2 * point.shape
    for j, step in enumerate(1e-4 * np.eye(len(point))):
        above, below = derivatives(point + step), derivatives(point - step)
        assert_allclose(gradient[j], (above[0] - below[0]) / 2e-4, rtol=1e-5, atol=1e-5)
        assert_allclose(hessian[j], (above[1] - below[1]) / 2e-4, rtol=1e-5, atol=1e-5)
