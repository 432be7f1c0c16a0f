"""The choice of k, and between the warped and the plain input."""

from dataclasses import replace

import numpy as np
import pytest

from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.spline_fits import attempt
from nept_gam.effects.spline_noise import Points
from tests.effects.penalised_fits import fit_by_reml
from tests.effects.spline_inputs import learn, number


def by_row(x, y, known=False):
    return PartialResiduals((x,), y, np.ones(len(x)), 1.0, known, 0.0, len(x))


def by_cell(effect, x, y):
    (x,) = effect.folded([x])
    cells = np.unique(effect.cells([x])[0], return_inverse=True)[1]
    counts = np.bincount(cells).astype(float)
    x_means, means = np.bincount(cells, x) / counts, np.bincount(cells, y) / counts
    squares = np.bincount(cells, (y - means[cells]) ** 2)
    merged = PartialResiduals((x_means,), means, counts, 1.0, False, squares.sum(), len(x))
    return replace(merged, counts=counts, squares=squares)


def refined(x, y, **options):
    return learn("s", x, **options).refine([number(x)], [by_row(x, y)])


def test_the_likelihood_is_that_of_the_error_contrasts():
    rng = np.random.default_rng(0)
    x = rng.random(60)
    y = np.sin(6 * x) + rng.normal(0, 0.3, 60)
    effect = learn("s", x)
    contrasts = np.linalg.qr(np.vander(x, 2), mode="complete")[0][:, 2:]
    X, z = contrasts.T @ effect.basis([x]), contrasts.T @ y
    kernel = X @ np.linalg.pinv(effect.penalties[0], rcond=1e-10) @ X.T
    covariances = [np.eye(58) + kernel / sp for sp in np.exp(np.linspace(-5, 8, 100))]
    best = min(
        np.linalg.slogdet(V)[1] + 58 * np.log(z @ np.linalg.solve(V, z) / 58) + 58
        for V in covariances
    )
    assert attempt(effect, [Points(x, y, np.ones(60), 0.0, 60, 0.0)]).likelihood == pytest.approx(
        -best / 2, abs=0.02
    )


@pytest.mark.parametrize("options", [{}, {"bs": "ps"}, {"bs": "cc", "period": 1}])
def test_fifteen_cycles_are_recovered(options):
    rng = np.random.default_rng(1)
    x = rng.random(5000)
    truth = np.sin(30 * np.pi * x)
    y = truth + rng.normal(size=5000)
    assert np.std(fit_by_reml(refined(x, y, **options), [x], y) - truth) < 0.14


@pytest.mark.parametrize(("slope", "known"), [(0, False), (3, False), (0, True)])
def test_lines_and_noise_keep_the_first_basis(slope, known):
    """With a known scale of 1 this noise is overdispersed."""
    rng = np.random.default_rng(2)
    x = rng.random(300)
    effect, inputs = learn("s", x), [number(x)]
    draws = [by_row(x, slope * x + rng.normal(0, 2, 300), known) for _ in range(200)]
    assert sum(effect.refine(inputs, [each]) is not effect for each in draws) <= 2


def test_a_given_k_is_obeyed():
    x = np.linspace(0, 1, 500)
    assert not learn("s", x, k=10).adapts
    assert refined(x, np.sin(90 * x), k=10).description == "cr, k=10"


def test_one_wiggly_level_is_enough():
    x = np.linspace(0, 1, 500)
    noise = np.random.default_rng(3).normal(0, 0.3, (2, 500))
    levels = [by_row(x, noise[0]), by_row(x, np.sin(60 * x) + noise[1]), by_row(x[:1], x[:1])]
    assert learn("s", x).refine([number(x)], levels).space.k >= 22


@pytest.mark.parametrize("options", [{}, {"bs": "cc", "period": 0.5}])
def test_bias_becomes_negligible_on_large_data(options):
    rng = np.random.default_rng(4)
    x, grid = rng.random(300_000), np.linspace(0, 1, 2001)
    y = np.exp(np.sin(8 * np.pi * x)) + rng.normal(size=len(x))
    effect = learn("s", x, **options)
    effect = effect.refine([number(x)], [by_cell(effect, x, y)])
    basis, truth = effect.basis([grid]), np.exp(np.sin(8 * np.pi * grid))
    bias = np.std(basis @ np.linalg.lstsq(basis, truth)[0] - truth)
    assert bias < np.sqrt(effect.space.k / len(x))


@pytest.mark.parametrize("options", [{}, {"k": 10}, {"bs": "ps"}, {"bs": "tp"}])
def test_a_skewed_input_is_warped_only_where_that_helps(options):
    rng = np.random.default_rng(5)
    x = np.exp(rng.normal(0, 2.5, 400))
    curved = refined(x, np.tanh(np.log(x) / 2) + rng.normal(0, 0.2, 400), **options)
    assert curved.description.endswith("k=10, warped input")
    straight = refined(x, 2 * x + 1, **options)
    assert straight.description.endswith("k=10")
    form, basis = straight.diagonal_form(), straight.basis([x])
    free = (basis if form.rotation is None else basis @ form.rotation)[:, form.diagonals[0] == 0]
    np.testing.assert_allclose(free @ np.linalg.lstsq(free, 2 * x + 1)[0], 2 * x + 1, rtol=1e-8)


def test_a_given_lambda_keeps_a_mildly_skewed_input_plain():
    effect = learn("s", np.random.default_rng(6).lognormal(0, 0.9, 300))
    assert effect.tamed is not None
    assert not effect.for_given_lambda().adapts
