"""Checks of a location-scale model's scale part, and of a quantile model's shares."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nept_gam.design.training import Training
from nept_gam.diagnostics import patterns
from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.diagnostics.networks import networks
from nept_gam.diagnostics.sample import Sample
from nept_gam.families import Quantile
from nept_gam.inference.prediction import Predictor
from nept_gam.model.fitted import SCALE_PREFIX, Fitted


def scale_terms(fitted: Fitted, training: Training) -> Iterator[Finding]:
    """Whether the scale part's effects are flexible enough."""
    if (part := fitted.scale_part) is None or (rows := training.scale_part) is None:
        return
    predictor = Predictor(part, list(part.design.terms), rows.frame, were_fitted=True)
    sample = Sample(part, rows, predictor.values() + predictor.offset, training.shuffled)
    for finding in (*patterns.stiffness(sample), *networks(sample)):
        message = f"In scale_formula, {finding.message}"
        yield replace(finding, term=SCALE_PREFIX + finding.term, message=message)


def share_below(sample: Sample) -> Iterator[Finding]:
    """Whether the share of rows under a quantile is the same wherever it is high or low."""
    if not isinstance(family := sample.family, Quantile):
        return
    share, p_value = patterns.along_prediction(sample)
    yield Finding(
        "calibration",
        patterns.MISSED_SHARE,
        share,
        p_value < SIGNIFICANCE and share > sample.notable_share,
        f"The share of rows under the fitted quantile, {np.mean(sample.y <= sample.eta):.1%} in "
        f"all, departs from {family.tau:.1%} where the prediction is high or low.",
        "Make linear terms smooth, add an interaction, or transform the response.",
        p_value=p_value,
    )
