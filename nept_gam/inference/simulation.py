"""Draws of new responses, and residuals of the old ones."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, check_choice
from nept_gam.families import Family
from nept_gam.inference.prediction import (
    Predictor,
    inverse_link,
    nearest_mean,
    observation_precisions,
)
from nept_gam.inference.serial_draws import correlated_draws
from nept_gam.inference.whitening import whiten
from nept_gam.model.fitted import Fitted

_MOST_DRAWS = 500_000_000  # 4 GB


def simulate(predictor: Predictor, nsim: int, seed: Any, weights: Any) -> pd.DataFrame:
    """Each column draws the coefficients, unseen groups and stretches, then the responses."""
    fitted, posterior = predictor.fitted, predictor.fitted.posterior
    rng = checked_generator(nsim, max(predictor.count, len(posterior.beta)), seed)
    eta, prior = _linear_draws(predictor, nsim, rng), observation_precisions(predictor, weights)
    known, part = prior > 0, predictor.scale_part()
    if fitted.has_working_correlation:  # a Gaussian copula, so each row keeps its distribution
        levels = special.ndtr(correlated_draws(predictor, nsim, rng)).clip(1e-15, 1 - 1e-15)
        known = known[:, None] & np.isfinite(levels)
        w = np.broadcast_to(prior[:, None], eta.shape)[known]
        with np.errstate(all="ignore"):
            mu = nearest_mean(fitted, eta[known])
            eta[known] = fitted.family.quantile(levels[known], mu, w, posterior.scale)
        eta[~known] = np.nan
        return pd.DataFrame(predictor.spread(eta), predictor.frame.index)
    if fitted.correlation is not None or part is not None:
        sd = np.sqrt(posterior.scale / np.where(known, prior, np.nan))[:, None]
        if part is not None:
            sd = sd * np.exp(predictor.aligned(part, _linear_draws(part, nsim, rng)))
        if fitted.correlation is None:
            eta += sd * rng.standard_normal(eta.shape)
        else:
            eta += sd * correlated_draws(predictor, nsim, rng)
        return pd.DataFrame(predictor.spread(eta), predictor.frame.index)
    with np.errstate(all="ignore"):
        mu = nearest_mean(fitted, eta[known].ravel())
        draws = fitted.family.sample(mu, np.repeat(prior[known], nsim), posterior.scale, rng)
    eta[known], eta[~known] = draws.reshape(-1, nsim), np.nan
    return pd.DataFrame(predictor.spread(eta), predictor.frame.index)


def checked_generator(nsim: int, size: int, seed: Any) -> np.random.Generator:
    """For `nsim` draws of `size` numbers."""
    if isinstance(nsim, bool) or not isinstance(nsim, int | np.integer) or nsim < 1:
        raise ArgumentError(f"nsim must be a whole number of at least 1, not {nsim!r}.")
    if nsim * size > _MOST_DRAWS:
        raise ArgumentError(
            f"nsim={nsim:,} needs more than the limit of {_MOST_DRAWS:,} draws. Simulate in parts."
        )
    return _generator(seed)


def _linear_draws(predictor: Predictor, nsim: int, rng: np.random.Generator) -> np.ndarray:
    errors = predictor.fitted.posterior.covariance.draws(slice(None), nsim, rng)
    return linear_draws(predictor, errors, rng)


def linear_draws(predictor: Predictor, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """η for each column of `errors` in the coefficients, with unseen groups and stretches drawn."""
    eta, nsim = predictor.values(predictor.fitted.posterior.beta[:, None] + errors), errors.shape[1]
    eta += np.reshape(predictor.offset, (-1, 1))
    for term, rows, stand_in in predictor.unseen_groups():
        eta[rows] += _new_groups(predictor, term, rows, stand_in, nsim, rng)
    for drift in predictor.taming.drifts.values():
        stretches, which = np.unique(drift.stretches, return_inverse=True)
        draws = rng.standard_normal((len(stretches), nsim))
        eta[drift.rows] += drift.deviations[:, None] * draws[which]
    return eta


def _new_groups(
    predictor: Predictor,
    term: Term,
    rows: np.ndarray,
    stand_in: dict[str, np.ndarray],
    nsim: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draws of the term in these rows, which are shared within each unseen group."""
    fitted, design = predictor.fitted, predictor.fitted.design
    to_raw = design.to_raw.keep(design.spans[term])
    matrix = fitted.matrix(to_raw, stand_in, len(rows), paired=False)
    # Only the coefficients of the groups that stand in are reached.
    reached = matrix.gram_times(np.ones(len(rows)), rng.standard_normal((term.count, 1)))[:, 0] != 0
    spreads = np.zeros((term.count, reached.sum()))
    prior = fitted.posterior.covariance.prior(fitted.design.spans[term]).diagonal()
    spreads[reached] = np.diag(np.sqrt(prior)[reached])
    block, groups = matrix.evaluate(spreads)[0], _group_numbers(predictor, term)[rows]
    draws = np.empty((len(rows), nsim))
    for own in pd.Series(groups).groupby(groups).indices.values():
        draws[own] = block[own] @ rng.standard_normal((block.shape[1], nsim))
    return draws


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"seed must be a whole number of 0 or more, a NumPy Generator or None, not {seed!r}."
        ) from None


def _group_numbers(predictor: Predictor, term: Term) -> np.ndarray:
    """A number for each row that tells the term's unseen groups apart."""
    fitted, table = predictor.fitted, predictor.table
    assert table is not None
    keys = fitted.design.blocks[term.block].group_keys
    names = {name for key in keys for name in fitted.variable(key).expression.columns}
    codes = [table.column(n).take(n, predictor.frame.kept).distinct()[0] for n in sorted(names)]
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()


def residuals(
    fitted: Fitted, training: Training, eta: np.ndarray, kind: str, seed: Any
) -> np.ndarray:
    """One for each fitted row. `eta` is their linear predictor."""
    check_choice("residual type", kind, ("deviance", "response", "pearson", "quantile", "whitened"))
    family, y = fitted.family.on(training.columns), training.y
    weights = np.ascontiguousarray(training.weights)
    if kind == "quantile":
        return quantile_residuals(family, y, eta, weights, fitted.posterior.scale, seed)
    mu = inverse_link(fitted, eta)
    if kind == "response":
        return y - mu
    with np.errstate(all="ignore"):
        if kind == "deviance":
            return np.sign(y - mu) * np.sqrt(family.deviance(y, eta, weights, HOST).clip(0))
        pearson = (y - mu) * np.maximum(family.weighted_variance(mu, weights), 1e-300) ** -0.5
    return whiten(fitted, training, pearson) if kind == "whitened" else pearson


def quantile_residuals(
    family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, scale: float, seed: Any
) -> np.ndarray:
    with np.errstate(all="ignore"):
        if family.is_normal:  # exact, also where the chance rounds to 1
            return (y - family.nearest_mean(eta)) * np.sqrt(weights / scale)
        return normal_scores(*family.cdf(y, family.nearest_mean(eta), weights, scale), seed)


def normal_scores(below: np.ndarray, at_or_below: np.ndarray, seed: Any) -> np.ndarray:
    """Φ⁻¹(u), with u uniform between P(Y < y) and P(Y ≤ y) (Dunn and Smyth, 1996)."""
    uniform = below + (at_or_below - below) * _generator(seed).random(len(below))
    return special.ndtri(uniform.clip(1e-16, 1 - 1e-16))
