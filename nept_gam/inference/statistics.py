"""Statistics of the whole fit, which take a visit to the rows."""

from dataclasses import dataclass

import numpy as np

from nept_gam.backends import HOST
from nept_gam.families import Family
from nept_gam.fitting.likelihood import OFFSET
from nept_gam.inference.fitted import Fitted, Training

_RHO_PRIOR_PRECISION = 0.1  # keeps a λ that has gone to infinity from counting without limit


@dataclass(frozen=True)
class Statistics:
    llf: float
    aic_df: float  # every estimated parameter, with smoothing selection allowed for
    null_deviance: float
    r_squared: float  # adjusted
    criterion: float  # REML, ML, GCV or UBRE, on mgcv's scale
    response_sums: tuple[float, float]  # to tell whether two models are of the same response

    @property
    def aic(self) -> float:
        return 2 * self.aic_df - 2 * self.llf


def fit_statistics(fitted: Fitted, training: Training, eta: np.ndarray) -> Statistics:
    family, posterior, count = fitted.family, fitted.posterior, fitted.rows.used
    y, weights = training.y, np.ascontiguousarray(training.weights)
    edf = float(posterior.edf.sum())
    with np.errstate(all="ignore"):
        llf = np.nan
        if family.has_likelihood:
            llf = float(family.aic_loglik(y, eta, weights, _likelihood_scale(fitted), HOST).sum())
            llf += _gain_from_correlation(fitted, y, eta, weights, _likelihood_scale(fitted))
        roots = np.sqrt(weights)
        unexplained = np.var(roots * (y - family.link.inverse(eta, HOST))) / max(count - edf, 1e-3)
        total = np.var(roots * (y - np.average(y, weights=weights))) / (count - 1)
        effects = {term.block: fitted.design.effect(term) for term in fitted.design.smooths}
        extra = sum(effect.chosen_parameters for effect in effects.values())
        extra += len(family.free_parameters) + (not family.scale_known)
        extra += 0 if fitted.correlation is None else fitted.correlation.estimated_count
        return Statistics(
            llf=llf,
            aic_df=corrected_edf(fitted) + extra,
            null_deviance=_null_deviance(fitted, training, weights),
            r_squared=float(1 - unexplained / total) if np.ptp(y) > 0 else 0.0,
            criterion=_criterion(fitted, y, eta, weights),
            response_sums=(float(y.sum()), float(y.std())),
        )


def _gain_from_correlation(
    fitted: Fitted, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, scale: float
) -> float:
    """The log-likelihood, less that of independent errors with the same scale."""
    if fitted.correlation is None:
        return 0.0
    saved = float(weights @ (y - eta) ** 2) - fitted.posterior.deviance
    return (saved / scale - fitted.correlation.log_determinant) / 2


def _likelihood_scale(fitted: Fitted) -> float:
    posterior = fitted.posterior
    if fitted.family.name == "gaussian":
        return posterior.deviance / fitted.rows.used or posterior.scale
    return posterior.scale if fitted.method == "gcv" else posterior.criterion_scale


def corrected_edf(fitted: Fitted) -> float:
    """Degrees of freedom that allow for the uncertainty in λ (Wood, Pya and Säfken, 2016)."""
    posterior = fitted.posterior
    edf = float(posterior.edf.sum())
    if fitted.method == "gcv" or not posterior.chosen.any():
        return edf
    inverse, narrow = posterior.inverse, slice(len(posterior.inverse))
    through_mean = np.sum(posterior.rho_covariance() * posterior.rho_information)
    scaled = (posterior.lambdas[:, None] * fitted.design.penalty_diagonals())[
        posterior.chosen, narrow
    ]
    # The covariance's root moves with rho too. The symmetric root needs no order of columns.
    spread = (
        scaled
        @ (inverse * (inverse - (inverse * posterior.penalty[narrow]) @ inverse))
        @ scaled.T
        / 4
    )
    through_spread = np.sum(posterior.rho_covariance(_RHO_PRIOR_PRECISION) * spread)
    corrected = edf + through_mean / posterior.scale + through_spread
    return float(min(max(corrected, edf), posterior.reference_edf.sum()))


def _criterion(fitted: Fitted, y: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> float:
    posterior, count, edf = fitted.posterior, len(y), float(fitted.posterior.edf.sum())
    if fitted.method == "gcv":
        if fitted.family.scale_known:
            return (posterior.deviance + 2 * edf) / count - 1
        return count * posterior.deviance / max(count - edf, 1e-3) ** 2
    scale = posterior.criterion_scale
    value = posterior.roughness / scale + posterior.log_determinant_ratio
    if fitted.method == "reml":
        value -= (posterior.penalty == 0).sum() * np.log(2 * np.pi * scale)
        # The determinant is of the parametric columns as written, not as scaled inside.
        scales = fitted.design.parametric.to_user.diagonal()[fitted.design.parametric_columns]
        value -= 2 * np.log(scales).sum()
    value -= 2 * _gain_from_correlation(fitted, y, eta, weights, scale)
    return float(value / 2 - fitted.family.loglik(y, eta, weights, scale, HOST).sum())


def _null_deviance(fitted: Fitted, training: Training, weights: np.ndarray) -> float:
    """The deviance of the offset and, if the model can express one, a constant."""
    family, y = fitted.family, training.y
    offset = training.columns.get(OFFSET, np.zeros(len(y)))
    atoms = fitted.design.parametric.terms
    has_constant = any(all(fitted.variable(key).levels for key in term.keys) for term in atoms)
    if not has_constant and np.isfinite(bare := family.deviance(y, offset, weights, HOST).sum()):
        return float(bare)
    mean = np.full(1, np.average(y, weights=weights))
    eta = offset - offset.mean() + family.start(mean, np.ones(1), mean[0], HOST)
    return _least_deviance(family, y, eta, weights)


def _least_deviance(family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> float:
    """Over constants added to `eta`, by damped Fisher scoring."""
    best, step = np.inf, 0.0
    for _ in range(100):
        rows, score, information = family.working(y, eta + step, weights, HOST, False)
        if not (deviance := float(rows.sum())) <= best:
            step /= 2
            continue
        eta, best, step = eta + step, deviance, float(score.sum() / information.sum())
        if not step * float(score.sum()) > 1e-10 * best:
            break
    return best
