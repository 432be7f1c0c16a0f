import html
import re
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam.output import tables
from tests.output.models import AWKWARD, binary, mixed, reloaded, rows


def fact(text, name):
    return re.search(rf"^{name}  +(.*)$", text, re.MULTILINE)[1]


def test_a_linear_model_has_the_figures_of_least_squares():
    summary, ols = nept_gam.fit("y ~ x + h", rows()).summary(), smf.ols("y ~ x + h", rows()).fit()
    expected = np.column_stack([ols.params, ols.bse, ols.tvalues, ols.pvalues])
    np.testing.assert_allclose(summary.parametric.loc[ols.params.index], expected, rtol=1e-6)
    text = str(summary)
    assert fact(text, "Adjusted R²") == f"{ols.rsquared_adj:.4f}"
    assert fact(text, "Deviance explained") == f"{ols.rsquared:.2%}"
    assert fact(text, "AIC") == f"{ols.aic + 2:,.2f}"  # statsmodels does not count the variance
    assert float(fact(text, "x").split()[0]) == pytest.approx(ols.params["x"], rel=1e-4)
    assert summary.smooth.empty


def test_it_shows_bases_and_each_inputs_relevance():
    text = repr(mixed().summary())
    assert fact(text, r"s\(id\)").endswith("re, 40 groups")
    relevance = re.findall(r" ([abc]) +([\d.]+) +(\d+)%", text)
    assert relevance == [("a", "0.600", "100"), ("c", "0.400", "67"), ("b", "0.200", "33")]


def test_it_names_the_event():
    text = str(binary().summary())
    assert (fact(text, "Event"), fact(text, "Family")) == ("won = yes", "binomial, logit link")


def test_it_counts_dropped_rows_and_repeats_the_fits_warnings():
    data = rows().assign(w=1.0, twice=2 * rows().u, few=rows().b.mul(2).round())
    data.loc[:2, "x"], data.loc[10:13, "w"] = np.nan, 0.0
    with pytest.warns(nept_gam.NeptGamWarning):
        model = nept_gam.fit("y ~ s(x) + s(few, k=10) + u + twice", data, weights="w")
    text = str(model.summary())
    assert fact(text, "Rows used") == "893 of 900"
    assert fact(text, "Rows dropped") == "3 with missing values (x: 3); 4 of weight zero"
    assert fact(text, "twice") == "aliased"
    assert "k=3" in fact(text, r"s\(few\)")
    assert "twice" in text.split("Notes")[1]


def test_stochastic_figures_are_marked():
    model = binary()
    fitted = replace(model._fitted, fit_info=model.fit_info | {"stochastic": True})
    text = str(nept_gam.Model(fitted, model._training).summary())
    assert all(f"≈ {name}" in text for name in ("edf", "Std. error", "p-value"))
    assert fact(text, "AIC").startswith("≈")
    assert "≈" not in str(model.summary())


def test_users_text_stays_text():
    summary = binary().summary()
    names = list(summary.parametric.index)
    assert sum(any(level in name for level in AWKWARD) for name in names) == 4
    assert all(name in summary.as_text() for name in names)
    cells = re.findall(r'<th scope="row"[^>]*>([^<]*)</th>', summary.as_html())
    assert set(names) <= set(map(html.unescape, cells))
    assert r"| g\[T.a\|b\] |" in summary.as_markdown()
    assert r"g{[}T.50\%\_x{]} &" in summary.as_latex()
    assert r"\textless{}b\textgreater{}a\&b" in summary.as_latex()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("ab|&\\$%{}<>_*`\n", min_size=1, max_size=12))
def test_no_cell_can_break_its_row(cell):
    table = tables.Table("T", [(cell, "1")], ["name", "value"], "lr")
    markdown = tables.as_markdown(table).splitlines()
    assert len(markdown) == 5
    shown = markdown[-1].removeprefix("| ").removesuffix(" | 1 |")
    assert html.unescape(re.sub(r"\\(.)", r"\1", shown)) == cell.replace("\n", " ")
    assert not set(re.sub(r"\\.", "", shown)) & set("|<*_`$")
    bare = re.sub(r"\\.", "", tables.as_latex(table).splitlines()[5])
    assert bare.count("&") == 1 and bare.count("{") == bare.count("}")
    assert not set(bare) & set("$%_")


def test_wide_characters_keep_the_columns_straight():
    table = tables.Table("T", [("温度", "1"), ("abcde", "2")], ["n", "v"], "lr")
    assert tables.as_text(table).splitlines()[-2:] == ["温度   1", "abcde  2"]


def test_a_notebook_gets_a_picture_for_each_term():
    assert binary().summary()._repr_html_().count("data:image/png") == 3
    assert "<img" not in binary().summary().as_html()


def test_a_loaded_model_has_the_same_summary(tmp_path):
    assert str(reloaded(mixed(), tmp_path).summary()) == str(mixed().summary())


def test_integers_beside_a_factor_are_shown_to_be_slopes():
    rng = np.random.default_rng(0)
    data = {"id": rng.integers(0, 5, 200), "g": rng.choice(["a", "b"], 200), "y": rng.random(200)}
    for first, basis in (("id", "re, slopes in 2 groups"), ("C(id)", "re, 10 groups")):
        assert basis in str(nept_gam.fit(f'y ~ s({first}, g, bs="re")', data).summary())
