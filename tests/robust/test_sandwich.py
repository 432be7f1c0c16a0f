"""The sandwich against dense algebra, and against itself on the same rows in other forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import t

import nept_gam
from nept_gam.fitting.sandwich import passes
from nept_gam.numerics.leverage import stretch
from nept_gam.sources import coded
from tests.robust.cases import table
from tests.robust.test_peers import assert_same_covariance

CLUSTERED = {"cov_type": "cluster", "cluster": "id"}
CURVED = "y ~ x + t + s(z, k=6)"


def power(matrix, exponent):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values**exponent) @ vectors.T


def meat(X, residuals, inverse, ids):
    """Bell and McCaffrey's, from each cluster's block of the hat matrix."""
    scores = []
    for own in (ids == each for each in np.unique(ids)):
        spare = np.eye(own.sum()) - X[own] @ inverse @ X[own].T
        scores.append(X[own].T @ power(spare, -0.5) @ residuals[own])
    return np.array(scores).T @ np.array(scores)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_a_penalised_sandwich_keeps_the_smoothing_bias(family, cluster):
    data = table() if family == "gaussian" else table().assign(y=table()["count"])
    plain = nept_gam.fit(CURVED, data, family=family)
    model = nept_gam.fit(CURVED, data, family=family, cov_type="HC2", cluster=cluster)
    assert np.array_equal(model.params, plain.params) and model.aic == plain.aic
    mean = plain.predict().to_numpy()
    roots = np.sqrt(mean) if family == "poisson" else np.ones(len(data))
    X = np.asarray(plain.predict(type="lpmatrix")) * roots[:, None]
    inverse = plain.cov_params().to_numpy() / plain.scale
    ids = data.id.to_numpy() if cluster else np.arange(len(data))
    middle = meat(X, (data.y.to_numpy() - mean) / roots, inverse, ids) - plain.scale * X.T @ X
    assert_same_covariance(model.cov_params(), plain.scale * inverse + inverse @ middle @ inverse)


def test_unequal_clusters_that_share_an_error_leave_no_bias():
    ids = np.arange(12).repeat([2, 2, 3, 3, 4, 5, 6, 8, 10, 14, 20, 33])
    errors, rng = dict.fromkeys(("HC2", "cluster"), 0.0), np.random.default_rng(0)
    for _ in range(60):
        data = {"id": ids, "y": rng.normal(size=12)[ids] + 0.5 * rng.normal(size=len(ids))}
        for each in errors:
            errors[each] += (
                nept_gam.fit("y ~ 1", data, cov_type=each, cluster="id").bse.iloc[0] ** 2
            )
    # CR2's expectation is known, and the ratio of the two is far steadier than either.
    shares = np.bincount(ids) / len(ids)
    own = shares**2 * (1 + 0.25 / np.bincount(ids))
    expected = np.sum(own * (1 - shares) + shares**2 * (own.sum() - own) / (1 - shares))
    assert expected < 0.92 * own.sum()
    assert_allclose(expected * errors["cluster"] / errors["HC2"], own.sum(), rtol=0.03)


def test_equal_clusters_need_no_more_than_cr2():
    data = table().assign(id=lambda rows: rows.y.rank(method="first") // 20).groupby("id").head(5)
    data = data[data.groupby("id").y.transform("size") == 5]
    own, plain = (nept_gam.fit(CURVED, data, cov_type=c, cluster="id") for c in ("cluster", "HC2"))
    assert_allclose(own.bse, plain.bse)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_under_ar_the_rows_are_whitened_first(family, cluster):
    data = table().assign(step=lambda rows: rows.groupby("id").cumcount())
    data = data.assign(y=data["count"]).drop(data.index[::9])
    in_time = {"time": "step", "groups": "id", "ar": 1}
    model = nept_gam.fit(
        "y ~ x + t", data, family=family, cov_type="HC2", cluster=cluster, **in_time
    )
    data = data.sort_values(["id", "step"])
    ids, steps, mean = data.id.to_numpy(), data.step.to_numpy(), model.predict(data).to_numpy()
    correlation = (ids[:, None] == ids) * model.ar.estimate[1] ** abs(steps[:, None] - steps)
    whiten = np.linalg.inv(np.linalg.cholesky(correlation))
    roots = np.sqrt(mean) if family == "poisson" else np.ones(len(data))
    X = whiten @ (np.column_stack([np.ones(len(data)), data.x, data.t]) * roots[:, None])
    inverse, residuals = np.linalg.inv(X.T @ X), whiten @ ((data.y.to_numpy() - mean) / roots)
    middle = meat(X, residuals, inverse, ids if cluster else np.arange(len(data)))
    assert_same_covariance(model.cov_params(), inverse @ middle @ inverse, 1e-3)


def test_a_random_effect_of_the_cluster_counts_among_its_errors():
    data = table()
    model = nept_gam.fit("y ~ x + t + (1 | id)", data, **CLUSTERED)
    ratio = model.variance_components().iloc[0]["variance"] / model.scale
    ids = data.id.to_numpy()
    whiten = power(np.eye(len(data)) + ratio * (ids[:, None] == ids), -0.5)
    X = whiten @ np.column_stack([np.ones(len(data)), data.x, data.t])
    inverse = np.linalg.inv(X.T @ X)
    middle = meat(X, whiten @ data.y - X @ model.params[:3], inverse, ids)
    assert_same_covariance(model.cov_params().iloc[:3, :3], inverse @ middle @ inverse)
    assert model.bse_df["t"] < 17


@pytest.mark.parametrize("term", ["(1 | id)", "(x | id)"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_a_wide_term_changes_nothing_for_the_others(term, cluster, request):
    formula, options = f"{CURVED} + {term}", {"cov_type": "robust", "cluster": cluster}
    dense = nept_gam.fit(formula, table(40), **options)
    request.getfixturevalue("wide_from_30_columns")
    wide = nept_gam.fit(formula, table(40), **options)
    covariance = wide._fitted.posterior.covariance
    assert not covariance.holds(slice(None))
    assert_allclose(wide.bse[:8], dense.bse[:8], rtol=1e-3)
    if cluster and term == "(1 | id)":  # correlated ones are turned differently in each fit
        assert_allclose(wide.bse, dense.bse, rtol=1e-3)
    draws = covariance.draws(slice(None), 4000, np.random.default_rng(0))
    assert_allclose(draws.std(axis=1), covariance.diagonal() ** 0.5, rtol=0.06)


def test_a_network_is_held_in_full(wide_from_30_columns):
    model = nept_gam.fit("y ~ t + nn(x, z, width=32)", table(), solver="cg", **CLUSTERED)
    assert model._fitted.posterior.covariance.holds(slice(None))


def test_effects_for_the_clusters_keep_the_model_s_own_errors():
    data = table()
    plain, model = (nept_gam.fit("y ~ x + C(id)", data, **each) for each in ({}, CLUSTERED))
    assert_allclose(model.bse.drop("x"), plain.bse.drop("x"), rtol=0.05)
    within = data[["x", "y"]] - data.groupby("id")[["x", "y"]].transform("mean")
    alone = nept_gam.fit("y ~ 0 + x", within, cov_type="cluster", cluster=data.id)
    assert_allclose(model.bse["x"], alone.bse["x"])
    assert np.isnan(model.summary().parametric_terms.p_value["C(id)"])


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (CURVED, "gaussian"),
        ("Surv(time, event) ~ x + t", "cox"),
        ("grade ~ x + t", "ordinal"),
    ],
)
def test_repeated_rows_and_clusters_of_one(formula, family, monkeypatch):
    monkeypatch.setattr("nept_gam.api.weighting._WRITTEN_OUT", 0)
    data = table()[:200]
    repeated = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    for options in (CLUSTERED, {"cov_type": "robust"}):
        counted = nept_gam.fit(formula, data, family=family, freq_weights="w", **options)
        written = nept_gam.fit(formula, repeated, family=family, **options)
        assert_allclose(counted.bse, written.bse, rtol=1e-4)
        assert_allclose(counted.bse_df[:2], written.bse_df[:2], rtol=1e-3)
    alone = nept_gam.fit(
        formula, repeated, family=family, cov_type="cluster", cluster=repeated.index
    )
    assert_allclose(alone.bse, written.bse, rtol=1e-8)
    assert_allclose(alone.bse_df, written.bse_df, rtol=1e-8)


def test_degrees_of_freedom_follow_the_clusters_that_tell():
    rng, ids = np.random.default_rng(0), np.arange(40).repeat(8)
    data = {"id": ids, "y": rng.normal(size=320), "few": 1.0 * (ids < 3)}
    assert_allclose(nept_gam.fit("y ~ 1", data, **CLUSTERED).bse_df, 39)
    # Welch's, for 3 clusters against 37.
    welch = (1 / 3 + 1 / 37) ** 2 / (1 / (9 * 2) + 1 / (37**2 * 36))
    assert_allclose(nept_gam.fit("y ~ few", data, **CLUSTERED).bse_df["few"], welch, rtol=0.1)


@pytest.mark.parametrize("size", [1, 4, 40])
def test_a_rare_reference_level_costs_the_others_no_degrees_of_freedom(size, tmp_path):
    rng, ids = np.random.default_rng(0), np.arange(43).repeat(size)
    data = {"id": ids, "g": np.array(["a"] * 3 + ["b", "c"] * 20)[ids]}
    data["y"] = rng.normal(size=43)[ids] + rng.normal(size=len(ids))
    model = nept_gam.fit("y ~ g", data, **CLUSTERED)
    means = model.partial_dependence("g")
    assert_allclose((means.upper - means.estimate) / means.se, t.isf(0.025, [2, 19, 19]))
    # Two groups of 20 have 39, and the bound gives those of one.
    model.save(tmp_path / "model.gam")
    pair = nept_gam.load(tmp_path / "model.gam").contrast({"g": ["c"]}, {"g": ["b"]})
    assert_allclose((pair.upper - pair.estimate) / pair.se, t.isf(0.025, 19))


@pytest.mark.parametrize("kind", ["parquet", "dask", "gpu"])
def test_rows_in_parts_or_on_a_device_give_the_same(kind, tmp_path, monkeypatch, request):
    data = table().assign(id=lambda rows: "c" + rows.id.astype(str))
    data.loc[::50, "x"], data.loc[::50, "id"] = np.nan, None
    formula, given, options = CURVED, tmp_path / "rows.parquet", {}
    if kind == "parquet":
        formula, options = f"{CURVED} + (1 | id)", {"scale_formula": "~ x"}
        data.to_parquet(given, row_group_size=200)
    elif kind == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped"):
        expected = nept_gam.fit(formula, data, **options, **CLUSTERED)
    monkeypatch.setattr(coded, "GATHERED_VALUES", 1)
    monkeypatch.setattr(passes, "_BATCH_ENTRIES", 600 if kind == "dask" else 4000)
    if kind == "gpu":
        request.getfixturevalue("stand_in_gpu")
        given, options = data, {"device": "cuda"}
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped"):
        model = nept_gam.fit(formula, given, **options, **CLUSTERED)
    pd.testing.assert_series_equal(model.bse, expected.bse, rtol=1e-4)
    assert_allclose(model.bse_df[:3], expected.bse_df[:3], rtol=1e-4)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 6), st.floats(0.001, 0.98))
def test_the_series_and_the_eigenvectors_give_one_function(seed, size, largest):
    rng = np.random.default_rng(seed)
    axes, vector = np.linalg.qr(rng.normal(size=(size, size)))[0], rng.normal(size=size)
    hat = (axes * rng.uniform(0, largest, size)) @ axes.T
    found = stretch(hat[None], vector[None], (0, 0.5, 1))
    for exponent, values in zip((0, 0.5, 1), found.values[:, 0], strict=True):
        expected = power(np.eye(size) - hat, -exponent) @ vector
        assert_allclose(vector + hat @ values, expected, atol=1e-8)
