"""The figures of a fit that need none of its rows."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import single_blas_thread
from nept_gam.design.width import MOST_DENSE_COEFFICIENTS
from nept_gam.errors import ArgumentError
from nept_gam.families import Family
from nept_gam.fitted_effect import FittedEffect
from nept_gam.inference import components, significance
from nept_gam.inference.beside_networks import MovedFigures, moved_figures
from nept_gam.inference.fitted import Fitted, Training


class Estimates:
    _fitted: Fitted
    _training: Training | None
    _eta: np.ndarray

    @cached_property
    @single_blas_thread()
    def _moved(self) -> MovedFigures:
        """A loaded model is given them."""
        if self._training is None or not self._fitted.design.additions:
            return MovedFigures()
        return moved_figures(self._fitted, self._training, self._eta)

    @property
    def formula(self) -> str:
        return self._fitted.formula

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
        return self._fitted.converged

    @property
    def fit_info(self) -> dict[str, Any]:
        """The solver and device that ran, iterations, the final residual, and seconds a stage."""
        return self._fitted.fit_info

    @property
    def effects(self) -> dict[str, FittedEffect]:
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
        to_user, posterior = self._fitted.design.to_user, self._fitted.posterior
        variances = to_user.power(2) @ posterior.covariance.diagonal()
        mixed = np.flatnonzero(np.diff(to_user.indptr) > 1)
        rows = to_user[mixed]
        variances[mixed] = rows.multiply(significance.times_covariance(posterior, rows)).sum(axis=1)
        return pd.Series(np.sqrt(np.where(variances > 0, variances, np.nan)), self._names)

    def cov_params(self) -> pd.DataFrame:
        """The Bayesian covariance of the coefficients, given λ (mgcv's `Vp`).

        It also allows for a network's scales, where they were chosen from the data.
        """
        to_user, covariance = self._fitted.design.to_user, self._fitted.posterior.covariance
        if not isinstance(covariance, np.ndarray):
            if len(covariance) > MOST_DENSE_COEFFICIENTS:
                raise ArgumentError(
                    f"The covariance of {len(covariance):,} coefficients is too large to form; the "
                    f"limit is {MOST_DENSE_COEFFICIENTS:,}. Use bse, get_prediction or contrast."
                )
            covariance = covariance.toarray()
        covariance = to_user @ (to_user @ covariance).T
        return pd.DataFrame(covariance, self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        half = significance.critical_value(self._fitted, alpha) * self.bse
        return pd.DataFrame({"lower": self.params - half, "upper": self.params + half})

    @property
    def edf(self) -> pd.Series:
        """Effective degrees of freedom of each effect. Those of a moved part stay a network's."""
        fitted = self._fitted
        sums = {term.label: significance.term_edf(fitted, term) for term in fitted.design.smooths}
        return pd.Series(sums, dtype=float, name="edf")

    @property
    def df_resid(self) -> float:
        return self.nobs - float(self._fitted.posterior.edf.sum())

    @property
    def sp(self) -> pd.Series:
        """λ of each penalty in `effects[label].penalties`."""
        design, lambdas = self._fitted.design, self._fitted.posterior.lambdas
        labels = [label for term in design.listed for label in term.penalty_labels]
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
        return self._fitted.posterior.deviance

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each λ as a variance and a standard deviation, with an interval for the latter."""
        return components.variance_components(self._fitted, alpha)

    @cached_property
    def _names(self) -> pd.Index:
        design = self._fitted.design
        names = [name for term in design.parametric.terms for name in term.names]
        for term in design.smooths:
            count = term.count + sum(part.stop - part.start for *_, part in design.added_to(term))
            names += [f"{term.label}.{j + 1}" for j in range(count)]
        return pd.Index(names)
