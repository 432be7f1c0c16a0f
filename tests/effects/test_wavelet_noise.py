"""wav() tells features from noise that is uneven, heavy-tailed or sparse."""

import numpy as np
import pytest
from scipy.special import expit

import nept_gam
from nept_gam.effects.wavelet_basis import interval_wavelets
from nept_gam.effects.wavelet_clusters import Clusters
from nept_gam.effects.wavelet_curve import NoisyCurve
from nept_gam.effects.wavelet_noise import Noise
from tests.effects.test_wavelet import fit, residuals_of, rmse, stepped

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


def measured_variances(x, y, weights=None):
    """Of each row, for rows that are evenly spaced and so have a cell each."""
    (item,) = residuals_of(x, y, weights)
    curve = NoisyCurve.of(item, x, np.ones(8192))
    noise = Noise(curve)
    scale = noise.scale(curve.y, 1.0)
    return scale * noise.excess(curve.y, scale) / curve.weights * np.ptp(y) ** 2


def test_a_noisy_stretch_is_measured_and_a_jump_is_not_taken_for_one():
    x = np.linspace(0, 1, 3000)
    deviations = np.where((x > 0.6) & (x < 0.7), 2.0, 0.3)
    y = 3 * stepped(x) + deviations * np.random.default_rng(0).normal(size=3000)
    variances = measured_variances(x, y)
    # It errs on the high side, and holds up to the very edges.
    inside = variances[deviations > 1] / 4
    assert 0.9 < np.median(inside) < 1.5
    assert inside.min() > 0.6
    # No point is held to be quieter than the average, which the model itself takes it to be.
    assert variances[abs(x - 0.37) < 0.01].max() < 1.3 * np.mean(deviations**2)


@pytest.mark.parametrize("are_precisions", [True, False])
def test_weights_are_believed_as_far_as_the_noise_follows_them(are_precisions):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 3000)
    weights = rng.lognormal(0, 1.5, 3000)
    truth = 4 / weights if are_precisions else np.full(3000, 4.0)
    ratios = measured_variances(x, rng.normal(0, np.sqrt(truth)), weights) / truth
    for some in (weights > 5, weights < 0.2):
        assert 0.7 < np.median(ratios[some]) < 1.4


def test_doubtful_neighbours_cannot_vouch_for_each_other_but_a_sure_one_can():
    def chance_beside(*z_scores):
        clusters, squares = Clusters(interval_wavelets("sym4"), 4096), np.zeros(4096)
        squares[[3000, 3001, 1500]] = np.square(z_scores)
        for _ in range(20):
            clusters.update(squares / 2 - 2, np.zeros(4096), squares)
        return clusters.chance[3001]

    assert chance_beside(4, 4, 4) == pytest.approx(chance_beside(0, 0, 0))
    assert chance_beside(10, 0, 0) == pytest.approx(0.25 * 100 / 115, rel=0.01)


@pytest.mark.parametrize("kind", ["short stretch", "fan", "skewed"])
def test_uneven_noise_gives_no_spikes_and_hides_no_jump(kind):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.random(1500)
        noise = {
            "short stretch": np.where(abs(x - 0.8) < 0.015, 1.2, 0.15) * rng.normal(size=1500),
            "fan": 0.05 * np.exp(3 * x) * rng.normal(size=1500),
            "skewed": 0.15 * (rng.lognormal(size=1500) - np.exp(0.5)),
        }[kind]
        errors = abs(fit(x, stepped(x) + noise).fittedvalues - stepped(x))
        assert errors[abs(x - 0.37) > 0.01].max() < 0.5


def test_a_narrow_peak_is_found_in_counts_that_are_mostly_zero():
    rng = np.random.default_rng(3)
    x = rng.random(1500)
    mean = 0.1 + 60 * np.exp(-0.5 * ((x - 0.7) / 0.005) ** 2)
    fitted = np.asarray(fit(x, rng.poisson(mean), family="poisson").fittedvalues)
    assert rmse(fitted, mean) < 0.1 * mean.std()
    assert fitted[abs(x - 0.7) > 0.05].max() < 0.6


def test_a_window_of_high_risk_is_found_in_rare_events():
    rng = np.random.default_rng(1)
    x = rng.random(4000)
    is_inside = abs(x - 0.6) < 0.015
    events = rng.random(4000) < expit(-5 + 4.5 * is_inside)
    fitted = np.asarray(fit(x, events, family="binomial").fittedvalues)
    assert fitted[is_inside].mean() == pytest.approx(events[is_inside].mean(), rel=0.25)
    assert fitted[abs(x - 0.6) > 0.05].max() < 0.06


@pytest.mark.parametrize("span", [900, 10**6])
def test_the_curve_does_not_swing_between_clumps_whose_values_differ(span):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        values = np.unique(rng.integers(0, span, (15, 1)) + np.arange(3))
        which = rng.integers(0, len(values), 2500)
        means = 3 * values / span + rng.normal(size=len(values))
        model = fit(values[which], means[which] + rng.normal(0, 0.4, 2500))
        curve = model.predict({"x": np.linspace(values[0], values[-1], 5000)})
        assert np.ptp(curve) < 1.5 * np.ptp(means)
        assert rmse(model.predict({"x": values}), means) < 0.15


def test_the_fit_does_not_jump_as_one_row_moves_outward():
    rng = np.random.default_rng(0)
    x, grid = rng.random(400), {"x": np.linspace(0.05, 0.95, 50)}
    y, last = np.sin(6 * x) + rng.normal(0, 0.3, 400), None
    for farthest in np.geomspace(2.5, 6, 12):
        model = nept_gam.fit("y ~ wav(x)", {"x": np.r_[farthest, x[1:]], "y": y})
        table = model.get_prediction(grid).summary_frame()
        assert last is None or (abs(table["mean"] - last) / table.mean_se).mean() < 1
        last = table["mean"]
