import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot

import nept_gam
from nept_gam import ArgumentError
from tests.output.models import AWKWARD, binary, mixed, reloaded, rows


def titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_every_term_has_a_panel_and_no_setting_changes():
    pyplot.figure()  # settles the backend
    before = dict(matplotlib.rcParams)
    figure = mixed().plot(residuals=True, uncertainty=True)
    render(figure)
    network = [f"nn(a, b, c): {part}" for part in ("a", "b", "c", "a × c", "a × c: standard error")]
    surfaces = ["te(u, v)", "te(u, v): standard error"]
    assert titles(figure) == ["s(x)", "s(z):h", *surfaces, "s(id)", *network, "h", "g"]
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("options", [{}, {"derivative": 1}, {"simultaneous": True, "alpha": 0.2}])
def test_a_curve_and_its_band_are_the_partial_effect(options):
    table, ax = mixed().partial_effect("s(x)", **options), mixed().plot("s(x)", **options).axes[0]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), table[["x", "estimate"]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*table.lower, *table.upper}
    pd.testing.assert_frame_equal(mixed().plot_data("s(x)", **options)["s(x)"], table)


def test_each_level_covers_its_own_data():
    ax = mixed().plot("s(z):h").axes[0]
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    ends = {name: line.get_xdata().max() for name, line in zip(names, ax.lines, strict=False)}
    assert ends == rows().groupby("h").z.max().to_dict()


def test_a_surface_is_blank_away_from_the_data():
    table = mixed().plot_data("te(u, v)")["te(u, v)"]
    gaps = np.hypot(*(table[[k]].to_numpy() - rows()[k].to_numpy() for k in "uv"))
    assert gaps.min(axis=1).max() < 0.16
    assert gaps.min(axis=0).max() < 0.02


def test_partial_residuals_are_the_term_plus_the_working_residual():
    model = binary()
    mean = model.fittedvalues
    expected = model.predict(type="terms")["s(x)"] + model.residuals("response") / (mean - mean**2)
    drawn = pd.DataFrame(model.plot("s(x)", residuals=True).axes[0].lines[1].get_xydata())
    np.testing.assert_allclose(drawn.sort_values(0)[1], expected[rows().x.argsort()], rtol=1e-7)


def test_the_response_scale_is_a_prediction_at_typical_values():
    table = binary().plot_data("s(x)", type="response")["s(x)"]
    new = table[["x"]].assign(g=rows().g.mode()[0], u=rows().u.sort_values().iloc[450])
    expected = binary().get_prediction(new).summary_frame().iloc[:, :4]
    np.testing.assert_allclose(table.iloc[:, 1:], expected, rtol=1e-8)


def test_names_are_drawn_as_typed():
    data = rows().rename(columns={"x": r"$\nope$"})
    figure = nept_gam.fit(r"y ~ s(`$\nope$`, by=g, k=4) + g", data).plot()
    render(figure)  # as mathtext, two of the names would not parse
    curves, points = figure.axes
    assert curves.get_xlabel() == r"$\nope$"
    assert {text.get_text() for text in curves.get_legend().get_texts()} == set(AWKWARD)
    assert {text.get_text() for text in points.get_yticklabels()} == set(AWKWARD)


def test_a_character_in_no_font_is_drawn_as_its_code():
    model = nept_gam.fit("y ~ h", rows().replace({"long": "a\U0010fffd"}))
    with pytest.warns(nept_gam.NeptGamWarning, match="No installed font"):
        figure = model.plot()
    render(figure)
    assert figure.axes[0].get_yticklabels()[0].get_text() == "a[U+10FFFD]"


def test_dates_are_on_a_date_axis_in_their_own_zone():
    when = pd.Timestamp("2021-03-01 08:00", tz="Asia/Tokyo") + pd.to_timedelta(rows().x * 9, "h")
    ax = nept_gam.fit("y ~ s(when, k=5)", rows().assign(when=when)).plot().axes[0]
    render(ax.figure)
    assert abs(dates.num2date(ax.lines[0].get_xdata()[0]) - when.min()) < pd.Timedelta("1ms")
    assert "12:00" in [text.get_text() for text in ax.get_xticklabels()]
    surface = nept_gam.fit("y ~ te(u, when, k=3)", rows().assign(when=when)).plot().axes[0]
    np.testing.assert_allclose(surface.get_ylim(), ax.lines[0].get_xdata()[[0, -1]], rtol=1e-12)


