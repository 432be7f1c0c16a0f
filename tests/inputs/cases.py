"""One small table for every family, a formula for every kind of term, and ways to compare fits."""

import os
import warnings
from functools import cache
from itertools import cycle, product

import numpy as np
import pandas as pd
from scipy.special import expit

import nept_gam

TERMS = {
    "s": "s(x) + g",
    "ps": 's(x, bs="ps", by=g) + g',
    "tp": "s(x, z, k=15)",
    "wav": "wav(x, levels=4) + g",
    "nn": "nn(x, z, g, width=24)",
    "gp": "gp(x, z, g, k=24)",
    "te": "te(x, z, k=4)",
    "ti": "s(x, k=6) + ti(wav(x, levels=2), s(z, k=3))",
    "groups": 's(x, k=6) + s(x, g, bs="fs", k=4) + s(g, bs="re")',
    "parametric": "x * g + poly(z, 2)",
}
MAIN_TERMS = ["s", "wav", "nn", "te", "parametric"]

RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta, 0.3),
    "binomial": lambda rng, eta: rng.binomial(1, expit(1.5 * eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(1 + eta)),
    "gamma": lambda rng, eta: rng.gamma(8, np.exp(eta) / 8),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 20),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(4, expit(-eta)),
    "tweedie": lambda rng, eta: rng.gamma(2 * rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2)),
    "beta": lambda rng, eta: rng.beta(20 * expit(eta), 20 * expit(-eta)),
    "student_t": lambda rng, eta: eta + 0.2 * rng.standard_t(4, len(eta)),
    "quasipoisson": lambda rng, eta: 2 * rng.poisson(np.exp(eta)),
    "quasibinomial": lambda rng, eta: rng.binomial(8, expit(eta)) / 8,
}
# Every kind of term and every family, in every combination only on request.
PAIRS = list(zip(cycle(TERMS), RESPONSES))
if os.environ.get("EVERY_COMBINATION"):
    PAIRS = list(product(TERMS, RESPONSES))


def table(family="gaussian", count=150, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, count))
    g = rng.permutation(count) % 3
    y = RESPONSES[family](rng, np.sin(2 * np.pi * x) + x * z + 0.4 * (g - 1))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.array(["a", "b", "c"])[g]})


def fit(terms, data, family="gaussian", **options):
    """`terms` is a key of TERMS, or the right side of a formula."""
    return nept_gam.fit(f"y ~ {TERMS.get(terms, terms)}", data, family=family, **options)


@cache
def _clean_fit(terms, family):
    return fit(terms, table(family), family)


def clean_fit(terms, family="gaussian"):
    return _clean_fit(terms, family)


def with_warnings(action):
    """What `action` returns, and our warnings' text. Any other warning stays an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nept_gam.NeptGamWarning)
        return action(), [str(each.message) for each in caught]


def assert_same_fit(model, expected, unit=1.0, shift=0.0, within=0.01):
    """Fitted values agree to `within` a standard error, and so do the figures of the summary."""
    found, errors = (
        each.get_prediction().se_mean.dropna().to_numpy() for each in (model, expected)
    )
    gaps = (model.fittedvalues.to_numpy() - shift) / unit - expected.fittedvalues.to_numpy()
    assert np.abs(gaps / errors).max() < within
    np.testing.assert_allclose(found / unit, errors, rtol=2 * within)
    np.testing.assert_allclose(model.edf, expected.edf, atol=5 * within)
    p_values = (each.summary().smooth.p_value for each in (model, expected))
    np.testing.assert_allclose(*p_values, atol=2 * within)


def assert_usable(model):
    """The figures that a user reads are finite, and every table can be made."""
    frame = model.get_prediction().summary_frame().dropna()
    assert len(frame) == model.nobs and np.isfinite(frame.to_numpy(float)).all()
    assert np.isfinite([model.deviance, model.scale, *model.edf, *model.residuals()]).all()
    assert np.isfinite(model.aic) or not model.family.has_likelihood
    assert str(model.summary()) and str(model.check())
    for curve in model.plot_data().values():
        assert not np.isinf(curve.estimate).any() and curve.estimate.notna().any()
