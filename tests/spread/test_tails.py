"""Quantiles with few rows beyond them."""

import numpy as np
import pytest
from scipy import stats

import nept_gam
from nept_gam.families import Quantile

GRID = np.linspace(0.05, 0.95, 30)


@pytest.mark.parametrize(("noise", "tau"), [(stats.pareto(2.5, scale=3), 0.9), (stats.t(2), 0.04)])
def test_a_band_in_a_long_tail_covers_a_curve_that_only_the_centre_shows(noise, tau):
    truth, shares = 1.5 * np.cos(7 * GRID) + noise.ppf(tau), []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x = rng.random(400)
        data = {"x": x, "y": 1.5 * np.cos(7 * x) + noise.rvs(400, random_state=rng)}
        model = nept_gam.fit("y ~ s(x)", data, family=Quantile(tau))
        band = model.get_prediction({"x": GRID}).summary_frame()
        assert model.edf.sum() > 1.5
        shares.append(np.mean((band.mean_ci_lower < truth) & (truth < band.mean_ci_upper)))
    assert np.mean(shares) > 0.88


def test_a_quantile_alone_has_the_classical_standard_error():
    y, tau = stats.norm.ppf((np.arange(4000) + 0.5) / 4000), 0.9
    model = nept_gam.fit("y ~ 1", {"y": y}, family=Quantile(tau))
    expected = np.sqrt(tau * (1 - tau) / len(y)) / stats.norm.pdf(stats.norm.ppf(tau))
    assert model.bse.iloc[0] == pytest.approx(expected, 0.05)


def test_a_quantile_follows_a_spread_that_the_median_knows_nothing_of():
    rng = np.random.default_rng(0)
    x = rng.random(4000)
    data = {"x": x, "y": np.sin(3 * x) + np.exp(np.sin(25 * x)) * rng.normal(size=4000)}
    found = nept_gam.fit("y ~ s(x)", data, family=Quantile(0.9)).predict({"x": GRID})
    truth = np.sin(3 * GRID) + np.exp(np.sin(25 * GRID)) * stats.norm.ppf(0.9)
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.3
