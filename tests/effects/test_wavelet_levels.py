"""wav(x, by=g): each level has its own functions and prior."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from tests.dense import assert_no_shortcut_shows, dense_fit

CURVES = {
    "steps": lambda x: 1.0 * (x > 0.3) - 2.0 * (x > 0.7),
    "waves": lambda x: np.sin(40 * x),
    "flat": np.zeros_like,
    "rare": np.zeros_like,
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"x": (x := rng.random(count)), "g": name, "mu": curve(x)})
        for (name, curve), count in zip(CURVES.items(), (600, 600, 300, 2), strict=True)
    ]
    table = pd.concat(frames, ignore_index=True)
    return table.assign(y=table.mu + rng.normal(0, 0.1, len(table)))


@pytest.fixture(scope="module")
def model(data):
    return nept_gam.fit("y ~ g + wav(x, by=g)", data)


def test_each_level_gets_the_basis_and_the_accuracy_of_its_own_fit(data, model):
    for name in ("steps", "waves", "flat"):
        own = data[data.g == name]
        alone = nept_gam.fit("y ~ wav(x)", own)
        assert model.effects[f"wav(x):g[{name}]"].wavelet == alone.effects["wav(x)"].wavelet
        together, apart = ((each.predict(own) - own.mu).std() for each in (model, alone))
        assert together < 1.1 * apart + 0.003
    assert model.effects["wav(x):g[steps]"].wavelet == "haar"
    assert model.effects["wav(x):g[flat]"].description == "sym4, 5 levels, 32 functions"


def test_the_fit_is_the_dense_fit_of_each_levels_basis_and_penalty(data, model):
    assert_no_shortcut_shows(model, data, dense_fit(model, data, ["g"]))


def test_each_levels_curve_sums_to_zero_over_all_the_rows(data, model):
    for name in ("steps", "waves"):
        curve = model.partial_effect(f"wav(x):g[{name}]", {"x": data.x}).estimate
        assert abs(curve.mean()) < 1e-10 < 0.5 < curve.std()


def test_a_saved_model_keeps_every_level(data, model, tmp_path):
    model.save(tmp_path / "model")
    loaded = nept_gam.load(tmp_path / "model")
    before, after = (each.get_prediction(data).summary_frame() for each in (model, loaded))
    pd.testing.assert_frame_equal(before, after)
    assert loaded.aic == model.aic


def test_local_sums_give_the_fit_that_dense_columns_give(data, monkeypatch):
    """Long tables keep each level's rows local, with windows of unequal width."""
    fits = []
    for local in (True, False):
        monkeypatch.setattr(
            "nept_gam.design.layout._choose_local",
            lambda blocks, *_, local=local: [at for at, b in blocks.items() if local and b.by],
        )
        model = nept_gam.fit("y ~ g + wav(x, by=g)", data)
        fits.append(model.get_prediction(data).summary_frame()[["mean", "mean_se"]])
    np.testing.assert_allclose(*fits, atol=1e-6)


def test_too_many_functions_in_all_lose_only_the_faint_ones(data, model, monkeypatch):
    monkeypatch.setattr("nept_gam.effects.wavelet._MOST_IN_ALL", 10)
    thin = nept_gam.fit("y ~ g + wav(x, by=g)", data)
    assert len(thin.params) < 0.7 * len(model.params)
    assert (thin.fittedvalues - data.mu).std() < 1.05 * (model.fittedvalues - data.mu).std()
