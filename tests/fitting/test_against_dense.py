"""Every kind of block, family, solver and shortcut, against the plain dense fit."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.genmod import families as glm

import nept_gam
from tests.benchmarks.workloads import MIXED, mixed
from tests.dense import assert_no_shortcut_shows, dense_fit


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((rows, 4)), columns=["x", "z", "u", "v"])
    data["f"] = rng.choice(list("abc"), rows)
    data["g"] = rng.integers(0, 12, rows).astype(str).astype(object) + "g"
    data["w"] = rng.uniform(0.5, 3, rows)
    data["mu"] = np.sin(6 * data.x) * (0.5 + data.z) + (data.z > 0.6) + 0.5 * (data.f == "b")
    data["mu"] += 0.4 * np.sin(data.g.str[:-1].astype(int))
    return data.assign(y=data.mu + 0.3 * rng.standard_normal(rows))


TERMS = {
    "s(x)": (),
    's(x, bs="ps", k=15) + z + f': ("z", "f"),
    's(x, bs="tp", k=12) + s(z, bs="cc", period=1, k=8)': (),
    "fourier(x, period=1, k=4) + wav(z, levels=5)": (),
    "s(x, z, k=25)": (),
    "te(x, z, k=c(6, 5))": (),
    "te(s(z, k=5), fourier(x, period=1, k=2))": (),
    "f + s(x, by=f, k=8)": ("f",),
    "s(x, by=z, k=8) + wav(z, levels=5)": (),
    's(x, k=8) + s(g, bs="re") + s(z, g, bs="re")': (),
    's(x, g, bs="fs", k=5)': (),
    'nn(x, z, layers=2, width=64, act="cos", scale=1)': (),
    'nn(x, z, f, layers=1, width=48, act="relu", scale=1) + s(u, k=6)': (),
    'f + nn(x, z, by=f, width=32, act="tanh", scale=2)': ("f",),
    "s(x, k=8) + nn(x, z, width=48, scale=1, orthogonal=FALSE)": (),
}


@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize("terms", TERMS)
def test_every_kind_of_block(terms, solver):
    data = table(400)
    model = nept_gam.fit(f"y ~ {terms} + offset(v)", data, weights="w", solver=solver)
    dense = dense_fit(model, data, TERMS[terms], data.w, data.v.to_numpy())
    assert model.converged and model.fit_info["solver"] == solver
    assert_no_shortcut_shows(model, data, dense)
    assert model.df_resid == pytest.approx(400 - dense.edf, abs=0.01)
    assert model.scale == pytest.approx(data.w @ (data.y - dense.eta) ** 2 / model.df_resid, 1e-4)


def test_every_kind_of_block_through_the_compiled_kernels():
    data = table(41_000)
    terms = 'f + s(x, by=f, k=8) + te(z, u, k=4) + wav(v, levels=4) + s(g, bs="re")'
    model = nept_gam.fit(f"y ~ {terms}", data, weights="w")
    assert_no_shortcut_shows(model, data, dense_fit(model, data, ("f",), data.w))


FAMILIES = {
    "poisson": (glm.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
    "probit": (glm.Binomial(glm.links.Probit()), lambda rng, eta: 1.0 * (rng.normal(eta) > 0.7)),
    "gamma": (glm.Gamma(glm.links.Log()), lambda rng, eta: rng.gamma(3, np.exp(eta))),
    "negative binomial": (
        glm.NegativeBinomial(alpha=0.5),
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta))),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_other_families(name):
    (family, draw), data = FAMILIES[name], table(500)
    data["y"] = draw(np.random.default_rng(1), data.mu)
    formula = 'y ~ f + wav(z, levels=4) + nn(x, u, width=48, scale=1) + s(g, bs="re") + offset(v)'
    model = nept_gam.fit(formula, data, family=family)
    dense = dense_fit(model, data, ("f",), offset=data.v.to_numpy(), family=family)
    assert_no_shortcut_shows(model, data, dense)


@pytest.mark.parametrize("sp", [1e-9, 1e-3, 1e12])
def test_extreme_lambda_on_a_rank_deficient_block(sp):
    data = table(500)
    model = nept_gam.fit(f"y ~ s(u, k=20, sp={sp}) + nn(x, z, width=256, scale=0.4, sp={sp})", data)
    assert np.linalg.matrix_rank(model.effects["nn(x, z)"].basis(data), rtol=1e-8) < 256
    assert_no_shortcut_shows(model, data, dense_fit(model, data))


AWKWARD = {
    "plain": lambda data: data,
    "skewed": lambda data: data.assign(x3=np.exp(9 * data.x3), x1=data.x1**6),
    "outliers": lambda data: data.assign(x4=data.x4.where(data.index != 7, 9999)),
    "noise-free": lambda data: data.assign(y=np.sin(3 * data.x3 * data.x4) + data.x1**2),
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(("rows", "shortcut"), [(5000, "float32"), (20_000, "table")])
def test_a_network_s_shortcuts_do_not_show(rows, shortcut, kind):
    data = AWKWARD[kind](mixed(rows))
    model = nept_gam.fit("y ~ s(x1, k=10) + nn(x3, x4, width=96, scale=1)", data)
    assert kind == "noise-free" or model.effects["nn(x3, x4)"].evaluation == shortcut
    assert_no_shortcut_shows(model, data, dense_fit(model, data))


def test_the_mixed_formula_at_its_defaults():
    data = mixed(20_100)
    model = nept_gam.fit(MIXED, data)
    assert_no_shortcut_shows(model, data, dense_fit(model, data))
    assert np.sqrt(np.mean((model.fittedvalues - data.mu) ** 2)) < 0.06
