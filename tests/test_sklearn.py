import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nept_gam
from nept_gam.sklearn import EXPECTED_FAILED_CHECKS, GAMClassifier, GAMRegressor

# Held-out rows may lie beyond the training range, and scikit-learn's examples are separable.
tolerant = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"wind speed": rng.random(400), "y": rng.integers(0, 3, 400)})
    X["g"] = rng.choice([*"abc"], 400)
    y = np.sin(6 * X["wind speed"]) + X.y / 2 + (X.g == "b") + 0.2 * rng.standard_normal(400)
    return X, y


@tolerant
@parametrize_with_checks(
    [GAMRegressor(), GAMClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_default_terms_suit_each_column(data):
    X, y = data
    estimator = GAMRegressor().fit(X.assign(constant=1), y)
    by_hand = GAMRegressor('s(`wind speed`) + s(y) + s(g, bs="re")').fit(X, y)
    assert estimator.model_.formula == 'y_ ~ s(., bs="re")'
    np.testing.assert_allclose(estimator.model_.params, by_hand.model_.params, rtol=1e-9)
    assert np.isfinite(estimator.predict(X.assign(g="new", constant=1))).all()


def test_it_equals_a_plain_fit(data):
    X, y = data
    counts, weights = np.rint(np.exp(y)), np.linspace(0, 2.5, len(y))
    terms = "s(`wind speed`, k=6) + g"
    plain = nept_gam.fit(f"n ~ {terms}", X.assign(n=counts), family="poisson", weights=weights)
    for table in (X, polars.from_pandas(X)):
        estimator = GAMRegressor(terms, family="poisson", select=False).fit(table, counts, weights)
        np.testing.assert_allclose(estimator.predict(table), plain.predict(X), rtol=1e-9)


@pytest.mark.parametrize("kind", [GAMRegressor, GAMClassifier])
def test_whole_weights_add_no_rows(kind):
    rng = np.random.default_rng(2)
    X, weights = rng.random((300, 2)), rng.integers(20, 100, 300)
    y = np.sin(6 * X[:, 0]) + rng.normal(size=300) > 0
    whole, shares = (kind().fit(X, y, each) for each in (weights, weights / weights.sum()))
    method = "predict" if kind is GAMRegressor else "decision_function"
    np.testing.assert_allclose(getattr(whole, method)(X), getattr(shares, method)(X), atol=1e-3)


@tolerant
def test_pipelines_grid_search_and_cross_validation(data):
    X, y = data
    assert cross_val_score(GAMRegressor(), X, y, cv=3).min() > 0.9
    pipeline = make_pipeline(StandardScaler(), GAMRegressor())
    grid = {"gamregressor__terms": ["x0 + x1", "s(x0) + x1", "x1"]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X.iloc[:, :2], y)
    assert search.best_params_ == {"gamregressor__terms": "s(x0) + x1"}


def test_several_classes_get_their_probabilities():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 4000)
    truth = np.exp([1.5 * x, np.cos(3 * x), -1.5 * x]).T
    truth /= truth.sum(axis=1, keepdims=True)
    labels = np.array(["a", "b", "c"])[(rng.random((4000, 1)) > truth.cumsum(axis=1)).sum(axis=1)]
    estimator = GAMClassifier().fit(x[:, None], labels)
    assert np.abs(estimator.predict_proba(x[:, None]) - truth).mean() < 0.025


def test_many_classes_are_fitted_jointly_and_each_still_has_a_model():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"x": rng.random(400)})
    y = np.array([5, 7, 9])[(3 * X.x + rng.normal(size=400)).clip(0, 2).astype(int)]
    joint, apart = (GAMClassifier(multi_class=kind).fit(X, y) for kind in ("auto", "ovr"))
    assert joint.model_.family.name == "multinomial" and apart.model_ is None
    np.testing.assert_allclose(joint.predict_proba(X), joint.model_.predict())
    for j, (ours, theirs) in enumerate(zip(joint.models_, apart.models_, strict=True)):
        assert np.abs(ours.predict(X) - theirs.predict(X)).mean() < 0.03
        np.testing.assert_allclose(ours.predict(X, "link"), joint.decision_function(X)[:, j])
    assert "s(x)" in str(joint.models_[0].summary())
    shaped = 's(x, shape="increasing")'
    assert GAMClassifier(shaped, select=False).fit(X, y).model_ is None
    with pytest.raises(nept_gam.FormulaError, match="A shape"):
        GAMClassifier(shaped, select=False, multi_class="multinomial").fit(X, y)


def test_bad_input_is_named(data):
    X, y = data
    holed = X.assign(y=X.y.where(X.index != 7))
    with pytest.raises(nept_gam.DataError, match="position 7"):
        GAMRegressor("g + offset(y)").fit(X, y).predict(holed)
    with pytest.raises(nept_gam.ArgumentError, match="right side"):
        GAMRegressor("price ~ g").fit(X, y)


def test_missing_inputs_are_modelled(data):
    X, y = data
    holed = X.assign(y=X.y.where(X.index % 5 != 0), g=X.g.where(X.index % 7 != 0))
    regressor = GAMRegressor().fit(holed, y)
    assert regressor.__sklearn_tags__().input_tags.allow_nan and regressor.model_.nobs == len(X)
    np.testing.assert_allclose(regressor.predict(holed), regressor.model_.fittedvalues)
    with pytest.warns(nept_gam.NeptGamWarning, match="'y' is missing"):
        assert np.isfinite(GAMRegressor().fit(X, y).predict(holed)).all()


def test_scikit_learn_is_imported_only_on_use():
    script = (
        "import sys, nept_gam; assert 'sklearn' not in sys.modules; nept_gam.sklearn.GAMRegressor"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
