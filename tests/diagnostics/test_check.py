import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from matplotlib.figure import Figure

import nept_gam
from tests.diagnostics.planted import (
    AWKWARD,
    FAMILIES,
    FIRST_ADVICE,
    awkward,
    faulty,
    inputs,
    sound,
)

FAULTS = {
    "small k": ("basis size", "s(x)"),
    "small surface": ("basis size", "te(x, z)"),
    "small cycle": ("basis size", "fourier(t)"),
    "small k at one level": ("basis size", "s(x):h[True]"),
    "narrow network": ("network width", "nn(x, z)"),
    "overdispersed counts": ("overdispersion", ""),
    "overdispersed trials": ("overdispersion", ""),
    "zeros": ("excess zeros", ""),
    "spread": ("uneven variance", "z"),
    "heavy tails": ("distribution", ""),
    "serial rows": ("autocorrelation", ""),
    "serial dates": ("autocorrelation", "day"),
    "twin inputs": ("concurvity", "s(z)"),
    "outlier": ("influential rows", ""),
    "missed bend": ("calibration", ""),
}


def found(model):
    return [(problem.name, problem.term) for problem in model.check().problems]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    assert FAULTS[fault] in found(faulty(fault, 0))


@pytest.mark.filterwarnings("ignore:.*expects whole counts")
@pytest.mark.parametrize(("fault", "advice"), FIRST_ADVICE.items())
def test_a_cause_comes_before_its_symptoms(fault, advice):
    assert found(faulty(fault, 1))[0][0] == advice


@pytest.mark.parametrize("fault", ["serial trend", "serial trend in time"])
def test_correlated_errors_do_not_pass_for_a_small_basis(fault):
    assert "basis size" not in dict(found(faulty(fault, 0)))


@pytest.mark.filterwarnings("ignore:.*expects whole counts")
@pytest.mark.parametrize("kind", AWKWARD)
def test_a_right_model_of_awkward_data_raises_nothing(kind):
    assert not found(awkward(kind, 0, 1000))


def test_rows_sorted_by_the_response_are_no_series_but_a_steady_rise_in_time_is():
    rng = np.random.default_rng(0)
    d = inputs(300, rng).assign(y=lambda d: rng.normal(d.x), t=np.arange(300))
    assert not found(nept_gam.fit("y ~ x", d.sort_values("y")))
    d["y"] = rng.exponential(size=300).cumsum()
    assert found(nept_gam.fit("y ~ t", d))[0] == ("autocorrelation", "")


def test_weights_that_are_not_precisions_are_found():
    rng = np.random.default_rng(0)
    d = inputs(300, rng).assign(y=lambda d: rng.normal(d.x), w=lambda d: np.exp(4 * d.w))
    assert found(nept_gam.fit("y ~ x", d, weights="w"))[0] == ("uneven variance", "(weights)")


def test_quantile_residuals_of_a_linear_model_are_studentised():
    d = inputs(40, np.random.default_rng(0))
    expected = smf.ols("eta ~ x + z", d).fit().get_influence().resid_studentized_internal
    shown = nept_gam.fit("eta ~ x + z", d).check().residuals.quantile_residual.sort_index()
    np.testing.assert_allclose(shown, expected)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("term", ["s(x, by=h)", "wav(x, by=h)", "nn(x, by=h, width=32)"])
def test_curves_by_level_without_the_levels_means_are_told_to_add_them(term, family):
    rng = np.random.default_rng(0)
    d = inputs(400, rng).assign(h=lambda d: d.w > 0.5)
    d["y"] = FAMILIES[family](np.sin(6 * d.x.to_numpy()) + d.h.to_numpy(), rng)
    problems = found(nept_gam.fit(f"y ~ {term}", d, family=family))
    assert problems[0] == ("level means", "h")
    # With a log link the missing mean bends the curves too.
    assert family == "poisson" or "basis size" not in dict(problems)
    assert not found(nept_gam.fit(f"y ~ h + {term}", d, family=family))


def test_a_level_with_no_events_needs_no_larger_basis():
    rng = np.random.default_rng(0)
    d = inputs(400, rng).assign(h=lambda d: d.w > 0.5)
    d["y"] = rng.poisson(np.exp(np.sin(6 * d.x))) * d.h
    with pytest.warns(nept_gam.NeptGamWarning, match="separation"):
        model = nept_gam.fit("y ~ h + s(x, by=h)", d, family="poisson")
    assert found(model) == [("convergence", "")]


def test_a_narrow_network_depends_on_its_seed_and_a_wide_one_does_not():
    assert ("network seed", "nn(x, z)") in found(faulty("narrow network", 0))
    assert not found(sound("gaussian", 0, terms='nn(x, z, width=128, layers=1) + s(g, bs="re")'))


def test_sound_models_raise_almost_nothing():
    flags = [found(sound(family, seed)) for family in FAMILIES for seed in range(3)]
    assert sum(map(len, flags)) <= 1, flags