@pytest.mark.parametrize("case", ["skew", "high outlier", "low outlier"])
def test_the_bulk_of_the_data_gets_room(case):
    x = rows().x.copy()
    if case == "skew":
        x = np.exp(2.5 * np.random.default_rng(1).normal(size=len(x)))
    else:
        x[0] = 9999 if case == "high outlier" else -9999
    ax = nept_gam.fit("y ~ s(x, k=6)", rows().assign(x=x)).plot().axes[0]
    render(ax.figure)
    left, right = ax.transData.transform([(q, 0) for q in np.quantile(x, [0.05, 0.95])])[:, 0]
    assert right - left > 0.4 * ax.bbox.width


def test_many_groups_are_ranked_and_few_are_named():
    ax = mixed().plot("s(id)").axes[0]
    estimates = mixed().partial_effect("s(id)").estimate
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.sort(estimates))
    few = nept_gam.fit("y ~ s(id, bs='re')", rows()[rows().id.str.len() == 7])
    best = few.partial_effect("s(id)").sort_values("estimate").id.iloc[-1]
    assert few.plot().axes[0].get_yticklabels()[0].get_text() == best


@pytest.mark.parametrize(
    "terms",
    [
        "s(x, id, bs='fs', k=4)",
        "s(x, by=u, k=4) + g:h + x:u",
        "te(u, v, by=h, k=3) + poly(x, 2)",
        "nn(x, g, h, width=8, layers=1, scale=1) + x:g:h",
        "s(lag, k=4) + log(u) - 1",
    ],
)
def test_other_shapes_of_term_draw_on_both_scales(terms):
    model = nept_gam.fit(f"y ~ {terms}", rows().assign(lag=pd.to_timedelta(rows().x, "D")))
    for scale in ("link", "response"):
        tables = model.plot_data(type=scale)
        assert titles(model.plot(residuals=True, type=scale)) == list(tables)
        for table in tables.values():
            assert len(table) and (table.lower <= table.estimate).all()


def test_it_draws_on_given_axes():
    figure, axes = pyplot.subplots(1, 2)
    assert mixed().plot(["h", "s(x)"], ax=axes) is figure
    assert titles(figure) == ["h", "s(x)"]
    assert len(pyplot.get_fignums()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "s(xx)"}, r"Did you mean 's\(x\)'"),
        ({"terms": "Intercept"}, "nothing to plot"),
        ({"terms": "g", "derivative": 1}, "no numeric input"),
        ({"type": "respons"}, "Did you mean 'response'"),
        ({"residuals": "yes"}, "True or False"),
        ({"derivative": 1, "residuals": True}, "no residuals"),
        ({"derivative": 1, "type": "response"}, "link scale"),
        ({"ax": "left"}, "matplotlib Axes"),
        ({"ax": []}, "3 panels, but ax holds 0"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(options, message):
    with pytest.raises(ArgumentError, match=message):
        binary().plot(**options)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("start", ["", "0 + "])
def test_importance_is_the_spread_of_each_term(start):
    model = nept_gam.fit(f"y ~ {start}s(z, by=h) + h + u * b", rows(), weights="x")
    terms = model.predict(type="terms")
    terms["s(z):h"] = terms.pop("s(z):h[long]") + terms.pop("s(z):h[short]")
    expected = terms.apply(lambda term: np.cov(term, aweights=rows().x, ddof=0) ** 0.5)
    expected = expected.astype(float).sort_values(ascending=False)
    pd.testing.assert_series_equal(model.importance().sd, expected, check_names=False)
    bars = model.plot_importance().axes[0].patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], expected)


def test_a_loaded_model_draws_the_same(tmp_path):
    loaded = reloaded(mixed(), tmp_path)
    tables = loaded.plot_data(type="response")
    for title, table in mixed().plot_data(type="response").items():
        pd.testing.assert_frame_equal(tables[title], table)
    pd.testing.assert_frame_equal(loaded.importance(), mixed().importance())
    with pytest.raises(nept_gam.DataError, match="needs the training rows"):
        loaded.plot(residuals=True)


NOTEBOOK = """
import sys
import nept_gam
model = nept_gam.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
model.summary().as_text()
assert not {"matplotlib", "jinja2", "fpdf"} & set(sys.modules)

from IPython.core.interactiveshell import InteractiveShell
shell, shown = InteractiveShell.instance(user_ns={"model": model}), []
shell.enable_gui = lambda gui: None
shell.display_formatter.active_types = ["text/plain", "image/png"]
shell.displayhook.write_format_data = lambda data, *_: shown.append(data)
shell.display_pub.publish = lambda data, **_: shown.append(data)
shell.run_line_magic("matplotlib", "inline")
for cell in ("model.plot()", "figure = model.plot()"):
    shown.clear()
    shell.run_cell(cell).raise_error()
    assert ["image/png" in data for data in shown] == [True], (cell, len(shown))
"""


def test_a_notebook_shows_a_plot_once(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    run = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
