"""Every interval and test takes its errors from `cov_type`, and wrong options are refused."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nept_gam
from nept_gam.errors import ArgumentError, DataError
from tests.benchmarks.robust import clustered
from tests.robust.cases import table

CLUSTERED = {"cov_type": "cluster", "cluster": "id"}
FORMULA = "y ~ x + t + f + s(z, k=6)"


@pytest.fixture(scope="module")
def model():
    return nept_gam.fit(FORMULA, table(), **CLUSTERED)


def test_intervals_and_tests_of_coefficients(model):
    half = stats.t.ppf(0.95, model.bse_df) * model.bse
    assert_allclose(model.conf_int(0.1).upper, model.params + half)
    summary = model.summary()
    rows = summary.parametric
    assert_allclose(rows.p_value, 2 * stats.t.sf(abs(rows.statistic), model.bse_df[rows.index]))
    assert_allclose(summary.parametric_terms.p_value["t"], rows.p_value["t"])
    own = rows.index[3:]
    wald = rows.estimate[own] @ np.linalg.solve(
        model.cov_params().loc[own, own], rows.estimate[own]
    )
    assert_allclose(summary.parametric_terms.statistic["f"], wald / 2)
    assert "robust to 18 clusters of id" in summary.as_text()


def test_predictions_contrasts_and_draws(model):
    new, covariance = table()[:5], model.cov_params().to_numpy()
    rows = np.asarray(model.predict(new, type="lpmatrix"))
    variances = np.diag(rows @ covariance @ rows.T)
    assert_allclose(model.get_prediction(new).se_mean, variances**0.5)
    assert_allclose(model.contrast(new.assign(t=1), new.assign(t=0)).se, model.bse["t"])
    many = new.iloc[[0] * 200]
    means = model.simulate(many, nsim=2000, seed=0).mean()
    assert_allclose(means.var(), variances[0] + model.scale / 200, rtol=0.1)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ t + s(v, k=6)", {}),
        ('y ~ t + s(v, k=6, bs="cs")', {}),
        ("y ~ t + s(v, k=6)", {"family": nept_gam.families.Quantile(0.5)}),
        ("y ~ t + s(v, k=6)", {"scale_formula": "~ 1"}),
        (["y ~ t + s(v, k=6)", "~ 1"], {"family": "gaulss"}),
        ("I(y > 1) ~ t + s(v, k=6)", {"family": "binomial"}),
        ("Surv(exp(y), y < 2) ~ t + s(v, k=6)", {"family": "cox"}),
    ],
)
def test_copies_of_a_row_in_its_cluster_add_no_evidence(formula, options, tmp_path):
    rows = clustered("gaussian", 80, np.random.default_rng(1), 1)
    copied = rows.loc[rows.index.repeat(9)].assign(
        y=lambda data: data.y + 0.01 * np.cos(np.arange(len(data)))
    )
    plain, model = (nept_gam.fit(formula, copied, **options, **each) for each in ({}, CLUSTERED))
    assert 2 < model.bse["t"] / plain.bse["t"] < 4.5
    assert model.summary().smooth.p_value["s(v)"] > 0.02
    model.save(tmp_path / "model.gam")
    for other in (nept_gam.load(tmp_path / "model.gam"), pickle.loads(pickle.dumps(model))):
        assert other.cov_type == "cluster" and str(other.summary()) == str(model.summary())
        assert other.conf_int().equals(model.conf_int())


def test_a_main_effect_beside_a_network():
    formula, data = "y ~ t + s(x, k=5) + nn(t, x, width=16, scale=1)", table()
    plain, model = (nept_gam.fit(formula, data, **each) for each in ({}, CLUSTERED))
    additive = nept_gam.fit("y ~ t + s(x, k=5)", data, **CLUSTERED)
    assert_allclose(model.bse["t"], additive.bse["t"], rtol=0.1)
    assert model.bse["t"] > 1.5 * plain.bse["t"]
    tests = model.summary().smooth.p_value
    assert tests.iloc[0] < 0.001 and tests.iloc[1] > 0.05


def test_no_prediction_changes_even_beyond_the_data():
    data = table().assign(near=lambda rows: rows.x + 0.02 * np.cos(rows.index))
    new = data[:20].assign(x=np.linspace(-9, 9, 20), z=np.linspace(-1, 2, 20))
    formula = "y ~ s(x, k=6) + s(near, k=5) + s(z, k=6)"
    plain, model = (nept_gam.fit(formula, data, **each) for each in ({}, CLUSTERED))
    with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
        assert model.predict(new).equals(plain.predict(new))


def test_each_answer_has_its_own_degrees_of_freedom(model):
    ends = model.conf_int().loc["t"].to_numpy()
    effect = model.marginal_effects("t")
    assert_allclose(effect[["lower", "upper"]].iloc[0], ends)
    assert_allclose(effect.p_value, model.summary().parametric.p_value["t"])
    band = model.partial_effect("s(z)")
    assert_allclose(
        (band.upper - band.estimate) / band.se, stats.t.ppf(0.975, model.bse_df.iloc[-1])
    )
    counts = nept_gam.fit("count ~ x + t", table(), family="poisson", **CLUSTERED)
    ratios = counts.summary(exponentiate=True).parametric
    assert_allclose(ratios[["lower", "upper"]], np.exp(counts.conf_int()))
    # A new row's noise is known from all the rows, however few the clusters are.
    new = model.get_prediction(table()[:5]).summary_frame()
    reach = (new.obs_ci_upper - new["mean"]) / np.sqrt(new.mean_se**2 + model.scale)
    assert_allclose(reach, stats.t.ppf(0.975, model.df_resid))


def test_a_real_curve_is_still_found(model):
    assert model.summary().smooth.p_value["s(z)"] < 0.01


def test_a_shape_narrows_the_sandwich():
    formula = 'wavy ~ t + s(x, shape="increasing", k=10)'
    model = nept_gam.fit(formula, table(), **CLUSTERED)
    posterior = model._fitted.posterior
    free = np.diag(posterior.free_block(slice(None)))
    narrowed = replace(posterior, doubt=0 * free).covariance.diagonal()
    assert (narrowed <= free * (1 + 1e-9)).all() and narrowed.sum() < 0.9 * free.sum()
    assert model.summary().smooth.p_value.iloc[0] < 1e-3


def test_nested_models_are_tested_with_the_sandwich(model):
    small = nept_gam.fit("y ~ x + f + s(z, k=6)", table(), **CLUSTERED)
    found = nept_gam.compare(small, model, nested=True)
    assert_allclose(found.p_value[1], model.summary().parametric.p_value["t"])
    with pytest.raises(ArgumentError, match="only the smaller"):
        nept_gam.compare(small, nept_gam.fit(FORMULA, table()), nested=True)
    richer = nept_gam.fit(FORMULA.replace("k=6", "k=9"), table(), **CLUSTERED)
    with pytest.raises(ArgumentError, match="likelihood ratio has no known"):
        nept_gam.compare(model, richer, nested=True)


def test_a_file_names_no_cluster_and_does_not_grow_with_them(tmp_path):
    data, sizes = table(), []
    for count in (10, 400):
        named = data.assign(id=[f"secret{j % count}" for j in range(len(data))])
        model = nept_gam.fit("y ~ .", named[["y", "x", "id"]], **CLUSTERED)
        assert list(model.params.index) == ["Intercept", "x"]
        assert b"secret" not in pickle.dumps(model._saved())
        sizes.append(len(pickle.dumps(model._saved().fitted.posterior)))
    assert sizes[1] - sizes[0] < 8


def test_one_treated_cluster_is_pointed_out():
    data = table().assign(t=lambda rows: 1.0 * (rows.id == 5))
    with pytest.warns(nept_gam.NeptGamWarning, match="Only one cluster tells of t,"):
        model = nept_gam.fit("y ~ x + t", data, **CLUSTERED)
    assert model.bse["t"] >= 0.9 * nept_gam.fit("y ~ x + t", data).bse["t"]


def test_unconditional_errors_of_several_predictors_are_wider():
    formulas = ["y ~ s(z, k=6)", "~ s(x, k=5)"]
    plain, model = (
        nept_gam.fit(formulas, table(), family="gaulss", cov_type=each)
        for each in ("nonrobust", "unconditional")
    )
    assert (model.bse >= plain.bse * (1 - 1e-9)).all() and (model.bse > 1.02 * plain.bse).any()
    assert_allclose(np.diag(model.cov_params()), model.bse**2)
    assert "unconditional" in model.summary().as_text()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cov_type": "robsut"}, ArgumentError, "robust"),
        ({"cov_type": "HAC"}, ArgumentError, "ar="),
        ({"cov_type": "cluster"}, ArgumentError, "needs the clusters"),
        ({"cluster": "id"}, ArgumentError, "no effect"),
        ({"cov_kwds": {}}, ArgumentError, "cluster="),
        (CLUSTERED | {"cluster": ["id", "f"]}, ArgumentError, "one column"),
        (CLUSTERED | {"cluster": "idd"}, DataError, "'id'"),
        (CLUSTERED | {"cluster": np.arange(9)}, DataError, "9 values"),
        (CLUSTERED | {"cluster": table().id * 0}, DataError, "one cluster"),
        (CLUSTERED | {"cluster": table().id.mask(table().index == 7)}, DataError, "row 7"),
        ({"cov_type": "unconditional", "method": "gcv"}, ArgumentError, "reml"),
        (CLUSTERED | {"time": "z", "ar": 1, "scale_formula": "~ x"}, ArgumentError, "Leave out"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        nept_gam.fit("y ~ x", table(), **options)
