"""Panels and their sentences say what the model's numbers say."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import nept_gam
from nept_gam.families import Gamma
from nept_gam.output import sentences, style
from nept_gam.output.term_views import views
from nept_gam.output.views import Options
from tests.output.models import reloaded


@cache
def rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((500, 3)), columns=["x", "idle", "w"]).assign(
        flag=rng.integers(2, size=500),
        dose=rng.choice([1, 2, 5, 10], 500),
        year=rng.uniform(2010, 2020, 500),
        skewed=rng.lognormal(0, 2, 500),
        g=rng.choice(list("abc"), 500),
        exposure=rng.uniform(100, 1000, 500),
    )
    mean = data.x + 0.5 * data.flag + 0.1 * (data.year - 2010) + 2 * data.x * (data.g == "c")
    data["y"] = rng.normal(mean + 0.02 * data.skewed, 0.3)
    data["positive"] = rng.gamma(20, (1 + data.x) / 20)
    data["n"] = rng.poisson(data.exposure * np.exp(4 * data.x * (1 - data.x) - 2))
    return data


def captions(model):
    effects = model.summary().smooth
    found = views(model, None, Options())
    return {view.title: sentences.describe(view, model._fitted, effects) for view in found}


def drawn(model, term, **options):
    return model.plot(term, ax=Figure().subplots(), **options).axes[0]


def test_few_values_are_points_also_in_a_saved_model(tmp_path):
    model = nept_gam.fit("y ~ flag + s(dose, k=3) + x", rows())
    for each in (model, reloaded(model, tmp_path)):
        tables = each.plot_data()
        assert tables["s(dose)"].dose.tolist() == [1, 2, 5, 10]
        np.testing.assert_allclose(tables["flag"].estimate, [0, model.params["flag"]], atol=1e-12)
    assert drawn(model, "flag").lines[0].get_linestyle() == "None"


@pytest.mark.parametrize("terms", ["te(flag, x)", "x:flag"])
def test_a_number_beside_a_flag_gets_two_curves(terms):
    ax = drawn(nept_gam.fit(f"y ~ {terms}", rows()), terms)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1"]


@pytest.mark.parametrize("terms", ["skewed", "skewed:g"])
def test_a_line_in_a_skewed_input_has_a_plain_axis(terms):
    assert drawn(nept_gam.fit(f"y ~ x + {terms}", rows()), terms).get_xscale() == "linear"


def test_the_band_of_a_line_in_a_year_is_that_of_its_rise():
    model = nept_gam.fit("y ~ x + year", rows())
    last = model.plot_data()["year"].iloc[-1]
    expected = model.conf_int().loc["year"] * np.ptp(rows().year)
    np.testing.assert_allclose([last.lower, last.upper], expected)
    line, dots = drawn(model, "year", residuals=True).lines[:2]
    assert np.mean(dots.get_ydata() - np.interp(dots.get_xdata(), *line.get_data())) == (
        pytest.approx(0, abs=1e-9)
    )


def test_on_the_response_scale_a_square_follows_its_input_and_residuals_are_rates():
    model = nept_gam.fit("n ~ x + I(x^2) + offset(log(exposure))", rows(), family="poisson")
    table = model.plot_data("x", type="response")["x"]
    np.testing.assert_allclose(table.estimate, model.predict(table.assign(exposure=1)))
    dots = drawn(model, "x", type="response", residuals=True).lines[1].get_ydata()
    np.testing.assert_allclose(np.sort(dots), np.sort(rows().n / rows().exposure))


def test_on_the_response_scale_a_level_has_its_whole_curve():
    model = nept_gam.fit("y ~ g + s(x) + s(x, by=g)", rows())
    table = model.plot_data("s(x):g", type="response")["s(x):g"].reset_index()
    np.testing.assert_allclose(table.estimate, model.predict(table))
    assert "For g = c, the departure from the common term rises" in captions(model)["s(x):g"]


def test_sentences_say_what_could_be_chance_and_what_is_shared():
    model = nept_gam.fit("y ~ s(year) + idle + x * g + s(w, by=flag)", rows())
    text = captions(model)
    assert "could be chance" in text["idle"] and "chance" not in text["s(year)"]
    shown = float(re.search(r"p = ([\d.]+)\)", text["idle"])[1])
    assert shown == pytest.approx(model.summary().parametric.p_value["idle"], 0.01)
    assert "together with x:g" in text["x"] and "together" not in text["idle"]
    assert text["s(w):flag"].startswith("The effect of each unit of flag")


@pytest.mark.parametrize(("link", "course"), [("inverse", "falls"), ("log", "rises")])
def test_a_sentence_says_if_the_link_turns_the_effect_round(link, course):
    text = captions(nept_gam.fit("positive ~ x", rows(), family=Gamma(link=link)))["x"]
    assert course in text and ("means a lower mean" in text) == (link == "inverse")


def test_a_sentence_keeps_to_the_data_beside_an_outlier():
    data = rows().assign(x=np.r_[9999, rows().x[1:]])
    data["y"] = np.sin(6 * data.x.clip(0, 1)) + data.idle
    text = captions(nept_gam.fit("y ~ s(x)", data))["s(x)"]
    places = [float(each) for each in re.findall(r"at x = ([\d.]+\d)", text)]
    np.testing.assert_allclose(places, [np.pi / 4, np.pi / 12], atol=0.05)


def test_a_term_that_is_shrunk_away_is_called_flat_and_drawn_so():
    model = nept_gam.fit("y ~ s(x) + nn(idle, w, width=16, sp=1e12)", rows())
    assert captions(model)["nn(idle, w)"].startswith("The effect is flat")
    surface = drawn(model, "nn(idle, w)").collections[0]
    assert np.ptp(surface.levels) > 100 * (surface.zmax - surface.zmin)


def test_a_long_name_breaks_after_its_punctuation():
    assert style.plain("s(average_daily_temperature_celsius):region", 40)[0].endswith(":\nregion")
