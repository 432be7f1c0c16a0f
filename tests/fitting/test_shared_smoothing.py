"""id= and gamma=, by identities. tests/reference holds them to mgcv."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.sklearn import GAMRegressor
from tests.dense import assert_no_shortcut_shows, dense_fit
from tests.fitting.groups import grouped


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z = rng.random(600), 0.5 + rng.random(600)
    y = np.sin(30 * x) + z**2 + rng.normal(0, 0.3, 600)
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice([*"abc"], 600), "y": y})


def test_terms_with_one_id_adapt_to_one_basis(data, tmp_path):
    model = nept_gam.fit("y ~ s(z, id=1) + s(x, id=1)", data)
    first, second = model.effects["s(z)"], model.effects["s(x)"]
    assert first.space.k > 15  # which z alone would not ask for
    np.testing.assert_array_equal(first.basis({"z": data.x}), second.basis(data))
    assert model.sp["s(z)"] == model.sp["s(x)"]
    assert_no_shortcut_shows(model, data, dense_fit(model, data))
    model.save(tmp_path / "m.gam")
    components = nept_gam.load(tmp_path / "m.gam").variance_components()
    pd.testing.assert_frame_equal(components, model.variance_components())
    assert components.loc["s(z)"].equals(components.loc["s(x)"])


def test_later_terms_take_the_options_of_the_first(data):
    short = nept_gam.fit('y ~ s(x, bs="ps", k=7, sp=3, id="a") + s(z, id="a")', data)
    assert short.sp.tolist() == [3, 3] and "ps, k=7" in short.effects["s(z)"].description


@pytest.mark.parametrize("levels", [30, 300])  # narrow, and wide
def test_levels_with_one_id_are_one_random_effect(levels):
    data = grouped(2400, levels)
    linked = nept_gam.fit('y ~ x + s(a, bs="re", by=h, id=1)', data)
    single = nept_gam.fit('y ~ x + s(a, h, bs="re")', data)
    np.testing.assert_allclose(linked.sp, single.sp.iloc[0], rtol=1e-3)
    assert linked.aic == pytest.approx(single.aic, abs=0.02)
    ours, theirs = linked.variance_components(), single.variance_components()
    np.testing.assert_allclose(ours.iloc[1:], theirs, rtol=2e-3)


def test_gaps_in_one_input_leave_the_basis_shared(data):
    gaps = data.assign(x=data.x.mask(data.index % 9 == 0))
    model = nept_gam.fit("y ~ s(x, k=9, id=1) + s(z, id=1)", gaps, missing="model")
    first, second = model.effects["s(z)"], model.effects["s(x)"]
    np.testing.assert_array_equal(first.basis({"z": data.x}), second.basis(data))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, k=5, id=1) + s(z, k=6, id=1)", "whose options hold for both"),
        ("s(x, id=1) + s(x, z, id=1)", "same function, number of inputs"),
        ('s(g, bs="re", id=1) + s(x, id=1)', "different types"),
        ("wav(x, id=1)", "takes no id="),
        ("s(x, id=c(1, 2))", "a number or text"),
        ("te(s(x, id=1), z)", "belong to the whole term"),
    ],
)
def test_ids_that_cannot_hold_are_refused(data, terms, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ {terms}", data)


@pytest.mark.parametrize("options", [{}, {"method": "ml"}, {"family": "poisson"}])
def test_gamma_undoes_repeats_of_the_rows(data, options):
    data = data.assign(y=np.round(np.exp(data.y)))
    once = nept_gam.fit("y ~ s(x, k=20) + s(z, k=6)", data, **options)
    thrice = nept_gam.fit("y ~ s(x, k=20) + s(z, k=6)", pd.concat([data] * 3), gamma=3, **options)
    np.testing.assert_allclose(thrice.predict(data), once.predict(), rtol=1e-3)


def test_gamma_undoes_repeats_of_a_series(data):
    data = data.assign(t=data.index, y=data.y + np.sin(data.index / 3))
    twice = pd.concat([data.assign(copy="a"), data.assign(copy="b")])
    once = nept_gam.fit("y ~ s(x, k=20)", data, time="t", ar=1)
    both = nept_gam.fit("y ~ s(x, k=20)", twice, time="t", groups="copy", ar=1, gamma=2)
    np.testing.assert_allclose(both.ar.estimate, once.ar.estimate, atol=2e-4)
    np.testing.assert_allclose(both.edf, once.edf, atol=0.01)


def test_a_basis_must_gain_more_to_grow_under_gamma(data):
    faint = data.assign(y=data.y - 0.55 * np.sin(30 * data.x) - data.z**2)
    sizes = [nept_gam.fit("y ~ s(x)", faint, gamma=g).effects["s(x)"].space.k for g in (1, 20)]
    assert sizes[0] > sizes[1] == 10


def test_estimators_pass_gamma_on(data):
    estimator = GAMRegressor("s(x, k=20)", select=False, gamma=4).fit(data[["x"]], data.y)
    np.testing.assert_allclose(
        estimator.model_.sp, nept_gam.fit("y ~ s(x, k=20)", data, gamma=4).sp
    )


@pytest.mark.parametrize("gamma", [0, -1, np.nan, np.inf, "1.4", True, None])
def test_gamma_is_a_positive_number(data, gamma):
    with pytest.raises(nept_gam.ArgumentError, match="gamma must be a number"):
        nept_gam.fit("y ~ s(x)", data, gamma=gamma)
