"""The tables of calibration and lift, the Lorenz curve, their plots and the report's section."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.calibration import calibration_curve

import nept_gam
from tests.scores.tables import MODELS, TEST, TRAIN, model, table


def test_equal_bins_are_scikit_learns():
    chances = model("binary").predict(TEST)
    found = model("binary").calibration(TEST, 8, freq_weights=1)
    expected = calibration_curve(TEST.event, chances, n_bins=8, strategy="quantile")
    np.testing.assert_allclose([found.observed, found.predicted], expected)
    assert found["count"].tolist() == [30] * 8


def test_bins_follow_the_rate_and_hold_equal_exposures():
    rows = TEST.assign(mean=model("poisson").predict(TEST))
    rows = rows.iloc[np.argsort(rows["mean"] / rows.e)]
    totals = rows.groupby((rows.e.cumsum() - rows.e / 2) // (rows.e.sum() / 5))[
        ["e", "mean", "claims"]
    ].sum()
    found, overall = model("poisson").lift(TEST, 5), rows.claims.sum() / rows.e.sum()
    np.testing.assert_allclose(found.weight, totals.e)
    np.testing.assert_allclose(found.predicted, totals["mean"] / totals.e)
    np.testing.assert_allclose(found.lift, totals.claims / totals.e / overall)
    top = totals[-2:].sum()
    np.testing.assert_allclose(found.cumulative_lift[[0, 3]], [1, top.claims / top.e / overall])


@pytest.mark.parametrize("count", [240, 3000])
def test_the_lorenz_curve_encloses_half_the_gini_index(count):
    test = table(count, 2)
    curve = model("poisson").lorenz(test)
    area = np.trapezoid(curve.observed_share, curve.weight_share)
    assert 1 - 2 * area == pytest.approx(model("poisson").score(test)["gini"], abs=1e-4)
    assert len(curve) == min(count + 1, 1001) and curve.iloc[-1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "name", ["scale_formula", "poisson", "survey", "trials", "ordinal", "quantile", "cox"]
)
def test_a_model_that_is_right_stays_within_the_range_of_chance_in_95_percent_of_bins(name):
    (formula, options), test = MODELS[name], table(12_000, 3)
    if name == "quantile":  # its spread must not follow the weights
        test["y"] = 2 * test.x + np.random.default_rng(0).normal(size=len(test))
    if name == "ordinal":
        test["grade"] = np.digitize(
            2 * test.x + np.random.default_rng(0).logistic(size=len(test)), [0, 2]
        )
    found = nept_gam.fit(formula, test, **options).calibration(test, 200, freq_weights=1)
    assert 0.9 < found.observed.between(found.lower, found.upper).mean() < 0.99


def test_a_censored_row_stands_at_its_expected_value():
    fitted = model("censored_normal")
    found, rows = fitted.calibration(TEST, 1), fitted.parameters(TEST)
    z = (np.log(TEST.time) - rows["mean"]) / rows.sd
    later = rows["mean"] + rows.sd * stats.norm.pdf(z) / stats.norm.sf(z)
    assert found.observed[0] == pytest.approx(np.log(TEST.time).where(TEST.died, later).mean())


def test_classes_have_their_rows_in_turn():
    found, chances = model("multinomial").calibration(TEST, 1), model("multinomial").predict(TEST)
    assert found.outcome.tolist() == [0, 1, 2]
    np.testing.assert_allclose(found.predicted, TEST.w @ chances / TEST.w.sum())
    np.testing.assert_allclose(found.observed, TEST.w.groupby(TEST.grade).sum() / TEST.w.sum())


@pytest.mark.parametrize("name", ["poisson", "multinomial"])
def test_plots_draw_their_tables(name):
    fitted, pairs = (
        model(name),
        {"lift": ("bin", "observed"), "calibration": ("predicted", "observed")},
    )
    pairs |= {"lorenz": ("weight_share", "observed_share")}
    for kind, (x, y) in pairs.items():
        ax, found = Figure().gca(), getattr(fitted, kind)(TEST)
        assert getattr(fitted, f"plot_{kind}")(TEST, ax=ax) is ax.figure
        if "outcome" in found:
            found, y = found[found.outcome == 1], "lift" if kind == "lift" else y
        assert any(np.array_equal(line.get_xydata(), found[[x, y]]) for line in ax.lines)


def test_the_report_gets_a_section_on_a_test_table(tmp_path):
    nept_gam.fit("claims ~ 1 + offset(log(e))", TRAIN, family="poisson").save(tmp_path / "a.gam")
    fitted = nept_gam.load(tmp_path / "a.gam")
    text = fitted.report(tmp_path / "a.html", test=TEST).read_text(encoding="utf-8")
    assert "Held-out evidence" in text and f"{fitted.score(TEST)['crps']:#.4g}" in text
    assert text.count("data:image/png") == 3
    assert "Held-out" not in fitted.report(tmp_path / "b.html").read_text(encoding="utf-8")
