"""A linear term beside wav(x) is not credited with the smooth part that it shares with x."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from tests.dense import assert_no_shortcut_shows, dense_fit

DAYS = np.arange(900)
SEASON = np.cos(2 * np.pi * DAYS / 200)


def days(seed, confounding, jump=0.0):
    rng = np.random.default_rng(seed)
    z = SEASON + rng.normal(0, 0.5, len(DAYS))
    y = 0.1 * z + confounding * SEASON + jump * (DAYS > 333) + rng.normal(0, 0.6, len(DAYS))
    return pd.DataFrame({"t": DAYS, "z": z, "y": y, "g": np.where(DAYS % 2, "a", "b")})


@pytest.mark.parametrize("confounding", [0.0, 0.08, 0.5])
def test_the_coefficient_is_that_of_a_regression_that_knows_the_season(confounding):
    """Confounding of 0.08 is too weak to detect, and yet worth 1.3 standard errors."""
    for seed in range(5):
        data = days(seed, confounding).assign(season=SEASON)
        ours, oracle = (nept_gam.fit(f"y ~ z + {term}", data) for term in ("wav(t)", "season"))
        assert abs(ours.params["z"] - oracle.params["z"]) < 0.6 * oracle.bse["z"]
        assert ours.bse["z"] == pytest.approx(oracle.bse["z"], rel=0.05)


@pytest.mark.parametrize("term", ["wav(t)", "wav(t, by=g)"])
def test_the_added_function_is_part_of_the_basis_and_is_saved(term, tmp_path):
    data = days(0, 0.5, jump=2)
    model = nept_gam.fit(f"y ~ z + g + {term}", data)
    assert all((np.diag(own.penalties[0]) == 0).sum() == 1 for own in model.effects.values())
    assert_no_shortcut_shows(model, data, dense_fit(model, data, ["z", "g"]))
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        nept_gam.load(tmp_path / "model").predict(data), model.predict(data)
    )


def test_columns_that_are_unrelated_or_are_functions_of_the_input_add_nothing():
    other = np.random.default_rng(1).normal(size=len(DAYS))
    data = days(0, 0.5).assign(other=other, policy=DAYS > 500, month=(DAYS // 30 % 12).astype(str))
    model = nept_gam.fit("y ~ other + policy + C(month) + g + wav(t)", data)
    assert np.diag(model.effects["wav(t)"].penalties[0]).min() > 0


def test_a_curve_that_another_term_cancels_is_not_taken_for_signal():
    """Noise adapts a wavelet in under 1% of draws, beside a related term as well as alone."""
    adapted = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, y, apart = rng.normal(size=(3, 300))
        model = nept_gam.fit(
            "y ~ s(x, k=10, sp=0) + wav(z)", {"x": x, "z": x + 0.2 * apart, "y": y}
        )
        adapted += model.effects["wav(z)"].chosen_parameters > 0
    assert adapted <= 1


@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_a_spline_is_no_more_confounded_than_a_coefficient():
    for seed in range(5):
        data = days(seed, 0.15).assign(season=SEASON)
        ours, oracle = (
            nept_gam.fit(f"y ~ s(z) + {term}", data).contrast(
                data[:1].assign(z=1), data[:1].assign(z=-1)
            )
            for term in ("wav(t)", "season")
        )
        assert abs(ours.estimate - oracle.estimate).item() < 0.7 * oracle.se.item()


def test_an_idle_wavelet_of_a_near_copy_does_not_keep_a_spline_too_small():
    """Ten functions cannot draw this curve. Started at ten, the wavelet rejects in a third."""
    rejected = 0
    for seed in range(25):
        x, apart, noise = np.random.default_rng(seed).normal(size=(3, 400))
        data = {"x": x, "z": x + 0.2 * apart, "y": np.sin(2 * x) + 0.3 * noise}
        rejected += nept_gam.fit("y ~ s(x) + wav(z)", data).summary().smooth.p_value.iloc[1] < 0.05
    assert rejected <= 3
