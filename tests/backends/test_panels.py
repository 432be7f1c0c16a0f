"""Large dense algebra, cut into short calls, against LAPACK's single ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nept_gam.backends import HOST, panels

RNG = np.random.default_rng(0)
TALL = RNG.standard_normal((90, 50))
MATRIX = TALL.T @ TALL


@pytest.fixture(autouse=True)
def _all_is_long(monkeypatch):
    for name, value in (("_CALL_OPERATIONS", 100), ("_PANEL", 12), ("_LEAST_STEP", 7)):
        monkeypatch.setattr(panels, name, value)


def test_products():
    assert len(panels.steps(90, 1e6)) > 10
    assert_allclose(HOST.matmul(TALL, MATRIX), TALL @ MATRIX)
    assert_allclose(HOST.matmul(MATRIX, TALL.T), MATRIX @ TALL.T)
    assert_allclose(HOST.cross(TALL), MATRIX)


def test_a_factor_solves_and_inverts():
    factor = HOST.cholesky(MATRIX)
    assert_allclose(factor, np.linalg.cholesky(MATRIX), atol=1e-13)
    assert_allclose(HOST.cholesky_solve(factor, TALL.T), np.linalg.solve(MATRIX, TALL.T))
    assert_allclose(inverse := HOST.cholesky_inverse(factor), np.linalg.inv(MATRIX))
    assert np.array_equal(inverse, inverse.T)


def test_the_inverse_survives_extreme_penalties():
    sizes = np.geomspace(1e-12, 1e12, 50)[RNG.permutation(50)]
    scales = np.outer(sizes, sizes)
    inverse = HOST.cholesky_inverse(HOST.cholesky(MATRIX * scales))
    assert_allclose(inverse * scales, np.linalg.inv(MATRIX))


def test_a_late_negative_pivot_is_noticed():
    assert HOST.cholesky(MATRIX - 1e3 * np.diag(np.arange(50) == 45)) is None
