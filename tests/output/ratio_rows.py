"""A table with a response for each kind of family, and fits to it."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special

import nept_gam


@cache
def rows(count=500):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.uniform(20, 80, count), "z": rng.random(count)})
    data["g"], data["h"] = rng.choice(list("abc"), count), rng.choice(list("pq"), count)
    data.loc[data.g == "c", "x"] = 30 + (data.x - 20) / 2
    data["income"], data["t"] = rng.lognormal(10, 0.6, count), np.arange(count)
    data["day"] = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(data.t, "D")
    data["id"], data["flag"] = data.t % 25, data.h == "q"
    data["dosed"] = 1 * (data.g == "c")
    eta = np.sin(data.x / 10) * (1 + (data.g == "b")) / 2 + data.z + 0.4 * (data.g == "b") - 0.5
    data["y"] = eta + rng.normal(0, 0.4, count)
    data["event"] = rng.random(count) < special.expit(eta)
    data["n"], data["size"] = rng.poisson(np.exp(eta)), rng.gamma(3, np.exp(eta) / 3)
    data["time"], data["seen"] = rng.exponential(np.exp(-eta)), rng.random(count) < 0.8
    data["class"] = np.digitize(eta + rng.logistic(size=count), [-0.5, 0.8])
    data["holed"] = data.x.mask(rng.random(count) < 0.1)
    data["zeros"] = rng.poisson(3 * np.exp(eta)) * (rng.random(count) < 0.7)
    return data


@cache
def fitted(formula, family="gaussian", **options):
    formula = formula if isinstance(formula, str) else list(formula)
    return nept_gam.fit(formula, rows(), family=family, **options)


def usual(**columns):
    """Rows with those columns, and the first row's values in the others."""
    given = pd.DataFrame(columns).reset_index(drop=True)
    return rows().iloc[[0] * len(given)].reset_index(drop=True).assign(**given)
