"""The quantile fit: find the centre, then how the spread about it changes, then the quantile."""

from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, RESPONSE, SCALE_OFFSET, SPREAD, START, WEIGHTS, for_scale
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.effects.roles import adapting
from nept_gam.families import Gaussian, Quantile
from nept_gam.fitting.quantile.borrowing import as_rough_as
from nept_gam.fitting.quantile.calibration import Scatter, calibrated, left_out, recalibrated
from nept_gam.fitting.solving import Settings, SolvedDesign
from nept_gam.fitting.stages import Linear, Stage, Terms, resume

_SAMPLE_ROWS = 20_000
_MOST_ROUNDS = 40
_FENCE = 1e6  # times the usual range of the response
_MISLED = 4.0  # a bandwidth that has to shrink this much tells of outliers
_SIZE_FLOOR = 0.01  # of the typical residual; without it the smallest would rule the logarithms


@dataclass(frozen=True, eq=False)
class _Centre:
    """The fitted median."""

    linear: Linear
    family: Quantile

    def __call__(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Its values, and each row's residual if left out."""
        values, variances = self.linear(columns)
        y, eta, prior = columns[RESPONSE], values + columns.get(OFFSET, 0.0), _weights(columns)
        return eta, left_out(self.family, y, eta, prior, variances, HOST)


def fit_quantile(location: Terms, scale: Terms, rows: TrainingRows, settings: Settings) -> Stage:
    family, sample = settings.family, rows.sample(_SAMPLE_ROWS)
    assert isinstance(family, Quantile)
    y, given = sample[RESPONSE], rows
    rows = _fenced(rows, y, family.tau)
    least = 1e-9 * _scatter(y, sample, rows).typical_size(0.5) + 1e-14 * float(np.median(abs(y)))
    least = least or 1e-9 * float(np.abs(y).mean()) or 1e-9
    median = _median(location, rows, sample, settings, least)
    centre, edf = (
        _Centre(Linear.of(median, variances=True), _loss(median)),
        median.optimum.point.edf,
    )
    residuals = centre(sample)[1]
    floor = _SIZE_FLOOR * _scatter(residuals, sample, rows).typical_size(family.tau) + least
    log_spread = _log_spread(scale, rows, centre, floor, settings)

    def spreads(columns: Columns) -> np.ndarray:
        return np.exp(log_spread(columns)[0] + columns.get(SCALE_OFFSET, 0.0))

    scatter = Scatter.of_sample(residuals, spreads(sample), _weights(sample), rows.count)
    height, middle = scatter.quantile(family.tau), replace(centre.linear, inverse=None)

    def started(columns: Columns) -> Columns:
        own = spreads(columns)
        start = middle(columns)[0] + columns.get(OFFSET, 0.0) + height * own
        return {**columns, SPREAD: own, START: start}

    baseline = _scatter(y - sample.get(OFFSET, 0.0), sample, rows).quantile(family.tau)
    given, family = given.changed(started), replace(family, baseline=baseline)
    rows = _fenced(given, y, family.tau)
    result = location.fit(rows, calibrated(family, scatter, edf, least), settings)
    result = as_rough_as(median, result, rows, settings)
    return Stage(_settled(result, settings, least, False), given)


def _fenced(rows: TrainingRows, sample: np.ndarray, tau: float) -> TrainingRows:
    """Without responses so far out that they round the others away. A quantile cannot tell."""
    tail = min(tau / 2, (1 - tau) / 2, 0.1)
    low, high = np.quantile(sample, [tail, 1 - tail], method="nearest")
    reach = _FENCE * (high - low) or np.inf
    return rows.changed(lambda c: {**c, RESPONSE: c[RESPONSE].clip(low - reach, high + reach)})


def _median(
    location: Terms, rows: TrainingRows, sample: Columns, settings: Settings, least: float
) -> SolvedDesign:
    """From least squares, through a loss that at first is wide enough to undo any outlier."""
    plain = location.fit(rows, Gaussian(), settings)
    residuals = sample[RESPONSE] - sample.get(OFFSET, 0.0) - Linear.of(plain)(sample)[0]
    point = plain.optimum.point
    widest = least + np.sqrt(point.penalised_deviance / point.criterion.working.total_weight) / 3
    family = calibrated(Quantile(0.5), _scatter(residuals, sample, rows), point.edf, widest)
    median = _settled(resume(plain, family, None, settings, True), settings, least, True)
    found, linear = _loss(median), Linear.of(median)
    if found.bandwidth > widest / _MISLED or not any(
        adapting(r.effect).adapts for r in location.requests
    ):
        return median
    # Outliers hid the signal from the effects that adapt to it.
    rows = rows.changed(lambda c: {**c, START: linear(c)[0] + c.get(OFFSET, 0.0)})
    return _settled(location.fit(rows, found, settings), settings, least, True)


def _loss(result: SolvedDesign) -> Quantile:
    assert isinstance(result.optimum.family, Quantile)
    return result.optimum.family


def _settled(result: SolvedDesign, settings: Settings, least: float, rough: bool) -> SolvedDesign:
    """Tune the loss to the fit and the fit to the loss, until they agree."""
    for round_ in range(_MOST_ROUNDS):
        family, change = recalibrated(result, least)
        # The residuals' own quantiles move in small jumps, so a long search must settle for less.
        if change < (4 if rough else 1) * (1 + round_ / 2):
            return result
        result = resume(result, family, None, settings, rough)
    failure = f"after {_MOST_ROUNDS} rounds the learning rate was still moving"
    return replace(result, optimum=replace(result.optimum, failure=failure))


def _log_spread(
    scale: Terms, rows: TrainingRows, centre: _Centre, floor: float, settings: Settings
) -> Linear:
    """A least-squares fit to log |residual|, which no tail can upset, with a mean of zero."""
    sizes = rows.changed(lambda c: for_scale(c) | {RESPONSE: np.log(abs(centre(c)[1]) + floor)})
    result = scale.fit(sizes, Gaussian(), settings)
    fit = result.optimum
    gram, beta = fit.point.criterion.working.gram, fit.beta.copy()
    beta[0] -= gram.narrow_rows[0] @ beta / gram.narrow_rows[0, 0]
    # James and Stein's factor, since a spread that is mostly noise is worse than a constant one.
    signal, noise = float(beta @ gram.times(beta)), (fit.point.edf - 1) * fit.scale
    return replace(
        Linear.of(result), beta=beta * (1 - noise / signal if signal > max(noise, 0) else 0)
    )


def _weights(columns: Columns) -> np.ndarray:
    return columns[WEIGHTS] if WEIGHTS in columns else np.ones(len(columns[RESPONSE]))


def _scatter(values: np.ndarray, sample: Columns, rows: TrainingRows) -> Scatter:
    return Scatter.of_sample(values, 1.0, _weights(sample), rows.count)
