"""Adaptive conformal intervals, for each band of horizons.

An error's score is its size over the running spread of earlier errors. At each of a few levels, the
score that an interval reaches grows after a miss and shrinks after a hit, so that in the long run
it misses as often as it should, whatever the errors do. That holds over all origins. Forecasts are
often made at one time of day, so the spread also has a rhythm: a factor for each place in the day.
"""

import numpy as np
from scipy import special

from nept_gam.backends import HOST
from nept_gam.model.fitted import Fitted
from nept_gam.tracking.beliefs import LEVELS, Beliefs, Rule
from nept_gam.tracking.plan import Plan

_STEP = 0.06  # in the logarithm of a reach, for a miss that tells nothing of its neighbours
_REACHES = 1e-3, 1e3
_SHORT_MEMORY, _LONG_MEMORY = 12.0, 16.0  # independent errors; and so many times that
_FIRST_ERRORS = np.array([4.0, 12.0])  # for how many the model's own variance counts in each
_RHYTHM_MEMORY = 48.0  # cycles
_MOST_SQUARE = 16.0  # of a score, over the usual one at its place
_LEAST_VARIANCE = 1e-12
_LEAST_RHYTHM = 1e-4  # so that a place with no errors can recover
_MOST_SKEW = 2.0  # beyond it, a cube root makes no error normal
_NORMAL = -special.ndtri(LEVELS / 2)


def spread(rule: Rule) -> np.ndarray:
    """The errors' variance over the model's."""
    return (rule.variances[..., 0] + rule.variances[..., 1]) / 2


def rhythm(rhythms: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each series and band, the factor on the `spread` at the series' place in the cycle."""
    return rhythms[np.arange(len(places)), :, places] * rhythms.shape[2] / rhythms.sum(2)


def follow_rhythm(
    rhythms: np.ndarray,
    places: np.ndarray,
    squares: np.ndarray,
    counts: np.ndarray,
    is_scored: np.ndarray,
) -> None:
    """`squares` are of the errors over the `spread` alone, and `counts` are over all places."""
    own = np.arange(len(places)), slice(None), places
    rates = is_scored / np.minimum(counts / rhythms.shape[2] + _FIRST_ERRORS[1], _RHYTHM_MEMORY)
    old = rhythms[own]
    rhythms[own] = old + rates * (np.minimum(squares, _MOST_SQUARE * old) + _LEAST_RHYTHM - old)


def skews(fitted: Fitted, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Those of an exponential family with this variance function."""
    family = fitted.family
    return sd * family.variance_slope(mean, HOST) / family.variance(mean, HOST)


def evened(errors: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Standardised errors made nearly normal, by Wilson and Hilferty's cube root."""
    skew = skew.clip(-_MOST_SKEW, _MOST_SKEW)
    root = np.cbrt(1 + skew * errors / 2)
    return 3 * errors / (root * root + root + 1) + skew / 6


def skewed(scores: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """The reverse."""
    skew = skew.clip(-_MOST_SKEW, _MOST_SKEW)
    root = 1 + skew * (centred := scores - skew / 6) / 6
    return centred * (root * root + root + 1) / 3


def calibrate(
    rule: Rule,
    misses: np.ndarray,
    squares: np.ndarray,
    counts: np.ndarray,
    worth: np.ndarray,
    is_scored: np.ndarray,
) -> None:
    """For an error that is `worth` that many independent ones, after `counts` of them."""
    steps = _STEP * np.sqrt(worth) * is_scored
    reaches = rule.reaches * np.exp(steps[..., None] * (misses - LEVELS))
    np.minimum(np.maximum(reaches, _REACHES[0]), _REACHES[1], out=rule.reaches)
    memories = _SHORT_MEMORY / np.sqrt(worth)[..., None] * (1, _LONG_MEMORY)
    rates = is_scored[..., None] / np.minimum(counts[..., None] + _FIRST_ERRORS, memories)
    rule.variances[:] += rates * (squares[..., None] + _LEAST_VARIANCE - rule.variances)


def reach(
    plan: Plan, beliefs: Beliefs, series: np.ndarray, horizons: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `spread` with its rhythm, and the score to reach, between bands and levels."""
    rules, rhythms = beliefs.rules, beliefs.rhythms
    middles = np.log(plan.edges - (plan.widths - 1) / 2)
    places = np.interp(np.log(horizons), middles, np.arange(len(middles)))
    bands = np.minimum(places.astype(int), len(middles) - 2)[:, None] + (0, 1)
    shares = 1 - np.abs(places[:, None] - bands)
    normal = -special.ndtri(alpha / 2)
    place = np.interp(normal, _NORMAL, np.arange(len(LEVELS)))
    mixing = np.maximum(1 - np.abs(place - np.arange(len(LEVELS))), 0)
    reaches = np.sort(rules.reaches[series[:, None], bands]) @ mixing * normal / (_NORMAL @ mixing)
    variances = rules.variances[series[:, None], bands].mean(-1)
    distinct, each = np.unique(series, return_inverse=True)
    in_cycle = (beliefs.steps[series] + horizons)[:, None] % plan.cycle
    usual = rhythms[distinct].mean(2)[each[:, None], bands]
    variances *= rhythms[series[:, None], bands, in_cycle] / usual
    return (variances * shares).sum(1), (reaches * shares).sum(1)
