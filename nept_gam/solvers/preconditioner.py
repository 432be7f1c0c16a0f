"""An approximation to the wide terms' own block of H that is cheap to invert.

Terms on the same or nested groups are factorised together, exactly. A term without groups, such as
a wide network, has a spectrum that falls quickly, and gets a randomised Nyström approximation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.backends.threads import threads_for
from nept_gam.design.gram import Gram

_FIRST_RANK = 128  # each later pass doubles the rank
_MOST_NEW_RANK = 400  # in one pass, which bounds its memory
_MOST_RANK = 1024  # every iteration multiplies by these vectors
_MOST_SKETCH_ENTRIES = 17_000_000  # of all the sketches together
_MISSED_SHARE = 0.02  # degrees of freedom that a sketch may miss, for each unit of its rank
_TRACE_PROBES = 8  # what a sketch leaves has a flat spectrum, so few give its trace
_RESOLVED = 1e-13  # of the largest eigenvalue; smaller ones are rounding


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """P⁻¹ = R (I + basis diag(gains) basis')⁻¹ R', with R = unit diag(pivots)^-½.

    `unit` is sparse and triangular, and `basis` has orthonormal columns.
    """

    unit: scipy.sparse.csr_array
    pivots: np.ndarray
    basis: np.ndarray
    gains: np.ndarray

    @cached_property
    def root(self) -> scipy.sparse.csr_array:
        """R."""
        return scipy.sparse.csr_array(self.unit @ scipy.sparse.diags_array(self.pivots**-0.5))

    def solve(self, right: np.ndarray) -> np.ndarray:
        if not len(self.gains) and self.unit.nnz == len(self.pivots):
            return right / self.pivots[:, None]
        return self.root @ self._power(self.root.T @ right, -1)

    def half(self, right: np.ndarray) -> np.ndarray:
        """F @ right, where F F' = P⁻¹."""
        return self.root @ self._power(right, -0.5)

    def half_transposed(self, right: np.ndarray) -> np.ndarray:
        return self._power(self.root.T @ right, -0.5)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.pivots).sum() + np.log1p(self.gains).sum())

    def removed(self) -> np.ndarray:
        """C with P⁻¹ = R R' - C C'."""
        removed = self.root @ self.basis
        removed *= np.sqrt(self._shares)
        return removed

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return self.root.power(2).sum(axis=1) - self._removed_diagonal

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(P⁻¹ E_j P⁻¹ E_k) for the diagonal matrices in the rows of `diagonals`."""
        used = np.flatnonzero(diagonals.any(axis=1))
        # R is diagonal wherever the basis acts.
        traces = -2 * (diagonals * self._removed_diagonal / self.pivots) @ diagonals.T
        sparse = [self.root.T @ scipy.sparse.diags_array(diagonals[j]) @ self.root for j in used]
        dense = [self._removed_cross(diagonals[j]) for j in used]
        for a, j in enumerate(used):
            for b, k in enumerate(used):
                traces[j, k] += sparse[a].multiply(sparse[b]).sum() + np.vdot(dense[a], dense[b])
        return traces

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.gains / (1 + self.gains)

    @cached_property
    def _removed_diagonal(self) -> np.ndarray:
        return np.einsum("ij,ij,j->i", self.basis, self.basis, self._shares) / self.pivots

    def _removed_cross(self, diagonal: np.ndarray) -> np.ndarray:
        """C' diag(diagonal) C."""
        relative = diagonal / self.pivots
        if np.ptp(relative) <= 1e-12 * relative.max():
            return np.diag(relative[0] * self._shares)
        half = self.basis[relative > 0] * np.sqrt(relative[relative > 0, None])
        return half.T @ half * np.sqrt(np.outer(self._shares, self._shares))

    def _power(self, right: np.ndarray, power: float) -> np.ndarray:
        if not len(self.gains):
            return right
        factors = (1 + self.gains) ** power - 1
        return right + self.basis @ (factors[:, None] * (self.basis.T @ right))


