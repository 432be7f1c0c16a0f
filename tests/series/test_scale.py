"""Autoregressive errors whose standard deviation has a model of its own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nept_gam
from nept_gam.backends import single_blas_thread
from nept_gam.fitting.serial.search import _BARRIER as BARRIER
from tests.series import dense

PLACES = {"time": "t", "groups": "g"}


def widening(ar, count, groups=1, seed=0):
    """The spread follows `u`, which changes with every row, and `day`, which changes slowly."""
    data = dense.series(ar, count, seed, groups)
    data["u"] = np.random.default_rng(seed + 1000).random(len(data))
    data["day"] = data.t % 50 / 50
    data["sd"] = 0.3 * np.exp(data.u + 0.6 * np.sin(2 * np.pi * data.day))
    data["z"] = (data.y - data.mu) / dense.autocovariances(ar, 1)[0] ** 0.5
    return data.assign(y=data.mu + data.sd * data.z)


def covariance(model, data):
    sd = model.scale_model.predict(data).to_numpy() * np.sqrt(model.scale)
    if model._fitted.weights_name:
        sd = sd / np.sqrt(data.w.to_numpy())
    return dense.correlation(model.ar.estimate.to_dict(), data) * np.outer(sd, sd)


@pytest.fixture(scope="module")
def ragged():
    return widening({1: 0.6, 3: 0.2}, 70, groups=3).sample(frac=0.85, random_state=0)


@single_blas_thread()
@pytest.mark.parametrize("weights", [None, "w"])
def test_linear_terms_minimise_the_dense_restricted_likelihood(ragged, weights):
    formula, scale = "y ~ x + I(x^2) + offset(trend)", "~ u + day"
    model = nept_gam.fit(formula, ragged, scale_formula=scale, ar=[1, 3], weights=weights, **PLACES)
    X, Z = (part.predict(type="lpmatrix").to_numpy() for part in (model, model.scale_model))
    y, prior = (ragged.y - ragged.trend).to_numpy(), ragged.w.to_numpy() if weights else 1.0

    def criterion(values):
        ar, sd = {1: values[0], 3: values[1]}, np.exp(Z @ values[2:]) / np.sqrt(prior)
        whole = dense.correlation(ar, ragged) * np.outer(sd, sd)
        solved = np.linalg.solve(whole, np.c_[X, y])
        H, right = X.T @ solved[:, :-1], X.T @ solved[:, -1]
        misfit = y @ solved[:, -1] - right @ np.linalg.solve(H, right)
        barrier = BARRIER * dense.autocovariances(ar, 1)[0] / len(y)
        return (misfit + np.linalg.slogdet(whole)[1] + np.linalg.slogdet(H)[1]) / 2 + barrier

    ours = np.r_[model.ar.estimate, model.scale_model.params]
    best = optimize.minimize(criterion, ours, method="Nelder-Mead", options={"fatol": 1e-4})
    assert model.converged
    assert model.scale == pytest.approx(1, abs=0.01)
    assert criterion(ours) - best.fun < 0.03
    assert_allclose((ours - best.x) / np.r_[model.ar.se, model.scale_model.bse], 0, atol=0.2)


def test_given_the_scale_the_mean_is_generalised_least_squares(ragged):
    model = nept_gam.fit("y ~ x + trend", ragged, scale_formula="~ s(u, k=5)", ar=[1, 3], **PLACES)
    X, y, whole = model.predict(type="lpmatrix").to_numpy(), ragged.y, covariance(model, ragged)
    solved = np.linalg.solve(whole, X)
    inverse = np.linalg.inv(X.T @ solved)
    assert_allclose(model.params, inverse @ solved.T @ y, atol=1e-8)
    assert_allclose(model.cov_params(), inverse, rtol=1e-6)
    scaled = whole / model.scale * model.deviance / len(y)
    assert model.llf == pytest.approx(stats.multivariate_normal(X @ model.params, scaled).logpdf(y))


@pytest.mark.parametrize("coefficient", [0.5, 0.95])
def test_smooth_terms_are_found_and_their_bands_cover(coefficient):
    scale, found = "~ s(u, k=6) + s(day, bs='cc', period=1, k=8)", []
    for seed in range(8):
        data = widening({1: coefficient}, 1200, seed=seed)
        formula = "y ~ s(x, k=10) + offset(trend)"
        model = nept_gam.fit(formula, data, scale_formula=scale, ar=1, time="t")
        sd, mean = model.scale_model.get_prediction(type="link"), model.get_prediction()
        errors = (sd.predicted_mean - np.log(data.sd)) / sd.se_mean
        z = (model.ar.estimate[1] - coefficient) / model.ar.se[1]
        off = (mean.predicted_mean - data.mu) / mean.se_mean
        found.append([z**2, np.mean(errors**2), np.mean(off**2)])
    assert (np.mean(found, axis=0) < [2.5, 1.8, 1.8]).all()
    assert (np.mean(found, axis=0) > 0.3).all()


def test_forecasts_scale_the_last_residuals_by_each_rows_sd(ragged):
    old, new = ragged[ragged.t < 60], ragged[ragged.t >= 60]
    options = {"scale_formula": "~ u + day", "ar": {1: 0.6, 3: 0.2}, "weights": "w", **PLACES}
    model = nept_gam.fit("y ~ s(x, k=6) + offset(trend)", old, **options)
    last = old.sort_values("t").groupby("g").tail(3)
    both, past, ahead = pd.concat([last, new]), slice(len(last)), slice(len(last), None)
    whole, X = covariance(model, both), model.predict(both, "lpmatrix").to_numpy()
    carried = np.linalg.solve(whole[past, past], whole[past, ahead]).T
    rows = X[ahead] - carried @ X[past]
    variance = np.einsum("ij,jk,ik->i", rows, model.cov_params(), rows)
    noise = np.diag(whole[ahead, ahead] - carried @ whole[past, ahead])
    for history in (None, old):
        found = model.forecast(new, history)
        mean = new.trend + rows @ model.params + carried @ (last.y - last.trend)
        assert_allclose(found["mean"], mean, atol=1e-7)
        assert_allclose(found.mean_se, np.sqrt(variance), atol=1e-7)
        reach = (found.obs_ci_upper - found["mean"]) / np.sqrt(variance + noise)
        assert reach.between(1.96, 2.1).all()  # a little over the normal's, since σ is estimated


def test_every_method_works_and_the_model_is_saved(ragged, tmp_path):
    old, new = ragged[ragged.t < 60], ragged[ragged.t >= 60]
    model = nept_gam.fit("y ~ s(x) + trend", old, scale_formula="~ s(u)", ar=1, **PLACES)
    text = model.summary().as_text()
    assert "Autoregressive errors" in text and "s(u)" in text
    assert model.check().is_whitened
    assert model.residuals("whitened").std() == pytest.approx(1, abs=0.1)
    model.save(tmp_path / "model.gam")
    for copy in (nept_gam.load(tmp_path / "model.gam"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(copy.forecast(new), model.forecast(new))
        assert copy.summary().as_text() == text


def test_draws_have_both_the_spread_and_the_correlation():
    data = widening({1: 0.8}, 600)
    model = nept_gam.fit("y ~ s(x) + offset(trend)", data, scale_formula="~ u", ar=1, time="t")
    errors = model.simulate(data, 200).to_numpy() - model.predict(data).to_numpy()[:, None]
    z = errors / model.scale_model.predict(data).to_numpy()[:, None]
    assert [z[data.u < 0.3].std(), z[data.u > 0.7].std()] == pytest.approx([1, 1], abs=0.06)
    assert np.mean(z[1:] * z[:-1]) / z.var() == pytest.approx(model.ar.estimate[1], abs=0.03)


def test_a_backtests_intervals_hold_in_quiet_and_in_noisy_hours():
    data = widening({1: 0.8}, 2400)
    scale = "~ u + s(day, bs='cc', period=1, k=8)"
    options = {"time": "t", "ar": 1, "scale_formula": scale, "horizon": 2, "refits": 1}
    found = nept_gam.backtest(
        "y ~ s(x, k=10) + offset(trend)", data, start=1200, **options
    ).forecasts
    covered = found.observed.between(found.obs_ci_lower, found.obs_ci_upper)
    shares = covered.groupby(data.sd[found.index] > data.sd.median()).mean()
    assert shares.between(0.92, 0.98).all()


@pytest.mark.parametrize(("coefficient", "count"), [(0.9, 40), (0.95, 100), (0.995, 300)])
@pytest.mark.parametrize("seed", range(3))
def test_persistent_errors_beside_a_trend_settle(coefficient, count, seed):
    data = widening({1: coefficient}, count, seed=seed)
    model = nept_gam.fit("y ~ s(t) + s(x)", data, scale_formula="~ s(u)", ar=1, time="t")
    assert model.converged
    assert model.scale == pytest.approx(1, abs=0.02)


def test_a_given_lambda_leaves_the_scale_at_one(ragged):
    formula = 'y ~ x + trend + s(day, k=20, sp=0.01) + s(g, bs="re", sp=50)'
    model = nept_gam.fit(formula, ragged, scale_formula="~ u", ar=1, **PLACES)
    assert model.scale == pytest.approx(1, abs=0.005)


def test_the_next_step_of_a_random_walk_is_as_sure_as_without_a_scale_model():
    data = pd.DataFrame({"t": range(500), "y": np.random.default_rng(0).normal(size=500).cumsum()})
    widths = []
    for scale in (None, "~ 1"):
        model = nept_gam.fit("y ~ 1", data, time="t", ar=1, scale_formula=scale)
        found = model.forecast({"t": [500]})
        widths.append((found.obs_ci_upper - found.obs_ci_lower).item())
    assert widths[1] == pytest.approx(widths[0], rel=0.02)
