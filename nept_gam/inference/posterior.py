"""The distribution of the coefficients, and the degrees of freedom that follow from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nept_gam.families import Tweedie
from nept_gam.fitting.direct import Factor
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.pirls import Fit


@dataclass(frozen=True, eq=False)
class Posterior:
    """β | y ~ N(beta, scale · A), where A = (gram + diag(penalty))⁻¹ is `inverse`."""

    beta: np.ndarray
    inverse: np.ndarray
    gram: np.ndarray  # with expected weights
    penalty: np.ndarray
    scale: float
    deviance: float
    lambdas: np.ndarray
    chosen: np.ndarray  # which λ the criterion chose
    rho_hessian: np.ndarray  # the criterion's, in the logarithms of those
    beta_slopes: np.ndarray  # ∂β/∂rho
    criterion_scale: float
    scale_rows: float | None  # the information on that scale, in rows
    log_determinant_ratio: float

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.scale * self.inverse

    @cached_property
    def edf(self) -> np.ndarray:
        """The diagonal of F = A gram."""
        return np.clip(1 - self.penalty * np.diag(self.inverse), 0, 1)

    @cached_property
    def reference_edf(self) -> np.ndarray:
        """The diagonal of 2F - FF, which allows for smoothing bias."""
        return np.clip(1 - self.penalty * (self.inverse**2 @ self.penalty), 0, 1)

    @property
    def roughness(self) -> float:
        return float(self.beta @ (self.penalty * self.beta))

    def rho_covariance(self, prior_precision: float = 0.0) -> np.ndarray:
        values, vectors = np.linalg.eigh(self.rho_hessian)
        variances = np.where(values > 0, 1 / np.maximum(values + prior_precision, 1e-300), 0)
        if prior_precision:
            variances[values <= 0] = 1 / prior_precision
        return (vectors * variances) @ vectors.T

    def root(self, columns: slice = slice(None)) -> np.ndarray:
        """L with L L' the covariance of those coefficients."""
        covariance = self.covariance[columns, columns]
        sizes = np.sqrt(np.diag(covariance))
        values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
        # The symmetric root does not depend on the signs that LAPACK gives to eigenvectors.
        return sizes[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def summarise(fit: Fit, likelihood: Likelihood) -> Posterior:
    point, family, criterion = fit.point, fit.family, fit.point.criterion
    gram, factor = criterion.working.gram, point.factor
    if not family.is_canonical:
        expected = likelihood.working(family, fit.beta, False).gram
        backend = likelihood.backend
        if other := Factor.of(backend.to_device(expected), point.diagonal, backend):
            gram, factor = expected, other
    edf = len(fit.beta) - float(point.diagonal @ factor.inverse_diagonal)
    spare_rows = max(criterion.row_count - edf, 1e-3)
    deviance, scale = max(point.deviance, 0.0), 1.0
    if family.is_linear:
        scale = (deviance + criterion.floor) / spare_rows
    elif not family.scale_known:
        deviance, pearson, skew = likelihood.misfit(family, fit.beta)
        scale = (pearson + criterion.floor) / spare_rows / (1 + max(skew, -0.9))
        if isinstance(family, Tweedie) and criterion.method != "gcv":
            scale = fit.scale  # it shapes the distribution, so it is the likelihood's own
    elif not fit.converged or fit.runaway is not None:
        deviance = likelihood.deviance(family, fit.beta)
    return Posterior(
        beta=fit.beta,
        inverse=factor.inverse,
        gram=gram,
        penalty=point.diagonal,
        scale=float(scale),
        deviance=float(deviance),
        lambdas=criterion.penalty.lambdas(point.rho),
        chosen=criterion.penalty.free,
        rho_hessian=point.slopes.hessian if len(point.rho) else np.empty((0, 0)),
        beta_slopes=point.beta_slopes if len(point.rho) else np.empty((len(fit.beta), 0)),
        criterion_scale=fit.scale,
        scale_rows=criterion.scale_rows,
        log_determinant_ratio=point.log_determinant_ratio,
    )
