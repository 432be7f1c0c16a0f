"""Residuals, draws, averages and contrasts for a family with several linear predictors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.design.joint import JointDesign
from nept_gam.design.training import Training
from nept_gam.errors import check_choice
from nept_gam.families.joint import JointFamily
from nept_gam.inference import coefficients, dependence, simulation
from nept_gam.inference.joint_prediction import JointPredictor, predictor_on
from nept_gam.inference.joint_statistics import fitted_predictors
from nept_gam.inference.significance import critical_value, two_sided
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint

_STEP = 1e-5  # in a unitless η, or relative to one that has units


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
    return pd.DataFrame(dependence.interval(values, errors, reach), labels)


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


def _values_and_slopes(
    predictor: JointPredictor, on_link_scale: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outcomes, (outcomes, n), and their slopes in the predictors of the joint covariance,
    (K, outcomes, n), and likewise in the family's free parameters.
    """
    eta, shifts = predictor.values(), _STEP * np.eye(len(predictor.joint.parameter_root))
    units = predictor.directions.T[:, :, None]
    if on_link_scale:
        return eta, units * np.ones(predictor.count), np.zeros((len(shifts), *eta.shape))
    slopes = []
    for unit, own, link in zip(units, eta, predictor.family.parameter_links, strict=True):
        step = _STEP * (1.0 if link.is_unitless else float(np.abs(own).max(initial=0)) or 1.0)
        change = predictor.outcomes(eta + step * unit) - predictor.outcomes(eta - step * unit)
        slopes.append(change / (2 * step))
    values = predictor.outcomes(eta)
    changes = [predictor.outcomes(eta, own) - predictor.outcomes(eta, -own) for own in shifts]
    return values, np.array(slopes), np.reshape(changes, (len(shifts), *values.shape)) / (2 * _STEP)


def _outcome_names(family: JointFamily, on_link_scale: bool) -> Sequence[Any]:
    return list(family.predictors) if on_link_scale else family.outcome_names


def by_outcome(tables: Sequence[pd.DataFrame], names: Sequence[Any]) -> pd.DataFrame:
    if not names:
        return tables[0]
    table = pd.concat(tables)
    table.insert(0, "outcome", np.repeat(names, list(map(len, tables))), allow_duplicates=True)
    return table


def partial_dependence(
    joint: Joint,
    parts: Sequence[Fitted],
    training: Training,
    names: Sequence[str],
    grid: Any,
    on_link_scale: bool,
    alpha: float,
) -> pd.DataFrame:
    reach, link, found = critical_value(parts[0], alpha), joint.family.outcome_link, []
    points, backgrounds = dependence.backgrounds(parts, training, names, grid)
    for columns in backgrounds:
        predictor = predictor_on(joint, parts, columns)
        values, slopes, further = _values_and_slopes(predictor, on_link_scale)
        gradients = predictor.design.joined(
            [
                part.taming.matrix(part.to_raw).transposed_times(own.T).T / predictor.count
                for part, own in zip(predictor.parts, slopes, strict=True)
            ]
        )
        found.append(
            [values.mean(axis=1), np.sqrt(joint.variances(gradients, further.mean(axis=2).T))]
        )
    tables = []
    for mean, errors in np.transpose(found, (2, 1, 0)):
        table = dependence.interval(mean, errors, reach)
        if not on_link_scale:
            with np.errstate(all="ignore"):
                centre = link(mean, HOST)
                half = np.nan_to_num(reach * errors / link.slope(centre, HOST), posinf=0.0)
                table["lower"], table["upper"] = link.inverse(centre + [[-1], [1]] * half, HOST)
        tables.append(points.rename(columns={n: f"{n} (input)" for n in table}).assign(**table))
    return by_outcome(tables, _outcome_names(joint.family, on_link_scale))


def contrast(
    a: JointPredictor, b: JointPredictor, on_link_scale: bool, alpha: float
) -> pd.DataFrame:
    fitted, sides, tables = a.parts[0].fitted, [], []
    reach = critical_value(fitted, alpha)
    dependence.check_sides(a.parts, b.parts)
    for side in (a, b):
        blocks = [side.shared(part, part.dense()) for part in side.parts]
        sides.append((side, blocks, *_values_and_slopes(side, on_link_scale)))
    for j in range(len(sides[0][2])):
        values, rows, others = [], [], []
        for side, blocks, outcomes, slopes, further in sides:
            scaled = [block * own[j, :, None] for block, own in zip(blocks, slopes, strict=True)]
            values.append(side.spread(outcomes[j]))
            rows.append(side.spread(side.design.joined(scaled)))
            others.append(side.spread(further[:, j].T))
        estimate = values[0] - values[1]
        errors = np.sqrt(a.joint.variances(rows[0] - rows[1], others[0] - others[1]))
        table = dependence.interval(estimate, errors, reach)
        with np.errstate(all="ignore"):
            table["p_value"] = two_sided(fitted, np.where(estimate == 0, 0, estimate / errors))
        tables.append(pd.DataFrame(table, (a if len(a.index) == len(estimate) else b).index))
    return by_outcome(tables, _outcome_names(a.family, on_link_scale))
