"""LAPACK, called directly. On a few rows, NumPy's wrappers take longer than the arithmetic."""

import numpy as np
from scipy.linalg import lapack

from nept_gam.backends.panels import CALL_OPERATIONS, aside

_SVD_OPERATIONS = 22  # times n³, for a square matrix


def symmetric_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ascending eigenvalues and their vectors, from the lower triangle."""
    values, vectors = _checked(*lapack.dsyevd(matrix, lower=True))
    return values, vectors


def right_singular(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The descending singular values, and the right vectors as rows."""
    if (operations := _SVD_OPERATIONS * matrix.size * min(matrix.shape)) > CALL_OPERATIONS:
        return aside(operations, lambda: np.linalg.svd(matrix, full_matrices=False))[1:]
    _, values, vectors = _checked(*lapack.dgesdd(matrix, full_matrices=False))
    return values, vectors


def solution(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(_checked(*lapack.dgesv(matrix, right))[2])


def completed_basis(columns: np.ndarray) -> np.ndarray:
    """A square orthogonal matrix whose first columns span these: the Q of their QR."""
    size, count = columns.shape
    if not count:
        return np.eye(size)
    square = np.zeros((size, size), order="F")
    square[:, :count], factors, _, _ = lapack.dgeqrf(columns)
    return np.ascontiguousarray(lapack.dorgqr(square, factors, overwrite_a=True)[0])


def _checked(*results: np.ndarray) -> tuple[np.ndarray, ...]:
    if results[-1]:
        raise np.linalg.LinAlgError(f"LAPACK failed, with code {results[-1]}.")
    return results[:-1]
