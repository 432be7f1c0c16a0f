"""The plain dense float64 fit that every shortcut is held to.

It takes each effect's Φ, P and λ from a model, and nothing else: no constraint, pass or solver of
the package. Constraints only pick one of several equal solutions, so a pseudo-inverse stands in.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.linalg


@dataclass(frozen=True)
class DenseFit:
    eta: np.ndarray
    unit_se: np.ndarray  # at a scale of 1
    edf: float


def penalty_root(model, label):
    """B such that B'B is the effect's penalty at the model's λ."""
    roots = []
    for j, penalty in enumerate(penalties := model.effects[label].penalties):
        sizes = np.sqrt(np.diag(penalty))[:, None] + 1e-150
        values, vectors = np.linalg.eigh(penalty / sizes / sizes.T)
        kept = values > 1e-14 * values[-1]
        sp = model.sp[label if len(penalties) == 1 else f"{label}[{j + 1}]"]
        roots.append((sizes * vectors[:, kept] * np.sqrt(sp * values[kept])).T)
    return np.vstack(roots)


def blocks(model, data, linear=()):
    """The design with an intercept and the `linear` columns, and the root of its penalty."""
    plain = pd.get_dummies(data[list(linear)].assign(one=1.0)).to_numpy(float)
    X = np.hstack([plain, *(effect.basis(data) for effect in model.effects.values())])
    roots = [penalty_root(model, label) for label in model.effects]
    return X, scipy.linalg.block_diag(np.empty((0, plain.shape[1])), *roots)


def weighted_fit(X, root, y, weights):
    top = np.sqrt(weights)[:, None] * X
    stacked = np.vstack(
        [np.linalg.qr(np.c_[top, np.sqrt(weights) * y], mode="r"), np.pad(root, [(0, 0), (0, 1)])]
    )
    sizes = np.linalg.norm(stacked[:, :-1], axis=0) + 1e-300
    left, values, right = np.linalg.svd(stacked[:, :-1] / sizes, full_matrices=False)
    kept = values > 1e-12 * values[0]
    half = X @ (right[kept].T / values[kept] / sizes[:, None])
    variances = (half**2).sum(axis=1)
    eta = half @ (left[:, kept].T @ stacked[:, -1])
    return DenseFit(eta, np.sqrt(variances), float(weights @ variances))


def dense_fit(model, data, linear=(), weights=None, offset=0.0, family=None):
    """`family` is one of statsmodels', or None for a Gaussian response."""
    X, root = blocks(model, data, linear)
    y = data.y.to_numpy(float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    if family is None:
        fit = weighted_fit(X, root, y - offset - y.mean(), weights)
        return DenseFit(fit.eta + offset + y.mean(), fit.unit_se, fit.edf)
    eta = family.link(family.starting_mu(y))
    for _ in range(100):
        mu = family.link.inverse(eta)
        target = eta - offset + (y - mu) * family.link.deriv(mu)
        fit = weighted_fit(X, root, target, weights * family.weights(mu))
        moved, eta = np.abs(fit.eta + offset - eta).max(), fit.eta + offset
        if moved < 1e-8:
            return DenseFit(eta, fit.unit_se, fit.edf)
    raise AssertionError("the dense fit did not converge")


def assert_no_shortcut_shows(model, data, dense):
    """Within 1% of a standard error or, if that is larger, 1e-6 of the response's deviation."""
    ours = model.get_prediction(data, type="link")
    se = np.sqrt(model.scale) * dense.unit_se
    allowed = np.maximum(0.01 * se, 1e-6 * data.y.std())
    assert (np.abs(ours.predicted_mean - dense.eta) / allowed).max() <= 1
    # Standard errors are widened for any scales that a network chose.
    if not any(effect.uncertain_parameters for effect in model.effects.values()):
        assert (np.abs(ours.se_mean - se) / allowed).max() <= 1
