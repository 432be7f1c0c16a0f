"""Intervals of variance components where each group tells little."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import nept_gam
from tests.inference.components import CASES, FORMULA, STORED, table


def fit(formula, name):
    family = CASES[name][0]
    return nept_gam.fit(formula, table(name), family=type(family)(link=family.link.name))


@pytest.mark.parametrize("name", CASES)
def test_against_mgcv(name):
    ours = fit(FORMULA, name).variance_components().iloc[1:3]
    sd, lower, upper = np.array(json.loads(STORED.read_text())[name])[1:].T
    assert_allclose(ours.sd, sd, 0.003)
    ratios = np.log(ours.upper / ours.lower) / np.log(upper / lower)
    # mgcv takes a family's own parameter as known, which narrows its interval.
    most = 1.2 if name in ("negative_binomial", "beta", "student_t", "tweedie") else 1.02
    assert ratios.between(0.98, most).all()


@pytest.mark.parametrize("name", ["logit", "poisson", "negative_binomial", "beta", "student_t"])
def test_the_width_is_that_of_the_profiled_criterion(name):
    model = fit('y ~ x + s(g, bs="re")', name)
    below, at, above = (
        fit(
            f'y ~ x + s(g, bs="re", sp={model.sp.iloc[0] * np.exp(step)})', name
        ).statistics.criterion
        for step in (-0.2, 0, 0.2)
    )
    error = ((below + above - 2 * at) / 0.2**2) ** -0.5
    row = model.variance_components().iloc[0]
    assert np.log(row.upper / row.lower) == pytest.approx(special.ndtri(0.975) * error, 0.03)
