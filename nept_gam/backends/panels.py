"""Dense algebra on the CPU in calls of a fraction of a second, since Ctrl-C waits for each call."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy.linalg import lapack

from nept_gam.backends.threads import INTERRUPT_SECONDS, Result, thread_count, threads_for

CALL_OPERATIONS = 1.5e10  # for each thread: under half a second
_CALL_ENTRIES = 1 << 24  # about a tenth of a second, even into fresh memory
_PRODUCTS_AN_ENTRY = 32  # with a sparse matrix, that take about as long
_EIGEN_OPERATIONS = 8  # times n³, counting those that wait on memory for more
_PANEL = 384  # columns; BLAS is near its peak on products this thick
_TALL = 4  # a product whose sums are this many times as long as its sides is cut along the sums
_LEAST_STEP = 64  # rows of a product; fewer would wait on memory


def is_long(operations: float) -> bool:
    return operations > CALL_OPERATIONS and operations > CALL_OPERATIONS * thread_count()


def steps(count: int, operations: float) -> list[slice]:
    """Equal parts of `count` items, which take that many `operations` in all."""
    if not is_long(operations):
        return [slice(0, count)]
    parts = int(min(-(-operations // (CALL_OPERATIONS * thread_count())), count / _LEAST_STEP + 1))
    return [slice(count * j // parts, count * (j + 1) // parts) for j in range(parts)]


def bands(count: int, entries: int) -> list[slice]:
    """Parts of the `count` rows of a matrix with that many `entries`, for work on each entry."""
    step = max(_CALL_ENTRIES * count // max(entries, 1), 1)
    return [slice(first, first + step) for first in range(0, count, step)]


def aside(operations: float, call: Callable[[], Result]) -> Result:
    """For a decomposition that cannot be cut, by a `call` that releases the GIL, as NumPy's do.

    After Ctrl-C it runs to its end in its own thread, and its result is dropped.
    """
    if operations <= CALL_OPERATIONS:
        return call()
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(call)
        while wait([future], INTERRUPT_SECONDS).not_done:
            pass
        return future.result()
    finally:
        pool.shutdown(wait=False)


def eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a symmetric matrix, ascending."""
    return aside(_EIGEN_OPERATIONS * len(matrix) ** 3, lambda: np.linalg.eigh(matrix))


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b, for two matrices."""
    operations = 2.0 * a.size * b.shape[1]
    with threads_for(operations):
        if not is_long(operations):
            return a @ b
        if len(b) > _TALL * max(len(a), b.shape[1]):
            return reduce(iadd, (a[:, inner] @ b[inner] for inner in steps(len(b), operations)))
        out = np.empty((len(a), b.shape[1]), np.result_type(a, b))
        if len(a) >= b.shape[1]:
            for rows in steps(len(a), operations):
                np.matmul(a[rows], b, out=out[rows])
        else:
            for columns in steps(b.shape[1], operations):
                np.matmul(a, b[:, columns], out=out[:, columns])
        return out


def sparse_product(a: Any, b: np.ndarray) -> np.ndarray:
    """a @ b, for a sparse matrix and a dense one."""
    if len(parts := bands(a.shape[0], a.nnz * b.shape[1] // _PRODUCTS_AN_ENTRY)) <= 1:
        return a @ b
    a, b, out = a.tocsr(), np.ascontiguousarray(b), np.empty((a.shape[0], b.shape[1]))
    for rows in parts:
        out[rows] = a[rows] @ b
    return out


def symmetric(matrix: np.ndarray) -> np.ndarray:
    """(matrix + matrix') / 2."""
    mean = np.empty(matrix.shape)
    for rows in bands(len(matrix), matrix.size):
        np.add(matrix[rows], matrix[:, rows].T, out=mean[rows])
        mean[rows] /= 2
    return mean


def cross(a: np.ndarray) -> np.ndarray:
    """a' a, of which only one triangle is worked out."""
    size, operations = a.shape[1], float(a.size * a.shape[1])
    if len(a) > _TALL * size or not is_long(operations):
        with threads_for(operations):
            return reduce(iadd, (a[rows].T @ a[rows] for rows in steps(len(a), operations)))
    out = np.empty((size, size), a.dtype)
    for own, later in _panels(size):
        out[own, own] = product(a[:, own].T, a[:, own])
        out[later, own] = below = product(a[:, later].T, a[:, own])
        out[own, later] = below.T
    return out


def cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """The lower factor, in Fortran's order; None if the matrix is not positive definite."""
    size = len(matrix)
    # The transpose of a symmetric matrix is the same matrix in LAPACK's order.
    if not is_long(size**3 / 3):
        with threads_for(size**3 / 3):
            factor, failed = lapack.dpotrf(matrix.T, lower=True)
        return None if failed else factor
    upper = np.zeros((size, size))
    for own, later in _panels(size):
        done, width = upper[: own.start, own.start :], own.stop - own.start
        rows = matrix[own, own.start :] - product(done[:, :width].T, done)
        corner, failed = lapack.dpotrf(rows[:, :width].T, lower=True)
        if failed:
            return None
        upper[own, own], upper[own, later] = corner.T, solve_triangular(corner, rows[:, width:])
    return upper.T


def solve_triangular(lower: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The solution of a system in `lower`, or in its transpose."""
    if not right.size:
        return right

    def solve(some: np.ndarray) -> np.ndarray:
        return lapack.dtrtrs(lower, some, lower=True, trans=int(transposed))[0]

    with threads_for(operations := float(len(lower) * right.size)):
        if right.ndim == 1 or not is_long(operations):
            return solve(right)
        lower, out = np.asfortranarray(lower), np.empty(right.shape, order="F")
        for columns in steps(right.shape[1], operations):
            out[:, columns] = solve(right[:, columns])
        return out


def cholesky_inverse(lower: np.ndarray) -> np.ndarray:
    """(L L')⁻¹. A large one grows from its last corner, by Takahashi's recurrence."""
    if not (size := len(lower)):
        return lower
    if size <= _PANEL or not is_long(size**3 / 1.5):
        with threads_for(size**3 / 1.5):
            half = lapack.dpotri(lower, lower=True)[0]
        inverse = half.T + half
        inverse.flat[:: size + 1] /= 2
        return inverse
    inverse = np.empty((size, size))
    for own, later in reversed(list(_panels(size))):
        corner = np.asfortranarray(lower[own, own])
        pull = solve_triangular(corner, lower[later, own].T, transposed=True)
        inverse[own, later] = beside = -product(pull, inverse[later, later])
        inverse[later, own], through = beside.T, product(pull, beside.T)
        inverse[own, own] = cholesky_inverse(corner) - (through + through.T) / 2
    return inverse


def triangular_inverse(lower: np.ndarray) -> np.ndarray:
    """L⁻¹, in Fortran's order. It may take the place of `lower`."""
    size = len(lower)
    if size <= _PANEL or not is_long(size**3 / 3):
        with threads_for(size**3 / 3):
            return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    first, last = slice(size // 2), slice(size // 2, size)
    pulled = solve_triangular(lower[last, last], lower[last, first])
    pulled = solve_triangular(lower[first, first], pulled.T, transposed=True)
    for own, _ in _panels(len(pulled)):
        lower[last, own] = -pulled[own].T
    for half in (first, last):
        lower[half, half] = triangular_inverse(lower[half, half])
    return lower


def _panels(size: int) -> Iterator[tuple[slice, slice]]:
    """The columns of each, and those after it."""
    for first in range(0, size, _PANEL):
        end = min(first + _PANEL, size)
        yield slice(first, end), slice(end, size)
