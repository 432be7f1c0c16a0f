"""`pc=`. Agreement with mgcv is in reference/cases_splines.py."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.effects.penalties import as_matrix

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.random((300, 3)), columns=["x", "z", "w"])
DATA["g"] = RNG.choice(list("abc"), 300)
DATA["y"] = np.sin(5 * DATA.x) * (1 + DATA.z) + RNG.normal(0, 0.3, 300)
AT_POINT = pd.DataFrame({"x": 0.3, "z": 0.6, "w": [0.2, 0.5, 0.7], "g": list("abc")})


def assert_closes(model, label, rows=AT_POINT):
    for own in (each for each in model.edf.index if each.startswith(label)):
        effect = model.partial_effect(own, rows)
        assert np.abs(effect[["estimate", "se"]]).max().max() < 1e-6


@pytest.mark.parametrize(
    ("term", "pc", "options"),
    [
        ("s(x", "0.3", {}),
        ("s(x", "0.3", {"scale_formula": "~ s(z, pc=0.5)"}),
        ("s(x", "0.3", {"family": nept_gam.families.Quantile(0.7)}),
        ('s(x, bs="ad", k=20, m=3', "0.3", {}),
        ('s(x, bs="cc", period=1', "7.3", {}),
        ("g + s(x, by=g, k=8", "0.3", {}),
        ('s(x, bs="gp", k=12', "0.3", {}),
        ("t2(x, z", "c(0.3, 0.6)", {}),
        ("fourier(x, period=1", "0.3", {}),
        ("wav(x", "0.3", {}),
        ("g + wav(x, by=g", "0.3", {}),
        ("s(x, z", "c(0.3, 0.6)", {}),
        ("te(x, z", "list(z=0.6, x=0.3)", {}),
        ("gp(x, z, k=32, orthogonal=FALSE", "c(0.3, 0.6)", {}),
    ],
)
def test_beside_a_constant_it_only_shifts_the_effect(term, pc, options):
    plain = nept_gam.fit(f"y ~ {term})", DATA, **options)
    model = nept_gam.fit(f"y ~ {term}, pc={pc})", DATA, **options)
    assert_closes(model, model.edf.index[0][:3])
    ours, theirs = model.get_prediction(), plain.get_prediction()
    assert np.abs((ours.predicted_mean - theirs.predicted_mean) / theirs.se_mean).max() < 0.02
    assert_allclose(ours.se_mean, theirs.se_mean, rtol=0.01)


@pytest.mark.parametrize(
    ("term", "point"),
    [
        ('s(x, bs="cs", sp=2, pc=0.3)', [0.3]),
        ('s(x, bs="ts", sp=2, pc=0.3)', [0.3]),
        ('s(x, bs="cs", by=w, sp=2, pc=0.3)', [0.3]),
        ('te(x, z, bs="cs", sp=2, pc=c(0.3, 0.6))', [0.3, 0.6]),
        ("ti(x, z, sp=c(1, 3), pc=c(0.3, 0.6))", [0.3, 0.6]),
        ('ti(x, z, bs="cs", sp=2, pc=c(0.3, 0.6))', [0.3, 0.6]),
    ],
)
def test_against_constrained_least_squares(term, point):
    model = nept_gam.fit(f"y ~ {term}", DATA)
    (effect,) = (each.effect for each in model.effects.values())
    free = scipy.linalg.null_space(effect.basis([np.array([each]) for each in point]))
    basis = effect.basis([DATA[name].to_numpy() for name in "xz"[: len(point)]]) @ free
    X = np.column_stack([np.ones(300), basis * DATA[["w"]].to_numpy() ** ("by" in term)])
    penalty = sum(sp * as_matrix(P) for sp, P in zip(model.sp, effect.penalties, strict=True))
    beta = np.linalg.solve(X.T @ X + np.pad(free.T @ penalty @ free, (1, 0)), X.T @ DATA.y)
    assert_allclose(model.fittedvalues, X @ beta, atol=1e-7)


def test_an_interaction_at_the_very_centre_of_a_grid():
    grid = pd.DataFrame(np.mgrid[-1:1:15j, -1:1:15j].reshape(2, -1).T, columns=["x", "z"])
    grid["y"] = grid.x * grid.z + np.cos(3 * grid.x) * np.cos(3 * grid.z) + DATA.y[:225] / 10
    model = nept_gam.fit("y ~ s(x) + s(z) + ti(x, z, pc=c(0, 0))", grid)
    assert_closes(model, "ti", grid[112:113])
    assert np.polyfit(grid.x * grid.z, model.fittedvalues, 1)[0] == pytest.approx(1, abs=0.05)


def test_a_row_that_lacks_the_input_still_takes_the_average():
    gaps = DATA.assign(x=DATA.x.mask(DATA.index % 30 == 0))
    plain, model = (nept_gam.fit(f"y ~ s(x{pc})", gaps, missing="model") for pc in ("", ", pc=0.3"))
    assert_closes(model, "s(x)")
    assert_allclose(model.fittedvalues, plain.fittedvalues, atol=1e-5)
    new = pd.DataFrame({"x": [np.nan, 0.5]})
    assert_allclose(model.get_prediction(new).se_mean, plain.get_prediction(new).se_mean, 1e-4)


def test_dates_and_durations():
    days = pd.to_timedelta(DATA.x * 100, "D")
    for x, pc, same in [
        (days, "30D", pd.Timedelta("30D")),
        (pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + days, "2020-01-31", None),
    ]:
        model = nept_gam.fit(f'y ~ s(x, pc="{pc}")', DATA.assign(x=x))
        assert_closes(model, "s(x)", pd.DataFrame({"x": [same or pd.Timestamp(pc, tz=x.dt.tz)]}))


def test_on_parquet(tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    formula = 'y ~ s(x, bs="ad", k=15, m=3, pc=0.3) + s(z, bs="cs", by=w, pc=0.6)'
    model = nept_gam.fit(formula, tmp_path / "rows.parquet")
    assert_closes(model, "s(")
    assert_allclose(model.predict(DATA), nept_gam.fit(formula, DATA).fittedvalues, atol=1e-4)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("te(x, z, pc=0.5)", r"pc=list\(x=…, z=…\)"),
        ("s(x, pc=list(z=1))", r"pc=list\(x=…\)"),
        ('s(x, pc="a")', "a finite number"),
        ("s(x, pc=TRUE)", "a finite number"),
        ("s(x, pc=1e6)", "far from every value"),
        ('s(x, g, bs="fs", pc=0.5)', "'g' is a factor"),
        ("te(s(x, pc=0.5), z)", "whole term"),
        ("s(x, pc=0.5) + nn(x, z)", "orthogonal=FALSE"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", DATA)
