"""Speed cases for monotone and convex terms, beside scam."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.benchmarks.case import Case, faster
from tests.benchmarks.sides import gam, ours

_CURVES, _SURFACE = 's(x1, bs="mpi") + s(x2, bs="cx")', 's(x1, x2, bs="tesmi1")'


def _shaped(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x1, x2 = rng.random((2, rows))
    mu = 2 * expit(10 * x1 - 5) + 4 * (x2 - 0.4) ** 2
    return pd.DataFrame({"x1": x1, "x2": x2, "mu": mu, "y": rng.normal(mu, 0.5)})


def _counts(rows: int) -> pd.DataFrame:
    data = _shaped(rows)
    mu = np.exp(data.mu / 2)
    return data.assign(mu=mu, y=np.random.default_rng(1).poisson(mu))


def _case(name: str, terms: str, rows: int, times: float, family: str = "gaussian") -> Case:
    timed = f"scam(y ~ {terms}, family={family}(), data=data)"
    peer = replace(gam(""), name="scam", package="scam", timed=timed, setup="library(scam)")
    data, title = _shaped if family == "gaussian" else _counts, f"`{terms}`, {family}"
    return Case(name, title, data, rows, [ours(f"y ~ {terms}", family), peer], [faster(times)])


def shapes() -> Iterator[Case]:
    yield _case("shapes-1k", _CURVES, 1000, 1)
    yield _case("shapes-poisson-1k", _CURVES, 1000, 1, "poisson")
    yield _case("shaped-surface-1k", _SURFACE, 1000, 1)
    yield _case("shapes-100k", _CURVES, 100_000, 20)
    yield _case("shapes-poisson-100k", _CURVES, 100_000, 20, "poisson")
