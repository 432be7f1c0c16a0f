"""Effects adapt to what all the rows show, and to nothing else."""

import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import nept_gam
from nept_gam.effects import registry
from nept_gam.effects.spline import CubicSpline
from nept_gam.fitting import estimation, pirls

pytestmark = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")


def error(model, truth, rows=slice(None), type="link"):
    return float(np.sqrt(np.mean((model.predict(type=type) - truth)[rows] ** 2)))


def size(model, label="s(x)"):
    return model.effects[label].space.k


@pytest.fixture
def short_start(monkeypatch):
    """Let small tables take the path of long ones."""
    monkeypatch.setattr(estimation, "_START_ROWS", 400)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
def test_a_peak_above_a_mean_near_zero_is_followed(family):
    rng = np.random.default_rng(1)
    x = rng.random(1500)
    mean = 0.02 + 60 * np.exp(-0.5 * ((x - 0.7) / 0.007) ** 2)
    model = nept_gam.fit("y ~ s(x)", {"x": x, "y": rng.poisson(mean)}, family=family)
    assert error(model, mean, type="response") < 0.15 * mean.std()


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_row_that_the_model_holds_impossible_hides_no_curve(family):
    rng = np.random.default_rng(2)
    x, z = rng.random(3000), rng.normal(size=3000)
    eta = 1.5 * np.sin(45 * x) + z
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))
    z[0], y[0] = -18, 1
    model = nept_gam.fit("y ~ s(x) + z", {"x": x, "z": z, "y": y}, family=family)
    assert error(model, eta, slice(1, None)) < 0.35  # over 1 with k=10


@pytest.mark.parametrize("term", ["s(x)", 's(x, bs="cc", period=0.01)'])
def test_detail_that_only_all_the_rows_show_is_found_despite_rare_levels(short_start, term):
    rng = np.random.default_rng(3)
    x, level = rng.random(30_000), np.r_[np.arange(1, 9), np.zeros(29_992, int)]
    phase = x * 100 % 1 if "cc" in term else x
    truth = np.sin(2 * np.pi * phase) + 0.04 * np.sin(24 * np.pi * phase) + 500 * level
    data = {"x": x, "g": pd.Categorical(level), "y": rng.normal(truth, 0.2)}
    assert error(nept_gam.fit(f"y ~ g + {term}", data), truth, level == 0) < 0.012


def test_the_fit_is_the_same_whether_or_not_it_starts_on_a_sample(monkeypatch):
    rng = np.random.default_rng(4)
    x = rng.random(8000)
    z = x + rng.normal(0, 0.2, 8000)
    data = {"x": x, "z": z, "y": rng.normal(np.sin(30 * x) + np.cos(3 * z), 0.5)}
    whole = nept_gam.fit("y ~ s(x) + s(z)", data).get_prediction()
    monkeypatch.setattr(estimation, "_START_ROWS", 500)
    started = nept_gam.fit("y ~ s(x) + s(z)", data).predict()
    assert (abs(started - whole.predicted_mean) < whole.se_mean).all()


@pytest.mark.parametrize("kind", ["stretch", "outlier", "weights", "sparse"])
def test_uneven_noise_is_no_reason_for_a_larger_basis(kind):
    sizes = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, noise, options = rng.random(1000), rng.normal(0, 0.2, 1000), {}
        if kind == "stretch":
            noise[x > 0.85] *= 15
        elif kind == "outlier":
            x[0], noise[0] = 1.2, 6
        elif kind == "weights":
            options = {"weights": rng.lognormal(0, 2, 1000)}  # which are no precisions here
        y = np.sin(4 * x) + noise
        if kind == "sparse":
            y, options = rng.poisson(0.03 * np.exp(x)), {"family": "quasipoisson"}
        sizes.append(size(nept_gam.fit("y ~ s(x)", {"x": x, "y": y}, **options)))
    assert sizes == [10] * 4


