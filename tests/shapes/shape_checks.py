"""Untidy data, and a check that values have a shape."""

import numpy as np
import pandas as pd
from scipy.special import expit

from nept_gam.effects.shape import SHAPES

QUIET = "ignore:Extrapolating"


def table(count=400, seed=0):
    """The effect of x has none of the shapes, so each of them binds."""
    rng = np.random.default_rng(seed)
    x, z, w = rng.random((3, count))
    g = rng.choice([*"abc"], count)
    eta = 3 * (x - 0.4).clip(0) + 0.4 * np.sin(11 * x) + x * np.sin(5 * z) - 0.5
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "w": w + 0.2,
            "g": g,
            "t": np.arange(count),
            "unit": rng.integers(0, 60, count),
            "site": rng.integers(0, 40, count),
            "skewed": np.exp(12 * x),
            "gapped": x + 3 * (x > 0.5),
            "few": np.array([0, 0.1, 1, 10, 100])[(5 * x).astype(int)],
            "uneven": x * np.where(g == "a", 2, 1),  # the levels have different ranges
            "y": rng.normal(eta, 0.3),
            "count": rng.poisson(np.exp(eta)),
            "event": 1 * (rng.random(count) < expit(2 * eta)),
            "positive": rng.gamma(4, np.exp(eta) / 4),
        }
    )


def grid(values):
    """Within the data and far beyond."""
    low, span = values.min(), np.ptp(values)
    even = low + span * np.r_[np.linspace(-4, 5, 300), np.linspace(-0.1, 1.1, 299)]
    return np.unique(np.r_[even, np.quantile(values, np.linspace(0, 1, 50))])


def has_shape(x, values, bs):
    """To rounding: no step is the wrong way, and no value is on the wrong side of a chord."""
    (slope, bend), values = SHAPES[bs], np.asarray(values)
    shares = np.diff(x)[1:] / (x[2:] - x[:-2])
    chords = shares * values[:-2] + (1 - shares) * values[2:] - values[1:-1]
    worst = min((slope * np.diff(values)).min(), (bend * chords).min())
    return worst > -1e-10 * (1 + np.abs(values).max())


def assert_predictions_have_shape(model, data, bs, name="x"):
    x = grid(data[name].dropna().to_numpy())
    for g, z in (("a", 0.3), ("b", -2.0), ("c", 1.3)):
        new = pd.DataFrame(data.iloc[0].to_dict() | {"g": g, "z": z, name: x})
        assert has_shape(x, model.predict(new, type="link"), bs), (g, z)
