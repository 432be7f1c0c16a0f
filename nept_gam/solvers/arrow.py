"""The direct solver for a cross-product with groups of columns that never meet.

No row is in two levels of a `by` factor. So, with the columns reordered, H = [[D, B], [B', C]] and
D is block diagonal. With V = [-D⁻¹B; I] L⁻ᵀ and L L' = C - B'D⁻¹B, the inverse is
diag(D⁻¹, 0) + V V'. The work grows with the number of levels, and not with its cube.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from nept_gam.backends import HOST, Array
from nept_gam.solvers.direct import Cholesky

_LEAST_SIZE = 300  # below it, the whole matrix takes about a millisecond
_LEAST_GROUP = 64  # smaller groups are joined, since each costs a few calls
_MOST_WORK = 0.3  # of a dense factorisation's, for the groups to be worth their copying


@dataclass(frozen=True, eq=False)
class Arrow:
    """A symmetric matrix whose `groups` of columns meet only themselves and the `shared`."""

    matrix: np.ndarray
    groups: list[np.ndarray]
    shared: np.ndarray

    @classmethod
    def within(cls, matrix: np.ndarray) -> Self | None:
        """The pattern of the matrix's exact zeros, or None if it would save little."""
        size = len(matrix)
        if size < _LEAST_SIZE or np.count_nonzero(meets := matrix != 0) > 0.8 * size**2:
            return None
        # Columns that all the levels share meet far more columns than any level's own do.
        degrees = meets.sum(axis=1)
        steps = np.append(np.sort(degrees), size)
        is_grouped = degrees <= steps[np.argmax(np.diff(steps))]
        inner, shared = np.flatnonzero(is_grouped), np.flatnonzero(~is_grouped)
        graph = scipy.sparse.csr_array(meets[inner][:, inner])
        component = connected_components(graph, directed=False)[1]
        sizes = np.bincount(component)
        joined = ((np.cumsum(sizes) - sizes) // _LEAST_GROUP)[component]
        groups = [inner[joined == each] for each in np.unique(joined)]
        work = sum((len(group) + len(shared)) ** 3 - len(shared) ** 3 for group in groups)
        is_worthwhile = work + len(shared) ** 3 < _MOST_WORK * size**3
        return cls(matrix, groups, shared) if is_worthwhile else None

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group's block of D, and its rows of B."""
        matrix = self.matrix
        return [(matrix[np.ix_(own, own)], matrix[np.ix_(own, self.shared)]) for own in self.groups]

    @cached_property
    def corner(self) -> np.ndarray:
        return self.matrix[np.ix_(self.shared, self.shared)]


class ArrowFactor(Cholesky):
    """A Cholesky factorisation of H that takes the groups first and the shared last."""

    def __init__(
        self,
        arrow: Arrow,
        penalty: np.ndarray,
        factors: list[Cholesky],
        halves: list[np.ndarray],
        last: Cholesky,
    ) -> None:
        """`factors` are of D's blocks, `halves` their lower factors' solves with B, `last` is L."""
        self._arrow, self._penalty, self._backend = arrow, penalty, HOST
        self._groups, self._last = list(zip(arrow.groups, factors, halves, strict=True)), last

    @classmethod
    def of_arrow(cls, arrow: Arrow, penalty: np.ndarray) -> Self | None:
        """None if H is not positive definite."""
        factors, halves = [], []
        for own, (block, rows) in zip(arrow.groups, arrow.parts, strict=True):
            if (factor := Cholesky.of(block, penalty[own], HOST)) is None:
                return None
            factors.append(factor)
            halves.append(factor.below_there(rows))
        stacked = np.vstack(halves)
        last = Cholesky.of(arrow.corner - HOST.cross(stacked), penalty[arrow.shared], HOST)
        return None if last is None else cls(arrow, penalty, factors, halves, last)

    @cached_property
    def log_determinant(self) -> float:
        return self._last.log_determinant + sum(own.log_determinant for _, own, _ in self._groups)

    @cached_property
    def _lower(self) -> Array:
        """In the columns' own order, where it is dense."""
        return HOST.cholesky(self._arrow.matrix + np.diag(self._penalty))

    def solve_there(self, right: Array) -> Array:
        shared, solution = self._arrow.shared, np.empty(right.shape)
        rest = right[shared].astype(float)
        for own, factor, half in self._groups:
            solution[own] = factor.below_there(right[own])
            rest -= half.T @ solution[own]
        solution[shared] = solved = self._last.solve(rest)
        for own, factor, half in self._groups:
            solution[own] = factor.below_there(solution[own] - half @ solved, transposed=True)
        return solution

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        diagonal = np.einsum("ij,ij->i", self._root, self._root)
        for own, factor, _ in self._groups:
            diagonal[own] += factor.inverse_diagonal
        return diagonal

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """The traces for V V' alone, and what each block of D⁻¹ adds to them."""
        root = self._root
        if len(diagonals) * root.shape[1] ** 2 > len(root) ** 2:
            return super().squared_traces(diagonals)
        folded = np.empty((len(diagonals), root.shape[1] ** 2))
        for flat, diagonal in zip(folded, diagonals, strict=True):
            rows = np.flatnonzero(diagonal)
            flat[:] = ((root[rows].T * diagonal[rows]) @ root[rows]).ravel()
        traces = folded @ folded.T
        for own, factor, _ in self._groups:
            acting = np.flatnonzero(diagonals[:, own].any(axis=1))
            weights, inverse = diagonals[np.ix_(acting, own)], factor.inverse
            added = inverse * (inverse + 2 * root[own] @ root[own].T)
            traces[np.ix_(acting, acting)] += weights @ added @ weights.T
        return traces

    def sandwich(self, diagonal: np.ndarray) -> np.ndarray:
        root, scaled = self._root, self.inverse_there * diagonal[:, None]
        product = HOST.matmul(root, HOST.matmul(root.T, scaled))
        for own, factor, _ in self._groups:
            product[own] += factor.inverse @ scaled[own]
        return product

    @cached_property
    def _root(self) -> np.ndarray:
        """V."""
        shared = self._arrow.shared
        root = np.empty((len(self._penalty), len(shared)))
        root[shared] = last = self._last.below_there(np.eye(len(shared)), transposed=True)
        for own, factor, half in self._groups:
            root[own] = -factor.below_there(half @ last, transposed=True)
        return root

    @cached_property
    def inverse_there(self) -> Array:
        inverse = HOST.cross(self._root.T)
        for own, factor, _ in self._groups:
            inverse[np.ix_(own, own)] += factor.inverse
        return inverse


def penalty_sandwich(inverse: np.ndarray, gram: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """A S A, where S = diag(penalty) and A, the `inverse`, is that of gram + S."""
    if (arrow := Arrow.within(gram)) and (factor := ArrowFactor.of_arrow(arrow, penalty)):
        return factor.sandwich(penalty)
    return HOST.cross(inverse * np.sqrt(penalty)[:, None])
