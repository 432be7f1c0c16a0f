"""From learned effects to a fit: constrain, solve, let effects adapt, and check any shortcut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.design import constraints
from nept_gam.design.constraints import Overlap
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.mixing import Mixing
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request, TrainingRows
from nept_gam.design.terms import Design, assemble
from nept_gam.families import Family
from nept_gam.fitting.evidence import Residuals
from nept_gam.fitting.likelihood import OFFSET, RESPONSE, WEIGHTS, Likelihood
from nept_gam.fitting.pirls import Fit, Problem, fit_penalised
from nept_gam.fitting.progress import Progress
from nept_gam.fitting.working import Penalty, WorkingModel

_PILOT_ROWS = 20_000
_MOST_REFINEMENTS = 2
_CHECKED_ROWS = 400
_SHORTCUT_ERROR = 0.003  # in standard errors; a third of the promise, since rows are sampled


@dataclass(frozen=True)
class Settings:
    family: Family
    method: str
    select: bool
    solver: str
    backend: Backend
    progress: Progress


@dataclass(frozen=True, eq=False)
class Estimate:
    design: Design
    fit: Fit
    likelihood: Likelihood
    overlaps: list[Overlap]


def estimate(
    parametric: Parametric, requests: Sequence[Request], rows: TrainingRows, settings: Settings
) -> Estimate:
    def solve(
        requests: Sequence[Request], columns: Mapping[str, np.ndarray], rough: bool
    ) -> Estimate:
        with settings.progress.stage("pilot" if rough else "fit"):
            return _solve(assemble(parametric, requests, rows.variables), columns, settings, rough)

    result = None
    if any(request.effect.adapts for request in requests):
        requests, result = _adapt(requests, rows, settings, solve)
    while True:
        result = result or solve(requests, rows.columns, False)
        with settings.progress.stage("fit"):
            exact = _without_visible_shortcuts(requests, result, rows)
        if exact is None:
            return result
        requests, result = exact, None


def _adapt(
    requests: Sequence[Request],
    rows: TrainingRows,
    settings: Settings,
    solve: Callable[[Sequence[Request], Mapping[str, np.ndarray], bool], Estimate],
) -> tuple[Sequence[Request], Estimate | None]:
    """The refined effects and, if the last pilot is already their final fit, that too."""
    sample, is_whole = rows.sample(_PILOT_ROWS), rows.count <= _PILOT_ROWS
    is_final = is_whole and settings.family.is_linear
    for _ in range(_MOST_REFINEMENTS):
        pilot = solve(requests, rows.columns if is_whole else sample, not is_final)
        with settings.progress.stage("adapt"):
            residuals = Residuals(pilot.design, pilot.fit, settings.backend)
            merges = residuals.is_cheap and not is_whole
            merged = [
                block for block in residuals.adaptive if merges and residuals.has_cells(block)
            ]
            evidence = residuals.by_cells(rows.columns, merged) if merged else {}
            if rest := [block for block in residuals.adaptive if block not in merged]:
                evidence |= residuals.by_rows(sample, rest)
            refined = []
            for request, block in zip(requests, _blocks(pilot.design), strict=True):
                effect = request.effect
                if evidence.get(block):
                    effect = effect.refine(request.inputs, evidence[block])
                refined.append(replace(request, effect=effect))
        changed = [old.effect is not new.effect for old, new in zip(requests, refined, strict=True)]
        if not any(changed):
            return requests, pilot if is_final else None
        requests = refined
        if len(requests) == 1:
            break  # no other term's residuals have improved
    return requests, None


def _blocks(design: Design) -> list[int]:
    """The block of each request."""
    return list(dict.fromkeys(term.block for term in design.smooths))


def _solve(
    design: Design, columns: Mapping[str, np.ndarray], settings: Settings, rough: bool
) -> Estimate:
    y, weights = columns[RESPONSE], columns.get(WEIGHTS)
    family, mean = settings.family, float(np.average(y, weights=weights))
    level = 0.0
    if design.has_intercept and family.is_linear:
        level = mean - (float(np.mean(columns[OFFSET])) if OFFSET in columns else 0.0)
    raw = Mixing.identity(design.mixing.raw_size)
    revisited, on_rows = not family.is_linear, settings.progress.add_rows
    blocks = design.placed_blocks()
    matrix = ModelMatrix(
        blocks, raw, columns, len(y), settings.backend, revisited=revisited, on_rows=on_rows
    )
    likelihood = Likelihood(matrix)
    first, means = likelihood.start(family, mean, level)
    design, sizes, overlaps = _constrain(design, likelihood, first.gram, means, settings)
    matrix.mixing = mixing = design.mixing
    centre = np.zeros(design.size)
    centre[0] = level
    gram, score = mixing.reduce_both(first.gram), mixing.reduce(first.score)
    first = WorkingModel(centre, gram, score, first.deviance, first.total_weight)
    diagonals = design.penalty_diagonals()
    given = np.concatenate([term.sp for term in design.terms])
    problem = Problem(
        likelihood=likelihood,
        # A penalty that has lost all its columns has no λ to choose.
        penalty=Penalty(diagonals, np.where(diagonals.any(axis=1), given, 0)),
        method=settings.method,
        solver="direct" if rough else settings.solver,
        blocks=[span for term, span in design.spans.items() if term.count],
        information=sizes,
        fallback=_fallback(design, family, mean),
        least_deviance=_rounding(first, family, mean),
        tolerance=1e3 if rough else 1.0,
    )
    return Estimate(design, fit_penalised(problem, family, first), likelihood, overlaps)


def _constrain(
    design: Design, likelihood: Likelihood, gram: np.ndarray, means: np.ndarray, settings: Settings
) -> tuple[Design, np.ndarray, list[Overlap]]:
    design = constraints.centre(design, gram, means)
    sizes = constraints.information(design.mixing, gram)
    if any(constraints.main_effects(design, term) for term in design.smooths):
        prior_gram = gram if settings.family.is_linear else likelihood.prior_gram()
        design = constraints.orthogonalise(design, prior_gram)
    centred, row_count = design.mixing.reduce_both(gram), likelihood.matrix.row_count
    design, kept, overlaps = constraints.drop_aliased(design, centred, sizes, row_count)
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


def _rounding(first: WorkingModel, family: Family, mean: float) -> float:
    """A deviance so small that only rounding could cause it."""
    if not family.is_linear:
        return 1e-14 * first.deviance
    return 1e-22 * first.deviance + first.total_weight * (1e-15 * mean) ** 2 + 1e-200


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
