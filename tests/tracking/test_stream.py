"""The order of rows, late responses, lags, series, families, files and refusals."""

import copy
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import nept_gam
from nept_gam import ArgumentError, DataError, families
from nept_gam.storage import write_model
from tests.benchmarks.tracking import simulated

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
DATA = simulated("break", 3, 90, 30, "D", 0.6, 0).sort_values(["t", "series"], ignore_index=True)
DATA["w"], DATA["kind"] = 0.5 + DATA.z, np.where(DATA.x > 0.5, "high", "low")
PAST, LATER, NEW = DATA[:270], DATA[270:354], DATA[354:].drop(columns=["y", "calls"])
PLAIN = "y ~ s(x, k=6) + z"
MODELS = {
    "plain": (PLAIN, {}),
    "ar": (PLAIN + ' + s(series, bs="re")', {"ar": [1, 3], "weights": "w"}),
    "lags": (PLAIN + " + lag(y, 2) + ewm(z, halflife=2) + lag(kind, 1)", {"ar": 1}),
    "counts": ("calls ~ s(x, k=6) + offset(log(w))", {"family": "poisson", "ar": 1}),
    "spread": (PLAIN, {"scale_formula": "~ z", "ar": 1}),
}


@cache
def fitted(name):
    formula, options = MODELS[name]
    return nept_gam.fit(
        formula, PAST.drop([] if name == "lags" else 265), time="t", groups="series", **options
    )


def same(a, b):
    assert_frame_equal(a, b, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", ["plain", "ar", "counts", "spread"])
def test_a_new_tracker_forecasts_as_its_model_does(name):
    new = LATER.drop(columns=["y", "calls"])
    own, frozen = fitted(name).track().forecast(new), fitted(name).forecast(new)
    assert list(own) == list(frozen) and own.index.equals(new.index)
    np.testing.assert_allclose(own["mean"], frozen["mean"], 1e-9, 1e-9)
    widths = [(each.obs_ci_upper - each.obs_ci_lower).mean() for each in (own, frozen)]
    assert widths[0] == pytest.approx(
        widths[1], rel=0.1, abs=1.0 * (name == "counts")
    )  # whole ends


def test_a_new_tracker_passes_from_immediate_to_lasting_effects():
    model = copy.copy(fitted("spread"))
    size, own = len(model._fitted.posterior.beta), model._fitted
    shift = {"shift": np.linspace(-1, 1, size), "shift_root": np.zeros((size, 1))}
    model._fitted = replace(own, posterior=replace(own.posterior, **shift))
    same(model.track().forecast(LATER)[["mean"]], model.forecast(LATER)[["mean"]])


@pytest.mark.parametrize("name", MODELS)
def test_parts_files_and_forecasts_change_nothing(name, tmp_path):
    rows, model = LATER.drop([280, 283, 300]), fitted(name)
    whole, parted = model.track().observe(rows), model.track().observe(rows[:-8])
    parted.save(tmp_path / "tracker")
    parted = nept_gam.load(tmp_path / "tracker")
    for at in range(-8, 0):
        parted.forecast(rows.iloc[[at]])
        parted.observe(pl.from_pandas(rows.iloc[[at]]))
    same(pickle.loads(pickle.dumps(parted)).forecast(NEW), whole.forecast(NEW))
    same(parted.multipliers, whole.multipliers)
    same(whole.forecast(NEW.assign(y=1e6, calls=7)), whole.forecast(NEW))
    model.save(tmp_path / "model")
    same(nept_gam.load(tmp_path / "model").track().observe(rows).forecast(NEW), whole.forecast(NEW))


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 83), max_size=30), st.lists(st.integers(0, 54), max_size=3))
def test_any_gaps_and_cuts_give_one_state(dropped, cuts):
    rows, tracker = LATER.drop(LATER.index[sorted(dropped)]), fitted("ar").track()
    for part in np.split(np.arange(len(rows)), sorted(cuts)):
        tracker.observe(rows.iloc[part])
    same(tracker.forecast(NEW), fitted("ar").track().observe(rows).forecast(NEW))


