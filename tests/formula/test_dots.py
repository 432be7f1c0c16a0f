"""A dot in an effect, against the formula written out."""

import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam import DataError, FormulaError, NeptGamWarning
from nept_gam.effects import registry
from nept_gam.effects.spline import CubicSpline
from nept_gam.errors import held_warnings

NETWORK = "width=16, scale=1"
UNTIDY = f"""y ~ flag + two + g + s(x) + s(`wind speed`) + s(three) + s(day) + s(many, bs="re")
    + s(rare, bs="re") + nn(x, `wind speed`, three, day, flag, two, g, many, rare, {NETWORK})"""


def untidy(count=200):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(count), "wind speed": rng.random(count)})
    data["three"] = rng.integers(0, 3, count)
    data["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 99, count), "D")
    data["flag"], data["two"] = rng.random(count) < 0.5, rng.choice([0, 5], count)
    data["g"], data["many"] = rng.choice([*"abc"], count), rng.choice([*"abcdefghijk"], count)
    data["rare"] = np.where(data.index < 3, "u", rng.choice(["v", "w"], count))
    data["y"] = np.sin(6 * data.x) + (data.g == "b") + 0.3 * rng.standard_normal(count)
    names = [f"row{j}" for j in data.index]
    thin = data.x.where(data.index % 3 == 0) ** 2
    return data.assign(one=1.0, same="a", empty=np.nan, name=names, copy=data.x, thin=thin)


@pytest.fixture(scope="module")
def data():
    return untidy()[["y", "x", "wind speed", "two", "g"]].rename(columns={"wind speed": "z"})


def assert_same(model, by_hand, data):
    assert [*model.params.index.str.replace(r"nn\(.*\)", "nn", regex=True)] == [
        *by_hand.params.index.str.replace(r"nn\(.*\)", "nn", regex=True)
    ]
    np.testing.assert_allclose(model.predict(data), by_hand.predict(data), atol=1e-7)


@pytest.mark.parametrize("source", ["pandas", "polars", "parquet", "dask"])
def test_each_column_of_an_untidy_table_gets_its_term(source, tmp_path):
    table = given = untidy()
    if source == "polars":
        given = polars.from_pandas(table)
    elif source == "parquet":
        table.to_parquet(given := tmp_path / "table.parquet", row_group_size=70)
    elif source == "dask":
        given = dask.dataframe.from_pandas(table, npartitions=3)
    with held_warnings() as notes:
        model = nept_gam.fit(f"y ~ s(.) + nn(., {NETWORK})", given)
    (note,) = notes
    for words in ("'empty', which has no values", "'name', which has a level", "copy of 'x'"):
        assert words in note
    assert "'thin', which is missing in most rows" in note
    assert_same(model, nept_gam.fit(UNTIDY, given), table)


@pytest.mark.parametrize(
    ("dotted", "by_hand"),
    [
        ("s(. - z - two, k=5)", "g + s(x, k=5)"),
        ("s(. - (z + `two`))", "g + s(x)"),
        ("s(.) - s(z) - s(g)", "two + s(x)"),
        ("wav(x) + s(.)", "two + g + wav(x) + s(z)"),
        ("s(.) + log(z) + C(two)", "log(z) + C(two) + g + s(x)"),
        ("s(.) + ti(x, z, k=3)", "two + g + s(x) + s(z) + ti(x, z, k=3)"),
        ("s(.) + offset(z)", "two + g + s(x) + offset(z)"),
        ("g + s(. - z, by=g)", "g + two + s(x, by=g)"),
        ("s(.) + s(x, by=g) - z", "two + g + s(x) + s(x, by=g)"),
        ('s(. - z, bs="re")', 'two + s(x) + s(g, bs="re")'),
        ("wav(. - z)", "two + g + wav(x)"),
        (". + s(. - z)", "z + two + g + s(x)"),
        (". + nn(., NETWORK)", "x + z + two + g + nn(x, z, two, g, NETWORK)"),
        ("s(.) + nn(., NETWORK) - z - g", "two + s(x) + nn(x, two, NETWORK)"),
        ("(s(.) - z - g) + nn(. - g, NETWORK)", "two + s(x) + nn(x, z, two, NETWORK)"),
        ("s(x) + nn(. - g, sqrt(z), NETWORK)", "s(x) + nn(x, two, sqrt(z), NETWORK)"),
        ('s(two, bs="re") + nn(. - g, NETWORK)', 's(two, bs="re") + nn(x, z, C(two), NETWORK)'),
        ("s(. - x - z - two - g)", "1"),
    ],
)
def test_it_equals_the_formula_written_out(data, dotted, by_hand):
    texts = (f"y ~ {text}".replace("NETWORK", NETWORK) for text in (dotted, by_hand))
    assert_same(*(nept_gam.fit(text, data) for text in texts), data)


def test_columns_with_another_role_are_left_out(data):
    data = data.assign(t=np.arange(len(data)))
    options = {"weights": "z", "time": "t", "groups": "g"}
    model = nept_gam.fit("y ~ s(.)", data, scale_formula="~ s(. - two)", **options)
    assert_same(model, nept_gam.fit("y ~ two + s(x)", data, scale_formula="~s(x)", **options), data)


def test_columns_are_judged_on_the_rows_that_are_fitted(data):
    first = data.index < 60
    table = data.assign(two=np.where(first, data.x, data.two), g=data.g.where(~first, data.index))
    expected = nept_gam.fit("y ~ two + g + s(x) + s(z)", data[~first])
    assert_same(nept_gam.fit("y ~ s(.)", table, weights=1.0 * ~first), expected, data[~first])
    with pytest.warns(NeptGamWarning, match="Dropped 60"):
        model = nept_gam.fit("y ~ s(.)", table.assign(z=data.z.where(~first)))
    assert_same(model, expected, data[~first])


def test_repeated_rows_count_and_few_rows_get_lines(data):
    few = data[:12]
    assert list(nept_gam.fit("y ~ s(.)", few).effects) == ["s(g)"]
    model = nept_gam.fit("y ~ s(.)", few, freq_weights=np.full(12, 10))
    assert list(model.effects) == ["s(x)", "s(z)"]


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_rows_are_named_as_the_cause(data, count):
    with pytest.raises(DataError, match="at least 2 usable rows"):
        nept_gam.fit("y ~ s(.) + nn(.)", data.assign(y=data.y.where(data.index < count)))


def test_a_flag_that_is_set_or_missing_costs_no_rows(data):
    with pytest.warns(NeptGamWarning, match="'flag', which has one value or is missing"):
        model = nept_gam.fit("y ~ s(.)", data.assign(flag=np.where(data.z > 0.2, "Y", None)))
    assert model.nobs == len(data)


def test_a_binary_response_is_not_separated(data):
    table = data.assign(y=data.y > 0.3)
    table["sure"] = 1 * (table.y & (data.z < 0.3))
    model = nept_gam.fit("y ~ s(.)", table, family="binomial")
    by_hand = 'y ~ two + s(x) + s(z) + s(g, bs="re") + s(sure, bs="re")'
    assert_same(model, nept_gam.fit(by_hand, table, family="binomial"), table)


def test_a_factor_of_very_many_levels_stays_out_of_the_network():
    rng = np.random.default_rng(1)
    table = {"y": rng.random(500), "x": rng.random(500), "g": [f"g{j % 250}" for j in range(500)]}
    with pytest.warns(NeptGamWarning, match="'g', which has over 200 levels"):
        model = nept_gam.fit(f"y ~ nn(., {NETWORK})", table)
    assert list(model.effects["nn(.)"].scales) == ["x"]


def test_a_saved_model_keeps_its_columns(data, tmp_path):
    model = nept_gam.fit(f"y ~ s(.) + nn(. - z, {NETWORK})", data)
    model.save(tmp_path / "model.gam")
    loaded = nept_gam.load(tmp_path / "model.gam")
    assert list(loaded.effects) == ["s(x)", "s(z)", "nn(.)"]
    assert list(loaded.effects["nn(.)"].scales) == ["x", "two", "g"]
    assert "nn(.)" in str(loaded.summary())
    new = data.drop(columns="y").assign(extra="a").iloc[:, ::-1]
    np.testing.assert_allclose(loaded.predict(new), model.predict(data), atol=1e-12)


def test_an_effect_of_ones_own_says_what_a_dot_means(data, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    nept_gam.register_effect("own", type("Own", (CubicSpline,), {"dot": "each"}))
    assert list(nept_gam.fit("y ~ own(.)", data).effects) == ["own(x)", "own(z)"]
    with pytest.raises(nept_gam.ArgumentError, match=r"Own\.dot"):
        nept_gam.register_effect("own", type("Own", (CubicSpline,), {"dot": "all"}))


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("te(.)", r"te\(\) takes no dot.* s\(\)"),
        ("fourier(., period=1)", "takes no dot"),
        ("te(s(.), x)", "not a dot"),
        ('s(., bs="fs")', "not a dot"),
        ("s(., x)", "no other input"),
        ("nn(x, .)", "first input"),
        ("s(log(.))", "first input"),
        ("s(x, by=.)", "first input"),
        ("s(. - log(x))", "Only columns"),
        ("s(. - twoo)", "Did you mean 'two'"),
        ("s(., kk=5)", "Did you mean 'k'"),
        ("s(.):g", "interaction"),
        ("nn(. - x - z - two - g)", "stands for no column"),
        ("0 + s(. - x - z - two - g)", "stands for no column"),
    ],
)
def test_a_dot_without_a_meaning_is_refused(data, right, words):
    with pytest.raises(FormulaError, match=words):
        nept_gam.fit(f"y ~ {right}", data)


