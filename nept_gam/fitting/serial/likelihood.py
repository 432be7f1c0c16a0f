"""The likelihood of rows whose standardised residuals z are an autoregression.

With R their correlation, the deviance is that of independent rows plus z'(R⁻¹ - I)z, and the
criterion gains ½ log|R|. A working model takes z as linear in β, which for a Gaussian mean it is.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from nept_gam.backends import HOST
from nept_gam.design.correlated import CorrelatedSums, Jacobian, fewer_columns, part_of
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Chunk, Summands, Sums
from nept_gam.design.turning import Turn
from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.damping import LEAST_SHARE
from nept_gam.fitting.likelihood import MOST_LEVERAGE, Likelihood, WeightSlopes, observed_in
from nept_gam.fitting.serial.rows import SerialRows
from nept_gam.fitting.serial.search import (
    Profiled,
    SerialWorking,
    Whitening,
    serial_working,
    stationary,
)
from nept_gam.fitting.shears import turned
from nept_gam.fitting.smoother import Smoother
from nept_gam.numerics.search import Minimum, Search
from nept_gam.series.process import Autoregression

# A gain of 1e-5 is left 0.005 standard errors from the minimum. No coefficient needs a longer step.
_SEARCH = Search(tolerance=1e-5, most_steps=60, longest=2.0)
_ROUNDINGS = 1000  # residuals within this many are those of an exact fit, and tell nothing
_PERSISTENT = 0.95  # a first coefficient at which a trend no longer gains by following the errors
_CONFUSABLE_SHARE = 0.005  # of the rows, as degrees of freedom; fewer cannot follow the errors
_LEAST_UNEXPLAINED = 1e-3  # of the deviance, so that at most three digits cancel
_LEVERAGE_PROBES = 32  # leverages are used only in sums over many rows


class SerialLikelihood(Likelihood):
    """`process` is the latest estimate, at which each working model is made."""

    searched = "the smoothing parameters and the coefficients of ar="
    is_independent = False
    matrix: ModelMatrix

    def __init__(
        self,
        matrix: ModelMatrix,
        rows: SerialRows,
        earlier: "SerialLikelihood | None",
        independent: Point | None,
        is_held: bool,
    ) -> None:
        """`matrix` is in the order of time. A Gaussian mean brings its fit to `independent` rows.

        Any other family models its own scale, and needs an `earlier` fit's coefficients to start
        from. If `is_held`, they stay as they are.
        """
        super().__init__(matrix)
        self._successor: list[SerialLikelihood] = []  # the last turned copy, which carried on
        earlier = earlier and (earlier._successor or [earlier])[0]
        self.rows, self.independent, self._is_held, self._is_new = rows, independent, is_held, True
        self.process: Autoregression = earlier.process if earlier else rows.wanted
        self.wanted: Autoregression = earlier.wanted if earlier and not independent else rows.wanted
        self._held_variance: float | None = None
        self._share, self._move = 1.0, np.zeros(np.isnan(self.wanted.coefficients).sum())

    def turned(self, turn: Turn) -> Self:
        other = super().turned(turn)
        self._successor[:] = [other]
        other.remaining_gain = np.inf  # its coefficients were found on the old columns
        if (point := self.independent) is not None:
            other.independent = turned(point.criterion, turn).at(point.rho)
        return other

    def log_scale_shift(self) -> float:
        variance = self.process.variance
        return float(np.log(variance / (self._held_variance or variance))) / 2

    def log_scale_error(self) -> float:
        """The rows tell the innovations' size; the errors' follows through the coefficients."""
        if not len(self._profiled.position):
            return 0.0
        slopes = self._profiled.slopes_of(lambda process: np.log(process.variance) / 2)
        return float(slopes @ self._profiled.covariance @ slopes) ** 0.5

    @np.errstate(all="ignore")  # an invalid step is told by its deviance
    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> SerialWorking:
        anchor = self._anchor(beta)
        residuals, jacobian = self._standardised(family, anchor)
        if self.independent is None:
            level, rest = self._split(family, beta)
            total_weight = float(np.square(jacobian.slopes).sum())
        else:
            plain, rest = self.independent.criterion.working.moved(anchor), None
            level = Sums(plain.score[:, None], np.array([residuals @ residuals]), plain.gram)
            total_weight = plain.total_weight
        sums = CorrelatedSums(
            jacobian, residuals, level, self.rows.precision, self.rows.series_keys
        )
        if anchor is not beta:
            sums.move(beta - anchor)
        if self.independent is None and self._held_variance is None:
            self._held_variance = self._unit_variance(residuals)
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
        start, self.remaining_gain = Profiled(first, self.wanted, smoothed), 0.0
        self._profiled, converged = (start, True) if self._is_held else self._searched(start)
        self.process, self._is_new, found = self._profiled.process, False, self._profiled.minimum
        return replace(found, converged=found.converged and converged)

    def _searched(self, start: Profiled) -> tuple[Profiled, bool]:
        return self._lowest(start) if self.independent else (self._toward_lowest(start), True)

    def _lowest(self, start: Profiled) -> tuple[Profiled, bool]:
        best = _SEARCH.run(start)
        # A trend that has taken the errors for signal can be a local minimum. Try from beyond it.
        if self._is_new and self._may_be_confused(best.point):
            beyond = best.point.moved(_PERSISTENT * (np.arange(len(start.position)) == 0))
            if beyond and (other := _SEARCH.run(beyond)).point.value < best.point.value - 0.01:
                best = other
        return best.point, best.converged

    def _toward_lowest(self, start: Profiled) -> Profiled:
        """Part of the way, since a working model that is linear in log σ holds only nearby."""
        best = _SEARCH.run(start).point
        move, self.remaining_gain = best.position - start.position, -start.rise_to(best)
        growth = 0.5 if move @ self._move < 0 else 1.5  # together under 1, so a swing dies down
        self._share, self._move = float(np.clip(growth * self._share, LEAST_SHARE, 1)), move
        if self._share == 1:
            return best
        return start.moved(start.position + self._share * move) or start

    def standard_errors(self) -> np.ndarray:
        """Of the coefficients; NaN for a fixed one."""
        errors, is_open = np.full(len(self.wanted.lags), np.nan), np.isnan(self.wanted.coefficients)
        if is_open.any():
            errors[is_open] = np.diag(self._profiled.covariance) ** 0.5
        return errors

    def weight_slopes(
        self, family: Family, beta: np.ndarray, point: Point, observed: bool, follows: bool
    ) -> WeightSlopes:
        """The restriction alone, from the diagonal of J₀ A J' R⁻¹, with J₀ the first predictor's.

        Near a unit root single entries of that swing wildly with σ. So its sum is shared among the
        rows as it would be among independent ones.
        """
        working, precision = serial_working(point.criterion), self.rows.precision
        process, root = working.process, fewer_columns(point.factor.root(), _LEVERAGE_PROBES)
        values = self.matrix.evaluate(np.column_stack([beta, root]))[0]
        parts = values[:, :, 1:] * working.whitening.jacobian.slopes[:, :, None]
        pulled = precision.times(process, precision.edges(process), parts.sum(axis=0))
        rows, pulled = parts[0], working.amplification * pulled
        leverages = np.square(rows).sum(axis=1) * np.vdot(rows, pulled) / np.vdot(rows, rows)
        eta = observed_in(self.matrix.columns, values[..., 0], HOST)[1]
        slopes = family.restriction(eta, leverages.clip(0, MOST_LEVERAGE), HOST)
        restriction = self.matrix.transposed_times(slopes[..., None])[:, 0]
        return WeightSlopes(0 * beta, np.empty(0), np.empty((len(beta), 0)), restriction)

    def _unit_variance(self, residuals: np.ndarray) -> float:
        """The factor on Q at which these residuals have innovations of variance 1.

        A modelled σ would have to follow every change of the coefficients, unless it stood for the
        size of the innovations. So the factor is held, and `log_scale_shift` makes up for that.
        """
        precision, z = self.rows.precision, residuals[:, None]
        squares = np.vdot(z, precision.times(self.process, precision.edges(self.process), z))
        return float(np.clip(len(z) / max(squares, 1e-300), 1, 100 * self.process.variance))

    def _anchor(self, beta: np.ndarray) -> np.ndarray:
        """Where to sum the residuals. Those about the mean take no pass, but cost some digits."""
        if self.independent is None or not self._is_new:
            return beta
        plain = self.independent.criterion.working
        if plain.centre[1:].any() or not CorrelatedSums.can_move(plain.gram):
            return beta
        is_noisy = plain.moved(beta).deviance > _LEAST_UNEXPLAINED * plain.deviance
        return plain.centre if is_noisy else beta

    def _standardised(self, family: Family, beta: np.ndarray) -> tuple[np.ndarray, Jacobian]:
        matrix = self.matrix
        if not beta[1:].any():
            matrix, beta = part_of(matrix, slice(None), np.arange(len(beta)) == 0), beta[:1]
        rows = observed_in(self.matrix.columns, matrix.evaluate(beta)[0], HOST)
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
            deviance, score, weights = family.working(*rows, backend, False)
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
