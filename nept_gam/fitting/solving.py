"""One fit of effects as they are: constrain the design, choose λ and solve."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, TypeAlias, cast

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design import constraints
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.constraints import Overlap
from nept_gam.design.departures import leanings
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.parted_matrix import model_matrix
from nept_gam.design.passes import Matrix
from nept_gam.design.source import Columns, Source
from nept_gam.design.terms import Design
from nept_gam.design.turning import bundles_of, turned_like
from nept_gam.design.width import WidthRule
from nept_gam.effects.base import PartialResiduals
from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.families.cox import Cox
from nept_gam.fitting.cox.likelihood import PartialLikelihood
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.shaped import inequalities_of
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.progress import Progress
from nept_gam.solvers.system import Solver

_RISK_SET_ROUNDS = 25  # five rounds, in which the risk sets cost five times the factorisation
FLAT = 0.05  # the criterion's curvature in a log λ that is known only to within ±4.5
LEAST_FLAG_LAMBDA = 0.25  # a prior standard deviation of 2 on the log odds or the log mean

Lambdas: TypeAlias = Mapping[tuple[str, int], tuple[float, float]]
"""By term and penalty: its λ, and its mean entry, which tells whether it is still the same."""


class CorrelatedErrors(Protocol):
    """Errors that depend on other rows."""

    @property
    def series_keys(self) -> Container[str]:
        """The factors whose levels have independent errors."""

    def sample(self, columns: Columns, count: int) -> Columns | None:
        """About that many rows, in unbroken stretches; None if they would be most of the rows."""

    def likelihood(
        self,
        matrix: Matrix,
        independent: Point | None,
        designs: Sequence[Design],
        is_held: bool = False,
    ) -> Likelihood:
        """On all the rows or on the sample. A Gaussian mean gives its fit to `independent` ones.

        If `is_held`, the correlation stays as the last fit left it.
        """

    def working_fit(self, problem: PenalisedProblem, design: Design, start: Optimum) -> Optimum:
        """Of a family that is not linear, from its fit to independent rows."""

    def allow_for(
        self, partials: dict[int, list[PartialResiduals]], result: "SolvedDesign", share: float
    ) -> dict[int, list[PartialResiduals]]:
        """Each block's, from that `share` of the rows, with the noise that they have."""


@dataclass(frozen=True)
class Settings:
    family: Family
    method: str
    select: bool
    solver: str
    backend: Backend
    progress: Progress
    errors: CorrelatedErrors | None = None
    telling_share: float = 1.0  # of the rows; the others only copy them
    gamma: float = 1.0
    holds_shapes: bool = True
    is_start: bool = False  # as in `PenalisedProblem`
    copies: int = 1  # of the design, which one factorisation holds
    holds_curves: bool = False  # as in `WidthRule`; `cov_type` acts on the held coefficients

    @property
    def width_rule(self) -> WidthRule:
        keys = None if self.errors is None else self.errors.series_keys
        solver = None if self.method == "gcv" else self.solver
        if self.family.has_risk_sets:  # they tie every group to every other
            return WidthRule(solver, (), _RISK_SET_ROUNDS, self.holds_curves)
        return WidthRule(solver, keys, self.copies**3, self.holds_curves)


@dataclass(frozen=True, eq=False)
class SolvedDesign:
    design: Design  # with its constraints
    overlaps: list[Overlap]
    problem: PenalisedProblem
    optimum: Optimum
    is_correlated_part: bool = False  # of a joint fit, whose weights no pass of its own could give
    class_logits: np.ndarray | None = None  # if classes share the design: a column of β for each

    @property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood

    @cached_property
    def criterion(self) -> float:
        """Minus the log marginal likelihood (or GCV), comparable between bases on the same rows.

        The search for λ leaves out what one design holds constant: the units of the unpenalised
        columns, and the part of the likelihood that only a family's parameters move.
        """
        optimum, point = self.optimum, self.optimum.point
        criterion, family, scale = point.criterion, optimum.family, optimum.scale
        if criterion.method == "gcv":
            return point.value
        flat = np.flatnonzero(~criterion.penalty.penalised & (criterion.method == "reml"))
        volume = np.linalg.slogdet(criterion.working.gram.among(flat, flat))[1]
        ratio = criterion.gamma * (point.log_determinant_ratio - volume)
        ratio, nullity = ratio + criterion.working.log_determinant, criterion.gamma * len(flat)
        if self.likelihood.is_working:
            return self.likelihood.marginal_cost(point, ratio, nullity)
        if len(family.free_parameters):
            loglik = self.likelihood.parameter_slopes(family, scale, optimum.beta)[0]
            squares = point.roughness / scale - 2 * loglik - nullity * np.log(scale)
            return float(marginal_cost(squares, ratio))
        rows = self.problem.telling_share * criterion.row_count
        spare = None if family.scale_known else max(rows - nullity, 1)
        return float(marginal_cost(point.penalised_deviance, ratio, spare))

    def expected_gram(self) -> Gram | None:
        """X'WX with the expected weights, where those are not the optimum's own."""
        family = self.optimum.family
        if family.is_canonical or self.is_correlated_part or self.likelihood.is_working:
            return None
        return self.likelihood.working(family, self.optimum.beta, False).gram

    def failing(self, failure: str | None) -> Self:
        return replace(self, optimum=replace(self.optimum, failure=failure)) if failure else self

    def chosen_lambdas(self, with_flat: bool = False) -> Lambdas:
        """Those that are worth starting another fit from."""
        penalty, point = self.problem.penalty, self.optimum.point
        values = zip(self.optimum.lambdas, _mean_entries(penalty), strict=True)
        # A term that was smoothed flat may not be flat on more rows, or beside better terms.
        flat = np.zeros(len(penalty.free), bool)
        if len(point.rho) and not with_flat:
            flat[penalty.free] = np.diag(point.hessian) < FLAT
        named = zip(_penalty_names(self.design), values, flat, strict=True)
        return {name: value for name, value, is_flat in named if not is_flat}


