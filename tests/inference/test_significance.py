"""Tail probabilities, and a short run of the calibration simulation."""

import numpy as np
import pytest
from scipy import stats

from nept_gam.inference.chisquare import weighted_tail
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


@pytest.mark.parametrize(("name", "family"), [("s", "poisson"), ("nn", "gaussian")])
def test_a_term_with_no_effect_is_seldom_rejected_and_a_real_one_is_covered(name, family):
    subject = calibration.SUBJECTS[name]
    p_values = np.array([calibration.null_p_value(subject, family, seed) for seed in range(30)])
    assert (p_values < 0.05).sum() <= 4 and 0.25 < np.median(p_values) < 0.75
    band, observed = np.mean([calibration.coverages(subject, family, j) for j in range(8)], axis=0)
    assert band > 0.88 and observed > 0.93
