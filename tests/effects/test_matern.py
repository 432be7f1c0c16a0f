"""The Matérn effect against a dense Gaussian process."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.spatial.distance import cdist

import nept_gam


def table(rows, seed=0):
    generator = np.random.default_rng(seed)
    data = pd.DataFrame(generator.random((rows, 2)), columns=["a", "b"])
    data["g"] = generator.choice(list("uvw"), rows)
    data["mu"] = 4 * abs(data.a - data.b) + (data.g == "u") * data.a
    return data.assign(y=data.mu + 0.1 * generator.standard_normal(rows))


def matern(a, b, nu):
    if nu == np.inf:
        return np.exp(-cdist(a, b, "sqeuclidean") / 2)
    r = np.sqrt(2 * nu) * np.maximum(cdist(a, b), 1e-12)
    return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)


@pytest.mark.parametrize("scale", ["", ", scale=c(1, 2, 0.5)"])
@pytest.mark.parametrize("nu", ["0.5", "1.5", "2.5", "inf"])
def test_with_every_row_a_centre_its_prior_is_the_kernel(nu, scale):
    data = table(150).assign(y=lambda data: data.y + np.resize([0.3, -0.3], 150))
    effect = nept_gam.fit(f"y ~ gp(a, b, g, nu={nu}{scale})", data).effects["gp(a, b, g)"]
    z, basis = effect.inputs(data), effect.basis(data)
    assert basis.shape == (150, 150)
    np.testing.assert_allclose(basis @ basis.T, matern(z, z, float(nu)), atol=2e-5)


def test_the_fit_is_gaussian_process_regression():
    data = table(200)
    train, new = data[:120], data[120:].assign(a=data.a.clip(0.1, 0.9), b=data.b.clip(0.1, 0.9))
    model = nept_gam.fit("y ~ gp(a, b, scale=1)", train)
    z, new_z = (model.effects["gp(a, b)"].inputs(rows) for rows in (train, new))
    ones = np.ones((120, 1))
    system = np.block([[matern(z, z, 1.5) + model.sp.iloc[0] * np.eye(120), ones], [ones.T, 0]])
    *dual, intercept = np.linalg.solve(system, np.append(train.y, 0))
    expected = intercept + matern(new_z, z, 1.5) @ dual
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-3)


def test_it_follows_a_crease_better_than_a_network_of_its_size():
    data = table(1500)
    misses = [
        np.std(nept_gam.fit(f"y ~ {term}", data[:500]).predict(data[500:]) - data.mu[500:])
        for term in ("gp(a, b, g, k=200, scale=0.3)", "nn(a, b, g, width=200, scale=1)")
    ]
    assert misses[0] < 0.9 * misses[1]


def test_repeated_rows_give_no_repeated_centres():
    data = table(300).round({"a": 1})
    assert nept_gam.fit("y ~ gp(a)", data).effects["gp(a)"].width == data.a.nunique()


def test_a_term_beside_it_has_the_main_effect():
    data = table(400)
    model = nept_gam.fit("y ~ s(a) + gp(a, b, g, k=150)", data)
    grid = pd.DataFrame({"a": np.linspace(0.05, 0.95, 7)})
    averages = [model.predict(data.assign(a=a)).mean() for a in grid.a]
    curve = model.partial_effect("s(a)", grid)
    assert np.std(curve.estimate - averages) < 0.5 * curve.se.mean()


def test_a_new_level_is_averaged_and_flagged():
    data = table(300)
    model, row = nept_gam.fit("y ~ gp(., k=60)", data.drop(columns="mu")), {"a": [0.8], "b": [0.3]}
    with pytest.warns(nept_gam.NeptGamWarning):
        new = model.get_prediction(row | {"g": ["other"]}).summary_frame()
    seen = [model.predict(row | {"g": [level]}).item() for level in "uvw"]
    assert min(seen) < new["mean"].item() < max(seen) and new.extrapolated.item()


@pytest.mark.parametrize(
    ("option", "message"),
    [("nu=2", "0.5, 1.5, 2.5 or inf"), ("nu=TRUE", "nu must"), ("k=0", "k"), ("k=9000", "8,192")],
)
def test_a_wrong_option_is_refused(option, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        nept_gam.fit(f"y ~ gp(a, b, {option})", table(50))
