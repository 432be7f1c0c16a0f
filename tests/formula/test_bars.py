"""lme4's random terms as they are read, and groups that are combinations."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.formula import parse_formula


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, b = rng.integers(8, size=240), rng.integers(3, size=240)
    x, z, f = rng.random(240), rng.random(240), rng.choice([*"pqr"], 240)
    y = x + rng.normal(size=8)[a] + rng.normal(size=(8, 3))[a, b] + rng.normal(size=240)
    table = pd.DataFrame({"a": a, "b": b, "x": x, "z": z, "f": f, "y": y})
    return table[(a != 0) | (b != 0)]


@pytest.mark.parametrize(
    ("terms", "labels"),
    [
        ("(1|a)", ["(1 | a)"]),
        ("(1 | a/b/f)", ["(1 | a)", "(1 | a:b)", "(1 | a:b:f)"]),
        ("(1 + x | a)", ["(x | a)"]),
        ("(x - 1 | a:b)", ["(0 + x | a:b)"]),
        ("(1 + x + z || a)", ["(1 | a)", "(0 + x | a)", "(0 + z | a)"]),
        ("(x * z | a)", ["(x + z + x:z | a)"]),
        ("(x || a) - (1 | a)", ["(0 + x | a)"]),
        ("I((x > 0.5) | (z > 0.5)) + (0 + x | a)", ["(0 + x | a)"]),
    ],
)
def test_terms_expand_as_in_lme4(data, terms, labels):
    formula = parse_formula(f"y ~ {terms}", list(data), {"s"})
    assert [call.label for call in formula.effects] == labels and formula.intercept


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("f", ["Intercept", "f[T.q]", "f[T.r]"]),
        ("0 + f + x", ["f[p]", "f[q]", "f[r]", "x"]),
        ("x:f", ["Intercept", "x:f[p]", "x:f[q]", "x:f[r]"]),
        ("0 + x + x:f", ["x", "x:f[T.q]", "x:f[T.r]"]),
    ],
)
def test_factors_are_coded_as_in_r(data, terms, names):
    (effect,) = nept_gam.fit(f"y ~ ({terms} | a)", data).effects.values()
    assert list(effect.names) == names


def test_a_dot_keeps_the_slopes_and_leaves_the_groups(data):
    some = data[["y", "x", "a"]]
    assert nept_gam.fit("y ~ . + (x | a)", some).summary().parametric.index[1:].tolist() == ["x"]
    assert list(nept_gam.fit("y ~ s(.) + (x | a)", some).effects) == ["s(x)", "(x | a)"]


@pytest.mark.parametrize("terms", ["(1 | a/b)", 's(a, bs="re") + s(a:b, bs="re")'])
def test_combinations_are_one_joined_column(data, terms):
    def joined(rows):
        return rows.assign(ab=pd.Categorical(10 * rows.a + rows.b))

    ours = nept_gam.fit(f"y ~ x + {terms}", data)
    theirs = nept_gam.fit('y ~ x + s(a, bs="re") + s(ab, bs="re")', joined(data))
    assert len(ours.params) == 2 + 8 + 23
    new = pd.DataFrame({"x": 0.5, "a": [0, 0, 9], "b": [1, 0, 1]})  # seen, new to a, all new
    pd.testing.assert_frame_equal(
        ours.get_prediction(new.astype(float)).summary_frame(),
        theirs.get_prediction(joined(new)).summary_frame(),
    )


def test_labels_with_colons_stay_apart(data):
    a, b = np.resize(["u:v", "u"], len(data)), np.resize(["w", "v:w"], len(data))
    assert len(nept_gam.fit("y ~ (1 | a:b)", data.assign(a=a, b=b)).params) == 3


def test_many_classes_in_many_schools_are_solved_exactly():
    rng = np.random.default_rng(0)
    room = rng.integers(6000, size=30_000)
    y = rng.normal(size=2000)[room // 3] + rng.normal(0, 0.5, 6000)[room] + rng.normal(size=30_000)
    model = nept_gam.fit("y ~ (1 | school/room)", {"y": y, "school": room // 3, "room": room})
    assert model.fit_info["solver"] == "direct" and not model.fit_info["stochastic"]
    np.testing.assert_allclose(model.variance_components().sd, [1, 0.5, 1], rtol=0.05)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(0 | a)", "Nothing here varies"),
        ("(x | 1)", "column of groups"),
        ("(1 | a | b)", "one bar"),
        ("(s(x) | a)", 'bs="fs"'),
        ("(. | a)", "no effect, offset or dot"),
        ("((1 | b) | a)", "no effect, offset or dot"),
        ("(y | a)", "response cannot"),
        ("x:(1 | a)", "a term of its own"),
        ("(1 | x)", r"'x' does not hold whole numbers"),
        ('s(x:a, bs="re")', r"'x' does not hold whole numbers"),
        ("s(a:b)", "only for groups"),
        ("(x + I(2 * x) | a)", "constant or a sum of earlier"),
        ("(C(a) * f | b)", "which is the limit"),
    ],
)
def test_what_cannot_be_a_random_term_is_refused(data, terms, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ {terms}", data)
