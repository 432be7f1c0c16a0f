"""X'WX, of which only the rows of the narrow columns are held.

A wide term has too many columns for a dense matrix. Its products with the narrow columns and its
diagonal are kept, and the rest is an operator. Most models have no wide term.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Backend
from nept_gam.backends.panels import bands
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.links import Links
from nept_gam.design.nesting import Nesting
from nept_gam.design.operators import Operator

_SPARSE_SHARE = 0.1  # of a matrix's entries; with fewer, a sparse product is the quicker


@dataclass(frozen=True, eq=False)
class Gram:
    is_wide: np.ndarray  # of each column
    narrow_rows: np.ndarray  # (narrow columns, all columns)
    wide_diagonal: np.ndarray
    wide_times: Operator | None  # among the wide columns; None if `links` and `mixing` say it all
    links: Links = field(default_factory=Links)
    is_diagonal_rough: bool = False  # then `wide_diagonal` serves only to precondition
    # a and b, (2, few, wide columns), where constraints have added a' b + b' a among those columns
    mixing: np.ndarray | None = None

    __array_ufunc__ = None  # so that a NumPy number times this comes to `__rmul__`

    @classmethod
    def dense(cls, matrix: np.ndarray) -> "Gram":
        return cls(np.zeros(len(matrix), bool), matrix, np.empty(0), None)

    def __add__(self, other: "Gram") -> "Gram":
        """On the rows of both."""
        rows, diagonal = (
            self.narrow_rows + other.narrow_rows,
            self.wide_diagonal + other.wide_diagonal,
        )
        # Rows that nest their groups in different ways leave an operator, with no links.
        is_alike = self.links.has_tiers_of(other.links)
        links = self.links + other.links if is_alike else Links()
        mixing = _joined(self.mixing, other.mixing)
        if is_alike and self.wide_times is None and other.wide_times is None:
            return Gram(self.is_wide, rows, diagonal, None, links, mixing=mixing)

        def times(matrix: np.ndarray) -> np.ndarray:
            return self.times_within_wide(matrix) + other.times_within_wide(matrix)

        is_rough = self.is_diagonal_rough or other.is_diagonal_rough
        return Gram(self.is_wide, rows, diagonal, Operator(times), links, is_rough, mixing)

    def __rmul__(self, factor: float) -> "Gram":
        """With every row's weight multiplied."""
        times = None if self.wide_times is None else float(factor) * self.wide_times
        rows, diagonal = factor * self.narrow_rows, factor * self.wide_diagonal
        links, mixing = factor * self.links, self.mixing_times(factor)
        return Gram(self.is_wide, rows, diagonal, times, links, self.is_diagonal_rough, mixing)

    def mixing_times(self, factors: np.ndarray | float) -> np.ndarray | None:
        """With the rows' weights multiplied, by one factor or by one for each wide column."""
        return None if self.mixing is None else np.array([self.mixing[0], factors * self.mixing[1]])

    @property
    def mixed_diagonal(self) -> np.ndarray | float:
        return 0.0 if self.mixing is None else 2 * self.mixing.prod(axis=0).sum(axis=0)

    @property
    def unmixed_diagonal(self) -> np.ndarray:
        """What goes with `links`."""
        return self.wide_diagonal - self.mixed_diagonal

    @property
    def narrow_size(self) -> int:
        return len(self.narrow_rows)

    @cached_property
    def diagonal(self) -> np.ndarray:
        diagonal, narrow = np.empty(len(self.is_wide)), np.flatnonzero(~self.is_wide)
        diagonal[narrow] = self.narrow_rows[np.arange(len(narrow)), narrow]
        diagonal[self.is_wide] = self.wide_diagonal
        return diagonal

    @cached_property
    def _row_of(self) -> np.ndarray:
        return np.cumsum(~self.is_wide) - 1

    def among(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The entries of narrow `rows` in `columns`."""
        return self.narrow_rows[self._row_of[rows][:, None], columns]

    def against(self, narrow: ColumnMap) -> np.ndarray:
        """M' gram, for a map that draws on narrow columns alone."""
        own = np.where(narrow.own < 0, -1, self._row_of[narrow.own])
        return ColumnMap(
            self.narrow_size, own, self._row_of[narrow.sources], narrow.amounts
        ).reduce(self.narrow_rows)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if not self.is_wide.any():
            return self.narrow_rows @ vectors
        matrix = vectors.reshape(len(vectors), -1)
        product = self.narrow_rows.T @ matrix[~self.is_wide]
        product[~self.is_wide] = self.narrow_rows @ matrix
        product[self.is_wide] += self.times_within_wide(matrix[self.is_wide])
        return product.reshape(vectors.shape)

    def times_within_wide(self, matrix: np.ndarray) -> np.ndarray:
        return self.wide_operator(HOST)(matrix)

    def wide_operator(self, backend: Backend) -> Operator:
        """Among the wide columns. It is on `backend` unless a pass elsewhere takes the products."""
        if self.wide_times is not None:
            return self.wide_times
        linked = self.links.operator(self.unmixed_diagonal, backend)
        return linked if self.mixing is None else linked.plus_pair(*self.mixing)

    def with_wide(self, nesting: Nesting, times: Operator) -> "Gram":
        """With the products among the wide columns, which `times` applies."""
        links = nesting.links(times)
        return replace(self, wide_times=None if nesting.is_complete else times, links=links)

    def keep(self, kept: np.ndarray) -> "Gram":
        """Among the marked columns, which include each wide term whole or not at all."""
        rows, wide = self.narrow_rows[np.ix_(kept[~self.is_wide], kept)], kept[self.is_wide]
        if wide.all():
            return replace(self, is_wide=self.is_wide[kept], narrow_rows=rows)
        own = self.wide_times.among(wide) if self.wide_times and wide.any() else None
        diagonal, links = self.wide_diagonal[wide], self.links.keep(wide)
        mixing = self.mixing[..., wide] if self.mixing is not None and wide.any() else None
        return Gram(self.is_wide[kept], rows, diagonal, own, links, self.is_diagonal_rough, mixing)

    def marginal(self, kept: np.ndarray, penalty: np.ndarray) -> "Gram":
        """As `keep`, with the other narrow columns integrated out under their `penalty`.

        The other wide columns are only left out, since each would need a solve of its own.
        """
        others, own = ~kept & ~self.is_wide, self.keep(kept)
        rows = self.narrow_rows[others[~self.is_wide]]
        factor = HOST.cholesky(rows[:, others] + np.diag(penalty[others]))
        assert factor is not None, "a block on the diagonal is as definite as the whole"
        half = HOST.solve_triangular(factor, rows[:, kept])
        own = replace(own, narrow_rows=own.narrow_rows - half[:, ~own.is_wide].T @ half)
        if not (wide := half[:, own.is_wide]).size:
            return own
        times = own.wide_operator(HOST).plus_pair(wide, -wide / 2)
        return replace(own, wide_diagonal=own.wide_diagonal - (wide**2).sum(0), wide_times=times)

    def less(self, roots: Iterable[np.ndarray]) -> "Gram":
        """Less R'R for each of `roots`. The wide diagonal stays, as the better preconditioner."""
        rows, is_wide, wide = self.narrow_rows.copy(), self.is_wide, []
        for root in roots:
            if not is_wide.any():
                rows -= HOST.cross(root)
                continue
            rows -= HOST.matmul(root[:, ~is_wide].T, root)
            own = root[:, is_wide]
            is_sparse = np.count_nonzero(own) < _SPARSE_SHARE * own.size
            wide.append(scipy.sparse.csr_array(own) if is_sparse else own)
        if not wide:
            return replace(self, narrow_rows=rows)

        def times(matrix: np.ndarray) -> np.ndarray:
            return self.times_within_wide(matrix) - sum(own.T @ (own @ matrix) for own in wide)

        return replace(self, narrow_rows=rows, wide_times=Operator(times), is_diagonal_rough=True)

    def mapped(self, to_raw: ColumnMap) -> "Gram":
        """M' gram M. The map's sources are narrow, and it keeps the wide columns in order."""
        is_wide = (to_raw.own >= 0) & self.is_wide[to_raw.own]
        if not is_wide.any():
            return Gram.dense(_times(self.against(to_raw), to_raw))
        narrow_rows = _times(self.against(to_raw.keep(~is_wide)), to_raw)
        amounts = to_raw.amounts[:, is_wide]
        if not amounts.any():
            return replace(self, is_wide=is_wide, narrow_rows=narrow_rows)
        sources = to_raw.sources[amounts.any(axis=1)]
        amounts = amounts[amounts.any(axis=1)]
        # With the sources mixed in, the wide part gains amounts' half + half' amounts.
        half = self.among(sources, to_raw.own[is_wide]) + self.among(sources, sources) @ amounts / 2
        times = self.wide_times and self.wide_times.plus_pair(amounts, half)
        diagonal = self.wide_diagonal + 2 * (amounts * half).sum(axis=0)
        mixing = _joined(self.mixing, np.array([amounts, half]))
        return Gram(is_wide, narrow_rows, diagonal, times, self.links, mixing=mixing)


def _joined(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    both = [each for each in (first, second) if each is not None]
    return np.concatenate(both, axis=1) if both else None


def _times(matrix: np.ndarray, to_raw: ColumnMap) -> np.ndarray:
    """matrix @ M, along the rows, since transposing a large matrix costs more than the product."""
    product, unowned = np.empty((len(matrix), to_raw.size)), np.flatnonzero(to_raw.own < 0)
    for rows in bands(len(product), product.size):
        own = matrix[rows].take(to_raw.own, axis=1, out=product[rows], mode="wrap")
        own[:, unowned] = 0
        if len(to_raw.sources):
            own += matrix[rows, to_raw.sources] @ to_raw.amounts
    return product
