"""The cs, bs, cp and ad splines, and `m=`. Whole fits are in reference/cases_splines.py."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import nept_gam
from tests.effects.spline_inputs import learn, number

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.random((600, 3)), columns=["x", "z", "idle"])
DATA = DATA.assign(noise=RNG.normal(0, 0.3, 600), y=lambda d: np.sin(2 * np.pi * d.x) + d.noise)


def error_of(term, truth, data=DATA):
    model = nept_gam.fit(f"y ~ {term}", data.assign(y=truth + data.noise))
    return np.std(model.fittedvalues - truth)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sets(st.integers(0, 40), min_size=13, max_size=16), st.integers(1, 5), st.integers(0, 5))
def test_b_splines_and_their_penalty_match_scipy(places, degree, order):
    knots, order = np.array(sorted(places), float), min(order, degree)
    grid = np.linspace(knots[degree], knots[-degree - 1], 20_001)
    effect = learn("s", number(grid[::97], knots=knots), bs="bs", m=(degree, order))
    oracle = BSpline(knots, np.eye(len(knots) - degree - 1), degree)
    assert_allclose(effect.basis([grid[::97]]), oracle(grid[::97]), atol=1e-10)
    slopes = oracle((grid[1:] + grid[:-1]) / 2, order)
    exact, (penalty,) = slopes.T @ slopes, effect.penalties
    assert_allclose(penalty / penalty.max(), exact / exact.max(), atol=2e-3)
    form = effect.diagonal_form()
    free = form.rotation[:, form.diagonals[0] == 0]
    assert free.shape[1] == order and np.abs(slopes @ free).max(initial=0) < 1e-9


def test_two_orders_of_derivative_stay_apart_in_a_large_basis():
    form = learn("s", DATA.x.to_numpy(), bs="bs", k=300, m=(4, 3, 0)).diagonal_form()
    assert (form.diagonals == 0).sum(axis=1).tolist() == [3, 0]


@pytest.mark.parametrize("m", [0, 2, (3, 1)])
def test_a_cyclic_p_spline_has_no_seam(m):
    effect = learn("s", DATA.x.to_numpy(), bs="cp", period=1, k=8, m=m)
    x, (penalty,) = np.linspace(-1, 1, 50), effect.penalties
    assert_allclose(effect.basis([x + 1 / 8]), np.roll(effect.basis([x]), 1, axis=1), atol=1e-12)
    assert_allclose(np.roll(penalty, 1, axis=(0, 1)), penalty)


def test_shrinkage_changes_only_the_lines_eigenvalues():
    plain, shrunk = (learn("s", DATA.x.to_numpy(), bs=bs).penalties[0] for bs in ("cr", "cs"))
    values = np.linalg.eigvalsh(plain)
    assert_allclose(np.linalg.eigvalsh(shrunk), np.r_[[0.055 * values[2]] * 2, values[2:]])


def test_shrinkage_removes_an_idle_term():
    models = [nept_gam.fit(f'y ~ s(x) + s(idle, bs="{bs}")', DATA) for bs in ("cr", "cs")]
    assert models[0].edf["s(idle)"] > 0.99 and models[1].edf["s(idle)"] < 0.01


@pytest.mark.parametrize(
    "options", ['bs="cs"', 'bs="bs"', 'bs="bs", m=c(3, 2, 1)', 'bs="cp", period=1']
)
def test_k_grows_unless_it_is_given(options):
    truth = np.sin(16 * np.pi * DATA.x)
    assert (
        error_of(f"s(x, {options})", truth) < 0.1 < 0.5 < error_of(f"s(x, k=10, {options})", truth)
    )


def test_an_adaptive_spline_stays_flat_away_from_a_peak():
    data = DATA.assign(y=3 * np.exp(-2000 * (DATA.x - 0.8) ** 2) + DATA.noise)
    ad, ps = (nept_gam.fit(f'y ~ s(x, bs="{bs}", k=80)', data).fittedvalues for bs in ("ad", "ps"))
    assert ad[DATA.x < 0.5].std() < ps[DATA.x < 0.5].std() / 2 and ad.max() > 2.7


@pytest.mark.parametrize("bs", ["cs", "bs", "ad"])
def test_an_extreme_input_is_warped(bs):
    truth, skewed = np.sin(2 * np.pi * DATA.x), DATA.assign(x=np.exp(12 * DATA.x))
    assert error_of(f's(x, bs="{bs}")', truth, skewed) < 0.07


def test_the_largest_adaptive_spline_is_still_solved_accurately():
    model = nept_gam.fit('y ~ s(x, bs="ad", k=500, m=1, sp=0.01)', DATA)
    plain = nept_gam.fit('y ~ s(x, bs="ps", k=500, sp=0.01)', DATA)
    assert_allclose(model.fittedvalues, plain.fittedvalues, atol=1e-4)


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ('s(x, bs="cr", m=1)', "s(x)"),
        ('s(x, bs="cc", period=1, m=2)', 's(x, bs="cc", period=1)'),
        ("s(x, k=-1, m=NA)", "s(x)"),
        ('s(x, bs="bs", m=c(NA, 1))', 's(x, bs="bs", m=2)'),
        ('s(x, bs="ad", k=10, m=0)', 's(x, bs="ps", k=10, fx=TRUE)'),
        ("te(x, z, k=c(-1, 4), fx=c(FALSE, TRUE))", "te(x, z, k=c(5, 4), sp=c(-1, 0))"),
    ],
)
def test_two_ways_to_write_a_term(term, same):
    first, second = (nept_gam.fit(f"y ~ {each}", DATA).fittedvalues for each in (term, same))
    assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ('s(x, bs="cr", m="a")', "m must be a whole number"),
        ('s(x, bs="bs", m=c(2, 3))', "no higher"),
        ('s(x, bs="bs", m=0)', "degree from 1"),
        ('s(x, bs="bs", m=c(3, 2, 2))', "different orders"),
        ('s(x, bs="bs", m=c(3, 2, 1, 0))', r"limit of two.*m=c\(3, 2, 0\)"),
        ('s(x, bs="bs", k=3)', "at least 4"),
        ('s(x, z, bs="ad")', r"te\(x, z\)"),
        ('s(x, bs="ad", k=10, m=8)', "at most 7"),
        ('s(x, bs="ad", k=501)', "limit of 500"),
        ('s(x, bs="ad", k=200, m=51)', "limit of 50"),
        ('s(x, bs="ad", xt=list(bs="tp"))', '"ps", "cr"'),
        ('s(x, bs="ad", period=1)', "only with xt"),
        ('te(s(x, bs="ad"), z)', "one penalty"),
        ('te(x, z, bs="ad")', "one penalty"),
        ('te(s(x, bs="bs", m=c(3, 2, 1)), z)', "one penalty"),
        ("te(x, z, fx=c(TRUE, FALSE, TRUE))", "one or 2"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", DATA)
