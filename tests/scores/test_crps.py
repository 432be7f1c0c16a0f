"""Each family's CRPS against its definition, ∫ (F(x) − 1{y ≤ x})² dx."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from nept_gam import families
from nept_gam.families import Family
from nept_gam.families.spreads import BetaSpread, NegativeBinomialSpread
from nept_gam.families.tweedie_spread import TweedieSpread

WEIGHTS = np.array([0.5, 1.0, 7.0])


def crps(family, y, mu, w, scale):
    with np.errstate(all="ignore"):
        return family.crps(np.array(y, float), np.array(mu, float), np.array(w, float), scale)


def own_cdf(family, mu, w, scale):
    """One row's, from the family, whose `cdf` is held to SciPy elsewhere."""

    def cdf(x):
        with np.errstate(all="ignore"):
            return family.cdf(x, np.multiply.outer(mu, np.ones(len(x))), w + 0 * x, scale)[1]

    return cdf


def integrated(cdf, y, low, high):
    """By Gauss's rule on each side of y, in panels that narrow toward the ends and toward y."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.r_[0, np.geomspace(1e-12, 0.5, 300)]
    total = 0.0
    for end, step in ((min(low, y), 0), (max(high, y), 1)):
        edges = y + (end - y) * np.r_[half, 1 - half[-2::-1]]
        widths = np.diff(edges)[:, None] / 2
        x = edges[:-1, None] + widths * (nodes + 1)
        total += (abs(widths) * weights).ravel() @ (cdf(x.ravel()) - step) ** 2
    return total


def summed(cdf, y, count):
    """For whole numbers up to `count`, whose F is constant between them."""
    below = np.clip(y - np.arange(count), 0, 1)
    upto = cdf(np.arange(float(count)))
    return below @ upto**2 + (1 - below) @ (1 - upto) ** 2


CONTINUOUS = {
    "gaussian": (families.Gaussian(), [-3, 0.2, 9], [0, 0.3, 1], 2.0, -50, 50),
    "student_t": (families.StudentT(2.5, 1.5), [-3, 0.2, 40], [0, 0.3, 1], 1.0, -1e4, 1e4),
    "gamma": (families.Gamma(), [0.01, 2, 30], [1, 2.5, 4], 1.5, 0, 500),
    "inverse_gaussian": (families.InverseGaussian(), [0.1, 2, 9], [0.3, 2.5, 4], 0.8, 0, 2e3),
    "beta": (families.Beta(3.0), [0.02, 0.5, 0.99], [0.1, 0.6, 0.7], 1.0, 0, 1),
    "tweedie": (families.Tweedie(1.5), [0, 3, 40], [0.2, 2.5, 30], 2.0, 0, 400),
    "tweedie near 1": (families.Tweedie(1.05), [0, 3, 1], [0.2, 2.5, 1.2], 2.0, 0, 30),
    "tweedie near 2": (families.Tweedie(1.95), [0, 3, 40], [0.2, 2.5, 30], 0.5, 0, 400),
    "gaulss": (families.GaussianLocationScale(), [1, 0, 4], [[0, 1, 2], [1, 2, 3]], 1, -50, 50),
    "gammals": (families.GammaLocationScale(), [1, 5, 4], [[1, 2, 3], [1, 0.2, 3]], 1, 0, 500),
    "beta spread": (BetaSpread(), [0.1, 0.5, 0.9], [[0.2, 0.4, 0.5], [2, 9, 30]], 1, 0, 1),
    "tweedie spread": (TweedieSpread(), [0, 1, 5], [[1, 2, 3], [3, 1, 2], [1.3] * 3], 1, 0, 200),
    "gevlss": (
        families.ExtremeValue(),
        [9, 0.5, -9],  # the first and the last are outside the support
        [[0, 1, 2], [1, 2, 3], [-0.4, 0, 0.4]],
        1,
        -50,
        1e4,
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_formulas_equal_the_integral(name):
    family, y, mu, scale, low, high = CONTINUOUS[name]
    cdfs = [own_cdf(family, np.array(mu, float)[..., j], WEIGHTS[j], scale) for j in range(3)]
    expected = [integrated(cdf, own, low, high) for cdf, own in zip(cdfs, y, strict=True)]
    np.testing.assert_allclose(crps(family, y, mu, WEIGHTS, scale), expected, rtol=2e-5)


COUNTS = {
    "poisson": (families.Poisson(), [1e-3, 3.2, 900], 1.0),
    "quasipoisson": (families.QuasiPoisson(), [0.05, 3.2, 900], 9.0),
    "negative_binomial": (families.NegativeBinomial(0.3), [0.05, 3.2, 40], 1.0),
    "its spread": (NegativeBinomialSpread(), [[0.05, 3.2, 400], [0.01, 1e9, 5]], 1.0),
    "inflated": (families.ZeroInflatedPoisson(), [[0.1, 3, 40], [0.9, 0.01, 0.4]], 1.0),
    "inflated and spread": (
        families.ZeroInflatedNegativeBinomial(),
        [[0.1, 3, 40], [0.9, 0.01, 0.4], [0.5, 2, 30]],
        1.0,
    ),
    "hurdle": (families.HurdlePoisson(), [[1e-30, 0.3, 40], [0.6, 0.99, 0.4]], 1.0),
}


@pytest.mark.parametrize("y", [[0, 0, 0], [1, 2, 50], [7, 2.5, 870]])
@pytest.mark.parametrize("name", COUNTS)
def test_counts_equal_the_sum(name, y):
    family, mu, scale = COUNTS[name]
    cdfs = [own_cdf(family, np.array(mu, float)[..., j], WEIGHTS[j], scale) for j in range(3)]
    expected = [summed(cdf, own, 3000) for cdf, own in zip(cdfs, y, strict=True)]
    np.testing.assert_allclose(crps(family, y, mu, WEIGHTS, scale), expected, rtol=5e-5)


def test_counts_with_less_than_poissons_variance_lie_on_a_finer_lattice():
    expected = [summed(stats.poisson(4 * m).cdf, 4 * y, 200) / 4 for y, m in ((0, 1), (2.1, 3))]
    found = crps(families.QuasiPoisson(), [0, 2.1], [1, 3], [1, 1], 0.25)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 500), st.floats(1e-4, 1 - 1e-4), st.floats(0, 1))
def test_shares_of_trials_equal_the_sum(trials, chance, share):
    n, p = np.array([trials, 1, 2]), np.array([chance, 0.47, 0.52])
    hits = np.rint(share * n)
    expected = [summed(stats.binom(*own).cdf, k, 501) for k, *own in zip(hits, n, p, strict=True)]
    found = crps(families.Binomial(), hits / n, p, n, 1.0)
    np.testing.assert_allclose(found * n, expected, rtol=2e-4)


def test_the_rule_for_any_other_family_is_close_in_each_row_and_closer_on_average():
    rng, family = np.random.default_rng(0), families.Gamma()
    mu, ones = rng.uniform(1, 5, 2000), np.ones(2000)
    y = family.sample(mu, ones, 0.5, rng)
    rough, exact = Family.crps(family, y, mu, ones, 0.5), family.crps(y, mu, ones, 0.5)
    np.testing.assert_allclose(rough, exact, rtol=5e-3)
    assert rough.mean() == pytest.approx(exact.mean(), rel=1e-4)
    family, mu = families.SinhArcsinh(), np.array([1, 2, 0.5, 0.7])
    expected = integrated(own_cdf(family, mu, 1.0, 1.0), 3.0, -200, 200)
    assert crps(family, [3], mu[:, None], [1], 1.0) == pytest.approx(expected, rel=5e-3)
