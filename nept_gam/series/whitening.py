"""Values in time, less their best predictions from earlier ones under an autoregression."""

import numpy as np

from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid, Timeline

_NEAR = np.arange(-2, 2)  # rows around a lag's own slot that stand in for it
_BATCH_ENTRIES = 1 << 21  # 16 MB of small systems


def process_grid(timeline: Timeline, process: Autoregression) -> Grid:
    """What follows a very long gap starts afresh."""
    return Grid(timeline, process.order, 1000 + 20 * process.order)


def whitened(process: Autoregression, timeline: Timeline, values: np.ndarray) -> np.ndarray:
    grid, values = process_grid(timeline, process), values[timeline.order]
    rest, is_regular = values.copy(), np.ones(len(values), bool)
    for lag, coefficient in zip(process.lags, process.coefficients, strict=True):
        earlier = grid.rows[grid.slots - lag]
        rest -= coefficient * values[earlier]
        is_regular &= earlier >= 0
    rest *= process.variance**0.5
    others = np.flatnonzero(~is_regular)
    batches = 1 + len(others) * (len(_NEAR) * len(process.lags)) ** 2 // _BATCH_ENTRIES
    for rows in np.array_split(others, min(batches, len(others))):
        rest[rows] = _whiten_irregular(process, grid, values, rows)
    return timeline.unsorted(rest)


def _whiten_irregular(
    process: Autoregression, grid: Grid, values: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For rows that lack one of their lags: by the best prediction from the rows near each lag."""
    slots, first = grid.slots, grid.first_rows[grid.first_rows.searchsorted(rows, "right") - 1]
    nearest = slots.searchsorted(slots[rows, None] - process.lags, "right") - 1
    given = (nearest[:, :, None] + _NEAR).reshape(len(rows), -1)
    given = np.sort(np.clip(given, first[:, None], rows[:, None]), axis=1)
    used = np.diff(given, axis=1, append=rows[:, None]) > 0
    places = np.where(used, slots[rows, None] - slots[given], 0)
    # Many series begin alike, and many gaps are alike.
    as_bytes = places.view(np.dtype((np.void, places.strides[0]))).ravel()
    _, examples, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    weights, unexplained = _best_predictions(process, places[examples])
    predicted = np.einsum("ij,ij->i", weights[kinds], values[given])
    return (values[rows] - predicted) / np.sqrt(unexplained[kinds])


def _best_predictions(process: Autoregression, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights on the values so many steps back, 0 being none, and the variance left."""
    used = places > 0
    among = process.correlations(np.abs(places[:, :, None] - places[:, None, :]))
    among = np.where(used[:, :, None] & used[:, None, :], among, np.eye(used.shape[1]))
    with_own = process.correlations(places) * used
    weights = np.linalg.solve(among, with_own[:, :, None])[:, :, 0]
    return weights, 1 - (weights * with_own).sum(axis=1)
