import numpy as np
import pytest

from nept_gam.numerics.lapack import completed_basis, right_singular, solution, symmetric_eigen

MATRIX = np.random.default_rng(0).normal(size=(7, 5))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_basis_is_numpys_with_its_signs(count):
    expected = np.linalg.qr(MATRIX[:, :count], mode="complete")[0]
    np.testing.assert_allclose(completed_basis(MATRIX[:, :count]), expected, atol=1e-13)


def test_the_two_decompositions_agree_and_leave_their_input():
    square = MATRIX.T @ MATRIX
    (values, vectors), (singular, right) = symmetric_eigen(square), right_singular(MATRIX)
    np.testing.assert_allclose(square @ vectors, vectors * values, atol=1e-12)
    np.testing.assert_allclose(singular[::-1] ** 2, values)
    np.testing.assert_allclose(abs(right[::-1] @ vectors), np.eye(5), atol=1e-12)


def test_a_singular_system_is_an_error():
    np.testing.assert_allclose(MATRIX[:5] @ solution(MATRIX[:5], MATRIX[2:]), MATRIX[2:])
    with pytest.raises(np.linalg.LinAlgError):
        solution(np.ones((2, 2)), np.eye(2))
