import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam.effects.base import Input, PartialResiduals
from nept_gam.effects.wavelet import Wavelet
from tests.benchmarks.wavelets import draw, signal

# Of bs="ad" on the draws with seed 0, from tests/benchmarks/wavelets.R.
MGCV_RMSE = {"blocks": 0.641, "bumps": 1.025, "heavisine": 0.135, "doppler": 0.263}


def inputs(x):
    return [Input("x", np.unique(x), x, len(x))]


def residuals_of(x, y, weights=None):
    """Given weights are those of a family with a scale of 1."""
    known = weights is not None
    weights = weights if known else np.ones(len(x))
    cell = np.unique(Wavelet.learn(inputs(x)).cells([x])[0], return_inverse=True)[1]
    totals, counts = np.bincount(cell, weights), np.bincount(cell)
    mean_x, mean_y = (np.bincount(cell, weights * values) / totals for values in (x, y))
    squares = np.bincount(cell, weights * (y - mean_y[cell]) ** 2)
    scale = 1.0 if known else y.var()
    return [
        PartialResiduals(
            (mean_x,),
            mean_y,
            totals,
            scale,
            known,
            squares.sum(),
            len(x),
            counts=counts,
            squares=squares,
        )
    ]


def refined(x, y, **options):
    return Wavelet.learn(inputs(x), **options).refine(inputs(x), residuals_of(x, y))


def stepped(x):
    return np.sin(6 * x) + 1.5 * (x > 0.37)


