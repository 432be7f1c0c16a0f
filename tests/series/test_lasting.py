"""The mean of a series that follows an input slowly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import nept_gam
from nept_gam.inference.whitening import training_timeline
from nept_gam.model.lasting import _correlated_products
from nept_gam.series.whitening import process_grid

LAG, MEMORY = 0.7, 0.9
SLOPE = (1 - LAG) / (1 - LAG * MEMORY)  # of the mean given the present x; the immediate is 1 - LAG


def series(seed, count=1500, lag=LAG):
    rng = np.random.default_rng(seed)
    x = lfilter([(1 - MEMORY**2) ** 0.5], [1, -MEMORY], rng.normal(size=count))
    noise = lfilter([0.15], [1, -0.9], rng.normal(size=count))
    y = lfilter([1 - lag], [1, -lag], x) + noise
    return pd.DataFrame({"t": np.arange(count), "x": x, "y": y, "idle": rng.random(count)})


def fit(data, formula="y ~ x", ar=1):
    return nept_gam.fit(formula, data, time="t", ar=ar)


def test_the_slope_is_the_lasting_one_and_its_interval_covers():
    models = [fit(series(seed), "y ~ x + s(idle, k=5)") for seed in range(30)]
    errors = np.array([(m.params["x"] - SLOPE) / m.bse["x"] for m in models])
    assert np.mean([m.params["x"] for m in models]) == pytest.approx(SLOPE, abs=0.03)
    assert np.mean(np.abs(errors) < 1.96) > 0.85 and errors.std() > 0.6
    assert np.mean([m.summary().smooth.p_value.iloc[0] < 0.05 for m in models]) <= 0.15


def test_a_correct_model_keeps_its_generalised_least_squares():
    for seed in range(15):
        model = fit(data := series(seed, 400, lag=0))
        given = fit(data, ar={1: model.ar.estimate[1]})
        assert_allclose([model.params, model.bse], [given.params, given.bse], 1e-6)


def test_forecasts_pass_from_the_immediate_effect_to_the_lasting_one(tmp_path):
    data = series(0, 2000)
    past, new = data[:1500], data[1500:]
    model = fit(past)
    given = fit(past, ar={1: model.ar.estimate[1]})
    assert given.params["x"] < 0.4 and model.llf == pytest.approx(given.llf)
    assert_allclose(model.residuals("whitened"), given.residuals("whitened"), atol=1e-8)
    ours, theirs = (each.forecast(new)["mean"] for each in (model, given))
    assert ours.iloc[0] == pytest.approx(theirs.iloc[0], abs=0.03)
    assert_allclose(ours[-100:], model.predict(new[-100:]), atol=1e-3)
    assert np.mean((ours - new.y) ** 2) < 0.7 * np.mean((theirs - new.y) ** 2)
    model.save(tmp_path / "model.gam")
    loaded = nept_gam.load(tmp_path / "model.gam")
    assert_allclose(loaded.forecast(new, history=past[-5:])["mean"], ours, atol=1e-9)


def test_a_trend_and_the_levels_of_series_do_not_hide_it():
    parts = [
        series(seed, 500).assign(g=str(seed), y=lambda d: d.y + d.t / 200) for seed in range(4)
    ]
    data = pd.concat(parts).assign(y=lambda d: d.y + d.g.astype(int), g=lambda d: "s" + d.g)
    model = nept_gam.fit("y ~ x + g + s(t, k=8)", data, time="t", groups="g", ar=1)
    assert model.params["x"] == pytest.approx(SLOPE, abs=0.1)


def test_a_short_persistent_series_does_not_move_by_chance():
    """Held-out stretches are then correlated with the rest, and alone would move one in four."""
    moved = 0
    for seed in range(25):
        rng, t = np.random.default_rng(seed), np.arange(300)
        x, noise = lfilter([0.2], [1, -0.98], rng.normal(size=(2, 800)))[:, 500:]
        data = {"t": t, "x": x, "rest": 1.0 * (t // 24 % 7 > 4), "y": np.sin(x) + noise}
        moved += fit(data, "y ~ s(x) + rest")._fitted.posterior.shift is not None
    assert moved <= 2


def test_correlated_products_are_those_of_dense_algebra():
    rng = np.random.default_rng(0)
    data = pd.concat([series(0, 40).assign(g="a"), series(1, 25).assign(g="b")])
    data = data[rng.random(65) < 0.8]
    model = nept_gam.fit("y ~ x", data, time="t", groups="g", ar={1: 0.9})
    process = model._fitted.correlation.process
    grid = process_grid(training_timeline(model._fitted.series, model._training), process)
    t, g, columns = data.t.to_numpy(), data.g.to_numpy(), rng.normal(size=(len(data), 3))
    correlation = 0.9 ** np.abs(t[:, None] - t) * (g[:, None] == g)
    assert_allclose(_correlated_products(columns, process, grid), columns.T @ correlation @ columns)


def test_nested_tests_keep_their_level_and_their_power_after_a_move():
    p_values = []
    for seed in range(12):
        data = series(seed).assign(u=series(seed + 50).x, rest=lambda d: d.t // 24 % 7 > 4)
        models = fit(data, "y ~ 1"), fit(data), fit(data, "y ~ x + rest + s(u)")
        p_values.append(nept_gam.compare(*models, nested=True).p_value.to_numpy()[1:])
    real, idle = np.transpose(p_values)
    assert real.max() < 1e-6 and np.sum(idle < 0.05) <= 2
