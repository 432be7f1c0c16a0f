"""The plots draw the tables."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.errors import DataError
from nept_gam.output.interaction_section import interaction_section
from tests.explaining.tables import fitted, table

PAIRS = "y ~ x * z * g + s(w, by=b) + b"


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_heat_map_holds_each_pair_twice():
    model, ax = fitted(PAIRS), Figure().gca()
    model.plot_interactions(ax=ax)
    cells, order = ax.collections[0].get_array().reshape(5, 5), names(ax)
    for first, second, strength in model.interactions().to_numpy():
        j, k = order.index(first), order.index(second)
        assert cells[j, k] == cells[k, j] == strength
    assert cells.count() == 8


def test_the_bars_of_variables():
    model, ax = fitted(PAIRS), Figure().gca()
    model.plot_importance(by="variable", ax=ax)
    assert_allclose([bar.get_width() for bar in ax.patches], model.importance("variable").sd)
    assert ax.get_title("left") == "Importance of variables"


def test_the_waterfall_runs_from_the_baseline_to_the_prediction():
    model, ax = fitted("y ~ s(x, by=g) + g + I(x * z)", True), Figure().gca()
    new = {"x": [np.nan], "g": ["b"], "z": [1.5]}
    model.plot_explanation(new, ax=ax)
    assert {*names(ax)} == {"baseline", "x is missing", "g = b", "z = 1.5", "prediction"}
    assert ax.patches[0].get_x() == pytest.approx(model.explain(new).baseline[0])
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(
        model.predict(new)[0]
    )
    with pytest.raises(DataError, match="nothing to plot"):
        model.plot_explanation(table()[:0], ax=ax)


def test_many_rows_are_dots_in_a_panel_for_each_predictor():
    model = fitted(("k ~ x * z + offset(log(e))", "~ w"), family="zero_inflated_poisson")
    axes, new = Figure().subplots(2), table()[:30]
    model.plot_explanation(new, ax=axes)
    for ax, outcome in zip(axes, ["count", "zero"], strict=True):
        dots = np.vstack([each.get_offsets() for each in ax.collections])
        for place, name in enumerate(names(ax)):
            assert_allclose(dots[dots[:, 1].round() == place, 0], model.explain(new)[outcome][name])


def test_the_report_shows_pairs_where_there_are_any_and_names_as_typed():
    assert not interaction_section(fitted("y ~ 0 + g + x")).paragraphs
    model = nept_gam.fit(r"y ~ `$a^$` * z", table().rename(columns={"x": "$a^$"}))
    section = interaction_section(model)
    assert section.tables[0].rows[0][:2] == ("$a^$", "z") and len(section.pictures) == 2
    model.plot_explanation(table().assign(**{"$a^$": 0.5})[:1], ax=(ax := Figure().gca()))
    ax.figure.draw_without_rendering()
