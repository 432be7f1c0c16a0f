"""The products between wide columns on the same or nested groups, and their exact factor."""

from collections.abc import Sequence
from functools import cached_property
from operator import add

import numpy as np
import scipy.sparse

from nept_gam.backends import Array, Backend
from nept_gam.design.operators import Operator


class Links:
    """For each tier, its cross-product with all the columns, kept for earlier ones alone."""

    def __init__(
        self, tiers: Sequence[np.ndarray] = (), entries: Sequence[scipy.sparse.csr_array] = ()
    ) -> None:
        self.tiers, self.entries = tiers, entries

    def has_tiers_of(self, other: "Links") -> bool:
        is_same = map(np.array_equal, self.tiers, other.tiers)
        return len(self.tiers) == len(other.tiers) and all(is_same)

    def __add__(self, other: "Links") -> "Links":
        """With those of other rows, in the same tiers."""
        return Links(self.tiers, list(map(add, self.entries, other.entries)))

    def __rmul__(self, factor: float) -> "Links":
        return Links(self.tiers, [factor * entries for entries in self.entries])

    def keep(self, kept: np.ndarray) -> "Links":
        """Among the marked columns, which include each tier whole or not at all."""
        own, places = [j for j, tier in enumerate(self.tiers) if kept[tier[0]]], np.cumsum(kept) - 1
        entries = [self.entries[j][np.flatnonzero(kept)] for j in own]
        return Links([places[self.tiers[j]] for j in own], entries)

    def operator(self, diagonal: np.ndarray, backend: Backend) -> Operator:
        """The matrix with these links and `diagonal`."""
        scales = backend.to_device(diagonal[:, None])
        tiers = [backend.to_device(tier) for tier in self.tiers]
        linked = [backend.sparse_matrix(entries) for entries in self.entries]

        def times(matrix: Array) -> Array:
            product = scales * matrix
            for tier, entries in zip(tiers, linked, strict=True):
                product += entries @ matrix[tier]
                product[tier] += entries.T @ matrix
            return product

        return Operator(times, backend)

    def matrix(self, size: int) -> scipy.sparse.csr_array:
        """The links on both sides of an empty diagonal."""
        half = scipy.sparse.csr_array((size, size))
        for tier, entries in zip(self.tiers, self.entries, strict=True):
            parts = entries.data, tier[entries.indices], entries.indptr
            half += scipy.sparse.csr_array(parts, half.shape)
        return scipy.sparse.csr_array(half + half.T)

    def factorise(self, diagonal: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray] | None:
        """Triangular V and pivots d with V' A V = diag(d), for A with these links and `diagonal`.

        It is Gram-Schmidt, a tier at a time. None if A is not positive definite.
        """
        size, pivots = len(diagonal), diagonal.copy()
        unit = scipy.sparse.eye_array(size, format="csr")
        for tier, entries in zip(self.tiers, self.entries, strict=True):
            if (pivots <= 0).any():
                return None
            overlaps = unit.T @ entries
            amounts = scipy.sparse.diags_array(1 / pivots) @ overlaps
            pivots[tier] -= overlaps.multiply(amounts).sum(axis=0)
            taken = (unit @ amounts).tocoo()
            unit -= scipy.sparse.csr_array((taken.data, (taken.row, tier[taken.col])), unit.shape)
        return (unit, pivots) if (pivots > 0).all() else None

    def turned(
        self, diagonal: np.ndarray, matrix: scipy.sparse.csr_array
    ) -> tuple[np.ndarray, "Links"]:
        """The diagonal and links of T' A T, for a T that mixes only a group's own columns."""
        size, ranks = len(diagonal), np.zeros(len(diagonal), np.int64)
        for j, tier in enumerate(self.tiers):
            ranks[tier] = j + 1
        whole = matrix.T.tocsr() @ (self.matrix(size) + scipy.sparse.diags_array(diagonal)) @ matrix
        found, slots, turned = whole.tocoo(), np.zeros(size, np.int64), []
        later = ranks[found.col] * (ranks[found.col] > ranks[found.row])
        for j, tier in enumerate(self.tiers):
            slots[tier], kept = np.arange(len(tier)), later == j + 1
            places = found.row[kept], slots[found.col[kept]]
            turned.append(scipy.sparse.csr_array((found.data[kept], places), (size, len(tier))))
        return whole.diagonal(), Links(self.tiers, turned)


class GroupLinks(Links):
    """Where all the columns are on the same groups, each has a small dense matrix.

    On a thousand groups, that takes a fraction of the time that sparse matrices take to set up.
    """

    def __init__(self, columns: np.ndarray, products: np.ndarray) -> None:
        """`columns` has a row for each group. Only the part above each diagonal is read."""
        self.tiers, self.columns, self.products = list(columns.T[1:]), columns, np.triu(products, 1)

    @cached_property
    def entries(self) -> Sequence[scipy.sparse.csr_array]:  # type: ignore[override]
        count, width = self.columns.shape
        places = [(self.columns[:, :j].ravel(), np.arange(count).repeat(j)) for j in range(width)]
        return [
            scipy.sparse.csr_array(
                (self.products[:, :j, j].ravel(), places[j]), (count * width, count)
            )
            for j in range(1, width)
        ]

    def blocks(self, diagonal: np.ndarray) -> np.ndarray:
        blocks = self.products + self.products.mT
        np.einsum("gii->gi", blocks)[:] = diagonal[self.columns]
        return blocks

    def operator(self, diagonal: np.ndarray, backend: Backend) -> Operator:
        blocks, columns = map(backend.to_device, (self.blocks(diagonal), self.columns))

        def times(matrix: Array) -> Array:
            product = backend.xp.empty(matrix.shape)
            product[columns] = blocks @ matrix[columns]
            return product

        return Operator(times, backend)

    def factorise(self, diagonal: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray] | None:
        columns, width = self.columns, self.columns.shape[1]
        unit, own = np.tile(np.eye(width), (len(columns), 1, 1)), diagonal[columns]
        for j in range(1, width):
            if (own[:, j - 1] <= 0).any():
                return None
            overlaps = np.einsum("gab,ga->gb", unit[:, :j, :j], self.products[:, :j, j])
            amounts = overlaps / own[:, :j]
            own[:, j] -= np.einsum("gb,gb->g", overlaps, amounts)
            unit[:, :j, j] = -np.einsum("gab,gb->ga", unit[:, :j, :j], amounts)
        pivots, (a, b) = np.empty(len(diagonal)), np.nonzero(~np.tri(width, k=-1, dtype=bool))
        pivots[columns], places = own, (columns[:, a].ravel(), columns[:, b].ravel())
        sparse = scipy.sparse.csr_array((unit[:, a, b].ravel(), places), (len(pivots),) * 2)
        return (sparse, pivots) if (pivots > 0).all() else None
