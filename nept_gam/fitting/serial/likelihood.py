"""The likelihood of rows whose standardised residuals z are an autoregression.

With R their correlation, the deviance is that of independent rows plus z'(R⁻¹ - I)z, and the
criterion gains ½ log|R|. A working model takes z as linear in β, which for a Gaussian mean it is.
"""

from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.design.correlated import CorrelatedSums, Jacobian, fewer_columns
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import Chunk, ModelMatrix, Summands, Sums
from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.likelihood import Likelihood, Smoother, WeightSlopes, observed_in
from nept_gam.fitting.serial.rows import SerialRows
from nept_gam.fitting.serial.search import (
    Profiled,
    SerialWorking,
    Whitening,
    serial_working,
    stationary,
)
from nept_gam.numerics.search import Minimum, Search
from nept_gam.series.process import Autoregression

# A gain of 1e-5 is left 0.005 standard errors from the minimum. No coefficient needs a longer step.
_SEARCH = Search(tolerance=1e-5, most_steps=60, longest=2.0)
_ROUNDINGS = 1000  # residuals within this many are those of an exact fit, and tell nothing
_PERSISTENT = 0.95  # a first coefficient at which a trend no longer gains by following the errors
_CONFUSABLE_SHARE = 0.005  # of the rows, as degrees of freedom; fewer cannot follow the errors
_LEVERAGE_PROBES = 32  # leverages are used only in sums over many rows


