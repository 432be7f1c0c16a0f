"""Average effects, against R's marginaleffects, statsmodels, and sums of `predict`."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning
from nept_gam.inference import averages
from tests.answers.references import JOBS, STORED

FIGURES = ["estimate", "se", "lower", "upper", "p_value"]
quietly = pytest.mark.filterwarnings("ignore:Extrapolating:nept_gam.NeptGamWarning")


@cache
def table(count=600):
    rng = np.random.default_rng(0)
    x, income = rng.normal(size=count), rng.lognormal(0, 1.5, count)
    data = pd.DataFrame({"x": x, "income": income, "z": 0.7 * x + rng.normal(size=count)})
    data["g"] = rng.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1])
    data["t"] = 1 * (rng.random(count) < special.expit(x))
    data["site"], data["w"] = rng.integers(0, 12, count), rng.integers(1, 4, count)
    data["day"] = pd.date_range("2020-01-01", periods=count, tz="Europe/Paris")
    eta = np.sin(x) + 0.3 * np.log(income) + 0.5 * data.t * (1 + data.z / 2) + (data.g == "b") / 3
    data["y"] = eta + rng.normal(0, 0.5, count)
    data["event"] = 1 * (rng.random(count) < special.expit(eta))
    data["n"] = rng.poisson(data.w * np.exp(eta / 2)) * (rng.random(count) < 0.8)
    data["size"] = np.exp(data.y / 2)
    data["class"] = np.digitize(eta + rng.logistic(size=count), [-0.5, 1])
    data["time"] = rng.exponential(np.exp(-eta))
    return data


@cache
def logistic():
    return nept_gam.fit("event ~ t * z + s(x) + s(log(income)) + g", table(), family="binomial")


def by_algebra(model, a, b, weights=None):
    """The mean of predict(a) - predict(b) and its error, from the model matrices."""
    values, gradients = [], []
    for side in (a, b):
        mean = model.predict(side).to_numpy()
        slopes = model.family.link.slope(
            model.predict(side, "link").to_numpy(), averages.scans.HOST
        )
        values.append(np.average(mean, weights=weights))
        rows = model.predict(side, "lpmatrix").to_numpy() * np.reshape(slopes, (-1, 1))
        gradients.append(np.average(rows, axis=0, weights=weights))
    change = gradients[0] - gradients[1]
    return values[0] - values[1], np.sqrt(change @ model.cov_params().to_numpy() @ change)


def assert_same(a, b, rtol=1e-6):
    pd.testing.assert_frame_equal(a, b, rtol=rtol, atol=1e-9)


@pytest.mark.parametrize("name", JOBS)
def test_it_agrees_with_marginaleffects(name):
    job, stored = JOBS[name], json.loads(STORED.read_text())[name]
    found = nept_gam.fit(job.formula, job.load(), family=job.family).marginal_effects(**job.asked)
    np.testing.assert_allclose((found.estimate - stored["estimate"]) / found.se, 0, atol=2e-3)
    np.testing.assert_allclose(found.se, stored["se"], rtol=2e-3)


@pytest.mark.parametrize("name, family", [("probit", "binomial(link=probit)"), ("poisson",) * 2])
def test_it_agrees_with_statsmodels(name, family):
    formula = f"{'event' if name == 'probit' else 'n'} ~ x + z + t"
    theirs = getattr(smf, name)(formula, table()).fit(disp=0).get_margeff(dummy=True)
    found = nept_gam.fit(formula, table(), family=family).marginal_effects()
    assert list(found) == ["variable", "contrast", *FIGURES]
    assert found.contrast.tolist() == ["slope", "slope", "1 - 0"]
    np.testing.assert_allclose(found.estimate, theirs.margeff, rtol=1e-5)
    # Theirs are from the observed information, which is the expected one under a canonical link.
    np.testing.assert_allclose(found.se, theirs.margeff_se, rtol=0.05 if name == "probit" else 1e-4)


@quietly
@pytest.mark.parametrize(
    "formula, family",
    [
        ("event ~ t + s(x) + nn(t, x, z, width=16)", "binomial"),
        ("size ~ t + s(x, by=factor(t)) + te(x, z, k=4) + (x | site)", "Gamma(link=log)"),
        ("n ~ t:poly(x, 2) + I(x * z) + gp(x, t, k=20) + offset(log(w))", "poisson"),
    ],
)
def test_it_goes_through_every_term_as_predict_does(formula, family):
    data, model = table(), nept_gam.fit(formula, table(), family=family)
    found = model.marginal_effects({"t": None, "x": (-2, 2.5)})
    sides = (data.assign(t=1), data.assign(t=0)), (data.assign(x=2.5), data.assign(x=-2))
    for row, (a, b) in zip(found.itertuples(), sides, strict=True):
        estimate, error = by_algebra(model, a, b)
        assert row.estimate == pytest.approx(estimate, rel=1e-8)
        assert error * (1 - 1e-8) <= row.se < 1.5 * error  # with the doubt about rows far out
    estimate, error = by_algebra(model, data.assign(x=data.x + 1e-5), data.assign(x=data.x - 1e-5))
    slope = model.marginal_effects("x").iloc[0]
    assert (slope.estimate, slope.se) == pytest.approx((estimate / 2e-5, error / 2e-5), rel=1e-3)


@pytest.mark.parametrize(
    "formula, family",
    [
        (["size ~ t + s(x)", "~ t + z"], "gammals"),
        (["n ~ t + x + offset(log(w))", "~ t"], "hurdle_poisson"),
        ("`class` ~ t + s(x)", "multinomial"),
        ("`class` ~ t + s(x)", "ordinal"),
        ("y ~ t + s(x)", nept_gam.families.Quantile(0.8)),
    ],
)
def test_every_family_averages_its_own_predictions(formula, family):
    data, model = table(), nept_gam.fit(formula, table(), family=family)
    expected = (model.predict(data.assign(t=1)) - model.predict(data.assign(t=0))).mean()
    np.testing.assert_allclose(model.marginal_effects("t").estimate, expected, rtol=1e-8)
    one = data.iloc[[3]]
    alone = model.contrast(one.assign(t=1), one.assign(t=0), type="response")
    np.testing.assert_allclose(model.marginal_effects("t", data=one)[FIGURES], alone[FIGURES], 1e-5)


@pytest.mark.parametrize(
    "formula, family",
    [
        ("Surv(time, event) ~ t + s(x) + strata(g)", "cox"),
        (["Surv(log(time), event) ~ t + s(x)", "~ t"], "censored_normal"),
    ],
)
def test_chances_of_survival_are_those_of_the_curves(formula, family):
    data, times, model = table(), [0.3, 1.0], nept_gam.fit(formula, table(), family=family)
    curves = [model.survival(data.assign(t=t), times).mean() for t in (0, 1)]
    found = model.marginal_effects("t", times=times, kind="ratio")
    assert found.time.tolist() == times
    np.testing.assert_allclose(found.estimate, curves[1] / curves[0], rtol=1e-8)
    # Far out, one side has no doubt left, so the error is that of the other's own band.
    one = data.iloc[[3]].assign(t=0)
    line = nept_gam.fit(np.ravel(formula)[0].replace("s(x)", "x"), data, family=family)
    with pytest.warns(NeptGamWarning, match="Extrapolating"):
        found = line.marginal_effects({"x": (one.x.item(), 60)}, data=one, times=times)
    np.testing.assert_allclose(found.se, line.survival_bands(one, times).se, rtol=1e-4)


def test_a_ratio_for_one_unit_is_the_exponential_of_a_coefficient():
    model = nept_gam.fit("n ~ x + t + s(z)", table(), family="poisson")
    found = model.marginal_effects(["x", "t"], kind="ratio")
    assert found.contrast.tolist() == ["per unit", "1 / 0"]
    np.testing.assert_allclose(
        found[["lower", "upper"]], np.exp(model.conf_int().loc[["x", "t"]]), 1e-6
    )
    model = nept_gam.fit("event ~ x", table(), family="binomial")
    found = model.marginal_effects(data={"x": 0.3}, kind="odds_ratio")
    np.testing.assert_allclose(found[["lower", "upper"]], np.exp(model.conf_int().loc[["x"]]), 1e-6)


def test_groups_are_subsets_and_their_differences_share_the_coefficients():
    data, model = table(), logistic()
    found = model.marginal_effects("t", by="g", pairwise=True).set_index("g")
    assert found.index.tolist() == ["a", "b", "c", "b - a", "c - a", "c - b"]
    for level, rows in data.groupby("g"):
        np.testing.assert_allclose(
            found.loc[[level], FIGURES], model.marginal_effects("t", data=rows)[FIGURES], 1e-8
        )
    shares = (data.g == "c") / (data.g == "c").sum() - (data.g == "b") / (data.g == "b").sum()
    both = pd.concat([data.assign(t=1), data.assign(t=0)])
    mean, rows = model.predict(both), model.predict(both, "lpmatrix").to_numpy()
    gradient = (np.r_[shares, -shares] * mean * (1 - mean)).to_numpy() @ rows
    assert found.se["c - b"] == pytest.approx(np.sqrt(gradient @ model.cov_params() @ gradient))
    bands = pd.qcut(data.w + data.x, 2, ["low", "high"]).rename("band")
    found = model.marginal_effects("t", by=[bands, "t"])
    assert found.band.tolist()[:4] == ["low", "low", "high", "high"]
    assert found.iloc[4, 2:4].tolist() == ["low", "1 - 0"]
    assert_same(found, model.marginal_effects("t", by=["band", "t"], data=data.assign(band=bands)))


def test_groups_that_the_formula_treats_alike_do_not_differ():
    for family, kind in (("gaussian", "difference"), ("poisson", "ratio")):
        model = nept_gam.fit("n ~ t + x + s(z) + g", table(), family=family)
        found = model.marginal_effects(["t", "x"], by="g", kind=kind).query("g.str.len() > 1")
        assert len(found) == 4
        assert (found[["estimate", "se", "p_value"]] == [kind == "ratio", 0, 1]).all(axis=None)


def test_a_network_that_finds_no_interaction_does_not_rule_one_out():
    data = table().assign(y=lambda d: d.t + d.x + np.random.default_rng(0).normal(size=len(d)))
    model = nept_gam.fit("y ~ t + x + nn(t, x, width=16, sp=1e9)", data)
    found = model.marginal_effects("t", by=data.index % 2).se
    assert found[2] == pytest.approx(np.sqrt(2 * 4) * model.bse["t"], rel=1e-3)


def test_counts_of_rows_are_the_rows_written_out():
    data, formula = table(), "event ~ x * t"
    long = nept_gam.fit(formula, data.loc[data.index.repeat(data.w)], family="binomial")
    short = nept_gam.fit(formula, data, family="binomial", freq_weights="w")
    trials = nept_gam.fit("cbind(event * w, w - event * w) ~ x * t", data, family="binomial")
    for model in (short, trials):
        assert_same(model.marginal_effects(), long.marginal_effects(), 1e-3)
        assert_same(model.marginal_effects(data=data), long.marginal_effects(), 1e-3)
    assert_same(trials.marginal_effects(weights=1), long.marginal_effects(data=data), 1e-3)


def test_slopes_hold_on_skewed_inputs_dates_and_jumps():
    data = table().assign(
        age=lambda d: d.index % 40 + 40, dose=lambda d: d.income.where(d.t > 0, 0)
    )
    model = nept_gam.fit("y ~ log(income) + day + I(age >= 65) + sqrt(dose)", data)
    found, beta = model.marginal_effects().set_index("variable").estimate, model.params
    assert found["income"] == pytest.approx(beta["log(income)"] * (1 / data.income).mean(), 1e-5)
    later = model.predict(data[:1].assign(day=data.day[1])) - model.predict(data[:1])
    assert found["day"] == pytest.approx(later.item(), 1e-5)
    week = model.marginal_effects({"day": "7 days"}).iloc[0]
    assert (week.contrast, week.estimate) == ("+7 days", pytest.approx(7 * found["day"], 1e-5))
    assert found["age"] == pytest.approx(beta.filter(like="age").item() / 40)
    assert np.isfinite(found["dose"])


def test_a_variable_takes_its_lags_along():
    model = nept_gam.fit(
        "y ~ x + lag(x, 1) + lag(y, 1) + dlag(z, lags=3, k=3)", table(), time="day"
    )
    found = model.marginal_effects().set_index("variable").estimate
    assert found.index.tolist() == ["x", "z"]
    assert found["x"] == pytest.approx(model.params[["x", "lag(x, 1)"]].sum())
    assert model.marginal_effects("lag(x, 1)").estimate[0] == pytest.approx(
        model.params["lag(x, 1)"]
    )
    curve = model.partial_effect("dlag(z)", {"z": [0.0, 1.0]}).estimate
    assert model.marginal_effects({"z": (0, 1)}).estimate[0] == pytest.approx(curve[1] - curve[0])
    assert found["z"] == pytest.approx(model.marginal_effects({"z": 1e-3}).estimate[0] * 1e3, 1e-2)


def test_rows_that_lack_the_variable_have_no_slope_but_can_be_given_a_value():
    data = table().assign(
        x=lambda d: d.x.mask(d.index % 5 == 0), g=lambda d: d.g.mask(d.index % 7 == 0)
    )
    model = nept_gam.fit("event ~ s(x) + g + x:z", data, family="binomial", missing="model")
    assert_same(
        model.marginal_effects("x"), model.marginal_effects("x", data=data[data.x.notna()]), 1e-5
    )
    expected = by_algebra(model, data.assign(g="b"), data.assign(g="a"))
    assert tuple(model.marginal_effects("g").iloc[0][FIGURES[:2]]) == pytest.approx(expected)


def test_a_loaded_model_parts_and_batches_give_the_same(tmp_path, monkeypatch):
    data, model = table(), logistic()
    expected = model.marginal_effects(by="g")
    model.save(tmp_path / "model.gam")
    loaded = nept_gam.load(tmp_path / "model.gam")
    assert_same(loaded.marginal_effects(by="g", data=data), expected, 1e-4)
    with pytest.raises(DataError, match="data="):
        loaded.marginal_effects()
    (tmp_path / "rows").mkdir()
    for level, rows in data.groupby("site"):
        rows.to_parquet(tmp_path / "rows" / f"{level}.parquet") if level < 2 else None
    data[data.site >= 2].to_parquet(tmp_path / "rows" / "rest.parquet")
    assert_same(model.marginal_effects(by="g", data=tmp_path / "rows"), expected, 1e-4)
    monkeypatch.setattr(averages, "_BATCH_ENTRIES", 200)
    monkeypatch.setattr(averages, "_WAITING_ENTRIES", 1)
    assert_same(pickle.loads(pickle.dumps(model)).marginal_effects(by="g"), expected)


def test_a_sample_of_the_rows_adds_its_own_error():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40_000), "t": rng.integers(0, 2, 40_000)})
    model = nept_gam.fit("y ~ t * x", data.assign(y=data.t * data.x + rng.normal(0, 0.01, 40_000)))
    found, _, count = model._reported_effects()
    assert found.se[0] == pytest.approx(np.sqrt(1 / count - 1 / 40_000), rel=0.2)
    assert abs(found.estimate[0] - model.marginal_effects("t").estimate[0]) < 3 * found.se[0]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.floats(-2, 2), min_size=3, max_size=3), st.sampled_from(["difference", "ratio"]))
def test_contrasts_add_up_around_a_triangle(values, kind):
    found = logistic().marginal_effects({"x": values}, kind=kind, pairwise=True).estimate
    first, whole, second = np.log(found) if kind == "ratio" else found
    assert first + second == pytest.approx(whole, abs=1e-12)


def test_groups_and_offsets_are_no_variables_unless_named():
    model = nept_gam.fit("n ~ I(t > 0) + (x | site) + offset(log(w))", table(), family="poisson")
    assert model.marginal_effects().variable.tolist() == ["t", "x"]
    assert len(model.marginal_effects({"site": 3})) == 11
    exposure = model.marginal_effects("w").estimate[0]
    assert exposure == pytest.approx((model.fittedvalues / table().w).mean(), 1e-4)
    with pytest.raises(ArgumentError, match="exclude="):
        model.marginal_effects(data=table().assign(site=99))
    typical = model.marginal_effects("t", data=table().assign(site=99), exclude=list(model.effects))
    assert typical.se[0] > 0


@pytest.mark.parametrize(
    "asked, message",
    [
        ({"variables": "incme"}, "income"),
        ({"variables": {"x": [1]}}, "two or more"),
        ({"variables": {"x": "sd"}}, "an increase"),
        ({"variables": {"x": [1, None]}}, "missing"),
        ({"variables": {"g": ["a", "d"]}}, "level 'd'"),
        ({"variables": []}, "no variable"),
        ({"by": "site"}, "data="),
        ({"by": 3}, "by takes"),
        ({"kind": "odds"}, "odds_ratio"),
        ({"kind": "ratio", "type": "link"}, "response"),
        ({"times": 1}, "Surv"),
        ({"data": table()[:0]}, "No row"),
        ({"by": "x", "pairwise": True}, "over the limit"),
    ],
)
def test_what_cannot_be_answered_is_refused(asked, message):
    with pytest.raises(nept_gam.NeptGamError, match=message):
        logistic().marginal_effects(**asked)


def test_ratios_need_means_that_have_them():
    model = nept_gam.fit("I(y - 5) ~ t", table())
    with pytest.raises(ArgumentError, match="positive"):
        model.marginal_effects(kind="ratio")
    with pytest.raises(ArgumentError, match="probability"):
        model.marginal_effects(kind="odds_ratio")


def test_incomplete_rows_are_left_out_with_a_warning():
    data = table().assign(z=lambda d: d.z.mask(d.index < 9))
    with pytest.warns(NeptGamWarning, match="leave out 9 rows"):
        found = logistic().marginal_effects("t", data=data)
    assert_same(found, logistic().marginal_effects("t", data=data[9:]))


def test_the_plot_draws_the_table_and_the_report_holds_it(tmp_path):
    from matplotlib.figure import Figure

    model, ax = logistic(), Figure().add_subplot()
    model.plot_marginal_effects("g", kind="odds_ratio", alpha=0.1, ax=ax)
    expected = model.marginal_effects("g", kind="odds_ratio", alpha=0.1)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, expected[["lower", "upper"]])
    assert "c - a" in model.report(tmp_path / "report.html").read_text()
