"""The Cholesky factor of a large sparse matrix, and the entries of its inverse that it reaches."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from nept_gam.errors import DataError

_MOST_ENTRIES = 60_000_000  # of the factor, which a flat map of a million regions about reaches
_MOST_OPERATIONS = 5e10  # in one factorisation, which then takes about ten seconds
_CROWDED = 10  # times the root of the size; a longer row goes last, since ordering it is slow


class _Fill(NamedTuple):
    """Where the factor has entries, as the kernels take that."""

    starts: np.ndarray
    rows: np.ndarray
    heads: np.ndarray
    places: np.ndarray  # of each of the matrix's entries, or of its mirror image


@dataclass(frozen=True, eq=False)
class SparseCholesky:
    """M⁻¹ = R R', for a symmetric `matrix` M. R is triangular once put in `order`."""

    matrix: scipy.sparse.csr_array  # with its whole diagonal
    order: np.ndarray

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_array, like: "SparseCholesky | None" = None) -> Self:
        """If `like` has its entries in the same places, what was worked out from those serves."""
        matrix.sort_indices()
        if like is None or not _have_same_places(matrix, like.matrix):
            return cls(matrix, _in_runs(matrix, _minimum_degree_order(matrix)))
        factor = cls(matrix, like.order)
        vars(factor)["_fill"] = like._fill
        return factor

    @cached_property
    def pivots(self) -> np.ndarray:
        """Their product is the determinant. Some are NaN if M is not positive definite."""
        return self._lower[self._fill.starts[self._ranks]] ** 2

    def rooted(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """R @ right, or R' @ right."""
        fill, moved = self._fill, np.ascontiguousarray(right, np.float64).take(self.order, 0)
        columns = moved.reshape(len(moved), -1)
        if columns.size:
            _kernels().substitute(fill.starts, fill.rows, self._lower, columns, not transposed)
        return moved.take(self._ranks, 0)

    def solve(self, right: np.ndarray) -> np.ndarray:
        return self.rooted(self.rooted(right, transposed=True))

    @cached_property
    def inverse(self) -> scipy.sparse.csr_array:
        """M⁻¹, but only where M has entries."""
        parts = self._selected[self._fill.places], self.matrix.indices, self.matrix.indptr
        return scipy.sparse.csr_array(parts, self.matrix.shape)

    def quadratic(self, rows: scipy.sparse.csr_array) -> np.ndarray:
        """The diagonal of rows @ M⁻¹ @ rows'. It is quickest where M joins a row's columns."""
        moved = scipy.sparse.csr_array(
            (rows.data.astype(np.float64), self._ranks[rows.indices], rows.indptr), rows.shape
        )
        moved.sum_duplicates()
        fill, out = self._fill, np.empty(rows.shape[0])
        places = moved.indptr.astype(np.int64), moved.indices.astype(np.int32)
        _kernels().quadratic(*fill[:2], self._lower, self._selected, *places, moved.data, out)
        return out

    @cached_property
    def _ranks(self) -> np.ndarray:
        ranks = np.empty(len(self.order), np.int32)
        ranks[self.order] = np.arange(len(ranks))
        return ranks

    @cached_property
    def _fill(self) -> _Fill:
        size, (pattern, parents, counts) = len(self.order), _tree(self.matrix, self.order)
        starts = np.r_[0, np.cumsum(counts)]
        rows = np.repeat(np.arange(size, dtype=np.int32), counts)
        keys = rows * np.int64(size)
        _kernels().trace_fill(*pattern, parents, starts[:-1] + 1, rows, _MOST_ENTRIES)
        goes_on = (counts[:-1] == counts[1:] + 1) & (parents[:-1] == np.arange(1, size))
        heads = np.maximum.accumulate(np.arange(size) * np.r_[False, ~goes_on])
        ends = self._ranks[np.array(self.matrix.tocoo().coords)].astype(np.int64)
        keys += rows
        return _Fill(starts, rows, heads, keys.searchsorted(ends.min(0) * size + ends.max(0)))

    @cached_property
    def _lower(self) -> np.ndarray:
        values = np.zeros(len((fill := self._fill).rows))
        values[fill.places] = self.matrix.data
        _kernels().factorise(*fill[:3], values)
        return values

    @cached_property
    def _selected(self) -> np.ndarray:
        out = np.empty(len(self._lower))
        _kernels().invert(*self._fill[:3], self._lower, out)
        return out


def _kernels() -> ModuleType:
    from nept_gam.backends import sparse_kernels  # slow to import

    return sparse_kernels


def _have_same_places(a: scipy.sparse.csr_array, b: scipy.sparse.csr_array) -> bool:
    return np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def _tree(
    matrix: scipy.sparse.csr_array, order: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """In that order: the matrix's places, and each column's parent and entries in the factor."""
    size, ones = len(order), np.ones(matrix.nnz, bool)
    moved = scipy.sparse.csr_array((ones, matrix.indices, matrix.indptr), matrix.shape)
    moved = scipy.sparse.csr_array((moved + moved.T)[order][:, order])
    pattern = moved.indptr.astype(np.int64), moved.indices.astype(np.int32)
    parents, counts = np.arange(size), np.ones(size, np.int64)
    _kernels().trace_fill(*pattern, parents, counts, np.empty(0, np.int32), _MOST_ENTRIES)
    if counts.sum() > _MOST_ENTRIES or counts @ counts > _MOST_OPERATIONS:
        raise DataError(
            f"The neighbours tie {size:,} coefficients together too closely to solve for, as they "
            "do when many lie far apart. Keep only the near ones, or merge regions."
        )
    return pattern, parents, counts


def _in_runs(matrix: scipy.sparse.csr_array, order: np.ndarray) -> np.ndarray:
    """An order with the same factor, in which columns with the same rows below are adjacent."""
    _, parents, counts = _tree(matrix, order)
    tops = np.where(counts == counts[parents] + 1, parents, np.arange(len(order)))
    while (tops != tops[tops]).any():
        tops = tops[tops]
    return order[np.argsort(tops, kind="stable")]


def _minimum_degree_order(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """SciPy gives it only with a factorisation, so this asks for one that drops every entry."""
    from scipy.sparse.linalg import spilu  # slow to import

    size = matrix.shape[0]
    is_crowded = np.diff(matrix.indptr) > _CROWDED * np.sqrt(size)
    if not len(rest := np.flatnonzero(~is_crowded)):
        return np.arange(size)
    pattern = (matrix[rest][:, rest] != 0) + size**2 * scipy.sparse.eye_array(len(rest))
    ranks = spilu(
        pattern.tocsc(), 1, 1, "basic", "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}
    ).perm_c
    return np.r_[rest[np.argsort(ranks)], np.flatnonzero(is_crowded)]
