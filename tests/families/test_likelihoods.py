"""Likelihoods against SciPy's distributions, a direct Tweedie sum and stored mgcv fits."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import nept_gam
from nept_gam import families
from nept_gam.backends import HOST
from tests.families.examples import ALL_LINKS, DEFAULT_LINKS, draw, label
from tests.reference.cases import CASES, load, stored


def tweedie_log_density(y, mu, power, scale):
    rate = mu ** (2 - power) / (scale * (2 - power))
    if y == 0:
        return -rate
    j = np.arange(1, 50 + 3 * max(rate, y ** (2 - power) / (scale * (2 - power))))
    size = scale * (power - 1) * mu ** (power - 1)
    amounts = stats.gamma.logpdf(y, j * (2 - power) / (power - 1), scale=size)
    return special.logsumexp(stats.poisson.logpmf(j, rate) + amounts)


DENSITIES = {
    "gaussian": lambda f, y, mu, w, s: stats.norm.logpdf(y, mu, np.sqrt(s / w)),
    "binomial": lambda f, y, mu, w, s: stats.binom.logpmf(np.rint(y * w), w, mu),
    "poisson": lambda f, y, mu, w, s: w * stats.poisson.logpmf(y, mu),
    "gamma": lambda f, y, mu, w, s: stats.gamma.logpdf(y, w / s, scale=mu * s / w),
    "inverse_gaussian": lambda f, y, mu, w, s: stats.invgauss.logpdf(y, mu * s / w, scale=w / s),
    "negative_binomial": lambda f, y, mu, w, s: (
        w * stats.nbinom.logpmf(y, f.theta, f.theta / (f.theta + mu))
    ),
    "tweedie": lambda f, y, mu, w, s: np.vectorize(tweedie_log_density)(y, mu, f.power, s / w),
    "beta": lambda f, y, mu, w, s: stats.beta.logpdf(
        y, mu * w * f.precision, (1 - mu) * w * f.precision
    ),
    "student_t": lambda f, y, mu, w, s: stats.t.logpdf(y, f.df, mu, f.sigma / w**0.5),
}


@pytest.mark.parametrize("family", [f for f in ALL_LINKS if f.has_likelihood], ids=label)
def test_loglik_is_the_log_density(family):
    y, eta, w, scale = draw(family, n=25)
    expected = DENSITIES[family.name](family, y, family.link.inverse(eta, HOST), w, scale)
    assert_allclose(family.loglik(y, eta, w, scale, HOST), expected, rtol=1e-9, atol=1e-9)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.floats(1.01, 1.99), st.floats(-12, 6), st.floats(-3, 3))
def test_tweedie_series_over_its_range(power, log_y, log_scale):
    y, scale = np.exp([log_y]), np.exp(log_scale)
    found = families.Tweedie(power).loglik(y, np.log(y), np.ones(1), scale, HOST)
    assert_allclose(found, tweedie_log_density(y[0], y[0], power, scale), rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize("free", [-12.0, 0.0, 12.0])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_tweedie_is_finite_everywhere(free, scale):
    y, w = np.array([0, 1e-200, 1e-12, 1, 100, 1e15]), np.ones(6)
    family = families.Tweedie().with_parameters([free])
    for part in family.likelihood_derivatives(y, np.log(y + 1), w, scale, HOST):
        assert np.isfinite(part).all()


@pytest.mark.parametrize("theta", [1e8, 1e12, 1e15])
def test_negative_binomial_reaches_the_poisson_limit(theta):
    y, eta, w, _ = draw(families.Poisson())
    family = families.NegativeBinomial().with_parameters([np.log(theta)])
    excess = w * ((y - np.exp(eta)) ** 2 - y) / (2 * theta)
    limit = families.Poisson().loglik(y, eta, w, 1.0, HOST)
    assert_allclose(family.loglik(y, eta, w, 1.0, HOST), limit + excess, atol=1e-12, rtol=0)
    gradient = family.likelihood_derivatives(y, eta, w, 1.0, HOST)[1]
    assert_allclose(gradient, -excess.sum(), atol=1e-12)


@pytest.mark.parametrize("family", [families.Poisson(), families.NegativeBinomial(1e20)], ids=label)
def test_deviance_of_huge_counts(family):
    y, eta = np.array([1e9 + 30_000]), np.log([1e9])
    count, mu = Decimal(y[0]), Decimal(np.exp(eta)[0])
    exact = 2 * (count * (count / mu).ln() - count + mu)
    assert_allclose(family.deviance(y, eta, np.ones(1), HOST), float(exact), rtol=1e-9)


@pytest.mark.parametrize("precision", [0.001, 0.1, 5, 1e4])
@pytest.mark.parametrize("y", [1e-12, 0.03, 0.6, 1 - 1e-9])
def test_beta_deviance_is_measured_from_the_best_mean(y, precision):
    def loss(eta):
        return -2 * stats.beta.logpdf(y, *(precision * special.expit([eta, -eta])))

    best = optimize.minimize_scalar(loss, bounds=(-20, 20), options={"xatol": 1e-9}).fun
    found = families.Beta(precision).deviance(np.array([y]), np.array([0.4]), np.ones(1), HOST)
    assert_allclose(found, loss(0.4) - best, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_binomial_at_extreme_eta(link):
    family = families.Binomial(link=link)
    eta, y = np.tile([-1e4, -50, -0.0, 0.0, 50, 1e4], 2), np.repeat([0.0, 1.0], 6)
    w = np.ones(12)
    deviance, score, weight = family.working(y, eta, w, HOST, observed=True)
    assert np.isfinite([deviance, score, weight, family.weight_slope(y, eta, w, HOST)]).all()
    assert (np.diff(deviance[:6]) >= 0).all()
    assert (np.diff(deviance[6:]) <= 0).all()
    assert (score * (y - 0.5) >= 0).all()


@pytest.mark.parametrize("family", ALL_LINKS, ids=label)
def test_start_is_valid_and_a_bad_eta_is_not(family):
    y, _, w, _ = draw(family)
    eta = family.start(y, w, np.average(y, weights=w), HOST)
    assert np.isfinite(family.working(y, eta, w, HOST, observed=True)).all()
    restricted = family.link.needs_positive_eta or (
        family.mean_range[0] > 0 and family.link.name in ("identity", "inverse")
    )
    with np.errstate(all="ignore"):
        deviance = family.deviance(y, np.full_like(y, -1 if restricted else np.nan), w, HOST)
    assert not np.isfinite(deviance).any()


@pytest.mark.parametrize("family", DEFAULT_LINKS, ids=label)
def test_rows_of_weight_zero_add_nothing(family):
    y, eta, w, scale = draw(family)
    w[::2] = 0
    assert not family.loglik(y, eta, w, scale, HOST)[::2].any()
    assert not np.array(family.working(y, eta, w, HOST, observed=True))[:, ::2].any()


WHOLE_FITS = [
    "air_weights",
    "air_gamma_weights",
    "air_inverse_gaussian_weights",
    "air_student_t",
    "menarche_proportion",
    "quine_parametric",
    "quine_negative_binomial",
    "quine_tweedie",
    "swiss_beta",
]


@pytest.mark.parametrize("case", [c for c in CASES if c.name in WHOLE_FITS], ids=lambda c: c.name)
def test_deviance_and_loglik_at_mgcvs_fit(case):
    frame, fit = load(case), stored(case)
    family = families.resolve_family(case.arguments["family"])
    if values := fit["family_parameters"]:
        family = replace(family, **dict(zip(family.estimated, values, strict=True)))
    y, eta = frame[case.formula.split()[0]].to_numpy(float), np.array(fit["eta"])
    w = (
        frame[case.arguments["weights"]].to_numpy(float)
        if "weights" in case.arguments
        else 1 + 0 * y
    )
    scale = 1.0 if family.scale_known else fit["reml_scale"]
    if family.name == "gaussian":
        scale = fit["deviance"] / len(y)
    assert_allclose(family.deviance(y, eta, w, HOST).sum(), fit["deviance"], rtol=1e-5)
    loglik = fit["loglik"]
    if family.name == "inverse_gaussian":
        # mgcv's figure has the sum of the weights where the density has deviance / scale.
        loglik += (w.sum() - fit["deviance"] / scale) / 2
    # In these families' log-likelihood, though not in their fit, mgcv takes weights as repeats.
    copies = w if family.name in ("gamma", "inverse_gaussian") else np.ones(len(w))
    assert_allclose(copies @ family.loglik(y, eta, w / copies, scale, HOST), loglik, rtol=1e-5)


@pytest.mark.parametrize("name", ["poisson", "gamma"])
def test_the_null_deviance_is_found_from_a_far_start(name):
    rng = np.random.default_rng(0)
    exposure, family = np.exp(4 * rng.normal(size=1000)), families.resolve_family(name)
    y = family.sample(2 * exposure, np.ones(1000), 1.0, rng)
    data = {"y": y, "e": exposure, "x": rng.random(1000)}
    model = nept_gam.fit("y ~ x + offset(log(e))", data, family=family)
    rate = y.sum() / exposure.sum() if name == "poisson" else np.mean(y / exposure)
    least = family.deviance(y, np.log(rate * exposure), np.ones(1000), HOST).sum()
    assert model.statistics.null_deviance == pytest.approx(least, rel=1e-9)
