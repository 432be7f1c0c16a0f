"""Mixtures of forecasts, weighted by the errors that were known when each was made.

The squared error of a mixture w is w'Gw, where G sums the products of the models' errors. So the
best mixture of any stretch of the past is a small quadratic program, with no learning rate.
"""

from collections.abc import Sequence

import numpy as np

_HALF_LIVES = (4.0, 32.0, 256.0, 2048.0, np.inf)  # in rows with a response
_JUDGING_HALF_LIVES = (32.0, 512.0, np.inf)
_FILLING_HALF_LIFE = 128.0
_RIDGE = 1e-9  # shares a weight evenly between copies of a model
_PIVOTING_ROUNDS = 10  # they settle most problems at once, but can cycle on the others
_CHUNK_ENTRIES = 1 << 17  # 1 MB of products


def online_weights(forecasts: np.ndarray, observed: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A row of weights for each row of `forecasts`, from its `known` first responses alone.

    Rows are in the order in which their responses arrive. NaN marks a gap in either array.
    """
    present, errors = ~np.isnan(forecasts), forecasts - observed[:, None]
    scored = present.any(axis=1) & ~np.isnan(observed)
    known = np.append(0, np.cumsum(scored))[known]
    errors, gaps = errors[scored], ~present[scored]
    # A model waits until one of its errors is known, unless all of them would have to.
    proven = present & (known[:, None] > np.vstack([gaps, np.zeros_like(present[:1])]).argmin(0))
    allowed = np.where(proven.any(axis=1, keepdims=True), proven, present)

    def mixed(weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
        return (weights[..., scored, :] * parts).sum(axis=-1).T

    if gaps.any():
        # In its gaps a model is taken to agree with the others' mixture, so it gains or loses
        # nothing there.
        errors = np.where(gaps, np.nanmean(errors, axis=1, keepdims=True), errors)
        others = _leaders(errors, known, allowed, [_FILLING_HALF_LIFE])
        errors = np.where(gaps, mixed(others, errors), errors)
    even = allowed / allowed.sum(axis=1, keepdims=True).clip(1)
    layers = [np.concatenate([_leaders(errors, known, allowed, _HALF_LIVES), even[None]])]
    # How far back to look is learned in the same way: those mixtures are the next layer's models.
    for half_lives in (_JUDGING_HALF_LIVES, [np.inf]):
        errors = mixed(layers[-1], errors)
        layers.append(_leaders(errors, known, None, half_lives))
    weights = layers.pop()[0]
    for layer in reversed(layers):
        weights = (weights.T[:, :, None] * layer).sum(axis=0)
    return weights / np.where(present.any(axis=1), weights.sum(axis=1), np.nan)[:, None]


def _leaders(
    errors: np.ndarray, known: np.ndarray, allowed: np.ndarray | None, half_lives: Sequence[float]
) -> np.ndarray:
    """For each half-life and row, the best mixture of the allowed models on the known errors."""
    from scipy.signal import lfilter

    size = errors.shape[1]
    allowed = np.ones((len(known), size), bool) if allowed is None else allowed
    # Rows with one origin pose the same problem.
    order = np.argsort(known, kind="stable")
    known, allowed = known[order], allowed[order]
    is_new = np.append(True, (np.diff(known) > 0) | (allowed[1:] != allowed[:-1]).any(axis=1))
    known, allowed = known[is_new], allowed[is_new]
    errors = np.vstack([np.zeros(size), errors])  # so that sum i is over the first i rows
    found = np.empty((len(half_lives), len(known), size))
    states = np.zeros((len(half_lives), size, size, 1))
    step = max(_CHUNK_ENTRIES // size**2, 1)
    for first in range(0, known[-1] + 1, step):
        some = errors[first : first + step].T
        products = some[:, None] * some
        asked = slice(*known.searchsorted([first, first + step]))
        for j, half_life in enumerate(half_lives):
            sums, states[j] = lfilter([1], [1, -(0.5 ** (1 / half_life))], products, zi=states[j])
            found[j, asked] = best_mixtures(sums.T[known[asked] - first], allowed[asked])
    places = np.empty_like(order)
    places[order] = np.cumsum(is_new) - 1
    return found[:, places]


def best_mixtures(products: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each G in `products`, the w ≥ 0 with sum 1 that minimises w'Gw; 0 where not `allowed`.

    That is a multiple of the v ≥ 0 which minimises v'Gv − 2 Σv, found by block principal pivoting.
    """
    from scipy.optimize import nnls

    count, size = allowed.shape
    identity = np.eye(size)
    norms = np.sqrt(np.einsum("nii->ni", products)).clip(1e-140)
    matrices = np.where(identity > 0, 1 + _RIDGE, products / norms[:, None] / norms[:, :, None])
    sides = allowed * np.where(allowed, norms, norms.max(initial=1)).min(axis=1)[:, None] / norms
    solutions, rows, free, right = np.zeros((count, size)), np.arange(count), allowed, sides
    for _ in range(_PIVOTING_ROUNDS):
        system = np.where(free[:, None] & free[:, :, None], matrices, identity)
        solutions[rows] = v = np.linalg.solve(system, (right * free)[..., None])[..., 0]
        slopes = np.einsum("nij,nj->ni", matrices, v) - right
        wrong = np.where(free, v < 0, slopes < -1e-12) & (right > 0)
        left = wrong.any(axis=1)
        rows, matrices, right, free = rows[left], matrices[left], right[left], (free ^ wrong)[left]
        if not len(rows):
            break
    for row, root, side in zip(rows, np.linalg.cholesky(matrices), right, strict=True):
        own, target = side > 0, np.linalg.solve(root, side)
        solutions[row] = 0
        solutions[row, own] = nnls(root.T[:, own], target, maxiter=100 * size)[0]
    weights = solutions.clip(0) * sides
    return weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
