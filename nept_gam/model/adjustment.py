"""What `cov_type` changes in the covariance, and in the distribution that it is referred to."""

from dataclasses import dataclass

import numpy as np

from nept_gam.solvers.shares import Shares


@dataclass(frozen=True, eq=False)
class Sampling:
    """How well a sandwich knows its variances."""

    cluster: str | None  # the column, "" for an array, or None if each row is a cluster
    count: int  # of clusters
    df: np.ndarray  # of each coefficient, or of a usual point on its curve
    term_df: np.ndarray  # for each coefficient, those of a usual contrast within its term
    usual_df: float  # of a usual prediction
    shares: Shares


@dataclass(frozen=True, eq=False)
class Adjustment:
    cov_type: str
    excess: np.ndarray  # what the held block of A gains
    sampling: Sampling | None = None  # of a sandwich
