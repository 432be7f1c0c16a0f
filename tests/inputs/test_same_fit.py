"""Input that must give the same fit as clean input."""

import copy
import decimal
import random

import matplotlib.pyplot
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nept_gam
from tests.inputs.cases import (
    MAIN_TERMS,
    PAIRS,
    TERMS,
    assert_same_fit,
    clean_fit,
    fit,
    table,
    with_warnings,
)


@pytest.mark.parametrize(("terms", "family"), PAIRS)
def test_units_of_the_inputs(terms, family):
    data = table(family)
    moved = data.assign(x=data.x + 1e9, z=data.z * 1e-9)
    model = fit(terms, moved, family)
    assert_same_fit(model, clean_fit(terms, family))
    np.testing.assert_allclose(model.predict(moved), model.fittedvalues, rtol=1e-9)


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize(("unit", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e9)])
def test_units_of_the_response_and_weights(terms, unit, shift):
    data = table()
    model = fit(terms, data.assign(y=data.y * unit + shift, w=1000), weights="w")
    assert_same_fit(model, clean_fit(terms), unit, shift)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", "tweedie", "student_t"])
@pytest.mark.parametrize("unit", [1e12, 1e-12])
def test_units_of_the_response_in_other_families(family, unit):
    data = table(family)
    assert_same_fit(fit("s", data.assign(y=data.y * unit), family), clean_fit("s", family), unit)


@pytest.mark.parametrize("family", ["student_t", nept_gam.families.Quantile(0.8)], ids=str)
def test_a_large_mean_in_a_robust_fit(family):
    data = table("student_t")
    model = fit("s", data.assign(y=data.y + 1e9), family)
    assert_same_fit(model, fit("s", data, family), shift=1e9)


@pytest.mark.parametrize("terms", MAIN_TERMS)
def test_dates_are_instants_in_any_unit_or_zone(terms):
    data = table()
    elapsed = pd.to_timedelta(np.rint(data.x * 1e8), unit="s").dt.as_unit("ns")
    instants = pd.Timestamp("2020-01-01", tz="Europe/Paris") + elapsed
    model = fit(terms, data.assign(x=instants))
    assert_same_fit(model, clean_fit(terms))
    elsewhere = instants.dt.tz_convert("Asia/Tokyo").dt.as_unit("s")
    assert model.predict(data.assign(x=elsewhere)).equals(model.predict(data.assign(x=instants)))
    curve = next(curve for curve in model.plot_data().values() if "x" in curve)
    assert curve.x.between(instants.min(), instants.max()).all()
    with pytest.raises(nept_gam.DataError, match=r"'x'.*time zone"):
        model.predict(data.assign(x=instants.dt.tz_localize(None)))
    assert_same_fit(fit(terms, data.assign(x=elapsed)), clean_fit(terms))


EVERY_KIND = "s(x) + wav(z, levels=2) + nn(x, g, width=8, scale=1) + flag + s(n, bs='re')"


def _plain():
    data = table("poisson")
    return data.assign(x=data.x.astype("f4").astype("f8"), flag=data.z > 0.5, n=data.index % 7)


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data.convert_dtypes(),
        lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
        lambda data: data.astype({"x": "f4", "g": "category", "y": "u1", "n": "category"}),
        lambda data: data.astype(object).assign(z=data.z.map(decimal.Decimal)),
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda data: data.to_dict("list"),
    ],
)
def test_types(convert):
    model = fit(EVERY_KIND, convert(_plain()), "poisson")
    expected = fit(EVERY_KIND, _plain(), "poisson")
    np.testing.assert_array_equal(model.params, expected.params)
    np.testing.assert_array_equal(expected.predict(convert(_plain())), expected.predict(_plain()))


@pytest.mark.parametrize(
    ("labels", "event"), [((False, True), "True"), (("no", "yes"), "yes"), ((0.0, 1.0), None)]
)
def test_a_binary_response_in_any_spelling(labels, event):
    data = table("binomial")
    model = fit("s", data.assign(y=np.array(labels)[data.y]), "binomial")
    assert_same_fit(model, clean_fit("s", "binomial"))
    assert event is None or event in str(model.summary())


def test_proportions_with_weights_are_counts():
    data = table("quasibinomial").assign(n=8)
    counts = nept_gam.fit("cbind(I(8 * y), I(8 - 8 * y)) ~ s(x) + g", data, family="binomial")
    assert_same_fit(fit("s", data, "binomial", weights="n"), counts)