def sample(n, curve=stepped, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return x, curve(x) + noise * rng.standard_normal(n)


def fit(x, y, formula="y ~ wav(x)", **arguments):
    return nept_gam.fit(formula, {"x": x, "y": y}, **arguments)


def predict(model, x):
    return np.asarray(model.predict({"x": x}))


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def test_the_plain_effect_is_small_with_one_weight_a_level():
    x, _ = sample(500)
    effect = Wavelet.learn(inputs(x))
    (penalty,) = effect.penalties
    assert effect.description == "sym4, 5 levels, 32 functions"
    assert effect.basis([x]).shape == (500, 32)
    assert penalty.min() > 0
    assert np.ptp(penalty[8:16]) == 0
    np.testing.assert_allclose(penalty[16:], 4 * penalty[8])


def test_the_effect_is_constant_beyond_the_data():
    x, y = sample(300)
    effect = refined(x, y)
    beyond, ends = np.array([-1e9, 1.5]), np.array([x.min(), x.max()])
    np.testing.assert_allclose(effect.basis([beyond]), effect.basis([ends]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelet": "sim4"}, "Did you mean 'sym4'"),
        ({"wavelet": "bior2.2"}, "Unknown wavelet"),
        ({"levels": 40}, "over the limit of 13"),
        ({"levels": 0}, "at least 1"),
        ({"levels": 2.5}, "whole number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(nept_gam.FormulaError, match=message):
        Wavelet.learn(inputs(np.arange(10.0)), **options)


def test_a_given_wavelet_and_levels_are_obeyed():
    x, y = sample(2000, noise=0.05)
    assert refined(x, y).levels > 7
    effect = refined(x, y, wavelet="db3", levels=6)
    assert (effect.wavelet, effect.levels) == ("db3", 6)
    assert refined(x, y, levels=2).basis([x]).shape[1] <= 4


def test_the_wavelet_suits_the_curve():
    assert refined(*sample(1500, lambda x: 3 * signal("blocks", x))).wavelet == "haar"
    assert refined(*sample(1500, lambda x: np.sin(60 * x), noise=0.05)).wavelet == "sym8"


@pytest.mark.parametrize(("name", "mgcv"), MGCV_RMSE.items())
def test_donoho_johnstone_signals_are_fitted_better_than_by_an_adaptive_spline(name, mgcv):
    frame = draw(name, 0)
    assert rmse(fit(frame.x, frame.y).fittedvalues, frame.mu) < mgcv


@pytest.mark.parametrize("name", ["blocks", "bumps"])
def test_the_curve_does_not_swing_between_the_points(name):
    frame = draw(name, 1).sort_values("x")
    model, grid = fit(frame.x, frame.y), np.linspace(0, 1, 30_000)
    joined = np.interp(grid, frame.x, model.fittedvalues)
    assert rmse(predict(model, grid), joined) < 0.4
    assert predict(model, grid).min() > frame.y.min()


def test_a_smooth_curve_costs_little_beside_a_spline():
    draws = [sample(500, lambda x: np.sin(7 * x), seed=seed) for seed in range(8)]
    wavelet, spline = (
        np.mean([rmse(fit(x, y, formula).fittedvalues, np.sin(7 * x)) for x, y in draws])
        for formula in ("y ~ wav(x)", "y ~ s(x)")
    )
    assert wavelet < 1.3 * spline


def test_a_trend_does_not_ring_at_the_ends():
    x, y = sample(1000, lambda x: 20 * x + (x > 0.5), noise=0.1)
    ends = np.concatenate([np.linspace(x.min(), 0.1), np.linspace(0.9, x.max())])
    assert np.abs(predict(fit(x, y), ends) - 20 * ends - (ends > 0.5)).max() < 0.1


@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_a_gap_is_bridged_and_its_band_is_wide():
    x, y = sample(1500, noise=0.1)
    outside = (x < 0.55) | (x > 0.75)
    model, gap = fit(x[outside], y[outside]), np.linspace(0.55, 0.75)
    assert np.abs(predict(model, gap) - stepped(gap)).max() < 0.2
    se = model.get_prediction({"x": [0.15, 0.65]}).summary_frame()["mean_se"].to_numpy()
    assert se[1] > 2 * se[0]


def test_skew_and_an_outlying_input_do_not_lose_the_curve():
    x, y = sample(400, lambda x: np.sin(6 * x))
    truth = np.sin(6 * x)
    assert rmse(fit(np.exp(15 * x), y).fittedvalues, truth) < 0.08
    x[0] = 9999
    assert rmse(fit(x, y).fittedvalues[1:], truth[1:]) < 0.08


@pytest.mark.parametrize("count", [2, 3, 24])
def test_one_of_a_few_values_may_stand_out(count):
    x = np.arange(480.0) % count
    y = 2.0 * (x == 1) + 0.2 * np.random.default_rng(0).standard_normal(480)
    model = fit(x, y)
    assert rmse(model.fittedvalues, 2.0 * (x == 1)) < 0.05
    assert predict(model, np.linspace(0, count - 1, 300)).min() > -0.5


@pytest.mark.parametrize("flat", ["x", "y"])
def test_a_constant_leaves_nothing_to_refine(flat):
    x, y = sample(50)
    x, y = (np.ones(50), y) if flat == "x" else (x, np.ones(50))
    effect = Wavelet.learn(inputs(x))
    assert effect.refine(inputs(x), residuals_of(x, y)) is effect
    assert np.isfinite(effect.basis([x])).all()


@settings(derandomize=True, max_examples=8, deadline=None)
@given(st.integers(0, 99), st.sampled_from([1e-9, 1e6]), st.sampled_from([1e-12, -3.0, 1e12]))
def test_units_and_row_order_do_not_matter(seed, x_unit, y_unit):
    x, y = sample(300, seed=seed)
    x = np.round(x * 997)
    order = np.random.default_rng(seed).permutation(300)
    plain, other = refined(x, y), refined(x_unit * (x[order] + 5), y_unit * (y[order] + 1000))
    assert other.description == plain.description
    np.testing.assert_allclose(other.variances, plain.variances, rtol=1e-5)


def test_many_rows_place_a_jump_within_the_finest_cell():
    x, y = sample(60_000)
    errors = predict(fit(x, y), x) - stepped(x)
    assert np.abs(errors[np.abs(x - 0.37) > 4 / 4096]).max() < 0.25
    assert np.sqrt(np.mean(errors**2)) < 0.02


def test_a_second_refinement_acts_only_on_better_residuals():
    x, y = sample(1000, noise=1.0)
    effect = refined(x, y)
    assert effect.chosen_parameters > 1
    assert effect.refine(inputs(x), residuals_of(x, y)) is effect
    sharper = effect.refine(inputs(x), residuals_of(*sample(1000, noise=0.05)))
    assert len(sharper.kept) > len(effect.kept)


def test_an_outlier_does_not_become_a_spike_but_a_run_of_points_does():
    x = np.linspace(0, 1, 600)
    y = np.sin(6 * x) + 0.3 * np.random.default_rng(0).standard_normal(600)
    y[150] += 5
    y[400:406] += 5
    excess = np.asarray(fit(x, y).fittedvalues) - np.sin(6 * x)
    assert excess[150] < 0.6
    assert excess[401:405].min() > 4


@pytest.mark.parametrize("kind", ["normal", "heavy", "counts", "rare events"])
def test_noise_is_almost_never_refined(kind):
    rng, changed = np.random.default_rng(0), 0
    for _ in range(100):
        x, mean = rng.random(500), np.exp(rng.standard_normal(500))
        chance = mean / (mean + 19)
        variance = chance * (1 - chance)
        y, weights = {
            "normal": (rng.standard_normal(500), None),
            "heavy": (rng.standard_t(3, 500), None),
            "counts": (rng.poisson(mean / 3) / (mean / 3) - 1, mean / 3),
            "rare events": (((rng.random(500) < chance) - chance) / variance, variance),
        }[kind]
        effect = Wavelet.learn(inputs(x))
        changed += effect.refine(inputs(x), residuals_of(x, y, weights)) is not effect
    assert changed <= 2


def test_bands_cover_a_curve_with_a_jump():
    covered = []
    for seed in range(30):
        x, y = sample(400, noise=0.5, seed=seed)
        band = fit(x, y).get_prediction({"x": x}).summary_frame()
        covered.append((band.mean_ci_lower < stepped(x)) & (stepped(x) < band.mean_ci_upper))
    assert 0.93 < np.mean(covered) < 0.98
