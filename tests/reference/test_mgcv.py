"""Whole models on real data, against stored mgcv results. docs/from-mgcv.md has the differences."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.backends import HOST
from tests.reference.cases import every_case, load, stored

CASES = every_case()
RANDOM = [c for c in CASES if '"re"' in c.formula and "t2(" not in c.formula]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def fits(request):
    case = request.param
    return case, nept_gam.fit(case.formula, load(case), **case.arguments), stored(case)


def table(rows):
    return pd.DataFrame(
        list(rows.values()) if rows else [], columns=["edf", "p_value", "estimate", "se"]
    )


def test_linear_predictor_and_its_standard_error(fits):
    case, model, mgcv = fits
    ours, rows = model.get_prediction(type="link"), mgcv["rows"]
    gaps = (ours.predicted_mean.iloc[rows] - mgcv["eta"]) / mgcv["se"]
    assert model.converged and len(model.fittedvalues) == mgcv["n"]
    assert np.sqrt(np.mean(gaps**2)) < (0.05 if case.loose or "fs" in case.name else 0.005)
    np.testing.assert_allclose(ours.se_mean.iloc[rows], mgcv["se"], rtol=0.01)


def test_fit_statistics(fits):
    case, model, mgcv = fits
    assert model.deviance == pytest.approx(mgcv["deviance"], 1e-3)
    assert model.scale == pytest.approx(mgcv["scale"], 1e-3)
    if "freq_weights" not in case.arguments:  # mgcv's adjustment counts a repeated row once
        assert model.statistics.r_squared == pytest.approx(mgcv["r_squared"], abs=1e-3)
    if not model.family.has_likelihood:
        assert np.isnan(model.aic) and mgcv["aic"] is None
        return
    llf = mgcv["loglik"]
    if model.family.name == "inverse_gaussian":
        weights = model._training.weights.sum()
        llf += (weights - mgcv["deviance"] / mgcv["reml_scale"]) / 2
    ours = model.llf
    if model.family.name in ("gamma", "inverse_gaussian") and "weights" in case.arguments:
        # mgcv fits these with weights as precisions, but then sums the likelihood as repeats.
        rows, scale = model._training, model._fitted.posterior.criterion_scale
        eta, ones = model.predict(type="link").to_numpy(), np.ones(model.nobs)
        assert ours == pytest.approx(
            model.family.loglik(rows.y, eta, rows.weights, scale, HOST).sum()
        )
        ours = rows.weights @ model.family.loglik(rows.y, eta, ones, scale, HOST)
    assert ours == pytest.approx(llf, abs=0.15)
    # Both allow for the choice of λ, through different square roots of the covariance.
    is_student = model.family.name == "student_t"
    assert model.statistics.aic_df == pytest.approx(
        mgcv["loglik_df"], abs=2 if is_student else 0.75
    )


def test_both_tables_of_the_summary(fits):
    case, model, mgcv = fits
    summary, smooth, parametric = model.summary(), table(mgcv["s_table"]), table(mgcv["p_table"])
    np.testing.assert_allclose(summary.smooth.edf, smooth.edf.astype(float), atol=0.1)
    if "freq_weights" in case.arguments:  # mgcv's centring counts a repeated row once
        terms = model.predict(type="terms")
        parametric.loc[0, "estimate"] -= terms[summary.smooth.index].mean().sum()
    gaps = (summary.parametric.estimate.to_numpy() - parametric.estimate) / parametric.se
    assert gaps.abs().max() < 0.05
    # Each package splits a factor smooth's lines into two variances in its own way.
    if '"fs"' not in case.formula:
        np.testing.assert_allclose(summary.parametric.se, parametric.se, rtol=0.01)
        np.testing.assert_allclose(summary.parametric.p_value, parametric.p_value, 0.02, 1e-5)
    # Where terms overlap, each package gives the shared line to a different one.
    if case.same_tests and case.name != "boston_s_and_te":
        np.testing.assert_allclose(summary.smooth.p_value, smooth.p_value.astype(float), 0.03, 2e-4)


@pytest.mark.parametrize("case", RANDOM, ids=lambda c: c.name)
def test_variance_components(case):
    ours = nept_gam.fit(case.formula, load(case), **case.arguments).variance_components()
    theirs = pd.DataFrame(stored(case)["variance_components"]).T
    random = ~ours.index.isin(["s(uvb)"])
    np.testing.assert_allclose(ours.sd[random], theirs.sd[random], rtol=0.002)
    np.testing.assert_allclose(ours[random][list(theirs)], theirs[random], rtol=0.05)
