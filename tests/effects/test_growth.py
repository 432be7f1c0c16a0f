"""A width that follows the data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.backends import HOST
from nept_gam.design import width
from nept_gam.effects import mapped, matern, network
from tests.effects.test_network import learn, uniform


@pytest.fixture(autouse=True)
def first_width_of_32(monkeypatch):
    for module in (mapped, matern, network):
        monkeypatch.setattr(module, "FIRST_WIDTH", 32)
    monkeypatch.setattr(mapped, "_AMPLE_WIDTH", 64)
    monkeypatch.setattr(mapped, "_FULL_SHARES", {32: 1 / 3, 64: 1 / 2, 128: 2 / 3})


@cache
def table(frequency, noise):
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.random((1000, 3)), columns=list("abc"))
    data["mu"] = np.sin(frequency * data).prod(axis=1)  # no direction can be spared
    return data.assign(y=data.mu + noise * generator.standard_normal(1000))


def fitted(term, frequency=3, noise=0.001, **options):
    model = nept_gam.fit(f"y ~ {term}", table(frequency, noise), **options)
    miss = np.std(model.fittedvalues - table(frequency, noise).mu)
    return next(iter(model.effects.values())), miss


@pytest.mark.parametrize(("name", "option"), [("nn", "width"), ("gp", "k")])
def test_detail_gets_a_greater_width_unless_one_is_given(name, option):
    (grown, miss), (given, given_miss) = (
        fitted(f"{name}(a, b, c{rest})") for rest in ("", f", {option}=32")
    )
    assert given.width == 32 and grown.width >= 128 and miss < given_miss / 2


def test_a_simple_function_keeps_the_first_width_and_three_layers():
    effect = fitted("nn(a, b, c)", 1, 0.3)[0]
    assert effect.width == 32 and len(effect.weights) == 3


@pytest.mark.parametrize(("options", "depth"), [("", 1), (", layers=2", 2), (', act="tanh"', 3)])
def test_a_grown_network_keeps_to_the_definition_and_its_options(options, depth, tmp_path):
    data = table(3, 0.001)
    nept_gam.fit(f"y ~ nn(a, b, c, seed=4, scale=2{options})", data).save(tmp_path / "model.gam")
    effect = nept_gam.load(tmp_path / "model.gam").effects["nn(a, b, c)"]
    assert effect.width > 32 and len(effect.weights) == depth
    z, activation = effect.inputs(data), np.tanh if "tanh" in options else np.cos
    np.testing.assert_allclose(z.std(axis=0), 2)
    first = np.random.default_rng(4).standard_normal((3, effect.width))
    np.testing.assert_array_equal(effect.weights[0], first)
    for weight, bias in zip(effect.weights, effect.biases, strict=True):
        z = activation(z @ weight + bias)
    np.testing.assert_allclose(effect.basis(data), z / np.sqrt(effect.width), atol=1e-12)


def test_it_stops_at_what_the_device_affords(monkeypatch):
    monkeypatch.setattr(type(HOST), "affordable_work", (1000 + 8 * 64) * 64**2)
    assert fitted("nn(a, b, c)")[0].width == 64


def test_it_stops_short_of_conjugate_gradients(monkeypatch):
    monkeypatch.setattr(width, "_LEAST_MATRIX_FREE", 100)
    assert fitted("nn(a, b, c)", solver="cg")[0].width == 64


def test_it_needs_two_rows_a_unit():
    effect = learn(uniform(10, 2))
    assert effect.can_grow(30, 128, HOST) and not effect.can_grow(30, 127, HOST)
