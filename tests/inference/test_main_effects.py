"""Terms beside a network show the whole model's main effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import nept_gam
from tests.benchmarks import main_effects

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")

NETWORK = "width=24, scale=0.7"


def table(rows=160, seed=0):
    """x, t and g all go with z. So few rows are averaged over exactly."""
    rng = np.random.default_rng(seed)
    z, w, own, coin, noise = rng.random((5, rows))
    data = pd.DataFrame({"z": z, "w": w, "x": 0.5 + 0.5 * z + own, "t": 1.0 * (coin < z)})
    data["g"] = np.array(list("abc"))[np.digitize(z + rng.normal(0, 0.3, rows), [0.35, 0.65])]
    data["m"] = rng.integers(1, 5, rows)
    mu = np.sin(4 * data.x) + 2 * z * data.x + data.t * (w - 1) + (data.g == "b") * data.x
    return data.assign(y=mu + 0.1 * data.m * z + 0.5 * (noise - 0.5))


def fit(terms, inputs, data, options="", **arguments):
    return nept_gam.fit(f"y ~ {terms} + nn({inputs}, {NETWORK}{options})", data, **arguments)


def mean_rows(model, data, name, values):
    """For each value of an input, the model matrix averaged over the rows."""
    return np.array([model.predict(data.assign(**{name: v}), "lpmatrix").mean() for v in values])


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_a_coefficient_is_the_average_contrast_of_a_dense_fit_with_links(solver):
    data = table()
    model = fit("t", "t, z, g", data, ", sp=0.01", solver=solver)

    def columns(rows):
        plain = [rows.t, rows.z, *(rows.g == level for level in "abc")]
        return np.column_stack([*plain, model.effects["nn(t, z, g)"].basis(rows)])

    X = columns(data)
    inverse = np.linalg.inv(X.T @ X + np.diag(np.r_[np.zeros(5), np.full(24, 0.01)]))
    contrast = (columns(data.assign(t=1.0)) - columns(data.assign(t=0.0))).mean(axis=0)
    assert_allclose(model.predict(data), X @ inverse @ X.T @ data.y, atol=1e-4)
    assert model.params["t"] == pytest.approx(contrast @ inverse @ X.T @ data.y, abs=1e-4)
    assert model.bse["t"] == pytest.approx(
        (model.scale * contrast @ inverse @ contrast) ** 0.5, 0.02
    )
    assert model.edf.sum() + 2 == pytest.approx(np.trace(inverse @ X.T @ X), 0.02)
    summary = model.summary()
    assert summary.parametric_terms.p_value["t"] == pytest.approx(summary.parametric.p_value["t"])


@pytest.mark.parametrize(
    ("terms", "inputs", "label", "name"),
    [
        ("s(x, k=4)", "x, z", "s(x)", "x"),
        ("wav(x)", "x, z, g", "wav(x)", "x"),
        ("s(log(x))", "x, z", "s(log(x))", "x"),
        ("s(x)", "log(x), z", "s(x)", "x"),
        ("s(x)", "sin(x), cos(x), z", "s(x)", "x"),
        ("s(x) + g", "x, z, by=g", "s(x)", "x"),
        (f"s(x) + nn(x, w, {NETWORK})", "x, z, w", "s(x)", "x"),
        ("g", "g, x, z", "g", "g"),
        ("0 + g", "g, x, z", "g", "g"),
        ('s(g, bs="re")', "g, x", "s(g)", "g"),
        ("C(m)", "m, z", "C(m)", "m"),
        ("t", "x, w, by=t", "t", "t"),
    ],
)
def test_a_term_is_the_partial_dependence_with_its_errors(terms, inputs, label, name):
    data = table()
    model, values = fit(terms, inputs, data), np.unique(data[name])
    values = values[np.unique(np.linspace(0, len(values) - 1, 4).astype(int))]
    others = [each for each in ("Intercept", *model.predict(data, "terms")) if each != label]
    others = others[terms.startswith("0") :]
    own = model.predict({name: values}, "lpmatrix", exclude=others).to_numpy()
    changes = [each[1:] - each[0] for each in (own, mean_rows(model, data, name, values))]
    errors = [np.sqrt(np.diag(each @ model.cov_params().to_numpy() @ each.T)) for each in changes]
    assert_allclose(*errors, rtol=0.03)
    assert (np.abs(np.subtract(*changes) @ model.params) < 0.1 * errors[1]).all()
    curve = model.partial_effect(label, {name: values})
    assert_allclose(curve.estimate, own @ model.params, atol=1e-9)
    assert_allclose(curve.se**2, np.diag(own @ model.cov_params().to_numpy() @ own.T), atol=1e-9)


def test_a_linear_term_takes_the_best_line_and_leaves_the_curvature():
    data = table()
    model = fit("x", "x, z", data)
    grid = np.linspace(data.x.min(), data.x.max(), 80)
    dependence = model.partial_dependence("x", grid={"x": grid}).estimate
    slope = np.polyfit(data.x, np.interp(data.x, grid, dependence), 1)[0]
    assert model.params["x"] == pytest.approx(slope, abs=0.05 * model.bse["x"])
    assert np.std(dependence - slope * grid) > 0.1
    assert nept_gam.fit(f"y ~ x + nn(x, {NETWORK})", data).summary().smooth.p_value.item() < 1e-6


def test_a_surface_takes_the_partial_dependence_on_both_inputs():
    data, points = table(), {"x": [0.8, 1.2, 1.6], "z": [0.2, 0.7, 0.5]}
    model = fit("te(x, z, k=3)", "x, z, w", data)
    whole = model.partial_dependence(["x", "z"], grid=points).estimate
    assert np.ptp(model.partial_effect("te(x, z)", points).estimate - whole) < 2e-3


def test_curves_by_level_take_each_level_s_partial_dependence():
    data, grid = table(), np.array([1.0, 1.2, 1.4])
    model = fit("g + s(x, by=g, k=4)", "x, g, w", data)
    whole = model.partial_dependence(["x", "g"], grid={"x": grid, "g": "b"}).estimate
    assert np.ptp(model.partial_effect("s(x):g[b]", {"x": grid}).estimate - whole) < 2e-3


def test_a_cyclic_term_stays_cyclic():
    model = fit('s(w, bs="cc", period=1)', "w, z, t", table())
    curve = model.partial_effect("s(w)", {"w": [0.3, 1.3, -0.7]}).estimate
    assert np.ptp(curve) < 1e-9


@pytest.mark.parametrize(
    ("terms", "inputs"),
    [
        ("t * x + s(z)", "t, x, z, g"),
        ("poly(x, 2) + g + s(w, by=g)", "x, w, z"),
        ("x + wav(x) + s(w, by=t)", "sqrt(x), w, t"),
        ("s(sqrt(x)) + s(z)", "log(x), z, w, by=g"),
    ],
)
def test_every_view_of_the_terms_agrees_also_once_saved(terms, inputs, tmp_path):
    data = table()
    model = fit(terms, inputs, data)
    model.save(tmp_path / "model.gam")
    loaded, parts = nept_gam.load(tmp_path / "model.gam"), model.predict(data, "terms")
    assert_allclose(parts.sum(axis=1) + model.params["Intercept"], model.fittedvalues, atol=1e-9)
    assert_allclose(loaded.predict(data, "lpmatrix") @ model.params, model.fittedvalues, atol=1e-9)
    assert_allclose(np.sqrt(np.diag(loaded.cov_params())), model.bse.fillna(0), rtol=1e-6)
    for label in parts:
        without = loaded.predict(data, exclude=label)
        assert_allclose(model.fittedvalues - without, parts[label], atol=1e-9)
        assert np.isfinite(loaded.partial_effect(label).se).all()
    shown = parts.T.groupby(parts.columns.str.replace(r"\[\w\]$", "", regex=True)).sum().T
    assert_allclose(loaded.importance().sd[shown.columns], shown.std(ddof=0), rtol=1e-6)
    pd.testing.assert_frame_equal(loaded.summary().smooth, model.summary().smooth)


def test_a_moved_curve_is_centred_and_has_the_right_slope():
    data, grid = table(), np.linspace(0.8, 1.7, 5)
    model = fit("s(x, k=4)", "x, z", data)
    assert_allclose(model.predict(data, "terms").mean(), 0, atol=1e-9)
    above, below = (model.partial_effect("s(x)", {"x": grid + h}).estimate for h in (1e-4, -1e-4))
    slopes = model.partial_effect("s(x)", {"x": grid}, derivative=1, simultaneous=True)
    assert_allclose(slopes.estimate, (above - below) / 2e-4, atol=1e-4)
    assert (slopes.upper - slopes.estimate > 2.1 * slopes.se).all()


def test_a_network_that_is_not_orthogonal_is_left_whole():
    data = table()
    model = fit("t", "t, z", data, ", orthogonal=FALSE")
    basis = model.effects["nn(t, z)"].basis(data)
    assert len(model.params) == 2 + 24
    own = (basis - basis.mean(axis=0)) @ model.params.iloc[2:]
    assert_allclose(model.predict(data, "terms")["nn(t, z)"], own, atol=1e-9)


def test_few_rows_stand_for_many_also_from_files(tmp_path):
    data, grid = table(24_000), [0.7, 1.0, 1.4, 1.8]
    data.to_parquet(tmp_path / "rows.parquet")
    model = fit("s(x, k=4) + t", "x, z, t", tmp_path / "rows.parquet")
    curve = model.partial_effect("s(x)", {"x": grid})
    misses = curve.estimate - [model.predict(data.assign(x=x)).mean() for x in grid]
    assert (np.abs(misses - misses.mean()) < 0.25 * curve.se).all()
    contrast = (model.predict(data.assign(t=1)) - model.predict(data.assign(t=0))).mean()
    assert abs(model.params["t"] - contrast) < 0.25 * model.bse["t"]
    assert (model.summary().smooth.p_value < 1e-15).all()


def test_the_order_and_units_of_the_rows_do_not_matter():
    data = table(1500)
    other = data.sample(frac=1, random_state=0).assign(
        x=lambda d: 1e-9 * d.x, y=lambda d: 1e6 * d.y
    )
    formula = "y ~ s(x) + t + nn(x, z, t, w, width=64, scale=0.08)"
    first, second = (nept_gam.fit(formula, rows).summary() for rows in (data, other))
    assert_allclose(first.parametric.statistic, second.parametric.statistic, rtol=1e-5)
    assert_allclose(first.smooth.statistic, second.smooth.statistic, rtol=1e-5)


def test_repeated_rows_count_in_the_average():
    data = table(60)
    counted = fit("t", "t, z, w", data, freq_weights="m")
    repeated = fit("t", "t, z, w", data.loc[data.index.repeat(data.m)])
    assert counted.params["t"] == pytest.approx(repeated.params["t"], abs=1e-5)


def test_a_gpu_moves_the_same(any_gpu):
    data = table()
    on_gpu, on_cpu = (fit("s(x) + t", "x, t, g, z", data, device=name) for name in ("cuda", "cpu"))
    assert_allclose(on_gpu.predict(data, "terms"), on_cpu.predict(data, "terms"), atol=1e-4)


def test_scarce_links_go_to_the_confounder():
    """Eighty rows afford three links, and z is the last of thirteen inputs."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 12))).add_prefix("n").assign(z=rng.normal(size=80))
    inputs = ", ".join(["t", *data])
    data["t"] = data.z + 0.5 * rng.normal(size=80)
    data["y"] = 3 * data.z - data.t + 0.1 * rng.normal(size=80)
    model = fit("t", inputs, data, ", sp=1e9")
    assert model.edf.item() == pytest.approx(3, abs=0.01)
    assert model.params["t"] == pytest.approx(-1, abs=0.1)


