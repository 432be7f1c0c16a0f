"""Rival one-input splines, fitted to the partial residuals and compared by REML."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from scipy.fft import dct
from scipy.special import chdtrc

from nept_gam.backends import HOST, Rows
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.roles import Adapting
from nept_gam.effects.scaling import column_sums
from nept_gam.effects.spline_noise import Points
from nept_gam.numerics.ridge import best_ridge, spectral_terms

Candidate = TypeVar("Candidate", bound=Adapting)

SIZES = (10, 15, 22, 33, 50, 75, 110, 170, 250)  # each is half as large again
CLEAR_GAIN = 3.0  # in restricted log likelihood; noise gives a larger basis as much once in 200
WORTH_A_REFIT = 0.5  # in the same units; a smaller gain would not show in the curve
_FEWEST_ROWS = 12  # two more than the smallest size
_FULL = 0.7  # a basis with this share of its functions in use may be holding the curve back
_LONG_GAP = 0.1  # of the range
_BINS = 512  # of the residuals, for twice the frequencies that the largest size reaches
_SUSPICION = 0.005  # a p-value; a false alarm costs only a trial of the next size
_NOISE_FLOOR = 1e-12  # as a share of the target's variance; below it lies rounding


@dataclass(frozen=True, eq=False)
class SplineFit(Generic[Candidate]):
    """An effect fitted to the points of each `by` level, with its own λ chosen by REML."""

    effect: Candidate
    likelihood: float
    usage: float  # the greatest share of its functions that a level has as degrees of freedom
    residuals: tuple[np.ndarray, ...]  # of unit variance, if the effect is large enough
    curves: tuple[np.ndarray, ...]  # coefficients of its rows R, as the fit proper would have them

    def swings(self, levels: Sequence[Points]) -> bool:
        """Whether a curve leaves the line between two points by a quarter of their whole range.

        Long gaps are left out, since predictions bridge them.
        """
        for points, curve in zip(levels, self.curves, strict=True):
            x = points.x
            rows = self.effect.rows([np.r_[x, (x[1:] + x[:-1]) / 2]], HOST)
            at, between = np.split(HOST.multiply(rows, curve[:, None])[:, 0], [len(x)])
            bulges = np.abs(between - (at[1:] + at[:-1]) / 2)[np.diff(x) < _LONG_GAP * np.ptp(x)]
            if bulges.max(initial=0) > np.ptp(points.y) / 4:
                return True
        return False

    @property
    def merit(self) -> float:
        return self.likelihood - self.effect.complexity


def usable(residuals: Sequence[PartialResiduals]) -> list[Points]:
    """The items with enough rows and variation to say anything about the basis."""
    return [
        Points.of(item)
        for item in residuals
        if item.noise_rows >= _FEWEST_ROWS and len(item.target) > 2 and np.ptp(item.target) > 0
    ]


def attempt(effect: Candidate, levels: Sequence[Points]) -> SplineFit[Candidate]:
    """The effect's fit to each level, in a basis where its one penalty is the identity or zero."""
    form = effect.diagonal_form()
    penalty = form.diagonals[0]
    table = np.eye(len(penalty)) if form.rotation is None else form.rotation
    if effect.table is not None:
        table = effect.table @ table
    free, whitened = table[:, penalty == 0], table[:, penalty > 0] / np.sqrt(penalty[penalty > 0])
    fits = [_fit(effect.rows([points.x], HOST), free, whitened, points) for points in levels]
    likelihoods, usages, residuals, curves = zip(*fits, strict=True)
    return SplineFit(effect, sum(likelihoods), max(usages), residuals, curves)


def best_of(fits: Sequence[SplineFit[Candidate]]) -> SplineFit[Candidate]:
    return max(fits, key=lambda fit: fit.merit)


def grow(
    build: Callable[[int], Candidate], sizes: Sequence[int], levels: Sequence[Points]
) -> SplineFit[Candidate]:
    """The best of the effects of these ascending `sizes`, which are tried while there is hope."""
    fits, improving = [attempt(build(sizes[0]), levels)], False
    for k, size in pairwise(sizes):
        # A basis that is still far too small gains nothing, so the residuals say how far to go.
        if not (improving or fits[-1].usage > _FULL or leaves_signal(fits[-1], k, levels)):
            break
        best = max(fit.likelihood for fit in fits)
        fits.append(attempt(build(size), levels))
        improving = fits[-1].likelihood > best + 2 * WORTH_A_REFIT
    return best_of(fits)


