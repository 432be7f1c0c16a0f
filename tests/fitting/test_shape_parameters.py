"""The search for a family's own parameters, on data that make it hard."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import nept_gam
from nept_gam.families import NegativeBinomial, StudentT, Tweedie
from tests.inference import components


@pytest.mark.parametrize("power", [1.15, 1.8])
def test_tweedie_power_does_not_depend_on_the_unit_of_the_response(power):
    rng = np.random.default_rng(0)
    x = rng.random(500)
    y = Tweedie(power).sample(np.exp(np.sin(6 * x)), np.ones(500), 2.0, rng)
    first, *others = (
        nept_gam.fit("y ~ s(x, k=8)", {"x": x, "y": unit * y}, family="tweedie")
        for unit in (1, 1e-20, 1e20)
    )
    assert first.family.power == pytest.approx(power, abs=0.05)
    for other in others:
        assert other.family.power == pytest.approx(first.family.power, 1e-6)
        assert other.edf.sum() == pytest.approx(first.edf.sum(), 1e-4)
        assert other.fit_info["pirls_steps"] == first.fit_info["pirls_steps"]


def test_student_t_reaches_the_mode_where_noise_spans_orders_of_magnitude():
    rng = np.random.default_rng(0)
    x = np.exp(4 * rng.normal(size=300))
    y = 2 * x * (1 + 0.01 * rng.normal(size=300))
    model = nept_gam.fit("y ~ x", {"x": x, "y": y}, family="student_t")
    family, beta = model.family, model.params.to_numpy()

    def loss(change):
        intercept, slope = beta + 1e-3 * change
        return -stats.t.logpdf(y, family.df, intercept + slope * x, family.sigma).sum()

    best = optimize.minimize(loss, np.zeros(2), method="Nelder-Mead").fun
    assert model.converged and loss(np.zeros(2)) < best + 0.01
    assert model.params["x"] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("count", [60, 400])
@pytest.mark.parametrize("mean", [np.zeros_like, lambda x: 2 * x, lambda x: np.sin(6 * x)])
def test_student_t_finds_a_curve_that_most_rows_lie_on(mean, count):
    rng = np.random.default_rng(1)
    x = rng.random(count)
    y = mean(x) + rng.normal(size=count) * (rng.random(count) < 0.1)
    model = nept_gam.fit("y ~ s(x, k=15)", {"x": x, "y": y}, family="student_t")
    assert model.converged and model.fit_info["pirls_steps"] < 100
    assert np.median(np.abs(model.predict() - mean(x))) < 1e-3


def test_degrees_of_freedom_return_from_the_normal_limit():
    """Beside small groups, the first residuals look normal."""
    data = components.table("student_t")
    free = nept_gam.fit(components.FORMULA, data, family="student_t")
    fixed = [nept_gam.fit(components.FORMULA, data, family=StudentT(df)) for df in (8, 17, 1e4)]
    assert free.statistics.criterion < min(m.statistics.criterion for m in fixed) + 0.005


@pytest.mark.parametrize("seed", range(4))
def test_theta_settles_on_poisson_counts_in_pairs(seed):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(100), 2)
    y = rng.poisson(np.exp(1.5 + rng.normal(0, 0.8, 100)[g]))
    data, formula = {"g": pd.Categorical(g), "y": y}, 'y ~ s(g, bs="re")'
    free = nept_gam.fit(formula, data, family="negative_binomial")
    fixed = [nept_gam.fit(formula, data, family=NegativeBinomial(theta)) for theta in (30, 1e6)]
    assert free.converged and free.fit_info["pirls_steps"] < 30
    assert free.statistics.criterion < min(m.statistics.criterion for m in fixed) + 0.005
