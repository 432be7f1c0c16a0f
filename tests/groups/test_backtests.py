import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from pandas.testing import assert_frame_equal

from nept_gam import ArgumentError, DataError, NeptGamWarning, backtest, combine, fit_groups
from tests.groups.tables import shops

SHOPS = shops(count=48).reset_index(drop=True)
PLACES = ["period", "origin", "time", "horizon", "observed", "naive"]


def hours(days=40, zone=None, start="2024-01-01") -> pd.DataFrame:
    rng = np.random.default_rng(0)
    times = pd.date_range(start, periods=3 * days, freq="8h").tz_localize(zone)
    data = pd.DataFrame({"time": times, "hour": times.hour, "x": rng.normal(size=len(times))})
    wander = np.sin(np.arange(len(data)) / 12)
    return data.assign(y=data.x * data.hour / 4 + wander + rng.normal(0, 0.2, len(data)))


@pytest.mark.parametrize("track", [False, True])
def test_each_shop_is_its_own_backtest(track):
    options = {
        "time": "date",
        "horizon": 3,
        "every": 2,
        "refits": 2,
        "ar": {1: 0.5},
        "track": track,
    }
    result = backtest("y ~ x", SHOPS, by="shop", weights=SHOPS.w.to_numpy(), **options)
    west = SHOPS[SHOPS.shop == "west"]
    alone, table = backtest("y ~ x", west, weights="w", **options), result.forecasts
    assert_frame_equal(table[table.group == "west"][alone.forecasts.columns], alone.forecasts)
    np.testing.assert_allclose(result.by_group.loc["west"], alone.overall)
    assert table.series.equals(table.group) and not result.failures
    pyplot.close(result.plot())


@pytest.mark.parametrize(("track", "horizon"), [(False, 3), (True, 3), (True, 1)])
def test_times_of_day_share_the_origins_of_the_whole_series(track, horizon):
    data, formula = hours(), "y ~ x + lag(y, 1)"
    options = {"time": "time", "horizon": horizon, "refits": 1, "start": "2024-02-01"}
    result = backtest(formula, data, by="hour", track=track, **options)
    pooled = backtest("y ~ x", data, **options)
    assert_frame_equal(result.forecasts[PLACES], pooled.forecasts[PLACES])
    models, day = fit_groups(formula, data[:93], "hour", time="time"), data[-3:]
    if track:
        expected = models.track().observe(data[93:-3]).forecast(day)
    else:
        expected = models.forecast(day, data[93:-3])
    assert_frame_equal(result.forecasts[expected.columns][-3:], expected)
    weights = combine({"hourly": result, "pooled": pooled}).weights
    assert weights.index.equals(data.index[93:]) and weights.hourly.iloc[-1] > 0.8


@pytest.mark.parametrize(("by", "track"), [(["hour"], True), (["meter", "hour"], False)])
def test_a_future_response_changes_no_earlier_forecast(by, track):
    data = pd.concat([hours(24).assign(meter=j) for j in range(len(by))], ignore_index=True)
    options = {
        "time": "time",
        "horizon": 3,
        "every": 2,
        "refits": 2,
        "ar": {1: 0.5},
        "track": track,
    }
    cut = pd.Timestamp("2024-01-21 08:00")
    first, second = (
        backtest("y ~ x + lag(y, 1)", each, by=by, **options).forecasts.drop(columns="observed")
        for each in (data, data.assign(y=data.y + 50 * (data.time >= cut)))
    )
    earlier = (first.origin < cut).to_numpy()
    assert (first.time[earlier] >= cut).any() and first["mean"].notna().all()
    assert_frame_equal(first[earlier], second[earlier])
    assert not np.allclose(first["mean"][~earlier], second["mean"][~earlier])


def test_a_short_day_lets_no_lag_pass_the_origin():
    times = pd.date_range("2024-03-10", "2024-04-02", freq="h", tz="Europe/Paris")
    data = pd.DataFrame({"time": times, "hour": times.hour})[times.hour >= 22]
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    options = {"time": "time", "horizon": 24, "refits": 1, "start": "2024-03-28 23:00"}
    table = backtest("y ~ lag(y, 1)", data, by="hour", **options).forecasts
    assert table.time[table["mean"].isna()].tolist() == [
        pd.Timestamp("2024-03-31 23:00", tz=times.tz)
    ]
    with pytest.raises(ArgumentError, match="reads the response 1 step back"):
        backtest("y ~ lag(y, 1)", data, by="hour", **options | {"horizon": 25})


def test_a_shop_that_opens_late_is_forecast_once_it_can_be():
    data = SHOPS[(SHOPS.shop != "east") | (SHOPS.date >= "2024-02-01")]
    options = {"time": "date", "horizon": 1, "refits": 2, "start": "2024-02-01", "by": "shop"}
    with pytest.warns(NeptGamWarning, match="1 of 3 groups failed") as caught:
        result = backtest("y ~ x", data, **options)
    table = result.forecasts
    lacking = (table.group == "east") & (table.period == "2024-02-01")
    assert len(caught) == 1 and list(result.failures) == ["east"] and "failed" in repr(result)
    assert table["mean"].isna().equals(lacking) and table.extrapolated.dtype == bool
    pooled = backtest("y ~ x", data, **options | {"by": None, "groups": "shop"})
    weights = combine({True: result, False: pooled}).weights
    assert (weights[False][lacking] == 1).all() and weights[True].iloc[-1] > 0
    with pytest.raises(DataError, match="twice in one series of 'shop'"):
        backtest("y ~ x", pd.concat([data, data[:1]]), **options)
    with pytest.raises(ArgumentError, match="n_jobs= shares"):
        backtest("y ~ x", data, time="date", horizon=1, n_jobs=2)
