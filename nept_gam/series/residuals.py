"""The residuals in time: the last few for forecasts, and all of them whitened."""

import numpy as np

from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.source import Columns
from nept_gam.fitting.likelihood import OFFSET, RESPONSE, WEIGHTS
from nept_gam.fitting.solving import Estimate
from nept_gam.inference.fitted import Fitted, Training
from nept_gam.series.correlogram import Correlogram
from nept_gam.series.fitting import SerialFit, process_grid
from nept_gam.series.process import Autoregression
from nept_gam.series.state import RESIDUAL, Correlation, Series
from nept_gam.series.timeline import Grid, Timeline
from nept_gam.series.widening import widening

_NEAR = np.arange(-2, 2)  # rows around a lag's own slot that stand in for it
_SAMPLED_ROWS = 100_000  # enough to tell how forecast errors grow
_BATCH_ENTRIES = 1 << 21


def fitted_series(timeline: Timeline, result: Estimate, columns: Columns) -> Series:
    fit, design, clock = result.fit, result.design, timeline.clock
    skipped = int(timeline.intervals.sum()) - len(timeline.times) + len(timeline.starts)
    if not isinstance(fit, SerialFit):
        return Series(clock, skipped, None)
    process, count = fit.process, len(timeline.starts)
    last = _with_residuals(result, columns, timeline.latest(process.order))
    keys = [*clock.keys, *(key for block in design.blocks for key in block.all_keys)]
    recent = {key: last[key] for key in (*keys, WEIGHTS, RESIDUAL)}
    length = max(_SAMPLED_ROWS // count, 20 * process.order)
    every = max(min(length * count, len(timeline.times)) // _SAMPLED_ROWS, 1)
    sample = _with_residuals(result, columns, timeline.latest(length, every))
    timeline = Timeline.of(clock, *clock.read(sample), int)
    whitened = _whitened(process, timeline, sample[RESIDUAL] * np.sqrt(sample[WEIGHTS]))
    factors = widening(process, Correlogram(timeline, process.order), whitened)
    correlation = Correlation(process, fit.standard_errors, fit.log_determinant, factors, recent)
    return Series(clock, skipped, correlation)


def _with_residuals(result: Estimate, columns: Columns, rows: np.ndarray) -> dict[str, np.ndarray]:
    design, backend = result.design, result.likelihood.backend
    own = {key: column[rows] for key, column in columns.items()}
    matrix = ModelMatrix(
        design.placed_blocks(), design.mixing, own, len(rows), backend, paired=False
    )
    residuals = own[RESPONSE] - own.get(OFFSET, 0.0) - matrix.evaluate(result.fit.beta)[0]
    return {WEIGHTS: np.ones(len(rows)), **own, RESIDUAL: residuals}


def training_timeline(series: Series, training: Training) -> Timeline:
    clock = series.clock
    return Timeline.of(clock, *clock.read(training.columns), training.frame.row_label)


def whiten(fitted: Fitted, training: Training, pearson: np.ndarray) -> np.ndarray:
    """What earlier rows do not explain of each Pearson residual, with its variance restored."""
    if fitted.series is None or fitted.correlation is None:
        return pearson
    timeline = training_timeline(fitted.series, training)
    if (shift := fitted.posterior.shift) is not None:
        matrix = fitted.matrix(fitted.design.mixing, training.columns, len(pearson), paired=False)
        pearson = pearson + np.sqrt(training.weights) * matrix.evaluate(shift)[0]
    return _whitened(fitted.correlation.process, timeline, pearson)


def _whitened(process: Autoregression, timeline: Timeline, values: np.ndarray) -> np.ndarray:
    grid, values = process_grid(timeline, process), values[timeline.order]
    whitened, is_regular = values.copy(), np.ones(len(values), bool)
    for lag, coefficient in zip(process.lags, process.coefficients, strict=True):
        earlier = grid.rows[grid.slots - lag]
        whitened -= coefficient * values[earlier]
        is_regular &= earlier >= 0
    whitened *= process.variance**0.5
    others = np.flatnonzero(~is_regular)
    batches = 1 + len(others) * (len(_NEAR) * len(process.lags)) ** 2 // _BATCH_ENTRIES
    for rows in np.array_split(others, min(batches, len(others))):
        whitened[rows] = _whiten_irregular(process, grid, values, rows)
    return timeline.unsorted(whitened)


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
    among = process.correlations(np.abs(places[:, :, None] - places[:, None, :]))
    among = np.where(used[:, :, None] & used[:, None, :], among, np.eye(used.shape[1]))
    with_own = process.correlations(places) * used
    weights = np.linalg.solve(among, with_own[:, :, None])[:, :, 0]
    unexplained = 1 - (weights * with_own).sum(axis=1)
    return (values[rows] - (weights * values[given]).sum(axis=1)) / np.sqrt(unexplained)