@pytest.mark.parametrize("name", ["ar", "lags"])
def test_a_backtest_is_a_loop_that_never_looks_ahead(name):
    formula, options = MODELS[name]
    options = options | {"time": "t", "groups": "series"}
    timing = {"horizon": 2, "start": DATA.t[330], "refits": 1, "track": True}
    changed = DATA.assign(y=DATA.y + 3 * (DATA.index >= 342))
    a, b = (nept_gam.backtest(formula, d, **options, **timing).forecasts for d in (DATA, changed))
    assert a["mean"].loc[:347].equals(b["mean"].loc[:347]) and len(a) == 30
    assert (a["mean"].loc[348:] != b["mean"].loc[348:]).all()
    tracker = nept_gam.fit(formula, DATA[:330], **options).track()
    for at in range(330, 360, 6):
        same(found := tracker.forecast(DATA[at : at + 6]), a.loc[found.index, list(found)])
        tracker.observe(DATA[at : at + 6])


def test_late_responses_count_as_if_they_had_come_on_time():
    tracker = fitted("lags").track().observe(LATER[:-9]).observe(LATER[-9:].assign(y=np.nan))
    assert tracker.nobs == len(LATER) - 9
    tracker.observe(LATER[-9:-3])
    assert tracker.forecast(NEW[:3])["mean"].notna().all()  # lag(kind, 1) is from an open row
    tracker.observe(LATER[-3:])
    same(tracker.forecast(NEW), fitted("lags").track().observe(LATER).forecast(NEW))
    with pytest.raises(ArgumentError, match="covers 3 steps"):
        fitted("lags").track().forecast(LATER[:9])


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (LATER[5:9], "has been seen up to"),
        (PAST[-1:], "has been seen up to"),
        (LATER[6:12][::-1], "Sort them by 't'"),
        (LATER.iloc[[6, 7, 7]], "one row for each time"),
        (LATER[6:12].assign(t=LATER.t + pd.Timedelta("12h")), "regular grid"),
        (LATER[6:12].assign(t=LATER.t.mask(LATER.index == 280)), "no place in a series"),
        (LATER[6:12].drop(columns="w"), "Add the column 'w'"),
        (LATER[6:12].drop(columns="y"), "'y'"),
    ],
)
def test_wrong_rows_are_refused_and_leave_no_trace(rows, text):
    tracker = fitted("ar").track().observe(LATER[:6])
    before = pickle.dumps(tracker._stream.beliefs), tracker.forecast(NEW)
    with pytest.raises(DataError, match=text):
        tracker.observe(rows)
    assert pickle.dumps(tracker._stream.beliefs) == before[0]
    same(tracker.forecast(NEW), before[1])


def test_fitted_rows_are_refused_except_as_history():
    for call in (fitted("plain").track().observe, fitted("plain").track().forecast):
        with pytest.raises(DataError, match="seen up to 1990-03-31"):
            call(PAST[-1:])
    tracker = fitted("lags").track(history=DATA[180:354][::-1])
    assert tracker.nobs == 174 - 60 and tracker.forecast(NEW).notna().all(axis=None)
    with pytest.raises(DataError, match="10 half-lives"):
        fitted("lags").track(history=DATA[260:280])


@pytest.mark.parametrize("name", ["ar", "lags"])
def test_a_new_series_learns_alone(name, tmp_path):
    rows = pd.concat([LATER, LATER[LATER.series == 0].assign(series=9, y=LATER.y + 20)])
    fitted(name).track().observe(rows[:-3]).save(tmp_path / "tracker")
    tracker = nept_gam.load(tmp_path / "tracker").observe(rows[-3:])
    same(tracker.forecast(NEW), fitted(name).track().observe(LATER).forecast(NEW))
    assert tracker.forecast(NEW[:1].assign(series=9))["mean"].iloc[0] > 20


def test_a_model_with_no_time_takes_rows_in_order_or_is_told_it(tmp_path):
    one = DATA[DATA.series == 0].assign(n=np.arange(120))
    past, later, new, model = one[:90], one[90:118], one[118:], nept_gam.fit(PLAIN, one[:90])
    wanted = nept_gam.fit(PLAIN, past, time="n").track().observe(later).forecast(new)
    same(model.track().observe(later[:9]).observe(later[9:]).forecast(new), wanted)
    same(model.track(time="n", history=later).forecast(new), wanted)
    model.track(time="t", groups="series").observe(later[:1]).save(tmp_path / "tracker")
    same((tracker := nept_gam.load(tmp_path / "tracker")).observe(later[1:]).forecast(new), wanted)
    with pytest.raises(DataError, match="once each"):
        tracker.observe(later[-1:])


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("cbind(calls, 30 - calls)", "binomial"),
        ("I(y > 3)", "binomial"),
        ("calls", "negative_binomial"),
        ("I(calls * w)", families.Tweedie(1.5)),
        ("exp(y / 4)", families.Gamma(link="inverse")),
        ("I(y + 9)", families.Gaussian(link="log")),
        ("y", "student_t"),
        ("I(1 / (1 + exp(-y / 4)))", "beta"),
    ],
)
def test_other_families_follow_a_break(response, family):
    model = nept_gam.fit(f"{response} ~ x + z", PAST, time="t", groups="series", family=family)
    found = model.track().observe(LATER).forecast(DATA[354:])
    assert (found["mean"] > model.predict(NEW)).all() and found.notna().all(axis=None)
    assert (found.obs_ci_lower <= found.obs_ci_upper).all()
    assert found["mean"].between(found.mean_ci_lower, found.mean_ci_upper).all()


