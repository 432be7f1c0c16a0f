"""What a tracker fixes at its start: its filters, its bands of horizons and its seasons."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from nept_gam.data.dates import DAY
from nept_gam.model.series import Correlation
from nept_gam.series.process import MOST_LAG, Autoregression
from nept_gam.series.timeline import MONTH, Clock

MOST_HORIZON = MOST_LAG
_USUAL_HORIZON = 32
_BAND_RATIO = 1.5  # so that the errors' spread changes by about a fifth within a band
_FASTEST_GAIN, _SLOWEST_GAIN = 0.5, 0.01
_SLOWEST_SEASONS = 10  # the memory of the slowest filter, where that is longer
# Of each filter, from slow to fast: how far the terms drift together, as a multiple of the level.
_TERM_DRIFTS = np.array([2.0, 0.0, 2.0, 0.0, 2.0, 0.0, 2.0])
_PLACES = np.array([0, 1, 1, 2, 2, 3, 3]) / 3  # and its place between those gains
PROFILED_FILTER = 3  # whose residuals are averaged at each place in a season; it is a middling one
_FROZEN_PRIOR = 0.9


@dataclass(frozen=True, eq=False)
class Plan:
    """Filter 0 is the frozen model. Each filter is two experts: as it is, and corrected."""

    edges: np.ndarray  # the longest horizon of each band
    seasons: np.ndarray  # in steps
    drifts: np.ndarray  # (filters, 2): a step's variance over the noise's, of level and terms
    process: Autoregression | None
    widening: np.ndarray  # as in `Correlation`

    @classmethod
    def of(cls, clock: Clock | None, correlation: Correlation | None, horizon: int | None) -> Self:
        process = correlation.process if correlation else None
        seasons = _seasons(clock, process)
        anchors = sorted({1, *seasons, max(_USUAL_HORIZON, horizon or 1, *seasons)})
        edges = {1}
        for low, high in pairwise(anchors):
            count = round(np.log(high / low) / np.log(_BAND_RATIO))
            if not count and low not in seasons:
                edges.discard(low)
            edges |= {*np.geomspace(low, high, count + 1)[1:].round().astype(int).tolist(), high}
        slowest = min([_SLOWEST_GAIN, *(1 / (_SLOWEST_SEASONS * each) for each in seasons[:1])])
        gains = slowest * (_FASTEST_GAIN / slowest) ** _PLACES
        levels = gains**2 / (1 - gains)  # which gives a lone level that gain in the long run
        drifts = np.r_[np.zeros((1, 2)), np.c_[levels, levels * _TERM_DRIFTS]]
        widening = correlation.widening if correlation else np.ones(1)
        return cls(np.array(sorted(edges)), np.array(seasons, np.int64), drifts, process, widening)

    @cached_property
    def horizon(self) -> int:
        return int(self.edges[-1])

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges, prepend=0)

    @cached_property
    def slots(self) -> int:
        """The most origins whose forecasts a band is still waiting to score."""
        return int(np.ceil(self.edges / self.widths).max())

    @cached_property
    def order(self) -> int:
        return self.process.order if self.process else 0

    @cached_property
    def memory(self) -> int:
        """How many residuals are kept."""
        return self.horizon + max(self.order, int(self._ages.max()) + 1)

    @cached_property
    def prior(self) -> np.ndarray:
        others = 2 * len(self.drifts) - 1
        return np.r_[_FROZEN_PRIOR, np.full(others, (1 - _FROZEN_PRIOR) / others)]

    @cached_property
    def feature_count(self) -> int:
        return self._ages.shape[1] + (self.process is not None)

    @cached_property
    def shown_band(self) -> int:
        """Whose weights give the multipliers that are reported. One step ahead, noise would."""
        return int(self.bands(self.seasons[0] if len(self.seasons) else 4))

    @cached_property
    def cycle(self) -> int:
        """The steps over which the errors' spread may rise and fall."""
        return int(self.seasons[0]) if len(self.seasons) else 1

    @cached_property
    def sources(self) -> np.ndarray:
        """For each filter, the column of the residuals in which each of those `ages` is read."""
        count, seasons = len(self.drifts), len(self.seasons)
        own = np.repeat(np.arange(count)[:, None], 2 + 2 * seasons, 1)
        return np.c_[own, np.tile(count + np.arange(seasons).repeat(2), (count, 1))]

    def bands(self, horizons: np.ndarray | int) -> np.ndarray:
        return np.minimum(self.edges.searchsorted(horizons), len(self.edges) - 1)

    def ages(self, horizons: np.ndarray) -> np.ndarray:
        """How far before the origin lie the residuals that correct a forecast."""
        is_held = horizons.max(initial=0) <= self.horizon
        return self._ages[horizons - 1] if is_held else self._ages_for(horizons)

    def carrying(self, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights of `ar` on the last residuals, and the share of variance that they leave."""
        if horizons.max(initial=0) <= self.horizon:
            return self._carrying[0][horizons - 1], self._carrying[1][horizons - 1]
        distinct, each = np.unique(horizons, return_inverse=True)
        weights, shares = self._carrying_for(distinct)
        return weights[each], shares[each]

    @cached_property
    def _ages(self) -> np.ndarray:
        return self._ages_for(np.arange(1, self.horizon + 1))

    def _ages_for(self, horizons: np.ndarray) -> np.ndarray:
        """The last two; then in each season and its profile, the target's and origin's places."""
        ages = [0 * horizons, 0 * horizons + 1]
        for season in self.seasons:
            ages += [-horizons % season, 0 * horizons + season]
        for season in self.seasons:
            ages += [-horizons % season, 0 * horizons]
        return np.stack(ages, -1)

    @cached_property
    def _carrying(self) -> tuple[np.ndarray, np.ndarray]:
        return self._carrying_for(np.arange(1, self.horizon + 1))

    def _carrying_for(self, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.process is not None
        return self.process.best_weights(np.arange(self.order), horizons)


def _seasons(clock: Clock | None, process: Autoregression | None) -> list[int]:
    """A day and a week, or a year. Where the steps have no calendar, the first long lag of `ar`."""
    if clock is None or clock.time.kind == "numeric":
        lags = [] if process is None else process.lags.tolist()
        return [lag for lag in lags if lag > 3 and lag - 1 not in lags][:2]
    cycles = (DAY, 7 * DAY) if clock.step < 7 * DAY else (12 * MONTH,)
    counts = (cycle / clock.step for cycle in cycles)
    return [round(n) for n in counts if 1.5 < n <= MOST_HORIZON and abs(n / round(n) - 1) < 0.005]
