"""Residuals without what earlier rows explain of them."""

import numpy as np

from nept_gam.design.training import Training
from nept_gam.model.fitted import Fitted
from nept_gam.model.series import Series
from nept_gam.series.timeline import Timeline
from nept_gam.series.whitening import whitened


def training_timeline(series: Series, training: Training) -> Timeline:
    clock = series.clock
    return Timeline.of(clock, *clock.read(training.columns), training.frame.row_label)


def whiten(fitted: Fitted, training: Training, pearson: np.ndarray) -> np.ndarray:
    """What earlier rows do not explain of each Pearson residual, with its variance restored."""
    if fitted.series is None or fitted.correlation is None:
        return pearson
    timeline = training_timeline(fitted.series, training)
    if (shift := fitted.posterior.shift) is not None:
        matrix = fitted.matrix(fitted.design.to_raw, training.columns, len(pearson), paired=False)
        pearson = pearson + np.sqrt(training.weights) * matrix.evaluate(shift)[0]
    return whitened(fitted.correlation.process, timeline, pearson)