@pytest.mark.parametrize("bs", ["cr", "ps"])
def test_clumped_values_are_followed_without_a_swing_between_them(bs):
    rng = np.random.default_rng(5)
    values = np.unique(rng.uniform(0, 1000, 15).round()[:, None] + [0, 0.5, 2])
    means, which = rng.normal(size=len(values)), rng.integers(len(values), size=3000)
    data = {"x": values[which], "y": rng.normal(means[which], 0.3)}
    model = nept_gam.fit(f'y ~ s(x, bs="{bs}", extrapolate="linear")', data)
    assert error(model, means[which]) < 0.1
    between = model.predict({"x": np.linspace(values[0], values[-1], 2000)})
    assert abs(between).max() < 1.5 * abs(means).max()


@pytest.mark.parametrize("as_dates", [True, False])
def test_a_series_keeps_its_season_and_leaves_its_wandering_noise(as_dates):
    rng, t = np.random.default_rng(6), np.arange(1200)
    x = pd.date_range("2020-01-01", periods=1200) if as_dates else t
    noise, season = lfilter([1], [1, -0.7], rng.normal(0, 0.3, 1200)), np.sin(t / 30)
    assert size(nept_gam.fit("y ~ s(x)", {"x": x, "y": t / 400 + noise})) == 10
    assert error(nept_gam.fit("y ~ s(x)", {"x": x, "y": season + noise}), season) < 0.2


def test_steps_in_a_quiet_series_are_not_taken_for_wandering_noise():
    t = np.arange(600)
    truth = 1.0 * (t > 200) - 2.0 * (t > 450)
    data = {"x": t, "y": np.random.default_rng(7).normal(truth, 0.05)}
    assert error(nept_gam.fit("y ~ s(x)", data), truth) < 0.08


def test_rows_where_by_has_faded_change_nothing():
    rng = np.random.default_rng(8)
    x, w = rng.random(1200), np.r_[rng.uniform(1, 2, 600), 10.0 ** -rng.uniform(20, 300, 600)]
    data = pd.DataFrame({"x": x, "w": w, "y": rng.normal(w * np.sin(40 * x), 0.2)})
    assert error(nept_gam.fit("y ~ s(x, by=w)", data), w * np.sin(40 * x)) < 0.06


def test_the_criterion_rejects_a_proposal_that_fits_worse(monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Shrinking(CubicSpline):
        adapts = True

        def refine(self, inputs, evidence):
            return self.rebuilt(inputs[0], self.axis, 3)

    monkeypatch.setitem(registry._registered, "shrinking", Shrinking)
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": np.random.default_rng(9).normal(np.sin(12 * x), 0.2)}
    assert size(nept_gam.fit("y ~ shrinking(x, k=12)", data), "shrinking(x)") == 12


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_the_criterion_is_the_likelihood_of_the_contrasts(monkeypatch, unit):
    """So it does not depend on how a basis scales its straight line."""
    rng, found = np.random.default_rng(10), []
    x = unit * rng.random(80)
    y = rng.normal(np.sin(9 * x / unit), 0.3)
    fitting, estimate = sys.modules["nept_gam.api.fit"], estimation.estimate
    monkeypatch.setattr(fitting, "estimate", lambda *a: found.append(estimate(*a)) or found[-1])
    contrasts = np.linalg.qr(np.vander(x / unit, 2), mode="complete")[0][:, 2:]
    for k in (5, 20):
        model = nept_gam.fit(f"y ~ s(x, k={k})", {"x": x, "y": y})
        effect, z = model.effects["s(x)"], contrasts.T @ y
        block = contrasts.T @ effect.basis({"x": x})
        prior = np.linalg.pinv(model.sp.item() * effect.penalties[0], rcond=1e-11)
        covariance = np.eye(78) + block @ prior @ block.T
        misfit = 78 * (1 + np.log(z @ np.linalg.solve(covariance, z) / 78))
        expected = (misfit + np.linalg.slogdet(covariance)[1]) / 2
        assert found[-1].criterion == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("term", "seed"), [("s(x, k=10{})", 4), ("s(x, k=10{})", 11), ("te(x, z, k=6{})", 2)]
)
def test_no_given_lambda_beats_the_chosen_one_on_rare_events(term, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, 6000))
    shape = 2 * np.sin(9.4 * x) * np.sin(9.4 * z) if "z" in term else 1.2 * np.sin(19 * x)
    data = {"x": x, "z": z, "y": 1 * (rng.random(6000) < expit(shape - 4.5))}
    chosen, *given = (
        nept_gam.fit("y ~ " + term.format(sp), data, family="binomial").statistics.criterion
        for sp in ("", ", sp=0.03", ", sp=0.3", ", sp=3")
    )
    assert chosen < min(given) + 1e-3


