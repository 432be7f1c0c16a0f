"""A fair sample of the fitted rows, with the residuals that the checks work on."""

from functools import cached_property

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.data import Frame
from nept_gam.design.terms import Term
from nept_gam.families import Binomial, NegativeBinomial, Poisson
from nept_gam.fitting.likelihood import WEIGHTS
from nept_gam.inference.fitted import Fitted, Training
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.simulation import residuals


class Sample:
    """The rows of `training` at `positions`. `eta` is the linear predictor of all its rows."""

    def __init__(
        self, fitted: Fitted, training: Training, eta: np.ndarray, positions: np.ndarray | slice
    ) -> None:
        self.fitted, self.family, self.scale = fitted, fitted.family, fitted.posterior.scale
        self.columns = {key: column[positions] for key, column in training.columns.items()}
        self.y, self.eta = training.y[positions], eta[positions]
        self.prior_weights = np.ascontiguousarray(training.weights[positions])
        self.count = len(self.y)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.family.nearest_mean(self.eta)

    @cached_property
    def _is_whole(self) -> bool:
        return bool((self.y == np.rint(self.y)).all())

    @property
    def is_binary(self) -> bool:
        return isinstance(self.family, Binomial) and self._is_whole

    @property
    def is_count(self) -> bool:
        return isinstance(self.family, Poisson | NegativeBinomial)

    @property
    def has_distribution(self) -> bool:
        """Whether the family states each row's distribution. For quasi-families or rates, not."""
        if isinstance(self.family, Binomial) and not self.is_binary:
            successes = self.y * self.prior_weights
            return self.family.has_likelihood and np.allclose(successes, np.rint(successes))
        return self.family.has_likelihood and (self._is_whole or not self.is_count)

    @cached_property
    def weights(self) -> np.ndarray:
        """Those that divide a row's variance. Weights on whole outcomes only repeat a row."""
        counted = self.is_binary or (self.is_count and self._is_whole and self.family.scale_known)
        return np.ones(self.count) if counted else self.prior_weights

    @cached_property
    def _working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.family.on(self.columns).working(
            self.y, self.eta, self.prior_weights, HOST, False
        )

    @cached_property
    def information(self) -> np.ndarray:
        """Each row's expected weight in the fit."""
        return np.maximum(np.nan_to_num(self._working[2]), 1e-300)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each row's pull on the fit, at unit variance. In a GLM, the scaled Pearson residual."""
        return np.nan_to_num(self._working[1] / np.sqrt(self.information * self.scale))

    @cached_property
    def deviances(self) -> np.ndarray:
        return np.nan_to_num(self._working[0] * self.weights / self.prior_weights).clip(0)

    @cached_property
    def quantile_residuals(self) -> np.ndarray:
        rows = Training(self._frame(self.columns | {WEIGHTS: self.weights}))
        return residuals(self.fitted, rows, self.eta, "quantile", 0)

    @property
    def spare_share(self) -> float:
        """The share of the noise that the fit leaves in the residuals."""
        return max(1 - float(self.fitted.posterior.edf.sum()) / self.fitted.rows.used, 1e-3)

    @cached_property
    def population_eta(self) -> np.ndarray:
        """Without random groups, whose estimates follow the very residuals under test."""
        design = self.fitted.design
        grouped = [term for term in design.terms if design.blocks[term.block].group_keys]
        return self.eta - self.predictor(grouped).values() if grouped else self.eta

    def predictor(self, terms: list[Term]) -> Predictor:
        return Predictor(self.fitted, terms, self._frame(self.columns))

    def rows_of(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a term acts on, and what its `by` multiplies it by in each."""
        by = self.fitted.design.blocks[term.block].by
        factor = np.ones(self.count) if by is None else self.columns[by]
        factor = factor if term.level is None else 1.0 * (factor == term.level)
        rows = np.flatnonzero(factor)
        return rows, factor[rows]

    def _frame(self, columns: dict[str, np.ndarray]) -> Frame:
        return Frame(columns, pd.RangeIndex(self.count), None)
