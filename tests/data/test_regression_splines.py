"""ns() and bs(). tests/reference holds their coefficients to R's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam.errors import NeptGamError, NeptGamWarning


def table(seed=0, count=200):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=count).round(1)
    columns = {"x": x, "n": rng.integers(1, 4, count), "g": np.resize(["a", "b"], count)}
    return pd.DataFrame(columns | {"y": np.log1p(x) + rng.normal(0, 0.1, count)})


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.sampled_from(["ns", "bs"]), st.integers(3, 7))
def test_knots_are_quantiles_of_the_repeated_rows(seed, name, df):
    data = table(seed)
    count = df - (1 if name == "ns" else 3)
    knots = np.quantile(data.x.repeat(data.n), np.arange(1, count + 1) / (count + 1))
    placed = nept_gam.fit(f"y ~ {name}(x, {df})", data, freq_weights="n")
    named = nept_gam.fit(f"y ~ {name}(x, knots=at)", data, freq_weights="n", objects={"at": knots})
    np.testing.assert_allclose(placed.params, named.params, rtol=1e-7)


@pytest.mark.parametrize("term", ["ns(x, 4)", "bs(scale(x), knots=0):g"])
def test_parts_and_saved_models_keep_the_knots(term, tmp_path):
    data = table()
    for j in range(3):
        data.iloc[j::3].to_parquet(tmp_path / f"{j}.parquet")
    whole, parted = (nept_gam.fit(f"y ~ {term}", each) for each in (data, tmp_path))
    np.testing.assert_allclose(parted.params, whole.params, rtol=1e-7)
    whole.save(tmp_path / "model")
    some = nept_gam.load(tmp_path / "model").predict(data.head(3))
    np.testing.assert_allclose(some, whole.fittedvalues.head(3))


@pytest.mark.parametrize("term", ["ns(x, 5)", "bs(x, 6)", "ns(x, 1)"])
def test_only_rows_beyond_the_data_are_marked(term):
    data = table().assign(x=np.linspace(100, 110, 200))
    model = nept_gam.fit(f"y ~ {term}", data)
    new = pd.DataFrame({"x": [95, 99.9, *np.linspace(100.1, 109.9, 777), 110.1, 115], "g": "a"})
    with pytest.warns(NeptGamWarning, match="'x' is outside"):
        marks = model.get_prediction(new).summary_frame().extrapolated
    assert marks.tolist() == (~new.x.between(100, 110)).tolist()


def test_gaps_and_networks():
    data = table().assign(x=lambda d: d.x.mask(d.index % 9 == 0))
    model = nept_gam.fit("y ~ ns(x, 3) + nn(x, n, width=8, scale=1)", data, missing="model")
    total = model.params.Intercept + model.predict(data, "terms").sum(axis=1)
    np.testing.assert_allclose(total, model.fittedvalues, atol=1e-4)
    curve = model.partial_effect("ns(x, 3)").query("x < 4")
    assert np.std(curve.estimate - np.log1p(curve.x)) < 0.06


def test_knots_on_the_boundary_are_left_out():
    data = table().assign(x=lambda d: d.x.where(d.index % 5 > 2, 0))
    with pytest.warns(NeptGamWarning, match="2 fewer columns"):
        assert len(nept_gam.fit("y ~ ns(x, 4)", data).params) == 3


def test_factors_as_r_writes_them():
    data = table()
    ours = nept_gam.fit('y ~ relevel(factor(g), "b") + as.numeric(x > 1)', data)
    theirs = nept_gam.fit('y ~ C(g, ref="b") + I(1 * (x > 1))', data)
    np.testing.assert_allclose(ours.params, theirs.params)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, df=2)", "df is a whole number from 3"),
        ("ns(x, 1e9)", "limit of 500"),
        ("ns(x, df=5, knots=1)", "These knots give df=2"),
        ("ns(x, knots=-1)", "strictly between"),
        ("ns(x, knots='a')", "finite numbers"),
        ("ns(x, Boundary.knots=1)", "two different"),
        ("ns(0 * x, 2)", "varies"),
        ("ns(g, 2)", "needs numbers"),
        ("ns(x, degree=2)", "no option 'degree'"),
        ("ns(x, knots=quantile(x, 0.5))", "objects="),
        ("log(ns(x, 2))", "cannot be part"),
        ("s(ns(x, 2))", "several columns"),
        ("rms::rcs(x, 4)", r"write ns\(x"),
        ("as.numeric(level)", "positions"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(NeptGamError, match=message):
        nept_gam.fit(f"y ~ {term}", table().assign(level=lambda d: d.n.astype("category")))
