"""What a model keeps of its rows' place in time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nept_gam.data.keys import PRIOR_WEIGHTS, WEIGHTS
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Clock


@dataclass(frozen=True, eq=False)
class Correlation:
    """The fitted autoregression of the errors, each times the root of its weight."""

    process: Autoregression
    standard_errors: np.ndarray  # NaN where a coefficient was given
    log_determinant: float  # of the correlation of all the fitted rows
    widening: np.ndarray  # factors on the variance 1, 2, … steps ahead; the last holds beyond
    recent: dict[str, np.ndarray]  # the inputs, weights and residuals of each series' last rows

    @property
    def prior_weights(self) -> np.ndarray:
        """Of the recent rows as they were given, where their weights are these over σ²."""
        return self.recent.get(PRIOR_WEIGHTS, self.recent[WEIGHTS])

    @property
    def estimated_count(self) -> int:
        return int(np.isfinite(self.standard_errors).sum())

    @property
    def table(self) -> pd.DataFrame:
        columns = {"estimate": self.process.coefficients, "se": self.standard_errors}
        return pd.DataFrame(columns, pd.Index(self.process.lags, name="lag"))


@dataclass(frozen=True, eq=False)
class Series:
    clock: Clock
    skipped_steps: int
    correlation: Correlation | None
    last_times: np.ndarray | None = None  # of each series' fitted rows

    @property
    def description(self) -> str:
        clock = self.clock
        parts = [f"{clock.time.expression.name}, in steps of {clock.description}"]
        if clock.groups is not None:
            parts.append(
                f"{len(clock.groups.level_values):,} series by {clock.groups.expression.name}"
            )
        return "; ".join(
            parts + [f"{self.skipped_steps:,} without a row"] * bool(self.skipped_steps)
        )
