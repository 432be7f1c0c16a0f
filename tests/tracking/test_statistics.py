"""The filter against statsmodels, and what a tracker gains and risks in simulated worlds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import nept_gam
from nept_gam.tracking import conformal
from tests.benchmarks.tracking import both, rmse, simulated

FORMULA = "y ~ s(x, k=8) + z"
PLACED = {"time": "t", "groups": "series"}


def covered(table):
    return table.observed.between(table.obs_ci_lower, table.obs_ci_upper).mean()


def test_each_filter_is_statsmodels_kalman_filter():
    data = simulated("calm", 1, 150, 40, "D", 0, 0).assign(w=lambda d: 0.5 + d.z)
    model = nept_gam.fit(FORMULA, data[:150], time="t", weights="w")
    rows = data[150:].drop([160, 161, 175])
    tracker = model.track().observe(rows)
    reader, stream, count = tracker._reader, tracker._stream, len(rows)
    x = model.predict(rows, type="terms")[list(reader.spans)].to_numpy()
    x = x - x[0] + reader.values(model._predictor(rows, ()))[0][0, 1:-1]  # centred as in the fit
    noises, seen = model.scale / rows.w.to_numpy(), np.arange(1, count + 1)
    shapes = np.empty((2, count, 3, 3))
    for t in range(count):
        noise, centre = 1 / np.mean(1 / noises[: t + 1]), x[: t + 1].mean(0)
        squares = model._fitted.domain.spread**2 / 3 + ((x[: t + 1] - centre) ** 2).sum(0)
        turn = np.r_[-centre[None], np.eye(2)]
        shapes[0, t] = np.diag([noise, 0, 0])
        shapes[1, t] = turn * (noise / (squares / (seen[t] + 1) + 0.01 * noise) / 2) @ turn.T
    for k, drifts in list(enumerate(stream.plan.drifts))[1:]:
        steps = np.tensordot(drifts, shapes, 1)
        peer = KalmanFilter(1, 3, 3, tolerance=0)
        peer.bind((rows.y - model.predict(rows)).to_numpy().copy())
        peer["design"], peer["obs_cov"] = np.c_[np.ones(count), x].T[None], noises[None, None]
        peer["transition"] = peer["selection"] = np.eye(3)
        peer["state_cov"] = (np.roll(steps, -1, 0) * np.diff(rows.index, append=0)[:, None, None]).T
        peer.initialize_known(np.zeros(3), steps[0] * max(0.05 / drifts[0], 1))
        found = peer.filter()
        np.testing.assert_allclose(stream.beliefs.states[0, k], found.filtered_state[:, -1], 1e-7)
        covariance = found.filtered_state_cov[..., -1]
        np.testing.assert_allclose(stream.beliefs.covariances[0, k], covariance, 1e-7)


@pytest.mark.parametrize(
    ("world", "phi", "formula", "options", "most"),
    [
        ("calm", 0, FORMULA, {}, 1.02),
        ("calm", 0.6, FORMULA + " + lag(y, 1)", {}, 1.02),
        ("heavy", 0.9, FORMULA, {"ar": 1}, 1.02),
        ("calm", 0.8, FORMULA, {"ar": 1, "horizon": 12}, 1.02),
        ("drift", 0, FORMULA, {}, 0.9),
        ("break", 0.5, FORMULA, {"ar": 1, "horizon": 3}, 0.55),
    ],
)
def test_it_gains_when_the_world_moves_and_loses_little_when_not(
    world, phi, formula, options, most
):
    data = simulated(world, 16, 80, 180, "D", phi, 7)
    frozen, tracked = both(formula, data, start=data.t[80], **PLACED, **{"horizon": 1} | options)
    assert rmse(tracked) < most * rmse(frozen)
    assert 0.93 < covered(tracked) < 0.97


def test_the_multipliers_are_those_of_the_break_also_on_a_log_scale():
    data = simulated("break", 6, 100, 300, "D", 0, 1)
    early = data.t < data.t[100]
    model = nept_gam.fit("calls ~ s(x, k=8) + z", data[early], family="poisson", **PLACED)
    tracker = model.track().observe(data[~early])
    last = tracker.multipliers.groupby("series").last().median()
    assert last["level"] == pytest.approx(5 / 4, abs=0.15)
    assert last["s(x)"] == pytest.approx(1.5, abs=0.15)
    assert tracker.multipliers.xs(0)["level"].iloc[:20].abs().max() < 0.2


def test_intervals_learn_errors_that_are_wider_and_not_normal():
    data = simulated("calm", 12, 60, 400, "D", 0, 2)
    late = data.t >= data.t[60]
    data["y"] += late * 4 * np.random.default_rng(0).laplace(size=len(data))
    options = {"start": data.t[60], "horizon": 4, "refits": 1, "track": True, "alpha": 0.3}
    table = nept_gam.backtest(FORMULA, data, **PLACED, **options).forecasts
    assert covered(table[table.time > data.t[160]]) == pytest.approx(0.7, abs=0.025)


@pytest.mark.parametrize(("formula", "ar"), [(FORMULA, 1), (FORMULA + " + lag(y, 1)", None)])
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_one_gross_outlier_leaves_no_mark(formula, ar):
    data = simulated("calm", 1, 200, 41, "D", 0.7, 3)
    model = nept_gam.fit(formula, data[:200], time="t", ar=ar)
    faulty = data.assign(y=data.y.mask(data.index == 232, 1e7))
    clean, hit = (model.track().observe(d[200:240]).forecast(data[240:]) for d in (data, faulty))
    assert np.abs(clean.iloc[0, :6] - hit.iloc[0, :6]).max() < 0.5


def test_a_new_daily_shape_is_learned():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"t": pd.date_range("2024", periods=720, freq="2h")})
    data["hour"] = data.t.dt.hour
    shape = np.where(
        data.index < 360, np.sin(data.hour * np.pi / 12), np.cos(data.hour * np.pi / 6)
    )
    data["y"] = 5 * shape + rng.normal(size=720)
    tracked = both("y ~ s(hour, k=6)", data, time="t", horizon=12, start=data.t[300])[1]
    assert rmse(tracked[-120:]) < 1.5  # no multiplier of the old shape gets under 3.5


def test_intervals_hold_from_one_time_of_day():
    data = simulated("calm", 16, 60, 240, "12h", 0, 5)
    is_day = data.t.dt.hour >= 12
    data["y"] += is_day * 3 * np.random.default_rng(0).normal(size=len(data))
    options = {"start": data.t[60], "horizon": 2, "refits": 1, "track": True, "alpha": 0.2}
    table = nept_gam.backtest(FORMULA, data, **PLACED, **options).forecasts
    for _, own in table[table.time > data.t[180]].groupby("horizon"):
        assert covered(own) == pytest.approx(0.8, abs=0.06)


def test_counts_after_a_long_closure_get_useful_intervals():
    data = simulated("calm", 1, 200, 261, "D", 0, 6)
    data["calls"] = data.calls.mask(data.index.isin(range(200, 400)), 0)
    model = nept_gam.fit("calls ~ s(x, k=6) + z", data[:200], time="t", family="poisson")
    found, frozen = model.track().observe(data[200:430]), model.forecast(data[430:])
    assert found.forecast(data[430:]).obs_ci_upper.mean() < 2 * frozen.obs_ci_upper.mean()


def test_the_cube_root_gives_a_gamma_its_quantiles():
    scores, shape = np.array([-1.96, 0, 1.96]), 4.0
    found = conformal.skewed(scores, skew := np.array(2 / np.sqrt(shape)))
    exact = (stats.gamma.ppf(stats.norm.cdf(scores), shape) - shape) / np.sqrt(shape)
    np.testing.assert_allclose(found, exact, atol=0.01)
    np.testing.assert_allclose(conformal.evened(found, skew), scores, atol=1e-12)


def test_the_error_of_a_mean_under_strong_ar_starts_near_the_models():
    data = simulated("calm", 40, 60, 1, "D", 0.98, 0)
    past, new = data[data.t < data.t.max()], data[data.t == data.t.max()]
    model = nept_gam.fit(FORMULA, past, ar=1, **PLACED)
    ours, exact = (each.forecast(new).mean_se.mean() for each in (model.track(), model))
    assert 0.8 < ours / exact < 1.5
