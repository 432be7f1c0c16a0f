"""Whether an effect is zero, by the test that suits its penalty.

Throughout, `scale_df` is the degrees of freedom of the scale, or None where that is known. With a
sandwich it is those of a variance within the term.
"""

import numpy as np
from scipy import special

from nept_gam.design.departures import is_departure
from nept_gam.design.terms import Design, Term
from nept_gam.effects.roles import adapting, grouping, shaped
from nept_gam.inference.score_test import NO_EVIDENCE, Test, sandwich_test, score_test
from nept_gam.inference.variance_ratio import VarianceRatio, is_resolved
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.chisquare import chi_squared_tail, quadratic_form, weighted_tail
from nept_gam.numerics.spectra import inverse_root, principal_axes

_FLAT = 1e-9  # a statistic; a curve that its shape holds level is no further from zero


def residual_df(fitted: Fitted) -> float | None:
    """The degrees of freedom of the scale; None where it is known."""
    if fitted.family.scale_known:
        return None
    return max(fitted.rows.used - float(fitted.posterior.edf.sum()), 1.0)


def effect_test(fitted: Fitted, term: Term, scale_df: float | None) -> Test:
    design, posterior = fitted.design, fitted.posterior
    span, unscaled = design.spans[term], posterior.unscaled
    if not unscaled.holds(span):
        return _two_moment_test(fitted, term, scale_df and residual_df(fitted))
    if not np.diag(unscaled.gram)[span].any():
        return NO_EVIDENCE
    if shaped(design.effect(term)).input_shapes:
        return _shape_test(fitted, term, scale_df)
    if posterior.shift is not None and posterior.shift[span].any():
        return _wald_test(fitted, term, posterior.covariance.block(span), scale_df)
    if term.selects and is_departure(design, term, fitted.select):
        levels = [other for other in design.smooths if other.block == term.block]
        return score_test(fitted, {term: np.ones(term.count, bool)}, scale_df, levels)
    if posterior.sampling is not None and not _is_random(fitted, term):
        # λ was chosen as if the model's own errors were right, so the test must not lean on it.
        return score_test(fitted, {term: np.ones(term.count, bool)}, scale_df)
    if not (posterior.penalty[span] > 0).all():
        return _wald_test(fitted, term, posterior.free_block(span), scale_df)
    test = _variance_test if _takes_lambda_as_given(design, term) else _ratio_test
    return test(fitted, term, scale_df)


def _has_groups(design: Design, term: Term) -> bool:
    return bool(grouping(design.effect(term)).group_inputs)


def _is_random(fitted: Fitted, term: Term) -> bool:
    is_penalised = (fitted.posterior.penalty[fitted.design.spans[term]] > 0).all()
    return bool(is_penalised) and _has_groups(fitted.design, term)


def _takes_lambda_as_given(design: Design, term: Term) -> bool:
    """Random groups are shrunk about alike, so λ hardly matters. `select` keeps mgcv's test."""
    return bool(term.selects) or _has_groups(design, term)


def _wald_test(fitted: Fitted, term: Term, covariance: np.ndarray, scale_df: float | None) -> Test:
    posterior, span = fitted.posterior, fitted.design.spans[term]
    gram = posterior.unscaled.cross_product[span, span]
    own = posterior.scale * posterior.unscaled.inverse[span, span]
    shapes = principal_shapes(gram, covariance if posterior.sampling is None else own)[1]
    rank = posterior.traces(term.label, span)[1]
    return curve_test(fitted, shapes, posterior.beta[span], covariance, rank, scale_df)


def curve_test(
    fitted: Fitted,
    shapes: np.ndarray,
    beta: np.ndarray,
    covariance: np.ndarray,
    rank: float,
    scale_df: float | None,
) -> Test:
    """Of the leading `principal_shapes`. With a sandwich, those are from the model's own errors."""
    if fitted.posterior.sampling is None or not len(shapes):
        return fractional_wald(shapes @ beta, rank, scale_df)
    weights = (max(rank, 1) - np.arange(len(shapes))).clip(0, 1)
    root = (shapes.T * np.sqrt(weights))[:, weights > 0]
    return sandwich_test(*quadratic_form(beta, root, covariance), scale_df)


def _shape_test(fitted: Fitted, term: Term, scale_df: float | None) -> Test:
    """The curve that has the shape, against the errors of a free one.

    A monotone term can leave zero in one direction only, which halves a small p-value. A flat
    fit keeps its p-value of 1.
    """
    posterior, span = fitted.posterior, fitted.design.spans[term]
    rank, statistic, p_value = _wald_test(fitted, term, posterior.free_block(span), scale_df)
    if statistic < _FLAT:
        return rank, 0.0, 1.0
    block = fitted.design.blocks[term.block]
    monotone = sum(shape.slope != 0 for shape in shaped(block.source).input_shapes.values())
    is_one_sided = monotone == len(block.keys) and (block.by is None or block.by_levels)
    return rank, statistic, p_value / (2 - p_value) if is_one_sided else p_value


