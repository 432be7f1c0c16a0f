"""The map from x to the interval on which a wavelet's functions lie."""

from dataclasses import replace

import numpy as np

from nept_gam.effects.base import Input
from nept_gam.effects.warp import Warp

_EVEN_SPREAD = 6.0  # interquartile ranges; a normal input spans 4 to 7
_LEAST_GAP = 2.0**-10  # of the axis: four of the finest cells, which functions can tell apart
_MOST_STRETCH = 0.25  # of the axis, that widened gaps may add in all
_ROUNDING = 1e-10  # of the axis; values so close are one value, computed in two ways
_MOST_PARTED = 2048  # distinct values; more leave no room for a cell between each two


def wavelet_axis(column: Input) -> Warp:
    """It tames outliers and skew, and parts values that are close together and often repeated.

    The rows at two such values can differ by many standard errors. If only a steep curve could
    follow them, REML would free that curve to swing far between the clumps.
    """
    distinct = column.distinct
    warp, count = Warp.if_extreme(distinct, _EVEN_SPREAD), len(distinct)
    fading = max(1 - count / column.row_count, 0) ** 2 * max(1 - count / _MOST_PARTED, 0)
    gaps = np.diff(warp(distinct))
    extra = np.maximum(fading * min(_LEAST_GAP, _MOST_STRETCH / count) - gaps, 0)
    extra[gaps < _ROUNDING] = 0
    if not extra.any():
        return warp
    ratios = (distinct - warp.centre) / warp.spread
    places, short = np.arcsinh(ratios) if warp.bends else ratios, np.flatnonzero(extra)
    before = np.unique([*warp.before, *places[short], *places[short + 1]])
    after = np.interp(before, warp.before, warp.after)
    after += np.interp(before, places, np.cumsum([0, *extra]))
    return replace(warp, before=before, after=after * (warp.after[-1] / after[-1]))
