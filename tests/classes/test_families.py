"""The arithmetic of the families of classes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from nept_gam.backends import HOST
from nept_gam.families import Multinomial, Ordinal

LEVELS = tuple("abcd")
ORDINAL = [Ordinal(link=link, levels=LEVELS, cuts=(0.7, 1.9)) for link in Ordinal.links]
PLAIN, ALIKE = (Multinomial(levels=LEVELS, is_alike=is_alike) for is_alike in (False, True))


@pytest.mark.parametrize(
    "family", [*ORDINAL, *(f.over_thresholds() for f in ORDINAL), PLAIN, ALIKE.over_contrasts()]
)
def test_derivatives_are_those_of_the_deviance(family):
    rng, count = np.random.default_rng(0), len(family.predictors)
    y, w = np.arange(12.0) % 4, rng.uniform(0.5, 2, 12)
    eta = rng.normal(0, 0.3, (count, 12)) + 2.0 * (np.arange(count) == 2)[:, None]
    forms = rng.normal(size=(count, count, 12))
    forms += forms.transpose(1, 0, 2)
    _, score, weights = family.working(y, eta, w, HOST, True)
    traced = family.traced_slope(y, eta, w, forms, HOST)
    for k, step in enumerate(1e-5 * np.eye(count)[:, :, None]):
        up, down = (family.working(y, eta + move, w, HOST, True) for move in (step, -step))
        slopes = [(a - b) / 2e-5 for a, b in zip(up, down, strict=True)]
        assert_allclose(score[k], -slopes[0] / 2, atol=1e-7)
        assert_allclose(weights[k], -slopes[1], atol=1e-7)
        assert_allclose(traced[k], (forms * slopes[2]).sum(axis=(0, 1)), atol=1e-5)


@pytest.mark.parametrize("observed", [False, True])
def test_one_class_at_a_time_agrees_with_all_at_once(observed):
    y, w, eta = np.arange(4.0), np.full(4, 1.5), np.random.default_rng(0).normal(size=(3, 4))
    apart = PLAIN.among(y, eta, w, HOST, observed, range(3))
    for own, whole in zip(apart, PLAIN.working(y, eta, w, HOST, True), strict=True):
        assert_allclose(own, whole)


@pytest.mark.parametrize(
    ("family", "noise"), [*zip(ORDINAL, [stats.logistic, stats.norm, stats.gumbel_l], strict=True)]
)
def test_ordinal_chances_are_differences_of_the_latent_distribution(family, noise):
    eta = np.linspace(-2, 3, 7)
    below = noise.cdf(np.array([-np.inf, 0, 0.7, 1.9, np.inf])[:, None] - eta)
    assert_allclose(family.outcomes(eta[None]), np.diff(below, axis=0), atol=1e-14)
    assert_allclose(family.cdf(np.full(7, 2.0), eta[None], 1, 1), below[2:4])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from([*ORDINAL, PLAIN]), st.lists(st.floats(-30, 30), min_size=3, max_size=3))
def test_the_likelihood_is_that_of_the_chances_far_into_the_tails(family, values):
    eta, y = np.tile(np.array(values)[: len(family.predictors), None], 4), np.arange(4.0)
    with np.errstate(all="ignore"):
        chances = family.outcomes(eta)[:, 0]
        assert np.isfinite(np.vstack([*family.working(y, eta, y + 1, HOST, True)[:2]])).all()
        loglik = family.loglik(y, eta, np.ones(4), 1.0, HOST)
    assert chances.sum() == pytest.approx(1)
    assert_allclose(np.exp(loglik), chances, rtol=1e-8, atol=1e-300)
