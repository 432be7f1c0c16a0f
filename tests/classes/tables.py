"""Simulated classes with known probabilities."""

import numpy as np
import pandas as pd
from scipy import special

NAMES = np.array(list("abcdefghijklmnopqrstuvwxyz"))


def inputs(count, rng):
    columns = {name: rng.random(count) for name in "xzu"}
    return pd.DataFrame(columns | {"g": rng.choice(list("pqr"), count)})


def multinomial_chances(data, classes):
    turns = np.arange(classes)[:, None] / classes
    logits = np.sin(2 * np.pi * (data.x.to_numpy() + turns)) + 2 * turns * (data.z.to_numpy() - 0.3)
    return special.softmax(logits, axis=0).T


def ordinal_chances(data, classes):
    eta = 1.5 * np.sin(2 * np.pi * data.x.to_numpy()) + data.z.to_numpy()
    thresholds = 0.5 + 1.3 * special.logit(np.arange(classes + 1) / classes)
    return np.diff(special.expit(thresholds - eta[:, None]))


def drawn(chances, rng):
    return (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)


def table(count=500, classes=4, seed=0):
    """`y` has labels with no order, and `o` ordered numbers. Neither depends on u or g."""
    data = inputs(count, rng := np.random.default_rng(seed))
    y = NAMES[drawn(multinomial_chances(data, classes), rng)]
    return data.assign(y=y, o=1 + drawn(ordinal_chances(data, classes), rng))
