"""The forecasts of a backtest, and their scores."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.errors import ArgumentError
from nept_gam.families.pinball import pinball_loss
from nept_gam.numerics.losses import interval_losses, point_losses
from nept_gam.output.tables import counted

_SHOWN_HORIZONS = 8  # when printed, so that it fits a screen


@dataclass(frozen=True, eq=False, repr=False)
class ScoredForecasts:
    """Scores are `count`, `rmse`, `mae`, `bias`, `pinball`, `coverage` and `width` of the
    intervals, and `naive_rmse` and `naive_mae` of the seasonal naive forecast. For a model of one
    quantile, `pinball` is at its level and `coverage` is the share of rows under it.
    """

    forecasts: pd.DataFrame  # a row for each origin and row forecast, on the data's index
    alpha: float
    season: int
    level: float | None  # of a model of one quantile
    response: str
    failures: dict[Any, str] = field(default_factory=dict)  # with by=, each group's first cause

    @cached_property
    def overall(self) -> pd.Series:
        return self._scores(np.zeros(len(self.forecasts))).iloc[0].rename(None)

    @cached_property
    def by_horizon(self) -> pd.DataFrame:
        return self._scores(pd.Index(self.forecasts["horizon"]))

    @cached_property
    def by_period(self) -> pd.DataFrame:
        """A row for each fit, under the first time that it forecasts."""
        return self._scores(pd.Index(self.forecasts["period"]))

    @cached_property
    def by_group(self) -> pd.DataFrame:
        """A row for each group of `by=` or, without that, for each series."""
        if not (names := [name for name in ("group", "series") if name in self.forecasts]):
            raise ArgumentError("by_group needs a backtest with by= or groups=. See overall.")
        return self._scores(pd.Index(self.forecasts[names[0]], tupleize_cols=False))

    @property
    def _claim(self) -> str:
        if self.level is None:
            return f"{100 * (1 - self.alpha):g}% intervals"
        return f"the {self.level:g} quantile"

    def __repr__(self) -> str:
        horizons = self.by_horizon
        shown = np.unique(np.geomspace(1, len(horizons), _SHOWN_HORIZONS).round().astype(int)) - 1
        tables = [
            self.overall.to_frame("all").T,
            horizons if len(horizons) <= _SHOWN_HORIZONS else horizons.iloc[shown],
            self.by_period,
        ]
        texts = [t.astype({"count": int}).to_string(float_format="{:.4g}".format) for t in tables]
        head = (
            f"Backtest of {self.response} from {self.forecasts['origin'].nunique():,} origins, "
            f"with {self._claim}. The naive season is {self.season}."
        )
        if self.failures:
            head += f" {counted(len(self.failures), 'group')} failed in some or all periods."
        return "\n\n".join([head, *texts])

    def _scores(self, keys: Any) -> pd.DataFrame:
        table = self.forecasts.reset_index(drop=True)
        observed, low, high = table["observed"], table["obs_ci_lower"], table["obs_ci_upper"]
        error = table["mean"] - observed
        naive = (table["naive"] - observed).where(error.notna())
        quantiles = {self.alpha / 2: low, 0.5: table["mean"], 1 - self.alpha / 2: high}
        intervals = interval_losses(observed, low, high)
        covered = intervals["coverage"].astype(float).where((error + low).notna())
        if self.level is not None:
            quantiles = {self.level: table["mean"]}
            covered = (error >= 0).astype(float).where(error.notna())
        losses = [pinball_loss(observed - q, level) for level, q in quantiles.items()]
        rows = {
            **point_losses(observed, table["mean"]),
            "pinball": sum(losses) / len(losses),
            "coverage": covered,
            "width": intervals["width"].where(error.notna()),
            "naive_rmse": naive**2,
            "naive_mae": naive.abs(),
        }
        scores = pd.DataFrame(rows).groupby(keys).mean()
        scores[["rmse", "naive_rmse"]] **= 0.5
        scores.insert(0, "count", error.groupby(keys).count())
        return scores
