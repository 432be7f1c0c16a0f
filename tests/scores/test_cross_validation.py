"""`cross_validate` against fits made by hand, and what its folds promise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn import metrics

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning, cross_validate
from nept_gam.workflows.folds import deal_groups
from tests.scores.tables import MODELS, TRAIN

DATA = TRAIN.set_axis([f"row {j}" for j in range(len(TRAIN))])


@pytest.mark.parametrize(
    "name", ["gaussian", "poisson", "trials", "multinomial", "cox", "censored_normal", "quantile"]
)
def test_each_fold_is_a_fit_to_the_others(name):
    formula, options = MODELS[name]
    found = cross_validate(formula, DATA, 2, **options)
    held = found.folds == 1
    model = nept_gam.fit(formula, DATA[~held], **options)
    assert found.predictions.index.equals(DATA.index) and held.sum() == 120
    np.testing.assert_allclose(found.predictions[held], model.predict(DATA[held]), rtol=1e-9)
    np.testing.assert_allclose(found.scores.loc[1], model.score(DATA[held]), rtol=1e-9)
    if name != "cox":
        assert found.overall["deviance"] == pytest.approx(found.scores.deviance.sum())
    if name in ("cox", "censored_normal", "quantile"):
        assert len(found.plot(ax=Figure().subplots(2)).axes[1].lines) > 1


def test_overall_scores_are_those_of_the_pooled_predictions():
    found = cross_validate("event ~ x + g", DATA, family="binomial", weights="w")
    pair, weighted = (DATA.event, found.predictions), {"sample_weight": DATA.w}
    assert found.scores.index.tolist() == [0, 1, 2, 3, 4]
    assert found.overall["auc"] == pytest.approx(metrics.roc_auc_score(*pair, **weighted))
    assert found.overall["log_loss"] == pytest.approx(metrics.log_loss(*pair, **weighted))
    assert found.calibration(1).predicted[0] == pytest.approx(np.average(pair[1], weights=DATA.w))
    assert "5 folds, on 240 observations" in repr(found)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_pooled_hazards_do_not_depend_on_where_an_input_has_its_zero():
    plain, moved = (
        cross_validate(f"Surv(time, died) ~ {x}", DATA, 3, family="cox") for x in ("x", "I(x + 90)")
    )
    pd.testing.assert_series_equal(plain.overall, moved.overall, rtol=1e-6)
    pd.testing.assert_frame_equal(plain.lift(), moved.lift(), rtol=1e-6)
    assert plain.overall["concordance"] == pytest.approx(plain.scores.concordance.mean(), abs=0.02)


def test_nothing_is_learned_from_a_folds_own_rows():
    formula = "y ~ s(x) + s(z, k=4) + poly(e, 2) + g"
    data = DATA.assign(z=DATA.z.mask(DATA.w > 1.8))
    first = cross_validate(formula, data, 2, missing="model")
    held, changed = first.folds == 0, data.copy()
    changed.loc[held, "y"] = 100 - 7 * data.y
    second = cross_validate(formula, changed, 2, missing="model")
    assert second.folds.equals(first.folds)
    assert second.predictions[held].equals(first.predictions[held])
    assert (second.predictions - first.predictions)[~held].min() > 50
    # Nor do its inputs move the knots, the scalings or the values that fill gaps.
    moved = held & (data.f == 1)
    changed.loc[moved, ["x", "z", "e"]] *= 30
    third = cross_validate(formula, changed, first.folds, missing="model")
    np.testing.assert_allclose(*(each.predictions[held & ~moved] for each in (first, third)), 1e-6)


def test_folds_follow_the_seed_and_neither_the_order_nor_the_formula_nor_the_library():
    first = cross_validate("y ~ x", DATA, 3)
    shuffled = DATA.sample(frac=1, random_state=0)[DATA.columns[::-1]].astype({"g": "category"})
    assert cross_validate("y ~ g", shuffled, 3).folds[DATA.index].equals(first.folds)
    assert cross_validate("y ~ x", pl.from_pandas(DATA), 3).folds.tolist() == first.folds.tolist()
    assert 0.2 < (cross_validate("y ~ x", DATA, 3, seed=1).folds == first.folds).mean() < 0.45
    few = DATA[["y", "g"]]  # whose rows differ in little but the response
    folds = [cross_validate("y ~ g", own, 3).folds for own in (few, few.sort_values("y"))]
    assert folds[1][few.index].equals(folds[0])


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_rare_outcomes_are_spread_evenly(family):
    data = DATA.assign(y=1 * (np.arange(len(DATA)) % 20 == 0))
    folds = cross_validate("y ~ 1", data, 4, family=family).folds
    assert data.y.groupby(folds).sum().tolist() == [3] * 4


def test_groups_stay_whole_and_folds_balanced():
    shop = np.random.default_rng(0).geometric(0.08, len(DATA))
    data = DATA[["y", "x"]].assign(shop=shop)
    found = cross_validate("y ~ .", data, 4, groups="shop")
    assert found.folds.groupby(shop).nunique().max() == 1 and np.ptp(found.scores["count"]) <= 2
    other = cross_validate("y ~ x", data[::-1], 4, groups=shop[::-1])
    pd.testing.assert_series_equal(other.predictions[::-1], found.predictions)  # so . was only x
    assert not cross_validate("y ~ x", data, 4, "shop", seed=1).folds.equals(found.folds)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 200), min_size=5, max_size=40), st.integers(2, 5))
def test_no_fold_is_empty_or_more_than_a_group_from_another(sizes, count):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    totals = np.bincount(
        deal_groups(groups, 0 * groups, np.ones(len(groups)), count, 0), None, count
    )
    assert totals.min() > 0 and np.ptp(totals) <= max(sizes)


def test_groups_with_rare_events_are_spread_however_many_there_are():
    groups = np.arange(40_000) // 2
    events = 1 * (groups % 2000 == 7)
    folds = deal_groups(groups, events, np.ones(len(groups)), 5, 0)
    assert np.bincount(folds, events).tolist() == [4] * 5 and np.ptp(np.bincount(folds)) <= 16


def test_labels_name_the_folds_and_arrays_are_split_with_the_rows():
    data = DATA.assign(id=np.arange(len(DATA)) // 4)
    options = {"weights": "w", "freq_weights": "f", "cluster": "id"}
    named = cross_validate("y ~ x", data, "g", cov_type="cluster", **options)
    arrays = {name: data[column].to_numpy() for name, column in options.items()}
    given = cross_validate("y ~ x", data[["y", "x"]], data.g, cov_type="cluster", **arrays)
    assert named.scores.index.tolist() == ["a", "b", "c"] and (named.folds == data.g).all()
    pd.testing.assert_frame_equal(given.scores, named.scores)


def test_a_table_of_counts_is_dealt_by_observation():
    """Whole rows would give an AUC under a half: each is predicted from the opposite outcome."""
    cells = pd.DataFrame({"g": [*"aabbcc"], "y": [0, 1] * 3, "n": [800, 200, 500, 500, 300, 700]})
    found = cross_validate("y ~ g", cells, family="binomial", freq_weights="n")
    whole = nept_gam.fit("y ~ g", cells, family="binomial", freq_weights="n").score(cells)
    assert found.overall["count"] == 3000 and found.folds.isna().all()
    assert 0 < found.overall["deviance"] - whole["deviance"] < 25
    np.testing.assert_allclose(found.predictions, np.repeat([0.2, 0.5, 0.7], 2), atol=0.01)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("y ~ x + relevel(g, 'rare')", {}),
        ("y ~ x", {"scale_formula": "~ g"}),
        ("Surv(time, died) ~ x + strata(g)", {"family": "cox"}),
    ],
)
def test_the_commonest_level_stands_in_for_one_that_a_fit_lacks(formula, options):
    data, folds = DATA.copy(), np.arange(len(DATA)) % 2
    data.loc[["row 3", "row 5"], "g"] = "rare"
    with pytest.warns(NeptGamWarning) as notes:
        found = cross_validate(formula, data, folds, **options)
    assert sum("occurs in one fold alone" in str(note.message) for note in notes) == 1
    assert "row 'row 3' (and 1 more)" in str(notes[-1].message)
    model = nept_gam.fit(formula.replace("'rare'", "'b'"), data[::2], **options)
    test = data[1::2].replace({"g": {"rare": data.g[::2].mode()[0]}})
    np.testing.assert_allclose(found.predictions[1::2], model.predict(test))
    assert found.scores.iloc[1, -1] == pytest.approx(model.score(test).iloc[-1])
    assert found.overall["count"] == len(data)


def test_a_reference_that_no_row_has_is_refused_and_a_rare_switch_is_not():
    with pytest.raises(DataError, match=r"^'g' has no level 'rare' to be the reference"):
        cross_validate("y ~ relevel(g, 'rare')", DATA)
    data, folds = DATA.assign(on=1 * (DATA.index == "row 3")), np.arange(len(DATA)) % 2
    found = cross_validate("y ~ s(x, by=on, k=4)", data, folds)
    assert found.predictions["row 3"] == pytest.approx(data.y[::2].mean())


@pytest.mark.parametrize("response, family", [("y", "gaussian"), ("Surv(time, died)", "cox")])
def test_a_wild_input_that_rules_the_scores_is_named(response, family):
    data = DATA.assign(x=DATA.x.mask(DATA.index == "row 3", 200))
    with pytest.warns(NeptGamWarning, match="rest mostly on row 'row 3'.*'x' is outside"):
        cross_validate(f"{response} ~ x", data, 2, family=family)


def test_a_gap_is_no_level_and_stands_in_for_none():
    data, folds = DATA.assign(g=DATA.g.mask(DATA.z < 0.6)), np.arange(len(DATA)) % 2
    data.loc["row 3", "g"] = "rare"
    with pytest.warns(NeptGamWarning, match=r"scores of row 'row 3'\. "):
        found = cross_validate("y ~ g", data, folds, missing="model")
    usual = nept_gam.fit("y ~ g", data[::2], missing="model").predict({"g": data.g[::2].mode()})
    assert found.predictions["row 3"] == pytest.approx(usual[0])


def test_a_class_that_a_fit_lacks_has_no_chance():
    data = DATA.assign(grade=DATA.grade.mask(DATA.index == "row 9", -1))
    with pytest.warns(NeptGamWarning, match="infinite.* row 'row 9'"):
        found = cross_validate("grade ~ x", data, 2, family="ordinal")
    chances = found.predictions
    assert chances.columns.tolist() == [-1, 0, 1, 2] and chances.loc["row 9", -1] == 0
    assert np.isinf(found.scores.deviance).sum() == 1
    assert found.overall["accuracy"] == pytest.approx((chances.idxmax(axis=1) == data.grade).mean())


def test_unusable_rows_are_in_no_fold_and_warnings_come_once():
    data = DATA.assign(twin=2 * DATA.x, notes=[[1]] * len(DATA))
    data.loc["row 0", "y"] = data.loc["row 1", "x"] = np.nan
    with pytest.warns(NeptGamWarning) as notes:
        found = cross_validate("y ~ x + twin", data)
        clean = cross_validate("y ~ x + twin", data[2:])
    starts = [str(note.message)[:16] for note in notes]
    assert starts == ["Dropped 2 of 240", "In 5 of 5 folds:", "In 5 of 5 folds:"]
    assert found.predictions[:2].isna().all() and found.folds[:2].isna().all()
    assert found.predictions[2:].equals(clean.predictions) and found.overall["dropped"] == 2
    assert "leaves out 2 rows" in repr(found)


@pytest.mark.parametrize(
    ("error", "text", "options"),
    [
        (ArgumentError, "backtest", {"time": "time", "groups": "g"}),
        (ArgumentError, "backtest", {"ar": 1}),
        (ArgumentError, "backtest", {"formula": ["y ~ x", "~ lag(y, 1)"], "family": "gaulss"}),
        (ArgumentError, "from 2 to", {"folds": 1}),
        (ArgumentError, "whole number", {"folds": 2.5}),
        (ArgumentError, "seed", {"seed": -1}),
        (ArgumentError, "Did you mean 'family'", {"famly": "poisson"}),
        (DataError, "as many groups, and there are 3", {"groups": "g"}),
        (DataError, "as many usable rows", {"folds": 241}),
        (DataError, "parts the rows of the group 1", {"folds": "g", "groups": "f"}),
        (DataError, "no value in row 'row 0'", {"groups": [None, *range(239)]}),
        (DataError, "Parquet path or Dask frame.* in memory", {"data": "claims.parquet"}),
        (DataError, "has 3 values", {"weights": [1, 2, 3]}),
        (
            DataError,
            "leaves out fold 1: .*over 2 distinct",
            {"formula": "y ~ poly(f, 2)", "folds": "f"},
        ),
    ],
)
def test_refusals(error, text, options):
    with pytest.raises(error, match=text):
        cross_validate(**{"formula": "y ~ x", "data": DATA} | options)
