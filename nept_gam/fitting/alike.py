"""The fit of one formula for all the classes of a response, in which no class is special.

There is one design and one set of λ. The predictors that are solved for are orthonormal contrasts
among the classes. Any other such contrasts are a rotation of them, which leaves the prior as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from nept_gam.backends.arrays import xp_of
from nept_gam.data.keys import RESPONSE, WEIGHTS, for_predictor, predictor_key
from nept_gam.design.gram import Gram
from nept_gam.design.joint import JointDesign
from nept_gam.design.parted_matrix import model_matrix
from nept_gam.design.passes import Chunk, Matrix, Summands
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.terms import Design
from nept_gam.design.training import TrainingRows
from nept_gam.design.width import check_size
from nept_gam.errors import DataError, FormulaError
from nept_gam.families import Binomial, Family, Gaussian, JointFamily
from nept_gam.families.conditional import Conditional
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.marginal import optimum_within
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum
from nept_gam.fitting.solving import (
    LEAST_FLAG_LAMBDA,
    Lambdas,
    Settings,
    SolvedDesign,
    likelihood_on,
    posed,
)
from nept_gam.solvers.system import Solver

_START_ROWS = 20_000  # their fit leaves two or three Newton steps for all the rows
_LEAST_SAVING = 4  # a sample is worth a fit of its own if the table is this many times as long


@dataclass(frozen=True, eq=False, kw_only=True)
class AlikeFit(SolvedDesign):
    """As a `SolvedDesign` it is a typical contrast, with each term in its leading shape."""

    joint: JointDesign
    whole: SolvedDesign  # of all the contrasts, but with the design of one
    log_odds: np.ndarray  # the coefficients, a column for each class after the first

    @cached_property
    def criterion(self) -> float:
        return self.whole.criterion


def fit_alike(
    terms: Terms, family: JointFamily, rows: TrainingRows, settings: Settings
) -> tuple[list[FormulaFit], AlikeFit]:
    """The parts are the log odds of each class against the first."""
    if terms.formula.offsets:
        raise _needs_list("An offset is added to log odds against one class")
    is_long = rows.count > _LEAST_SAVING * _START_ROWS
    sample = InMemory(rows.sample(_START_ROWS)) if is_long else None
    settings = replace(settings, copies=len(family.predictors))
    fit = estimate(terms, rows, settings, partial(_solve, family, sample))
    mixing = family.mixing
    assert isinstance(fit, AlikeFit) and mixing is not None
    with settings.progress.stage("fit"):
        fitted, parts = rows.changed(_WithLogOdds(replace(Linear.of(fit), beta=fit.log_odds))), []
        whole, places = fit.whole.optimum, np.array(fit.joint.places)
        runaway = None if whole.runaway is None else mixing @ whole.runaway[places]
        once = replace(settings, family=Gaussian())  # so that no rows are kept for another pass
        for k, beta in enumerate(np.ascontiguousarray(fit.log_odds.T)):
            held = fitted.changed(partial(for_predictor, predictor=k))
            problem = replace(fit.problem, likelihood=likelihood_on(fit.design, held.source, once))
            gram = _information_on(fit, k, mixing, problem.likelihood.matrix)
            optimum = optimum_within(whole, problem, Conditional.of(family, k), beta, gram)
            if k:  # the first part tells of the whole fit's troubles
                optimum = replace(optimum, failure=None)
            elif runaway is not None:
                optimum = replace(optimum, runaway=np.abs(runaway).max(axis=0))
            result = SolvedDesign(fit.design, fit.overlaps, problem, optimum, True)
            parts.append(FormulaFit(result, held))
    return parts, fit


def _needs_list(cause: str) -> FormulaError:
    return FormulaError(
        f"{cause}, and one formula treats all the classes alike. Give a list with a formula for "
        'each class after the first, as in ["y ~ …", "~ …"].'
    )


def _solve(
    family: JointFamily,
    sample: Source | None,
    design: Design,
    source: Source,
    settings: Settings,
    rough: bool,
    earlier: Lambdas,
) -> AlikeFit:
    mixing, count = family.mixing, len(family.predictors)
    assert mixing is not None
    narrow = sum(term.count for term in design.held_terms)
    largest = max(design.held_terms, key=lambda term: term.count, default=design.terms[0]).label
    check_size(count * narrow, count * (design.size - narrow), f"{largest}, once for each class")
    # The constraints must not depend on the classes, so they come from the prior weights alone.
    design, overlaps, one, plain = posed(
        design, source, replace(settings, family=Gaussian()), rough, earlier
    )
    if one.inequalities:
        raise _needs_list("A shape describes log odds against one class")
    if one.bundles:
        raise _needs_list("Correlated random effects, unlike (x || g), are fitted class by class")
    one = replace(one, penalty=one.penalty.scaled(design.flag_penalties, 1.0, LEAST_FLAG_LAMBDA))
    joint, contrasts = JointDesign.of_copies(design, count), family.over_contrasts()
    constant = np.zeros((count, design.size))
    constant[:, 0] = np.linalg.solve(mixing, family.constants) * design.has_intercept
    shares = family.class_totals / family.class_totals.sum()

    def fitted(rows: Source, beta: np.ndarray, is_rough: bool) -> SolvedDesign:
        likelihood = Likelihood(_matrix(joint, rows, settings))
        weight = 2 * (1 - shares @ shares) / count * rows.observation_count
        problem = replace(
            one,
            likelihood=likelihood,
            penalty=replace(one.penalty, diagonals=joint.joined([one.penalty.diagonals] * count)),
            solver=Solver.of([design] * count, settings.backend, one.solver.iterates),
            information=joint.joined([one.information] * count) * weight / source.observation_count,
            grouped=[slice(p[s][0], p[s][-1] + 1) for p in joint.places for s in one.grouped],
            fallback=beta,
            least_deviance=0.0,
            is_rough=is_rough,
        )
        optimum = fit_penalised(problem, contrasts, likelihood.working(contrasts, beta, True))
        return SolvedDesign(design, overlaps, problem, optimum)

    beta = joint.joined(list(constant))
    if sample is not None and source.count > sample.count and narrow == design.size:
        nearer = _from_sample(partial(fitted, sample, beta, False))
        beta = beta if nearer is None else nearer
    whole = fitted(source, beta, rough)
    each = whole.optimum.beta[np.array(joint.places)]
    gram = (1 / count) * reduce(add, (_block(whole.optimum, own) for own in joint.places))
    typical = _leading_shapes(each, design, plain.gram)
    log_odds = (mixing @ each).T
    return AlikeFit(
        design,
        overlaps,
        one,
        optimum_within(whole.optimum, one, Binomial(), typical, gram),
        True,
        class_logits=np.pad(log_odds, ((0, 0), (1, 0))),
        joint=joint,
        whole=whole,
        log_odds=log_odds,
    )


def _matrix(joint: JointDesign, source: Source, settings: Settings) -> Matrix:
    return model_matrix(
        source,
        joint.blocks,
        joint.to_raw,
        settings.backend,
        predictors=joint.predictors,
        revisited=True,
        on_rows=settings.progress.add_rows,
    )


def _from_sample(fit: Callable[[], SolvedDesign]) -> np.ndarray | None:
    """Coefficients to start from, unless the sample lacks a class or a level."""
    try:
        optimum = fit().optimum
    except DataError:
        return None
    return optimum.beta if optimum.converged and optimum.runaway is None else None


def _block(whole: Optimum, columns: np.ndarray) -> Gram:
    gram = whole.point.criterion.working.gram
    return gram.keep(np.isin(np.arange(len(whole.beta)), columns))


def _leading_shapes(contrasts: np.ndarray, design: Design, gram: Gram) -> np.ndarray:
    """Each term's first principal component over the contrasts, which no rotation changes."""
    beta = np.zeros(design.size)
    for span in design.spans.values():
        if (own := contrasts[:, span]).size:
            shape = np.linalg.eigh((own * gram.diagonal[span]) @ own.T)[1][:, -1] @ own
            beta[span] = shape * np.sign(shape[np.abs(shape).argmax()])
    return beta