@pytest.mark.parametrize("spoil", [str, lambda x: [x], lambda x: f"{1000 * x + 1000:.0f}-01-01"])
def test_an_unusable_column_is_named_with_the_way_out(data, spoil):
    table = data.assign(**{"a b": data.x.map(spoil)})
    with pytest.raises(DataError, match=r"'a b' holds .* end the formula with - `a b`"):
        nept_gam.fit("y ~ s(.)", table)
    assert list(nept_gam.fit("y ~ s(.) - `a b`", table).effects) == ["s(x)", "s(z)"]


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.dictionaries(
        st.text("ab .`\\-(é", min_size=1, max_size=4),
        st.tuples(st.sampled_from([float, str]), st.sampled_from([1, 2, 3, 12])),
        min_size=1,
        max_size=4,
    )
)
def test_any_columns_get_the_documented_terms(columns):
    rng = np.random.default_rng(0)
    table, parametric, effects = {"y": rng.random(120)}, ["1"], []
    for name, (kind, count) in columns.items():
        codes = rng.permutation(120) % count
        table[name] = codes * 1.5 if kind is float else [f"level{code}" for code in codes]
        quoted = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
        if count > (2 if kind is float else 10):
            effects.append(f"s({quoted})" if kind is float else f's({quoted}, bs="re")')
        elif count > 1:
            parametric.append(quoted)
    by_hand = nept_gam.fit("y ~ " + " + ".join(parametric + effects), table)
    assert_same(nept_gam.fit("y ~ s(.)", table), by_hand, table)
