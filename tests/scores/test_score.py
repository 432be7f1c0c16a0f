"""`score` against scikit-learn, statsmodels and sums written out."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning
from nept_gam.numerics.ranking import Ranking
from tests.scores.tables import MODELS, TEST, TRAIN, model


def assert_has(score, expected, rel=1e-9):
    assert score[list(expected)].to_dict() == pytest.approx(expected, rel=rel)


def assert_same(a, b):
    pd.testing.assert_series_equal(a, b, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_every_family_gives_its_own_deviance_and_scores_when_loaded(name, tmp_path):
    fitted = model(name)
    own = fitted.score(TRAIN)
    assert np.isfinite(own).all() and own["count"] == fitted.nobs
    if name != "quantile":
        assert own["deviance"] == pytest.approx(fitted.deviance, rel=1e-7)
    if name != "quantile" and "deviance_explained" in own:
        explained = 1 - fitted.deviance / fitted.statistics.null_deviance
        assert own["deviance_explained"] == pytest.approx(explained, rel=1e-6)
    fitted.save(tmp_path / "model.gam")
    shuffled = TRAIN.sample(frac=1, random_state=0)
    assert_same(nept_gam.load(tmp_path / "model.gam").score(shuffled), own)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "trials", "ordinal", "quantile", "cox"])
def test_freq_weights_are_repeated_rows(name):
    repeated = TEST.loc[TEST.index.repeat(TEST.f)]
    tallied = model(name).score(TEST, freq_weights="f")
    assert_same(tallied, model(name).score(repeated, freq_weights=1))


def test_numbers():
    fitted, weights = model("gaussian"), TEST.w * TEST.f
    frame, score = fitted.get_prediction(TEST).summary_frame(0.2), fitted.score(TEST, alpha=0.2)
    pair, weighted = (TEST.y, frame["mean"]), {"sample_weight": weights}
    sd = np.sqrt(fitted.scale / TEST.w)
    expected = {
        "deviance": weights @ (TEST.y - frame["mean"]) ** 2,
        "mean_deviance": metrics.mean_squared_error(*pair, **weighted),
        "rmse": metrics.root_mean_squared_error(*pair, **weighted),
        "mae": metrics.mean_absolute_error(*pair, **weighted),
        "r_squared": metrics.r2_score(*pair, **weighted),
        "bias": np.average(frame["mean"] - TEST.y, weights=weights),
        "log_loss": -np.average(stats.norm.logpdf(*pair, sd), weights=TEST.f),
        "coverage": np.average(
            TEST.y.between(frame.obs_ci_lower, frame.obs_ci_upper), weights=weights
        ),
        "width": np.average(frame.obs_ci_upper - frame.obs_ci_lower, weights=weights),
    }
    assert_has(score, expected)
    x = np.linspace(-12, 12, 4001)[:, None]
    squares = (stats.norm.cdf(x, frame["mean"], sd) - (x >= TEST.y.to_numpy())) ** 2
    assert_has(score, {"crps": np.average(squares.sum(axis=0) * 0.006, weights=weights)}, 1e-3)
    assert "gini" not in score and "auc" not in score


def test_coverage_is_that_of_any_conformal_intervals():
    fitted = nept_gam.fit("y ~ x + g", TRAIN)
    noisier = TEST.assign(y=TEST.y + 3 * np.random.default_rng(0).normal(size=len(TEST)))
    before, after = (each.score(noisier) for each in (fitted, fitted.calibrate(noisier)))
    assert before["coverage"] < 0.6 and 0.95 <= after["coverage"] < 0.96
    assert after["rmse"] == before["rmse"]


def pairwise_gini(rate, exposure, amount):
    """Over all pairs: the higher rate's amount times the other's exposure, less the reverse."""
    rate, exposure, amount = map(np.asarray, (rate, exposure, amount))
    signs = np.sign(np.subtract.outer(rate, rate).round(12))
    return amount @ signs @ exposure / (amount.sum() * exposure.sum())


def test_counts_with_an_exposure():
    mean, score = model("poisson").predict(TEST), model("poisson").score(TEST)
    family, exposure = sm.families.Poisson(), TEST.e
    null = exposure * TEST.claims.sum() / exposure.sum()
    gini = pairwise_gini(mean / exposure, exposure, TEST.claims)
    expected = {
        "deviance": family.deviance(TEST.claims, mean),
        "deviance_explained": 1 - score["deviance"] / family.deviance(TEST.claims, null),
        "log_loss": -stats.poisson.logpmf(TEST.claims, mean).mean(),
        "actual_over_expected": TEST.claims.sum() / mean.sum(),
        "gini": gini,
        "normalized_gini": gini / pairwise_gini(TEST.claims / exposure, exposure, TEST.claims),
    }
    assert_has(score, expected, 1e-7)


def test_an_exposure_orders_the_rows_alike_as_an_offset_and_as_a_weight():
    """With factors alone, rates tie but for rounding."""
    counts = nept_gam.fit("claims ~ g + offset(log(e))", TRAIN, family="poisson")
    rates = nept_gam.fit("I(claims / e) ~ g", TRAIN, family="quasipoisson", weights="e")
    names = ["deviance", "deviance_explained", "gini", "normalized_gini", "actual_over_expected"]
    assert_has(counts.score(TEST), rates.score(TEST)[names].to_dict(), 1e-5)
    pd.testing.assert_frame_equal(counts.lift(TEST), rates.lift(TEST))
    assert len(counts.lift(TEST)) == 3


def test_rates_get_no_scores_of_a_distribution_of_counts():
    with pytest.warns(NeptGamWarning, match="whole counts"):
        rates = nept_gam.fit("I(claims / e) ~ x + g", TRAIN, family="poisson", weights="e")
    assert not {"log_loss", "crps", "coverage", "width"} & set(rates.score(TEST).index)
    pd.testing.assert_frame_equal(rates.calibration(TEST), model("poisson").calibration(TEST))


def test_without_alpha_only_the_dear_scores_go():
    whole, quick = (model("tweedie").score(TEST, alpha=alpha) for alpha in (0.05, None))
    assert_same(quick, whole.drop(["crps", "coverage", "width"]))
    folded = nept_gam.cross_validate("y ~ x", TRAIN, 2, alpha=None)
    assert folded.scores.columns[-1] == "r_squared"


def test_amounts():
    pair = TEST.cost / TEST.e, model("tweedie").predict(TEST)
    options = {"sample_weight": TEST.e, "power": 1.4}
    expected = {
        "mean_deviance": metrics.mean_tweedie_deviance(*pair, **options),
        "deviance_explained": metrics.d2_tweedie_score(*pair, **options),
    }
    assert_has(model("tweedie").score(TEST), expected)


def binary_metrics(outcomes, chances, weights):
    auc = metrics.roc_auc_score(outcomes, chances, sample_weight=weights)
    return {
        "log_loss": metrics.log_loss(outcomes, chances, sample_weight=weights),
        "brier": metrics.brier_score_loss(outcomes, chances, sample_weight=weights),
        "accuracy": metrics.accuracy_score(outcomes, chances > 0.5, sample_weight=weights),
        "auc": auc,
        "gini": 2 * auc - 1,
    }


@pytest.mark.parametrize(("name", "weights"), [("binary", "f"), ("survey", "w")])
def test_binary_outcomes(name, weights):
    score = model(name).score(TEST)
    assert_has(score, binary_metrics(TEST.event, model(name).predict(TEST), TEST[weights]))
    assert "coverage" not in score


def test_only_the_ratios_of_sampling_weights_matter():
    assert_same(model("survey").score(TEST), model("survey").score(TEST, weights=1e3 * TEST.w))


def test_trials_count_one_by_one_however_they_are_given():
    score, chances = model("trials").score(TEST), np.tile(model("trials").predict(TEST), 2)
    counts = np.r_[TEST.hits, TEST.trials - TEST.hits]
    assert_has(score, binary_metrics(np.repeat([1, 0], len(TEST)), chances, counts))
    shares = nept_gam.fit("I(hits / trials) ~ x + g", TRAIN, family="binomial", weights="trials")
    assert_has(shares.score(TEST), score.to_dict(), 1e-6)
    assert 0.95 < score["coverage"] <= 1


@pytest.mark.parametrize("name", ["multinomial", "ordinal"])
def test_classes(name):
    chances, score = model(name).predict(TEST).to_numpy(), model(name).score(TEST)
    hits, weighted = np.eye(3)[TEST.grade], {"sample_weight": TEST.w}
    expected = {
        "log_loss": metrics.log_loss(TEST.grade, chances, **weighted),
        "accuracy": metrics.accuracy_score(TEST.grade, chances.argmax(axis=1), **weighted),
        "auc": metrics.roc_auc_score(TEST.grade, chances, multi_class="ovr", **weighted),
        "brier": np.average(((chances - hits) ** 2).sum(axis=1), weights=TEST.w),
    }
    if name == "ordinal":
        gaps = (chances - hits).cumsum(axis=1)
        link, grade = model(name).predict(TEST, type="link").to_numpy()[:, 0], TEST.grade.to_numpy()
        pairs = np.outer(TEST.w, TEST.w) * (grade[:, None] > grade)
        expected["crps"] = np.average((gaps**2).sum(axis=1), weights=TEST.w)
        expected["concordance"] = (pairs * (link[:, None] > link)).sum() / pairs.sum()
    assert_has(score, expected)


def test_a_quantile():
    pair = TEST.y, model("quantile").predict(TEST)
    pinball = metrics.mean_pinball_loss(*pair, alpha=0.8, sample_weight=TEST.w)
    least = min(TEST.w @ ((TEST.y - c) * (0.8 - (TEST.y < c))) for c in TEST.y) / TEST.w.sum()
    expected = {
        "pinball": pinball,
        "deviance": 2 * pinball * TEST.w.sum(),
        "deviance_explained": 1 - pinball / least,
        "coverage": np.average(pair[0] <= pair[1], weights=TEST.w),
    }
    assert_has(model("quantile").score(TEST), expected)


def test_a_cox_model_expects_the_events_of_its_own_rows_and_of_its_curves():
    assert model("cox").score(TRAIN)["actual_over_expected"] == pytest.approx(1)
    test = TEST.assign(time=TEST.time.clip(upper=2) - 0.01)
    hazards = -np.log1p(-model("cox").cdf(test))
    ratio = test.f @ test.died / (test.f @ hazards)
    assert_has(model("cox").score(test), {"actual_over_expected": ratio})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans(), st.floats(0.1, 9)), max_size=30))
def test_the_area_with_ties_and_weights_is_scikit_learns(rows):
    keys, hits, weights = np.array([(0, True, 1), (1, False, 2), *rows], float).T
    area = Ranking(keys).area(weights * hits, weights * (1 - hits))
    assert area == pytest.approx(metrics.roc_auc_score(hits, keys, sample_weight=weights))


@pytest.mark.parametrize("name", ["gaussian", "cox"])
def test_any_kind_of_table_gives_the_same_scores(name, tmp_path):
    expected = model(name).score(TEST)
    TEST[:100].to_parquet(tmp_path / "a.parquet")
    TEST[100:].to_parquet(tmp_path / "b.parquet")
    for test in (pl.from_pandas(TEST), TEST.to_dict("list"), tmp_path, dd.from_pandas(TEST, 3)):
        assert_same(model(name).score(test), expected)
    assert_same(pickle.loads(pickle.dumps(model(name))).score(TEST), expected)


def test_rows_that_cannot_be_scored_are_counted_and_named():
    fitted, test = model("scale_formula"), TEST.copy()
    test.loc[0, "y"] = test.loc[1, "x"] = test.loc[2, "z"] = test.loc[3, "w"] = np.nan
    test.loc[4, "w"] = 0
    for table in (test, dd.from_pandas(test, chunksize=4).partitions[:3]):
        with pytest.warns(NeptGamWarning, match="4 of .* rows are not scored.*1 in 'z'") as notes:
            score = fitted.score(table)
        assert len(notes) == 1 and score["dropped"] == 4
        assert_same(score.drop("dropped"), fitted.score(TEST[5 : len(table)]).drop("dropped"))
    with pytest.raises(DataError, match="None of the 5 rows can be scored"):
        fitted.score(test[:5])


def test_modelled_gaps_keep_their_rows():
    train = TRAIN.assign(x=TRAIN.x.mask(TRAIN.z < 0.2))
    fitted = nept_gam.fit("y ~ x + g", train, missing="model")
    assert_has(fitted.score(train), {"deviance": fitted.deviance, "count": len(train)}, 1e-7)


def test_lags_read_the_test_rows_and_the_end_of_the_fitted_ones():
    series = TRAIN.assign(step=np.arange(len(TRAIN)))
    fitted = nept_gam.fit("y ~ lag(y, 1)", series[:200], time="step")
    errors = (series.y - fitted.params.iloc[0] - fitted.params.iloc[1] * series.y.shift())[200:]
    assert_has(fitted.score(series[200:]), {"deviance": errors @ errors, "count": 40})


def test_an_impossible_response_makes_the_deviance_infinite_with_a_warning():
    maxima = {"y": stats.genextreme.rvs(0.4, size=200, random_state=0)}
    with pytest.warns(NeptGamWarning, match="deviance is infinite.* in row 1"):
        score = nept_gam.fit("y ~ 1", maxima, family="gevlss").score({"y": [0.5, 30.0]})
    assert score["deviance"] == score["log_loss"] == np.inf and 14 < score["crps"] < 16


def test_a_family_of_ones_own_gets_the_scores_that_its_methods_allow():
    class Bare(nept_gam.families.GaussianLocationScale):
        quantile = nept_gam.families.Family.quantile

    class Squares(nept_gam.families.RealFamily):
        scale_known = True

        def deviance(self, y, eta, w, backend):
            return w * (y - eta) ** 2

        def working(self, y, eta, w, backend, observed):
            return w * (y - eta) ** 2, w * (y - eta), w

    plain = nept_gam.fit("y ~ x", TRAIN).score(TEST)
    for family in (Bare(), Squares()):
        fitted = nept_gam.fit("y ~ x", TRAIN, family=family)
        score = fitted.score(TEST)
        assert score["rmse"] == pytest.approx(plain["rmse"])
        assert "crps" not in score and "coverage" not in score
        assert np.isfinite(fitted.calibration(TEST)).all(axis=None)


def test_weights_that_the_table_lacks_are_not_passed_over():
    with pytest.warns(NeptGamWarning, match="weights= from 'w', which this table lacks"):
        score = model("gamma").score(TEST.drop(columns="w"))
    assert score["rmse"] == pytest.approx(model("gamma").score(TEST, weights=1)["rmse"])


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (DataError, "level 'new' in row 0", lambda: model("poisson").score(TEST.assign(g="new"))),
        (DataError, "level '7' in row 0", lambda: model("ordinal").score(TEST.assign(grade=7))),
        (DataError, "no column 'size'", lambda: model("gamma").score(TEST.drop(columns="size"))),
        (DataError, "values above 0", lambda: model("gamma").score(TEST.assign(size=0))),
        (DataError, "has 2 values", lambda: model("gamma").score(TEST, weights=[1, 2])),
        (ArgumentError, "alpha", lambda: model("binary").score(TEST, alpha=2)),
        (ArgumentError, "whole model", lambda: model("scale_formula").scale_model.score(TEST)),
        (ArgumentError, "whole model", lambda: model("gammals").predictors["mean"].score(TEST)),
        (ArgumentError, "bins must be", lambda: model("binary").lift(TEST, 0)),
        (ArgumentError, "Use lift", lambda: model("gaussian").lorenz(TEST)),
    ],
)
def test_refusals(error, text, call):
    with pytest.raises(error, match=text):
        call()


def test_other_predictions_are_scored_with_the_models_weights_and_exposure():
    test = TEST.assign(guess=TEST.e * (0.5 + TEST.z))
    found = model("poisson").score(test, predictions="guess")
    deviance = metrics.mean_poisson_deviance(test.claims, test.guess)
    log_loss = -stats.poisson.logpmf(test.claims, test.guess).mean()
    assert_has(found, {"mean_deviance": deviance, "log_loss": log_loss})
    lowest = test[test.z < 0.5]
    lift = model("poisson").lift(lowest, 1, predictions=lowest.guess)
    assert lift.predicted[0] == pytest.approx(lowest.guess.sum() / lowest.e.sum())
    assert_same(model("poisson").score(dd.from_pandas(test, 2), predictions="guess"), found)
    for name in ("tweedie", "trials", "quantile"):
        own = model(name).score(TEST, predictions=model(name).predict(TEST))
        assert "width" not in own
        assert_same(own, model(name).score(TEST)[own.index])


@pytest.mark.parametrize(
    ("name", "given", "error", "text"),
    [
        ("poisson", -TEST.e, DataError, "in row 0, which is no mean of the poisson"),
        ("poisson", TEST.e.mask(TEST.index == 7), DataError, "is nan in row 7"),
        ("binary", "e", DataError, "'e' is .* no mean of the binomial"),
        ("gaussian", "g", DataError, "must be numbers"),
        ("multinomial", "x", ArgumentError, "one number for a row"),
        ("cox", "x", ArgumentError, "one number for a row"),
    ],
)
def test_predictions_that_cannot_be_scored(name, given, error, text):
    with pytest.raises(error, match=text):
        model(name).score(TEST, predictions=given)


def test_the_range_of_chance_allows_for_clusters():
    """Each row is there four times, so a mean has four times the variance of independent rows."""
    train, test = (each.reset_index(names="id").loc[each.index.repeat(4)] for each in (TRAIN, TEST))
    options = {"cov_type": "cluster", "cluster": "id"}
    fitted = nept_gam.fit("y ~ x", train, **options)
    errors = test.y - fitted.predict(test)
    variance = len(test) * fitted.scale + 3 * (errors**2).sum()
    found = fitted.calibration(test, 1).iloc[0]
    assert found.upper - found.predicted == pytest.approx(1.959964 * variance**0.5 / len(test))
    pd.testing.assert_frame_equal(
        fitted.calibration(dd.from_pandas(test, 3)), fitted.calibration(test)
    )
    folded = [nept_gam.cross_validate("y ~ x", train, train.id % 2, by) for by in (None, "id")]
    plain, grouped = (each.calibration(1).eval("upper - predicted")[0] for each in folded)
    gain = 3 * ((train.y - folded[0].predictions) ** 2).sum() / len(train) ** 2
    assert grouped**2 - plain**2 == pytest.approx(1.959964**2 * gain)
