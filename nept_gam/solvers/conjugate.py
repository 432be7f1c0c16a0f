"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import HOST, Array, Backend

TOLERANCE = 1e-11  # on a residual, relative to its right-hand side, in the preconditioner's norm
MOST_ITERATIONS = 2000  # beyond them, a solve is reported as not converged


@dataclass(frozen=True)
class IterativeSolution:
    value: Array
    residual: Array
    iterations: int
    converged: bool
    is_definite: bool  # as far as the iterations could tell
    lengths: np.ndarray  # the recurrence's two coefficients, (iterations, right-hand sides)
    ratios: np.ndarray

    def log_quadrature(self) -> np.ndarray:
        """For each right-hand side, u' log(M) u / u'u, where M is the preconditioned operator."""
        return np.array([vectors[0] ** 2 @ np.log(nodes) for nodes, vectors in self._spectra()])

    def inverse_root(self, apply: Callable[[Array], Array], right: np.ndarray) -> np.ndarray:
        """M^-½ right, for the arguments of a solve with no preconditioner and no start.

        It is a sum of the residuals, which are made again since keeping them takes much memory.
        """
        weights = np.zeros(self.lengths.shape)
        for j, (nodes, vectors) in enumerate(self._spectra()):
            signed_norms = np.cumprod(np.r_[1, -np.sqrt(self.ratios[: len(nodes) - 1, j])])
            weights[: len(nodes), j] = vectors @ (vectors[0] / np.sqrt(nodes)) / signed_norms
        residual, direction, total = right, right, weights[0] * right
        for lengths, ratios, own in zip(self.lengths, self.ratios, weights[1:], strict=False):
            residual = residual - lengths * apply(direction)
            direction = residual + ratios * direction
            total += own * residual
        return total

    def _spectra(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The recurrence is Lanczos's. For each right-hand side, its tridiagonal's eigenpairs."""
        for lengths, ratios in zip(self.lengths.T, self.ratios.T, strict=True):
            lengths, ratios = lengths[lengths > 0], ratios[lengths > 0][:-1]
            diagonal = 1 / lengths + np.r_[0, ratios / lengths[:-1]]
            yield np.linalg.eigh(np.diag(diagonal) + np.diag(np.sqrt(ratios) / lengths[:-1], -1))


def conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    right: Array,
    tolerance: float = TOLERANCE,
    start: Array | None = None,
    backend: Backend = HOST,
) -> IterativeSolution:
    """Solve H x = `right`, (p, m), for a positive definite H, with a recurrence for each column.

    `apply` multiplies a matrix by H, and `precondition` by an approximation P⁻¹ of its inverse. A
    column ends once its residual r has r' P⁻¹ r ≤ tolerance² · right' P⁻¹ right.
    """

    def dots(a: Array, b: Array) -> np.ndarray:
        return backend.to_host(backend.column_dots(a, b))

    x = backend.xp.zeros(right.shape) if start is None else start.copy()
    residual = right.copy() if start is None else right - apply(x)
    direction = precondition(residual).copy()
    size = dots(residual, direction)
    target = tolerance**2 * (size if start is None else dots(right, precondition(right)))
    lengths: list[np.ndarray] = []
    ratios: list[np.ndarray] = []
    is_definite = True
    while (active := size > target).any() and len(lengths) < MOST_ITERATIONS:
        if active.all():
            image = apply(direction)
        else:  # finished columns cost no more work
            image, chosen = backend.xp.zeros(right.shape), backend.to_device(np.flatnonzero(active))
            image[:, chosen] = apply(backend.xp.take(direction, chosen, axis=1))
        curvature = dots(direction, image)
        if not (is_definite := bool((curvature[active] > 0).all())):
            break
        lengths.append(np.divide(size, curvature, where=active, out=np.zeros(len(size))))
        image *= backend.to_device(lengths[-1])
        residual -= image
        x += backend.xp.multiply(direction, backend.to_device(lengths[-1]), out=image)
        preconditioned = precondition(residual)
        size, previous = dots(residual, preconditioned), size
        ratios.append(np.divide(size, previous, where=active, out=np.zeros(len(size))))
        direction *= backend.to_device(ratios[-1])
        direction += preconditioned
    coefficients = (np.reshape(each, (len(lengths), len(size))) for each in (lengths, ratios))
    converged = bool((size <= target).all())
    return IterativeSolution(x, residual, len(lengths), converged, is_definite, *coefficients)


def solve_by_blocks(
    matrix: np.ndarray, right: np.ndarray, blocks: Sequence[slice], backend: Backend
) -> IterativeSolution:
    """Conjugate gradients on a matrix, preconditioned by its diagonal `blocks`."""
    on_device = backend.to_device(matrix)
    factors = [backend.cholesky(on_device[block, block].copy()) for block in blocks]

    def precondition(residual: Array) -> Array:
        parts = zip(factors, blocks, strict=True)
        return backend.xp.concatenate([backend.cholesky_solve(f, residual[b]) for f, b in parts])

    column = backend.to_device(right[:, None])
    return conjugate_gradients(lambda v: on_device @ v, precondition, column, backend=backend)
