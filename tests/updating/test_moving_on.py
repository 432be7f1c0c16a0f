"""New rows that lie beyond the old: in an input, and in time."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from tests.updating.tables import KNOTS, assert_same_fit, distance, frame, reloaded, table


def trend(count=900):
    rng, t = np.random.default_rng(0), np.arange(count)
    truth = np.sin(t / 50) + t / 400
    day, z = pd.date_range("2020-01-01", periods=count), rng.random(count)
    return pd.DataFrame(
        {"day": day, "t": t, "z": z, "f": np.resize([*"ab"], count), "truth": truth}
    ).assign(y=truth + rng.normal(0, 0.3, count))


TREND = trend()


@pytest.mark.parametrize(
    "term", ["s(day)", 's(t, bs="ps")', 's(t, bs="tp")', "wav(t)", "s(t, by=f)"]
)
def test_a_curve_is_continued_both_ways_and_fits_as_a_refit_does(term, tmp_path):
    model = nept_gam.fit(f"y ~ {term}", TREND[300:600])
    model = reloaded(model.update(TREND[600:750]), tmp_path).update(TREND[750:]).update(TREND[:300])
    found = model.get_prediction(TREND).summary_frame()  # with no warning
    errors = found["mean"] - TREND.truth
    assert not found.extrapolated.any() and errors.std() < 0.075
    assert (errors.abs() < 2 * found.mean_se).mean() > 0.85
    assert model.deviance == pytest.approx(((TREND.y - found["mean"]) ** 2).sum())
    curve = model.partial_effect(model.edf.index[0]).iloc[:, 0]
    assert curve.max() - curve.min() >= 0.99 * (TREND[curve.name].max() - TREND[curve.name].min())


@pytest.mark.parametrize("term", ["s(day)", 's(t, bs="ps")', "s(t, by=f)", "te(t, z)"])
def test_an_update_is_the_same_on_another_processor(term, other_signs, tmp_path):
    old, new = TREND[:600], TREND[600:700] if term != "te(t, z)" else TREND[100:200]
    model = nept_gam.fit(f"y ~ {term}", old)
    with other_signs():
        elsewhere = reloaded(model, tmp_path).update(new).predict(TREND[:600])
    np.testing.assert_allclose(elsewhere, model.update(new).predict(TREND[:600]), atol=1e-6)


def test_a_straight_trend_stays_straight():
    data = TREND.assign(y=TREND.y - TREND.truth + TREND.t / 100)
    model = nept_gam.fit("y ~ s(t)", data[:300]).update(data[300:])
    assert model.edf.iloc[0] < 2.5
    assert frame(model, {"t": [1000]})["mean"].iloc[0] == pytest.approx(10, abs=0.2)


def test_rows_just_beyond_an_end_add_no_column():
    first = nept_gam.fit("y ~ s(t, k=8) + te(t, z, k=3)", TREND[:600])
    model = first.update(TREND[600:620])
    assert model.params.index.equals(first.params.index)
    assert frame(model, TREND.assign(z=0.5)).extrapolated.tolist() == [False] * 620 + [True] * 280


def test_a_gap_opens_before_far_rows_and_closes_when_it_is_filled():
    model = nept_gam.fit("y ~ s(t)", TREND[:300]).update(TREND[700:])
    assert frame(model, {"t": [100, 500, 800]}).extrapolated.tolist() == [False, True, False]
    assert not frame(model.update(TREND[300:700]), TREND).extrapolated.any()


def test_cycles_holes_and_relations_that_new_rows_fill_are_no_longer_marked():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((1500, 3)), columns=[*"abc"]).assign(y=rng.normal(size=1500))
    ring = ((data.a - 0.5) ** 2 + (data.b - 0.5) ** 2 > 0.1) & (data.c < 0.6)
    old, new = (
        data[ring].assign(d=lambda d: d.a + rng.normal(0, 0.01, len(d))),
        data.assign(d=data.b),
    )
    first = nept_gam.fit('y ~ te(a, b, k=3) + s(c, bs="cc", period=1) + d', old)
    assert frame(first, new).extrapolated.mean() > 0.9
    assert not frame(first.update(new), new).extrapolated.any()


def test_a_basis_that_cannot_go_on_warns_of_a_few_far_rows_and_refuses_many():
    model = nept_gam.fit("y ~ te(t, z, k=3)", TREND[:300])
    with pytest.warns(nept_gam.NeptGamWarning, match="'t' is far outside 0 to 299 in 10 of"):
        model = model.update(TREND[400:410])
    with pytest.raises(nept_gam.DataError, match=r"Too many rows.*s\(t\)"):
        model.update(TREND[410:420])
    with pytest.raises(nept_gam.DataError, match=r"'t' reaches 1000000.* too far"):
        nept_gam.fit("y ~ s(t)", TREND).update(TREND[:1].assign(t=1e6))


def series():
    """Three series with gaps, of which one gives way to a new one."""
    data = table(450).assign(step=lambda d: d.t // 3, unit=np.resize([*"uvw"], 450))
    data.loc[(data.t > 330) & (data.unit == "w"), "unit"] = "new"
    return data.drop([50, 301, 380])


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(
    ("formula", "ar"),
    [
        ("y ~ s(x) + (1 | unit)", {1: 0.4, 3: 0.2}),
        ("y ~ s(x) + lag(y, 2) + ewm(lag(y, 1), halflife=4) + rolling_mean(z, 3)", None),
        ("y ~ s(x) + lag(z, 1)", {1: 0.3}),
    ],
)
def test_forecasts_go_on_from_the_new_rows(formula, ar, tmp_path):
    data, options = series(), {"time": "step", "groups": "unit", "ar": ar, "knots": KNOTS}
    past, future = data[data.step < 149], data[data.step == 149]
    model, refit = (nept_gam.fit(formula, d, weights="w", **options) for d in (past[:200], past))
    for rows in (past[200:201], past[201:280], past[280:]):
        model = reloaded(model, tmp_path).update(rows)
    assert_same_fit(model, refit, past.assign(y=past.y), 1e-3)
    ours, theirs = model.forecast(future), refit.forecast(future)
    np.testing.assert_allclose(ours.iloc[:, :4], theirs.iloc[:, :4], atol=1e-3)
    assert model._fitted.series.description == refit._fitted.series.description
    with pytest.raises(nept_gam.DataError, match="rows up to 148 in that series"):
        model.update(data[data.step >= 148])
    with pytest.raises(nept_gam.DataError, match="twice"):
        model.update(pd.concat([future, future]))


def test_counts_in_time_follow_a_refit():
    data, options = table(), {"family": "poisson", "time": "t", "ar": {1: 0.3}, "knots": KNOTS}
    model = nept_gam.fit("count ~ s(x)", data[:200], **options).update(data[200:-1])
    refit = nept_gam.fit("count ~ s(x)", data[:-1], **options)
    assert distance(model, refit, data) < 0.3 and model.scale == pytest.approx(refit.scale, rel=0.1)
    ours, theirs = (each.forecast(data[-1:])["mean"].iloc[0] for each in (model, refit))
    assert ours == pytest.approx(theirs, rel=0.03)
