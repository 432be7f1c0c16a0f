"""Input that is invalid or ambiguous: the error names the column, the cause and the remedy."""

import numpy as np
import pytest

import nept_gam
from nept_gam import DataError, FormulaError
from tests.inputs.cases import MAIN_TERMS, RESPONSES, clean_fit, fit, table


def labelled(family="gaussian"):
    return table(family).rename(index="row {}".format)


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize(
    ("spell", "words"),
    [
        (lambda x: x.map("{:.2f}".format), r"such as '0\.\d\d'.*to_numeric"),
        (lambda x: x.map("{:.2f}".format).str.replace(".", ","), r"such as '0,\d\d'.*decimal="),
        (lambda x: (1000 * x).map("1 {:03.0f}".format), r"such as '1 \d+'.*thousands="),
        (lambda x: x.astype(object).mask(x.index == 9, "n/a"), r"such as 'n/a'.*coerce"),
    ],
)
def test_numbers_as_text(terms, spell, words):
    data = table().assign(x=lambda data: spell(data.x))
    with pytest.raises(DataError, match=f"'x' .*{words}"):
        fit(terms, data)
    with pytest.raises(DataError, match=f"'x' .*{words}"):
        clean_fit(terms).predict(data)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("column", "ywe")
def test_a_response_weight_or_offset_that_is_not_a_finite_number(family, column):
    data = labelled(family).assign(w=1 + np.arange(150) / 100, e=np.arange(150) / 100)
    for stray, words in ((np.inf, "inf in row 'row 9'"), ("n/a", "'n/a'")):
        spoiled = data[column].astype(object).mask(data.index == "row 9", stray)
        with pytest.raises(DataError, match=f"'{column}'.*{words}"):
            fit("x + offset(e)", data.assign(**{column: spoiled}), family, weights="w")


@pytest.mark.parametrize("terms", MAIN_TERMS)
def test_an_input_that_is_not_finite(terms):
    data = labelled()
    data.loc[["row 9", "row 20"], "x"] = -np.inf
    for use in (lambda: fit(terms, data), lambda: clean_fit(terms).predict(data)):
        with pytest.raises(DataError, match="'x' is -inf in row 'row 9'"):
            use()


@pytest.mark.parametrize(
    "term", ["s(log(x))", "nn(z, log(x))", "s(z, by=log(x))", "offset(log(x))"]
)
def test_an_expression_that_is_not_finite(term):
    data = labelled()
    data.loc["row 9", "x"] = 0
    with pytest.raises(DataError, match=r"'log\(x\)' is -inf in row 'row 9', where x = 0"):
        fit(term, data)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        *((name, -1) for name in ("poisson", "quasipoisson", "negative_binomial", "tweedie")),
        *((name, 0) for name in ("gamma", "inverse_gaussian", "beta")),
        *((name, 2) for name in ("binomial", "quasibinomial", "beta")),
    ],
)
def test_a_response_out_of_range(family, value):
    data = labelled(family)
    data.loc["row 9", "y"] = value
    with pytest.raises(
        DataError, match=rf"{family} family needs .* 'y', but row 'row 9' has {value}"
    ):
        fit("s", data, family)


@pytest.mark.parametrize("column", "xy")
@pytest.mark.parametrize("unit", [1e-160, -1e308])
def test_numbers_too_large_or_small_to_square(column, unit):
    data = table("beta")
    with pytest.raises(DataError, match=f"'{column}' in size is .*Rescale"):
        fit("x", data.assign(**{column: data[column] * unit}))


def test_a_negative_weight():
    with pytest.raises(DataError, match=r"'w' is -1 in row 'row 0'.*not negative"):
        fit("s", labelled().assign(w=-1), weights="w")


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize("count", [0, 1])
def test_too_few_rows(terms, count):
    with pytest.raises(DataError, match=f"at least 2 usable rows, but the data has {count}"):
        fit(terms, table()[:count])


@pytest.mark.parametrize(
    ("terms", "options", "words"),
    [
        ("s(temprature)", {}, "Did you mean 'temperature'"),
        ("s(x, kk=5)", {}, "Did you mean 'k'"),
        ("nn(x, act='coz')", {}, "Did you mean 'cos'"),
        ("wav(x, wavelet='har')", {}, "Did you mean 'haar'"),
        ("te(x, z, bs='pss')", {}, "Did you mean 'ps'"),
        ("wave(x)", {}, "Did you mean 'wav'"),
        ("x", {"family": "poison"}, "Did you mean 'poisson'"),
        ("x", {"weights": "temprature"}, "Did you mean 'temperature'"),
        ("s(x + z", {}, r"\n +\^"),
    ],
)
def test_typos(terms, options, words):
    with pytest.raises(nept_gam.NeptGamError, match=words):
        fit(terms, table().assign(temperature=1.0), **options)


def test_a_typo_in_a_label():
    with pytest.raises(nept_gam.NeptGamError, match=r"no term 's\(z\)'. Did you mean 's\(x\)'"):
        clean_fit("s").predict(table(), exclude="s(z)")


@pytest.mark.parametrize(
    "term", ["I({})", "s({})", "s(x, k={})", "s(x, by={})", "offset({})", "{}"]
)
def test_code_is_never_run(term, tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(FormulaError):
        fit(term.format(f'__import__("os").mkdir("{marker}")'), table())
    assert not marker.exists()
