"""Coverage of the intervals of average effects: `python -m tests.benchmarks.average_effects`.

A treatment goes with two correlated inputs, one of them skewed, and its effect depends on one.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

import nept_gam

FORMULAS = {
    "splines": "y ~ t + s(a) + s(a, by=t) + s(b) + ti(a, b)",
    "splines and a network": "y ~ t + s(a) + s(b) + nn(t, a, b)",
}
MEANS = {"gaussian": lambda eta: eta, "binomial": special.expit, "poisson": np.exp}


def true_mean(data: pd.DataFrame, family: str) -> pd.Series:
    a, b = data.a, np.log(data.b)
    return MEANS[family](
        0.6 * np.sin(a) + 0.4 * b + 0.3 * np.tanh(a * b) + data.t * (0.5 + 0.2 * a) - 0.3
    )


def draw(family: str, count: int, rng: np.random.Generator) -> pd.DataFrame:
    a, noise = rng.normal(size=(2, count))
    data = pd.DataFrame({"a": a, "b": np.exp(0.3 * a + 0.5 * noise)})
    data["t"] = 1 * (rng.random(count) < special.expit(0.8 * a + 0.5 * noise))
    mean = true_mean(data, family)
    if family == "gaussian":
        return data.assign(y=rng.normal(mean))
    return data.assign(y=rng.binomial(1, mean) if family == "binomial" else rng.poisson(mean))


def errors(formula: str, family: str, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Of the treatment, of the difference between its effects in two groups, and of a slope."""
    data = draw(family, count, rng)
    model, high = nept_gam.fit(formula, data, family=family), data.a > 0
    gains = true_mean(data.assign(t=1), family) - true_mean(data.assign(t=0), family)
    slopes = (true_mean(data.assign(a=data.a + 1e-6), family) - true_mean(data, family)) / 1e-6
    found = pd.concat([model.marginal_effects(["t", "a"]), model.marginal_effects("t", high)[-1:]])
    truth = np.array([gains.mean(), slopes.mean(), gains[high].mean() - gains[~high].mean()])
    covered = (found.lower <= truth) & (truth <= found.upper)
    effects = ["treatment", "slope", "difference of groups"]
    return pd.DataFrame(
        {"effect": effects, "covered": covered, "z": (found.estimate - truth) / found.se}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--families", nargs="+", default=list(MEANS), choices=list(MEANS))
    parser.add_argument("--models", nargs="+", default=list(FORMULAS), choices=list(FORMULAS))
    given = parser.parse_args()
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    for family in given.families:
        for name in given.models:
            rng = np.random.default_rng(given.seed)
            every = [errors(FORMULAS[name], family, given.rows, rng) for _ in range(given.draws)]
            table = pd.concat(every).groupby("effect", sort=False)
            table = table.agg(coverage=("covered", "mean"), bias=("z", "mean"), spread=("z", "std"))
            print(f"{family}, {name}\n{table.round(3)}\n", flush=True)


if __name__ == "__main__":
    main()