def test_the_origin_is_the_last_time_with_a_response():
    tracker = fitted("plain").track()
    assert tracker.origin.to_dict() == PAST.groupby("series").t.max().to_dict()
    rows = pd.concat([LATER[:5], LATER[5:9].assign(y=np.nan), LATER[:1].assign(series=7, y=None)])
    wanted = rows.dropna().groupby("series").t.max().reindex([0, 1, 2, 7])
    assert tracker.observe(rows.astype({"y": float})).origin.equals(wanted)
    one = DATA[DATA.series == 0].assign(t=DATA.t.dt.tz_localize("Europe/Paris"))
    assert nept_gam.fit(PLAIN, one[:90], time="t").track().origin == one.t.iloc[89]
    assert nept_gam.fit(PLAIN, one[:90]).track().observe(one[90:95]).origin == 4


def test_an_input_may_be_named_level():
    data = DATA.rename(columns={"z": "level"})
    tracker = nept_gam.fit("y ~ level", data[:270]).track().observe(data[270:275])
    assert list(tracker.multipliers) == ["level", "level (term)"]


def test_missing_inputs_and_empty_tables():
    gaps = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 5))
    tracker = fitted("plain").track().observe(gaps[270:354]).observe(LATER[:0])
    assert tracker.nobs == gaps.x[270:354].count() and tracker.forecast(NEW[:0]).shape == (0, 7)
    assert tracker.forecast(gaps[354:])["mean"].isna().equals(gaps.x[354:].isna())
    model = nept_gam.fit(PLAIN, gaps[:270], time="t", groups="series", missing="model")
    assert model.track().observe(gaps[270:354]).nobs == 84


def test_the_file_stops_growing_and_the_path_thins_evenly(tmp_path):
    data = simulated("calm", 1, 60, 300, "D", 0, 0)
    tracker = nept_gam.fit("y ~ lag(z, 2)", data[:60], time="t", groups="series").track()
    tracker.observe(data[60:70]).save(tmp_path / "a")
    tracker.observe(data[70:]).save(tmp_path / "b")
    assert abs((tmp_path / "a").stat().st_size - (tmp_path / "b").stat().st_size) < 10
    assert list(tracker.multipliers.index.get_level_values("t")) == list(data.t[63::4])


def test_a_file_with_wrong_sizes_is_refused(tmp_path):
    saved = fitted("plain").track()._saved()
    beliefs = replace(own := saved.stream.beliefs, states=own.states[..., :-1])
    write_model(replace(saved, stream=replace(saved.stream, beliefs=beliefs)), tmp_path / "t")
    with pytest.raises(DataError, match="inconsistent: the tracker"):
        nept_gam.load(tmp_path / "t")


def test_the_plot_draws_the_table():
    tracker = fitted("plain").track().observe(LATER)
    for ax, (name, column) in zip(tracker.plot(1).axes, tracker.multipliers.items(), strict=True):
        assert ax.get_title("left") == name
        np.testing.assert_array_equal(ax.lines[-1].get_ydata(), column.xs(1))
    with pytest.raises(ArgumentError, match="no series 7"):
        tracker.plot(7)


def test_what_has_no_meaning_is_refused():
    for formula, family in [("y ~ z", families.Quantile(0.8)), (["y ~ z", "~ x"], "gaulss")]:
        with pytest.raises(ArgumentError, match="Track a model"):
            nept_gam.fit(formula, PAST, family=family).track()
    for options in ({"horizon": 0}, {"time": "x"}, {"weights": "w"}):
        with pytest.raises(ArgumentError, match=next(iter(options))):
            fitted("plain").track(**options)
