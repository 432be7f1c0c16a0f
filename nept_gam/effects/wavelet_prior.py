"""A sparse prior on wavelet coefficients, and the Gaussian variances that stand in for it.

A coefficient is either background, with a variance that falls smoothly with frequency, or part of a
feature such as a jump, with a heavy-tailed distribution. Features are rare, except beside, above
and below strong ones.

The data enter through a `score` and a `precision` for each coefficient: score / precision measures
it, with variance 1 / precision.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, logsumexp

from nept_gam.effects.wavelet_basis import IntervalWavelets
from nept_gam.effects.wavelet_clusters import Clusters
from nept_gam.numerics.marginal import marginal_cost

ALWAYS_KEPT = 16  # the coarsest functions, which leave the band room for any broad curve

_MESSAGE_ROUNDS = 2  # for each fit, which costs far more
_WEAKEST_FEATURE = 4.0  # its variance over that of a typical measurement
_TAIL = 0.3  # a feature's variance exceeds v with a chance that falls as v^-_TAIL
# These four were set by simulation, so that 95% bands cover across small jumps.
_FRINGE_DOUBT = 0.35
_JUMP_DOUBT = 0.55
_REACH = 4.0
_FARTHEST_REACH = 50.0
_EXPECTED = 0.06  # a variance, over the measurement's, that earns a place whatever the score
_CLEAR = 0.3  # a posterior mean, over the measurement, that earns one anywhere

# The background's spectrum is fitted to the first functions, and to a few on each finer level.
_BACKGROUND_FUNCTIONS, _SAMPLED_A_LEVEL = 128, 12
_CORNERS, _SLOPES = (
    grid.reshape(-1, 1) for grid in np.meshgrid(2.0 ** np.arange(0, 7, 0.5), [1.0, 2.0, 4.0])
)


@dataclass(frozen=True, eq=False)
class Belief:
    """The posterior of each coefficient."""

    variance: np.ndarray  # of the Gaussian prior that stands in for the sparse one, or 0
    log_ratio: np.ndarray  # the measurement's log likelihood, less that if the coefficient were 0
    selection: np.ndarray  # degrees of freedom, beyond those of shrinking by a fixed factor


class SparsePrior:
    """The prior of the first `count` functions, for a curve whose range is at most `height`."""

    def __init__(self, basis: IntervalWavelets, count: int, height: float) -> None:
        self.frequencies = basis.frequencies(np.arange(count))
        self._clusters = Clusters(basis, count)
        self._last_size: int | None = None
        # No function may rise far above the curve, as it otherwise could where data are absent.
        self.largest = height**2 / self.frequencies
        finer = max(np.log2(count / _BACKGROUND_FUNCTIONS), 0)
        sampled = _BACKGROUND_FUNCTIONS * 2 ** np.arange(0, finer, 1 / _SAMPLED_A_LEVEL)
        self._some = np.r_[1 : min(count, _BACKGROUND_FUNCTIONS), sampled.astype(int) + 1]
        self.shapes = _spectrum(self.frequencies[self._some], _CORNERS, _SLOPES)

    def update(self, score: np.ndarray, precision: np.ndarray, typical: float) -> Belief:
        """The posterior of each coefficient, whose mean is gain · score.

        The Gaussian prior with that mean has the variance gain / (1 − gain · precision).
        `typical` is the precision of a measurement under evenly spread data.
        """
        as_feature, first, second = self._feature(score, precision, typical)
        odds = as_feature + logit(self._clusters.chance)
        background = self._background(score, precision, typical, odds)
        as_background = gaussian_log_ratio(score, precision, background)
        for _ in range(_MESSAGE_ROUNDS):
            self._clusters.update(as_feature, as_background, score**2 / precision)
        chance = self._clusters.chance
        as_feature += np.log(chance)
        log_ratio = np.logaddexp(as_feature, np.log1p(-chance) + as_background)
        feature = np.exp(as_feature - log_ratio)
        quiet = background / (1 + background * precision)
        gain = feature * first + (1 - feature) * quiet  # posterior mean over score
        unsure = np.maximum(feature * second + (1 - feature) * quiet**2 - gain**2, 0)
        shrinkage = gain * precision
        doubt = self._doubt(chance, shrinkage)
        variance = gain / np.maximum(1 - shrinkage, 1e-14)
        variance += doubt / np.maximum(precision, typical)
        # Weak functions kept for their own large scores would mislead REML into freeing them all.
        is_wanted = (doubt + background * precision > _EXPECTED) | (shrinkage > _CLEAR)
        is_wanted[:ALWAYS_KEPT] = True
        variance *= is_wanted
        return Belief(variance, log_ratio, unsure * score**2 * precision)

    def log_odds_of_signal(self, score: np.ndarray, precision: np.ndarray, typical: float) -> float:
        """The Bayes factor of one feature or some background against nothing, in logs."""
        shares = 1 / self.frequencies[1:]
        features = self._feature(score, precision, typical)[0][1:]
        backgrounds = self._spectra(score, precision, self._sizes(typical)).sum(axis=-1)
        one_feature = logsumexp(features, b=shares / shares.sum())
        return float(np.logaddexp(one_feature, logsumexp(backgrounds, b=1 / backgrounds.size)))

    def _doubt(self, chance: np.ndarray, shrinkage: np.ndarray) -> np.ndarray:
        """Variance to add, over the measurement's, for what may lie just below the noise.

        That is the fringe of each feature, and small jumps beyond the frequencies that the fit
        resolves. A little variance widens a band in proportion, and adds error only as its square.
        """
        reach = min(_REACH * shrinkage[1 : 2 * ALWAYS_KEPT].sum() + 1, _FARTHEST_REACH)
        return _FRINGE_DOUBT * np.sqrt(chance) + _JUMP_DOUBT * _spectrum(self.frequencies, reach, 1)

    def _feature(
        self, score: np.ndarray, precision: np.ndarray, typical: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As a scale mixture: the log likelihood ratio, and two posterior moments of the gain."""
        weakest = _WEAKEST_FEATURE / typical
        ladder = weakest * 6.0 ** np.arange(max(np.log(self.largest[0] / weakest) / np.log(6), 1))
        shares = ladder[:, None] ** -_TAIL
        variances = np.minimum(ladder[:, None], self.largest)
        logs = gaussian_log_ratio(score, precision, variances) + np.log(shares / shares.sum())
        top = logs.max(axis=0)
        odds = np.exp(np.maximum(logs - top, -100))
        total = odds.sum(axis=0)
        gains = variances / (1 + variances * precision)
        odds *= gains / total
        return top + np.log(total), odds.sum(axis=0), (odds * gains).sum(axis=0)

    def _spectra(self, score: np.ndarray, precision: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The background's log likelihood ratios, by size, shape and function."""
        variances = sizes[:, None, None] * self.shapes
        return gaussian_log_ratio(score[self._some], precision[self._some], variances)

    def _sizes(self, typical: float) -> np.ndarray:
        return np.geomspace(0.5 / typical, max(self.largest[0] / 4, 1 / typical), 10)

    def _background(
        self, score: np.ndarray, precision: np.ndarray, typical: float, as_feature: np.ndarray
    ) -> np.ndarray:
        """The variances under the most likely spectrum, of about the size of the last one."""
        sizes = self._sizes(typical)
        places = np.arange(len(sizes))
        if self._last_size is not None:
            places = places[np.abs(places - self._last_size) <= 1]
        logs = self._spectra(score, precision, sizes[places]) - as_feature[self._some]
        fits = np.log1p(np.exp(np.clip(logs, -30, 30))).sum(axis=-1)
        size, shape = np.unravel_index(fits.argmax(), fits.shape)
        self._last_size = int(places[size])
        return sizes[places[size]] * _spectrum(self.frequencies, _CORNERS[shape], _SLOPES[shape])


def gaussian_log_ratio(
    score: np.ndarray, precision: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """The measurement's log likelihood for a coefficient from N(0, variance), less that for 0."""
    growth = 1 + variance * precision
    return -marginal_cost(-(score**2) * variance / growth, np.log(growth))


def _spectrum(frequencies: np.ndarray, corner: ArrayLike, slope: ArrayLike) -> np.ndarray:
    return (1 + np.divide(frequencies, corner) ** 2) ** np.negative(slope)
