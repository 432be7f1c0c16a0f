"""Tail probabilities, and a short run of the calibration simulation."""

import numpy as np
import pytest
from scipy import stats

import nept_gam
from nept_gam.inference.variance_ratio import VarianceRatio
from nept_gam.numerics.chisquare import weighted_tail
from tests.benchmarks import calibration


@pytest.mark.parametrize("statistic", [0.5, 4, 15, 40])
def test_equal_weights_give_chi_squared_and_f(statistic):
    assert weighted_tail(np.full(4, 2.0), statistic, None) == pytest.approx(
        stats.chi2.sf(statistic / 2, 4), 1e-7
    )
    assert weighted_tail(np.ones(4), statistic, 30) == pytest.approx(
        stats.f.sf(statistic / 4, 4, 30), 1e-7
    )


def test_unequal_weights_match_simulation():
    weights = 0.6 ** np.arange(12)
    draws = np.random.default_rng(0).chisquare(1, (200_000, 12)) @ weights
    for level in (0.5, 0.05, 0.01):
        found = weighted_tail(weights, np.quantile(draws, 1 - level), None)
        assert found == pytest.approx(level, 0.06)


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("level", [0.2, 0.05, 1e-3])
def test_with_equal_eigenvalues_the_variance_ratio_is_a_chi_squared_or_an_f_test(count, level):
    tolerance = 0.1 if level > 0.01 else 0.4
    squares = np.full(count, stats.chi2.isf(level, count) / count)
    assert VarianceRatio(np.ones(count), None).test(squares)[1] == pytest.approx(level, tolerance)
    squares = np.full(count, stats.f.isf(level, count, 50))
    found = VarianceRatio(np.ones(count), count + 50).test(squares, squares.sum() + 50)[1]
    assert found == pytest.approx(level, tolerance)


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("level", [1e-8, 1e-100])
def test_a_tiny_p_value_has_the_right_order_of_magnitude(count, level):
    squares = np.full(count, stats.chi2.isf(level, count) / count)
    assert 1 < VarianceRatio(np.ones(count), None).test(squares)[1] / level < 30


def test_the_variance_ratio_keeps_its_level_on_a_decaying_spectrum():
    test = VarianceRatio(np.arange(1.0, 101) ** -2, None)
    draws = np.random.default_rng(3).chisquare(1, (400, 100))
    assert stats.kstest([test.test(squares)[1] for squares in draws], "uniform").pvalue > 0.01


def test_a_network_s_p_value_is_that_of_its_dense_restricted_likelihood_ratio():
    rng = np.random.default_rng(0)
    data = dict(zip("xzw", rng.random((3, 80)), strict=True))
    data["y"] = data["x"] + 0.35 * np.sin(5 * data["z"] * data["w"]) + 0.5 * rng.normal(size=80)
    model = nept_gam.fit("y ~ x + nn(z, w, width=16, scale=1)", data)
    contrasts = np.linalg.svd(np.c_[np.ones(80), data["x"]])[0][:, 2:]
    basis = contrasts.T @ model.effects["nn(z, w)"].basis(data)
    values, vectors = np.linalg.eigh(basis @ basis.T)
    variances = 1 + np.outer(values.clip(0), np.geomspace(1e-4, 1e6, 200))

    def ratio(squares):
        spread = squares @ (1 / variances) / squares.sum(axis=1, keepdims=True)
        return np.max(-78 * np.log(spread) - np.log(variances).sum(axis=0), axis=1)

    observed = ratio((data["y"] @ contrasts @ vectors)[None] ** 2)
    expected = np.mean(ratio(rng.chisquare(1, (40_000, 78))) > observed)
    assert 0.002 < expected < 0.3
    assert model.summary().smooth.p_value.item() == pytest.approx(expected, 0.25)


@pytest.mark.parametrize(("name", "family"), [("s", "poisson"), ("nn", "gaussian")])
def test_a_term_with_no_effect_is_seldom_rejected_and_a_real_one_is_covered(name, family):
    subject = calibration.SUBJECTS[name]
    p_values = np.array([calibration.null_p_value(subject, family, seed) for seed in range(30)])
    assert (p_values < 0.05).sum() <= 4 and 0.25 < np.median(p_values) < 0.75
    band, observed = np.mean([calibration.coverages(subject, family, j) for j in range(8)], axis=0)
    assert band > 0.88 and observed > 0.93
