"""Signal that is left in the residuals: along a term's inputs or the prediction."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.linalg
from scipy import special

from nept_gam.design.terms import Term
from nept_gam.diagnostics.finding import Finding
from nept_gam.diagnostics.rows import CheckedRows
from nept_gam.domain.runs import first_column
from nept_gam.effects.base import Effect
from nept_gam.effects.mapped import MappedEffect
from nept_gam.effects.roles import periodic, shaped
from nept_gam.effects.tensor import Tensor
from nept_gam.effects.wavelet import Wavelet
from nept_gam.inference.components import random_terms
from nept_gam.inference.significance import term_edf

MISSED_SHARE = "share of residual variance missed"
_CALIBRATION_BINS = 10  # deciles, as is customary
_FEWEST_IN_CELL = 4  # the mean of fewer scores is far from normal


def excess(squares: Sequence[np.ndarray], count: int) -> tuple[float, float]:
    """The share of variance in the most surprising set of squared z-scores, and its p-value."""
    if not squares:
        return 0.0, 1.0
    sums, sizes = np.array([[each.sum(), len(each)] for each in squares]).T
    best = np.argmax((sums - sizes) / np.sqrt(sizes))
    p_value = len(sums) * special.chdtrc(sizes[best], sums[best])
    return float(max(sums[best] - sizes[best], 0) / count), float(min(p_value, 1))


def cell_orders(
    inputs: Sequence[np.ndarray], fewest: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """An order of the rows and each one's cell, as cells are halved along each input in turn."""
    count = len(inputs[0])
    order, places = np.arange(count), np.arange(count)
    orders = [np.argsort(np.argsort(each, kind="stable")) for each in inputs]
    for depth in range(int(np.log2(max(count / fewest, 1)))):
        if depth < 1 or len(orders) > 1:
            parents = (places << depth) // count
            order = order[np.argsort(parents * count + orders[depth % len(orders)][order])]
        yield order, (places << depth + 1) // count


def cell_pattern(
    inputs: Sequence[np.ndarray], scores: np.ndarray, emphasis: np.ndarray
) -> tuple[float, float]:
    """`excess` for the score tests of cells of every size."""
    count, squares, pulls = len(scores), [], scores * emphasis
    if not (pulls**2).any():
        return 0.0, 1.0
    expected = emphasis**2 * (pulls @ pulls / (emphasis @ emphasis))
    for order, cells in cell_orders(inputs, _FEWEST_IN_CELL):
        ordered = pulls[order]
        # The larger of two variances, so that neither uneven spread nor skew passes for a pattern.
        pooled = np.bincount(cells, expected[order]).clip(1e-300)
        variances = np.maximum(np.bincount(cells, ordered**2), pooled)
        squares.append(np.bincount(cells, ordered) ** 2 / variances)
    return excess(squares, count)


def _bend(x: np.ndarray, scores: np.ndarray, emphasis: np.ndarray) -> tuple[float, float]:
    """The share of variance that a cubic in the rank adds to a line, and the p-value of that.

    With few rows it is keener than cells. Of the plain and the robust F test, the milder counts.
    """
    from statsmodels.regression.linear_model import OLS

    line = scipy.linalg.orth(emphasis[:, None] * np.vander((x - x.mean()) / (np.ptp(x) or 1), 2))
    both = np.column_stack([emphasis[:, None] * np.vander(ranks(x), 4), scores])
    both -= line @ (line.T @ both)
    directions, sizes, _ = np.linalg.svd(both[:, :-1], full_matrices=False)
    directions = directions[:, sizes > 1e-3 * np.linalg.norm(emphasis)]
    if not directions.size or len(x) < 3 * _FEWEST_IN_CELL or not both[:, -1].any():
        return 0.0, 1.0
    plain, robust = (
        OLS(both[:, -1], directions).fit(cov_type=kind) for kind in ("nonrobust", "HC3")
    )
    smallest = min(float(plain.fvalue), float(robust.fvalue))
    p_value = special.fdtrc(directions.shape[1], len(x) - 2 - directions.shape[1], smallest)
    return max(float(plain.rsquared_adj), 0.0), float(p_value)


def ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1, and equal for equal values."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places] / len(values)


def level_means(sample: CheckedRows) -> Iterator[Finding]:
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
        squares = (
            pulls[seen] ** 2
            / information[seen]
            / np.average(sample.scores**2, 0, sample.information)
        )
        share, p_value = excess([squares], sample.count)
        yield Finding(
            "level means",
            MISSED_SHARE,
            share,
            sample.is_notable(share, p_value),
            f"The levels of {name!r} differ in their means, by {share:.0%} of the residual "
            f"variance. A curve such as {label} is centred, and cannot follow that.",
            f"Add {name!r} to the formula as a term of its own.",
            name,
            p_value,
        )


@dataclass(frozen=True, eq=False)
class Inputs:
    """The inputs of an effect, or a column that only parametric terms use."""

    label: str
    keys: Sequence[str]
    term: Term | None = None

    def on(self, sample: CheckedRows) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """The rows that they act on, their values there, and each row's weight in a test."""
        present = np.arange(sample.count)[sample.fitted.present(self.keys, sample.columns)]
        rows, factor = sample.rows_of(self.term) if self.term else (present, 1.0)
        columns = [first_column(sample.columns[key])[rows] for key in self.keys]
        if self.term:
            columns = _places(sample.fitted.design.effect(self.term), columns)
        return rows, columns, sample.emphasis[rows] * factor

    def pattern(self, sample: CheckedRows, scores: np.ndarray) -> tuple[float, float]:
        rows, columns, emphasis = self.on(sample)
        scores = scores[rows]
        if self.term and self.term.level is not None:
            scores = _within(scores, np.sqrt(sample.information[rows]))
        found = cell_pattern(columns, scores, emphasis)
        if self.term is not None:
            return found
        share, p_value = min(found, _bend(columns[0], scores, emphasis), key=lambda test: test[1])
        return share, min(2 * p_value, 1.0)


