"""Speed cases for radial bases, curves by level and tensor products."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tests.benchmarks.case import Case, faster
from tests.benchmarks.sides import bam, gam, ours
from tests.benchmarks.workloads import uniform_inputs, with_noise

_TERMS = {
    "ts": 's(x1, bs="ts") + s(x2, m=1)',
    "gp": 's(x1, x2, bs="gp")',
    "sos": 's(lat, lon, bs="sos")',
    "sz": 's(x1, bs="tp") + s(g, x1, bs="sz")',
    "te-plane": "te(x1, x2, x3, d=c(2, 1))",
    "t2": 't2(x1, x2, g, bs=c("cr", "cr", "re"), full=TRUE)',
}


def places(n: int, seed: int = 0) -> pd.DataFrame:
    """A surface that changes along x3 and by level. x1 and x2 are also a place on the sphere."""
    rng = np.random.default_rng(seed)
    data, level = uniform_inputs(rng, n, 3), rng.integers(0, 5, n)
    x1, x2, x3 = data.to_numpy().T
    mu = np.sin(np.pi * x1) * np.cos(2 * np.pi * x2 + x3) + 0.3 * np.sin(5 * x1 + level)
    lat, lon = np.degrees(np.arcsin(2 * x1 - 1)), 360 * x2 - 180
    return with_noise(data.assign(lat=lat, lon=lon, g=pd.Categorical(level)), mu, 0.5, rng)


def surfaces() -> Iterator[Case]:
    for name, terms in _TERMS.items():
        own, peers = ours(f"y ~ {terms}"), [gam(f"y ~ {terms}"), bam(f"y ~ {terms}")]
        yield Case(f"{name}-1k", f"`{terms}`", places, 1000, [own, *peers], [faster()])
        yield Case(f"{name}-100k", f"`{terms}`", places, 100_000, [own, peers[1]], [faster()])
