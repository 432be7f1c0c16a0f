"""The partial likelihood, in which each event is set against the rows that were at risk of it."""

from dataclasses import dataclass, field

import numpy as np

from nept_gam.backends.arrays import on_host
from nept_gam.data.keys import OFFSET
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.repeats import counted
from nept_gam.families import Family
from nept_gam.families.cox import Cox
from nept_gam.fitting.cox.periods import Periods
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood, WeightSlopes
from nept_gam.fitting.working import WorkingModel
from nept_gam.numerics.risk_sets import Hazards


@dataclass(frozen=True, eq=False)
class _Profiled(WorkingModel):
    given_baseline: Gram = field(kw_only=True)

    @property
    def row_gram(self) -> Gram:
        return self.given_baseline


class PartialLikelihood(Likelihood):
    """That of Poisson counts, with the baseline hazard at its best for the coefficients."""

    matrix: ModelMatrix

    def __init__(self, matrix: ModelMatrix, family: Cox) -> None:
        super().__init__(matrix)
        self.family, self.sets = family, family.risk_sets(matrix.columns)
        self._offset = on_host(matrix.columns.get(OFFSET, 0.0))

    def hazards(self, beta: np.ndarray) -> Hazards:
        values = self.matrix.evaluate(beta)[0] if beta.any() else np.zeros(self.matrix.row_count)
        with np.errstate(all="ignore"):
            return self.sets.hazards(values + self._offset)

    def start(self, family: Family, mean: float, level: float) -> tuple[WorkingModel, np.ndarray]:
        beta = np.zeros(self.matrix.size)
        working, totals = self.working_at(beta, self.hazards(beta), True)
        return working, totals[:, 0] / self.observation_count

    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> WorkingModel:
        return self.working_at(beta, self.hazards(beta))[0]

    def deviance(self, family: Family, beta: np.ndarray) -> float:
        return self._deviance(self.hazards(beta))

    def settled(self, family: Family, beta: np.ndarray) -> Family:
        return self.family.with_hazards(self.hazards(beta))

    def is_at_limit(self, beta: np.ndarray) -> bool:
        return self.hazards(beta).is_at_limit

    @np.errstate(all="ignore")  # an invalid step is told by its deviance
    def working_at(
        self, beta: np.ndarray, hazards: Hazards, with_totals: bool = False
    ) -> tuple[WorkingModel, np.ndarray]:
        """The working model and, if asked, a column with the total of each column of X."""
        backend, expected = self.backend, hazards.expected

        def summands(chunk: Chunk) -> Summands:
            weights = backend.to_device(expected[chunk.rows])
            vectors = [backend.to_device(hazards.events[chunk.rows]) - weights]
            if with_totals:
                vectors.append(counted(backend.xp.ones(len(weights)), chunk.columns))
            return Summands(vectors, (), weights)

        sums = self.matrix.sums(summands, gram=True)
        gram = sums.gram.less(each.roots() for each in Periods(self.matrix, hazards).batches())
        figures = sums.vectors[:, 0], self._deviance(hazards), float(expected.sum())
        if with_totals:
            return _Profiled(beta, gram, *figures, given_baseline=sums.gram), sums.vectors[:, 1:]
        return WorkingModel(beta, gram, *figures), sums.vectors[:, 1:]

    def weight_slopes(
        self, family: Family, beta: np.ndarray, point: Point, observed: bool, follows: bool
    ) -> WeightSlopes:
        kernel = point.sensitivity()
        values, quadratic = self.matrix.evaluate(beta, kernel)
        hazards = self.sets.hazards(values + self._offset)
        slopes = hazards.expected * quadratic
        for batch in Periods(self.matrix, hazards).batches():
            slopes[batch.rows] += batch.tilts(kernel, quadratic[batch.rows])
        tilt = self.matrix.transposed_times(slopes[:, None])[:, 0]
        return WeightSlopes(tilt, np.empty(0), np.empty((len(beta), 0)))

    def _deviance(self, hazards: Hazards) -> float:
        return 2 * (self.sets.saturated_loglik - hazards.loglik)
