"""The tests and variances of the terms between which a part of the fit was moved.

They need the rows, so a model works them out when first asked and saves them.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.data import Frame
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.profile import Harmonics, Polynomials, Profile
from nept_gam.design.repeats import observations, shuffled_observations
from nept_gam.design.terms import Addition, Design, Term
from nept_gam.design.training import SAMPLE_ROWS, Training
from nept_gam.effects.roles import adapting, interacting
from nept_gam.inference.effect_tests import curve_test, principal_shapes
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.score_test import NO_EVIDENCE, Test
from nept_gam.inference.significance import term_df
from nept_gam.inference.variance_ratio import VarianceRatio, is_resolved
from nept_gam.inference.whitening import training_timeline
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.spectra import principal_axes
from nept_gam.series.whitening import process_grid

_FIRST_ROWS, _MOST_ROWS = 3000, 20_000  # a test's cost is bounded, and most are plain on few rows
_PLAIN = 1e-15  # a p-value that the summary prints as below this; more rows could add nothing
_MOST_ENTRIES = 30_000_000  # of the dense columns of a test
_MOST_CURVE_COLUMNS = 3000  # a curve's test is cubic in them; beyond, the term's own test stands
_MOST_FEATURES = 256  # of a network's units; its leading shapes are nearly those of all of them
_JITTER = 1e-11  # of each column's own size: the rich bases repeat the terms' own
_NOTHING_LEFT = 1e-6  # of a network's size; as much is lost to float32
_RICH_SIZE = 64  # functions along one number: more than a spline's usual curve needs
_ROWS_A_COLUMN = 5  # of the rich bases, so that most of the rows are left to the test
_LEAST_VARIANCE = 0.5  # of a row, relative to the mean; rare events leave runs of tiny residuals


@dataclass(frozen=True)
class MovedFigures:
    tests: dict[str, Test] = field(default_factory=dict)  # by term
    variances: dict[str, float] = field(default_factory=dict)  # by the first term of each effect


def moved_figures(fitted: Fitted, training: Training, eta: np.ndarray) -> MovedFigures:
    """`eta` is the linear predictor of the training rows."""
    design, figures = fitted.design, MovedFigures()
    # The fit's own sample, which is the same whether the rows were in memory or in parts.
    fair = training.fair
    fair = shuffled_observations(training.columns, SAMPLE_ROWS) if fair is None else fair
    sample = _WorkingRows(fitted, training, eta, fair[:_MOST_ROWS])
    few = sample.at(sample.positions[:_FIRST_ROWS])
    for owner in dict.fromkeys(each.owner for each in design.additions if each.block):
        terms = [term for term in design.terms if term.block == owner]
        figures.variances[terms[0].label] = sample.variance(terms)
        has_given = interacting(design.effect(terms[0])).orthogonal
        if has_given and not _has_taken(design, terms) and fitted.posterior.sampling is None:
            figures.tests.update(_remainder_tests(sample, terms))
        elif sum(term.count for term in terms) <= _MOST_CURVE_COLUMNS:
            figures.tests.update({term.label: _curve_test(fitted, few, term) for term in terms})
    return figures


def _has_taken(design: Design, terms: list[Term]) -> bool:
    """Whether the effect has a part of another one."""
    first = design.spans[terms[0]].start
    return any(
        each.columns[0] != first and not isinstance(block.source, DirectLinks)
        for each, block, _ in design.added_to(terms[0])
    )


class _WorkingRows:
    """Some fitted rows, with their working weights and residuals."""

    def __init__(
        self, fitted: Fitted, training: Training, eta: np.ndarray, positions: np.ndarray
    ) -> None:
        self.fitted, self.training, self.all_eta, self.positions = fitted, training, eta, positions
        self.columns, self.count = observations(training.columns, positions), len(positions)
        self.frame = Frame(self.columns, pd.RangeIndex(self.count), None)
        prior, y = self.columns.get(WEIGHTS, np.ones(self.count)), self.columns[RESPONSE]
        self.eta = eta = eta[positions]
        with np.errstate(all="ignore"):
            _, score, weights = fitted.family.on(self.columns).working(y, eta, prior, HOST, False)
        self.weights = np.maximum(np.nan_to_num(weights), 1e-300)
        self.roots = np.sqrt(self.weights)
        self.residuals = np.nan_to_num(score) / self.roots

    def at(self, positions: np.ndarray) -> "_WorkingRows":
        return _WorkingRows(self.fitted, self.training, self.all_eta, positions)

    def variance(self, terms: list[Term]) -> float:
        design = self.fitted.design
        if interacting(design.effect(terms[0])).orthogonal:
            # The other terms are quicker to evaluate than a network.
            others = [term for term in design.terms if term not in terms]
            values = self.eta - self.columns.get(OFFSET, 0.0)
            values -= Predictor(self.fitted, others, self.frame, were_fitted=True).values()
        else:
            values = Predictor(self.fitted, terms, self.frame, were_fitted=True).values()
        return float(np.cov(values, aweights=self.weights, ddof=0))

    def own(self, places: np.ndarray | slice) -> np.ndarray:
        """Some of the solver's columns, weighted."""
        design = self.fitted.design
        return (
            design.dense(design.to_raw.keep(places), self.columns, self.count) * self.roots[:, None]
        )

    def block(self, block: Block) -> np.ndarray:
        return block.dense(self.columns, self.count, HOST) * self.roots[:, None]


