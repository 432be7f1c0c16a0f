"""Coverage and test size under `cov_type`: python -m tests.benchmarks.robust"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import nept_gam

TREATMENT, SLOPE = 0.4, 0.3
ADDITIVE = "y ~ t + x + f + s(z) + s(v)"
MODELS = {
    "additive": ADDITIVE,
    "between": ADDITIVE,
    "survey": ADDITIVE,
    "random": ADDITIVE + " + (1 | id)",
    "network": ADDITIVE + " + nn(t, x, z, width=32)",
}
MEANS = {
    "gaussian": lambda eta: eta,
    "poisson": lambda eta: np.exp(0.5 + eta),
    "binomial": special.expit,
}
GRID = pd.DataFrame({"z": np.linspace(0.02, 0.98, 25)})


def clustered(
    family: str, count: int, rng: np.random.Generator, size: float = 20, is_between: bool = False
) -> pd.DataFrame:
    """Unequal clusters with their own levels and slopes, which leave the marginal mean as it is.

    t and f belong to the cluster, and half the variance of x, z and v does. f and v have no effect.
    With a `size` of 1 the rows are independent, and only their variance is not the family's.
    If `is_between`, z belongs to the cluster too.
    """
    sizes = np.ceil(size * rng.lognormal(-0.32, 0.8, count)).astype(int) if size > 1 else 1
    ids = np.arange(count).repeat(sizes)

    def mixed() -> np.ndarray:
        return (rng.normal(size=count)[ids] + rng.normal(size=len(ids))) / np.sqrt(2)

    data = pd.DataFrame({"id": ids, "x": mixed(), "z": special.ndtr(mixed()), "v": mixed()})
    data["t"] = 1.0 * (rng.permutation(count) < 0.4 * count)[ids]
    data["f"] = np.array(list("abc"))[rng.permutation(count) % 3][ids]
    data["z"] = rng.random(count)[ids] if is_between else data.z
    eta = TREATMENT * data.t + SLOPE * data.x + curve(data.z)
    level, slope = rng.normal(size=(2, count))[:, ids]
    shared = (0.45 + 0.15 * data.t) * level + 0.25 * slope * data.x
    variance, noise = (0.45 + 0.15 * data.t) ** 2 + (0.25 * data.x) ** 2, rng.normal(size=len(ids))
    if family == "gaussian":
        return data.assign(y=eta + shared + noise * np.exp(0.3 * data.x))
    if family == "poisson":
        return data.assign(y=rng.poisson(np.exp(0.5 + eta + shared - variance / 2)))
    chance = special.ndtr((shared + noise) / np.sqrt(1 + variance))
    return data.assign(y=1.0 * (chance < special.expit(eta)))


def curve(z: pd.Series) -> pd.Series:
    return 0.8 * np.sin(2 * np.pi * z)


def sampled(family: str, count: int, rng: np.random.Generator, size: float) -> pd.DataFrame:
    """A survey of larger clusters, which takes few rows with a high z and many with a high y."""
    data = clustered(family, count, rng, 3 * size)
    chance = 0.7 * 0.1**data.z * np.where(data.y > data.y.mean(), 1.4, 0.8)
    return data.assign(w=1 / chance)[rng.random(len(data)) < chance]


def average_effects(family: str, data: pd.DataFrame) -> np.ndarray:
    """The true ones of t and x, in those rows."""

    def mean(t: pd.Series | float, x: pd.Series) -> float:
        return np.average(
            MEANS[family](TREATMENT * t + SLOPE * x + curve(data.z)), 0, data.get("w")
        )

    slope = (mean(data.t, data.x + 1e-4) - mean(data.t, data.x - 1e-4)) / 2e-4
    return np.array([mean(1, data.x) - mean(0, data.x), slope])


def figures(model: nept_gam.Model, family: str, data: pd.DataFrame) -> dict[str, float]:
    ends, summary = model.conf_int(), model.summary()
    truth = curve(GRID.z) - curve(data.z).mean()
    band, whole = (model.partial_effect("s(z)", GRID, simultaneous=s) for s in (False, True))
    effects = model.marginal_effects(["t", "x"])
    covered = pd.Series(average_effects(family, data)).between(effects.lower, effects.upper)
    found = {
        "t": ends.lower["t"] < TREATMENT < ends.upper["t"],
        "x": ends.lower["x"] < SLOPE < ends.upper["x"],
        "Average: t": covered[0],
        "Average: x": covered[1],
        "s(z)": truth.between(band.lower, band.upper).mean(),
        "all of s(z)": truth.between(whole.lower, whole.upper).all(),
        "Test: f": summary.parametric_terms.p_value["f"] < 0.05,
        "s(v)": summary.smooth.p_value["s(v)"] < 0.05,
    }
    networks = summary.smooth.p_value.filter(like="nn(")
    return found | {"nn": float(networks.iloc[0] < 0.05) if len(networks) else np.nan}


def cells(only: str) -> Iterator[tuple[str, str, str, int]]:
    """The cov_type, the model, the family and the number of clusters."""
    counts, families = (15, 50), ("gaussian", "poisson", "binomial")
    groups = {
        "nonrobust": [("nonrobust", "additive", "gaussian", 50)],
        "additive": [("cluster", "additive", f, count) for f in families for count in counts],
        "network": [("cluster", "network", "gaussian", 15)]
        + [("cluster", "network", f, 50) for f in families],
        "random": [("cluster", "random", "gaussian", 50)],
        "between": [("cluster", "between", "gaussian", 50)],
        "survey": [("cluster", "survey", f, 50) for f in ("gaussian", "binomial")],
        "robust": [("robust", "additive", "poisson", 1000)],
    }
    yield from (cell for name, own in groups.items() if only in (name, "") for cell in own)


def drawn(cell: tuple[str, str, str, int], rng: np.random.Generator) -> tuple:
    """A model, its family and its rows."""
    cov_type, name, family, count = cell
    options = {"cov_type": cov_type, "cluster": "id" if cov_type == "cluster" else None}
    size = 1 if cov_type == "robust" else 20
    make = sampled if name == "survey" else partial(clustered, is_between=name == "between")
    data = make(family, count, rng, size)
    model = nept_gam.fit(MODELS[name], data, family=family, weights=data.get("w"), **options)
    return model, family, data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--clusters", type=int, help="only the rows with so many")
    given = parser.parse_args()
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    for cell in cells(given.only):
        if given.clusters not in (None, count := cell[3]):
            continue
        rng = np.random.default_rng([given.seed, count])
        found = pd.DataFrame(figures(*drawn(cell, rng)) for _ in range(given.draws))
        shares = (f"{100 * share:.1f}" for share in found.mean().dropna())
        print("|", " | ".join([*cell[:3], f"{count:,}", *shares]), "|", flush=True)


if __name__ == "__main__":
    main()
