"""Grouped data for the tests of wide models."""

import numpy as np
import pandas as pd

from tests.benchmarks.workloads import _respond


def grouped(n, levels, family="gaussian", seed=0):
    """`a` has intercepts and slopes in `z`, lies within `c` and is crossed with `b`."""
    rng = np.random.default_rng(seed)
    x, z, u = rng.random((3, n))
    a, b = (rng.permutation(n) % levels for _ in range(2))
    effects = rng.standard_normal((4, levels))
    groups = effects[0, a] + z * effects[1, a] + effects[2, a // 3] + 0.7 * effects[3, b]
    y = _respond(7 + 2 * np.sin(6 * x) + np.sin(5 * z * u) + groups, family, rng)[1]
    factors = {"a": a, "b": b, "c": a // 3, "h": rng.choice(["p", "q"], n)}
    table = pd.DataFrame({"x": x, "z": z, "u": u, "w": rng.integers(1, 4, n), "y": 1.0 * y})
    return table.join(pd.DataFrame(factors).astype("category"))
