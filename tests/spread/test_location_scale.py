"""Gaussian location-scale fits against mgcv, nlme, dense algebra and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nept_gam
from nept_gam import NeptGamWarning
from tests.benchmarks.spread import location_scale
from tests.spread import cases

TWO = '~ s(x, bs="cr", k=10) + s(z, bs="cr", k=10)'


def fit(data, mean="y ~ s(x, k=8) + z", scale="~ s(z, k=6) + x", **arguments):
    return nept_gam.fit(mean, data, scale_formula=scale, **arguments)


@pytest.fixture(scope="module")
def data():
    rows = cases.simulated(400, "changing")
    return rows.assign(w=np.resize([0.5, 1, 3], 400), g=np.resize([*"abcde"], 400))


def _against_gaulss(model, rows, expected):
    """The largest distance of each part from mgcv's, in its standard errors, and the ratios."""
    parts = {"mean": model, "log_sd": model.scale_model}
    for name, part in parts.items():
        found, errors = part.get_prediction(rows, "link"), np.array(expected[f"{name}_se"])
        yield np.abs((found.predicted_mean - expected[name]) / errors).max(), found.se_mean / errors


def test_mcycle_agrees_with_gaulss():
    rows, expected = cases.mcycle(), cases.stored()["mcycle"]
    model = fit(rows, "y ~ s(times, k=20)", "~ s(times, k=10)")
    (mean, mean_errors), (log_sd, sd_errors) = _against_gaulss(model, rows, expected)
    # gaulss does not allow for the mean's degrees of freedom, so its sd is lower by about this.
    allowance = np.log(len(rows) / model.df_resid) / 2
    higher = (model.scale_model.predict(rows, "link") - expected["log_sd"]).mean()
    assert higher == pytest.approx(allowance, abs=0.02)
    assert mean < 0.1 and log_sd < 1
    assert_allclose([mean_errors.mean() / np.exp(allowance), sd_errors.mean()], 1, atol=0.03)
    assert_allclose([*model.edf, *model.scale_model.edf], expected["edf"], atol=0.2)
    assert model.llf == pytest.approx(expected["llf"], abs=1)
    assert model.aic == pytest.approx(expected["aic"], abs=2)


def test_on_more_rows_the_difference_from_gaulss_vanishes():
    rows, expected = cases.simulated(3000, "changing"), cases.stored()["changing"]
    model = fit(rows, f"y {TWO}", TWO)
    (mean, mean_errors), (log_sd, sd_errors) = _against_gaulss(model, rows[:133], expected)
    assert mean < 0.01 and log_sd < 0.25
    assert_allclose([mean_errors, sd_errors], 1, atol=0.05)
    assert_allclose([*model.edf, *model.scale_model.edf], expected["edf"], atol=0.02)
    found = [model.llf, model.aic, model.statistics.criterion]
    assert_allclose(found, [expected[name] for name in ("llf", "aic", "criterion")], atol=0.25)


def test_parametric_terms_give_the_reml_estimates_of_nlme():
    model = fit(cases.simulated(3000, "changing")[:60], "y ~ x + z", "~ z")
    expected = cases.stored()["parametric"]
    assert_allclose(model.params, expected["params"], atol=1e-3)
    assert_allclose(model.bse, expected["bse"], rtol=1e-3)
    assert_allclose(model.scale_model.params, expected["scale"], atol=1e-3)


def test_a_constant_scale_is_the_ordinary_model(data):
    formula = "y ~ s(x, k=8) + z + offset(x)"
    model, plain = fit(data, formula, "~ 1", weights="w"), nept_gam.fit(formula, data, weights="w")
    assert_allclose(model.scale_model.predict(data) ** 2, plain.scale, rtol=1e-4)
    for rows in (data[:9], None):
        frames = (each.get_prediction(rows).summary_frame() for each in (model, plain))
        pd.testing.assert_frame_equal(*frames, atol=1e-4)
    for name in ("llf", "aic", "r_squared"):
        assert_allclose(getattr(model.statistics, name), getattr(plain.statistics, name), 1e-5)


