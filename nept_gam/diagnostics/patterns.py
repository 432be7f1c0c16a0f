"""Signal that is left in the residuals: along a term's inputs, the prediction, or the rows."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from nept_gam.design.terms import Term
from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.diagnostics.sample import Sample
from nept_gam.effects.base import Effect
from nept_gam.effects.fourier import Fourier
from nept_gam.effects.network import Network
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.effects.spline import CyclicSpline
from nept_gam.effects.tensor import Tensor
from nept_gam.effects.wavelet import Wavelet

NOTABLE_SHARE = 0.01  # of the residual variance
MISSED_SHARE = "share of residual variance missed"
_FEWEST_IN_CELL = 4
_NOTABLE_CORRELATION = 0.1
_LAGS = 20


def excess(squares: Sequence[np.ndarray], count: int) -> tuple[float, float]:
    """The share of variance in the most surprising set of squared z-scores, and its p-value."""
    if not squares:
        return 0.0, 1.0
    sums, sizes = np.array([[each.sum(), len(each)] for each in squares]).T
    best = np.argmax((sums - sizes) / np.sqrt(sizes))
    p_value = len(sums) * special.chdtrc(sizes[best], sums[best])
    return float(max(sums[best] - sizes[best], 0) / count), float(min(p_value, 1))


def cell_pattern(inputs: Sequence[np.ndarray], residuals: np.ndarray) -> tuple[float, float]:
    """`excess` for the residuals' means in cells that are halved along each input in turn."""
    count, squares = len(residuals), []
    if not residuals.any():
        return 0.0, 1.0
    order, places = np.arange(count), np.arange(count)
    ranks = [np.argsort(np.argsort(each, kind="stable")) for each in inputs]
    for depth in range(int(np.log2(max(count / _FEWEST_IN_CELL, 1)))):
        if depth < 1 or len(ranks) > 1:
            parents = (places << depth) // count
            order = order[np.argsort(parents * count + ranks[depth % len(ranks)][order])]
        cells, ordered = (places << depth + 1) // count, residuals[order]
        # The larger of two variances, so that neither uneven spread nor skew passes for a pattern.
        pooled = np.bincount(cells) * np.mean(residuals**2)
        variances = np.maximum(np.bincount(cells, ordered**2), pooled)
        squares.append(np.bincount(cells, ordered) ** 2 / variances)
    return excess(squares, count)


def level_means(sample: Sample) -> Iterator[Finding]:
    """Curves by level are centred, so the levels' own means need a term of their own."""
    design = sample.fitted.design
    present = {design.blocks[term.block].all_keys for term in design.terms}
    factors = {
        by: term.label
        for term in reversed(design.smooths)
        if term.level is not None and design.effect(term).centred
        if (by := design.blocks[term.block].by) is not None and (by,) not in present
    }
    for by, label in factors.items():
        name, levels = sample.fitted.variable(by).expression.name, sample.columns[by].astype(int)
        information = np.bincount(levels, sample.information)
        pulls = np.bincount(levels, sample.scores * np.sqrt(sample.information))
        seen = information > 0
        squares = pulls[seen] ** 2 / information[seen] / np.mean(sample.scores**2)
        share, p_value = excess([squares], sample.count)
        yield Finding(
            "level means",
            MISSED_SHARE,
            share,
            p_value < SIGNIFICANCE and share > NOTABLE_SHARE,
            f"The levels of {name!r} differ in their means, by {share:.0%} of the residual "
            f"variance. A curve such as {label} is centred, and cannot follow that.",
            f"Add {name!r} to the formula as a term of its own.",
            name,
            p_value,
        )


