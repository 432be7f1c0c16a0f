"""From learned effects to a fit: constrain, solve, let effects adapt, and check any shortcut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.design import constraints
from nept_gam.design.assembly import assemble
from nept_gam.design.constraints import Overlap
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.mixing import Mixing
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request, TrainingRows
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.terms import Design
from nept_gam.effects.base import Evidence
from nept_gam.effects.basis_search import CLEAR_GAIN
from nept_gam.errors import DataError
from nept_gam.families import Family
from nept_gam.families.continuous import RealFamily
from nept_gam.fitting.evidence import Residuals
from nept_gam.fitting.likelihood import OFFSET, RESPONSE, WEIGHTS, Likelihood
from nept_gam.fitting.pirls import Fit, Problem, fit_penalised
from nept_gam.fitting.progress import Progress
from nept_gam.fitting.working import Penalty, WorkingModel

_PILOT_ROWS = 20_000
_PILOT_ROWS_A_GROUP = 200
_MOST_REFINEMENTS = 2
_WORTH_ANOTHER_ROUND = 0.8
_CHECKED_ROWS = 400
_SHORTCUT_ERROR = 0.004  # in standard errors; under half of the promise, since rows are sampled


class CorrelatedErrors(Protocol):
    """Errors that depend on other rows, so that a fit needs neighbouring rows and dense sums."""

    def pilot_rows(self, count: int) -> Columns | None:
        """About that many, in unbroken stretches; None if a pilot may as well take all the rows."""

    def refit(self, design: Design, problem: Problem, plain: Fit) -> Fit:
        """From the fit with independent errors of the same problem, on all rows or the pilot's."""

    def allow_for(
        self, evidence: dict[int, list[Evidence]], design: Design, fit: Fit, share: float
    ) -> dict[int, list[Evidence]]:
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
class Estimate:
    design: Design
    fit: Fit
    likelihood: Likelihood
    overlaps: list[Overlap]
    problem: Problem


def wide_solver(solver: str, method: str, errors: CorrelatedErrors | None) -> str | None:
    """`solver`, or None for a fit that needs every term held densely."""
    return None if method == "gcv" or errors else solver


def estimate(
    parametric: Parametric, requests: Sequence[Request], rows: TrainingRows, settings: Settings
) -> Estimate:
    last: Estimate | None = None

    def solve(requests: Sequence[Request], source: Source, rough: bool) -> Estimate:
        nonlocal last
        with settings.progress.stage("pilot" if rough else "fit"):
            solver = wide_solver(settings.solver, settings.method, settings.errors)
            solver = "auto" if rough and solver == "cg" else solver
            design = assemble(parametric, requests, rows.variables, rows.count, solver)
            earlier, last = {} if last is None else _lambdas(last), None
            last = _solve(design, source, settings, rough, earlier)
        return last

    result = None
    if any(request.effect.adapts for request in requests):
        requests, result = _adapt(requests, rows, settings, solve)
    if result is None and (lighter := _for_pilot(requests)) is not requests:
        solve(lighter, _pilot_source(rows, settings), True)  # for its λ
    while True:
        result = result or solve(requests, rows.source, False)
        with settings.progress.stage("fit"):
            exact = _without_visible_shortcuts(requests, result, rows)
        if exact is None:
            return result
        requests, result = exact, None


def _pilot_source(rows: TrainingRows, settings: Settings) -> Source:
    if settings.errors is None:
        return InMemory(rows.sample(_PILOT_ROWS))
    stretches = settings.errors.pilot_rows(_PILOT_ROWS)
    return rows.source if stretches is None else InMemory(stretches)


def _for_pilot(requests: Sequence[Request]) -> Sequence[Request]:
    lighter = [replace(request, effect=request.effect.for_pilot()) for request in requests]
    is_same = all(a.effect is b.effect for a, b in zip(lighter, requests, strict=True))
    return requests if is_same else lighter


def _unwarped(requests: Sequence[Request]) -> Sequence[Request]:
    """Warped terms on related inputs make up for each other, so none gains by changing alone."""
    plain = [replace(each, effect=each.effect.unwarped(each.inputs)) for each in requests]
    changed = sum(a.effect is not b.effect for a, b in zip(plain, requests, strict=True))
    return plain if changed > 1 else requests


