"""Tables with gaps, for the tests of missing="model"."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

import nept_gam


def complete(n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(0.1, 1, (n, 3)), columns=["x", "z", "w"])
    data["g"], data["unit"] = rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]), rng.integers(0, 9, n)
    data["day"] = pd.date_range("2020-01-01", periods=n, tz="Europe/Paris")[rng.permutation(n)]
    signal = np.sin(6 * data.x) + 2 * data.x * data.z + (data.g == "b")
    return data.assign(y=signal + rng.normal(0, 0.3, n))


def with_gaps(data, names=("x", "z", "g", "unit", "day"), share=0.2, seed=1):
    rng = np.random.default_rng(seed)
    return data.assign(**{name: data[name].mask(rng.random(len(data)) < share) for name in names})


def fit(formula, data, **options):
    return nept_gam.fit(formula, data, missing="model", **options)


@contextmanager
def unwarned():
    """For rows that are flagged on purpose."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Extrapolating")
        yield
