"""`explain`, against Shapley values by their definition and against known functions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import nept_gam
from nept_gam.errors import ArgumentError, DataError
from tests.explaining.tables import SMALL, by_definition, fitted, row_sums, table

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")

WIDE = f"y ~ s(x) + nn(x, z, w, g, b, e, {SMALL})"
ADDITIVE = "k ~ s(x) + z + I(z^2) + g + (1 | id) + offset(log(e))"


@pytest.mark.parametrize(
    ("model", "names", "error"),
    [
        (lambda: fitted(ADDITIVE, family="poisson"), "z g x id e", 1e-10),
        (lambda: fitted("y ~ x * z * g + s(w, by=b) + b"), "x z g b w", 1e-10),
        (lambda: fitted("y ~ te(x, z, k=4) + (z | id)"), "x z id", 1e-10),
        (lambda: fitted("y ~ I(x * z) + log(w / e) + I((g == 'a') * z)"), "x z w e g", 1e-10),
        (lambda: fitted(f"y ~ g + s(x) + nn(x, z, g, w, {SMALL})"), "g x z w", 1e-4),
        (lambda: fitted("y ~ gp(x, z, k=20, scale=1) + w"), "w x z", 1e-10),
        (lambda: fitted(f"y ~ nn(x, z, {SMALL})"), "x z", 1e-4),  # which is tabulated
        (lambda: fitted("y ~ s(x, by=g) + g + I(x * z)", True), "g z x", 1e-10),
        (lambda: fitted(f"y ~ s(x) + nn(x, z, g, {SMALL})", True), "x z g", 1e-4),
    ],
)
def test_values_are_those_of_the_definition(model, names, error):
    model, data = model(), table()
    if model._fitted.schema.optional:
        data = data.assign(x=data.x.mask(data.index % 7 == 2), g=data.g.mask(data.index == 5))
    explained = model.explain(data[15:17], background=data[:12])
    assert sorted(explained) == sorted([*names.split(), "baseline"])
    for label, found in explained.iterrows():
        expected = by_definition(model, data.loc[label], data[:12], names.split())
        assert_allclose(found[expected.index], expected, atol=error)


@pytest.mark.parametrize(
    ("formula", "names", "share"),
    [("y ~ te(x, z, k=4) + (z | id)", "x z id", 0.002), (WIDE, "x z w g b e", 0.03)],
)
def test_few_weighted_rows_stand_for_all_the_fitted_ones(formula, names, share):
    model, data = fitted(formula), table()
    found, expected = (
        model.explain(data[:1]),
        by_definition(model, data.loc[0], data, names.split()),
    )
    assert_allclose(found.loc[0, expected.index], expected, atol=share * model.predict().std())
    assert_allclose(found.baseline, model.predict().mean(), atol=1e-5)


@pytest.mark.usefixtures("wide_from_30_columns")
def test_wide_terms_are_explained_as_held_ones_are():
    data = table()
    model = nept_gam.fit("y ~ x + I(x^2) + (1 | id) + (0 + z | id)", data)
    assert any(block.is_wide for block in model._fitted.design.blocks)
    expected = by_definition(model, data.loc[0], data[1:9], ["x", "id", "z"])
    assert_allclose(model.explain(data[:1], background=data[1:9]).loc[0], expected, atol=1e-10)


def test_sampled_orders_are_exact_for_pairs_among_many():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(1, 1, (30, 9)), columns=list("abcdefghy"))
    model = nept_gam.fit("y ~ I(a * b + c * d + e + f + g + 0 * h)", data)
    found, slope, means = model.explain(data), model.params.iloc[1], data.mean()
    joint = data.a * data.b - (data.a * data.b).mean()
    assert_allclose(found.a, slope * (joint + data.a * means.b - means.a * data.b) / 2, atol=1e-12)
    assert_allclose(found.e, slope * (data.e - means.e), atol=1e-12)
    assert abs(found.h).max() < 1e-14


def test_more_samples_come_nearer_to_the_definition():
    model, data = fitted(WIDE), table()
    expected = by_definition(model, data.loc[0], data, list("xzwgbe"))
    few, many = (abs(model.explain(data[:1], samples=n).loc[0] - expected).max() for n in (4, 240))
    assert many < few / 4


def test_a_variable_with_no_effect_gets_exactly_zero():
    with pytest.warns(nept_gam.errors.NeptGamWarning):
        model = nept_gam.fit("y ~ c + nn(x, z, d, width=24)", table()[:60].assign(c=2.0, d=1.0))
    new = table()[:5].assign(c=[2.0, 2, 2, 3, 9], d=[1.0, 1, 5, 0, 1], x=[0.5, 0.2, 0.1, 7, 0.3])
    for kind in ("link", "response"):
        found = model.explain(new, kind)
        assert (found[["c", "d"]] == 0).all(axis=None) and (found.z != 0).all()


@pytest.mark.parametrize(
    "model",
    [
        lambda: fitted("y ~ 1"),
        lambda: fitted("y ~ 0 + g + x"),
        lambda: fitted(WIDE),
        lambda: fitted(ADDITIVE, family="poisson"),
        lambda: fitted("y ~ te(x, z, k=4) + (z | id)"),
        lambda: fitted("y ~ s(x, by=g) + g + I(x * z)", True),
        lambda: fitted(f"y ~ s(x) + nn(x, z, g, {SMALL})", True),
        lambda: fitted("y ~ x * lag(z, 1) + dlag(w, lags=3)", time="day", ar=1),
        lambda: fitted("y ~ log(w + e - 1) + (1 | g/id)"),
        lambda: fitted("Surv(time, died) ~ x * z", family="cox"),
        lambda: fitted("kind ~ x * z", family="multinomial"),
        lambda: fitted("kind ~ x * z", family="ordinal"),
        lambda: fitted(("k ~ x * z + offset(log(e))", "~ w"), family="zero_inflated_poisson"),
    ],
)
def test_rows_sum_to_the_prediction_wherever_they_lie(model):
    model, new = model(), table()[:14].set_axis(list("abcdefghijklmm"))
    new.loc["e", "x"], new.loc["f", "z"], new.loc["g", "id"] = 4.0, -12.0, "unseen"
    new.loc["h", "z"], new.loc["i", "x"] = np.nan, np.nan
    for rows, kind in [(new, "link"), (new, "response"), (new[:0], "response")]:
        found, expected = row_sums(model.explain(rows, kind)), model.predict(rows, kind)
        assert found.index.equals(expected.index) and found.shape == expected.shape
        assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


def test_rows_that_the_whole_model_draws_back_keep_their_plain_terms():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.random(200), "t": rng.normal(size=200)})
    data["copy"] = data.x + rng.normal(0, 1e-3, 200)
    data["y"] = np.sin(4 * data.x) + data.t + rng.normal(0, 0.3, 200)
    model = nept_gam.fit("y ~ t + te(x, copy, k=4)", data)
    new = pd.DataFrame({"x": [0.1, 0.9], "copy": [0.9, 0.1], "t": [1.0, -1.0]})
    assert model.get_prediction(new).summary_frame().extrapolated.all()
    found = model.explain(new)
    assert_allclose(found.sum(axis=1), model.predict(new), rtol=1e-12)
    assert_allclose(found.t, model.params["t"] * (new.t - data.t.mean()), rtol=1e-9)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 11), min_size=1, max_size=5))
def test_a_row_does_not_depend_on_the_others(rows):
    model, new = fitted(WIDE), table()[:12].assign(w=lambda own: own.w * (1 + own.index % 4))
    assert_allclose(model.explain(new.loc[rows]), model.explain(new).loc[rows], atol=1e-12)


def test_the_response_scale_keeps_the_proportions_of_the_link():
    model = fitted(ADDITIVE, family="poisson")
    link, response = model.explain(), model.explain(type="response")
    assert_allclose(response.baseline, np.exp(link.baseline))
    slopes = (model.predict() - response.baseline) / link.iloc[:, :-1].sum(axis=1)
    assert_allclose(response.iloc[:, :-1], link.iloc[:, :-1].mul(slopes, axis=0), rtol=1e-7)


def test_a_variable_moves_probability_between_classes_and_adds_none():
    model, new = fitted("kind ~ x * z", family="multinomial"), table()[:20]
    found, link = model.explain(new, "response"), model.explain(new)
    assert abs(found.xs("z", axis=1, level=1).sum(axis=1)).max() < 1e-3
    # The same integral along the straight way, from softmax's own derivative.
    start, parts = (link.xs(name, axis=1, level=1).to_numpy() for name in ("baseline", "z"))
    shares = (np.arange(400)[:, None, None] + 0.5) / 400
    odds = np.exp(start + shares * (model.predict(new, "link").to_numpy() - start))
    chances = odds / (1 + odds.sum(axis=2, keepdims=True))
    slopes = chances * (parts - (chances * parts).sum(axis=2, keepdims=True))
    assert_allclose(found["high"].z, slopes.mean(axis=0)[:, 1], atol=5e-4)


def test_repeated_rows_count_as_often_as_they_occur():
    data = table()[:60].assign(times=lambda own: 1 + own.index % 3 * 4)
    short = nept_gam.fit("y ~ w + x * z", data, freq_weights="times")
    long = nept_gam.fit("y ~ w + x * z", data.loc[data.index.repeat(data.times)])
    assert_allclose(short.explain(data), long.explain(data), atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "family"), [(ADDITIVE, "poisson"), ("kind ~ x + g", "multinomial")]
)
def test_a_loaded_additive_model_needs_no_rows(formula, family, tmp_path):
    model, new = fitted(formula, family=family), table()[:9]
    model.save(tmp_path / "a.gam")
    nept_gam.load(tmp_path / "a.gam").save(tmp_path / "b.gam")
    assert_frame_equal(nept_gam.load(tmp_path / "b.gam").explain(new), model.explain(new))


def test_a_loaded_model_with_interactions_takes_the_rows_again(tmp_path):
    model, data = fitted(WIDE), table()
    model.save(tmp_path / "a.gam")
    loaded = nept_gam.load(tmp_path / "a.gam")
    with pytest.raises(DataError, match="background="):
        loaded.explain(data[:2])
    assert_frame_equal(loaded.explain(data[:2], background=data[::-1]), model.explain(data[:2]))
    assert_frame_equal(pickle.loads(pickle.dumps(model)).explain(data[:2]), model.explain(data[:2]))


def test_other_kinds_of_table(tmp_path):
    polars, dask = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    new = table()[["x", "z"]][:10]
    new.to_parquet(tmp_path / "new.parquet")
    for model in (fitted("kind ~ x * z", family="multinomial"), fitted("y ~ x * z")):
        expected = model.explain(new)
        for rows in (polars.from_pandas(new), new.to_dict("list"), tmp_path / "new.parquet"):
            assert_frame_equal(model.explain(rows), expected)
        assert_frame_equal(model.explain(dask.from_pandas(new, 2)).compute(), expected)


def test_a_variable_named_baseline_gives_way():
    data = table().rename(columns={"x": "baseline", "z": "baseline (input)"})
    model = nept_gam.fit("y ~ baseline + `baseline (input)`", data)
    found = model.explain(data)
    assert list(found) == ["baseline (input) (input)", "baseline (input)", "baseline"]
    assert_allclose(found.baseline, data.y.mean())
    assert_allclose(found.sum(axis=1), model.predict())


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"type": "terms"}, ArgumentError, "Unknown type"),
        ({"samples": 1}, ArgumentError, "samples must be"),
        ({"samples": 32.0}, ArgumentError, "samples must be"),
        ({"samples": 10**6}, ArgumentError, "limit"),
        ({"background": {"x": [np.nan], "z": [1.0]}}, DataError, "background= has no row"),
        ({"background": {"x": [0.5]}}, DataError, "no column 'z'"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        fitted("y ~ x * z").explain(table(), **options)
