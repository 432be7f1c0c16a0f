"""Maps for the tests, and rows on them."""

import numpy as np
import pandas as pd
from scipy.spatial import Delaunay

MAP = 's(r, bs="mrf", xt=list(nb=nb)'


def neighbours(points, names):
    starts, ends = Delaunay(points).vertex_neighbor_vertices
    return {
        name: [names[j] for j in sorted(ends[starts[i] : starts[i + 1]])]
        for i, name in enumerate(names)
    }


def laplacian(nb):
    weights = np.array([[other in nb[name] for other in nb] for name in nb], float)
    return np.diag(weights.sum(axis=1)) - weights


def country(size=60, rows=400, islands=False, seed=0):
    """Rows and neighbours. Region 3 has no rows, nor has the first island."""
    rng = np.random.default_rng(seed)
    points, main = rng.random((size, 2)), size - 5 * islands
    nb = neighbours(points[:main], range(main))
    if islands:
        nb |= {main: [], main + 1: [], main + 2: [main + 3], main + 3: [main + 2], main + 4: []}
    field = np.sin(5 * points[:, 0]) * np.cos(4 * points[:, 1]) + rng.normal(0, 0.3, size)
    r = rng.choice(np.delete(np.arange(size), [3, size - 5]), rows)
    data = pd.DataFrame({"r": r, "x": rng.random(rows), "z": rng.normal(size=rows)})
    data = data.assign(g=rng.choice([*"ab"], rows), e=rng.uniform(0.5, 2, rows))
    eta = field[r] * (1 + 0.3 * data.z) + 0.5 * np.sin(6 * data.x) + 0.4 * data.z
    data = data.assign(y=rng.normal(eta, 0.5), count=rng.poisson(data.e * np.exp(eta)))
    data["event"] = rng.logistic(eta) > 0
    return data.assign(t=data.groupby("r").cumcount()), nb
