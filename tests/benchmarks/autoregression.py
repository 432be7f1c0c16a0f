"""Recovery of autoregressive coefficients, and the coverage of bands and forecasts, in simulation.

Run as `python -m tests.benchmarks.autoregression [REPLICATES]`.
"""

import sys

import numpy as np
import pandas as pd

import nept_gam
from tests.series.dense import autocovariances, errors

FORMULA = "y ~ s(t) + s(x)"
HORIZON = 24
# The coefficients, the number of series, their length, and the share of rows that are kept.
CASES = [
    ({1: 0.6}, 1, 1000, 1.0),
    ({1: 0.9}, 1, 1000, 1.0),
    ({1: 0.9}, 1, 1000, 0.7),
    ({1: 0.9}, 20, 50, 1.0),
    ({1: 0.98}, 1, 5000, 1.0),
    ({1: 0.6, 24: 0.3}, 1, 3000, 1.0),
]


def draw(ar: dict[int, float], groups: int, length: int, rng: np.random.Generator) -> pd.DataFrame:
    """A trend, and a curve in an input that itself changes slowly. The errors have sd 1."""
    count = length + HORIZON
    t = np.tile(np.arange(count), groups)
    x = np.tanh(np.concatenate([errors({1: 0.9}, count, rng) for _ in range(groups)]) / 4)
    noise = np.concatenate([errors(ar, count, rng) for _ in range(groups)])
    mu = 2 * np.sin(2 * np.pi * t / length) + np.sin(3 * x)
    y = mu + noise / np.sqrt(autocovariances(ar, 1)[0])
    return pd.DataFrame({"g": np.arange(groups).repeat(count), "t": t, "x": x, "mu": mu, "y": y})


def covered(table: pd.DataFrame, kind: str, truth: pd.Series) -> float:
    return truth.between(table[f"{kind}_ci_lower"], table[f"{kind}_ci_upper"]).mean()


def replicate(ar: dict[int, float], groups: int, length: int, share: float, seed: int) -> dict:
    rng = np.random.default_rng(seed)
    data = draw(ar, groups, length, rng)
    old, new = data[data.t < length].sample(frac=share, random_state=rng), data[data.t >= length]
    new = new[new.t < length + min(HORIZON, length // 25)]
    model = nept_gam.fit(FORMULA, old, time="t", groups="g", ar=list(ar))
    plain = nept_gam.fit(FORMULA, old)
    return {
        **model.ar.estimate,
        "coefficients": np.mean(abs(model.ar.estimate - list(ar.values())) < 1.96 * model.ar.se),
        "bands": covered(model.get_prediction().summary_frame(), "mean", old.mu),
        "forecasts": covered(model.forecast(new), "obs", new.y),
        "bands without `ar`": covered(plain.get_prediction().summary_frame(), "mean", old.mu),
    }


def main(replicates: int = 200) -> None:
    names = ["coefficients", "bands", "forecasts", "bands without `ar`"]
    print("| True `ar` | Rows | Mean estimate (sd) | Coverage:", " | ".join(names), "|")
    print("| --- " * (3 + len(names)) + "|")
    for ar, groups, length, share in CASES:
        table = pd.DataFrame(replicate(ar, groups, length, share, j) for j in range(replicates))
        rows = f"{groups} × " * (groups > 1) + f"{length:,}"
        rows += f", {1 - share:.0%} missing" * (share < 1)
        estimates = ", ".join(f"{table[lag].mean():.3f} ({table[lag].std():.3f})" for lag in ar)
        shares = " | ".join(f"{table[name].mean():.1%}" for name in names)
        print(f"| `{ar}` | {rows} | {estimates} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
