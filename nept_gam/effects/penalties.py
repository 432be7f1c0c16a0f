"""Penalties in a basis where all of them are diagonal.

There, log|Σ λ_j P_j| is a plain sum and scaling by the diagonal removes any ill-conditioning that
an extreme λ would cause.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nept_gam.errors import FormulaError

_NULL_EIGENVALUE = 1e-13  # of the largest; a smaller one is rounding


@dataclass(frozen=True, eq=False)
class DiagonalForm:
    """rotation' P_j rotation = diag(diagonals[j]), with exact zeros on the null space."""

    rotation: Any  # dense or SciPy sparse; None stands for the identity
    diagonals: np.ndarray  # (penalties, coefficients)


def as_matrix(penalty: np.ndarray) -> np.ndarray:
    return np.asarray(np.diag(penalty) if np.ndim(penalty) == 1 else penalty, np.float64)


def diagonalise(penalties: Sequence[np.ndarray], nullity: int | None = None) -> DiagonalForm:
    """Diagonalise positive semi-definite penalties together; `nullity` is that of their sum.

    Several are whitened by their sum. Two then add up to I, and so share their eigenvectors.
    """
    if all(np.ndim(penalty) == 1 for penalty in penalties):
        return DiagonalForm(None, np.array(penalties, dtype=np.float64))
    matrices = list(map(as_matrix, penalties))
    if len(matrices) == 1:
        values, rotation = _eigen(matrices[0], nullity)
        return DiagonalForm(rotation, values[None, :])
    norms = np.array([np.linalg.norm(matrix) for matrix in matrices])
    units = np.array(matrices) / norms[:, None, None]
    values, rotation = _eigen(units.sum(axis=0), nullity)
    penalised = values > 0
    whitened = rotation[:, penalised] / np.sqrt(values[penalised])
    # Matrices that share eigenvectors share them with any mixture that has no accidental ties.
    mixture = np.tensordot(np.sqrt(np.arange(2, len(units) + 2)), units, axes=1)
    rotation[:, penalised] = whitened @ np.linalg.eigh(whitened.T @ mixture @ whitened)[1]
    rotated = rotation.T @ units @ rotation
    diagonals = np.einsum("jii->ji", rotated).copy()
    if np.abs(rotated - diagonals[:, :, None] * np.eye(len(values))).max() > 1e-6:
        raise FormulaError(
            "its penalties cannot be made diagonal in one basis. Any two can; with more, "
            "add some of them together or split the effect into several terms."
        )
    diagonals[(diagonals < 1e-10) | ~penalised] = 0
    return DiagonalForm(rotation, diagonals * norms[:, None])


def with_shrinkage(diagonal: np.ndarray, share: float) -> np.ndarray:
    """A penalty's eigenvalues, with its zeros raised to that `share` of the least of the others.

    One λ can then remove the whole effect (Marra and Wood, 2011). If all are zero, all become 1.
    """
    positive = diagonal[diagonal > 0]
    return np.where(diagonal > 0, diagonal, share * positive.min() if len(positive) else 1.0)


def _eigen(matrix: np.ndarray, nullity: int | None) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-8 * abs(values[-1]):
        raise FormulaError("its penalty has a negative eigenvalue; it must be semi-definite.")
    if nullity is None:
        nullity = int((values <= _NULL_EIGENVALUE * values[-1]).sum())
    values = np.maximum(values, 1e-16 * values[-1])
    values[:nullity] = 0
    return values, vectors
