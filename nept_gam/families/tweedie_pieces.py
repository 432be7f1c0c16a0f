"""The series in the Tweedie density as a `Jet`, for a scale that differs from row to row.

G of `tweedie_series` is taken as a function of log m and the power. It is a quintic in log m
between nodes, and its derivatives in the power are differences at those nodes.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.families.base import total
from nept_gam.families.tweedie_series import SeriesTerms, node_step
from nept_gam.numerics.jets import Jet

_LOG_MEANS = (-40.0, 20.0)  # beyond them G is straight: one term makes it, or a normal limit
_PAGE = 64  # cells that are worked out and kept together
_NODES, _POWERS = np.arange(-2, 4), np.arange(-2, 3)  # in steps, about a cell and about the power
_POWER_STEP = 0.01  # of the distance to 1 or 2, so that two derivatives keep seven digits


def log_series(log_m: Jet, power: Jet) -> Jet:
    """G. The power is the same in every row, and may be a plain number."""
    backend, xp = log_m.backend, log_m.backend.xp
    known = power.value if isinstance(power.value, float) else total(power.value[:1], backend)
    if not 1 < known < 2:
        return log_m * math.nan
    low, high = _LOG_MEANS
    clipped, step = xp.minimum(xp.fmax(log_m.value, low), high), node_step(known)
    inner = log_m.where(clipped == log_m.value, clipped)
    place = (inner - low) / step
    cell = xp.floor(place.value)
    share, cell = place - cell, cell.astype(np.int64)
    count = 1 + power.order * (len(power.terms) > 1)
    tables, change = _tables(cell, known, count, backend), power - power.value
    series = None
    for table in reversed(tables):
        own = share.through(_polynomial([each[cell] for each in table], share.value))
        series = own if series is None else series * change + own
    return (log_m - inner) * (1 / (power - 1)).where(log_m.value < low, 0.5) + series


def _polynomial(coefficients: list[Array], x: Array) -> Iterator[Array]:
    for order in range(4):
        value = 0.0
        for k in reversed(range(order, len(coefficients))):
            value = value * x + math.perm(k, order) * coefficients[k]
        yield value


def _tables(cell: Array, power: float, count: int, backend: Backend) -> list[list[Array]]:
    """For `count` Taylor coefficients in the power, each coefficient of the quintics, by cell."""
    used = np.flatnonzero(backend.to_host(backend.xp.bincount(cell)))
    pages = np.unique(used // _PAGE).tolist()
    tables = np.zeros((count, len(_NODES), max(pages, default=0) + 1, _PAGE))
    for page in pages:
        tables[:, :, page] = _page(power, page, count > 1)[:count]
    return [[backend.to_device(each.ravel()) for each in table] for table in tables]


@lru_cache(maxsize=1024)
def _page(power: float, page: int, with_slopes: bool) -> np.ndarray:
    nodes = _LOG_MEANS[0] + node_step(power) * (
        page * _PAGE + np.arange(_NODES[0], _PAGE + _NODES[-1])
    )
    moves = _POWER_STEP * min(power - 1, 2 - power) * (_POWERS if with_slopes else np.zeros(1))
    values = [SeriesTerms.at(nodes, own, 1 / (2 - own)).value for own in power + moves]
    taylor = np.linalg.solve(np.vander(moves, increasing=True), values)
    windows = np.lib.stride_tricks.sliding_window_view(taylor, len(_NODES), axis=1)
    return np.linalg.solve(np.vander(_NODES, increasing=True), windows.transpose(0, 2, 1))
