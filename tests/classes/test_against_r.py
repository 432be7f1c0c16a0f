"""Ordinal and multinomial fits of real data, against stored results of polr, ocat and nnet."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nept_gam
from tests.classes.references import FOLDER, MULTINOM, OCAT, POLR
from tests.reference.cases import load


def stored(case):
    return json.loads((FOLDER / "results" / f"{case.name}.json").read_text())


def assert_same_estimates(model, estimates, errors, theirs):
    assert np.abs((estimates - theirs["estimates"]) / theirs["se"]).max() < 0.01
    assert_allclose(errors, theirs["se"], rtol=0.003)
    assert_allclose(model.predict().to_numpy()[theirs["rows"]], theirs["chances"], atol=1e-4)
    assert model.llf == pytest.approx(theirs["loglik"], abs=1e-3)
    assert model.aic == pytest.approx(2 * len(errors) - 2 * theirs["loglik"], abs=2e-3)


@pytest.mark.parametrize("case", POLR, ids=lambda case: case.name)
def test_coefficients_and_thresholds_are_those_of_polr(case):
    model = nept_gam.fit(case.formulas, load(case), **case.arguments)
    thresholds = model.thresholds()
    estimates = np.r_[model.params.iloc[1:], thresholds.estimate]
    assert_same_estimates(model, estimates, np.r_[model.bse.iloc[1:], thresholds.se], stored(case))


@pytest.mark.parametrize("count", [1, 3])
def test_coefficients_are_those_of_nnet_with_one_formula_or_a_list(count):
    (formula,) = MULTINOM.formulas
    model = nept_gam.fit([formula, *[formula[2:]] * (count - 1)], load(MULTINOM), family="multinom")
    assert_same_estimates(model, model.params.to_numpy(), model.bse, stored(MULTINOM))


@pytest.mark.parametrize("case", OCAT, ids=lambda case: case.name)
def test_curves_and_probabilities_are_those_of_ocat(case):
    data, mgcv = load(case), stored(case)
    model, rows = nept_gam.fit(case.formulas, data, **case.arguments), data.iloc[mgcv["rows"]]
    found = model.get_prediction(rows)
    assert (
        np.abs((found.predicted_mean - np.array(mgcv["chances"])) / found.se_mean).max(axis=None)
        < 0.05
    )
    curves = [model.partial_effect(label, rows) for label in model.edf.index]
    gaps = (np.transpose([each.estimate for each in curves]) - mgcv["curves"]) / mgcv["se"]
    assert np.abs(gaps).max() < 0.05
    assert_allclose(np.transpose([each.se for each in curves]), mgcv["se"], rtol=0.02)
    assert_allclose(model.edf, mgcv["edf"], atol=0.05)
