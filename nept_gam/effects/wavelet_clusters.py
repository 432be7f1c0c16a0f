"""Which coefficients are likely to be features, given the coefficients around them.

A feature such as a jump raises a cone of coefficients: beside, above and below each other. Each
tells its neighbours how strong a feature it is. What it tells one of them leaves out what it heard
from that one (belief propagation), or two chance values would talk each other into a needle.
"""

from functools import cache

import numpy as np
from scipy.special import expit, logit

from nept_gam.effects.wavelet_basis import IntervalWavelets

_LONE_FEATURES = 0.1  # expected on a level, with no other near
_SPREAD = 0.25  # the chance that a strong feature reaches a given neighbour, parent or child
_ELSEWHERE = 0.1  # the features that it leads one to expect anywhere else on its level
_HALF_STRENGTH = 15.0  # the squared z-score of a feature that spreads half as readily
_HIGHEST_CHANCE = 0.6  # so that its own measurement always has a say
# In log odds: beside a sure feature, even a doubtful one passes the word on, down a jump's cone.
_CREDIT, _BESIDE_A_FEATURE = 3.0, 0.1


class Clusters:
    """The state of the beliefs among the first `count` functions."""

    def __init__(self, basis: IntervalWavelets, count: int) -> None:
        numbers = np.arange(count)
        self._lone = np.log1p(-_LONE_FEATURES / basis.frequencies(numbers))
        self._first_local = 1 << basis.coarsest
        self._levels = np.log2(np.maximum(numbers, 1)).astype(int)
        self._senders, self._receivers, self._weights, self._replies = _links(basis.coarsest, count)
        self._messages = np.zeros(len(self._senders) + 1)  # the last stands for no reply
        self._calm = self._lone

    @property
    def chance(self) -> np.ndarray:
        """Each coefficient's prior probability of being a feature."""
        return _chance(self._calm)

    def update(self, feature: np.ndarray, background: np.ndarray, squares: np.ndarray) -> None:
        """Pass messages, given two log likelihood ratios against zero, and the squared z-scores."""
        size = squares / (squares + _HALF_STRENGTH)
        size[: self._first_local] = 0
        strength = size * _sureness(self.chance, feature, background)
        links = np.flatnonzero((strength > 0)[self._senders])
        senders = self._senders[links]
        unaided = _chance(self._calm[senders] - self._messages[self._replies[links]])
        told = size[senders] * _sureness(unaided, feature[senders], background[senders])
        self._messages[:] = 0
        self._messages[links] = self._weights[links] * np.log1p(-_SPREAD * told)
        heard = np.bincount(self._receivers[links], self._messages[links], len(size))
        others = np.bincount(self._levels, strength)[self._levels] - strength
        self._calm = self._lone + heard + np.log1p(-_ELSEWHERE * others / 2.0**self._levels)


def _sureness(chance: np.ndarray, feature: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The probability of a feature, fading to zero where mere noise is as likely.

    At irregular x, overlapping functions measure the same few rows. If doubtful ones could vouch
    for each other, those rows' noise would count several times.
    """
    odds = logit(chance) + feature
    credit = _CREDIT * np.minimum(chance / _BESIDE_A_FEATURE, 1)
    return expit(odds - background) * -np.expm1(-np.maximum(odds + credit, 0))


def _chance(calm: np.ndarray) -> np.ndarray:
    """From the log of the chance that nothing makes a coefficient a feature."""
    return np.minimum(-np.expm1(calm), _HIGHEST_CHANCE)


@cache
def _links(coarsest: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Senders, receivers and weights, and the place of each link's reverse, or -1 for none."""
    own = np.arange(1 << coarsest, count)
    beside = own[(own & (own - 1)) > 0]  # those that do not begin a level
    child = own[own >= 2 << coarsest]
    pairs = np.hstack([[beside - 1, beside], [child // 2, child]])
    mutual = np.hstack([pairs, pairs[::-1]])
    # A function also hears, half as loudly, from the neighbours of its parent.
    uncles = np.hstack([[child // 2 - 1, child], [child // 2 + 1, child]])
    uncles = uncles[:, (uncles[0] ^ uncles[1] // 2) < np.minimum(uncles[0], uncles[1] // 2)]
    senders, receivers = np.hstack([mutual, uncles])
    weights = np.repeat([1.0, 0.5], [mutual.shape[1], uncles.shape[1]])
    reverse = np.roll(np.arange(mutual.shape[1]), pairs.shape[1])
    return senders, receivers, weights, np.r_[reverse, np.full(uncles.shape[1], -1)]
