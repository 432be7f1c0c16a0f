"""How often a band holds the whole true curve: `python -m tests.benchmarks.differences [DRAWS]`."""

import sys

import numpy as np
import pandas as pd
from scipy import special

import nept_gam

BY = "y ~ g + s(x, by=g)", "s(x):g"
ORDERED = "y ~ g + s(x) + s(x, by=ordered(g))", "s(x):ordered(g)"
ZERO_SUM = 'y ~ s(x) + s(g, x, bs="sz")', "s(g, x)"
NETWORK = "y ~ g + s(x) + nn(x, g, width=32)", "nn(x, g)"
GAPS = {
    "none": lambda x: 0 * x,
    "a wave": lambda x: 0.5 + 0.8 * np.cos(5 * x),
    "a slight bend": lambda x: 0.3 + 1.2 * (x - 0.5) ** 2,
}
CASES = [
    (BY, "gaussian", "none", 400),
    (BY, "gaussian", "a wave", 400),
    (BY, "gaussian", "a slight bend", 400),
    (BY, "binomial", "a wave", 2000),
    (BY, "poisson", "a wave", 600),
    (ORDERED, "gaussian", "a wave", 400),
    (ORDERED, "gaussian", "a slight bend", 400),
    (ZERO_SUM, "gaussian", "a wave", 400),
    (NETWORK, "gaussian", "a slight bend", 400),
]


def common(x):
    return np.sin(6 * x)


def table(family: str, gap: str, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Level b has a third of the rows, and they lean toward high x."""
    is_b = rng.random(count) < 1 / 3
    x = np.where(is_b, rng.beta(1.5, 1, count), rng.random(count))
    eta = common(x) + is_b * GAPS[gap](x)
    draw = {
        "gaussian": lambda: eta + rng.normal(0, 0.5, count),
        "binomial": lambda: rng.random(count) < special.expit(eta),
        "poisson": lambda: rng.poisson(np.exp(eta + 0.5)),
    }
    return pd.DataFrame({"x": x, "g": np.where(is_b, "b", "a"), "y": draw[family]()})


def holds(band: pd.DataFrame, truth: pd.Series) -> bool:
    return bool(((band.lower <= truth + 1e-12) & (truth - 1e-12 <= band.upper)).all())


def main(draws: int = 300) -> None:
    print("| Formula | Family, rows | True difference | Simultaneous | Pointwise |")
    for seed, ((formula, label), family, gap, count) in enumerate(CASES):
        rng, found = np.random.default_rng(seed), []
        for _ in range(draws):
            model = nept_gam.fit(formula, table(family, gap, count, rng), family=family)
            bands = (model.difference(label, "b", "a", simultaneous=s) for s in (True, False))
            found.append([holds(band, GAPS[gap](band.x)) for band in bands])
        shares = " | ".join(f"{share:.1%}" for share in np.mean(found, axis=0))
        print(f"| `{formula}` | {family}, {count:,} | {gap} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
