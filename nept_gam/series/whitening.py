"""Values in time, less their best predictions from earlier ones under an autoregression."""

import numpy as np
import scipy.sparse

from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid, Timeline

_NEAR = np.arange(-2, 2)  # rows around a lag's own slot that stand in for it
_BATCH_ENTRIES = 1 << 21  # 16 MB of small systems


def process_grid(timeline: Timeline, process: Autoregression) -> Grid:
    """What follows a very long gap starts afresh."""
    return Grid(timeline, process.order, 1000 + 20 * process.order)


def whitened(process: Autoregression, timeline: Timeline, values: np.ndarray) -> np.ndarray:
    return timeline.unsorted(whitening(process, timeline) @ values[timeline.order])


def whitening(process: Autoregression, timeline: Timeline) -> scipy.sparse.csr_array:
    """The matrix that does it, for rows in the order of time."""
    grid = process_grid(timeline, process)
    lagged = grid.rows[grid.slots[:, None] - np.r_[0, process.lags]]
    is_regular, count = (lagged >= 0).all(axis=1), len(lagged)
    taps = np.outer(is_regular, np.r_[1, -process.coefficients] * process.variance**0.5)
    regular, others = _sparse(taps, lagged.clip(0), count), np.flatnonzero(~is_regular)
    batches = 1 + len(others) * (len(_NEAR) * len(process.lags)) ** 2 // _BATCH_ENTRIES
    parts = [
        _sparse(*_irregular_taps(process, grid, rows), count)
        for rows in np.array_split(others, min(batches, len(others)))
    ]
    placing = _sparse(np.ones((len(others), 1)), others[:, None], count).T
    return regular + placing @ scipy.sparse.vstack(parts)


def _sparse(values: np.ndarray, places: np.ndarray, width: int) -> scipy.sparse.csr_array:
    starts = places.shape[1] * np.arange(len(places) + 1)
    return scipy.sparse.csr_array((values.ravel(), places.ravel(), starts), (len(places), width))


def _irregular_taps(
    process: Autoregression, grid: Grid, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With their places, for rows that lack a lag: the best prediction from the rows near each."""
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
    taps = np.column_stack([-weights, np.ones(len(weights))]) / np.sqrt(unexplained[:, None])
    return taps[kinds], np.column_stack([given, rows])


def _best_predictions(process: Autoregression, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights on the values so many steps back, 0 being none, and the variance left."""
    used = places > 0
    among = process.correlations(np.abs(places[:, :, None] - places[:, None, :]))
    among = np.where(used[:, :, None] & used[:, None, :], among, np.eye(used.shape[1]))
    with_own = process.correlations(places) * used
    weights = np.linalg.solve(among, with_own[:, :, None])[:, :, 0]
    return weights, 1 - (weights * with_own).sum(axis=1)