@pytest.mark.parametrize(("terms", "family"), PAIRS)
def test_missing_and_weightless_rows_are_as_if_left_out(terms, family):
    good = table(family).assign(w=1.0, e=0.0)
    bad = good.iloc[:8].astype({"y": "Float64", "g": object}).reset_index(drop=True)
    bad.loc[0, "y"], bad.loc[1, "x"], bad.loc[2, "w"], bad.loc[3, "e"] = pd.NA, *[np.nan] * 3
    bad.loc[:3, "g"] = "only here"
    bad.loc[4:, ["y", "x", "z", "g", "w"]] = [-7.5, np.inf, 1e300, None, 0.0]
    data, formula = pd.concat([bad, good]), f"{TERMS[terms]} + offset(e)"
    model, (note,) = with_warnings(lambda: fit(formula, data, family, weights="w"))
    assert "Dropped 4 of 158" in note and all(f"1 in '{name}'" in note for name in "yxwe")
    assert "4 with missing values (y: 1, " in str(model.summary())
    assert_same_fit(model, clean_fit(terms, family))
    with pytest.raises(nept_gam.DataError, match="first in row 0"):
        fit(formula, data, family, weights="w", missing="raise")


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize(
    "index", [np.arange(150) % 7, pd.MultiIndex.from_product([range(50, 0, -1), list("abc")])]
)
def test_the_index_is_carried_and_never_used(terms, index):
    data = table().set_axis(index)
    model = fit(terms, data)
    np.testing.assert_array_equal(model.params, clean_fit(terms).params)
    for output in (model.fittedvalues, model.residuals(), model.predict(data, "terms")):
        assert output.index.equals(data.index)
    assert model.get_prediction(data).summary_frame().index.equals(data.index)
    assert str(model.check()).count("\n") == str(clean_fit(terms).check()).count("\n")


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize(
    "names", [("`wind speed`", "Solar.R", "class"), ("s", "temp.été", "lambda")]
)
def test_columns_are_matched_by_name(terms, names):
    renaming = dict(zip("xzg", names, strict=True))
    formula = pd.Series([TERMS[terms]]).str.replace(
        r"\b[xzg]\b", lambda m: renaming[m[0]], regex=True
    )
    data = table().rename(columns={old: new.strip("`") for old, new in renaming.items()})
    unused = pd.DataFrame({"a": np.nan, "b": [[1]] * 150, 3: 1j}).set_axis(["a", "a", 3], axis=1)
    model = fit(formula[0], pd.concat([unused, data.iloc[:, ::-1]], axis=1))
    np.testing.assert_allclose(model.predict(data), clean_fit(terms).fittedvalues, rtol=1e-7)
    with pytest.raises(nept_gam.DataError, match="2 columns named"):
        model.predict(pd.concat([data, data], axis=1))


@pytest.mark.parametrize("terms", ["s", "ps", "nn", "groups", "parametric"])
def test_levels_are_matched_by_value(terms):
    data = table()
    model = fit(terms, data.assign(g=pd.Categorical(data.g, ["unused", "a", "b", "c"])))
    reordered = data.assign(g=pd.Categorical(data.g, ["c", "other", "b", "a"]))
    np.testing.assert_allclose(model.predict(reordered), clean_fit(terms).fittedvalues)
    with pytest.raises(nept_gam.DataError, match=r"'g' held text.*now holds numbers"):
        model.predict(data.assign(g=1))


def test_a_fit_leaves_all_outside_state_alone_and_repeats_itself():
    data = _plain().assign(w=2.0)
    data.loc[3, "x"] = np.nan

    def state():
        settings = dict(dict.items(matplotlib.rcParams)) | {"backend": None}
        return copy.deepcopy(
            [np.random.get_state()[1].tolist(), random.getstate(), settings, np.geterr()]
        )

    def use():
        model = fit(EVERY_KIND, data, "poisson", weights="w")
        bands = model.partial_effect("s(x)", simultaneous=True)
        return model, [model.params, model.simulate(data), model.residuals("quantile"), bands]

    before, original = state(), data.copy()
    ((model, first), (_, second)), _ = with_warnings(lambda: (use(), use()))
    matplotlib.pyplot.close(model.plot("s(x)"))
    assert str(model.check()) == str(model.check())
    assert state() == before and data.equals(original)
    assert all(a.equals(b) for a, b in zip(first, second, strict=True))
