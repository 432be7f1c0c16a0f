"""Whole fits on the GPU, or its stand-in, against the same fits on the CPU."""

import sys
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import nept_gam
from nept_gam import families
from nept_gam.backends import choose_backend
from nept_gam.effects.network import Network
from nept_gam.model.fitted import Fitted
from tests.benchmarks.workloads import mixed, splines
from tests.fitting.groups import grouped
from tests.missing.tables import with_gaps

pytestmark = pytest.mark.usefixtures("any_gpu")

FAMILIES = [
    *("gaussian", "student_t", "binomial", "quasibinomial", "beta", "poisson", "quasipoisson"),
    *("negative_binomial", "tweedie", "gamma", "inverse_gaussian"),
]
LINKS = [
    *(("binomial", families.Binomial(link=link)) for link in ("probit", "cloglog", "cauchit")),
    *(("gamma", families.Gamma(link=link)) for link in ("inverse", "identity", "sqrt")),
    ("inverse_gaussian", families.InverseGaussian(link="inverse_squared")),
    ("gamma", families.Gaussian(link="log")),
    ("gaussian", families.Quantile(0.8)),
]
TERMS = [
    "x1 * g + poly(x2, 2) + g:h + x3:x4",
    "s(x1) + s(x2, bs='ps') + s(skewed)",
    "s(x1, bs='cc', period=1) + fourier(x2, period=1)",
    "s(x1, bs='cp', period=1) + s(x2, bs='ad', k=15, m=3) + s(x3, bs='bs', m=c(2, 2, 1))",
    "s(x1, bs='cs') + s(x2, by=g, pc=0.5) + s(x3, bs='bs', m=c(5, 2), by=x4, pc=0.5)",
    "s(x1, bs='tp') + s(x3, x4, k=12) + s(coarse, x2_coarse, k=8)",
    "s(x1, m=c(1, 0)) + s(x2, bs='ts') + s(x3, x4, bs='ds', m=c(1, 0.5), k=12)",
    "s(x1, bs='gp', m=1) + s(x2, bs='gp', m=c(-2, 0.3, 1.5)) + s(x3, x4, bs='gp', m=5, k=12)",
    "s(x1, x2, bs='sos', k=10) + s(x3, x4, bs='sos', m=2, k=10)",
    "s(x1, g, bs='fs', m=1, k=5) + s(g, x2, bs='sz', k=6)",
    "te(x3, x4, x1, d=c(2, 1), k=c(8, 3)) + t2(x2, g, bs=c('cr', 're'), k=5, full=TRUE)",
    "te(x3, x4) + te(s(x1, k=4), fourier(x2, period=1, k=2))",
    "s(x3, k=5) + s(x4, k=5) + ti(x3, x4)",
    "s(g, bs='re') + s(x1, h, bs='re') + s(x2, g, bs='fs', k=5)",
    "x1 + (x1 + h | g) + (1 | g:h)",
    "g + s(x1, by=g) + s(x2, by=x3)",
    "s(x1, k=300, sp=1) + wav(x2)",
    "s(x1) + nn(x3, x4, width=32)",
    "s(x1) + gp(x3, x4, g, k=32) + gp(x2, h, k=8, nu=2.5, scale=1)",
    "nn(x1, x2, x3, x4, g, width=32, layers=1)",
    "nn(x1, g, width=16, act='relu', scale=1) + nn(x2, width=16, act='tanh', scale=1, by=h)",
]


def with_extras(data):
    rng, n = np.random.default_rng(1), len(data)
    return data.assign(
        g=rng.choice(list("abc"), n),
        h=rng.choice(list("uv"), n),
        w=rng.integers(1, 4, n),
        shift=0.1 * rng.random(n),
        skewed=np.exp(3 * rng.standard_normal(n)),
        coarse=data.x1.round(1),
        x2_coarse=data.x2.round(1),
    )


@cache
def table(n):
    return with_extras(mixed(n))


def compare(formula, data, within=1e-4, **options):
    """Fit on both devices, and predict on each. `within` is in standard errors."""
    models, frames = {}, {}
    for device in ("cpu", "cuda"):
        models[device] = model = nept_gam.fit(formula, data, device=device, **options)
        assert model.fit_info["device"] == device
        with pytest.MonkeyPatch.context() as patch:
            # So few rows would be predicted on the CPU.
            patch.setattr(Fitted, "backend", lambda _, n, d=device: choose_backend(d, n))
            found = model.get_prediction(data[:200])
            frames[device] = np.array([model.predict(data[:200]), found.predicted_mean])
            frames[device, "se"] = found.se_mean.to_numpy()
    cpu, gpu = models.values()
    assert (np.abs(frames["cuda"] - frames["cpu"]) / frames["cpu", "se"]).max() < within
    assert_allclose(frames["cuda", "se"], frames["cpu", "se"], rtol=within)
    assert_allclose(gpu.edf, cpu.edf, atol=10 * within)
    assert_allclose([gpu.scale, gpu.deviance], [cpu.scale, cpu.deviance], rtol=within)
    return gpu


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("weights", [None, "w"])
def test_every_family(family, weights):
    data = with_extras(splines(400, family=family))
    formula = "y ~ s(x1, k=5) + s(x3, k=8)" + " + offset(shift)" * bool(weights)
    compare(formula, data, family=family, weights=weights)


