"""The neural effect inside whole fits."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nept_gam


def inputs(rows, names, seed=0):
    generator = np.random.default_rng(seed)
    return pd.DataFrame({name: generator.random(rows) for name in names}), generator


def only_network(model):
    return next(effect for label, effect in model.effects.items() if label.startswith("nn"))


@pytest.mark.parametrize(("act", "width"), [("cos", 300), ("relu", 40), ("tanh", 120)])
def test_the_primal_fit_is_kernel_ridge_regression(act, width):
    data, generator = inputs(200, "ab")
    data["y"] = np.sin(6 * data.a * data.b) + 0.2 * generator.standard_normal(200)
    train, new = data[:120], data[120:].clip(0.1, 0.9)
    model = nept_gam.fit(f'y ~ nn(a, b, act="{act}", width={width})', train)
    block, new_block = (only_network(model).basis(rows) for rows in (train, new))
    # The border holds the intercept, which is not penalised.
    ones = np.ones((120, 1))
    system = np.block([[block @ block.T + model.sp.iloc[0] * np.eye(120), ones], [ones.T, 0]])
    *dual, intercept = np.linalg.solve(system, np.append(train.y, 0))
    expected = intercept + new_block @ block.T @ dual
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_scales_are_chosen_in_other_families(family):
    data, generator = inputs(1500, ["a", "b", "unused"])
    eta = 2 * np.sin(12 * data.a) * data.b
    draw = generator.poisson(np.exp(eta)) if family == "poisson" else None
    data["y"] = generator.binomial(1, expit(eta)) if draw is None else draw
    chosen, fixed = (
        nept_gam.fit(f"y ~ nn(a, b, unused, width=96{scale})", data, family=family)
        for scale in ("", ", scale=0.74")
    )
    scales = only_network(chosen).scales
    assert scales["a"] > scales["b"] > scales["unused"]
    assert scales["a"] > 5 * scales["unused"]
    misses = [np.std(model.predict(data, type="link") - eta) for model in (chosen, fixed)]
    assert misses[0] < 0.7 * misses[1]


AWKWARD = {
    "factor": lambda u: pd.cut(u, 4, labels=list("dbca")).astype(str),
    "date": lambda u: pd.Timestamp("2020-01-01") + pd.to_timedelta(900 * u, unit="D"),
    "skewed": lambda u: np.exp(3 * u),
    "very skewed": lambda u: np.exp(14 * u),
    "outlying": lambda u: u.where(u < u.max(), 9999),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_scales_are_chosen_for_awkward_inputs(kind):
    data, generator = inputs(600, ["a", "b", "unused"])
    position = pd.cut(data.a, 4, labels=False) / 3 if kind == "factor" else data.a
    mu = np.sin(5 * position + 3 * data.b)
    data = data.assign(a=AWKWARD[kind](data.a), unused=AWKWARD[kind](data.unused))
    data["y"] = mu + 0.2 * generator.standard_normal(600)
    model = nept_gam.fit("y ~ nn(a, b, unused, width=96)", data)
    scales = only_network(model).scales
    assert scales["unused"] < min(scales["a"], scales["b"]) / 5
    assert np.std(model.fittedvalues - mu) < 0.08


def test_a_spline_stays_the_main_effect_whatever_the_seed():
    data, generator = inputs(500, ["temp", "hour"])
    data["temp"] += 0.4 * np.sin(np.pi * data.hour)
    mu = np.sin(4 * data.temp) + data.temp * np.cos(2 * np.pi * data.hour)
    data["y"] = mu + 0.3 * generator.standard_normal(500)

    models = (nept_gam.fit(f"y ~ s(temp) + nn(temp, hour, seed={seed})", data) for seed in range(5))
    curves = np.array([model.partial_effect("s(temp)").estimate for model in models])
    size = curves.std()
    assert np.sqrt(np.mean(np.ptp(curves, axis=0) ** 2)) < 0.03 * size
    grid = np.linspace(data.temp.min(), data.temp.max(), curves.shape[1])
    assert (
        np.std(curves[0] - np.sin(4 * grid) - grid * np.cos(2 * np.pi * data.hour).mean())
        < 0.15 * size
    )


def test_a_network_that_does_not_help_costs_little():
    data, generator = inputs(1500, "abc")
    mu = np.sin(6 * data.a) + data.b**2
    data["y"] = mu + 0.5 * generator.standard_normal(1500)
    alone, both = (
        nept_gam.fit(f"y ~ s(a) + s(b) + s(c) {network}", data[:500]).predict(data[500:])
        for network in ("", "+ nn(a, b, c, width=128)")
    )
    assert np.std(both - data.y[500:]) < 1.01 * np.std(alone - data.y[500:])


def test_fine_detail_outgrows_the_narrow_network_that_starts_the_search():
    data, generator = inputs(1000, "ab")
    mu = np.sin(22 * data.a) * np.sin(9 * data.b)
    data["y"] = mu + 0.1 * generator.standard_normal(1000)
    model = nept_gam.fit("y ~ nn(a, b)", data)
    scales = only_network(model).scales
    assert scales["a"] > 1.5 * scales["b"]
    assert np.std(model.fittedvalues - mu) < 0.06


def test_scales_do_not_run_to_interpolation_beside_strong_splines():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((700, 6)), columns=list("abcdef"))
    data["mu"] = 10 * np.sin(3 * data).sum(axis=1) + 2 * np.sin(5 * (data.a - data.b))
    data["y"] = data.mu + 0.3 * rng.standard_normal(700)
    splines = " + ".join(f"s({name}, k=10)" for name in "abcdef")
    model = nept_gam.fit(f"y ~ {splines} + nn(a, b, c, d, e, f, width=256)", data[:200])
    scales, new = model.effects["nn(a, b, c, d, e, f)"].scales, data[200:]
    assert min(scales["a"], scales["b"]) > 2 * max(scales[name] for name in "cdef")
    assert np.std(model.predict(new) - new.mu) < 0.4


def test_a_factor_s_scale_stops_where_its_levels_share_nothing():
    rng = np.random.default_rng(0)
    x, level = rng.random(600), rng.integers(0, 2, 600)
    mu = np.where(level, np.sin(25 * x), np.cos(17 * x))
    data = {"x": x, "level": level, "y": mu + 0.1 * rng.standard_normal(600)}
    model = nept_gam.fit("y ~ nn(x, C(level), width=64)", data)
    assert model.effects["nn(x, C(level))"].scales["C(level)"] < 3
    assert np.std(model.fittedvalues - mu) < 0.04


@pytest.mark.parametrize(
    ("main", "label"),
    [
        ("g + s(a, by=g)", "s(a):g"),
        ("s(log(a + 1))", "s(log(a + 1))"),
        ("poly(a, 5)", "poly(a, 5)"),
    ],
)
def test_main_effects_by_level_or_on_a_function_of_an_input_keep_their_share(main, label):
    data, generator = inputs(600, "ab")
    data["g"] = generator.choice(["u", "v"], 600)
    truth = np.sin(2 * np.pi * data.a)
    data["y"] = truth + 2 * data.a * (data.b - 0.5) + 0.2 * generator.standard_normal(600)
    model = nept_gam.fit(f"y ~ {main} + nn(a, b, width=64)", data)
    assert np.std(model.predict(data) - model.predict(data, exclude=label) - truth) < 0.07
    # The network is still a function of its own inputs alone.
    network = model.predict(data, "terms")["nn(a, b)"]
    alone = data[["a", "b"]]
    np.testing.assert_allclose(model.partial_effect("nn(a, b)", alone).estimate, network, atol=1e-8)
    others = ["Intercept", label, *["g"] * main.startswith("g")]
    np.testing.assert_allclose(model.predict(alone, exclude=others), network, atol=1e-8)


@pytest.mark.parametrize("main", ["wav(a)", "s(a, k=60)"])
def test_a_rich_main_effect_does_not_take_on_the_chance_pattern_of_an_interaction(main):
    misses = []
    for seed in range(3):
        data, generator = inputs(600, "ab", seed)
        truth = np.sin(2 * np.pi * data.a)
        whole = truth + 4 * data.a * (data.b - 0.5)
        data["y"] = whole + 0.3 * generator.standard_normal(600)
        model = nept_gam.fit(f"y ~ {main} + nn(a, b, width=64)", data)
        curve = model.predict(data, "terms").iloc[:, 0]
        misses.append([np.std(curve - truth), np.std(model.fittedvalues - whole)])
    # Under what 30 free functions would take of the interaction (SD 0.67), and 50 of the noise.
    assert (np.mean(misses, axis=0) < [0.67 * np.sqrt(30 / 600), 0.3 * np.sqrt(50 / 600)]).all()
