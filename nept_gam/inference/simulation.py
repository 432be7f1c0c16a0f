"""Draws of new responses, and residuals of the old ones."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, check_choice
from nept_gam.inference.fitted import Fitted, Training
from nept_gam.inference.prediction import (
    Predictor,
    dense_rows,
    inverse_link,
    observation_weights,
    prior_variances,
)

_MOST_DRAWS = 500_000_000


def simulate(predictor: Predictor, nsim: int, seed: Any, weights: Any) -> pd.DataFrame:
    """Each column draws the coefficients, then any unseen groups, then the responses."""
    fitted, posterior = predictor.fitted, predictor.fitted.posterior
    if isinstance(nsim, bool) or not isinstance(nsim, int | np.integer) or nsim < 1:
        raise ArgumentError(f"nsim must be a whole number of at least 1, not {nsim!r}.")
    if nsim * max(predictor.count, len(posterior.beta)) > _MOST_DRAWS:
        raise ArgumentError(
            f"nsim={nsim:,} needs over {_MOST_DRAWS:,} draws, which is the limit. Simulate in parts."
        )
    rng = _generator(seed)
    noise = rng.standard_normal((len(posterior.beta), nsim))
    eta = predictor.values(posterior.beta[:, None] + posterior.root() @ noise)
    eta += np.reshape(predictor.offset, (-1, 1))
    for term, rows, stand_in in predictor.unseen_groups():
        mixing = fitted.design.mixing.keep(fitted.design.spans[term])
        block = dense_rows(fitted, mixing, stand_in, len(rows)) * np.sqrt(
            prior_variances(fitted, term)
        )
        block = block[:, block.any(axis=0)]
        groups = _group_numbers(predictor, term)[rows]
        for group in np.unique(groups):
            own = groups == group
            eta[rows[own]] += block[own] @ rng.standard_normal((block.shape[1], nsim))
    prior = observation_weights(predictor, weights)
    known = prior > 0
    with np.errstate(all="ignore"):
        mu = fitted.family.nearest_mean(eta[known].ravel())
        draws = fitted.family.sample(mu, np.repeat(prior[known], nsim), posterior.scale, rng)
    eta[known], eta[~known] = draws.reshape(-1, nsim), np.nan
    return pd.DataFrame(predictor.spread(eta), predictor.frame.index)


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
    check_choice("residual type", kind, ("deviance", "response", "pearson", "quantile"))
    family, y, weights = fitted.family, training.y, np.ascontiguousarray(training.weights)
    mu = inverse_link(fitted, eta)
    with np.errstate(all="ignore"):
        if kind == "response":
            return y - mu
        if kind == "pearson":
            return (y - mu) * np.sqrt(weights / np.maximum(family.variance(mu, HOST), 1e-300))
        if kind == "deviance":
            return np.sign(y - mu) * np.sqrt(family.deviance(y, eta, weights, HOST).clip(0))
        if family.name == "gaussian":
            return (y - mu) * np.sqrt(weights / fitted.posterior.scale)
        below, at_or_below = family.cdf(
            y, family.nearest_mean(eta), weights, fitted.posterior.scale
        )
    uniform = below + (at_or_below - below) * _generator(seed).random(len(y))
    return special.ndtri(uniform.clip(1e-16, 1 - 1e-16))
