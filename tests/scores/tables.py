"""A simulated table with a response for every family, and a model of each kind."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special

import nept_gam
from nept_gam.families import Quantile


def table(count: int = 240, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(count), "z": rng.random(count)})
    data["g"], data["f"] = rng.choice(list("abc"), count), rng.integers(1, 4, count)
    data["w"], data["e"] = rng.uniform(0.5, 2, count), rng.uniform(0.2, 3, count)
    eta = 2 * data.x - 1 + 0.5 * (data.g == "a")
    data["y"] = eta + rng.normal(size=count) / np.sqrt(data.w)
    data["size"] = rng.gamma(3, np.exp(eta) / 3)
    data["claims"] = rng.poisson(data.e * np.exp(eta))
    data["mixed"] = rng.poisson(3 * data["size"]) * (rng.random(count) < 0.7)
    data["cost"] = rng.gamma(2 * data.claims, 1)
    data["event"] = rng.random(count) < special.expit(eta)
    data["trials"] = rng.integers(1, 9, count)
    data["hits"] = rng.binomial(data.trials, special.expit(eta))
    data["share"] = rng.beta(5 * np.exp(eta), 5)
    data["grade"] = np.digitize(data.y, [-0.5, 0.7])
    data["time"] = np.round(rng.exponential(np.exp(-eta)), 1) + 0.1
    return data.assign(died=rng.random(count) < 0.7)


TRAIN, TEST = table(), table(seed=1)

MODELS = {
    "gaussian": ("y ~ s(x, k=5) + g", {"weights": "w", "freq_weights": "f"}),
    "scale_formula": ("y ~ x + g", {"scale_formula": "~ z", "weights": "w"}),
    "student_t": ("y ~ x + g", {"family": "student_t"}),
    "quantile": ("y ~ x", {"family": Quantile(0.8), "weights": "w"}),
    "poisson": ("claims ~ x + g + offset(log(e))", {"family": "poisson"}),
    "quasipoisson": ("mixed ~ x + (1 | g)", {"family": "quasipoisson", "weights": "w"}),
    "negative_binomial": ("mixed ~ x + g", {"family": "negative_binomial"}),
    "tweedie": ("I(cost / e) ~ x + g", {"family": "tweedie(power=1.4)", "weights": "e"}),
    "gamma": ("size ~ x + g", {"family": "gamma", "weights": "w"}),
    "inverse_gaussian": ("size ~ x", {"family": "inverse_gaussian"}),
    "beta": ("share ~ x", {"family": "beta"}),
    "binary": ("event ~ x + g", {"family": "binomial", "freq_weights": "f"}),
    "survey": ("event ~ x + g", {"family": "binomial", "weights": "w"}),
    "trials": ("cbind(hits, trials - hits) ~ x + g", {"family": "binomial"}),
    "ordinal": ("grade ~ x + g", {"family": "ordinal", "weights": "w"}),
    "multinomial": ("grade ~ x + g", {"family": "multinomial", "weights": "w"}),
    "cox": ("Surv(time, died) ~ x + strata(g)", {"family": "cox", "freq_weights": "f"}),
    "censored_normal": ("Surv(log(time), died) ~ x + g", {"family": "censored_normal"}),
    "gammals": (["size ~ x", "~ z"], {"family": "gammals"}),
    "shash": ("y ~ x", {"family": "shash"}),
    "hurdle": ("mixed ~ x + offset(log(e))", {"family": "hurdle_poisson"}),
}


@cache
def model(name: str) -> nept_gam.Model:
    formula, options = MODELS[name]
    return nept_gam.fit(formula, TRAIN, **options)
