"""Margins of several inputs, options for each margin, and t2()."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.errors import FormulaError
from tests.effects.spline_inputs import learn

RNG = np.random.default_rng(0)
X, Z, W, NOISE = RNG.random((4, 300))
G = RNG.integers(0, 4, 300)
Y = np.sin(4 * X + G) * np.cos(3 * Z + W) + 0.5 * NOISE
DATA = pd.DataFrame({"x": X, "z": Z, "w": W, "id": G, "g": np.array([*"abcd"])[G], "y": Y})


def spans(a, b):
    return np.abs(a @ np.linalg.lstsq(a, b)[0] - b).max() < 1e-7 * np.abs(b).max()


def products(a, b):
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)


@pytest.mark.parametrize("name", ["te", "t2"])
def test_a_margin_of_two_inputs_multiplies_the_others(name):
    effect = learn(name, W, X, Z, d=(1, 2), k=(4, 9), bs=("ps", "ds"), m=((2, 1), (1, 0.5)))
    curve = learn("s", W, bs="ps", k=4).basis([W])
    plane = learn("s", X, Z, bs="ds", k=9, m=(1, 0.5)).basis([X, Z])
    assert effect.basis([W, X, Z]).shape[1] == 36
    assert spans(effect.basis([W, X, Z]), products(curve, plane))
    assert (sum(effect.diagonal_form().diagonals) == 0).sum() == 1


def test_defaults_hold_where_a_list_has_a_gap():
    sizes = [m.size for m in learn("te", X, Z, W, d=(2, 1)).margins]
    assert sizes + [m.size for m in learn("te", X, Z, k=(7, None)).margins] == [25, 5, 7, 5]
    effect = learn("te", X, Z, bs="tp", m=(1, None), xt=({"max.knots": 40}, None))
    assert [(m.nullity, len(m.effect.knots)) for m in effect.margins] == [(1, 40), (2, 300)]
    named = learn("te", X, Z, bs="tp", xt={"x": None, "z": {"max.knots": 40}})
    assert [len(m.effect.knots) for m in named.margins] == [300, 40]


def test_only_the_marked_margins_are_centred():
    effect = learn("ti", X, Z, W, d=(2, 1), k=(8, 4), mc=(1, 0))
    across = effect.basis([X, Z, np.full(300, 0.3)])
    assert across.shape[1] == 28 and np.abs(across.mean(axis=0)).max() < 1e-9
    assert np.abs(effect.basis([np.full(300, 0.3), np.full(300, 0.3), W]).mean(axis=0)).max() > 0.1


def test_a_large_table_is_applied_margin_by_margin_with_the_same_result():
    effect = learn("te", X, Z, W, k=(7, 8, 10))
    matrix = RNG.normal(size=(560, 3))
    assert_allclose(effect.table_times(matrix), effect.table @ matrix, atol=1e-11)


@pytest.mark.parametrize(
    ("options", "sizes", "free"),
    [
        ({}, [12, 8, 6], 4),
        ({"full": True}, [12, 4, 4, 3, 3], 4),
        ({"ord": (0, 1)}, [8, 6], 4),
        ({"ord": 2}, [12], 0),
    ],
)
def test_the_penalties_of_t2_do_not_overlap(options, sizes, free):
    effect = learn("t2", X, Z, k=(5, 6), **options)
    marks = np.array(effect.penalties) > 0
    assert marks.sum(axis=1).tolist() == sizes and marks.sum(axis=0).max() == 1
    unpenalised = effect.basis([X, Z])[:, ~marks.any(axis=0)]
    assert unpenalised.shape[1] == free and effect.centred == bool(free)
    assert not free or spans(unpenalised, np.c_[X**0, X, Z, X * Z])


def test_t2_with_a_random_margin_is_zero_for_a_new_group_with_a_wider_band():
    term = 't2(x, z, {}, d=c(2, 1), bs=c("tp", "re"), k=c(10, 4), m=2, full=TRUE)'
    model = nept_gam.fit("y ~ " + term.format("g"), DATA)
    table = model.get_prediction({"x": [0.5] * 2, "z": [0.5] * 2, "g": ["a", "new"]})
    assert table.predicted_mean.iloc[1] == pytest.approx(model.params["Intercept"])
    assert table.se_mean.iloc[1] > 3 * table.se_mean.iloc[0]
    assert_allclose(nept_gam.fit("y ~ " + term.format("id"), DATA).predict(), model.predict())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("te(x, z, w, d=c(2, 2))", "add up to 3, not 4"),
        ("te(x, z, d=c(0, 2))", "at least 1"),
        ("te(s(x), z, w, d=c(2, 1))", "must have a 1 in d"),
        ("te(s(x, z), w)", r"d=c\(2, 1\)"),
        ("te(x, z, w, d=c(2, 1), k=c(3, 4, 5))", "give one or 2"),
        ('te(x, z, w, d=c(2, 1), bs="cc", period=1)', "one input, not 2"),
        ("te(x, z, m=c(1, 2, 3))", "give one or 2"),
        ("te(x, z, xt=list(seed=1))", "none of its margins takes xt"),
        ("te(x, z, np=2)", "TRUE or FALSE"),
        ("te(x, z, mc=c(0, 1))", "no option 'mc'"),
        ("ti(x, z, mc=c(0, 2))", "TRUE or FALSE for each"),
        ("t2(x, z, ord=3)", "limit of 2"),
        ('t2(x, g, bs=c("cr", "re"), ord=0)', "no part of that order"),
        ("t2(x, z, w, I(x + z), I(x + w), k=3, full=TRUE)", "211 penalties"),
        ("t2(x, z, k=101)", "limit of 10,000"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", DATA)
