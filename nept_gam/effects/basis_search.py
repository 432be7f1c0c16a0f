"""Choosing a one-input spline's size and axis from the evidence of a pilot fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.fft import dct
from scipy.special import chdtrc

from nept_gam.backends import HOST, Rows
from nept_gam.effects.base import Effect, Evidence
from nept_gam.effects.bsplines import quantiles

Candidate = TypeVar("Candidate", bound=Effect)
Place = Callable[[np.ndarray], np.ndarray]  # puts values of the input in the basis's order

SIZES = (10, 15, 22, 33, 50, 75, 110, 170, 250)
CLEAR_GAIN = 4.0  # in restricted log likelihood
_NEAR_BEST = 1.0
_FEWEST_ROWS = 12
_BINS = 512
_SUSPICION = 0.005
_NOISE_FLOOR = 1e-12  # as a share of the target's variance; below it lies rounding


@dataclass(frozen=True, eq=False)
class Trial(Generic[Candidate]):
    """An effect fitted to each item of the evidence, with its own λ chosen by REML."""

    effect: Candidate
    likelihood: float
    residuals: tuple[np.ndarray, ...]  # of unit variance, if the effect is large enough


def usable(evidence: Sequence[Evidence]) -> list[Evidence]:
    """The items with enough rows and variation to say anything about the basis."""
    return [
        item
        for item in evidence
        if item.noise_rows >= _FEWEST_ROWS and len(item.target) > 2 and np.ptp(item.target) > 0
    ]


def attempt(effect: Candidate, evidence: Sequence[Evidence]) -> Trial[Candidate]:
    form = effect.diagonal_form()
    penalty = form.diagonals[0]
    table = np.eye(len(penalty)) if form.rotation is None else form.rotation
    if effect.table is not None:
        table = effect.table @ table
    free, whitened = table[:, penalty == 0], table[:, penalty > 0] / np.sqrt(penalty[penalty > 0])
    fits = [_fit(effect.rows(item.columns, HOST), free, whitened, item) for item in evidence]
    return Trial(effect, sum(fit[0] for fit in fits), tuple(fit[1] for fit in fits))


def grow(
    first: Trial[Candidate],
    k: int,
    resize: Callable[[int], Candidate],
    place: Place,
    distinct_count: int,
    evidence: Sequence[Evidence],
) -> Trial[Candidate]:
    """`first`, unless a larger basis is clearly better; then the smallest one near the best."""
    trials, improving = [first], False
    for size in sorted({min(size, distinct_count) for size in SIZES}):
        if size <= k:
            continue
        # A basis that is still far too small gains nothing, so the residuals say how far to go.
        if not improving and not _leaves_signal(trials[-1], k, place, evidence):
            break
        best = max(trial.likelihood for trial in trials)
        trials.append(attempt(resize(size), evidence))
        k, improving = size, trials[-1].likelihood > best + _NEAR_BEST
    best = max(trial.likelihood for trial in trials)
    if best < first.likelihood + CLEAR_GAIN:
        return first
    return next(trial for trial in trials if trial.likelihood >= best - _NEAR_BEST)


def _fit(
    rows: Rows, free: np.ndarray, whitened: np.ndarray, item: Evidence
) -> tuple[float, np.ndarray]:
    """Restricted log likelihood and scaled residuals of R (free α + whitened β) with P = λ β'β.

    It is the likelihood of the contrasts normal to the free columns, so it can be compared
    between bases.
    """
    weights = item.weights
    target = item.target - weights @ item.target / weights.sum()
    root, inverse_root = _gram_roots(rows, weights)
    moments = np.bincount(
        np.broadcast_to(HOST.columns(rows), rows.values.shape).ravel(),
        (rows.values * (weights * target)[:, None]).ravel(),
        rows.size,
    )
    projected = moments @ inverse_root
    outside = target - HOST.multiply(rows, inverse_root @ projected[:, None])[:, 0]
    left, singular, _ = np.linalg.svd(root @ free)
    contrasts = left[:, (singular > 1e-12 * singular.max(initial=0)).sum() :]
    left, singular, _ = np.linalg.svd(contrasts.T @ root @ whitened)
    directions = contrasts @ left
    strengths = np.pad(singular**2, (0, len(left) - len(singular)))
    signal = projected @ directions

    positive = strengths[strengths > 0] if strengths.any() else np.ones(1)
    smoothing = np.exp(np.arange(np.log(positive[0]) + 10, np.log(positive[-1]) - 36, -0.25))
    shrinkage = smoothing[:, None] / (smoothing[:, None] + strengths)
    squares = item.spare_squares + weights @ outside**2 + shrinkage @ signal**2
    count = item.noise_rows - free.shape[1]
    # A known scale is only a floor: overdispersion is no reason for a larger basis.
    floor = item.scale if item.scale_known else _NOISE_FLOOR * (weights @ target**2) / count
    scales = np.maximum(squares / count, floor)
    likelihoods = (np.log(shrinkage).sum(axis=1) - count * np.log(scales) - squares / scales) / 2
    best = np.argmax(likelihoods)
    lost = inverse_root @ (directions @ (shrinkage[best] * signal))
    residuals = outside + HOST.multiply(rows, lost[:, None])[:, 0]
    return float(likelihoods[best]), residuals * np.sqrt(weights / scales[best])


def _gram_roots(rows: Rows, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """L with L'L = R'WR, and its right inverse, on the directions that the rows reach."""
    if rows.start is None or rows.size < 30:
        block = HOST.expand(rows)
        gram = block.T @ (block * weights[:, None])
    else:
        gram = np.zeros((rows.size, rows.size))
        HOST.add_cross(rows, rows, weights, gram.ravel(), rows.size)
    values, vectors = np.linalg.eigh(gram)
    reached = values > 1e-14 * values[-1]
    lengths, vectors = np.sqrt(values[reached]), vectors[:, reached]
    return (vectors * lengths).T, vectors / lengths


def _leaves_signal(trial: Trial, k: int, place: Place, evidence: Sequence[Evidence]) -> bool:
    """Whether the residuals, in the order of x, have excess power at frequencies beyond k's reach.

    This is Neyman's smooth test on a few bands of cosines.
    """
    lowest = int(0.8 * k)
    tops = np.array([top for top in (*SIZES, _BINS) if top > k])
    powers, counts = np.zeros(len(tops)), np.zeros(len(tops))
    for item, residuals in zip(evidence, trial.residuals, strict=True):
        x = place(item.columns[0])
        bins = np.searchsorted(quantiles(np.sort(x), _BINS + 1)[1:-1], x)
        totals = np.bincount(bins, item.weights)
        sums = np.bincount(bins, residuals * np.sqrt(item.weights))
        spectrum = dct(sums[totals > 0] / np.sqrt(totals[totals > 0]), norm="ortho")
        bands = np.maximum(np.minimum(tops, len(spectrum)) - lowest, 0)
        powers += np.cumsum(np.append(0, spectrum[lowest:] ** 2))[bands]
        counts += bands
    return bool((chdtrc(counts, powers)[counts > 0] < _SUSPICION).any())
