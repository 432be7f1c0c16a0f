"""Tables of several shops, in no order."""

import numpy as np
import pandas as pd

FORMULA = "y ~ s(x, k=6) + day"


def shops(names=("north", "east", "west"), count=80, seed=0) -> pd.DataFrame:
    """Each has `count` days. The index is text, and has labels that recur."""
    rng, size = np.random.default_rng(seed), len(names) * count
    number, step = np.arange(size) % len(names), np.arange(size) // len(names)
    data = pd.DataFrame({"shop": pd.Series(list(names))[number].array, "x": rng.random(size)})
    data["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "D")
    data["day"], data["w"] = np.where(step % 7 < 5, "work", "rest"), rng.integers(1, 4, size)
    data["y"] = number + np.sin(5 * data.x + number) + rng.normal(0, 0.3, size)
    data["count"] = rng.poisson(np.exp(data.y / 2))
    return data.sample(frac=1, random_state=seed).set_axis([f"r{j // 2}" for j in range(size)])


def one_by_one(data: pd.DataFrame, answer, by="shop"):
    """`answer(key, rows)` for each group, put together in the table's order."""
    plain = data.reset_index(drop=True)
    found = pd.concat([answer(key, rows) for key, rows in plain.groupby(by, observed=True)])
    return found.sort_index().set_axis(data.index)
