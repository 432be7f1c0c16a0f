"""The Gaussian location-scale fit: y ~ N(μ, σ² / w), with additive models for μ and log σ.

Given σ, the mean is a weighted Gaussian fit. Given the mean, REML's score for log σ is
r²w/σ² + h − 1 in a row of leverage h: that of a half-normal fit to |r| √(w / (1 − h)) with weight
1 − h. In those two forms the effects adapt, and the parts of the joint fit are reported.
"""

from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends.arrays import xp_of
from nept_gam.data.keys import OFFSET, PRIOR_WEIGHTS, RESPONSE, SCALE_OFFSET, WEIGHTS, for_predictor
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.families.deviation import HalfNormal
from nept_gam.families.location_scale import LocationScale
from nept_gam.fitting.estimation import FormulaFit, Terms, estimate
from nept_gam.fitting.joint import fit_jointly
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.solving import Settings, SolvedDesign, likelihood_on, refit

_LEAST_DEVIATION = 1e-4  # of the pooled one; it leaves the weights eight digits to span
_LEAST_SPARE = 1e-6  # of 1 − h, for a row that has a coefficient to itself
_CHECKED_ROWS = 5000  # enough to give a share to a tenth of a percent


@dataclass(frozen=True, eq=False)
class Precisions:
    """The rows of the mean's fit."""

    log_deviation: Linear

    def __call__(self, columns: Columns) -> Columns:
        eta = self.log_deviation(columns)[0] + columns.get(SCALE_OFFSET, 0.0)
        xp = xp_of(eta)
        prior = columns[WEIGHTS] if WEIGHTS in columns else xp.ones(len(eta))
        return {**columns, WEIGHTS: prior * xp.exp(-2 * eta), PRIOR_WEIGHTS: prior}


@dataclass(frozen=True, eq=False)
class Sizes:
    """The rows of the scale's fit."""

    mean: Linear
    precisions: Precisions | None  # under which the mean was fitted
    least: float

    def __call__(self, columns: Columns) -> Columns:
        values, variances = self.mean(columns)
        weighted = columns if self.precisions is None else self.precisions(columns)
        xp = xp_of(values)
        spare = xp.clip(1 - variances * weighted.get(WEIGHTS, 1.0), _LEAST_SPARE, 1)
        residuals = columns[RESPONSE] - columns.get(OFFSET, 0.0) - values
        squares = columns.get(WEIGHTS, 1.0) * residuals**2 / spare
        return for_predictor(columns, 1) | {
            RESPONSE: xp.sqrt(squares + self.least**2),
            WEIGHTS: spare,
        }


def fit_location_scale(
    location: Terms, scale: Terms, rows: TrainingRows, settings: Settings
) -> tuple[FormulaFit, FormulaFit]:
    for_sizes = replace(settings, family=HalfNormal(), errors=None)

    def given(mean: SolvedDesign, precisions: Precisions | None) -> TrainingRows:
        return rows.changed(Sizes(Linear.of(mean, variances=True), precisions, least))

    mean = estimate(location, rows, settings)
    least = _least_deviation(mean, rows)
    spread = estimate(scale, given(mean, None), for_sizes)
    if location.adapts or scale.adapts:  # only now are there weights to do that well
        precisions = Precisions(Linear.of(spread))
        mean = estimate(location, rows.changed(precisions), settings)
        spread = estimate(scale, given(mean, precisions), for_sizes)
    with settings.progress.stage("fit"):
        joint = fit_jointly([mean, spread], LocationScale(least), rows.source, settings)
        (mean, spread), beta = joint.starts, joint.estimates(1)[0]
        beta[0] += joint.likelihood.log_scale_shift()
        weighted = rows.changed(precisions := Precisions(replace(Linear.of(spread), beta=beta)))
    mean = refit(mean, weighted.source, settings, start=joint.estimates(0))
    with settings.progress.stage("fit"):
        mean, sizes = mean.failing(joint.optimum.failure), given(mean, precisions)
        spread = joint.part(1, beta, likelihood_on(spread.design, sizes.source, for_sizes))
    notes = _collapse_notes(spread, sizes, least)
    return FormulaFit(mean, weighted), FormulaFit(
        spread, sizes, notes, mean.likelihood.log_scale_error()
    )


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
