"""A test of several terms or penalties at once, which does not depend on the λ chosen for them.

With many λ, REML finds a mixture at which noise looks like signal, so a test at the chosen ones
rejects too often. This one tries three degrees of smoothness that are fixed beforehand.
"""

from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np

from nept_gam.design.terms import Term
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.chisquare import quadratic_form, weighted_tail
from nept_gam.numerics.spectra import inverse_root

Test: TypeAlias = tuple[float, float, float]
"""Its reference degrees of freedom, its statistic as a chi-squared, and its p-value."""

NO_EVIDENCE: Test = 0.0, 0.0, 1.0

# Penalties, against the information on a term's smoothest bend: about 1, 4 and all of its shapes.
_STIFFNESSES = (0.3, 1e-2, 1e-5)
_DEPENDENT = 1e-9  # of unit information; the slopes of all levels sum to a common one


def score_test(
    fitted: Fitted,
    tested: Mapping[Term, np.ndarray],
    scale_df: float | None,
    idle: Collection[Term] = (),
) -> Test:
    """The df, χ² and p-value of the hypothesis that the marked columns are zero.

    With u their score and N its covariance, u' (N + S)⁻¹ u is a weighted sum of χ²₁ variables for
    any fixed penalty S. Simes's rule combines the p-values. Under the hypothesis the `idle` terms
    are zero too, and all others vary as their penalties say. The covariance must hold the columns.
    """
    score, covariance, sandwich = _score(fitted, tested, idle)
    shape, first = np.zeros(len(score)), 0
    for term, columns in tested.items():
        roughness = term.diagonals[: len(term.sp) - term.selects, columns].sum(axis=0)
        own, roughness = first + np.flatnonzero(roughness), roughness[roughness > 0]
        if len(own):
            relative = covariance[np.ix_(own, own)] / np.sqrt(np.outer(roughness, roughness))
            shape[own] = roughness * np.linalg.eigvalsh(relative)[-1]
        first += int(columns.sum())
    if not (informed := np.diag(covariance) > 0).any():
        return NO_EVIDENCE
    score, covariance, shape = score[informed], covariance[informed][:, informed], shape[informed]
    sandwich = None if sandwich is None else sandwich[informed][:, informed]
    stiffnesses = _STIFFNESSES if shape.any() else (0.0,)
    tests = [
        _at_penalty(score, covariance, sandwich, each * shape, scale_df) for each in stiffnesses
    ]
    tests.sort(key=lambda test: (test[2], test))
    return *tests[0][:2], min(test[2] * len(tests) / (j + 1) for j, test in enumerate(tests))


def _score(
    fitted: Fitted, tested: Mapping[Term, np.ndarray], idle: Collection[Term]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """u = B⁻¹ β and N = M (X'WX + S) M', for M = B⁻¹ A, with S that of the terms that vary.

    β and A are the tested rows of the coefficients and of the inverse, and B is their own block.
    With a sandwich, the third is what N becomes.
    """
    design, posterior = fitted.design, fitted.posterior
    places = np.concatenate([design.spans[t].start + np.flatnonzero(c) for t, c in tested.items()])
    inverse, gram = posterior.unscaled.inverse, posterior.unscaled.gram
    size, kept = len(inverse), design.parametric_columns
    rows = 1.0 * (places[:, None] == np.arange(size))
    if (is_parametric := places < len(kept)).any():  # as written, with numbers that are not centred
        written = design.parametric.to_user[kept[places[is_parametric]]][:, kept]
        rows[is_parametric, : len(kept)] = written.toarray()
    rows /= np.sqrt(np.einsum("ij,ij->i", rows @ inverse, rows))[:, None]
    spread, units = rows @ inverse, np.where(is_parametric, 1, rows.max(axis=1))[:, None]
    right = np.column_stack([spread, np.eye(len(rows)), rows @ posterior.mode[:size]])
    solved = units * np.linalg.lstsq(spread @ rows.T, right, 1e-15)[0]
    varying = posterior.penalty.copy()
    varying[places] = 0
    for term in idle:
        varying[design.spans[term]] = 0
    pulls, turn = solved[:, :size], solved[:, size:-1]
    covariance = (pulls @ gram + pulls * varying[:size]) @ pulls.T
    sandwich = None
    if posterior.adjustment and posterior.sampling:
        sandwich = covariance + turn @ (rows @ posterior.adjustment.excess @ rows.T) @ turn.T
    return solved[:, -1] / np.sqrt(posterior.scale), covariance, sandwich


def _at_penalty(
    score: np.ndarray,
    covariance: np.ndarray,
    sandwich: np.ndarray | None,
    penalty: np.ndarray,
    scale_df: float | None,
) -> Test:
    root = inverse_root(covariance + np.diag(penalty), absolute=_DEPENDENT)
    if sandwich is not None:
        return sandwich_test(*quadratic_form(score, root, sandwich), scale_df)
    return _scaled_test(*quadratic_form(score, root, covariance), scale_df)


def sandwich_test(statistic: float, weights: np.ndarray, df: float | None) -> Test:
    """A statistic with the model's own metric, whose χ² weights are from a sandwich.

    Few clusters leave that too noisy to invert (Rao and Scott, 1984). The sum of the weights has
    `df` degrees of freedom for each direction that counts (Thomas and Rao, 1987).
    """
    if not weights.any():
        return NO_EVIDENCE
    return _scaled_test(statistic, weights, df and df * weights.sum() ** 2 / (weights @ weights))


def _scaled_test(statistic: float, weights: np.ndarray, scale_df: float | None) -> Test:
    """Its df and statistic are those of the plain χ² that has the same two moments."""
    unit = weights @ weights / weights.sum()
    return weights.sum() / unit, statistic / unit, weighted_tail(weights, statistic, scale_df)
