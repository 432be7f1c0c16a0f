"""One fit of effects as they are: constrain the design, choose λ and solve."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design import constraints
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.constraints import Overlap
from nept_gam.design.departures import leanings
from nept_gam.design.gram import Gram
from nept_gam.design.source import Columns, Source
from nept_gam.design.terms import Design
from nept_gam.effects.base import PartialResiduals
from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum, Problem
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.progress import Progress
from nept_gam.solvers.system import Solver

Lambdas: TypeAlias = Mapping[tuple[str, int], tuple[float, float]]
"""By term and penalty: its λ, and its mean entry, which tells whether it is still the same."""


class CorrelatedErrors(Protocol):
    """Errors that depend on other rows, so that a fit needs neighbouring rows and dense sums."""

    def pilot_rows(self, count: int) -> Columns | None:
        """About that many, in unbroken stretches; None if a pilot may as well take all the rows."""

    def refit(self, design: Design, problem: Problem, plain: Optimum) -> Optimum:
        """From the fit with independent errors of the same problem, on all rows or the pilot's."""

    def allow_for(
        self,
        evidence: dict[int, list[PartialResiduals]],
        design: Design,
        fit: Optimum,
        share: float,
    ) -> dict[int, list[PartialResiduals]]:
        """Each block's evidence, from that `share` of the rows, with the noise that it has."""


@dataclass(frozen=True)
class Settings:
    family: Family
    method: str
    select: bool
    solver: str
    backend: Backend
    progress: Progress
    errors: CorrelatedErrors | None = None


@dataclass(frozen=True, eq=False)
class SolvedDesign:
    design: Design
    optimum: Optimum
    likelihood: Likelihood
    overlaps: list[Overlap]
    problem: Problem

    @cached_property
    def criterion(self) -> float:
        """Minus the log marginal likelihood (or GCV), comparable between bases on the same rows.

        The search for λ leaves out what one design holds constant. That is the units of the
        unpenalised columns, the part of the likelihood that only a family's parameters move, and
        the determinant of correlated errors.
        """
        fit, point = self.optimum, self.optimum.point
        criterion, family = point.criterion, fit.family
        correlation = getattr(fit, "log_determinant", 0.0) / 2
        if criterion.method == "gcv":
            return point.value + correlation
        flat = np.flatnonzero(~criterion.penalty.penalised & (criterion.method == "reml"))
        volume = np.linalg.slogdet(criterion.working.gram.among(flat, flat))[1]
        if len(family.free_parameters):
            loglik = self.likelihood.parameter_slopes(family, fit.scale, fit.beta)[0]
            misfit = point.roughness / fit.scale - 2 * loglik - len(flat) * np.log(fit.scale)
        elif family.scale_known:
            misfit = point.penalised_deviance
        else:
            spare = max(criterion.row_count - len(flat), 1)
            misfit = spare * (1 + np.log(point.penalised_deviance / spare))
        return float(misfit + point.log_determinant_ratio - volume) / 2 + correlation


def wide_solver(solver: str, method: str, errors: CorrelatedErrors | None) -> str | None:
    """`solver`, or None for a fit that needs every term held densely."""
    return None if method == "gcv" or errors else solver


def chosen_lambdas(result: SolvedDesign) -> Lambdas:
    """Those that are worth starting another fit from."""
    penalty, design = result.optimum.point.criterion.penalty, result.design
    names = [(term.label, j) for term in design.terms for j in range(len(term.sp))]
    values = zip(
        penalty.lambdas(result.optimum.point.rho), mean_entries(penalty.diagonals), strict=True
    )
    flat = np.zeros(len(names), bool)
    if len(result.optimum.point.rho):
        flat[penalty.free] = np.diag(result.optimum.point.hessian) < 0.05
    # A term that was smoothed flat may not be flat on more rows, or beside better terms.
    return {name: value for name, value, skip in zip(names, values, flat, strict=True) if not skip}


def mean_entries(diagonals: np.ndarray) -> np.ndarray:
    return diagonals.sum(axis=1) / np.count_nonzero(diagonals, axis=1).clip(1)


