"""Autoregressive errors beside wide terms, against the same model with every term held densely."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.design import assembly, width
from nept_gam.series import precision
from tests.series import dense

AR = {1: 0.6, 3: 0.2}
PLACES = {"time": "t", "groups": "g", "ar": list(AR)}
SERIES = 's(g, bs="re")'


@pytest.fixture(scope="module")
def data():
    rng, table = np.random.default_rng(1), dense.series(AR, 24, groups=60)
    series, table["h"] = pd.factorize(table.g)[0], rng.integers(80, size=len(table))
    table["region"], table["week"] = series // 2, series * 4 + table.t // 6
    table["y"] += 2 * rng.normal(size=60)[series] + rng.normal(size=60)[series] * table.x
    table["y"] += rng.normal(size=80)[table.h] + rng.normal(size=240)[table.week]
    return table.sample(frac=0.9, random_state=0)


def both(monkeypatch, formula, data, solver="auto", **options):
    with monkeypatch.context() as patch:
        patch.setattr(assembly, "choose_wide", lambda *_: [])
        held = nept_gam.fit(formula, data, **PLACES | options)
    monkeypatch.setattr(width, "_LEAST_ELIMINATED", 30)
    monkeypatch.setattr(width, "_LEAST_MATRIX_FREE", 60)
    wide = nept_gam.fit(formula, data, solver=solver, **PLACES | options)
    assert held._fitted.posterior.unscaled.holds(slice(None))
    assert not wide._fitted.posterior.unscaled.holds(slice(None))
    assert held.converged and wide.converged
    return held, wide


def distance(held, wide):
    exact, found = held.get_prediction(), wide.get_prediction()
    moves = (found.predicted_mean - exact.predicted_mean) / exact.se_mean
    return moves.abs().max(), (found.se_mean / exact.se_mean - 1).abs().max()


@pytest.mark.parametrize(
    "terms",
    [
        SERIES,
        f'{SERIES} + s(x, g, bs="re")',
        's(x, g, bs="fs", k=4)',
        f'{SERIES} + s(region, bs="re")',
    ],
)
def test_groups_of_whole_series_are_solved_exactly(monkeypatch, data, terms):
    formula, options = f"y ~ s(x, k=6) + trend + {terms}", {"ar": AR, "weights": "w"}
    held, wide = both(monkeypatch, formula, data, **options)
    assert not wide.fit_info["stochastic"]
    assert max(distance(held, wide)) < 0.003
    assert wide.llf == pytest.approx(held.llf, abs=0.02)
    assert wide.statistics.criterion == pytest.approx(held.statistics.criterion, abs=1e-3)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("terms", [SERIES, f'{SERIES} + s(x, g, bs="re")'])
def test_the_coefficients_are_those_of_the_dense_fit(monkeypatch, data, terms, method):
    held, wide = both(monkeypatch, f"y ~ s(x, k=6) + trend + {terms}", data, method=method)
    assert_allclose((wide.ar.estimate - held.ar.estimate) / held.ar.se, 0, atol=0.02)
    assert_allclose(wide.ar.se, held.ar.se, rtol=0.01)
    assert max(distance(held, wide)) < 0.01


@pytest.mark.parametrize(
    "terms",
    [
        's(h, bs="re")',
        's(week, bs="re")',
        f'{SERIES} + s(h, bs="re")',
        "nn(x, w, width=200, layers=1, scale=1)",
    ],
)
def test_other_wide_terms_agree_to_the_accuracy_of_probes(monkeypatch, data, terms):
    held, wide = both(monkeypatch, f"y ~ s(x, k=6) + trend + {terms}", data, "cg")
    assert wide.fit_info["stochastic"]
    assert_allclose((wide.ar.estimate - held.ar.estimate) / held.ar.se, 0, atol=0.15)
    move, error = distance(held, wide)
    assert move < 0.1 and error < 0.15


def test_forecasts_match_and_survive_saving(monkeypatch, data, tmp_path):
    old, new = data[data.t < 20], data[data.t >= 20]
    formula = f'y ~ s(x, k=6) + offset(trend) + {SERIES} + s(x, g, bs="re")'
    held, wide = both(monkeypatch, formula, old, ar=AR)
    wide.save(tmp_path / "wide.gam")
    for model in (wide, nept_gam.load(tmp_path / "wide.gam")):
        for history in (None, old):
            pd.testing.assert_frame_equal(
                model.forecast(new, history), held.forecast(new), atol=2e-3
            )


def test_lasting_effects_are_found_beside_a_wide_term(monkeypatch):
    rng, table = np.random.default_rng(0), dense.series({1: 0.7}, 100, groups=40)
    table["x"] = dense.errors({1: 0.9}, len(table), rng)
    slow = table.groupby("g").x.transform(lambda x: x.ewm(alpha=0.2).mean())
    table["y"] += slow - table.mu + np.repeat(rng.normal(size=40), 100)
    held, wide = both(monkeypatch, f"y ~ x + {SERIES}", table, ar=1)
    assert wide._fitted.posterior.shift is not None
    assert wide.params["x"] == pytest.approx(held.params["x"], abs=0.1 * held.bse["x"])
    assert wide.bse["x"] == pytest.approx(held.bse["x"], rel=0.02)


@pytest.mark.parametrize("scale", ["~ x", f"~ x + {SERIES}"])
def test_a_scale_model_too(monkeypatch, data, scale):
    held, wide = both(monkeypatch, f"y ~ s(x, k=6) + trend + {SERIES}", data, scale_formula=scale)
    assert_allclose((wide.ar.estimate - held.ar.estimate) / held.ar.se, 0, atol=0.1)
    assert max(distance(held, wide)) < 0.05
    assert max(distance(held.scale_model, wide.scale_model)) < 0.2


def test_a_wide_term_moves_to_its_own_lasting_effects(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": range(4000), "h": rng.integers(70, size=400).repeat(10), "g": "one"})
    slow = pd.Series(rng.normal(size=70)[table.h]).ewm(alpha=0.3).mean()
    table["y"] = slow + 0.2 * dense.errors({1: 0.8}, 4000, rng)
    held, wide = both(monkeypatch, 'y ~ s(h, bs="re")', table, "cg", ar=1)
    assert np.abs(wide._fitted.posterior.shift).max() > 0.5
    move, error = distance(held, wide)
    assert move < 0.1 and error < 0.15
    assert_allclose(wide.importance().sd, held.importance().sd, rtol=0.02)


def test_a_model_of_wide_terms_alone(monkeypatch, data):
    held, wide = both(monkeypatch, f"y ~ 0 + {SERIES} + offset(mu)", data)
    assert max(distance(held, wide)) < 0.01


@pytest.mark.parametrize("terms", [f'{SERIES} + s(x, g, bs="re")', 's(h, bs="re")'])
def test_the_ends_may_be_summed_once(monkeypatch, data, terms):
    monkeypatch.setattr(precision, "_ROWS_WORTH_A_SUM", 1)
    held, wide = both(
        monkeypatch, f"y ~ s(x, k=6) + trend + {terms}", data, "cg" if "h" in terms else "auto"
    )
    assert_allclose((wide.ar.estimate - held.ar.estimate) / held.ar.se, 0, atol=0.05)
    assert distance(held, wide)[0] < 0.05
