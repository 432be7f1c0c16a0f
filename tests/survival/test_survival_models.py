"""Models of Surv() as a user meets them."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import ArgumentError, DataError, FormulaError
from nept_gam.api import weighting
from nept_gam.storage import write_model
from tests.survival.simulated import log_hazard, subjects

DATA, NEW, TIMES = subjects(400), subjects(4, seed=1), [0.3, 0.8]
TERMS = "s(x, k=8) + z"
COX, NORMAL = f"Surv(time, event) ~ {TERMS}", f"Surv(log(time), event) ~ {TERMS}"
INTERVALS = f'Surv(low, high, type="interval2") ~ {TERMS}'


def cox(formula=COX, data=DATA, **options):
    return nept_gam.fit(formula, data, family="cox", **options)


def normal(formula=NORMAL, data=DATA, **options):
    return nept_gam.fit(formula, data, family="censored_normal", **options)


def assert_alike(a, b, share=0.01):
    assert a.converged and b.converged and np.abs((a.params - b.params) / b.bse).max() < share
    assert_allclose(a.bse, b.bse, rtol=2 * share)


@pytest.fixture(scope="module", params=["cox", "normal"])
def model(request):
    return cox(f"{COX} + strata(u > 0.5)") if request.param == "cox" else normal([NORMAL, "~ z"])


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("event", "column"),
    [
        ("e", DATA.event == 1),
        ("e", DATA.event + 1),
        ("e", DATA.event.map({0: "alive", 1: "dead"})),
        ("e", pd.Categorical.from_codes(DATA.event, ["well", "ill"])),
        ("e == 2", 2 * DATA.event + (DATA.u > 0.5) * (1 - DATA.event)),
        ("event=e", DATA.event.astype("Int8")),
    ],
)
def test_events_as_users_code_them(event, column):
    ours = cox(f"survival::Surv(time, {event}) ~ z", DATA.assign(e=column))
    assert_allclose(ours.params, cox("Surv(time, event) ~ z").params)
    assert f"Events{DATA.event.sum()}(e" in ours.summary().as_text().replace(" ", "")


def test_mgcvs_spelling():
    theirs = nept_gam.fit("cbind(stop, g) ~ z", DATA, family="cox.ph()", weights="event")
    ours = nept_gam.fit("Surv(stop, event) ~ z + strata(g)", DATA, family="cox(ties='breslow')")
    assert theirs.llf == ours.llf != cox(ours.formula).llf
    with pytest.raises(ArgumentError, match="must name a column"):
        nept_gam.fit("time ~ z", DATA, family="cox.ph", weights=DATA.event)


@pytest.mark.parametrize("fit", [cox, normal])
def test_durations_and_other_units(fit):
    plain = fit()
    for unit in (pd.Timedelta(days=365), 1e9, 1e-9):
        other = fit(data=DATA.assign(time=DATA.time * unit))
        found = other.survival(NEW, [unit * each for each in TIMES])
        assert_allclose(found, plain.survival(NEW, TIMES), atol=2e-4)
    entry = pd.Timestamp("2020-01-01")
    dates = DATA.assign(entry=entry, end=entry + pd.to_timedelta(DATA.time, "D"))
    timed = fit(plain.formula.replace("time", "end - entry"), dates)
    assert timed.survival(NEW, "12 hours").columns[0] == pd.Timedelta(hours=12)
    assert "(hours)" in timed.plot_survival(NEW).axes[0].get_xlabel()
    with pytest.raises(ArgumentError, match="durations"):
        timed.survival(NEW, 0.5)


def test_a_cox_model_predicts_the_relative_hazard():
    model = cox(f"{COX} + C(w) + offset(u)")
    assert list(model.params.index[:3]) == ["z", "C(w)[T.2]", "C(w)[T.3]"]
    assert_allclose(
        np.log(model.predict(NEW)), model.predict(NEW, "lpmatrix") @ model.params + NEW.u
    )
    baseline = model.baseline_hazard().iloc[100]
    expected = np.exp(-baseline.cumulative_hazard * model.parameters(NEW).relative_hazard)
    assert_allclose(model.survival(NEW, baseline.time).iloc[:, 0], expected)
    assert "obs_ci_lower" not in model.get_prediction(NEW).summary_frame()
    with pytest.warns(nept_gam.NeptGamWarning, match="beyond the longest follow-up"):
        model.survival(NEW, 99)


def test_with_no_terms_the_hazard_is_nelson_and_aalens(tmp_path):
    cox("Surv(time, event) ~ strata(w)").save(tmp_path / "model.zip")
    model, own = nept_gam.load(tmp_path / "model.zip"), DATA[DATA.w == 2].sort_values("time")
    jumps = (own.event / np.arange(len(own), 0, -1))[own.time <= 0.8]
    band = model.survival_bands({"w": [2]}, 0.8).iloc[0]
    assert band.survival == pytest.approx(np.exp(-jumps.sum()))
    assert band.se == pytest.approx(band.survival * np.sqrt(jumps @ jumps))
    assert model.aic == -2 * model.llf and "Intercept" not in model.summary().as_text()


def test_an_input_far_from_zero_changes_no_curve():
    far, near = cox(data=DATA.assign(z=DATA.z + 5000)), cox()
    found = far.survival_bands(NEW.assign(z=NEW.z + 5000), TIMES)
    assert_allclose(found, near.survival_bands(NEW, TIMES), atol=1e-4)
    assert_allclose(far.check().table.value, near.check().table.value, atol=0.01)


def test_curves_quantiles_and_draws_agree(model):
    to_time = np.exp if model.family.name == "censored_normal" else np.asarray
    chances, draws = model.survival(NEW, TIMES), to_time(model.simulate(NEW, 4000))
    assert_allclose([np.mean(draws > t, axis=1) for t in TIMES], chances.T, atol=0.03)
    assert_allclose(model.cdf(NEW.assign(time=0.8)), 1 - chances[0.8])
    times = to_time(model.quantile(NEW, 0.3)[0.3])
    after, before = (np.diag(model.survival(NEW, times * f)) for f in (1 + 1e-9, 1 - 1e-9))
    assert (after <= 0.7).all() and (before > 0.7).all()
    bands = model.survival_bands(NEW, [0, *TIMES])
    assert (bands.lower <= bands.survival).all() and (bands.survival <= bands.upper).all()
    assert bands.iloc[0].tolist() == [0, 1, 0, 1, 1] and bands.index.tolist()[:4] == [0, 0, 0, 1]
    assert abs(model.residuals("martingale").mean()) < 0.03


def test_incomplete_and_empty_new_rows(model):
    gaps = NEW.assign(z=NEW.z.where(NEW.index != 1))
    for answer in (model.survival(gaps, TIMES), model.quantile(gaps, 0.3), model.simulate(gaps)):
        assert answer.isna().any(axis=1).tolist() == [False, True, False, False]
    assert model.survival(NEW[:0], TIMES).shape == (0, 2)
    assert model.survival_bands(NEW[:0], TIMES).empty


def test_saving_and_reports(model, tmp_path):
    model.save(tmp_path / "model.zip")
    loaded = nept_gam.load(tmp_path / "model.zip")
    for other in (loaded, pickle.loads(pickle.dumps(loaded)), pickle.loads(pickle.dumps(model))):
        assert other.survival_bands(NEW, TIMES).equals(model.survival_bands(NEW, TIMES))
        assert other.summary().as_text() == model.summary().as_text()
    line = loaded.plot_survival(NEW, TIMES).axes[0].lines[1]
    assert_allclose(line.get_ydata(), model.survival(NEW, TIMES).iloc[1])
    legend = model.plot_survival(NEW[:2].assign(x=0.5, u=0.2, z=[1, 2.5])).axes[0].get_legend()
    assert [each.get_text() for each in (legend.get_title(), *legend.texts)] == ["z", "1", "2.5"]
    page = model.report(tmp_path / "report.html").read_text()
    assert "Concordance" in page and "Each curve is that of one fitted row" in page


def test_a_damaged_baseline_is_refused(tmp_path):
    saved = cox()._saved()
    family, slopes = saved.fitted.family, saved.hazard_slopes
    short = replace(family, baseline=replace(family.baseline, times=family.baseline.times[:-1]))
    for damaged in (
        replace(saved, fitted=replace(saved.fitted, family=short)),
        replace(saved, hazard_slopes=replace(slopes, firsts=slopes.firsts + 1)),
        replace(saved, survival=None),
    ):
        write_model(damaged, tmp_path / "model.zip")
        with pytest.raises(DataError, match="damaged"):
            nept_gam.load(tmp_path / "model.zip")


@pytest.mark.parametrize("fit", [cox, normal])
def test_repeats_are_rows_written_out(fit, monkeypatch):
    formula = 'Surv(stop, event) ~ s(x, bs="ps", k=8, sp=1) + z'
    written = fit(formula, DATA.loc[DATA.index.repeat(DATA.w)])
    monkeypatch.setattr(weighting, "_WRITTEN_OUT", 0)
    counted = fit(formula, freq_weights="w")
    assert_alike(counted, written)
    assert_allclose([counted.llf, counted.concordance], [written.llf, written.concordance], 1e-5)


def test_spells_are_the_follow_up_that_they_split():
    early = DATA.assign(
        begin=0.0, time=DATA.time.clip(upper=0.5), event=DATA.event * (DATA.time <= 0.5)
    )
    spells = pd.concat([early, DATA[DATA.time > 0.5].assign(begin=0.5)])
    split, whole = cox("Surv(begin, time, event) ~ x + z", spells), cox("Surv(time, event) ~ x + z")
    assert_alike(split, whole, 1e-6)
    assert split.concordance == pytest.approx(whole.concordance)


@pytest.mark.parametrize("fit", [cox, normal])
@pytest.mark.parametrize("terms", ["wav(x) + gp(z, k=40)", "nn(x, z, width=64) + (u | g)"])
def test_every_effect_finds_the_hazard(fit, terms):
    data = subjects(1200)
    model = fit(f"Surv({'time, event' if fit is cox else 'y, seen'}) ~ {terms}", data)
    eta = model.predict(type="link") if fit is cox else -model.predict()
    assert model.converged and np.std(eta - log_hazard(data)) < 0.2
    assert not model.check().problems


def test_a_wide_frailty_is_the_dense_one(wide_from_30_columns):
    data, formula = subjects(900, groups=120, frailty=0.7), f"{COX} + (1 | g) + strata(u > 0.5)"
    wide, dense = cox(formula, data, solver="cg"), cox(formula, data, solver="direct")
    assert wide.fit_info["stochastic"] and not dense.fit_info["stochastic"]
    assert np.abs((wide.params - dense.params) / dense.bse).max() < 0.05
    assert_allclose(wide.bse, dense.bse, rtol=0.05)
    assert_allclose(*(m.survival_bands(NEW, TIMES) for m in (wide, dense)), rtol=0.05)
    assert dense.variance_components().iloc[-1, 1] == pytest.approx(0.7, abs=0.15)


def test_the_spread_allows_for_the_means_degrees_of_freedom():
    data = subjects(600, groups=250).assign(seen=1)
    data["y"] = np.random.default_rng(0).normal(size=250)[data.g] + data.z
    ours, reml = normal("Surv(y, seen) ~ x + (1 | g)", data), nept_gam.fit("y ~ x + (1 | g)", data)
    assert ours.parameters(data).sd[0] == pytest.approx(reml.scale**0.5, rel=0.005)


def test_missing_inputs_and_selection():
    gaps = DATA.assign(x=DATA.x.where(DATA.index % 9 > 0))
    for fit, formula in ((cox, COX), (normal, f"Surv(y, seen) ~ {TERMS}")):
        model = fit(f"{formula} + s(u)", gaps, missing="model", select=True)
        assert model.nobs == 400 and model.edf["s(u)"] < 1
        assert np.isfinite(model.survival_bands(gaps[:3], TIMES)).all(axis=None)
        assert not model.check().problems


def test_open_ends_from_parquet_and_dask(tmp_path):
    import dask.dataframe as dd

    DATA.to_parquet(path := tmp_path / "rows.parquet", row_group_size=150)
    whole, lazy = normal(INTERVALS), dd.from_pandas(DATA, npartitions=3)
    assert whole.nobs == len(DATA) and DATA.low.isna().any() and np.isinf(DATA.high).any()
    for source in (path, lazy):
        assert_alike(parted := normal(INTERVALS, source), whole)
        assert parted.concordance == pytest.approx(whole.concordance, abs=1e-3)
    assert_allclose(whole.survival(lazy, TIMES).compute(), whole.survival(DATA, TIMES))
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped 1 of 400"):
        normal(INTERVALS, DATA.assign(**DATA[["low", "high"]].iloc[1:]))
    with pytest.raises(ArgumentError, match="rows in memory"):
        cox(data=path)


def test_a_gpu_gives_the_same_fits(stand_in_gpu):
    spells = "Surv(start, stop, event) ~ s(x) + z + strata(w)"
    for fit, formula in ((cox, spells), (normal, INTERVALS)):
        there, here = fit(formula, device="cuda"), fit(formula, device="cpu")
        assert there.fit_info["device"] == "cuda"
        assert_alike(there, here, 1e-4)
        assert_allclose(there.survival_bands(NEW, 2), here.survival_bands(NEW, 2), 1e-4)


def test_check_finds_an_effect_that_fades():
    data, rng = subjects(1500), np.random.default_rng(0)
    rate, needed = np.exp(1.5 * np.sin(2 * np.pi * data.x)), rng.exponential(size=1500)
    early = needed / np.exp(0.5 * data.z) / rate
    data["time"] = np.where(early < 0.5, early, 0.5 + (early - 0.5) * rate)
    check = cox(f"Surv(time) ~ {TERMS}", data.sort_values("time")).check()
    assert (check.problems[0].name, check.problems[0].term) == ("proportional hazards", "s(x)")
    assert check.proportional_hazards.p_value["z"] > 0.01
    fading = check.effects_over_time.query("column == 's(x)'").estimate
    assert fading.iloc[0] > 1 > 0.5 > fading.iloc[-1]
    assert check.plot().axes[0].get_title("left") == "s(x) over time"
    assert len(check.plot_proportional_hazards().axes) == 2


def test_check_finds_the_wrong_shape_and_spread():
    data = subjects(2000)
    assert "distribution" in [
        p.name for p in normal(COX, data.assign(time=data.time**3)).check().problems
    ]
    data["y"] = data.u + np.exp(data.z / 2) * np.random.default_rng(1).normal(size=2000)
    data = data.assign(y=data.y.clip(upper=1), seen=data.y < 1)
    assert "second formula" in str(normal("Surv(y, seen) ~ u + z", data).check())
    assert not normal(["Surv(y, seen) ~ u + z", "~ z"], data).check().problems


@pytest.mark.parametrize("fit", [cox, normal])
def test_a_group_with_no_events_is_separation(fit):
    data = DATA.assign(spared=(DATA.event == 0) & (DATA.u < 0.2))
    with pytest.warns(nept_gam.NeptGamWarning, match="separation: spared"):
        model = fit("Surv(time, event) ~ z + spared", data)
    assert np.isfinite(model.survival(data, TIMES)).all(axis=None)
    assert model.check().problems[0].name == "convergence"


def test_a_term_that_the_strata_hold_is_aliased():
    with pytest.warns(nept_gam.NeptGamWarning, match="set to zero"):
        model = cox("Surv(time, event) ~ z + w + strata(w)")
    assert model.llf == pytest.approx(cox("Surv(time, event) ~ z + strata(w)").llf)


@pytest.mark.parametrize(
    ("fit", "formula", "error", "words"),
    [
        (cox, "time ~ z", FormulaError, r"takes the response Surv\(time, event\)"),
        (cox, INTERVALS, FormulaError, "censored_normal"),
        (normal, "Surv(start, stop, event) ~ z", FormulaError, 'family="cox"'),
        (normal, f"{NORMAL} + strata(g)", FormulaError, "second formula"),
        (cox, f"{COX} + z:strata(g)", FormulaError, "term of its own"),
        (cox, f"{COX} + frailty(g)", FormulaError, r"\(1 \| g\)"),
        (cox, f"{COX} + time", FormulaError, "cannot also be a predictor"),
        (normal, 'Surv(low, high, event, type="interval") ~ z', FormulaError, "interval2"),
        (normal, 'Surv(low, type="interval2") ~ z', FormulaError, r"Surv\(low, high"),
        (normal, 'Surv(log(low), high, type="interval2") ~ z', DataError, r"log\(low\)' is nan"),
        (normal, 'Surv(x, u, type="interval2") ~ z', DataError, "lower end comes first"),
        (cox, "Surv(time, event == 5) ~ z", DataError, "no events"),
        (normal, "Surv(time, 0 * event) ~ z", DataError, "no events"),
        (cox, "Surv(time, w) ~ z", DataError, "w == 2"),
        (cox, "Surv(time, u) ~ z", DataError, "coded as 0 and 1"),
        (cox, "Surv(time, C(g)) ~ z", DataError, "two labels"),
        (cox, "Surv(time - 1, event) ~ z", DataError, "times of 0 or more"),
        (cox, "Surv(x, time, event) ~ z", DataError, "stop − start"),
        (cox, "Surv(day, event) ~ z", DataError, "Subtract the date of entry"),
    ],
)
def test_refusals(fit, formula, error, words):
    with pytest.raises(error, match=words):
        fit(formula, DATA.assign(day=pd.Timestamp("2020-01-01")))


def test_other_families_refuse_times(model):
    with pytest.raises(FormulaError, match='needs family="cox"'):
        nept_gam.fit(COX, DATA)
    plain = nept_gam.fit("time ~ z", DATA)
    for ask in (plain.baseline_hazard, plain.plot_survival, lambda: plain.survival(NEW, 1)):
        with pytest.raises(ArgumentError, match=r"is for a model of Surv"):
            ask()
    with pytest.raises(ArgumentError, match="Proportional hazards are checked"):
        plain.check().plot_proportional_hazards()
    for times in ([], "soon", [1, np.nan], None):
        with pytest.raises(ArgumentError, match="times must be"):
            model.survival(NEW, times)


@pytest.mark.parametrize("count", [20, 400])
def test_an_input_that_orders_all_the_times_is_separation(count):
    data = DATA.head(count).assign(order=lambda d: -d.time)
    with pytest.warns(nept_gam.NeptGamWarning, match="separation: order"):
        model = cox("Surv(time, event) ~ z + order", data)
    assert np.isfinite(model.survival(data, TIMES)).all(axis=None)


def test_a_censored_normal_takes_a_shape_in_either_formula():
    shaped = "s(x, k=6, shape='increasing')"
    formulas = [f"Surv(log(time), event) ~ z + {shaped}", f"~ {shaped}"]
    model = nept_gam.fit(formulas, DATA, family="censored_normal")
    curves = model.parameters({"x": np.linspace(DATA.x.min(), DATA.x.max(), 30), "z": 0})
    assert (np.diff(curves, axis=0) > -1e-8).all()
