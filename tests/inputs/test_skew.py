"""An outlying or very skewed input must not cost the curve."""

import numpy as np
import pandas as pd
import pytest

from tests.inputs.cases import RESPONSES, assert_usable, fit

EFFECTS = [
    *("s(x)", "s(x, bs='ps')", "s(x, bs='tp')", "wav(x)", "nn(x)", "nn(x, z, width=64)"),
    *("te(x, z)", "te(x, z, bs='ps')", "s(x, z)", "s(x) + ti(x, z)", "te(wav(x), s(z, k=3))"),
]


def sample(kind, family, seed=0):
    """A table, the true linear predictor, and the rows that it is judged on."""
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, 400))
    truth = np.sin(2 * np.pi * x)
    if "outlier" in kind:
        x[0] = 6 if "near" in kind else 9999
    elif kind == "codes":
        x[:12], x[12:15] = -999, 1e9
    else:
        u = rng.normal(0, 2.5, 400)
        x, truth = np.exp(u), np.tanh(u / 2)
    y = RESPONSES[family](rng, truth)
    judged = np.ones(400, bool) if "skew" in kind else (x >= 0) & (x <= 1)
    return pd.DataFrame({"x": x, "z": z, "y": y}), truth, judged


def error(model, truth, judged):
    return np.sqrt(np.mean((model.predict(type="link") - truth)[judged] ** 2))


@pytest.mark.parametrize("terms", EFFECTS)
@pytest.mark.parametrize("kind", ["outlier", "near outlier", "codes", "skew"])
def test_the_curve_is_recovered(terms, kind):
    data, truth, judged = sample(kind, "gaussian")
    # The noise is 0.3. A lost curve is off by 0.3 or more, and one on clean inputs by about 0.05.
    assert error(fit(terms, data), truth, judged) < 0.1


@pytest.mark.parametrize("terms", ["s(x)", "wav(x)", "nn(x, width=32)", "te(x, z)"])
@pytest.mark.parametrize(("kind", "family"), [("outlier", "poisson"), ("skew", "gamma")])
def test_the_curve_is_recovered_through_a_link(terms, kind, family):
    data, truth, judged = sample(kind, family)
    model = fit(terms, data, family)
    assert error(model, truth + (family == "poisson"), judged) < 0.15
    assert_usable(model)


@pytest.mark.parametrize("seed", range(3))
def test_a_plane_in_related_skewed_inputs_stays_a_plane(seed):
    rng = np.random.default_rng(seed)
    a, b, c = np.exp(rng.normal(0, 2.5, 300) + rng.normal(0, 0.1, (3, 300)))
    truth = 3 * a - b - c
    data = pd.DataFrame({"a": a, "b": b, "c": c, "y": rng.normal(truth, 0.3)})
    model = fit("s(a) + s(b) + s(c)", data[:200])
    inside = (data[200:] <= data[:200].max()).all(axis=1) & (data[200:] >= data[:200].min()).all(
        axis=1
    )
    assert np.std(model.predict(data[200:][inside]) - truth[200:][inside]) < 0.15


def test_of_two_skewed_inputs_only_one_may_need_its_warp():
    data, truth, judged = sample("skew", "gaussian")
    data["z"] = np.exp(np.random.default_rng(1).normal(0, 2.5, 400))
    model = fit("s(x) + s(z)", data.assign(y=data.y + data.z))
    assert error(model, truth + data.z, judged) < 0.1
    assert model.edf["s(z)"] < 2.5


def test_a_basis_does_not_grow_until_it_explains_the_noise():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(0, 4, 120))
    model = fit("s(x)", {"x": x, "y": x * rng.lognormal(0, 0.2, 120)})
    assert model.df_resid > 60
