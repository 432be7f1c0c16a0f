"""`ar` for counts and the like: an autoregression of the Pearson residuals, as in GEE.

The coefficients solve J'R⁻¹z = Sβ (Liang and Zeger, 1986), which is unbiased whatever the true
correlation is. No deviance has that for its slope. So each round is the Gaussian fit of the working
model, which chooses λ, the autoregression and a scale, and the rounds go on until they agree.
"""

from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import RESPONSE
from nept_gam.design.correlated import CorrelatedSums
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Sums
from nept_gam.errors import DataError
from nept_gam.families import Family, Gaussian
from nept_gam.families.base import Working
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.damping import LEAST_SHARE
from nept_gam.fitting.likelihood import Likelihood, observed_in
from nept_gam.fitting.parameters import update_parameters
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.fitting.serial.rows import SerialRows
from nept_gam.fitting.serial.search import Profiled, SerialWorking, Whitening
from nept_gam.fitting.smoother import Smoother
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.search import Minimum

_SETTLED, _ROUGH = 1e-4, 0.1  # the squared length of a last step, in standard errors
_LONGEST = 2.0  # move of any row's unitless η; a working model holds for no longer one
_MOST_HALVINGS = 40


class WorkingCorrelation(SerialLikelihood):
    """`family` has the latest parameters, which suit each row's own distribution."""

    is_working = True

    def __init__(
        self,
        matrix: ModelMatrix,
        rows: SerialRows,
        earlier: SerialLikelihood | None,
        start: Optimum,
    ) -> None:
        """`start` is the fit to independent rows."""
        super().__init__(matrix, rows, earlier, None, False)
        self.wanted, self.family, self._start = rows.wanted, start.family, start
        if not np.ptp(matrix.columns[RESPONSE]):  # then the residuals are only the fit's own error
            self.wanted = replace(self.wanted, coefficients=np.nan_to_num(self.wanted.coefficients))
        self._tolerance, self._step, self._swing = _SETTLED, np.zeros(len(start.beta)), 0.0

    def fitted(self, problem: PenalisedProblem) -> Optimum:
        self._tolerance = _ROUGH if problem.is_rough else _SETTLED
        found = fit_penalised(problem, Gaussian(), self._made_at(self._start.beta))
        assert isinstance(found.likelihood, WorkingCorrelation)
        # Means that run away inflate the scale, until any step is short in standard errors.
        if not problem.is_rough and found.likelihood._move_of(found.point.step) > _LONGEST:
            raise DataError(
                "With ar= the estimating equations have no solution here: the fitted means run "
                "away. That happens with few events, or where the mean is far off in some rows, as "
                "under a wrong offset. Fit without ar=, and see check() for such rows."
            )
        return replace(found, family=found.likelihood.family)

    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> SerialWorking:
        """As far toward `beta` as the last working model can be trusted."""
        step = beta - self._centre
        growth = 0.5 if step @ self._gram.times(self._step) < -self._swing else 1.5
        self._share = float(np.clip(growth * self._share, LEAST_SHARE, 1))
        self._step, self._swing = step, step @ self._gram.times(step) / 2
        step = self._share * step
        step *= _LONGEST / max(self._move_of(step), _LONGEST)
        for _ in range(_MOST_HALVINGS):
            if np.isfinite(self.deviance(self.family, self._centre + step)):
                break
            step /= 2
        beta = self._centre + step
        if len(self.family.free_parameters):
            level = np.zeros(len(self.family.free_parameters))
            self.family = update_parameters(self, self.family, 1.0, beta, 0, 0, level, False).family
        return self._made_at(beta)

    deviance = Likelihood.deviance  # of the rows one by one

    def minimise(
        self, criterion: Criterion, rho: np.ndarray, smoothed: Smoother
    ) -> Minimum[Point] | None:
        is_first = self._is_new
        if (found := super().minimise(criterion, rho, smoothed)) is not None:
            is_settled = found.point.distance < self._tolerance + 1e2 * found.point.noise
            self.remaining_gain = 0.0 if is_settled and not is_first else np.inf
        return found

    def marginal_cost(self, point: Point, ratio: float, nullity: float) -> float:
        """On deviance residuals. Pearson's would reward a basis for changing the variances."""
        rows, process, family = self._rows_at(point.beta), self.process, self.family
        signs = np.sign(family.standardised(*rows, HOST)[0])
        residuals = (signs * np.sqrt(family.deviance(*rows, HOST).clip(0)))[:, None]
        pulled = self.rows.precision.times(process, self.rows.precision.edges(process), residuals)
        squares = process.variance * float(np.vdot(residuals, pulled)) + point.roughness
        if not len(family.free_parameters):
            return float(marginal_cost(squares, ratio, max(len(residuals) - nullity, 1)))
        peaks = family.saturated_loglik(rows[0], rows[2], 1.0, HOST).sum()
        return float(marginal_cost(squares, ratio) - peaks)

    def _searched(self, start: Profiled) -> tuple[Profiled, bool]:
        return self._lowest(start)

    def _move_of(self, step: np.ndarray) -> float:
        """The largest in any row's η; none if that has units."""
        if not self.family.link.is_unitless:
            return 0.0
        return float(np.abs(self.matrix.evaluate(step)[0]).max())

    def _rows_at(self, beta: np.ndarray) -> Working:
        return observed_in(self.matrix.columns, self.matrix.evaluate(beta)[0], HOST)

    @np.errstate(all="ignore")
    def _made_at(self, beta: np.ndarray) -> SerialWorking:
        residuals, jacobian = self._standardised(self.family, beta)
        plain = Likelihood(self.matrix).working(self.family, beta, False)
        level = Sums(plain.score[:, None], np.array([residuals @ residuals]), plain.gram)
        sums = CorrelatedSums(
            jacobian, residuals, level, self.rows.precision, self.rows.series_keys
        )
        working = self._at_start(Whitening(beta, jacobian, sums, None, plain.total_weight, None))
        self._centre, self._gram = beta, working.gram
        return working
