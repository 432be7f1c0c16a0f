"""lag(), rolling_mean() and ewm() against look-ups by series and step, and what they never see."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import nept_gam
from nept_gam import ArgumentError, DataError, FormulaError, NeptGamWarning
from nept_gam.storage.files import write_members
from tests.storage.test_bad_files import members_of

IN_TIME = {"time": "t", "groups": "g"}
quietly = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")


def table(steps=80, seed=0):
    rng, count = np.random.default_rng(seed), 2 * steps
    t, x = np.tile(np.arange(steps), 2), rng.uniform(1, 2, count)
    data = pd.DataFrame({"t": t, "g": np.repeat(["a", "b"], steps), "x": x})
    data["day"] = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(t, "D")
    data["kind"] = rng.choice(["u", "v", "w"], count)
    return data.assign(y=np.roll(x, 1) + rng.normal(0, 0.3, count), w=1.0)


def untidy(seed):
    """Shuffled, with gaps, unknown inputs, unknown responses and rows of no weight."""
    data, rng = table(seed=seed), np.random.default_rng(seed)
    gaps = rng.random((3, len(data))) < [[0.03], [0.1], [0.1]]
    data = data.assign(x=data.x.mask(gaps[0]), y=data.y.mask(gaps[1]), w=1.0 * ~gaps[2])
    return data.sample(frac=0.95, random_state=seed)


def earlier(data, values, lags):
    """A column for each lag."""
    known = dict(zip(zip(data.g, data.t, strict=True), values, strict=True))
    rows = zip(data.g, data.t, strict=True)
    return pd.DataFrame(
        [[known.get((g, t - n), np.nan) for n in lags] for g, t in rows], data.index
    )


def decayed(data, values, halflife, back=0):
    past = earlier(data, values, range(back, 80))
    weights = past.notna() * 0.5 ** (past.columns.to_numpy() / halflife)
    return ((past * weights).sum(axis=1) / weights.sum(axis=1)).where(past[0].notna())


EXPECTED = {
    "lag(x)": lambda d: earlier(d, d.x, [1])[0],
    "log(lag(x, 3))": lambda d: np.log(earlier(d, d.x, [3])[0]),
    "lag(lag(log(x), 2), 3)": lambda d: np.log(earlier(d, d.x, [5])[0]),
    "lag(y, 2) * x": lambda d: earlier(d, d.y, [2])[0] * d.x,
    "rolling_mean(x, 7)": lambda d: earlier(d, d.x, range(7)).mean(axis=1, skipna=False),
    "rolling_mean(x, 6, min_periods=1)": lambda d: earlier(d, d.x, range(6)).mean(axis=1),
    "rolling_mean(lag(y, 4), 2)": lambda d: earlier(d, d.y, [4, 5]).mean(axis=1, skipna=False),
    'rolling_mean(kind == "u", 3)': lambda d: earlier(d, 1.0 * (d.kind == "u"), range(3)).mean(
        axis=1, skipna=False
    ),
    "ewm(x, halflife=2.5)": lambda d: decayed(d, d.x, 2.5),
    "ewm(lag(y, 2), halflife=30)": lambda d: decayed(d, d.y, 30, back=2),
    "ewm(x - lag(x, 1), halflife=3)": lambda d: decayed(d, d.x - earlier(d, d.x, [1])[0], 3),
    '1 * (lag(kind, 2) == "v")': lambda d: earlier(d, 1.0 * (d.kind == "v"), [2])[0],
}


def values(model, new=None):
    return model.predict(new) - model.params["Intercept"]


@quietly
@pytest.mark.parametrize("expression", EXPECTED)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), cut=st.integers(30, 70))
def test_values_go_by_time_in_the_fit_and_in_later_rows(expression, seed, cut, tmp_path_factory):
    data, path = untidy(seed), tmp_path_factory.mktemp("lags") / "model.gam"
    expected, (past, later) = EXPECTED[expression](data), (data[data.t < cut], data[data.t >= cut])
    model = nept_gam.fit(f"y ~ offset({expression})", past, weights="w", **IN_TIME)
    assert_allclose(
        values(model), expected[past.index].where(past.y.notna() & (past.w > 0)), 0, 1e-12
    )
    assert_allclose(values(model, data), expected, 0, 1e-12)
    model.save(path)
    for each in (model, nept_gam.load(path), pickle.loads(pickle.dumps(model))):
        assert_allclose(values(each, later), expected[later.index], 0, 1e-12)


def test_ewm_is_that_of_pandas():
    data = table(600).query("g == 'a'")
    model = nept_gam.fit("y ~ offset(ewm(x, halflife=6))", data, time="t")
    assert_allclose(values(model), data.x.ewm(halflife=6).mean(), 1e-13)


def test_an_outlier_leaves_no_rounding_in_later_means():
    data = table()
    model = nept_gam.fit("y ~ offset(rolling_mean(x, 5))", data, **IN_TIME)
    wild = data.assign(x=data.x.mask(data.index == 10, 1e18))
    assert_series_equal(model.predict(wild)[15:], model.predict(data)[15:], check_exact=True)


@quietly
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(A, k=5, by=B) + B + te(A, M, k=3)", {}),
        ('y ~ poly(A, 2) + A:B + s(B, bs="re")', {"ar": 1}),
        ("y ~ s(x, k=5, by=M) + scale(A)", {"scale_formula": "~ s(M, k=4)"}),
        ("I(y > 1.5) ~ s(A, k=5) + M", {"family": "binomial"}),
        ("exp(y) ~ s(x, k=5) + offset(log(A))", {"family": "gamma"}),
        ("y ~ s(A, k=5) + B + M", {"missing": "model"}),
        ("y ~ s(A, k=5)", {"family": nept_gam.families.Quantile(0.7)}),
    ],
)
def test_a_fit_is_that_with_the_columns_made_beforehand(formula, options):
    data = untidy(1)
    written = {"A": "lag(x, 1)", "B": "lag(kind, 2)", "M": "rolling_mean(x, 3)"}
    made = data.assign(A=earlier(data, data.x, [1])[0], B=earlier(data, data.kind, [2])[0])
    made["M"] = earlier(data, data.x, range(3)).mean(axis=1, skipna=False)
    plain, lags = nept_gam.fit(formula, made, **IN_TIME, **options), str.maketrans(written)
    options = {k: v.translate(lags) if k == "scale_formula" else v for k, v in options.items()}
    model = nept_gam.fit(formula.translate(lags), data, **IN_TIME, **options)
    ours, theirs = model.get_prediction(data), plain.get_prediction(made)
    assert_frame_equal(ours.summary_frame(), theirs.summary_frame(), rtol=1e-6)


def test_lagged_factors_keep_their_order_and_take_new_groups():
    data = table().astype({"kind": pd.CategoricalDtype(["w", "u", "v"])})
    model = nept_gam.fit("y ~ lag(kind, 1)", data, **IN_TIME)
    assert list(model.params.index[1:]) == ["lag(kind, 1)[T.u]", "lag(kind, 1)[T.v]"]
    codes = nept_gam.fit("y ~ lag(C(t % 3, ref=2), 1)", data, **IN_TIME)
    assert [name[-5:] for name in codes.params.index[1:]] == ["[T.0]", "[T.1]"]
    new = pd.DataFrame({"t": [80, 81], "g": "a", "kind": ["z", "u"]})
    with pytest.raises(DataError, match="has the level 'z' in row 1"):
        model.predict(new)
    random = nept_gam.fit('y ~ s(lag(kind, 1), bs="re")', data, **IN_TIME)
    assert values(random, new)[1] == pytest.approx(0, abs=1e-12)


def test_durations_are_steps_of_the_clock():
    data = table()
    steps = "y ~ lag(x, 7) + rolling_mean(x, 2) + ewm(x, halflife=1.5)"
    days = 'y ~ lag(x, "1W") + rolling_mean(x, "2d") + ewm(x, halflife="36h")'
    first, second = (nept_gam.fit(f, data, time="day", groups="g") for f in (steps, days))
    assert_allclose(first.params, second.params)
    data["day"] = np.tile(pd.date_range("2000-01-01", periods=80, freq="MS"), 2)
    model = nept_gam.fit('y ~ offset(lag(x, "365D"))', data, time="day", groups="g")
    assert_allclose(values(model), earlier(data, data.x, [12])[0])


def test_the_step_is_that_of_the_inputs_where_the_response_is_rarer():
    data = table()
    data["y"] = data.y.where(data.t % 4 == 0)
    with pytest.warns(NeptGamWarning, match="in 'y'"):
        model = nept_gam.fit("y ~ offset(lag(x, 1))", data, **IN_TIME)
    assert_allclose(values(model), earlier(data, data.x, [1])[0].where(data.y.notna()))
    assert "t, in steps of 1;" in str(model.summary())


def test_early_rows_go_quietly_and_gaps_follow_the_policy():
    data, formula = table(), "y ~ lag(rolling_mean(x, 3), 2)"
    model = nept_gam.fit(formula, data, missing="raise", **IN_TIME)
    assert model.nobs == 152 and "8 too early for the lags" in str(model.summary())
    holed = data.drop(index=40)
    with pytest.warns(NeptGamWarning, match=r"Dropped 3 of 159 rows .*3 in 'lag\(rolling_mean"):
        nept_gam.fit(formula, holed, **IN_TIME)
    with pytest.raises(DataError, match="the first in row 42"):
        nept_gam.fit(formula, holed, missing="raise", **IN_TIME)
    assert nept_gam.fit(formula, holed, missing="model", **IN_TIME).nobs == 159
    with pytest.raises(DataError, match="160 are too early for the lags"):
        nept_gam.fit("y ~ lag(x, 80)", data, **IN_TIME)


@quietly
def test_rows_to_be_forecast_may_be_in_the_training_table():
    data, formula = table(), "y ~ rolling_mean(x, 5) + ewm(x, halflife=4) + lag(x, 3)"
    future = data[data.t >= 70]
    whole = nept_gam.fit(formula, data.assign(y=data.y.where(data.t < 70)), **IN_TIME)
    expected = nept_gam.fit(formula, data[data.t < 70], **IN_TIME).forecast(future)
    assert expected.notna().all(axis=None)
    assert_frame_equal(whole.forecast(future), expected)
    assert_frame_equal(whole.forecast(future[future.t >= 75]), expected[future.t >= 75])


def test_a_model_keeps_only_what_later_rows_need():
    model = nept_gam.fit("y ~ lag(x, 3) + ewm(x, halflife=9)", table(), **IN_TIME)
    kept = model._fitted.history
    assert kept.times.tolist() == [77, 78, 79] * 2
    assert np.isfinite(kept.memories["ewm(x, halflife=9)"].values).sum() == 2


def test_rows_within_the_training_times_get_no_value_that_is_wrong():
    data = table()
    model = nept_gam.fit("y ~ offset(ewm(x, halflife=2))", data, **IN_TIME)
    some = data[data.t >= 30]
    found, expected = values(model, some), values(model)[some.index]
    assert found.isna().equals(some.t < 50)
    assert_allclose(found.dropna(), expected[some.t >= 50], 0, 1e-3)
    with pytest.warns(
        NeptGamWarning, match=r"ewm\(x, halflife=2\) lacks its earlier values in 1 of 1"
    ):
        model.predict(data[40:41])


def test_an_input_is_needed_only_beyond_its_lag():
    data = table()
    model = nept_gam.fit("y ~ s(lag(x, 3), k=4)", data[data.t < 70], **IN_TIME)
    near = data[data.t.between(70, 72)]
    assert_series_equal(model.predict(near[["t", "g"]]), model.predict(data)[near.index])
    with pytest.raises(DataError, match="no column 'x'"):
        model.predict(data.loc[data.t >= 70, ["t", "g"]])
    with pytest.raises(DataError, match="no column 't'"):
        model.predict(near[["x", "g"]])
    assert_allclose(model.predict({"x": [1.0]}, exclude="s(lag(x, 3))"), model.params["Intercept"])


def test_a_curve_takes_plain_values_or_rows_in_time():
    data, label = table(), "s(lag(x, 1))"
    model = nept_gam.fit("y ~ s(lag(x, 1), k=5)", data, **IN_TIME)
    curve = model.partial_effect(label)
    for name in ("x", "lag(x, 1)"):
        assert_frame_equal(model.partial_effect(label, {name: curve["lag(x, 1)"]}), curve)
    assert_allclose(model.partial_effect(label, data).estimate, model.predict(type="terms")[label])


WITH_RESPONSE = "y ~ s(x, k=4) + lag(y, 4) + ewm(lag(y, 5), halflife=3) + dlag(x, lags=4, k=3)"


@quietly
@pytest.mark.parametrize("ar", [None, 1])
def test_a_forecast_reads_no_later_response_and_no_later_input(ar):
    data = table()
    model = nept_gam.fit(WITH_RESPONSE, data[data.t < 60], ar=ar, **IN_TIME)
    history, new = data[data.t.between(60, 69)], data[data.t.between(70, 73)]
    expected = model.forecast(new, history)
    assert expected.notna().all(axis=None)
    if ar is None:
        assert_allclose(expected["mean"], model.predict(data)[new.index])
    for other in (new.assign(y=1e6), new.drop(columns="y")):
        assert_frame_equal(model.forecast(other, history), expected, check_exact=True)
    changed = model.forecast(new.assign(x=new.x.mask(new.t == 72, 1.5)), history)
    assert (changed["mean"] != expected["mean"]).equals(new.t >= 72)
    moved = model.forecast(new, history.assign(y=history.y + (history.t == 66)))
    assert (moved["mean"] != expected["mean"]).all()
    with pytest.raises(ArgumentError, match=r"new covers 5 steps, but lag\(y, 4\) reads"):
        model.forecast(data[data.t.between(70, 74)], history)


@quietly
def test_a_family_of_several_predictors_reads_no_later_response_either(tmp_path):
    data, formulas = table(), ["y ~ lag(y, 2)", "~ dlag(x, lags=3, k=3)"]
    model = nept_gam.fit(formulas, data[data.t < 60], family="gaulss", **IN_TIME)
    history, new = data[data.t.between(60, 69)], data[data.t.between(70, 71)]
    expected = model.get_prediction(data).summary_frame().loc[new.index]
    assert_frame_equal(model.forecast(new.assign(y=9.0), history), expected)
    assert len(model.lag_effects(model.edf.index[0], 1.5).by_lag) == 4
    with pytest.raises(ArgumentError, match="new covers 10 steps"):
        model.forecast(history)
    data.to_parquet(tmp_path / "rows.parquet")
    for method in (model.predict, model.parameters):
        with pytest.raises(ArgumentError, match="in memory"):
            method(tmp_path / "rows.parquet")


def test_a_forecast_after_a_gap_says_what_it_lacks():
    data = table()
    model = nept_gam.fit("y ~ lag(y, 2)", data[data.t < 60], **IN_TIME)
    new = data[data.t.between(61, 62)]
    with pytest.warns(NeptGamWarning, match=r"lag\(y, 2\) lacks its earlier values in 2 of 4"):
        assert model.forecast(new)["mean"].isna().equals(new.t == 62)
    for missing in ("drop", "model"):
        model = nept_gam.fit("y ~ lag(y, 2)", data[data.t < 60], missing=missing, **IN_TIME)
        with pytest.warns(NeptGamWarning, match="lacks its earlier values in 2 of 2") as notes:
            model.forecast(data[data.t == 70])
        assert len(notes) == 1


@quietly
@pytest.mark.parametrize("ar", [None, 1])
def test_a_backtest_is_a_run_of_forecasts_that_see_no_future(ar):
    data = table().sample(frac=1, random_state=0)
    data["y"] = data.y.mask(data.t == 30)
    options = {"horizon": 4, "start": 64, "refits": 2, "ar": ar, **IN_TIME}
    found = nept_gam.backtest(WITH_RESPONSE, data, **options).forecasts
    model = nept_gam.fit(WITH_RESPONSE, data[data.t < 64], ar=ar, **IN_TIME)
    direct = model.forecast(data[data.t.between(68, 71)], data[data.t < 68])
    assert_frame_equal(found.loc[direct.index, direct.columns], direct)
    later = data.assign(y=data.y + 50 * (data.t > 67), x=data.x + 0.1 * (data.t > 71))
    other = nept_gam.backtest(WITH_RESPONSE, later, **options).forecasts
    assert (other["mean"] == found["mean"]).equals(found.origin <= 67)
    with pytest.raises(ArgumentError, match="horizon= asks for 5 steps"):
        nept_gam.backtest(WITH_RESPONSE, data, **options | {"horizon": 5})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lag(x, -1)", "would read the future"),
        ("y ~ lag(x, 1.5)", "whole number of steps"),
        ("y ~ lag(x, 1e9)", "limit of 1,000,000"),
        ("y ~ lag(3, 1)", "not a constant"),
        ("y ~ rolling_mean(x)", "Wrong number of arguments"),
        ("y ~ rolling_mean(x, 0)", "from 1 to"),
        ("y ~ rolling_mean(x, 3, min_periods=4)", "min_periods cannot be over"),
        ("y ~ ewm(x, halflife=0)", "positive number"),
        ('y ~ lag(x, "-2D")', "not a positive duration"),
        ('y ~ lag(x, "2")', "not a positive duration"),
        ('y ~ lag(x, "soon")', "not a positive duration"),
        ('y ~ lag(x, "36h")', "1.5 of them"),
        ("y ~ lag(y, 0)", r"leaks the response.*lag\(y, 1\)"),
        ("log(y) ~ s(rolling_mean(y, 3))", "leaks"),
        ("y ~ s(x, by=ewm(exp(y), halflife=2))", "leaks"),
        ("y ~ offset(y - lag(y, 1))", "leaks"),
        ("y ~ dlag(y, lags=3)", r"dlag\(y, lags=3\) reads 'y'"),
        ("I(y - lag(y, 1)) ~ x", "offset"),
    ],
)
def test_refused_formulas(formula, message):
    with pytest.raises(FormulaError, match=message):
        nept_gam.fit(formula, table(), time="day", groups="g")


def test_other_refusals(tmp_path):
    data, path = table(), tmp_path / "rows.parquet"
    data.to_parquet(path)
    with pytest.raises(FormulaError, match="leaks"):
        nept_gam.fit("y ~ x", data, scale_formula="~ ewm(y, halflife=2)", **IN_TIME)
    with pytest.raises(FormulaError, match="'t' holds numbers"):
        nept_gam.fit('y ~ lag(x, "1D")', data, **IN_TIME)
    with pytest.raises(DataError, match="'kind' is text"):
        nept_gam.fit("y ~ rolling_mean(kind, 2)", data, **IN_TIME)
    with pytest.raises(DataError, match="'day' holds times"):
        nept_gam.fit("y ~ dlag(day, lags=2)", data, **IN_TIME)
    with pytest.raises(DataError, match="twice, in rows 0 and 80"):
        nept_gam.fit("y ~ lag(x, 1)", data, time="t")
    with pytest.raises(DataError, match="Rename it"):
        nept_gam.fit("y ~ lag(x, 1)", data.assign(**{"lag(x, 1)": 1}), **IN_TIME)
    for rows in (data, path):
        with pytest.raises(ArgumentError, match=r"lag\(x, 1\) needs time="):
            nept_gam.fit("y ~ lag(x, 1)", rows)
    with pytest.raises(ArgumentError, match="in memory"):
        nept_gam.fit("y ~ lag(x, 1)", path, **IN_TIME)
    model = nept_gam.fit("y ~ lag(x, 1)", data, **IN_TIME)
    for method in (model.predict, model.get_prediction):
        with pytest.raises(ArgumentError, match="in memory"):
            method(path)
    with pytest.raises(ArgumentError, match="in memory"):
        model.predict_to_parquet(path, tmp_path / "out.parquet")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"value":3,', '"value":-3,'),
        ('"memories":{"type":"dict","items":{"lag', '"memories":{"type":"dict","items":{"log'),
        ('"spacing":"sqrt"', '"spacing":"cube"'),
        ('"first":0,"last":4', '"first":0,"last":5'),
    ],
)
def test_a_damaged_file_is_refused(old, new, tmp_path):
    path = tmp_path / "model.gam"
    nept_gam.fit("y ~ lag(x, 3) + dlag(x, lags=4, k=3)", table(), **IN_TIME).save(path)
    members = members_of(path)
    del members["header.json"]
    assert old.encode() in members["model.json"]
    state = members["model.json"].replace(old.encode(), new.encode())
    write_members(members | {"model.json": state}, path)
    with pytest.raises(DataError):
        nept_gam.load(path)
