"""The sums of a pass add over sets of rows and scale with their weights."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.backends import HOST
from nept_gam.data.keys import RESPONSE
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Summands
from tests.fitting.groups import grouped

COUNT = 600


@pytest.fixture(
    params=["s(z, k=5)", "s(a, bs='re') + s(z, a, bs='re')", "s(a, bs='re') + s(b, bs='re')"]
)
def model(request, wide_from_30_columns):
    return nept_gam.fit(
        f"y ~ s(x, k=6) + {request.param}", grouped(COUNT, 40, "gaussian"), solver="cg"
    )


def sums_of(model, rows):
    design = model._fitted.design
    columns = {key: column[rows] for key, column in model._training.columns.items()}
    matrix = ModelMatrix(design.placed_blocks(), design.to_raw, columns, len(rows), HOST)
    return matrix.sums(
        lambda c: Summands([c.columns[RESPONSE]], [len(c.columns[RESPONSE])]), gram=True
    )


@settings(max_examples=6, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(cut=st.integers(200, 400), factor=st.floats(0.1, 3))
def test_they_equal_those_of_the_reweighted_rows(model, cut, factor):
    design, rows = model._fitted.design, np.arange(COUNT)
    total = np.float64(factor) * sums_of(model, rows[:cut]) + sums_of(model, rows[cut:])
    X = design.dense(design.to_raw, model._training.columns, COUNT)
    weights = np.where(rows < cut, factor, 1)
    assert_allclose(total.gram.times(np.eye(design.size)), X.T * weights @ X, atol=1e-9)
    assert_allclose(total.vectors[:, 0], weights * model._training.y @ X, atol=1e-9)
    assert total.totals[0] == pytest.approx(weights.sum())
