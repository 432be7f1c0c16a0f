"""The quantile fit: find the centre, then how the spread about it changes, then the quantile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nept_gam.backends import Array
from nept_gam.backends.arrays import backend_of, xp_of
from nept_gam.data.keys import OFFSET, RESPONSE, SCALE_OFFSET, SPREAD, START, WEIGHTS, for_predictor
from nept_gam.design.parametric import Parametric
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.families import Gaussian, Quantile
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.quantile.borrowing import as_rough_as
from nept_gam.fitting.quantile.calibration import (
    Scatter,
    calibrated,
    left_out,
    loss_of,
    recalibrated,
)
from nept_gam.fitting.solving import Settings, SolvedDesign, refit

_SAMPLE_ROWS = 20_000  # for first guesses; the loss is tuned on all the rows
_MOST_ROUNDS = 40  # it takes under ten, unless the responses are tied
_FENCE = 1e6  # times the usual range of the response, which leaves the others ten digits
_MISLED = 4.0  # a bandwidth that has to shrink this much tells of outliers
_SIZE_FLOOR = 0.01  # of the typical residual; without it the smallest would rule the logarithms


@dataclass(frozen=True, eq=False)
class _Centre:
    """The fitted median."""

    linear: Linear
    family: Quantile

    def __call__(self, columns: Columns) -> tuple[Array, Array]:
        """Its values, and each row's residual if left out."""
        values, variances = self.linear(columns)
        y, eta, prior = columns[RESPONSE], values + columns.get(OFFSET, 0.0), _weights(columns)
        return eta, left_out(self.family, y, eta, prior, variances, backend_of(y))


def fit_quantile(terms: Sequence[Terms], rows: TrainingRows, settings: Settings) -> FormulaFit:
    """`terms` are the quantile's, and then those of its spread if they differ."""
    location, scale = terms[0], terms[1] if len(terms) > 1 else _for_spread(terms[0], rows)
    family, sample = cast(Quantile, settings.family), rows.sample(_SAMPLE_ROWS)
    y, given = sample[RESPONSE], rows
    rows = _fenced(rows, y, family.tau)
    least = 1e-9 * _scatter(y, sample, rows).typical_size(0.5) + 1e-14 * float(np.median(abs(y)))
    least = least or 1e-9 * float(np.abs(y).mean()) or 1e-9
    median = _median(location, rows, sample, settings, least)
    centre, edf = (
        _Centre(Linear.of(median, variances=True), loss_of(median)),
        median.optimum.point.edf,
    )
    residuals = centre(sample)[1]
    floor = _SIZE_FLOOR * _scatter(residuals, sample, rows).typical_size(family.tau) + least
    # The quantile's shapes say nothing of the spread.
    for_spread = replace(settings, holds_shapes=len(terms) > 1)
    log_spread = _log_spread(scale, rows, centre, floor, for_spread)

    def spreads(columns: Columns) -> Array:
        eta = log_spread(columns)[0] + columns.get(SCALE_OFFSET, 0.0)
        return xp_of(eta).exp(eta)

    scatter = Scatter.of_sample(residuals, spreads(sample), _weights(sample), rows.count)
    height, middle = scatter.quantile(family.tau), replace(centre.linear, inverse=None)

    def started(columns: Columns) -> Columns:
        own = spreads(columns)
        start = middle(columns)[0] + columns.get(OFFSET, 0.0) + height * own
        return {**columns, SPREAD: own, START: start}

    baseline = _scatter(y - sample.get(OFFSET, 0.0), sample, rows).quantile(family.tau)
    given, family = given.changed(started), replace(family, baseline=baseline)
    rows = _fenced(given, y, family.tau)
    result = estimate(
        location, rows, replace(settings, family=calibrated(family, scatter, edf, least))
    )
    result = as_rough_as(median, result, rows, settings)
    return FormulaFit(_settled(result, settings, least, False), given)


def _for_spread(terms: Terms, rows: TrainingRows) -> Terms:
    """With an intercept and no given λ, which would mean something else for the spread."""
    formula = terms.formula
    parametric = Parametric.learn(
        formula.parametric, True, rows.variables, rows.columns, rows.count, titles=formula.titles
    )
    requests = [replace(request, sp=(np.nan,)) for request in terms.requests]
    return Terms(formula, parametric, requests)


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
    plain = estimate(location, rows, replace(settings, family=Gaussian()))
    residuals = sample[RESPONSE] - sample.get(OFFSET, 0.0) - Linear.of(plain)(sample)[0]
    point = plain.optimum.point
    widest = least + np.sqrt(point.penalised_deviance / point.criterion.working.total_weight) / 3
    family = calibrated(Quantile(0.5), _scatter(residuals, sample, rows), point.edf, widest)
    median = _settled(
        refit(plain, None, replace(settings, family=family), True), settings, least, True
    )
    found, linear = loss_of(median), Linear.of(median)
    if found.bandwidth > widest / _MISLED or not location.adapts:
        return median
    # Outliers hid the signal from the effects that adapt to it.
    rows = rows.changed(lambda c: {**c, START: linear(c)[0] + c.get(OFFSET, 0.0)})
    return _settled(
        estimate(location, rows, replace(settings, family=found)), settings, least, True
    )


def _settled(result: SolvedDesign, settings: Settings, least: float, rough: bool) -> SolvedDesign:
    """Tune the loss to the fit and the fit to the loss, until they agree."""
    for round_ in range(_MOST_ROUNDS):
        family, change = recalibrated(result, least)
        # The residuals' own quantiles move in small jumps, so a long search must settle for less.
        if change < (4 if rough else 1) * (1 + round_ / 2):
            return result
        result = refit(result, None, replace(settings, family=family), rough)
    return result.failing(f"after {_MOST_ROUNDS} rounds the learning rate was still moving")


def _log_spread(
    scale: Terms, rows: TrainingRows, centre: _Centre, floor: float, settings: Settings
) -> Linear:
    """A least-squares fit to log |residual|, which no tail can upset, with a mean of zero."""

    def sizes(columns: Columns) -> Columns:
        residuals = centre(columns)[1]
        return for_predictor(columns, 1) | {RESPONSE: xp_of(residuals).log(abs(residuals) + floor)}

    result = estimate(scale, rows.changed(sizes), replace(settings, family=Gaussian()))
    fit = result.optimum
    gram, beta = fit.point.criterion.working.gram, fit.beta.copy()
    beta[0] -= gram.narrow_rows[0] @ beta / gram.narrow_rows[0, 0]
    # James and Stein's factor, since a spread that is mostly noise is worse than a constant one.
    signal, noise = float(beta @ gram.times(beta)), (fit.point.edf - 1) * fit.scale
    return replace(
        Linear.of(result), beta=beta * (1 - noise / signal if signal > max(noise, 0) else 0)
    )


def _weights(columns: Columns) -> Array:
    y = columns[RESPONSE]
    return columns[WEIGHTS] if WEIGHTS in columns else xp_of(y).ones(len(y))


def _scatter(values: np.ndarray, sample: Columns, rows: TrainingRows) -> Scatter:
    return Scatter.of_sample(values, 1.0, _weights(sample), rows.count)
