"""Terms that can express each other: departures from a common curve, powers and constants."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import nept_gam

pytestmark = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")


def one_level_departs(order, family="gaussian"):
    rng = np.random.default_rng(5)
    g, (x, z) = rng.choice(list("pqrs"), 1200), rng.random((2, 1200))
    eta = 1 + x + 2 * (g == "q") * (x - 0.5)
    y = rng.normal(eta, 0.5) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"x": x, "z": z, "g": pd.Categorical(g, list(order)), "y": y})


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        ("s(x) + s(x, by=g)", "gaussian"),
        ("s(x, by=g) + s(x)", "poisson"),
        ("x + s(x, by=g)", "gaussian"),
        ("s(x) + s(x, by=g, bs='ps', sp=10)", "gaussian"),
        ("te(x, z, k=3) + te(x, z, by=g, k=3)", "gaussian"),
    ],
)
def test_a_level_is_tested_for_its_departure_in_any_order(terms, family):
    first, second = (
        nept_gam.fit(f"y ~ g + {terms}", one_level_departs(order, family), family=family)
        for order in ("pqrs", "srpq")
    )
    np.testing.assert_allclose(first.fittedvalues, second.fittedvalues, rtol=1e-4)
    np.testing.assert_allclose(first.edf, second.edf[first.edf.index], atol=0.01)
    p_values = second.summary().smooth.p_value.filter(like=":g[")
    assert p_values.filter(like="[q]").item() < 1e-6
    assert (p_values < 0.01).sum() == 1


def test_curves_by_level_alone_keep_their_slopes_unpenalised():
    data = one_level_departs("pqrs")
    for terms in ("g + s(x, by=g)", "g + s(z) + s(x, by=g)", "g * x + s(x) + s(x, by=g)"):
        assert not nept_gam.fit(f"y ~ {terms}", data).sp.index.str.endswith("[null]").any()


def years(count, first=2012):
    rng = np.random.default_rng(0)
    year, g = rng.integers(first, 2021, count), rng.choice(["a", "b"], count)
    t = (year - 2016) / 4
    y = rng.normal(t**3 * np.where(g == "a", 1, -1) + t**4, 0.2)
    return pd.DataFrame({"year": year, "g": g, "y": y, "square": year**2, "cube": year**3})


@pytest.mark.parametrize(
    ("raw", "orthogonal"),
    [
        ("year + I(year^2) + I(year^3) + I(year^4)", "poly(year, 4)"),
        ("I(year^3) + I(year^2) + year", "poly(year, 3)"),
        ("year + square + cube", "poly(year, 3)"),
        ("g * (year + I(year^2) + I(year^3))", "g * poly(year, 3)"),
        ("0 + g + g:(year + I(year^2) + I(year^3))", "g * poly(year, 3)"),
    ],
)
def test_raw_powers_of_a_year_fit_as_orthogonal_ones_do(raw, orthogonal):
    data = years(3000)
    found, expected = (
        nept_gam.fit(f"y ~ {terms}", data).get_prediction(data[:50]).summary_frame()
        for terms in (raw, orthogonal)
    )
    np.testing.assert_allclose(found["mean"], expected["mean"], atol=1e-3)
    np.testing.assert_allclose(found.mean_se, expected.mean_se, rtol=1e-3)


def test_coefficients_and_terms_of_raw_powers_are_those_written():
    data = years(200_000).query("g == 'a'")
    model = nept_gam.fit("y ~ year + I(year^2) + I(year^3)", data)
    expected = np.polynomial.Polynomial.fit(data.year, data.y, 3).convert().coef
    np.testing.assert_allclose(model.params, expected, rtol=1e-6)
    for label, power in zip(model.params.index[2:], (2, 3), strict=True):
        curve = model.partial_effect(label, {"year": [2013, 2019]}).estimate
        np.testing.assert_allclose(curve, expected[power] * np.array([2013, 2019]) ** power, 1e-6)


@pytest.mark.parametrize("copy", ["I(year / 3)", "I((year - 2000)^2)", "single"])
def test_a_copy_beside_raw_powers_is_still_found(copy):
    data = years(500).assign(x=np.random.default_rng(1).normal(size=500))
    data["single"] = (1.8 * data.x + 0.3).astype("float32")
    with pytest.warns(nept_gam.NeptGamWarning, match="cannot be told apart"):
        model = nept_gam.fit(f"y ~ x + year + I(year^2) + I(year^3) + {copy}", data)
    assert model.bse.isna().tolist() == [False] * 5 + [True]


@pytest.mark.parametrize("term", ["ti(x, z)", "ti(z, x, by=g)", "ti(fourier(week, period=7), z)"])
def test_an_interaction_with_a_constant_is_exactly_zero(term):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": 0.3, "z": rng.random(300), "week": 7 * rng.integers(50, size=300)})
    data = data.assign(g=data.week > 150, y=rng.random(300) < special.expit(4 * data.z - 2))
    model = nept_gam.fit(f"y ~ {term}", data, family="binomial")
    np.testing.assert_allclose(model.fittedvalues, data.y.mean())


def test_a_tensor_moves_by_degrees_as_one_row_becomes_an_outlier():
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 600))
    truth = np.sin(6 * x) * np.cos(4 * z)
    y, new = rng.normal(truth, 0.2), {"x": x[1:], "z": z[1:]}
    tables = [
        nept_gam.fit("y ~ te(x, z)", {"x": np.r_[far, x[1:]], "z": z, "y": y})
        .get_prediction(new)
        .summary_frame()
        for far in np.geomspace(1.3, 5, 35)
    ]
    means, errors = (np.array([table[name] for table in tables]) for name in ("mean", "mean_se"))
    assert np.abs(np.diff(means, axis=0) / errors[1:]).max() < 3
    assert np.std(means[-1] - truth[1:]) < 0.07


@pytest.mark.parametrize("seed", range(4))
def test_a_common_wavelet_keeps_the_curve_that_smooth_levels_could_each_draw(seed):
    rng = np.random.default_rng(seed)
    g, x = rng.choice(list("pqr"), 1500), rng.random(1500)
    y = np.sin(6 * x) + 3 * (g == "r") * (x - 0.5) + rng.normal(0, 0.3, 1500)
    model = nept_gam.fit("y ~ g + wav(x) + s(x, by=g)", {"x": x, "g": g, "y": y})
    grid = np.linspace(0.05, 0.95, 19)
    curve = model.partial_effect("wav(x)", {"x": grid}).estimate
    assert np.std(curve - np.sin(6 * grid)) < 0.06
    assert (model.summary().smooth.p_value < 0.01).tolist() == [True, False, False, True]