def matching_lambdas(design: Design, penalty: Penalty, lambdas: Lambdas) -> np.ndarray:
    """For each penalty, its entry in `lambdas` if that was for the same basis, or NaN."""
    if not lambdas:
        return np.full(len(penalty.fixed), np.nan)
    found = [lambdas.get(name, (np.nan, np.nan)) for name in _penalty_names(design)]
    values, means = np.reshape(found, (-1, 2)).T
    return np.where(np.isclose(means, _mean_entries(penalty), atol=0), values, np.nan)


def _penalty_names(design: Design) -> list[tuple[str, int]]:
    return [(term.label, j) for term in design.terms for j in range(len(term.sp))]


def _mean_entries(penalty: Penalty) -> np.ndarray:
    return penalty.diagonals.sum(axis=1) / np.count_nonzero(penalty.diagonals, axis=1).clip(1)


def solve(
    design: Design, source: Source, settings: Settings, rough: bool, earlier: Lambdas
) -> SolvedDesign:
    """From no constraints and no coefficients. A `rough` fit is only a start for another."""
    return _optimised(*posed(design, source, settings, rough, earlier), settings)


def posed(
    design: Design, source: Source, settings: Settings, rough: bool, earlier: Lambdas
) -> tuple[Design, list[Overlap], PenalisedProblem, WorkingModel]:
    """The design with its constraints, what those dropped, its problem, and a first pass."""
    family, mean, level = settings.family, source.mean(RESPONSE, WEIGHTS), 0.0
    if design.has_intercept and family.is_location:
        level = mean - (source.mean(OFFSET) if OFFSET in source.keys else 0.0)
    raw = replace(design, to_raw=ColumnMap.identity(design.to_raw.raw_size))
    likelihood = likelihood_on(raw, source, settings)
    first, means = likelihood.start(family, mean, level)
    design, gram, sizes, overlaps = _constrain(design, likelihood, first, means, settings)
    likelihood.matrix.to_raw = to_raw = design.to_raw
    centre = level * (np.arange(design.size) == 0)
    first = replace(first, centre=centre, gram=gram, score=to_raw.reduce(first.score))
    diagonals, given = design.penalty_diagonals(), np.concatenate([t.sp for t in design.terms])
    # A penalty that has lost all its columns has no λ to choose.
    penalty = Penalty(diagonals, np.where(diagonals.any(axis=1), given, 0))
    weight = first.total_weight / likelihood.observation_count
    penalty = penalty.scaled(design.flag_penalties, *_flag_units(family, weight))
    problem = PenalisedProblem(
        likelihood=likelihood,
        penalty=penalty,
        method=settings.method,
        solver=Solver.of([design], settings.backend, settings.solver == "cg" and not rough),
        information=sizes,
        grouped=[span for t, span in design.spans.items() if design.blocks[t.block].group_keys],
        start=matching_lambdas(design, penalty, earlier),
        fallback=_fallback(design, family, mean),
        least_deviance=rounding(first, family, mean),
        leanings=leanings(design, settings.select),
        is_rough=rough,
        is_start=settings.is_start,
        telling_share=settings.telling_share,
        gamma=settings.gamma,
        bundles=bundles_of(design),
        inequalities=inequalities_of([design]) if settings.holds_shapes else (),
    )
    return design, overlaps, problem, first


