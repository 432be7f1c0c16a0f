"""Refusals, and effects that users register."""

from dataclasses import dataclass

import numpy as np
import pytest

from nept_gam.effects import registry
from nept_gam.effects.base import Effect
from nept_gam.effects.options import OptionError
from nept_gam.errors import ArgumentError, FormulaError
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
        ("s", [X, Z], {"bs": "fs"}, "one number and one factor"),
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
