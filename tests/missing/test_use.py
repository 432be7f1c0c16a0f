"""Predictions, summaries and plots where an input is missing or a level is new."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from tests.missing.tables import complete, fit, unwarned, with_gaps


@pytest.fixture(scope="module")
def data():
    return with_gaps(complete(), ["x", "g", "day"])


@pytest.fixture(scope="module")
def model(data):
    return fit("y ~ s(x) + s(z) + g + day + w", data)


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("fourier(x, period=1, k=3) + z", "x"),
        ("s(x) + z", "x"),
        ("x + I(x^2) + z", "x"),
        ("g * z", "g"),
        ("s(x) + nn(x, z, width=32)", "x"),
        ("g + nn(z, g, width=32)", "g"),
    ],
)
def test_a_new_gap_gets_the_mean_and_the_variance_over_the_fitted_values(terms, name):
    data = complete()
    model, new = fit(f"y ~ {terms}", data), data[:2].assign(z=0.6)
    every = data.assign(z=0.6)
    with unwarned():
        known = model.get_prediction(every)
    values = known.predicted_mean
    with pytest.warns(nept_gam.NeptGamWarning, match=f"'{name}' is missing.* 1 of 2 rows"):
        table = model.get_prediction(
            new.assign(**{name: new[name].mask([True, False])})
        ).summary_frame()
    assert table.extrapolated.tolist() == [True, False]
    assert abs(table["mean"][0] - values.mean()) < (
        0.03 * values.std() if "nn(x" in terms else 1e-9
    )
    variance = values.var(ddof=0) + (known.se_mean**2).mean()
    assert_allclose(table.mean_se[0] ** 2, variance, rtol=0.1 if name == "x" else 1e-6)


def test_intervals_cover_rows_with_a_new_gap():
    model, new = fit("y ~ s(x) + s(z) + g", complete(500)), complete(1000, seed=5)
    with unwarned():
        table = model.get_prediction(new.assign(x=None, g=None)).summary_frame()
        draws = model.simulate(new.assign(x=None, g=None), 2)
    assert 0.93 < new.y.between(table.obs_ci_lower, table.obs_ci_upper).mean() < 0.98
    assert_allclose(draws.std(), new.y.std(), rtol=0.12)


@pytest.mark.parametrize("terms", ["nn(x, g, width=16)", "g + s(x, by=g) + nn(x, g, width=16)"])
def test_a_new_level_of_a_network_is_the_mean_of_the_levels(terms, tmp_path):
    data = complete()
    nept_gam.fit(f"y ~ {terms}", data).save(tmp_path / "model.gam")
    model, shares = nept_gam.load(tmp_path / "model.gam"), data.g.value_counts(normalize=True)
    each = model.get_prediction({"x": 0.5, "g": shares.index})
    known, errors = each.predicted_mean.to_numpy(), each.se_mean.to_numpy()
    for count in (1, 3000):  # a long batch takes another path
        new = {"x": 0.5, "g": ["new", *["a"] * count]}
        with pytest.warns(nept_gam.NeptGamWarning, match="'g' has a new level"):
            table = model.get_prediction(new).summary_frame()
            terms = model.predict(new, "terms").sum(axis=1) + model.params["Intercept"]
        assert_allclose(table["mean"][:2], [known @ shares, known[0]])
        assert_allclose(terms, table["mean"])
        assert_allclose(table.mean_se[0] ** 2, (errors**2 + (known - known @ shares) ** 2) @ shares)
        assert table.extrapolated[:2].tolist() == [True, False]


def test_a_new_level_elsewhere_is_still_an_error(model, data):
    with pytest.raises(nept_gam.DataError, match="'g' has the level 'd'"):
        model.predict(data.assign(g="d"))


def test_a_filled_value_is_no_data_and_no_extrapolation():
    """The mean of x lies in a gap."""
    data = complete()
    data = with_gaps(data.assign(x=data.x + 3 * (data.x > 0.55), z=data.x + data.w / 9), ["x"])
    model = fit("y ~ s(x) + s(z)", data)
    assert not model.get_prediction(data).summary_frame().extrapolated.any()
    with pytest.warns(nept_gam.NeptGamWarning, match="gap"):
        model.partial_effect("s(x)", {"x": [data.x.mean()]})


def test_the_value_for_missing_belongs_to_its_term(model, data):
    value, error = model.params["x[missing]"], model.bse["x[missing]"]
    table = model.partial_effect("s(x)", {"x": [np.nan, 0.5]})
    assert_allclose(table.iloc[0, :3], [np.nan, value, error])
    assert model.partial_effect("s(x)", {"x": [np.nan]}, derivative=1).estimate.isna().all()
    terms = model.predict(data, "terms")
    assert list(terms) == ["g", "day", "w", "s(x)", "s(z)"]
    without = model.predict(data.drop(columns="x"), exclude="s(x)")
    assert_allclose(without, model.predict(data) - terms["s(x)"])
    assert_allclose(model.importance().sd[terms.columns], terms.std(ddof=0), rtol=1e-6)
    assert list(model.sp.index) == ["s(x)", "s(z)"] == list(model.variance_components().index[:-1])


def test_contrasts_and_partial_dependence(model, data):
    found = model.partial_dependence("x", grid={"x": [0.3, np.nan]})
    assert_allclose(found.estimate, [model.predict(data.assign(x=x)).mean() for x in (0.3, np.nan)])
    row = data.dropna()[:1]
    change = model.contrast(row.assign(x=np.nan), row.assign(x=0.3))
    assert_allclose(change.estimate, np.diff(found.estimate))
    with unwarned():  # an input that both sides lack cancels
        lacking = model.contrast(row.assign(x=np.nan, z=np.nan), row.assign(x=0.3, z=np.nan))
    pd.testing.assert_frame_equal(lacking, change)


def test_summaries_plots_and_reports_show_it(model, data, tmp_path):
    text = str(model.summary())
    (line,) = (line for line in text.splitlines() if line.startswith("x[missing]"))
    assert line.split()[1:3] == ["s(x)", str(data.x.isna().sum())] and "dropped" not in text
    tables = model.plot_data()
    assert list(tables) == ["s(x)", "s(z)", "g", "day", "w"]
    for label, name in (("s(x)", "x"), ("g", "g")):
        expected = model.partial_effect(label, {name: [None]})
        assert tables[label][name].isna().tolist()[-2:] == [False, True]
        assert_allclose(
            tables[label].iloc[-1, 1:].astype(float), expected.iloc[0, 1:].astype(float)
        )
    (strip,) = model.plot("s(x)", residuals=True).axes[0].child_axes
    assert [label.get_text() for label in strip.get_xticklabels()] == ["missing"]
    assert_allclose(strip.lines[0].get_ydata(), model.params["x[missing]"])
    assert "Where x is missing, it is" in model.report(tmp_path / "report.html").read_text()


def test_a_series_keeps_its_rows_and_forecasts_across_gaps():
    data = with_gaps(complete(160), ["x"]).assign(t=range(160))
    data.loc[149, "x"] = np.nan
    model = fit("y ~ s(x, k=6)", data[:140], time="t", ar={1: 0.5})
    with unwarned():
        found = model.forecast(data[150:], history=data[140:150])["mean"]
        means = model.predict(data)
    assert_allclose(found, means[150:] + (data.y - means)[149] * 0.5 ** np.arange(1, 11))
