"""The fitting loop: penalised iteratively reweighted least squares, with λ chosen at each step.

Each round takes one pass for the working model, chooses λ on it, and steps toward its penalised
minimum, halving until the penalised deviance falls. A Gaussian fit is done after one round. This is
Gu's performance iteration, with the criterion's `tilt` added so that it ends at the minimum of the
exact Laplace criterion.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.fitting.basins import better_basin
from nept_gam.fitting.correlations import best_turn
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.damping import LEAST_SHARE, Separation, StepLimits, Swings
from nept_gam.fitting.moments import first_rho
from nept_gam.fitting.parameters import Relaxation, part_slopes, update_parameters
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.shaped import ShapedCriterion
from nept_gam.fitting.shears import turned_working
from nept_gam.fitting.smoother import Smoother
from nept_gam.fitting.working import WorkingModel
from nept_gam.numerics.search import Minimum

# Limits that only a fit which will not settle reaches.
MOST_ROUNDS, _MOST_STEPS, _MOST_HALVINGS, _MOST_BASINS = 300, 200, 40, 4
_MOST_OBSERVED_STEPS = 20  # with weights that may be negative, a longer search has lost its way
_OBSERVED_TRIES = 3  # of those weights, before the safer ones are kept for good
_NEARER = 0.1  # than at the last try, in squared standard errors
_SAME_EDF = 0.1  # of two minima that are one
_SCORING_ROUNDS = 8  # a start that needs more of Fisher's steps has a family that fits it badly
_PATIENT_ROUNDS = 20  # enough for a shape parameter to return from its limit
# The squared length of a last step, in standard errors. Newton's method alone converges
# quadratically, so its last step can be longer than where λ or the weights lag behind.
_NEWTON_DISTANCE, _COUPLED_DISTANCE, _RUNAWAY_DISTANCE = 1e-3, 1e-5, 1e-7
_UNSEEN_DISTANCE = 1e-2  # a tenth of a standard error, which is all that estimated traces allow
_START_DISTANCE_A_ROW = 1e-5  # with more rows, the gain from a better basis dwarfs such an error
_PLAIN_LOSS, _SUSPECT_LOSS = 1e3, 10.0  # factors by which separated rows have lost their weight
_ROUGHNESS = 1e3  # how much longer a rough fit's last step may be, squared
# The weights' dependence on β moves the fit by about se(eta) standard errors. Where the mean
# variance of eta is below this, leaving it out changes nothing that could be seen.
_NEGLIGIBLE_VARIANCE = 1e-3


def fit_penalised(problem: PenalisedProblem, family: Family, first: WorkingModel) -> Optimum:
    """From the working model `first`."""
    return _Loop(problem, family, first).run()


class _Loop:
    def __init__(self, problem: PenalisedProblem, family: Family, first: WorkingModel) -> None:
        self.problem, self.likelihood, self.family = problem, problem.likelihood, family
        self.first = self.working = first
        self.is_at_first = True
        self.system = problem.solver.system(first.gram)
        self.row_count = self.likelihood.observation_count
        self.rho, self.low, self.high = first_rho(problem, first, family.scale_known)
        nullity = problem.penalty.nullity if problem.method == "reml" else 0
        self.nullity = problem.gamma * (nullity + len(self.system.coupling.free))
        telling = problem.telling_share * self.row_count
        self.scale_rows = None if family.scale_known else max(telling - self.nullity, 1.0)
        # Unless some are given, every λ follows the unit that the family gives to its weights.
        self.follows = not problem.penalty.fixed_diagonal.any()
        self.growth = 1.0  # of that unit, since the first working model
        # Fisher scoring is the safe way toward the optimum; Newton's weights are needed at it.
        self.observed = family.is_canonical
        self.observed_tries = 0 if problem.method == "gcv" or problem.is_start else _OBSERVED_TRIES
        self.retry_distance = np.inf  # from the optimum, within which they are worth another try
        self.has_parameters = len(family.free_parameters) > 0 or (
            not (family.scale_known or family.is_linear)
            and family.has_likelihood
            and problem.method != "gcv"
        )
        self.parameter_gain = np.inf if self.has_parameters else 0.0
        self.parameter_relaxation = Relaxation()
        self.tilt: np.ndarray | None = None
        self.restriction: np.ndarray | None = None
        self.may_tilt = not (family.has_erratic_weights or problem.is_start)
        is_known = ~np.isnan(problem.start[problem.penalty.free])
        # Between predictors, observed weights are often indefinite a little way off in λ.
        self.is_wary = family.couples_predictors and family.discounts_outliers
        self.is_wary &= not family.is_canonical
        self.limits = StepLimits(is_known) if family.has_erratic_weights or self.is_wary else None
        self.swings, self.separation = Swings(len(self.rho)), Separation()
        self.newton_steps = self.basins = 0
        self.is_unturned = not is_known.all()

    def run(self) -> Optimum:
        settled = None  # the first minimum, in case the way to a lower one leads nowhere
        if (minimum := self._choose_smoothing(rounds := 1)) is None:
            raise DataError(
                "The data cannot determine the model's coefficients: the penalised cross-product "
                "is singular. Remove terms, give a larger sp=, or use more rows."
            )
        while True:
            point, family = minimum.point, self.family
            done = self._is_done(point, rounds)
            is_back = self.is_wary and settled and abs(settled.point.edf - point.edf) < _SAME_EDF
            if done and not is_back and (other := self._better_basin(point)) is not None:
                settled = settled or self._result(minimum, rounds, done)
                self.rho, self.tilt, done = other.rho, None, False
            elif not done and (self._is_spent(rounds) or not self._advance(point)):
                break
            self._watch_for_separation(point, rounds)
            if done:
                break
            if self.problem.is_start and rounds == _SCORING_ROUNDS:
                self.observed_tries = 1
            if self.swings.has_stalled(point.distance):
                self._calm_down(rounds)
            if (following := self._choose_smoothing(rounds := rounds + 1)) is None:
                # Rows have lost all their weight, as under separation, so the last step stands.
                self.working, self.family = point.criterion.working, family
                if self.separation.direction is None:
                    self.separation.direction = point.step
                break
            minimum = following
            if self.is_wary and settled and settled.observed and not self.observed:
                break  # that basin was a pole of the determinant
        return settled if settled and not done else self._result(minimum, rounds, done)

    def _is_spent(self, rounds: int) -> bool:
        """Whether the rounds have run out, or the room for the coefficients to grow."""
        is_late = rounds > _SCORING_ROUNDS
        return rounds >= MOST_ROUNDS or (
            is_late and self.likelihood.is_at_limit(self.working.centre)
        )

    def _result(self, minimum: Minimum[Point], rounds: int, done: bool) -> Optimum:
        point, runaway = minimum.point, self.separation.direction
        if not done and self.likelihood.is_at_limit(point.beta):
            runaway = point.beta
        step, iterations, solved = point.criterion.system.last_solve(
            point.diagonal, point.right, point.solved
        )
        misfit = point.right - point.criterion.working.gram.times(step) - point.pull(step)
        # With no noise, rounding decides where the search stops, and any such λ fits as well.
        is_exact = point.penalised_deviance < 1e-10 * self.growth * self.first.deviance
        is_still, failure = point.distance < _UNSEEN_DISTANCE, None
        if not solved:
            failure = "conjugate gradients did not reach their tolerance"
        elif not (done or is_still):
            failure = f"after {rounds} steps the coefficients were still moving"
        elif not (minimum.converged or is_exact or runaway is not None):
            failure = f"the search for {self.likelihood.searched} stopped short of a minimum"
        beta = self.working.centre + step if done else self.working.centre
        return Optimum(
            family=self.likelihood.settled(self.family, beta),
            likelihood=self.likelihood,
            beta=beta,
            point=point,
            failure=failure,
            runaway=step if is_still and self._runs_away(point) else runaway,
            observed=self.observed,
            rounds=rounds,
            newton_steps=self.newton_steps,
            solver_iterations=iterations,
            residual=float(np.linalg.norm(misfit) / (np.linalg.norm(point.right) or 1)),
        )

    def _choose_smoothing(self, rounds: int) -> Minimum[Point] | None:
        """None if the penalised cross-product is singular at every λ."""
        # Leverages from the last round's inverse and this round's weights would overshoot.
        if self.family.is_restricted and (point := self._criterion().at(self.rho)):
            self._take_weight_slopes(point, self.working.centre)
        most = _MOST_STEPS if self.separation.direction is None else 0
        if rounds == 1 and not self.family.is_linear:
            # The first working model is rough, and with a guessed parameter it may mislead.
            most = 0 if len(self.family.free_parameters) else 3
        turns = bool(self.problem.bundles) and (rounds > 1 or self.family.is_linear)
        if self._may_be_indefinite:
            minimum = self._minimise(min(most, _MOST_OBSERVED_STEPS))
        else:
            minimum = self._minimise(0 if turns and self.likelihood.is_independent else most)
        if self._may_be_indefinite and (minimum is None or (most and not minimum.converged)):
            self._give_up_observed_weights()
            minimum = self._minimise(most)
        if minimum is None:
            return None
        if turns and most:
            minimum = self._turned(minimum, most)
        wanted = minimum.point.rho - self.rho
        if self.swings.share < 1:
            rho = self.rho + self.swings.share * (minimum.point.rho - self.rho)
            minimum = replace(minimum, point=minimum.point.moved(rho) or minimum.point)
        if self.limits:
            self.limits.note(wanted if self.is_wary else minimum.point.rho - self.rho)
        self.swings.note(minimum.point.rho - self.rho)
        self.rho, self.working = minimum.point.rho, minimum.point.criterion.working
        return minimum

    def _criterion(self) -> Criterion:
        held = self.problem.inequalities
        return (partial(ShapedCriterion, inequalities=held) if held else Criterion)(
            self.problem.method,
            self.working,
            self.problem.penalty,
            self.system.with_gram(self.working.gram),
            self.row_count,
            self.scale_rows,
            self.problem.least_deviance * self.growth,
            self.tilt,
            self.restriction,
            self.problem.gamma,
            self.problem.bundles,
        )

    def _smoother(self, most_steps: int) -> Smoother:
        return Smoother(
            self.low,
            self.high,
            self.limits,
            most_steps,
            self.problem.is_rough,
            self._may_be_indefinite,
        )

    def _turned(self, minimum: Minimum[Point], most_steps: int) -> Minimum[Point]:
        """With the best correlations too. The loop goes on in the columns that they give."""
        search = self._smoother(most_steps).search_from(self.rho, minimum.point)
        found = best_turn(minimum.point, search, self.is_unturned)
        self.is_unturned, is_alone = False, self.likelihood.is_independent
        if found.point.point is minimum.point:
            return replace(minimum, converged=found.converged and (minimum.converged or is_alone))
        turn, point = found.point.turn, found.point.point
        self.likelihood, self.first = self.likelihood.turned(turn), turned_working(self.first, turn)
        self.tilt, self.restriction = point.criterion.tilt, point.criterion.restriction
        self.newton_steps += found.steps
        return replace(
            minimum, point=point, converged=found.converged and (minimum.converged or is_alone)
        )

    def _minimise(self, most_steps: int) -> Minimum[Point] | None:
        smoother = self._smoother(most_steps)
        minimum = self.likelihood.minimise(self._criterion(), self.rho, smoother)
        self.newton_steps += smoother.steps
        return minimum

    def _better_basin(self, point: Point) -> Point | None:
        self.basins += 1
        is_free = self.separation.direction is None and not self.problem.is_rough
        return better_basin(point) if is_free and self.basins <= _MOST_BASINS else None

    def _is_done(self, point: Point, rounds: int) -> bool:
        if self.family.is_linear:
            # A nearly exact fit has lost its digits to cancellation, and a new pass restores them.
            deviance = max(point.deviance, 0) + self.problem.least_deviance
            is_precise = deviance > 1e-7 * self.working.deviance or rounds >= 4
            return is_precise and self.likelihood.remaining_gain < np.inf
        if rounds == 1 or (self.limits and self.limits.holds_back):
            return False
        if self.is_wary and not self.observed and self.observed_tries == _OBSERVED_TRIES:
            return False  # its standard errors come from the curvature that it ends on
        awaits_newton = not self.observed and self.observed_tries
        if (awaits_newton or self.tilt is None) and self._needs_tilt(point):
            return False
        is_coupled = self.tilt is not None or not self.observed
        tolerance = (_COUPLED_DISTANCE if is_coupled else _NEWTON_DISTANCE) * self.swings.share**2
        # A start would otherwise stop before the loss of weight is plain.
        if self._runs_away(point, _SUSPECT_LOSS if self.problem.is_start else _PLAIN_LOSS):
            tolerance = _RUNAWAY_DISTANCE
        elif self.problem.is_rough or self.problem.is_start:
            tolerance *= _ROUGHNESS
            tolerance += self.problem.is_start * min(_START_DISTANCE_A_ROW * self.row_count, 1.0)
        if point.factor.is_stochastic:
            tolerance = max(tolerance, _UNSEEN_DISTANCE)
        tolerance += 1e2 * point.noise
        return max(point.distance, self.parameter_gain, self.likelihood.remaining_gain) < tolerance

    def _advance(self, point: Point) -> bool:
        """Move toward the point's coefficients. False if no move lowers the penalised deviance."""
        family, was_at_first = self.family, self.is_at_first
        if family.is_linear:
            self.working = self.likelihood.working(family, point.beta, True, self.working.gram)
            return True
        near = not was_at_first and point.distance < 10 + point.edf + 1e-3 * self.row_count
        was_observed = self._may_be_indefinite
        near = near and (self.observed or point.distance < self.retry_distance)
        if near and self.observed_tries > 0 and not self.observed:
            self.observed = True
            self.retry_distance = _NEARER * point.distance if self.is_wary else np.inf
        if (found := self._halved(point)) is None:
            if was_observed:
                self._give_up_observed_weights()
            elif was_at_first:
                # That model was not made at the fallback, so its step need not go downhill there.
                self.working = self._working_at(self.problem.fallback)
            return was_observed or was_at_first
        beta, deviance, working = found
        unit_slopes = part_slopes(family, family.free_parameters)[0, 1]
        correction = unit_slopes * (0 if self.follows else self.problem.gamma * point.edf / 2)
        wants_tilt = self.tilt is not None or (near and self._needs_tilt(point))
        if wants_tilt and working and family.integrates_first:
            # With the last round's inverse and this round's weights, the spread would overshoot.
            self.working = working
            point = self._criterion().at(self.rho) or point
        if wants_tilt and not family.is_restricted:
            correction = self._take_weight_slopes(point, beta)
        roughness = float(beta @ point.pull(beta))
        self.working = working or self._update_parameters(beta, deviance, roughness, correction)
        return True

    def _halved(self, point: Point) -> tuple[np.ndarray, float, WorkingModel | None] | None:
        """The longest step that goes downhill: its coefficients, deviance and working model."""
        likelihood, origin, ceiling = self.likelihood, self.working.centre, self.working.deviance
        if self.is_at_first and self.problem.fallback is not origin:
            origin = self.problem.fallback
            ceiling = likelihood.deviance(self.family, origin)
        self.is_at_first = False
        ceiling += point.cost_of(origin) + point.noise * point.scale
        for halvings in range(_MOST_HALVINGS):
            beta = origin + (point.beta - origin) / 2**halvings
            # New parameters will need a new working model, so do not form one yet.
            working = None if self.has_parameters else self._working_at(beta)
            deviance = working.deviance if working else likelihood.deviance(self.family, beta)
            if np.isfinite(deviance) and not deviance + point.cost_of(beta) > ceiling:
                return beta, deviance, working
        return None

    def _working_at(self, beta: np.ndarray) -> WorkingModel:
        if self.observed:
            return self.likelihood.working(self.family, beta, True)
        return self.likelihood.cautious_working(self.family, beta)

    def _needs_tilt(self, point: Point) -> bool:
        if self.separation.direction is not None or not self.may_tilt:
            return False
        if self.family.discounts_outliers and not (self.observed or self.observed_tries):
            return False  # with the weights of EM, the fit settles as that algorithm does
        if self.problem.is_rough or not len(self.rho) + len(self.family.free_parameters):
            return False
        return point.edf > _NEGLIGIBLE_VARIANCE * point.information

    def _take_weight_slopes(self, point: Point, beta: np.ndarray) -> np.ndarray:
        """Tell the criterion of them, and give the determinant's slope in the parameters."""
        slopes = self.likelihood.weight_slopes(
            self.family, beta, point, self.observed, self.follows
        )
        self.tilt, self.restriction = slopes.tilt if self.may_tilt else None, slopes.restriction
        return slopes.of_determinant(point.factor) if len(slopes.direct) else slopes.direct

    def _update_parameters(
        self, beta: np.ndarray, deviance: float, roughness: float, correction: np.ndarray
    ) -> WorkingModel:
        roughness += self.problem.least_deviance * self.growth
        scale = (deviance + roughness) / (self.scale_rows or 1)
        scale *= self.problem.telling_share  # which is for the choice of λ alone
        update = update_parameters(
            self.likelihood,
            self.family,
            scale,
            beta,
            roughness,
            self.nullity,
            correction,
            self.follows,
        )
        family = update.family
        if self.tilt is not None and family.scale_known:
            family = self.parameter_relaxation.between(self.family, family)
        # The weights have grown by exp(shift) through their unit alone.
        shift = family.log_weight_unit - self.family.log_weight_unit
        self.family, self.parameter_gain = family, update.gain
        self.growth *= np.exp(shift)
        self.rho = self.rho + self.follows * shift
        self.low, self.high = self.low + shift, self.high + shift
        working = self._working_at(beta)
        if self.scale_rows is not None:
            roughness *= np.exp(self.follows * shift)
            rows = (working.deviance + roughness) / update.scale
            self.scale_rows = self.problem.telling_share * rows
        return working

    @property
    def _may_be_indefinite(self) -> bool:
        return self.observed and not self.family.is_canonical

    def _give_up_observed_weights(self) -> None:
        """They can be negative, and the determinant then has false minima. Expected ones cannot."""
        self.observed, self.tilt, self.restriction = False, None, None
        self.observed_tries -= 1
        self.working = self._working_at(self.working.centre)

    def _calm_down(self, rounds: int) -> None:
        """The steps have stopped getting shorter."""
        if self.family.discounts_outliers and self.tilt is not None and rounds > _PATIENT_ROUNDS:
            # Rows that cross into negative weights leave the Laplace criterion no minimum.
            self._give_up_observed_weights()
            self.observed_tries = 0
        elif self.swings.share == LEAST_SHARE and self.tilt is not None:
            # The weights' slopes send some λ back and forth, so go on without them, as bam does.
            self.tilt, self.may_tilt, self.swings.share = None, False, 0.5
        elif self.swings.turned or not self.family.discounts_outliers:
            self.swings.slow_down()

    def _watch_for_separation(self, point: Point, rounds: int) -> None:
        if not self.separation.is_watching(rounds):
            return
        is_perfect = self.family.can_separate and point.deviance < 0.01 * self.first.deviance
        if (is_perfect or self._runs_away(point)) and self.separation.suspect(point.step):
            self.tilt, self.swings.share = None, 1.0

    def _runs_away(self, point: Point, loss: float = _PLAIN_LOSS) -> bool:
        """Whether the step still moves the linear predictor of rows that have lost all weight."""
        if self.family.is_linear:
            return False
        at_first = self.growth * point.step @ self.first.gram.times(point.step)
        return bool(at_first > point.scale * max(0.05, loss * point.distance))
