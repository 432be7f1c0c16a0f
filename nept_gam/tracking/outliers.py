"""How far a tracker believes a response, so that it follows a break and not a faulty reading."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.model.fitted import Fitted
from nept_gam.tracking.beliefs import Rows
from nept_gam.tracking.conformal import skews
from nept_gam.tracking.filters import TINY

# In standard deviations: the model's, or those of recent errors where they are larger.
USUAL, GROSS = 4.0, 8.0
_SURPRISE_RATE = 0.03


@dataclass(frozen=True, eq=False)
class Screened:
    """A row's Pearson residual from the frozen model, and how far it counts."""

    raw: np.ndarray  # for the frozen model's `ar`, and to tell whether an interval missed
    usual: np.ndarray  # within a usual error of the forecast, for the filters
    trust: np.ndarray  # 1 up to a gross error, and 0 from twice that
    wariness: np.ndarray  # under 1 where a large error was to be expected

    @classmethod
    def of(cls, fitted: Fitted, surprises: np.ndarray, rows: Rows, expected: np.ndarray) -> Self:
        """A large error is believed if the one before was like it. `surprises` are updated."""
        raw = (rows.y - rows.mean) / rows.sd
        errors, (last, square) = raw - expected, surprises.T
        unit = plain = np.sqrt(np.maximum(square, 1))
        if not fitted.family.is_linear:  # a rare event is no outlier
            unit = unit + np.maximum(np.sign(errors) * skews(fitted, rows.mean, rows.sd), 0)
        size, confirmed = np.abs(errors) + TINY, 2 * np.sign(errors) * last
        trust = np.minimum(np.maximum(2 - size / np.maximum(GROSS * unit, confirmed), 0), 1)
        limit = np.maximum(USUAL * unit, confirmed)
        held = errors * np.minimum(limit / size, 1)
        square += _SURPRISE_RATE * (held**2 - square)
        last[:] = errors
        return cls(raw, expected + trust * held, trust, USUAL * plain / limit)
