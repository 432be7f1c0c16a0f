"""Refusals, and effects that users register."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

import nept_gam
from nept_gam.backends import Rows
from nept_gam.effects import registry
from nept_gam.effects.base import Effect
from nept_gam.effects.options import OptionError
from nept_gam.errors import ArgumentError, FormulaError, NeptGamWarning
from tests.effects.spline_inputs import learn, number

X, Z = np.random.default_rng(0).random((2, 300))
G = np.arange(300) % 3
DATES = number(X * 1e6, is_time=True)
NESTED = number(X, margin=learn("s", X))


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@dataclass(frozen=True, eq=False)
class Hinges(Effect):
    corners: np.ndarray
    penalty: object

    @classmethod
    def learn(cls, inputs, *, count, penalty=None):
        return cls(np.linspace(0, 0.8, count), np.ones(count) if penalty is None else penalty)

    def basis(self, columns):
        return np.maximum(columns[0][:, None] - self.corners, 0)

    @property
    def penalties(self):
        return [np.array(self.penalty)]


@pytest.mark.parametrize(
    ("name", "columns", "options", "option", "message"),
    [
        ("s", [X], {"kk": 5}, "kk", "Did you mean 'k'"),
        ("s", [X], {"byy": 5}, "byy", "Did you mean 'by'"),
        ("s", [X], {"bs": "crr"}, "bs", "Did you mean 'cr'"),
        ("s", [X], {"period": 1}, "period", 'only with bs="cc"'),
        ("s", [X], {"k": 10**6}, "k", "limit of 2,000"),
        ("s", [X], {"k": 2}, "k", "at least 3"),
        ("s", [X], {"bs": "cc"}, "period", "length of one cycle"),
        ("s", [X], {"bs": "cc", "period": "1D"}, "period", "plain numbers"),
        ("s", [X], {"bs": "cc", "period": 1e300}, "period", "same units"),
        ("fourier", [DATES], {"period": 24}, "period", "with a unit"),
        ("fourier", [DATES], {"period": "1M"}, "period", "with a unit"),
        ("te", [X, Z], {"k": (3, 4, 5)}, "k", "one or 2"),
        ("te", [X, Z], {"period": 1}, "period", 'bs="cc"'),
        ("te", [NESTED, NESTED], {"k": 4}, "k", "inside them"),
    ],
)
def test_bad_options_are_named(name, columns, options, option, message):
    with pytest.raises(OptionError, match=message) as caught:
        learn(name, *columns, **options)
    assert caught.value.option == option


@pytest.mark.parametrize(
    ("name", "columns", "options", "message"),
    [
        ("s", [], {}, "needs an input"),
        ("s", [G], {}, "is a factor"),
        ("te", [X, G], {}, "is a factor"),
        ("s", [NESTED], {}, "must be columns"),
        ("s", [X, Z], {"bs": "cr"}, "one input"),
        ("s", [X], {"bs": "re"}, "grouping factor"),
        ("s", [X, Z], {"bs": "fs"}, "numbers and one factor"),
        ("te", [X, Z, X], {"k": 1000}, "limit of 10,000"),
        ("te", [NESTED] * 5, {}, "limit of 10,000"),
        ("s", [np.arange(2000)] * 2, {"bs": "re"}, "limit of 1,000,000"),
    ],
)
def test_bad_inputs_are_refused(name, columns, options, message):
    with pytest.raises(FormulaError, match=message):
        learn(name, *columns, **options)


def test_a_registered_effect_works_alone_and_as_a_margin():
    registry.register_effect("hinges", Hinges)
    assert "hinges" in registry.effect_names()
    effect = learn("hinges", X, count=3)
    product = learn("te", number(X, margin=effect), Z)
    np.testing.assert_allclose(product.basis([X, Z])[:, 5:10].sum(axis=1), X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs the option count"),
        ({"count": 3, "penalty": (1, 1)}, "shape"),
        ({"count": 2, "penalty": ((1, 1), (0, 1))}, "symmetric"),
        ({"count": 2, "penalty": (1, -1)}, "semi-definite"),
    ],
)
def test_a_registered_effect_is_checked(options, message):
    registry.register_effect("hinges", Hinges)
    with pytest.raises(FormulaError, match=message):
        learn("hinges", X, **options)


@pytest.mark.parametrize(
    ("name", "effect_class"),
    [("s", Hinges), ("log", Hinges), ("a b", Hinges), ("mine", int), ("mine", Effect)],
)
def test_bad_registrations_are_refused(name, effect_class):
    with pytest.raises(ArgumentError):
        registry.register_effect(name, effect_class)


def fit_own(formula="y ~ own(x)", **members):
    """Fit an effect of four bins, with `members` in the place of its own."""
    usual = {
        "learn": classmethod(lambda cls, inputs: cls()),
        "rows": bins(),
        "penalties": [np.ones(4)],
    }
    registry.register_effect("own", type("Own", (Effect,), usual | members))
    return nept_gam.fit(formula, {"x": X, "z": Z, "y": X + Z**3})


def bins(values=lambda x: np.ones((len(x), 1)), start=lambda x: (4 * x).astype(int)):
    return lambda self, columns, backend: Rows.window(values(columns[0]), start(columns[0]), 4)


def with_hole(low, high):
    return bins(values=lambda x: np.where((low <= x) & (x <= high), np.nan, 1)[:, None])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"learn": lambda cls, inputs: cls()}, "Own.learn needs @classmethod"),
        ({"table": lambda self: np.eye(4)}, "Own.table needs @property"),
        ({"description": lambda self: "bins"}, "Own.description needs @property"),
        ({"table": np.eye(5, 4)}, "a row for each of the 4 columns"),
        ({"rows": lambda self, columns, backend: np.eye(4)}, "must return Rows"),
        ({"rows": bins(values=np.ones_like)}, r"values of shape \(20,\)"),
        ({"rows": bins(values=np.atleast_2d)}, r"values of shape \(1, 20\)"),
        ({"rows": bins(start=np.floor)}, "integer start"),
        ({"rows": with_hole(X[-1], X[-1])}, f"not finite at x.* = {X[-1]:g}"),
        ({"rows": bins(values=lambda x: (x - x.mean())[:, None])}, "when it is alone"),
        ({"basis": lambda self, columns: scipy.sparse.eye_array(4)}, "basis must be dense"),
        ({"penalties": [scipy.sparse.eye_array(4)]}, "penalties must be dense"),
        ({"periodic_inputs": 0}, "tuple of positions"),
        ({"periodic_inputs": (0,), "cycle_along": lambda self, j: (0, 1)}, "must return a .*Cycle"),
        ({"adapts": True, "refine": lambda *_: None}, "must return a new effect or self"),
    ],
)
def test_a_mistake_in_an_effect_is_named(members, message):
    with pytest.raises((ArgumentError, FormulaError), match=message):
        fit_own(**members)


def test_an_option_before_the_star_is_explained():
    with pytest.raises(FormulaError, match=r"learn\(cls, inputs, \*, k\)"):
        fit_own("y ~ own(x, k=3)", learn=classmethod(lambda cls, inputs, k=4: cls()))


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("term", ["own(x)", "te(own(x), z)"])
def test_every_start_is_checked(term):
    with pytest.raises(ArgumentError, match=r"Own gave a start of -1.*clip\(0, 3\)"):
        fit_own(f"y ~ {term}", rows=bins(start=lambda x: (4 * x).astype(int) - (x == X.min())))
    model = fit_own(f"y ~ {term}")
    with pytest.raises(
        ArgumentError, match=r"Own gave a start of \d+, outside 0 to size - width = 3"
    ):
        model.predict({"x": [1.1], "z": [0.5]})


def test_a_basis_that_is_not_finite_in_a_new_row_is_reported():
    model = fit_own(rows=with_hole(0.4, 0.4))
    with pytest.warns(NeptGamWarning, match="Own is not finite"):
        assert list(np.isnan(model.predict({"x": [0.3, 0.4]}))) == [False, True]
