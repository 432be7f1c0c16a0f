"""The distribution of the coefficients, and the degrees of freedom that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.kept_sums import KeptSums
from nept_gam.model.adjustment import Adjustment, Sampling
from nept_gam.solvers.covariance import Covariance

RHO_PRIOR_PRECISION = 0.1  # keeps a λ that has gone to infinity from counting without limit


@dataclass(frozen=True, eq=False)
class Posterior:
    """β | y ~ N(beta, scale · A), where A = (X'WX + diag(penalty))⁻¹ with expected weights.

    `covariance` adds to that for whatever else was chosen from the data.
    """

    beta: np.ndarray
    unscaled: Covariance  # A
    doubt: np.ndarray  # D: the covariance gains scale · A diag(D) A
    edf: np.ndarray  # the diagonal of F = A X'WX
    scale: float
    deviance: float
    lambdas: np.ndarray
    chosen: np.ndarray  # which λ the criterion chose
    rho_hessian: np.ndarray  # the criterion's, in the logarithms of those and then any shears
    rho_information: np.ndarray  # J' X'WX J, with J = ∂β/∂rho
    criterion_scale: float
    scale_rows: float | None  # the information on that scale, in rows
    log_determinant_ratio: float
    is_separated: bool = False  # whether some coefficients have no finite estimate
    shift: np.ndarray | None = None  # under ar=, what `beta` has gained from lasting effects
    shift_root: np.ndarray | None = None  # R: that shift, or a like error, adds R R'
    narrowing: np.ndarray | None = None  # W: shapes add W W' to X'WX among the held coefficients
    adjustment: Adjustment | None = None  # for any `cov_type` but the usual one
    kept: KeptSums | None = None  # for update(); a file of format 3 or before has none

    @property
    def sampling(self) -> Sampling | None:
        """If the covariance is a sandwich."""
        return self.adjustment.sampling if self.adjustment else None

    @property
    def penalty(self) -> np.ndarray:
        return self.unscaled.penalty

    @property
    def mode(self) -> np.ndarray:
        """The coefficients that minimise the penalised deviance."""
        return self.beta if self.shift is None else self.beta - self.shift

    @cached_property
    def covariance(self) -> Covariance:
        own = self.unscaled
        if self.adjustment is not None:
            df, shares = (found.df, found.shares) if (found := self.sampling) else (None, None)
            own = own.adjusted(self.adjustment.excess, df, shares)
        own = own if self.narrowing is None else own.narrowed(self.narrowing)
        return own.inflated(self.scale, self.doubt, self.shift_root)

    @cached_property
    def own_covariance(self) -> Covariance:
        """The model's, which restrains predictions beyond the data whatever `cov_type` is."""
        return (self if self.adjustment is None else replace(self, adjustment=None)).covariance

    def free_block(self, span: slice) -> np.ndarray:
        """The covariance of some held coefficients, without what shapes and adaptation change."""
        excess = 0.0 if self.adjustment is None else self.adjustment.excess[span, span]
        return self.scale * (self.unscaled.inverse[span, span] + excess)

    @property
    def reference_df(self) -> float:
        """The trace of 2F - FF, which allows for smoothing bias."""
        return self.unscaled.reference_df

    def traces(self, label: str, span: slice) -> tuple[float, float]:
        """A term's shares of the traces of F and of 2F - FF."""
        edf = float(self.edf[span].sum())
        return edf, self.unscaled.reference_edf(label, span, edf)

    def rho_spread(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(E_j A E_k (A - A S A)), where E is each chosen λ times its row of `diagonals`."""
        return self.unscaled.rho_spread((self.lambdas[:, None] * diagonals)[self.chosen])

    @property
    def roughness(self) -> float:
        return float(self.mode @ (self.penalty * self.unscaled.coupling(self.mode)))

    def rho_covariance(self, prior_precision: float = 0.0) -> np.ndarray:
        return rho_covariance(self.rho_hessian, prior_precision)


def rho_covariance(hessian: np.ndarray, prior_precision: float = 0.0) -> np.ndarray:
    """Of the logarithms of the chosen λ, from the criterion's curvature and a normal prior."""
    values, vectors = np.linalg.eigh(hessian)
    variances = np.where(values > 0, 1 / np.maximum(values + prior_precision, 1e-300), 0)
    if prior_precision:
        variances[values <= 0] = 1 / prior_precision
    return (vectors * variances) @ vectors.T
