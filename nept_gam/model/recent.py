"""What forecasts need of a fit: the last residuals of each series, and how errors grow."""

from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, PRIOR_WEIGHTS, RESIDUAL, RESPONSE, WEIGHTS
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.source import Columns
from nept_gam.families import Family
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.model.fitted import Fitted
from nept_gam.model.lasting import with_lasting_effects
from nept_gam.model.series import Correlation, Series
from nept_gam.series.correlogram import Correlogram
from nept_gam.series.timeline import Timeline
from nept_gam.series.whitening import whitened
from nept_gam.series.widening import widening

_SAMPLED_ROWS = 100_000  # enough to tell how forecast errors grow


def with_series(
    fitted: Fitted, timeline: Timeline, result: SolvedDesign, columns: Columns
) -> Fitted:
    """With its rows' place in time and, under `ar`, its errors' process and lasting effects."""
    skipped = int(timeline.intervals.sum()) - len(timeline.times) + len(timeline.starts)
    ends = np.maximum.reduceat(timeline.times, timeline.starts)
    if not isinstance(likelihood := result.likelihood, SerialLikelihood):
        return replace(fitted, series=Series(timeline.clock, skipped, None, ends))
    correlation = _correlation(timeline, result, likelihood, columns)
    series = Series(timeline.clock, skipped, correlation, ends)
    posterior = fitted.posterior
    if correlation.estimated_count:
        posterior = with_lasting_effects(posterior, result, likelihood)
    return replace(fitted, series=series, posterior=posterior)


def _correlation(
    timeline: Timeline, result: SolvedDesign, likelihood: SerialLikelihood, columns: Columns
) -> Correlation:
    design, clock = result.design, timeline.clock
    process, count = likelihood.process, len(timeline.starts)
    last = _with_residuals(result, columns, timeline.latest(process.order))
    keys = [*clock.keys, *(key for block in design.blocks for key in block.all_keys)]
    recent = {key: last[key] for key in (*keys, WEIGHTS, PRIOR_WEIGHTS, RESIDUAL) if key in last}
    length = max(_SAMPLED_ROWS // count, 20 * process.order)
    every = max(min(length * count, len(timeline.times)) // _SAMPLED_ROWS, 1)
    sample = _with_residuals(result, columns, timeline.latest(length, every))
    timeline = Timeline.of(clock, *clock.read(sample), int)
    innovations = whitened(process, timeline, sample[RESIDUAL] * np.sqrt(sample[WEIGHTS]))
    factors = widening(process, Correlogram(timeline, process.order), innovations)
    log_determinant = result.optimum.point.criterion.working.log_determinant
    return Correlation(process, likelihood.standard_errors(), log_determinant, factors, recent)


def _with_residuals(
    result: SolvedDesign, columns: Columns, rows: np.ndarray
) -> dict[str, np.ndarray]:
    design, backend = result.design, result.likelihood.backend
    own = {key: column[rows] for key, column in columns.items()}
    matrix = ModelMatrix(
        design.placed_blocks(), design.to_raw, own, len(rows), backend, paired=False
    )
    own, values = {WEIGHTS: np.ones(len(rows)), **own}, matrix.evaluate(result.optimum.beta)[0]
    if (family := result.optimum.family).is_linear:
        return own | {RESIDUAL: own[RESPONSE] - own.get(OFFSET, 0.0) - values}
    eta = values + own.get(OFFSET, 0.0)
    return own | working_residuals(family, own[RESPONSE], eta, own[WEIGHTS])


def working_residuals(
    family: Family, y: np.ndarray, eta: np.ndarray, w: np.ndarray
) -> dict[str, np.ndarray]:
    """On the link scale, with the weights that make them Pearson's."""
    weights = family.standardised(y, eta, w, HOST)[1] ** 2
    return {RESIDUAL: family.link_residuals(y, eta, w), WEIGHTS: weights, PRIOR_WEIGHTS: w}
