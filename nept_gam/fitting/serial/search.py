"""The autoregression that minimises REML or ML, with λ chosen afresh for each that is tried."""

from dataclasses import dataclass, replace

import numpy as np

from nept_gam.errors import DataError
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum, Problem
from nept_gam.fitting.serial.likelihood import WhitenedLikelihood, WhitenedRows
from nept_gam.series.process import Autoregression

_MOST_STEPS = 60
_MOST_HALVINGS = 30
_MOST_FAILED_FITS = 5
_SMALLEST_GAIN = 1e-5  # in log-likelihood
_MOST_VARIANCE = 1e8  # over the innovations'; beyond it whitening loses too many digits
_DAMPINGS = np.geomspace(1e-5, 0.3, 20)  # of the longest lag
# REML can prefer a random walk, whose level is unknown. This much, times the errors' variance in
# innovations and over the rows, keeps the search short of one and is otherwise lost in the noise.
_BARRIER = 0.05


@dataclass(frozen=True, eq=False)
class Trial:
    process: Autoregression
    fit: Optimum
    log_determinant: float  # of the errors' correlation
    value: float


class Search:
    def __init__(self, rows: WhitenedRows, problem: Problem, wanted: Autoregression) -> None:
        self._rows, self._problem, self._wanted = rows, problem, wanted
        self._free = np.isnan(wanted.coefficients)
        self._row_count = problem.likelihood.matrix.row_count

    def start(self, free: np.ndarray, earlier: Optimum) -> Trial:
        """The trial at these coefficients, shrunk until there is one."""
        for shrinkage in (1.0, 0.9, 0.5, 0.0):
            process = self._stationary(shrinkage * free)
            if process is not None and (trial := self._trial(process, earlier)):
                return trial
        raise DataError(
            "The coefficients given in ar= are too near a random walk to be fitted. Lower them."
        )

    def minimise(self, trial: Trial) -> tuple[Trial, bool]:
        """By BFGS. The second value tells whether it reached a minimum."""
        if not self._free.any():
            return trial, True
        slopes = _Slopes(self._rows, trial, self._free)
        gradient, hessian = slopes.gradient(), slopes.hessian()
        for _ in range(_MOST_STEPS):
            step = -np.linalg.solve(hessian, gradient)
            if (gain := -float(gradient @ step) / 2) < _SMALLEST_GAIN + trial.fit.point.noise:
                return trial, True
            if (better := self._descend(trial, step, gain)) is None:
                return trial, gain < 0.1 + 1e3 * trial.fit.point.noise
            step = (better.process.coefficients - trial.process.coefficients)[self._free]
            trial, slopes = better, _Slopes(self._rows, better, self._free)
            gradient, before = slopes.gradient(), gradient
            if np.abs(step @ hessian @ step) > 50:  # far off, the curvature changes too fast
                hessian = slopes.hessian()
                continue
            change, image = gradient - before, hessian @ step
            # Powell's damping keeps the matrix positive definite.
            if (found := step @ change) < 0.2 * (expected := step @ image):
                change += (1 - 0.8 * expected / (expected - found)) * (image - change)
            hessian += (
                np.outer(change, change) / (step @ change) - np.outer(image, image) / expected
            )
        return trial, False

    def standard_errors(self, trial: Trial) -> np.ndarray:
        """Given the mean; NaN for a fixed coefficient."""
        errors = np.full(len(self._free), np.nan)
        if self._free.any():
            hessian = _Slopes(self._rows, trial, self._free).hessian()
            errors[self._free] = np.diag(np.linalg.inv(hessian)) ** 0.5
        return errors

    def _stationary(self, free: np.ndarray) -> Autoregression | None:
        """The process with these open coefficients, damped if need be.

        Scaling each by a power of its lag draws every root inward. A step that is only shortened
        would instead creep along the edge of the stationary region, which is not convex.
        """
        lags, coefficients = self._wanted.lags, self._wanted.coefficients.copy()
        coefficients[self._free] = free
        process = Autoregression(lags, coefficients)
        if not process.is_stationary:
            shifts = np.expm1(-_DAMPINGS[:, None] * lags / lags[-1]) * coefficients * self._free
            usable = [other for other in process.shifted(shifts) if other.is_stationary]
            if len(usable) < 2:
                return None
            process = usable[1]  # the first may be on the very edge
        return process if process.variance < _MOST_VARIANCE else None

    def _trial(self, process: Autoregression, earlier: Optimum) -> Trial | None:
        working, log_determinant = self._rows.working(process)
        if not np.isfinite(log_determinant):
            return None
        problem = replace(
            self._problem,
            likelihood=WhitenedLikelihood(self._problem.likelihood.matrix, working),
            information=self._problem.information * process.variance,
            start=self._problem.penalty.lambdas(earlier.point.rho),
        )
        fit = fit_penalised(problem, earlier.family, working)
        value = fit.point.value + log_determinant / 2 + _barrier(process, self._row_count)
        return Trial(process, fit, log_determinant, value)

    def _descend(self, trial: Trial, step: np.ndarray, gain: float) -> Trial | None:
        failures = 0
        for halvings in range(_MOST_HALVINGS):
            process = self._stationary(trial.process.coefficients[self._free] + step / 2**halvings)
            if process is None or process.variance > 100 * trial.process.variance:
                continue
            other = self._trial(process, trial.fit)
            if other is not None and other.value < trial.value:
                return other
            failures += 1
            if gain < 1e-3 or (gain < 0.1 and failures >= _MOST_FAILED_FITS):
                break
        return None


class _Slopes:
    """Of the criterion in the open coefficients at a trial, by differences of its tangent."""

    def __init__(self, rows: WhitenedRows, trial: Trial, free: np.ndarray) -> None:
        self._tangent, self._process = rows.tangent(trial.fit.point), trial.process
        self._row_count = trial.fit.point.criterion.row_count
        self._axes, self._width = np.eye(len(free))[free], min(1e-3, 0.02 / trial.process.variance)

    def gradient(self) -> np.ndarray:
        # Near a unit root the curvature changes fast, and a first difference can afford to be fine.
        up, down, width = self._either_side(self._axes, self._width / 100)
        return (up - down) / (2 * width)

    def hessian(self) -> np.ndarray:
        """Made positive definite."""
        count, (i, j) = len(self._axes), np.tril_indices(len(self._axes), -1)
        # A difference of two axes keeps the filter's sum, and so the distance to a unit root.
        directions = np.vstack([self._axes, self._axes[i] - self._axes[j]])
        up, down, width = self._either_side(directions, self._width)
        bends = (up + down) / width**2
        hessian = np.diag(bends[:count])
        hessian[i, j] = (bends[i] + bends[j] - bends[count:]) / 2
        values, vectors = np.linalg.eigh(hessian, "L")
        return (vectors * np.maximum(np.abs(values), 1.0)) @ vectors.T

    def _either_side(
        self, directions: np.ndarray, widest: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The rises along and against each direction, over a width that keeps all stationary."""
        shifts = np.vstack([0 * directions[0], directions, -directions])
        for width in widest / 10.0 ** np.arange(8):
            others = self._process.shifted(width * shifts)
            if all(other.is_stationary for other in others):
                values = np.array([self._tangent(p) + _barrier(p, self._row_count) for p in others])
                if np.isfinite(values).all():
                    up, down = np.split(values[1:] - values[0], 2)
                    return up, down, width
        return np.zeros(len(directions)), np.zeros(len(directions)), widest


def _barrier(process: Autoregression, row_count: int) -> float:
    return _BARRIER * process.variance / row_count
