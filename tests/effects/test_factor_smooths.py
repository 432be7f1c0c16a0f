"""Curves by level, against dense algebra. tests/reference holds whole fits to mgcv's."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import nept_gam
from nept_gam.effects.level_lambdas import LevelLambdas
from nept_gam.errors import DataError, FormulaError
from tests.effects.spline_inputs import learn

RNG = np.random.default_rng(0)
X, Z = RNG.random((2, 400))
G, H = RNG.integers(0, 4, 400), RNG.integers(0, 3, 400)
Y = np.sin(4 * X) + np.array([0, 0.1, 1, 0.4])[G] * np.sin(8 * X + G) + 0.2 * RNG.normal(size=400)
DATA = pd.DataFrame(
    {"x": X, "z": Z, "g": np.array([*"abcd"])[G], "h": np.array([*"pqr"])[H], "y": Y}
)


@pytest.mark.parametrize(
    ("numbers", "options", "nullity"),
    [
        ([X], {"m": 1}, 1),
        ([X], {"m": 3}, 3),
        ([X], {"xt": "cc", "period": 1}, 1),
        ([X], {"xt": {"bs": "ps"}, "m": (2, 1)}, 1),
        ([X], {"xt": {"bs": "ts", "max.knots": 50}}, 0),
        ([X, Z], {}, 3),
    ],
)
def test_random_curves_span_their_basis_with_a_penalty_on_each_free_function(
    numbers, options, nullity
):
    effect = learn("s", G, *numbers, bs="fs", k=8, **options)
    assert len(effect.penalties) == 1 + nullity and (sum(effect.penalties) > 0).all()
    own = effect.basis([0 * G, *numbers])[:, : effect.group_width]
    change = np.linalg.lstsq(effect.curve.basis(numbers), own)[0]
    assert_allclose(effect.curve.basis(numbers) @ change, own, atol=1e-8)
    (penalty,), wiggly = effect.curve.penalties, effect.group_width - nullity
    penalty = change.T @ (np.diag(penalty) if penalty.ndim == 1 else penalty) @ change
    assert_allclose(penalty / penalty[0, 0], np.diag(np.arange(len(change)) < wiggly), atol=1e-7)
    moments = own.T @ own[:, wiggly:] / len(own)
    assert_allclose(moments, np.eye(len(change))[:, wiggly:], atol=1e-8)


def test_cyclic_random_curves_repeat_and_are_never_beyond_the_data():
    model = nept_gam.fit('y ~ s(x, g, bs="fs", xt=list(bs="cc"))', DATA, knots={"x": [0, 1]})
    later = model.get_prediction(DATA.assign(x=X + 3)).summary_frame()
    assert_allclose(later["mean"], model.predict())
    assert not later.extrapolated.any()


@pytest.mark.parametrize("option", ["", ", id=1"])
def test_curves_sum_to_zero_over_each_factor(option):
    model = nept_gam.fit(f'y ~ s(x) + s(g, x, h, bs="sz", k=5{option})', DATA)
    levels = {"g": [*"abcd"], "h": [*"pqr"], "x": [0.2, 0.5, 0.7]}
    grid = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    values = model.predict(grid, type="terms")["s(g, x, h)"].to_numpy().reshape(4, 3, 3)
    assert np.abs(values).max() > 0.01
    assert_allclose(values.sum(axis=0), 0, atol=1e-9)
    assert_allclose(values.sum(axis=1), 0, atol=1e-9)


def test_a_lambda_for_each_level_does_not_depend_on_their_order_and_beats_a_shared_one():
    formula = 'y ~ s(x, k=10) + s(g, x, bs="sz"{})'
    own, shared = (nept_gam.fit(formula.format(each), DATA) for each in ("", ", id=1"))
    renamed = nept_gam.fit(formula.format(""), DATA.assign(g=np.array([*"dbac"])[G]))
    assert_allclose(renamed.predict(), own.predict(), atol=1e-4)
    assert own.statistics.criterion < shared.statistics.criterion - 1
    given = nept_gam.fit(formula.format(f", sp={shared.sp.iloc[1]}"), DATA)
    assert_allclose(given.predict(), shared.predict(), atol=1e-4)


def test_the_likelihood_of_the_levels_lambdas_and_its_slopes():
    contrasts, design = scipy.linalg.helmert(4).T, RNG.normal(size=(20, 6))
    y, position = RNG.normal(size=20), RNG.normal(size=4)
    point = LevelLambdas(position, contrasts, design.T @ design, design.T @ y)
    prior = np.kron(contrasts.T * np.exp(position) @ contrasts, np.eye(2))
    covariance = np.eye(20) + design @ np.linalg.solve(prior, design.T)
    dense = np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y) - y @ y
    assert point.value == pytest.approx(dense / 2)
    assert_allclose(
        point.gradient, approx_fprime(position, lambda x: point.moved(x).value), 0, 1e-6
    )
    slopes = approx_fprime(position, lambda x: point.moved(x).gradient)
    assert_allclose(point.hessian, slopes, atol=1e-6)


def test_a_new_level_has_no_curve_that_sums_to_zero():
    model = nept_gam.fit('y ~ s(g, x, bs="sz", k=4)', DATA)
    with pytest.raises(DataError, match="'g'"):
        model.predict({"g": ["new"], "x": [0.5]})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ('s(x, g, h, bs="fs")', "numbers and one factor"),
        ('s(x, g, bs="fs", xt="re")', "xt names the basis"),
        ('s(x, g, bs="fs", xt=list(bs="cr", seed=1))', "takes no seed in xt"),
        ('s(x, g, bs="fs", period=1)', r'Add xt=list\(bs="cc"\)'),
        ('s(x, g, bs="fs", xt="cc")', "length of one cycle"),
        ('s(x, g, bs="fs", xt="bs", m=c(3, 2, 1))', "one penalty each"),
        ('s(x, z, g, bs="fs", xt="cr")', "one input, not 2"),
        ('s(x, g, bs="fs", k=201)', "limit of 200"),
        ('s(x, z, bs="sz")', "factors and numbers"),
        ('s(g, h, bs="sz")', "factors and numbers"),
        ('s(one, x, bs="sz")', "'one' has one level"),
        ('s(many, x, bs="sz", k=30)', 'limit of 5,000.*bs="fs"'),
        ('s(g, x, bs="sz", sp=c(1, 2, 3, 4))', "1 penalty"),
    ],
)
def test_refusals(term, message):
    data = DATA.assign(one="a", many=[f"m{j // 2}" for j in range(len(X))])
    with pytest.raises(FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", data)
