"""The fitted distribution of the response in each of some rows, at the estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.data import DataTable
from nept_gam.data.keys import RESPONSE
from nept_gam.errors import ArgumentError, DataError, check_choice
from nept_gam.families import Family
from nept_gam.families.conditional import ONLY_A_PART
from nept_gam.inference.joint_prediction import JointPredictor
from nept_gam.inference.prediction import (
    Predictor,
    nearest_mean,
    observation_precisions,
    valid_link,
)
from nept_gam.model.fitted import Fitted

_MOST_LEVELS = 1000  # of quantiles; each is a column
_SMALLEST_CHANCE = 1e-16  # a smaller one is lost in the rounding of its complement


@dataclass(frozen=True, eq=False)
class Distributions:
    """The arrays have the complete rows last."""

    family: Family
    eta: np.ndarray
    mu: np.ndarray
    weights: np.ndarray
    scale: float
    first: Predictor  # knows the table, and the response
    spread: Callable[[np.ndarray], np.ndarray]  # from the complete rows to all of them

    @classmethod
    def of(cls, predictor: Predictor | JointPredictor, weights: Any) -> Self:
        if isinstance(predictor, JointPredictor):
            family, first = predictor.family, predictor.parts[0]
            mu = family.nearest_mean(eta := predictor.values())
            return cls(family, eta, mu, predictor.weights(weights), 1.0, first, predictor.spread)
        fitted, prior = predictor.fitted, observation_precisions(predictor, weights)
        if fitted.family.quantile_level:
            raise ArgumentError(
                "A quantile model states no distribution: predict() gives its one quantile. For "
                'all of them, fit a family such as "gaulss" or "shash".'
            )
        if (part := predictor.scale_part()) is not None:
            prior = prior * np.exp(-2 * predictor.aligned(part, part.values() + part.offset))
        eta = valid_link(fitted, predictor.values() + predictor.offset)
        mu, scale = nearest_mean(fitted, eta), fitted.posterior.scale
        return cls(fitted.family, eta, mu, prior, scale, predictor, predictor.spread)

    def parameters(self) -> pd.DataFrame:
        with np.errstate(all="ignore"):
            found = self.family.parameter_values(self.mu, self.weights, self.scale)
        ones = np.ones(len(self.weights))
        return pd.DataFrame({name: self.spread(v * ones) for name, v in found.items()}, self._index)

    def quantiles(self, q: Any) -> pd.DataFrame:
        self._require_order("quantile")
        levels = quantile_levels(q)
        known, order = self._known, np.argsort(levels)
        table = np.full((len(known), len(levels)), np.nan)
        arguments = self.mu[..., known], self.weights[known], self.scale
        with np.errstate(all="ignore"):
            each = [self.family.quantile(float(levels[j]), *arguments) for j in order]
        # A quantile that is found by a search may pass its neighbour by rounding.
        table[np.ix_(known, order)] = np.maximum.accumulate(each).T
        found = pd.DataFrame(self.spread(table), self._index, levels)
        return self.family.decoded(found)

    def cdf(self, kind: str) -> pd.Series:
        check_choice("type", kind, ("probability", "z"))
        self._require_order("cdf")
        whole = self.spread(np.arange(float(len(self.weights))))
        rows, y = np.flatnonzero(~np.isnan(whole)), self._responses()
        known = self._known & ~np.isnan(y[rows])
        rows, values = rows[known], np.full(len(whole), np.nan)
        with np.errstate(all="ignore"):
            below, values[rows] = self.family.cdf(
                y[rows], self.mu[..., known], self.weights[known], self.scale
            )
        if kind == "z":
            values[rows] = normal_score((below + values[rows]) / 2)
        return pd.Series(values, self._index, name=kind)

    def _require_order(self, method: str) -> None:
        if self.family.is_part:
            raise ArgumentError(ONLY_A_PART)
        if not self.family.has_order:
            raise ArgumentError(
                f"{method}() needs an order, and the classes of the {self.family.name} family have "
                'none. predict() gives their probabilities. If they have one, use family="ordinal".'
            )

    @property
    def _index(self) -> pd.Index:
        return self.first.frame.index

    @property
    def _known(self) -> np.ndarray:
        """A row of weight zero, or one that lacks an input of the scale, has no distribution."""
        return self.weights > 0

    def _responses(self) -> np.ndarray:
        """As the family takes them, in every row; NaN where one is missing."""
        first = self.first
        if first.table is None:
            return first.spread(first.frame.columns[RESPONSE])
        # A proportion is valid only beside its number of trials.
        is_share = self.family.has_trials and (self.weights != 1).any()
        trials = np.nan_to_num(self.spread(self.weights)) if is_share else None
        return read_responses(first.fitted, self.family, first.table, trials, "cdf()")


def quantile_levels(q: Any) -> list[Any]:
    levels: list[Any] = [q] if isinstance(q, Real) else list(q) if np.iterable(q) else []
    if not 0 < len(levels) <= _MOST_LEVELS or not all(
        isinstance(p, Real) and 0 < float(p) < 1 for p in levels
    ):
        raise ArgumentError(
            f"q must be a number strictly between 0 and 1, such as 0.97, or a list of up to "
            f"{_MOST_LEVELS:,} of them; not {repr(q)[:60]}."
        )
    return levels


def normal_score(chances: np.ndarray) -> np.ndarray:
    return special.ndtri(chances.clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE))


def read_responses(
    fitted: Fitted, family: Family, table: DataTable, trials: np.ndarray | None, purpose: str
) -> np.ndarray:
    variables = [fitted.variable(key) for key in fitted.response_keys]
    for name in (name for each in variables for name in each.expression.columns):
        if name not in table.names:
            raise DataError(
                f"{purpose} places each row's response in its distribution, and the table has no "
                f"column {name!r}. Add it, or use quantile() for the response at a given level."
            )
    frame, y = fitted.schema.encode(table, fitted.response_keys), np.full(len(table), np.nan)
    columns = [frame.columns[key] for key in fitted.response_keys]
    trials = trials if trials is None or frame.kept is None else trials[frame.kept]
    found = family.prepare(columns, trials, fitted.response, variables[0].levels, frame.row_label)
    y[slice(None) if frame.kept is None else frame.kept] = found.y
    return y