def basis_size(sample: Sample) -> Iterator[Finding]:
    design = sample.fitted.design
    terms = [t for t in design.smooths if not isinstance(design.effect(t), RandomEffect | Network)]
    for term in terms:
        effect, (rows, factor) = design.effect(term), sample.rows_of(term)
        columns = [sample.columns[key][rows] for key in design.blocks[term.block].keys]
        scores = sample.scores[rows] * factor if term.level is None else _within(sample, rows)
        share, p_value = cell_pattern(_places(effect, columns), scores)
        yield Finding(
            "basis size",
            MISSED_SHARE,
            share,
            p_value < SIGNIFICANCE / len(terms) and share > NOTABLE_SHARE,
            f"{term.label} leaves a pattern that makes up {share:.0%} of the residual variance. "
            f"It uses {term_edf(sample, term):.1f} of its {term.count} degrees of freedom.",
            "Raise levels=, or leave it to be chosen."
            if isinstance(effect, Wavelet)
            else "Double k= (and drop any sp=), or use wav() if the curve has jumps or spikes.",
            term.label,
            p_value,
        )


def _within(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """One level's scores without their mean, which no larger basis would remove."""
    roots, scores = np.sqrt(sample.information[rows]), sample.scores[rows]
    scores = scores - roots * (roots @ scores) / (roots @ roots)
    # A level that is predicted perfectly leaves only rounding.
    return scores * (scores @ scores > 1e-6 * len(rows))


def term_edf(sample: Sample, term: Term) -> float:
    return float(sample.fitted.posterior.edf[sample.fitted.design.spans[term]].sum())


def _places(effect: Effect, columns: list[np.ndarray]) -> list[np.ndarray]:
    """The inputs, with a periodic one as its phase."""
    if isinstance(effect, Tensor):
        return [_places(m.effect, [x])[0] for m, x in zip(effect.margins, columns, strict=True)]
    if isinstance(effect, Fourier):
        return [effect.cycle(columns[0])]
    return [effect.axis(columns[0])] if isinstance(effect, CyclicSpline) else columns


def calibration(sample: Sample) -> Iterator[Finding]:
    if sample.is_binary:
        share, p_value = cell_pattern([sample.population_eta], sample.scores)
        yield Finding(
            "calibration",
            MISSED_SHARE,
            share,
            p_value < SIGNIFICANCE and share > NOTABLE_SHARE,
            "Rows with like predictions have the event more or less often than predicted.",
            "Make linear terms smooth, add an interaction, or try another link.",
            p_value=p_value,
        )


def serial_scores(rows: Sample) -> tuple[str, np.ndarray]:
    """The scores in the order, of the rows or of a date, in which neighbours are most alike."""
    scores = rows.scores - rows.scores.mean()
    orders = {"": scores}
    for key, variable in rows.fitted.schema.variables.items():
        if variable.kind == "datetime":
            orders[variable.expression.name] = scores[np.argsort(rows.columns[key], kind="stable")]
    return max(orders.items(), key=lambda item: abs(item[1][1:] @ item[1][:-1]))


def correlations(scores: np.ndarray) -> np.ndarray:
    """At lags 1, 2, …"""
    lags = range(1, min(_LAGS, len(scores) - 1) + 1)
    return np.array([scores[lag:] @ scores[:-lag] for lag in lags]) / (scores @ scores or 1.0)


def autocorrelation(along: str, scores: np.ndarray, spare_share: float) -> Finding:
    products = scores[1:] * scores[:-1]
    value = float(products.sum() / (scores @ scores))
    # A fit that follows the rows makes neighbouring residuals oppose each other, by up to this.
    induced = (1 - spare_share) / spare_share
    size = max(value, -value - induced, 0.0)
    error = np.sqrt(max(products @ products / (scores @ scores) ** 2, 1 / len(scores)))
    p_value = float(2 * special.ndtr(-size / error))
    return Finding(
        "autocorrelation",
        "correlation of neighbouring residuals",
        value,
        p_value < SIGNIFICANCE and size > _NOTABLE_CORRELATION,
        f"Neighbouring residuals, in the order of {repr(along) if along else 'the rows'}, have "
        f"correlation {value:.2f}, so intervals and p-values cannot be trusted.",
        'Add the missing trend, season or lagged response, or s(group, bs="re") for rows that '
        "belong together. With time=, check() suggests lags for ar=."
        + " Ignore this if the rows are sorted by the response."
        * (not along),
        along,
        p_value,
    )
