"""The distribution of the coefficients, and the degrees of freedom that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.low_rank import LowRank
from nept_gam.design.matrix import Chunk, Summands, Symmetric
from nept_gam.design.repeats import counted
from nept_gam.design.terms import Design, Term
from nept_gam.effects.roles import adapting
from nept_gam.families import Quantile
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.curvature import rho_hessian
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.solvers.arrow import penalty_sandwich
from nept_gam.solvers.factorisation import Factorisation
from nept_gam.solvers.wide import WideFactor

_RHO_DIFFERENCE = 0.005
_MOST_DOUBT = 2.0  # relative to the prior variance


@dataclass(frozen=True, eq=False)
class WidePosterior:
    """What a model with wide terms has in the place of dense matrices."""

    inverse: LowRank  # over all the coefficients
    narrow_gram: np.ndarray  # X'WX itself, among the narrow coefficients
    reference_df: float  # the trace of 2F - FF
    rho_spread: np.ndarray  # trace(E_j A E_k (A - A S A)), for the penalties E whose λ is chosen
    moments: dict[str, tuple[float, float]]  # Σ w f and Σ w f² of each wide term f
    gains: dict[str, float]  # the penalised deviance that it saves
    spectrum_ratios: dict[str, float]  # Σ f² / Σ f over its shrinkage factors


@dataclass(frozen=True, eq=False)
class Posterior:
    """β | y ~ N(beta, scale · A), where A = (X'WX + diag(penalty))⁻¹ with expected weights.

    `inverse` and `gram` cover the narrow coefficients, which come first and in most models are all
    of them. Wide ones are integrated out of `gram`, so `inverse` is still its penalised inverse.
    """

    beta: np.ndarray
    inverse: np.ndarray
    gram: np.ndarray
    wide: WidePosterior | None
    penalty: np.ndarray
    doubt: np.ndarray  # D: the covariance gains scale · A diag(D) A
    edf: np.ndarray  # the diagonal of F = A X'WX
    scale: float
    deviance: float
    lambdas: np.ndarray
    chosen: np.ndarray  # which λ the criterion chose
    rho_hessian: np.ndarray  # the criterion's, in the logarithms of those
    rho_information: np.ndarray  # J' X'WX J, with J = ∂β/∂rho
    criterion_scale: float
    scale_rows: float | None  # the information on that scale, in rows
    log_determinant_ratio: float
    shift: np.ndarray | None = None  # under ar=, what `beta` has gained from lasting effects
    shift_root: np.ndarray | None = (
        None  # R: that shift or a quantile's adds R R' to the covariance
    )

    @property
    def mode(self) -> np.ndarray:
        """The coefficients that minimise the penalised deviance."""
        return self.beta if self.shift is None else self.beta - self.shift

    @cached_property
    def covariance(self) -> Symmetric:
        if self.wide is None:
            return self.narrow_covariance
        return self.scale * self.wide.inverse.with_sandwich(self.doubt)

    @cached_property
    def narrow_covariance(self) -> np.ndarray:
        spread = self._narrow_rows()[:, self.doubt > 0] * np.sqrt(self.doubt[self.doubt > 0])
        own = self.scale * (self.inverse + spread @ spread.T)
        return own if self.shift_root is None else own + self.shift_root @ self.shift_root.T

    @property
    def narrow_gram(self) -> np.ndarray:
        """X'WX among the narrow coefficients, with nothing integrated out."""
        return self.gram if self.wide is None else self.wide.narrow_gram

    @cached_property
    def reference_edf(self) -> np.ndarray:
        """The diagonal of 2F - FF, which allows for smoothing bias, for narrow coefficients."""
        rows = self._narrow_rows()
        return np.clip(1 - self.penalty[: len(rows)] * (rows**2 @ self.penalty), 0, 1)

    def _narrow_rows(self) -> np.ndarray:
        """Of A."""
        if self.wide is None:
            return self.inverse
        root = self.wide.inverse.columns[:, : len(self.inverse)]
        return root[: len(self.inverse)] @ root.T

    @property
    def reference_df(self) -> float:
        return float(self.reference_edf.sum()) if self.wide is None else self.wide.reference_df

    def rho_spread(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(E_j A E_k (A - A S A)), where E is each chosen λ times its row of `diagonals`."""
        if self.wide is not None:
            return self.wide.rho_spread
        scaled, inverse = (self.lambdas[:, None] * diagonals)[self.chosen], self.inverse
        sandwich = penalty_sandwich(inverse, self.gram, self.penalty)
        return scaled @ (inverse * (inverse - sandwich)) @ scaled.T

    @property
    def roughness(self) -> float:
        return float(self.mode @ (self.penalty * self.mode))

    def rho_covariance(self, prior_precision: float = 0.0) -> np.ndarray:
        values, vectors = np.linalg.eigh(self.rho_hessian)
        variances = np.where(values > 0, 1 / np.maximum(values + prior_precision, 1e-300), 0)
        if prior_precision:
            variances[values <= 0] = 1 / prior_precision
        return (vectors * variances) @ vectors.T

    def deviations(self, span: slice, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` draws of those coefficients less their estimates, a column each."""
        if self.wide is None or span.indices(len(self.beta))[1] <= len(self.inverse):
            root = _symmetric_root(self.narrow_covariance[span, span])
            return root @ rng.standard_normal((len(root), count))
        # The probes' correction has no square root, and is left out.
        whole, split = self.wide.inverse, len(self.inverse)
        roots = np.sqrt(whole.base[split:, None])
        removed = whole.columns[split:, whole.signs == -1] / np.where(roots > 0, roots, 1)
        shares = np.einsum("ij,ij->j", removed, removed)
        noise = rng.standard_normal((len(roots), count))
        noise -= (removed / (1 + np.sqrt(np.maximum(1 - shares, 0)))) @ (removed.T @ noise)
        draws = whole.columns[:, :split] @ rng.standard_normal((split, count))
        draws[split:] += roots * noise
        if whole.root.nnz:
            draws += whole.root @ rng.standard_normal((whole.root.shape[1], count))
        if self.doubt.any():
            draws += ((rng.standard_normal(draws.T.shape) * np.sqrt(self.doubt)) @ whole).T
        return np.sqrt(self.scale) * draws[span]


def _symmetric_root(covariance: np.ndarray) -> np.ndarray:
    """It does not depend on the signs that LAPACK gives to eigenvectors."""
    sizes = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    return sizes[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def summarise(result: SolvedDesign) -> Posterior:
    fit, likelihood = result.optimum, result.likelihood
    point, criterion = fit.point, fit.point.criterion
    gram, factor = criterion.working.gram, point.factor
    if not fit.family.is_canonical:
        expected = likelihood.working(fit.family, fit.beta, False).gram
        if other := criterion.system.with_gram(expected).factor(point.diagonal):
            gram, factor = expected, other
    edf = 1 - point.diagonal * factor.inverse_diagonal
    # Single estimates may stray outside [0, 1], and clipping them would bias their sum.
    edf = edf if factor.is_stochastic else edf.clip(0, 1)
    deviance, scale = _deviance_and_scale(result, float(edf.sum()))
    hessian = information = np.empty((0, 0))
    if len(point.rho):
        hessian, moves = rho_hessian(result.problem, fit), point.beta_slopes
        information = -moves.T @ ((point.scaled * point.beta).T + point.diagonal[:, None] * moves)
    posterior = Posterior(
        beta=fit.beta,
        inverse=factor.leading(gram.narrow_rows).inverse,
        gram=factor.leading(gram.narrow_rows).gram,
        wide=_wide_posterior(result, factor),
        penalty=point.diagonal,
        doubt=np.empty(0),
        edf=edf,
        scale=float(scale),
        deviance=float(deviance),
        lambdas=criterion.penalty.lambdas(point.rho),
        chosen=criterion.penalty.free,
        rho_hessian=hessian,
        rho_information=information,
        criterion_scale=fit.scale,
        scale_rows=criterion.scale_rows,
        log_determinant_ratio=point.log_determinant_ratio,
    )
    if isinstance(fit.family, Quantile) and posterior.wide is None:
        posterior = replace(posterior, shift_root=_shift_root(result, fit.family, factor))
    return replace(posterior, doubt=_doubt(result.design, posterior))


def _shift_root(result: SolvedDesign, family: Quantile, factor: Factorisation) -> np.ndarray:
    """How far the coefficients move with one standard error of the loss's shift."""
    likelihood = result.likelihood

    def summands(chunk: Chunk) -> Summands:
        pull = likelihood.observed(chunk)[2] / family.on(chunk.columns).spread
        return Summands([counted(pull, chunk.columns)])

    size = family.learning_rate * family.density * np.sqrt(family.shift_variance)
    return size * factor.solve(likelihood.matrix.sums(summands).vectors)


def _doubt(design: Design, posterior: Posterior) -> np.ndarray:
    """Each parameter of an effect's prior that the data chose adds a degree of freedom of variance.

    A change in the prior moves β by A S β times a small factor, so that variance has the shape of
    A S A. Against the cross-product, the trace of A S A is Σ f (1 - f) over the shrinkage factors.
    """
    doubt = np.zeros(design.size)
    for block in {term.block for term in design.smooths}:
        terms = [term for term in design.smooths if term.block == block]
        if count := adapting(design.effect(terms[0])).uncertain_parameters:
            own = np.r_[tuple(design.spans[term] for term in terms)]
            undecided = sum(_undecided(posterior, term, design.spans[term]) for term in terms)
            doubt[own] = posterior.penalty[own] * count / max(undecided, count / _MOST_DOUBT)
    return doubt


def _undecided(posterior: Posterior, term: Term, span: slice) -> float:
    edf = float(posterior.edf[span].sum())
    if posterior.wide is not None and term.label in posterior.wide.spectrum_ratios:
        return edf * (1 - posterior.wide.spectrum_ratios[term.label])
    return float(posterior.reference_edf[span].sum()) - edf


def _deviance_and_scale(result: SolvedDesign, edf: float) -> tuple[float, float]:
    fit, likelihood = result.optimum, result.likelihood
    family, criterion = fit.family, fit.point.criterion
    deviance, spare_rows = max(fit.point.deviance, 0.0), max(criterion.row_count - edf, 1e-3)
    if family.is_linear:
        if fit.rounds > 1:  # nearly exact, so only the residuals themselves are accurate
            deviance = likelihood.deviance(family, fit.beta)
        return deviance, (deviance + criterion.floor) / spare_rows
    if family.scale_known:
        is_reliable = fit.converged and fit.runaway is None
        return deviance if is_reliable else likelihood.deviance(family, fit.beta), 1.0
    deviance, pearson, skew = likelihood.misfit(family, fit.beta)
    if family.scale_shapes_distribution and criterion.method != "gcv":
        return deviance, fit.scale  # it shapes the distribution, so it is the likelihood's own
    return deviance, (pearson + criterion.floor) / spare_rows / (1 + max(skew, -0.9))


def _second_order_traces(point: Point, factor: WideFactor) -> tuple[float, np.ndarray]:
    """As all λ grow together, trace(E_j A E_k A) moves by twice the spread."""
    diagonals, system = np.vstack([point.scaled, point.diagonal]), point.criterion.system
    here, gram = factor.squared_traces(diagonals), factor.corner.gram
    growth = np.exp(_RHO_DIFFERENCE)
    heavier = WideFactor.unprobed(gram, growth * factor.penalty, system.backend, system.workspace)
    there = here if heavier is None else heavier.squared_traces(growth * diagonals)
    spread = (there - here)[:-1, :-1] / (2 * _RHO_DIFFERENCE)
    return len(factor.penalty) - float(here[-1, -1]), spread


def _wide_posterior(result: SolvedDesign, factor: Factorisation) -> WidePosterior | None:
    if not isinstance(factor, WideFactor):
        return None
    design, gram = result.design, factor.corner.gram
    narrow_gram = gram.narrow_rows[:, : gram.narrow_size].copy()
    reference_df, spread = _second_order_traces(result.optimum.point, factor)
    wide = WidePosterior(factor.thorough_inverse(), narrow_gram, reference_df, spread, {}, {}, {})
    for term, span in design.spans.items():
        if design.is_wide(term):
            own = np.zeros((design.size, 1))
            own[span, 0] = result.optimum.beta[span]
            image = gram.times(own)
            pull = image + factor.penalty[:, None] * own
            wide.moments[term.label] = float(image[0, 0]), float(np.sum(own * image))
            wide.gains[term.label] = factor.gain_from(span, own, pull)
            wide.spectrum_ratios[term.label] = factor.spectrum_ratio(span)
    return wide