@pytest.mark.parametrize(("response", "family"), LINKS)
def test_other_links(response, family):
    compare("y ~ s(x3, k=8)", splines(400, family=response), family=family)


@pytest.mark.parametrize("terms", TERMS)
def test_every_effect(terms):
    compare(f"y ~ {terms}", table(600), weights="w")


def test_missing_inputs():
    data = with_gaps(table(600), ["x1", "x3", "g"])
    terms = "g * x3 + s(x1, by=g, k=5) + wav(x3) + nn(x1, x3, g, width=16, scale=1)"
    compare(f"y ~ {terms}", data, missing="model")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "options", [{"solver": "cg"}, {"method": "ml"}, {"method": "gcv"}, {"select": True}], ids=str
)
def test_solvers_and_methods(family, options):
    compare("y ~ s(x1, k=5) + s(x3, k=8)", splines(400, family=family), family=family, **options)


WIDE_TERMS = [
    ("s(a, bs='re') + s(x2, a, bs='re')", "poisson"),
    ("s(x2, a, bs='fs', k=4)", "gaussian"),
    ("s(a, bs='re') + s(b, bs='re')", "binomial"),
    ("nn(x2, x3, width=80, layers=1, scale=1)", "gaussian"),
]


@pytest.mark.usefixtures("wide_from_30_columns")
@pytest.mark.parametrize(("terms", "family"), WIDE_TERMS)
def test_wide_terms(terms, family):
    data = grouped(400, 40, family).rename(columns={"x": "x1", "z": "x2", "u": "x3"})
    model = compare(f"y ~ s(x1, k=5) + {terms}", data, family=family, solver="cg")
    assert not model._fitted.posterior.unscaled.holds(slice(None))


def test_scale_formula():
    compare("y ~ s(x3, k=8)", splines(400), scale_formula="~ s(x1, k=5)")


def test_ml_with_nothing_penalised():
    compare("y ~ x1 + g", table(600), method="ml")


def network_of(model):
    blocks = model._fitted.design.blocks
    return next(block.source for block in blocks if isinstance(block.source, Network))


def test_float32_network():
    # Devices round float32 differently, so only the promise for shortcuts holds.
    model = compare("y ~ nn(x1, x3, x4, width=24, scale=1)", table(5000), within=0.01)
    assert network_of(model).evaluation == "float32"


def test_tabulated_network_and_evidence_merged_in_cells():
    formula = "y ~ h + s(x1, by=h) + wav(x2) + nn(x3, x4, width=64, layers=2)"
    model = compare(formula, table(21_000), within=0.01)
    assert network_of(model).table is not None


def test_a_users_effect_on_the_host():
    class Sines(nept_gam.Effect):
        penalties = (np.ones(3),)

        @classmethod
        def learn(cls, inputs):
            return cls()

        def basis(self, columns):
            return np.sin(np.outer(columns[0], [2, 4, 6]))

    backend, x = choose_backend("cuda", 1), np.linspace(0, 1, 5)
    rows = Sines().rows([backend.to_device(x)], backend)
    assert_allclose(backend.to_host(rows.values), Sines().basis([x]))


def test_partial_dependence(monkeypatch):
    model = nept_gam.fit(
        "y ~ s(x1, k=5) + x3 * g", with_extras(splines(200, 0, "poisson")), family="poisson"
    )
    on_cpu = model.partial_dependence("g")
    monkeypatch.setattr(Fitted, "backend", lambda _, n: choose_backend("cuda", n))
    assert_frame_equal(model.partial_dependence("g"), on_cpu, rtol=1e-9)


def test_many_rows_predict_alike_with_and_without_the_gpu(monkeypatch):
    model = nept_gam.fit("y ~ s(x1, k=8) + s(g, bs='re')", table(600), device="cuda")
    new = table(600).sample(100_001, replace=True, random_state=0)
    new.iloc[0, new.columns.get_loc("g")] = "unseen"
    assert model._fitted.backend(len(new)).name == "cuda"
    on_gpu = model.predict(new)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert model._fitted.backend(len(new)).name == "cpu"
    assert_allclose(model.predict(new), on_gpu, atol=1e-12)


@pytest.mark.usefixtures("wide_from_30_columns")
@pytest.mark.parametrize("scale", [None, "~ s(x2, k=5)"])
@pytest.mark.parametrize("groups", ["series", "other"])
def test_autoregression_beside_wide_terms(scale, groups):
    rows = np.arange(800)
    data = table(800).assign(t=rows % 20, series=rows // 20, other=rows % 37)
    data["y"] += np.sin(data.series) + np.cos(data.other)
    options = {"time": "t", "groups": "series", "ar": 1, "solver": "cg", "scale_formula": scale}
    compare(f"y ~ s(x1, k=6) + s({groups}, bs='re')", data, 0.01, **options)


@pytest.mark.parametrize("terms", ["(z | a)", "(z | c/a)"])
def test_wide_correlated_effects(terms):
    compare(f"y ~ z + {terms}", grouped(1200, 300), within=0.01)