def _fit(
    rows: Rows, free: np.ndarray, whitened: np.ndarray, points: Points
) -> tuple[float, float, np.ndarray, np.ndarray]:
    """Minimise ‖y − Rθ‖²_W + λ β'β, with θ = free α + whitened β, and λ chosen by REML.

    It gives the restricted log likelihood, the share of β in use, scaled residuals and θ. The
    first is the likelihood of the contrasts normal to the free columns, so it can be compared
    between bases. Along the singular vectors of those contrasts, the fit is a ridge regression.
    """
    target, weights = points.y, points.weights
    if points.taps:
        rows = Rows.dense(points.whitened(HOST.expand(rows)))
        target, weights = points.whitened(target[:, None])[:, 0], np.ones(len(rows))
    root, inverse_root = _gram_roots(rows, weights)
    projected = column_sums(rows, weights * target) @ inverse_root
    outside = target - HOST.multiply(rows, inverse_root @ projected[:, None])[:, 0]

    left, singular, _ = np.linalg.svd(root @ free)
    contrasts = left[:, (singular > 1e-12 * singular.max(initial=0)).sum() :]
    left, singular, right = np.linalg.svd(contrasts.T @ root @ whitened)
    directions = contrasts @ left
    strengths = np.concatenate([singular**2, np.zeros(len(left) - len(singular))])
    signal = projected @ directions

    positive = strengths[strengths > 0] if strengths.any() else np.ones(1)
    grid = np.exp(np.arange(np.log(positive[0]) + 10, np.log(positive[-1]) - 36, -0.25))
    on_grid = spectral_terms(strengths, signal, points.spare_squares + weights @ outside**2)(grid)
    count = points.noise_rows - free.shape[1]
    rounding = _NOISE_FLOOR * (weights @ target**2) / count + 1e-300
    # A known scale is only a floor: overdispersion is no reason for a larger basis.
    best = partial(best_ridge, lambda _: on_grid, grid, count)
    penalty, cost, scale = best(max(points.least_scale, rounding))
    shrinkage = penalty / (penalty + strengths)
    lost = inverse_root @ (directions @ (shrinkage * signal))
    residuals = outside + HOST.multiply(rows, lost[:, None])[:, 0]

    # The fit proper knows no floor under an estimated scale, and may choose a smaller λ.
    loosest = min(penalty, best(rounding).penalty)
    gains = singular / (loosest + singular**2)
    wiggle = whitened @ (right[: len(gains)].T @ (gains * signal[: len(gains)]))
    curve = wiggle + free @ np.linalg.lstsq(root @ free, projected - root @ wiggle)[0]
    usage = float(1 - shrinkage.sum() / max(len(signal), 1))
    return -cost, usage, residuals * np.sqrt(weights / scale), curve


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


def leaves_signal(fit: SplineFit, k: int, levels: Sequence[Points]) -> bool:
    """Whether the residuals, in the order of x, have excess power at frequencies beyond k's reach.

    This is Neyman's smooth test on a few bands of cosines, for all the levels and for each alone.
    """
    lowest = int(0.8 * k)
    tops = np.array([top for top in (*SIZES, _BINS) if top > k])
    powers, counts = np.zeros((2, len(levels), len(tops)))
    for j, (points, residuals) in enumerate(zip(levels, fit.residuals, strict=True)):
        weights = np.ones(len(residuals)) if points.taps else points.weights
        bins = np.arange(len(weights)) * _BINS // len(weights)
        totals, sums = np.bincount(bins, weights), np.bincount(bins, residuals * np.sqrt(weights))
        spectrum = dct(sums[totals > 0] / np.sqrt(totals[totals > 0]), norm="ortho")
        counts[j] = bands = np.maximum(np.minimum(tops, len(spectrum)) - lowest, 0)
        powers[j] = np.cumsum(np.append(0, spectrum[lowest:] ** 2))[bands]
    together = chdtrc(counts.sum(axis=0).clip(1), powers.sum(axis=0))
    alone = len(levels) * chdtrc(counts.clip(1), powers)
    return bool(min(together.min(), alone.min()) < _SUSPICION)
