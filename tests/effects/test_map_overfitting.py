"""Tables on which a learned map, and a column for every row, could fit the noise."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.design.repeats import telling_share
from nept_gam.effects.readout import tamed

NOISE = 0.3


def table(rows, inputs, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((rows + 500, inputs))).add_prefix("x")
    mean = 4 * data.x0 * data.x1
    data["y"] = rng.normal(mean, NOISE)
    return data[:rows], data[rows:].assign(mu=mean)


def predictions(model, new):
    with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
        return model.get_prediction(new).summary_frame()


@pytest.mark.parametrize("name", ["nn", "gp"])
def test_a_short_wide_table_keeps_its_noise(name):
    data, new = table(110, 12, 2)
    found = predictions(nept_gam.fit(f"y ~ . + {name}(.)", data), new)
    assert new.y.between(found.obs_ci_lower, found.obs_ci_upper).mean() > 0.88


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("scale", ["", ", scale=0.3"])
def test_copied_rows_do_not_hide_the_noise(scale, family):
    data = table(120, 3)[0]
    data = data.assign(y=np.exp(data.y)) if family == "gamma" else data
    options = {"family": nept_gam.families.Gamma(link="log") if family == "gamma" else family}
    model = nept_gam.fit(f"y ~ gp(.{scale})", pd.concat([data, data[:60]]), **options)
    assert 0.5 < model.scale / NOISE**2 < 1.5


def test_true_replicates_all_count():
    rng, key = np.random.default_rng(0), nept_gam.data.keys.RESPONSE
    x, y = np.arange(1000.0) % 20, rng.integers(5, size=1000).astype(float)
    assert telling_share({"x": x, key: y}, 1000) > 0.999
    assert telling_share({"x": x, key: x}, 1000) == pytest.approx(0.02)
    assert telling_share({"x": x, key: x}, 10**6) == pytest.approx(2e-5)
    assert telling_share({"x": rng.random(1000), key: y}, 10**6) == pytest.approx(1)


def test_an_outlier_is_pulled_in_with_what_it_passed_to_its_neighbours():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 100)
    removed, noise = np.linalg.qr(np.vander(x, 6))[0], rng.standard_normal(100)
    clean, spoilt = (y - removed @ (removed.T @ y) for y in (noise, noise + 100 * (x == 1)))
    assert (
        np.abs(spoilt - clean)[:-1].max()
        > 10
        > 2
        > np.abs(tamed(spoilt, removed) - clean)[:-1].max()
    )
    np.testing.assert_array_equal(tamed(clean, removed), clean)


def test_a_heavy_tailed_family_resists_a_gross_outlier():
    data, new = table(200, 4)
    model = nept_gam.fit(
        "y ~ gp(.)", data.assign(y=data.y + 25 * (data.index == 2)), family="student_t"
    )
    assert np.std(predictions(model, new)["mean"] - new.mu) < NOISE / 2


@pytest.mark.parametrize("name", ["nn", "gp"])
def test_a_gross_outlier_in_a_corner_does_not_choose_lambda(name):
    data, new = table(300, 4)
    corner = data.index == (data.x2 + data.x3).idxmin()
    spoilt = data.assign(y=data.y + 15 * corner)
    errors = [
        np.std(predictions(nept_gam.fit(formula, spoilt), new)["mean"] - new.mu)
        for formula in (f"y ~ s(.) + {name}(.)", "y ~ s(.)")
    ]
    assert errors[0] < errors[1]


def test_overdispersion_is_not_taken_for_detail():
    (data, _), rng = table(300, 4), np.random.default_rng(1)
    counts = rng.poisson(np.exp(1.5 + data.x0 * data.x1) * rng.gamma(4, 1 / 4, 300))
    model = nept_gam.fit("y ~ s(.) + nn(.)", data.assign(y=counts), family="poisson")
    assert model.edf.sum() < 100


def test_the_summary_says_when_no_map_was_learned():
    data = table(100, 3)[0]
    for y, is_said in (data.y, False), (data.y.to_numpy()[::-1], True):
        text = " ".join(str(nept_gam.fit("y ~ gp(., k=30)", data.assign(y=y)).summary()).split())
        assert ("too little signal" in text) == is_said


def test_inputs_that_are_missing_together_are_no_fault():
    data = table(100, 3)[0].copy()
    data.loc[:9, ["x0", "x2"]], data.loc[50, "y"] = np.nan, np.nan
    with pytest.warns(nept_gam.NeptGamWarning) as caught:
        nept_gam.fit("y ~ s(.) + gp(., k=30)", data, missing="model")
    assert [str(each.message)[-16:] for each in caught] == ["to silence this."]
