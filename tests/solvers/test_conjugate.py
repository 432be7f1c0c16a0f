"""Conjugate gradients against dense algebra, alone and within a fit."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.solvers import conjugate
from nept_gam.solvers.conjugate import conjugate_gradients
from tests.benchmarks.workloads import MIXED, mixed


def with_spectrum(values):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((len(values),) * 2))[0]
    return turn * values @ turn.T


MATRIX = with_spectrum(np.geomspace(1, 100, 60))
RIGHT = np.random.default_rng(1).standard_normal((60, 4))


def test_each_right_hand_side_is_solved_whatever_its_size():
    sizes = np.array([1e-30, 1, 1e30, 0])
    solution = conjugate_gradients(
        MATRIX.dot, lambda v: v / MATRIX.diagonal()[:, None], RIGHT * sizes
    )
    assert solution.converged
    assert_allclose(solution.value, np.linalg.solve(MATRIX, RIGHT) * sizes, rtol=1e-7)


def test_iterations_number_the_distinct_eigenvalues():
    matrix = with_spectrum(np.repeat([1.0, 5, 20], 20))
    assert conjugate_gradients(matrix.dot, np.copy, RIGHT).iterations == 3
    assert conjugate_gradients(matrix.dot, np.linalg.inv(matrix).dot, RIGHT).iterations == 1


def test_a_near_start_saves_iterations():
    cold = conjugate_gradients(MATRIX.dot, np.copy, RIGHT, 1e-6)
    warm = conjugate_gradients(MATRIX.dot, np.copy, RIGHT, 1e-6, 1.00001 * cold.value)
    assert warm.iterations < cold.iterations / 2
    assert_allclose(warm.value, np.linalg.solve(MATRIX, RIGHT), atol=1e-5)


def test_quadrature_gives_the_matrix_logarithm():
    expected = np.sum(RIGHT * (scipy.linalg.logm(MATRIX) @ RIGHT), 0) / np.sum(RIGHT**2, 0)
    assert_allclose(conjugate_gradients(MATRIX.dot, np.copy, RIGHT).log_quadrature(), expected)


def test_the_residuals_sum_to_the_inverse_root():
    found = conjugate_gradients(MATRIX.dot, np.copy, RIGHT).inverse_root(MATRIX.dot, RIGHT)
    assert_allclose(found, np.linalg.solve(scipy.linalg.sqrtm(MATRIX), RIGHT), atol=1e-8)


def test_an_indefinite_operator_is_noticed():
    solution = conjugate_gradients(with_spectrum(np.linspace(-1, 5, 60)).dot, np.copy, RIGHT)
    assert not solution.is_definite
    assert not solution.converged


def test_a_solve_that_stops_short_is_reported(monkeypatch):
    monkeypatch.setattr(conjugate, "MOST_ITERATIONS", 1)
    with pytest.warns(nept_gam.NeptGamWarning, match="conjugate gradients"):
        model = nept_gam.fit("y ~ s(x1, k=8) + s(x2, k=8)", mixed(300), solver="cg")
    assert not model.converged


def test_mixed_formula_needs_few_iterations_at_any_size():
    small, large = (nept_gam.fit(MIXED, mixed(n), solver="cg") for n in (1000, 6000))
    assert large.fit_info["solver"] == "cg"
    assert large.fit_info["iterations"] <= small.fit_info["iterations"] < 50
    new = mixed(300, 1)[lambda rows: rows.iloc[:, :4].gt(0.01).all(axis=1)]
    direct = nept_gam.fit(MIXED, mixed(1000), solver="direct").get_prediction(new)
    assert (abs(small.predict(new) - direct.predicted_mean) < 1e-4 * direct.se_mean).all()
