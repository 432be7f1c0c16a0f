"""Fits with autoregressive errors against generalised least squares on the whole covariance."""

import numpy as np
import pytest
from scipy import optimize, stats

import nept_gam
from nept_gam.backends import single_blas_thread
from nept_gam.fitting.serial.search import _BARRIER as BARRIER
from nept_gam.series import precision
from tests.series import dense

AR = {1: 0.6, 2: -0.1, 7: 0.3}
FORMULA = "y ~ s(x, k=8) + s(t, k=6)"


def _ragged():
    """Gaps, a series shorter than the longest lag, one of a single row, and no order."""
    data = dense.series(AR, 70, groups=4)
    data = data[~data.t.between(20, 35) | (data.g != "meter 0")]
    data = data[((data.g != "meter 2") | (data.t < 4)) & ((data.g != "meter 3") | (data.t == 9))]
    return data.sample(frac=0.85, random_state=0)


LAYOUTS = {
    "complete": (lambda: dense.series(AR, 150), {}),
    "several series": (lambda: dense.series(AR, 40, groups=4), {}),
    "ragged": (_ragged, {}),
    "ragged and weighted": (_ragged, {"weights": "w"}),
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    make, options = LAYOUTS[request.param]
    return make(), options | {"time": "t", "groups": "g"}


def _covariance(ar, data, options):
    roots = np.sqrt(data.w.to_numpy()) if "weights" in options else np.ones(len(data))
    return dense.correlation(ar, data) / np.outer(roots, roots)


def _penalties(data, model):
    """Each term's penalty on the model's coefficients, from a fit with independent errors."""
    plain = nept_gam.fit(FORMULA.replace(")", ", sp=1)"), data, weights=model._fitted.weights_name)
    np.testing.assert_allclose(plain.predict(type="lpmatrix"), model.predict(type="lpmatrix"))
    whole = dense.penalty(plain, data, np.diag(1 / plain._training.weights))
    masks = [model.params.index.str.startswith(label) for label in model.effects]
    return [whole * np.outer(mask, mask) for mask in masks]


def _restricted(X, y, covariance, penalties, lambdas):
    """Minus the restricted log-likelihood with the scale profiled out, up to a constant."""
    S = sum(value * penalty for value, penalty in zip(lambdas, penalties, strict=True))
    solved = np.linalg.solve(covariance, np.c_[X, y])
    H, right = X.T @ solved[:, :-1] + S, X.T @ solved[:, -1]
    misfit = y @ solved[:, -1] - right @ np.linalg.solve(H, right)
    ranks = [np.linalg.matrix_rank(each, 1e-7 * each.max()) for each in penalties]
    determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(H)[1]
    spare = len(y) - len(H) + sum(ranks)
    return (spare * np.log(misfit) + determinants - ranks @ np.log(lambdas)) / 2


def test_fixed_coefficients_give_the_generalised_least_squares_fit(layout):
    data, options = layout
    model = nept_gam.fit(FORMULA, data, ar=AR, **options)
    X, y = model.predict(type="lpmatrix").to_numpy(), data.y.to_numpy()
    covariance = _covariance(AR, data, options)
    solved = np.linalg.solve(covariance, X)
    inverse = np.linalg.inv(X.T @ solved + np.tensordot(model.sp, _penalties(data, model), 1))
    beta, edf = inverse @ solved.T @ y, np.trace(inverse @ X.T @ solved)
    deviance = (y - X @ beta) @ np.linalg.solve(covariance, y - X @ beta)
    np.testing.assert_allclose(model.fittedvalues, X @ beta, atol=1e-7)
    np.testing.assert_allclose(model.cov_params(), deviance / (len(y) - edf) * inverse, atol=1e-7)
    assert (model.deviance, model.df_resid) == pytest.approx((deviance, len(y) - edf))
    density = stats.multivariate_normal(X @ beta, covariance * deviance / len(y))
    assert model.llf == pytest.approx(density.logpdf(y))


@single_blas_thread()
def test_estimates_minimise_the_exact_restricted_likelihood(layout):
    data, options = layout
    model = nept_gam.fit(FORMULA, data, ar=list(AR), **options)
    X, y = model.predict(type="lpmatrix").to_numpy(), data.y.to_numpy()
    penalties = _penalties(data, model)

    def criterion(values):
        ar = dict(zip(AR, values[:3], strict=True))
        barrier = BARRIER * dense.autocovariances(ar, 1)[0] / len(y)
        covariance = _covariance(ar, data, options)
        return _restricted(X, y, covariance, penalties, np.exp(values[3:])) + barrier

    ours = np.r_[model.ar.estimate, np.log(model.sp)]
    room = min(0.02, (1 - ours[:3].sum()) / 4)  # short of a random walk
    bounds = [(v - room, v + room) for v in ours[:3]] + [(v - 1, v + 1) for v in ours[3:]]
    best = optimize.minimize(criterion, ours, bounds=bounds, options={"maxiter": 5, "eps": 1e-6})
    assert model.converged
    assert criterion(ours) - best.fun < 2e-3


@pytest.mark.parametrize(
    ("formula", "options", "worth"),  # so that the sums hold three lags, or the longest two or one
    [
        (FORMULA, {"weights": "w"}, 1),
        (FORMULA, {}, 100),
        ("y ~ s(x, k=5)", {"scale_formula": "~ x"}, 30),
    ],
)
def test_summing_the_ends_once_changes_nothing(formula, options, worth, monkeypatch):
    data = dense.series(AR, 16, groups=12).sample(frac=0.95, random_state=0)
    data = data[(data.g != "meter 2") | (data.t < 9)]
    options = options | {"time": "t", "groups": "g", "ar": list(AR)}
    expected = nept_gam.fit(formula, data, **options)
    monkeypatch.setattr(precision, "_ROWS_WORTH_A_SUM", worth)
    found = nept_gam.fit(formula, data, **options)
    np.testing.assert_allclose(found.ar, expected.ar, atol=1e-5)
    np.testing.assert_allclose(found.fittedvalues, expected.fittedvalues, atol=1e-5)
    assert found.llf == pytest.approx(expected.llf, abs=1e-4)


@pytest.mark.parametrize("noise", [0.2, 1e-6])  # summed about the mean, and about the first fit
def test_the_size_of_the_noise_does_not_move_the_coefficients(noise):
    data = dense.series(AR, 60, groups=3)
    data = data.assign(errors=data.y - data.mu, y=1000 + 3 * data.x + noise * (data.y - data.mu))
    found, expected = (
        nept_gam.fit(f"{name} ~ x", data, time="t", groups="g", ar=list(AR))
        for name in ("y", "errors")
    )
    np.testing.assert_allclose(found.ar, expected.ar, atol=1e-4)


def test_whitened_residuals_are_the_innovations():
    data = dense.series({1: 0.8}, 120, groups=2).sample(frac=0.8, random_state=1)
    model = nept_gam.fit(FORMULA, data, time="t", groups="g", ar={1: 0.8}, weights="w")
    ordered = data.sort_index()
    root = np.linalg.cholesky(dense.correlation({1: 0.8}, ordered))
    expected = np.linalg.solve(root, model.residuals("pearson").sort_index())
    np.testing.assert_allclose(model.residuals("whitened").sort_index(), expected, atol=1e-9)


def test_forecasts_are_the_distribution_given_the_last_rows(layout):
    data, options = layout
    old, new = data[data.t < 0.8 * data.t.max()], data[data.t >= 0.8 * data.t.max()]
    model = nept_gam.fit("y ~ s(x, k=8) + offset(trend)", old, ar=AR, **options)
    old = old.sort_values("t").groupby("g").tail(max(AR))
    both = data.loc[old.index.append(new.index)]
    covariance, X = _covariance(AR, both, options), model.predict(both, "lpmatrix").to_numpy()
    past, ahead = slice(len(old)), slice(len(old), None)
    carried = np.linalg.solve(covariance[past, past], covariance[past, ahead]).T
    rows = X[ahead] - carried @ X[past]
    mean_variance = np.einsum("ij,jk,ik->i", rows, model.cov_params(), rows)
    noise = model.scale * np.diag(covariance[ahead, ahead] - carried @ covariance[past, ahead])
    reach = stats.t.ppf(0.95, model.df_resid) * np.sqrt(mean_variance + noise)
    found = model.forecast(new, alpha=0.1)
    mean = new.trend + rows @ model.params + carried @ (old.y - old.trend)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-7)
    np.testing.assert_allclose(found.mean_se, np.sqrt(mean_variance), atol=1e-7)
    np.testing.assert_allclose(found.obs_ci_upper - found["mean"], reach, atol=1e-7)


@single_blas_thread()
@pytest.mark.parametrize(("steps", "groups"), [(5, 80), (100, 4)])
def test_the_standard_error_allows_for_levels_that_stand_in_for_the_errors(steps, groups):
    data = dense.series({1: 0.6}, steps, groups=groups)
    levels = np.eye(groups).repeat(steps, axis=0)
    data["y"] += levels @ np.random.default_rng(5).normal(0, 2, groups) - data.mu
    model = nept_gam.fit('y ~ s(g, bs="re")', data, time="t", groups="g", ar=1)
    X, penalty = np.c_[np.ones(len(data)), levels], np.diag(np.r_[0, np.ones(groups)])

    def profile(coefficient):
        whole = dense.correlation({1: coefficient}, data)
        return optimize.minimize_scalar(
            lambda rho: _restricted(X, data.y.to_numpy(), whole, [penalty], np.exp([rho])),
            bounds=(-5, 5),
            options={"xatol": 0.01},
        ).fun

    estimate, error = model.ar.loc[1]
    low, middle, high = (profile(estimate + side * error / 3) for side in (-1, 0, 1))
    assert error == pytest.approx(error / 3 / np.sqrt(low + high - 2 * middle), rel=0.2)