def _curve_test(fitted: Fitted, rows: _WorkingRows, term: Term) -> Test:
    """Wald's test of the whole reported curve.

    Its rank is Σ 2v - v², over the curve's variances v along its principal shapes, in units of the
    scale and at most 1. For a curve alone in a model, those are its shrinkage factors.
    """
    design, posterior = fitted.design, fitted.posterior
    added = [rows.block(block)[:, part] for _, block, part in design.added_to(term)]
    X = np.hstack([rows.own(design.spans[term]), *added])
    to_term = design.to_term(term)
    covariance = posterior.covariance.of(to_term)
    gram = X.T @ X * (fitted.rows.used / rows.count)
    own = posterior.scale * posterior.unscaled.of(to_term) if posterior.sampling else covariance
    variances, shapes = principal_shapes(gram, own)
    shares = np.minimum(variances / posterior.scale, 1)
    rank, df = float(shares @ (2 - shares)), term_df(fitted, term)
    return curve_test(fitted, shapes, to_term @ posterior.beta, covariance, rank, df)


def _remainder_tests(sample: _WorkingRows, terms: list[Term]) -> dict[str, Test]:
    spans, unscaled = sample.fitted.design.spans, sample.fitted.posterior.unscaled
    others = [t for t, span in spans.items() if t not in terms and unscaled.holds(span)]
    width = sum(term.count for term in others) + terms[0].count + 1
    tests: dict[str, Test] = {}
    most = min(sample.count, max(_MOST_ENTRIES // width, _FIRST_ROWS))
    for count in sorted({min(_FIRST_ROWS, most), most}):
        if open_ := [t for t in terms if t.label not in tests or tests[t.label][2] >= _PLAIN]:
            rows, whiten = _independent(sample, count)
            if whiten.shape[0] > _ROWS_A_COLUMN:
                null = _NullModel(rows, whiten, terms, others)
                tests |= {term.label: null.test(term) for term in open_}
    return tests


def _independent(sample: _WorkingRows, count: int) -> tuple[_WorkingRows, scipy.sparse.csr_array]:
    """Some rows, and the matrix that takes them to up to `count` with independent errors."""
    fitted, training = sample.fitted, sample.training
    if fitted.series is None or fitted.correlation is None:
        return sample.at(sample.positions[:count]), scipy.sparse.eye_array(count, format="csr")
    timeline, process = training_timeline(fitted.series, training), fitted.correlation.process
    grid = process_grid(timeline, process)
    lagged = grid.rows[grid.slots[:, None] - np.r_[0, process.lags]]
    lagged = lagged[(lagged >= 0).all(axis=1)][-count:]
    used, places = np.unique(lagged, return_inverse=True)
    values = np.tile(np.r_[1, -process.coefficients] * process.variance**0.5, len(lagged))
    starts = lagged.shape[1] * np.arange(len(lagged) + 1)
    whiten = scipy.sparse.csr_array((values, places.ravel(), starts), (len(lagged), len(used)))
    return sample.at(np.arange(len(timeline.times))[timeline.order][used]), whiten


class _NullModel:
    """The model without a network, but with rich unpenalised bases for all that it handed over.

    So what a stiff curve misses is not taken for something that remains. The `others` keep their
    priors, and the terms that are too large for that their fitted values.
    """

    def __init__(
        self,
        rows: _WorkingRows,
        whiten: scipy.sparse.csr_array,
        terms: list[Term],
        others: list[Term],
    ) -> None:
        posterior, design = rows.fitted.posterior, rows.fitted.design
        self.rows, self.whiten, self.design = rows, whiten, design
        self.gifts = _gifts(design, terms[0])
        places = np.r_[(np.empty(0, int), *(design.spans[term] for term in others))]
        rich = _rich_blocks([block for _, block in self.gifts], whiten.shape[0])
        X = whiten @ np.hstack([rows.own(places), rows.roots[:, None], *map(rows.block, rich)])
        penalty = np.r_[posterior.penalty[places], np.zeros(X.shape[1] - len(places))]
        gram = X.T @ X
        gram[np.diag_indices(len(gram))] += penalty + _JITTER * np.diag(gram) + 1e-300
        # With the priors as further rows, the fit is a projection on the columns of `basis`.
        stacked = np.vstack([X, np.diag(np.sqrt(penalty))[penalty > 0]])
        lower = scipy.linalg.cholesky(gram, lower=True)
        self.basis = scipy.linalg.solve_triangular(lower, stacked.T, lower=True).T
        self.top = self.basis[: len(X)]
        self.spare = np.maximum(1 - np.einsum("ij,ij->i", self.top, self.top), 1e-6)
        self.target = X[:, : len(places)] @ posterior.beta[places] + whiten @ rows.residuals
        self.links = np.empty((len(X), 0))
        for each, block, part in design.added_to(terms[0]):
            if isinstance(block.source, DirectLinks):
                plain = rows.block(replace(block, by=None, by_levels=0))
                self.links = whiten @ plain @ each.amounts[part]
                self.target += self.links @ posterior.beta[each.columns]

    def test(self, term: Term) -> Test:
        """The likelihood ratio test, with each row's variance taken from the residuals like it."""
        span, count = self.design.spans[term], len(self.top)
        own = self.whiten @ self.rows.own(span)
        residuals = self._left(self.target + own @ self.rows.fitted.posterior.beta[span])
        features, size = self._features(term, own)
        left = self._left(features)
        scale = residuals[:count] @ residuals[:count] / self.spare.sum()
        if not scale > 0 or not np.linalg.norm(left) > _NOTHING_LEFT * size:
            return NO_EVIDENCE
        variances = np.full(len(left), scale)
        local = self.top @ (self.top.T @ (residuals[:count] ** 2 / self.spare))
        variances[:count] = np.maximum(local, _LEAST_VARIANCE * scale)
        scores = left.T @ residuals
        left *= np.sqrt(variances)[:, None]
        spectrum, vectors = principal_axes(left.T @ left)
        spectrum = spectrum.clip(1e-300)
        usable = is_resolved(spectrum)
        squares = np.where(usable, scores @ vectors, 0) ** 2 / spectrum
        tuned = adapting(self.design.effect(term)).chosen_parameters
        return int(usable.sum()), *VarianceRatio(spectrum, None).test(squares, tuned=tuned)

    def _features(self, term: Term, own: np.ndarray) -> tuple[np.ndarray, float]:
        """What remains of the term's columns, at equal prior variances, and how large they were."""
        penalties = term.diagonals.sum(axis=0)
        chosen = np.argsort(penalties, kind="stable")[:_MOST_FEATURES]
        spreads = np.maximum(penalties[chosen], 1e-6 * penalties.max()) ** -0.5
        features = own[:, chosen] * spreads
        size = float(np.linalg.norm(features - features.mean(axis=0)))
        for each, block in self.gifts:
            amounts = each.amounts[:, self.design.spans[term].start - each.columns[0] + chosen]
            features -= self.whiten @ self.rows.block(block) @ (amounts * spreads)
        # A link is about as free as the network's leading shape.
        links = self.links * own.any(axis=1, keepdims=True)
        links *= size / 2 / (np.linalg.norm(links, axis=0) + 1e-100)
        return np.hstack([features, links]), size

    def _left(self, values: np.ndarray) -> np.ndarray:
        """The residuals of the fit to `values`, on the rows and then on the priors' rows."""
        left = -self.basis @ (self.top.T @ values)
        left[: len(values)] += values
        return left


def _gifts(design: Design, network: Term) -> list[tuple[Addition, Block]]:
    """What other effects took from the network whose first term that is."""
    first = design.spans[network].start
    return [
        (each, each.block)
        for each in design.additions
        if each.block and each.owner != network.block and each.columns[0] == first
    ]


def _rich_blocks(blocks: list[Block], row_count: int) -> list[Block]:
    """Those profiles, with as many terms along each number as the rows allow."""
    room, rich = row_count / _ROWS_A_COLUMN / max(len(blocks), 1), []
    for block in blocks:
        if not isinstance(block.source, Profile):
            continue
        axes = block.source.axes
        numbers = [axis for axis in axes if isinstance(axis, Polynomials | Harmonics)]
        fixed = block.count / math.prod(axis.size for axis in numbers)
        usual = max(_RICH_SIZE * 4 ** (len(numbers) - 1), block.count / fixed)
        size = int(min(room / fixed, usual) ** (1 / max(len(numbers), 1)))
        if size:
            axes = tuple(replace(a, size=size | 1) if a in numbers else a for a in axes)
            rich.append(replace(block, source=Profile(axes)))
    return rich
