"""Distributed lag models on real data, against stored dlnm results, at the tolerances for mgcv."""

import json

import numpy as np
import pytest

import nept_gam
from tests.reference.dlnm_cases import MODELS, STORED, los_angeles


@pytest.fixture(scope="module", params=MODELS)
def fits(request):
    formula, options = MODELS[request.param]
    model = nept_gam.fit(formula, los_angeles(), time="Date", **options)
    return model, json.loads(STORED.read_text())[request.param]


def assert_close(estimates, errors, theirs, their_errors):
    assert np.sqrt(np.mean(((estimates - theirs) / their_errors) ** 2)) < 0.005
    np.testing.assert_allclose(errors, their_errors, rtol=0.01)


def test_the_fit(fits):
    model, dlnm = fits
    ours = model.get_prediction(type="link").summary_frame().dropna()[::40]
    assert model.converged and model.nobs == dlnm["n"]
    assert_close(ours["mean"], ours.mean_se, dlnm["eta"], dlnm["eta_se"])
    assert model.deviance == pytest.approx(dlnm["deviance"], 1e-3)
    assert model.edf.iloc[0] == pytest.approx(dlnm["edf"], abs=0.1)


@pytest.mark.filterwarnings("ignore:ref lies outside")
@pytest.mark.parametrize("name", ["by_lag", "up_to_lag"])
def test_effects_against_a_reference(fits, name):
    model, dlnm = fits
    ours = getattr(model.lag_effects(model.edf.index[0], dlnm["at"], ref=dlnm["ref"]), name)
    assert_close(ours.estimate, ours.se, dlnm[name], dlnm[f"{name}_se"])
