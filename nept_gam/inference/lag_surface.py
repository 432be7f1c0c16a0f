"""The surface of a fitted `dlag()`, and its sums over lags, as differences from a reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nept_gam.design.terms import Term
from nept_gam.effects.distributed_lag import DistributedLag
from nept_gam.inference.significance import critical_value, term_df
from nept_gam.inference.support import plain_keys
from nept_gam.model.fitted import Fitted

LAG = "lag"
FIGURES = ["estimate", "se", "lower", "upper"]


def distributed_lag(fitted: Fitted, term: Term) -> DistributedLag | None:
    effect = fitted.design.blocks[term.block].source
    return effect if isinstance(effect, DistributedLag) else None


@dataclass(frozen=True, eq=False)
class LagSurface:
    """With `by`, it is the term at its own level, or for each unit of `by`."""

    fitted: Fitted
    term: Term
    effect: DistributedLag
    reference: float
    alpha: float

    @property
    def key(self) -> str:
        """Of the variable that holds the input at one lag."""
        return plain_keys(self.fitted, self.term)[0]

    @property
    def name(self) -> str:
        """Of the input's column in the tables."""
        name = self.fitted.variable(self.key).expression.name
        return f"{name} (input)" if name in (LAG, *FIGURES) else name

    @property
    def lags(self) -> np.ndarray:
        return np.arange(self.effect.first, self.effect.last + 1)

    def total(self, x: np.ndarray) -> pd.DataFrame:
        """Summed over all the lags."""
        figures = self._figures(x, self.effect.lag_basis.sum(axis=0, keepdims=True))
        return pd.DataFrame({self.name: x} | figures)

    def each_lag(self, x: np.ndarray, summed: bool = False) -> pd.DataFrame:
        """For each x in turn, at every lag, or `summed` up to every lag."""
        over_lags, lags = self.effect.lag_basis, self.lags
        places = {self.name: x.repeat(len(lags)), LAG: np.tile(lags, len(x))}
        return pd.DataFrame(places | self._figures(x, over_lags.cumsum(0) if summed else over_lags))

    def _figures(self, x: np.ndarray, over_lags: np.ndarray) -> dict[str, np.ndarray]:
        design, posterior = self.fitted.design, self.fitted.posterior
        span, along_x = design.spans[self.term], self.effect.exposure_basis(x, self.reference)
        to_raw = design.to_raw.keep(span).among(np.r_[design.raw_span(self.term)])
        raw = np.einsum("li,xj->ijxl", over_lags, along_x).reshape(-1, len(x) * len(over_lags))
        rows = to_raw.reduce(raw).T
        estimate = rows @ posterior.beta[span]
        errors = np.sqrt(posterior.covariance.variances(rows, span).clip(0))
        half = critical_value(self.fitted, self.alpha, term_df(self.fitted, self.term)) * errors
        return dict(zip(FIGURES, (estimate, errors, estimate - half, estimate + half), strict=True))
