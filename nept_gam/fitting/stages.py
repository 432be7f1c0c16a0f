"""Fits that build on each other: one's values become columns of the next one's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends import Backend
from nept_gam.data.keys import RESPONSE, WEIGHTS
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.direct_links import with_direct_links
from nept_gam.design.matrix import ModelMatrix, Symmetric
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.families import Family
from nept_gam.fitting.estimation import estimate
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.solving import Settings, SolvedDesign


@dataclass(frozen=True, eq=False)
class Stage:
    result: SolvedDesign
    rows: TrainingRows  # with the response and the weights of this fit
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Terms:
    """The learned right side of a formula."""

    parametric: Parametric
    requests: Sequence[Request]

    def fit(self, rows: TrainingRows, family: Family, settings: Settings) -> SolvedDesign:
        requests = self.requests
        if not settings.select:
            requests = with_direct_links(self.parametric, requests, rows, RESPONSE, WEIGHTS)
        return estimate(self.parametric, requests, rows, replace(settings, family=family))


@dataclass(frozen=True, eq=False)
class Linear:
    """A fit's linear predictor, without the offset. It holds no rows, so passes can carry it."""

    blocks: Mapping[int, Block]
    to_raw: ColumnMap
    beta: np.ndarray
    inverse: Symmetric | None
    backend: Backend

    @classmethod
    def of(cls, result: SolvedDesign, variances: bool = False) -> "Linear":
        design, fit = result.design, result.optimum
        inverse = fit.point.factor.inverse if variances else None
        backend = result.likelihood.backend
        return cls(design.placed_blocks(), design.to_raw, fit.beta, inverse, backend)

    def __call__(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Its values and, if they were asked for, their variances at a scale of 1."""
        count, paired = len(columns[RESPONSE]), self.inverse is not None
        matrix = ModelMatrix(self.blocks, self.to_raw, columns, count, self.backend, paired=paired)
        return matrix.evaluate(self.beta, self.inverse)


def resume(
    last: SolvedDesign, family: Family, rows: TrainingRows | None, settings: Settings, rough: bool
) -> SolvedDesign:
    """The same design under another family or on changed rows, starting where `last` ended."""
    design, likelihood, fit = last.design, last.likelihood, last.optimum
    with settings.progress.stage("fit"):
        if rows is not None:
            blocks, on_rows = design.placed_blocks(), settings.progress.add_rows
            revisited = not family.is_linear
            matrix = rows.source.matrix(
                blocks, design.to_raw, settings.backend, revisited=revisited, on_rows=on_rows
            )
            likelihood = Likelihood(matrix)
        first = likelihood.working(family, fit.beta, False)
        # λ is relative to the weights, whose overall size may have changed.
        growth = first.total_weight / fit.point.criterion.working.total_weight
        problem = replace(
            last.problem,
            likelihood=likelihood,
            information=last.problem.information * growth,
            start=last.problem.penalty.lambdas(fit.point.rho) * growth,
            fallback=fit.beta,
            least_deviance=last.problem.least_deviance * growth,
            is_rough=rough,
        )
        fit = fit_penalised(problem, family, first)
    return replace(last, optimum=fit, likelihood=likelihood, problem=problem)