def test_trivial_departures_in_many_rows_are_not_flagged():
    rng = np.random.default_rng(0)
    d = inputs(300_000, rng)
    noise = rng.standard_t(20, len(d)) * (1 + 0.2 * d.z)
    d["y"] = d.eta + 0.1 * np.sin(60 * d.x) + noise + 0.04 * np.roll(noise, 1)
    check = nept_gam.fit("y ~ s(x, k=10) + s(z, k=10)", d).check()
    assert (check.table.p_value < 1e-3).sum() >= 2
    assert not check.problems
    d.loc[123_456, "y"] = 500
    assert "Row 123456 " in str(nept_gam.fit("y ~ s(x, k=10) + z", d).check())


def test_separation_is_a_problem():
    x = np.linspace(0, 1, 50)
    with pytest.warns(nept_gam.NeptGamWarning, match="separation"):
        model = nept_gam.fit("y ~ x", {"x": x, "y": x > 0.5}, family="binomial")
    problem = model.check().problems[0]
    assert problem.name == "convergence" and "separation" in problem.message
    assert problem.remedy.startswith("Simplify")


def test_influence_equals_leaving_the_row_out():
    rng = np.random.default_rng(0)
    d = inputs(50, rng).assign(y=rng.standard_normal(50)).rename(lambda row: f"r{row}")
    model = nept_gam.fit("y ~ x + z", d)
    label, row = next(model.check().influence.iterrows())
    without = nept_gam.fit("y ~ x + z", d.drop(label)).predict(d.loc[[label]]).item()
    own = model.get_prediction().summary_frame().loc[label]
    assert row["shift"] == pytest.approx(abs(own["mean"] - without) / own["mean_se"])


def test_row_order_and_units_change_only_the_autocorrelation():
    rng = np.random.default_rng(0)
    d = inputs(300, rng).assign(y=lambda d: rng.poisson(np.exp(d.eta)))
    tables = [
        nept_gam.fit("y ~ s(x) + s(z)", each, family="poisson").check().table.set_index("check")
        for each in (d, d[::-1].assign(x=d.x * 1e6), d.sample(frac=1, random_state=0))
    ]
    for table in tables[1:]:
        values = (each.value.drop("autocorrelation") for each in (table, tables[0]))
        np.testing.assert_allclose(*values, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_weights_that_count_rows_are_no_fault(family):
    rng = np.random.default_rng(0)
    d = inputs(2000, rng).assign(n=rng.integers(1, 4, 2000))
    d["y"] = FAMILIES[family](d.eta, rng)
    assert not found(nept_gam.fit("y ~ s(x) + z", d, family=family, weights="n"))


@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@pytest.mark.parametrize(
    ("formula", "count", "family"),
    [
        ("line ~ s(x)", 100, "gaussian"),
        ("zero ~ s(x)", 100, "gaussian"),
        ("zero ~ s(x)", 100, "poisson"),
        ("zero ~ x", 100, "binomial"),
        ("y ~ 1", 2, "gaussian"),
        ("y ~ s(x) + s(z) + s(w)", 12, "gaussian"),
        ("y ~ s(x) + s(zero) + poly(z, 2) - 1", 100, "gaussian"),
        ("y ~ nn(x, width=16, sp=0, by=z)", 100, "gaussian"),
    ],
)
def test_awkward_fits_get_a_finite_check(formula, count, family):
    rng = np.random.default_rng(0)
    d = inputs(count, rng).assign(y=rng.standard_normal(count), zero=0, line=lambda d: 2 * d.x)
    model = nept_gam.fit(formula, d, family=family)
    check = model.check()
    assert np.isfinite(check.table.value).all()
    assert {problem.name for problem in check.problems} <= {"convergence", "influential rows"}
    assert np.isfinite(model.concurvity()).all(axis=None)
    assert len(check.plot(Figure().subplots(4)).axes) == 4


def test_the_text_gives_each_problem_its_remedy():
    check = faulty("small k", 0).check()
    text = " ".join(str(check).split())
    assert check.table.flagged.sum() == len(check.problems) > 0
    assert all(p.message in text and p.remedy in text for p in check.problems)


def test_plots_draw_the_tables():
    check = sound("binomial", 0, 2000).check()
    figure = check.plot()
    pyplot.close(figure)
    calibration, qq = figure.axes[0].lines[-1], figure.axes[1].lines[-1]
    np.testing.assert_array_equal(calibration.get_ydata(), check.calibration.observed)
    np.testing.assert_array_equal(qq.get_ydata(), check.qq.observed)
    assert check.qq.observed.between(check.qq.lower, check.qq.upper).mean() > 0.8
    ax = Figure().subplots()
    assert check.plot(ax=ax) is ax.figure and ax.get_title("left") == "Calibration"
    with pytest.raises(nept_gam.ArgumentError, match="Axes"):
        check.plot(ax=pd.Series([1]))


@pytest.mark.parametrize("seed", range(4))
def test_one_gross_outlier_comes_before_the_spread_that_it_distorts(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.random(120), rng.normal(size=120)
    y = np.sin(6 * x) + rng.normal(0, 0.3, 120) + 15 * (np.arange(120) == 5)
    data = {"x": x, "z": z, "g": rng.choice([*"abcd"], 120), "y": y}
    assert nept_gam.fit("y ~ s(x) + z + g", data).check().problems[0].name == "influential rows"
