"""The nearest point of a cone, in standard errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from nept_gam.numerics.lapack import symmetric_eigen

_FEW_FACES = 50  # one solve with them all then costs less than two with some
_STEPS_A_FACE = 30  # ten times what Lawson and Hanson allow, since many faces are nearly alike


@dataclass(frozen=True, eq=False)
class Cone:
    """The β with C β ≥ 0, in the coordinates z = L⁻¹ β, where L L' is the covariance of β."""

    root: np.ndarray  # L
    inverse_root: np.ndarray
    normals: np.ndarray  # the rows of C L, at unit length

    @classmethod
    def of(cls, inequalities: np.ndarray, covariance: np.ndarray) -> Self:
        sizes = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(sizes, sizes)
        root, failed = lapack.dpotrf(correlation, lower=True)
        if failed:
            values, vectors = symmetric_eigen(correlation)
            roots = np.sqrt(np.maximum(values, 1e-16 * values[-1]))
            root, inverse = vectors * roots, (vectors / roots).T
        else:
            inverse = lapack.dtrtri(root, lower=True)[0]
        normals = inequalities @ (root := sizes[:, None] * root)
        return cls(root, inverse / sizes, normals / np.linalg.norm(normals, axis=1)[:, None])

    def across(self, faces: np.ndarray) -> np.ndarray:
        """Orthonormal columns that span the normals of faces which push on one point."""
        return np.linalg.qr(self.normals[faces].T)[0]

    def pushes(self, points: np.ndarray) -> np.ndarray:
        """For a point in each row, the μ ≥ 0 for which point + μ @ normals is the nearest inside.

        That is the shortest such sum, which is a problem of least squares with no negative part.
        """
        heights = points @ self.normals.T
        pushes = np.zeros(heights.shape)
        for row in np.flatnonzero(heights.min(axis=1) < 0):
            pushes[row] = self._pushes(points[row], heights[row] < 0)
        return pushes

    def _pushes(self, point: np.ndarray, crossed: np.ndarray) -> np.ndarray:
        """Of many faces, only those take part that have been crossed."""
        from scipy.optimize import nnls  # slow to import

        if (count := len(crossed)) <= _FEW_FACES:
            return nnls(self.normals.T, -point, maxiter=_STEPS_A_FACE * count)[0]
        pushes, used = np.zeros(count), np.zeros(count, bool)
        while (crossed & ~used).any():
            used |= crossed
            pushes[used] = nnls(self.normals[used].T, -point, maxiter=_STEPS_A_FACE * count)[0]
            crossed = self.normals @ (point + pushes @ self.normals) < 0
        return pushes
