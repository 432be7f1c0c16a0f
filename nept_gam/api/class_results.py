"""From a fit of ordered classes, or of one formula for all classes, to its model."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.api.arguments import FitOptions
from nept_gam.api.cov_types import adjusted_together
from nept_gam.api.joint_model import JointModel
from nept_gam.api.reading import Observations
from nept_gam.api.results import as_reported, joined_model, main_part, predictor_fits, whole_inverse
from nept_gam.families import JointFamily
from nept_gam.fitting.alike import AlikeFit
from nept_gam.fitting.estimation import FormulaFit
from nept_gam.fitting.solving import Settings
from nept_gam.fitting.thresholds import ThresholdFit
from nept_gam.inference.statistics import chosen_parameters, corrected_df
from nept_gam.model.domain_learning import with_domain
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint
from nept_gam.model.posterior import Posterior
from nept_gam.numerics.spectra import inverse_root
from nept_gam.series.timeline import Timeline
from nept_gam.solvers.covariance import Covariance

_DEPENDENT = 1e-10  # of a variance; any less is rounding
_RESPONSE = re.compile(r"""^(`[^`]*`|"[^"]*"|'[^']*'|[^~])*""")  # a quoted name may hold a ~

Context = tuple[Observations, Timeline | None, FitOptions, Settings]


def threshold_model(part: FormulaFit, fit: ThresholdFit, context: Context) -> JointModel:
    observed, _, options, settings = context
    parts = as_reported([part], settings)
    with settings.progress.stage("covariance"):
        fitteds = predictor_fits(parts, fit.family, fit.whole, *context)
        ratio = fit.whole.point.log_determinant_ratio
        ratio -= len(fit.family.free_parameters) * np.log(2 * np.pi) * (settings.method == "reml")
        given = fit.given_coefficients()
        if options.cov_type != "nonrobust":
            places = [np.flatnonzero(fit.is_own)]
            fitteds, whole = adjusted_together(
                fitteds, fit.whole, whole_inverse(fit.whole), places, observed, options
            )
            given = _regressed(whole, fit.is_own, given[0])
        joint = Joint(fit.family, fitteds[0].posterior.covariance, float(ratio), *given)
    return joined_model(fitteds, parts, joint, observed, settings)


def _regressed(
    whole: Covariance, is_own: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `ThresholdFit.given_coefficients`, under another covariance than gave those `slopes`."""
    held, rest = np.flatnonzero(is_own[: len(whole.inverse)]), np.zeros((len(slopes), len(is_own)))
    rest[:, is_own], rest[:, ~is_own] = -slopes, np.eye(len(slopes))
    block = whole.block(slice(len(whole.inverse)))[np.ix_(held, held)]
    root = inverse_root(block, relative=_DEPENDENT)
    along, slopes = whole.times(rest)[:, held] @ root, slopes.copy()
    slopes[:, : len(held)] += along @ root.T
    # Few clusters may leave the thresholds nothing of their own.
    values, vectors = np.linalg.eigh((before := whole.of(rest)) - along @ along.T)
    return slopes, vectors * np.sqrt(values.clip(_DEPENDENT * np.trace(before)))


def alike_model(parts: Sequence[FormulaFit], fit: AlikeFit, context: Context) -> JointModel:
    observed, timeline, options, settings = context
    family, whole, count = observed.family, fit.whole.optimum, len(parts)
    assert isinstance(family, JointFamily) and family.mixing is not None
    (one,) = as_reported([FormulaFit(fit, parts[0].rows)], settings)
    # What a network hands to other terms is one linear map, whatever the coefficients are.
    design, overlaps = one.result.design, one.result.overlaps
    parts = [replace(p, result=replace(p.result, design=design, overlaps=overlaps)) for p in parts]
    main = observed.formulas[0]
    later = replace(main, text=_RESPONSE.sub("", main.text))
    observed = replace(observed, formulas=(main, *[later] * (count - 1)))
    with settings.progress.stage("covariance"):
        fitteds = predictor_fits(parts, family, whole, observed, timeline, options, settings)
        typical = _typical(one, fitteds[0], observed, options, settings)
        posterior = _of_contrasts(fit, typical.posterior.doubt, settings.gamma)
        fitteds, inverse = adjusted_together(
            fitteds, whole, posterior.unscaled, fit.joint.places, observed, options, family.mixing
        )
        fitteds = [
            replace(own, posterior=replace(own.posterior, rho_hessian=posterior.rho_hessian))
            for own in fitteds
        ]
        # The flat priors are on the log odds, as they are with a list of formulas.
        flat = (typical.posterior.penalty == 0).sum() * (settings.method == "reml")
        ratio = posterior.log_determinant_ratio - 2 * flat * np.linalg.slogdet(family.mixing)[1]
        diagonals = fit.whole.problem.penalty.diagonals
        df = corrected_df(posterior, diagonals) + chosen_parameters(typical)
        totals = float(posterior.edf.sum()), df, posterior.roughness
        covariance = inverse.inflated(1.0, posterior.doubt, None)
        joint = Joint(family, covariance, float(ratio), typical=typical, totals=totals)
    return joined_model(fitteds, parts, joint, observed, settings)


def _typical(
    one: FormulaFit, first: Fitted, observed: Observations, options: FitOptions, settings: Settings
) -> Fitted:
    """Its terms are no one class's, so the range of their sum restrains nothing."""
    own = main_part(first.formula, one, observed, options, settings)
    own = replace(first, family=own.family, posterior=own.posterior, prefix="")
    domain = with_domain(own, one.rows, observed.formulas[0].effects).domain
    return replace(own, domain=replace(domain, fitted_range=None))


def _of_contrasts(fit: AlikeFit, doubt: np.ndarray, gamma: float) -> Posterior:
    optimum = fit.whole.optimum
    point, system = optimum.point, optimum.point.criterion.system
    hessian = information = np.empty((0, 0))
    if len(point.rho):
        moves, hessian = point.beta_slopes, point.hessian / gamma
        information = moves.T @ system.gram.times(moves)
    return Posterior(
        beta=optimum.beta,
        unscaled=system.covariance(point.factor, point.diagonal, point.scaled, optimum.beta, {}),
        doubt=fit.joint.joined([doubt] * len(fit.joint.places)),
        edf=point.column_edf,
        scale=1.0,
        deviance=point.deviance,
        lambdas=optimum.lambdas,
        chosen=point.criterion.penalty.free,
        rho_hessian=hessian,
        rho_information=information,
        criterion_scale=1.0,
        scale_rows=None,
        log_determinant_ratio=point.log_determinant_ratio,
    )
