"""Fits with robust and clustered errors, beside lm and R's sandwich."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tests.benchmarks.case import Case, Side, faster
from tests.benchmarks.sides import ours

FORMULA = 'y ~ t + s(a, bs="cr", k=10) + s(b, bs="cr", k=10)'
_IN_R = "lm(y ~ t + ns(a, 9) + ns(b, 9), data)"  # as many columns, and no λ to choose


def clustered(count: int, seed: int = 0) -> pd.DataFrame:
    """In clusters of about 20 rows."""
    rng, clusters = np.random.default_rng(seed), max(count // 20, 2)
    data = pd.DataFrame(rng.random((count, 2)), columns=list("ab"))
    data["id"] = rng.integers(clusters, size=count)
    data["t"] = 1.0 * (data.id % 2)
    data["mu"] = data.t + np.sin(6 * data.a) + data.b**2
    return data.assign(y=data.mu + rng.normal(size=clusters)[data.id] + rng.normal(size=count))


def _peer(name: str, call: str) -> Side:
    setup = "library(sandwich); library(splines)"
    return Side(name, "r", "sandwich", call.format(_IN_R), setup, blas_threads=False)


def robust() -> Iterator[Case]:
    rows = [ours(FORMULA, options="cov_type='robust'"), _peer("vcovHC", 'vcovHC({}, "HC2")')]
    clusters = ours(FORMULA, options="cov_type='cluster', cluster='id'")
    same = _peer("vcovCL, HC2", 'vcovCL({}, data$id, "HC2")')
    plain = _peer("vcovCL, HC1", 'vcovCL({}, data$id, "HC1")')
    title = "Two splines, robust errors"
    yield Case("robust_small", title, clustered, 1000, rows, [faster()])
    yield Case("robust_large", title, clustered, 200_000, rows, [faster()])
    title = "Two splines, clustered errors"
    yield Case("cluster_small", title, clustered, 1000, [clusters, same], [faster()])
    title += "; the peer's have no correction for leverage"
    yield Case("cluster_large", title, clustered, 1_000_000, [clusters, plain], [faster()])
