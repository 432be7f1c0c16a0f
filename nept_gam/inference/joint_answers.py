"""Covariances, residuals and draws for a family with several linear predictors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.design.joint import JointDesign
from nept_gam.design.training import Training
from nept_gam.errors import check_choice
from nept_gam.families.joint import JointFamily
from nept_gam.inference import coefficients, simulation
from nept_gam.inference.estimates import interval
from nept_gam.inference.joint_prediction import JointPredictor
from nept_gam.inference.joint_statistics import fitted_predictors
from nept_gam.inference.significance import critical_value
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint


def covariance(joint: Joint, parts: Sequence[Fitted]) -> np.ndarray:
    """Of the reported coefficients of all the parts, one after another."""
    coefficients.check_covariance_size(joint.covariance)
    return joint.covariance.of(scipy.sparse.vstack(reported_rows(joint, parts), "csr"))


def reported_rows(joint: Joint, parts: Sequence[Fitted]) -> list[scipy.sparse.csr_array]:
    """For each part, the map from the joint covariance's coefficients to its reported ones."""
    design, mixing = JointDesign.of([part.design for part in parts], True), joint.family.mixing
    whole = scipy.sparse.eye_array(design.to_raw.size, format="csr")
    maps = [whole[places] for places in design.places]
    if mixing is not None:
        maps = [sum(share * own for share, own in zip(row, maps, strict=True)) for row in mixing]
    return [part.design.to_user @ own for part, own in zip(parts, maps, strict=True)]


def thresholds(joint: Joint, fitted: Fitted, alpha: float) -> pd.DataFrame:
    """Between ordered classes, less the intercept, so that they stand against the other terms."""
    cuts, names = np.r_[0, joint.family.free_parameters], joint.family.outcome_names
    rows = -np.tile(fitted.design.to_user[[0]].toarray(), (len(cuts), 1))
    errors = np.sqrt(joint.variances(rows, np.eye(len(cuts))[:, 1:]))
    values, reach = cuts + rows @ fitted.posterior.beta, critical_value(fitted, alpha)
    labels = [f"{below}|{above}" for below, above in pairwise(names)]
    return pd.DataFrame(interval(values, errors, reach), labels)


def residuals(
    family: JointFamily, training: Training, kind: str, seed: Any
) -> pd.Series | pd.DataFrame:
    family, y, w = family.on(training.columns), training.y, np.ascontiguousarray(training.weights)
    check_choice("residual type", kind, ("quantile", "response", "pearson", *family.own_residuals))
    with np.errstate(all="ignore"):
        mu = family.nearest_mean(fitted_predictors(family, training.columns))
        if kind == "quantile":
            values = simulation.normal_scores(*family.cdf(y, mu, w, 1.0), seed)
        elif kind in family.own_residuals:
            values = family.own_residuals[kind](y, mu, w)
        elif names := family.outcome_names:
            chances = family.outcomes(mu).T
            table = (y[:, None] == np.arange(len(names))) - chances
            table /= np.sqrt(chances * (1 - chances)) if kind == "pearson" else 1
            return pd.DataFrame(table, training.index, list(names))
        else:
            values = y - family.outcomes(mu)[0]
            values /= np.sqrt(family.weighted_variance(mu, w)) if kind == "pearson" else 1
    return pd.Series(values, training.index, name=kind)


def simulate(predictor: JointPredictor, nsim: int, seed: Any, weights: Any) -> pd.DataFrame:
    """Each column draws all the coefficients, any unseen groups, and then the responses."""
    family, design = predictor.family, predictor.design
    rng = simulation.checked_generator(nsim, max(predictor.count, design.to_raw.size), seed)
    draws = predictor.joint.covariance.draws(slice(None), nsim, rng)
    eta, joint = predictor.drawn(draws, rng), predictor.joint
    known, table = (prior := predictor.weights(weights)) > 0, np.full(eta.shape[1:], np.nan)
    groups: list[tuple[JointFamily, slice]] = [(family, slice(None))]
    if joint.parameter_root.size:
        noise = rng.standard_normal((len(joint.parameter_root), nsim))
        moved = (
            family.free_parameters
            + (joint.parameter_slopes @ draws + joint.parameter_root @ noise).T
        )
        groups = [(family.with_parameters(own), slice(j, j + 1)) for j, own in enumerate(moved)]
    for own, columns in groups:
        some = eta[:, known, columns]
        with np.errstate(all="ignore"):
            mu = own.nearest_mean(some.reshape(len(eta), -1))
            found = own.sample(mu, np.repeat(prior[known], some.shape[2]), 1.0, rng)
        table[known, columns] = found.reshape(some.shape[1:])
    return family.decoded(pd.DataFrame(predictor.spread(table), predictor.index))
