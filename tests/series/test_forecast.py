import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning
from tests.series import dense

FORMULA = "y ~ s(x, k=6) + offset(trend)"
DATA = dense.series({1: 0.8}, 400, groups=2)
OLD, LATER, NEW = (DATA[DATA.t.between(*ends)] for ends in [(0, 299), (300, 349), (350, 399)])


@pytest.fixture(scope="module")
def model():
    return nept_gam.fit(FORMULA, OLD, time="t", groups="g", ar=1)


def carried(model, history, new):
    """The mean under a single lag: the last residual of each series, fading."""
    last = history.assign(residual=history.y - model.predict(history)).groupby("g").last()
    fading = model.ar.estimate[1] ** (new.t - new.g.map(last.t))
    return model.predict(new) + fading * new.g.map(last.residual)


def test_a_forecast_fades_into_the_plain_prediction(model):
    table = model.forecast(DATA[DATA.t >= 300].assign(x=0.5).drop(columns="y"))
    far = model.get_prediction(NEW.assign(x=0.5)).summary_frame()
    pd.testing.assert_frame_equal(table.loc[NEW.index], far, atol=1e-3)
    assert (np.diff((table.obs_ci_upper - table.obs_ci_lower)[:15]) > 0).all()
    np.testing.assert_allclose(model.forecast(LATER)["mean"], carried(model, OLD, LATER))


@pytest.mark.parametrize("history", [LATER, DATA[DATA.t < 350], LATER[LATER.t < 347]])
def test_history_gives_the_residuals(model, history):
    found = model.forecast(NEW, history.sample(frac=1, random_state=0))
    np.testing.assert_allclose(found["mean"], carried(model, history, NEW))


def test_history_may_end_within_the_fitted_rows(model):
    history, new = OLD[OLD.t < 100], OLD[OLD.t >= 100]
    np.testing.assert_allclose(model.forecast(new, history)["mean"], carried(model, history, new))


def test_a_short_history_continues_the_fitted_rows():
    model = nept_gam.fit(FORMULA, OLD, time="t", groups="g", ar={1: 0.5, 12: 0.3})
    new, known = DATA[DATA.t > 302], DATA[DATA.t <= 302]
    expected = model.forecast(new, known)
    pd.testing.assert_frame_equal(model.forecast(new, known[known.t >= 300]), expected)


def test_incomplete_rows(model):
    history = LATER.assign(y=LATER.y.mask(LATER.t == 349))
    new = NEW.assign(x=NEW.x.mask(NEW.t == 351), t=NEW.t.mask(NEW.t == 352))
    found = model.forecast(new, history)["mean"]
    np.testing.assert_allclose(found, carried(model, history.dropna(), new))
    assert found.isna().sum() == 4
    assert model.forecast(NEW[:0]).shape == (0, 7)


def test_a_new_series_needs_its_own_history(model):
    history, new = (part.replace({"g": {"meter 1": "other"}}) for part in (LATER, NEW))
    pd.testing.assert_frame_equal(model.forecast(new, history), model.forecast(NEW, LATER))
    with pytest.warns(NeptGamWarning, match="'other'.*mean alone"):
        found = model.forecast(new[new.g == "other"])
    pd.testing.assert_frame_equal(
        found, model.get_prediction(new[new.g == "other"]).summary_frame()
    )


def test_refusals(model):
    with pytest.raises(DataError, match="must lie after the rows of the fit"):
        model.forecast(OLD.tail(1))
    with pytest.raises(DataError, match="must lie after the rows of history"):
        model.forecast(NEW, DATA)
    with pytest.raises(DataError, match="'y'"):
        model.forecast(NEW, LATER.drop(columns="y"))
    with pytest.raises(DataError, match="history has no row"):
        model.forecast(NEW, LATER.assign(y=np.nan))
    with pytest.raises(DataError, match="twice"):
        model.forecast(NEW, pd.concat([LATER, LATER]))
    with pytest.raises(DataError, match="steps after"):
        model.forecast(LATER.assign(t=LATER.t + 0.5))
    with pytest.raises(ArgumentError, match="time="):
        nept_gam.fit("y ~ x", OLD).forecast(NEW)
    with pytest.raises(ArgumentError, match="history= has no effect"):
        nept_gam.fit("y ~ x", OLD, time="t", groups="g").forecast(NEW, LATER)


def test_intervals_allow_for_lags_that_the_model_lacks():
    truth = {1: 1.5, 2: -0.6}
    data = dense.series(truth, 8010)
    model = nept_gam.fit(FORMULA, data[:8000], time="t", ar=1)
    table = model.forecast(data[8000:])
    whole, *covariances = dense.autocovariances(truth, 11)
    fading = model.ar.estimate[1] ** np.arange(1, 11)
    actual = np.sqrt(whole * (1 + fading**2) - 2 * fading * covariances)
    assert (actual / np.sqrt(model.scale * (1 - fading**2))).max() > 1.3
    spread = (table.obs_ci_upper - table["mean"]) / stats.norm.ppf(0.975)
    np.testing.assert_allclose(spread, actual, rtol=0.07)


def test_saved_and_pickled_models_forecast_alike(model, tmp_path):
    model.save(tmp_path / "model.gam")
    for other in (nept_gam.load(tmp_path / "model.gam"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.forecast(LATER), model.forecast(LATER))
        pd.testing.assert_frame_equal(other.forecast(NEW, LATER), model.forecast(NEW, LATER))
        assert other.summary().as_text() == model.summary().as_text()


def test_the_report_shows_the_coefficients(model, tmp_path):
    text = model.report(tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "Autoregressive errors" in text
    assert f"{model.ar.estimate[1]:.5g}" in text


def test_simulated_errors_have_the_fitted_covariance():
    ar, new = {1: 0.5, 4: 0.3}, NEW[NEW.t.isin([350, 351, 353, 354, 360])][::-1]
    model = nept_gam.fit(FORMULA, OLD, time="t", groups="g", ar=ar)
    X = model.predict(new, "lpmatrix").to_numpy()
    expected = model.scale * dense.correlation(ar, new) + X @ model.cov_params().to_numpy() @ X.T
    found = np.cov(model.simulate(new, nsim=20_000))
    np.testing.assert_allclose(found, expected, atol=0.04 * model.scale)


@pytest.mark.parametrize("weights", ["w", OLD.w.to_numpy()], ids=["column", "array"])
def test_a_weighted_model_never_guesses_weights(weights):
    model = nept_gam.fit(FORMULA, OLD, time="t", groups="g", ar=1, weights=weights)
    last = LATER.assign(z=(LATER.y - model.predict(LATER)) * LATER.w**0.5).groupby("g").last()
    fading = model.ar.estimate[1] ** (NEW.t - 349) * NEW.g.map(last.z)
    for w, scale in [(NEW.w, NEW.w), (0.0, NEW.g.map(last.w))]:
        found = model.forecast(NEW.assign(w=w), LATER, weights="w")["mean"]
        np.testing.assert_allclose(found, model.predict(NEW) + fading / scale**0.5)
    with pytest.raises(DataError, match="but new has none"):
        model.forecast(NEW.drop(columns="w"))
    with pytest.raises(DataError, match="but history has none"):
        model.forecast(NEW, LATER.drop(columns="w"), weights=NEW.w)
