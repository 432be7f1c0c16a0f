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


AWKWARD = [
    *("sparse counts", "rare events", "exposure", "rates", "survival", "survival rates"),
    *("precision", "trials", "single rows", "skewed input", "sorted rows", "own lines"),
]


def awkward(kind, seed, count):
    """A right model of data that are hard on residuals."""
    rng = np.random.default_rng(seed)
    d, formula, options = inputs(count, rng), "y ~ s(x) + z", {"family": "poisson"}
    d["e"], noise = rng.lognormal(-1, 2, count), 0.4 * rng.standard_normal(count)
    if kind.startswith("survival"):
        ends = rng.exponential(np.exp(0.5 - d.eta))
        d = d.assign(end=ends).merge(pd.DataFrame({"start": np.arange(0, 2, 0.5)}), "cross")
        d = d[d.end > d.start].assign(e=lambda d: np.minimum(d.end - d.start, 0.5))
        d["y"], formula = 1 * (d.e < 0.5), formula + " + start"
    match kind:
        case "sparse counts":
            d["y"] = rng.poisson(np.exp(2 * d.eta - 4))
        case "rare events":
            d["y"], options = rng.random(count) < special.expit(d.eta - 3), {"family": "binomial"}
        case "exposure" | "rates":
            d["y"] = rng.poisson(d.e * np.exp(d.eta - 1))
        case "precision":
            d["y"], options = d.eta + noise / np.sqrt(d.e), {"weights": "e"}
        case "trials":
            d["n"] = np.ceil(3 * d.e).astype(int)
            d["y"], options = rng.binomial(d.n, special.expit(d.eta - 3)), {"family": "binomial"}
            formula = "cbind(y, n - y) ~ s(x) + z"
        case "single rows":
            d["g"] = np.where(d.w < 0.4, 20 + d.index, d.g)
            d["y"], options = d.eta + noise + rng.normal(0, 1, count + 20)[d.g], {}
            formula += ' + w + s(C(g), bs="re")'
        case "skewed input":
            d["y"], options, formula = d.eta + 0.1 * d.e + noise, {}, formula + " + e"
        case "sorted rows":
            d, options = d.assign(y=d.eta + noise).sort_values("x"), {}
        case "own lines":
            d["h"], options = d.g % 3 == 0, {}
            d["y"], formula = np.where(d.h, d.x, -d.x) + d.z**2 + noise, "y ~ h * x + poly(z, 2)"
    if kind in ("exposure", "survival"):
        formula += " + offset(log(e))"
    elif kind.endswith("rates"):
        d["y"], options["weights"] = d.y / d.e, "e"
    return nept_gam.fit(formula, d, **options)


FIRST_ADVICE = {
    "small k": "basis size",
    "small k, sorted rows": "basis size",
    "small k, little noise": "basis size",
    "small k, rare events": "basis size",
    "small k, exposure": "basis size",
    "jumps, sorted rows": "basis size",
    "small surface": "basis size",
    "bent line": "linearity",
    "bent line, sorted rows": "linearity",
    "serial rows": "autocorrelation",
    "serial trend": "autocorrelation",
    "serial trend in time": "autocorrelation",
    "overdispersed counts": "overdispersion",
    "overdispersed trials": "overdispersion",
    "overdispersed rates": "overdispersion",
    "zeros": "excess zeros",
    "spread": "uneven variance",
    "spread in few rows": "uneven variance",
    "heavy tails": "distribution",
    "skew in few rows": "distribution",
    "outlier": "influential rows",
    "outlier in counts": "influential rows",
    "twin inputs": "concurvity",
}


def faulty(fault, seed, count=600):
    rng = np.random.default_rng(seed)
    d, noise = inputs(count, rng), 0.4 * rng.standard_normal(count)
    terms, family, y = "s(x) + s(z)", "gaussian", d.eta + noise
    surface = np.sin(6 * d.x) * np.cos(6 * d.z)
    match fault:
        case "small k":
            terms, y = "s(x, k=5) + s(z)", y + 0.5 * np.sin(25 * d.x)
        case "small k, sorted rows" | "small k, little noise":
            y = np.sin(25 * d.x) + d.z + noise / (100 if "noise" in fault else 1)
            d, terms = d.sort_values("x"), "s(x, k=5) + z"
        case "jumps, sorted rows":
            d, terms, y = d.sort_values("x"), "s(x, k=5) + z", y + 3 * (d.x % 0.4 > 0.2)
        case "small k, rare events":
            d, terms, family = inputs(25 * count, rng), "s(x, k=4)", "binomial"
            y = rng.random(len(d)) < special.expit(1.2 * np.sin(20 * d.x) - 5)
        case "small k, exposure":
            d["e"], family = rng.lognormal(-2, 2, count), "poisson"
            terms, y = "s(x, k=4) + offset(log(e))", rng.poisson(d.e * np.exp(np.sin(20 * d.x)))
        case "bent line" | "bent line, sorted rows":
            terms, y = "s(x) + z", y + 3 * (d.z - 0.5) ** 2
            d = d.sort_values("z") if "sorted" in fault else d
        case "serial trend" | "serial trend in time":
            d["t"], y = d.index, np.sin(d.index / 200) + signal.lfilter([1], [1, -0.8], noise)
            options = {"time": "t"} if "time" in fault else {}
            d = d.assign(y=y).sample(frac=1, random_state=seed) if options else d.assign(y=y)
            return nept_gam.fit("y ~ s(t, k=8)", d, **options)
        case "overdispersed rates":
            d["e"] = rng.uniform(0.5, 4, count)
            d["y"] = FAMILIES["negative_binomial"](d.eta + np.log(d.e), rng) / d.e
            return nept_gam.fit(f"y ~ {terms}", d, family="poisson", weights="e")
        case "spread in few rows":
            d, y = d[:100], d.eta + noise * np.exp(2 * d.z)
        case "skew in few rows":
            d, y = d[:150], d.eta + rng.gamma(1.5, 0.4, count)
        case "outlier in counts":
            family, y = "poisson", rng.poisson(np.exp(d.eta))
            y[17] += 60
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
