"""The fit of ordered classes, whose thresholds are solved for with the coefficients.

A row's likelihood depends on η and on the thresholds at the two ends of its class. Those ends are
linear predictors too, each a factor in the response, so a pass costs the same for any classes.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nept_gam.backends.arrays import xp_of
from nept_gam.data.keys import OFFSET, RESPONSE, for_predictor, predictor_key
from nept_gam.design.assembly import assemble
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.joint import JointDesign
from nept_gam.design.parted_matrix import model_matrix
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.terms import Design, Term
from nept_gam.design.training import TrainingRows
from nept_gam.design.turning import bundles_of
from nept_gam.errors import FormulaError
from nept_gam.families import JointFamily
from nept_gam.families.conditional import Conditional
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.marginal import optimum_within
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum
from nept_gam.fitting.shaped import inequalities_of
from nept_gam.fitting.solving import Settings, SolvedDesign, solve
from nept_gam.solvers.system import Solver

_PILOT_ROWS = 20_000  # they place a threshold to about 0.02


@dataclass(frozen=True, eq=False)
class ThresholdFit:
    family: JointFamily  # with its thresholds
    whole: Optimum
    is_own: np.ndarray  # of each column, whether it is the formula's and not a threshold

    def given_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The thresholds' slopes in β, and a root of their covariance given β."""
        gram, own = self.whole.point.criterion.working.gram, self.is_own
        rows = gram.among(np.flatnonzero(~own), np.arange(len(own)))
        root = np.linalg.inv(np.linalg.cholesky(rows[:, ~own])).T
        return -root @ (root.T @ rows[:, own]), root


def fit_thresholds(
    terms: Terms, family: JointFamily, rows: TrainingRows, settings: Settings
) -> tuple[FormulaFit, ThresholdFit]:
    """The formula's part is reported with the thresholds integrated out."""
    if not terms.formula.intercept:
        raise FormulaError(
            f"The {family.name} family needs its intercept, which places the first threshold. "
            "Remove the -1 or the 0."
        )
    key = rows.label_key
    assert key is not None
    rule = settings.width_rule._replace(solver="auto") if settings.solver == "cg" else None
    design = assemble(
        terms.parametric, terms.requests, rows.variables, rows.count, rule or settings.width_rule
    )
    plain = family
    # Effects adapt, and correlations are chosen, with the thresholds held, so those must be near.
    if terms.adapts or bundles_of(design):
        with settings.progress.stage("start"):
            source = _pilot_rows(rows, len(family.outcome_names))
            pilot = solve(design, source, _given(family, settings), True, {})
            found = _with_thresholds(pilot, family, source, key, settings)
            family = found.family if _is_sound(found.whole) else family
    start = estimate(terms, rows, _given(family, settings))
    if family is not plain and not _is_sound(start.optimum):  # the pilot's thresholds were far out
        start = estimate(terms, rows, _given(family := plain, settings))
    with settings.progress.stage("fit"):
        fit = _with_thresholds(start, family, rows.source, key, settings)
        whole, own = fit.whole, fit.is_own
        gram = whole.point.criterion.working.gram
        gram = gram if own.all() else gram.marginal(own, whole.point.diagonal)
        problem = replace(start.problem, inequalities=())
        optimum = optimum_within(
            whole, problem, Conditional.of(fit.family, 0), whole.beta[own], gram
        )
        if whole.runaway is not None:
            optimum = replace(optimum, runaway=whole.runaway[own])
        result = SolvedDesign(start.design, start.overlaps, problem, optimum, True)
        fitted = rows.changed(partial(_with_location, Linear.of(result)))
    return FormulaFit(result, fitted), fit


def _is_sound(fit: Optimum) -> bool:
    """One that ran away leaves its rows too little weight for another fit to start from."""
    return fit.converged and fit.runaway is None


def _given(family: JointFamily, settings: Settings) -> Settings:
    return replace(settings, family=Conditional.of(family, 0))


def _pilot_rows(rows: TrainingRows, class_count: int) -> Source:
    """A sample, unless it lacks a class."""
    if rows.count <= 2 * _PILOT_ROWS:
        return rows.source
    sample = rows.sample(_PILOT_ROWS)
    return InMemory(sample) if len(np.unique(sample[RESPONSE])) == class_count else rows.source


def _with_location(sums: Linear, columns: Columns) -> Columns:
    values = sums(columns)[0] + columns.get(OFFSET, xp_of(columns[RESPONSE]).zeros(1))
    return for_predictor({**columns, predictor_key(0): values}, 0)


def _with_thresholds(
    start: SolvedDesign, family: JointFamily, source: Source, key: str, settings: Settings
) -> ThresholdFit:
    """`start` was fitted with the family's thresholds held. `key` has the rows' classes."""
    one, cuts = start.problem, family.free_parameters
    if not len(cuts):
        return ThresholdFit(family, start.optimum, np.ones(start.design.size, bool))
    designs = [start.design, _ends(start.design, key, len(cuts))]
    joint = JointDesign.of(designs, True)
    owners = {**joint.predictors.owners, max(joint.blocks): 2}
    matrix = model_matrix(
        source,
        joint.blocks,
        joint.to_raw,
        settings.backend,
        predictors=replace(joint.predictors, count=3, owners=owners),
        revisited=True,
        on_rows=settings.progress.add_rows,
    )
    beta = joint.joined([start.optimum.beta if _is_sound(start.optimum) else one.fallback, cuts])
    likelihood = Likelihood(matrix)
    first = likelihood.working(bounded := family.over_thresholds(), beta, True)
    problem = replace(
        one,
        likelihood=likelihood,
        penalty=replace(one.penalty, diagonals=joint.placed(one.penalty.diagonals, 0)),
        solver=Solver.of(designs, settings.backend, one.solver.iterates),
        information=joint.joined([one.information, first.gram.diagonal[joint.places[1]]]),
        grouped=[],
        start=start.optimum.lambdas,
        fallback=beta,
        least_deviance=0.0,
        bundles=(),
        inequalities=inequalities_of(designs[:1], joint.places[:1]) if one.inequalities else (),
    )
    whole = fit_penalised(problem, bounded, first)
    is_own = np.isin(np.arange(len(beta)), joint.places[0])
    return ThresholdFit(family.with_parameters(whole.beta[~is_own]), whole, is_own)


def _ends(like: Design, key: str, count: int) -> Design:
    """Threshold j after the first is the lower end of class j + 1, and the upper one of class j."""
    classes, later = count + 2, np.arange(count)
    block = Block(None, by=key, by_levels=classes)
    to_raw = ColumnMap(2 * classes, later + 2, classes + later + 1, np.eye(count))
    term = Term("thresholds", 0, None, count, np.empty((0, count)), np.empty(0), False)
    return Design((block, replace(block)), (term,), to_raw, like.parametric)
