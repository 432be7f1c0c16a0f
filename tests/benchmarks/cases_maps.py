"""Speed cases for Markov random fields, on a square lattice of regions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.case import Case, Side, faster, under_gb, under_seconds
from tests.benchmarks.sides import bam, gam, ours

# Each side makes the lattice for the regions that it finds.
_PYTHON = """
n = data.r.nunique()
side = round(n ** 0.5)
nb = {j: [i for i in (j - side, j + side, j - (j % side > 0), j + ((j + 1) % side > 0))
          if 0 <= i < n and i != j] for j in range(n)}"""
_R = """
n <- nlevels(data$r); side <- round(sqrt(n))
nb <- lapply(setNames(0:(n - 1), levels(data$r)), function(j) {
  i <- c(j - side, j + side, j - (j %% side > 0), j + ((j + 1) %% side > 0))
  1 + i[i >= 0 & i < n & i != j]
})"""
_MAP = 's(r, bs="mrf", xt=list(nb=nb){}) + s(x, bs="cr", k=10)'


def lattice(side: int, family: str, n: int) -> pd.DataFrame:
    rng, side = np.random.default_rng(0), min(side, int((n / 2) ** 0.5))
    r, x = rng.permutation(n) % side**2, rng.random(n)
    u, v = np.divmod(np.arange(side**2), side)
    field = np.sin(5 * u / side) * np.cos(4 * v / side) + rng.normal(0, 0.2, side**2)
    eta = field[r] + 0.5 * np.sin(6 * x)
    mu = np.exp(eta) if family == "poisson" else eta
    y = rng.poisson(mu) if family == "poisson" else rng.normal(mu)
    return pd.DataFrame({"r": pd.Categorical(r), "x": x, "mu": mu, "y": y.astype(float)})


def _with_map(side: Side) -> Side:
    return replace(side, setup=side.setup + (_R if side.runtime == "r" else _PYTHON))


def maps() -> Iterator[Case]:
    full, low_rank = _MAP.format(""), _MAP.format(", k=100")
    bym, large = f'{full} + s(r, bs="re")', [under_seconds(20), under_gb(1)]
    for name, terms, family, side, rows, peers, targets in [
        ("map-100", full, "poisson", 10, 1000, (gam, bam), [faster()]),
        ("map-900", full, "gaussian", 30, 100_000, (bam,), [faster()]),
        ("map-900-k", low_rank, "poisson", 30, 100_000, (bam,), [faster()]),
        ("map-30k", full, "gaussian", 174, 100_000, (), large),
        ("map-30k-bym", bym, "poisson", 174, 100_000, (), large),
    ]:
        sides = [ours(f"y ~ {terms}", family, "objects={'nb': nb}")]
        sides += [peer(f"y ~ {terms}", f"{family}()") for peer in peers]
        title, data = f"`{terms}`, {side**2:,} regions", partial(lattice, side, family)
        yield Case(name, title, data, rows, [*map(_with_map, sides)], targets)
