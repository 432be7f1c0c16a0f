"""How noisy each point of a curve is, where that is more than its weight says.

Noise can exceed the model's in three ways: in a lone point, along a stretch, or in the heavy points
when weights are not precisions. Each gives a factor on a point's variance. They are measured from
contrasts between neighbours, which the signal hardly touches.
"""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax

from nept_gam.effects.neighbour_lines import NeighbourLines
from nept_gam.effects.wavelet_curve import NoisyCurve

_OUTLYING = 2.5  # standard deviations, at which a point is as likely an outlier as not
_FAR_OUTLYING = 3.3  # normal noise passes it once in a thousand points
_LONGEST_RUN = 6  # of outliers; a longer one is a feature, however heavy the tails
_CONTRAST_DF = 0.5  # neighbouring contrasts share points, and so count as half of a square each
_SHORTEST_STRETCH = 12  # points; a peak would pass for the noise of a shorter one
_DOUBT_OF_A_LULL = 4.0  # in log odds; too low a variance draws needles, and too high costs little
_NEIGHBOURS = 12  # on each side, with whose weights that of a point is compared
_POWERS = np.linspace(0, 1, 5)[:, None]  # of a row's weight; 1 if weights say nothing of the noise
_POWER_ODDS = np.array([5.0, 0, 0, 0, 0])  # in logs: weights are precisions until shown not to be


