"""The passes that a fit makes over the rows: a family's sums at given coefficients."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.data.keys import COPIES, OFFSET, RESPONSE, START, WEIGHTS, offset_key
from nept_gam.design.gram import Gram
from nept_gam.design.passes import Chunk, Matrix, Summands, Symmetric
from nept_gam.design.repeats import counted, observation_count
from nept_gam.design.turning import Turn
from nept_gam.families import Family
from nept_gam.families.base import Working
from nept_gam.families.fusing import fused
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.fitting.smoother import Smoother
from nept_gam.fitting.working import WorkingModel
from nept_gam.numerics.search import Minimum
from nept_gam.solvers.factorisation import Factorisation

_DIFFERENCE = 1e-4  # central differences then keep about eight digits
_BLOCK_ROWS = 20_000  # the many short-lived arrays of `Jet`s then stay in a CPU's cache
MOST_LEVERAGE = 1 - 1e-6  # at 1, a row would say that its σ is infinite


@dataclass(frozen=True, eq=False)
class WeightSlopes:
    """How the working weights, and through them a criterion, move with β and the family."""

    tilt: np.ndarray  # ∂ trace(K X'WX) / ∂β
    direct: np.ndarray  # ∂ trace(K X'WX) / ∂ parameters, at fixed β
    scores: np.ndarray  # ∂ score / ∂ parameters
    restriction: np.ndarray | None = None  # X' times the family's

    def of_determinant(self, factor: Factorisation) -> np.ndarray:
        """The slope of half the log determinant in the parameters, as β moves with them."""
        return (self.direct + factor.solve(self.tilt, 1e-4) @ self.scores) / 2


def observed_in(columns: Mapping[str, Array], values: Array, backend: Backend) -> Working:
    """The response, the linear predictors and the prior weights, given the `values` X β."""
    y, xp = columns[RESPONSE], backend.xp
    if values.ndim > 1:
        values = xp.stack([own + columns.get(offset_key(k), 0.0) for k, own in enumerate(values)])
    elif OFFSET in columns:
        values = values + columns[OFFSET]
    return y, values, columns[WEIGHTS] if WEIGHTS in columns else xp.ones(len(y))


@fused
def _first_rows(
    family: Family,
    y: Array,
    offset: Array,
    prior: Array,
    backend: Backend,
    eta: Array | None,
    copies: Array | None,
    mean: float,
    level: float,
) -> Working:
    """w z, w and w z², for the weights w and the response z of a first working model."""
    if family.is_linear:
        target, weights = y - offset - level, prior
    else:
        eta = family.start(y, prior, mean, backend) if eta is None else eta
        _, score, weights = family.working(y, eta, prior, backend, False)
        target = eta - offset - level + backend.xp.where(weights > 0, score / weights, 0)
    weights = weights if copies is None else weights * copies
    pull = weights * target
    return pull, weights, pull * target


@fused
def _misfit_rows(family: Family, y: Array, eta: Array, prior: Array, backend: Backend) -> Working:
    mu = family.link.inverse(eta, backend)
    relative = (y - mu) / backend.xp.maximum(family.variance(mu, backend), 1e-300)
    skew = relative * family.variance_slope(mu, backend)
    return family.deviance(y, eta, prior, backend), prior * relative * (y - mu), skew


class Likelihood:
    """A model matrix whose columns include the response, and perhaps weights and an offset.

    It has a family's K linear predictors. Each sum is over the observations, so a row counts as
    often as it occurs. The rows are independent; a subclass may tie them together.
    """

    searched = "the smoothing parameters"
    is_independent = True
    remaining_gain = 0.0  # that its own parameters promised at the start of the last `minimise`
    is_working = False  # whether it has only a working model, whose scale is always estimated

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.backend = matrix, matrix.backend

    def turned(self, turn: Turn) -> Self:
        """On the turned columns."""
        other = copy.copy(self)
        other.matrix = self.matrix.with_blocks(turn.blocks(self.matrix.blocks))
        return other

    def settled(self, family: Family, beta: np.ndarray) -> Family:
        """With anything that the likelihood has profiled out, at its best for `beta`."""
        return family

    def is_at_limit(self, beta: np.ndarray) -> bool:
        """Whether `beta` is as large as the arithmetic allows, as only separation makes it."""
        return False

    def log_scale_shift(self) -> float:
        """What a modelled log σ lacks of the errors' own."""
        return 0.0

    def log_scale_error(self) -> float:
        """The standard error that the likelihood's own parameters bring to log σ."""
        return 0.0

    def minimise(
        self, criterion: Criterion, rho: np.ndarray, smoothed: Smoother
    ) -> Minimum[Point] | None:
        """The best λ, and with them any parameters on which the working model itself depends."""
        return smoothed(criterion, rho)

    def marginal_cost(self, point: Point, ratio: float, nullity: float) -> float:
        """If it `is_working`, what compares bases, given the log `ratio` of their determinants."""
        raise NotImplementedError

    @cached_property
    def observation_count(self) -> int:
        if COPIES not in self.matrix.columns:
            return self.matrix.row_count
        return int(
            self.matrix.sums(lambda c: Summands((), [observation_count(c.columns)])).totals[0]
        )

    def observed(self, chunk: Chunk) -> Working:
        """The chunk's response, linear predictors and prior weights."""
        if chunk.products is None:
            zeros = self.backend.xp.zeros(len(chunk.columns[RESPONSE]))
            return observed_in(chunk.columns, zeros, self.backend)
        return observed_in(chunk.columns, chunk.products[..., 0], self.backend)

    def start(self, family: Family, mean: float, level: float) -> tuple[WorkingModel, np.ndarray]:
        """A first working model, centred on `level` in column 0, and the mean of each column."""
        backend = self.backend

        def summands(chunk: Chunk) -> Summands:
            y, offset, prior = self.observed(chunk)
            given = chunk.columns.get(START), chunk.columns.get(COPIES)
            pull, weights, squares = _first_rows(
                family.on(chunk.columns), y, offset, prior, backend, *given, mean, level
            )
            totals = float(squares.sum()), float(weights.sum())
            if plain:
                return Summands([pull], totals)
            return Summands(
                [pull, counted(backend.xp.ones(len(y)), chunk.columns)], totals, weights
            )

        plain = family.is_linear and not any(k in self.matrix.columns for k in (WEIGHTS, COPIES))
        sums = self.matrix.sums(summands, gram=True)
        centre = np.zeros(self.matrix.size)
        centre[0] = level
        working = WorkingModel(centre, sums.gram, sums.vectors[:, 0], *sums.totals)
        totals = sums.gram.narrow_rows[0] if plain else sums.vectors[:, 1]
        return working, totals / self.observation_count

    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> WorkingModel:
        """The working model at `beta`. Pass `gram` where the weights cannot have changed."""
        return self._working_by(
            family, beta, partial(type(family).working, observed=observed), gram
        )

    def cautious_working(self, family: Family, beta: np.ndarray) -> WorkingModel:
        return self._working_by(family, beta, type(family).cautious_working, None)

    def _working_by(
        self, family: Family, beta: np.ndarray, method: Callable[..., Working], gram: Gram | None
    ) -> WorkingModel:
        backend = self.backend

        def summands(chunk: Chunk) -> Summands:
            rows = self._by_blocks(family, chunk, lambda own, *at: method(own, *at[:3], backend))
            deviance, score, weights = (counted(each, chunk.columns) for each in rows)
            totals = float(deviance.sum()), self.matrix.predictors.total(weights)
            return Summands([score], totals, weights)

        sums = self.matrix.sums(summands, beta, gram=gram is None)
        gram = sums.gram if gram is None else gram
        return WorkingModel(beta, gram, sums.vectors[:, 0], *sums.totals)

    def _by_blocks(
        self, family: Family, chunk: Chunk, work: Callable[..., Sequence[Array]]
    ) -> Sequence[Array]:
        """`work(family, y, η, weights, rows)`, on a block of the chunk at a time if that pays."""
        observed, whole = self.observed(chunk), list[Array]()
        count = len(observed[0])
        if not family.is_on_jets or self.backend.name != "cpu" or count <= _BLOCK_ROWS:
            return work(family.on(chunk.columns), *observed, slice(None))
        for first in range(0, count, _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            own = family.on({key: column[rows] for key, column in chunk.columns.items()})
            parts = work(own, *(each[..., rows] for each in observed), rows)
            whole = whole or [np.empty((*part.shape[:-1], count)) for part in parts]
            for out, part in zip(whole, parts, strict=True):
                out[..., rows] = part
        return whole

    def deviance(self, family: Family, beta: np.ndarray) -> float:
        def summands(chunk: Chunk) -> Summands:
            rows = family.on(chunk.columns).deviance(*self.observed(chunk), self.backend)
            return Summands(totals=[float(counted(rows, chunk.columns).sum())])

        return float(self.matrix.sums(summands, beta).totals[0])

    def misfit(self, family: Family, beta: np.ndarray) -> tuple[float, float, float]:
        """The deviance, Pearson's statistic, and the mean of Fletcher's (2012) correction."""
        backend = self.backend

        def summands(chunk: Chunk) -> Summands:
            rows = _misfit_rows(family, *self.observed(chunk), backend)
            return Summands(totals=[float(counted(each, chunk.columns).sum()) for each in rows])

        deviance, pearson, skew = self.matrix.sums(summands, beta).totals
        return deviance, pearson, skew / self.observation_count

    def parameter_slopes(
        self, family: Family, scale: float, beta: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, with its slopes in the family's parameters and the log scale."""

        def summands(chunk: Chunk) -> Summands:
            rows, copies = self.observed(chunk), chunk.columns.get(COPIES)
            parts = family.likelihood_derivatives(*rows, scale, self.backend, copies)
            return Summands(totals=np.concatenate([np.ravel(part) for part in parts]))

        totals = self.matrix.sums(summands, beta).totals
        count = len(family.free_parameters) + (not family.scale_known)
        return totals[0], totals[1 : 1 + count], totals[1 + count :].reshape(count, count)

    def weight_slopes(
        self, family: Family, beta: np.ndarray, point: Point, observed: bool, follows: bool
    ) -> WeightSlopes:
        """At `beta`, with K from the criterion at `point`.

        If λ `follows` the family's unit of weight, a change of that unit is left out.
        """
        backend, parameters = self.backend, family.free_parameters
        shifts = _DIFFERENCE * np.eye(len(parameters))
        shifted = [
            [family.with_parameters(parameters + s * shift) for s in (1, -1)] for shift in shifts
        ]

        def in_same_unit(other: Family, y: Array, eta: Array, prior: Array) -> list[Array]:
            factor = math.exp(follows * (family.log_weight_unit - other.log_weight_unit))
            return [factor * each for each in other.working(y, eta, prior, backend, observed)]

        def tilts(
            quadratic: Array, own: Family, y: Array, eta: Array, prior: Array, rows: slice
        ) -> list[Array]:
            if observed or family.is_canonical:
                return [own.traced_slope(y, eta, prior, quadratic[..., rows], backend)]
            step = _DIFFERENCE * backend.xp.maximum(abs(eta), 1e-100)
            up, down = (own.working(y, eta + s, prior, backend, False)[2] for s in (step, -step))
            slope = quadratic[..., rows] * ((up - down) / (2 * step))
            return [slope.reshape(*eta.shape[:-1], -1, len(y)).sum(-2)]

        def summands(chunk: Chunk) -> Summands:
            (y, eta, prior), own = self.observed(chunk), family.on(chunk.columns)
            quadratic = counted(chunk.quadratic, chunk.columns)
            vectors, totals = [*self._by_blocks(family, chunk, partial(tilts, quadratic))], []
            for pair in shifted:
                above, below = (in_same_unit(other, y, eta, prior) for other in pair)
                vectors.append(counted(above[1] - below[1], chunk.columns) / (2 * _DIFFERENCE))
                totals.append(float((quadratic * (above[2] - below[2])).sum()) / (2 * _DIFFERENCE))
            if family.is_restricted:
                vectors.append(counted(self._restriction(own, chunk), chunk.columns))
            return Summands(vectors, totals)

        if not family.is_restricted:
            sums = self.matrix.sums(summands, beta, self._kernel(point))
            return WeightSlopes(sums.vectors[:, 0], sums.totals, sums.vectors[:, 1:])
        # A scale is corrected for all of the mean's coefficients, whatever the criterion is.
        sums = self.matrix.sums(summands, np.column_stack([beta, point.step]), point.factor.inverse)
        tilt = point.criterion.gamma * sums.vectors[:, 0]
        return WeightSlopes(tilt, sums.totals, sums.vectors[:, 1:-1], sums.vectors[:, -1])

    def _kernel(self, point: Point) -> Symmetric:
        return point.sensitivity()

    def _restriction(self, family: Family, chunk: Chunk) -> Array:
        """The family's, and what the first predictor's coming step will do to the others' scores.

        A leverage answers a change of σ at once, but a residual only after that step. Where
        leverages are high, σ would otherwise swing further out each round.
        """
        backend, (y, eta, prior) = self.backend, self.observed(chunk)
        _, score, weights = family.working(y, eta, prior, backend, True)
        leverages = self.matrix.predictors.weight(chunk.quadratic * weights, 0, 0)
        ahead = eta.copy()
        ahead[0] += chunk.products[0, :, 1]
        change = family.working(y, ahead, prior, backend, True)[1] - score
        change[0] = 0
        return family.restriction(eta, leverages.clip(0, MOST_LEVERAGE), backend) - 2 * change
