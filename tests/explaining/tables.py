"""Rows to explain, and Shapley values by their definition, from `predict` alone."""

import math
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

import nept_gam

SMALL = "width=24, scale=0.6"  # a network that is quick to fit


@cache
def table(count=240):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(count), "w": rng.gamma(2, 1, count)})
    data["z"] = data.x + rng.normal(size=count)
    data["g"], data["b"] = rng.choice(list("abc"), count), rng.random(count) < 0.3
    data["id"] = [f"i{j}" for j in rng.integers(0, 40, count)]
    data["e"], data["day"] = rng.uniform(1, 3, count), pd.date_range("2020-01-01", periods=count)
    eta = np.sin(4 * data.x) + data.x * data.z + (data.g == "a") * data.z / 2 + data.w / 4
    data["y"] = eta + rng.normal(0, 0.3, count)
    data["k"] = rng.poisson(np.exp(eta / 2) * data.e) * (rng.random(count) < 0.8)
    data["kind"] = pd.qcut(data.y + rng.logistic(size=count), 3, ["low", "mid", "high"])
    data["time"], data["died"] = rng.exponential(np.exp(-eta)), rng.random(count) < 0.8
    return data


@cache
def fitted(formula, has_gaps=False, **options):
    data = table()
    if has_gaps:
        data = data.assign(x=data.x.mask(data.index % 7 == 0), g=data.g.mask(data.index % 9 == 0))
        options["missing"] = "model"
    return nept_gam.fit(list(formula) if isinstance(formula, tuple) else formula, data, **options)


def by_definition(model, row, background, names):
    """Each variable's Shapley value for one row, and then the baseline, on the link scale."""
    sets = np.array(list(product([False, True], repeat=len(names))))
    mixed = background.iloc[np.tile(np.arange(len(background)), len(sets))].reset_index(drop=True)
    for name, is_present in zip(names, sets.T, strict=True):
        mixed[name] = mixed[name].mask(is_present.repeat(len(background)), row[name])
    worths = model.predict(mixed, "link").to_numpy().reshape(len(sets), -1).mean(axis=1)
    shares = [1 / (len(names) * math.comb(len(names) - 1, size)) for size in range(len(names))]
    values = {
        name: (worths[own] - worths[~own]) @ np.take(shares, sets[~own].sum(axis=1))
        for name, own in zip(names, sets.T, strict=True)
    }
    return pd.Series(values | {"baseline": worths[0]})


def row_sums(explained):
    """In the shape of what `predict` gives."""
    if explained.columns.nlevels == 1:
        return explained.sum(axis=1, skipna=False)
    return pd.DataFrame({name: row_sums(explained[name]) for name in explained.columns.unique(0)})
