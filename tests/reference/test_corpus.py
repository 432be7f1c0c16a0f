"""Published kinds of call, unchanged, against what mgcv gives for the same text."""

import re
from dataclasses import replace

import numpy as np
import pytest

import nept_gam
from tests.reference.cases import load, stored
from tests.reference.corpus import CORPUS

CALLS = {case.name.removeprefix("corpus_"): case for case in CORPUS}

# The linear predictor's RMS distance in mgcv's standard errors, and the RMS of the log ratio of the
# standard errors. Two sound fits that smooth in different ways are well within their own error.
SAME, LOOSE = (0.05, 0.01), (0.5, 0.25)

REFUSED = {
    "sp": r"s\(x, sp=0.1\)",
    "gacv": "quasipoisson",
    "discrete": "Remove it",
    "power_link": "log, sqrt and identity",
    "zero_inflated": "hurdle_poisson",
    "cp": "knots=",  # mgcv takes the range of the data for the period
}
"""What the error must offer instead."""

_GCV = "mgcv's default, GCV, smooths less than REML"
APART = {
    **dict.fromkeys(("by_factor", "by_dummies", "pc", "cc"), _GCV),
    "select": "mgcv's search stops at a REML score that is higher by 2",
}
"""Those that run but miss the tolerance, and why."""


def distances(case):
    model, mgcv = nept_gam.fit(case.formula, load(case), **case.arguments), stored(case)
    ours, rows = model.get_prediction(type="link"), mgcv["rows"]
    assert model.converged and len(model.fittedvalues) == mgcv["n"]
    gaps = (ours.predicted_mean.iloc[rows] - mgcv["eta"]) / mgcv["se"]
    ratios = np.log(ours.se_mean.iloc[rows] / mgcv["se"])
    return np.sqrt([np.mean(gaps**2), np.mean(ratios**2)])


@pytest.mark.parametrize("name", CALLS)
def test_a_call_agrees_or_is_a_known_miss(name):
    case = CALLS[name]
    if name in REFUSED:
        with pytest.raises(nept_gam.NeptGamError, match=REFUSED[name]):
            distances(case)
        return
    found = distances(case)
    assert (found < (LOOSE if case.loose else SAME)).all() == (name not in APART), found
    assert found[0] < 1


@pytest.mark.parametrize("name", ["default", *(name for name in APART if APART[name] == _GCV)])
def test_with_mgcvs_defaults_spelt_out(name):
    case = CALLS[name]
    formula = re.sub(r"\bs\((\w+)(?=\)|, by=)", r's(\1, bs="tp"', case.formula)
    case = replace(case, formula=formula, arguments=case.arguments | {"method": "GCV.Cp"})
    assert (distances(case) < SAME).all()
