"""Simulated fits: well specified, or with one planted fault."""

import numpy as np
import pandas as pd
from scipy import signal, special

import nept_gam

FAMILIES = {
    "gaussian": lambda eta, rng: rng.normal(eta, 0.5),
    "binomial": lambda eta, rng: rng.random(len(eta)) < special.expit(eta - 1),
    "poisson": lambda eta, rng: rng.poisson(np.exp(eta)),
    "quasipoisson": lambda eta, rng: rng.negative_binomial(np.exp(eta) / 2, 1 / 3),
    "negative_binomial": lambda eta, rng: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    "gamma": lambda eta, rng: rng.gamma(2, np.exp(eta) / 2),
    "beta": lambda eta, rng: rng.beta(20 * special.expit(eta), 20 * special.expit(-eta)),
    "student_t": lambda eta, rng: eta + 0.3 * rng.standard_t(4, len(eta)),
    "tweedie": lambda eta, rng: rng.gamma(rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2),
}


def inputs(count, rng):
    data = pd.DataFrame(rng.random((count, 3)), columns=["x", "z", "w"])
    return data.assign(g=rng.integers(0, 20, count), eta=np.sin(6 * data.x) + data.z)


def sound(family, seed, count=400, terms='s(x) + s(z) + s(g, bs="re")'):
    rng = np.random.default_rng(seed)
    data = inputs(count, rng)
    data["y"] = FAMILIES[family](data.eta.to_numpy() + rng.normal(0, 0.3, 20)[data.g], rng)
    return nept_gam.fit(f"y ~ {terms}", data, family=family)


def faulty(fault, seed, count=600):
    rng = np.random.default_rng(seed)
    d, noise = inputs(count, rng), 0.4 * rng.standard_normal(count)
    terms, family, y = "s(x) + s(z)", "gaussian", d.eta + noise
    surface = np.sin(6 * d.x) * np.cos(6 * d.z)
    match fault:
        case "small k":
            terms, y = "s(x, k=5) + s(z)", y + 0.5 * np.sin(25 * d.x)
        case "small surface":
            terms, y = "te(x, z, k=3)", surface + noise
        case "small cycle":
            d["t"] = 100 * d.x
            terms, y = "fourier(t, period=1, k=1)", np.sin(6 * np.pi * d.t) + noise
        case "small k at one level":
            d["h"] = d.w > 0.5
            terms, y = "s(x, k=4, by=h) + h", d.h * np.sin(20 * d.x) + noise
        case "narrow network":
            terms, y = "nn(x, z, width=8, scale=1.5, layers=1)", surface + noise
        case "overdispersed counts":
            family, y = "poisson", FAMILIES["negative_binomial"](d.eta, rng)
        case "overdispersed trials":
            d["hits"] = rng.binomial(20, special.expit(d.eta + 2 * noise))
            return nept_gam.fit(f"cbind(hits, 20 - hits) ~ {terms}", d, family="binomial")
        case "zeros":
            family, y = "poisson", rng.poisson(np.exp(d.eta + 1)) * (d.w > 0.2)
        case "spread":
            y = d.eta + noise * np.exp(2 * d.z)
        case "heavy tails":
            y = d.eta + 0.2 * rng.standard_t(2, count)
        case "serial rows" | "serial dates":
            y = d.eta + signal.lfilter([1], [1, -0.5], noise)
            if fault == "serial dates":
                d["day"], terms = pd.date_range("2020", periods=count), "s(x) + s(z) + day"
                d = d.sample(frac=1, random_state=seed)
        case "twin inputs":
            d["z"] = d.x**2 + 0.01 * rng.standard_normal(count)
            y = np.sin(6 * d.x) + noise
        case "outlier":
            y[17] += 8
        case "missed bend":
            terms, family = "x", "binomial"
            y = rng.random(count) < special.expit(3 * np.cos(6 * d.x) + 2 * d.x - 1)
    return nept_gam.fit(f"y ~ {terms}", d.assign(y=y), family=family)
