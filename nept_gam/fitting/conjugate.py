"""Preconditioned conjugate gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import Array, Backend

TOLERANCE = 1e-11  # on the residual, relative to the right-hand side, in the preconditioner's norm


@dataclass(frozen=True)
class Solution:
    value: np.ndarray
    iterations: int
    converged: bool


def conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    right: Array,
    backend: Backend,
    most_iterations: int,
) -> Solution:
    """Solve `apply(x) = right` for a positive definite operator, from zero."""
    x, residual = backend.xp.zeros(len(right)), right.copy()
    direction = precondition(residual)
    size = float(residual @ direction)
    target = TOLERANCE**2 * size
    iterations = 0
    while size > target and iterations < most_iterations:
        image = apply(direction)
        length = size / float(direction @ image)
        x += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        size, previous = float(residual @ preconditioned), size
        direction = preconditioned + size / previous * direction
        iterations += 1
    return Solution(backend.to_host(x), iterations, size <= target)


def solve_by_blocks(
    matrix: np.ndarray, right: np.ndarray, blocks: Sequence[slice], backend: Backend
) -> Solution:
    """Conjugate gradients on a matrix, preconditioned by its diagonal `blocks`."""
    on_device = backend.to_device(matrix)
    factors = [backend.cholesky(on_device[block, block].copy()) for block in blocks]

    def precondition(residual: Array) -> Array:
        parts = zip(factors, blocks, strict=True)
        return backend.xp.concatenate([backend.cholesky_solve(f, residual[b]) for f, b in parts])

    most = 100 + 10 * len(right)
    return conjugate_gradients(
        lambda v: on_device @ v, precondition, backend.to_device(right), backend, most
    )
