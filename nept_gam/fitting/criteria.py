"""REML, ML and GCV on a working model, with exact derivatives in rho = log λ.

With H = gram + S, A = H⁻¹ and E_j = λ_j P_j, the coefficients move by ∂β/∂rho_j = -A E_j β. All
else follows from that and from ∂A/∂rho_j = -A E_j A. No step here depends on the number of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nept_gam.design.column_map import ColumnMap
from nept_gam.design.passes import Symmetric, lifted
from nept_gam.design.turning import Bundle
from nept_gam.fitting.smoothing_steps import smoothing_steps
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.search import Search, SearchPoint
from nept_gam.solvers.factorisation import Factorisation, Leading, Solved
from nept_gam.solvers.system import System

_SLOPE_TOLERANCE = 1e-4  # of iterative solves that only steer the search


class Slopes(NamedTuple):
    gradient: np.ndarray
    hessian: np.ndarray

    def times(self, factor: float) -> "Slopes":
        return Slopes(factor * self.gradient, factor * self.hessian)

    def of_log(self, value: float) -> "Slopes":
        """The slopes of the logarithm of the function, whose own value is `value`."""
        gradient = self.gradient / value
        return Slopes(gradient, self.hessian / value - np.outer(gradient, gradient))


def _total(first: Slopes, second: Slopes) -> Slopes:
    return Slopes(first.gradient + second.gradient, first.hessian + second.hessian)


@dataclass(frozen=True, eq=False)
class Criterion:
    """A score to minimise over rho, in units of log-likelihood.

    Outside the Gaussian family the weights depend on β. The score's change through them is, to
    first order, tilt'β / 2; with that term its minimum is that of the exact Laplace criterion.

    `gamma` multiplies the price of complexity: the edf under GCV, and otherwise the determinants.
    That is gamma times the marginal likelihood of 1 / gamma as many rows, which is mgcv's.
    """

    method: str
    working: WorkingModel
    penalty: Penalty
    system: System
    row_count: int  # each row as often as it occurs
    scale_rows: float | None  # the scale is penalised deviance over this; None if it is 1
    least_deviance: float  # rounding in the response: a fit closer than this is exact
    tilt: np.ndarray | None = None
    restriction: np.ndarray | None = None  # r, where the family adds r'β to the deviance
    gamma: float = 1.0
    bundles: Sequence[Bundle] = ()  # of correlated effects, whose columns a search may turn

    @cached_property
    def score(self) -> np.ndarray:
        score = self.working.score
        return score if self.restriction is None else score - self.restriction / 2

    def of(self, working: WorkingModel) -> "Criterion":
        """The same criterion, on another working model."""
        return replace(self, working=working, system=self.system.with_gram(working.gram))

    def near(self, rho: np.ndarray, high: np.ndarray) -> "Point | None":
        """The point at `rho`, or at the least heavier smoothing for which there is one."""
        for raised in (0, 2, 5, 10, 20) if len(rho) else (0,):
            point = self.at(np.minimum(rho + raised, high))
            if point is not None and np.isfinite(point.value):
                return point
        return None

    def at(self, rho: np.ndarray) -> "Point | None":
        """None where the penalised cross-product is not positive definite."""
        scaled = np.exp(rho)[:, None] * self.penalty.free_diagonals
        diagonal = scaled.sum(axis=0) + self.penalty.fixed_diagonal
        factor = random = self.system.factor(diagonal)
        if factor is not None and self.method == "ml" and self.penalty.penalised.any():
            random = self._random_system.factor(diagonal[self.penalty.penalised])
        if factor is None or random is None:
            return None
        return Point(self, rho, scaled, diagonal, factor, random)

    @cached_property
    def floor(self) -> float:
        """What rounding hides of a deviance that is worked out from the working model."""
        return 1e-14 * abs(self.working.deviance) + self.least_deviance

    @cached_property
    def _random_system(self) -> System:
        return self.system.with_gram(self.working.gram.keep(self.penalty.penalised))


@dataclass(frozen=True, eq=False)
class Point(SearchPoint):
    """The criterion, and the fit, at one rho."""

    criterion: Criterion
    rho: np.ndarray
    scaled: np.ndarray  # E_j, a row each
    diagonal: np.ndarray  # S
    factor: Factorisation
    random_factor: Factorisation  # of the coefficients that the criterion integrates out

    def pull(self, beta: np.ndarray) -> np.ndarray:
        """S β."""
        return self.diagonal * self.criterion.system.coupling(beta)

    def pulls(self, beta: np.ndarray) -> np.ndarray:
        """E_j β, a row each."""
        return self.scaled * self.criterion.system.coupling(beta)

    @cached_property
    def right(self) -> np.ndarray:
        return self.criterion.score - self.pull(self.criterion.working.centre)

    @cached_property
    def solved(self) -> Solved:
        return self.factor.solved(self.right)

    @property
    def step(self) -> np.ndarray:
        """From the working model's centre to the penalised minimum."""
        return self.solved.value

    @cached_property
    def leading(self) -> Leading:
        return self.factor.leading(self.criterion.working.gram.narrow_rows)

    @cached_property
    def beta(self) -> np.ndarray:
        return self.criterion.working.centre + self.step

    @property
    def column_edf(self) -> np.ndarray:
        """Each coefficient's effective degrees of freedom."""
        return 1 - self.diagonal * self.factor.inverse_diagonal

    @cached_property
    def roughness(self) -> float:
        return float(self.beta @ self.pull(self.beta))

    @cached_property
    def deviance(self) -> float:
        # At the minimum, gram @ step = score - S β.
        fall = self.step @ (self.criterion.score + self.pull(self.beta))
        return self.criterion.working.deviance - float(fall)

    @cached_property
    def distance(self) -> float:
        """The squared length of the step, in standard errors."""
        # The least turn takes the centre far from a variance of zero, but hardly moves the fit.
        turned = sum(self.diagonal[b.span] @ self.step[b.span] ** 2 for b in self.criterion.bundles)
        return abs(float(self.right @ self.step - turned)) / self.scale

    def cost_of(self, beta: np.ndarray) -> float:
        """What is added to the deviance of these coefficients."""
        restriction = self.criterion.restriction
        return float(beta @ (self.pull(beta) + (0 if restriction is None else restriction)))

    @cached_property
    def penalised_deviance(self) -> float:
        return max(self.deviance + self.roughness, 0) + self.criterion.floor

    @property
    def scale(self) -> float:
        rows = self.criterion.scale_rows
        return 1.0 if rows is None else self.penalised_deviance / rows

    @cached_property
    def edf(self) -> float:
        return len(self.diagonal) - float(self.diagonal @ self.factor.inverse_diagonal)

    @property
    def information(self) -> float:
        """The rows' total information on the linear predictor, and at most their number."""
        return min(self.criterion.working.total_weight / self.scale, self.criterion.row_count)

    @property
    def noise(self) -> float:
        """How much rounding may move `value`."""
        criterion = self.criterion
        rounding = 1e-14 * abs(criterion.working.deviance) + 1e-6 * criterion.least_deviance
        return 1e-10 + rounding / self.scale

    @cached_property
    def value(self) -> float:
        criterion = self.criterion
        if criterion.method == "gcv":
            value = self._prediction_error()
        else:
            ratio = criterion.gamma * self.log_determinant_ratio
            value = float(marginal_cost(self.penalised_deviance, ratio, criterion.scale_rows))
        value += criterion.working.log_determinant / 2
        return value if criterion.tilt is None else value + float(criterion.tilt @ self.step) / 2

    @property
    def position(self) -> np.ndarray:  # type: ignore[override]
        return self.rho

    @property
    def gradient(self) -> np.ndarray:
        return self.slopes.gradient

    @property
    def hessian(self) -> np.ndarray:
        return self.slopes.hessian

    def moved(self, position: np.ndarray) -> "Point | None":
        return self.criterion.at(position)

    def steps(self, hessian: np.ndarray, search: Search) -> list[np.ndarray]:
        return smoothing_steps(self, search, self.factor.is_stochastic)

    def rise_to(self, other: "Point") -> float:
        return self.rise_by_slopes(other) if self.factor.is_stochastic else other.value - self.value

    @cached_property
    def slopes(self) -> Slopes:
        criterion = self.criterion
        slopes = self._prediction_slopes() if criterion.method == "gcv" else self._marginal_slopes()
        if criterion.tilt is None:
            return slopes
        return _total(slopes, self._linear_slopes(criterion.tilt / 2))

    @cached_property
    def beta_slopes(self) -> np.ndarray:
        """∂β/∂rho, a column each."""
        return -self.response(self.pulls(self.beta).T)

    def response(self, forces: np.ndarray) -> np.ndarray:
        """How far β moves if these are added to the score."""
        return self.factor.solve(forces, _SLOPE_TOLERANCE)

    def sensitivity(self) -> Symmetric:
        """K such that a change in the cross-product moves the criterion by trace(K change) / 2."""
        criterion = self.criterion
        if criterion.method == "gcv":
            return 2 * self._edf_price * self._sandwich
        inverse = self._random_inverse
        return inverse if criterion.gamma == 1 else criterion.gamma * inverse

    def penalty_slopes(self) -> tuple[np.ndarray, Symmetric, float]:
        """u, K and c such that any change F in S moves the criterion by u'Fβ + c trace(K F).

        That leaves out log|S|.
        """
        criterion, tilt = self.criterion, self.criterion.tilt
        moved = 0 * self.beta if tilt is None else self.response(tilt / 2)
        if criterion.method != "gcv":
            return self.beta / (2 * self.scale) - moved, self._random_inverse, criterion.gamma / 2
        weight = 1 if criterion.scale_rows is None else criterion.row_count / self._floored_deviance
        vector = self.response(weight * self.diagonal * self.beta) - moved
        return vector, self._sandwich - self.leading.inverse, self._edf_price

    @property
    def _edf_price(self) -> float:
        """The slope of GCV in the edf."""
        rows, gamma = self.criterion.row_count, self.criterion.gamma
        return gamma * (1 if self.criterion.scale_rows is None else rows / self._spare_rows)

    @property
    def _spare_rows(self) -> float:
        return self.criterion.row_count - self.criterion.gamma * self.edf

    @property
    def _random_inverse(self) -> Symmetric:
        criterion = self.criterion
        if criterion.method == "reml":
            return self.factor.inverse
        penalised = criterion.penalty.penalised
        if not penalised.any():
            return np.zeros((len(penalised),) * 2)
        padding = ColumnMap.identity(len(penalised)).keep(penalised)
        return lifted(self.random_factor.inverse, padding)

    def random_root(self) -> np.ndarray:
        """U with U U' = H⁻¹ over the coefficients that are integrated out, and zero elsewhere."""
        random = self.criterion.penalty.penalised | (self.criterion.method != "ml")
        own = self.random_factor.root() if random.any() else np.zeros((0, 1))
        root = np.zeros((len(random), own.shape[1]))
        root[random] = own
        return root

    @property
    def log_determinant_ratio(self) -> float:
        """log|H| - log|S|, over the coefficients that are integrated out."""
        penalised = self.criterion.penalty.penalised
        if self.criterion.method == "ml" and not penalised.any():
            return 0.0
        return self.random_factor.log_determinant - float(np.log(self.diagonal[penalised]).sum())

    def _marginal_slopes(self) -> Slopes:
        criterion, penalised = self.criterion, self.criterion.penalty.penalised
        pulls, factor = self.pulls(self.beta), self.random_factor
        first, second = pulls @ self.beta, 2 * (pulls @ self.beta_slopes)
        if (rows := criterion.scale_rows) is not None:  # then the misfit enters by its logarithm
            relative = first / (misfit := self.penalised_deviance)
            first, second = rows * relative, rows * (second / misfit - relative[:, None] * relative)
        scaled = self.scaled[:, penalised] if criterion.method == "ml" else self.scaled
        shares = self.scaled / np.where(penalised, self.diagonal, 1.0)
        first += criterion.gamma * (scaled @ factor.inverse_diagonal - shares.sum(axis=1))
        second += criterion.gamma * (shares @ shares.T - factor.squared_traces(scaled))
        second.flat[:: len(first) + 1] += first
        for column in criterion.system.coupling.free:  # it counts in `shares`, but not in the rank
            first += criterion.gamma * shares[:, column]
        return Slopes(first / 2, second / 2)

    def _prediction_error(self) -> float:
        """GCV on a log scale or, where the scale is known, AIC."""
        rows, spent = self.criterion.row_count, self.criterion.gamma * self.edf
        if self.criterion.scale_rows is None:
            return self.deviance / 2 + spent
        if spent >= rows:
            return np.inf
        return rows * float(np.log(self._floored_deviance) / 2 - np.log1p(-spent / rows))

    def _prediction_slopes(self) -> Slopes:
        scaled, inverse, moves = self.scaled, self.leading.inverse, self.beta_slopes
        first = scaled @ (np.diag(self._sandwich) - self.factor.inverse_diagonal)
        second = 2 * scaled @ (inverse * (inverse - self._sandwich)) @ scaled.T
        edf = Slopes(first, np.diag(first) + second).times(self.criterion.gamma)
        curvature = Slopes(
            np.zeros(len(first)), 2 * moves.T @ self.criterion.working.gram.times(moves)
        )
        deviance = _total(self._linear_slopes(-2 * self.diagonal * self.beta), curvature)
        if self.criterion.scale_rows is None:
            return _total(deviance.times(0.5), edf)
        rows = self.criterion.row_count
        spare = edf.times(-1).of_log(self._spare_rows)
        return _total(deviance.of_log(self._floored_deviance).times(rows / 2), spare.times(-rows))

    def _linear_slopes(self, vector: np.ndarray) -> Slopes:
        """The slopes of vector'β."""
        first = vector @ self.beta_slopes
        half = self.pulls(self.response(vector)) @ self.beta_slopes
        return Slopes(first, np.diag(first) - half - half.T)

    @property
    def _floored_deviance(self) -> float:
        return max(self.deviance, 0) + self.criterion.floor

    @cached_property
    def _sandwich(self) -> np.ndarray:
        return self.factor.sandwich(self.diagonal)