def refit(
    last: SolvedDesign,
    source: Source | None,
    settings: Settings,
    rough: bool = False,
    start: tuple[np.ndarray, np.ndarray] | None = None,
) -> SolvedDesign:
    """The same design under another family or on changed rows.

    It starts where `last` ended, or from the coefficients and λ that a joint fit gave as `start`.
    That fit's correlation then stands.
    """
    with settings.progress.stage("fit"):
        likelihood = (
            last.likelihood if source is None else likelihood_on(last.design, source, settings)
        )
        beta = last.optimum.beta if start is None else start[0]
        first = likelihood.working(settings.family, beta, False)
        # λ is relative to the weights, whose overall size may have changed.
        growth = first.total_weight / last.optimum.point.criterion.working.total_weight
        problem = replace(
            last.problem,
            likelihood=likelihood,
            penalty=last.problem.penalty.scaled(last.design.flag_penalties, growth),
            information=last.problem.information * growth,
            start=last.optimum.lambdas * growth if start is None else start[1],
            fallback=beta,
            least_deviance=last.problem.least_deviance * growth,
            is_rough=rough,
        )
        return _optimised(last.design, last.overlaps, problem, first, settings, start is not None)


def likelihood_on(design: Design, source: Source, settings: Settings) -> Likelihood:
    matrix = model_matrix(
        source,
        design.placed_blocks(),
        design.to_raw,
        settings.backend,
        revisited=not settings.family.is_linear,
        on_rows=settings.progress.add_rows,
    )
    if settings.family.has_risk_sets:
        assert isinstance(matrix, ModelMatrix), "risk sets need the rows in memory"
        return PartialLikelihood(matrix, cast(Cox, settings.family))
    return Likelihood(matrix)


def _optimised(
    design: Design,
    overlaps: list[Overlap],
    problem: PenalisedProblem,
    first: WorkingModel,
    settings: Settings,
    is_held: bool = False,
) -> SolvedDesign:
    """With independent errors and then, from there, with any correlated ones."""
    family = settings.family
    optimum = fit_penalised(problem, family, first)
    if settings.errors is not None and not family.is_linear:
        optimum = settings.errors.working_fit(problem, design, optimum)
        problem = replace(problem, likelihood=optimum.likelihood)
    elif settings.errors is not None:
        likelihood = settings.errors.likelihood(
            optimum.likelihood.matrix, optimum.point, [design], is_held
        )
        problem = replace(problem, likelihood=likelihood, start=optimum.lambdas)
        optimum = fit_penalised(problem, family, likelihood.working(family, optimum.beta, True))
    if problem.bundles:
        design = turned_like(design, list(optimum.likelihood.matrix.blocks.values()))
        problem = replace(problem, likelihood=optimum.likelihood)
    return SolvedDesign(design, overlaps, problem, optimum)


def _constrain(
    design: Design,
    likelihood: Likelihood,
    first: WorkingModel,
    means: np.ndarray,
    settings: Settings,
) -> tuple[Design, Gram, np.ndarray, list[Overlap]]:
    """The identifiable design, its cross-product, each column's information, and what it lost."""
    gram = first.row_gram
    design = constraints.centre(design, gram, means)
    sizes, row_count = constraints.information(design.to_raw, gram), likelihood.matrix.row_count
    centred = first.gram.mapped(design.to_raw)
    design, kept, overlaps = constraints.drop_aliased(design, centred, sizes, row_count)
    if not design.size and not settings.family.has_risk_sets:  # a baseline is worth having alone
        raise DataError(
            "Nothing can be estimated: every term is zero in the rows used, and the formula has no "
            "intercept. Add one, or use inputs that vary."
        )
    if settings.select:
        design = constraints.penalise_null_spaces(design)
    return design, first.gram.mapped(design.to_raw) if overlaps else centred, sizes[kept], overlaps


def _flag_units(family: Family, weight: float) -> tuple[float, float]:
    """What a row is worth in a flag's penalty, given the rows' mean `weight`, and the least λ.

    However many they are, the flagged rows may all have a response at the edge of its range. And
    a rare event weighs too little to hold a log odds in.
    """
    if family.scale_known and family.link.is_unitless:
        return max(weight, 1.0), LEAST_FLAG_LAMBDA
    return weight, 0.0 if family.is_location else LEAST_FLAG_LAMBDA * weight


def _fallback(design: Design, family: Family, mean: float) -> np.ndarray:
    """The intercept alone, which is a valid fit under any link."""
    beta = np.zeros(design.size)
    if design.has_intercept and not (family.is_linear or family.has_risk_sets):
        with np.errstate(all="ignore"):
            beta[0] = family.start(np.full(1, mean), np.ones(1), mean, HOST)[0]
    return beta


def rounding(first: WorkingModel, family: Family, mean: float) -> float:
    """A deviance so small that only rounding could cause it."""
    if not family.is_location:
        return 1e-14 * first.deviance + 1e-200
    share = 1e-22 if family.is_linear else 1e-14
    return share * first.deviance + first.total_weight * (1e-14 * mean) ** 2 + 1e-200
