"""Whether a network is wide enough, judged by drawing it again."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from nept_gam.design.terms import Term
from nept_gam.diagnostics.finding import NOTABLE_SHARE, SIGNIFICANCE, Finding
from nept_gam.diagnostics.patterns import MISSED_SHARE, excess
from nept_gam.diagnostics.rows import CheckedRows
from nept_gam.effects.mapped import MappedEffect
from nept_gam.inference.prediction import dense_rows
from nept_gam.inference.significance import term_edf

_MOST_ROWS = 3000  # each refit is dense, and costs up to the cube of this
_FEWEST_ROWS = 20  # four for each direction tested, and five directions
_LEAST_RIVAL_WIDTH = 256  # wide enough to draw what a narrow network misses


class _Refit:
    """A network's part of the penalised fit, on some rows that stand for all of them."""

    def __init__(self, sample: CheckedRows, term: Term) -> None:
        fitted, design, posterior = sample.fitted, sample.fitted.design, sample.fitted.posterior
        rows, factor = sample.rows_of(term)
        self.total_rows = len(rows) * fitted.rows.used / sample.count
        most = _MOST_ROWS if term.count <= _MOST_ROWS // 2 else _MOST_ROWS // 3
        rows, factor = rows[:most], factor[:most]
        self._share = len(rows) / self.total_rows
        columns = {key: column[rows] for key, column in sample.columns.items()}
        near = [
            other
            for other in design.terms
            if other is not term
            and not (block := design.blocks[other.block]).group_keys
            and (other.block == 0 or set(block.all_keys) & set(design.blocks[term.block].all_keys))
            and other.block != term.block
            and posterior.unscaled.holds(design.spans[other])
        ]
        links = design.fitted_columns(term)[term.count :]
        places = np.concatenate([*map(design.fitted_columns, near), links])
        roots = np.sqrt(sample.information[rows])
        self.inputs = design.blocks[term.block].inputs(columns)
        self._factor = (roots * factor)[:, None]
        self._others = dense_rows(fitted, design.to_raw.keep(places), columns, len(rows))
        self._others *= roots[:, None]
        self._penalty = posterior.penalty[places]
        self._lambda = posterior.penalty[design.spans[term]].max(initial=0)
        self.scores = sample.scores[rows]
        # The noise shrinks to what it would average out to over all the rows.
        curve = roots * sample.predictor([*near, term]).values()[rows] / np.sqrt(sample.scale)
        self.target = curve + self.scores * np.sqrt(self._share)

    def features(self, network: MappedEffect) -> np.ndarray:
        """Φ or, if it has more columns than rows, a square matrix with the same Φ Φ'."""
        features = network.basis(self.inputs) * self._factor
        if features.shape[1] <= len(features):
            return features
        values, vectors = np.linalg.eigh(features @ features.T)
        return vectors * np.sqrt(values.clip(0))

    def smooth(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        X = np.hstack([self._others, features])
        penalty = np.r_[self._penalty, np.full(features.shape[1], self._lambda)] * self._share
        gram = X.T @ X
        gram += np.diag(penalty + 1e-10 * np.diag(gram) + 1e-300)
        return X @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), X.T @ targets)


def networks(sample: CheckedRows) -> Iterator[Finding]:
    for term in sample.fitted.design.smooths:
        network = sample.fitted.design.effect(term)
        if isinstance(network, MappedEffect) and len(sample.rows_of(term)[0]) >= _FEWEST_ROWS:
            yield from _network(sample, term, network)


def _network(sample: CheckedRows, term: Term, network: MappedEffect) -> Iterator[Finding]:
    refit, width = _Refit(sample, term), network.width
    other = rival = refit.features(network.resized(width, refit.inputs, redrawn=True))
    if width < _LEAST_RIVAL_WIDTH:
        rival = refit.features(network.resized(_LEAST_RIVAL_WIDTH, refit.inputs, redrawn=True))
    smoothed = refit.smooth(refit.features(network), np.column_stack([refit.target, rival]))
    enough = max(2 * width, _LEAST_RIVAL_WIDTH)
    remedy = f"Raise {network.width_option}= from {width} to {enough} or more."

    share, p_value = _pattern_along(rival - smoothed[:, 1:], refit.scores)
    yield Finding(
        "network width",
        MISSED_SHARE,
        share,
        p_value < SIGNIFICANCE and share > NOTABLE_SHARE,
        f"{term.label} is too narrow: further units explain {share:.0%} of the residual variance.",
        remedy,
        term.label,
        p_value,
    )
    moved = float(np.mean((refit.smooth(other, refit.target) - smoothed[:, 0]) ** 2))
    errors = np.sqrt(moved * refit.total_rows / max(term_edf(sample.fitted, term), 1))
    yield Finding(
        "network seed",
        "change with another seed, in standard errors",
        float(errors),
        errors > 1 and moved > NOTABLE_SHARE,
        f"{term.label} depends on its seed: another moves the fit by {errors:.1f} standard errors.",
        remedy,
        term.label,
    )


def _pattern_along(features: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """`excess` for the scores' projections on the features' leading principal components."""
    values, vectors = np.linalg.eigh(features.T @ features)
    count = min(int((values > 1e-12 * values[-1]).sum()), 128, len(scores) // 4)
    if not count or not scores.any():
        return 0.0, 1.0
    directions = features @ (vectors[:, ::-1][:, :count] / np.sqrt(values[::-1][:count]))
    variances = np.maximum(scores**2 @ directions**2, np.mean(scores**2))
    squares = (scores @ directions) ** 2 / variances
    return excess([squares[:k] for k in (4, 16, 64) if k < count] + [squares], len(scores))
