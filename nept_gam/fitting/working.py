"""The quadratic model of the deviance that one pass yields, and the penalties on it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.constraints import SMALLEST_PENALTY
from nept_gam.design.gram import Gram


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """deviance(centre + d) ≈ deviance - 2 score'd + d' gram d; exact for a Gaussian response."""

    centre: np.ndarray
    gram: Gram
    score: np.ndarray
    deviance: float
    total_weight: float
    log_determinant: float = 0.0  # of the correlation between rows
    amplification: float = 1.0  # how much that may have enlarged the sums, and their rounding

    @property
    def row_gram(self) -> Gram:
        """X'WX, where `gram` is what is left of that once a baseline is profiled out."""
        return self.gram

    def moved(self, centre: np.ndarray) -> "WorkingModel":
        """The same quadratic, about another centre."""
        step = centre - self.centre
        score = self.score - self.gram.times(step)
        deviance = self.deviance - float(step @ (self.score + score))
        return replace(self, centre=centre, score=score, deviance=max(deviance, 0.0))


@dataclass(frozen=True, eq=False)
class Penalty:
    """S = diag(λ @ diagonals), with each λ either given in `fixed` or NaN there, to be chosen."""

    diagonals: np.ndarray  # (penalties, coefficients)
    fixed: np.ndarray

    @cached_property
    def free(self) -> np.ndarray:
        return np.isnan(self.fixed)

    @cached_property
    def free_diagonals(self) -> np.ndarray:
        return self.diagonals[self.free]

    @cached_property
    def fixed_diagonal(self) -> np.ndarray:
        return self.fixed[~self.free] @ self.diagonals[~self.free]

    @cached_property
    def penalised(self) -> np.ndarray:
        return self.free_diagonals.any(axis=0) | (self.fixed_diagonal > 0)

    @property
    def nullity(self) -> int:
        return int((~self.penalised).sum())

    def lambdas(self, rho: np.ndarray) -> np.ndarray:
        """Every λ, given the logarithms of the free ones."""
        lambdas = self.fixed.copy()
        lambdas[self.free] = np.exp(rho)
        return lambdas

    def scaled(self, marks: np.ndarray, factor: float, least: float = 0.0) -> "Penalty":
        """With the marked ones of the given λ multiplied, to no less than `least`."""
        fixed = np.where(marks, np.maximum(factor * self.fixed, least), self.fixed)
        return replace(self, fixed=fixed)

    def start(self, information: np.ndarray) -> np.ndarray:
        """Log λ at which each penalty halves a typical one of its coefficients."""
        rho = np.zeros(len(self.free_diagonals))
        for j, diagonal in enumerate(self.free_diagonals):
            informed = (diagonal > 0) & (information > 0)
            if informed.any():
                ratios = np.sort(np.log(information[informed] / diagonal[informed]))
                rho[j] = (ratios[len(ratios) // 2] + ratios[(len(ratios) - 1) // 2]) / 2
        return rho

    def bounds(self, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log λ below which a penalty is lost in rounding, and above which it leaves nothing."""
        diagonals = self.free_diagonals
        trace = np.maximum((diagonals > 0) @ information, 1e-100)
        least = np.where(diagonals > 0, diagonals, np.inf).min(axis=1, initial=np.inf)
        most = diagonals.max(axis=1, initial=0)
        return np.log(SMALLEST_PENALTY * trace / most), np.log(1e9 * trace / least)
