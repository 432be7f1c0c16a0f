"""Eigendecompositions of covariances and cross-products that may be singular."""

import numpy as np


def principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's eigenvalues, descending, and its eigenvectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def inverse_root(matrix: np.ndarray, relative: float = 0.0, absolute: float = 0.0) -> np.ndarray:
    """W, (p, rank), with W' M W = I for the positive semi-definite `matrix` M.

    M is first scaled to a unit diagonal, so that units do not matter. A direction is then left out
    unless its eigenvalue is over both `absolute` and `relative` times the largest.
    """
    sizes = np.sqrt(np.diag(matrix).clip(0))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    kept = values > max(relative * values[-1], absolute)
    return vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]