def solve(
    design: Design, source: Source, settings: Settings, rough: bool, earlier: Lambdas
) -> SolvedDesign:
    """A `rough` fit stops early, and is only a start for another."""
    family, mean = settings.family, source.mean(RESPONSE, WEIGHTS)
    level = 0.0
    if design.has_intercept and _is_location(family):
        level = mean - (source.mean(OFFSET) if OFFSET in source.keys else 0.0)
    raw = ColumnMap.identity(design.to_raw.raw_size)
    revisited, on_rows = not family.is_linear, settings.progress.add_rows
    blocks = design.placed_blocks()
    matrix = source.matrix(blocks, raw, settings.backend, revisited=revisited, on_rows=on_rows)
    likelihood = Likelihood(matrix)
    first, means = likelihood.start(family, mean, level)
    design, sizes, overlaps = _constrain(design, likelihood, first.gram, means, settings)
    matrix.to_raw = to_raw = design.to_raw
    centre = np.zeros(design.size)
    centre[0] = level
    gram, score = first.gram.mapped(to_raw), to_raw.reduce(first.score)
    first = WorkingModel(centre, gram, score, first.deviance, first.total_weight)
    diagonals = design.penalty_diagonals()
    given = np.concatenate([term.sp for term in design.terms])
    names = [(term.label, j) for term in design.terms for j in range(len(term.sp))]
    start, means_then = np.reshape(
        [earlier.get(name, (np.nan, np.nan)) for name in names], (-1, 2)
    ).T
    problem = Problem(
        likelihood=likelihood,
        # A penalty that has lost all its columns has no λ to choose.
        penalty=Penalty(diagonals, np.where(diagonals.any(axis=1), given, 0)),
        method=settings.method,
        solver=Solver.of([design], settings.backend, settings.solver == "cg" and not rough),
        information=sizes,
        grouped=[
            np.r_[span] for t, span in design.spans.items() if design.blocks[t.block].group_keys
        ],
        start=np.where(np.isclose(means_then, mean_entries(diagonals), atol=0), start, np.nan),
        fallback=_fallback(design, family, mean),
        least_deviance=_rounding(first, family, mean),
        leanings=leanings(design, settings.select),
        is_rough=rough,
    )
    fit = fit_penalised(problem, family, first)
    if settings.errors:
        fit = settings.errors.refit(design, problem, fit)
    return SolvedDesign(design, fit, likelihood, overlaps, problem)


def _constrain(
    design: Design,
    likelihood: Likelihood,
    gram: Gram,
    means: np.ndarray,
    settings: Settings,
) -> tuple[Design, np.ndarray, list[Overlap]]:
    design = constraints.centre(design, gram, means)
    sizes, row_count = constraints.information(design.to_raw, gram), likelihood.matrix.row_count
    centred = gram.mapped(design.to_raw)
    design, kept, overlaps = constraints.drop_aliased(design, centred, sizes, row_count)
    if not design.size:
        raise DataError(
            "Nothing can be estimated: every term is zero in the rows used, and the formula has no "
            "intercept. Add one, or use inputs that vary."
        )
    if settings.select:
        design = constraints.penalise_null_spaces(design)
    return design, sizes[kept], overlaps


def _fallback(design: Design, family: Family, mean: float) -> np.ndarray:
    """The intercept alone, which is a valid fit under any link."""
    beta = np.zeros(design.size)
    if design.has_intercept and not family.is_linear:
        with np.errstate(all="ignore"):
            beta[0] = family.start(np.full(1, mean), np.ones(1), mean, HOST)[0]
    return beta


def _is_location(family: Family) -> bool:
    """Whether a constant added to the response moves only the intercept."""
    return family.is_location


def _rounding(first: WorkingModel, family: Family, mean: float) -> float:
    """A deviance so small that only rounding could cause it."""
    if not _is_location(family):
        return 1e-14 * first.deviance
    share = 1e-22 if family.is_linear else 1e-14
    return share * first.deviance + first.total_weight * (1e-14 * mean) ** 2 + 1e-200