def _advantage(first: Estimate, second: Estimate) -> float:
    """Half of the AIC that `first` saves, at its own family parameters."""
    family, point = first.fit.family, first.fit.point
    own, other = (
        each.likelihood.deviance(family, each.fit.beta) + point.criterion.floor
        for each in (first, second)
    )
    saved = other - own if family.scale_known else point.criterion.row_count * np.log(other / own)
    return float(saved / 2 + second.fit.point.edf - point.edf)


def _adapt(
    requests: Sequence[Request],
    rows: TrainingRows,
    settings: Settings,
    solve: Callable[[Sequence[Request], Source, bool], Estimate],
) -> tuple[Sequence[Request], Estimate | None]:
    """The refined effects and, if the last pilot is already their final fit, that too."""
    # With many groups a sample costs nearly as much as all the rows, and cannot estimate them.
    groups = [len(r.inputs[j].levels or ()) for r in requests for j in r.effect.group_inputs]
    enough = max(_PILOT_ROWS, _PILOT_ROWS_A_GROUP * max(groups, default=0))
    source = rows.source if rows.count <= enough else _pilot_source(rows, settings)
    sample, is_whole = rows.sample(_PILOT_ROWS), source is rows.source
    misfit = np.inf
    for round_ in range(_MOST_REFINEMENTS):
        lighter = _for_pilot(requests)
        is_final = is_whole and lighter is requests and (settings.family.is_linear or round_ > 0)
        pilot = solve(lighter, source, not is_final)
        if round_ == 0 and (plain := _unwarped(requests)) is not requests:
            rival = solve(_for_pilot(plain), source, not is_final)
            if _advantage(pilot, rival) < CLEAR_GAIN:
                requests, pilot = plain, rival
            del rival
        misfit, before = pilot.fit.point.deviance, misfit
        # Another round helps only if the last one has left much less noise in the residuals.
        refined = requests
        if misfit < _WORTH_ANOTHER_ROUND * before:
            with settings.progress.stage("adapt"):
                refined = _refine(requests, pilot, rows.source, sample, settings)
        if all(old.effect is new.effect for old, new in zip(requests, refined, strict=True)):
            return requests, pilot if is_final else None
        requests = refined
        del pilot
        if len(requests) == 1:
            break  # no other term's residuals have improved
    return requests, None


def _refine(
    requests: Sequence[Request], pilot: Estimate, whole: Source, sample: Columns, settings: Settings
) -> list[Request]:
    residuals, count = Residuals(pilot.design, pilot.fit, settings.backend), whole.count
    merged = []
    if residuals.is_cheap or count <= _PILOT_ROWS:
        enough = np.inf if count > _PILOT_ROWS else count / 2
        merged = [block for block in residuals.adaptive if residuals.cell_count(block) < enough]
    evidence = residuals.by_cells(whole, merged) if merged else {}
    rest = [block for block in residuals.adaptive if block not in merged]
    sampled = residuals.by_rows(sample, rest) if rest else {}
    if errors := settings.errors:
        evidence = errors.allow_for(evidence, pilot.design, pilot.fit, 1.0)
        sampled = errors.allow_for(sampled, pilot.design, pilot.fit, min(_PILOT_ROWS / count, 1))
    evidence |= sampled
    return [
        replace(request, effect=request.effect.refine(request.inputs, evidence[block]))
        if evidence.get(block)
        else request
        for request, block in zip(requests, _blocks(pilot.design), strict=True)
    ]


def _lambdas(result: Estimate) -> dict[tuple[str, int], tuple[float, float]]:
    """For each penalty, its λ and the mean entry, which tells whether it is still the same."""
    penalty, design = result.fit.point.criterion.penalty, result.design
    names = [(term.label, j) for term in design.terms for j in range(len(term.sp))]
    values = zip(
        penalty.lambdas(result.fit.point.rho), _mean_entries(penalty.diagonals), strict=True
    )
    flat = np.zeros(len(names), bool)
    if len(result.fit.point.rho):
        flat[penalty.free] = np.diag(result.fit.point.slopes.hessian) < 0.05
    # A term that a pilot smoothed flat may not be flat on more rows.
    return {name: value for name, value, skip in zip(names, values, flat, strict=True) if not skip}


def _mean_entries(diagonals: np.ndarray) -> np.ndarray:
    return diagonals.sum(axis=1) / np.count_nonzero(diagonals, axis=1).clip(1)


