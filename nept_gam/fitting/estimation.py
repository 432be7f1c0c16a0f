"""From learned effects to a fit: let them adapt, solve, and check any shortcut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import RESPONSE, WEIGHTS
from nept_gam.design.assembly import assemble
from nept_gam.design.covariates import beside_covariates
from nept_gam.design.direct_links import with_direct_links
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.missing import with_flag_terms
from nept_gam.design.naming import check_names
from nept_gam.design.parametric import Parametric
from nept_gam.design.repeats import telling_share
from nept_gam.design.requests import Request, learn_requests
from nept_gam.design.shapes import check_shapes
from nept_gam.design.source import InMemory, Source
from nept_gam.design.training import TrainingRows
from nept_gam.design.turning import turned_like
from nept_gam.effects.roles import Growing, adapting, grouping, tabulating
from nept_gam.errors import FormulaError
from nept_gam.fitting.adaptation import Adaptation, searches_on_sample, with_effects
from nept_gam.fitting.lone_rows import LoneRows
from nept_gam.fitting.reweighing import reweighed
from nept_gam.fitting.solving import Settings, SolvedDesign, solve
from nept_gam.formula import Formula

_START_ROWS = 20_000  # enough to place each λ within a step or two of its last value
_START_ROWS_A_GROUP = 200  # with many groups, fewer cannot estimate them and cost as much
# A sample is worth a fit of its own if the table is this many times as long.
_LEAST_SAVING, _LEAST_SAVING_OF_ONE_PASS = 2, 12
_MOST_REWEIGHINGS = 8  # it takes one to three, unless the other terms' λ keep answering
_CHECKED_ROWS = 400  # a shortcut's error is smooth, so a few rows show it
_SHORTCUT_ERROR = 0.004  # in standard errors; under half of the promise, since rows are sampled


@dataclass(frozen=True, eq=False)
class Terms:
    """The learned right side of a formula."""

    formula: Formula
    parametric: Parametric
    requests: Sequence[Request]

    @classmethod
    def learn(cls, formula: Formula, rows: TrainingRows, has_baseline: bool = False) -> Self:
        """A baseline hazard takes the place of the intercept."""
        formula = with_flag_terms(formula, rows.variables)
        requests = learn_requests(formula.effects, rows)
        has_baseline &= bool(formula.parametric or requests)  # a design needs one term, if aliased
        terms = Parametric.learn(
            formula.parametric,
            formula.intercept,
            rows.variables,
            rows.columns,
            rows.count,
            has_baseline,
            formula.titles,
        )
        check_names(formula, terms, requests)
        check_shapes(terms, requests, rows.variables)
        return cls(formula, terms, requests)

    @property
    def adapts(self) -> bool:
        return any(adapting(request.effect).adapts for request in self.requests)


@dataclass(frozen=True, eq=False)
class FormulaFit:
    """The fit of one formula, as it is reported."""

    result: SolvedDesign
    rows: TrainingRows  # with the response and the weights of this fit
    notes: tuple[str, ...] = ()
    intercept_error: float = 0.0  # what it has besides its own standard error


def estimate(
    terms: Terms,
    rows: TrainingRows,
    settings: Settings,
    solver: Callable[..., SolvedDesign] = solve,
) -> SolvedDesign:
    """The fit on all the rows, with each effect adapted to them. `solver` is like `solve`."""
    parametric, requests = terms.parametric, terms.requests
    if not settings.select:
        requests = with_direct_links(parametric, requests, rows, RESPONSE, WEIGHTS)
    # A network can have a column for every row.
    if settings.errors is None and searches_on_sample(requests) and not settings.family.scale_known:
        share = telling_share(rows.sample(_START_ROWS), rows.count)
        settings = replace(settings, telling_share=share)
    last: SolvedDesign | None = None

    def fit(
        requests: Sequence[Request],
        source: Source,
        rough: bool,
        is_settled: bool = False,
        is_grown: bool = False,
    ) -> SolvedDesign:
        nonlocal last
        with settings.progress.stage("start" if rough else "fit"):
            rule = settings.width_rule
            rule = rule._replace(solver="auto") if rough and rule.solver == "cg" else rule
            design = assemble(parametric, requests, rows.variables, rows.count, rule)
            apart = set(design.smooths) - set(design.held_terms) if is_grown else ()
            if any(isinstance(design.effect(term), Growing) for term in apart):
                raise FormulaError("The direct solver cannot take so wide an effect.")
            design = design if last is None else turned_like(design, last.design.blocks)
            own = settings if last is None else replace(settings, family=last.optimum.family)
            earlier, last = {} if last is None else last.chosen_lambdas(is_settled), None
            last = solver(design, source, own, rough, earlier)
        return last

    def quick_fit(requests: Sequence[Request], source: Source) -> SolvedDesign:
        lighter = with_effects(
            requests, [tabulating(request.effect).for_pilot() for request in requests]
        )
        return fit(lighter, source, lighter is not requests or source is not rows.source)

    def grown_fit(grown: Sequence[Request], source: Source) -> SolvedDesign:
        return fit(grown, source, False, True, is_grown=True)

    result, lone = None, LoneRows.find(parametric, requests, rows, settings)
    searched = rows if lone is None else lone.rows
    if terms.adapts:
        requests = beside_covariates(parametric, requests, rows)
        adaptation = Adaptation(searched, settings, quick_fit)
        requests, result = adaptation.run(requests, first_rows(requests, searched, settings))
    elif _has_pilot(requests) or lone:
        quick_fit(requests, first_rows(requests, searched, settings))  # for its λ
    pilot = lone and (result or last)
    if result is None or _has_pilot(requests) or lone:
        result = fit(requests, rows.source, False, result is not None)
    if lone and pilot and (held := lone.with_floors(requests, pilot, result)) is not requests:
        requests, result = held, fit(held, rows.source, False)
    requests, result = Adaptation(rows, settings, grown_fit).grow(requests, result)
    for _ in range(_MOST_REWEIGHINGS):
        if (weighed := reweighed(requests, result)) is requests:
            break
        requests, result = weighed, fit(weighed, rows.source, False, True)
    while True:
        with settings.progress.stage("fit"):
            exact = _without_visible_shortcuts(requests, result, rows)
        if exact is None:
            return result
        del result
        requests, result = exact, fit(exact, rows.source, False)


def _has_pilot(requests: Sequence[Request]) -> bool:
    return any(tabulating(r.effect).for_pilot() is not r.effect for r in requests)


def first_rows(requests: Sequence[Request], rows: TrainingRows, settings: Settings) -> Source:
    """The rows of the first fits. A sample only saves time: all the rows have the last word."""
    groups = [
        len(r.inputs[j].levels or ()) for r in requests for j in grouping(r.effect).group_inputs
    ]
    is_cheap = settings.family.is_linear and not (settings.errors or searches_on_sample(requests))
    saving = _LEAST_SAVING_OF_ONE_PASS if is_cheap else _LEAST_SAVING
    enough = max(
        saving * _START_ROWS, _START_ROWS_A_GROUP * max([*groups, settings.family.group_count])
    )
    if rows.source.count <= enough:
        return rows.source
    if settings.errors is None:
        return InMemory(rows.sample(_START_ROWS))
    stretches = settings.errors.sample(rows.columns, _START_ROWS)
    return rows.source if stretches is None else InMemory(stretches)


def _without_visible_shortcuts(
    requests: Sequence[Request], result: SolvedDesign, rows: TrainingRows
) -> list[Request] | None:
    """The requests, made more exact where a shortcut's error shows; None if none does."""
    design, fit = result.design, result.optimum
    exact = [tabulating(request.effect).without_shortcut() for request in requests]
    if all(effect is None for effect in exact):
        return None
    sample = rows.sample(_CHECKED_ROWS)
    count = len(sample[RESPONSE])
    matrix = ModelMatrix(design.placed_blocks(), design.to_raw, sample, count, HOST)
    _, variances = matrix.evaluate(fit.beta, fit.scale * fit.point.factor.inverse)
    spread = float(np.std(sample[RESPONSE])) if fit.family.is_linear else 1.0
    allowed = _SHORTCUT_ERROR * np.maximum(np.sqrt(np.maximum(variances, 0)), 1e-4 * spread)
    raw, changed = design.to_raw.lift(fit.beta), list(requests)
    for j, (position, effect) in enumerate(zip(design.effect_blocks, exact, strict=True)):
        block, first = design.blocks[position], design.raw_starts[position]
        if effect is None:
            continue
        theta = raw[first : first + block.count]
        error = block.dense(sample, count, HOST) @ theta - block.exact(sample) @ theta
        if (np.abs(error) > allowed).any():
            changed[j] = replace(requests[j], effect=effect)
    return None if all(a is b for a, b in zip(changed, requests, strict=True)) else changed
