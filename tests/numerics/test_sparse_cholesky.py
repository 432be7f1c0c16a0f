"""The sparse factor against dense algebra."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from nept_gam import DataError
from nept_gam.numerics import sparse_cholesky
from nept_gam.numerics.sparse_cholesky import SparseCholesky


def definite(size, density, seed):
    half = scipy.sparse.random_array((size, size), density=density, random_state=seed)
    both = half - 0.5 * half.T
    both = both + both.T
    return scipy.sparse.csr_array(both + scipy.sparse.diags_array(0.1 + abs(both).sum(axis=1)))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 130), st.sampled_from([0, 0.01, 0.05, 0.3, 1]), st.integers(0, 99))
def test_it_agrees_with_the_dense_inverse(size, density, seed):
    matrix = definite(size, density, seed)
    factor, inverse = SparseCholesky.of(matrix), np.linalg.inv(matrix.toarray())
    root = factor.rooted(np.eye(size))
    rows = scipy.sparse.random_array((20, size), density=0.05, random_state=seed, format="csr")
    assert np.log(factor.pivots).sum() == pytest.approx(-np.linalg.slogdet(inverse)[1])
    for found, expected in [
        (root @ root.T, inverse),
        (factor.solve(np.ones(size)), inverse.sum(axis=1)),
        (factor.inverse.toarray(), inverse * (matrix.toarray() != 0)),
        (factor.quadratic(rows), np.diag(rows @ inverse @ rows.T)),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("seed", [0, 1], ids=["same places", "other places"])
def test_an_earlier_factor_changes_nothing(seed):
    matrix = 2 * definite(50, 0.05, seed)
    factor = SparseCholesky.of(matrix, like=SparseCholesky.of(definite(50, 0.05, 0)))
    np.testing.assert_allclose(matrix @ factor.solve(np.ones(50)), 1)


def test_an_indefinite_matrix_shows_in_its_pivots():
    matrix = scipy.sparse.csr_array([[1.0, 2], [2, 1]])
    assert not (SparseCholesky.of(matrix).pivots > 0).all()


def test_too_much_fill_is_refused(monkeypatch):
    monkeypatch.setattr(sparse_cholesky, "_MOST_ENTRIES", 1000)
    with pytest.raises(DataError, match="too closely"):
        SparseCholesky.of(definite(200, 0.05, 0))
