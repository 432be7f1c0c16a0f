"""Coverage and test size under `cov_type`: python -m tests.benchmarks.robust"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

import nept_gam

TREATMENT, SLOPE = 0.4, 0.3
ADDITIVE = "y ~ t + x + f + s(z) + s(v)"
MODELS = {
    "additive": ADDITIVE,
    "random": ADDITIVE + " + (1 | id)",
    "network": ADDITIVE + " + nn(t, x, z, width=32)",
}
GRID = pd.DataFrame({"z": np.linspace(0.02, 0.98, 25)})


def clustered(family: str, count: int, rng: np.random.Generator, size: float = 20) -> pd.DataFrame:
    """Unequal clusters with their own levels and slopes, which leave the marginal mean as it is.

    t and f belong to the cluster, and half the variance of x, z and v does. f and v have no effect.
    With a `size` of 1 the rows are independent, and only their variance is not the family's.
    """
    sizes = np.ceil(size * rng.lognormal(-0.32, 0.8, count)).astype(int) if size > 1 else 1
    ids = np.arange(count).repeat(sizes)

    def mixed() -> np.ndarray:
        return (rng.normal(size=count)[ids] + rng.normal(size=len(ids))) / np.sqrt(2)

    data = pd.DataFrame({"id": ids, "x": mixed(), "z": special.ndtr(mixed()), "v": mixed()})
    data["t"] = 1.0 * (rng.permutation(count) < 0.4 * count)[ids]
    data["f"] = np.array(list("abc"))[rng.permutation(count) % 3][ids]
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


def figures(model: nept_gam.Model, data: pd.DataFrame) -> dict[str, float]:
    ends, summary = model.conf_int(), model.summary()
    truth = curve(GRID.z) - curve(data.z).mean()
    band, whole = (model.partial_effect("s(z)", GRID, simultaneous=s) for s in (False, True))
    found = {
        "t": ends.lower["t"] < TREATMENT < ends.upper["t"],
        "x": ends.lower["x"] < SLOPE < ends.upper["x"],
        "s(z)": truth.between(band.lower, band.upper).mean(),
        "all of s(z)": truth.between(whole.lower, whole.upper).all(),
        "Test: f": summary.parametric_terms.p_value["f"] < 0.05,
        "s(v)": summary.smooth.p_value["s(v)"] < 0.05,
    }
    networks = summary.smooth.p_value.filter(like="nn(")
    return found | {"nn": float(networks.iloc[0] < 0.05) if len(networks) else np.nan}


def cells(only: str) -> Iterator[tuple[str, str, str, int]]:
    """The cov_type, the model, the family and the number of clusters."""
    counts, families = (15, 50, 200), ("gaussian", "poisson", "binomial")
    groups = {
        "cluster": [("cluster", "additive", f, count) for f in families for count in counts],
        "random": [("cluster", "random", "gaussian", count) for count in counts[:2]],
        "network": [("cluster", "network", f, count) for f in families[:2] for count in counts],
        "robust": [("robust", "additive", f, count) for f in families[:2] for count in (100, 1000)],
        "nonrobust": [("nonrobust", "additive", "gaussian", 50)],
    }
    yield from (cell for name, own in groups.items() if only in (name, "") for cell in own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--clusters", type=int, help="only the rows with so many")
    given = parser.parse_args()
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    for cov_type, name, family, count in cells(given.only):
        if given.clusters not in (None, count):
            continue
        rng, found = np.random.default_rng([given.seed, count]), []
        options = {"cov_type": cov_type, "cluster": "id" if cov_type == "cluster" else None}
        for _ in range(given.draws):
            data = clustered(family, count, rng, 1 if cov_type == "robust" else 20)
            found.append(figures(nept_gam.fit(MODELS[name], data, family=family, **options), data))
        shares = " | ".join(f"{share:.1%}" for share in pd.DataFrame(found).mean().dropna())
        print(f"| {cov_type} | {name} | {family} | {count:,} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
