"""`update` beside mgcv's `bam.update`, which also adds rows to a Gaussian fit."""

from collections.abc import Iterator

import pandas as pd

from tests.benchmarks.case import OURS, Case, Side, faster
from tests.updating.tables import table

FORMULA = 'y ~ s(x, bs="cr", k=10) + s(z, bs="cr", k=10)'


def _rows(count: int) -> pd.DataFrame:
    return table(count)[["x", "z", "y"]]


def updating() -> Iterator[Case]:
    """The first half of the rows is fitted beforehand."""
    setup = f"import nept_gam; half = len(data) // 2; old = nept_gam.fit({FORMULA!r}, data[:half])"
    ours = Side(OURS, "python", OURS, "old.update(data[half:])", setup)
    setup = f"library(mgcv); half <- 1:(nrow(data) %/% 2); old <- bam({FORMULA}, data=data[half, ])"
    peer = Side(
        "bam.update", "r", "mgcv", "bam.update(old, data[-half, ])", setup, blas_threads=False
    )
    title = "Two splines, updated with as many rows again"
    yield Case("update_small", title, _rows, 2000, [ours, peer], [faster()])
    yield Case("update", title, _rows, 400_000, [ours, peer], [faster()], peer_limit=15)
