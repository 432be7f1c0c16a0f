"""How much noise an adapting effect must expect, so that it leaves correlated errors alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.fft

from nept_gam.design.blocks import Block
from nept_gam.design.source import Columns
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.spline import CyclicSpline
from nept_gam.series.process import Autoregression

_MOST_SLOTS = 1 << 15  # 64 for each of the finest bins
_DRAWS = 16  # with eight contrasts or more each, a variance is known to about 12%
_FINEST, _COARSEST = 512, 16  # bins along an input
_NOTABLE = 1.3  # the draws alone seldom give more


class CorrelatedNoise:
    """Draws of the errors of a fit, on the first rows."""

    def __init__(self, process: Autoregression, slots: np.ndarray, columns: Columns) -> None:
        self._process = process
        self._slots = slots[: slots.searchsorted(slots[0] + _MOST_SLOTS)] - slots[0]
        self._columns = {key: column[: len(self._slots)] for key, column in columns.items()}

    def allow_for(
        self, partials: Sequence[PartialResiduals], block: Block, share: float
    ) -> list[PartialResiduals]:
        """The same, from that `share` of the rows, with a floor under its noise if need be.

        Along an input that changes slowly in time, errors add up instead of cancelling.
        """
        inflation = 1 + share * (max(self._inflation(block, key) for key in block.keys) - 1)
        if inflation < _NOTABLE:
            return list(partials)
        return [replace(item, scale=item.scale * inflation, scale_known=True) for item in partials]

    @cached_property
    def _draws(self) -> np.ndarray:
        """Of variance 1, a row for each draw."""
        process = self._process
        size = scipy.fft.next_fast_len(2 * int(self._slots[-1]) + process.order + 1, real=True)
        taps = np.zeros(size)
        taps[np.append(0, process.lags)] = process.taps
        response = scipy.fft.rfft(taps) * process.variance**0.5
        white = np.random.default_rng(0).standard_normal((_DRAWS, 2 * len(response)), np.float32)
        spectrum = white.view(np.complex64) * ((size / 2) ** 0.5 / response).astype(np.complex64)
        return scipy.fft.irfft(spectrum, size)[:, self._slots]

    def _inflation(self, block: Block, key: str) -> float:
        """The most that contrasts of neighbouring bins vary, over what independence would give."""
        x, factor = self._columns[key], np.ones(len(self._slots))
        levels = np.zeros(len(x), np.int64)
        if isinstance(block.source, CyclicSpline):
            x = block.source.axis(x)
        if block.by is not None and block.by_levels:
            levels = np.unique(self._columns[block.by], return_inverse=True)[1]
        elif block.by is not None:
            factor = self._columns[block.by]
        ranks = np.unique(x, return_inverse=True)[1]
        bins = ranks * _FINEST // (ranks.max() + 1) + _FINEST * levels
        size = _FINEST * (int(np.max(levels)) + 1)
        totals = np.bincount(bins, factor**2, size)
        sums = np.array([np.bincount(bins, factor * draw, size) for draw in self._draws])
        most = 1.0
        for _ in range(int(np.log2(_FINEST // _COARSEST)) + 1):
            left, right, both = totals[::2], totals[1::2], totals[::2] + totals[1::2]
            if (split := (left > 0) & (right > 0)).any():
                contrasts = (sums[:, ::2] * right - sums[:, 1::2] * left)[:, split]
                most = max(most, float(np.mean(contrasts**2 / (left * right * both)[split])))
            totals, sums = both, sums[:, ::2] + sums[:, 1::2]
        if (filled := totals > 0).sum() == len(np.unique(bins)):  # few values, each a bin
            most = max(most, float(np.mean(sums[:, filled] ** 2 / totals[filled])))
        return most
