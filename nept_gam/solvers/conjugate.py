"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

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
        return np.array([vectors[0] ** 2 @ np.log(nodes) for nodes, vectors in self._spectra])

    def inverse_root(
        self, apply: Callable[[Array], Array], right: Array, backend: Backend = HOST
    ) -> Array:
        """M^-½ right, for the arguments of a solve with no preconditioner and no start.

        It is a sum of the residuals, which are made again since keeping them takes much memory.
        """
        weights = np.zeros(self.lengths.shape)
        for j, (nodes, vectors) in enumerate(self._spectra):
            signed_norms = np.cumprod(np.r_[1, -np.sqrt(self.ratios[: len(nodes) - 1, j])])
            weights[: len(nodes), j] = vectors @ (vectors[0] / np.sqrt(nodes)) / signed_norms
        weights, lengths, ratios = map(backend.to_device, (weights, self.lengths, self.ratios))
        residual, direction, total = right, right, weights[0] * right
        for step in range(self.iterations - 1):
            residual = residual - lengths[step] * apply(direction)
            direction = residual + ratios[step] * direction
            total += weights[step + 1] * residual
        return total

    @cached_property
    def _spectra(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The recurrence is Lanczos's. For each right-hand side, its tridiagonal's eigenpairs."""
        spectra: list[tuple[np.ndarray, np.ndarray]] = []
        for lengths, ratios in zip(self.lengths.T, self.ratios.T, strict=True):
            lengths, ratios = lengths[lengths > 0], ratios[lengths > 0][:-1]
            diagonal = 1 / lengths + np.append(0, ratios / lengths[:-1])
            below = np.diag(np.sqrt(ratios) / lengths[:-1], -1)
            spectra.append(np.linalg.eigh(np.diag(diagonal) + below))
        return spectra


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

    All vectors stay on the device. The host waits for it once an iteration, to read 4 m numbers.
    """
    xp, dots = backend.xp, backend.column_dots

    def quotients(a: Array, b: Array, are_wanted: Array) -> Array:
        return xp.where(are_wanted, a, 0.0) / xp.where(are_wanted, b, 1.0)

    x = xp.zeros(right.shape) if start is None else start.copy()
    residual = right.copy() if start is None else right - apply(x)
    direction = precondition(residual).copy()
    size = dots(residual, direction)
    target = tolerance**2 * (size if start is None else dots(right, precondition(right)))
    seen_size, seen_target = backend.to_host(xp.stack([size, target]))
    recurrence: list[np.ndarray] = []
    is_definite = True
    while (active := seen_size > seen_target).any() and len(recurrence) < MOST_ITERATIONS:
        if active.all():
            image = apply(direction)
        else:  # finished columns cost no more work
            image, chosen = xp.zeros(right.shape), backend.to_device(np.flatnonzero(active))
            image[:, chosen] = apply(xp.take(direction, chosen, axis=1))
        curvature = dots(direction, image)
        moves = (size > target) & (curvature > 0)
        length = quotients(size, curvature, moves)
        image *= length
        residual -= image
        x += xp.multiply(direction, length, out=image)
        preconditioned = precondition(residual)
        size, previous = dots(residual, preconditioned), size
        ratio = quotients(size, previous, moves)
        direction *= ratio
        direction += preconditioned
        seen = backend.to_host(xp.stack([length, ratio, curvature, size]))
        if not (is_definite := bool((seen[2, active] > 0).all())):
            break
        recurrence.append(seen[:2])
        seen_size = seen[3]
    lengths, ratios = np.reshape(recurrence, (len(recurrence), 2, len(size))).swapaxes(0, 1)
    converged = bool((seen_size <= seen_target).all())
    return IterativeSolution(x, residual, len(recurrence), converged, is_definite, lengths, ratios)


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
