"""Families with several linear predictors on real data, against stored mgcv results."""

import numpy as np
import pytest

import nept_gam
from tests.joint.references import every_case
from tests.reference.cases import load


@pytest.mark.parametrize("case", every_case(), ids=lambda case: case.name)
def test_predictors_errors_and_likelihood(case):
    model, mgcv = nept_gam.fit(case.formulas, load(case), **case.arguments), case.stored
    ours, rows = model.get_prediction(type="link"), mgcv["rows"]
    gaps = (ours.predicted_mean.to_numpy()[rows] - mgcv["eta"]) / mgcv["se"]
    assert model.converged and np.sqrt(np.mean(gaps**2, axis=0)).max() < 0.05
    np.testing.assert_allclose(ours.se_mean.to_numpy()[rows], mgcv["se"], rtol=0.02)
    np.testing.assert_allclose(model.edf, mgcv["edf"], atol=0.1)
    assert model.llf == pytest.approx(mgcv["loglik"], abs=0.15)
    assert model.statistics.aic_df == pytest.approx(mgcv["loglik_df"], abs=1.5)
    assert model.statistics.criterion == pytest.approx(mgcv["score"], abs=0.05)
