"""A clustered table and some models of it. Run as a module, it stores R's results for them."""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_suffix(".json")

# The formula, and what `fit` needs besides. cases.R has the same models.
PLAIN = {
    "gaussian": ("y ~ x + t + f", {}),
    "weighted": ("y ~ x + t + f", {"weights": "w"}),
    "poisson": ("count ~ x + t + offset(log(w))", {"family": "poisson"}),
    "probit": ("event ~ x + t", {"family": "binomial(link=probit)"}),
    "gamma": ("positive ~ x + t", {"family": "Gamma(link=log)"}),
}
COX = {
    "efron": ("Surv(time, event) ~ x + t", {}),
    "strata": ("Surv(time, event) ~ x + t + strata(f)", {"weights": "w"}),
    "late": ("Surv(start, time, event) ~ x + t", {}),
}
SMOOTH = '{} ~ t + s(z, bs="cr", k=8) + s(x, bs="cr", k=8)'
UNCONDITIONAL = {"gaussian": "wavy", "poisson": "count"}


@cache
def table(count: int = 18) -> pd.DataFrame:
    """Clusters of 1 to 59 rows, in no order."""
    rng = np.random.default_rng(3)
    ids = rng.permutation(np.arange(count).repeat(np.r_[1, 2, rng.integers(3, 60, count - 2)]))
    size, shared = len(ids), 0.5 * rng.normal(size=count)[ids]
    x, z, t = rng.normal(size=size), rng.random(size), 1.0 * (ids % 3 == 0)
    eta = 0.4 * x + 0.3 * np.sin(2 * x) + 0.3 * t + 0.5 * np.sin(6 * z) + shared
    y, w = eta + rng.normal(size=size) * np.exp(0.3 * x), rng.integers(1, 4, size)
    time = 0.1 + rng.exponential(np.exp(-eta)).round(1)
    columns = {"id": ids, "x": x, "z": z, "t": t, "f": rng.choice(list("abc"), size), "w": w}
    columns |= {"y": y, "count": rng.poisson(w * np.exp(eta)), "positive": np.exp(y / 2)}
    columns |= {"event": 1 * (eta + rng.normal(size=size) > -0.5), "time": time}
    columns |= {"start": time * rng.random(size) / 2, "grade": np.digitize(y, [-0.7, 0.3, 1.2])}
    return pd.DataFrame(columns | {"wavy": y + 0.5 * np.sin(6 * z) + 0.5 * np.sin(2 * x)})


@cache
def stored() -> dict:
    return json.loads(STORED.read_text())


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table().to_csv(file.name, float_format="%.17g")
        subprocess.run(["Rscript", STORED.with_suffix(".R"), file.name, STORED], check=True)
