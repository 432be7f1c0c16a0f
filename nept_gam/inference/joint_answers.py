"""Residuals, draws, averages and contrasts for a family with several linear predictors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.data.keys import for_predictor
from nept_gam.design.joint import JointDesign
from nept_gam.design.training import Training
from nept_gam.errors import check_choice
from nept_gam.families.joint import JointFamily
from nept_gam.inference import coefficients, dependence, simulation
from nept_gam.inference.joint_prediction import JointPredictor
from nept_gam.inference.joint_statistics import fitted_predictors
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.significance import critical_value, two_sided
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint

_STEP = 1e-5  # in a unitless η, or relative to one that has units


def covariance(joint: Joint, parts: Sequence[Fitted]) -> np.ndarray:
    """Of the reported coefficients of all the parts, one after another."""
    design, maps = JointDesign.of([part.design for part in parts], True), []
    for part, places in zip(parts, design.places, strict=True):
        entries = np.ones(len(places)), (np.arange(len(places)), places)
        own = scipy.sparse.csr_array(entries, (len(places), design.to_raw.size))
        maps.append(part.design.to_user @ own)
    coefficients.check_covariance_size(joint.covariance)
    return joint.covariance.of(scipy.sparse.vstack(maps, "csr"))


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
    eta = np.array(
        [
            predictor.shared(part, simulation.linear_draws(part, draws[places], rng))
            for part, places in zip(predictor.parts, design.places, strict=True)
        ]
    )
    known, table = (prior := predictor.weights(weights)) > 0, np.full(eta.shape[1:], np.nan)
    with np.errstate(all="ignore"):
        mu = family.nearest_mean(eta[:, known].reshape(len(eta), -1))
        table[known] = family.sample(mu, np.repeat(prior[known], nsim), 1.0, rng).reshape(-1, nsim)
    return pd.DataFrame(predictor.spread(table), predictor.index)


def _values_and_slopes(
    predictor: JointPredictor, on_link_scale: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes, (outcomes, n), and their slopes in each η, (K, outcomes, n)."""
    eta = predictor.values()
    units = np.eye(len(eta))[:, :, None]
    if on_link_scale:
        return eta, units * np.ones(predictor.count)
    slopes = []
    for unit, own, link in zip(units, eta, predictor.family.parameter_links, strict=True):
        step = _STEP * (1.0 if link.is_unitless else float(np.abs(own).max(initial=0)) or 1.0)
        change = predictor.outcomes(eta + step * unit) - predictor.outcomes(eta - step * unit)
        slopes.append(change / (2 * step))
    return predictor.outcomes(eta), np.array(slopes)


def _outcome_names(family: JointFamily, on_link_scale: bool) -> Sequence[str]:
    return list(family.predictors) if on_link_scale else family.outcome_names


def _by_outcome(tables: Sequence[pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    if not names:
        return tables[0]
    table = pd.concat(tables)
    table.insert(0, "outcome", np.repeat(names, len(tables[0])), allow_duplicates=True)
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
    reach, link, found = critical_value(parts[0], alpha), joint.family.link, []
    points, backgrounds = dependence.backgrounds(parts, training, names, grid)
    for columns in backgrounds:
        each = [
            Predictor.on_columns(part, part.design.terms, for_predictor(columns, k))
            for k, part in enumerate(parts)
        ]
        predictor = JointPredictor(joint, each)
        values, slopes = _values_and_slopes(predictor, on_link_scale)
        gradients = predictor.design.joined(
            [
                part.taming.matrix(part.to_raw).transposed_times(own.T).T / predictor.count
                for part, own in zip(each, slopes, strict=True)
            ]
        )
        found.append([values.mean(axis=1), np.sqrt(joint.covariance.variances(gradients).clip(0))])
    tables = []
    for mean, errors in np.transpose(found, (2, 1, 0)):
        table = dependence.interval(mean, errors, reach)
        if not on_link_scale:
            with np.errstate(all="ignore"):
                centre = link(mean, HOST)
                half = np.nan_to_num(reach * errors / link.slope(centre, HOST), posinf=0.0)
                table["lower"], table["upper"] = link.inverse(centre + [[-1], [1]] * half, HOST)
        tables.append(points.rename(columns={n: f"{n} (input)" for n in table}).assign(**table))
    return _by_outcome(tables, _outcome_names(joint.family, on_link_scale))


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
        values, rows = [], []
        for side, blocks, outcomes, slopes in sides:
            scaled = [block * own[j, :, None] for block, own in zip(blocks, slopes, strict=True)]
            values.append(side.spread(outcomes[j]))
            rows.append(side.spread(side.design.joined(scaled)))
        estimate = values[0] - values[1]
        errors = np.sqrt(a.joint.covariance.variances(rows[0] - rows[1]).clip(0))
        table = dependence.interval(estimate, errors, reach)
        with np.errstate(all="ignore"):
            table["p_value"] = two_sided(fitted, np.where(estimate == 0, 0, estimate / errors))
        tables.append(pd.DataFrame(table, (a if len(a.index) == len(estimate) else b).index))
    return _by_outcome(tables, _outcome_names(a.family, on_link_scale))
