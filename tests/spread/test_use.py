"""Both kinds of model are shown, checked, saved and fitted from anywhere, like any other."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import ArgumentError, DataError, FormulaError, NeptGamWarning
from nept_gam.families import Gaussian, Quantile
from nept_gam.sources import coded, sample
from tests.spread import cases

FORMULA = "y ~ s(x, k=8) + z"
KINDS = {
    "scale": {"scale_formula": "~ s(z, k=6) + offset(x)"},
    "quantile": {"family": Quantile(0.8)},
}


@pytest.fixture(scope="module")
def data():
    return cases.simulated(600, "changing").assign(w=np.resize([1.0, 2.0], 600), t=range(600))


@pytest.fixture(scope="module")
def models(data):
    return {name: nept_gam.fit(FORMULA, data, weights="w", **KINDS[name]) for name in KINDS}


def assert_same(model, expected, rows, tolerance):
    frames = (each.get_prediction(rows).summary_frame() for each in (model, expected))
    pd.testing.assert_frame_equal(*frames, atol=tolerance, rtol=0)
    for name in ("llf", "aic_df", "r_squared", "criterion"):
        found, wanted = (getattr(each.statistics, name) for each in (model, expected))
        assert_allclose(found, wanted, rtol=tolerance)


def test_the_scale_part_is_in_the_summary_plots_and_report(models, tmp_path):
    model = models["scale"]
    summary = model.summary()
    assert "Scale (log sd): effects" in str(summary) and "~ s(z, k=6)" in str(summary)
    assert summary.scale.smooth.edf["s(z)"] == model.scale_model.edf["s(z)"]
    assert list(model.plot_data()) == ["s(x)", "z", "scale: s(z)"]
    drawn = model.plot_data(["scale: s(z)"])
    assert list(drawn) == ["scale: s(z)"]
    assert_allclose(
        drawn["scale: s(z)"].estimate, model.scale_model.partial_effect("s(z)").estimate
    )
    assert len(model.plot(["z", "scale: s(z)"], residuals=True).axes) == 2
    pyplot.close("all")
    text = model.report(tmp_path / "fit.html").read_text(encoding="utf-8")
    assert 'alt="scale: s(z)"' in text and "Scale (log sd): effects" in text


def test_a_quantile_model_reports_its_own_figures(models, data, tmp_path):
    model = models["quantile"]
    residuals = model.residuals("response")
    loss = np.average(np.maximum(0.8 * residuals, -0.2 * residuals), weights=data.w)
    assert model.statistics.pinball == pytest.approx(loss)
    assert model.statistics.share_below == pytest.approx(np.average(residuals <= 0, weights=data.w))
    flat = data.y - np.quantile(data.y, 0.8, weights=data.w, method="inverted_cdf")
    flat_loss = np.average(np.maximum(0.8 * flat, -0.2 * flat), weights=data.w)
    assert model.statistics.r_squared == pytest.approx(1 - loss / flat_loss, abs=1e-3)
    assert model.get_prediction(data).summary_frame().obs_ci_lower.isna().all()
    assert model.check().calibration.observed.mean() == pytest.approx(0.8, abs=0.02)
    text = model.report(tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "Pinball loss" in text and 'alt="Calibration"' in text
    for call in (model.simulate, lambda: model.residuals("pearson"), lambda: model.check().qq):
        with pytest.raises(ArgumentError, match="quantile model"):
            call()


def test_checks_find_what_a_scale_or_quantile_model_misses():
    rows = cases.simulated(3000, "changing")

    def problems(formula, **arguments):
        check = nept_gam.fit(formula, rows, **arguments).check()
        return {(each.name, each.term): each.remedy for each in check.problems}

    curves = "y ~ s(x) + s(z)"
    assert "scale_formula" in problems(curves)["uneven variance", "z"]
    assert not problems(curves, scale_formula="~ s(z) + x")
    assert ("basis size", "scale: s(z)") in problems(curves, scale_formula="~ s(z, sp=1e9) + x")
    assert ("calibration", "") in problems("y ~ x", family=Quantile(0.8))


@pytest.mark.parametrize("name", KINDS)
def test_saved_and_pickled(models, data, name, tmp_path):
    model = models[name]
    model.save(tmp_path / "model.gam")
    for copy in (nept_gam.load(tmp_path / "model.gam"), pickle.loads(pickle.dumps(model))):
        assert_same(copy, model, data, 1e-12)
        assert str(copy.summary()) == str(model.summary())
        assert copy.plot_data().keys() == model.plot_data().keys()


@pytest.mark.parametrize("name", KINDS)
def test_rows_in_parts_of_which_a_sample_is_kept(models, data, name, monkeypatch):
    monkeypatch.setattr(coded, "KEPT_BYTES", 0)
    monkeypatch.setattr(coded, "GATHERED_VALUES", 1500)
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 400)
    model = nept_gam.fit(FORMULA, dd.from_pandas(data, 2), weights="w", **KINDS[name])
    assert model._training.fair is not None
    assert_same(model, models[name], data, 0.1 if name == "quantile" else 1e-6)
    assert "convergence" in str(model.check()) and "Effects" in str(model.summary())


@pytest.mark.parametrize("name", KINDS)
def test_backtest(data, name):
    result = nept_gam.backtest(FORMULA, data, time="t", horizon=100, **KINDS[name])
    below = np.mean(result.forecasts.observed <= result.forecasts["mean"])
    share, expected = (below, 0.8) if name == "quantile" else (result.overall["coverage"], 0.95)
    assert share == pytest.approx(expected, abs=0.07)


def test_columns_of_the_scale_alone(data):
    rows = data.assign(z=data.z.mask(data.index < 3))
    with pytest.warns(NeptGamWarning, match="Dropped 3 of 600"):
        model = nept_gam.fit("y ~ s(x, k=5)", rows, scale_formula="~ z")
    assert model.predict({"x": [0.5]}).notna().all()
    with pytest.raises(DataError, match="'z'"):
        model.get_prediction({"x": [0.5]}).summary_frame()
    with pytest.warns(NeptGamWarning, match="Extrapolating"):
        assert model.get_prediction({"x": [0.5], "z": [2]}).summary_frame().extrapolated.all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"scale_formula": "y ~ z"}, FormulaError, "scale_formula: .* begins with ~"),
        ({"scale_formula": "~ s(zz)"}, nept_gam.NeptGamError, "zz"),
        ({"scale_formula": "~ s(y)"}, FormulaError, "response cannot"),
        ({"scale_formula": "~ 0 + z"}, FormulaError, "intercept"),
        ({"scale_formula": 3}, FormulaError, "is text"),
        ({"scale_formula": "~ z", "family": "student_t"}, ArgumentError, "gaussian family"),
        ({"scale_formula": "~ z", "family": Gaussian(link="log")}, ArgumentError, "identity"),
        ({"scale_formula": "~ z", "method": "gcv"}, ArgumentError, "gcv"),
        ({"family": Quantile(), "method": "gcv"}, ArgumentError, "gcv"),
        ({"family": Quantile(), "time": "t", "ar": 1}, ArgumentError, "ar="),
        ({"family": "quantile"}, ArgumentError, r"Quantile\(0.5\)"),
    ],
)
def test_refusals(data, arguments, error, message):
    with pytest.raises(error, match=message):
        nept_gam.fit(FORMULA, data, **arguments)


@pytest.mark.parametrize("tau", [0, 1, 90, True, np.nan, "0.5", [0.1, 0.9], None])
def test_bad_levels(tau):
    with pytest.raises(ArgumentError, match="between 0 and 1"):
        Quantile(tau)
