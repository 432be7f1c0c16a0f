"""Quantile fits against qgam, finite differences, a general optimiser and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nept_gam
from nept_gam import NeptGamWarning
from nept_gam.backends import HOST
from nept_gam.data.keys import SPREAD
from nept_gam.families import Quantile
from nept_gam.families.deviation import HalfNormal
from nept_gam.fitting.damping import StepLimits
from tests.benchmarks.spread import over_qgam, pinball, quantile
from tests.spread import cases

FORMULA = "y ~ s(x, k=8) + s(z, k=5)"


@pytest.fixture(scope="module")
def data():
    return cases.simulated(600, "widening")


@pytest.fixture(scope="module")
def splits():
    return cases.quantile_cases()


@pytest.mark.filterwarnings("ignore:Extrapolating", "ignore:Only")
@pytest.mark.parametrize("name", cases.stored()["pinball"])
def test_held_out_loss_is_within_two_percent_of_qgam(splits, name):
    assert max(over_qgam(name, *splits[name])) < 1.02


SPREADS = {SPREAD: np.linspace(0.5, 2, 50)}
LOSSES = [Quantile(tau, bandwidth=0.4, shift=-0.2, learning_rate=3) for tau in (0.01, 0.5, 0.9)]


@pytest.mark.parametrize("family", [HalfNormal(), *(loss.on(SPREADS) for loss in LOSSES)])
def test_derivatives(family):
    y, eta, w = np.random.default_rng(0).uniform(0.1, 3, (3, 50))

    def slope(function):
        return (function(eta + 1e-6) - function(eta - 1e-6)) / 2e-6

    def working(eta):
        return family.working(y, eta, w, HOST, True)

    deviance, score, weight = working(eta)
    assert_allclose(deviance, family.deviance(y, eta, w, HOST))
    assert deviance.min() >= 0
    for analytic, integral in [
        (score, lambda eta: family.loglik(y, eta, w, 1.0, HOST)),
        (weight, lambda eta: -working(eta)[1]),
        (family.weight_slope(y, eta, w, HOST), lambda eta: working(eta)[2]),
    ]:
        assert_allclose(analytic, slope(integral), rtol=1e-6, atol=1e-6)


def test_half_normal_is_scipys():
    family, y, ones = HalfNormal(), np.linspace(0.1, 4, 9), np.ones(9)
    law = stats.halfnorm(scale=1.5)
    assert_allclose(family.loglik(y, np.log(1.5), ones, 1.0, HOST), law.logpdf(y))
    assert_allclose(family.cdf(y, 1.5, ones, 1.0)[0], law.cdf(y))
    assert_allclose(family.quantile(0.3, 1.5, ones, 1.0), law.ppf(0.3))
    assert_allclose(family.variance(1.5, HOST), law.var())


def test_a_narrow_bandwidth_gives_the_pinball_loss():
    residuals, family = np.linspace(-3, 3, 8), Quantile(0.8, bandwidth=1e-9)
    found = family.deviance(residuals, 0.0, 1.0, HOST).mean() / 2
    assert found == pytest.approx(pinball(residuals, 0.8))


def test_the_fit_minimises_its_penalised_loss(data):
    weights = np.resize([1.0, 4.0], len(data))
    model = nept_gam.fit(FORMULA, data, family=Quantile(0.8), weights=weights)
    family, spreads = model.family, model._training.columns[SPREAD]
    X, penalty = model.predict(data, "lpmatrix").to_numpy(), model._fitted.posterior.penalty
    root, beta = np.linalg.cholesky(model.cov_params()), model.params.to_numpy()

    def loss(errors):
        moved = beta + root @ errors
        z = (data.y.to_numpy() - X @ moved) / spreads - family.shift
        smoothed = -0.2 * z + family.bandwidth * np.logaddexp(0, z / family.bandwidth)
        return family.learning_rate * weights @ smoothed + moved @ (penalty * moved) / 2

    assert np.abs(optimize.minimize(loss, np.zeros(len(beta))).x).max() < 0.01


@pytest.mark.parametrize(
    ("noise", "tau", "count"),
    [("skewed", 0.25, 1000), ("heavy", 0.5, 500), ("widening", 0.9, 1000), ("normal", 0.995, 6000)],
)
def test_bands_cover_and_the_share_below_is_tau(noise, tau, count):
    found = pd.DataFrame(quantile(count, noise, tau, seed) for seed in range(10)).mean()
    assert found.converged == 1
    assert 0.9 < found.band < 0.995
    assert abs(found.below - tau) < 3 * np.sqrt(tau * (1 - tau) / (10 * count))


def test_a_constant_is_the_weighted_sample_quantile_with_its_known_error():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=20_000)
    model = nept_gam.fit("y ~ 1", {"y": y}, family=Quantile(0.9))
    error = np.sqrt(0.09 / len(y)) / 0.1
    assert model.params.iloc[0] == pytest.approx(np.quantile(y, 0.9), abs=0.3 * error)
    assert model.bse.iloc[0] == pytest.approx(error, rel=0.15)
    weights = np.where(y > 1, 3.0, 0.01)
    model = nept_gam.fit("y ~ 1", {"y": y}, family=Quantile(0.3), weights=weights)
    expected = np.quantile(y, 0.3, weights=weights, method="inverted_cdf")
    assert model.params.iloc[0] == pytest.approx(expected, abs=0.01)


def test_units_order_offset_and_reflection(data):
    model = nept_gam.fit(FORMULA, data, family=Quantile(0.8))
    rows = data.assign(y=1e9 * (data.x**2 - data.y + 50), o=1e9 * data.x**2, w=1e3)[::-1]
    other = nept_gam.fit(f"{FORMULA} + offset(o)", rows, family=Quantile(0.2), weights="w")
    mirrored = data.x**2 + 50 - other.predict(rows[::-1]) / 1e9
    assert_allclose(mirrored, model.predict(data), atol=1e-4)
    assert_allclose(other.edf, model.edf, atol=1e-3)


@pytest.mark.parametrize("wild", [1e4, 1e36])
def test_how_far_out_a_response_lies_does_not_matter(data, wild):
    top = (data.y - data.mu).nlargest(12).index
    clean = nept_gam.fit("y ~ s(x) + s(z)", data, family=Quantile(0.7)).get_prediction(data)
    rows = data.assign(y=data.y.mask(data.index.isin(top), wild))
    model = nept_gam.fit("y ~ s(x) + s(z)", rows, family=Quantile(0.7))
    assert np.mean(abs(model.predict(data) - clean.predicted_mean) / clean.se_mean) < 0.4


def test_noiseless_rows_do_not_narrow_the_bands_of_the_others():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    sun = np.maximum(np.sin(6 * x), 0)
    rows = pd.DataFrame({"x": x, "y": sun * (1 + 0.2 * rng.standard_normal(2000))})
    found = nept_gam.fit("y ~ s(x)", rows, family=Quantile(0.5)).get_prediction(rows)
    assert np.mean((abs(found.predicted_mean - sun) < 2 * found.se_mean)[sun > 0.3]) > 0.75
    assert found.predicted_mean[x > 0.6].abs().max() < 0.01


@pytest.mark.parametrize("y", [0.0, 3.0, 2 * np.arange(50.0) + 1])
def test_exact_responses(y):
    rows = pd.DataFrame({"x": np.arange(50.0), "y": y})
    model = nept_gam.fit("y ~ s(x)", rows, family=Quantile(0.7))
    assert_allclose(model.predict(rows), rows.y, atol=1e-6)
    assert "nan" not in str(model.summary())


@pytest.mark.parametrize("terms", ["wav(x) + s(z)", "nn(x, z, width=32) + s(x)"])
def test_adaptive_effects(terms):
    rows = cases.simulated(1500, "widening")
    model = nept_gam.fit(f"y ~ {terms}", rows, family=Quantile(0.8))
    assert np.std(model.predict(rows) - rows.mu - rows.sd * stats.norm.ppf(0.8)) < 0.25


def test_a_wide_random_effect_keeps_the_share_of_new_rows():
    rng, groups = np.random.default_rng(0), np.arange(12_000) % 1200
    rows = cases.simulated(12_000, "normal").assign(g=groups)
    rows["y"] += rng.standard_normal(1200)[groups]
    model = nept_gam.fit(f'{FORMULA} + s(g, bs="re")', rows[:6000], family=Quantile(0.75))
    assert not model._fitted.posterior.unscaled.holds(slice(None))
    assert np.mean((rows.y <= model.predict(rows))[6000:]) == pytest.approx(0.75, abs=0.03)


def test_small_groups_at_an_outer_level_settle():
    rng, groups = np.random.default_rng(0), np.arange(1200) % 300
    rows = cases.simulated(1200, "widening").assign(g=groups)
    rows["y"] += rng.standard_normal(300)[groups] / 2
    model = nept_gam.fit(f'{FORMULA} + s(g, bs="re")', rows, family=Quantile(0.95))
    assert model.converged
    assert model.statistics.share_below == pytest.approx(0.95, abs=0.02)


def test_the_leash_settles_a_lambda_that_would_swing_outward():
    rho, step_limits = np.zeros(1), StepLimits(np.array([True]))
    for _ in range(12):
        preferred = 4.3 - 3 * (rho - 4.3)
        moved = preferred.clip(*step_limits.bounds(rho, np.full(1, -99), np.full(1, 99)))
        step_limits.note(moved - rho)
        rho = moved
    assert rho[0] == pytest.approx(4.3, abs=0.06)


def test_scale_formula_brings_in_a_column_that_only_the_spread_follows():
    rows = cases.simulated(3000, "widening").assign(y=lambda t: t.y - t.mu + t.z)
    plain, told = (
        nept_gam.fit("y ~ z", rows, family=Quantile(0.5), scale_formula=text)
        for text in (None, "~ s(x)")
    )
    assert told.scale_model is None
    assert np.corrcoef(told._training.columns[SPREAD], rows.sd)[0, 1] > 0.95
    assert told.bse["z"] < 0.9 * plain.bse["z"]


def test_too_few_rows_in_the_tail(data):
    with pytest.warns(NeptGamWarning, match="Only 0.6 of the 600 rows .* beyond the 0.999"):
        model = nept_gam.fit(FORMULA, data, family=Quantile(0.999))
    assert np.mean(data.y <= model.predict(data)) > 0.99
