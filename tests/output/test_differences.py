"""The difference between two levels' curves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import ArgumentError, NeptGamWarning
from tests.output.ratio_rows import fitted, rows, usual

FIGURES = ["estimate", "se", "lower", "upper"]
BY = "y ~ g + s(x, by=g, k=6)"


def contrast(model, table, a, b, factor="g", **options):
    inputs = table[[name for name in table if name in rows()]]
    return model.contrast(*(usual(**inputs).assign(**{factor: each}) for each in (a, b)), **options)


@pytest.mark.parametrize(
    ("formula", "label", "options"),
    [
        (BY, "s(x):g", {}),
        ("y ~ 0 + g + z + s(x, by=g, k=5)", "s(x):g[c]", {}),
        ("y ~ g + s(x, k=5) + s(x, by=ordered(g), k=4)", "s(x):ordered(g)", {}),
        ('y ~ s(x, k=5) + s(x, g, bs="fs", k=4)', "s(x, g)", {}),
        ('y ~ s(x, k=5) + s(g, x, bs="sz", k=4)', "s(g, x)", {}),
        ('y ~ te(x, g, bs=c("cr", "re"), k=4)', "te(x, g)", {}),
        ('y ~ (1 | g) + s(x, by=g, k=4, name="curve")', "curve", {}),
        ("y ~ g * poly(x, 2)", "g:poly(x, 2)", {}),
        ("y ~ g * h + g * z + s(x, by=g, k=4)", "s(x):g", {}),
        ("y ~ g + te(x, z, by=g, k=3)", "te(x, z):g", {"along": "x"}),
        ("y ~ g + s(x, by=g, k=4) + nn(x, z, g, width=16)", "s(x):g", {}),
        ("y ~ g + s(x, by=g, k=4) + nn(x, z, width=16)", "s(x):g", {}),
        ("y ~ g + z + nn(x, z, g, width=16)", "nn(x, z, g)", {"along": "z"}),
    ],
)
def test_the_whole_difference_is_a_contrast(formula, label, options, tmp_path):
    model = fitted(formula)
    table = model.difference(label, "c", "a", simultaneous=False, **options)
    assert_allclose(table[FIGURES], contrast(model, table, "c", "a")[FIGURES], atol=1e-6)
    if options.get("along") != "z":
        own = rows().x[rows().g == "c"]
        assert (table.x.min(), table.x.max()) == (own.min(), own.max())
    model.save(tmp_path / "model")
    loaded = nept_gam.load(tmp_path / "model")
    again = loaded.difference(label, "c", "a", table.iloc[:, :1], simultaneous=False, **options)
    pd.testing.assert_frame_equal(again, table, atol=1e-6)
    ends = loaded.difference(label, "c", "a", simultaneous=False, **options).iloc[[0, -1], 0]
    assert_allclose(ends, table.iloc[[0, -1], 0], atol=0.1 * np.ptp(ends))


@pytest.mark.parametrize(
    ("formula", "label", "options"),
    [
        ("y ~ s(x, k=4) + s(x, by=dosed, k=4)", "s(x):dosed", {}),
        ("y ~ dosed * x + dosed:h", "dosed:x", {}),
        ("y ~ dosed + nn(x, z, h, dosed, width=16)", "nn(x, z, h, dosed)", {"along": "x"}),
    ],
)
def test_a_number_with_two_values_serves_as_the_factor(formula, label, options, tmp_path):
    model, own = fitted(formula), rows().x[rows().dosed == 1]
    table = model.difference(label, 1.0, 0, simultaneous=False, factor="dosed", **options)
    assert_allclose(table[FIGURES], contrast(model, table, 1, 0, "dosed")[FIGURES], atol=1e-6)
    assert (table.x.min(), table.x.max()) == (own.min(), own.max())
    model.save(tmp_path / "model")
    loaded = nept_gam.load(tmp_path / "model")
    again = loaded.difference(label, 1, 0, table[["x"]], simultaneous=False, **options)
    pd.testing.assert_frame_equal(again, table, atol=1e-6)
    assert list(loaded.marginal_effects("dosed", data=rows()).contrast) == ["1 - 0"]
    assert list(model.partial_dependence("dosed").dosed) == [0, 1]
    with pytest.raises(ArgumentError, match="no level 2"):
        model.difference(label, 2, 0, factor="dosed", **options)


def test_transformed_inputs_and_given_rows():
    model = fitted("y ~ g * log(income) + g:z + s(log(x), by=g, k=4) + g:poly(x, 2)")
    new = pd.DataFrame({"x": [30, np.nan, 70], "z": [0.1, 0.2, 0.9]}, index=list("uvw"))
    table = model.difference("s(log(x)):g", "b", "a", new, simultaneous=False)
    assert list(table.index) == list("uvw")
    assert not table.differs["v"]
    assert np.exp(table["log(income)"]["u"]) == pytest.approx(rows().income.median(), rel=0.02)
    new["income"] = np.exp(table["log(income)"]["u"])
    assert_allclose(table[FIGURES], contrast(model, new, "b", "a")[FIGURES], atol=1e-6)
    grid = model.difference("s(log(x)):g", "b", "a", simultaneous=False)
    grid = grid.assign(x=np.exp(grid["log(x)"]), income=np.exp(grid["log(income)"]))
    assert_allclose(grid[FIGURES], contrast(model, grid, "b", "a")[FIGURES], atol=1e-5)


def test_other_groups_are_at_zero_and_levels_need_not_be_text():
    model = fitted("y ~ flag + s(x, by=flag, k=4) + (1 | flag:id)")
    table = model.difference("s(x):flag", True, "False", simultaneous=False)
    expected = contrast(model, table, True, False, "flag", exclude="(1 | flag:id)")
    assert_allclose(table[FIGURES], expected[FIGURES], atol=1e-9)
    model = fitted('y ~ s(x, id, bs="fs", k=4)')
    table = model.difference("s(x, id)", 3.0, 4, simultaneous=False)
    assert_allclose(table[FIGURES], contrast(model, table, 3, 4, "id")[FIGURES], atol=1e-9)


def test_the_term_alone_lacks_the_levels_own_means():
    model = fitted(BY)
    whole, alone = (model.difference("s(x):g", "b", "a", whole=each) for each in (True, False))
    assert_allclose(whole.estimate - alone.estimate, model.params["g[T.b]"])
    curves = (model.partial_effect(f"s(x):g[{level}]", alone[["x"]]).estimate for level in "ba")
    assert_allclose(alone.estimate, next(curves) - next(curves), atol=1e-9)


def test_the_band_is_simultaneous_and_says_where_the_levels_differ():
    model = fitted("n ~ g + s(x, by=g, k=6)", "poisson")
    table = model.difference("s(x):g", "b", "a", alpha=0.2)
    b, a = (model.predict(usual(x=table.x, g=g), type="lpmatrix").to_numpy() for g in "ba")
    draws = np.random.default_rng(1).multivariate_normal(0 * model.params, model.cov_params(), 8000)
    inside = abs(draws @ (b - a).T) <= (table.upper - table.estimate).to_numpy()
    assert inside.all(axis=1).mean() == pytest.approx(0.8, abs=0.02)
    assert table.differs.equals(table.lower * table.upper > 0)
    assert 0 < table.differs.mean() < 1
    ratios = model.difference("s(x):g", "a", "b", alpha=0.2, exponentiate=True)
    assert_allclose(ratios.lower, np.exp(-table.upper))
    assert ratios.differs.equals(table.differs)


def test_the_plot_draws_the_table():
    model = fitted(BY)
    table, ax = (
        model.difference("s(x):g", "b", "a"),
        model.plot_difference("s(x):g", "b", "a").axes[0],
    )
    assert ax.get_title("left") == "s(x):g: b minus a"
    assert_allclose(ax.lines[0].get_xydata(), table[["x", "estimate"]])
    assert list(np.isfinite(ax.lines[1].get_ydata())) == list(table.differs)
    assert f"{table.x[table.differs].iloc[0]:.4g} to" in ax.texts[0].get_text().replace("\n", " ")


def test_a_surface_covers_where_both_levels_have_rows():
    model = fitted("y ~ g + te(x, z, by=g, k=3)")
    table = model.difference("te(x, z):g", "c", "a", simultaneous=False)
    assert 30 <= table.x.min() < table.x.max() <= 60
    assert_allclose(table[FIGURES], contrast(model, table, "c", "a")[FIGURES], atol=1e-9)
    model.plot_difference("te(x, z):g", "c", "a").canvas.draw()


@pytest.mark.parametrize(
    ("formula", "family", "label", "outcomes"),
    [
        ("Surv(time, seen) ~ h + s(x, by=h, k=4)", "cox", "s(x):h", None),
        ("`class` ~ h + s(x, by=h, k=4)", "multinomial", "s(x):h", ["1", "2"]),
        (("zeros ~ z", "~ h * x"), "zero_inflated_poisson", "zero: h:x", ["zero"]),
    ],
)
def test_other_families(formula, family, label, outcomes):
    model, points = fitted(formula, family), pd.DataFrame({"x": [30.0, 60.0]})
    table = model.difference(label, "q", "p", points, simultaneous=False, exponentiate=True)
    expected = contrast(model, points, "q", "p", "h")
    if outcomes:
        expected = expected[expected.outcome.astype(str).isin(outcomes)]
    assert_allclose(table[["estimate", "lower"]], np.exp(expected[["estimate", "lower"]]))
    assert len(model.plot_difference(label, "q", "p").axes) == len(outcomes or [0])


def test_levels_that_share_no_range():
    data = rows().assign(x=rows().x + 100 * rows().flag)
    model = nept_gam.fit("y ~ h + s(x, by=h, k=4)", data)
    with pytest.raises(ArgumentError, match="share no range of 'x'"):
        model.difference("s(x):h", "p", "q")
    points = pd.DataFrame({"x": [100.0]})
    with pytest.warns(NeptGamWarning, match="Extrapolating"):
        table = model.difference("s(x):h", "p", "q", points)
    with pytest.warns(NeptGamWarning, match="Extrapolating"):
        assert_allclose(table.se, contrast(model, points, "p", "q", "h").se)


@pytest.mark.parametrize(
    ("formula", "arguments", "options", "message"),
    [
        (BY, ("s(x):g", "a", "d"), {}, "no level 'd'"),
        (BY, ("s(x):g", ["a"], "b"), {}, "no level"),
        (BY, ("s(x):g", "a", "a"), {}, "two different levels"),
        (BY, ("s(x)", "a", "b"), {}, "no term"),
        (BY, ("g", "a", "b"), {}, "no numeric input"),
        (BY, ("s(x):g", "a", "b"), {"along": "z"}, "no numeric input 'z'"),
        (BY, ("s(x):g", "a", "b"), {"factor": "h"}, "no factor 'h'"),
        (BY, ("s(x):g", "a", "b"), {"exponentiate": True}, "log or logit"),
        (BY, ("s(x):g", "a", "b"), {"whole": 1}, "True or False"),
        ("y ~ z", ("z", "a", "b"), {}, "no factor"),
        ("y ~ x:z:t:g", ("x:z:t:g", "a", "b"), {}, "Choose one"),
        ("y ~ x:flag:I(z > 0.5)", ("x:flag:I(z > 0.5)", True, False), {}, "Say which"),
        ("y ~ z + x:I(z > 0.5)", ("x:I(z > 0.5)", True, False), {}, "whole=False"),
    ],
)
def test_refusals(formula, arguments, options, message):
    with pytest.raises(ArgumentError, match=message):
        fitted(formula).difference(*arguments, **options)
