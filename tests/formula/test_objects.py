"""What reaches an effect from outside the formula: named objects and knots."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import nept_gam
from nept_gam.effects import registry
from nept_gam.errors import ArgumentError, FormulaError
from nept_gam.formula import parse_formula
from nept_gam.sklearn import GAMRegressor


@dataclass(frozen=True, eq=False)
class Hinges(nept_gam.Effect):
    at: np.ndarray
    takes_knots = True

    @classmethod
    def learn(cls, inputs, *, xt=None):
        return cls(inputs[0].knots if xt is None else np.array(xt["at"]))

    def basis(self, columns):
        return np.maximum(columns[0][:, None] - self.at, 0)

    @property
    def penalties(self):
        return []


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setitem(registry._registered, "hinges", Hinges)
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 200))
    y = 3 * np.maximum(x - 0.4, 0) + rng.normal(0, 0.1, 200)
    times = pd.date_range("2020-01-01", periods=200)
    return pd.DataFrame({"x": x, "z": z, "y": y, "t": times, "g": np.where(z > 0.5, "a", "b")})


def options(text, **objects):
    return parse_formula(f"y ~ s(x, {text})", ["y", "x"], ["s"], objects=objects).effects[0].options


def test_lists_and_names():
    graph = {"a": ["b"]}
    assert options('xt=list(bs="cr", nb=g)', g=graph)["xt"]["nb"] is graph
    assert options("m=list(c(2, 1), NA)") == {"m": ((2, 1), None)}
    assert options("k=n - 1, sp=v", n=np.int64(6), v=np.ones(2)) == {"k": 5, "sp": (1.0, 1.0)}
    assert options("xt=a", a=np.ones(2)) != options("xt=a", a=np.zeros(2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k=size", "objects= has no 'size'"),
        ("xt=list(1, a=2)", "Name all"),
        ("bs=frame", "Expected a number"),
        ("k=c(1, frame)", "Expected a number"),
        ("k=3:4", "Write the values out"),
    ],
)
def test_options_that_are_refused(text, message):
    with pytest.raises(FormulaError, match=message):
        options(text, frame=pd.DataFrame({"a": [1, 2]}))


@pytest.mark.parametrize(
    ("written", "meant"),
    [("s(x, k=-1, m=NA, xt=NULL)", "s(x)"), ("te(x, z, k=NA)", "te(x, z)")],
)
def test_mgcv_ways_to_ask_for_a_default(data, written, meant):
    first, second = (nept_gam.fit(f"y ~ {term}", data).fittedvalues for term in (written, meant))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("term", "given"),
    [
        ("hinges(x)", {"knots": {"x": [0.4]}}),
        ("hinges(x, xt=list(at=a))", {"objects": {"a": [0.4]}}),
    ],
)
def test_they_reach_every_kind_of_fit(data, term, given, tmp_path):
    plain, formula = "y ~ pmax(x - 0.4, 0)", f"y ~ {term}"
    expected = nept_gam.fit(plain, data).fittedvalues
    data.to_parquet(tmp_path / "rows.parquet")
    nept_gam.fit(formula, tmp_path / "rows.parquet", **given).save(tmp_path / "model")
    np.testing.assert_allclose(nept_gam.load(tmp_path / "model").predict(data), expected)
    estimator = clone(GAMRegressor(term, select=False, **given)).fit(data[["x"]], data.y)
    np.testing.assert_allclose(estimator.predict(data[["x"]]), expected)
    ours = nept_gam.fit("y ~ x", data, scale_formula=f"~ {term}", **given)
    assert ours.llf == pytest.approx(nept_gam.fit("y ~ x", data, scale_formula=plain[2:]).llf, 1e-3)
    plan = {"time": "t", "horizon": 25, "refits": 1}
    ours, theirs = (
        nept_gam.backtest(formula, data, **plan, **given),
        nept_gam.backtest(plain, data, **plan),
    )
    np.testing.assert_allclose(ours.forecasts["mean"], theirs.forecasts["mean"])


def test_knots_of_dates_are_seconds(data):
    model = nept_gam.fit("y ~ hinges(t)", data, knots={"t": [pd.Timestamp("2020-03-01")]})
    assert model.effects["hinges(t)"].at.tolist() == [pd.Timestamp("2020-03-01").timestamp()]


@pytest.mark.parametrize(
    ("knots", "message"),
    [
        ({"y": [0, 1]}, "no input of an effect"),
        ({"x": [0.5], "z": [0, 1]}, r"fourier\(z\) takes no knots"),
        ({"g": [0, 1]}, "is a factor"),
        *[({"x": bad}, "flat list") for bad in (1, [], ["a"], [0, np.nan], [0, np.inf], [[1]])],
        ([0, 1], "must be a dict"),
    ],
)
def test_knots_that_cannot_act_are_refused(data, knots, message):
    with pytest.raises(ArgumentError, match=message):
        nept_gam.fit('y ~ hinges(x) + fourier(z, period=1) + s(g, bs="re")', data, knots=knots)


@pytest.mark.parametrize(
    "term", ["s(x)", "s(x, z)", 'te(z, x, bs=c("cr", "tp"))', 's(x, g, bs="fs")', 's(x, bs="gp")']
)
def test_two_knots_need_a_basis_that_takes_them_for_its_ends(data, term):
    with pytest.raises(ArgumentError, match="has two for 'x'"):
        nept_gam.fit(f"y ~ {term}", data, knots={"x": [0, 1]})
    model = nept_gam.fit(f'y ~ s(x, by=z, bs="cc") + {term}', data, knots={"x": [0, 1]})
    plain = f'y ~ s(x, by=z, bs="cc", period=1, k=10) + {term}'
    assert len(model.params) == len(nept_gam.fit(plain, data).params)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("dplyr::lag(x)", "no package name"),
        ("diff(x)", "x - lag"),
        ("zoo::rollmean(x, 3)", "rolling_"),
    ],
)
def test_rs_functions_of_time_are_answered_with_ours(data, term, advice):
    with pytest.raises(FormulaError, match=advice):
        nept_gam.fit(f"y ~ {term}", data, time="t")
