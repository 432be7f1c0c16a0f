"""Cox models in which a few hazards are beyond the range of a float."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import nept_gam
from nept_gam.numerics.risk_sets import RiskSets


def test_a_far_value_in_the_first_event_adds_nothing():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"v": (v := rng.normal(size=300)), "time": rng.exponential(np.exp(-v))})
    data, first = data.assign(event=1), data.time.idxmin()
    without, coded = (
        nept_gam.fit("Surv(time, event) ~ v", rows, family="cox")
        for rows in (data.drop(first), data.assign(v=data.v.mask(data.index == first, 999)))
    )
    assert (coded.params.v, coded.bse.v) == pytest.approx((without.params.v, without.bse.v), 1e-3)


def test_the_likelihood_is_exact_across_wide_gaps():
    eta = np.random.default_rng(0).normal(size=30)
    eta[[0, 2, 5]] += 900, 400, 2000
    exits, ones = np.arange(1, 31), np.ones(30)
    sets = RiskSets(np.arange(31) == 0, None, exits, ones, ones, None, True)
    expected = sum(eta[j] - logsumexp(eta[j:]) for j in range(30))
    assert sets.hazards(eta).loglik == pytest.approx(expected, abs=1e-6)
