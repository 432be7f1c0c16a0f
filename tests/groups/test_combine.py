import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import optimize

import nept_gam
from nept_gam import ArgumentError, DataError, combine
from nept_gam.numerics.mixtures import best_mixtures


def experts(count=300, spreads=(1, 1.5, 4), seed=0):
    rng = np.random.default_rng(seed)
    index = pd.date_range("2024-03-30", periods=count, freq="30min", tz="Europe/Paris")
    y = pd.Series(50 + 10 * np.sin(np.arange(count) / 8), index)
    names = list("abcdefghijkl"[: len(spreads)])
    noise = pd.DataFrame(rng.normal(0, spreads, (count, len(spreads))), index, names)
    return noise.add(y, axis=0), y


def rmse(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(1, 9), st.integers(1, 30))
def test_a_best_mixture_is_that_of_nonnegative_least_squares(seed, size, count):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(count, size)) * rng.lognormal(size=size) + rng.normal(size=(count, 1))
    allowed = np.append(rng.random(size - 1) < 0.7, True)
    ours = best_mixtures((errors.T @ errors)[None], allowed[None])[0]
    system = np.vstack([errors, np.ones(size)])[:, allowed]
    theirs = optimize.nnls(system, np.append(np.zeros(count), 1))[0]
    assert ours.min() >= 0 and ours.sum() == pytest.approx(1) and not ours[~allowed].any()
    least = rmse(errors[:, allowed] @ theirs / theirs.sum())
    assert rmse(errors @ ours) == pytest.approx(least, rel=1e-6, abs=1e-4)


def test_it_nearly_matches_the_best_fixed_weights():
    forecasts, y = experts(1500)
    result, precisions = combine(forecasts, y), 1 / np.array([1, 1.5, 4]) ** 2
    ideal = rmse(forecasts @ (precisions / precisions.sum()) - y)
    scores = result.scores.rmse
    assert scores["combined"] == pytest.approx(rmse(result.forecast - y))
    assert 0.99 * ideal < scores["best fixed weights"] <= ideal
    assert scores["combined"] < 1.03 * ideal < scores["a"] < scores["equal weights"]
    np.testing.assert_allclose((result.weights * forecasts).sum(axis=1), result.forecast)
    np.testing.assert_allclose(result.weights.sum(axis=1), 1)
    assert result.weights.min().min() >= 0


def test_it_follows_a_change_after_a_long_calm():
    forecasts, y = experts(3300, (0.5, 1))
    forecasts.iloc[3000:, 0] += 4
    result = combine(forecasts, y)
    assert result.weights.a[2000:3000].mean() > 0.7
    assert rmse((result.forecast - y)[3020:]) < 1.1 * rmse((forecasts.b - y)[3020:])


@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1e20, 0), (-3, 1000)])
def test_units_do_not_matter(scale, shift):
    forecasts, y = experts(120)
    moved = combine(forecasts * scale + shift, y * scale + shift)
    np.testing.assert_allclose(moved.weights, combine(forecasts, y).weights, atol=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(1, 12), st.integers(25, 60))
def test_a_response_changes_no_weight_before_it_is_known(seed, delay, row):
    (forecasts, y), rng = experts(80, seed=seed), np.random.default_rng(seed)
    forecasts = forecasts.mask(rng.random(forecasts.shape) < 0.1)
    changed = y.copy()
    changed.iloc[row:] = rng.choice([np.nan, 0, 1e4], 80 - row)
    first, second = (combine(forecasts, each, delay=delay).weights for each in (y, changed))
    shorter = combine(forecasts[: row + delay], y, delay=delay).weights
    for other in (second, shorter):
        np.testing.assert_allclose(first[: row + delay], other[: row + delay], atol=1e-6)
    assert not np.allclose(first, second, equal_nan=True)


def test_delays_durations_and_origins_agree_in_any_order():
    forecasts, y = experts(150)
    expected = combine(forecasts, y, delay=48).weights
    assert (expected[:48].std(axis=1) < 1e-9).all() and expected.iloc[48].std() > 0.01
    mixed = forecasts.sample(frac=1, random_state=0)
    for keywords in ({"delay": "1D"}, {"origins": mixed.index - pd.Timedelta("24h")}):
        found = combine(mixed, y, **keywords).weights
        pd.testing.assert_frame_equal(found, expected.loc[mixed.index], atol=1e-6)


def test_rows_of_one_time_do_not_see_each_other():
    forecasts, y = experts(40)
    times = forecasts.index[::2].repeat(2)
    weights = combine(forecasts.set_axis(times), y.to_numpy()).weights.to_numpy()
    np.testing.assert_allclose(weights[::2], weights[1::2])


@pytest.mark.parametrize(
    "written",
    [
        lambda days: days.date,
        lambda days: days.astype(str),
        lambda days: (days + pd.Timedelta("6h")).tz_localize("Europe/Paris").astype(str),
        lambda days: pd.MultiIndex.from_arrays([["shop"] * len(days), days]),
    ],
    ids=["dates", "text", "offsets", "level"],
)
def test_times_in_any_form_keep_the_future_from_rows_that_come_newest_first(written):
    forecasts, y = experts(40)
    table = forecasts.assign(y=y).set_axis(pd.date_range("2024-03-20", periods=40))
    found = combine(table.set_axis(written(table.index))[::-1], "y").weights
    np.testing.assert_allclose(found[::-1], combine(table, "y").weights)


