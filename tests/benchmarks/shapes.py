"""Simulations of terms with a shape: `python -m tests.benchmarks.shapes [accuracy|bands|tests]`.

`accuracy` needs `Rscript` on the PATH, with the package scam.
"""

import subprocess
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import nept_gam

CURVES = {
    "Gompertz": ("mpi", lambda x: np.exp(-6 * np.exp(-6 * x))),
    "two rises": ("mpi", lambda x: ndtr(14 * x - 3) + 2 * ndtr(12 * x - 9)),
    "power": ("mpi", lambda x: x**1.5),
    "Hill": ("mpd", lambda x: 1 / (1 + (4 * x) ** 3)),
    "ramp": ("mpd", lambda x: -x.clip(0.3, 0.7)),
    "catenary": ("cx", lambda x: np.cosh(4 * x - 2.5)),
    "arch": ("cv", lambda x: np.sin(2.6 * x)),
    "soft threshold": ("micx", lambda x: np.logaddexp(0, 15 * x - 8)),
    "saturation": ("micv", lambda x: -np.exp(-5 * x)),
    "decay": ("mdcx", lambda x: (1 + 6 * x) ** -0.7),
}
_RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta, 0.6),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "binomial": lambda rng, eta: 1 * (rng.random(len(eta)) < expit(eta)),
}
_BAND = ["mean_ci_lower", "mean_ci_upper"]
_SCAM = """
suppressMessages(library(scam))
path <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(path)
for (own in split(seq_len(nrow(rows)), rows$run)) {
  data <- rows[own, ]
  model <- scam(y ~ s(x, bs = data$bs[1]), get(data$family[1])(), data)
  rows$scam[own] <- model$linear.predictors
}
write.csv(rows, path)
"""


def _standardised(curve, x):
    usual = curve(np.linspace(0, 1, 200))
    return (curve(x) - usual.mean()) / usual.std()


def accuracy(repeats: int = 10) -> pd.DataFrame:
    """The median ratio of the squared error on the link scale to scam's."""
    rng, runs = np.random.default_rng(0), []
    for run, (name, family, count, repeat) in enumerate(
        product(CURVES, _RESPONSES, (200, 2000), range(repeats))
    ):
        x, (bs, curve) = rng.beta(1, 1 + repeat % 2, count), CURVES[name]
        eta = _standardised(curve, x)
        data = pd.DataFrame({"x": x, "eta": eta, "y": _RESPONSES[family](rng, eta)})
        ours = nept_gam.fit(f'y ~ s(x, bs="{bs}")', data, family=family).predict(type="link")
        runs.append(data.assign(ours=ours, run=run, curve=name, bs=bs, family=family, rows=count))
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(runs).to_csv(path := Path(folder, "rows.csv"), index=False)
        subprocess.run(["Rscript", "-e", _SCAM, path], check=True)
        rows = pd.read_csv(path)
    squares = rows[["ours", "scam"]].sub(rows.eta, axis=0) ** 2
    errors = squares.groupby([rows.curve, rows.family, rows.rows, rows.run]).mean()
    # A median, so that scam's few wild fits do not decide it.
    ratios = (errors.ours / errors.scam).rename("ratio").reset_index()
    table = ratios.pivot_table("ratio", "curve", ["family", "rows"], "median", margins=True)
    return table.round(2)


def bands(repeats: int = 100) -> pd.DataFrame:
    """The coverage of 95% bands where the shape binds and elsewhere, and their mean width."""
    rng, x, found = np.random.default_rng(0), np.linspace(0.02, 0.98, 49), []
    cases = {
        "flat, then rising": ("increasing", lambda x: (x - 0.5).clip(0) ** 2, x < 0.5),
        "sigmoid": ("increasing", lambda x: expit(20 * x - 10), abs(x - 0.5) > 0.2),
        "straight, then bending": ("convex", lambda x: (x - 0.5).clip(0) ** 3 - x / 20, x < 0.5),
        "corner": ("increasing", lambda x: (x - 0.5).clip(0), x < 0.5),
    }
    for name, count, _ in product(cases, (200, 2000), range(repeats)):
        shape, curve, binds = cases[name]
        data = {"x": (own := rng.random(count)), "y": rng.normal(_standardised(curve, own), 0.6)}
        held, free = (
            nept_gam.fit(f"y ~ s(x{option})", data)
            .get_prediction({"x": x})
            .summary_frame()[_BAND]
            .T.to_numpy()
            for option in (f', shape="{shape}"', "")
        )
        truth = _standardised(curve, x)
        inside, usual = ((low < truth) & (truth < high) for low, high in (held, free))
        width = np.ptp(held, axis=0).mean() / np.ptp(free, axis=0).mean()
        found.append((name, count, inside[binds].mean(), inside[~binds].mean(), width))
        found[-1] += (usual[binds].mean(), usual[~binds].mean())
    columns = ["curve", "rows", "binding", "elsewhere", "width", "free, binding", "free, elsewhere"]
    return pd.DataFrame(found, columns=columns).groupby(columns[:2], sort=False).mean().round(2)


def tests(repeats: int = 500) -> pd.DataFrame:
    """How often a term with no effect has p < 0.05, and p < 0.01."""
    rng, found = np.random.default_rng(0), {}
    for term, family in [
        ('s(x, shape="increasing")', "gaussian"),
        ('s(x, shape="increasing")', "binomial"),
        ('s(x, shape="convex")', "gaussian"),
        ('te(x, z, shape=c("increasing", NA))', "gaussian"),
    ]:
        p_values = np.empty(repeats)
        for j in range(repeats):
            x, z = rng.random((2, 200))
            data = {"x": x, "z": z, "y": _RESPONSES[family](rng, 0 * x)}
            model = nept_gam.fit(f"y ~ {term}", data, family=family)
            p_values[j] = model.summary().smooth.p_value.iloc[0]
        found[term, family] = {level: np.mean(p_values < level) for level in (0.05, 0.01)}
    return pd.DataFrame(found).T


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Extrapolating")
    for each in (accuracy, bands, tests):
        if each.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(each().to_string())