def _information_on(fit: AlikeFit, k: int, mixing: np.ndarray, matrix: Matrix) -> Gram:
    """On the log odds of class k + 1, with the other contrasts integrated out.

    Wide terms allow that only row by row, which leaves the information in the rows of the two
    classes, and so errs on the safe side (Begg and Gray, 1984).
    """
    point, count, size = fit.whole.optimum.point, len(mixing), fit.design.size
    if (gram := point.criterion.working.gram).narrow_size < count * size:
        return matrix.sums(partial(_pair_weights, fit.whole.optimum.family, k), gram=True).gram
    blocks, turn = np.asarray(point.factor.inverse).reshape(count, size, count, size), mixing[k]
    # With A the inverse and G the cross-product, A_kk (G A)_kk avoids subtracting the penalty.
    across = np.tensordot(blocks, turn, (2, 0))
    own, across = np.tensordot(turn, across, 1), across.reshape(-1, size)
    smoother = np.tensordot(turn, (gram.narrow_rows @ across).reshape(count, size, size), 1)
    sizes = np.sqrt(np.diag(own))
    found = np.linalg.solve(own / np.outer(sizes, sizes), smoother.T / sizes[:, None]).T / sizes
    # An entry is best taken from the column whose coefficient is the freer of the two.
    freedom = np.diag(smoother)
    found = np.where(freedom[:, None] < freedom, found, found.T)
    return Gram.dense((found + found.T) / 2)


def _pair_weights(family: Family, k: int, chunk: Chunk) -> Summands:
    assert isinstance(family, JointFamily)
    columns, xp = chunk.columns, xp_of(chunk.columns[RESPONSE])
    eta = xp.stack([columns[predictor_key(j)] for j in range(len(family.predictors))])
    peak = xp.maximum(eta.max(axis=0), 0.0)
    odds, first = xp.exp(eta - peak), xp.exp(-peak)
    weights = odds[k] * first / (odds[k] + first + 1e-300) / (odds.sum(axis=0) + first)
    return Summands(weights=counted(weights * columns.get(WEIGHTS, 1.0), columns))


@dataclass(frozen=True, eq=False)
class _WithLogOdds:
    sums: Linear

    def __call__(self, columns: Columns) -> Columns:
        values = self.sums(columns)[0]
        return {
            **columns,
            **{predictor_key(k): values[:, k].copy() for k in range(values.shape[1])},
        }
