"""Rating tables, read with SciPy's interpolation, against `predict`."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import nept_gam
from nept_gam.errors import ArgumentError
from tests.export.support import fitted, labels_of, looked_up, quietly, rebuilt, rows

TARIFF = "c ~ s(age) + g + s(log(w), k=6) + x + offset(log(e))"


def within(count=3000):
    data, seen = rows(count, 1).copy(), rows()
    for name in ("x", "z", "w", "gap", "u", "v", "mx", "mz", "t", "tz", "age"):
        data[name] = data[name].clip(seen[name].min(), seen[name].max())
    return data


def assert_rebuilds(tables, data, link, prefix=""):
    """Within the stated errors, which are not idle."""
    sums, parts = rebuilt(tables, data, prefix=prefix), tables.look_up(data)
    np.testing.assert_allclose(parts[labels_of(tables, prefix)].sum(axis=1), sums, atol=1e-9)
    misses = abs(sums - np.asarray(link))
    assert (misses <= rebuilt(tables, data, "error", prefix) + 1e-11).all()
    assert tables.error / 20 - 1e-11 <= misses.max() <= tables.error + 1e-11


@pytest.fixture(scope="module")
def tariff():
    return fitted(TARIFF, family="poisson")


@pytest.mark.parametrize(
    "terms, reference",
    [
        ("x * g + poly(z, 3) + ns(w, 4) + b + C(k) + C(id)", {"k": 2, "b": True}),
        ("0 + g:cell + s(t, bs='cc', period='7D', k=6)", None),
        ("g + s(x, by=g, k=6) + s(gap, by=z, k=6) + te(u, w, k=4)", {"g": "c"}),
        ("wav(x) + (z | h) + (1 | g:k) + s(gap, g, bs='fs', k=5)", {}),
    ],
)
def test_predict_is_rebuilt(terms, reference):
    model, data = fitted(f"y ~ {terms}"), within()
    tables = model.to_tables(reference=reference)
    assert list(tables) == ["Intercept", *model.predict(rows(), "terms")]
    link = quietly(model.predict, data, "link")
    if ends := re.search(r"outside (\S+) to (\S+),", tables.overview.rule["Intercept"]):
        data = data[pd.Series(rebuilt(tables, data)).between(*map(float, ends.groups()))]
    assert len(data) > 0.9 * len(link)
    assert_rebuilds(tables, data, link[data.index])


def test_a_network_whose_main_effects_were_moved_and_missing_inputs():
    formula = (
        "y ~ s(mx, by=mg, k=5) + mg + s(log(w), k=5) + nn(mx, w, width=8, layers=1, scale=0.5)"
    )
    model, data = fitted(formula, missing="model"), within()
    link = quietly(model.predict, data, "link")
    assert_rebuilds(model.to_tables(reference={"mx": 0.5, "mg": "b"}), data, link)


def test_a_tariff_is_relative_to_its_base_risk(tariff):
    base = {"age": 40, "g": "b", "w": 1.0, "x": 0.5}
    tables, data = tariff.to_tables(reference=base), within()
    assert_rebuilds(tables, data, quietly(tariff.predict, data, "link") - np.log(data.e))
    ages, risk = tables["s(age)"].set_index("age"), pd.DataFrame([base | {"e": 1.0}])
    assert ages.index.tolist() == list(range(18, 80))
    assert ages.loc[40, ["factor", "factor_lower", "factor_upper"]].tolist() == [1, 1, 1]
    assert tables["g"].set_index("g").factor["b"] == 1
    own = tariff.get_prediction(risk).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose(tables["Intercept"].filter(like="factor"), own)
    others = pd.DataFrame(base | {"age": ages.index, "e": 1.0})
    contrast = tariff.contrast(others, others.assign(age=40))
    np.testing.assert_allclose(ages[["estimate", "se"]], contrast[["estimate", "se"]], atol=1e-8)
    assert tables.overview.rule["offset(log(e))"].endswith("multiplies the mean by e.")


def test_relativities_are_those_of_statsmodels():
    data, family = rows(), sm.families.Poisson()
    columns = np.c_[np.ones(len(data)), data.g == "a", data.g == "b"]
    own = sm.GLM(data.c, columns, family=family, exposure=data.e).fit()
    model = nept_gam.fit("c ~ g + offset(log(e))", data, family="poisson")
    tables = model.to_tables(reference={"g": "c"}, alpha=0.1)
    found = pd.concat([tables["Intercept"], tables["g"][:2]])
    expected = np.exp(np.c_[own.params, own.conf_int(0.1)])
    np.testing.assert_allclose(found.filter(like="factor"), expected, rtol=2e-4)


def test_without_a_reference_tables_are_partial_effects(tariff):
    table = tariff.to_tables()["s(log(w))"]
    own, names = quietly(tariff.partial_effect, "s(log(w))", table[["w"]]), ["estimate", "lower"]
    np.testing.assert_allclose(table[names], own[names], atol=1e-10)


def test_a_tolerance_is_met_and_a_given_grid_is_kept(tariff):
    data = within().assign(age=np.linspace(18, 79, 3000))
    link = quietly(tariff.predict, data, "link") - np.log(data.e)
    assert_rebuilds(fine := tariff.to_tables(tolerance=1e-5), data, link)
    assert 5e-6 < fine.overview.error.max() <= 1e-5 and len(fine["x"]) == 2
    assert_rebuilds(coarse := tariff.to_tables({"age": [100, 18, 30], "w": 4}), data, link)
    assert coarse["s(age)"].age.tolist() == [18, 30, 100] and len(coarse["s(log(w))"]) == 4


@pytest.mark.parametrize("grid", [None, {"x": 7}])
def test_the_error_beside_a_jump(grid):
    model = fitted("y ~ wav(x, wavelet='haar')")
    with pytest.warns(nept_gam.NeptGamWarning, match="over tolerance=0.01"):
        table = model.to_tables(grid, tolerance=0.01)["wav(x)"]
    x = np.union1d(np.linspace(0, 1, 200_000), table.x.rolling(2).mean()[1:])
    x = x[(x >= table.x.min()) & (x <= table.x.max())]
    exact = quietly(model.predict, {"x": x}, "terms")["wav(x)"]
    misses, cells = abs(np.interp(x, table.x, table.estimate) - exact), np.searchsorted(table.x, x)
    assert (misses <= table.error.to_numpy()[cells]).all()
    assert table.error.max() / 2.5 < misses.max()
    assert grid or (misses > 0.01).mean() < 1e-3


def test_a_term_on_many_inputs_is_never_left_out_silently():
    model = fitted("y ~ s(x, k=5) + nn(x, z, w, u, v, width=8, scale=0.5)")
    with pytest.warns(nept_gam.NeptGamWarning, match="cannot be tabulated.* 5 numeric inputs"):
        tables = model.to_tables()
    label = "nn(x, z, w, u, v)"
    assert tables[label].estimate.isna().all() and tables.error == np.inf
    data, rest = within(), model.to_tables(exclude=label)
    assert_rebuilds(rest, data, quietly(model.predict, data, "link", label))


def test_each_predictor_and_a_loaded_model(tmp_path):
    model, data = fitted(["y ~ s(x, k=5)", "~ s(age, k=4) + g"], family="gaulss"), within()
    model.save(tmp_path / "model.gam")
    tables, link = nept_gam.load(tmp_path / "model.gam").to_tables(), model.predict(data, "link")
    pd.testing.assert_frame_equal(tables.to_frame(), model.to_tables().to_frame())
    assert_rebuilds(tables, data, link["mean"])
    np.testing.assert_allclose(rebuilt(tables, data, prefix="sd: "), link["sd"], atol=1e-10)
    assert "factor" in tables["sd: g"] and "factor" not in tables["s(x)"]


def test_classes():
    data = within()
    model = fitted("kind ~ s(gap, k=5) + g", family="multinomial")
    assert_rebuilds(model.to_tables(), data, quietly(model.predict, data, "link")["n"], "n: ")
    model = fitted("kind ~ x + g", family="ordinal")
    tables = model.to_tables(reference={"g": "b"})
    reach = tables["Thresholds"].threshold.to_numpy() - rebuilt(tables, data)[:, None]
    np.testing.assert_allclose(
        1 / (1 + np.exp(-reach)), model.predict(data).cumsum(axis=1).iloc[:, :3]
    )


def test_distributed_lags():
    model, data = fitted("y ~ dlag(x, lags=c(1, 4))", time="i"), rows()
    tables = model.to_tables()
    table, rule = tables["dlag(x)"], tables.overview.rule["dlag(x)"]
    lags = [pd.DataFrame({"x": data.x.shift(j), "lag": j})[4:] for j in range(1, 5)]
    total = tables["Intercept"].estimate.item() + sum(looked_up(table, rule, own) for own in lags)
    assert 0 < abs(total - model.predict(data)[4:]).max() <= tables.error
    np.testing.assert_allclose(tables.look_up(data).sum(axis=1, skipna=False)[4:], total)


def test_look_up_reads_the_tables_as_they_stand():
    model = fitted("c ~ x + g + (1 | h) + offset(log(e))", family="poisson")
    tables = model.to_tables({"x": [0, 1]}, reference={"x": 0})
    assert repr(tables).startswith("5 rating tables") and len(repr(tables)) < 600
    new = pd.DataFrame({"x": [0.5, 7, None], "g": "b", "h": "new", "e": 2.0}, list("pqr"))
    tables["g"]["estimate"] = [0, 0.25, 0.5]
    with pytest.warns(nept_gam.NeptGamWarning, match="'x' is beyond the table 'x' in 1 of 3"):
        found = tables.look_up(new)
    base, slope = model.params["Intercept"], model.params["x"]
    expected = [[base, share * slope, 0.25, 0, np.log(2)] for share in (0.5, 1, np.nan)]
    np.testing.assert_allclose(found.loc[list("pqr")], expected)
    with pytest.raises(nept_gam.DataError, match="'d'"):
        tables.look_up(new[:1].assign(g="d"))
    tables["g"] = tables["g"][1:]
    with pytest.raises(ArgumentError, match="has 2 rows, and was made with 3"):
        tables.look_up(new[:1])


def test_no_table_takes_the_place_of_another():
    with pytest.raises(ArgumentError, match=r"Two tables would be named 'offset\(z\)'"):
        fitted("y ~ s(x, k=4, name='offset(z)') + offset(z)").to_tables()


def test_one_csv_holds_them_all(tariff, tmp_path):
    tables = tariff.to_tables()
    tables.to_frame().to_csv(tmp_path / "tariff.csv", index=False)
    read = pd.read_csv(tmp_path / "tariff.csv")
    assert list(read)[:7] == ["term", "g", "x", "age", "w", "log(e)", "estimate"]
    for label, table in tables.items():
        own = read[read.term == label][table.columns].reset_index(drop=True)
        pd.testing.assert_frame_equal(own, table, check_dtype=False)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"grid": {"agee": 5}}, "Did you mean 'age'"),
        ({"grid": {"g": ["a"]}}, "is a factor"),
        ({"grid": {"age": 1}}, "a list of values"),
        ({"grid": {"age": [20, np.nan]}}, "none of them missing"),
        ({"grid": {"w": [0, 1]}}, "cannot be used.*log"),
        ({"grid": 10}, "takes a dict"),
        ({"reference": {"g": "d"}}, "no level 'd'"),
        ({"reference": {"age": "old"}}, "takes numbers"),
        ({"reference": {"age": None}}, "give 'age' a value"),
        ({"reference": {"e": 1}}, "no table that can have a base level"),
        ({"tolerance": 0}, "above 0"),
        ({"exclude": "s(y)"}, "no term"),
        ({"alpha": 2}, "alpha"),
    ],
)
def test_refusals(tariff, options, message):
    with pytest.raises(ArgumentError, match=message):
        tariff.to_tables(**options)
