"""lme4's formulas on real data, against its stored results."""

import json

import numpy as np
import pytest

import nept_gam
from tests.reference.lme4_models import MODELS, STORED

RESULTS = json.loads(STORED.read_text())


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_lme4(name):
    case, theirs = MODELS[name], RESULTS[name]
    model = nept_gam.fit(case.formula, case.load(), method=case.method, family=case.family)
    # With nAGQ=1, glmer also moves the fixed effects to suit Laplace's determinant.
    is_exact = case.family == "gaussian" or case.nodes == 0
    errors, share = (0.005, 0.002) if is_exact else (0.15, 0.01)
    assert model.converged
    assert model.statistics.criterion == pytest.approx(
        theirs["criterion"], abs=1e-3 if case.family == "gaussian" else errors
    )
    eta = model.get_prediction(type="link")
    gaps = (eta.predicted_mean.iloc[theirs["rows"]] - theirs["eta"]) / eta.se_mean.iloc[
        theirs["rows"]
    ]
    assert gaps.abs().max() < errors
    fixed, (estimates, ses) = model.summary().parametric, np.transpose(theirs["coefficients"])
    assert np.abs((fixed.estimate - estimates) / ses).max() < 2 * errors
    np.testing.assert_allclose(fixed.se, ses, rtol=5 * share)

    table, listed = model.variance_components(), theirs["components"]
    sds = sorted(row["sdcor"] for row in listed if row.get("var2") is None)
    np.testing.assert_allclose(np.sort(table.sd.dropna()), sds, rtol=share, atol=1e-3 * sds[-1])
    if correlations := sorted(row["sdcor"] for row in listed if row.get("var2") is not None):
        np.testing.assert_allclose(np.sort(table.correlation.dropna()), correlations, atol=share)
