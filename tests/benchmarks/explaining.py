"""Interactions and explanations: python -m tests.benchmarks.explaining accuracy | speed

The speeds need lightgbm, and are for one thread: set OMP_NUM_THREADS=1.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import nept_gam

DESIGNS = [(10, 0.0), (10, 0.9), (30, 0.6)]  # the inputs, and the correlation of neighbours
_SPLINES = "y ~ " + " + ".join(f"s(x{j})" for j in range(10))
FORMULAS = {
    "splines": _SPLINES,
    "tensor": f"{_SPLINES} + ti(x1, x2)",
    "small network": f"{_SPLINES} + nn(x1, x2)",
    "network": "y ~ nn(.)",
}
_EXPLAINED_ROWS, _MANY_SAMPLES = 4, 512


def planted(
    count: int, inputs: int, correlation: float, rng: np.random.Generator, pair: float = 0.5
) -> pd.DataFrame:
    """Five main effects, and x1 times x2. Every third input is lognormal.

    The inputs are a chain in a random order, so that each is related most to its neighbours.
    """
    steps = abs(np.subtract.outer(*[rng.permutation(inputs)] * 2))
    z = rng.multivariate_normal(np.zeros(inputs), correlation**steps, count, method="cholesky")
    data = pd.DataFrame(np.where(np.arange(inputs) % 3 == 2, np.exp(z), z)).add_prefix("x")
    mean = (
        np.sin(1.5 * z[:, 0]) + 0.5 * z[:, 3] ** 2 + z[:, 4] + np.tanh(2 * z[:, 5]) + abs(z[:, 6])
    )
    return data.assign(y=mean + pair * z[:, 1] * z[:, 2] + rng.normal(0, 0.5, count))


def accuracy(draws: int = 4) -> None:
    print("| Inputs | Correlation | First | Its strength | The next | With no pair | Error |")
    print("| --- " * 7 + "|")
    for inputs, correlation in DESIGNS:
        found = []
        for draw in range(draws):
            rng = np.random.default_rng([inputs, draw, 3])
            data, plain = (planted(2000, inputs, correlation, rng, pair) for pair in (0.5, 0.0))
            model = nept_gam.fit("y ~ nn(.)", data)
            pairs, new = model.interactions(), data[:_EXPLAINED_ROWS]
            is_planted = (pairs["first"] == "x1") & (pairs["second"] == "x2")
            errors = model.explain(new) - model.explain(new, samples=_MANY_SAMPLES)
            found.append(
                [
                    is_planted[0],
                    pairs.strength[is_planted].sum(),
                    pairs.strength[~is_planted].max(),
                    nept_gam.fit("y ~ nn(.)", plain).interactions().strength.max(),
                    (errors**2).sum(axis=1).mean() ** 0.5 / model.predict().std(),
                ]
            )
        first, *sizes, error = np.mean(found, axis=0)
        cells = [
            f"{first * draws:.0f} of {draws}",
            *(f"{size:.2f}" for size in sizes),
            f"{error:.1%}",
        ]
        print(f"| {inputs} | {correlation} | {' | '.join(cells)} |", flush=True)


def speed() -> None:
    """A time that would be long is scaled up from fewer rows, and marked."""
    import lightgbm

    def seconds(call: Callable[[], object]) -> float:
        start = time.process_time()
        call()
        return time.process_time() - start

    def times(explain: Callable[[pd.DataFrame], object]) -> list[str]:
        first, cells = seconds(partial(explain, new[:1])), []
        most = 20 * 100 / seconds(partial(explain, new[:100]))
        for count in (1, 1000, 100_000):
            rows = count if count <= most else int(most / 10)
            least = min(seconds(partial(explain, new[:rows])) for _ in range(1 + 2 * (count == 1)))
            cells.append(f"{'≈ ' * (rows < count)}{least * count / rows:.2g}")
        return [f"{first:.2g}", *cells]

    data = planted(100_000, 10, 0.6, np.random.default_rng(0))
    new, train = data.drop(columns="y"), data[:2000]
    print("| Model | First call | 1 row | 1,000 | 100,000 | `interactions()` |")
    for name, formula in FORMULAS.items():
        model = nept_gam.fit(formula, train)
        model.predict(new[: 100_000 if name == "splines" else 1])  # loads the kernels
        print(
            f"| {name} | {' | '.join(times(model.explain))} | {seconds(model.interactions):.2g} |"
        )
    trees = lightgbm.train({"verbose": -1}, lightgbm.Dataset(new[:2000], train.y))
    print(f"| LightGBM | {' | '.join(times(partial(trees.predict, pred_contrib=True)))} | |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"accuracy": accuracy, "speed": speed}[sys.argv[1]]()
