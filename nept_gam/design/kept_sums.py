"""What later rows need of a fit's sums, beyond the cross-product that its covariance holds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse

from nept_gam.design.gram import Gram
from nept_gam.design.links import Links
from nept_gam.errors import DataError


@dataclass(frozen=True, eq=False)
class WideSums:
    """The wide columns of X'WX, where their groups are nested and so few of them meet."""

    across: np.ndarray  # with the narrow columns, (narrow, wide)
    within: scipy.sparse.csr_array  # before any mixing
    tiers: np.ndarray  # of each column, as in `Links`; 0 comes before the first
    mixing: np.ndarray | None  # as in `Gram`

    @classmethod
    def of(cls, gram: Gram) -> Self | None:
        """None unless it has wide columns, whose products are all held."""
        if not (size := len(gram.wide_diagonal)) or gram.wide_times is not None:
            return None
        tiers, mixing = np.zeros(size, np.int64), gram.mixing
        for number, tier in enumerate(gram.links.tiers, 1):
            tiers[tier] = number
        if mixing is not None:  # every set of rows has the same constraints
            amounts, which = np.unique(mixing[0], axis=0, return_inverse=True)
            mixing = np.array([amounts, np.eye(len(amounts))[which.ravel()].T @ mixing[1]])
        within = gram.links.matrix(size) + scipy.sparse.diags_array(gram.unmixed_diagonal)
        across = gram.narrow_rows[:, gram.narrow_size :]
        return cls(across, scipy.sparse.csr_array(within), tiers, mixing)

    def gram(self, narrow: np.ndarray) -> Gram:
        """Given the products among the narrow columns."""
        tiers = [np.flatnonzero(self.tiers == j + 1) for j in range(self.tiers.max())]
        earlier = (scipy.sparse.diags_array(1.0 * (self.tiers <= j)) for j in range(len(tiers)))
        entries = [
            scipy.sparse.csr_array(e @ self.within[:, t])
            for e, t in zip(earlier, tiers, strict=True)
        ]
        is_wide = np.arange(len(narrow) + len(self.tiers)) >= len(narrow)
        rows, links = np.hstack([narrow, self.across]), Links(tiers, entries)
        gram = Gram(is_wide, rows, self.within.diagonal(), None, links, mixing=self.mixing)
        return replace(gram, wide_diagonal=gram.wide_diagonal + gram.mixed_diagonal)


@dataclass(frozen=True, eq=False)
class KeptSums:
    weight: float  # the total of the working weights
    force: np.ndarray | None  # S β less the score, where shapes hold β
    tilt: np.ndarray | None  # the criterion's
    wide: WideSums | None


def added_grams(old: Gram, new: Gram) -> Gram:
    """A few rows may nest their groups in any order, so they are given the old rows' tiers."""
    if not old.is_wide.any():
        return old + new
    before, after = WideSums.of(old), WideSums.of(new)
    if before is not None and after is not None:
        total = old + replace(after, tiers=before.tiers).gram(new.narrow_rows[:, : new.narrow_size])
        if all((each != 0).sum(axis=1).max() <= 1 for each in total.links.entries):
            return total
    raise DataError(
        "The groups of the model's large random effects were nested, one within another or each "
        "series within one, and in the new rows they cross. Correct the labels, write nested "
        "groups as a:b, or fit again on all the rows."
    )
