"""`fit(knots=)` on splines. Agreement with mgcv is in reference/cases_splines.py."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.random(400), "z": RNG.random(400), "hour": RNG.integers(0, 72, 400)})
DATA["y"] = np.sin(50 * DATA.x) + np.cos(DATA.hour * np.pi / 12) + RNG.normal(0, 0.3, 400)


@pytest.mark.parametrize(
    "term", ['s(hour, bs="cc", k=8', 's(hour, bs="cp"', 'te(hour, z, bs=c("cp", "cr")']
)
def test_two_knots_are_a_period_round_which_other_values_wrap(term):
    by_knots = nept_gam.fit(f"y ~ {term})", DATA, knots={"hour": [24, 0]})
    by_period = nept_gam.fit(f"y ~ {term}, period=24)", DATA)
    assert_allclose(by_knots.fittedvalues, by_period.fittedvalues, atol=1e-6)


def test_dates_as_knots():
    start = pd.Timestamp("2024-01-01")
    dated = DATA.assign(hour=start + pd.to_timedelta(DATA.hour, "h"))
    ends = [start - pd.Timedelta("30min"), start + pd.Timedelta("23.5h")]
    first = nept_gam.fit('y ~ s(hour, bs="cc")', dated, knots={"hour": ends})
    second = nept_gam.fit('y ~ s(hour, bs="cc")', DATA, knots={"hour": [-0.5, 23.5]})
    assert_allclose(first.fittedvalues, second.fittedvalues, atol=1e-6)


@pytest.mark.parametrize(
    ("term", "knots", "description"),
    [
        ("s(x)", [0, 1e3, 1e4, 1e5, 2e5], "tp, k=5"),
        ('s(x, bs="cr")', [0, 1, 10, 1e3, 1e6], "cr, k=5"),
        ('s(x, bs="cs")', [0, 1, 10, 1e6], "cs, k=4"),
        ('s(x, bs="ps")', [0, 1e6], "ps, k=10"),
        ('s(x, bs="bs")', [0] * 4 + [10, 1e3] + [1e6] * 4, "bs, k=6"),
        ('s(x, bs="cc")', [0, 1e6], "cc, k=10"),
        ('s(x, bs="ad")', [0, 1e6], "ad, m=5 on ps, k=40"),
        ("te(x, z)", [0, 1, 10, 100, 1e3, 1e6], "cr, k=6 × cr, k=5"),
        ('te(x, z, bs="ps")', [0, 1e6], "ps, k=5 × ps, k=5"),
    ],
)
def test_knots_stop_warping_and_growth(term, knots, description):
    model = nept_gam.fit(f"y ~ {term}", DATA.assign(x=np.exp(12 * DATA.x)), knots={"x": knots})
    assert [effect.description for effect in model.effects.values()] == [description]


def test_given_knots_are_saved(tmp_path):
    knots = {"x": [-0.5, 0, 1, 1.5], "hour": [0, 5, 9, 17, 24]}
    model = nept_gam.fit('y ~ s(x, bs="bs") + s(hour, bs="cp")', DATA, knots=knots)
    model.save(tmp_path / "model.gam")
    assert_allclose(nept_gam.load(tmp_path / "model.gam").predict(DATA), model.fittedvalues)


@pytest.mark.parametrize(
    ("options", "knots", "message"),
    [
        ('bs="cc"', None, r'period=24.*knots=\{"x": \[0, 24\]\}'),
        ('bs="cp"', None, r'period=24.*knots=\{"x"'),
        ('bs="cc", period=2', [0, 1], "not the span"),
        ('bs="cc"', [1], "two or more"),
        ('bs="cc"', [0, 0.5, 1], "from 4 to"),
        ('bs="cc"', [0, 1e12], "out of all proportion"),
        ('bs="cp", k=5', [0, 0.2, 0.5, 0.7, 1], "k=5 needs 6 knots"),
        ('bs="cr"', [0, 1], "from 3 to"),
        ('bs="cr"', [0, 0.5, 0.5, 1], "all differ"),
        ('bs="cr"', list(range(2001)), "2,000 knots"),
        ('bs="ps"', [0.5, 1], "must cover its values"),
        ('bs="ps"', np.linspace(0, 1, 14), "less the outer 3"),
        ('bs="bs", k=5', [-1, 0, 1, 2], "at least 6"),
    ],
)
def test_refusals(options, knots, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ s(x, {options})", DATA, knots=None if knots is None else {"x": knots})