def test_the_fit_is_a_stationary_point_of_the_dense_restricted_likelihood(data):
    model = fit(data, scale="~ s(z, k=6) + offset(x)", weights="w")
    scale, y = model.scale_model, data.y.to_numpy()
    X, Z = (part.predict(data, "lpmatrix").to_numpy() for part in (model, scale))
    S, T = (np.diag(part._fitted.posterior.penalty) for part in (model, scale))

    def criterion(gamma):
        weights = data.w.to_numpy() * np.exp(-2 * (Z @ gamma + data.x.to_numpy()))
        H = (X.T * weights) @ X + S
        beta = np.linalg.solve(H, X.T @ (weights * y))
        misfit = weights @ (y - X @ beta) ** 2 + beta @ S @ beta + gamma @ T @ gamma
        return (misfit - np.log(weights).sum() + np.linalg.slogdet(H)[1]) / 2

    gamma = scale.params.to_numpy()
    steps = 1e-5 * np.eye(len(gamma))
    slope = np.array([criterion(gamma + step) - criterion(gamma - step) for step in steps]) / 2e-5
    assert slope @ scale.cov_params().to_numpy() @ slope < 1e-4
    deviations = scale.predict(data) / np.sqrt(data.w)
    residuals = (data.y - model.predict(data)) / deviations
    assert_allclose(model.residuals("pearson"), residuals, atol=1e-9)
    assert_allclose(model.residuals("quantile"), residuals, atol=1e-3)
    best = deviations * np.sqrt(np.mean(residuals**2))
    assert model.llf == pytest.approx(stats.norm.logpdf(y, model.predict(data), best).sum())


def test_intervals_cover():
    found = pd.DataFrame(location_scale(600, seed) for seed in range(15)).mean()
    assert found.converged == 1
    assert found[["mean", "sd"]].between(0.91, 0.99).all()
    assert 0.94 < found.observation < 0.96


def test_draws_fill_the_intervals_and_an_unseen_group_widens_them(data):
    rows = data.assign(y=data.mu + (data.y - data.mu) * np.exp(data.g.map(ord) / 3 - 33))
    model = fit(rows, scale='~ s(z, k=6) + s(g, bs="re")', weights="w")
    new = rows[:6].assign(g=[*"abc", "new", "a", None])
    frame, draws = model.get_prediction(new).summary_frame(0.2), model.simulate(new, 20_000)
    inside = (frame.obs_ci_lower <= draws.T) & (frame.obs_ci_upper >= draws.T)
    assert_allclose(inside.mean()[:5], 0.8, atol=0.05)
    assert np.isfinite(frame["mean"]).all()
    assert frame.obs_ci_upper.isna().tolist() == draws[0].isna().tolist() == [False] * 5 + [True]


def test_units_and_order_do_not_matter(data):
    model = fit(data, weights="w")
    other = fit(data.assign(y=1e9 * data.y, w=1e3 * data.w)[::-1], weights="w")
    assert_allclose(other.predict(data) / 1e9, model.predict(data), atol=1e-6)
    ratio = other.scale_model.predict(data) / model.scale_model.predict(data)
    assert_allclose(ratio, 1e9 * np.sqrt(1e3), rtol=1e-6)


@pytest.mark.parametrize("effect", ["wav(z) + x", "nn(x, z, width=32)", "te(x, z, k=6)"])
def test_any_effect_serves_either_part(effect):
    rows = cases.simulated(1000, "changing")
    model = fit(rows, f"y ~ {effect} + s(x)", f"~ {effect}")
    assert np.std(model.scale_model.predict(rows, "link") - np.log(rows.sd)) < 0.15
    assert np.std(model.predict(rows) - rows.mu) < 0.2


def test_many_small_groups_leave_the_scale_unbiased():
    rng, rows = np.random.default_rng(0), cases.simulated(2400, "widening")
    rows["g"] = np.arange(2400) % 1200
    rows["y"] += rng.standard_normal(1200)[rows.g]
    model = fit(rows, 'y ~ s(x, k=8) + s(z, k=5) + s(g, bs="re")', "~ s(x, k=5)")
    assert not model._fitted.posterior.unscaled.holds(slice(None))
    assert np.abs(np.mean(model.scale_model.predict(rows, "link") - np.log(rows.sd))) < 0.06


def test_rows_without_noise_are_named(data):
    rows = data.assign(y=np.where(data.g == "a", 0, data.y))
    with pytest.warns(NeptGamWarning, match="falls to zero in 20.0% of the rows"):
        model = fit(rows, "y ~ g", "~ g")
    assert_allclose(model.scale_model.predict(rows)[1], rows.y[rows.g == "b"].std(), rtol=1e-3)


def test_gross_outliers_still_converge(data):
    rows = data.assign(y=data.y.mask(data.index < 20, -1e6))
    model = fit(rows)
    assert model.converged
    assert model.scale_model.predict(rows).mean() == pytest.approx(rows.y.std(), rel=0.3)


def test_a_level_of_one_row_is_named_too(data):
    rows = data.assign(g=["alone", *data.g[1:]])
    with pytest.warns(NeptGamWarning, match="falls to zero in 0.2% of the rows"):
        fit(rows, "y ~ x + g", "~ g")
