"""The criterion as a function of the open coefficients, with λ at its best for each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nept_gam.design.correlated import CorrelatedSums, Forms, Jacobian
from nept_gam.design.passes import Sums
from nept_gam.fitting import criteria
from nept_gam.fitting.smoother import Smoother
from nept_gam.fitting.working import WorkingModel
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.search import Minimum, Search, SearchPoint, secant_update
from nept_gam.series.process import Autoregression

_MOST_VARIANCE = 1e8  # over the innovations'; beyond it whitening loses too many digits
_MOST_GROWTH = 100  # of that variance in one step; a longer one has overshot toward a random walk
_DAMPINGS = np.geomspace(1e-5, 0.3, 20)  # of the longest lag
_FAR = 50.0  # a step's squared length in standard errors, over which the curvature changes much
# Of the rows' information on a slow change, as degrees of freedom; fewer widen no interval by 1%.
_VISIBLE_SHARE = 0.01
_LEAST_KEPT = 1e-3  # of the curvature; with so little, an interval spans all that is stationary
_ESTIMATED_GAIN = 2e-3  # in log-likelihood; estimated traces can tell no less
# REML can prefer a random walk, whose level is unknown. This much, times the errors' variance in
# innovations and over the rows, keeps the search short of one and is otherwise lost in the noise.
_BARRIER = 0.05


@dataclass(frozen=True, eq=False)
class Whitening:
    """The working model at `centre`, for any coefficients."""

    centre: np.ndarray
    jacobian: Jacobian
    sums: CorrelatedSums
    rest: Sums | None  # of what the deviance has besides z'z
    total_weight: float
    held_variance: float | None  # by which Q is multiplied, if not by each process's own

    def variance(self, process: Autoregression) -> float:
        return self.held_variance or process.variance

    def log_correlation(self, process: Autoregression, log_determinant: float) -> float:
        """log|R|, from log|Q⁻¹|."""
        return log_determinant - self.jacobian.matrix.row_count * np.log(self.variance(process))

    def under(self, process: Autoregression) -> "SerialWorking | None":
        if (found := self.sums.under(process)) is None:
            return None
        sums = self.variance(process) * found[0]
        sums = sums if self.rest is None else sums + self.rest
        return SerialWorking(
            self.centre,
            sums.gram,
            sums.vectors[:, 0],
            float(sums.totals[0]),
            self.total_weight,
            self.log_correlation(process, found[1]),
            self.variance(process),
            whitening=self,
            process=process,
        )


@dataclass(frozen=True, eq=False)
class SerialWorking(WorkingModel):
    whitening: Whitening = field(kw_only=True)
    process: Autoregression = field(kw_only=True)


def serial_working(criterion: criteria.Criterion) -> SerialWorking:
    assert isinstance(criterion.working, SerialWorking)
    return criterion.working


def stationary(wanted: Autoregression, free: np.ndarray) -> Autoregression | None:
    """The process with these open coefficients, damped if need be.

    Scaling each by a power of its lag draws every root inward. A step that is only shortened
    would instead creep along the edge of the stationary region, which is not convex.
    """
    lags, coefficients, is_open = (
        wanted.lags,
        wanted.coefficients.copy(),
        np.isnan(wanted.coefficients),
    )
    coefficients[is_open] = free
    process = Autoregression(lags, coefficients)
    if not process.is_stationary:
        shifts = np.expm1(-_DAMPINGS[:, None] * lags / lags[-1]) * coefficients * is_open
        usable = [other for other in process.shifted(shifts) if other.is_stationary]
        if len(usable) < 2:
            return None
        process = usable[1]  # the first may be on the very edge
    return process if process.variance < _MOST_VARIANCE else None


class Profiled(SearchPoint):
    """β and λ are at their best, so the slopes can be taken with them held still."""

    def __init__(
        self, minimum: Minimum[criteria.Point], wanted: Autoregression, smoothed: Smoother
    ) -> None:
        self.minimum, self.point, self._wanted, self._smoothed = (
            minimum,
            minimum.point,
            wanted,
            smoothed,
        )
        working, is_open = serial_working(self.point.criterion), np.isnan(wanted.coefficients)
        self.process, self._whitening = working.process, working.whitening
        self.position, self._axes = (
            self.process.coefficients[is_open],
            np.eye(len(is_open))[is_open],
        )
        self._width = min(1e-3, 0.02 / self.process.variance)  # well short of a unit root

    @property
    def value(self) -> float:
        return self.point.value + self._barrier(self.process)

    @property
    def noise(self) -> float:
        return self.point.noise + _ESTIMATED_GAIN * self.point.factor.is_stochastic

    def moved(self, position: np.ndarray) -> "Profiled | None":
        process = stationary(self._wanted, position)
        if process is None or process.variance > _MOST_GROWTH * self.process.variance:
            return None
        if (working := self._whitening.under(process)) is None:
            return None
        minimum = self._smoothed(self.point.criterion.of(working), self.point.rho)
        return None if minimum is None else Profiled(minimum, self._wanted, self._smoothed)

    def rise_to(self, other: "Profiled") -> float:
        return (
            self.rise_by_slopes(other)
            if self.point.factor.is_stochastic
            else other.value - self.value
        )

    def steps(self, hessian: np.ndarray, search: Search) -> list[np.ndarray]:
        """Each trial is a search for λ, so a step that promises little gets few."""
        steps = super().steps(hessian, search)
        return [step for j, step in enumerate(steps) if not j or -self.gradient @ step > 1e-3]

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.slopes_of(self._tangent)

    def slopes_of(self, function: Callable[[Autoregression], float]) -> np.ndarray:
        # Near a unit root the curvature changes fast, and a first difference can afford to be fine.
        up, down, width = self._either_side(function, self._axes, self._width / 100)
        return (up - down) / (2 * width)

    @cached_property
    def hessian(self) -> np.ndarray:
        """Given the mean and λ, by second differences, and made positive definite."""
        count, (i, j) = len(self._axes), np.tril_indices(len(self._axes), -1)
        # A difference of two axes keeps the filter's sum, and so the distance to a unit root.
        directions = np.vstack([self._axes, self._axes[i] - self._axes[j]])
        up, down, width = self._either_side(self._tangent, directions, self._width)
        bends = (up + down) / width**2
        hessian = np.diag(bends[:count])
        hessian[i, j] = (bends[i] + bends[j] - bends[count:]) / 2
        values, vectors = np.linalg.eigh(hessian, "L")
        return (vectors * np.maximum(np.abs(values), 1.0)) @ vectors.T

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the coefficients. Trends and random levels can stand in for persistent errors.

        That acts through the coefficients' sum. So the curvature along it is measured again, one
        standard error down, with the mean and λ free to follow.
        """
        covariance, point = np.linalg.inv(self.hessian), self.point
        step = -covariance.sum(axis=1) / covariance.sum() ** 0.5
        is_visible = point.edf * self.process.variance > _VISIBLE_SHARE * point.criterion.row_count
        if not is_visible or (other := self.moved(self.position + step)) is None:
            return covariance
        step = other.position - self.position
        expected = step @ self.hessian @ step
        kept = np.clip(step @ (other.gradient - self.gradient) / expected, _LEAST_KEPT, 1)
        return covariance + (1 / kept - 1) * np.outer(step, step) / expected

    def hessian_after(self, last: "Profiled", hessian: np.ndarray) -> np.ndarray:
        step = self.position - last.position
        return self.hessian if step @ hessian @ step > _FAR else secant_update(hessian, last, self)

    def _either_side(
        self, function: Callable[[Autoregression], float], directions: np.ndarray, widest: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The rises along and against each direction, over a width that keeps all stationary."""
        shifts = np.vstack([0 * directions[0], directions, -directions])
        for width in widest / 10.0 ** np.arange(8):
            others = self.process.shifted(width * shifts)
            if all(other.is_stationary for other in others):
                values = np.array([function(other) for other in others])
                if np.isfinite(values).all():
                    up, down = np.split(values[1:] - values[0], 2)
                    return up, down, width
        return np.zeros(len(directions)), np.zeros(len(directions)), widest

    def _tangent(self, process: Autoregression) -> float:
        """The criterion with log|H| replaced by trace(A H), which has the same slopes here."""
        point, whitening, forms = self.point, self._whitening, self._forms(process)
        variance = whitening.variance(process)
        squares = variance * forms.misfit + point.roughness + point.criterion.floor
        trace = point.criterion.gamma * variance * forms.trace
        ratio = trace + whitening.log_correlation(process, forms.log_determinant)
        return marginal_cost(squares, ratio, point.criterion.scale_rows) + self._barrier(process)

    @cached_property
    def _forms(self) -> Callable[[Autoregression], Forms]:
        return self._whitening.sums.forms(self.point.step, self.point.random_root())

    def _barrier(self, process: Autoregression) -> float:
        return _BARRIER * process.variance / self.point.criterion.row_count
