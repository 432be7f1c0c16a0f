"""The fitting loop: penalised iteratively reweighted least squares, with λ chosen at each step.

Each round takes one pass for the working model, chooses λ on it, and steps toward its penalised
minimum, halving until the penalised deviance falls. A Gaussian fit is done after one round.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.fitting import newton
from nept_gam.fitting.conjugate import solve_by_blocks
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.parameters import update_parameters
from nept_gam.fitting.working import Penalty, WorkingModel

MOST_ROUNDS = 300
_MOST_HALVINGS = 40
# The weights' dependence on β moves the fit by about se(eta) standard errors. Where the mean
# variance of eta is below this, leaving it out changes nothing that could be seen.
_NEGLIGIBLE_VARIANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Problem:
    likelihood: Likelihood
    penalty: Penalty
    method: str
    solver: str
    blocks: Sequence[slice]  # the coefficients of each term
    information: np.ndarray  # the cross-product's diagonal, before any cancellation
    fallback: np.ndarray  # coefficients whose linear predictor is valid for the family
    least_deviance: float
    tolerance: float = 1.0  # above 1 for a rough pilot fit


@dataclass(frozen=True, eq=False)
class Fit:
    family: Family
    beta: np.ndarray
    point: Point  # at the chosen λ
    scale: float  # as the criterion estimates it
    failure: str | None  # why the fit is not to be trusted
    runaway: np.ndarray | None  # the direction in which the coefficients grow without bound
    rounds: int
    newton_steps: int
    solver_iterations: int
    residual: float  # of the last solve, relative to its right-hand side

    @property
    def converged(self) -> bool:
        return self.failure is None


def fit_penalised(problem: Problem, family: Family, first: WorkingModel) -> Fit:
    return _Loop(problem, family, first).run()


class _Loop:
    def __init__(self, problem: Problem, family: Family, first: WorkingModel) -> None:
        self.problem, self.family, self.first = problem, family, first
        self.likelihood = problem.likelihood
        self.working = first
        self.low, self.high = problem.penalty.bounds(problem.information)
        self.rho = np.clip(problem.penalty.start(np.diag(first.gram)), self.low, self.high)
        self.row_count = self.likelihood.matrix.row_count
        self.nullity = problem.penalty.nullity if problem.method == "reml" else 0
        self.scale_rows = None if family.scale_known else max(self.row_count - self.nullity, 1.0)
        self.observed = problem.method != "gcv"
        self.has_parameters = len(family.free_parameters) > 0 or (
            not (family.scale_known or family.is_linear)
            and family.has_likelihood
            and problem.method != "gcv"
        )
        self.tilt: np.ndarray | None = None
        self.relaxation = 1.0
        self.parameter_gain = np.inf if self.has_parameters else 0.0
        self.newton_steps = 0

    def run(self) -> Fit:
        distances: list[float] = []
        for rounds in range(1, MOST_ROUNDS + 1):
            minimum = self._choose_smoothing(rounds)
            point = minimum.point
            # The squared length of the step, in standard errors.
            distance = abs(float(point.right @ point.step)) / point.scale
            done = self._is_done(point, distance, rounds)
            if done or rounds == MOST_ROUNDS or not self._advance(point, distance):
                break
            distances.append(distance)
            if len(distances) >= 8 and distance > 0.8 * max(distances[-4:-2]):
                self.relaxation, distances = max(self.relaxation / 2, 1 / 16), distances[-4:]
        step, iterations, solved = self._final_step(point)
        misfit = point.right - self.working.gram @ step - point.diagonal * step
        failure = None
        if not done and distance >= 1e-2:
            failure = f"after {rounds} steps the coefficients were still moving"
        elif not minimum.converged:
            failure = "the search for the smoothing parameters stopped short of a minimum"
        elif not solved:
            failure = f"conjugate gradients had not finished after {iterations:,} iterations"
        return Fit(
            self.family,
            self.working.centre + step if done else self.working.centre,
            point,
            point.scale,
            failure,
            step if self._runs_away(point) and distance < 1e-2 else None,
            rounds,
            self.newton_steps,
            iterations,
            float(np.linalg.norm(misfit) / (np.linalg.norm(point.right) or 1)),
        )

    def _choose_smoothing(self, rounds: int) -> newton.Minimum:
        point = newton.first_point(self._criterion(), self.rho, self.high)
        if point is None and rounds > 1 and self.observed and not self.family.is_canonical:
            # Observed weights can be negative far from the optimum; expected ones never are.
            self.working = self.likelihood.working(self.family, self.working.centre, False)
            point = newton.first_point(self._criterion(), self.rho, self.high)
        if point is None:
            raise DataError(
                "The data cannot determine the model's coefficients: the penalised cross-product "
                "is singular. Remove terms, give a larger sp=, or use more rows."
            )
        # The first working model of a non-Gaussian fit is too rough to be worth a close search.
        rough = rounds == 1 and not self.family.is_linear
        minimum = newton.minimise(point, self.low, self.high, 3 if rough else newton.MOST_STEPS)
        self.newton_steps += minimum.steps
        if self.relaxation < 1:
            rho = self.rho + self.relaxation * (minimum.point.rho - self.rho)
            minimum = newton.Minimum(point.criterion.at(rho) or point, 0, minimum.converged)
        self.rho = minimum.point.rho
        return minimum

    def _criterion(self) -> Criterion:
        problem = self.problem
        return Criterion(
            problem.method,
            self.working,
            problem.penalty,
            self.likelihood.backend,
            self.row_count,
            self.scale_rows,
            problem.least_deviance,
            self.tilt,
        )

    def _is_done(self, point: Point, distance: float, rounds: int) -> bool:
        if self.family.is_linear:
            # A nearly exact fit has lost its digits to cancellation, and a new pass restores them.
            return point.penalised_deviance > 1e-7 * self.working.deviance or rounds == 3
        if rounds == 1 or (self.tilt is None and self._needs_tilt(point)):
            return False
        # Newton's method alone converges quadratically, so its last step can be longer.
        coupled = self.tilt is not None or not self.observed
        tolerance = self.problem.tolerance * (1e-5 if coupled else 1e-3) * self.relaxation**2
        if self._runs_away(point):
            tolerance = 1e-7
        tolerance += 1e2 * point.noise
        return distance < tolerance and self.parameter_gain < tolerance

    def _runs_away(self, point: Point) -> bool:
        """Whether the step still moves the linear predictor of rows that have lost all weight."""
        return not self.family.is_linear and point.step @ self.first.gram @ point.step > max(
            0.05 * point.scale, 1e3 * abs(point.right @ point.step)
        )

    def _needs_tilt(self, point: Point) -> bool:
        if self.problem.tolerance > 1 or not len(self.rho) + len(self.family.free_parameters):
            return False
        information = min(self.working.total_weight / point.scale, self.row_count)
        return point.edf > _NEGLIGIBLE_VARIANCE * information

    def _advance(self, point: Point, distance: float) -> bool:
        """Move toward the point's coefficients. False if no move lowers the penalised deviance."""
        likelihood, family = self.likelihood, self.family
        if family.is_linear:
            self.working = likelihood.working(family, point.beta, True, self.working.gram)
            return True
        origin, ceiling = self.working.centre, self.working.deviance
        if self.working is self.first:
            origin, ceiling = (
                self.problem.fallback,
                likelihood.deviance(family, self.problem.fallback),
            )
        ceiling += origin @ (point.diagonal * origin) + point.noise * point.scale
        for halvings in range(_MOST_HALVINGS):
            beta = origin + (point.beta - origin) / 2**halvings
            # New parameters will need a new working model, so do not form one yet.
            working = (
                None if self.has_parameters else likelihood.working(family, beta, self.observed)
            )
            deviance = likelihood.deviance(family, beta) if working is None else working.deviance
            roughness = float(beta @ (point.diagonal * beta))
            if np.isfinite(deviance) and not deviance + roughness > ceiling:
                break
        else:
            return False
        correction = np.zeros(len(family.free_parameters))
        near = self.working is not self.first and distance < 10 + point.edf
        if self.tilt is not None or (near and self._needs_tilt(point)):
            slopes = likelihood.weight_slopes(family, beta, point.sensitivity(), self.observed)
            self.tilt = slopes.tilt
            correction = (slopes.direct + point.factor.solve(slopes.tilt) @ slopes.scores) / 2
        if working is None:
            working = self._update_parameters(beta, deviance, roughness, correction)
        self.working = working
        return True

    def _update_parameters(
        self, beta: np.ndarray, deviance: float, roughness: float, correction: np.ndarray
    ) -> WorkingModel:
        floor = self.problem.least_deviance
        scale = (deviance + roughness + floor) / (self.scale_rows or 1)
        update = update_parameters(
            self.likelihood, self.family, scale, beta, roughness + floor, self.nullity, correction
        )
        self.family, self.parameter_gain = update.family, update.gain
        working = self.likelihood.working(self.family, beta, self.observed)
        if self.scale_rows is not None:
            self.scale_rows = (working.deviance + roughness + floor) / update.scale
        return working

    def _final_step(self, point: Point) -> tuple[np.ndarray, int, bool]:
        if self.problem.solver == "direct":
            return point.step, 1, True
        matrix = self.working.gram + np.diag(point.diagonal)
        solution = solve_by_blocks(
            matrix, point.right, self.problem.blocks, self.likelihood.backend
        )
        return solution.value, solution.iterations, solution.converged
