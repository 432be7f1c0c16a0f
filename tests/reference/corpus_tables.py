"""Seeded tables like those that mgcv's help pages and Pedersen et al. (2019) simulate."""

import numpy as np
import pandas as pd
from scipy.special import expit


def _curves(x0, x1, x2):
    """Gu and Wahba's three test functions."""
    bumps = 0.2 * x2**11 * (10 * (1 - x2)) ** 6 + 10 * (10 * x2) ** 3 * (1 - x2) ** 10
    return 2 * np.sin(np.pi * x0), np.exp(2 * x1), bumps


def additive():
    """Three curves and an idle input, with a response of each kind."""
    rng, n = np.random.default_rng(1), 400
    frame = pd.DataFrame(rng.random((n, 4)), columns=["x0", "x1", "x2", "x3"])
    f = sum(_curves(frame.x0, frame.x1, frame.x2))
    mean, share = np.exp(f / 5), expit((f - 8) / 4)
    a, b = rng.integers(10, size=n), rng.integers(7, size=n)
    groups = rng.normal(0, 1.5, 10)[a] + rng.normal(0, 1, 7)[b] + rng.normal(0, 1, (10, 7))[a, b]
    trials = rng.integers(1, 6, n)
    return frame.assign(
        y=f + rng.normal(0, 2, n),
        count=rng.poisson(mean),
        event=rng.binomial(1, share),
        n=trials,
        hits=rng.binomial(trials, share),
        spread_count=rng.negative_binomial(3, 3 / (3 + mean)),
        amount=rng.gamma(4, mean / 4),
        wait=rng.wald(mean, 40),
        claims=rng.gamma(2 * rng.poisson(np.sqrt(mean)), np.sqrt(mean) / 2),
        share=rng.beta(10 * share, 10 * (1 - share)),
        heavy=f + 2 * rng.standard_t(4, n),
        zeros=rng.poisson(mean) * rng.binomial(1, share),
        a=[f"a{j}" for j in a],
        b=[f"b{j}" for j in b],
        grouped=f + groups + rng.normal(0, 2, n),
    )


def varying():
    """A curve for each level of `fac`, and one that is multiplied by `x1`."""
    rng, n = np.random.default_rng(2), 400
    frame = pd.DataFrame(rng.random((n, 3)), columns=["x0", "x1", "x2"])
    level, curves = rng.integers(3, size=n), _curves(*[frame.x2] * 3)
    return frame.assign(
        fac=(level + 1).astype(str),
        code=level + 1,
        y=np.choose(level, curves) + 2 * level + rng.normal(0, 2, n),
        product=curves[2] * frame.x1 + rng.normal(0, 2, n),
    )


def surface():
    """Two hills over x and z, and a wave over the globe."""
    rng, n = np.random.default_rng(3), 500
    x, z, u = rng.random((3, n))
    f = 1.2 * np.exp(-(((x - 0.2) / 0.3) ** 2) - ((z - 0.3) / 0.4) ** 2)
    f += 0.8 * np.exp(-(((x - 0.7) / 0.3) ** 2) - ((z - 0.8) / 0.4) ** 2)
    la, lo = np.arcsin(2 * z - 1), np.pi * (2 * x - 1)
    columns = {"x": x, "z": z, "u": u, "la": np.degrees(la), "lo": np.degrees(lo)}
    return pd.DataFrame(columns).assign(
        y=f + rng.normal(0, 0.2, n),
        deep=f * (1 + u**2) + rng.normal(0, 0.2, n),
        globe=np.sin(lo) * np.cos(la) + np.sin(2 * la) + rng.normal(0, 0.3, n),
    )


def cyclic():
    rng, n = np.random.default_rng(4), 200
    x, z = 10 * rng.random(n), rng.random(n)
    return pd.DataFrame({"x": x, "z": z, "y": rng.poisson(np.exp(np.sin(np.pi * x / 5) + z + 0.5))})


_CELLS = [(row, column) for row in range(7) for column in range(7)]
NEIGHBOURS = {
    f"d{a}{b}": [f"d{c}{d}" for c, d in _CELLS if abs(a - c) + abs(b - d) == 1] for a, b in _CELLS
}


def districts():
    """Two rows for each cell of the grid in `NEIGHBOURS`."""
    rng = np.random.default_rng(5)
    row, column = np.repeat(_CELLS, 2, axis=0).T
    income = rng.uniform(5, 30, len(row))
    crime = 40 + 8 * np.sin(row / 2) + 2 * column - 8 * np.log(income) + rng.normal(0, 4, len(row))
    return pd.DataFrame({"district": np.repeat([*NEIGHBOURS], 2), "income": income, "crime": crime})


def birds():
    """Counts of six species, which each fly north and back on a timetable of its own."""
    rng = np.random.default_rng(6)
    grid = np.meshgrid(np.arange(6), np.arange(4, 53, 4), np.arange(5, 61, 5), indexing="ij")
    species, week, latitude = (each.ravel() for each in grid)
    delay, reach = rng.normal(0, 2, 6)[species], rng.normal(18, 3, 6)[species]
    centre = 30 - reach * np.cos(2 * np.pi * (week - delay) / 52)
    count = rng.poisson(0.1 + 12 * np.exp(-(((latitude - centre) / 14) ** 2)))
    names = [f"sp{j + 1}" for j in species]
    return pd.DataFrame({"species": names, "week": week, "latitude": latitude, "count": count})


def plankton():
    """A seasonal bloom in three lakes over six years."""
    rng, n = np.random.default_rng(7), 300
    lake, year, day = rng.integers(3, size=n), rng.integers(6, size=n), rng.integers(1, 366, n)
    angle = 2 * np.pi * day / 365
    eta = np.sin(angle - 0.3 * lake) + 0.5 * np.cos(2 * angle) + 0.4 * lake
    eta += rng.normal(0, 0.3, (3, 6))[lake, year]
    columns = {"day": day, "lake": [f"l{j}" for j in lake], "year_f": [f"y{j}" for j in year]}
    return pd.DataFrame(columns).assign(density=rng.gamma(3, np.exp(eta) / 3))