class Noise:
    """The noise of one curve: its scale, and each point's excess over that."""

    def __init__(self, curve: NoisyCurve) -> None:
        self.curve = curve
        weights = curve.weights
        squares = curve.step_squares.sum() + curve.spare_squares
        self._step_scale = max(float(squares) / (curve.noise_rows - 1), curve.least_scale)
        self._lines = NeighbourLines(curve.u)
        # Rows at one input may all differ from their neighbours, and that is signal. So where rows
        # tie, their scatter tells the noise. Elsewhere the contrasts between points do.
        self._by_contrast = np.maximum(1 / curve.counts, 1 - 1 / curve.values)
        self._scatter = curve.inside / np.maximum(curve.counts - 1, 1e-9)
        self._by_weight = self._excess_by_weight()
        self._contrast_variances = self._lines.variances(self._by_weight / weights)
        # A precise point among vague ones cannot be told from them at its own precision.
        precisions = weights / self._by_weight
        self._lone_weights = np.minimum(precisions, _running_median(precisions, 1))
        self._lone_in_y: dict[int, np.ndarray] = {}
        self._chance_run = self._longest_chance_run()

    def scale(self, residuals: np.ndarray, edf: float) -> float:
        """The noise's scale. Neighbours' differences bound it while the fit still misses signal."""
        curve = self.curve
        estimate = curve.squares(residuals) / max(curve.noise_rows - edf, 1.0)
        # The ratio of the two estimates has a standard deviation of 1 / √rows.
        bound = self._step_scale * (1 + 1 / np.sqrt(curve.noise_rows))
        return max(min(estimate, bound), curve.least_scale)

    def excess(self, residuals: np.ndarray, scale: float, least_reach: int = 1) -> np.ndarray:
        """The factor on each point's variance. Up to `least_reach` points in a row are outliers."""
        along = self._excess_along(residuals, scale)
        reach = max(self._chance_run, least_reach)
        lone = np.minimum(self._outlying(reach), self._lone(residuals, reach)) / (scale * along)
        extra = expit((lone - _OUTLYING**2) / 2) * np.maximum(lone - 1, 0)
        usual = self._by_weight * along
        # The scale already holds the outliers' squares, which with rare events are all of it.
        ordinary = max(1 - np.average(extra, weights=self.curve.weights * usual), 0)
        return usual * (ordinary + extra)

    def _excess_by_weight(self) -> np.ndarray:
        """A power of the weight of each point's rows, at its posterior mean given the contrasts."""
        curve = self.curve
        each = curve.weights / curve.counts
        if len(each) < _SHORTEST_STRETCH or np.ptp(each) < 1e-9 * each.max():
            return np.ones(len(each))
        # Weights that rise together mark a peak of the mean, where the contrasts hold signal.
        each = each / _running_median(each, _NEIGHBOURS)
        contrasts = self._lines.contrasts(curve.y) ** 2
        variances = self._lines.variances(each**_POWERS / curve.weights)
        # Outliers and jumps would decide a normal likelihood, so this is Laplace's.
        sizes = np.sqrt(contrasts / variances).mean(axis=1) + 1e-300
        logs = -np.log(variances).mean(axis=1) / 2 - np.log(sizes)
        factors = each ** (softmax(logs * _CONTRAST_DF * len(each) + _POWER_ODDS) @ _POWERS)
        found = np.mean(contrasts / self._lines.variances(factors / curve.weights))
        return factors * np.clip(found / self._step_scale, 1e-9, 1 / factors.mean())

    def _excess_along(self, residuals: np.ndarray, scale: float) -> np.ndarray:
        """The variance in ever shorter windows, each believed as far as it differs from the last.

        With d degrees of freedom, a mean square r times the longer window's has a log likelihood
        ratio of d (r - 1 - log r) / 2. The prior odds grow with the window's share of the curve.
        A rise is believed sooner where the noise is high, since long windows blur its edges. So
        the variance of a noisy stretch errs on the high side.
        """
        size, share = len(residuals), self._by_contrast
        level = np.ones(size)
        if size < _SHORTEST_STRETCH:
            return level
        between = np.pad(
            self._lines.contrasts(residuals) ** 2 / self._contrast_variances, 1, "edge"
        )
        squares = (share * between + (1 - share) * self._scatter / self._by_weight) / scale
        df = _CONTRAST_DF / share
        for reach, total in self._windows:
            # One jump or outlier must not pass for a noisy stretch.
            capped = np.minimum(squares, _FAR_OUTLYING**2 * level)
            ratio = np.maximum(_running_sum(df * capped, reach) / total, 1) / level
            prior = np.log(reach / size) / 2 - 1
            prior = np.where(ratio > 1, prior / level, prior - _DOUBT_OF_A_LULL)
            log_odds = total * (ratio - 1 - np.log(ratio)) / 2 + prior
            level *= 1 + expit(log_odds) * (ratio - 1)
        # Even the shortest window gives only half of the noise at the edge of a stretch.
        padded = np.pad(level, _SHORTEST_STRETCH, "edge")
        return np.maximum(level, np.maximum(padded[:size], padded[-size:]))

    @cached_property
    def _windows(self) -> list[tuple[int, np.ndarray]]:
        """From long to short: the points on each side, and the degrees of freedom in the window."""
        df, least = _CONTRAST_DF / self._by_contrast, _SHORTEST_STRETCH // 2
        reaches = [
            least * 3**power for power in range(int(np.log(len(df) / least) / np.log(3)) + 1)
        ]
        return [(reach, _running_sum(df, reach)) for reach in reversed(reaches)]

    def _longest_chance_run(self) -> int:
        """How many outliers may crowd together by chance, going by how many there are."""
        y = self.curve.y
        usual = self._step_scale * self._excess_along(y, self._step_scale)
        share = np.mean(self._outlying(2) > _FAR_OUTLYING**2 * usual)
        run = 1
        while run < _LONGEST_RUN and len(y) * (3 * share) ** (run + 1) > 1:
            run += 1
        return run

    def _outlying(self, reach: int) -> np.ndarray:
        """The squares of lone points. More than `reach` rows that agree are not lone."""
        if reach not in self._lone_in_y:
            lone, counts = self._lone(self.curve.y, reach), self.curve.counts
            agreed = np.minimum(lone, self._scatter / self._by_weight)
            self._lone_in_y[reach] = np.where(counts > reach, agreed, lone)
        return self._lone_in_y[reach]

    def _lone(self, values: np.ndarray, reach: int) -> np.ndarray:
        """Weighted squares about a running median, which follows a jump but not `reach` points."""
        return self._lone_weights * (values - _running_median(values, reach)) ** 2


def _running_sum(values: np.ndarray, reach: int) -> np.ndarray:
    sums = np.cumsum(values)
    padded = np.concatenate([np.zeros(reach + 1), sums, np.full(reach, sums[-1])])
    return padded[2 * reach + 1 :] - padded[: len(values)]


def _running_median(values: np.ndarray, reach: int) -> np.ndarray:
    padded = np.pad(values, reach, mode="reflect")
    if reach == 1:  # the usual case, ten times faster without a sort
        left, right = padded[:-2], padded[2:]
        return np.clip(values, np.minimum(left, right), np.maximum(left, right))
    return np.sort(sliding_window_view(padded, 2 * reach + 1), axis=1)[:, reach]
