import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.metrics import mean_pinball_loss

import nept_gam
from nept_gam import ArgumentError
from nept_gam.families import Quantile
from tests.series import dense

FORMULA = "y ~ s(x, k=6) + offset(trend)"
DATA = dense.series({1: 0.8}, 160, groups=2).query("t % 31 != 7").sample(frac=1, random_state=0)
COLUMNS = ["mean", "mean_se", "obs_ci_lower", "obs_ci_upper"]


def backtest(data=DATA, formula=FORMULA, **options):
    usual = {"time": "t", "groups": "g", "ar": 1, "horizon": 6, "start": 120, "refits": 2}
    return nept_gam.backtest(formula, data, **usual | options)


@pytest.fixture(scope="module")
def result():
    return backtest(every=4, season=5, weights="w", alpha=0.2)


def test_it_is_a_loop_of_fits_and_forecasts(result):
    table = result.forecasts
    assert table.origin.unique().tolist() == list(range(119, 159, 4))
    for _, period in table.groupby("period"):
        known = DATA[DATA.t <= period.origin.min()]
        model = nept_gam.fit(FORMULA, known, time="t", groups="g", ar=1, weights="w")
        for origin, found in period.groupby("origin"):
            new = DATA[DATA.t.between(origin + 1, origin + 6)].sort_index()
            expected = model.forecast(new, DATA[DATA.t <= origin], alpha=0.2)
            pd.testing.assert_frame_equal(found[COLUMNS], expected[COLUMNS], atol=1e-5)
            np.testing.assert_array_equal(found[["observed", "time"]], new[["y", "t"]])
            np.testing.assert_array_equal(found.horizon, new.t - origin)


def test_nothing_is_learned_from_the_future():
    formula, later = "y ~ wav(x) + s(t) + scale(w)", DATA.t > 143
    changed = DATA.assign(**{name: DATA[name].mask(later, 50 * DATA[name]) for name in "xw"})
    changed["y"] = DATA.y.mask(DATA.t > 137, 1000.0)
    before, after = (backtest(data, formula).forecasts for data in (DATA, changed))
    shown, early = [*COLUMNS, "naive"], before.origin <= 137
    pd.testing.assert_frame_equal(after.loc[early, shown], before.loc[early, shown])
    assert (after["mean"] - before["mean"])[~early].abs().min() > 1


def test_the_naive_forecast_is_the_last_known_value_a_whole_season_back(result):
    for row in result.forecasts.itertuples():
        same = DATA[(DATA.g == row.series) & (DATA.t <= row.origin) & (DATA.t % 5 == row.time % 5)]
        assert row.naive == same.y[same.t.idxmax()]


def test_scores(result):
    table = result.forecasts
    for scores, rows in [
        (result.overall, table),
        (result.by_horizon.loc[3], table[table.horizon == 3]),
        (result.by_period.iloc[1], table[table.period == table.period.max()]),
    ]:
        y, low, high = rows.observed, rows.obs_ci_lower, rows.obs_ci_upper
        levels = {0.1: low, 0.5: rows["mean"], 0.9: high}
        expected = {
            "count": len(rows),
            "rmse": np.sqrt(np.mean((y - rows["mean"]) ** 2)),
            "mae": np.mean(abs(y - rows["mean"])),
            "bias": np.mean(rows["mean"] - y),
            "pinball": np.mean([mean_pinball_loss(y, q, alpha=a) for a, q in levels.items()]),
            "coverage": np.mean((low <= y) & (y <= high)),
            "width": np.mean(high - low),
            "naive_rmse": np.sqrt(np.mean((y - rows.naive) ** 2)),
            "naive_mae": np.mean(abs(y - rows.naive)),
        }
        assert scores.to_dict() == pytest.approx(expected)


def test_weights_as_an_array_are_those_of_the_column(result):
    other = backtest(every=4, season=5, weights=DATA.w.to_numpy(), alpha=0.2)
    pd.testing.assert_frame_equal(other.forecasts, result.forecasts)


def test_dates_and_their_usual_season():
    times = pd.date_range("2021-10-26", periods=160, freq="h", tz="Europe/Paris")
    dated = backtest(DATA.assign(t=times[DATA.t]), start="2021-10-31")
    pd.testing.assert_frame_equal(dated.by_horizon, backtest(season=24).by_horizon)
    assert dated.by_period.index[0] == times[120]


def test_rows_without_a_response_are_not_scored():
    lost = DATA.t == 140
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped"):
        found = backtest(DATA.assign(y=DATA.y.mask(lost)))
    pd.testing.assert_series_equal(found.overall, backtest(DATA[~lost]).overall)


