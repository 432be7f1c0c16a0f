"""Bases and penalties against mgcv's, through the fits that smooths.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.effects.penalised_fits import fit_at, fit_by_reml
from tests.effects.spline_inputs import learn

STORED = json.loads(Path(__file__).with_name("smooths.json").read_text())
DATA = pd.DataFrame(STORED["data"])
MIXED = {"bs": ("ps", "cc"), "period": 4.5}
TERMS = {
    "cr": ("s", "x", {"k": 12}),
    "ps": ("s", "x", {"bs": "ps"}),
    "ps_m": ("s", "x", {"bs": "ps", "k": 9, "m": (1, 3)}),
    "cc": ("s", "z", {"bs": "cc", "k": 8, "period": 4.5}),
    "re": ("s", "g", {"bs": "re"}),
    "re_slope": ("s", "xg", {"bs": "re"}),
    "re_crossed": ("s", "gh", {"bs": "re"}),
    "te": ("te", "xz", {"k": (4, 6)}),
    "te_ps_cc": ("te", "xz", MIXED),
    "te_re": ("te", "xg", {"bs": ("cr", "re")}),
    "ti": ("ti", "xz", {}),
    "ti_ps_cc": ("ti", "xz", MIXED),
    "ti_re": ("ti", "xg", {"bs": ("cr", "re")}),
    "tp": ("s", "x", {"bs": "tp"}),
    "tp_surface": ("s", "xz", {}),
    "te_tp": ("te", "xz", {"bs": "tp"}),
    "fs": ("s", "xg", {"bs": "fs", "k": 6}),
}


def learned(term):
    name, inputs, options = TERMS[term]
    columns = [DATA[each].to_numpy() for each in inputs]
    return learn(name, *columns, **options), columns


@pytest.mark.parametrize("term", STORED["fits"])
def test_the_same_sp_gives_the_same_fit(term):
    fitted = fit_at(*learned(term), DATA["y"].to_numpy(), [0.3, 4, 0.05])
    np.testing.assert_allclose(fitted, STORED["fits"][term], atol=1e-7)


@pytest.mark.parametrize("term", STORED["reml"])
def test_reml_fits_agree(term):
    reference = STORED["reml"][term]
    fitted = fit_by_reml(*learned(term), DATA["y"].to_numpy())
    assert np.sqrt(np.mean(((fitted - reference["fit"]) / reference["se.fit"]) ** 2)) < 0.05
