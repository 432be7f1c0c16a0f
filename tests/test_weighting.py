"""Precision, frequency and sampling weights."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import nept_gam
from nept_gam import families
from nept_gam.api import weighting
from nept_gam.families import Binomial, Quantile, Tweedie
from nept_gam.sources import coded
from tests.families.examples import DEFAULT_LINKS, label

FORMULA = "y ~ s(x, k=7) + poly(z, 2)"
WITH_DISPERSION = [f for f in DEFAULT_LINKS if not f.scale_known or f.name in ("beta", "student_t")]


def table(family, count=150, scale=0.7):
    """Rows occur more often where x is large, which moves the centring."""
    rng = np.random.default_rng(0)
    x, z = rng.random((2, count))
    w, n = rng.integers(1, 4, count) * 1.0, rng.integers(0, 3, count) * (1 + 2 * (x > 0.5))
    y = family.sample(family.nearest_mean(np.sin(5 * x) + z), w, scale, rng)
    return pd.DataFrame({"x": x, "z": z, "w": w, "n": n, "y": y})


def repeated(data):
    return data.loc[data.index.repeat(data.n)]


def assert_same_model(found, expected, rows, tolerance=1e-6):
    assert found.nobs == expected.nobs
    for name in ("params", "bse", "sp", "edf", "scale", "df_resid", "deviance", "aic"):
        assert_allclose(
            getattr(found, name), getattr(expected, name), tolerance, 1e-8, err_msg=name
        )
    for name in ("null_deviance", "r_squared", "criterion"):
        assert_allclose(
            getattr(found.statistics, name), getattr(expected.statistics, name), tolerance
        )
    assert_allclose(found.summary().smooth, expected.summary().smooth, 100 * tolerance, 1e-12)
    frames = (m.get_prediction(rows).summary_frame().astype(float) for m in (found, expected))
    assert_allclose(*frames, tolerance, 1e-8)


@pytest.fixture
def never_written_out(monkeypatch):
    """Small tables too take the way of large ones, on which a row is counted and not copied."""
    monkeypatch.setattr(weighting, "_WRITTEN_OUT", 0)


@pytest.mark.usefixtures("never_written_out")
@pytest.mark.parametrize("family", DEFAULT_LINKS, ids=label)
def test_frequencies_repeat_rows_in_every_family(family):
    data, options = table(family), {"family": family.name, "weights": "w"}
    found = nept_gam.fit(FORMULA, data, freq_weights="n", **options)
    expected = nept_gam.fit(FORMULA, repeated(data), **options)
    # A family's own parameters start elsewhere, so they agree only as far as they converge.
    tolerance = 1e-3 if len(family.free_parameters) else 1e-6
    assert_same_model(found, expected, data[data.n > 0], tolerance)
    own = expected.residuals("pearson").groupby(level=0).first()
    assert_allclose(found.residuals("pearson"), own, atol=tolerance)


@pytest.mark.usefixtures("never_written_out")
@pytest.mark.parametrize(
    "options",
    [{"family": Quantile(0.8)}, {"scale_formula": "~ z"}, {"method": "gcv"}, {"method": "ml"}],
    ids=["quantile", "scale", "gcv", "ml"],
)
def test_frequencies_repeat_rows_in_other_kinds_of_fit(options):
    data = table(families.Gaussian())
    found = nept_gam.fit(FORMULA, data, freq_weights=data.n.to_numpy(), **options)
    assert_same_model(found, nept_gam.fit(FORMULA, repeated(data), **options), data[data.n > 0])


@pytest.mark.parametrize("terms", ["s(x) + scale(z)", "wav(x) + nn(x, z, width=16)"])
def test_effects_adapt_as_they_do_to_repeated_rows(terms):
    data = table(families.Poisson())
    found = nept_gam.fit(f"y ~ {terms}", data, family="poisson", freq_weights="n")
    expected = nept_gam.fit(f"y ~ {terms}", repeated(data), family="poisson")
    assert_allclose(found.fittedvalues, expected.predict(data[data.n > 0]), 1e-6)


@pytest.mark.parametrize("source", ["parquet", "dask"])
@pytest.mark.parametrize("factor", [1, 300])
def test_frequencies_of_a_table_in_parts(tmp_path, monkeypatch, source, factor):
    data = table(families.Gamma()).assign(n=lambda d: factor * d.n)
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=40)
    monkeypatch.setattr(coded, "KEPT_BYTES", 0)
    parts = tmp_path / "rows.parquet" if source == "parquet" else dd.from_pandas(data, 2)
    found = nept_gam.fit(FORMULA, parts, weights="w", freq_weights="n")
    assert_same_model(found, nept_gam.fit(FORMULA, repeated(data), weights="w"), data[data.n > 0])


def test_frequencies_far_beyond_what_memory_could_repeat():
    data = table(families.Gaussian()).query("n > 0").assign(n=lambda d: d.n * 10**9)
    model = nept_gam.fit("y ~ x + z", data, freq_weights="n")
    expected = sm.GLM(data.y, sm.add_constant(data[["x", "z"]]), freq_weights=data.n).fit()
    assert model.nobs == data.n.sum()
    assert_allclose([model.params, model.bse], [expected.params, expected.bse], 1e-7)
    assert np.isfinite(model.partial_dependence("x").estimate).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"freq_weights": "x"}, "'x' is 0.63.* row 0.*whole numbers.*weights="),
        ({"freq_weights": -np.ones(150)}, "not negative"),
        ({"freq_weights": "n", "time": "z", "ar": 1}, "one observation at each time"),
    ],
)
def test_frequencies_that_mean_nothing_are_refused(options, words):
    with pytest.raises(nept_gam.NeptGamError, match=words):
        nept_gam.fit("y ~ z", table(families.Gaussian()), **options)


@pytest.mark.parametrize("family", WITH_DISPERSION, ids=label)
def test_the_unit_of_precision_weights_plays_no_part(family):
    data, results = table(family), []
    for unit in (1, 1e-9, 1e9):
        rows = data.assign(w=unit * data.w)
        model = nept_gam.fit(FORMULA, rows, family=family.name, weights="w")
        frame = model.get_prediction(rows).summary_frame().astype(float)
        results.append(np.r_[model.aic, np.ravel(frame), model.residuals("quantile")])
    assert_allclose(results[1:], [results[0]] * 2, 5e-3, 5e-3)


def test_tweedie_exposures_give_the_standard_errors_of_a_glm():
    data = table(Tweedie(1.4), 3000, scale=3.0)
    model = nept_gam.fit("y ~ x + z", data, family=Tweedie(1.4), weights="w")
    family = sm.families.Tweedie(var_power=1.4)
    glm = sm.GLM(data.y, sm.add_constant(data[["x", "z"]]), family, var_weights=data.w)
    expected = glm.fit(scale=float(model.scale))
    assert_allclose([model.params, model.bse], [expected.params, expected.bse], 1e-3)
    assert nept_gam.fit(FORMULA, data, family="tweedie", weights="w").scale == pytest.approx(
        3, 0.05
    )


def survey(seed, count=600):
    """Events are sampled five times as often as the rest, and weights vary besides."""
    rng = np.random.default_rng(seed)
    x = rng.random(8 * count)
    y = rng.random(len(x)) < special.expit(2 * x - 3)
    chance = np.where(y, 1, 0.2) * rng.uniform(0.2, 0.8, len(x))
    return pd.DataFrame({"x": x, "y": y, "w": 1000 / chance})[rng.random(len(x)) < chance]


def test_sampling_weights_give_the_populations_slope_and_its_spread():
    models = [nept_gam.fit("y ~ x", survey(s), family="binomial", weights="w") for s in range(100)]
    errors = [(model.params["x"] - 2) / model.bse["x"] for model in models]
    assert abs(np.mean(errors)) < 0.3 and 0.8 < np.std(errors) < 1.25


def test_only_the_ratios_of_sampling_weights_matter():
    data, formula = survey(0), "y ~ s(x, k=6)"
    expected = nept_gam.fit(formula, data, family="binomial", weights=data.w / data.w.sum())
    found = nept_gam.fit(formula, data, family="binomial", weights="w")
    assert_same_model(found, expected, data, 1e-4)
    assert np.isin(found.simulate(data), [0, 1]).all()


@pytest.mark.parametrize("values", [2, 10**6])
def test_whole_sampling_weights_must_be_declared(values):
    data = survey(0).assign(x=lambda d: np.floor(d.x * values), w=lambda d: d.w.round())
    with pytest.raises(nept_gam.DataError, match=r"freq_weights=.*sampling_weights=True"):
        nept_gam.fit("y ~ x", data, family="binomial", weights="w")
    found = nept_gam.fit("y ~ x", data, family=Binomial(sampling_weights=True), weights="w")
    expected = nept_gam.fit("y ~ x", data, family="binomial", weights=data.w / np.pi)
    assert_allclose(found.bse, expected.bse)


def test_a_table_of_counts_may_give_them_as_weights():
    data = pd.DataFrame({"g": [*"aabbc"], "y": [0, 1, 0, 1, 0], "w": [300, 120, 80, 410, 3]})
    data["x"] = data.g.map({"a": 0, "b": 1, "c": -1})
    found = nept_gam.fit("y ~ x", data, family="binomial", weights="w")
    assert_allclose(
        found.bse, nept_gam.fit("y ~ x", data, family="binomial", freq_weights="w").bse, 1e-3
    )


def test_sampling_weights_need_a_binary_response():
    with pytest.raises(nept_gam.ArgumentError, match="0 and 1"):
        nept_gam.fit(
            "y ~ x", table(Binomial()), family=Binomial(sampling_weights=True), weights="w"
        )
    with pytest.raises(nept_gam.ArgumentError, match="ratios"):
        replace(families.QuasiBinomial(), sampling_weights=True)


def test_small_whole_weights_stay_counts_unless_they_follow_the_outcome():
    data = survey(0)
    counts = np.random.default_rng(0).integers(1, 9, len(data))
    with pytest.warns(nept_gam.NeptGamWarning, match="taken as counts"):
        found = nept_gam.fit("y ~ x", data, family="binomial", weights=counts)
    repeated = nept_gam.fit("y ~ x", data.loc[data.index.repeat(counts)], family="binomial")
    assert_allclose([found.params, found.bse], [repeated.params, repeated.bse], 1e-3)
    with pytest.raises(nept_gam.DataError, match="sampling_weights=True"):
        nept_gam.fit("y ~ x", data, family="binomial", weights=np.where(data.y, 10, 2))


@pytest.mark.parametrize("argument", ["weights", "freq_weights"])
def test_a_table_of_counts_passes_the_checks_that_its_rows_pass(argument):
    rng = np.random.default_rng(0)
    x, g = rng.integers(40, size=60_000) / 40, rng.choice([*"abc"], 60_000)
    rows = pd.DataFrame({"x": x, "g": g, "y": 1 * (rng.logistic(size=60_000) < np.sin(6 * x))})
    counts = rows.groupby(["x", "g", "y"]).size().rename("n").reset_index()
    model = nept_gam.fit("y ~ s(x) + g", counts, family="binomial", **{argument: "n"})
    assert model.check().problems == []
