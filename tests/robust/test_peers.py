"""Against statsmodels, and stored results of R's sandwich, survival and mgcv."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import nept_gam
from tests.robust.cases import COX, PLAIN, SMOOTH, UNCONDITIONAL, stored, table


def assert_same_covariance(found, expected, tolerance=1e-5):
    sizes = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(np.asarray(found) / sizes, expected / sizes, atol=tolerance)


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("cluster", [None, "id"])
def test_each_correction_is_that_of_r_s_sandwich(name, cluster):
    formula, options = PLAIN[name]
    known = stored()["plain"][name]["clusters" if cluster else "rows"]
    for cov_type, expected in (known if cluster else known | {"robust": known["HC2"]}).items():
        model = nept_gam.fit(formula, table(), cov_type=cov_type, cluster=cluster, **options)
        assert_same_covariance(model.cov_params(), np.array(expected))


def test_hc3_is_the_jackknife_of_the_clusters():
    data = table()
    model = nept_gam.fit("y ~ x + t", data, weights="w", cov_type="HC3", cluster="id")
    X = np.column_stack([np.ones(len(data)), data.x, data.t, data.y]) * np.sqrt(data[["w"]].values)
    rests = [X[data.id != left_out] for left_out in range(18)]
    moves = np.array([np.linalg.lstsq(own[:, :3], own[:, 3])[0] for own in rests])
    moves -= model.params.to_numpy()
    assert_same_covariance(model.cov_params(), moves.T @ moves, 1e-9)


def test_hc1_with_clusters_is_statsmodels_default():
    data = table()
    plain = sm.OLS.from_formula("y ~ x + t", data)
    expected = plain.fit(cov_type="cluster", cov_kwds={"groups": data.id}).cov_params()
    model = nept_gam.fit("y ~ x + t", data, cov_type="hc1", cluster=data.id)
    assert_same_covariance(model.cov_params(), expected.to_numpy(), 1e-9)


@pytest.mark.parametrize("family", [sm.families.Gaussian(), sm.families.Poisson()])
def test_ar_with_its_series_for_clusters_is_statsmodels_gee(family):
    data = table().assign(step=lambda rows: rows.groupby("id").cumcount())
    structure = sm.cov_struct.Autoregressive(grid=True)
    structure.dep_params, structure.update = 0.4, lambda params: None
    plain = sm.GEE.from_formula("count ~ x + t", "id", data, family=family, cov_struct=structure)
    options = {"time": "step", "groups": "id", "ar": {1: 0.4}, "cov_type": "HC0", "cluster": "id"}
    model = nept_gam.fit("count ~ x + t", data, family=family, **options)
    assert_same_covariance(model.cov_params(), plain.fit().cov_params().to_numpy(), 1e-3)


@pytest.mark.parametrize("name", COX)
@pytest.mark.parametrize("cluster", [None, "id"])
def test_cox_errors_are_lin_and_wei_s(name, cluster):
    formula, options = COX[name]
    model = nept_gam.fit(formula, table(), family="cox", cov_type="HC0", cluster=cluster, **options)
    expected = stored()["cox"][name]["clusters" if cluster else "rows"]
    assert_same_covariance(model.cov_params(), np.array(expected), 1e-4)


def test_the_baseline_hazard_has_the_clustered_errors_of_survfit():
    family, known = nept_gam.families.Cox(ties="breslow"), stored()["baseline"]
    errors = {}
    for options in ({}, {"cov_type": "HC0", "cluster": "id"}):
        model = nept_gam.fit("Surv(time, event) ~ 1", table(), family=family, **options)
        baseline = model.family.known_baseline
        slots = baseline.slots(np.array(known["time"]), None)
        errors[model.cov_type] = np.cumsum(baseline.variances)[slots] ** 0.5
        errors[model.cov_type] /= baseline.cumulative[slots]
    # They are exact at 20 times, except that a variance is never let fall.
    ratios = errors["HC0"] / known["se"]
    assert ratios.min() > 0.95 and abs(np.median(ratios[:30]) - 1) < 0.01
    assert errors["HC0"][9] > 1.5 * errors["nonrobust"][9]


@pytest.mark.parametrize("formula", ["grade ~ x + t", ["grade ~ x + t", "~ x + t", "~ x + t"]])
def test_classes_agree_with_statsmodels(formula):
    data = table()
    plain = sm.MNLogit(data.grade, sm.add_constant(data[["x", "t"]]))
    groups = {"groups": data.id, "use_correction": False}
    expected = plain.fit(disp=False, cov_type="cluster", cov_kwds=groups).cov_params().to_numpy()
    model = nept_gam.fit(formula, data, family="multinomial", cov_type="HC0", cluster="id")
    assert_same_covariance(model.cov_params(), expected, 1e-4)
    assert_allclose(model.bse, np.diag(expected) ** 0.5, rtol=1e-4)


def test_ordered_classes_and_their_thresholds_agree_with_statsmodels():
    data = table()
    plain = OrderedModel(data.grade, data[["x", "t"]], distr="logit")
    found = plain.fit(method="newton", disp=False)
    pulls = data[[]].assign(**dict(zip("abcde", plain.score_obs(found.params).T, strict=True)))
    moves = pulls.groupby(data.id).sum().to_numpy() @ found.cov_params().to_numpy()
    cuts = np.cumsum(moves[:, 2:] * np.r_[1, np.exp(found.params.iloc[3:])], axis=1)
    model = nept_gam.fit("grade ~ x + t", data, family="ordinal", cov_type="HC0", cluster="id")
    assert_allclose(model.bse[["x", "t"]], np.linalg.norm(moves[:, :2], axis=0), rtol=1e-3)
    assert_allclose(model.thresholds().se, np.linalg.norm(cuts, axis=0), rtol=1e-3)


@pytest.mark.parametrize("family", UNCONDITIONAL)
def test_unconditional_errors_are_those_of_mgcv_s_vc(family):
    formula, known = SMOOTH.format(UNCONDITIONAL[family]), stored()["smooth"][family]
    model = nept_gam.fit(formula, table(), family=family, cov_type="unconditional")
    rows = np.asarray(model.predict(table()[:60], type="lpmatrix"))
    errors = np.sqrt(np.einsum("ij,jk,ik->i", rows, model.cov_params(), rows))
    # The second-order term depends on which root of the covariance is taken, and mgcv's is larger.
    assert_allclose(errors, known["unconditional"], rtol=0.04)
    assert (errors > 0.999 * np.array(known["moved"])).all()
    assert np.mean(errors / known["given"]) > 1.015
