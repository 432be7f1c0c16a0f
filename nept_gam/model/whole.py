"""The system that a fit solved, from which each predictor's coefficients are taken."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from nept_gam.design.passes import Matrix
from nept_gam.design.terms import Design
from nept_gam.families import Family
from nept_gam.fitting.problem import Optimum
from nept_gam.solvers.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Whole:
    optimum: Optimum
    matrix: Matrix
    unscaled: Covariance
    scale: float
    rho_hessian: np.ndarray
    designs: Sequence[Design]
    places: Sequence[np.ndarray]  # of each design's columns
    mixing: np.ndarray | None = None  # from what was solved for to the predictors

    @property
    def family(self) -> Family:
        return self.optimum.family

    @property
    def beta(self) -> np.ndarray:
        return self.optimum.beta

    @property
    def edf(self) -> float:
        return float(self.optimum.point.edf)

    @cached_property
    def maps(self) -> list[scipy.sparse.csr_array]:
        """To each predictor's coefficients."""
        identity = scipy.sparse.eye_array(len(self.beta), format="csr")
        maps = [identity[places] for places in self.places]
        if self.mixing is None:
            return maps
        return [sum(s * own for s, own in zip(row, maps, strict=True)) for row in self.mixing]
