"""An approximation to the wide terms' own block of H that is cheap to invert.

Terms on the same or nested groups are factorised together, exactly. A term without groups, such as
a wide network, has a spectrum that falls quickly, and gets a randomised Nyström approximation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nept_gam.backends import Array, Backend
from nept_gam.backends.threads import threads_for
from nept_gam.numerics.sparse_cholesky import SparseCholesky
from nept_gam.solvers.direct import Cholesky
from nept_gam.solvers.products import WideProducts

_FIRST_RANK = 128  # each later pass doubles the rank
_MOST_NEW_RANK = 400  # in one pass, which bounds its memory
_MOST_RANK = 1024  # every iteration multiplies by these vectors
_MOST_SKETCH_ENTRIES = 17_000_000  # of all the sketches together
_MISSED_SHARE = 0.02  # degrees of freedom that a sketch may miss, for each unit of its rank
_TRACE_PROBES = 8  # what a sketch leaves has a flat spectrum, so few give its trace
_RESOLVED = 1e-13  # of the largest eigenvalue; smaller ones are rounding


class InverseParts(NamedTuple):
    """R R' + Σ s V V', plus the inverse of the matrix of any `factor`."""

    root: scipy.sparse.csr_array  # R
    parts: list[Array]  # each V
    signs: list[float]  # each s
    factor: SparseCholesky | None = None


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """P⁻¹ = R (I + basis diag(gains) basis')⁻¹ R', with R = unit diag(pivots)^-½.

    `unit` is sparse and triangular, and `basis` has orthonormal columns. The basis, and the
    matrices that P⁻¹ is applied to, are on the backend's device.
    """

    unit: scipy.sparse.csr_array
    pivots: np.ndarray
    basis: Array
    gains: np.ndarray
    backend: Backend

    @cached_property
    def root(self) -> scipy.sparse.csr_array:
        """R."""
        unit = self.unit
        values = unit.data * self.pivots[unit.indices] ** -0.5
        return scipy.sparse.csr_array((values, unit.indices, unit.indptr), unit.shape)

    def solve(self, right: Array) -> Array:
        if not len(self.gains) and self._is_diagonal:
            return self.backend.scaled(right, self._scales**2)
        return self._rooted(self._changed(self._rooted(right, True), self._changes[0]))

    def half(self, right: Array) -> Array:
        """F @ right, where F F' = P⁻¹."""
        return self._rooted(self._changed(right, self._changes[1]))

    def half_transposed(self, right: Array) -> Array:
        return self._changed(self._rooted(right, True), self._changes[1])

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.pivots).sum() + np.log1p(self.gains).sum())

    def inverse_parts(self) -> InverseParts:
        """P⁻¹ = R R' - C C'."""
        removed = self._rooted(self.basis)
        removed *= self.backend.to_device(np.sqrt(self._shares))
        return InverseParts(self.root, [removed], [-1])

    @property
    def variances(self) -> np.ndarray:
        return self.inverse_diagonal

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return np.add.reduceat(self.root.data**2, self.root.indptr[:-1]) - self._removed_diagonal

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(P⁻¹ E_j P⁻¹ E_k) for the diagonal matrices in the rows of `diagonals`."""
        used = np.flatnonzero(diagonals.any(axis=1))
        own, traces = diagonals[used], np.zeros((len(diagonals),) * 2)
        # R is diagonal wherever the basis acts.
        among = -2 * (own * self._removed_diagonal / self.pivots) @ own.T
        if self._is_diagonal:
            among += (own / self.pivots**2) @ own.T
        elif len(used) and np.bincount(self.unit.indices).max() <= np.diff(self.unit.indptr).max():
            among += own @ ((self.root @ self.root.T).power(2) @ own.T)  # no group has subgroups
        elif len(used):
            sparse = [self.root.T @ scipy.sparse.diags_array(each) @ self.root for each in own]
            among += [[a.multiply(b).sum() for a in sparse] for b in sparse]
        if len(self.gains) and len(used):
            dense = np.array([self._removed_cross(each).ravel() for each in own])
            among += dense @ dense.T
        traces[np.ix_(used, used)] = among
        return traces

    @property
    def _is_diagonal(self) -> bool:
        return self.unit.nnz == len(self.pivots)

    @cached_property
    def _scales(self) -> Array:
        return self.backend.to_device(self.pivots[:, None] ** -0.5)

    @cached_property
    def _roots_there(self) -> tuple[Any, Any]:
        """R and R'."""
        root = self.backend.sparse_matrix(self.root)
        return root, root.T

    @cached_property
    def _changes(self) -> Array:
        """What the powers -1 and -½ of the middle matrix add along each vector of the basis."""
        return self.backend.to_device((1 + self.gains[:, None]) ** [[[-1.0]], [[-0.5]]] - 1)

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.gains / (1 + self.gains)

    @cached_property
    def _removed_diagonal(self) -> np.ndarray:
        if not len(self.gains):
            return np.zeros(len(self.pivots))
        backend = self.backend
        return backend.to_host(self.basis**2 @ backend.to_device(self._shares)) / self.pivots

    def _removed_cross(self, diagonal: np.ndarray) -> np.ndarray:
        """C' diag(diagonal) C."""
        relative, backend = diagonal / self.pivots, self.backend
        if np.ptp(relative) <= 1e-12 * relative.max():
            return np.diag(relative[0] * self._shares)
        acting = np.flatnonzero(relative > 0)
        half = self.basis[backend.to_device(acting)]
        half *= backend.to_device(np.sqrt(relative[acting, None]))
        return backend.to_host(backend.cross(half)) * np.sqrt(np.outer(self._shares, self._shares))

    def _rooted(self, right: Array, transposed: bool = False) -> Array:
        if self._is_diagonal:
            return self.backend.scaled(right, self._scales)
        return self._roots_there[transposed] @ right

    def _changed(self, right: Array, changes: Array) -> Array:
        if not len(self.gains):
            return right
        return right + self.basis @ (changes * (self.basis.T @ right))


