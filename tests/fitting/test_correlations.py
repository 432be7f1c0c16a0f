"""Correlated random effects, against dense algebra, differences and invariances."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from statsmodels.tools.numdiff import approx_hess

import nept_gam
from nept_gam.design import width
from nept_gam.design.gram import Gram
from nept_gam.design.turning import Bundle
from nept_gam.fitting import pirls, smoother
from nept_gam.fitting.criteria import Criterion
from nept_gam.fitting.shears import JointSlopes, Shears, turned
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.solvers.system import Solver

ROOT = np.array([[1.0, 0.4], [0, 0.5]])


def slopes(groups, each=8, root=ROOT, seed=0):
    """`g` lies within `s` and is crossed with `h`."""
    rng, count = np.random.default_rng(seed), groups * each
    g, h, x = np.arange(count) // each, rng.integers(groups, size=count), rng.normal(1, 1, count)
    effects = rng.standard_normal((groups, len(root))) @ root
    eta = x / 2 + effects[g, 0] + effects[g, 1] * x
    columns = {"x": x, "g": g, "h": h, "s": g // 3, "t": np.arange(count) % each, "eta": eta}
    return pd.DataFrame(columns | {"y": eta + rng.standard_normal(count)})


def figures(model):
    table = model.variance_components()
    return table.sd.fillna(table.correlation).to_numpy()


def dense_reml(data, point):
    """At the log sds, Fisher's z, the log sd of the noise, and its AR(1) coefficient if any."""
    (a, b, noise), r = np.exp(point[[0, 1, 3]]), np.tanh(point[2])
    X, same = np.c_[np.ones(len(data)), data.x], np.equal.outer(*[data.g.to_numpy()] * 2)
    lags = abs(np.subtract.outer(*[data.t.to_numpy()] * 2))
    errors = noise**2 * (point[4] if len(point) > 4 else 0.0) ** lags
    V = same * (X @ np.array([[a * a, r * a * b], [r * a * b, b * b]]) @ X.T + errors)
    W, y = np.linalg.inv(V), data.y.to_numpy()
    residuals = y - X @ np.linalg.solve(X.T @ W @ X, X.T @ W @ y)
    logs = np.linalg.slogdet(V)[1] + np.linalg.slogdet(X.T @ W @ X)[1]
    return (logs + residuals @ W @ residuals) / 2


@pytest.mark.parametrize("scale_known", [False, True])
@pytest.mark.parametrize("method", ["reml", "ml", "gcv"])
def test_slopes_match_differences(method, scale_known):
    rng = np.random.default_rng(0)
    X, y, centre, tilt = (rng.standard_normal(shape) for shape in [(60, 14), 60, 14, 14])
    gram, residuals = Gram.dense(X.T @ X), y - X @ centre
    working = WorkingModel(centre, gram, X.T @ residuals, residuals @ residuals, 60)
    penalty = Penalty(np.c_[np.zeros((3, 2)), np.tile(np.eye(3), 4)], np.full(3, np.nan))
    rows, system = None if scale_known else 58, Solver().system(gram)
    base = Criterion(method, working, penalty, system, 60, rows, 0, tilt, gamma=1.3)
    point = base.at(rho := np.array([3.0, 1.0, 5.0]))
    found = JointSlopes(shears := Shears.at([Bundle(slice(2, 14), 3, 2)], point), point)

    def value(change):
        return turned(base, shears.turn(change[3:])).at(rho + change[:3]).value

    gradient = [(value(step) - value(-step)) / 2e-5 for step in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(found.gradient, gradient, 1e-5, 1e-6)


def test_intervals_have_the_curvature_of_a_dense_likelihood():
    data = slopes(20)
    table = nept_gam.fit("y ~ x + (x | g)", data).variance_components()
    point = np.r_[np.log(table.sd.iloc[:2]), np.arctanh(table.correlation.iloc[2]), 0]
    point[3] = np.log(table.sd.iloc[3])
    hessian = approx_hess(point, lambda at: dense_reml(data, at), 1e-3)
    ends = point + np.outer([-1.96, 1.96], np.diag(np.linalg.inv(hessian)) ** 0.5)
    ends = np.where([0, 0, 1, 0], np.tanh(ends), np.exp(ends))
    np.testing.assert_allclose(table[["lower", "upper"]], ends.T, rtol=3e-3)


def test_beside_autoregressive_errors():
    data = slopes(12, each=12)
    noise = (data.y - data.eta).groupby(data.g).transform(lambda e: e.ewm(alpha=0.5).mean())
    data = data.assign(y=data.eta + noise)
    model = nept_gam.fit("y ~ x + (x | g)", data, time="t", groups="g", ar=1)
    best = optimize.minimize(
        lambda at: dense_reml(data, at), np.zeros(5), bounds=[(-3, 3)] * 4 + [(-0.9, 0.9)]
    ).x
    expected = np.where([0, 0, 1, 0], np.tanh(best[:4]), np.exp(best[:4]))
    np.testing.assert_allclose(figures(model), expected, rtol=0.01)
    assert model.converged and model.ar.estimate.iloc[0] == pytest.approx(best[4], abs=0.005)


def test_a_new_group_has_the_whole_covariance():
    model = nept_gam.fit("y ~ x + (x | g)", slopes(20))
    new = pd.DataFrame({"x": [-1.0, 0.5, 2.0], "g": -5})
    a, b, ab = model.variance_components().variance.iloc[:3]
    fixed = model.get_prediction(new, exclude="(x | g)")
    expected = fixed.se_mean**2 + a + 2 * ab * new.x + b * new.x**2
    np.testing.assert_allclose(model.get_prediction(new).se_mean ** 2, expected, rtol=1e-4)
    np.testing.assert_allclose(model.predict(new), fixed.predicted_mean)
    draws = model.simulate(new, nsim=20_000, seed=0)
    np.testing.assert_allclose(draws.var(axis=1), expected + model.scale, rtol=0.04)


def test_each_groups_effects_make_up_its_line():
    data = slopes(120)
    model = nept_gam.fit("y ~ x + (x | g)", data)
    effects = model.random_effects("(x | g)")
    own = effects.estimate.unstack().loc[data.g].to_numpy()
    lines = model.predict(type="terms")["(x | g)"]
    np.testing.assert_allclose(own[:, 0] + own[:, 1] * data.x, lines, atol=1e-10)
    at_zero = model.partial_effect("(x | g)", pd.DataFrame({"x": 0.0, "g": [3, 7]}))
    np.testing.assert_allclose(effects.se.loc[[3, 7], "Intercept"], at_zero.se)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-1e5, 1e5), st.integers(0, 99))
