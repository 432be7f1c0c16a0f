"""What a model must know of its rows to take more of them, besides its posterior."""

from dataclasses import dataclass

import numpy as np

from nept_gam.fitting.peak import Peak

SUMS = (
    *("count", "plain", "plain squared"),  # of y less the origin
    *("weight", "weighted", "weighted squared", "root", "rooted"),  # likewise, with w or its root
    *("residual", "residual squared", "pearson", "skew", "null weight"),
)


@dataclass(frozen=True, eq=False)
class Tally:
    """Each sum counts a row as often as it occurs, times every `forget` since it came."""

    origin: float  # near the mean response
    sums: dict[str, float]  # those of `SUMS`
    residual_slopes: np.ndarray  # X' √w of a Gaussian model, by which Σ √w (y - μ) falls with β
    null_constant: float  # what the model with no terms adds to the offset; NaN if not known
    peak: Peak
    ranges: dict[str, np.ndarray]  # of each number, when the bases were made
    beyond: dict[str, float]  # for some of those, the rows that lay far outside
    seen: int  # rows, none of them discounted
    updates: int = 0

    @property
    def count(self) -> float:
        return self.sums["count"]
