"""The system that a fit solved, from which each predictor's coefficients are taken."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from nept_gam.design.terms import Design
from nept_gam.families import Family
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.problem import Optimum
from nept_gam.solvers.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Whole:
    optimum: Optimum
    likelihood: Likelihood
    unscaled: Covariance
    scale: float
    rho_hessian: np.ndarray
    designs: Sequence[Design]
    places: Sequence[np.ndarray]  # of each design's columns
    has_last_weights: bool  # whether A has the weights from before the fit's last step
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

    def last_change(self, root: np.ndarray) -> np.ndarray:
        """What that step added to root' X'WX root."""
        fit = self.optimum
        if not (self.has_last_weights and fit.converged and fit.runaway is None and root.size):
            return np.zeros((root.shape[1],) * 2)
        gram = self.likelihood.working(fit.family, fit.beta, fit.observed).gram
        return root.T @ (gram.times(root) - fit.point.criterion.working.gram.times(root))

    @cached_property
    def maps(self) -> list[scipy.sparse.csr_array]:
        """To each predictor's coefficients."""
        identity = scipy.sparse.eye_array(len(self.beta), format="csr")
        maps = [identity[places] for places in self.places]
        if self.mixing is None:
            return maps
        return [sum(s * own for s, own in zip(row, maps, strict=True)) for row in self.mixing]
