"""Each radial basis, factor smooth and tensor through the interfaces of a model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.output.term_views import views
from nept_gam.output.views import Options

pytestmark = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")

RNG = np.random.default_rng(0)
X, Z, T, NOISE = RNG.random((4, 240))
G, H = RNG.choice([*"abc"], 240), RNG.choice([*"pq"], 240)
Y = np.sin(5 * X + T) * np.cos(2 * Z) + (G == "a") * np.sin(7 * X) + NOISE
DATA = pd.DataFrame({"x": X, "z": Z, "t": T, "g": G, "h": H, "y": Y, "n": RNG.integers(1, 3, 240)})
TERMS = [
    "s(x, m=c(1, 0))",
    's(x, z, bs="ts", k=10)',
    's(x, z, bs="ds", m=c(1, 0.5), k=10)',
    's(x, bs="gp", m=c(-3, 0.2))',
    's(x, z, bs="sos", k=10)',
    's(x, z, g, bs="fs", k=6)',
    's(g, x, bs="sz", k=6)',
    "te(x, z, t, d=c(2, 1), k=c(6, 3))",
    't2(x, g, bs=c("tp", "re"), full=TRUE)',
]


@pytest.mark.parametrize("term", TERMS)
def test_files_and_missing_inputs_give_the_same_model(term, tmp_path):
    data = DATA.assign(x=DATA.x.mask(np.arange(len(X)) % 9 == 0))
    data.to_parquet(tmp_path / "rows.parquet")
    model, streamed = (
        nept_gam.fit(f"y ~ {term}", each, missing="model", select=True, weights="n")
        for each in (data, tmp_path / "rows.parquet")
    )
    assert_allclose(streamed.predict(data), model.predict(), atol=1e-4)
    model.save(tmp_path / "model.gam")
    new, loaded = data.assign(z=1.5 * Z), nept_gam.load(tmp_path / "model.gam")
    frames = [each.get_prediction(new).summary_frame() for each in (model, loaded)]
    pd.testing.assert_frame_equal(*frames)
    assert np.isfinite(frames[0]["mean_se"]).all() and model.summary().smooth.p_value.max() < 0.01


@pytest.mark.parametrize("term", TERMS)
def test_a_number_as_by_multiplies_the_effect(term):
    model = nept_gam.fit(f"y ~ {term[:-1]}, by=n)", DATA)
    once, twice = (model.predict(DATA.assign(n=n)) - model.params["Intercept"] for n in (1, 2))
    assert once.std() > 0.1
    assert_allclose(twice, 2 * once, atol=1e-9)


@pytest.mark.parametrize(
    "term", ["s(x, m=1)", 's(x, bs="ts")', 's(x, bs="gp")', 's(g, x, bs="sz")', "t2(x, z)"]
)
def test_an_extreme_input_does_not_waste_the_basis(term):
    truth = np.sin(8 * X) * (1 if "sz" not in term else (G == "a") * 1.0 - (G == "b"))
    model = nept_gam.fit(f"y ~ {term}", DATA.assign(x=np.exp(24 * X), y=truth + 0.3 * NOISE))
    assert np.std(model.predict() - truth) < 0.12


def test_a_plane_is_drawn_at_three_values_on_one_scale():
    model = nept_gam.fit("y ~ te(t, x, z, d=c(1, 2), k=c(3, 8))", DATA)
    *maps, curve = views(model, None, Options(residuals=True))
    assert [(v.kind, [*v.keys]) for v in maps] == [("surface", ["x", "z"])] * 3
    assert curve.keys == ["t"] and len({tuple(view.span) for view in maps}) == 1
    for view, share in zip(maps, (0.1, 0.5, 0.9), strict=True):
        (held,), table = view.table.t.unique(), view.table
        assert held == pytest.approx(np.quantile(T, share), abs=0.03) and "at t = " in view.title
        expected = model.partial_effect("te(t, x, z)", table[["t", "x", "z"]]).estimate
        assert_allclose(table.estimate, expected, atol=1e-9)
        assert 20 < len(view.layers[0].residuals[1]) < 80


@pytest.mark.parametrize(
    ("term", "keys", "ends"),
    [
        ('s(x, z, bs="sos", k=8)', ["z", "x"], ["s(x, z)"]),
        ('s(x, z, g, bs="fs", k=6)', ["x", "z"], ["g = a", "g = b", "g = c"]),
        ('t2(g, x, z, bs=c("re", "cr", "cr"), k=3)', ["x", "z"], ["g = a", "g = b", "g = c"]),
        ('s(g, h, x, bs="sz", k=4)', ["x", "g"], ["h = p", "h = q"]),
    ],
)
def test_each_level_gets_a_panel_and_a_sphere_has_longitude_across(term, keys, ends):
    found = list(views(nept_gam.fit(f"y ~ {term}", DATA), None, Options()))
    assert [view.keys for view in found] == [keys] * len(ends)
    assert all(view.title.endswith(end) for view, end in zip(found, ends, strict=True))