def principal_shapes(gram: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A curve's variances along its uncorrelated shapes, descending, and the map to z-scores.

    With R'R = `gram`, they are the eigenvalues of R `covariance` R', less any lost to rounding.
    """
    values, vectors = np.linalg.eigh(gram)
    root = (vectors * np.sqrt(np.maximum(values, 0))).T
    variances, directions = principal_axes(root @ covariance @ root.T)
    usable = variances > 1e-14 * variances[0]
    return variances[usable], (directions.T @ root)[usable] / np.sqrt(variances[usable, None])


def fractional_wald(z: np.ndarray, rank: float, scale_df: float | None) -> Test:
    """Wood (2013, Biometrika 100, 221): a Wald test of the fitted curve, at a fractional rank."""
    if not len(z):
        return NO_EVIDENCE
    rank = float(np.clip(rank, 1, len(z)))
    whole, part = int(rank), rank % 1
    statistic, cross, weights = float(z[:whole] @ z[:whole]), 0.0, np.ones(whole)
    if part:
        statistic += part * z[whole] ** 2
        cross = np.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
        larger = (1 + part + np.sqrt(1 - part**2)) / 2
        weights = np.r_[weights[1:], larger, 1 + part - larger]
    # The cross term's sign is that of an eigenvector, which is arbitrary, so take both.
    tails = [weighted_tail(weights, statistic + sign * cross, scale_df) for sign in (1, -1)]
    return rank, statistic, float(np.mean(tails))


def _ratio_test(fitted: Fitted, term: Term, scale_df: float | None) -> Test:
    """Whether a fully penalised term's variance is zero, while the other terms' priors stand.

    With S the term's penalty and A its block of the inverse, the shrinkage factors f are the
    eigenvalues of I - √S A √S. Along them, √S β has variance f (1 - f) under the null hypothesis
    that takes the other terms as random, which allows for their smoothing bias.
    """
    posterior, span = fitted.posterior, fitted.design.spans[term]
    roots, rows = np.sqrt(posterior.penalty[span]), posterior.unscaled.inverse[span]
    # A X'WX gives small factors without the cancellation of that difference.
    smoother = roots[:, None] * (rows @ posterior.unscaled.gram[:, span]) / roots
    kept, vectors = principal_axes((smoother + smoother.T) / 2)
    kept, vectors = kept.clip(0, 1), vectors * roots[:, None]
    lost = np.einsum("ij,ij->j", vectors, rows[:, span] @ vectors).clip(1e-300)
    if not (usable := is_resolved(kept)).any():
        return NO_EVIDENCE
    gains = (posterior.beta[span] @ vectors) ** 2 / lost / posterior.scale * usable
    rank, statistic = int(usable.sum()), float(gains.sum())
    if not np.isnan(term.sp).any():
        return rank, statistic, weighted_tail(kept[usable], statistic, scale_df)
    df = None if scale_df is None else scale_df + float(kept.sum())
    squares = gains / np.where(usable, kept, 1)
    total, tuned = (df or 0) + statistic, adapting(fitted.design.effect(term)).chosen_parameters
    return rank, statistic, VarianceRatio(kept / lost, df).test(squares, total, tuned)[1]


def _variance_test(fitted: Fitted, term: Term, scale_df: float | None) -> Test:
    """Wood (2013, Biometrika 100, 1005): whether a fully penalised term's variance is zero.

    The statistic is β' B⁻¹ β / scale, with B the term's block of the inverse A. If its variance is
    zero, β has covariance scale · A (X'WX + S) A, with S the penalty of the other random groups.
    """
    design, posterior = fitted.design, fitted.posterior
    span, random = design.spans[term], np.zeros(design.size)
    for other in design.smooths:
        if other is not term and _has_groups(design, other):
            random[design.spans[other]] = posterior.penalty[design.spans[other]]
    rows, gram = posterior.unscaled.inverse[span], posterior.unscaled.gram
    covariance = rows @ gram @ rows.T + (rows * random[: len(gram)]) @ rows.T
    root, beta = inverse_root(rows[:, span], relative=1e-15), posterior.beta[span]
    if posterior.adjustment and posterior.sampling:
        covariance += posterior.adjustment.excess[span, span]
    statistic, weights = quadratic_form(beta / np.sqrt(posterior.scale), root, covariance)
    if posterior.sampling:
        return sandwich_test(statistic, weights, scale_df)
    weights = weights[weights > 3e-13 * weights[-1]]  # the others are rounding
    return max(len(weights), 1), statistic, weighted_tail(weights, statistic, scale_df)


def _two_moment_test(fitted: Fitted, term: Term, scale_df: float | None) -> Test:
    """For a term whose shrinkage factors f are too many to find.

    The statistic of the two tests above is Σ f χ²₁ under the null hypothesis. A scaled χ² with the
    same mean and variance stands in for that.
    """
    posterior, span = fitted.posterior, fitted.design.spans[term]
    statistic = max(posterior.unscaled.gain(term.label, span, posterior.mode), 0) / posterior.scale
    mean = max(float(posterior.edf[span].sum()), 1e-300)
    ratio = posterior.unscaled.spectrum_ratio(term.label, span)
    p_value = chi_squared_tail(statistic / ratio, mean / ratio, scale_df)
    if not _takes_lambda_as_given(fitted.design, term) and np.isnan(term.sp).any():
        # The likelihood ratio, on a spectrum with those moments, allows for the choice of λ.
        spectrum = _power_spectrum(term.count, mean, ratio)
        allowed = VarianceRatio(spectrum, None).tail(max(statistic - np.log1p(spectrum).sum(), 0))
        p_value = max(p_value, allowed)
    return term.count, statistic, p_value


def _power_spectrum(count: int, edf: float, ratio: float) -> np.ndarray:
    """The μ = c / rankᵖ whose f = μ / (1 + μ) have Σ f = edf and Σ f² / Σ f = ratio."""
    from scipy.optimize import least_squares  # slow to import

    def logs(point: np.ndarray) -> np.ndarray:
        return point[0] - point[1] * np.log(np.arange(1, count + 1))

    def misfit(point: np.ndarray) -> np.ndarray:
        factors = special.expit(logs(point))
        return np.log(np.array([factors.sum(), factors @ factors]) / [edf, edf * ratio] + 1e-300)

    start = np.array([np.clip(special.logit(min(ratio, 0.99)), -99, 99), 1.0])
    return np.exp(logs(least_squares(misfit, start, bounds=([-100, 0], [100, 12])).x))