def test_a_level_with_no_events_gets_no_link():
    data = table(400)
    data["y"] = (data.y > data.y.median()) & (data.g != "a")
    model = fit("s(w)", "w, g", data, family="binomial")
    assert model.converged and model.predict(data, "link").min() > -10


def test_a_stiff_curve_s_misfit_is_no_interaction_but_a_real_one_is():
    case, rng = main_effects.ADDITIVE[1], np.random.default_rng(0)
    draws = [main_effects.draw(case, seed)[:300] for seed in range(12)]
    p_values = [fit(case.terms, case.inputs, d).summary().smooth.p_value.iloc[-1] for d in draws]
    assert np.sum(np.array(p_values) < 0.05) <= 2 and np.median(p_values) > 0.2
    real = draws[0].assign(y=lambda d: d.y + 0.1 * d.x * d.z + 0.01 * rng.normal(size=300))
    assert fit(case.terms, case.inputs, real).summary().smooth.p_value.iloc[-1] < 1e-3


def test_the_network_s_test_allows_for_correlated_errors():
    p_values = []
    for seed in range(10):
        slow = signal.lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=(3, 300)))
        data = {"x": slow[0], "z": slow[1], "y": np.sin(slow[0]) + slow[2], "i": np.arange(300)}
        model = fit("s(x, k=5) + s(z, k=5)", "x, z", data, time="i", ar=1)
        p_values.append(model.summary().smooth.p_value.iloc[-1])
    assert np.sum(np.array(p_values) < 0.05) <= 2 and np.median(p_values) > 0.2


def test_a_curve_is_tested_with_what_it_took():
    """Its own columns are held to a flat line, so all of the bowl comes from the network."""
    data = table().assign(y=lambda d: 4 * (d.w - 0.5) ** 2 + 0.1 * np.sin(999 * d.z))
    tests = fit("s(w, sp=1e9)", "w, z", data).summary().smooth
    assert tests.edf["s(w)"] < 1.01 and tests.p_value["s(w)"] < 1e-10


def test_terms_add_up_where_a_linked_input_leaves_its_range():
    model = fit("s(x, k=6)", "x, z", table())
    new = pd.DataFrame({"x": 1.2, "z": [-3, -0.5, 0.5, 1.5, 4]})
    whole = model.predict(new)
    assert_allclose(model.predict(new, "terms").sum(axis=1) + model.params.iloc[0], whole, 0, 1e-5)
    assert_allclose(model.predict(new, "lpmatrix") @ model.params, whole, 0, 1e-5)
