"""A bound on how few clusters a sandwich's variance can rest on, whatever the coding."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Shares:
    """Along some axes on which A is the identity, a cluster adds x'Gx to the variance.

    Satterthwaite's count is (Σ x'Gx)² / Σ (x'Gx)², and (x'Gx)² is at most x'x · x'G²x.
    """

    axes: np.ndarray  # (coefficients, any), which takes a row of L to its x
    total: np.ndarray  # Σ G, with what the prior adds
    squares: np.ndarray  # Σ G²
    most_df: float

    def inverse_df(self, x: np.ndarray, whole: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """`usual`, lowered to the bound for the part of each variance that is along the axes.

        `whole` are the variances under A. Their rest counts for as much as any axis does.
        """
        length, variance, squares = (
            np.einsum("ij,ij->i", x, each) for each in (x, x @ self.total, x @ self.squares)
        )
        rest = (whole - length).clip(0) * np.linalg.eigvalsh(self.total).max(initial=1)
        with np.errstate(all="ignore"):
            count = variance**2 / (length * squares)
            gain = (usual - 1 / (count - 1).clip(1, self.most_df)).clip(0)
            return usual - np.nan_to_num(gain * variance / (variance + rest))
