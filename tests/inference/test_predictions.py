"""Predictions, contrasts, partial dependence and draws, against the model matrix and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import nept_gam


def errors(rows, model):
    return np.sqrt(((rows @ model.cov_params()) * rows).sum(axis=1))


def test_a_linear_model_is_weighted_least_squares(data):
    ours = nept_gam.fit("y ~ x * f + z", data, weights="e")
    theirs = smf.wls("y ~ x * f + z", data, weights=data.e).fit()
    for name in ("params", "bse"):
        np.testing.assert_allclose(getattr(ours, name)[theirs.params.index], getattr(theirs, name))
    np.testing.assert_allclose(ours.conf_int(0.1).loc[theirs.params.index], theirs.conf_int(0.1))
    assert (ours.llf, ours.aic) == pytest.approx((theirs.llf, theirs.aic + 2))  # with the scale
    expected = theirs.get_prediction(data, weights=data.e).summary_frame(0.1)
    np.testing.assert_allclose(
        ours.get_prediction(data).summary_frame(0.1)[list(expected)], expected
    )
    joint = theirs.wald_test_terms(scalar=True).table.loc["x:f"]
    found = ours.summary().parametric_terms.loc["x:f"]
    assert (found.statistic, found.p_value) == pytest.approx((joint.statistic, joint.pvalue))


def test_every_type_of_prediction_follows_from_the_model_matrix(poisson, data):
    rows = poisson.predict(data, "lpmatrix")
    eta, se = rows @ poisson.params + np.log(data.e), errors(rows, poisson)
    np.testing.assert_allclose(poisson.predict(data, "link"), eta)
    terms = poisson.predict(data, "terms").sum(axis=1)
    np.testing.assert_allclose(terms + poisson.params["Intercept"] + np.log(data.e), eta)
    pd.testing.assert_series_equal(poisson.fittedvalues, np.exp(eta), check_names=False)
    frame = poisson.get_prediction(data).summary_frame()
    np.testing.assert_allclose(frame.mean_se, np.exp(eta) * se)
    np.testing.assert_allclose(frame.mean_ci_upper, np.exp(eta + stats.norm.isf(0.025) * se))


def test_an_excluded_term_needs_no_column(poisson, data):
    rows = poisson.predict(data, "lpmatrix")
    rows[rows.filter(like="s(id)").columns] = 0.0
    found = poisson.get_prediction(data.drop(columns="id"), "link", exclude="s(id)")
    np.testing.assert_allclose(found.predicted_mean, rows @ poisson.params + np.log(data.e))
    np.testing.assert_allclose(found.se_mean, errors(rows, poisson))


def test_an_unseen_group_adds_the_variance_between_groups(gaussian, data):
    new = data.head(5).assign(id=1)
    unseen, typical = gaussian.get_prediction(new), gaussian.get_prediction(new, exclude="s(id)")
    between = gaussian.variance_components().variance["s(id)"]
    np.testing.assert_allclose(unseen.predicted_mean, typical.predicted_mean)
    np.testing.assert_allclose(unseen.se_mean**2, typical.se_mean**2 + between, 1e-3)


@pytest.mark.parametrize("type", ["link", "response"])
def test_a_contrast_is_a_difference_of_rows(poisson, data, type):
    a, b = data.head(4), data.head(4).assign(f="b", x=0.3, e=2.0)
    means = [poisson.predict(side, type) for side in (a, b)]
    first, second = (
        poisson.predict(side, "lpmatrix").mul(mean if type == "response" else 1, axis=0)
        for side, mean in zip((a, b), means, strict=True)
    )
    found = poisson.contrast(a, b, type=type)
    np.testing.assert_allclose(found.estimate, means[0] - means[1])
    np.testing.assert_allclose(found.se, errors(first - second, poisson))
    np.testing.assert_allclose(found.p_value, 2 * stats.norm.sf(abs(found.estimate / found.se)))


def test_partial_dependence_averages_the_predictions(poisson, data):
    table = poisson.partial_dependence(["x", "f"], grid={"x": [0.2, 0.7], "f": ["a", "c"]})
    assert len(table) == 2
    for point in table.itertuples():
        changed = data.assign(x=point.x, f=point.f)
        means = poisson.predict(changed)
        slopes = (means @ poisson.predict(changed, "lpmatrix") / len(data)).to_frame().T
        assert point.estimate == pytest.approx(means.mean())
        assert point.se == pytest.approx(errors(slopes, poisson).item())
        assert 0 < point.lower < point.estimate < point.upper


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_draws_agree_with_the_observation_intervals(name, data, request):
    model, new = request.getfixturevalue(name), data.head(6).assign(id=[100, 101, 102, 1, 1, 2])
    draws = model.simulate(new, nsim=20_000, seed=1)
    frame = model.get_prediction(new).summary_frame(0.2)
    inside = draws.ge(frame.obs_ci_lower, axis=0) & draws.le(frame.obs_ci_upper, axis=0)
    strictly = draws.gt(frame.obs_ci_lower, axis=0) & draws.lt(frame.obs_ci_upper, axis=0)
    assert inside.mean(axis=1).min() > 0.79 and strictly.mean(axis=1).max() < 0.81
    # Rows of one new group share its effect.
    correlations = np.corrcoef(draws)
    assert correlations[3, 4] > correlations[3, 5] + 0.2
    assert model.simulate(new, 3, seed=2).equals(model.simulate(new, 3, seed=2))


def test_residuals_of_each_type(poisson, data):
    mu = poisson.fittedvalues
    np.testing.assert_allclose(poisson.residuals("response"), data.n - mu)
    np.testing.assert_allclose(poisson.residuals("pearson"), (data.n - mu) / np.sqrt(mu))
    assert (poisson.residuals() ** 2).sum() == pytest.approx(poisson.deviance, 1e-5)
    uniform = stats.norm.cdf(poisson.residuals("quantile"))
    assert (stats.poisson.cdf(data.n - 1, mu) <= uniform + 1e-12).all()
    assert (uniform <= stats.poisson.cdf(data.n, mu) + 1e-12).all()
