"""The one exception to diagonal penalties: the sparse penalty of a large map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend
from nept_gam.design.terms import Design


@dataclass(frozen=True, eq=False)
class Coupling:
    """Q in S = diag(penalty) Q. It is the identity but for a block in each coupled term.

    Such a term has one penalty, whose diagonal is constant, so the two factors commute. Columns are
    counted from the last, since wide terms come last in every system.
    """

    matrix: scipy.sparse.csr_array | None = None  # among the wide columns
    log_determinant: float = 0.0  # without the zero eigenvalues
    free: tuple[int, ...] = ()  # a column of each term whose level Q leaves unpenalised

    @classmethod
    def of(cls, designs: Sequence[Design]) -> Self:
        wide = [(each, term) for each in designs for term in each.terms if each.is_wide(term)]
        if not any(design.blocks[term.block].field for design, term in wide):
            return cls()
        blocks, total, free, at = [], 0.0, [], -sum(term.count for _, term in wide)
        for design, term in wide:
            blocks.append(scipy.sparse.eye_array(term.count))
            if field := design.blocks[term.block].field:
                has_level = not design.to_raw.amounts[:, design.spans[term]].any()
                blocks[-1], log_determinant = field.precision(has_level)
                total += log_determinant
                free += [at] * has_level
            at += term.count
        return cls(scipy.sparse.csr_array(scipy.sparse.block_diag(blocks)), total, tuple(free))

    def lacking(self, penalty: np.ndarray) -> float:
        """Σ log(penalty) - log|S|, over the positive entries and eigenvalues."""
        return float(np.log(penalty[[*self.free]]).sum()) - self.log_determinant

    def __call__(self, values: Array, on: Backend = HOST) -> Array:
        """Q @ values, for all the coefficients or the wide ones, as an array of `on`."""
        if self.matrix is None:
            return values
        first = len(values) - self.matrix.shape[0]
        wide = on.to_device(self.matrix @ on.to_host(values[first:]))
        return on.xp.concatenate([values[:first], wide]) if first else wide
