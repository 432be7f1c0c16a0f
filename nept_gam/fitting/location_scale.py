"""The Gaussian location-scale fit: y ~ N(μ, σ² / w), with additive models for μ and log σ.

The two parts share no information, so they are fitted in turn. Given σ, the mean is a weighted
Gaussian fit. Given the mean, REML's score for log σ is r²w/σ² + h − 1 in a row of leverage h:
that of a half-normal fit to |r| √(w / (1 − h)) with weight 1 − h.
"""

from dataclasses import dataclass, replace

import numpy as np

from nept_gam.data.keys import OFFSET, PRIOR_WEIGHTS, RESPONSE, SCALE_OFFSET, WEIGHTS, for_scale
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.families.deviation import HalfNormal
from nept_gam.fitting.solving import Settings, SolvedDesign
from nept_gam.fitting.stages import Linear, Stage, Terms, resume

_FRESH_ROUNDS = 2  # in which the effects adapt; the second has the weights to do it well
_MOST_ROUNDS = 60
_SETTLED = 1e-3  # the squared length of the scale part's last move, in standard errors
_LEAST_DEVIATION = 1e-4  # of the pooled one; rows that are fitted exactly would weigh without limit
_LEAST_SPARE = 1e-6
_CHECKED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class _Precisions:
    """The rows of the mean's fit."""

    log_deviation: Linear

    def __call__(self, columns: Columns) -> Columns:
        eta = self.log_deviation(columns)[0] + columns.get(SCALE_OFFSET, 0.0)
        prior = columns.get(WEIGHTS, np.ones(len(eta)))
        return {**columns, WEIGHTS: prior * np.exp(-2 * eta), PRIOR_WEIGHTS: prior}


@dataclass(frozen=True, eq=False)
class _Sizes:
    """The rows of the scale's fit."""

    mean: Linear
    precisions: _Precisions | None  # under which the mean was fitted
    least: float

    def __call__(self, columns: Columns) -> Columns:
        values, variances = self.mean(columns)
        weighted = columns if self.precisions is None else self.precisions(columns)
        spare = np.clip(1 - variances * weighted.get(WEIGHTS, 1.0), _LEAST_SPARE, 1)
        residuals = columns[RESPONSE] - columns.get(OFFSET, 0.0) - values
        squares = columns.get(WEIGHTS, 1.0) * residuals**2 / spare
        return for_scale(columns) | {RESPONSE: np.sqrt(squares + self.least**2), WEIGHTS: spare}


def fit_location_scale(
    location: Terms, scale: Terms, rows: TrainingRows, settings: Settings
) -> tuple[Stage, Stage]:
    gaussian, half_normal = settings.family, HalfNormal()
    mean = location.fit(rows, gaussian, settings)
    least, precisions = _least_deviation(mean, rows), None
    for round_ in range(_MOST_ROUNDS):
        sizes = rows.changed(_Sizes(Linear.of(mean, variances=True), precisions, least))
        if round_ < _FRESH_ROUNDS:
            spread, moved = scale.fit(sizes, half_normal, settings), np.inf
        else:
            before, spread = (
                spread.optimum.beta,
                resume(spread, half_normal, sizes, settings, False),
            )
            step = spread.optimum.beta - before
            moved = float(step @ spread.optimum.point.criterion.working.gram.times(step))
        weighted = rows.changed(precisions := _Precisions(Linear.of(spread)))
        if round_ + 1 < _FRESH_ROUNDS:
            mean = location.fit(weighted, gaussian, settings)
        else:
            mean = resume(mean, gaussian, weighted, settings, False)
        is_estimate = any(each.optimum.point.factor.is_stochastic for each in (mean, spread))
        if moved < _SETTLED * (100 if is_estimate else 1):
            break
    if moved > 1e3 * _SETTLED:
        failure = f"after {_MOST_ROUNDS} rounds the mean and the scale were still moving"
        mean = replace(mean, optimum=replace(mean.optimum, failure=failure))
    return Stage(mean, weighted), Stage(spread, sizes, _collapse_notes(spread, sizes, least))


def _collapse_notes(spread: SolvedDesign, sizes: TrainingRows, least: float) -> tuple[str, ...]:
    sample = sizes.sample(_CHECKED_ROWS)
    deviations = np.exp(Linear.of(spread)(sample)[0] + sample.get(OFFSET, 0.0))
    if not (collapsed := deviations < 2 * least).any() or collapsed.all():
        return ()
    return (
        f"The standard deviation falls to zero in {collapsed.mean():.1%} of the rows, which the "
        f"mean fits exactly. It is held near {least:.2g} there, and those rows pin the mean down. "
        "If they are known beforehand leave them out; otherwise use a simpler scale_formula.",
    )


def _least_deviation(plain: SolvedDesign, rows: TrainingRows) -> float:
    """Far below the typical residual of the fit with a constant scale, but above rounding."""
    rounding = 1e3 * plain.optimum.point.criterion.floor / rows.count
    return float(np.sqrt(_LEAST_DEVIATION**2 * plain.optimum.scale + rounding + 1e-80))