def test_a_fast_wave_on_a_slow_one_is_not_left_to_the_noise():
    """REML has a basin for each."""
    x = np.linspace(0, 1, 1500)
    truth = 3 * np.sin(3 * x) + 0.3 * np.sin(150 * x)
    data = {"x": x, "y": np.random.default_rng(11).normal(truth, 0.4)}
    assert error(nept_gam.fit("y ~ s(x, k=100)", data), truth) < 0.15


def test_evidence_holds_the_sums_of_all_the_rows_in_each_cell(monkeypatch, short_start):
    seen = []

    @dataclass(frozen=True, eq=False)
    class Watching(CubicSpline):
        adapts = True

        def refine(self, inputs, evidence):
            seen.append(evidence)
            return replace(self)

    monkeypatch.setitem(registry._registered, "watching", Watching)
    rng = np.random.default_rng(12)
    data = pd.DataFrame({"x": rng.integers(30, size=5000) / 7, "g": rng.choice([*"ab"], 5000)})
    data = data.assign(w=rng.uniform(1, 3, 5000), y=rng.normal(np.sin(data.x)))
    nept_gam.fit("y ~ watching(x, by=g, k=6)", data, weights="w")
    for item, (_, rows) in zip(seen[-1], data.groupby("g"), strict=True):
        cells = rows.assign(wy=rows.w * rows.y, wyy=rows.w * rows.y**2).groupby("x")
        sums = cells[["w", "wy", "wyy"]].sum()
        np.testing.assert_array_equal(item.columns[0], sums.index)
        np.testing.assert_array_equal(item.counts, cells.size())
        np.testing.assert_allclose(item.weights, sums.w)
        np.testing.assert_allclose(np.diff(item.target), np.diff(sums.wy / sums.w), atol=1e-9)
        np.testing.assert_allclose(item.squares, sums.wyy - sums.wy**2 / sums.w)


def test_a_cycle_does_not_swing_between_clumps():
    rng = np.random.default_rng(5)
    values = np.unique(rng.uniform(0, 1000, 20).round()[:, None] + [0, 0.5, 2])
    means = 3 * np.sin(2 * np.pi * values / 1010) + rng.normal(size=len(values))
    which = rng.integers(len(values), size=3000)
    data = {"x": values[which], "y": rng.normal(means[which], 0.3)}
    grid = np.linspace(0, 1010, 2000)
    between = nept_gam.fit('y ~ s(x, bs="cc", period=1010)', data).predict({"x": grid})
    assert abs(between - 3 * np.sin(2 * np.pi * grid / 1010)).max() < 4


def test_the_gap_before_an_outlier_does_not_spoil_a_p_spline():
    rng = np.random.default_rng(2)
    x = rng.lognormal(0, 0.8, (2, 1000))[1].clip(max=8)
    y = rng.normal(np.sin(2 * x), 0.2)
    for far in (20, 30, 45):
        model = nept_gam.fit('y ~ s(x, bs="ps")', {"x": np.r_[far, x[1:]], "y": y})
        assert error(model, np.sin(2 * x), slice(1, None)) < 0.04


def test_a_fit_whose_weights_vanish_on_the_way_ends_as_separation(monkeypatch):
    """Whether the cross-product turns singular depends on rounding, so here it is made to."""
    x = np.linspace(0, 1, 200)
    minimise = pirls._Loop._minimise

    def failing(loop, steps):
        return None if np.abs(loop.working.centre).max() > 15 else minimise(loop, steps)

    monkeypatch.setattr(pirls._Loop, "_minimise", failing)
    with pytest.warns(nept_gam.NeptGamWarning, match="separation"):
        model = nept_gam.fit("y ~ x", {"x": x, "y": x > 0.5}, family="binomial")
    assert ((model.fittedvalues > 0.5) == (x > 0.5)).all()
