"""What the fitting loop is given, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nept_gam.design.turning import Bundle
from nept_gam.families import Family
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.shaped import Inequalities
from nept_gam.fitting.working import Penalty
from nept_gam.solvers.system import Solver


@dataclass(frozen=True, eq=False)
class PenalisedProblem:
    """Minimise deviance(β) + β'Sβ, with the λ in S chosen by `method`."""

    likelihood: Likelihood
    penalty: Penalty
    method: str
    solver: Solver
    information: np.ndarray  # the cross-product's diagonal, before any cancellation
    grouped: Sequence[slice]  # the coefficients of each term with groups
    start: np.ndarray  # each λ from an earlier fit, or NaN
    fallback: np.ndarray  # coefficients whose linear predictor is valid for the family
    least_deviance: float  # rounding in the response: a fit closer than this is exact
    most_lambdas: np.ndarray | float = np.inf
    leanings: np.ndarray | float = 0.0  # added to each log λ that has no earlier one to start from
    is_rough: bool = False  # it stops early, since it is only a start for another fit
    is_start: bool = False  # of a joint fit: it needs neither the observed weights nor many digits
    telling_share: float = 1.0  # of the rows, that count toward the scale when λ is chosen
    gamma: float = 1.0
    bundles: Sequence[Bundle] = ()  # the effects whose correlations are chosen too
    inequalities: Sequence[Inequalities] = ()  # that β must obey


@dataclass(frozen=True, eq=False)
class Optimum:
    family: Family  # with its parameters at their estimates
    likelihood: Likelihood  # on the columns as the fit has turned them
    beta: np.ndarray
    point: Point  # the criterion at the chosen λ
    failure: str | None  # why the fit is not to be trusted
    runaway: np.ndarray | None  # the direction in which the coefficients grow without bound
    observed: bool  # whether it ended on the observed weights, and not on safer ones
    rounds: int
    newton_steps: int
    solver_iterations: int
    residual: float  # of the last solve, relative to its right-hand side

    @property
    def converged(self) -> bool:
        return self.failure is None

    @property
    def scale(self) -> float:
        """As the criterion estimates it."""
        return self.point.scale

    @property
    def lambdas(self) -> np.ndarray:
        return self.point.criterion.penalty.lambdas(self.point.rho)
