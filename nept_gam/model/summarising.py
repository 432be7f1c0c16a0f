"""From a solved design to its posterior, which needs no rows."""

from dataclasses import replace

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.design.kept_sums import KeptSums, WideSums
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.repeats import counted
from nept_gam.design.terms import Design
from nept_gam.effects.roles import adapting
from nept_gam.fitting.curvature import rho_hessian
from nept_gam.fitting.shears import JointSlopes, Shears
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.model.narrowing import lost_edf, narrowing
from nept_gam.model.posterior import Posterior
from nept_gam.solvers.factorisation import Factorisation

_MOST_DOUBT = 10.0  # in prior variances; it keeps D finite for a term that is smoothed away


def summarise(result: SolvedDesign) -> Posterior:
    fit = result.optimum
    point, criterion = fit.point, fit.point.criterion
    system, factor = criterion.system, point.factor
    if (gram := result.expected_gram()) is not None:
        expected = system.with_gram(gram)
        if other := expected.factor(point.diagonal):
            system, factor = expected, other
    edf = 1 - point.diagonal * factor.inverse_diagonal
    # Single estimates may stray outside [0, 1], and clipping them would bias their sum.
    # So may the exact ones of a sparse penalty.
    edf = edf if factor.is_stochastic or system.coupling.matrix is not None else edf.clip(0, 1)
    spans = {term.label: span for term, span in result.design.spans.items()}
    unscaled = system.covariance(factor, point.diagonal, point.scaled, fit.beta, spans)
    if (held := narrowing(result.design, fit.beta, unscaled.inverse, fit.scale)) is not None:
        edf = edf - lost_edf(held, factor, system.gram)
    deviance, scale = _deviance_and_scale(result, float(edf.sum()))
    hessian = information = np.empty((0, 0))
    if len(point.rho):
        slopes = JointSlopes(Shears.at(result.problem.bundles, point), point)
        units = np.concatenate([np.ones(len(point.rho)), slopes.shears.units])
        squares, moves = units[:, None] * units, slopes.beta_slopes
        # The likelihood itself is that of fewer rows.
        hessian = rho_hessian(result.problem, fit, slopes) / (criterion.gamma * squares)
        resisted = point.diagonal[:, None] * system.coupling(moves)
        information = -moves.T @ (slopes.pulls + resisted) / squares
    posterior = Posterior(
        beta=fit.beta,
        unscaled=unscaled,
        doubt=np.empty(0),
        edf=edf,
        scale=float(scale),
        deviance=float(deviance),
        lambdas=criterion.penalty.lambdas(point.rho)[result.design.penalty_leaders],
        chosen=criterion.penalty.free,
        rho_hessian=hessian,
        rho_information=information,
        criterion_scale=fit.scale,
        scale_rows=criterion.scale_rows,
        log_determinant_ratio=point.log_determinant_ratio,
        is_separated=fit.runaway is not None,
        shift_root=_shift_root(result, factor),
        narrowing=held,
        kept=_kept_sums(result, system.gram),
    )
    return replace(posterior, doubt=_doubt(result.design, posterior))


def _kept_sums(result: SolvedDesign, gram: Gram) -> KeptSums:
    point, beta, force = result.optimum.point, result.optimum.beta, None
    criterion = point.criterion
    if result.problem.inequalities:
        force = (
            point.pull(beta) - replace(criterion.working, score=criterion.score).moved(beta).score
        )
    wide = None if result.is_correlated_part else WideSums.of(gram)
    return KeptSums(float(criterion.working.total_weight), force, criterion.tilt, wide)


def _shift_root(result: SolvedDesign, factor: Factorisation) -> np.ndarray | None:
    """A X' e: how far the coefficients move when each row's score is off by its error e."""
    family, likelihood = result.optimum.family, result.likelihood
    if family.score_error is None:
        return None

    def summands(chunk: Chunk) -> Summands:
        pull = likelihood.observed(chunk)[2] * family.on(chunk.columns).score_error
        return Summands([counted(pull, chunk.columns)])

    return factor.solve(likelihood.matrix.sums(summands).vectors)


def _uncertain_parameters(design: Design) -> dict[int, float]:
    """By block, for the effects that have any."""
    counts = {t.block: adapting(design.effect(t)).uncertain_parameters for t in design.smooths}
    return {block: count for block, count in counts.items() if count}


def _doubt(design: Design, posterior: Posterior) -> np.ndarray:
    """Each parameter of an effect's prior that the data chose adds a degree of freedom of variance.

    A change in the prior moves β by A S β times a small factor, so that variance has the shape of
    A S A. Against the cross-product, the trace of A S A is Σ f (1 - f) over the shrinkage factors.
    """
    doubt = np.zeros(design.size)
    for block, count in _uncertain_parameters(design).items():
        terms = [term for term in design.smooths if term.block == block]
        own = np.r_[tuple(design.spans[term] for term in terms)]
        traces = [posterior.traces(term.label, design.spans[term]) for term in terms]
        undecided = sum(reference - edf for edf, reference in traces)
        doubt[own] = posterior.penalty[own] * count / max(undecided, count / _MOST_DOUBT)
    return doubt


def _deviance_and_scale(result: SolvedDesign, edf: float) -> tuple[float, float]:
    fit, likelihood = result.optimum, result.likelihood
    family, criterion = fit.family, fit.point.criterion
    deviance, spare_rows = max(fit.point.deviance, 0.0), max(criterion.row_count - edf, 1e-3)
    # Each learned parameter of a prior has fitted about one row's share of the noise.
    learned = sum(_uncertain_parameters(result.design).values())
    spare_rows /= 1 + learned / criterion.row_count
    if family.is_linear:
        if fit.rounds > 1:  # nearly exact, so only the residuals themselves are accurate
            deviance = likelihood.deviance(family, fit.beta)
        return deviance, (deviance + criterion.floor) / spare_rows
    if likelihood.is_working:
        return likelihood.deviance(family, fit.beta), (deviance + criterion.floor) / spare_rows
    if family.scale_known:
        is_reliable = fit.converged and fit.runaway is None
        return deviance if is_reliable else likelihood.deviance(family, fit.beta), 1.0
    deviance, pearson, skew = likelihood.misfit(family, fit.beta)
    if family.scale_shapes_distribution and criterion.method != "gcv":
        return deviance, fit.scale  # it shapes the distribution, so it is the likelihood's own
    return deviance, (pearson + criterion.floor) / spare_rows / (1 + max(skew, -0.9))
