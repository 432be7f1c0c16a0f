"""One term's curve: its derivatives, and pointwise and simultaneous bands."""

import numpy as np
import pandas as pd
import pytest

import nept_gam


def term_rows(model, label, points):
    rows = model.predict(points, "lpmatrix")
    return rows * rows.columns.str.startswith(f"{label}.")


@pytest.mark.parametrize(
    ("term", "label"),
    [
        ("s(x, k=12)", "s(x)"),
        ("te(x, z)", "te(x, z)"),
        ("fourier(x, period=1.3)", "fourier(x)"),
        ("nn(x, z, width=32, scale=1)", "nn(x, z)"),
    ],
)
@pytest.mark.parametrize("order", [0, 1, 2])
def test_derivatives_match_finite_differences(data, term, label, order):
    model, step = nept_gam.fit(f"y ~ {term}", data), 1e-3
    points = pd.DataFrame({"x": [0.13, 0.41, 0.77], "z": [0.3, 0.6, 0.4]})
    below, at, above = (term_rows(model, label, points.add([s, 0])) for s in (-step, 0, step))
    rows = [at, (above - below) / (2 * step), (above - 2 * at + below) / step**2][order]
    found = model.partial_effect(label, points, order, along="x" if order else None)
    se = np.sqrt(((rows @ model.cov_params()) * rows).sum(axis=1))
    np.testing.assert_allclose(found.se, se, 5e-3)
    assert (abs(found.estimate - rows @ model.params) < 0.01 * se).all()


@pytest.mark.parametrize("options", [{}, {"reference": {"x": 0.5}}, {"derivative": 1}])
def test_a_simultaneous_band_holds_a_bend_that_is_too_slight_to_show(options):
    x, noise = np.linspace(0, 1, 200), np.tile([0.5, -0.5, -0.5, 0.5], 50)
    truth = x + 0.4 * (x - 0.5) ** 2
    model = nept_gam.fit("y ~ s(x)", {"x": x, "y": truth + noise})
    assert model.edf["s(x)"] < 1.01
    band, pointwise = (
        model.partial_effect("s(x)", {"x": x}, simultaneous=each, **options)
        for each in (True, False)
    )
    truth = truth - (0.5 if options else truth.mean())
    truth = 1 + 0.8 * (x - 0.5) if "derivative" in options else truth
    assert ((band.lower <= truth) & (truth <= band.upper)).all()
    halves = [each.upper - each.estimate for each in (band, pointwise)]
    assert 2 < (halves[0] / halves[1]).median() < 8
    assert band.se.equals(pointwise.se)


def test_a_simultaneous_band_holds_whole_curves(gaussian, data):
    band = gaussian.partial_effect("s(x)", simultaneous=True, alpha=0.1)
    rows = term_rows(gaussian, "s(x)", band[["x"]].assign(z=0.5, f="a", id=100)).to_numpy()
    draws = np.random.default_rng(0).multivariate_normal(
        gaussian.params, gaussian.cov_params(), 10_000, method="eigh"
    )
    curves = draws @ rows.T

    def held(band):
        return ((band.lower.to_numpy() <= curves) & (curves <= band.upper.to_numpy())).all(1).mean()

    assert held(band) == pytest.approx(0.9, abs=0.015)
    assert held(gaussian.partial_effect("s(x)", alpha=0.1)) < 0.5
