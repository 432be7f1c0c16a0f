"""Synthetic workloads. Every frame holds a response `y` and its true mean `mu`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

MIXED = 'y ~ s(x1) + wav(x2) + nn(x3, x4, layers=3, width=512, act="cos")'
SPLINES = "y ~ s(x1, k=20) + s(x2, k=20) + s(x3, k=20) + s(x4, k=20)"


def uniform_inputs(rng: np.random.Generator, n: int, count: int = 4) -> pd.DataFrame:
    return pd.DataFrame({f"x{j + 1}": rng.random(n) for j in range(count)})


def with_noise(data: pd.DataFrame, mu: Any, sd: float, rng: np.random.Generator) -> pd.DataFrame:
    return data.assign(mu=mu, y=mu + sd * rng.standard_normal(len(data)))


def mixed(n: int, seed: int = 0) -> pd.DataFrame:
    """One job for each kind of effect: a sine in x1, two jumps in x2, a surface in x3 and x4."""
    rng = np.random.default_rng(seed)
    data = uniform_inputs(rng, n)
    x1, x2, x3, x4 = data.to_numpy().T
    heavisine = 4 * np.sin(4 * np.pi * x2) - np.sign(x2 - 0.3) - np.sign(0.72 - x2)
    u, v = 2 * x3 - 1, 2 * x4 - 1
    surface = np.sin(4 * u * v) + np.exp(-8 * ((u - 0.3) ** 2 + (v + 0.2) ** 2))
    return with_noise(data, np.sin(2 * np.pi * x1) + heavisine / 3 + surface, 0.5, rng)


def splines(n: int, seed: int = 0, family: str = "gaussian") -> pd.DataFrame:
    """The additive test functions of Gu and Wahba, in any family. x4 has no effect."""
    rng = np.random.default_rng(seed)
    data = uniform_inputs(rng, n)
    x1, x2, x3, _ = data.to_numpy().T
    peaks = 0.2 * x3**11 * (10 * (1 - x3)) ** 6 + 10 * (10 * x3) ** 3 * (1 - x3) ** 10
    mu, y = _respond(2 * np.sin(np.pi * x1) + np.exp(2 * x2) + peaks, family, rng)
    return data.assign(mu=mu, y=y.astype(float))


def _respond(signal: np.ndarray, family: str, rng: np.random.Generator) -> tuple[Any, Any]:
    n, rate, chance = len(signal), np.exp(0.2 * signal), expit((signal - 7.5) / 3)
    match family:
        case "gaussian":
            return signal, signal + 2 * rng.standard_normal(n)
        case "student_t":
            return signal, signal + 1.5 * rng.standard_t(5, n)
        case "binomial" | "quasibinomial":
            return chance, rng.random(n) < chance
        case "beta":
            return chance, rng.beta(20 * chance, 20 * (1 - chance)).clip(1e-9, 1 - 1e-9)
        case "poisson" | "quasipoisson":
            return rate, rng.poisson(rate)
        case "negative_binomial":
            return rate, rng.negative_binomial(3, 3 / (3 + rate))
        case "gamma":
            return rate, rng.gamma(4, rate / 4)
        case "inverse_gaussian":
            return rate, rng.wald(rate, 20)
        case "tweedie":  # Power 1.5 and scale 1: a Poisson number of exponential amounts.
            return rate, rng.gamma(rng.poisson(2 * np.sqrt(rate)), np.sqrt(rate) / 2)
    raise ValueError(f"No workload for the family {family!r}.")
