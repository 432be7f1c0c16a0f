"""Draws of correlated errors, for `simulate`."""

import numpy as np

from nept_gam.inference.prediction import Predictor
from nept_gam.series.places import Places
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Timeline
from nept_gam.series.whitening import process_grid

_BATCH_ENTRIES = 1 << 24  # 128 MB of innovations


def correlated_draws(predictor: Predictor, count: int, rng: np.random.Generator) -> np.ndarray:
    """Errors of variance 1 for the predictor's rows, given no residual. NaN without a time."""
    fitted, table, frame = predictor.fitted, predictor.table, predictor.frame
    assert fitted.series is not None and fitted.correlation is not None
    clock, process = fitted.series.clock, fitted.correlation.process
    if table is None:
        rows, (series, times) = np.arange(predictor.count), clock.read(frame.columns)
    else:
        rows, series, times = Places(clock).read(table, frame.kept)
    draws = np.full((predictor.count, count), np.nan)
    if len(rows):
        timeline = Timeline.of(clock, series, times, lambda row: frame.row_label(rows[row]))
        draws[rows] = timeline.unsorted(_draws(process, timeline, count, rng))
    return draws


def _draws(
    process: Autoregression, timeline: Timeline, count: int, rng: np.random.Generator
) -> np.ndarray:
    from scipy.signal import lfilter

    grid, order = process_grid(timeline, process), process.order
    taps, draws = np.zeros(order + 1), np.empty((len(grid.slots), count))
    taps[np.append(0, process.lags)] = process.taps
    root = np.linalg.cholesky(
        process.correlations(abs(np.arange(order)[:, None] - np.arange(order)))
    )
    # The filter's state after `order` stationary values.
    state = -np.append(taps, 0).take(
        np.arange(order)[:, None] + np.arange(1, order + 1), mode="clip"
    )
    stretches = np.split(np.arange(len(grid.slots)), grid.first_rows[1:])
    for rows, begin, end in zip(stretches, grid.begins, grid.ends, strict=True):
        for some in np.array_split(
            np.arange(count), min(count, 1 + count * (end - begin) // _BATCH_ENTRIES)
        ):
            before = state @ (root @ rng.standard_normal((order, len(some))))
            innovations = rng.standard_normal((end - begin, len(some))) / process.variance**0.5
            values = lfilter([1.0], taps, innovations, axis=0, zi=before)[0]
            draws[rows[:, None], some] = values[grid.slots[rows] - begin]
    return draws
