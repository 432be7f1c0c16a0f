"""dlag() against dense algebra and a known surface, and through every interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter

import nept_gam
from nept_gam import ArgumentError, FormulaError, NeptGamWarning
from nept_gam.data import windows

LABEL, LAGS = "dlag(x)", np.arange(9)


def surface(x):
    """A quick effect of high values, and a late one of low values."""
    high, low = np.maximum(x, 0) ** 2, np.maximum(-x, 0) ** 2
    return 0.3 * np.outer(high, 0.5**LAGS) + 0.1 * np.outer(low, np.exp(-((LAGS - 4) ** 2) / 6))


def table(count=600, seed=0):
    rng = np.random.default_rng(seed)
    x = lfilter([0.8], [1, -0.6], rng.normal(size=count))
    mean = sum(np.roll(column, lag) for lag, column in enumerate(surface(x).T))
    data = pd.DataFrame({"t": np.arange(count), "x": x, "z": rng.uniform(1, 2, count)})
    data["g"] = rng.choice(["a", "b"], count)
    return data.assign(y=mean + rng.normal(0, 0.3, count), n=rng.poisson(np.exp(1 + mean / 2)))


@pytest.fixture(scope="module")
def model():
    return nept_gam.fit("y ~ dlag(x, lags=8, ref=0)", table(), time="t")


def test_two_lines_are_least_squares_on_sums_over_the_lags():
    data = table()
    formula = 'y ~ dlag(x, lags=c(2, 5), bs="lin", spacing="even", ref=1)'
    found = nept_gam.fit(formula, data, time="t").lag_effects(LABEL, 2.0).by_lag
    lags = np.arange(2, 6)
    lines = np.vander(lags, 2)
    X = np.column_stack([np.ones(595), np.array([data.x.shift(n)[5:] for n in lags]).T @ lines])
    beta, squares = np.linalg.lstsq(X, data.y[5:])[:2]
    covariance = squares / 592 * np.linalg.inv(X.T @ X)[1:, 1:]
    assert found.lag.tolist() == lags.tolist()
    assert_allclose(found.estimate, lines @ beta[1:])
    assert_allclose(found.se, np.sqrt(np.diag(lines @ covariance @ lines.T)))


def test_the_default_finds_the_surface_and_its_bands_cover():
    at, misses = np.linspace(-2, 2, 8), []
    for seed in range(8):
        fit = nept_gam.fit("y ~ dlag(x, lags=8)", table(seed=seed), time="t")
        found = fit.lag_effects(LABEL, at, ref=0).by_lag
        errors = found.estimate - surface(at).ravel()
        assert np.std(errors) < surface(at).std() / 4
        misses.append(abs(errors) > 1.96 * found.se)
    assert np.mean(misses) < 0.08


def test_the_tables_add_up_to_the_term(model):
    data = table()
    term, past = model.predict(type="terms")[LABEL], data.x[92:101][::-1]
    effects = model.lag_effects(LABEL, past)
    assert np.trace(effects.by_lag.estimate.to_numpy().reshape(9, 9)) == pytest.approx(term[100])
    total = effects.up_to_lag.query("lag == 8").drop(columns="lag").reset_index(drop=True)
    assert_frame_equal(model.partial_effect(LABEL, {"x": past.to_numpy()}), total)
    assert_frame_equal(model.partial_effect(LABEL), effects.cumulative)
    assert_allclose(model.partial_effect(LABEL, data).estimate, term)
    summed = effects.surface.groupby("x").estimate.sum()
    assert_allclose(summed, model.partial_effect(LABEL, {"x": summed.index}).estimate, atol=1e-12)


def test_the_reference_changes_no_fit(model):
    other = nept_gam.fit("y ~ dlag(x, lags=8, ref=1.5)", table(), time="t")
    assert_allclose(other.predict(), model.predict(), atol=1e-6)
    expected = model.lag_effects(LABEL, ref=1.5)
    assert_frame_equal(other.partial_effect(LABEL), expected.cumulative, atol=1e-6)
    lowest = model.lag_effects(LABEL, ref="min")
    assert abs(lowest.ref) < 0.4 and lowest.cumulative.estimate.min() > -1e-5
    assert model.lag_effects(LABEL, ref="max").ref > 2


def test_ratios_are_the_exponentials():
    counts = nept_gam.fit("n ~ dlag(x, lags=8, k=5)", table(), time="t", family="poisson")
    link, ratio = (counts.lag_effects(LABEL, type=each).by_lag for each in ("link", "ratio"))
    figures = ["estimate", "lower", "upper"]
    assert_frame_equal(ratio[figures], np.exp(link[figures]))


def test_the_order_of_the_rows_does_not_matter(model):
    shuffled = table().sample(frac=1, random_state=0)
    other = nept_gam.fit(model.formula, shuffled, time="t")
    assert_allclose(other.predict().sort_index(), model.predict(), atol=1e-6)


def test_plots_and_the_report_show_the_tables(model, tmp_path):
    effects = model.lag_effects(LABEL, [-2, 2])
    total, _, lags = effects.plot().axes[:3]
    assert_allclose(total.lines[0].get_ydata(), effects.cumulative.estimate)
    assert_allclose(lags.lines[1].get_xydata(), effects.by_lag[9:][["lag", "estimate"]])
    assert list(model.plot_data()) == [LABEL]
    model.save(tmp_path / "model.gam")
    loaded = nept_gam.load(tmp_path / "model.gam")
    assert_frame_equal(
        loaded.lag_effects(LABEL, [-2, 2]).surface, effects.surface, check_exact=True
    )
    assert loaded.predict(table()).equals(model.predict(table()))
    text = loaded.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(part in text for part in ("summed over the lags", ": surface", ": by lag"))


FITS = [
    ("y ~ g + dlag(x, lags=8, k=4, by=g) + s(z, k=4)", {"select": True}),
    ("y ~ dlag(x, lags=8, k=4, by=z) + s(x, k=4)", {"ar": 1}),
    ("n ~ dlag(x, lags=8, k=4) + dlag(n, lags=c(1, 2), k=3)", {"family": "negative_binomial"}),
    ("y ~ dlag(x, lags=8, k=4)", {"scale_formula": "~ dlag(z, lags=3, k=3)", "weights": "z"}),
    ("y ~ dlag(x, lags=8, k=4) + dlag(z > 1.5, lags=2)", {"missing": "model"}),
]


@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@pytest.mark.parametrize(("formula", "options"), FITS)
def test_a_long_table_that_is_never_copied_gives_the_same(formula, options, monkeypatch, tmp_path):
    data = table().drop(index=200)

    def results():
        fit = nept_gam.fit(formula, data[:500], time="t", **options)
        fit.save(tmp_path / "model.gam")
        frames = fit.get_prediction(data).summary_frame(), fit.forecast(data[500:501])
        curves = fit.lag_effects(fit.edf.index[0]).by_lag, *fit.plot_data().values()
        return [*frames, *curves, fit.summary().smooth, fit.concurvity()], fit

    held = results()[0]
    monkeypatch.setattr(windows, "_MOST_HELD", 1000)
    found, fit = results()
    for ours, theirs in zip(found, held, strict=True):
        assert_frame_equal(ours, theirs, atol=1e-6, rtol=1e-4)
    assert len(fit.check().table)
    if not options.get("missing"):
        assert any(isinstance(each, windows.Windows) for each in fit._training.columns.values())


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("most_held", [1000, 1 << 22])
def test_on_the_gpu(most_held, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_HELD", most_held)
    formula, data = "n ~ dlag(x, lags=8, k=4) + s(ewm(z, halflife=2), k=4)", table(200)
    cpu, gpu = (
        nept_gam.fit(formula, data, time="t", family="poisson", device=device)
        for device in ("cpu", "cuda")
    )
    assert gpu.fit_info["device"] == "cuda"
    assert_allclose(gpu.predict(), cpu.predict(), 1e-6)


def test_beyond_the_data_it_goes_on_straight_and_says_so(model):
    with pytest.warns(NeptGamWarning, match=r"dlag\(x, lags=8\)' is outside -\d"):
        far = model.partial_effect(LABEL, {"x": [5.0, 6, 7]}).estimate
    assert np.diff(far, 2) == pytest.approx(0, abs=1e-9)
    with pytest.warns(NeptGamWarning, match="at lies outside"):
        model.lag_effects(LABEL, 7)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("dlag(x)", "Give the last lag"),
        ("dlag(x, lags=0)", r"s\(lag\(x, 0\)\)"),
        ("dlag(x, lags=c(-1, 3))", "would read the future"),
        ("dlag(x, lags=5000)", "limit of 1,000"),
        ("dlag(x, z, lags=3)", "one numeric input"),
        ("te(dlag(x, lags=3), z)", "a term of its own"),
        ("dlag(0 * x, lags=3)", "numbers that vary"),
        ('dlag(x, lags=3, bs="tp")', "no basis bs='tp'"),
        ('dlag(x, lags=3, bs="lin", k=5)', "straight line"),
        ("dlag(x, lags=3, pc=1)", "ref="),
        ("dlag(x, lags=3, k=500)", "limit of 50"),
        ('dlag(x, lags=3, spacing="logs")', "Did you mean 'log'"),
        ('dlag(x, lags=3, ref="min")', "ref must be"),
        ("dlag(x, lags=3, lag_knots=c(0, 1, 9))", "lags from 0 to 3"),
        ('dlag(x, lags=3, extrapolate="constant")', "pmin"),
    ],
)
def test_refused_terms(term, message):
    with pytest.raises(FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", table(50), time="t")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": "Intercept"}, "no dlag"),
        ({"at": []}, "at must be"),
        ({"at": "hot"}, "at must be"),
        ({"at": [[1.0]]}, "at must be"),
        ({"ref": np.nan}, "ref must be"),
        ({"ref": "lowest"}, "min"),
        ({"type": "ratio"}, "log or logit"),
        ({"alpha": 2}, "alpha"),
    ],
)
def test_refused_arguments(model, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        model.lag_effects(**{"label": LABEL} | arguments)
