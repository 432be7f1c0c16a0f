"""Planted pairs, and the error of explanations: python -m tests.benchmarks.explaining [draws]"""

import sys
import warnings

import numpy as np
import pandas as pd

import nept_gam

DESIGNS = [(10, 0.0), (10, 0.9), (30, 0.6)]  # the inputs, and the correlation of neighbours
_EXPLAINED_ROWS, _MANY_SAMPLES = 5, 512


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


def main(draws: int) -> None:
    warnings.simplefilter("ignore")
    print("| Inputs | Correlation | First | Its strength | The next | With no pair | Error |")
    print("| --- " * 7 + "|")
    for inputs, correlation in DESIGNS:
        found = []
        for draw in range(draws):
            rng = np.random.default_rng([inputs, draw, 1])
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


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4)