def test_units_and_origin_play_no_part(power, origin, seed):
    data = slopes(12, seed=seed)
    plain = nept_gam.fit("y ~ x + (x | g)", data)
    other = nept_gam.fit("y ~ x + (x | g)", data.assign(x=10**power * (data.x + origin)))
    np.testing.assert_allclose(other.predict(), plain.predict(), atol=1e-6)
    assert other.aic == pytest.approx(plain.aic, abs=1e-3)


@pytest.mark.parametrize("root", [[[1, -1]], [[0, 1]], [[0, 0]], [[300, 300]], [[0.1, -0.1]]])
@pytest.mark.parametrize("seed", range(2))
def test_singular_fits_reach_the_least_criterion(root, seed):
    data = slopes(8, each=6, root=np.array(root), seed=seed)
    model = nept_gam.fit("y ~ x + (x | g)", data)
    table = model.variance_components()
    assert model.converged and np.isfinite(table[["variance", "lower", "upper"]]).all(axis=None)
    ours = np.r_[np.log(table.sd.iloc[:2]), np.arctanh(table.correlation.iloc[2]), 0]
    ours[3] = np.log(table.sd.iloc[3])
    for z in (-1, 1):
        start = np.r_[np.maximum(ours[:2], -2), z, 0]
        best = optimize.minimize(
            lambda at: dense_reml(data, at), start, bounds=[(-7, 7)] * 3 + [(-1, 1)]
        )
        assert dense_reml(data, ours) < best.fun + 1e-3


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(x | g)", {"method": "ml"}),
        ("(x | s/g)", {}),
        ("(x | g) + (0 + t | g)", {}),
        ("(x | g)", {"family": "binomial"}),
        ("(x | g)", {"time": "t", "groups": "g", "ar": 1}),
    ],
)
def test_wide_terms_give_the_dense_fit(terms, options, monkeypatch):
    # The two start from different λ, so each must go all the way.
    monkeypatch.setattr(pirls, "_COUPLED_DISTANCE", 1e-7)
    monkeypatch.setattr(smoother, "_EXACT_GAIN", 1e-7)
    data = slopes(60)
    data = data.assign(y=data.y > 0.5) if "family" in options else data
    dense = nept_gam.fit(f"y ~ x + {terms}", data, **options)
    monkeypatch.setattr(width, "_LEAST_ELIMINATED", 10)
    wide = nept_gam.fit(f"y ~ x + {terms}", data, **options)
    assert all(map(wide._fitted.design.is_wide, wide._fitted.design.smooths))
    np.testing.assert_allclose(figures(wide), figures(dense), atol=2e-3)
    ours, theirs = (m.get_prediction(type="link") for m in (wide, dense))
    np.testing.assert_allclose(ours.predicted_mean, theirs.predicted_mean, atol=2e-3)
    np.testing.assert_allclose(ours.se_mean, theirs.se_mean, rtol=2e-3)