def curve_inputs(sample: CheckedRows) -> list[Inputs]:
    """Everything along which the model might be too stiff."""
    fitted, design = sample.fitted, sample.fitted.design

    def columns(terms: Iterable[Term]) -> dict[str, None]:
        keys = (key for term in terms for key in design.blocks[term.block].keys)
        numbers = (fitted.variable(key) for key in keys if fitted.variable(key).levels is None)
        return dict.fromkeys(name for each in numbers for name in each.expression.columns)

    straight = set(random_terms(fitted))
    curves = [term for term in design.smooths if term not in straight]
    found = [Inputs(t.label, design.blocks[t.block].keys, t) for t in curves]
    bent = columns(curves)
    for name in columns(term for term in fitted.written_terms if not term.is_smooth):
        if name not in bent and len(np.unique(sample.columns[key := fitted.column_keys[name]])) > 2:
            found.append(Inputs(name, [key]))
    return found


def stiffness(sample: CheckedRows) -> Iterator[Finding]:
    """Whether a basis is too small, or a parametric term should be a curve. Networks are apart."""
    design, tested = sample.fitted.design, curve_inputs(sample)
    tested = [
        each
        for each in tested
        if not (each.term and isinstance(design.effect(each.term), MappedEffect))
    ]
    for each in tested:
        share, p_value = each.pattern(sample, sample.scores)
        percent = f"{share:.0%}" if share > 0.01 else f"{share:.1%}"
        size = f"a pattern that makes up {percent} of the residual variance."
        if (term := each.term) is None:
            check, message = "linearity", f"The terms in {each.label!r} leave {size}"
            remedy = f"Give {each.label!r} a curve with s(), or transform it."
        else:
            used = f"{term_edf(sample.fitted, term):.1f} of its {term.count} degrees of freedom"
            check, message = "basis size", f"{term.label} leaves {size} It uses {used}."
            remedy = "Double k= (and drop any sp=), or use wav() if the curve has jumps or spikes."
            if isinstance(design.effect(term), Wavelet):
                remedy = "Raise levels=, or leave it to be chosen."
            elif shaped(design.effect(term)).input_shapes:
                remedy = "The data may not have that shape. Compare with a fit that leaves it out."
        flagged = sample.is_notable(share, p_value * len(tested))
        yield Finding(check, MISSED_SHARE, share, flagged, message, remedy, each.label, p_value)


def _within(scores: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """One level's scores without their mean, which no larger basis would remove."""
    scores = scores - roots * (roots @ scores) / (roots @ roots)
    # A level that is predicted perfectly leaves only rounding.
    return scores * (scores @ scores > 1e-6 * len(scores))


def _places(effect: Effect, columns: list[np.ndarray]) -> list[np.ndarray]:
    """The inputs, with a periodic one as its phase."""
    if isinstance(effect, Tensor):
        return [x for m, own in effect.dealt(columns) for x in _places(m.effect, list(own))]
    cycles = (periodic(effect).cycle_along(j) for j in range(len(columns)))
    return [x if cycle is None else cycle(x) for cycle, x in zip(cycles, columns, strict=True)]


def calibration(sample: CheckedRows) -> Iterator[Finding]:
    """Whether events, or rows under a quantile, are as common as predicted all along the range."""
    if tau := sample.family.quantile_level:
        message = (
            f"The share of rows under the fitted quantile, {np.mean(sample.y <= sample.eta):.1%} "
            f"in all, departs from {tau:.1%} where the prediction is high or low."
        )
        remedy = "Make linear terms smooth, add an interaction, or transform the response."
    elif sample.is_binary:
        message = "Rows with like predictions have the event more or less often than predicted."
        remedy = "Make linear terms smooth, add an interaction, or try another link."
    else:
        return
    share, p_value = cell_pattern([sample.population_eta], sample.scores, sample.emphasis)
    flagged = sample.is_notable(share, p_value)
    yield Finding("calibration", MISSED_SHARE, share, flagged, message, remedy, p_value=p_value)


def event_rates(predictions: np.ndarray, events: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """In bins of the prediction, with Wilson's 95% intervals."""
    count = int(np.clip(len(events) // 20, 2, _CALIBRATION_BINS))
    edges = np.quantile(predictions, np.arange(1, count) / count)
    bins = np.unique(np.searchsorted(edges, predictions), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    observed, size = np.bincount(bins, weights * events) / totals, np.bincount(bins, weights**2)
    pull = 1.96**2 * size / totals**2
    centre = (observed + pull / 2) / (1 + pull)
    half = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4) / (1 + pull)
    predicted = np.bincount(bins, weights * predictions) / totals
    columns = {"predicted": predicted, "observed": observed, "rows": np.bincount(bins)}
    return pd.DataFrame(columns | {"lower": centre - half, "upper": centre + half})
