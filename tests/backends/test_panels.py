"""Large dense algebra, cut into short calls, against LAPACK's single ones."""

import _thread
import threading

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.backends import HOST, panels
from nept_gam.design import parts, width
from nept_gam.numerics import lapack
from tests.fitting.groups import grouped

RNG = np.random.default_rng(0)
TALL = RNG.standard_normal((90, 50))
MATRIX = TALL.T @ TALL


@pytest.fixture(autouse=True)
def _all_is_long(monkeypatch):
    for name, value in (("CALL_OPERATIONS", 100), ("_PANEL", 12), ("_LEAST_STEP", 7)):
        monkeypatch.setattr(panels, name, value)


def test_products():
    assert len(panels.steps(90, 1e6)) > 10
    assert_allclose(HOST.matmul(TALL, MATRIX), TALL @ MATRIX)
    assert_allclose(HOST.matmul(MATRIX, TALL.T), MATRIX @ TALL.T)
    assert_allclose(HOST.cross(TALL), MATRIX)
    assert_allclose(HOST.cross(TALL[:, :9]), MATRIX[:9, :9])
    assert_allclose(HOST.matmul(TALL[:, :9].T, TALL[:, :7]), MATRIX[:9, :7])


@pytest.mark.parametrize("terms", ["te(z, u, k=5)", "s(a, bs='re') + s(z, a, bs='re')"])
def test_a_fit_is_the_same_in_short_calls(terms, monkeypatch):
    formula, data = f"y ~ h + s(x, k=8) + {terms}", grouped(500, 40)
    monkeypatch.setattr(width, "_LEAST_ELIMINATED", 30)
    monkeypatch.setattr(panels, "_CALL_ENTRIES", 50)
    monkeypatch.setattr(parts, "_PANEL_ENTRIES", 50)
    found = nept_gam.fit(formula, data)
    monkeypatch.undo()
    monkeypatch.setattr(width, "_LEAST_ELIMINATED", 30)
    expected = nept_gam.fit(formula, data)
    assert_allclose(found.params, expected.params, atol=1e-8)
    assert_allclose(found.bse, expected.bse, atol=1e-8)


def test_a_factor_solves_and_inverts():
    factor = HOST.cholesky(MATRIX)
    assert_allclose(factor, np.linalg.cholesky(MATRIX), atol=1e-13)
    assert_allclose(HOST.cholesky_solve(factor, TALL.T), np.linalg.solve(MATRIX, TALL.T))
    assert_allclose(inverse := HOST.cholesky_inverse(factor), np.linalg.inv(MATRIX))
    assert np.array_equal(inverse, inverse.T)


def test_work_on_each_entry(monkeypatch):
    monkeypatch.setattr(panels, "_CALL_ENTRIES", 300)
    thinned = TALL * (TALL > 1)
    assert_allclose(HOST.matmul(scipy.sparse.csc_array(thinned), MATRIX), thinned @ MATRIX)
    assert_allclose(panels.symmetric(TALL[:50]), (TALL[:50] + TALL[:50].T) / 2)
    assert_allclose(HOST.scaled(TALL, TALL[:, :1]), TALL * TALL[:, :1])


def test_a_triangle_is_inverted():
    lower = np.linalg.cholesky(MATRIX)
    assert_allclose(panels.triangular_inverse(lower.copy()), np.linalg.inv(lower), atol=1e-14)


def test_decompositions_run_aside(monkeypatch):
    monkeypatch.setattr(lapack, "CALL_OPERATIONS", 100)
    values, vectors = panels.eigenpairs(MATRIX)
    assert_allclose(vectors * values @ vectors.T, MATRIX)
    singular, right = lapack.right_singular(TALL)
    assert_allclose(right.T * singular**2 @ right, MATRIX)


@pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread(), reason="Ctrl-C goes to that thread"
)
def test_ctrl_c_does_not_wait_for_a_decomposition(ctrl_c):
    may_end, has_ended = threading.Event(), threading.Event()

    def call():
        _thread.interrupt_main()
        may_end.wait(30)
        has_ended.set()

    with pytest.raises(KeyboardInterrupt):
        panels.aside(1e12, call)
    assert not has_ended.is_set()
    may_end.set()


def test_the_inverse_survives_extreme_penalties():
    sizes = np.geomspace(1e-12, 1e12, 50)[RNG.permutation(50)]
    scales = np.outer(sizes, sizes)
    inverse = HOST.cholesky_inverse(HOST.cholesky(MATRIX * scales))
    assert_allclose(inverse * scales, np.linalg.inv(MATRIX))


def test_a_late_negative_pivot_is_noticed():
    assert HOST.cholesky(MATRIX - 1e3 * np.diag(np.arange(50) == 45)) is None