class SerialLikelihood(Likelihood):
    """`process` is the latest estimate, at which each working model is made."""

    searched = "the smoothing parameters and the coefficients of ar="
    matrix: ModelMatrix

    def __init__(
        self,
        matrix: ModelMatrix,
        rows: SerialRows,
        start: Autoregression | None,
        independent: Point | None,
    ) -> None:
        """`matrix` is in the order of time. A Gaussian mean brings its fit to `independent` rows.

        Any other family models its own scale, and needs the `start` of an earlier fit.
        """
        super().__init__(matrix)
        self.rows, self.independent, self.wanted = rows, independent, rows.wanted
        self.process, self._is_new = start or rows.wanted, True
        # A modelled scale would have to follow every change of the coefficients, unless it stood
        # for that of the innovations. So their share of the variance is held where it starts.
        self._held_variance = None if independent else self.process.variance

    def log_scale_shift(self) -> float:
        variance = self.process.variance
        return float(np.log(variance / (self._held_variance or variance))) / 2

    def log_scale_error(self) -> float:
        """The rows tell the innovations' size; the errors' follows through the coefficients."""
        if not len(self._profiled.position):
            return 0.0
        slopes = self._profiled.slopes_of(lambda process: np.log(process.variance) / 2)
        return float(slopes @ np.linalg.solve(self._profiled.hessian, slopes)) ** 0.5

    @np.errstate(all="ignore")  # an invalid step is told by its deviance
    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> SerialWorking:
        residuals, jacobian = self._standardised(family, beta)
        if self.independent is None:
            level, rest = self._split(family, beta)
            total_weight = float(np.square(jacobian.slopes).sum())
        else:
            plain, rest = self.independent.criterion.working.moved(beta), None
            level = Sums(plain.score[:, None], np.array([residuals @ residuals]), plain.gram)
            total_weight = plain.total_weight
        sums = CorrelatedSums(
            jacobian, residuals, level, self.rows.precision, self.rows.series_keys
        )
        return self._at_start(
            Whitening(beta, jacobian, sums, rest, total_weight, self._held_variance)
        )

    def deviance(self, family: Family, beta: np.ndarray) -> float:
        return self.working(family, beta, True).deviance

    def minimise(
        self, criterion: Criterion, rho: np.ndarray, smoothed: Smoother
    ) -> Minimum[Point] | None:
        if (first := smoothed(criterion, rho)) is None:
            return None
        best = _SEARCH.run(Profiled(first, self.wanted, smoothed))
        # A trend that has taken the errors for signal can be a local minimum. Try from beyond it.
        if self._is_new and self.independent and self._may_be_confused(best.point):
            beyond = best.point.moved(_PERSISTENT * (np.arange(len(best.point.position)) == 0))
            if beyond and (other := _SEARCH.run(beyond)).point.value < best.point.value - 0.01:
                best = other
        self.process, self._is_new, found = best.point.process, False, best.point.minimum
        self._profiled = best.point
        return replace(found, converged=found.converged and best.converged)

    def standard_errors(self) -> np.ndarray:
        """Of the coefficients, given the mean; NaN for a fixed one."""
        errors, is_open = np.full(len(self.wanted.lags), np.nan), np.isnan(self.wanted.coefficients)
        if is_open.any():
            errors[is_open] = np.diag(np.linalg.inv(self._profiled.hessian)) ** 0.5
        return errors

    def weight_slopes(
        self, family: Family, beta: np.ndarray, point: Point, observed: bool, follows: bool
    ) -> WeightSlopes:
        """The leverages are the diagonal of J A J' R⁻¹, over the first predictor's part of J."""
        working, precision = serial_working(point.criterion), self.rows.precision
        process, root = working.process, fewer_columns(point.factor.root(), _LEVERAGE_PROBES)
        rows = self.matrix.evaluate(root)[0][0] * working.whitening.jacobian.slopes[0, :, None]
        pulled = working.amplification * precision.times(process, precision.edges(process), rows)
        restriction = family.restriction(np.einsum("ij,ij->i", rows, pulled), HOST)
        slopes = super().weight_slopes(family, beta, point, observed, follows)
        return replace(
            slopes, restriction=self.matrix.transposed_times(restriction[..., None])[:, 0]
        )

    def _standardised(self, family: Family, beta: np.ndarray) -> tuple[np.ndarray, Jacobian]:
        rows = observed_in(self.matrix.columns, self.matrix.evaluate(beta)[0], HOST)
        residuals, slopes = family.standardised(*rows, HOST)
        return residuals, Jacobian(self.matrix, np.atleast_2d(slopes))

    def _split(self, family: Family, beta: np.ndarray) -> tuple[Sums, Sums]:
        """The sums of independent rows, as those of z'z and those of the rest of the deviance."""
        backend = self.backend

        def of_squares(chunk: Chunk) -> Summands:
            z, slopes = family.standardised(*self.observed(chunk), backend)
            return Summands([slopes * z], [float(z @ z)], slopes * slopes[:, None])

        def of_rest(chunk: Chunk) -> Summands:
            z, slopes = family.standardised(*(rows := self.observed(chunk)), backend)
            deviance, score, weights = family.working(*rows, backend, True)
            diagonal = backend.xp.eye(len(slopes))[:, :, None] * (weights - slopes**2)
            return Summands([score - slopes * z], [float(deviance.sum() - z @ z)], diagonal)

        return self.matrix.sums(of_squares, beta, gram=True), self.matrix.sums(
            of_rest, beta, gram=True
        )

    def _at_start(self, whitening: Whitening) -> SerialWorking:
        """At the latest coefficients, or at those of the residuals, shrunk until they will do."""
        products = whitening.sums.residual_products
        if self.independent and products[0] < _ROUNDINGS * self.independent.criterion.floor:
            self.wanted = replace(self.wanted, coefficients=np.nan_to_num(self.wanted.coefficients))
        free = self.process.coefficients[np.isnan(self.wanted.coefficients)]
        if np.isnan(free).any():
            free = self.rows.yule_walker(products)
        for shrinkage in (1.0, 0.9, 0.5, 0.0):
            process = stationary(self.wanted, shrinkage * free)
            if process and (working := whitening.under(process)):
                return working
        raise DataError(
            "The coefficients given in ar= are too near a random walk to be fitted. Lower them."
        )

    def _may_be_confused(self, found: Profiled) -> bool:
        penalised = found.point.edf - found.point.criterion.penalty.nullity
        is_flexible = penalised > _CONFUSABLE_SHARE * self.matrix.row_count
        return (
            bool(len(found.position))
            and is_flexible
            and found.process.variance < 1 / (1 - _PERSISTENT**2)
        )
