"""Smoothing parameters read as variances, and the effects of random groups."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
import scipy.sparse
from scipy import special

from nept_gam.design.terms import Term
from nept_gam.design.turning import bundles_of
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.errors import ArgumentError
from nept_gam.fitting.shears import shear_pairs
from nept_gam.inference.significance import check_alpha, critical_value
from nept_gam.model.fitted import Fitted

_COLUMNS = ["variance", "sd", "correlation", "lower", "upper"]
_ALMOST_ONE = 1 - 1e-15  # Fisher's z is then finite
_LEAST_EDF = 0.01  # with less, a term's correlations show only where the search stopped

Row = tuple[str, list[float]]


def variance_components(fitted: Fitted, alpha: float) -> pd.DataFrame:
    check_alpha(alpha)
    components = _Components(fitted, alpha)
    rows = [row for term in fitted.design.smooths for row in components.of(term)]
    if not (fitted.family.scale_known or fitted.scale_part):
        rows.append(components.scale())
    table = pd.DataFrame([row for _, row in rows], [name for name, _ in rows], _COLUMNS, float)
    return table if bundles_of(fitted.design) else table.drop(columns="correlation")


def random_terms(fitted: Fitted) -> list[Term]:
    """Those with intercepts or slopes by group."""
    design, kinds = fitted.design, (RandomEffect, CorrelatedEffect)
    return [term for term in design.smooths if isinstance(design.effect(term), kinds)]


def random_components(fitted: Fitted, alpha: float) -> list[Row]:
    """The rows of those terms and of the scale, if there are any such terms."""
    if not (terms := random_terms(fitted)):
        return []
    components = _Components(fitted, alpha)
    rows = [row for term in terms for row in components.of(term)]
    return rows if fitted.family.scale_known or fitted.scale_part else [*rows, components.scale()]


def random_effects(fitted: Fitted, label: str, alpha: float) -> pd.DataFrame:
    term, design, posterior = fitted.term_named(label, "term"), fitted.design, fitted.posterior
    block, span = design.blocks[term.block], design.spans[term]
    if term not in random_terms(fitted) or len(block.group_keys) > 1:
        raise ArgumentError(
            f"term: {term.label} is not a random effect on one grouping, such as (x | g) or "
            "(1 | a:b). Use partial_effect() for it."
        )
    if isinstance(effect := design.effect(term), CorrelatedEffect):
        names, components = effect.names, effect.components
    else:
        slopes = (fitted.variable(key) for key in block.keys if key not in block.group_keys)
        names = (":".join(each.expression.name for each in slopes) or "Intercept",)
        components = np.ones((1, 1))
    group = fitted.variable(block.group_keys[0])
    levels = group.decode(np.arange(len(group.level_values)))
    index = pd.MultiIndex.from_product([levels, names], names=[group.expression.name, "effect"])
    rows = scipy.sparse.kron(scipy.sparse.eye_array(len(levels)), components, format="csr")
    estimate = rows @ posterior.beta[span]
    se = np.sqrt(posterior.covariance.variances(rows, span).clip(0))
    half = critical_value(fitted, alpha) * se
    columns = {"estimate": estimate, "se": se, "lower": estimate - half, "upper": estimate + half}
    return pd.DataFrame(columns, index)


class _Components:
    """Intervals are Wald's, for log variances and Fisher's z of correlations.

    Slopes are in each chosen log λ, then the shears, and last the log scale at given λ.
    """

    def __init__(self, fitted: Fitted, alpha: float) -> None:
        self._design, self._posterior = design, posterior = fitted.design, fitted.posterior
        # The curvature of GCV is not that of a likelihood.
        self._reach = np.nan if fitted.method == "gcv" else -special.ndtri(alpha / 2)
        self._covariance = np.pad(posterior.rho_covariance(1e-8), (0, 1))
        self._diagonals, chosen = design.penalty_diagonals(), posterior.chosen
        axes = np.eye(len(self._covariance))
        self._by_penalty = np.zeros((len(chosen), len(axes)))
        self._by_penalty[chosen] = axes[: chosen.sum()]
        squares = posterior.mode * posterior.unscaled.coupling(posterior.mode)
        pulls = list(posterior.lambdas[chosen] * (self._diagonals[chosen] @ squares))
        self._shears: dict[int, list[tuple[int, int, np.ndarray]]] = {}
        for bundle in bundles_of(design):
            lambdas, effects = (
                bundle.by_group(posterior.penalty)[0],
                bundle.by_group(posterior.mode),
            )
            for i, j in shear_pairs(lambdas):
                self._shears.setdefault(bundle.span.start, []).append((i, j, axes[len(pulls)]))
                pulls.append(-2 * lambdas[i] * effects[:, i] @ effects[:, j])
        self._scale_slopes = axes[-1].copy()
        if (rows := posterior.scale_rows) is not None:  # its estimate moves with the others
            self._scale_slopes[:-1] = np.array(pulls) / (rows * posterior.criterion_scale)
            self._covariance[-1, -1] = 2 * fitted.gamma / rows
        firsts = np.cumsum([0, *(len(term.sp) for term in design.terms)])
        self._leaders = dict(
            zip(design.terms, np.split(design.penalty_leaders, firsts[1:-1]), strict=True)
        )

    def scale(self) -> Row:
        return self._variance("scale", self._posterior.criterion_scale, self._scale_slopes)

    def of(self, term: Term) -> Iterator[Row]:
        places = self._leaders[term]
        # A multiple of the identity gives the variance of the coefficients themselves.
        sizes = [d.max() if len(np.unique(d[d > 0])) == 1 else 1.0 for d in self._diagonals[places]]
        with np.errstate(divide="ignore"):
            variances = self._posterior.criterion_scale / (self._posterior.lambdas[places] * sizes)
        slopes = self._scale_slopes - self._by_penalty[places]
        if isinstance(effect := self._design.effect(term), CorrelatedEffect):
            return self._correlated(term, effect, variances, slopes)
        return map(self._variance, term.penalty_labels, variances, slopes)

    def _correlated(
        self, term: Term, effect: CorrelatedEffect, variances: np.ndarray, slopes: np.ndarray
    ) -> Iterator[Row]:
        """From the variances of its components, and the slopes of their logarithms."""
        columns, names = effect.components, effect.names
        covariance = columns * variances @ columns.T
        moves = np.einsum("ak,bk,kp->abp", columns * variances, columns, slopes)
        for i, j, axis in self._shears[self._design.spans[term].start]:
            half = variances[j] * np.outer(columns[:, i], columns[:, j])
            moves += (half + half.T)[:, :, None] * axis
        sds = np.sqrt(covariance.diagonal())
        moves /= np.outer(sds, sds)[:, :, None]
        for a, name in enumerate(names):
            yield self._variance(f"{term.label}[{name}]", covariance[a, a], moves[a, a])
        is_gone = self._posterior.edf[self._design.spans[term]].sum() < _LEAST_EDF
        for a, b in combinations(range(len(names)), 2):
            value = np.clip(covariance[a, b] / (sds[a] * sds[b]), -_ALMOST_ONE, _ALMOST_ONE)
            slope = (moves[a, b] - value * (moves[a, a] + moves[b, b]) / 2) / (1 - value**2)
            ends = np.tanh(np.arctanh(value) + self._half_width(slope) * np.array([-1, 1]))
            row = [0, np.nan, 0, -1, 1] if is_gone else [covariance[a, b], np.nan, value, *ends]
            yield f"{term.label}[{names[a]}, {names[b]}]", row

    def _variance(self, label: str, variance: float, slopes: np.ndarray) -> Row:
        sd, factor = np.sqrt(variance), np.exp(np.minimum(self._half_width(slopes) / 2, 300))
        return label, [variance, sd, np.nan, sd / factor, sd * factor]

    def _half_width(self, slopes: np.ndarray) -> float:
        return self._reach * np.sqrt(max(slopes @ self._covariance @ slopes, 0))