def test_crossed_terms_by_conjugate_gradients():
    """The second has a correlation of 1."""
    data = slopes(300)
    effects = np.random.default_rng(1).standard_normal((300, 1)) * [0.6, 0.3]
    data = data.assign(y=data.y + effects[data.h, 0] + effects[data.h, 1] * data.x)
    exact, probed = (
        nept_gam.fit("y ~ x + (x | g) + (x | h)", data, solver=name) for name in ("direct", "cg")
    )
    assert probed.converged and probed.fit_info["stochastic"]
    np.testing.assert_allclose(figures(probed), figures(exact), atol=0.02)
    ours, theirs = (m.variance_components()[["lower", "upper"]] for m in (probed, exact))
    np.testing.assert_allclose(ours.drop(ours.index[5]), theirs.drop(ours.index[5]), atol=0.03)


def test_a_binary_fit_has_the_least_laplace_criterion(monkeypatch):
    monkeypatch.setattr(pirls, "_COUPLED_DISTANCE", 1e-9)  # which the criterion is known to
    data = slopes(80, each=10, root=1.5 * ROOT)
    data = data.assign(y=data.eta + np.random.default_rng(0).logistic(size=800) > 0.5)
    model = nept_gam.fit("y ~ x + (x | g)", data, family="binomial")
    table = model.variance_components()
    slope = table.variance.iloc[2] / table.variance.iloc[1]

    def profile(origin):
        """Intercepts at x = -origin are independent of the slopes."""
        moved = data.assign(x=data.x + origin)
        return nept_gam.fit("y ~ x + (x || g)", moved, family="binomial").statistics.criterion

    best, (low, high) = profile(slope), [profile(slope + side) for side in (-0.1, 0.1)]
    assert best == pytest.approx(model.statistics.criterion, abs=1e-3) and best < min(low, high)


def test_gcv_finds_its_own_minimum():
    data = slopes(15)
    model = nept_gam.fit("y ~ x + (x | g)", data, method="gcv")
    table = model.variance_components().variance

    def apart(origin):
        moved = data.assign(x=data.x + origin)
        return nept_gam.fit("y ~ x + (x || g)", moved, method="gcv").statistics.criterion

    best = table.iloc[2] / table.iloc[1]
    assert apart(best) == pytest.approx(model.statistics.criterion, rel=1e-6)
    assert apart(best) < min(apart(best - 0.3), apart(best + 0.3))


def test_every_way_to_use_the_model(tmp_path):
    data = slopes(30).assign(f=np.resize([*"aab"], 240))
    formula = "y ~ s(t) + x + (x + f | g) + (poly(t, 2) | s)"
    model = nept_gam.fit(formula, data.assign(x=data.x.mask(data.h == 3)), missing="model")
    summary = model.summary().as_text()
    assert "(x + f | g)[Intercept, f[T.b]]" in summary and "(poly(t, 2) | s)[Intercept]" in summary
    model.save(tmp_path / "m.gam")
    loaded = nept_gam.load(tmp_path / "m.gam")
    assert loaded.summary().as_text() == summary
    pd.testing.assert_series_equal(loaded.predict(data), model.predict(data))
    model.check()
    model.report(tmp_path / "m.html")
    assert "(x + f | g): x × g" in (tmp_path / "m.html").read_text()


def test_rows_in_files_give_the_same_fit(tmp_path):
    data = slopes(120).sample(frac=1, random_state=0).assign(y=lambda d: np.round(np.exp(d.y / 3)))
    for j in range(2):
        data.iloc[j::2].to_parquet(tmp_path / f"{j}.parquet")
    ours, theirs = (
        nept_gam.fit("y ~ x + (x | s:g)", rows, family="poisson") for rows in (tmp_path, data)
    )
    np.testing.assert_allclose(ours.predict(data), theirs.predict(), rtol=1e-6)


def test_beside_a_model_for_the_scale():
    """Given the fitted scale as weights, a plain fit finds the same covariance."""
    data = slopes(40, each=12)
    data = data.assign(y=data.eta + (data.y - data.eta) * np.exp(data.x - 1))
    both = nept_gam.fit("y ~ x + (x | g)", data, scale_formula="~ x + (t | g)")
    weights = np.exp(-2 * both.scale_model.predict(type="link"))
    plain = nept_gam.fit("y ~ x + (x | g)", data, weights=weights)
    assert both.converged and plain.scale == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(figures(both), figures(plain)[:3], atol=0.005)


def test_a_group_for_each_row_is_pointed_out():
    data = {"y": np.random.default_rng(0).standard_normal(50), "row": np.arange(50)}
    with pytest.warns(nept_gam.NeptGamWarning, match="Every group of .* has one row"):
        nept_gam.fit("y ~ (1 | row)", data)
