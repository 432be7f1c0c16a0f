"""Warps keep ordinary inputs as they are, and never jump."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam.effects.network_inputs import NumericInput
from nept_gam.effects.warp import Warp
from tests.effects.spline_inputs import number

NORMAL = np.sort(np.random.default_rng(0).normal(size=600))
MAPS = {
    "taming": Warp.taming,
    "if_extreme": Warp.if_extreme,
    "if_uneven": Warp.if_uneven,
    "network": lambda x: NumericInput.learn(number(x)).warp,
}


def largest_step(make, tables, bulk):
    """Between successive tables, in the shape of the bulk. A sudden bend gives about 0.4."""
    shapes = [make(x)(x[bulk]) for x in tables]
    shapes = [(shape - shape.mean()) / shape.std() for shape in shapes]
    return np.sqrt(np.mean(np.diff(shapes, axis=0) ** 2, axis=1)).max()


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("bulk", [np.exp(0.8 * NORMAL), np.linspace(0, 10, 600), np.arange(6.0)])
def test_the_map_moves_a_little_as_one_value_does(name, bulk):
    tables = [np.r_[bulk, far] for far in bulk[-1] * np.geomspace(1.01, 500, 150)]
    assert largest_step(MAPS[name], tables, slice(-1)) < 0.08
    lengths = [MAPS[name](x)(x[[-2]])[0] for x in tables]
    assert abs(np.diff(np.log(lengths))).max() < 0.2


@pytest.mark.parametrize("name", MAPS)
def test_the_map_moves_a_little_as_the_skew_does(name):
    tables = [np.exp(spread * NORMAL) for spread in np.geomspace(0.1, 3, 340)]
    assert largest_step(MAPS[name], tables, slice(30, -30)) < 0.08


@pytest.mark.parametrize("x", [NORMAL, np.linspace(0, 1, 50), np.arange(3.0), np.arange(2.0)])
def test_ordinary_values_are_left_alone(x):
    assert all(make(x).is_linear for make in MAPS.values())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-1e9, 1e9, width=32), min_size=2, max_size=40, unique=True), st.floats(0, 1)
)
def test_any_values_keep_their_order_between_zero_and_one(values, strength):
    x = np.unique(values)
    places = Warp.taming(x, strength)(x)
    np.testing.assert_allclose(places[[0, -1]], [0, 1], atol=1e-9)
    assert (np.diff(places) >= -1e-12).all()


@pytest.mark.parametrize("term", ["s(x)", "s(x, k=8)", 's(x, bs="ps", k=12)', "te(x, z)"])
def test_a_fit_does_not_jump_as_a_row_becomes_an_outlier(term):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((500, 2)), columns=["x", "z"])
    data["y"] = rng.normal(np.sin(5 * data.x) * (1 + data.z), 0.3)
    means, errors = [], []
    for far in np.geomspace(9, 18, 15):  # the range passes 25 interquartile ranges
        data.loc[0, "x"] = far
        found = nept_gam.fit(f"y ~ {term}", data).get_prediction()
        means.append(found.predicted_mean[1:])
        errors.append(found.se_mean[1:])
    assert (abs(np.diff(means, axis=0)) / errors[1:]).max() < 1


def test_closing_an_outliers_gap_leaves_the_skewed_bulk_straight():
    bulk = np.sort(np.random.default_rng(0).lognormal(0, 0.6, 500))
    warp = Warp.if_uneven(np.append(bulk, 2.2 * bulk[-1]))
    slopes = np.diff(warp(bulk[:480])) / np.diff(bulk[:480])
    assert not warp.is_linear
    np.testing.assert_allclose(slopes, slopes[0])


def test_a_surface_does_not_jump_where_its_knots_stop_being_all_the_points():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.random((2001, 2)), columns=["x", "z"])
    data["y"] = rng.normal(np.sin(10 * data.x) * np.cos(10 * data.z), 0.1)
    fewer, more = (
        nept_gam.fit("y ~ s(x, z)", rows).get_prediction(data[:200]) for rows in (data[:-1], data)
    )
    assert (abs(fewer.predicted_mean - more.predicted_mean) / more.se_mean).max() < 1
