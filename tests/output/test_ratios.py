"""exponentiate= and reference=, against statsmodels, the model matrix and contrast()."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import ArgumentError, NeptGamWarning
from nept_gam.inference import bands
from nept_gam.output.ratio_axis import ratio_ticks
from tests.output.ratio_rows import fitted, rows, usual

FIGURES = ["estimate", "se", "lower", "upper"]
ENDS = ["estimate", "lower", "upper"]
MIXED = "n ~ g + s(x, by=g, k=5) + s(log(income), k=5) + z + s(day, k=4)", "poisson"


def assert_ratios(table, params, intervals):
    assert_allclose(table[ENDS], np.exp(np.column_stack([params, intervals])), rtol=2e-4)


@pytest.mark.parametrize(
    ("response", "family", "link", "peer", "name"),
    [
        ("event", "binomial", "logit", sm.families.Binomial(), "odds ratio"),
        ("n", "poisson", "log", sm.families.Poisson(), "rate ratio"),
        ("size", "gamma", "log", sm.families.Gamma(sm.families.links.Log()), "ratio of means"),
        (
            "event",
            "binomial",
            "cloglog",
            sm.families.Binomial(sm.families.links.CLogLog()),
            "hazard ratio",
        ),
    ],
)
def test_the_summary_has_the_ratios_of_a_glm(response, family, link, peer, name):
    formula, data = f"{response} ~ g + z", rows().assign(event=1.0 * rows().event)
    model = fitted(formula, f"{family}(link={link})")
    summary = model.summary(exponentiate=True)
    theirs = smf.glm(formula, data, family=peer).fit(
        scale=model.scale, use_t=family == "gamma", tol=1e-12
    )
    assert_ratios(summary.parametric, theirs.params, theirs.conf_int())
    assert summary.parametric.p_value.equals(model.summary().parametric.p_value)
    assert list(summary.parametric.measure) == ["baseline", name, name, name]
    for text in (summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_markdown()):
        assert name.capitalize() in text
        assert f"{summary.parametric.upper['z']:#.4g}" in text
        assert "Estimate" not in text


def test_hazard_ratios_and_relative_risk_ratios():
    data = rows()
    inputs = np.column_stack([data.h == "q", data.z])
    theirs = sm.PHReg(data.time, inputs, data.seen, ties="efron").fit()
    summary = fitted("Surv(time, seen) ~ h + z", "cox").summary(exponentiate=True)
    assert_ratios(summary.parametric, theirs.params, theirs.conf_int())
    assert summary.as_text().count("Hazard ratios") == 1
    theirs = sm.MNLogit(data["class"].to_numpy(), sm.add_constant(inputs)).fit(disp=0)
    table = fitted("`class` ~ h + z", "multinomial").summary(exponentiate=True).parametric
    assert_ratios(table, theirs.params.T.ravel(), theirs.conf_int().reshape(-1, 2))
    assert table.measure["2: z"] == "relative risk ratio"


@pytest.mark.parametrize(
    ("formula", "family", "options", "measures"),
    [
        (("zeros ~ z", "~ z"), "zero_inflated_poisson", {}, ["rate ratio", "odds ratio"]),
        (("y ~ z", "~ z"), "gaulss", {}, ["coefficient", "ratio of standard deviations"]),
        (("size ~ z", "~ z"), "gammals", {}, ["ratio of means", "ratio of scales"]),
        ("Surv(log(time), seen) ~ z", "censored_normal", {}, ["time ratio"]),
        ("`class` ~ z", "ordinal", {}, ["odds ratio"]),
        ("log(size) ~ z", "gaussian", {}, ["ratio of geometric means"]),
        ("I(z > 0.9) ~ x", "binomial(link=log)", {}, ["risk ratio"]),
        ("y ~ z", "gaussian", {"scale_formula": "~ z"}, ["coefficient"]),
    ],
)
def test_each_predictor_goes_by_its_own_link(formula, family, options, measures):
    model = fitted(formula, family, **options)
    table = model.summary(exponentiate=True).parametric
    slopes = table[~table.index.str.endswith("Intercept")]
    assert list(slopes.measure) == measures
    params = model.params[slopes.index]
    assert_allclose(slopes.estimate, params.where(slopes.measure == "coefficient", np.exp(params)))
    panels = model.plot_data(exponentiate=True)
    for title, panel in panels.items():
        assert_allclose(panel[ENDS], np.exp(model.plot_data(title)[title][ENDS]))
    has_scale = "scale_formula" in options
    assert len(panels) == len(measures) - measures.count("coefficient") + has_scale


def test_clustered_errors_reach_the_ratios():
    model = fitted("n ~ g + z", "poisson", cov_type="cluster", cluster="id")
    table = model.summary(exponentiate=True).parametric
    assert_allclose(table[["lower", "upper"]], np.exp(model.conf_int()))
    levels = model.partial_effect("g", reference={"g": "a"}, exponentiate=True)
    assert_allclose(levels[FIGURES][1:], table[FIGURES][1:3])
    assert not np.allclose(model.bse, fitted("n ~ g + z", "poisson").bse, rtol=0.02)


def test_rows_that_are_no_plain_ratio():
    data = rows().assign(twin=rows().z)
    with pytest.warns(NeptGamWarning, match="told apart"):
        model = nept_gam.fit(
            "n ~ 0 + h + z + twin + day + holed", data, family="poisson", missing="model"
        )
    summary = model.summary(exponentiate=True)
    assert list(summary.parametric.measure[:3]) == ["baseline", "baseline", "rate ratio"]
    assert np.isnan(summary.parametric.estimate["twin"])
    lines = {line.split()[0]: line.split()[1:] for line in summary.as_text().splitlines() if line}
    assert lines["twin"] == ["aliased"]
    assert_allclose(np.log(float(lines["day"][1])), model.conf_int().lower["day"], rtol=0.1)
    assert f"{np.exp(model.params.iloc[-1]):#.4g}" in summary.as_text().split("Missing inputs")[1]


def test_a_curve_against_its_reference_is_the_model_matrix_s():
    model, x = fitted(*MIXED), [25.0, 50.0, 75.0]
    table = model.partial_effect("s(x):g[b]", {"x": x}, reference={"x": 50}, exponentiate=True)
    matrix = model.predict(usual(x=x, g="b"), type="lpmatrix").to_numpy()
    change = matrix - matrix[1]
    estimate = change @ model.params
    errors = np.sqrt(np.diag(change @ model.cov_params().to_numpy() @ change.T))
    expected = np.exp(estimate[:, None] + np.outer(errors, [0, -1.959964, 1.959964]))
    assert_allclose(table[ENDS], expected, rtol=1e-6)
    assert_allclose(table.se, errors * np.exp(estimate), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "label", "points", "reference", "options"),
    [
        (MIXED[0], "s(log(income))", {"income": [1e4, 5e4]}, {"income": 30_000}, {}),
        (MIXED[0], "z", {"z": [0.1, 0.9]}, {"z": 0.3}, {}),
        ("n ~ g", "g", {"g": list("abc")}, {"g": "c"}, {}),
        ("n ~ flag", "flag", {"flag": [False, True]}, {"flag": True}, {}),
        ("n ~ poly(x, 3)", "poly(x, 3)", {"x": [25.0, 70.0]}, {"x": 40}, {}),
        ("n ~ s(x, k=5)", "s(x)", {"x": [25.0, 82.0]}, {"x": 40}, {}),
        ("n ~ te(x, z, k=3)", "te(x, z)", {"x": [30, 60], "z": [0.2, 0.7]}, {"x": 50}, {}),
        ("n ~ te(x, z, k=3)", "te(x, z)", {"x": [30], "z": [0.2]}, {"x": 50, "z": 0.5}, {}),
        ('n ~ s(x, h, bs="fs", k=4)', "s(x, h)", {"x": [30, 60], "h": ["p", "q"]}, {"x": 50}, {}),
        ("n ~ (1 | id)", "(1 | id)", {"id": [3, 4]}, {"id": 4}, {}),
        (
            "n ~ s(holed, k=4)",
            "s(holed)",
            {"holed": [30, np.nan]},
            {"holed": 50},
            {"missing": "model"},
        ),
    ],
)
def test_a_term_against_its_reference_is_a_contrast(formula, label, points, reference, options):
    model = fitted(formula, "poisson", **options)
    table = model.partial_effect(label, points, reference=reference, alpha=0.1)
    rows_, base = usual(**points), usual(**points).assign(**reference)
    assert_allclose(table[FIGURES], model.contrast(rows_, base, alpha=0.1)[FIGURES], atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "reference"),
    [
        (MIXED[0], {}, {"x": 50, "income": 3e4, "z": 0.3, "day": "2020-06-01", "g": "b"}),
        ("n ~ s(x, k=4) + z + nn(x, z, width=16)", {}, {"x": 50, "z": 0.5}),
        ("n ~ s(log(x), k=4) + nn(x, z, t, width=16)", {}, {"x": 50, "z": 0.5, "t": 99}),
        ("n ~ dlag(x, lags=4) + s(lag(z, 1), k=4)", {"time": "t"}, {"x": 50, "z": 0.5}),
        ("n ~ s(holed, k=4) + h:z", {"missing": "model"}, "median"),
    ],
)
def test_every_band_closes_at_the_reference(formula, options, reference):
    model = fitted(formula, "poisson", **options)
    asked = {"reference": reference, "exponentiate": True}
    plain, whole = model.plot_data(**asked), model.plot_data(**asked, simultaneous=True)
    for title, table in plain.items():
        assert (table[ENDS] == 1).all(axis=1).any(), title
        assert (whole[title].upper >= table.upper).all()
        assert whole[title].upper.max() > 1


def test_beside_a_network_a_ratio_is_the_curve_s_own_change():
    model = fitted("n ~ s(x, k=4) + z + nn(x, z, width=16)", "poisson")
    curve = model.partial_effect("s(x)", {"x": [30.0, 50.0]}).estimate
    table = model.partial_effect("s(x)", {"x": [30.0]}, reference={"x": 50})
    assert_allclose(table.estimate, curve[0] - curve[1], atol=1e-6)


def test_a_distributed_lag_agrees_with_its_own_ratios():
    model = fitted("n ~ dlag(x, lags=4) + s(lag(z, 1), k=4)", "poisson", time="t")
    theirs = model.lag_effects("dlag(x)", ref=45, type="ratio").cumulative
    ours = model.partial_effect("dlag(x)", theirs[["x"]], reference={"x": 45}, exponentiate=True)
    assert_allclose(ours[FIGURES], theirs[FIGURES], rtol=1e-7)


def test_a_simultaneous_band_holds_its_share_of_drawn_curves():
    model = fitted("n ~ s(x, k=5)", "poisson")
    table = model.partial_effect("s(x)", reference={"x": 50}, simultaneous=True, alpha=0.2)
    matrix = model.predict(table[["x"]], type="lpmatrix").to_numpy()
    change = matrix - matrix[table.x == 50]
    draws = np.random.default_rng(1).multivariate_normal(0 * model.params, model.cov_params(), 8000)
    inside = abs(draws @ change.T) <= (table.upper - table.estimate).to_numpy()
    assert inside.all(axis=1).mean() == pytest.approx(0.8, abs=0.02)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(21, 79), st.floats(21, 79))
def test_swapping_a_point_and_the_reference_inverts_the_ratio(a, b):
    one, other = (
        fitted("n ~ s(x, k=5)", "poisson").partial_effect(
            "s(x)", {"x": [x]}, reference={"x": base}, exponentiate=True
        )
        for x, base in ((a, b), (b, a))
    )
    assert_allclose(one[ENDS], 1 / other[["estimate", "upper", "lower"]])


def test_a_reference_may_be_written_in_several_ways():
    model = fitted(*MIXED)

    def table(label, **reference):
        return model.partial_effect(label, reference=reference)[FIGURES]

    assert_allclose(
        table("s(day)", day="2020-06-01"), table("s(day)", day=rows().day[152] - pd.Timedelta("1h"))
    )
    label = "s(log(income))"
    assert_allclose(
        table(label, income=np.int64(20_000)),
        table(label, **{"log(income)": np.log(2e4)}),
        atol=1e-9,
    )


def test_ratios_are_drawn_on_a_logarithmic_axis_with_a_line_at_one(tmp_path):
    asked = {"reference": {"z": 0.3, "income": 30_000}, "exponentiate": True}
    fitted(*MIXED).save(tmp_path / "model")
    figure = nept_gam.load(tmp_path / "model").plot(["s(log(income))", "g"], **asked)
    curve, points = figure.axes
    table = fitted(*MIXED).partial_effect("s(log(income))", **asked)
    assert_allclose(curve.lines[0].get_xydata(), table[["log(income)", "estimate"]])
    assert (curve.get_yscale(), points.get_xscale()) == ("log", "log")
    assert curve.get_ylabel() == points.get_xlabel() == "Rate ratio"
    assert set(curve.lines[-1].get_ydata()) == set(points.lines[-1].get_xdata()) == {1}
    assert "against income = 30,000" in curve.texts[0].get_text()


def test_a_separated_level_can_be_drawn():
    data = rows().assign(event=rows().event & (rows().g != "c"))
    with pytest.warns(NeptGamWarning):
        model = nept_gam.fit("event ~ g", data, family="binomial")
    model.plot(exponentiate=True).canvas.draw()
    assert model.summary(exponentiate=True).parametric.lower["g[T.c]"] < 1e-10


@pytest.mark.parametrize(
    "ends", [(0.9999, 1.0002), (0.6, 1.7), (0.9, 2.8), (0.2, 40), (1e-40, 1e9)]
)
def test_a_ratio_axis_has_a_few_ticks_and_one_at_one(ends):
    ticks = ratio_ticks(*ends)
    assert 3 <= len(ticks) <= 8
    assert np.isclose(ticks, 1, 1e-9, 0).any()


def test_the_report_has_ratios_where_there_are_any(tmp_path):
    page = (
        fitted("n ~ h + s(x, by=h, k=4)", "poisson").report(tmp_path / "a.html").read_text("utf-8")
    )
    assert "Rate ratios" in page
    assert "s(x):h: q over p" in page
    assert "band excludes 1" in page


def test_a_far_reference_is_warned_of():
    with pytest.warns(NeptGamWarning, match="reference lies outside"):
        fitted(*MIXED).plot_data("z", reference={"z": 50})
    with pytest.warns(NeptGamWarning, match=r"'x' in s\(x\):g\[c\]"):
        fitted(*MIXED).plot_data("s(x):g", reference={"x": 79})


def test_rows_are_taken_in_chunks(monkeypatch):
    model, new = fitted("n ~ s(x, k=5)", "poisson"), {"x": [25, np.nan, 82, 40, 60, 19.5]}
    asked = {"reference": {"x": 50}, "simultaneous": True}
    whole = model.partial_effect("s(x)", new, **asked)
    monkeypatch.setattr(bands, "_CHUNK_ENTRIES", 12)
    assert_allclose(model.partial_effect("s(x)", new, **asked), whole)
    monkeypatch.setattr(bands, "_MOST_ENTRIES", 12)
    with pytest.raises(ArgumentError, match="over the limit"):
        model.partial_effect("s(x)", new, **asked)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": {"incme": 1}}, "Did you mean 'income'"),
        ({"reference": {"n": 1}}, "no input 'n'"),
        ({"reference": 50}, "values by column"),
        ({"reference": {}}, "values by column"),
        ({"reference": {"x": [1, 2]}}, "one value"),
        ({"reference": {"x": None}}, "one value"),
        ({"reference": {"x": "old"}}, "held numbers"),
        ({"reference": {"x": np.inf}}, "reference: .*inf"),
        ({"reference": {"income": 0}}, "reference: .*inf"),
        ({"reference": {"g": "d"}}, "level 'd'"),
        ({"reference": {"day": "soon"}}, "takes a time"),
        ({"reference": {"g": "a"}, "terms": "s(x):g"}, "use difference"),
        ({"reference": "median", "terms": "g"}, "changes nothing"),
        ({"reference": {"x": 50}, "derivative": 1}, "no reference"),
        ({"exponentiate": True, "derivative": 2}, "no ratio"),
        ({"exponentiate": True, "type": "response"}, "link scale"),
        ({"exponentiate": "yes"}, "True or False"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ArgumentError, match=message):
        fitted(*MIXED).plot_data(**options)


@pytest.mark.parametrize(
    "model",
    [
        lambda: fitted("y ~ z"),
        lambda: fitted("event ~ z", "binomial(link=probit)"),
        lambda: fitted("`class` ~ z", "ordinal(link=probit)"),
    ],
)
def test_links_with_no_ratios_are_refused(model):
    for ask in (model().summary, model().plot, lambda **k: model().partial_effect("z", **k)):
        with pytest.raises(ArgumentError, match="log or logit link"):
            ask(exponentiate=True)