@pytest.mark.parametrize(
    "options", [{"family": "poisson"}, {"scale_formula": "~ x"}, {"family": Quantile(0.8)}]
)
def test_other_models(options):
    data = DATA.assign(y=np.random.default_rng(0).poisson(np.exp(2 + DATA.x)))
    found = backtest(data, "y ~ x", ar=None, refits=1, **options).forecasts
    model = nept_gam.fit("y ~ x", data[data.t < 120].sort_index(), **options)
    expected = model.get_prediction(data.loc[found.index]).summary_frame()
    pd.testing.assert_frame_equal(found[COLUMNS], expected[COLUMNS])
    if isinstance(options.get("family"), Quantile):
        with pytest.raises(ArgumentError, match="ar="):
            backtest(data, "y ~ x", **options)


def test_a_quantile_is_scored_at_its_own_level():
    result = backtest(ar=None, family=Quantile(0.8), refits=1)
    y, quantile = result.forecasts.observed, result.forecasts["mean"]
    assert result.overall.pinball == pytest.approx(mean_pinball_loss(y, quantile, alpha=0.8))
    assert result.overall.coverage == pytest.approx(np.mean(y <= quantile))


def test_plot_and_text(result):
    figure = result.plot()
    _, errors, coverage, periods = figure.axes
    np.testing.assert_array_equal(errors.lines[0].get_ydata(), result.by_horizon.rmse)
    np.testing.assert_array_equal(coverage.lines[-1].get_ydata(), result.by_horizon.coverage)
    np.testing.assert_array_equal(periods.lines[1].get_ydata()[:-1], result.by_period.naive_rmse)
    pyplot.close(figure)
    assert "10 origins, with 80% intervals" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": "1D"}, "horizon must be"),
        ({"every": 1.5}, "every must be"),
        ({"refits": True}, "refits must be"),
        ({"season": -1}, "season must be"),
        ({"start": 0}, "start must be a time after 0"),
        ({"start": "2020-01-01"}, "start must be"),
        ({"alpha": 5}, "alpha"),
        ({"famly": "poisson"}, "'famly'.*'family'"),
        ({"time": None, "groups": None, "ar": None}, "needs time="),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ArgumentError, match=message):
        backtest(**options)


def test_future_rows_without_a_response_change_nothing():
    future = DATA.assign(t=DATA.t + 160, y=np.nan).set_axis(DATA.index + 1000)
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped"):
        found = backtest(pd.concat([DATA, future]), start=None, refits=1)
    pd.testing.assert_frame_equal(found.forecasts, backtest(start=None, refits=1).forecasts)


def test_a_period_can_be_the_start():
    months = pd.period_range("2000-01", periods=160, freq="M")
    found = backtest(DATA.assign(t=months[DATA.t]), start=months[120], refits=1)
    assert found.overall.rmse == pytest.approx(backtest(refits=1).overall.rmse)


def test_series_can_be_half_a_step_out_of_phase():
    data = dense.series({1: 0.8}, 160, groups=3)
    data["t"] = data.t + np.array([0, 0.5, 1.5])[pd.factorize(data.g)[0]]
    table = backtest(data, refits=1).forecasts
    assert (np.ceil(table.time - table.origin) == table.horizon).all()


def test_an_error_says_which_rows_the_fit_saw():
    with pytest.raises(nept_gam.DataError, match=r"not fitted with.*rows up to 119; a later start"):
        backtest(DATA.assign(era=np.where(DATA.t > 130, "c", DATA.g.astype(str))), "y ~ era")


def test_a_time_in_the_index_is_pointed_out():
    with pytest.raises(nept_gam.DataError, match=r"'t' is the data's index.*reset_index"):
        backtest(DATA.set_index(["g", "t"]))


def test_a_family_with_several_formulas_is_forecast_as_its_model_does():
    formulas, options = ["y ~ x + lag(y, 6)", "~ x"], {"family": "gaulss", "missing": "model"}
    table = backtest(formula=formulas, ar=None, refits=1, **options).forecasts
    model = nept_gam.fit(formulas, DATA.query("t < 120"), time="t", groups="g", **options)
    first = model.forecast(DATA.query("120 <= t < 126").drop(columns="y"))
    np.testing.assert_allclose(table.loc[first.index, COLUMNS], first[COLUMNS])


@pytest.mark.parametrize(("response", "family"), [("y > 0", "ordinal"), ("Surv(t, y > 0)", "cox")])
def test_classes_and_censored_times_are_refused(response, family):
    with pytest.raises(ArgumentError, match="scores forecasts of a number"):
        backtest(formula=f"{response} ~ x", family=family, ar=None)
