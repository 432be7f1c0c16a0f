"""The fit of a family with several linear predictors.

Each is fitted in turn with the others held, which is where its effects adapt. One joint fit then
solves for all the coefficients and chooses all the λ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nept_gam.backends import HOST
from nept_gam.backends.arrays import xp_of
from nept_gam.data.keys import RESPONSE, WEIGHTS, for_predictor, offset_key, predictor_key
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.training import TrainingRows
from nept_gam.families.base import Derivatives
from nept_gam.families.conditional import Conditional
from nept_gam.families.joint import JointFamily
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate, first_rows
from nept_gam.fitting.joint import JointFit, fit_jointly
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.notes import separated_label
from nept_gam.fitting.parameters import Trial
from nept_gam.fitting.solving import Settings, SolvedDesign, likelihood_on
from nept_gam.numerics.search import Search

_GUESSING_ROWS = 2000  # they place a log spread to about 2%
_GUESSING = Search(tolerance=0.1, most_steps=20, longest=2.0)  # enough to cross any unitless η


@dataclass(frozen=True, eq=False)
class _WithPredictors:
    """Adds each η to the rows. One that has no fit yet is a constant, plus its offset."""

    sums: tuple[Linear | float, ...]

    def __call__(self, columns: Columns) -> Columns:
        y, found = columns[RESPONSE], dict(columns)
        for k, own in enumerate(self.sums):
            values = own(columns)[0] if isinstance(own, Linear) else xp_of(y).full(len(y), own)
            found[predictor_key(k)] = values + columns.get(offset_key(k), 0.0)
        return found


def fit_several(
    terms: Sequence[Terms], family: JointFamily, rows: TrainingRows, settings: Settings
) -> tuple[list[FormulaFit], JointFit]:
    """`terms` has an item for each predictor. Each part is reported with the others unknown."""
    source, every = rows.source, range(len(terms))
    levels = [source.mean(offset_key(k)) if offset_key(k) in source.keys else 0.0 for k in every]
    constants = tuple(own - level for own, level in zip(family.constants, levels, strict=True))
    family = replace(family, constants=constants, row_count=rows.count)
    sums: list[Linear | float] = list(constants)
    starts: dict[int, SolvedDesign] = {}
    separated = None
    for k, some in _turns(terms, family, rows, settings):
        if family.pilot and not starts:
            found = _pilot_fit(terms[k], family, some, rows, settings)
            separated = separated_label(found) if family.has_zeros else None
            family = _with_likely_spread(family, Linear.of(found), rows)
            sums = list(family.constants)
        else:
            own = replace(settings, family=Conditional.of(family, k), is_start=True)
            found = estimate(terms[k], _for(k, some.changed(_WithPredictors(tuple(sums)))), own)
        starts[k], sums[k] = _without_rows(found, source, settings), Linear.of(found)
        del found
    with settings.progress.stage("fit"):
        joint = fit_jointly([starts[k] for k in every], family, source, settings)
        runaway = _runaway(joint, family, separated)
        joint = replace(joint, optimum=replace(joint.optimum, runaway=runaway))
        sums = [replace(Linear.of(joint.starts[k]), beta=joint.estimates(k)[0]) for k in every]
        fitted, parts = rows.changed(_WithPredictors(tuple(sums))), []
        for k in every:
            held, own = _for(k, fitted), replace(settings, family=Conditional.of(family, k))
            likelihood = likelihood_on(joint.starts[k].design, held.source, own)
            parts.append(FormulaFit(joint.marginal(k, own.family, likelihood), held))
        if type(family).cautions is not JointFamily.cautions:
            sample = fitted.sample(_GUESSING_ROWS)
            mu = family.nearest_mean(np.array([sample[predictor_key(k)] for k in every]))
            for k, note in family.cautions(mu).items():
                parts[k] = replace(parts[k], notes=(note,))
    return parts, joint


def _turns(
    terms: Sequence[Terms], family: JointFamily, rows: TrainingRows, settings: Settings
) -> list[tuple[int, TrainingRows]]:
    """Effects adapt again if a later predictor varies, since at first they saw a constant.

    A sample will then do for the first round, if its fit is possible in any other row.
    """
    early = [k for k in range(len(terms)) if k not in family.fitted_last]
    is_varied = any(terms[k].requests or len(terms[k].parametric.terms) > 1 for k in early[1:])
    again, first = [k for k in early if terms[k].adapts and (is_varied or family.pilot)], rows
    if again and family.pilot and (family.link.is_unitless or family.pilot().is_location):
        sample = first_rows([each for own in terms for each in own.requests], rows, settings)
        if isinstance(sample, InMemory) and sample is not rows.source:
            again, first = early, TrainingRows(sample.columns, rows.variables)
    return [*((k, first) for k in early), *((k, rows) for k in (*again, *family.fitted_last))]


def _pilot_fit(
    terms: Terms, family: JointFamily, some: TrainingRows, rows: TrainingRows, settings: Settings
) -> SolvedDesign:
    """On `some` of the rows, unless they show separation, which only all of them can confirm."""
    assert family.pilot
    pilot = family.pilot().started(some.columns[RESPONSE], some.columns.get(WEIGHTS))
    found = estimate(terms, some, replace(settings, family=pilot, is_start=True))
    is_final = some is rows or found.optimum.runaway is None
    return found if is_final else _pilot_fit(terms, family, rows, rows, settings)


def _runaway(joint: JointFit, family: JointFamily, separated: str | None) -> np.ndarray | None:
    """A predictor with a prior has none.

    The term that was `separated` in the pilot's fit has gone too far to be seen moving again.
    """
    design, places, away = joint.starts[0].design, joint.design.places, joint.optimum.runaway
    for term in (t for t in design.terms if t.label == separated and not family.has_prior(0)):
        columns = places[0][design.fitted_columns(term)]
        return np.isin(np.arange(len(joint.optimum.beta)), columns) * 1.0
    owners = (k for k, own in enumerate(places) if away is not None and abs(away).argmax() in own)
    return None if any(map(family.has_prior, owners)) else away


def _without_rows(fit: SolvedDesign, source: Source, settings: Settings) -> SolvedDesign:
    """It lets go of the other predictors' values, and of the rows that its passes kept."""
    likelihood = likelihood_on(fit.design, source, settings)
    problem = replace(fit.problem, likelihood=likelihood)
    return replace(fit, problem=problem, optimum=replace(fit.optimum, likelihood=likelihood))


def _with_likely_spread(family: JointFamily, first: Linear, rows: TrainingRows) -> JointFamily:
    """The second constant, given the first predictor's fit, which its guess did not know.

    Any later ones stay, since a shape would take a changing spread for heavy tails.
    """
    constants = list(family.constants)
    sample = _WithPredictors((first, *constants[1:]))(rows.sample(_GUESSING_ROWS))
    y, eta = sample[RESPONSE], sample[predictor_key(1)]
    own = Conditional.of(replace(family, row_count=len(y)), 1).on(sample)
    weights = sample.get(WEIGHTS, np.ones(len(y)))

    def cost(move: np.ndarray) -> Derivatives:
        deviance, score, information = own.working(y, eta + move, weights, HOST, True)
        return deviance.sum() / 2, -score.sum()[None], information.sum()[None, None]

    with np.errstate(all="ignore"):
        if np.isfinite((start := Trial(cost, np.zeros(1))).value):
            constants[1] += float(_GUESSING.run(start).point.position[0])
    return replace(family, constants=tuple(constants))


def _for(predictor: int, rows: TrainingRows) -> TrainingRows:
    return rows.changed(partial(for_predictor, predictor=predictor))