def test_gaps_and_rows_with_no_response():
    forecasts, y = experts(600, (0.3, 1, 30))
    forecasts.iloc[::2, 0] = forecasts.iloc[:100, 2] = forecasts.iloc[7] = np.nan
    result = combine(forecasts, y[:-10])
    assert result.forecast.isna().tolist() == [row == 7 for row in range(600)]
    assert not result.weights[forecasts.isna()].fillna(0).any().any()
    assert result.weights.a[101::2].mean() > 0.8 and result.weights.c.iloc[100] == 0
    assert result.scores["count"]["c"] == 490
    assert result.scores.combined_rmse["a"] < 1.2 * result.scores.rmse["a"]
    assert combine(forecasts[200:], y * np.nan).weights.iloc[1].tolist() == pytest.approx(
        [1 / 3] * 3
    )


def test_copies_a_perfect_model_and_a_single_one():
    forecasts, y = experts(60)
    weights = combine(forecasts.assign(copy=forecasts.a), y).weights
    np.testing.assert_allclose(weights.a, weights["copy"], atol=1e-4)
    np.testing.assert_allclose(combine(forecasts.assign(d=y), y).forecast[5:], y[5:], atol=1e-4)
    np.testing.assert_allclose(combine(forecasts[["b"]], y).forecast, forecasts.b)


def test_every_form_of_input_gives_the_same():
    forecasts, y = experts(50)
    expected = combine(forecasts, y).forecast
    tables = {"a": forecasts.a.to_frame("mean"), "b": forecasts.b[::-1], "c": [*forecasts.c]}
    for arguments in [
        (tables, y[::-1]),
        (forecasts.assign(y=y).astype("Float64"), "y"),
        (pl.from_pandas(forecasts), pl.Series(y.to_numpy())),
    ]:
        np.testing.assert_allclose(combine(*arguments).forecast, expected)
    partial = combine({"a": forecasts.a[:30], "b": forecasts.b[20:]}, y)
    assert partial.forecast.index.equals(y.index) and partial.forecast.notna().all()


def test_by_weights_each_set_alone():
    forecasts, y = experts(100)
    odd = np.arange(100) % 2 == 1
    found = combine(forecasts.assign(odd=odd), y, by="odd").weights
    pd.testing.assert_frame_equal(found[odd], combine(forecasts[odd], y).weights)


@pytest.mark.parametrize("every", [6, 3])
def test_backtests_bring_their_origins_and_series(every):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(240) // 2, "meter": ["p", "q"] * 120, "x": rng.random(240)})
    data["y"] = data.x * (data.meter == "p") * 5 + rng.normal(size=240)
    options = {"time": "t", "groups": "meter", "horizon": 6, "every": every, "refits": 1}
    tests = {f: nept_gam.backtest(f, data, **options) for f in ("y ~ meter", "y ~ meter * x")}
    result, table = combine(tests), tests["y ~ meter"].forecasts
    own = (table.series == "p").to_numpy()
    plain = result.forecasts[own].set_axis(table.time[own])
    expected = combine(plain, table.observed[own].to_numpy(), origins=[*table.origin[own]])
    assert result.forecast.index.equals(table.index)
    np.testing.assert_allclose(result.weights[own], expected.weights)
    assert combine(tests, by="horizon").forecast.notna().all()
    with pytest.raises(DataError, match="different responses"):
        combine(tests | {"other": nept_gam.backtest("exp(y) ~ x", data, **options)})
    with pytest.raises(ArgumentError, match="its own origins"):
        combine(tests, delay=2)


def test_mistakes_are_named():
    forecasts, y = experts(20)
    for arguments, keywords, message in [
        ((forecasts,), {}, "observed= is needed"),
        (([forecasts.a], y), {}, "a dict that names"),
        ((forecasts, y.reset_index(drop=True)), {}, "none of the forecasts'"),
        ((forecasts, y.to_numpy()[1:]), {}, "have 20 rows"),
        ((forecasts.assign(d="x"), y), {}, "'d' holds text"),
        ((forecasts.assign(d=np.inf), y), {}, "'d' is inf"),
        ((forecasts, y), {"delay": 0}, "from 1 up"),
        ((forecasts, y), {"delay": "soon"}, "from 1 up"),
        ((forecasts, y), {"origins": y.index}, "an earlier time"),
        ((forecasts, y), {"by": [None, 1] * 10}, "by= has no value"),
        ((pd.DataFrame(np.ones((2, 101))), [1, 2]), {}, "the limit is 100"),
    ]:
        with pytest.raises(nept_gam.NeptGamError, match=message):
            combine(*arguments, **keywords)


def test_it_prints_and_plots():
    forecasts, y = experts(60, [1] * 10)
    result = combine(forecasts.rename(columns={"a": "$_a$"}), y)
    figure = result.plot()
    assert "Combination of 10 models on 60 rows" in repr(result)
    assert figure.axes[0].get_legend().get_texts()[0].get_text() == "the others"
    pyplot.close(figure)