def _blocks(design: Design) -> list[int]:
    """The block of each request."""
    return sorted({term.block for term in design.smooths})


def _solve(
    design: Design,
    source: Source,
    settings: Settings,
    rough: bool,
    earlier: Mapping[tuple[str, int], tuple[float, float]],
) -> Estimate:
    family, mean = settings.family, source.mean(RESPONSE, WEIGHTS)
    level = 0.0
    if design.has_intercept and _is_location(family):
        level = mean - (source.mean(OFFSET) if OFFSET in source.keys else 0.0)
    raw = Mixing.identity(design.mixing.raw_size)
    revisited, on_rows = not family.is_linear, settings.progress.add_rows
    blocks = design.placed_blocks()
    matrix = source.matrix(blocks, raw, settings.backend, revisited=revisited, on_rows=on_rows)
    likelihood = Likelihood(matrix)
    first, means = likelihood.start(family, mean, level)
    design, sizes, overlaps = _constrain(design, likelihood, first.gram, means, settings)
    matrix.mixing = mixing = design.mixing
    centre = np.zeros(design.size)
    centre[0] = level
    gram, score = first.gram.mixed(mixing), mixing.reduce(first.score)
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
        solver="direct" if rough else settings.solver,
        blocks=[span for term, span in design.spans.items() if term.count],
        information=sizes,
        sketched=[
            slice(span.start - gram.narrow_size, span.stop - gram.narrow_size)
            for term, span in design.spans.items()
            if design.is_wide(term) and not design.effect(term).group_inputs
        ],
        grouped=[span for t, span in design.spans.items() if design.blocks[t.block].group_keys],
        start=np.where(np.isclose(means_then, _mean_entries(diagonals), atol=0), start, np.nan),
        fallback=_fallback(design, family, mean),
        least_deviance=_rounding(first, family, mean),
        tolerance=1e3 if rough else 1.0,
    )
    fit = fit_penalised(problem, family, first)
    if settings.errors:
        fit = settings.errors.refit(design, problem, fit)
    return Estimate(design, fit, likelihood, overlaps, problem)


def _constrain(
    design: Design,
    likelihood: Likelihood,
    gram: Gram,
    means: np.ndarray,
    settings: Settings,
) -> tuple[Design, np.ndarray, list[Overlap]]:
    design = constraints.centre(design, gram, means)
    sizes, row_count = constraints.information(design.mixing, gram), likelihood.matrix.row_count
    centred = gram.mixed(design.mixing)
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
    return isinstance(family, RealFamily) and family.link.name == "identity"


def _rounding(first: WorkingModel, family: Family, mean: float) -> float:
    """A deviance so small that only rounding could cause it."""
    if not _is_location(family):
        return 1e-14 * first.deviance
    share = 1e-22 if family.is_linear else 1e-14
    return share * first.deviance + first.total_weight * (1e-14 * mean) ** 2 + 1e-200


def _without_visible_shortcuts(
    requests: Sequence[Request], result: Estimate, rows: TrainingRows
) -> list[Request] | None:
    """The requests, made more exact where a shortcut's error shows; None if none does."""
    design, fit = result.design, result.fit
    exact = [request.effect.without_shortcut() for request in requests]
    if all(effect is None for effect in exact):
        return None
    sample = rows.sample(_CHECKED_ROWS)
    count = len(sample[RESPONSE])
    matrix = ModelMatrix(design.placed_blocks(), design.mixing, sample, count, HOST)
    _, variances = matrix.evaluate(fit.beta, fit.scale * fit.point.factor.inverse)
    spread = float(np.std(sample[RESPONSE])) if fit.family.is_linear else 1.0
    allowed = _SHORTCUT_ERROR * np.maximum(np.sqrt(np.maximum(variances, 0)), 1e-4 * spread)
    raw, changed = design.mixing.lift(fit.beta), list(requests)
    for j, (position, effect) in enumerate(zip(_blocks(design), exact, strict=True)):
        block, first = design.blocks[position], design.raw_starts[position]
        if effect is None:
            continue
        theta = raw[first : first + block.count]
        error = block.dense(sample, count, HOST) @ theta - block.exact(sample) @ theta
        if (np.abs(error) > allowed).any():
            changed[j] = replace(requests[j], effect=effect)
    return None if all(a is b for a, b in zip(changed, requests, strict=True)) else changed