class Sketch:
    """The leading eigenvectors of one term's cross-product, scaled by the shape of its penalty.

    They are on the backend's device, and only matrices of rank × rank come to the host.
    """

    def __init__(
        self, span: slice, shape: np.ndarray, entries_a_rank: int, backend: Backend
    ) -> None:
        self.span, self._backend, self._shape = span, backend, shape / shape.mean()
        self._roots = backend.to_device(np.sqrt(self._shape)[:, None])
        self.vectors, self.values = backend.xp.empty((len(shape), 0)), np.empty(0)
        self.left_out = np.inf  # the sum of the eigenvalues that it lacks
        self._rank = 0
        self._most = min(len(shape), _MOST_RANK, _MOST_SKETCH_ENTRIES // entries_a_rank + 1)

    def reach(self, products: WideProducts, level: float) -> None:
        """Take a higher rank, while there is room, until little is left out beside `level`.

        Forty more products in one pass cost about as much as one more pass, so depth pays.
        """
        while self._rank < self._most and self.left_out > _MISSED_SHARE * self._rank * level:
            count = int(np.clip(self._rank, _FIRST_RANK, _MOST_NEW_RANK))
            self._extend(products, min(count, self._most - self._rank))

    def _extend(self, products: WideProducts, count: int) -> None:
        """Add a Nyström approximation of the remainder, which equals one from all the tests."""
        backend, size = self._backend, len(self._shape)
        times, there = backend.matmul, backend.to_device
        tests = np.random.default_rng(self._rank).standard_normal((size, count))
        tests = there(tests / np.sqrt(size) if count < size else np.eye(size))
        images = self._times(products, tests)
        if len(self.values):
            images -= times(
                self.vectors, there(self.values[:, None]) * times(self.vectors.T, tests)
            )
        values, vectors = _eigenpairs(backend.to_host(times(tests.T, images)))
        real = values > _RESOLVED * max(values[-1], self.values.max(initial=0))
        if real.any():
            self._absorb(times(images, there(vectors[:, real] / np.sqrt(values[real]))))
        self._rank += count
        self.left_out = max(self._remaining_trace(products), 0.0) if real.all() else 0.0

    def _remaining_trace(self, products: WideProducts) -> float:
        """By difference or, where the diagonal is too rough for that, by Hutchinson's estimate."""
        backend, gram = self._backend, products.gram
        if not gram.is_diagonal_rough:
            return float(np.sum(gram.wide_diagonal[self.span] / self._shape) - self.values.sum())
        shape = len(self._shape), _TRACE_PROBES
        tests = backend.to_device(np.random.default_rng(self._rank).choice([-1.0, 1.0], shape))
        known = self.values @ np.square(backend.to_host(self.vectors.T @ tests))
        return (float((tests * self._times(products, tests)).sum()) - known.sum()) / _TRACE_PROBES

    def _times(self, products: WideProducts, tests: Array) -> Array:
        padded = self._backend.xp.zeros((len(products.gram.wide_diagonal), tests.shape[1]))
        padded[self.span] = tests / self._roots
        return products.within(padded)[self.span] / self._roots

    def _absorb(self, root: Array) -> None:
        """Add root root'."""
        backend, there = self._backend, self._backend.to_device
        root = backend.xp.concatenate([self.vectors * there(np.sqrt(self.values)), root], axis=1)
        values, vectors = _eigenpairs(backend.to_host(backend.cross(root)))
        kept = np.flatnonzero(values > _RESOLVED * values.max(initial=0))[::-1]
        self.values = values[kept]
        self.vectors = backend.matmul(root, there(vectors[:, kept] / np.sqrt(self.values)))
        del root
        # The weakest vectors have lost their orthogonality to rounding.
        if len(kept) and self.values[-1] < 1e-6 * self.values[0]:
            lower = backend.cholesky(backend.cross(self.vectors))
            self.vectors = backend.solve_triangular(lower, self.vectors.T).T


def _eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with threads_for(8.0 * len(matrix) ** 3):
        return np.linalg.eigh(matrix)


def precondition(
    products: WideProducts, penalty: np.ndarray, sketches: Sequence[Sketch]
) -> Preconditioner | None:
    """None if C is seen not to be positive definite. `penalty` is over the wide columns."""
    diagonal = products.gram.wide_diagonal + penalty
    basis, gains = sketched(products, penalty, sketches, diagonal)
    if (factors := products.gram.links.factorise(diagonal)) is None:
        return None
    return Preconditioner(*factors, basis, gains, products.backend)


def sketched(
    products: WideProducts, penalty: np.ndarray, sketches: Sequence[Sketch], diagonal: np.ndarray
) -> tuple[Array, np.ndarray]:
    """A preconditioner's basis and gains. The sketched terms' part of `diagonal` is overwritten."""
    xp, bases, gains = products.backend.xp, [], []
    for sketch in sketches:
        level = float(penalty[sketch.span].mean())
        sketch.reach(products, level)
        # What the sketch leaves out of the trace is spread evenly.
        raised = 1 + sketch.left_out / len(sketch.vectors) / level
        diagonal[sketch.span] = raised * penalty[sketch.span]
        rank = int((sketch.values > 1e-5 * level).sum())
        bases.append(vectors := sketch.vectors[:, :rank])
        if len(vectors) < len(penalty):
            bases[-1] = xp.zeros((len(penalty), rank))
            bases[-1][sketch.span] = vectors
        gains.append(sketch.values[:rank] / (raised * level))
    if len(bases) != 1:
        bases = [xp.concatenate([xp.empty((len(penalty), 0)), *bases], axis=1)]
    return bases[0], np.r_[(np.empty(0), *gains)]


@dataclass(frozen=True, eq=False)
class Factorised:
    """What stands in for a `Preconditioner` where C itself has a Cholesky factor."""

    factor: Cholesky

    def solve(self, right: Array) -> Array:
        return self.factor.solve_there(right)

    def half(self, right: Array) -> Array:
        return self.factor.below_there(right, transposed=True)

    def half_transposed(self, right: Array) -> Array:
        return self.factor.below_there(right)

    @property
    def log_determinant(self) -> float:
        return self.factor.log_determinant

    @property
    def inverse_diagonal(self) -> np.ndarray:
        return self.factor.inverse_diagonal

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        return self.factor.squared_traces(diagonals)
