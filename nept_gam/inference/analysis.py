"""A fitted state with any rows that were kept, and the figures that follow from them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.backends import single_blas_thread
from nept_gam.data import Variable
from nept_gam.design.source import InMemory
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, DataError
from nept_gam.families import Family
from nept_gam.families.censoring import CensoredFamily
from nept_gam.inference import coefficients, components, prediction, significance
from nept_gam.inference.beside_networks import MovedFigures, moved_figures
from nept_gam.inference.fitted_effect import FittedEffect
from nept_gam.inference.statistics import Statistics, fit_statistics
from nept_gam.inference.support import Support, term_support
from nept_gam.inference.survival_curves import Curves
from nept_gam.inference.survival_figures import survival_figures
from nept_gam.model.fitted import Fitted
from nept_gam.model.survival import SurvivalFigures


class Analysis:
    """What `Model` is built on, and all that summaries, plots and comparisons need of it."""

    _joint: Any = None  # what ties several predictors together

    def __init__(self, fitted: Fitted, training: Training | Callable[[], Training] | None) -> None:
        """A function gives the rows when they are first needed."""
        self._fitted, self._supports = fitted, dict[str, Support]()
        if callable(training):
            self._find_training = training
            return
        self._training = training
        if training is not None and training.fair is not None:
            _ = fitted.domain  # learned now, since the files or the cluster may be gone later

    @cached_property
    @single_blas_thread()
    def _training(self) -> Training | None:
        training = self._find_training()
        self._find_training = lambda: training  # which frees the columns that it held
        return training

    @cached_property
    def scale_model(self) -> Self | None:
        """With `scale_formula`, the model of the standard deviation, which `predict` gives."""
        if self._fitted.scale_part is None:
            return None
        return type(self)(self._fitted.scale_part, self._training and self._training.scale_part)

    @cached_property
    @single_blas_thread()
    def statistics(self) -> Statistics:
        """The null deviance, adjusted R², the smoothing criterion, and what AIC is made of."""
        source = InMemory(self._all_rows("statistics").columns)
        return fit_statistics(self._fitted, source, self._eta)

    @property
    def llf(self) -> float:
        """The log-likelihood; NaN for a quasi family."""
        return self.statistics.llf

    @property
    def aic(self) -> float:
        """AIC, corrected for the choice of λ and of anything else that effects chose."""
        return self.statistics.aic

    @cached_property
    @single_blas_thread()
    def _moved(self) -> MovedFigures:
        """A loaded model is given them."""
        if self._training is None or not self._fitted.design.additions:
            return MovedFigures()
        return moved_figures(self._fitted, self._training, self._eta)

    @property
    def formula(self) -> str:
        """As it was given; of a list, the first."""
        return self._fitted.formula

    @property
    def formulas(self) -> list[str]:
        """One for each linear predictor."""
        own = [part.formula for part in self._parts]
        return own if len(own) > 1 else [*own, *filter(None, [self._fitted.scale_formula])]

    @property
    def family(self) -> Family:
        """With any extra parameter at its estimate."""
        return self._fitted.family

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fitted.rows.used

    @property
    def converged(self) -> bool:
        """If it is false, the summary gives the cause."""
        return self._fitted.converged

    @property
    def fit_info(self) -> dict[str, Any]:
        """The solver and device that ran, iterations, the final residual, and seconds a stage."""
        return self._fitted.fit_info

    @property
    def effects(self) -> dict[str, FittedEffect]:
        """Each effect by its label, with its basis, its penalties and what it learned."""
        return {
            term.label: FittedEffect(self._fitted, term) for term in self._fitted.design.smooths
        }

    @property
    def params(self) -> pd.Series:
        """The coefficients of `predict(type="lpmatrix")`. An aliased one is zero."""
        return pd.Series(self._fitted.design.to_user @ self._fitted.posterior.beta, self._names)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN for an aliased coefficient."""
        variances = coefficients.variances(self._fitted)
        return pd.Series(np.sqrt(np.where(variances > 0, variances, np.nan)), self._names)

    @property
    def bse_df(self) -> pd.Series:
        """The degrees of freedom of each one's t distribution; infinite where that is normal."""
        return pd.Series(significance.coefficient_df(self._fitted), self._names, name="df")

    @property
    def cov_type(self) -> str:
        """Which covariance the intervals and tests use."""
        adjustment = self._fitted.posterior.adjustment
        return "nonrobust" if adjustment is None else adjustment.cov_type

    def cov_params(self) -> pd.DataFrame:
        """By default, the Bayesian covariance of the coefficients, given λ (mgcv's `Vp`).

        It also allows for a network's scales, where they were chosen from the data.
        """
        covariance = coefficients.covariance(self._fitted)
        return pd.DataFrame(covariance, self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The `lower` and `upper` end of each coefficient's interval."""
        df = None if self._fitted.posterior.sampling is None else self.bse_df.to_numpy()
        half = significance.critical_value(self._fitted, alpha, df) * self.bse
        return pd.DataFrame({"lower": self.params - half, "upper": self.params + half})

    @property
    def edf(self) -> pd.Series:
        """Effective degrees of freedom of each effect. Those of a moved part stay a network's."""
        fitted = self._fitted
        sums = {term.label: significance.term_edf(fitted, term) for term in fitted.design.smooths}
        return pd.Series(sums, dtype=float, name="edf")

    @property
    def df_resid(self) -> float:
        """`nobs` less the total edf."""
        return self.nobs - float(self._fitted.posterior.edf.sum())

    @property
    def sp(self) -> pd.Series:
        """λ of each penalty in `effects[label].penalties`."""
        design, lambdas = self._fitted.design, self._fitted.posterior.lambdas
        labels = [label for term in design.smooths for label in term.penalty_labels]
        return pd.Series(lambdas[design.listed_penalties], labels, name="sp")

    @property
    def scale(self) -> float:
        """The dispersion: for a Gaussian model, the residual variance; 1 under `scale_formula`."""
        return self._fitted.posterior.scale

    @property
    def ar(self) -> pd.DataFrame:
        """The errors' autoregression: `estimate` and `se` by lag. A fixed coefficient has no se."""
        if self._fitted.correlation is None:
            return pd.DataFrame([], pd.Index([], int, name="lag"), ["estimate", "se"], float)
        return self._fitted.correlation.table

    @property
    def deviance(self) -> float:
        """Of the fitted rows, without the penalty."""
        return self._fitted.posterior.deviance

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each λ as a variance and a standard deviation, with an interval for the latter.

        A pair of correlated effects has a row too, with the covariance and the correlation.
        """
        return components.variance_components(self._fitted, alpha)

    def random_effects(self, term: str, alpha: float = 0.05) -> pd.DataFrame:
        """Each group's intercept and slopes in a term such as "(x | g)", with their intervals."""
        return components.random_effects(self._fitted, term, alpha)

    @property
    def concordance(self) -> float:
        """Harrell's C: of the pairs of rows whose order is known, the share that the model gets."""
        self._require_times("concordance")
        return self._survival.concordance

    @cached_property
    def _survival(self) -> SurvivalFigures:
        """A loaded model is given them."""
        family = self._require_times("concordance")
        return survival_figures(family, self._rows("concordance"), self._eta)

    def _require_times(self, purpose: str) -> CensoredFamily:
        if not isinstance(family := self.family, CensoredFamily):
            raise ArgumentError(
                f'{purpose} is for a model of Surv(time, event) with family="cox" or '
                f'"censored_normal", and this one\'s is {family.description}. For the chance of '
                "a response up to a value, use cdf()."
            )
        return family

    def _usual_curves(self) -> tuple[Curves, list[str]]:
        """Survival curves for a few of the fitted rows, and their names."""
        raise NotImplementedError

    @cached_property
    def _names(self) -> pd.Index:
        design = self._fitted.design
        names = [name for term in design.parametric.terms for name in term.names]
        for term in design.smooths:
            count = term.count + sum(part.stop - part.start for *_, part in design.added_to(term))
            names += [f"{term.label}.{j + 1}" for j in range(count)]
        return pd.Index(names)

    @property
    def _parts(self) -> list[Self]:
        return [self] if self.scale_model is None else [self, self.scale_model]

    def _all_rows(self, purpose: str) -> Training:
        if (training := self._rows(purpose)).fair is not None:
            raise DataError(
                f"{purpose} needs all the fitted rows, and a model of large Parquet or Dask data "
                "keeps only a sample. Pass the table to predict(), or see check().residuals."
            )
        return training

    def _rows(self, purpose: str) -> Training:
        if self._training is None and self._fitted.updates:
            raise DataError(
                f"{purpose} needs the training rows, and an updated model holds none. Pass a table "
                "where the method takes one, or fit again on all the rows."
            )
        if self._training is None:
            raise DataError(
                f"{purpose} needs the training rows, and a saved model holds none. Fit the model "
                "again, or keep it with pickle or joblib, which store the rows too."
            )
        return self._training

    def _has_two_values(self, variable: Variable) -> bool:
        key, ends = variable.expression.key, [variable.low, variable.high]
        if self._training is None:
            supports = [each for part in self._parts for each in part._supports.values()]
            known = [each for each in supports if key in each.quantiles | each.few_values]
            few = [each.few_values[key] for each in known if key in each.few_values]
            return 0 < len(few) == len(known) and {*np.concatenate(few)} <= {*ends}
        values = self._training.columns[key]
        values = values[self._fitted.present([key], self._training.columns)]
        return all(((some == ends[0]) | (some == ends[1])).all() for some in (values[:100], values))

    def _support(self, term: Term) -> Support:
        if term.label not in self._supports:
            self._supports[term.label] = term_support(self._fitted, self._rows(term.label), term)
        return self._supports[term.label]

    @cached_property
    @single_blas_thread()
    def _eta(self) -> np.ndarray:
        return prediction.linear_predictor(self._fitted, self._rows("The linear predictor").columns)
