import numpy as np
from statsmodels.tsa.stattools import acf

import nept_gam


def test_autocorrelations_across_gaps_are_statsmodels():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=401)
    y = np.where(rng.random(400) < 0.2, np.nan, noise[1:] + noise[:-1])
    t = np.flatnonzero(np.isfinite(y))
    found = nept_gam.fit("y ~ 1", {"t": t, "y": y[t]}, time="t").check().autocorrelation
    expected = acf(y, adjusted=True, nlags=len(found), missing="conservative")
    np.testing.assert_allclose(found.correlation, expected[1:], atol=1e-10)
