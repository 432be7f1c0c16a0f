"""What a model of times to an event keeps of its rows, besides the coefficients."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SurvivalFigures:
    event_share: float  # of the rows, whose time is not censored
    concordance: float


@dataclass(frozen=True, eq=False)
class HazardSlopes:
    """How a Cox model's baseline hazard moves with its coefficients, over periods of its slots."""

    firsts: np.ndarray  # each period's first slot
    slopes: np.ndarray  # minus those of the log of each period's hazard, (periods, coefficients)
