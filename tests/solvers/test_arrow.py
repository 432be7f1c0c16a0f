import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import nept_gam
from nept_gam.solvers.arrow import Arrow, ArrowFactor
from tests.dense import assert_no_shortcut_shows, dense_fit


def grouped_cross_product(rng, shared):
    """Twenty groups of unequal size and `shared` columns that meet them all, in a random order."""
    groups = [rng.normal(size=(60, size)) for size in rng.integers(5, 40, 20)]
    matrix = np.hstack([scipy.linalg.block_diag(*groups), rng.normal(size=(1200, shared))])
    matrix = matrix[:, rng.permutation(matrix.shape[1])]
    return matrix.T @ matrix


@pytest.mark.parametrize("shared", [0, 1, 30, 150])
def test_the_factor_agrees_with_dense_algebra(shared):
    rng = np.random.default_rng(shared)
    gram = grouped_cross_product(rng, shared)
    size = len(gram)
    penalty, right = rng.lognormal(0, 3, size), rng.normal(size=(size, 3))
    diagonals = rng.random((12, size)) * (rng.random((12, size)) < 0.2)
    arrow = Arrow.within(gram)
    assert len(arrow.shared) == shared
    factor, whole = ArrowFactor.of_arrow(arrow, penalty), gram + np.diag(penalty)
    inverse = np.linalg.inv(whole)
    for found, expected in [
        (factor.log_determinant, np.linalg.slogdet(whole)[1]),
        (factor.solve(right), inverse @ right),
        (factor.solve(right[:, 0]), inverse @ right[:, 0]),
        (factor.inverse, inverse),
        (factor.inverse_diagonal, np.diag(inverse)),
        (factor.squared_traces(diagonals), diagonals @ inverse**2 @ diagonals.T),
        (factor.sandwich(penalty), (inverse * penalty) @ inverse),
        (factor.lower, np.linalg.cholesky(whole)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-11)


def test_a_matrix_that_is_not_positive_definite_has_no_factor():
    arrow = Arrow.within(grouped_cross_product(np.random.default_rng(0), 3))
    for column in (arrow.shared[0], arrow.groups[1][0]):
        penalty = -1e4 * (np.arange(len(arrow.matrix)) == column)
        assert ArrowFactor.of_arrow(arrow, penalty) is None


def test_a_chain_of_overlapping_columns_is_left_to_the_dense_factor():
    assert Arrow.within(scipy.linalg.toeplitz(np.r_[2.0, 1.0, np.zeros(398)])) is None


def test_curves_for_many_levels_are_those_of_the_dense_fit():
    rng = np.random.default_rng(0)
    level, (x, z) = rng.integers(0, 40, 2000), rng.random((2, 2000))
    y = np.sin(6 * x + level) + z**2 + rng.normal(0, 0.3, 2000)
    data = pd.DataFrame({"g": pd.Categorical(level), "x": x, "z": z, "y": y})
    model = nept_gam.fit("y ~ g + s(x, by=g, k=10) + s(z, k=10)", data)
    assert_no_shortcut_shows(model, data, dense_fit(model, data, ["g"]))


def test_the_curve_of_one_level_among_many_has_its_dense_standard_errors():
    rng = np.random.default_rng(0)
    level, x = rng.integers(0, 60, 3000), rng.random(3000)
    data = pd.DataFrame({"g": pd.Categorical(level), "x": x, "y": rng.normal(np.sin(6 * x))})
    model, own = nept_gam.fit("y ~ g + s(x, by=g, k=10)", data), data[level == 7]
    columns = model.params.index.str.startswith("s(x):g[7].")
    matrix = np.asarray(model.predict(own, type="lpmatrix")) * columns
    curve = model.partial_effect("s(x):g[7]", own[["x"]])
    np.testing.assert_allclose(curve.estimate, matrix @ model.params, atol=1e-10)
    variances = np.diag(matrix @ model.cov_params().to_numpy() @ matrix.T)
    np.testing.assert_allclose(curve.se**2, variances, rtol=1e-8)