class Sketch:
    """The leading eigenvectors of one term's cross-product, scaled by the shape of its penalty."""

    def __init__(self, span: slice, shape: np.ndarray, entries_a_rank: int) -> None:
        self.span, self._roots = span, np.sqrt(shape / shape.mean())[:, None]
        self.vectors, self.values = np.empty((len(shape), 0)), np.empty(0)
        self.left_out = np.inf  # the sum of the eigenvalues that it lacks
        self._rank = 0
        self._most = min(len(shape), _MOST_RANK, _MOST_SKETCH_ENTRIES // entries_a_rank + 1)

    def reach(self, gram: Gram, level: float) -> None:
        """Take a higher rank, while there is room, until little is left out beside `level`.

        Forty more products in one pass cost about as much as one more pass, so depth pays.
        """
        while self._rank < self._most and self.left_out > _MISSED_SHARE * self._rank * level:
            count = int(np.clip(self._rank, _FIRST_RANK, _MOST_NEW_RANK))
            self._extend(gram, min(count, self._most - self._rank))

    def _extend(self, gram: Gram, count: int) -> None:
        """Add a Nyström approximation of the remainder, which equals one from all the tests."""
        size = len(self._roots)
        tests = np.random.default_rng(self._rank).standard_normal((size, count))
        tests = tests / np.sqrt(size) if count < size else np.eye(size)
        images = self._times(gram, tests)
        with threads_for(8.0 * size * (self._rank + count) ** 2):
            images -= self.vectors @ (self.values[:, None] * (self.vectors.T @ tests))
            values, vectors = np.linalg.eigh(tests.T @ images)
            real = values > _RESOLVED * max(values[-1], self.values.max(initial=0))
            self._absorb(images @ (vectors[:, real] / np.sqrt(values[real])))
        self._rank += count
        self.left_out = max(self._remaining_trace(gram), 0.0) if real.all() else 0.0

    def _remaining_trace(self, gram: Gram) -> float:
        """By difference or, where the diagonal is too rough for that, by Hutchinson's estimate."""
        if not gram.is_diagonal_rough:
            return float(
                np.sum(gram.wide_diagonal[self.span] / self._roots[:, 0] ** 2) - self.values.sum()
            )
        tests = np.random.default_rng(self._rank).choice(
            [-1.0, 1.0], (len(self._roots), _TRACE_PROBES)
        )
        known = self.values @ np.square(self.vectors.T @ tests)
        return float(np.vdot(tests, self._times(gram, tests)) - known.sum()) / _TRACE_PROBES

    def _times(self, gram: Gram, tests: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(gram.wide_diagonal), tests.shape[1]))
        padded[self.span] = tests / self._roots
        return gram.times_within_wide(padded)[self.span] / self._roots

    def _absorb(self, root: np.ndarray) -> None:
        """Add root root'."""
        root = np.hstack([self.vectors * np.sqrt(self.values), root])
        values, vectors = np.linalg.eigh(root.T @ root)
        kept = np.flatnonzero(values > _RESOLVED * values.max(initial=0))[::-1]
        self.values = values[kept]
        self.vectors = root @ (vectors[:, kept] / np.sqrt(self.values))
        del root
        # The weakest vectors have lost their orthogonality to rounding.
        if len(kept) and self.values[-1] < 1e-6 * self.values[0]:
            lower = HOST.cholesky(self.vectors.T @ self.vectors)
            self.vectors = scipy.linalg.solve_triangular(
                lower, self.vectors.T, lower=True, overwrite_b=True
            ).T


def precondition(
    gram: Gram, penalty: np.ndarray, sketches: Sequence[Sketch]
) -> Preconditioner | None:
    """None if C is seen not to be positive definite. `penalty` is over the wide columns."""
    diagonal, bases, gains = gram.wide_diagonal + penalty, [], []
    for sketch in sketches:
        level = float(penalty[sketch.span].mean())
        sketch.reach(gram, level)
        # What the sketch leaves out of the trace is spread evenly.
        raised = 1 + sketch.left_out / len(sketch.vectors) / level
        diagonal[sketch.span] = raised * penalty[sketch.span]
        rank = int((sketch.values > 1e-5 * level).sum())
        padding = (sketch.span.start, len(penalty) - sketch.span.stop)
        vectors = sketch.vectors[:, :rank]
        bases.append(np.pad(vectors, (padding, (0, 0))) if any(padding) else vectors)
        gains.append(sketch.values[:rank] / (raised * level))
    if (factors := gram.links.factorise(diagonal)) is None:
        return None
    basis = bases[0] if len(bases) == 1 else np.hstack([np.empty((len(penalty), 0)), *bases])
    return Preconditioner(*factors, basis, np.concatenate([np.empty(0), *gains]))
