"""What is predicted where there are no data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam import families
from nept_gam.backends import HOST, choose_backend
from nept_gam.model.fitted import Fitted
from nept_gam.sources.coded import Streamed

pytestmark = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")

CURVES = ["s(x)", 's(x, bs="ps")', 's(x, bs="tp")', "wav(x)", "nn(x, width=64)"]
MODELS = [
    "g + s(x, by=g) + s(z) + s(copy)",
    "g + wav(x, by=g) + te(z, u)",
    "g + s(x) + nn(x, z, g, width=32)",
    's(x, g, bs="fs", k=5) + s(z, u) + fourier(hour, period=24)',
    "s(x, by=z) + u",
]


@cache
def awkward_rows():
    """A gap, a short level, a near-copy, a narrow band of two inputs, and half of a cycle."""
    rng = np.random.default_rng(0)
    g, x, z = rng.choice(["a", "b"], 500), rng.random(500), rng.random(500)
    x = np.where(g == "a", 0.3 * x, np.where(x < 0.5, 0.6 * x, 0.4 + 0.6 * x))
    data = pd.DataFrame({"g": g, "x": x, "z": z, "hour": rng.uniform(8, 18, 500)})
    data = data.assign(copy=rng.normal(z, 1e-5), u=rng.normal(z, 0.02))
    return data.assign(y=np.sin(9 * x) + np.cos(7 * z) + rng.normal(0, 0.1, 500))


@cache
def awkward_model(terms):
    return nept_gam.fit(f"y ~ {terms}", awkward_rows())


def anywhere(count=200):
    rng = np.random.default_rng(1)
    new = pd.DataFrame(rng.uniform(-0.3, 1.3, (count, 4)), columns=["x", "z", "u", "copy"])
    return new.assign(g=rng.choice(["a", "b"], count), hour=rng.uniform(0, 24, count))


def curve_model(term, function, noise=0.1, gap=False, **options):
    rng = np.random.default_rng(2)
    x = rng.random(600)
    x = x[abs(x - 0.5) > 0.2] if gap else x
    return nept_gam.fit(f"y ~ {term}", {"x": x, "y": rng.normal(function(x), noise)}, **options), x


@pytest.mark.parametrize("terms", MODELS)
def test_every_output_tells_the_same_story(terms, tmp_path):
    model, new = awkward_model(terms), anywhere()
    link, table = model.predict(new), model.get_prediction(new).summary_frame()
    close = {"rtol": 1e-6, "atol": 1e-6}
    matrix = model.predict(new, "lpmatrix")
    np.testing.assert_allclose(matrix @ model.params, link, **close)
    parts = model.predict(new, "terms").sum(axis=1)
    np.testing.assert_allclose(parts + model.params["Intercept"], link, **close)
    np.testing.assert_allclose(table["mean"], link, **close)
    np.testing.assert_allclose(model.contrast(new, new[:1]).estimate, link - link[0], **close)
    np.testing.assert_allclose(model.contrast(new, new).se, 0, atol=1e-6)
    errors = np.sqrt(np.einsum("ij,ij->i", matrix @ model.cov_params(), matrix))
    assert (table.mean_se > 0.999 * errors).all()
    draws = model.simulate(new, 1000)
    np.testing.assert_allclose(draws.std(axis=1), np.hypot(table.mean_se, model.scale**0.5), 0.12)
    crowd = pd.concat([new[:20], *[awkward_rows()] * 5])
    np.testing.assert_allclose(model.predict(crowd)[:20], link[:20], **close)
    model.save(tmp_path / "model.gam")
    loaded = nept_gam.load(tmp_path / "model.gam").get_prediction(new).summary_frame()
    pd.testing.assert_frame_equal(loaded, table)


@pytest.mark.parametrize("terms", MODELS)
def test_predictions_are_the_fit_at_the_data_and_tame_and_continuous_elsewhere(terms):
    model, data = awkward_model(terms), awkward_rows()
    np.testing.assert_allclose(model.predict(data), model.fittedvalues, atol=1e-9)
    middle = (data.y.max() + data.y.min()) / 2
    new = anywhere(2000)
    new = new.assign(z=new.z.clip(0, 1)) if "by=z" in terms else new  # it is linear in z
    assert abs(model.predict(new) - middle).max() < 1.5 * np.ptp(data.y)
    # Along a path, a jump would not shrink with the step.
    ends = anywhere(2).drop(columns="g")
    path = pd.DataFrame(np.linspace(*ends.to_numpy(), 4001), columns=ends.columns).assign(g="b")
    path["x"] = np.linspace(-0.3, 1.3, len(path))
    values = model.predict(path).to_numpy()
    worst = abs(np.diff(values)).argmax()
    fine = np.linspace(*path.drop(columns="g").to_numpy()[worst : worst + 2], 1001)
    fine = model.predict(pd.DataFrame(fine, columns=ends.columns).assign(g="b"))
    assert "wav" in terms or abs(np.diff(fine)).max() < 0.2 * abs(np.diff(values)).max()


@pytest.mark.parametrize("term", CURVES)
def test_a_rough_curve_levels_off_and_its_band_covers(term):
    model, _ = curve_model(term, lambda x: np.sin(12 * x), gap=True)
    x = np.r_[np.linspace(-2, -0.3, 50), np.linspace(0.35, 0.65, 50), np.linspace(1.3, 3, 50)]
    table = model.get_prediction({"x": x}).summary_frame()
    assert abs(table["mean"]).max() < 2
    assert abs(np.diff(model.predict({"x": [5, 1e6]}))) < 1e-6
    assert (abs(table["mean"] - np.sin(12 * x)) < 2 * table.mean_se).mean() > 0.85


@pytest.mark.parametrize("term", [*CURVES, "te(x)"])
def test_a_straight_line_stays_straight(term):
    model, _ = curve_model(term, lambda x: 1 + 3 * x, noise=0.02, gap=True)
    x = np.array([-1, 0.4, 0.5, 0.6, 2])
    np.testing.assert_allclose(model.predict({"x": x}), 1 + 3 * x, atol=0.15)


def test_level_steps_are_not_taken_for_a_line():
    model, _ = curve_model('wav(x, wavelet="haar", levels=2)', lambda x: 1.0 * (x > 0.5), gap=True)
    table = model.get_prediction({"x": [0.4, 0.5, 0.6]}).summary_frame()
    np.testing.assert_allclose(table["mean"], [0.25, 0.5, 0.75], atol=0.05)
    assert (table.mean_se > 0.1).all()


def test_a_linear_term_keeps_its_slope_beside_anything():
    model, new = awkward_model("s(x, by=z) + u"), anywhere().assign(u=50.0)
    rise = model.predict(new.assign(u=1050.0)) - model.predict(new)
    np.testing.assert_allclose(rise, 1000 * model.params["u"])


def test_related_inputs_leave_a_well_known_sum_alone():
    rng = np.random.default_rng(3)
    x, z = rng.normal(size=(2, 2000)) + 2 * rng.normal(size=2000)
    data = {"x": x, "z": z, "y": np.tanh(x) - np.tanh(z) + x - z + rng.normal(0, 0.3, 2000)}
    model, new = nept_gam.fit("y ~ s(x) + s(z)", data), {"x": [5.0, -5], "z": [-5.0, 5]}
    table = model.get_prediction(new).summary_frame()
    assert table.extrapolated.all()
    np.testing.assert_allclose(table["mean"], [12, -12], atol=0.4)


@pytest.mark.parametrize("terms", ["s(z) + s(copy)", "s(copy) + z", "te(z, copy)"])
def test_a_near_copy_that_departs_gives_the_curve_of_the_original(terms):
    z = np.linspace(0.1, 0.9, 20)
    table = awkward_model(f"s(x) + {terms}").get_prediction({"x": 0.1, "z": z, "copy": z + 0.05})
    np.testing.assert_allclose(table.predicted_mean, np.sin(0.9) + np.cos(7 * z), atol=0.25)
    assert (table.se_mean > 0.5).all()


def test_a_trend_is_forecast_onward():
    rng = np.random.default_rng(4)
    days = np.arange(1200)
    truth = days / 50 + 0.3 * np.sin(days / 30)
    data = pd.DataFrame({"date": pd.date_range("2020", periods=1200), "y": rng.normal(truth, 0.5)})
    table = nept_gam.fit("y ~ s(date)", data[:1000], time="date", ar=1).forecast(data[1000:])
    assert abs(table["mean"] - truth[1000:]).max() < 1  # holding the last value would miss by 4
    assert table.extrapolated.all()


@pytest.mark.parametrize("term", CURVES)
def test_the_plain_rules(term):
    def fitted(rule):
        return curve_model(f'{term[:-1]}, extrapolate="{rule}")', lambda x: np.sin(5 * x), 0.01)

    model, x = fitted("constant")
    np.testing.assert_allclose(
        model.predict({"x": [-3, 1.2]}), model.predict({"x": [x.min(), x.max()]})
    )
    values = fitted("linear")[0].predict({"x": [-20, -10, x.min(), x.max(), 10, 20]}).to_numpy()
    slopes = np.diff(values) / np.diff([-20, -10, x.min(), x.max(), 10, 20])
    np.testing.assert_allclose(slopes[[0, 4]], slopes[[1, 3]], rtol=1e-3)
    np.testing.assert_allclose(slopes[[1, 3]], 5 * np.cos([0, 5]), atol=1.2)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ('s(x, extrapolate="liner")', "Did you mean 'linear'"),
        ('s(g, bs="re", extrapolate="linear")', "numeric inputs"),
        ('te(s(x, extrapolate="linear"), z)', "belong to the whole term"),
    ],
)
def test_a_rule_that_cannot_act_is_refused(terms, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ {terms}", awkward_rows())


@pytest.mark.parametrize(
    "family",
    [
        *(families.Gamma(link=link) for link in ("identity", "inverse", "sqrt")),
        families.InverseGaussian(link="inverse_squared"),
        families.Poisson(link="identity"),
        *(families.Binomial(link=link) for link in ("identity", "log")),
    ],
    ids=lambda family: f"{family.name}-{family.link.name}",
)
def test_means_bounds_and_draws_are_possible_under_every_link(family):
    rng = np.random.default_rng(5)
    x = rng.random(400)
    mean, most = 0.3 + 0.3 * x, 1.0 if family.name == "binomial" else np.inf
    y = rng.random(400) < mean if family.scale_known else rng.gamma(20, mean / 20)
    model = nept_gam.fit("y ~ x", {"x": x, "y": 1.0 * y}, family=family)
    new = {"x": np.linspace(-6, 6, 49)}
    table, link = model.get_prediction(new).summary_frame(), model.predict(new, "link")
    bounds = table[["mean_ci_lower", "mean", "mean_ci_upper"]].to_numpy()
    assert 0 < bounds.min() <= bounds.max() <= most and (np.diff(bounds) >= 0).all()
    assert (np.diff(table["mean"]) >= 0).all()
    assert max(table.obs_ci_upper.max(), model.simulate(new, 20).to_numpy().max()) < 200
    np.testing.assert_allclose(link, model.params @ [np.ones(49), new["x"]], atol=1e-9)
    inside = table["mean"][24:29].to_numpy()
    np.testing.assert_allclose(family.link(inside, HOST), link[24:29])
    average = model.partial_dependence("x", grid=new)
    np.testing.assert_allclose(average.estimate, table["mean"])


def test_a_line_under_a_log_link_is_followed_but_not_for_ever():
    rng = np.random.default_rng(8)
    x = rng.random(1000)
    data = {"x": x, "y": rng.poisson(np.exp(1 + 2 * x))}
    model = nept_gam.fit("y ~ s(x, sp=1e12)", data, family="poisson")
    line, new = nept_gam.fit("y ~ x", data, family="poisson"), {"x": [-1, 2]}
    np.testing.assert_allclose(model.predict(new), line.predict(new), rtol=1e-4)
    far, end = model.predict({"x": [1e6, 1]})
    assert 20 < far / end < 160


@pytest.mark.parametrize("term", ["s(x, z)", "te(x, z)"])
def test_a_surface_is_tame_in_an_empty_corner_and_its_band_is_wide(term):
    rng = np.random.default_rng(9)
    rows = pd.DataFrame(rng.random((1500, 2)), columns=["x", "z"])
    truth = np.sin(5 * rows.x) * np.cos(4 * rows.z) + rows.x
    data = rows.assign(y=rng.normal(truth, 0.02))[rows.x + rows.z < 1]
    corner = rows[(rows.x + rows.z > 1.3) & (rows.max(axis=1) < 0.9)]
    table = nept_gam.fit(f"y ~ {term}", data).get_prediction(corner).summary_frame()
    assert table.extrapolated.all() and table.mean_se.median() > 0.5 * data.y.std()
    assert abs(table["mean"] - data.y.median()).max() < 1.2 * np.ptp(data.y)


def test_the_scale_part_is_tame_too():
    rng = np.random.default_rng(6)
    x, z = rng.random((2, 1000))
    data = {"x": x, "z": z, "y": rng.normal(x, np.exp(np.sin(12 * z)))}
    model = nept_gam.fit("y ~ x", data, scale_formula="~ s(z)")
    assert model.scale_model.predict({"z": [-5, 5]}).between(0.1, 5).all()
    assert model.get_prediction({"x": [0.5], "z": 5}).summary_frame().extrapolated.all()


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("terms", MODELS[:3])
def test_a_gpu_predicts_the_same(terms, monkeypatch):
    model, new = awkward_model(terms), anywhere()
    expected = model.get_prediction(new).summary_frame()
    monkeypatch.setattr(Fitted, "backend", lambda _, count: choose_backend("cuda", count))
    pd.testing.assert_frame_equal(model.get_prediction(new).summary_frame(), expected, atol=1e-4)


@pytest.mark.usefixtures("wide_from_30_columns")
def test_wide_terms_are_tamed_as_dense_ones_are():
    rng = np.random.default_rng(10)
    formula = 'y ~ nn(x, z, width=60, layers=1, scale=1, sp=1) + s(x, h, bs="fs", k=4, sp=1)'
    data, new = (
        rows.assign(h=rng.choice(list("klmnopqrst"), len(rows)))
        for rows in (awkward_rows(), anywhere())
    )
    dense, wide = (nept_gam.fit(formula, data, solver=solver) for solver in ("direct", "cg"))
    assert not wide._fitted.posterior.unscaled.holds(slice(None))
    expected, found = (model.get_prediction(new).summary_frame() for model in (dense, wide))
    np.testing.assert_allclose(found["mean"], expected["mean"], atol=0.05)
    np.testing.assert_allclose(found.mean_se, expected.mean_se, rtol=0.15)


def test_streamed_rows_and_repeated_rows_give_the_same_domain(tmp_path, monkeypatch):
    monkeypatch.setattr(Streamed, "whole", lambda *_: None)
    formula, data = "y ~ g + s(x, by=g, k=6) + te(z, u, k=3)", awkward_rows()
    data = data.assign(copies=1 + np.arange(len(data)) % 3)
    repeated = data.loc[data.index.repeat(data.copies)]
    repeated.to_parquet(tmp_path / "rows.parquet", row_group_size=150)
    expected, *others = (
        model.get_prediction(anywhere()).summary_frame()
        for model in (
            nept_gam.fit(formula, repeated),
            nept_gam.fit(formula, tmp_path / "rows.parquet"),
            nept_gam.fit(formula, data, freq_weights="copies"),
        )
    )
    for table in others:
        pd.testing.assert_frame_equal(table, expected, rtol=1e-3, atol=1e-3)


def test_a_saved_model_holds_no_row_of_a_rare_level_and_no_extreme_response(tmp_path):
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"x": rng.random(60), "g": np.repeat(list("abc"), [52, 6, 2])})
    data["y"] = rng.normal(data.x)
    nept_gam.fit("y ~ g + s(x, by=g, k=3)", data, scale_formula="~ 1").save(tmp_path / "model.gam")
    content = (tmp_path / "model.gam").read_bytes()

    def held(values):
        return sum(v.tobytes() in content or repr(float(v)).encode() in content for v in values)

    assert held(data.y.to_numpy()) == 0
    assert held(data.x.to_numpy()) <= 5  # the two ends, those of the large level, and a median
    assert held(data.x.to_numpy()[52:][data.x[52:].between(0.05, 0.95)]) == 0


def test_a_product_of_two_lines_does_not_explode_under_a_log_link():
    rng = np.random.default_rng(11)
    x, z = rng.random((2, 2000))
    data = {"x": x, "z": z, "y": rng.poisson(np.exp(1 + x * z))}
    model = nept_gam.fit("y ~ te(x, z, sp=c(1e9, 1e9))", data, family="poisson")
    far = np.geomspace(1.1, 1e4, 30)
    link = model.predict({"x": far, "z": far}, type="link")
    assert link[0] == pytest.approx(1 + 1.1**2, abs=0.2)
    assert link.max() < 2 + 2 * np.log(150)
