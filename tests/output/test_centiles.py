"""Centile charts, worm plots, and the distributions that they draw."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import nept_gam
from nept_gam import ArgumentError
from nept_gam.output.report import _centiles


@pytest.fixture(scope="module")
def data():
    rng, count = np.random.default_rng(0), 600
    table = pd.DataFrame({"age": rng.uniform(1, 9, count), "u": rng.random(count)})
    table["sex"], table["school"] = rng.choice([*"FFM"], count), rng.integers(12, size=count)
    table.loc[table.sex == "M", "age"] += 2
    mean = np.log(table.age) + table.u + np.sin(table.school) / 3
    table["y"], table["w"] = rng.normal(mean, table.age / 20), rng.integers(1, 6, count)
    table["share"], table["rate"] = rng.beta(2, 3, count), rng.binomial(table.w, 0.4) / table.w
    return table.assign(size=np.exp(table.y), n=rng.poisson(3, count))


@pytest.fixture(scope="module")
def model(data):
    formulas = ["y ~ s(age, k=6) + sex + u + s(school, bs='re')", "~ log(age)"]
    return nept_gam.fit(formulas, data, family="gaulss")


def test_the_table_holds_other_inputs_and_covers_each_levels_rows(model, data):
    found = model.centiles("age", [0.1, 0.9], by="sex")
    wanted = model.quantile(found.assign(u=data.u.median()), [0.1, 0.9], exclude="s(school)")
    assert list(found) == ["sex", "age", 0.1, 0.9]
    assert_allclose(found[[0.1, 0.9]], wanted)
    ends = (each.groupby("sex").age.agg(["min", "max"]).to_numpy() for each in (found, data))
    assert_allclose(*ends)
    found = model.centiles("age", 0.5, data={"u": 0.1, "school": 2})
    assert_allclose(found[0.5], model.predict(found.assign(u=0.1, school=2, sex="F")))


def test_the_plot_draws_the_table_over_the_rows_of_its_level(model, data):
    table, figure = model.centiles("age", by="sex"), model.plot_centiles("age", by="sex")
    for ax, (sex, own) in zip(figure.axes, table.groupby("sex"), strict=True):
        assert_allclose([line.get_ydata() for line in ax.lines], own.iloc[:, 2:].T)
        assert_allclose(
            np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(data.y[data.sex == sex])
        )
        assert f"sex = {sex}" in ax.get_title("left") and ax.texts[-1].get_text() == "97%"
    (ax,) = model.plot_centiles("age", data={"sex": "M"}).axes
    assert len(ax.collections[0].get_offsets()) == (data.sex == "M").sum()


def test_a_saved_model_has_a_chart_and_a_report_has_one_for_a_modelled_spread(
    model, data, tmp_path
):
    model.save(tmp_path / "m.gam")
    saved = nept_gam.load(tmp_path / "m.gam")
    assert_allclose(saved.centiles("age"), model.centiles("age"), atol=0.02)
    assert not saved.plot_centiles("age").axes[0].collections
    assert [p.title for p in _centiles(saved).pictures] == [
        "Centiles along age",
        "Centiles along u",
    ]
    assert not _centiles(nept_gam.fit("y ~ age", data)).pictures
    assert _centiles(nept_gam.fit("y ~ age", data, scale_formula="~ age")).pictures


@pytest.mark.parametrize(
    ("x", "options", "text"),
    [
        ("aeg", {}, "does not use a column 'aeg'"),
        ("sex", {}, "is a factor"),
        ("age", {"by": "u"}, "by must be a factor"),
        ("age", {"data": {"age": 1}}, "varies in the chart"),
        ("age", {"data": {"u": [1, 2]}}, "one value each"),
        ("age", {"data": {"n": 1}}, "does not use a column 'n'"),
        ("age", {"q": [3, 97]}, "strictly between"),
    ],
)
def test_refusals(model, x, options, text):
    with pytest.raises(ArgumentError, match=text):
        model.centiles(x, **options)


def test_worms_tilt_where_the_spread_is_wrong(model, data):
    def tilts(check):
        groups = check.worms("age", 3).groupby("from")
        return [np.polyfit(own.expected, own.observed, 1)[0] for _, own in groups]

    even = nept_gam.fit(model.formula, data).check()
    assert tilts(even)[0] < -0.3 and tilts(even)[2] > 0.3
    assert np.abs(tilts(model.check())).max() < 0.1
    assert [ax.get_title("left") for ax in even.plot_worms("sex").axes] == ["sex: F", "sex: M"]
    whole = even.worms("age", 1)
    assert_frame_equal(
        (whole.observed + whole.expected).to_frame("observed"), even.qq[["observed"]]
    )


@pytest.mark.parametrize(
    ("family", "response", "distribution"),
    [
        ("gaussian", "y", lambda p: stats.norm(p["mean"], p.sd)),
        ("student_t", "y", lambda p: stats.t(p.df, p["mean"], p.sigma)),
        ("gamma", "size", lambda p: stats.gamma(1 / p.scale, scale=p["mean"] * p.scale)),
        ("inverse_gaussian", "size", lambda p: stats.invgauss(p["mean"] * p.scale, 0, 1 / p.scale)),
        (
            "beta",
            "share",
            lambda p: stats.beta(*(p.precision * m for m in (p["mean"], 1 - p["mean"]))),
        ),
        ("poisson", "n", lambda p: stats.poisson(p["mean"])),
    ],
)
def test_the_parameters_of_weighted_rows_give_their_distribution(
    data, family, response, distribution
):
    model, new = nept_gam.fit(f"{response} ~ age", data, family=family, weights="w"), data[:20]
    theirs = distribution(model.parameters(new))
    assert_allclose(model.quantile(new, 0.8)[0.8], theirs.ppf(0.8), 1e-4)
    assert_allclose(model.cdf(new), theirs.cdf(new[response]))


def test_proportions_have_the_distribution_of_their_trials(data):
    new = data[:20].assign(age=data.age.mask(data.index == 3))
    for response, weights in (("rate", "w"), ("cbind(rate * w, w - rate * w)", None)):
        model = nept_gam.fit(f"{response} ~ age", data, family="binomial", weights=weights)
        theirs = stats.binom(new.w, model.predict(new))
        assert_allclose(model.cdf(new), theirs.cdf(np.rint(new.rate * new.w)))
        assert_allclose(model.quantile(new, 0.8)[0.8], theirs.ppf(0.8) / new.w)
