"""The fitting loop: penalised iteratively reweighted least squares, with λ chosen at each step.

Each round takes one pass for the working model, chooses λ on it, and steps toward its penalised
minimum, halving until the penalised deviance falls. A Gaussian fit is done after one round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nept_gam.errors import DataError
from nept_gam.families import Binomial, Family
from nept_gam.fitting import newton
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.moments import moment_start
from nept_gam.fitting.parameters import Relaxation, part_slopes, update_parameters
from nept_gam.fitting.step_limits import StepLimits
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.solvers.system import Solver

MOST_ROUNDS = 300
_MOST_HALVINGS = 40
_MOST_OBSERVED_STEPS = 20
_LEAST_RELAXATION = 1 / 16
_MOST_BASINS = 4
_ROUNDS_TO_SEPARATE = 12
_PATIENT_ROUNDS = 20  # enough for a shape parameter to return from its limit
_EXACT_GAIN, _ESTIMATED_GAIN = 4e-6, 2e-3  # in log-likelihood, below which λ stops moving
# The weights' dependence on β moves the fit by about se(eta) standard errors. Where the mean
# variance of eta is below this, leaving it out changes nothing that could be seen.
_NEGLIGIBLE_VARIANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Problem:
    likelihood: Likelihood
    penalty: Penalty
    method: str
    solver: Solver
    information: np.ndarray  # the cross-product's diagonal, before any cancellation
    grouped: Sequence[slice]  # the coefficients of each term with groups
    start: np.ndarray  # each λ from an earlier fit, or NaN
    fallback: np.ndarray  # coefficients whose linear predictor is valid for the family
    least_deviance: float
    most_lambdas: np.ndarray | float = np.inf
    leanings: np.ndarray | float = 0.0  # added to each log λ that has no earlier one to start from
    tolerance: float = 1.0  # above 1 for a rough pilot fit


@dataclass(frozen=True, eq=False)
class Optimum:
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
    observed: bool = field(default=True, kw_only=True)  # whether it ended on Newton's weights

    @property
    def converged(self) -> bool:
        return self.failure is None


def fit_penalised(problem: Problem, family: Family, first: WorkingModel) -> Optimum:
    return _Loop(problem, family, first).run()


class _Loop:
    def __init__(self, problem: Problem, family: Family, first: WorkingModel) -> None:
        self.problem, self.family, self.first = problem, family, first
        # Unless some are given, every λ follows the unit that the family gives to its weights.
        self.follows = not problem.penalty.fixed_diagonal.any()
        self.growth = 1.0  # of that unit, since the first working model
        self.likelihood = problem.likelihood
        self.working = first
        self.low, self.high = problem.penalty.bounds(problem.information)
        most = np.log(np.broadcast_to(problem.most_lambdas, len(problem.start)))
        self.high = np.clip(most[problem.penalty.free], self.low, self.high)
        neutral = np.clip(problem.penalty.start(first.gram.diagonal), self.low, self.high)
        start = np.log(problem.start[problem.penalty.free])
        self.system = problem.solver.system(first.gram)
        self.row_count = self.likelihood.observation_count
        leanings = np.broadcast_to(problem.leanings, len(problem.start))[problem.penalty.free]
        guess = neutral + leanings
        if problem.solver.is_costly and np.isnan(start).any():
            guess = moment_start(
                first, problem.penalty, guess, problem.grouped, self.row_count, family.scale_known
            )
        self.rho = np.clip(np.where(np.isnan(start), guess, start), self.low, self.high)
        self.nullity = problem.penalty.nullity if problem.method == "reml" else 0
        self.scale_rows = None if family.scale_known else max(self.row_count - self.nullity, 1.0)
        # Fisher scoring is the safe way toward the optimum; Newton's weights are needed at it.
        self.observed = family.is_canonical
        self.observed_tries = 0 if problem.method == "gcv" else 3
        self.has_parameters = len(family.free_parameters) > 0 or (
            not (family.scale_known or family.is_linear)
            and family.has_likelihood
            and problem.method != "gcv"
        )
        self.tilt: np.ndarray | None = None
        self.may_tilt = not family.has_erratic_weights
        self.relaxation = 1.0
        self.move, self.turned = np.zeros(len(self.rho)), False  # of rho, in the last round
        self.step_limits = StepLimits(~np.isnan(start)) if family.has_erratic_weights else None
        self.runaway: np.ndarray | None = None
        self.runaway_rounds = 0
        self.parameter_relaxation = Relaxation()
        self.parameter_gain = np.inf if self.has_parameters else 0.0
        self.newton_steps = self.basins = 0

    def run(self) -> Optimum:
        distances: list[float] = []
        settled = None  # the first minimum, in case the way to a lower one leads nowhere
        minimum = self._choose_smoothing(rounds := 1)
        if minimum is None:
            raise DataError(
                "The data cannot determine the model's coefficients: the penalised cross-product "
                "is singular. Remove terms, give a larger sp=, or use more rows."
            )
        while True:
            point, family = minimum.point, self.family
            # The squared length of the step, in standard errors.
            distance = abs(float(point.right @ point.step)) / point.scale
            done = self._is_done(point, distance, rounds)
            if done and (other := self._better_basin(point)) is not None:
                settled = settled or self._result(minimum, distance, rounds, done)
                self.rho, self.tilt, done = other.rho, None, False
            elif not done and (rounds >= MOST_ROUNDS or not self._advance(point, distance)):
                break
            self._watch_for_separation(point, rounds)
            if done:
                break
            distances.append(distance)
            if len(distances) >= 8 and distance > 0.8 * max(distances[-4:-2]):
                self._calm_down(rounds)
                distances = distances[-4:]
            if (following := self._choose_smoothing(rounds := rounds + 1)) is None:
                # Rows have lost all their weight, as under separation, so the last step stands.
                self.working, self.family = point.criterion.working, family
                self.runaway = point.step if self.runaway is None else self.runaway
                break
            minimum = following
        return settled if settled and not done else self._result(minimum, distance, rounds, done)

    def _calm_down(self, rounds: int) -> None:
        """The steps have stopped getting shorter."""
        if self.family.discounts_outliers and self.tilt is not None and rounds > _PATIENT_ROUNDS:
            # Rows that cross into negative weights leave the Laplace criterion no minimum.
            self._give_up_observed_weights()
            self.observed_tries = 0
        elif self.relaxation == _LEAST_RELAXATION and self.tilt is not None:
            # The weights' slopes send some λ back and forth, so go on without them, as bam does.
            self.tilt, self.may_tilt, self.relaxation = None, False, 0.5
        elif self.turned or not self.family.discounts_outliers:
            self.relaxation = max(self.relaxation / 2, _LEAST_RELAXATION)

    def _result(self, minimum: newton.Minimum, distance: float, rounds: int, done: bool) -> Optimum:
        point = minimum.point
        step, iterations, solved = point.criterion.system.last_solve(
            point.diagonal, point.right, point.solved
        )
        misfit = point.right - self.working.gram.times(step) - point.diagonal * step
        # With no noise, rounding decides where the search stops, and any such λ fits as well.
        is_exact = point.penalised_deviance < 1e-10 * self.growth * self.first.deviance
        failure = None
        if not solved:
            failure = "conjugate gradients did not reach their tolerance"
        elif not done and distance >= 1e-2:
            failure = f"after {rounds} steps the coefficients were still moving"
        elif not (minimum.converged or is_exact or self.runaway is not None):
            failure = "the search for the smoothing parameters stopped short of a minimum"
        return Optimum(
            self.family,
            self.working.centre + step if done else self.working.centre,
            point,
            point.scale,
            failure,
            step if distance < 1e-2 and self._runs_away(point) else self.runaway,
            rounds,
            self.newton_steps,
            iterations,
            float(np.linalg.norm(misfit) / (np.linalg.norm(point.right) or 1)),
            observed=self.observed,
        )

    def _choose_smoothing(self, rounds: int) -> newton.Minimum | None:
        """None if the penalised cross-product is singular at every λ."""
        most = newton.MOST_STEPS if self.runaway is None else 0
        if rounds == 1 and not self.family.is_linear:
            # The first working model is rough, and with a guessed parameter it may mislead.
            most = 0 if len(self.family.free_parameters) else 3
        minimum = self._minimise(
            min(most, _MOST_OBSERVED_STEPS) if self._may_be_indefinite else most
        )
        if self._may_be_indefinite and (minimum is None or (most and not minimum.converged)):
            self._give_up_observed_weights()
            minimum = self._minimise(most)
        if minimum is None:
            return None
        if self.relaxation < 1:
            rho = self.rho + self.relaxation * (minimum.point.rho - self.rho)
            relaxed = minimum.point.criterion.at(rho) or minimum.point
            minimum = newton.Minimum(relaxed, 0, minimum.converged)
        if self.step_limits:
            self.step_limits.note(minimum.point.rho - self.rho)
        move = minimum.point.rho - self.rho
        self.turned, self.move, self.rho = move @ self.move < 0, move, minimum.point.rho
        return minimum

    def _minimise(self, most_steps: int) -> newton.Minimum | None:
        problem = self.problem
        criterion = Criterion(
            problem.method,
            self.working,
            problem.penalty,
            self.system.with_gram(self.working.gram),
            self.row_count,
            self.scale_rows,
            problem.least_deviance * self.growth,
            self.tilt,
        )
        if self._may_be_indefinite:
            point = criterion.at(self.rho)
        else:
            point = newton.first_point(criterion, self.rho, self.high)
        if point is None:
            return None
        tolerance = _ESTIMATED_GAIN if point.factor.is_stochastic else _EXACT_GAIN
        tolerance = min(tolerance * problem.tolerance**1.2, 0.02)
        low, high = self.low, self.high
        if self.step_limits:
            low, high = self.step_limits.bounds(point.rho, low, high)
        minimum = newton.minimise(point, low, high, most_steps, tolerance)
        self.newton_steps += minimum.steps
        return minimum

    def _better_basin(self, point: Point) -> Point | None:
        self.basins += 1
        if self.problem.tolerance > 1 or self.basins > _MOST_BASINS or self.runaway is not None:
            return None
        return newton.better_basin(point)

    @property
    def _may_be_indefinite(self) -> bool:
        return self.observed and not self.family.is_canonical

    def _give_up_observed_weights(self) -> None:
        """They can be negative, and the determinant then has false minima. Expected ones cannot."""
        self.observed, self.tilt = False, None
        self.observed_tries -= 1
        self.working = self._working_at(self.working.centre)

    def _working_at(self, beta: np.ndarray) -> WorkingModel:
        if self.observed:
            return self.likelihood.working(self.family, beta, True)
        return self.likelihood.cautious_working(self.family, beta)

    def _is_done(self, point: Point, distance: float, rounds: int) -> bool:
        if self.family.is_linear:
            # A nearly exact fit has lost its digits to cancellation, and a new pass restores them.
            deviance = max(point.deviance, 0) + self.problem.least_deviance
            return deviance > 1e-7 * self.working.deviance or rounds >= 4
        if self.step_limits and self.step_limits.is_taut:
            return False
        awaits_newton = not self.observed and self.observed_tries and self._needs_tilt(point)
        if rounds == 1 or awaits_newton or (self.tilt is None and self._needs_tilt(point)):
            return False
        # Newton's method alone converges quadratically, so its last step can be longer.
        coupled = self.tilt is not None or not self.observed
        tolerance = self.problem.tolerance * (1e-5 if coupled else 1e-3) * self.relaxation**2
        if self._runs_away(point):
            tolerance = 1e-7
        if point.factor.is_stochastic:
            tolerance = max(tolerance, 1e-2)
        tolerance += 1e2 * point.noise
        return distance < tolerance and self.parameter_gain < tolerance

    def _watch_for_separation(self, point: Point, rounds: int) -> None:
        """Under separation the criterion falls without limit as λ does, so λ is held still."""
        if rounds <= _ROUNDS_TO_SEPARATE or self.runaway is not None:
            return
        is_perfect = (
            isinstance(self.family, Binomial) and point.deviance < 0.01 * self.first.deviance
        )
        if is_perfect or self._runs_away(point):
            self.runaway_rounds += 1
            if self.runaway_rounds >= _ROUNDS_TO_SEPARATE:
                self.runaway, self.tilt, self.relaxation = point.step, None, 1.0

    def _runs_away(self, point: Point) -> bool:
        """Whether the step still moves the linear predictor of rows that have lost all weight."""
        return not self.family.is_linear and self.growth * point.step @ self.first.gram.times(
            point.step
        ) > max(0.05 * point.scale, 1e3 * abs(point.right @ point.step))

    def _needs_tilt(self, point: Point) -> bool:
        if self.runaway is not None or not self.may_tilt:
            return False
        if self.family.discounts_outliers and not (self.observed or self.observed_tries):
            return False  # with the weights of EM, the fit settles as that algorithm does
        if self.problem.tolerance > 1 or not len(self.rho) + len(self.family.free_parameters):
            return False
        return point.edf > _NEGLIGIBLE_VARIANCE * point.information

    def _advance(self, point: Point, distance: float) -> bool:
        """Move toward the point's coefficients. False if no move lowers the penalised deviance."""
        likelihood, family = self.likelihood, self.family
        if family.is_linear:
            self.working = likelihood.working(family, point.beta, True, self.working.gram)
            return True
        near = self.working is not self.first and distance < 10 + point.edf + 1e-3 * self.row_count
        was_observed = self._may_be_indefinite
        self.observed |= near and self.observed_tries > 0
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
            working = None if self.has_parameters else self._working_at(beta)
            deviance = likelihood.deviance(family, beta) if working is None else working.deviance
            roughness = float(beta @ (point.diagonal * beta))
            if np.isfinite(deviance) and not deviance + roughness > ceiling:
                break
        else:
            if was_observed:
                self._give_up_observed_weights()
            elif self.working is self.first:
                # That model was not made at the fallback, so its step need not go downhill there.
                self.working = self._working_at(origin)
                return True
            return was_observed
        unit_slopes = part_slopes(family, family.free_parameters)[0, 1]
        correction = unit_slopes * (0 if self.follows else point.edf / 2)
        if self.tilt is not None or (near and self._needs_tilt(point)):
            slopes = likelihood.weight_slopes(
                family, beta, point.sensitivity(), self.observed, self.follows
            )
            self.tilt = slopes.tilt
            if len(correction):
                correction = slopes.of_determinant(point.factor)
        if working is None:
            working = self._update_parameters(beta, deviance, roughness, correction)
        self.working = working
        return True

    def _update_parameters(
        self, beta: np.ndarray, deviance: float, roughness: float, correction: np.ndarray
    ) -> WorkingModel:
        floor = self.problem.least_deviance * self.growth
        scale = (deviance + roughness + floor) / (self.scale_rows or 1)
        update = update_parameters(
            self.likelihood,
            self.family,
            scale,
            beta,
            roughness + floor,
            self.nullity,
            correction,
            self.follows,
        )
        family = update.family
        if self.tilt is not None and family.scale_known:
            family = self.parameter_relaxation.between(self.family, family)
        shift = family.log_weight_unit - self.family.log_weight_unit
        self.family, self.parameter_gain = family, update.gain
        self._change_unit(shift)
        working = self._working_at(beta)
        if self.scale_rows is not None:
            self.scale_rows = (
                working.deviance + np.exp(self.follows * shift) * (roughness + floor)
            ) / update.scale
        return working

    def _change_unit(self, shift: float) -> None:
        """The weights have grown by exp(shift) through their unit alone."""
        self.growth *= np.exp(shift)
        self.rho = self.rho + self.follows * shift
        self.low, self.high = self.low + shift, self.high + shift
